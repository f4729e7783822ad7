"""Keeps the view current, and makes every write by compare-and-set against it."""

import asyncio
import time
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import replace

from roadstead import clock
from roadstead.api.objects import ConfigObject
from roadstead.bus.connection import Bus
from roadstead.bus.errors import UnavailableError, retry_forever
from roadstead.bus.reader import Reader
from roadstead.bus.writer import Writer, WriteResult
from roadstead.errors import ConflictError, NotFoundError
from roadstead.periodic import run_periodically
from roadstead.protocol.machine import Write
from roadstead.protocol.messages import Rpc
from roadstead.protocol.records import (
    Deliveries,
    PodPostmortem,
    Record,
    Report,
    WorkloadRecord,
    deletion_of,
)
from roadstead.protocol.streams import (
    ATTEMPTS,
    CLUSTERS,
    DELIVERIES,
    LEDGER,
    OBJECTS,
    REPORTS,
    WORKLOADS,
    Stream,
    deliveries_subject,
    object_subject,
    run_subject,
    workload_subject,
)
from roadstead.telemetry.tracing import begin_trace
from roadstead.time_slices import CallerShares, in_slices, sort_in_slices
from roadstead_intake.metrics import FREE_RATIO, record_submission
from roadstead_intake.store import memory
from roadstead_intake.store.audit import entries_for, entry_of
from roadstead_intake.store.disks import Disks
from roadstead_intake.store.headroom import measure_headroom
from roadstead_intake.store.ids import IdSource
from roadstead_intake.store.namespace_limits import NamespaceLimits
from roadstead_intake.store.room import Demand, Room
from roadstead_intake.store.selection import Selection
from roadstead_intake.store.view import FleetView
from roadstead_intake.store.workload_state import WorkloadState

_FLEET = (OBJECTS, WORKLOADS, LEDGER, ATTEMPTS, REPORTS, CLUSTERS)
_SYNC_SECONDS = 10
MOST_TRIES = 20
_HEADROOM_SECONDS = 1.0
_WRITTEN_AT_ONCE, _USUAL_WRITE_BYTES = 128, 8 * 2**10
_JOBS_ASKED_ABOUT = 400
CONTENDED = "other requests keep changing the same objects"

T = TypeVar("T")


class Changes:
    """The workloads that have changed since one watcher last took them."""

    def __init__(self, refresh: Callable[[], None] = lambda: None) -> None:
        self._refresh = refresh
        self.uids: set[str] = set()
        self.some = asyncio.Event()

    def take(self) -> set[str]:
        self._refresh()
        self.some.clear()
        uids, self.uids = self.uids, set()
        return uids


class _RandomIds:
    _last_time = 0.0

    def __init__(self, parent: str) -> None:
        self.traceparent = partial(begin_trace, parent)

    def uid(self) -> str:
        return str(uuid.uuid4())

    def time(self) -> float:
        _RandomIds._last_time = max(clock.now(), _RandomIds._last_time + 1e-6)
        return _RandomIds._last_time


def _parts(writes: list[Write]) -> Iterator[tuple[list[Write], int]]:
    """Each with its weight, in which a large workload counts as several writes."""
    start = weight = 0
    for end, write in enumerate(writes, 1):
        weight += 1
        if isinstance(record := write.record, WorkloadRecord):
            weight += (len(record.manifest) + len(record.config_maps)) // _USUAL_WRITE_BYTES
        if weight >= _WRITTEN_AT_ONCE or end == len(writes):
            yield writes[start:end], weight
            start, weight = end, 0


