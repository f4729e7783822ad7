"""A bounded cache of manifests, so that most grants need no fetch."""

from typing import NamedTuple

import msgspec

from roadstead.protocol.machine import Effect, Fetch
from roadstead.protocol.records import Grant, Reservation, WorkloadRecord
from roadstead.protocol.streams import WORKLOADS, workload_subject

MAX_CACHED_BYTES = 16 * 2**20


class Payload(NamedTuple):
    """The large parts of a workload, which only its grant needs."""

    manifest: msgspec.Raw
    config_maps: msgspec.Raw


class ManifestCache:
    """The manifests of jobs that may soon be granted. Any other is fetched when it is needed.

    When it is full it keeps the oldest, since queues are served from the front.
    """

    def __init__(self) -> None:
        self._cached: dict[str, Payload] = {}
        self._bytes = 0
        self._fetching: set[str] = set()
        self._fetches: list[Effect] = []

    def offer(self, workload: WorkloadRecord, *, likely_needed: bool) -> None:
        uid = workload.uid
        if uid in self._cached:  # A job on the hub may be edited while it waits.
            self._bytes -= sum(map(len, self._cached.pop(uid)))
            likely_needed = True
        wanted = uid in self._fetching or (likely_needed and self._bytes < MAX_CACHED_BYTES)
        if wanted and not (workload.deleted or workload.missing_members):
            self._cached[uid] = Payload(workload.manifest.copy(), workload.config_maps.copy())
            self._bytes += sum(map(len, self._cached[uid]))

    def grant_preview(self, workload: WorkloadRecord, reservation: Reservation) -> Grant | None:
        """The job's grant, without its `JobSummary`. None until the manifest has been fetched."""
        if (payload := self._cached.get(workload.uid)) is None:
            if workload.uid not in self._fetching:
                self._fetching.add(workload.uid)
                self._fetches.append(Fetch(WORKLOADS, workload_subject(workload.key)))
            return None
        placements = tuple(pod_set.placement for pod_set in reservation.checked_pod_sets(workload))
        return Grant(
            "granted",
            None,
            workload.labels,
            placements,
            *payload,
            traceparent=reservation.traceparent,
            pod_set_updates=tuple(workload.pod_set_updates(reservation.attempt)) if workload.checks else (),
        )

    def flush(self) -> list[Effect]:
        fetches, self._fetches = self._fetches, []
        return fetches

    def forget(self, uid: str) -> None:
        self._bytes -= sum(map(len, self._cached.pop(uid, ())))
        self._fetching.discard(uid)
