"""The current state that several services rebuild from the same streams."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import msgspec

from roadstead.api.catalog import Catalog
from roadstead.api.kueue.frameworks import without_unknown_frameworks
from roadstead.api.objects import read_object
from roadstead.errors import InvalidError
from roadstead.protocol.messages import STALE_SECONDS
from roadstead.protocol.records import (
    NO_MANIFEST,
    LedgerEntry,
    ObjectRecord,
    Reservation,
    WorkloadRecord,
)

log = logging.getLogger(__name__)

_MOST_RECENT = 4096
_CHECKS_A_CALL = 5000
_EMPTY: dict[str, Any] = {}

T = TypeVar("T")


class ObjectView:
    """The current configuration, rebuilt from the stream of objects. `seq` says how far that was read."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.seq = 0

    def apply(self, seq: int, record: ObjectRecord) -> None:
        self.seq = max(self.seq, seq)
        manifest = record.manifest
        if manifest.get("kind") == "Configuration":
            manifest = without_unknown_frameworks(manifest)
        try:
            item = read_object(manifest)
        except InvalidError as error:
            log.error("skipping stored object %d: %s", seq, error)
            return
        (self.catalog.remove if record.deleted else self.catalog.put)(item)


class WorkloadView:
    """Every job that exists, rebuilt from the stream of workloads.

    To save memory it drops their manifests, except for pod groups that still have members to come.
    """

    def __init__(self) -> None:
        self.live: dict[str, WorkloadRecord] = {}
        self._latest: dict[str, tuple[str, int]] = {}
        """By workload key, the UID and the sequence of the latest record."""
        # Each gives the same list for the same key: empty at first, and then holding the object to share.
        self._recent = lru_cache(_MOST_RECENT)(_new_list)
        self._parts: Callable[..., list[Any]] = lru_cache(_MOST_RECENT)(_new_list)
        self._deletions: dict[str, int] = {}

    def apply(self, seq: int, record: WorkloadRecord) -> Iterable[str]:
        """Returns the UIDs that changed: the record's own, and that of an earlier job of the same name."""
        key = record.key
        previous, known_seq = self._latest.get(key, ("", 0))
        if seq <= known_seq:
            return ()
        self._latest[key] = (record.uid, seq)
        if previous != record.uid or record.deleted:
            self.live.pop(previous, None)
        if record.deleted:
            self._deletions[key] = seq
        else:
            self._deletions.pop(key, None)
            self.live[record.uid] = record if record.missing_members else self._slimmed(record)
        return (previous, record.uid) if previous and previous != record.uid else (record.uid,)

    def _slimmed(self, record: WorkloadRecord) -> WorkloadRecord:
        """Drop the manifest, and save more memory by sharing equal values with the last job like it."""
        recent = self._recent(record.kind, record.namespace, record.queue, record.container_sizes)
        like = recent.pop() if recent else None
        if like is None or like.pod_sets != record.pod_sets:
            like = self._with_shared_parts(record)
        slim = msgspec.structs.replace(
            record,
            kind=like.kind,
            namespace=like.namespace,
            queue=like.queue,
            container_sizes=like.container_sizes,
            pod_sets=like.pod_sets,
            labels=like.labels if like.labels == record.labels else self._shared(record.labels),
            routing=like.routing if like.routing == record.routing else record.routing,
            checks=record.checks or _EMPTY,
            members=record.members or _EMPTY,
            manifest=NO_MANIFEST,
            config_maps=NO_MANIFEST,
        )
        recent.append(slim)
        return slim

    def _with_shared_parts(self, record: WorkloadRecord) -> WorkloadRecord:
        """Jobs that all differ in size still have few queues, selectors and tolerations between them."""
        shared = self._shared
        pod_sets = tuple(
            msgspec.structs.replace(
                each,
                name=shared(each.name),
                placement=shared(each.placement),
                affinity=each.affinity and shared(each.affinity),
                excluded_flavors=each.excluded_flavors or _EMPTY,
            )
            for each in record.pod_sets
        )
        return msgspec.structs.replace(
            record,
            kind=shared(record.kind),
            namespace=shared(record.namespace),
            queue=shared(record.queue),
            labels=shared(record.labels),
            routing=shared(record.routing),
            pod_sets=pod_sets,
        )

    def _shared(self, part: T) -> T:
        known: list[T] = self._parts(type(part), msgspec.json.encode(part))
        if not known:
            known.append(part)
        return known[0]

    def forget(self, key: str) -> None:
        """Stop remembering that a job with this key was deleted."""
        if self.named(key) is None:
            self._latest.pop(key, None)
            self._deletions.pop(key, None)

    def deletions(self) -> dict[str, int]:
        """By name, the sequence of each that is remembered."""
        return self._deletions.copy()

    def named(self, key: str) -> WorkloadRecord | None:
        return self.live.get(self._latest.get(key, ("", 0))[0])

    def seq(self, key: str) -> int:
        return self._latest.get(key, ("", 0))[1]

    def is_deleted(self, uid: str, key: str) -> bool:
        """True only if a record shows it. A job with no record may simply not have been read yet."""
        return key in self._latest and uid not in self.live


