"""Keeps the hub's configuration objects stored, and writes their status back."""

import asyncio
import time
from functools import partial

from msgspec.structs import replace

from roadstead.api.annotations import CONVERSION
from roadstead.api.catalog import TERMINATING, Catalog
from roadstead.api.claim_templates import counted_part
from roadstead.api.kueue import types as kueue
from roadstead.api.meta import encode_manifest
from roadstead.api.objects import ConfigObject, read_object
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import CLAIM_TEMPLATES, CONFIGURATION_RESOURCES
from roadstead.errors import InvalidError
from roadstead.jobs.cluster_native import check_depth, is_terminating, unreadable
from roadstead.jobs.labels import (
    CLUSTER_LABEL,
    annotations_of,
    finalizers_of,
    labels_of,
    namespaced_name,
    without_kueues_finalizers,
)
from roadstead.jobs.paths import put
from roadstead.jobs.submission import DEFAULT_QUEUE
from roadstead.kube import events
from roadstead.kube.api import KubeApi
from roadstead.kube.informer import Informer
from roadstead.kube.queue_finalizer import QUEUE_IN_USE
from roadstead.kube.webhook.server import WebhookServer
from roadstead.kube.workqueue import WorkQueue
from roadstead.protocol.machine import Write
from roadstead.protocol.streams import OBJECTS, object_subject
from roadstead_intake.hub.device_watch import DeviceWatch
from roadstead_intake.hub.object_status import object_status
from roadstead_intake.status.queries import ServiceQueries
from roadstead_intake.status.queues import add_status
from roadstead_intake.store.store import Store
from roadstead_intake.submit.planner import object_write
from roadstead_intake.submit.role_limits import check_object

FOLLOWED = tuple(each for each in CONFIGURATION_RESOURCES if each.kind != "Configuration")
WITH_STATUS = ("ClusterQueue", "LocalQueue", "Cohort", "AdmissionCheck", "MultiKueueCluster", "Tenant")

_STATUS_SECONDS = 1.0
_DEVICES_SECONDS = 2.0
# A deposed leader may still write an old version of an object, so all are compared again this often.
_RESYNC_SECONDS = 60.0
# Any tenant of a hub may write these, and every service keeps them in memory.
MOST_TEMPLATES = 256


async def drop_kueue_finalizers(informer: Informer, item: Manifest) -> None:
    """Kueue has been uninstalled, so nothing else would remove them, and the object would never go."""
    if (kept := without_kueues_finalizers(item)) != finalizers_of(item):
        await informer.replace(item, {"metadata/finalizers": kept})


