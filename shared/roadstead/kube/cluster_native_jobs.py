"""Follows the jobs that their owners created in a cluster with a queue label."""

from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, Resource
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.cluster_native import OWN_WORKLOAD, name_of
from roadstead.jobs.labels import annotations_of, is_copy, labels_of, namespaced_name
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.serving_pods import Parent
from roadstead.kube import events
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.batching import ChangeBatcher
from roadstead.kube.informer import Informer
from roadstead.kube.webhook.owners import Owners, read_parent
from roadstead.webhook.children import controller_of, queued_job

_MOST_READ_SINGLY = 8


async def read_objects(
    api: KubeApi, kind: JobAdapter, namespace: str, name: str, known_pods: Iterable[str] = ()
) -> list[Manifest]:
    """The job's object, or its group's pods, from the API server itself.

    Nothing can select pods by an annotation, so those that name their group in one are read as `known_pods`.
    """
    resource = kind.cluster_resource
    if kind.is_group:
        selector = f"{meta.GROUP_LABEL}={name}"
        items = (await api.list(path_of(PODS, namespace), selector))[0] if len(name) <= 63 else []
        others = set(known_pods) - {each["metadata"]["name"] for each in items}
        if len(others) > _MOST_READ_SINGLY:
            queued, _ = await api.list(path_of(PODS, namespace), meta.QUEUE_LABEL)
            items += [each for each in queued if each["metadata"]["name"] in others]
        else:
            for pod in sorted(others):
                items += filter(None, [await api.get(path_of(PODS, namespace, pod))])
    else:
        items = list(filter(None, [await api.get(path_of(resource, namespace, name))]))
    return [item | {"apiVersion": resource.api_version, "kind": resource.kind} for item in items]


class ClusterNativeJobs:
    """Informers for every kind of job, looked up by the key of the job's workload.

    An agent's copies and the children of queued jobs are left out.
    """

    def __init__(
        self,
        api: KubeApi,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_change: Callable[[str], None],
        has_external_owner: Callable[[list[Manifest]], bool] = lambda _: False,
    ) -> None:
        self._has_external_owner = has_external_owner
        self._api = api
        self._spawn = spawn
        self._changes = ChangeBatcher(on_change)
        self._owners = Owners(api)
        self._informers: dict[Resource, Informer] = {}
        self._object_keys: dict[str, set[str]] = defaultdict(set)
        self._children: dict[str, bool] = {}
        self._warned: dict[str, str] = {}
        self.registry = JobRegistry()
        self._kinds: dict[str, JobAdapter] = {}

    @property
    def names(self) -> list[str]:
        return list(self._object_keys)

    def configure(self, registry: JobRegistry) -> None:
        """A kind that is no longer configured is still followed, for the jobs that it has."""
        if registry.frameworks != self.registry.frameworks:
            self._children.clear()
        self.registry = registry
        self._kinds |= {name: kind for name, kind in registry.kinds.items() if not kind.queues_pods}
        for resource in (kind.cluster_resource for kind in registry.kinds.values() if not kind.queues_pods):
            if resource not in self._informers:
                self._informers[resource] = Informer(self._api, resource, self._on_object, meta.QUEUE_LABEL)
                self._spawn(self._informers[resource].run())

    async def synced(self) -> None:
        for cache in list(self._informers.values()):
            await cache.synced.wait()

    def _on_object(self, old: Manifest | None, new: Manifest | None) -> None:
        if old is not None and not is_copy(old):
            self._object_keys[name := name_of(old)].discard(namespaced_name(old))
            if not self._object_keys[name]:
                del self._object_keys[name]
            if new is None or _ownership(new) != _ownership(old):
                self._children.pop(old["metadata"]["uid"], None)
                self._warned.pop(old["metadata"]["uid"], None)
            self._changes.add(name, len(self._object_keys.get(name, ())))
        if new is not None and not is_copy(new):
            self._object_keys[name := name_of(new)].add(namespaced_name(new))
            self._changes.add(name, len(self._object_keys[name]))

    def kind(self, name: str) -> JobAdapter | None:
        return self._kinds.get(name.split("/")[1])

    def informer(self, kind: JobAdapter) -> Informer:
        return self._informers[kind.cluster_resource]

    def cached(self, name: str) -> list[Manifest]:
        kind = self.kind(name)
        return (
            [self.informer(kind).items[key] for key in sorted(self._object_keys.get(name, ()))]
            if kind
            else []
        )

    async def current(
        self, name: str, *, fresh: bool = False, known_pods: Iterable[str] = ()
    ) -> list[Manifest]:
        """`fresh` asks the API server, as one must before ending anything."""
        if (kind := self.kind(name)) is None:
            return []
        namespace, _, own_name = name.split("/")
        if fresh:
            pods = {*known_pods, *(each["metadata"]["name"] for each in self.cached(name))}
            found = await read_objects(self._api, kind, namespace, own_name, pods)
            items = [each for each in found if meta.QUEUE_LABEL in labels_of(each) and name_of(each) == name]
        else:
            items = self.cached(name)
        return [item for item in items if not is_copy(item) and not await self._is_child(item)]

    async def _is_child(self, item: Manifest) -> bool:
        uid = item["metadata"]["uid"]
        if uid not in self._children:
            self._children[uid] = await self.has_queued_owner(item)
        return self._children[uid]

    async def has_queued_owner(self, item: Manifest) -> bool:
        owners = await self._owners.of(item, self.registry)
        return queued_job(owners, self.registry) is not None or self._has_external_owner(owners)

    async def suspend(self, kind: JobAdapter, item: Manifest, suspend: bool = True) -> Manifest:
        if kind.is_suspended(item) == suspend:
            return item
        return await self.informer(kind).merge(item, kind.suspended({}, suspend))

    async def parent(self, parent: Parent, namespace: str) -> Manifest | None:
        return await read_parent(self._api, parent, namespace)

    async def warn_of(self, item: Manifest, message: str) -> None:
        """For one pod of a group, which is looked at again whenever another changes."""
        if self._warned.get(uid := item["metadata"]["uid"]) != message:
            self._warned[uid] = message
            await events.post(self._api, item, events.KubeEvent("NotQueued", message, warning=True))

    async def warn(self, name: str, message: str, reason: str = "NotQueued") -> None:
        for item in self.cached(name)[:1]:
            await events.post(self._api, item, events.KubeEvent(reason, message, warning=True))


def _ownership(item: Manifest) -> object:
    return item["metadata"]["uid"], controller_of(item), OWN_WORKLOAD in annotations_of(item)
