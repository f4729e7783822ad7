"""Keeps one workload for each external Workload, and writes back what becomes of it."""

import asyncio
import time
from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import WORKLOADS
from roadstead.bus.errors import FullError
from roadstead.errors import InvalidError
from roadstead.jobs import kueue_settings
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.labels import annotations_of, labels_of, namespaced_name
from roadstead.kube import events
from roadstead.kube.api import KubeApi
from roadstead.kube.informer import Informer
from roadstead.kube.workqueue import WorkQueue
from roadstead.migration import kueue_workload
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import (
    EXTERNAL_KIND,
    InheritedQuota,
    WorkloadRecord,
    workload_key,
)
from roadstead_intake.hub.config_controller import drop_kueue_finalizers
from roadstead_intake.hub.events import events_between
from roadstead_intake.hub.external import prebuilt, reading, records, status
from roadstead_intake.hub.external.prebuilt import PrebuiltError
from roadstead_intake.hub.external.reading import Demand
from roadstead_intake.status.reader import ObjectReader
from roadstead_intake.store.namespace_limits import NamespaceFullError
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.submit.record_sizes import check_sizes

# Timeouts pass, and the reasons for waiting change, while a Workload does not. So all are looked at in turn.
_REFRESH_SECONDS = 1.0
_REFRESHED_AT_ONCE = 100


