"""Writes what becomes of each of the hub's jobs back to the hub."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, WORKLOADS
from roadstead.jobs.adapter import JobAdapter, conditions_in
from roadstead.jobs.cluster_native import is_finished, is_terminating
from roadstead.jobs.kinds.pod import group_name
from roadstead.jobs.labels import UID_LABEL, is_in_place, labels_of, namespaced_name, reference_to
from roadstead.jobs.serving_pods import Parent, group_parent
from roadstead.kube import events
from roadstead.kube.api import KubeApi
from roadstead.kube.cluster_native_jobs import ClusterNativeJobs
from roadstead.kube.informer import Informer
from roadstead.kube.workloads import is_in_use, other_finalizers
from roadstead.kube.workqueue import WorkQueue
from roadstead.protocol import streams
from roadstead.protocol.records import WorkloadRecord
from roadstead_intake.hub import adoption, job_edits, workloads
from roadstead_intake.hub.config_controller import drop_kueue_finalizers
from roadstead_intake.hub.events import events_due
from roadstead_intake.hub.external.reading import is_external
from roadstead_intake.hub.job_status import hub_job_status, should_be_suspended
from roadstead_intake.status.reader import ObjectReader
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState

# Why a job waits can change while its own records do not, so the waiting jobs are refreshed in turn.
_REFRESH_SECONDS = 1.0
_REFRESHED_AT_ONCE = 100


class StatusController:
    """Keeps each job's status, its Workload and its Events on the hub, and takes edits of the Workload."""

    def __init__(
        self, api: KubeApi, store: Store, jobs: ClusterNativeJobs, reconcile_job: Callable[[str], None]
    ) -> None:
        """`reconcile_job` is called with the name of a workload that may no longer match its job."""
        self.queue = WorkQueue(
            "write back", self._write_back, workers=8, report=partial(jobs.warn, reason="NotUpdated")
        )
        self._api = api
        self._store = store
        self._view = store.view
        self._jobs = jobs
        self._reconcile_job = reconcile_job
        self._informer = Informer(api, WORKLOADS, self._on_change)
        self._by_owner: dict[str, set[str]] = defaultdict(set)
        self._by_uid: dict[str, set[str]] = defaultdict(set)
        self._cleanup_queue = WorkQueue("clean up Workload", self._clean_up)
        self._waiting: dict[str, None] = {}
        self._posted: dict[str, set[str]] = {}

    async def open(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self._informer.run(optional=False))
        await self._informer.synced.wait()

    def start(self, tasks: asyncio.TaskGroup) -> None:
        for work in (
            self.queue.run(),
            self._cleanup_queue.run(),
            self._follow_records(),
            self._refresh_waiting(),
        ):
            tasks.create_task(work)

    def _owned_by(self, items: list[Manifest]) -> list[Manifest]:
        owners = (f"{item['metadata']['namespace']}/{item['metadata']['uid']}" for item in items)
        keys = {key for owner in owners for key in self._by_owner.get(owner, ())}
        return [self._informer.items[key] for key in keys]

    def hub_workload(self, key: str) -> Manifest | None:
        return self._informer.items.get(key)

    def kueues_workloads(self, items: list[Manifest]) -> list[Manifest]:
        """That of a service's group may be owned by the service alone, and has the group's name."""
        groups = {
            f"{item['metadata']['namespace']}/{group_name(item)}" for item in items if group_parent(item)
        }
        found = {namespaced_name(each): each for each in self._owned_by(items)}
        found |= {key: self._informer.items[key] for key in groups & self._informer.items.keys()}
        return [each for each in found.values() if not workloads.is_ours(each)]

    def workload_uid(self, items: list[Manifest]) -> str:
        """The UID of the workload that the hub last showed for these objects, if any."""
        ours = [
            each for each in self._owned_by(items) if workloads.is_ours(each) and not is_terminating(each)
        ]
        latest = max(ours, key=lambda each: each["metadata"]["creationTimestamp"], default=None)
        return labels_of(latest)[UID_LABEL] if latest else ""

    def is_stopping(self, items: list[Manifest]) -> bool:
        """Whether an earlier workload of these objects still has pods."""
        return any(map(self._holds_quota, self._owned_by(items)))

    def was_deleted(self, state: WorkloadState) -> bool:
        """As in Kueue, deleting an admitted job's Workload stops the job, which is then queued anew."""
        hub_workload = self._informer.items.get(self._key_of(state.workload))
        return (
            hub_workload is not None
            and is_terminating(hub_workload)
            and is_in_use(hub_workload)
            and state.holds_quota
        )

    def _holds_quota(self, hub_workload: Manifest) -> bool:
        return self._view.holds_quota(labels_of(hub_workload).get(UID_LABEL, ""))

    def _on_change(self, old: Manifest | None, new: Manifest | None) -> None:
        for item in filter(None, (old, new)):
            key, uid, metadata = namespaced_name(item), labels_of(item).get(UID_LABEL, ""), item["metadata"]
            owners = (
                f"{metadata['namespace']}/{each['uid']}" for each in metadata.get("ownerReferences", ())
            )
            for index, values in ((self._by_owner, owners), (self._by_uid, filter(None, [uid]))):
                for value in values:
                    (index[value].add if item is new else index[value].discard)(key)
                    if not index[value]:
                        del index[value]
            if (workload := self._view.workloads.live.get(uid)) is not None:
                self.queue.add(workload.key)
                if is_terminating(item):
                    self._reconcile_job(workload.key)
            if workload is None or is_terminating(item):
                self._cleanup_queue.add(key)

    async def _follow_records(self) -> None:
        with self._store.changes() as changes:
            while True:
                await changes.some.wait()
                for uid in changes.take():
                    self._cleanup_queue.add_all(self._by_uid.get(uid, ()))
                    if (workload := self._view.workloads.live.get(uid)) is None:
                        self._posted.pop(uid, None)
                    elif workload.source is not None:
                        self.queue.add(workload.key)
                        if job_edits.takes_edits(self._view.state_of(workload)):
                            self._reconcile_job(workload.key)

    async def _refresh_waiting(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            for name in list(self._waiting)[: max(0, _REFRESHED_AT_ONCE - len(self.queue))]:
                del self._waiting[name]
                self.queue.add(name)

    async def _clean_up(self, key: str) -> None:
        if (hub_workload := self._informer.items.get(key)) is None:
            return
        if is_external(hub_workload, self._view.catalog, self._view.registry):
            return
        if is_terminating(hub_workload) and is_in_use(hub_workload):
            if not self._holds_quota(hub_workload):
                await self._informer.replace(
                    hub_workload, {"metadata/finalizers": other_finalizers(hub_workload)}
                )
        elif is_terminating(hub_workload):
            await drop_kueue_finalizers(self._informer, hub_workload)
        elif (uid := labels_of(hub_workload).get(UID_LABEL)) and uid not in self._view.workloads.live:
            await self._store.sync(streams.WORKLOADS)
            if uid not in self._view.workloads.live:
                await self._delete(hub_workload)

    async def _write_back(self, name: str) -> None:
        workload, kind = self._view.workloads.named(name), self._jobs.kind(name)
        if workload is None or workload.source is None or kind is None:
            return
        items, uids = await self._jobs.current(name), set(workload.source.uids)
        items = [item for item in items if item["metadata"]["uid"] in uids and not is_terminating(item)]
        hub_workload, state = self._informer.items.get(self._key_of(workload)), self._view.state_of(workload)
        if not items:
            self._reconcile_job(name)
            if not (workload.source.parent and hub_workload):
                return

        def with_hub_edits(state: WorkloadState) -> WorkloadRecord:
            if not hub_workload:
                return state.workload
            return workloads.apply_hub_edits(hub_workload, state, self._view.catalog, time.time())

        if with_hub_edits(state) != state.workload:
            await self._store.revise(workload.uid, with_hub_edits)
            self.queue.add(name)
            return
        if not state.was_granted:
            self._waiting[name] = None
        if adoption.is_pending(state):
            await self._write_workload(hub_workload, state, items)
            return
        try:
            await self._write_workload(hub_workload, state, items)
            for other in self.kueues_workloads(items):
                await self._delete(other)
                self._reconcile_job(name)  # Pods that came before it was adopted may now join its group.
        finally:
            for item in items:
                await self._write_job(kind, item, state)

    async def _delete(self, hub_workload: Manifest) -> None:
        path = self._informer.path(namespaced_name(hub_workload))
        await self._api.delete(path, uid=hub_workload["metadata"]["uid"])

    def _key_of(self, workload: WorkloadRecord) -> str:
        return f"{workload.namespace}/{workloads.name_on_hub(workload)}"

    async def _write_job(self, kind: JobAdapter, item: Manifest, state: WorkloadState) -> None:
        if is_in_place(item) or is_finished(kind, item):
            return
        if kind.stop_mode == "suspend":
            item = await self._jobs.suspend(kind, item, should_be_suspended(kind, item, state))
        has_foreign_status = namespaced_name(item) in self._jobs.informer(kind).with_foreign_status
        due = hub_job_status(kind, item, state, has_foreign_status=has_foreign_status)
        if due is not None and _stripped(due) != _stripped(item.get("status") or {}):
            await self._jobs.informer(kind).replace(item, {"status": due}, "/status")

    async def _write_workload(
        self, hub_workload: Manifest | None, state: WorkloadState, items: list[Manifest]
    ) -> None:
        if hub_workload is not None and is_terminating(hub_workload):
            return
        (rendered,) = await ObjectReader(self._store).workloads(
            [state], frozenset([state.workload.namespace])
        )
        due = list(events_due(state, rendered["status"]["conditions"]))
        if hub_workload is None:
            copied = self._view.catalog.settings.integrations.label_keys_to_copy
            new = workloads.new_workload(rendered, state, items, copied)
            new["metadata"]["ownerReferences"] += await self._parent_reference(state.workload)
            hub_workload = await self._informer.create(new)
        elif state.workload.group and (owners := _owners_due(hub_workload, items)):
            hub_workload = await self._informer.replace(hub_workload, {"metadata/ownerReferences": owners})
        statuses = list(workloads.statuses_due(hub_workload, rendered, state, self._view.catalog))
        # If the Workload is up to date after a restart, its Events were posted before the restart.
        posted = self._posted.setdefault(
            state.workload.uid, set() if statuses else {each.occasion for each in due}
        )
        for each in statuses:
            hub_workload = await self._informer.replace(hub_workload, {"status": each}, "/status")
        if parts := workloads.parts_due(hub_workload, rendered, state):
            await self._informer.replace(hub_workload, parts)
        for event in due if items else ():
            if event.occasion not in posted:
                posted.add(event.occasion)
                await events.post(self._api, items[0], event)

    async def _parent_reference(self, workload: WorkloadRecord) -> list[Manifest]:
        """So that the garbage collector leaves the Workload while its parent replaces all its pods."""
        if workload.source is None or not workload.source.parent:
            return []
        item = await self._jobs.parent(Parent.parse(workload.source.parent), workload.namespace)
        return [reference_to(item)] if item else []


def _owners_due(hub_workload: Manifest, pods: list[Manifest]) -> list[Manifest]:
    """Empty unless a pod has joined the group."""
    owners = hub_workload["metadata"].get("ownerReferences", [])
    if {pod["metadata"]["uid"] for pod in pods} <= {each["uid"] for each in owners}:
        return []
    members = [reference_to(pod) | {"controller": False, "blockOwnerDeletion": True} for pod in pods]
    return members + [each for each in owners if each["kind"] != PODS.kind]


def _stripped(status: Manifest) -> Manifest:
    """An API server gives a Job's conditions a null lastProbeTime, and leaves out an empty message."""
    conditions = [{key: value for key, value in each.items() if value} for each in conditions_in(status)]
    return status | {"conditions": conditions}
