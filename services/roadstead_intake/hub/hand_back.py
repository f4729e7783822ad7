"""Prepares the hub for Kueue's return, so that the jobs which run there need not start again."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, WORKLOADS
from roadstead.errors import RoadsteadError
from roadstead.jobs import cluster_native
from roadstead.jobs.kinds.pod import Pod, group_name
from roadstead.jobs.labels import namespaced_name
from roadstead.jobs.serving_pods import MANAGED_LABEL, Parent, parent_kind, parent_of
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.cluster_native_jobs import read_objects
from roadstead.kube.webhook.owners import read_parent
from roadstead.kube.webhook.server import CONFIGURATIONS
from roadstead.kube.workloads import remove_workload, remove_workloads
from roadstead.migration import for_kueue
from roadstead.migration.hand_back import ASKED, DONE, HAND_BACK, REFUSED
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import deletion_of
from roadstead_intake.hub import adoption
from roadstead_intake.hub.conversion import Conversions
from roadstead_intake.hub.returned_workloads import is_running, returned, why_restarted
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState

_POLL_SECONDS = 0.25
_MOST_NAMED = 10


class HandBack:
    """Every step can be repeated, so another intake can go on where this one stopped."""

    def __init__(self, api: KubeApi, store: Store, conversions: Conversions, webhooks: str) -> None:
        self._api = api
        self._store = store
        self._conversions = conversions
        self._view = store.view
        self._path = path_of(CONFIGURATIONS["mutate"], "", webhooks)

    def _unfinished(self) -> Iterator[WorkloadState]:
        for workload in list(self._view.workloads.live.values()):
            if workload.source and (state := self._view.state_of(workload)).phase is not Phase.FINISHED:
                yield state

    async def answer(self, text: str | None) -> None:
        await self._api.request("PATCH", self._path, {"metadata": {"annotations": {HAND_BACK: text}}})

    async def run(self, request: str) -> None:
        """The jobs that wait go first, or they would get the quota of those that run."""
        states = [each for each in self._unfinished() if not each.workload.is_handed_back]
        running = {each.workload.key: why_restarted(each, self._view) for each in states if is_running(each)}
        if request == ASKED and (lost := [f"{key} ({why})" for key, why in running.items() if why]):
            more = f", and {len(lost) - _MOST_NAMED} more" * (len(lost) > _MOST_NAMED)
            await self.answer(f"{REFUSED}these jobs would start again: {', '.join(lost[:_MOST_NAMED])}{more}")
            return
        for state in sorted(states, key=lambda each: running.get(each.workload.key) == ""):
            await self._give(state.workload.uid)
        await self.forget_handed_back()
        await self.mark_waiting_pods()
        if request != DONE:
            while self._view.reservations.keys() & {each.workload.uid for each in states}:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
            await remove_workloads(self._api)
            await self._conversions.point(at_us=False)  # Or applying Kueue's CRDs would merge the two.
            await self.answer(DONE)

    async def _give(self, uid: str) -> None:
        if (workload := self._view.workloads.live.get(uid)) is None:
            return
        state = self._view.state_of(workload)
        goes_on = is_running(state) and not why_restarted(state, self._view)
        if goes_on and state.report is None:
            raise RoadsteadError(f"{workload.key} is being started")
        # Kueue makes the Workload of any other job by itself. One that no agent has adopted still has it.
        if (goes_on or not state.is_active) and workload.external is None and not adoption.is_pending(state):
            await self._write_for_kueue(
                state if goes_on else WorkloadState.of(replace(workload, active=False))
            )
        if goes_on:
            await self._store.revise(uid, lambda state: replace(state.workload, is_handed_back=True))
        else:
            await self._store.write_workload(deletion_of(workload), self._view.workloads.seq(workload.key))

    async def _write_for_kueue(self, state: WorkloadState) -> None:
        workload, view = state.workload, self._view
        assert workload.source is not None
        kind, names = (
            view.registry.kinds[workload.kind],
            workload.group.by_id.values() if workload.group else (),
        )
        found = await read_objects(
            self._api, kind, workload.namespace, workload.name, [it.name for it in names]
        )
        items = [each for each in found if each["metadata"]["uid"] in workload.source.uids]
        if not items or (kind.is_group and workload.group is None):
            return
        parent = None
        if workload.source.parent:
            parent = await read_parent(self._api, Parent.parse(workload.source.parent), workload.namespace)
        item, roles = returned(state, kind, items, parent, view.catalog, view.registry)
        for pod in items if kind.stop_mode == "delete" else ():
            await self._mark(pod, "" if workload.prebuilt else roles.get(pod["metadata"]["name"], ""))
        if workload.prebuilt:  # It keeps the one that it has.
            return
        path = path_of(WORKLOADS, workload.namespace, item["metadata"]["name"])
        if (present := await self._api.get(path)) is not None:  # That of an earlier try.
            await remove_workload(self._api, present, finalizers=[])
        await self._api.request("POST", path_of(WORKLOADS, workload.namespace), item)
        if "status" in item:
            await self._api.request("PATCH", f"{path}/status", {"status": item["status"]})

    async def _mark(self, pod: Manifest, role: str) -> None:
        if patch := for_kueue.pod_patch(pod, role):
            await self._api.request("PATCH", path_of(PODS, *namespaced_name(pod).split("/")), patch)

    async def mark_waiting_pods(self) -> None:
        """Kueue lifts the gate only of the pods that have its own label."""
        by_job: dict[str, list[Manifest]] = defaultdict(list)
        for pod in (await self._api.list(path_of(PODS), f"{meta.QUEUE_LABEL},!{MANAGED_LABEL}"))[0]:
            if group_name(pod) or not parent_kind(pod):  # Kueue is about to put any other in its group.
                by_job[cluster_native.name_of(pod | {"kind": PODS.kind})].append(pod)
        for pods in (each for each in by_job.values() if any(map(Pod().is_suspended, each))):
            of = parent_of(pods[0])
            parent = of and await read_parent(self._api, of, pods[0]["metadata"]["namespace"])
            for pod in pods:
                await self._mark(pod, for_kueue.service_role(pod, parent) if parent else "")

    async def forget_handed_back(self) -> None:
        """A workload that is deleted before its agent has let go of the job would have the job stopped."""
        while states := [each for each in self._unfinished() if each.workload.is_handed_back]:
            for workload in (each.workload for each in states if not each.holds_quota):
                await self._store.write_workload(
                    deletion_of(workload), self._view.workloads.seq(workload.key)
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def withdraw(self) -> None:
        """Kueue has returned, and queues the hub's jobs itself. Any that was not handed back is stopped."""
        for state in self._unfinished():
            if not (workload := state.workload).is_handed_back:
                await self._store.write_workload(
                    deletion_of(workload), self._view.workloads.seq(workload.key)
                )
        await remove_workloads(self._api)
        await self.mark_waiting_pods()
        await self.forget_handed_back()