class ExternalController:
    """Watches the Workloads that others create. Its keys are their `namespace/name`."""

    def __init__(self, api: KubeApi, store: Store, hub_workload: Callable[[str], Manifest | None]) -> None:
        """`hub_workload` finds any Workload by its key, also one that Roadstead has labelled."""
        self._hub_workload = hub_workload
        self.queue = WorkQueue("admit Workload", self._reconcile, workers=8, report=self._warn)
        self.refused: dict[str, str] = {}
        self._api = api
        self._store = store
        self._view = store.view
        self._informer = Informer(api, WORKLOADS, self._on_change, reading.SELECTOR)
        self._turns: dict[str, None] = {}
        self._taken_by: dict[str, str] = {}
        """For a prebuilt Workload, the key of its job, until it is labelled and so leaves the watch."""
        self._out_of_sync: dict[str, str] = {}
        """The UID of each prebuilt Workload that does not match its job, by its key."""

    async def open(self, tasks: asyncio.TaskGroup) -> None:
        """Returns once those that are admitted already are stored, so that nothing takes their quota."""
        tasks.create_task(self._informer.run(optional=False))
        await self._informer.synced.wait()
        for each in self._view.workloads.live.values():
            if each.prebuilt and (key := f"{each.namespace}/{each.prebuilt}") in self._informer.items:
                self._taken_by[key] = each.key
        admitted = WorkQueue("charge Workload", self._reconcile, workers=8)
        admitted.add_all(
            key for key, item in self._informer.items.items() if kueue_workload.is_admitted(item)
        )
        charging = tasks.create_task(admitted.run())
        await admitted.settled()
        charging.cancel()

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self.queue.add_all(_key_of(each) for each in self._view.workloads.live.values() if each.external)
        for work in (self.queue.run(), self._follow_records(), self._refresh()):
            tasks.create_task(work)

    def bind(
        self, job: WorkloadRecord, items: list[Manifest], before: WorkloadRecord | None
    ) -> WorkloadRecord:
        """A job's new workload, with its gates and its prebuilt Workload. Raises while it must wait for that.

        `before` is the same job's last workload.
        """
        job = replace(job, gates=kueue_settings.gates_of_objects(items))
        if before is not None and not before.missing_members:
            return replace(job, prebuilt=before.prebuilt)
        name = kueue_settings.prebuilt_name(labels_of(items[0]), annotations_of(items[0]))
        if not name or job.missing_members:
            return job
        assert job.source is not None
        if (item := self._hub_workload(key := f"{job.namespace}/{name}")) is None:
            raise PrebuiltError(name, "does not exist yet, so the job waits for it")
        if reading.result_of(item) is not None:
            raise PrebuiltError(
                name, f"has finished: {kueue_workload.condition_of(item, 'Finished').get('message')}"
            )
        if prebuilt.is_owned_by(item, job.source.uids):
            return replace(job, prebuilt=name)
        is_taken = key not in self._informer.items or self._taken_by.get(key, job.key) != job.key
        if is_taken or prebuilt.has_controller(item):
            raise PrebuiltError(name, "belongs to another job")
        if (stored := self._stored(key)) is None:
            raise PrebuiltError(name, f"is not queued: {self.refused.get(key, 'it has not been read yet')}")
        if not prebuilt.is_in_sync(job, stored):
            self._out_of_sync[key] = item["metadata"]["uid"]
            self.queue.add(key)
            raise PrebuiltError(name, "has other pods than the job")
        if stored.gates:
            raise PrebuiltError(name, f"is not queued: {kueue_settings.why_gated(stored.gates)}")
        self._taken_by[key] = job.key
        return prebuilt.taking_over(job, self._view.state_of(stored))

    def _on_change(self, old: Manifest | None, new: Manifest | None) -> None:
        if item := new or old:
            self.queue.add(key := namespaced_name(item))
            if new is None:
                self._taken_by.pop(key, None)

    async def _follow_records(self) -> None:
        with self._store.changes() as changes:
            while True:
                await changes.some.wait()
                for uid in changes.take():
                    if (workload := self._view.workloads.live.get(uid)) is not None and workload.external:
                        self.queue.add(_key_of(workload))

    async def _refresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            for key in list(islice(self._turns, max(0, _REFRESHED_AT_ONCE - len(self.queue)))):
                del self._turns[key]
                self.queue.add(key)

    def _stored(self, key: str) -> WorkloadRecord | None:
        return self._view.workloads.named(_record_key(key))

    def _is_external(self, item: Manifest | None) -> bool:
        return item is not None and reading.is_external(item, self._view.catalog, self._view.registry)

    async def _reconcile(self, key: str) -> None:
        item, stored = self._informer.items.get(key), self._stored(key)
        if item is not None:
            self._turns[key] = None
        if stored is not None and not (item and self._is_external(item) and _is_for(stored, item)):
            # The cache may be behind, so quota is given back only on what the API server says now.
            current = await self._api.get(self._informer.path(key))
            if current is not None and self._is_external(current) and _is_for(stored, current):
                return
            await self._store.write_deletion(stored)
            stored = None
        if item is None or not self._is_external(item):
            self.refused.pop(key, None)
            return
        taker = self._view.workloads.named(self._taken_by.get(key, ""))
        if taker is not None and taker.prebuilt == item["metadata"]["name"]:
            return
        if self._out_of_sync.pop(key, None) == item["metadata"]["uid"]:
            why = "The job that names it has other pods"
            item = await self._write_status(item, status.finished_status(item, "OutOfSync", why, time.time()))
        try:
            state = await self._sync_workload(key, item, stored)
        except (InvalidError, NamespaceFullError, FullError) as error:
            self.refused[key] = str(error)
            if not kueue_workload.is_admitted(item):
                await self._write_status(item, status.refused_status(item, str(error), time.time()))
        else:
            self.refused.pop(key, None)
            if state is not None and reading.result_of(item) is None:
                await self._write_back(item, state)
        await self._clean_up(self._informer.items.get(key))

    async def _sync_workload(
        self, key: str, item: Manifest, stored: WorkloadRecord | None
    ) -> WorkloadState | None:
        """The state to write back. None if there is no workload, or it has just been changed."""
        if reading.result_of(item) is not None:
            if stored is not None:
                await self._finish(item, stored)
            return None
        is_admitted, demand = kueue_workload.is_admitted(item), await self._read(item, stored)
        if (
            stored is None
            or self._view.state_of(stored).phase is Phase.FINISHED
            or (demand is not None and not is_admitted and records.is_outdated(stored, demand))
        ):
            await self._create(key, item, demand, stored)
            return None
        if records.is_uncharged(item, self._view.state_of(stored)):
            await self._charge(item, stored)
            return None

        def revised(state: WorkloadState) -> WorkloadRecord:
            return records.revised(item, demand, state, self._view.catalog, time.time())

        if (due := revised(state := self._view.state_of(stored))) == state.workload:
            return state
        assert due.external is not None and stored.external is not None
        if due.external.stopped == stored.external.stopped or await self._is_current(item):
            await self._store.revise(stored.uid, revised)
        return None

    async def _read(self, item: Manifest, stored: WorkloadRecord | None) -> Demand | None:
        """None for an admitted one that cannot be used, which keeps its quota. Any other is refused."""
        try:
            demand = reading.read_demand(item, self._view.catalog, self._view.registry)
            if not kueue_workload.is_admitted(item):
                kueue_settings.gates_of_objects([item])
                if stored is None:
                    kueue_settings.check_supported(annotations_of(item))
                    reading.check_placeable(item)
        except InvalidError:
            if kueue_workload.is_admitted(item):
                return None
            if stored is not None:
                await self._store.write_deletion(stored)
            raise
        return demand

    async def _is_current(self, item: Manifest) -> bool:
        """The cache lacks a write of intake's own if the answer to it was lost."""
        current = await self._api.get(self._informer.path(namespaced_name(item)))
        return (
            current is not None
            and current["metadata"]["resourceVersion"] == item["metadata"]["resourceVersion"]
        )

    async def _create(
        self, key: str, item: Manifest, demand: Demand | None, before: WorkloadRecord | None
    ) -> None:
        held = (
            kueue_workload.read_admission(item, self._view.catalog, time.time())
            if kueue_workload.is_admitted(item)
            else None
        )
        if held and (
            demand is None or [each.name for each in demand.pod_sets] != [each.name for each in held.pod_sets]
        ):
            demand = reading.demand_of(item, held)
        assert demand is not None
        record = records.new_record(item, demand, held, self._store.id_source(), self._view.objects.seq)
        if held is None:
            check_sizes(record, self._view.catalog)
        record = replace(record, created=before.created) if before else record
        await self._store.write_workload(
            record, self._view.workloads.seq(record.key), is_limited=held is None
        )

    async def _charge(self, item: Manifest, stored: WorkloadRecord) -> None:
        """A store that was restored from a backup may have it as waiting."""
        await self._store.sync()
        held = kueue_workload.read_admission(item, self._view.catalog, time.time())

        def charged(state: WorkloadState) -> WorkloadRecord:
            if not records.is_uncharged(item, state):
                return state.workload
            attempt = state.last_attempt.number + 1 if state.last_attempt else 1
            return replace(state.workload, inherited=InheritedQuota(attempt, held))

        await self._store.revise(stored.uid, charged)

    async def _finish(self, item: Manifest, stored: WorkloadRecord) -> None:
        """Only an attempt can have a result. Without one, the workload is deleted."""
        phase = self._view.state_of(stored).phase
        if phase is Phase.GRANTED:
            await self._store.revise(stored.uid, lambda state: records.finished(item, state.workload))
        elif phase is not Phase.FINISHED:
            await self._store.write_deletion(stored)

    async def _write_back(self, item: Manifest, state: WorkloadState) -> None:
        if records.must_deactivate(item, state):
            await self._informer.merge(item, {"spec": {"active": False}})
            return
        (rendered,) = await ObjectReader(self._store).workloads(
            [state], frozenset([state.workload.namespace])
        )
        due = status.status_due(item, rendered["status"], state, self._view.catalog, time.time())
        await self._write_status(item, due, f"{state.workload.uid}.{state.next_attempt}")

    async def _write_status(self, item: Manifest, due: Manifest, occasion: str = "") -> Manifest:
        if due == (item.get("status") or {}):
            return item
        written = await self._informer.replace(item, {"status": due}, "/status")
        for event in events_between(item, written, occasion):
            await events.post(self._api, item, event)
        return written

    async def _clean_up(self, item: Manifest | None) -> None:
        """As in Kueue, the finalizer is its controller's to remove, unless it has none or has expired."""
        if item is None:
            return
        keep, now = self._view.catalog.settings.object_retention_policies.finished_seconds, time.time()
        finished, is_finished = (
            kueue_workload.condition_of(item, "Finished"),
            reading.result_of(item) is not None,
        )
        if is_terminating(item):
            if is_finished or not item["metadata"].get("ownerReferences"):
                await drop_kueue_finalizers(self._informer, item)
        elif is_finished and keep is not None and now - kueue_workload.changed_at(finished, now) >= keep:
            await self._api.delete(self._informer.path(namespaced_name(item)), uid=item["metadata"]["uid"])

    async def _warn(self, key: str, message: str) -> None:
        if (item := self._informer.items.get(key)) is not None:
            await events.post(self._api, item, events.KubeEvent("NotUpdated", message, warning=True))


def _key_of(workload: WorkloadRecord) -> str:
    return f"{workload.namespace}/{workload.name}"


def _record_key(key: str) -> str:
    namespace, name = key.split("/")
    return workload_key(namespace, EXTERNAL_KIND, name)


def _is_for(workload: WorkloadRecord, item: Manifest) -> bool:
    return workload.source is not None and item["metadata"]["uid"] in workload.source.uids
