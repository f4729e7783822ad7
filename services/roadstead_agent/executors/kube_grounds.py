"""Fencing on a Kubernetes worker."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from roadstead.api.annotations import PHASE
from roadstead.api.documents import Manifest
from roadstead.api.resources import LEASES
from roadstead.jobs.direct import is_finished, is_going
from roadstead.jobs.environment import Environment
from roadstead.jobs.kind import JobKind
from roadstead.jobs.marks import CLUSTER_LABEL, FENCE_LABEL, is_in_place, key_of, labels_of
from roadstead.jobs.pod import Pod
from roadstead.kube.api import KubeError, path_of
from roadstead.kube.direct_jobs import resource_of
from roadstead_agent.executors.kube_calls import Calls, path_of_item


class KubeGrounds:
    def __init__(self, calls: Calls, namespace: str, environment: Callable[[], Environment]) -> None:
        self._calls = calls
        self._namespace = namespace
        self._name = f"roadstead-contact-{calls.cluster}"
        self._environment = environment
        self._found: dict[str, list[tuple[JobKind, Manifest]]] = {}

    async def fenceable(self) -> dict[str, float]:
        """The pods of every kind have the label too, so they go even where their operator is deaf."""
        kinds = {resource_of(kind): kind for kind in self._environment().kinds.values()}
        selector, self._found, runs = f"{CLUSTER_LABEL}={self._calls.cluster},{FENCE_LABEL}", {}, {}
        for resource, kind in sorted(kinds.items(), key=lambda each: isinstance(each[1], Pod)):
            try:
                items = (await self._calls.api.list(path_of(resource), selector))[0]
            except KubeError as error:
                if error.status not in (403, 404):
                    raise
                continue
            for item in items:
                seconds = labels_of(item)[FENCE_LABEL]
                if seconds.isdecimal() and not (is_going(item) or is_finished(kind, item)):
                    self._found.setdefault(key_of(item), []).append((kind, item))
                    runs[key_of(item)] = float(seconds)
        return runs

    async def halt(self, key: str) -> None:
        """A copy is deleted, since then nobody can start it again."""
        for kind, item in self._found.get(key, ()):
            path, version = path_of_item(resource_of(kind), item), item["metadata"]["resourceVersion"]
            if isinstance(kind, Pod) or not is_in_place(item):
                await self._calls.api.delete(path, resourceVersion=version)
            else:
                patch = {"metadata": {"resourceVersion": version, "annotations": {PHASE: "stopped"}}}
                await self._calls.patch(path, kind.suspended(patch, True))

    async def read_contact(self) -> float:
        lease = await self._calls.api.get(path_of(LEASES, self._namespace, self._name)) or {}
        renewed = lease.get("spec", {}).get("renewTime", "1970-01-01T00:00:00Z")
        return datetime.fromisoformat(renewed).timestamp()

    async def write_contact(self, at: float) -> None:
        spec = {"spec": {"renewTime": f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}}
        if not await self._calls.patch(path_of(LEASES, self._namespace, self._name), spec):
            with suppress(KubeError):
                await self._calls.api.request(
                    "POST", path_of(LEASES, self._namespace), spec | {"metadata": {"name": self._name}}
                )
