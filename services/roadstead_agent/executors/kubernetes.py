"""Runs each job as the real object on a worker's API server."""

import asyncio
import codecs
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from roadstead.api import annotations as marks
from roadstead.api.documents import Manifest
from roadstead.api.resources import BY_KIND, JOBS, Resource
from roadstead.errors import RoadsteadError
from roadstead.jobs import JOB_KINDS
from roadstead.jobs.needs import Need
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.kube.watch import follow
from roadstead.protocol.records import PodView
from roadstead_agent.executor import (
    ATTEMPT_LABEL,
    CLUSTER_LABEL,
    UID_LABEL,
    CannotRunError,
    Observation,
    Observer,
    Spawn,
    run_labels,
)
from roadstead_agent.executors.kube_needs import find_missing, supply_config_map
from roadstead_agent.executors.kube_pods import may_be_running, view_pod

# Written with each change to `suspend`, so that a restarted agent knows who suspended the job.
_PHASE_ANNOTATION = marks.PHASE
# The TTL is held back until the result is stored, or the job could vanish with it.
_TTL_ANNOTATION = marks.HELD_TTL
_TTL_FIELD = "ttlSecondsAfterFinished"

_PODS = Resource("Pod", "pods", "v1", True)
_KIND = JOB_KINDS[JOBS.kind]
_POLL_SECONDS = 0.25
_LONGEST_LOG_SECONDS = 7 * 86400
_REFUSALS = (400, 403, 422)
# What any cluster would say of the job, unlike the refusal of one cluster's own policy.
_MALFORMED = re.compile(r'^Job(\.batch "[^"]*" is invalid| in version "v1" cannot be handled)')
_DELETED = Observation(
    reason="DeletedOnWorker", message="The Job was deleted on the worker.", interrupted=True
)
_SUSPENDED = Observation(
    reason="SuspendedOnWorker", message="The Job was suspended on the worker.", interrupted=True
)


@dataclass(slots=True)
class _Known:
    namespace: str
    name: str
    uid: str
    version: str
    ttl: str | None
    finished: bool

    @property
    def path(self) -> str:
        return path_of(JOBS, self.namespace, self.name)


