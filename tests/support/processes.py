"""Child processes, and waiting on conditions."""

import asyncio
import inspect
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support.forked import Forked, run_forked

ROADSTEAD = [sys.executable, "-m", "roadstead_cli"]
_SERVICES = ("intake", "quota", "dispatch", "agent")


def clean_env(**extra):
    """No kubeconfig, and none of the developer's own settings but where nats-server is."""
    hidden = ("KUBE", "ROADSTEAD_", "OTEL_", "PYTHONDONTWRITEBYTECODE")
    env = {k: v for k, v in os.environ.items() if not k.startswith(hidden) or k == "ROADSTEAD_NATS_SERVER"}
    env["ROADSTEAD_RESERVE"] = "4Mi"  # Or each `bus-disk` would leave 256 MiB behind.
    return env | {name: str(value) for name, value in extra.items()}


class Process:
    def __init__(self, command, log, env=None, cwd=None):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self.env = env or clean_env()
        self._cwd = cwd
        self.start()

    def start(self):
        if self.command[: len(ROADSTEAD)] == ROADSTEAD and self.command[len(ROADSTEAD)] in _SERVICES:
            self.popen = Forked(self.command[len(ROADSTEAD) :], self.env, self._cwd, self.log)
            return
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env, cwd=self._cwd
            )

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    @property
    def alive(self):
        return self.popen.poll() is None

    @property
    def output(self):
        return self.log.read_text(errors="replace")


async def until(check, timeout=60, longest_pause=0.2):
    """Returns the first true value of `check`, which may be async."""
    deadline, pause = time.monotonic() + timeout, longest_pause / 10
    while True:
        value = check()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"still not true after {timeout} s:\n{inspect.getsource(check)}"
        await asyncio.sleep(pause := min(1.25 * pause, longest_pause))


async def run(*command, stdin=b"", env=None, cwd=None, check=True, timeout=280):
    done = await asyncio.to_thread(
        subprocess.run,
        [str(word) for word in command],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=env or clean_env(),
        cwd=cwd,
        timeout=timeout,
    )
    return _checked(done, check)


async def run_cli(*words, stdin="", env, check=True):
    """A quicker `run(*ROADSTEAD, ...)`, for a test that is not about how the program starts or exits."""
    stdin = stdin.encode() if isinstance(stdin, str) else stdin
    return _checked(await run_forked([str(word) for word in words], stdin, env, timeout=280), check)


def _checked(done, check):
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, (
        f"{done.args} exited {done.returncode}: {done.stdout}{done.stderr}"
    )
    return done


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
