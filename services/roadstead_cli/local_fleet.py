"""A whole fleet on loopback, kept in one folder."""

import fcntl
import json
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterator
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

_ROADSTEAD = (sys.executable, "-P", "-m", "roadstead_cli")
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
        before = _read_layout(data)
        layout = Layout(
            before.token,
            _choose_port(before.port, port),
            executor or before.executor,
            list(workers or before.workers),
        )
        supervisor = Supervisor(data / "logs", lock)
        stack.callback(supervisor.stop)
        client = Client(f"http://127.0.0.1:{layout.port}", layout.token)
        env = _start_manager(supervisor, data, layout, nats_server)
        _await(supervisor, lambda: all(client.call("GET", route("services")).values()))
        _refuse_to_strand_jobs(client, before, layout)
        _write_private(data / "fleet.json", msgspec.json.encode(layout))
        for name in layout.workers:
            _start_agent(supervisor, data, name, layout.executor, workers[name] if workers else None, env)
        _await(supervisor, lambda: _connected(client).issuperset(layout.workers))
        flavors = client.call("GET", route("resourceflavors"))["items"]
        if not any(item["metadata"]["name"] == DEFAULT_FLAVOR["metadata"]["name"] for item in flavors):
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


def _read_layout(data: Path) -> Layout:
    try:
        return msgspec.json.decode((data / "fleet.json").read_bytes(), type=Layout)
    except FileNotFoundError:
        return Layout(secrets.token_hex(24))
    except msgspec.DecodeError as error:
        raise RoadsteadError(
            f"{data / 'fleet.json'} is damaged, or a newer Roadstead wrote it: {error}"
        ) from None


def _choose_port(last: int, asked: int | None) -> int:
    port = free_port(last if asked is None else asked)
    if asked and port != asked:
        raise RoadsteadError(f"port {asked} is in use, or not allowed")
    return port


def _start_manager(supervisor: Supervisor, data: Path, layout: Layout, nats_server: str) -> dict[str, str]:
    """Returns the environment in which a service finds the bus."""
    for folder in ("logs", "nats"):
        (data / folder).mkdir(mode=0o700, exist_ok=True)
    # Whoever can reach the bus can have the process executor run a command, so it has a password too.
    nats_port, password = free_port(), secrets.token_hex(24)
    _write_private(data / "nats" / "nats.conf", nats_config(nats_port, password).encode())
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROADSTEAD_")}
    supervisor.start("nats", [str(Path(nats_server).absolute()), "-c", "nats.conf"], env, data / "nats")
    env = env | {"ROADSTEAD_NATS_URL": f"nats://roadstead:{password}@127.0.0.1:{nats_port}"}
    intake = [*_ROADSTEAD, "intake", f"--port={layout.port}"]
    supervisor.start("intake", intake, env | {"ROADSTEAD_TOKEN": layout.token}, data)
    for service in ("quota", "dispatch"):
        supervisor.start(service, [*_ROADSTEAD, service], env, data)
    return env


def _start_agent(
    supervisor: Supervisor, data: Path, name: str, executor: str, queues: bytes | None, env: dict[str, str]
) -> None:
    folder = Path("workers", name)
    (data / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    if queues is not None or not (data / folder / "queues.yaml").exists():
        _write_private(data / folder / "queues.yaml", queues or b"")
    flags = [
        f"--cluster={name}",
        f"--executor={executor}",
        f"--queues={folder / 'queues.yaml'}",
        f"--state-dir={folder}",
    ]
    supervisor.start(f"agent-{name}", [*_ROADSTEAD, "agent", "--default-flavor", *flags], env, data)


def _refuse_to_strand_jobs(client: Client, before: Layout, layout: Layout) -> None:
    if lost := set(before.workers) - set(layout.workers if layout.executor == before.executor else ()):
        for workload in client.call("GET", route("workloads"))["items"]:
            if workload["status"].get("clusterName") in lost and "Finished" not in conditions(workload):
                raise RoadsteadError(
                    f"jobs still run on {workload['status']['clusterName']}; "
                    "run `up` without --worker and --executor until they have ended or are deleted"
                )


def _connected(client: Client) -> set[str]:
    clusters = client.call("GET", route("clusters"))["items"]
    return {item["metadata"]["name"] for item in clusters if conditions(item)["Active"]["status"] == "True"}


def _await(supervisor: Supervisor, is_up: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        supervisor.require_all_alive()
        with suppress(ApiError):
            if is_up():
                return
        time.sleep(0.1)
    raise RoadsteadError("the fleet did not come up; its logs folder says why")