class KubernetesExecutor:
    def __init__(self, api: KubeApi, cluster: str, create_namespaces: bool) -> None:
        self._api = api
        self._cluster = cluster
        self._create_namespaces = create_namespaces
        self._known: dict[str, _Known] = {}
        self._fresh: set[str] = set()
        """Created by this process, and not started yet."""
        self._synced = asyncio.Event()

    async def open(self, observer: Observer, spawn: Spawn) -> None:
        self._observer = observer
        spawn(follow(self._api, [path_of(JOBS)], self, f"{CLUSTER_LABEL}={self._cluster},{UID_LABEL}"))
        await self._synced.wait()

    async def listed(self, items: list[Manifest] | None) -> None:
        for item in items or ():
            self.changed(item, deleted=False)
        for key in self._known.keys() - {_key_of(item) for item in items or ()}:
            if await self._read(key) is None:  # It may only be newer than the list.
                self._known.pop(key, None)
                self._observer.observed(key, _DELETED)
        self._synced.set()

    def changed(self, item: Manifest, deleted: bool) -> None:
        key, observation = _key_of(item), _observe(item)
        if key in self._known and self._known[key].uid != item["metadata"]["uid"]:
            return  # A copy that somebody made, labels and all.
        if deleted:
            self._known.pop(key, None)
        elif self._remember(item, observation):
            self._observer.found(key)
        if deleted and observation.outcome is None:
            self._observer.observed(key, _DELETED)
        elif _phase(item) or observation.outcome is not None:
            self._observer.observed(key, observation)

    def _remember(self, item: Manifest, observation: Observation) -> bool:
        """True if it is new to us."""
        key, metadata = _key_of(item), item["metadata"]
        is_new = key not in self._known
        ttl = metadata.get("annotations", {}).get(_TTL_ANNOTATION)
        self._known[key] = _Known(
            metadata["namespace"],
            metadata["name"],
            metadata["uid"],
            metadata["resourceVersion"],
            ttl,
            observation.outcome is not None,
        )
        return is_new

    async def _read(self, key: str) -> Manifest | None:
        known = self._known.get(key)
        item = await self._api.get(known.path) if known else None
        return item if known and item and item["metadata"]["uid"] == known.uid else None

    async def missing(self, namespace: str, needs: tuple[Need, ...]) -> list[Need]:
        return await find_missing(self._api, namespace, needs)

    async def create(self, key: str, manifest: Manifest, config_maps: list[Manifest]) -> str:
        item = await self._create_job(key, manifest)
        self._remember(item, _observe(item))
        for config_map in config_maps:
            try:
                in_use = {known.uid for known in self._known.values() if not known.finished}
                await supply_config_map(self._api, config_map, item, in_use)
            except KubeError as error:
                if error.status in _REFUSALS:
                    raise CannotRunError("rejected", "Refused", str(error)) from None
                raise
        return str(item["metadata"]["uid"])

    async def _create_job(self, key: str, manifest: Manifest) -> Manifest:
        namespace, name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        try:
            item = await self._api.request("POST", path_of(JOBS, namespace), _suspended(manifest))
            self._fresh.add(key)
        except KubeError as error:
            if error.status == 404 and self._create_namespaces:
                await self._create_namespace(namespace)
                return await self._create_job(key, manifest)
            if error.status in (400, 422) and _MALFORMED.search(str(error)):
                raise CannotRunError("failed", "Invalid", str(error)) from None
            if error.status in (*_REFUSALS, 404):
                raise CannotRunError("rejected", "Refused", str(error)) from None
            if error.status != 409:
                raise
            item = await self._adopt(key, namespace, name)
        return item

    async def _adopt(self, key: str, namespace: str, name: str) -> Manifest:
        """The name is taken: by this run before a restart, by an earlier run of ours, or by somebody else."""
        item = await self._api.get(path_of(JOBS, namespace, name))
        if item is not None and item["metadata"].get("labels", {}).get(CLUSTER_LABEL) != self._cluster:
            raise CannotRunError(
                "rejected", "NameInUse", f"the cluster has a Job {namespace}/{name} of its own"
            )
        if item is None or _key_of(item) != key:
            raise RoadsteadError(
                f"an earlier Job {namespace}/{name} has not been removed from the cluster yet"
            )
        return item

    async def _create_namespace(self, name: str) -> None:
        try:
            await self._api.request("POST", path_of(BY_KIND["Namespace"]), {"metadata": {"name": name}})
        except KubeError as error:
            if error.status != 409:
                raise

    async def start(self, key: str, object_uid: str) -> None:
        if key in self._fresh and key in self._known:
            self._fresh.discard(key)
            if await self._set_phase(self._known[key].path, self._known[key].version, "started"):
                return
        while (item := await self._read(key)) is not None and item["metadata"]["uid"] == object_uid:
            if _phase(item):
                self._observer.observed(key, _observe(item))
                return
            if await self._set_phase(_path_of(item), item["metadata"]["resourceVersion"], "started"):
                return
        self._observer.observed(key, _DELETED)

    async def _set_phase(self, path: str, version: str, phase: str) -> bool:
        """False if the job has changed since `version`. So an agent that was paused starts nothing late."""
        metadata = {"resourceVersion": version, "annotations": {_PHASE_ANNOTATION: phase}}
        try:
            await self._api.request(
                "PATCH", path, {"metadata": metadata, "spec": _KIND.suspension(phase != "started")}
            )
        except KubeError as error:
            if error.status in _REFUSALS and phase == "started":
                raise CannotRunError("rejected", "Refused", str(error)) from None
            if error.status in _REFUSALS:  # If it may not be suspended, deleting is the only way to stop it.
                await self._delete(path, {"resourceVersion": version})
            elif error.status not in (404, 409):
                raise
            return False
        return True

    async def _delete(self, path: str, preconditions: dict[str, str]) -> None:
        try:
            await self._api.request(
                "DELETE", path, {"propagationPolicy": "Background", "preconditions": preconditions}
            )
        except KubeError as error:
            if error.status not in (404, 409):
                raise

    async def stop(self, key: str) -> Observation:
        self._fresh.discard(key)
        namespace = self._known[key].namespace if key in self._known else ""
        quiet = False
        while True:
            item = await self._read(key)
            if item is not None and (seen := _observe(item)).outcome is not None:
                return seen
            if item is not None and (_phase(item) != "stopped" or not item["spec"].get("suspend")):
                await self._set_phase(_path_of(item), item["metadata"]["resourceVersion"], "stopped")
                continue
            pods = [pod for pod in await self._pods(key, namespace) if may_be_running(pod)]
            for pod in pods if item is None else ():  # The Job may have been deleted without its pods.
                if not (metadata := pod["metadata"]).get("deletionTimestamp"):
                    await self._delete(
                        path_of(_PODS, metadata["namespace"], metadata["name"]), {"uid": metadata["uid"]}
                    )
            busy = bool(pods) or (
                item is not None and _KIND.progress(item["spec"], item.get("status", {})).active
            )
            # Twice in a row, since the Job controller may have been making pods as we suspended it.
            if quiet and not busy:
                return Observation("stopped")
            quiet = not busy
            await asyncio.sleep(_POLL_SECONDS)

    async def _pods(self, key: str, namespace: str) -> list[Manifest]:
        selector = ",".join(f"{label}={value}" for label, value in run_labels(key).items())
        return (await self._api.list(path_of(_PODS, namespace), selector))[0]

    async def retire(self, key: str, keep: bool) -> None:
        self._fresh.discard(key)
        if (known := self._known.get(key)) is None:
            return
        if not keep:
            await self._delete(known.path, {"uid": known.uid})
        elif known.ttl is not None and known.ttl.isdecimal():
            metadata = {"uid": known.uid, "annotations": {_TTL_ANNOTATION: None}}
            try:
                await self._api.request(
                    "PATCH", known.path, {"metadata": metadata, "spec": {_TTL_FIELD: int(known.ttl)}}
                )
            except KubeError as error:
                if error.status not in (*_REFUSALS, 404, 409):
                    raise

    async def pods(self, key: str) -> list[PodView]:
        pods = await self._pods(key, self._known[key].namespace) if key in self._known else []
        pods.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
        return [view_pod(pod) for pod in pods]

    async def read_log(
        self, key: str, pod: str, container: str, tail: int | None, follow: bool
    ) -> AsyncGenerator[str, None]:
        if key not in self._known:
            return
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        path = f"{path_of(_PODS, self._known[key].namespace, pod)}/log"
        query: dict[str, str | int] = {"container": container, "follow": str(follow).lower()}
        query |= {} if tail is None else {"tailLines": tail}
        try:
            async with self._api.open("GET", path, query, timeout=_LONGEST_LOG_SECONDS) as response:
                async for chunk in response.content.iter_chunked(2**16):
                    yield decoder.decode(chunk)
        except KubeError as error:
            yield f"(no log: {error})\n"


