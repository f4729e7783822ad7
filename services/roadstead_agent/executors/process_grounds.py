"""Fencing for the process executor. The agents of one cluster share its state folder."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from roadstead.api.decode import convert
from roadstead.errors import RoadsteadError
from roadstead.jobs.batch import JobSpec
from roadstead.jobs.marks import FENCE_LABEL, labels_of
from roadstead_agent.executor import Observation
from roadstead_agent.executors.process import VERDICT, load_pods, write_once

_FENCED = Observation("stopped", "Fenced", "Its agent was cut off from the bus, and its policy is Fence.")


class ProcessGrounds:
    def __init__(self, state_dir: Path, cluster: str) -> None:
        self._root = state_dir.resolve()
        self._grace: dict[str, int] = {}
        (self._root / "runs").mkdir(mode=0o700, parents=True, exist_ok=True)
        write_once(self._root / "cluster.json", cluster)
        if (owner := msgspec.json.decode((self._root / "cluster.json").read_bytes())) != cluster:
            raise RoadsteadError(f"{self._root} is the state folder of cluster {owner}")

    async def fenceable(self) -> dict[str, float]:
        runs, self._grace = {}, {}
        for directory in (self._root / "runs").iterdir():
            with suppress(FileNotFoundError, KeyError):
                if not (directory / VERDICT).exists() or any(pod.is_locked() for pod in load_pods(directory)):
                    job = msgspec.json.decode((directory / "job.json").read_bytes())
                    runs[directory.name] = float(labels_of(job)[FENCE_LABEL])
                    pod = convert(job["spec"], JobSpec).template.spec
                    self._grace[directory.name] = pod.termination_grace_period_seconds
        return runs

    async def halt(self, key: str) -> None:
        directory = self._root / "runs" / key
        with suppress(FileNotFoundError):
            is_new = not (directory / VERDICT).exists()
            write_once(directory / VERDICT, _FENCED)
            is_late = time.time() - (directory / VERDICT).stat().st_mtime > self._grace[key]
            for pod in load_pods(directory) if is_new or is_late else ():
                pod.signal(signal.SIGKILL if is_late and not is_new else signal.SIGTERM)

    async def read_contact(self) -> float:
        return (self._root / "contact").stat().st_mtime

    async def write_contact(self, at: float) -> None:
        with (self._root / "contact").open("a") as file:
            os.utime(file.fileno(), (at, at))
