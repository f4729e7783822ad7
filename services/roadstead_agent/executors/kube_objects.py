"""Runs the jobs of one kind that has a suspend field."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass

from roadstead.api import annotations as marks
from roadstead.api.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.api.yaml_reader import field_path
from roadstead.errors import RoadsteadError
from roadstead.jobs.kind import JobKind, Progress, progress_or_none, true_conditions
from roadstead.jobs.marks import is_in_place, key_of
from roadstead.jobs.paths import dig, put, without
from roadstead.kube.api import path_of
from roadstead.protocol.machine import encoded_size
from roadstead_agent.executor import CannotRunError, Observation, Observer, interruption
from roadstead_agent.executors.kube_calls import POLL_SECONDS, Calls, path_of_item
from roadstead_agent.executors.kube_in_place import give_back
from roadstead_agent.executors.kube_pods import may_be_running, phase_of

log = logging.getLogger(__name__)

# An operator may be down, or unable to suspend a job in its present state.
SUSPEND_PATIENCE_SECONDS = 30.0
_MOST_STATUS_BYTES = 32 * 2**10


@dataclass(slots=True)
class _Known:
    namespace: str
    path: str
    uid: str
    version: str
    ttl: str | None
    finished: bool
    in_place: bool


class SuspendedObjects:
    def __init__(self, kind: JobKind, calls: Calls, observer: Observer) -> None:
        self.kind = kind
        self._calls = calls
        self._observer = observer
        self._known: dict[str, _Known] = {}
        self._fresh: set[str] = set()
        """Created by this process, and not started yet."""
        self._endings: dict[str, Observation] = {}
        """Results that wait for the pods to go. The object may go first."""
        self._deleted = interruption(kind.resource.kind, "deleted")
        self._fields_are_kept = not kind.operator

    def namespace_of(self, key: str) -> str | None:
        """None if nothing is known of the run, and empty if only its result is."""
        return self._known[key].namespace if key in self._known else "" if key in self._endings else None

    def unfinished_uids(self) -> set[str]:
        return {known.uid for known in self._known.values() if not known.finished}

    async def listed(self, items: list[Manifest]) -> None:
        self._fields_are_kept = not self.kind.operator
        for item in items:
            self.changed(item, deleted=False)
        for key in self._known.keys() - set(map(key_of, items)):
            if await self._read(key) is None:  # It may only be newer than the list.
                self._known.pop(key, None)
                self._observer.observed(key, self._deleted)

    def changed(self, item: Manifest, deleted: bool) -> None:
        if item["metadata"].get("ownerReferences") and not is_in_place(item):
            return  # The child of one of ours. A Job with no labels takes those of its pods.
        key, observation = key_of(item), self._observe(item)
        if key in self._known and self._known[key].uid != item["metadata"]["uid"]:
            return  # A copy that somebody made, labels and all.
        if deleted:
            self._known.pop(key, None)
        elif self._remember(item, observation):
            self._observer.found(key)
        if deleted and observation.outcome is None:
            self._observer.observed(key, self._deleted)
        elif phase_of(item) or observation.outcome is not None:
            self._tell(key, observation)

    def _tell(self, key: str, observation: Observation) -> None:
        """Only the Job controller holds a result back until the pods are gone. For the rest, `stop` does."""
        if observation.outcome is not None and self.kind.operator:
            if self._observer.is_running(key):
                self._endings[key] = observation
            observation = Observation(reason="Finished", interrupted=True)
        self._observer.observed(key, observation)

    def remember(self, item: Manifest) -> None:
        self._remember(item, self._observe(item))

    def _remember(self, item: Manifest, observation: Observation) -> bool:
        """True if it is new to us."""
        key, metadata = key_of(item), item["metadata"]
        is_new = key not in self._known
        self._known[key] = _Known(
            metadata["namespace"],
            path_of_item(self.kind.resource, item),
            metadata["uid"],
            metadata["resourceVersion"],
            metadata.get("annotations", {}).get(marks.HELD_TTL),
            observation.outcome is not None,
            is_in_place(item),
        )
        return is_new

    async def _read(self, key: str) -> Manifest | None:
        known = self._known.get(key)
        item = await self._calls.api.get(known.path) if known else None
        return (
            item if known and item and (item["metadata"]["uid"], key_of(item)) == (known.uid, key) else None
        )

    async def create(self, key: str, manifest: Manifest) -> Manifest:
        manifest = self._suspended(manifest)
        if not self._fields_are_kept:
            self._check_kept((await self._calls.create(self.kind.resource, manifest, dry_run=True))[0])
        item, is_new = await self._calls.create(self.kind.resource, manifest)
        if is_new:
            self._fresh.add(key)
        self.remember(item)
        return item

    def _suspended(self, manifest: Manifest) -> Manifest:
        """Its TTL is held back until the result is stored, or the job could vanish with it."""
        for ours in (marks.PHASE, marks.HELD_TTL):  # The manifest may be a worker's copy, submitted again.
            manifest = without(manifest, ("metadata", "annotations", ours))
        if self.kind.ttl and (ttl := dig(manifest, self.kind.ttl)) is not None:
            manifest = put(
                without(manifest, self.kind.ttl), ("metadata", "annotations", marks.HELD_TTL), str(ttl)
            )
        return self.kind.suspended(manifest, True)

    def _check_kept(self, trial: Manifest) -> None:
        """An older CRD drops the fields that it does not know, and the job would start at once."""
        for path in (self.kind.suspend, *self.kind.essential):
            if dig(trial, path) is None:
                lack = f"its {self.kind.resource.kind} has no {field_path(list(path))}"
                raise CannotRunError("rejected", "OperatorTooOld", f"{lack}; it needs {self.kind.operator}")
        self._fields_are_kept = True

    async def start(self, key: str, object_uid: str) -> None:
        if key in self._fresh and key in self._known:
            self._fresh.discard(key)
            if await self._set_phase(self._known[key].path, self._known[key].version, "started"):
                return
        while (item := await self._read(key)) is not None and item["metadata"]["uid"] == object_uid:
            if phase_of(item):
                self._tell(key, self._observe(item))
                return
            if await self._set_phase(self._known[key].path, item["metadata"]["resourceVersion"], "started"):
                return
        self._observer.observed(key, self._deleted)

    async def _set_phase(self, path: str, version: str, phase: str) -> bool:
        """False if the job has changed since `version`. So an agent that was paused starts nothing late.

        The phase is written with each change to `suspend`, so that a restarted agent knows who suspended it.
        """
        return await self._calls.patch(path, self._phase_patch(version, phase)) is not None

    def _phase_patch(self, version: str, phase: str) -> Manifest:
        patch = {"metadata": {"resourceVersion": version, "annotations": {marks.PHASE: phase}}}
        return self.kind.suspended(patch, phase != "started")

    def _was_suspended(self, item: Manifest) -> bool:
        return bool(phase_of(item)) and self.kind.is_suspended(item)

    async def stop(self, key: str) -> Observation:
        self._fresh.discard(key)
        namespace, quiet = self.namespace_of(key) or "", False
        give_up_at = time.monotonic() + SUSPEND_PATIENCE_SECONDS
        while True:
            item = await self._read(key)
            if item is not None and (seen := self._observe(item)).outcome is not None:
                self._endings[key] = seen
            ending = self._endings.get(key)
            if ending is not None and not self.kind.operator:
                return ending
            going_on = item is not None and (ending is None or self._progress(item).active)
            if item is not None and going_on and not await self._suspend(item):
                continue
            if item is not None and ending is not None:
                going_on |= await self._suspend_abandoned(item)
            pods = list(filter(may_be_running, await self._calls.pods(key, namespace)))
            if item is None or (ending is not None and not self.kind.lingers):
                await self._calls.delete_running(pods)
            active = item is not None and ending is None and self._progress(item).active
            if item is not None and ending is None and time.monotonic() > give_up_at:
                active = await self._force(item, pods, active)
            # Twice in a row, since its controller may have been making pods as we suspended it.
            if (quiet or (ending and not going_on)) and not (pods or active):
                return ending or Observation("stopped")
            quiet = not (pods or active)
            await asyncio.sleep(POLL_SECONDS)

    async def _suspend(self, item: Manifest) -> bool:
        """True if that was done already."""
        if phase_of(item) == "stopped" and self.kind.is_suspended(item):
            return True
        path, version = path_of_item(self.kind.resource, item), item["metadata"]["resourceVersion"]
        if item["metadata"].get("deletionTimestamp"):
            return True
        try:
            await self._set_phase(path, version, "stopped")
        except CannotRunError as error:  # If it may not be suspended, deleting is the only way to stop it.
            if is_in_place(item):
                raise RoadsteadError(str(error)) from None
            await self._calls.api.delete(path, resourceVersion=version)
        return False

    async def _suspend_abandoned(self, item: Manifest) -> bool:
        """True if a Job was left running. Deleting its pods would only have them replaced."""
        found = False
        for name in self.kind.abandoned_jobs(item):
            path = path_of(BY_KIND["Job"], item["metadata"]["namespace"], name)
            child = await self._calls.api.get(path)
            if child is None or true_conditions(child).keys() & {"Complete", "Failed"}:
                continue
            owners = [each["uid"] for each in child["metadata"].get("ownerReferences", ())]
            if item["metadata"]["uid"] in owners:
                found = True
                if not child["spec"].get("suspend"):
                    patch = {"metadata": {"uid": child["metadata"]["uid"]}, "spec": {"suspend": True}}
                    await self._calls.patch(path, patch)
        return found

    async def _force(self, item: Manifest, pods: list[Manifest], active: bool) -> bool:
        """Pods that are terminating are only slow. Anything else shows that suspending did not work.

        An owner's own object is never deleted, so its status is no longer believed. Returns what is.
        """
        if is_in_place(item):
            await self._calls.delete_running(pods)
            return False
        if any(not pod["metadata"].get("deletionTimestamp") for pod in pods) or (active and not pods):
            path = path_of_item(self.kind.resource, item)
            await self._calls.api.delete(path, resourceVersion=item["metadata"]["resourceVersion"])
        return active

    async def retire(self, key: str, keep: bool) -> None:
        self._fresh.discard(key)
        self._endings.pop(key, None)
        if (known := self._known.get(key)) is None:
            return
        if known.in_place:
            if not (keep or known.finished) and (item := await self._read(key)) is not None:
                await give_back(self._calls.api, self.kind, item)
        elif not keep:
            await self._calls.api.delete(known.path, uid=known.uid)
        elif known.ttl is not None and known.ttl.isdecimal() and self.kind.ttl:
            patch = {"metadata": {"uid": known.uid, "annotations": {marks.HELD_TTL: None}}}
            with suppress(CannotRunError):
                await self._calls.patch(known.path, put(patch, self.kind.ttl, int(known.ttl)))

    def _progress(self, item: Manifest) -> Progress:
        if (progress := progress_or_none(self.kind, item)) is None:
            log.warning("cannot read the status of %s", path_of_item(self.kind.resource, item))
        return progress or Progress()

    def _observe(self, item: Manifest) -> Observation:
        progress, status = self._progress(item), _worth_keeping(item.get("status") or {})
        if progress.result is not None:
            return Observation(
                progress.result, message=progress.message, ready=progress.result == "succeeded", status=status
            )
        if item["metadata"].get("deletionTimestamp"):
            return self._deleted
        if self._was_suspended(item):
            return interruption(self.kind.resource.kind, "suspended")
        return Observation(
            failing="FailureTarget" in true_conditions(item),
            untouched=bool(self.kind.operator) and not status,
            ready=progress.ready,
            needed=progress.needed,
            status=status,
        )


def _worth_keeping(status: Manifest) -> Manifest:
    """A report is one message, and a status may list every pod that the job has ever had."""
    kept = {key: value for key, value in status.items() if key != "uncountedTerminatedPods"}
    while encoded_size(kept) > _MOST_STATUS_BYTES:
        del kept[max(kept, key=lambda key: encoded_size(kept[key]))]
    return kept
