"""Prepares the hub for Kueue's return, so that the jobs which run there need not start again."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, WORKLOADS
from roadstead.errors import InvalidError, RoadsteadError
from roadstead.faults import describe
from roadstead.jobs import cluster_native
from roadstead.jobs.kinds.pod import Pod, group_name
from roadstead.jobs.labels import UID_LABEL, labels_of, namespaced_name
from roadstead.jobs.serving_pods import MANAGED_LABEL, Parent, parent_kind, parent_of
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.kube.cluster_native_jobs import read_objects
from roadstead.kube.webhook.owners import read_parent
from roadstead.kube.webhook.server import CONFIGURATIONS
from roadstead.kube.workloads import list_own_workloads, remove_workload, remove_workloads
from roadstead.migration import for_kueue
from roadstead.migration.hand_back import ASKED, DONE, HAND_BACK, REFUSED
from roadstead.protocol.attempt_state import Phase
from roadstead_intake.hub import adoption
from roadstead_intake.hub.conversion import Conversions
from roadstead_intake.hub.left_behind import is_lasting, passing_over_faults, show_stopped
from roadstead_intake.hub.returned_workloads import Returned, is_running, returned, why_restarted
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_POLLS = 20
_LONGEST_REASON = 300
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

    async def forget_request(self) -> None:
        await self._api.request("PATCH", self._path, {"metadata": {"annotations": {HAND_BACK: None}}})

    async def _answer(self, request: str, text: str) -> None:
        """It fails if the request has been cancelled or changed since."""
        at = f"/metadata/annotations/{HAND_BACK.replace('/', '~1')}"
        steps = [{"op": "test", "path": at, "value": request}, {"op": "add", "path": at, "value": text}]
        await self._api.request("PATCH", self._path, steps)

    async def run(self, request: str) -> None:
        """The jobs that wait go first, or they would get the quota of those that run."""
        states = [each for each in self._unfinished() if not each.workload.is_handed_back]
        if request == ASKED:
            running = [(it.workload.key, await self._why_restarted(it)) for it in states if is_running(it)]
            if lost := [f"{key} ({why})" for key, why in running if why]:
                await self._answer(request, f"{REFUSED}these jobs would start again: {_some(lost)}")
                return
        for state in sorted(states, key=self._goes_on):
            await self._give(state.workload.uid, is_forced=request != ASKED)
        await self.forget_handed_back()
        await self.mark_waiting_pods()
        if request != DONE:
            own = await list_own_workloads(self._api)
            uids = {each.workload.uid for each in states} | {labels_of(each)[UID_LABEL] for each in own}
            await _until_none(
                lambda: [each.workload for uid, each in self._view.reservations.items() if uid in uids],
                "their clusters have not stopped",
            )
            await self._remove_own_workloads(own)
            await self._conversions.point(at_us=False)  # Or applying Kueue's CRDs would merge the two.
            await self._answer(request, DONE)

    def _goes_on(self, state: WorkloadState) -> bool:
        return is_running(state) and not why_restarted(state, self._view)

    async def _why_restarted(self, state: WorkloadState) -> str:
        """It writes nothing."""
        if (why := why_restarted(state, self._view)) or state.report is None:
            return why
        try:
            if (found := await self._for_kueue(state)) and not state.workload.prebuilt:
                path = path_of(WORKLOADS, state.workload.namespace)
                await self._api.request("POST", path, found[1].workload, {"dryRun": "All"})
        except Exception as error:
            if is_lasting(error):
                return describe(error)[:_LONGEST_REASON]
            if not (isinstance(error, KubeError) and error.status == 409):
                raise
        return ""

    async def _give(self, uid: str, *, is_forced: bool) -> None:
        if (workload := self._view.workloads.live.get(uid)) is None:
            return
        goes_on = self._goes_on(state := self._view.state_of(workload))
        if goes_on and state.report is None:
            raise RoadsteadError(f"the hub's agent has not started {workload.key} yet")
        # Kueue makes the Workload of any other job by itself. One that no agent has adopted still has it.
        if (goes_on or not state.is_active) and workload.external is None and not adoption.is_pending(state):
            try:
                await self._write_for_kueue(
                    state if goes_on else WorkloadState.of(replace(workload, active=False))
                )
            except Exception as error:
                if not is_lasting(error):
                    raise
                problem = f"{workload.key} can have no Workload for Kueue: {describe(error)}"
                if not is_forced:
                    raise RoadsteadError(f"{problem}. Delete it, or give --force") from None
                log.warning("%s. Kueue will queue it afresh", problem)
                goes_on = False
        if goes_on:
            await self._store.revise(uid, lambda state: replace(state.workload, is_handed_back=True))
        else:
            await self._store.write_deletion(workload)

    async def _for_kueue(self, state: WorkloadState) -> tuple[list[Manifest], Returned] | None:
        """Its pods, if it is made of bare pods, and its Workload. None if it has no objects."""
        workload, view = state.workload, self._view
        assert workload.source is not None
        if (kind := view.registry.kinds.get(workload.kind)) is None:
            raise InvalidError("", f"no JobKind describes {workload.kind} any more")
        names = [each.name for each in workload.group.by_id.values()] if workload.group else []
        found = await read_objects(self._api, kind, workload.namespace, workload.name, names)
        items = [each for each in found if each["metadata"]["uid"] in workload.source.uids]
        if not items or (kind.is_group and workload.group is None):
            return None
        parent = None
        if workload.source.parent:
            parent = await read_parent(self._api, Parent.parse(workload.source.parent), workload.namespace)
        pods = items if kind.stop_mode == "delete" else []
        return pods, returned(state, kind, items, parent, view.catalog, view.registry)

    async def _write_for_kueue(self, state: WorkloadState) -> None:
        if (found := await self._for_kueue(state)) is None:
            return
        workload, (pods, (item, roles)) = state.workload, found
        for pod in pods:
            await self._mark(pod, "" if workload.prebuilt else roles.get(pod["metadata"]["name"], ""))
        if workload.prebuilt:  # It keeps the one that it has.
            return
        path = path_of(WORKLOADS, workload.namespace, item["metadata"]["name"])
        if (present := await self._api.get(path)) is not None:  # That of an earlier try.
            await remove_workload(self._api, present, finalizers=[])
        await self._api.request("POST", path_of(WORKLOADS, workload.namespace), item)
        if "status" in item:
            await self._api.request("PATCH", f"{path}/status", {"status": item["status"]})

    async def _remove_own_workloads(self, own: list[Manifest]) -> None:
        for each in own:
            await show_stopped(self._api, self._view, each)
        await remove_workloads(self._api)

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
            with passing_over_faults("mark for Kueue", namespaced_name(pods[0])):
                of = parent_of(pods[0])
                parent = of and await read_parent(self._api, of, pods[0]["metadata"]["namespace"])
                for pod in pods:
                    await self._mark(pod, for_kueue.service_role(pod, parent) if parent else "")

    async def forget_handed_back(self) -> None:
        """A workload that is deleted before its agent has let go of the job would have the job stopped."""
        states = [each for each in self._unfinished() if each.workload.is_handed_back]
        await _until_none(
            lambda: [each.workload.key for each in states if self._view.holds_quota(each.workload.uid)],
            "the hub's agent has not let go of",
        )
        for workload in (each.workload for each in self._unfinished() if each.workload.is_handed_back):
            await self._store.write_deletion(workload)

    async def withdraw(self) -> None:
        """Kueue has returned, and queues the hub's jobs itself. Any that was not handed back is stopped."""
        for state in self._unfinished():
            if not (workload := state.workload).is_handed_back:
                await self._store.write_deletion(workload)
        await self._remove_own_workloads(await list_own_workloads(self._api))
        await self.mark_waiting_pods()
        await self.forget_handed_back()


def _some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


async def _until_none(left: Callable[[], list[str]], problem: str) -> None:
    """It gives up after a while, so that `doctor` can name the jobs that it waits for."""
    for _ in range(_POLLS):
        if not (names := left()):
            return
        await asyncio.sleep(_POLL_SECONDS)
    raise RoadsteadError(f"{problem} these jobs: {_some(names)}")