class ConfigController:
    """Copies queues, flavors and the other configuration from the hub to the bus, and their status back."""

    def __init__(self, api: KubeApi, store: Store, webhook_server: WebhookServer, default_queue: str) -> None:
        """With a `default_queue`, each managed namespace gets a LocalQueue that leads to it."""
        self.queue = WorkQueue("follow", self._store_object, report=self._warn)
        self.problems: dict[str, str] = {}
        """The objects that cannot be used as they are, and why."""
        self._api = api
        self._store = store
        self._webhook_server = webhook_server
        self._default_queue = default_queue
        self._informers = {
            each.kind: Informer(api, each, partial(self._on_change, each.kind)) for each in FOLLOWED
        }
        self._statuses: dict[str, Manifest] = {}
        self._status_queue = WorkQueue("write the status of", self._write_status)

    async def open(self, tasks: asyncio.TaskGroup) -> None:
        """Returns once all that the hub has is stored."""
        self._devices = DeviceWatch(self._api, tasks)
        for informer in self._informers.values():
            tasks.create_task(informer.run())
        for informer in self._informers.values():
            await informer.synced.wait()
        self._resync()
        tasks.create_task(self.queue.run())
        await self.queue.settled()
        tasks.create_task(self._status_queue.run())
        tasks.create_task(self._poll())
        tasks.create_task(self._follow_devices())

    async def _follow_devices(self) -> None:
        """A template is measured again when the devices change, or how they are charged."""
        measured = None
        while True:
            if measured != (now := (self._devices.version, self._store.view.catalog.settings.resources)):
                measured = now
                for item in self._informers[CLAIM_TEMPLATES.kind].items.values():
                    self._on_change(CLAIM_TEMPLATES.kind, None, item)
                await self.queue.settled()
            await asyncio.sleep(_DEVICES_SECONDS)

    def _on_change(self, kind: str, old: Manifest | None, new: Manifest | None) -> None:
        item = new or old
        if item is not None and ":" not in item["metadata"]["name"]:  # No job can refer to such a name.
            self.queue.add(f"{kind}/{namespaced_name(item)}")
            if kind == "LocalQueue" and new is None and self._default_queue:
                self.queue.add(f"Namespace/{item['metadata']['namespace']}")

    def _resync(self) -> None:
        for kind, informer in self._informers.items():
            for item in informer.items.values():
                self._on_change(kind, None, item)
        for record, _ in self._store.view.stored_objects.values():
            if record.from_hub and not record.deleted:
                self._on_change(record.manifest["kind"], None, record.manifest)

    async def _store_object(self, name: str) -> None:
        kind, _, key = name.partition("/")
        informer, subject = self._informers[kind], object_subject(kind, key)
        item = informer.items.get(key)
        self.problems.pop(name, None)
        if item is not None and kind == CLAIM_TEMPLATES.kind and CLUSTER_LABEL in labels_of(item):
            return  # The hub's own agent made it, for the job that brought it.
        if item is not None and is_terminating(item) and kind != "ClusterQueue":
            await drop_kueue_finalizers(informer, item)
        stored, seq = self._store.view.stored_objects.get(subject, (None, 0))
        if item is None:
            if stored and stored.from_hub and not stored.deleted and await informer.is_gone(key):
                await self._store.write(Write(OBJECTS, subject, replace(stored, deleted=True), seq))
            return
        try:
            check_object(
                new := await self._read_template(item) if kind == CLAIM_TEMPLATES.kind else _read(item)
            )
            if kind == CLAIM_TEMPLATES.kind:
                check_room_for_template(new, self._store.view.catalog)
        except InvalidError as error:
            kept = "; its last good version stays in force" if stored and not stored.deleted else ""
            self.problems[name] = f"{error}{kept}"
            await self._warn(name, self.problems[name])
            return
        if write := object_write(self._store.view, self._store.id_source(), new, from_hub=True):
            await self._store.write(write)
        if kind == "Namespace" and self._default_queue and not is_terminating(item):
            await self._supply_default_queue(key, labels_of(item))

    async def _read_template(self, item: Manifest) -> ConfigObject:
        read_object(counted := counted_part(item))
        annotations = await self._devices.annotations_for(item, self._store.view.catalog.settings.resources)
        return read_object(put(counted, ("metadata", "annotations"), annotations) if annotations else counted)

    async def _warn(self, name: str, message: str) -> None:
        kind, _, key = name.partition("/")
        if (item := self._informers[kind].items.get(key)) is not None:
            await events.post(self._api, item, events.KubeEvent("Refused", message, warning=True))

    async def _supply_default_queue(self, namespace: str, labels: dict[str, str]) -> None:
        queues = self._informers["LocalQueue"]
        if (
            self._webhook_server.scope.is_managed(labels)
            and f"{namespace}/{DEFAULT_QUEUE}" not in queues.items
        ):
            metadata = {"name": DEFAULT_QUEUE, "namespace": namespace}
            head = {"apiVersion": kueue.API_VERSION, "kind": "LocalQueue", "metadata": metadata}
            await queues.create(head | {"spec": {"clusterQueue": self._default_queue}})

    async def _poll(self) -> None:
        resync_at = time.monotonic() + _RESYNC_SECONDS
        while True:
            queries = ServiceQueries(self._store)
            for kind in WITH_STATUS:
                await self._ask_for_status(queries, kind, list(self._informers[kind].items.values()))
            await self._status_queue.settled()
            if time.monotonic() > resync_at:
                resync_at = time.monotonic() + _RESYNC_SECONDS
                self._resync()
            await asyncio.sleep(_STATUS_SECONDS)

    async def _ask_for_status(self, queries: ServiceQueries, kind: str, objects: list[Manifest]) -> None:
        items = [{"metadata": item["metadata"]} for item in objects]
        try:
            await add_status(queries, self._store.view.catalog, kind, items)
        except Exception as error:  # Halving finds the object at fault, and the rest get their status.
            if len(objects) < 2:
                for item in objects:
                    self.queue.errors[f"{kind}/{namespaced_name(item)}"] = unreadable(error)
                return
            for half in (objects[::2], objects[1::2]):
                await self._ask_for_status(queries, kind, half)
            return
        for item in items:
            self._statuses[name := f"{kind}/{namespaced_name(item)}"] = item["status"]
            self._status_queue.add(name)

    async def _write_status(self, name: str) -> None:
        kind, _, key = name.partition("/")
        status, item = self._statuses.pop(name, None), self._informers[kind].items.get(key)
        if status is not None and item is not None:
            status = object_status(item, status, self.problems.get(name, ""), time.time())
            if status != item.get("status"):
                item = await self._informers[kind].replace(item, {"status": status}, "/status")
            if kind == "ClusterQueue":
                await self._guard_queue(item, status)

    def _is_unused(self, queue: str, status: Manifest) -> bool:
        """Whether no job has its quota or can get any. The reason shows that quota knows of the deletion."""
        catalog = self._store.view.catalog
        if catalog.termination(queue) is None:  # It cannot be stored as it is, or has not been yet.
            reservations = self._store.view.reservations.values()
            is_refused = f"ClusterQueue/{queue}" in self.problems
            return is_refused and all(each.admission.queue != queue for each in reservations)
        return status["conditions"][0]["reason"] == "Terminating" and not status["reservingWorkloads"]

    async def _guard_queue(self, item: Manifest, status: Manifest) -> None:
        """As in Kueue, a finalizer keeps a deleted ClusterQueue for as long as jobs hold its quota."""
        informer, finalizers = self._informers["ClusterQueue"], finalizers_of(item)
        if is_terminating(item):
            if self._is_unused(item["metadata"]["name"], status):
                await drop_kueue_finalizers(informer, item)
        elif QUEUE_IN_USE not in finalizers and (
            status.get("reservingWorkloads") or status.get("pendingWorkloads")
        ):
            await informer.replace(item, {"metadata/finalizers": [*finalizers, QUEUE_IN_USE]})


def check_room_for_template(new: ConfigObject, catalog: Catalog) -> None:
    if catalog.get(new.kind, new.key) is None:
        namespace = new.metadata.namespace
        if sum(each.metadata.namespace == namespace for each in catalog.every(new.kind)) >= MOST_TEMPLATES:
            problem = f"Roadstead follows {MOST_TEMPLATES} ResourceClaimTemplates in a namespace; delete some"
            raise InvalidError("", problem)


def _read(item: Manifest) -> ConfigObject:
    """Leaves out the fields that change often and decide nothing, so that they cause no writes."""
    ours = {key: text for key, text in annotations_of(item).items() if key.startswith("roadstead.dev/")}
    ours.pop(CONVERSION, None)
    if item["kind"] == "ClusterQueue" and is_terminating(item):
        ours[TERMINATING] = "true"
    metadata = {key: item["metadata"].get(key) for key in ("name", "namespace", "labels")}
    status = {key: value for key, value in (item.get("status") or {}).items() if key != "conditions"}
    check_depth(item := put(item, ("metadata",), metadata | {"annotations": ours}) | {"status": status})
    read = read_object(item)
    encode_manifest(read.manifest)  # A cluster stores larger objects than the bus does.
    return read