def _suspended(manifest: Manifest) -> Manifest:
    spec = manifest["spec"] | _KIND.suspension(True)
    annotations = dict(manifest["metadata"].get("annotations", {}))
    for ours in (_PHASE_ANNOTATION, _TTL_ANNOTATION):  # The manifest may be a worker's copy, submitted again.
        annotations.pop(ours, None)
    if (ttl := spec.pop(_TTL_FIELD, None)) is not None:
        annotations[_TTL_ANNOTATION] = str(ttl)
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}, "spec": spec}


def _observe(item: Manifest) -> Observation:
    status = {key: value for key, value in item.get("status", {}).items() if key != "uncountedTerminatedPods"}
    progress = _KIND.progress(item["spec"], item.get("status", {}))
    if progress.result is not None:
        return Observation(
            progress.result, message=progress.message, ready=progress.result == "succeeded", status=status
        )
    if _phase(item) and item["spec"].get("suspend"):
        return _SUSPENDED
    failing = any(each["type"] == "FailureTarget" for each in status.get("conditions", ()))
    return Observation(failing=failing, ready=progress.ready, needed=progress.needed, status=status)


def _key_of(item: Manifest) -> str:
    labels = item["metadata"].get("labels", {})
    return f"{labels.get(UID_LABEL)}.{labels.get(ATTEMPT_LABEL)}"


def _path_of(item: Manifest) -> str:
    return path_of(JOBS, item["metadata"]["namespace"], item["metadata"]["name"])


def _phase(item: Manifest) -> str:
    return str(item["metadata"].get("annotations", {}).get(_PHASE_ANNOTATION, ""))