class Store:
    """Intake's one way to the stored records: it follows the streams into `view`, and writes to them."""

    def __init__(
        self, bus: Bus, memory_limit: int = memory.DEFAULT_LIMIT, limits: NamespaceLimits | None = None
    ) -> None:
        self.bus = bus
        self.view = FleetView()
        self.writer = Writer(bus)
        self.disks = Disks()
        self._readers = {stream: Reader(bus, stream, self._on_record) for stream in FleetView.streams}
        self._watchers: list[Changes] = []
        self._changed: set[str] | None = None
        """What the watchers have yet to be told, or None if no record has been read since they were."""
        self._writing = CallerShares(2 * _WRITTEN_AT_ONCE)
        self.asking = CallerShares(_JOBS_ASKED_ABOUT)
        """For the jobs about which the bus or another service is being asked."""
        self.room = Room(self.view, memory.usable(memory_limit), limits or NamespaceLimits())

    async def open(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        tasks.create_task(self.writer.run())
        for reader in self._readers.values():
            tasks.create_task(reader.run())
        for reader in self._readers.values():
            await retry_forever(f"catch up on {reader.stream.name}", reader.drain)
        await self.disks.listen(self.bus)
        await retry_forever("measure the storage", self._refresh_headroom)
        tasks.create_task(
            run_periodically("measure the storage", self._refresh_headroom, _HEADROOM_SECONDS, {})
        )

    async def _refresh_headroom(self) -> None:
        self.view.forget_deleted(clock.now())
        self.room.forget_passed(self._readers[WORKLOADS].position)
        before = self.room.submitted
        self.room.set_storage(await measure_headroom(self.bus, self.disks.reports), before)
        FREE_RATIO.clear()
        for each in self.room.headroom():
            FREE_RATIO.labels(each.limit).set(max(0.0, each.share))

    async def commit(
        self, writes: list[Write], traceparent: str = "", audit_message: str = "", *, is_limited: bool = True
    ) -> list[WriteResult]:
        """Writes them with their audit entries, and says which were stored.

        Raises if new jobs would not fit. Unless `is_limited`, they may go past their namespace's limits.
        """
        if self.view.store.phase == "restoring":
            raise UnavailableError("a backup is being restored")
        if self.view.damaged and any(each.subject in self.view.damaged for each in writes):
            # The write would make NATS drop more. bus/rewrite.py says why.
            raise ConflictError(
                "", "the store has lost the record of this name; an admin must repair it first"
            )
        demand = await self._demand_of(writes)
        if is_limited and self.room.is_near_a_limit(demand):
            await self.sync(WORKLOADS, ATTEMPTS)  # What another intake has stored or deleted then counts.
            demand = await self._demand_of(writes)
        results: list[WriteResult] = []
        with self.room.taking(demand, is_limited=is_limited) as stored:
            for part, weight in _parts(writes):
                async with self._writing.holding(weight):
                    results += await self._commit_part(part, demand.new, stored, traceparent, audit_message)
        return results

    async def _demand_of(self, writes: list[Write]) -> Demand:
        demand = Demand()
        async for part in in_slices(writes, _WRITTEN_AT_ONCE):
            self.room.add_to(demand, (each.record for each in part))
        return demand

    async def _commit_part(
        self,
        writes: list[Write],
        new: Container[str],
        stored: dict[str, int],
        traceparent: str,
        audit_message: str,
    ) -> list[WriteResult]:
        entries = entries_for(writes, self.view, time.time())
        if audit_message:
            entries = [
                replace(each, record=replace(each.record, changes=(audit_message,))) for each in entries
            ]
        results = (await self.writer.store(entries + writes))[len(entries) :]
        for write, result in zip(writes, results, strict=True):
            if not isinstance(write.record, WorkloadRecord):
                continue
            if result.current is not None:
                self._on_record(write.subject, result.seq, result.current)
            elif not result.seq:  # The record that the view knows has been swept.
                self.view.workloads.forget(write.record.key)
            elif result.stored and write.record.uid in new:
                stored[write.record.uid] = result.seq
                record_submission(write.record, traceparent)
        return results

    def _on_record(self, subject: str, seq: int, record: Record) -> None:
        changed = self.view.apply(subject, seq, record)
        if self._changed is None:
            self._changed = set()
            asyncio.get_running_loop().call_soon(self._tell_watchers)
        self._changed.update(changed)

    def _tell_watchers(self) -> None:
        """Once for all the records that came together, since there may be hundreds of watchers."""
        changed, self._changed = self._changed, None
        if changed is not None:
            for watcher in self._watchers:
                watcher.uids |= changed
                watcher.some.set()

    @contextmanager
    def changes(self) -> Iterator[Changes]:
        self._watchers.append(changes := Changes(self._tell_watchers))
        try:
            yield changes
        finally:
            self._watchers.remove(changes)

    @property
    def positions(self) -> dict[str, int]:
        return {stream.name: reader.position for stream, reader in self._readers.items()}

    async def sync(self, *streams: Stream) -> None:
        """Afterwards the view has every acknowledged write to these streams, or to all, whoever made it."""
        try:
            async with asyncio.timeout(_SYNC_SECONDS):
                first, *others = (self._readers[stream].catch_up() for stream in streams or _FLEET)
                await (asyncio.gather(first, *others) if others else first)
        except TimeoutError:
            raise UnavailableError("intake has fallen behind the bus") from None

    def tell(self, rpc: Rpc[T, Any], message: T) -> None:
        """Sends a request whose answer does not matter. A task that is being cancelled may call it too."""

        async def send() -> None:
            with suppress(UnavailableError):
                await self.bus.ask(rpc, message)

        try:
            self._tasks.create_task(sending := send())
        except RuntimeError:  # The group takes no more tasks when intake is stopping.
            sending.close()

    async def audit(self, message: str) -> None:
        """For a change that is no write to a job, an object or a credential."""
        await self.writer.store([entry_of(message, time.time())])

    def id_source(self, traceparent: str = "") -> IdSource:
        return _RandomIds(traceparent)

    async def write(self, write: Write, *, audit_message: str = "", is_limited: bool = True) -> None:
        """Raises if another write came first. Either way, the view then has the record that is stored.

        `audit_message` replaces the audit entry's usual text, where that would not say what was done.
        """
        (result,) = await self.commit([write], audit_message=audit_message, is_limited=is_limited)
        await self._readers[write.stream].reach(result.seq)
        if not result.stored:
            raise UnavailableError(CONTENDED)

    async def write_workload(self, workload: WorkloadRecord, expect: int, *, is_limited: bool = True) -> None:
        await self.write(
            Write(WORKLOADS, workload_subject(workload.key), workload, expect), is_limited=is_limited
        )

    async def write_deletion(self, workload: WorkloadRecord) -> None:
        """Unlike `delete`, it is not tried again if the stored workload is newer than the view's."""
        await self.write_workload(deletion_of(workload), self.view.workloads.seq(workload.key))

    async def select_workloads(
        self, selection: Selection, *, missing_ok: bool = False
    ) -> list[WorkloadRecord]:
        if selection.names:
            return self.view.named_workloads(selection, missing_ok=missing_ok)
        return await sort_in_slices(
            list(self.view.workloads.live.values()),
            attrgetter("namespace", "name"),
            selection.admits_workload,
        )

    async def delete(self, to_delete: list[WorkloadRecord]) -> None:
        """It empties `to_delete` as it goes, since freeing a backlog all at once would block the loop."""

        def writes(part: list[WorkloadRecord]) -> list[Write]:
            live = (self.view.workloads.live.get(workload.uid) for workload in part)
            return [self._write(deletion_of(workload)) for workload in live if workload]

        while part := to_delete[:_WRITTEN_AT_ONCE]:
            del to_delete[:_WRITTEN_AT_ONCE]
            await self._store_all(WORKLOADS, partial(writes, part))
        await self.sync(WORKLOADS)

    async def delete_objects(self, items: list[ConfigObject]) -> None:
        def writes() -> list[Write]:
            subjects = (object_subject(item.kind, item.key) for item in items)
            stored = ((subject, *self.view.stored_objects[subject]) for subject in subjects)
            return [
                Write(OBJECTS, at, replace(old, deleted=True), seq)
                for at, old, seq in stored
                if not old.deleted
            ]

        await self._store_all(OBJECTS, writes)

    async def _store_all(self, stream: Stream, writes: Callable[[], list[Write]]) -> None:
        for _ in range(MOST_TRIES):
            if all(result.stored for result in await self.commit(writes())):
                return
            await self.sync(stream)
        raise UnavailableError(CONTENDED)

    async def postmortem(self, cluster: str, run: str) -> PodPostmortem | None:
        """Fetches what an agent kept of a run's pods. The view leaves that out, because it is large."""
        _, report = await self.bus.fetch(REPORTS, run_subject(REPORTS, cluster, run))
        return report.postmortem if isinstance(report, Report) else None

    async def deliveries(self, target: str) -> Deliveries | None:
        """How far the posting to a NotificationTarget has got. The view does not follow these records."""
        _, record = await self.bus.fetch(DELIVERIES, deliveries_subject(target))
        return record if isinstance(record, Deliveries) else None

    async def edit(
        self, selection: Selection, edit: Callable[[WorkloadState], WorkloadRecord]
    ) -> WorkloadRecord:
        """`revise`, for the one job that a request names."""
        await self.sync()
        (workload,) = self.view.named_workloads(selection)
        self.view.check_not_from_hub(workload)
        return await self.revise(workload.uid, edit)

    async def revise(self, uid: str, edit: Callable[[WorkloadState], WorkloadRecord]) -> WorkloadRecord:
        """Stores what `edit` makes of a job, and calls it again if another write comes first."""
        for _ in range(MOST_TRIES):
            if (workload := self.view.workloads.live.get(uid)) is None:
                raise NotFoundError("the job has been deleted")
            edited = edit(self.view.state_of(workload))
            if edited == workload:
                return workload
            edited = edited.with_priority(self.view.catalog)
            write = self._write(replace(edited, config_seq=self.view.objects.seq))
            seq, stored = await self.bus.fetch(WORKLOADS, write.subject)  # The view has no manifests.
            if seq == write.expect and isinstance(stored, WorkloadRecord):
                write = replace(
                    write,
                    record=replace(write.record, manifest=stored.manifest, config_maps=stored.config_maps),
                )
                if (await self.commit([write]))[0].stored:
                    await self.sync(WORKLOADS)
                    return edited
            await self.sync()
        raise UnavailableError(CONTENDED)

    def _write(self, workload: WorkloadRecord) -> Write:
        return Write(
            WORKLOADS, workload_subject(workload.key), workload, self.view.workloads.seq(workload.key)
        )
