"""A bounded cache of manifests, so that most grants need no fetch."""

from typing import NamedTuple

import msgspec

from roadstead.protocol.machine import Fetch
from roadstead.protocol.records import Workload
from roadstead.protocol.streams import WORKLOADS, workload_subject

MAX_CACHED_BYTES = 16 * 2**20


class Cargo(NamedTuple):
    manifest: msgspec.Raw
    config_maps: msgspec.Raw


class Manifests:
    """When full it keeps the oldest, since queues are served from the front."""

    def __init__(self) -> None:
        self._cached: dict[str, Cargo] = {}
        self._bytes = 0
        self._fetching: set[str] = set()

    def offer(self, workload: Workload, *, likely_needed: bool) -> None:
        uid = workload.uid
        wanted = uid in self._fetching or (likely_needed and self._bytes < MAX_CACHED_BYTES)
        if wanted and not (workload.deleted or workload.lacking) and uid not in self._cached:
            self._cached[uid] = Cargo(workload.manifest.copy(), workload.config_maps.copy())
            self._bytes += sum(map(len, self._cached[uid]))

    def take(self, uid: str) -> Cargo | None:
        if (cargo := self._cached.pop(uid, None)) is not None:
            self._bytes -= sum(map(len, cargo))
            self._fetching.discard(uid)
        return cargo

    def fetch(self, workload: Workload) -> list[Fetch]:
        if workload.uid in self._fetching:
            return []
        self._fetching.add(workload.uid)
        return [Fetch(WORKLOADS, workload_subject(workload.key))]

    def forget(self, uid: str) -> None:
        self.take(uid)
        self._fetching.discard(uid)
