"""The objects of one resource, kept current by a watch and by the answers to our own writes."""

import asyncio
from collections.abc import Callable

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, Resource
from roadstead.jobs.filled_in import brief_managed_fields
from roadstead.jobs.labels import namespaced_name, version_of
from roadstead.jobs.paths import put
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.pacing import in_turns
from roadstead.kube.watch import follow, isolating_faults
from roadstead.webhook.registration import FIELD_MANAGER

OnChange = Callable[[Manifest | None, Manifest | None], None]
"""The object before and after."""

# MultiKueue copied the status of the jobs that it had sent to a worker, and Roadstead goes on with that.
_OWN_WRITERS = (FIELD_MANAGER, "kueue")


class Informer:
    """A cache of one resource's objects, by `namespace/name`, that calls back on each change."""

    def __init__(self, api: KubeApi, resource: Resource, on_change: OnChange, selector: str = "") -> None:
        self.resource = resource
        self.items: dict[str, Manifest] = {}
        self.with_foreign_status: set[str] = set()
        """The keys of the objects whose status another controller has written."""
        self.synced = asyncio.Event()
        self._api = api
        self._on_change = on_change
        self._selector = selector
        self._watch_version = 0
        """The version of the watch's latest event."""

    async def run(self, *, optional: bool = True, fields: str = "") -> None:
        await follow(
            self._api, [path_of(self.resource)], self, self._selector, optional=optional, fields=fields
        )

    async def listed(self, items: list[Manifest] | None) -> None:
        by_age = [
            (each["metadata"]["creationTimestamp"], version_of(each), namespaced_name(each), each)
            async for each in in_turns(items or ())
        ]
        async for key in in_turns(self.items.keys() - {key for _, _, key, _ in by_age}):
            self._drop(key)
        async for *_, item in in_turns(sorted(by_age)):
            self._store(item)
        self.synced.set()

    def changed(self, item: Manifest, deleted: bool) -> None:
        self._watch_version = version_of(item)
        self._apply(item, deleted)

    def _apply(self, item: Manifest, deleted: bool) -> None:
        known = self.items.get(namespaced_name(item))
        if known is not None and version_of(known) > version_of(item) > 0:
            return  # We have the answer to a later write.
        if not deleted:
            self._store(item)
        elif known is not None:
            self._drop(namespaced_name(item))

    def _drop(self, key: str) -> None:
        self.with_foreign_status.discard(key)
        self._notify(self.items.pop(key), None)

    def _store(self, item: Manifest) -> None:
        metadata = dict(item["metadata"])
        writers = (each for each in metadata.pop("managedFields", ()) if each.get("subresource") == "status")
        has_foreign_writer = any(each.get("manager") not in _OWN_WRITERS for each in writers)
        (self.with_foreign_status.add if has_foreign_writer else self.with_foreign_status.discard)(
            namespaced_name(item)
        )
        if self.resource == PODS:
            metadata["managedFields"] = brief_managed_fields(item)
        new = item | {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": metadata,
        }
        old, self.items[namespaced_name(new)] = self.items.get(namespaced_name(new)), new
        if old is None or old["metadata"]["resourceVersion"] != metadata["resourceVersion"]:
            self._notify(old, new)

    def _notify(self, old: Manifest | None, new: Manifest | None) -> None:
        with isolating_faults(path_of(self.resource), new or old or {}):
            self._on_change(old, new)

    def path(self, key: str) -> str:
        namespace, _, name = key.rpartition("/")
        return path_of(self.resource, namespace, name)

    async def is_gone(self, key: str) -> bool:
        """From the API server itself. Ask before anything is ended for an object's absence."""
        return not await self._api.exists(self.path(key))

    async def create(self, manifest: Manifest) -> Manifest:
        collection = path_of(self.resource, manifest["metadata"].get("namespace", ""))
        return self._apply_response(await self._api.request("POST", collection, manifest))

    async def replace(self, item: Manifest, parts: Manifest, subresource: str = "") -> Manifest:
        """Raises a `KubeError` of 409 if the object has changed since it was read."""
        return self._apply_response(
            await self._api.replace(self.path(namespaced_name(item)) + subresource, item, parts)
        )

    async def merge(self, item: Manifest, patch: Manifest) -> Manifest:
        """Like `replace`, with a merge patch."""
        patch = put(patch, ("metadata", "resourceVersion"), item["metadata"]["resourceVersion"])
        return self._apply_response(await self._api.request("PATCH", self.path(namespaced_name(item)), patch))

    def _apply_response(self, item: Manifest) -> Manifest:
        """An answer that is older than the watch's last event is ignored: the object may have gone since."""
        if version_of(item) > self._watch_version:
            self._apply(item, deleted=False)
        return item
