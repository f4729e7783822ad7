"""Runs the jobs of one kind that has a suspend field."""

import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from roadstead.api.annotations import HELD_TTL, PHASE
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.resources import BY_KIND
from roadstead.errors import RoadsteadError
from roadstead.faults import setting_aside
from roadstead.jobs.adapter import JobAdapter, true_conditions
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.labels import (
    annotations_of,
    has_finalizer,
    is_in_place,
    key_of,
    namespaced_name,
    version_of,
)
from roadstead.jobs.paths import Path, dig, without
from roadstead.kube.api import KubeError, path_of
from roadstead.kube.finalizers import remove_finalizer
from roadstead_agent.core.message_limits import bounded_status
from roadstead_agent.executor import (
    FINISHED,
    CannotRunError,
    Observation,
    Observer,
    enlargement,
    interruption,
)
from roadstead_agent.kubernetes.cleanup import Cleanup
from roadstead_agent.kubernetes.client import WorkerClient, path_of_item
from roadstead_agent.kubernetes.in_place import restore_spec
from roadstead_agent.kubernetes.job_status import ended_at, read_status
from roadstead_agent.kubernetes.pod_status import (
    is_child,
    lacks_finalizer,
    may_be_running,
    metadata_patch,
    phase_of,
)
from roadstead_agent.kubernetes.run_pods import RunPods, WatchedPod, any_undeleted
from roadstead_agent.kubernetes.size_check import SizeCheck

log = logging.getLogger(__name__)

# An operator may be down, or unable to suspend a job. After this long the job is stopped by force.
SUSPEND_TIMEOUT_SECONDS = 30.0


class _StopState(NamedTuple):
    """What decides the next step in stopping a job, at one version of its object."""

    version: int
    is_active: bool
    """It has no result, and may have pods."""
    has_result: bool
    marks: tuple[bool, bool]
    """Whether it is being deleted, and whether it is suspended."""


@dataclass(slots=True)
class _Known:
    namespace: str
    path: str
    uid: str
    expires_at: float | None
    """If an earlier release took the TTL out of its spec: when that runs out."""
    finished: bool
    in_place: bool
    has_finalizer: bool
    state: _StopState
    counted: tuple[Observation, int] | None = None
    """While its pods decide whether it is ready: what was last observed, and how many must run."""


def _owns(item: Manifest, child: Manifest) -> bool:
    return any(
        each["uid"] == item["metadata"]["uid"] for each in child["metadata"].get("ownerReferences", ())
    )


def _are_running(pods: dict[str, WatchedPod], least: int) -> bool:
    """The newest are looked at first, so that a job with thousands of pods to start gets a quick answer."""
    others = (each for each in reversed(pods.values()) if each.phase != "Running")
    return len(pods) >= least and next(islice(others, len(pods) - least, None), None) is None


