"""Keeps one workload for each job on the hub. The webhook only suspends a job; this is what queues it."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress

from cachetools import LRUCache
from msgspec.structs import replace

from roadstead.api.meta import PRIORITY_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.bus.errors import FullError
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_groups, cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.config_maps import NONE_CARRIED
from roadstead.jobs.footprint import device_charge
from roadstead.jobs.kueue_settings import gates_of_objects
from roadstead.jobs.labels import is_in_place, labels_of, marks_of
from roadstead.jobs.serving_pods import Parent, group_parent
from roadstead.jobs.submission import Submission
from roadstead.kube.api import KubeApi
from roadstead.kube.cluster_native_jobs import ClusterNativeJobs
from roadstead.kube.service_watch import ServiceWatch
from roadstead.kube.webhook.server import WebhookServer
from roadstead.kube.workqueue import WorkQueue
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import SourceObjects, WorkloadRecord, deletion_of
from roadstead.webhook.external_owners import has_external_owner
from roadstead_intake.hub import adoption, job_edits, pod_groups
from roadstead_intake.hub.config_controller import drop_kueue_finalizers
from roadstead_intake.hub.external_controller import ExternalController
from roadstead_intake.hub.retention import DeactivatedJobs
from roadstead_intake.hub.status_controller import StatusController
from roadstead_intake.hub.take_over import TakeOver, store_in_order
from roadstead_intake.store.namespace_limits import NamespaceFullError
from roadstead_intake.store.retention import expire_finished
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.submit.planner import new_workload
from roadstead_intake.submit.role_limits import check_job

_RETRY_SECONDS = 1.0
# A group is read again whenever one of its pods changes.
_MEMBERS_REMEMBERED = 2000
_ESCAPED = (
    "it started while nothing queued it, so it uses no quota. Delete it to have it made again, and queued"
)


class JobController:
    """Watches the hub's jobs, and creates, revises or deletes their workloads to match."""

    def __init__(
        self, api: KubeApi, store: Store, webhook_server: WebhookServer, tasks: asyncio.TaskGroup
    ) -> None:
        self.queue = WorkQueue("queue", self._reconcile, workers=8, report=self._warn)
        self.refused: dict[str, str] = {}
        self._not_queued: set[str] = set()
        self._without_room: dict[str, OrderedDict[str, None]] = {}
        """By namespace, those of `refused` that wait for room in the store, in the order of their turns."""
        self._members_read = LRUCache[object, Submission](_MEMBERS_REMEMBERED)
        self._webhook_server = webhook_server
        self._store = store
        self._view = store.view
        self._tasks = tasks
        self._jobs = ClusterNativeJobs(api, tasks.create_task, self._on_change, self._has_external_owner)
        self._services = ServiceWatch(api, self._jobs, webhook_server.covers, self.queue.add)
        self.status_controller = StatusController(api, store, self._jobs, self.queue.add)
        self.external = ExternalController(api, store, self.status_controller.hub_workload)
        self._take_over = TakeOver(
            store, self._jobs, self.status_controller, self.external, self._read_member
        )
        self.deactivated = DeactivatedJobs(api, store.view, self._jobs)

    def _on_change(self, name: str) -> None:
        self.queue.add(name)
        self.status_controller.queue.add(name)

    def _has_external_owner(self, owners: list[Manifest]) -> bool:
        return has_external_owner(owners, self._view.catalog.settings, self._view.registry)

    async def _warn(self, name: str, message: str) -> None:
        await self._jobs.warn(name, message)

    def _shows_result(self, workload: WorkloadRecord) -> bool:
        """Whether the hub's job has its result. If its workload expired before that, it would run again."""
        kind, items = self._jobs.kind(workload.key), self._jobs.cached(workload.key)
        return bool(
            workload.source and kind and all(cluster_native.is_finished(kind, item) for item in items)
        )

    async def open(self) -> None:
        await self.external.open(self._tasks)
        self._jobs.configure(self._view.registry)
        await self._jobs.synced()
        await self._services.open(self._tasks)
        await self.status_controller.open(self._tasks)

    async def recover(self) -> None:
        """Brings a restored store's workloads in line with the hub's jobs, before anything starts.

        A job that came after the backup gets the UID that it had, so that its worker's report matches it.
        """
        sourced = (each.key for each in self._view.workloads.live.values() if each.source)
        for name in sorted({*self._jobs.names, *sourced}):
            stored, seq = self._view.workloads.named(name), self._view.workloads.seq(name)
            if (kind := self._jobs.kind(name)) is None or (stored is not None and stored.source is None):
                continue
            items = await self._jobs.current(name)
            uid = self.status_controller.workload_uid(items)
            unfinished = [item for item in items if not cluster_native.is_finished(kind, item)]
            if uid and unfinished and (stored is None or stored.uid != uid):
                with suppress(InvalidError):  # `run` tells its owner.
                    record = replace(self._next_workload(unfinished, None), uid=uid)
                    await self._store.write_workload(record, seq, is_limited=False)  # It may be running.
            elif stored is not None and not _is_same_job(stored, items):
                await self._store.write_workload(deletion_of(stored), seq)

    async def run(self, keep_seconds: float) -> None:
        await store_in_order(*self._take_over.left_by_kueue(), self._reconcile)
        self.status_controller.start(self._tasks)
        self.external.start(self._tasks)
        self._tasks.create_task(self.deactivated.run())
        self.queue.add_all(each.key for each in self._view.workloads.live.values() if each.source)
        self._tasks.create_task(self.queue.run())
        self._tasks.create_task(expire_finished(self._store, keep_seconds, self._shows_result))
        registry = self._view.registry
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            if (
                registry is not self._view.registry
            ):  # A waiting job is charged for its templates as they now are.
                registry = self._view.registry
                self.queue.add_all(
                    each.key for each in self._view.workloads.live.values() if _has_claims(each)
                )
            self._jobs.configure(self._view.registry)
            # What keeps these out of the queue can change while they do not: a missing runtime, a name in
            # use, their namespace's labels, or an earlier run that is still stopping.
            self.queue.add_all(
                name for name in self.refused if name not in self._without_room.get(_namespace_of(name), ())
            )
            # There may be any number of these, so only one of a namespace is tried until there is room.
            self.queue.add_all(next(iter(names)) for names in self._without_room.values())
            self.queue.add_all(self._not_queued)

    async def _reconcile(self, name: str) -> None:
        if (kind := self._jobs.kind(name)) is None:
            self._try_the_next_without_room(name)
            return
        items = await self._jobs.current(name)
        self._not_queued.discard(name)
        for item in items if kind.has_kueue_finalizer else ():
            if cluster_native.is_terminating(item):
                await drop_kueue_finalizers(self._jobs.informer(kind), item)
        try:
            await self._remove_gates(name, items)
            await self._sync_workload(name, kind, items)
        except (NamespaceFullError, FullError) as error:
            self._without_room.setdefault(_namespace_of(name), OrderedDict())[name] = None
            await self._refuse(name, str(error))
        except InvalidError as error:
            self._try_the_next_without_room(name)
            await self._refuse(name, str(error))
        else:
            self._try_the_next_without_room(name)
            self.refused.pop(name, None)

    async def _refuse(self, name: str, why: str) -> None:
        if self.refused.get(name) != why:
            self.refused[name] = why
            await self._warn(name, why)

    def _try_the_next_without_room(self, after: str) -> None:
        if (names := self._without_room.get(_namespace_of(after))) and after in names:
            del names[after]
            if names:
                self.queue.add(next(iter(names)))
            else:
                del self._without_room[_namespace_of(after)]

    async def _sync_workload(
        self, name: str, kind: JobAdapter, items: list[Manifest], *, fresh: bool = False
    ) -> None:
        """The cache may be behind, so a workload is ended only on what the API server says now."""
        stored = self._view.workloads.named(name)
        state = self._view.state_of(stored) if stored and stored.source else None
        if state is None or not adoption.is_pending(state):
            if state is not None or not await self._take_over.adopt(name, kind, items):
                await self._follow_job(name, kind, items, fresh=fresh)
        elif adoption.has_ended(state, kind, items) and not fresh:
            await self._sync_afresh(state.workload, kind)
        elif adoption.has_ended(state, kind, items):
            await self._store.write_deletion(state.workload)
            self._not_queued.add(name)

    async def _follow_job(self, name: str, kind: JobAdapter, items: list[Manifest], *, fresh: bool) -> None:
        stored, seq = self._view.workloads.named(name), self._view.workloads.seq(name)
        ours = stored if stored is not None and stored.source is not None else None
        uids, every = set(ours.source.uids if ours and ours.source else ()), items
        items = [
            item
            for item in items
            if item["metadata"]["uid"] in uids or not cluster_native.is_finished(kind, item)
        ]
        state = self._view.state_of(ours) if ours else None
        if state is None or self.status_controller.was_deleted(state):
            action: job_edits.WorkloadAction = "replace"
        elif pod_groups.keeps_its_pod_sets(state):
            if await self._follow_group(state, seq, kind, every, fresh=fresh):
                return
            action = "replace"
        else:
            items = _without_excess(kind, items, uids)
            action = job_edits.action_for(state, kind, items, self._view.registry, self._in_place_clusters)
        if ours is not None and action != "replace":
            if not await self._reprioritize(ours, items) and action == "revise":
                await self._write(
                    ours,
                    seq,
                    lambda: job_edits.revised(
                        ours, self._new_workload(cluster_native.queueable(kind, items), ours)
                    ),
                )
        elif ours is not None and not fresh:
            await self._sync_afresh(ours, kind)
        elif ours is None and not self._may_queue(name, kind, items):
            self._not_queued.update([name] if cluster_native.queueable(kind, items) else ())
        elif ours is not None and self._must_stop_first(ours, items):
            await self._store.write_workload(deletion_of(ours), seq)
            self._not_queued.add(name)
        elif waiting := await self._suspend_queueable(kind, items):
            if stored is not ours:
                raise InvalidError("metadata.name", job_edits.NAME_IS_TAKEN)
            await self._write(ours, seq, lambda: self._next_workload(waiting, ours))
        elif ours is not None:
            await self._store.write_workload(deletion_of(ours), seq)
        else:
            _check_none_escaped(items)

    async def _sync_afresh(self, workload: WorkloadRecord, kind: JobAdapter) -> None:
        names = [each.name for each in workload.group.to_run.values()] if workload.group else []
        items = await self._jobs.current(workload.key, fresh=True, known_pods=names)
        await self._sync_workload(workload.key, kind, items, fresh=True)

    async def _follow_group(
        self, state: WorkloadState, seq: int, kind: JobAdapter, pods: list[Manifest], *, fresh: bool
    ) -> bool:
        """False if the workload has to be replaced, or deleted."""
        workload, present = state.workload, set(cluster_native.uids_of(pods))
        members = workload.after(state.last_attempt).group
        assert members is not None
        if not fresh and any(each.uid not in present for each in members.to_run.values()):
            await self._sync_afresh(workload, kind)
            return True
        is_wanted = False
        if workload.source and workload.source.parent and all(map(cluster_native.is_terminating, pods)):
            parent = Parent.parse(workload.source.parent)
            is_wanted = parent.wants(workload.name, await self._jobs.parent(parent, workload.namespace))
            self._not_queued.add(workload.key)  # No watch shows that its parent has been scaled or deleted.
        worker = self._view.clusters.workers.get(state.cluster) if state.was_granted else None
        changed, left_out = pod_groups.follow(
            state, pods, self._read_member, is_wanted=is_wanted, agent=worker.record if worker else None
        )
        if changed is None:
            return False
        if changed is not workload:
            await self._store.write_workload(changed, seq, is_limited=False)
        elif not state.holds_quota:
            await self._reprioritize(
                workload, cluster_groups.by_age(cluster_native.queueable(kind, pods))[-1:]
            )
        for pod in pods:
            if why := left_out.get(pod["metadata"]["name"]):
                await self._jobs.warn_of(pod, why)
        return True

    def _read_member(self, pod: Manifest) -> Submission:
        key = (pod["metadata"]["uid"], pod["metadata"]["resourceVersion"], self._view.registry)
        if (job := self._members_read.get(key)) is None:
            check_job(job := cluster_native.read_direct([pod], self._view.registry), self._view.catalog)
            self._members_read[key] = job
        return job

    async def _write(
        self, before: WorkloadRecord | None, seq: int, make: Callable[[], WorkloadRecord]
    ) -> None:
        """If the edited job is refused, its workload is deleted, so that it does not run as it was before."""
        try:
            await self._store.write_workload(make(), seq)
        except (InvalidError, NamespaceFullError):
            if before is not None:
                await self._store.write_workload(deletion_of(before), seq)
            raise

    @property
    def _in_place_clusters(self) -> list[str]:
        return [name for name, worker in self._view.clusters.workers.items() if worker.record.on_hub]

    def _may_queue(self, name: str, kind: JobAdapter, items: list[Manifest]) -> bool:
        is_covered = self._webhook_server.covers(kind, _namespace_of(name))
        return is_covered and not self.status_controller.is_stopping(items)

    def _must_stop_first(self, workload: WorkloadRecord, items: list[Manifest]) -> bool:
        """Whether it is running. Its replacement must then wait, or the job would run twice at once."""
        is_granted = self._view.state_of(workload).phase is Phase.GRANTED
        return is_granted and workload.active and _is_same_job(workload, items)

    async def _remove_gates(self, name: str, items: list[Manifest]) -> None:
        if (
            (workload := self._view.workloads.named(name))
            and workload.gates
            and _is_same_job(workload, items)
        ):
            gates = gates_of_objects(await self._services.with_gates_followed(items))
            await self._store.revise(workload.uid, lambda state: replace(state.workload, gates=gates))

    async def _reprioritize(self, workload: WorkloadRecord, items: list[Manifest]) -> bool:
        wanted = labels_of(items[0]).get(PRIORITY_LABEL, "") if items else None
        if wanted in (None, workload.priority_classes[0]):
            return False
        labels = {key: value for key, value in workload.labels.items() if key != PRIORITY_LABEL}
        labels |= {PRIORITY_LABEL: wanted} if wanted else {}
        await self._store.revise(workload.uid, lambda state: replace(state.workload, labels=labels))
        return True

    async def _suspend_queueable(self, kind: JobAdapter, items: list[Manifest]) -> list[Manifest]:
        """Those that can be queued. One that was created while there was no webhook is suspended here."""
        waiting = _without_excess(kind, cluster_native.queueable(kind, items), ())
        for item in waiting:
            cluster_native.check_shape(kind, item)
        return [item if is_in_place(item) else await self._jobs.suspend(kind, item) for item in waiting]

    def _new_workload(self, items: list[Manifest], before: WorkloadRecord | None) -> WorkloadRecord:
        job = cluster_native.read_direct(items, self._view.registry)
        if before is None or before.digest != job.digest:
            check_job(job, self._view.catalog)
        record = new_workload(
            self._view, self._store.id_source(), job, NONE_CARRIED, self._view.catalog, job_edits.HUB_USER
        )
        pod_sets, routing = job_edits.remainder(job, items[0], self._in_place_clusters)
        uids, size = cluster_native.uids_of(items), cluster_native.size_of(job)
        source = SourceObjects(uids, size, parent=group_parent(items[0]) if job.adapter.is_group else "")
        group = cluster_groups.members_of(job, items)
        return replace(record, source=source, pod_sets=pod_sets, routing=routing, group=group)

    def _next_workload(self, items: list[Manifest], before: WorkloadRecord | None) -> WorkloadRecord:
        record = self._new_workload(items, before)
        if before is not None and (_is_same_job(before, items) or (before.source and before.source.parent)):
            return self.external.bind(job_edits.successor(self._view.state_of(before), record), items, before)
        now, kueues = record.created, self.status_controller.kueues_workloads(items)
        record = adoption.in_kueues_place(
            replace(record, created=cluster_native.created_at(items, now)), kueues, now
        )
        return self.external.bind(record, items, None)


def _without_excess(kind: JobAdapter, items: list[Manifest], members: Collection[str]) -> list[Manifest]:
    """A group may have more pods than places. `members` are the UIDs of those that have had one so far."""
    if not kind.is_group:
        return items
    waiting = cluster_native.queueable(kind, items)
    excess = set(cluster_native.uids_of(waiting)) - set(
        cluster_native.uids_of(cluster_groups.first_pods(waiting))
    )
    return [item for item in items if item["metadata"]["uid"] not in excess - set(members)]


def _check_none_escaped(items: list[Manifest]) -> None:
    """For objects that have no workload, and cannot be made to wait."""
    if any(not (marks_of(each) or cluster_groups.ending_of(each)) for each in items):
        raise InvalidError("", _ESCAPED)


def _namespace_of(name: str) -> str:
    return name.partition("/")[0]


def _has_claims(workload: WorkloadRecord) -> bool:
    return workload.source is not None and bool(device_charge(workload.container_sizes).templates)


def _is_same_job(workload: WorkloadRecord, items: list[Manifest]) -> bool:
    return workload.source is not None and not set(workload.source.uids).isdisjoint(
        cluster_native.uids_of(items)
    )