def _new_list(*key: object) -> list[Any]:
    return []


class TombstoneCollector:
    """Forgets deleted jobs, so that a service's memory does not grow with them.

    Streams have no common order, so a job's attempt may be read before its workload. A job is therefore
    forgotten only if it was missing at the previous scan too.
    """

    def __init__(self, workloads: WorkloadView) -> None:
        self._workloads = workloads
        self._deletions: dict[str, int] = {}
        self._orphans: set[str] = set()
        self._scan: Iterator[str] | None = None
        self._next_at = 0.0

    def collect(self, now: float, uids: Iterable[str]) -> set[str]:
        """Those of `uids` that the caller may forget.

        A scan begins by copying `uids`, which is quick for a dict or a list, and goes on over several calls.
        """
        if self._scan is None:
            if now < self._next_at:
                return set()
            self._scan = self._check(self._workloads.deletions(), list(uids))
        checked = list(islice(self._scan, _CHECKS_A_CALL))
        if len(checked) < _CHECKS_A_CALL:
            self._scan, self._next_at = None, now + STALE_SECONDS
        return set(checked) - {""}

    def _check(self, deletions: dict[str, int], uids: list[str]) -> Iterator[str]:
        """Yields once for each check: a UID to forget, or ""."""
        for key, seq in deletions.items():
            if seq == self._deletions.get(key) == self._workloads.seq(key):
                self._workloads.forget(key)
            yield ""
        self._deletions, orphans = deletions, set()
        for uid in uids:
            if uid in self._workloads.live:
                yield ""
            elif uid in self._orphans:
                self._orphans.remove(uid)
                yield uid
            else:
                orphans.add(uid)
                yield ""
        self._orphans = orphans


class LedgerView:
    """The current reservations by UID, rebuilt from the entries of the ledger."""

    def __init__(self) -> None:
        self.reservations: dict[str, Reservation] = {}
        self._snapshot: list[LedgerEntry] = []

    def apply(self, entry: LedgerEntry) -> Iterable[str]:
        """Returns the UIDs that changed."""
        if entry.snapshot is not None:
            return self._apply_snapshot(entry, *entry.snapshot)
        # Drop any parts of a snapshot that a leader began and did not finish.
        self._snapshot = []
        for uid in entry.released:
            self.reservations.pop(uid, None)
        reserved = {reservation.uid: reservation for reservation in entry.reserved}
        self.reservations.update(reserved)
        return (*entry.released, *reserved)

    def _apply_snapshot(self, entry: LedgerEntry, part: int, parts: int) -> Iterable[str]:
        self._snapshot = [*self._snapshot, entry] if part else [entry]
        if part + 1 < parts or len(self._snapshot) != parts:
            return ()
        old = self.reservations
        self.reservations = {each.uid: each for piece in self._snapshot for each in piece.reserved}
        self._snapshot = []
        return [uid for uid in old | self.reservations if old.get(uid) != self.reservations.get(uid)]
