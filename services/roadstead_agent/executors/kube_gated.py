"""Runs bare Pods and pod groups: created behind a scheduling gate, and stopped by deleting them."""

import asyncio

from roadstead.api import annotations as marks
from roadstead.api.documents import Manifest
from roadstead.api.resources import PODS
from roadstead.jobs.environment import BUILT_IN_KINDS
from roadstead.jobs.marks import MEMBERS_LABEL, is_in_place, key_of
from roadstead.jobs.paths import put, without
from roadstead.jobs.pod import ADMISSION_GATE, Pod, progress_of
from roadstead.jobs.pods import with_gate
from roadstead_agent.executor import Observation, Observer, interruption
from roadstead_agent.executors.kube_calls import POLL_SECONDS, Calls, path_of_item
from roadstead_agent.executors.kube_pods import may_be_running, phase_of, view_pod

_DELETED = interruption("Pod", "deleted")


class GatedPods:
    def __init__(self, calls: Calls, observer: Observer) -> None:
        self._calls = calls
        self._observer = observer
        self._known: dict[str, dict[str, Manifest]] = {}
        """By run and name. A member that has ended stays as it then was, even if it is deleted."""

    def namespace_of(self, key: str) -> str | None:
        return next((pod["metadata"]["namespace"] for pod in self._known.get(key, {}).values()), None)

    def unfinished_uids(self) -> set[str]:
        runs = (pods.values() for pods in self._known.values())
        return {pod["metadata"]["uid"] for pods in runs if any(map(may_be_running, pods)) for pod in pods}

    async def listed(self, items: list[Manifest]) -> None:
        listed = {item["metadata"]["uid"] for item in items}
        for item in items:
            self.remember(item)
        for key in list(self._known):
            self._observer.found(key)
            if any(pod["metadata"]["uid"] not in listed for pod in self._known.get(key, {}).values()):
                await self._refresh(key)
            self._tell(key)

    def changed(self, item: Manifest, deleted: bool) -> None:
        key = key_of(item)
        if deleted and key not in self._known:
            return
        if key not in self._known:
            self._observer.found(key)
        self.remember(put(item, ("metadata", "deletionTimestamp"), "gone") if deleted else item)
        self._tell(key)

    def remember(self, pod: Manifest) -> None:
        pods, name = self._known.setdefault(key_of(pod), {}), pod["metadata"]["name"]
        if name not in pods or not _has_ended(pods[name]):
            pods[name] = {
                "metadata": pod["metadata"] | {"managedFields": None},
                "status": pod.get("status", {}),
            }

    async def _refresh(self, key: str) -> list[Manifest]:
        """The run's pods as they are now."""
        before = dict(self._known.get(key, {}))
        pods = await self._calls.pods(key, self.namespace_of(key) or "")
        for name in before.keys() - {pod["metadata"]["name"] for pod in pods}:
            self.remember(put(before[name], ("metadata", "deletionTimestamp"), "gone"))
        for pod in pods:
            self.remember(pod)
        return pods

    def _tell(self, key: str) -> None:
        if any(map(phase_of, self._known.get(key, {}).values())):
            self._observer.observed(key, self._observe(key))

    def _observe(self, key: str) -> Observation:
        pods = list(self._known.get(key, {}).values())
        if not pods or len(pods) < int(pods[0]["metadata"]["labels"][MEMBERS_LABEL]):
            return _DELETED
        if any(pod["metadata"].get("deletionTimestamp") for pod in pods):  # It ends as its deletion makes it.
            return _DELETED
        progress, phases = progress_of(pods), [view_pod(pod).phase for pod in pods]
        counts = {"active": sum(map(may_be_running, pods))} | {
            phase.lower(): phases.count(phase) for phase in ("Succeeded", "Failed")
        }
        status: Manifest = {name: count for name, count in counts.items() if count}
        status["phase"] = (
            progress.result.title() if progress.result else "Running" if progress.active else "Pending"
        )
        ready = progress.ready or progress.result == "succeeded"
        return Observation(progress.result, message=progress.message, ready=ready, status=status)

    async def create(self, key: str, manifest: Manifest) -> Manifest:
        """Returns the first member."""
        kind = BUILT_IN_KINDS[manifest["kind"]]
        assert isinstance(kind, Pod)
        members, items = kind.members(kind.suspended(manifest, True)), []
        for pod in members:
            pod = without(pod, ("metadata", "annotations", marks.PHASE))
            pod = put(pod, ("metadata", "labels", MEMBERS_LABEL), str(len(members)))
            items.append((await self._calls.create(PODS, pod))[0])
            self.remember(items[-1])
        return items[0]

    async def start(self, key: str, object_uid: str) -> None:
        """No member is released unless all are there."""
        while True:
            held = [pod for pod in await self._refresh(key) if not phase_of(pod)]
            if not held or self._observe(key).interrupted:
                self._observer.observed(key, self._observe(key))
                return
            for pod in held:
                metadata = {
                    "resourceVersion": pod["metadata"]["resourceVersion"],
                    "annotations": {marks.PHASE: "started"},
                }
                gates = with_gate(pod["spec"], ADMISSION_GATE, False).get("schedulingGates")
                await self._calls.patch(
                    path_of_item(PODS, pod), {"metadata": metadata, "spec": {"schedulingGates": gates}}
                )

    async def stop(self, key: str) -> Observation:
        while running := list(filter(may_be_running, await self._refresh(key))):
            await self._calls.delete_running(running)
            await asyncio.sleep(POLL_SECONDS)
        ending = self._observe(key)
        return ending if ending.outcome is not None else Observation("stopped")

    async def retire(self, key: str, keep: bool) -> None:
        if not keep:
            for pod in list(self._known.get(key, {}).values()):
                if not is_in_place(pod):
                    await self._calls.api.delete(path_of_item(PODS, pod), uid=pod["metadata"]["uid"])
            self._known.pop(key, None)


def _has_ended(pod: Manifest) -> bool:
    return not may_be_running(pod) and not pod["metadata"].get("deletionTimestamp")
