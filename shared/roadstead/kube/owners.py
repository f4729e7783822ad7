"""Finds the queued job that an object belongs to, through any chain of owners."""

from collections.abc import Iterator

from roadstead.api import meta
from roadstead.api.documents import Manifest
from roadstead.api.resources import BY_KIND, Resource
from roadstead.jobs.environment import Environment
from roadstead.jobs.marks import CLUSTER_LABEL, labels_of
from roadstead.kube.api import KubeApi, KubeError, is_segment, path_of

_MOST_OWNERS = 32
_SPARK_LABEL = "sparkoperator.k8s.io/app-name"


class Owners:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._resources: dict[tuple[str, str], Resource] = {}

    async def ancestor(self, item: Manifest, environment: Environment) -> Manifest | None:
        """The topmost one. A chain ends at an owner that is gone, or that may not be read."""
        found, ahead = None, list(_references(item))
        for _ in range(_MOST_OWNERS):
            if not ahead:
                break
            reference = ahead.pop(0)
            kind = environment.kinds.get(reference["kind"])
            is_job = kind is not None and kind.resource.group == reference["apiVersion"].rpartition("/")[0]
            owner = await self._read(reference, item["metadata"]["namespace"], whole=is_job)
            if owner is not None and reference.get("uid") in (None, owner["metadata"]["uid"]):
                ahead += _references(owner)
                if is_job and labels_of(owner).keys() & {meta.QUEUE_LABEL, CLUSTER_LABEL}:
                    found = owner
        return found

    async def _read(self, reference: Manifest, namespace: str, *, whole: bool) -> Manifest | None:
        version, name = reference["apiVersion"], reference["name"]
        if not (is_segment(name) and all(map(is_segment, version.split("/", 1)))):
            return None
        try:
            resource = await self._resource(version, reference["kind"])
            if resource is None or not resource.namespaced:  # No job owns a cluster-wide object.
                return None
            return await self._api.get(path_of(resource, namespace, name), metadata_only=not whole)
        except KubeError as error:
            if error.status != 403:
                raise
            return None

    async def _resource(self, version: str, kind: str) -> Resource | None:
        if (version, kind) not in self._resources:
            served = await self._api.get(path_of(Resource("", "", version))) or {}
            for each in served.get("resources", ()):
                if "/" not in each["name"]:
                    resource = Resource(each["kind"], each["name"], version, each["namespaced"])
                    self._resources[version, resource.kind] = resource
        return self._resources.get((version, kind))


def _references(item: Manifest) -> Iterator[Manifest]:
    references = item["metadata"].get("ownerReferences") or ()
    yield from (each for each in references if {"apiVersion", "kind", "name", "uid"} <= each.keys())
    if not references and item.get("kind") == "Pod" and (app := labels_of(item).get(_SPARK_LABEL)):
        # A driver gets its owner from the operator's webhook, which may be called after ours.
        yield {"apiVersion": BY_KIND["SparkApplication"].api_version, "kind": "SparkApplication", "name": app}
