"""Runs bare Pods and pod groups: creates them gated, lifts the gate to start, and deletes them to stop."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from roadstead.api.annotations import PHASE
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS
from roadstead.errors import RoadsteadError
from roadstead.faults import setting_aside
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.kinds.pod import ADMISSION_GATE, PodGroup
from roadstead.jobs.labels import (
    MEMBER,
    MEMBERS_LABEL,
    UNDO,
    has_finalizer,
    is_in_place,
    key_of,
    labels_of,
    namespaced_name,
    version_of,
)
from roadstead.jobs.members import Member, Members
from roadstead.jobs.paths import put, without
from roadstead.jobs.pod_set import with_gate
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.kube.batching import ChangeBatcher
from roadstead.kube.finalizers import remove_finalizer
from roadstead_agent.executor import (
    FINISHED,
    CannotRunError,
    InPlaceAdmission,
    Observation,
    Observer,
    interruption,
)
from roadstead_agent.kubernetes.cleanup import Cleanup
from roadstead_agent.kubernetes.client import WorkerClient, path_of_item
from roadstead_agent.kubernetes.group_state import DELETED, GroupState, KnownPod, member_id
from roadstead_agent.kubernetes.in_place import admit_member
from roadstead_agent.kubernetes.pod_failure import read_failure
from roadstead_agent.kubernetes.pod_status import (
    ended_before_deletion,
    is_child,
    lacks_finalizer,
    may_be_running,
    metadata_patch,
    phase_of,
)
from roadstead_agent.kubernetes.run_pods import RunPods
from roadstead_agent.kubernetes.size_check import SizeCheck


@contextmanager
def _noting(refusals: list[CannotRunError]) -> Iterator[None]:
    try:
        yield
    except CannotRunError as error:
        refusals.append(error)


class PodDriver:
    """The executor's driver for the kinds that cannot be suspended: Pod and PodGroup."""

    _gate = ADMISSION_GATE
    """The scheduling gate that it lifts to start a pod."""

    def __init__(
        self,
        client: WorkerClient,
        pods: RunPods,
        observer: Observer,
        cleanup: Cleanup,
        on_release: Callable[[Manifest], None],
    ) -> None:
        self._client = client
        self._pods = pods
        self._cleanup = cleanup
        self._on_release = on_release
        self._observer = observer
        self._changes = ChangeBatcher(self._notify)
        self._known: dict[str, dict[str, KnownPod]] = {}
        """By run and member. A pod that has ended keeps its result, even if it is deleted."""
        self._started: set[str] = set()
        """The runs whose pods this process may have given the finalizer."""

    def _items(self, key: str) -> list[Manifest]:
        return [pod.item for pod in self._known.get(key, {}).values()]

    def namespace_of(self, key: str) -> str | None:
        return next((pod["metadata"]["namespace"] for pod in self._items(key)), None)

    def has(self, key: str, uid: str) -> bool:
        return any(pod["metadata"]["uid"] == uid for pod in self._items(key))

    def unfinished_uids(self) -> set[str]:
        runs = map(self._items, self._known)
        return {pod["metadata"]["uid"] for pods in runs if any(map(may_be_running, pods)) for pod in pods}

    async def listed(self, items: list[Manifest]) -> None:
        listed = {item["metadata"]["uid"] for item in items}
        for item in filter(self._is_member, items):
            with setting_aside("read", f"Pod {namespaced_name(item)}", expected=True):
                self.remember(item)
        for key in list(self._known):
            self._observer.found(key)
            if any(pod["metadata"]["uid"] not in listed for pod in self._items(key)):
                await self._refresh(key)
            self._notify(key)

    def _is_member(self, pod: Manifest) -> bool:
        return not is_child(pod) or self.has(key_of(pod), pod["metadata"]["uid"])

    def changed(self, item: Manifest, deleted: bool) -> None:
        key = key_of(item)
        if (deleted and key not in self._known) or not self._is_member(item):
            return
        if key not in self._known:
            self._observer.found(key)
        self.remember(item, is_gone=deleted)
        self._changes.add(key, len(self._known[key]))

    def remember(self, pod: Manifest, *, is_gone: bool = False) -> None:
        pods, member = self._known.setdefault(key_of(pod), {}), member_id(pod)
        known = pods.get(member)
        if is_terminating(pod) and not (known and is_terminating(known.item)) and ended_before_deletion(pod):
            pod = without(pod, ("metadata", "deletionTimestamp"))
        elif is_terminating(pod) and has_finalizer(pod):
            if "spec" in pod:  # One that was only remembered has none.
                self._on_release(pod)
            self._cleanup.release(PODS, pod)
        if known and known.item["metadata"]["uid"] != pod["metadata"]["uid"]:
            if not (known.is_gone and known.is_deleted) or is_terminating(pod):
                return  # A late word of the pod that this one has replaced, or somebody's copy.
        elif known and (known.result or known.is_gone):
            pods[member] = known._replace(is_gone=known.is_gone or is_gone)
            return
        elif known and version_of(known.item) > version_of(pod) > 0:
            pod = known.item  # The watch is behind a list.
        failure = read_failure(pod) if "spec" in pod and not may_be_running(pod) else None
        item = {"metadata": pod["metadata"] | {"managedFields": None}, "status": pod.get("status", {})}
        pods[member] = KnownPod(item, is_gone, bool(failure and not failure.failure.is_the_jobs_own))

    async def _refresh(self, key: str) -> list[Manifest]:
        """The run's pods as they are now."""
        before, job = self._items(key), self._observer.job_of(key)
        pods = await self._client.pods(key, self.namespace_of(key) or (job.namespace if job else ""))
        pods = [pod for pod in pods if MEMBERS_LABEL in labels_of(pod) and self._is_member(pod)]
        present = {pod["metadata"]["uid"] for pod in pods}
        for pod in before:
            if pod["metadata"]["uid"] not in present:
                self.remember(pod, is_gone=True)
        for pod in pods:
            self.remember(pod)
        return pods

    def _notify(self, key: str) -> None:
        with setting_aside("read", f"the pods of run {key}", expected=True):
            if any(map(phase_of, self._items(key))):
                self._tell(key)

    def _tell(self, key: str) -> None:
        """A failure goes by way of `stop`, to have its cause found."""
        seen = self._observe(key)
        self._observer.observed(
            key, replace(FINISHED, endings=seen.endings) if seen.outcome == "failed" else seen
        )

    def _observe(self, key: str) -> Observation:
        if self._observer.members_of(key) is None:  # Then only its pods' label says how many there are.
            pods = self._items(key)
            count = labels_of(pods[0]).get(MEMBERS_LABEL, "") if pods else "1"
            if not count.isdecimal():
                return interruption("Pod", "relabelled")
            if len(pods) < int(count):
                return DELETED
        return self._state(key).observation()

    def _state(self, key: str) -> GroupState:
        job, members, pods = (
            self._observer.job_of(key),
            self._observer.members_of(key),
            self._known.get(key, {}),
        )
        if job is None or members is None:
            return GroupState(
                given=Members({}, {at: Member(pod.name, "") for at, pod in pods.items()}), pods=pods
            )
        report, runs_in_place = self._observer.report_of(key), self._observer.is_in_place(key)
        return GroupState(
            given=members,
            pods=pods,
            started=report.pod_statuses if report else (),
            is_group=job.kind == PodGroup.resource.kind,
            is_in_place=runs_in_place,
            is_shown_on_hub=job.source is not None and not runs_in_place,
            may_be_fenced=bool(job.fence_after),
            has_retries=job.node_failure_retries > 0,
        )

    async def create(self, key: str, manifest: Manifest) -> Manifest:
        """Returns the first member."""
        kind = BUILT_IN_KINDS[manifest["kind"]]
        if not (pods := kind.members(kind.suspended(manifest, True))):
            raise CannotRunError("rejected", "Gone", "none of its pods is left to run")
        items = [await self._create_pod(key, pod, len(pods)) for pod in pods]
        SizeCheck(self._observer).check_pods(key, items)
        return items[0]

    async def _create_pod(self, key: str, pod: Manifest, count: int) -> Manifest:
        job = self._observer.job_of(key)
        pod = without(pod, ("metadata", "annotations", PHASE))
        pod = put(pod, ("metadata", "labels", MEMBERS_LABEL), str(count))
        item = (await self._client.create(PODS, pod, is_lenient=bool(job and job.is_lenient)))[0]
        self.remember(item)
        return item

    async def start(self, key: str, object_uid: str) -> None:
        """Lifts the admission gates, but only if every member is there."""
        self._started.add(key)
        while True:
            pods = await self._refresh(key)
            observation, members = self._observe(key), self._state(key).members
            gated = [pod for pod in pods if not phase_of(pod) and member_id(pod) in members.to_run]
            if not any(map(phase_of, self._items(key))) and members.counts and members.awaited:
                self._observer.observed(key, replace(DELETED, endings=members.endings))
                return
            if observation.interrupted or (not gated and await self._add_finalizer(pods)):
                self._tell(key)
                return
            for pod in gated:
                await self._lift_gate(pod)

    def _start_patch(self, pod: Manifest) -> Manifest:
        gates = with_gate(pod["spec"], self._gate, False).get("schedulingGates")
        return metadata_patch(pod, "started") | {"spec": {"schedulingGates": gates}}

    async def _lift_gate(self, pod: Manifest) -> None:
        if started := await self._client.patch(path_of_item(PODS, pod), self._start_patch(pod)):
            self.remember(started)

    async def _add_finalizer(self, pods: list[Manifest]) -> bool:
        """Gives pods the finalizer, if they were started without. False if one has changed since."""
        with suppress(CannotRunError):  # If that is refused, they run without.
            for pod in filter(lacks_finalizer, filter(phase_of, pods)):
                if await self._client.patch(path_of_item(PODS, pod), metadata_patch(pod, "started")) is None:
                    return False
        return True

    async def update_members(
        self,
        key: str,
        manifest: Manifest,
        in_place: InPlaceAdmission | None,
        supply: Callable[[Manifest], Awaitable[None]],
    ) -> None:
        """`supply` makes a new pod's ConfigMaps. A pod that is refused is tried again, and stops no other."""
        asked = in_place.members if in_place else self._observer.members_of(key)
        listed, state = await self._refresh(key), self._state(key)
        # The watch may be ahead of the list, and it is what says whose place is free.
        over = {each.item["metadata"]["uid"] for each in state.pods.values() if not each.takes_room}
        present = {member_id(pod): pod for pod in listed if pod["metadata"]["uid"] not in over}
        for old in state.to_delete:
            path, uid = path_of_item(PODS, old.item), old.item["metadata"]["uid"]
            await self._client.api.delete(path, uid=uid)
            if old.result:
                await remove_finalizer(self._client.api, path, uid)
        refusals: list[CannotRunError] = []
        due: list[Manifest] = []
        # One that has joined since this call was made is left to the next, which has its manifest.
        to_start = [each for each in state.to_start if asked and each in asked.by_id]
        for member in [] if state.observation().interrupted else to_start:
            with _noting(refusals):
                if pod := present.get(member) or await self._add_member(key, member, manifest, in_place):
                    await supply(present.setdefault(member, pod))
                    due.append(pod)
        try:
            if due:
                to_run = state.members.to_run
                counted = (pod for at, pod in present.items() if at in to_run or phase_of(pod))
                SizeCheck(self._observer).check_pods(key, list(filter(may_be_running, counted)))
        except CannotRunError as error:
            self._observer.observed(key, replace(error.observation, outcome=None, interrupted=True))
            return
        for pod in due:
            with _noting(refusals):
                await self._lift_gate(pod)
        known = self._known.get(key, {})
        for member in [at for at, pod in known.items() if pod.is_gone and at not in state.given.by_id]:
            del known[member]
        self._tell(key)
        if refusals:
            raise RoadsteadError(str(refusals[0]))

    async def _add_member(
        self, key: str, member: str, manifest: Manifest, in_place: InPlaceAdmission | None
    ) -> Manifest | None:
        if in_place is None:
            pods = PodGroup().members(PodGroup().suspended(manifest, True))
            if (pod := next((each for each in pods if member_id(each) == member), None)) is None:
                raise RoadsteadError("its grant lacks the manifest of a member")
            item = await self._create_pod(key, pod, len(pods))
            return item if member_id(item) == member else None  # Its namesake has not gone yet.
        if (found := await admit_member(self._client.api, in_place, member)) is not None:
            self.remember(found)
        elif in_place.members is not None:
            gone = in_place.members.by_id[member]
            metadata = {"name": gone.name, "namespace": in_place.job.namespace, "uid": gone.uid}
            absent = {
                "metadata": metadata
                | {"annotations": {UNDO: "[]", MEMBER: member}, "labels": in_place.labels}
            }
            self._known.setdefault(key, {})[member] = KnownPod(absent, is_gone=True)
        return found

    async def stop(self, key: str) -> Observation:
        while running := list(filter(may_be_running, await self._refresh(key))):
            await self._client.delete_running(running)
            await self._pods.wait_after_deletion(key)
        seen = self._observe(key)
        return (
            seen
            if seen.outcome
            else Observation("stopped", endings=seen.endings, pod_statuses=seen.pod_statuses)
        )

    async def clean_up(self, key: str, keep: bool) -> None:
        for pod in [pod for pod in self._known.get(key, {}).values() if not is_in_place(pod.item)]:
            path, uid = path_of_item(PODS, pod.item), pod.item["metadata"]["uid"]
            if not keep:
                await self._client.api.delete(path, uid=uid)
            if has_finalizer(pod.item) or key in self._started or not pod.result:  # The watch may be behind.
                await remove_finalizer(self._client.api, path, uid)
        self._started.discard(key)
        if not keep:
            self._known.pop(key, None)