class SuspendableDriver:
    """The executor's driver for one such kind. It creates a job suspended, and unsuspends it to start it."""

    def __init__(
        self, kind: JobAdapter, client: WorkerClient, pods: RunPods, observer: Observer, cleanup: Cleanup
    ) -> None:
        self.kind = kind
        self._client = client
        self._pods = pods
        self._observer = observer
        self._cleanup = cleanup
        self._known: dict[str, _Known] = {}
        self._fresh: dict[str, Manifest] = {}
        """Created by this process, and not started yet."""
        self._sizes = SizeCheck(observer)
        self._results: dict[str, Observation] = {}
        """Results that wait for the pods to go. The object may go first."""
        self._deleted = interruption(kind.resource.kind, "deleted")
        self._fields_are_kept = not kind.operator
        self._unknown_field: Path = ()
        """The kind's `newer_suspend`, if the cluster's CRD lacks it."""
        pods.listeners.append(self._count_pods)

    def namespace_of(self, key: str) -> str | None:
        """None if nothing is known of the run, and empty if only its result is."""
        return self._known[key].namespace if key in self._known else "" if key in self._results else None

    def has(self, key: str, uid: str) -> bool:
        return key in self._known and self._known[key].uid == uid

    def unfinished_uids(self) -> set[str]:
        return {known.uid for known in self._known.values() if not known.finished}

    async def listed(self, items: list[Manifest]) -> None:
        self._fields_are_kept = not self.kind.operator
        # Of two with the same labels, the later is somebody's copy.
        for item in sorted(items, key=lambda each: each["metadata"]["creationTimestamp"]):
            with setting_aside("read", f"{self.kind.resource.kind} {namespaced_name(item)}", expected=True):
                self.changed(item, deleted=False)
        for key in self._known.keys() - set(map(key_of, items)):
            if await self._read(key) is None:  # It may only be newer than the list.
                if (known := self._known.pop(key, None)) and known.has_finalizer:  # Or have lost its labels.
                    self._cleanup.delete(known.path, known.uid)
                self._observer.observed(key, self._deleted)
                self._pods.wake(key)

    def changed(self, item: Manifest, deleted: bool) -> None:
        key, known = key_of(item), self._known.get(key_of(item))
        if known.uid != item["metadata"]["uid"] if known else is_child(item):
            if has_finalizer(item):  # A copy that somebody made, labels and all.
                self._cleanup.release(self.kind.resource, item)
            return
        observation = self._observe(item)
        self._pods.wake(key)
        if deleted:
            self._known.pop(key, None)
        elif self._remember(item, observation):
            self._observer.found(key)
        if observation.outcome is None and is_terminating(item) and has_finalizer(item):
            self._cleanup.release(self.kind.resource, item)  # Its pods go only when it does.
        if deleted and observation.outcome is None:
            self._observer.observed(key, self._deleted)
        elif phase_of(item) or observation.outcome is not None:
            self._notify(key, item, observation)

    def _notify(self, key: str, item: Manifest, observation: Observation) -> None:
        """A result may be reported only once the pods are gone.

        The Job controller sets none before that. For other kinds the run is interrupted instead, and `stop`
        returns the result when the pods have gone. A failure always goes that way, to have its cause found.
        """
        if observation.outcome == "failed" or (observation.outcome is not None and self.kind.operator):
            if self._observer.is_running(key):
                self._results[key] = observation
            observation = FINISHED
        elif not (observation.outcome or observation.interrupted):
            excess = self._sizes.growth(key, self.kind, item, observation.pods_still_needed)
            if excess:
                observation = enlargement(excess)
            elif self.kind.operator and not observation.ready and key in self._known:
                observation = self._with_pods_counted(key, item, observation)
        self._observer.observed(key, observation)

    def _with_pods_counted(self, key: str, item: Manifest, observation: Observation) -> Observation:
        if least := read_status(self.kind, item).ready_with_pods:
            observation = replace(observation, ready=_are_running(self._pods.of(key), least))
            self._known[key].counted = observation, least
        return observation

    def _count_pods(self, key: str) -> None:
        """A job's object does not change with the pods that its status leaves out."""
        if (known := self._known.get(key)) is not None and known.counted is not None:
            observation, least = known.counted
            if (ready := _are_running(self._pods.of(key), least)) != observation.ready:
                known.counted = replace(observation, ready=ready), least
                self._observer.observed(key, known.counted[0])

    def remember(self, item: Manifest) -> None:
        self._remember(item, self._observe(item))

    def _remember(self, item: Manifest, observation: Observation) -> bool:
        """True if it is new to us."""
        key, metadata, ttl = key_of(item), item["metadata"], annotations_of(item).get(HELD_TTL, "")
        is_new, has_ttl = key not in self._known, ttl.isdecimal() and len(ttl) < 11
        self._known[key] = _Known(
            metadata["namespace"],
            path_of_item(self.kind.resource, item),
            metadata["uid"],
            (ended_at(self.kind, item) or time.time()) + int(ttl) if has_ttl else None,
            observation.outcome is not None,
            is_in_place(item),
            has_finalizer(item),
            self._stop_state(item),
        )
        return is_new

    def _stop_state(self, item: Manifest) -> _StopState:
        status = read_status(self.kind, item)
        has_result, marks = status.result is not None, (is_terminating(item), self.kind.is_suspended(item))
        return _StopState(version_of(item), status.active and not has_result, has_result, marks)

    async def _read(self, key: str) -> Manifest | None:
        known = self._known.get(key)
        item = await self._client.api.get(known.path) if known else None
        return (
            item if known and item and (item["metadata"]["uid"], key_of(item)) == (known.uid, key) else None
        )

    async def create(self, key: str, manifest: Manifest) -> Manifest:
        if not self._fields_are_kept:
            resource, trial = self.kind.resource, self.kind.held_copy(manifest)
            self._check_kept((await self._client.create(resource, trial, is_lenient=True, dry_run=True))[0])
        item, is_new = await self._post(key, manifest)
        self.remember(item)
        if not phase_of(item):
            self._sizes.check_job(key, self.kind, item)
        if is_new:
            self._fresh[key] = {"metadata": item["metadata"]}
        return item

    async def _post(self, key: str, manifest: Manifest, *, dry_run: bool = False) -> tuple[Manifest, bool]:
        for ours in (PHASE, HELD_TTL):  # The manifest may be a worker's copy, submitted again.
            manifest = without(manifest, ("metadata", "annotations", ours))
        job, manifest = self._observer.job_of(key), self.kind.held_copy(manifest)
        manifest, is_lenient = without(manifest, self._unknown_field), job is not None and job.is_lenient
        return await self._client.create(self.kind.resource, manifest, is_lenient=is_lenient, dry_run=dry_run)

    def _check_kept(self, trial: Manifest) -> None:
        """An older CRD drops the fields that it does not know, and the job would start at once."""
        for path in (self.kind.suspend, *self.kind.essential):
            if dig(trial, path) is None:
                problem = f"its {self.kind.resource.kind} has no {field_path(list(path))}"
                raise CannotRunError(
                    "rejected", "OperatorTooOld", f"{problem}; it needs {self.kind.operator}"
                )
        newer = self.kind.newer_suspend
        self._unknown_field = newer if dig(trial, newer) is None else ()
        self._fields_are_kept = not self._unknown_field  # The CRD may be upgraded at any time.

    async def start(self, key: str, object_uid: str) -> None:
        if (fresh := self._fresh.pop(key, None)) and await self._set_phase(fresh, "started"):
            return
        while (item := await self._read(key)) is not None and item["metadata"]["uid"] == object_uid:
            observed = self._observe(item)
            if not (phase_of(item) or observed.outcome or observed.interrupted):
                self._sizes.check_job(key, self.kind, item)
                if await self._set_phase(item, "started"):
                    return
            elif observed.outcome or observed.interrupted or await self._add_finalizer(item):
                self._notify(key, item, observed)
                return
        self._observer.observed(key, self._deleted)

    async def _add_finalizer(self, item: Manifest) -> bool:
        """Gives a running job the finalizer, if it was started without. False if it has changed since."""
        if lacks_finalizer(item):
            with suppress(CannotRunError):  # If that is refused, it runs without.
                path = path_of_item(self.kind.resource, item)
                return await self._client.patch(path, metadata_patch(item, "started")) is not None
        return True

    async def _set_phase(self, item: Manifest, phase: str) -> Manifest | None:
        """None if the job has changed since it was read, so an agent that was paused starts nothing late.

        The phase is written with each change to `suspend`, so that a restarted agent knows who suspended it.
        """
        path = path_of_item(self.kind.resource, item)
        return await self._client.patch(path, self._phase_patch(item, phase))

    def _phase_patch(self, item: Manifest, phase: str) -> Manifest:
        patch = metadata_patch(item, phase)
        return (self.kind.starting if phase == "started" else self.kind.stopping)(patch, item)

    def _was_suspended(self, item: Manifest) -> bool:
        return bool(phase_of(item)) and self.kind.is_suspended(item)

    async def stop(self, key: str) -> Observation:
        self._fresh.pop(key, None)
        namespace, quiet = self.namespace_of(key) or "", False
        give_up_at = time.monotonic() + SUSPEND_TIMEOUT_SECONDS
        while True:
            item = await self._read(key)
            if item is not None and (observed := self._observe(item)).outcome is not None:
                self._results[key] = observed
            result = self._results.get(key)
            if result is not None and not self.kind.operator:
                return result
            needs_suspending = item is not None and (result is None or read_status(self.kind, item).active)
            if item is not None and needs_suspending and not self._is_stopping(item):
                if (item := await self._suspend(item)) is None:
                    continue
                if result is None and time.monotonic() < give_up_at:
                    quiet = await self._wait(key, item, give_up_at, deletes_pods=False)
                    continue
            if item is not None and result is not None:
                needs_suspending |= await self._suspend_abandoned(item)
                needs_suspending |= await self._delete_abandoned(item)
                give_up_at = time.monotonic() + SUSPEND_TIMEOUT_SECONDS  # That may have been forbidden.
            pods = list(filter(may_be_running, await self._pods.read(key, namespace)))
            deletes_pods = item is None or (
                result is not None and (is_terminating(item) or not self.kind.abandoned_objects(item))
            )
            if deletes_pods:
                await self._delete_pods(item, pods)
            active = item is not None and result is None and read_status(self.kind, item).active
            if item is not None and result is None and time.monotonic() > give_up_at:
                active = await self._force(item, pods, active)
            # It must have no pods twice in a row, since its controller may still have been making some.
            if (quiet or (result and not needs_suspending)) and not (pods or active):
                return result or Observation("stopped")
            quiet = await self._wait(key, item, give_up_at, deletes_pods=deletes_pods) or not (pods or active)

    async def _wait(self, key: str, item: Manifest | None, give_up_at: float, *, deletes_pods: bool) -> bool:
        """Waits until the watches show that `stop` has something to do. True if that is to finish.

        `item` is the job as `stop` last saw it.
        """
        seen, is_quiet = self._stop_state(item) if item is not None else None, False

        def is_due(pods: Collection[WatchedPod]) -> bool:
            nonlocal is_quiet
            known, latest = self._known.get(key), seen
            if seen is not None:
                if known is None:
                    return True
                latest = known.state if known.state.version >= seen.version else seen
                if (latest.has_result, latest.marks) != (seen.has_result, seen.marks):
                    return True
            is_overdue = time.monotonic() >= give_up_at
            if pods:
                return (deletes_pods or is_overdue) and any_undeleted(pods)
            # The watch may never catch up, since the job may have lost the labels that it selects.
            is_active = known is not None and latest is known.state and latest.is_active
            is_quiet = self._pods.is_watched and not is_active
            return is_overdue or not is_active

        await self._pods.wait_for(key, is_due, give_up_at)
        return is_quiet and not self._pods.of(key)

    async def _delete_pods(self, item: Manifest | None, pods: list[Manifest]) -> None:
        """While the finalizer keeps a deleted job, only a deletion in the foreground takes what it owns."""
        if pods and item is not None and is_terminating(item) and has_finalizer(item):
            options = {"propagationPolicy": "Foreground", "preconditions": {"uid": item["metadata"]["uid"]}}
            await self._client.api.request("DELETE", path_of_item(self.kind.resource, item), options)
        await self._client.delete_running(pods)

    def _is_stopping(self, item: Manifest) -> bool:
        return is_terminating(item) or (phase_of(item) == "stopped" and self.kind.is_suspended(item))

    async def _suspend(self, item: Manifest) -> Manifest | None:
        """The suspended job. None if it has changed since it was read, or had to be deleted."""
        try:
            return await self._set_phase(item, "stopped")
        except CannotRunError as error:  # If it may not be suspended, deleting is the only way to stop it.
            if is_in_place(item):
                raise RoadsteadError(str(error)) from None
            path, version = path_of_item(self.kind.resource, item), item["metadata"]["resourceVersion"]
            await self._client.api.delete(path, resourceVersion=version)
            return None

    async def _suspend_abandoned(self, item: Manifest) -> bool:
        """True if a Job was left running. Deleting its pods would only have them replaced."""
        found = False
        for name in self.kind.abandoned_jobs(item):
            path = path_of(BY_KIND["Job"], item["metadata"]["namespace"], name)
            child = await self._client.api.get(path)
            if child is None or true_conditions(child).keys() & {"Complete", "Failed"}:
                continue
            if _owns(item, child):
                found = True
                if not child["spec"].get("suspend"):
                    patch = {"metadata": {"uid": child["metadata"]["uid"]}, "spec": {"suspend": True}}
                    await self._client.patch(path, patch)
        return found

    async def _delete_abandoned(self, item: Manifest) -> bool:
        """True if one was left. Its pods are not deleted directly, since some may be there to clean up."""
        found = False
        for resource, name in self.kind.abandoned_objects(item):
            path = path_of(resource, item["metadata"]["namespace"], name)
            try:
                child = await self._client.api.get(path)
                if child is not None and _owns(item, child) and not is_terminating(child):
                    await self._client.api.delete(path, uid=child["metadata"]["uid"])
                    found = True
            except KubeError as error:
                if error.status != 403:
                    raise
                log.warning(
                    "cannot delete %s %s, so it waits for the operator to: %s", resource.kind, name, error
                )
        return found

    async def _force(self, item: Manifest, pods: list[Manifest], active: bool) -> bool:
        """Pods that are terminating are only slow. Anything else shows that suspending did not work.

        A copy is then deleted. An owner's own object never is: its pods are deleted, and its status is
        ignored. Returns whether the job still counts as active.
        """
        if is_in_place(item):
            await self._client.delete_running(pods)
            return False
        if any(not pod["metadata"].get("deletionTimestamp") for pod in pods) or (active and not pods):
            path = path_of_item(self.kind.resource, item)
            await self._client.api.delete(path, resourceVersion=item["metadata"]["resourceVersion"])
        return active

    async def clean_up(self, key: str, keep: bool) -> None:
        """A finished job's spec is never edited, since some operators would run it again."""
        self._fresh.pop(key, None)
        self._results.pop(key, None)
        self._sizes.forget(key)
        if (known := self._known.get(key)) is None:
            return
        if known.has_finalizer or not (known.finished or known.in_place):  # The watch may be behind.
            await remove_finalizer(self._client.api, known.path, known.uid)
        if known.in_place:
            item = None if keep or known.finished else await self._read(key)
            if item is not None and not is_terminating(item) and read_status(self.kind, item).result is None:
                await restore_spec(self._client.api, self.kind, item)
        elif not keep:
            await self._client.api.delete(known.path, uid=known.uid)
        elif known.expires_at is not None:
            self._cleanup.delete(known.path, known.uid, max(0.0, known.expires_at - time.time()))

    def _observe(self, item: Manifest) -> Observation:
        progress, status = read_status(self.kind, item), bounded_status(item.get("status"))
        if progress.result is not None:
            return Observation(
                progress.result, message=progress.message, ready=progress.result == "succeeded", status=status
            )
        if is_terminating(item):
            return self._deleted
        if self._was_suspended(item):
            return interruption(self.kind.resource.kind, "suspended")
        return Observation(
            failing="FailureTarget" in true_conditions(item),
            no_status=bool(self.kind.operator) and not status,
            ready=progress.ready,
            pods_still_needed=progress.pods_still_needed or self._pods_left_in_runtime(item),
            status=status,
        )

    def _pods_left_in_runtime(self, item: Manifest) -> dict[str, int]:
        if self.kind.operator:
            with setting_aside("read", f"the status of {namespaced_name(item)}", expected=True):
                return self.kind.pods_left_in_runtime(item, self._observer.registry)
        return {}
