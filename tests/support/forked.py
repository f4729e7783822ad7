"""Starts a service or a command by forking a process that has imported it, which saves most of its CPU."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
from contextlib import closing

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "pytest",  # A child imports its parent's main module.
        "roadstead_cli.main",
        "roadstead_cli.launcher",
        "roadstead_agent.service",
        "roadstead_agent.kubernetes.service",
        "roadstead_dispatch.service",
        "roadstead_intake.service",
        "roadstead_intake.hub.service",
        "roadstead_quota.service",
        # The rest are otherwise imported on first use.
        "roadstead.client.transport",
        "httpcore2",
        "tests.support.preloaded",
        *(
            f"roadstead_cli.commands.{each}"
            for each in ("apply", "delete", "describe", "get", "jobs", "logs")
        ),
    ]
)


def _main(words, env, cwd, log, pipes):
    from roadstead_cli.main import main

    for descriptor, pipe in enumerate(pipes):
        os.dup2(pipe.fileno(), descriptor)
        pipe.close()
    for descriptor in (1, 2) if log else ():
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.stdin = open(0, closefd=False) if pipes else sys.stdin  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    sys.argv = ["roadstead", *words]
    sys.exit(main())


class Forked:
    """As much of Popen as tests use."""

    def __init__(self, words, env, cwd, log=None, pipes=()):
        if log:
            log.touch()
        self._process = _CONTEXT.Process(target=_main, args=(words, env, cwd, log, pipes), daemon=True)
        self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode

    async def until_ended(self):
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._process.sentinel, ended.set)
        try:
            await ended.wait()
        finally:
            loop.remove_reader(self._process.sentinel)
        self.wait()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


async def run_forked(words, stdin, env, timeout):
    """Like `subprocess.run`. It has pipes as well, since some commands treat a file otherwise."""
    (its_in, to_in), (from_out, its_out), (from_err, its_err) = (_CONTEXT.Pipe(False) for _ in range(3))
    with its_in, its_out, its_err:
        process = Forked(words, env, None, pipes=(its_in, its_out, its_err))
    writer, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, to_in)
    writer.write(stdin)
    writer.close()
    try:
        async with asyncio.timeout(timeout):
            stdout, stderr, _ = await asyncio.gather(_read(from_out), _read(from_err), process.until_ended())
    finally:
        process.kill()
        process.wait()
    return subprocess.CompletedProcess(words, process.poll(), stdout, stderr)


async def _read(pipe):
    protocol = asyncio.StreamReaderProtocol(reader := asyncio.StreamReader())
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
    with closing(transport):
        return await reader.read()
