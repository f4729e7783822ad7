"""A whole fleet on loopback, kept in one folder."""

import fcntl
import json
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from roadstead.api.objects import DEFAULT_FLAVOR
from roadstead.client import ApiError, Client, route
from roadstead.errors import RoadsteadError
from roadstead_cli.nats_server import find_nats_server, nats_config
from roadstead_cli.supervisor import Supervisor
from roadstead_cli.tables import conditions
from roadstead_cli.text import to_yaml

DEFAULT_WORKERS = ("worker-cluster-1", "worker-cluster-2")

_START_SECONDS = 300.0
_LEFTOVER_SECONDS = 15.0


class Layout(msgspec.Struct, tag_field="format", tag=1):
    """What `fleet.json` remembers, so that a bare `up` resumes the same fleet."""

    token: str
    port: int = 0
    executor: str = "process"
    workers: list[str] = msgspec.field(default_factory=lambda: list(DEFAULT_WORKERS))


@dataclass
class LocalFleet:
    client: Client
    layout: Layout
    supervisor: Supervisor


@contextmanager
def run_fleet(
    data: Path, workers: dict[str, bytes] | None, executor: str | None, port: int | None
) -> Iterator[LocalFleet]:
    """`workers` gives each one's queues. Whatever is None stays as it was the last time."""
    nats_server = find_nats_server()
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        _lock(stack, data / "up.lock", 0, f"another `roadstead up` is running on {data}")
        (data / "context.yaml").unlink(missing_ok=True)
        stack.callback((data / "context.yaml").unlink, missing_ok=True)
        lock = _lock(
            stack, data / "services.lock", _LEFTOVER_SECONDS, f"services of an earlier run still use {data}"
        )
        layout = _prepare(data, workers, executor, port)
        supervisor = Supervisor(data / "logs", lock)
        stack.callback(supervisor.stop)
        _start(supervisor, data, layout, nats_server)
        client = Client(f"http://127.0.0.1:{layout.port}", layout.token, patience=0)
        _await_agents(client, supervisor, layout.workers)
        client = Client(client.server, layout.token)
        if not any(
            item["metadata"]["name"] == "default-flavor"
            for item in client.call("GET", route("resourceflavors"))["items"]
        ):
            client.call("POST", route("submit"), body=json.dumps(DEFAULT_FLAVOR).encode())
        _write_private(
            data / "context.yaml", to_yaml({"server": client.server, "token": layout.token}).encode()
        )
        yield LocalFleet(client, layout, supervisor)


def _lock(stack: ExitStack, path: Path, patience: float, problem: str) -> int:
    file = stack.enter_context(path.open("a"))
    deadline = time.monotonic() + patience
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file.fileno()
        if time.monotonic() >= deadline:
            raise RoadsteadError(problem)
        time.sleep(0.05)


def _write_private(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.replace(path)


def free_port(preferred: int = 0) -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", preferred)) as listener:
        return int(listener.getsockname()[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _prepare(data: Path, workers: dict[str, bytes] | None, executor: str | None, port: int | None) -> Layout:
    try:
        layout = msgspec.json.decode((data / "fleet.json").read_bytes(), type=Layout)
    except FileNotFoundError:
        layout = Layout(secrets.token_hex(24))
    except msgspec.DecodeError as error:
        raise RoadsteadError(
            f"{data / 'fleet.json'} is damaged, or a newer Roadstead wrote it: {error}"
        ) from None
    layout.port = free_port(layout.port if port is None else port)
    if port and layout.port != port:
        raise RoadsteadError(f"port {port} is in use, or not allowed")
    layout.executor = executor or layout.executor
    layout.workers = list(workers or layout.workers)
    for folder in ("logs", "nats", *(f"workers/{name}" for name in layout.workers)):
        (data / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in layout.workers:
        queues = data / "workers" / name / "queues.yaml"
        if workers or not queues.exists():
            _write_private(queues, (workers or {}).get(name, b""))
    _write_private(data / "fleet.json", msgspec.json.encode(layout))
    return layout


def _start(supervisor: Supervisor, data: Path, layout: Layout, nats_server: str) -> None:
    # Whoever can reach the bus can have the process executor run a command, so it has a password too.
    nats_port, password = free_port(), secrets.token_hex(24)
    _write_private(data / "nats" / "nats.conf", nats_config(nats_port, password).encode())
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROADSTEAD_")}
    supervisor.start("nats", [str(Path(nats_server).absolute()), "-c", "nats.conf"], env, data / "nats")
    env = env | {"ROADSTEAD_NATS_URL": f"nats://roadstead:{password}@127.0.0.1:{nats_port}"}
    roadstead = [sys.executable, "-P", "-m", "roadstead_cli"]
    supervisor.start(
        "intake",
        [*roadstead, "intake", f"--port={layout.port}"],
        env | {"ROADSTEAD_TOKEN": layout.token},
        data,
    )
    for service in ("quota", "dispatch"):
        supervisor.start(service, [*roadstead, service], env, data)
    for name in layout.workers:
        flags = [f"--cluster={name}", f"--executor={layout.executor}", "--default-flavor"]
        flags += [f"--queues=workers/{name}/queues.yaml", f"--state-dir=workers/{name}"]
        supervisor.start(f"agent-{name}", [*roadstead, "agent", *flags], env, data)


def _await_agents(client: Client, supervisor: Supervisor, workers: list[str]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        supervisor.require_all_alive()
        with suppress(ApiError):
            clusters = client.call("GET", route("clusters"))["items"]
            connected = {
                item["metadata"]["name"]
                for item in clusters
                if conditions(item)["Active"]["status"] == "True"
            }
            if connected.issuperset(workers) and client.call("GET", route("services"))["quota"]:
                return
        time.sleep(0.1)
    raise RoadsteadError("the fleet did not come up; its logs folder says why")
