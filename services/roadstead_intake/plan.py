"""Decides what a submission would store. Nothing is written unless every document passes."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
from msgspec.structs import replace

from roadstead.api.catalog import Catalog
from roadstead.api.documents import Document, DocumentError
from roadstead.api.meta import PRIORITY_LABEL, encode_manifest
from roadstead.api.objects import ConfigObject, read_object
from roadstead.errors import ConflictError, InvalidError
from roadstead.jobs import config_maps
from roadstead.jobs.config_maps import ConfigMap
from roadstead.jobs.submission import Submission, is_job, local_queue_of, read_job
from roadstead.protocol.machine import Write
from roadstead.protocol.records import ObjectRecord, Workload, workload_key
from roadstead.protocol.streams import OBJECTS, WORKLOADS, object_subject, workload_subject
from roadstead_intake.notes import Notes
from roadstead_intake.view import FleetView

_IMMUTABLE = {
    "LocalQueue": ("cluster_queue", "clusterQueue"),
    "AdmissionCheck": ("controller_name", "controllerName"),
}


Content = Submission | ConfigObject | ConfigMap


class Origin(Protocol):
    """The clock and the randomness that new records need."""

    def uid(self) -> str: ...

    def time(self) -> float:
        """Never the same twice, so that the jobs of one request keep their order."""

    def traceparent(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Item:
    index: int
    title: str
    content: Content
    cargo: bytes = b""
    """For a job, the ConfigMaps of the request that it refers to."""
    carried: frozenset[str] = frozenset()


@dataclass(slots=True)
class Change:
    item: Item
    action: str
    write: Write | None = None
    notes: list[str] = field(default_factory=list)


def read_items(documents: Iterable[Document], namespace: str, idempotency_key: str) -> list[Item]:
    """Everything that can be checked without knowing what is stored."""
    items = []
    for index, document in enumerate(documents):
        try:
            content: Content
            if is_job(document.manifest):
                content = read_job(document.manifest, namespace, _name_suffix(idempotency_key, index))
            elif document.manifest["kind"] == config_maps.KIND:
                content = config_maps.read_config_map(document.manifest, namespace)
            else:
                content = read_object(document.manifest, namespace)
                encode_manifest(content.manifest)
        except InvalidError as error:
            raise DocumentError(document.title, error, index) from None
        items.append(Item(index, document.title, content))
    return _load_config_maps(items)


def _load_config_maps(items: list[Item]) -> list[Item]:
    maps = {
        (item.content.metadata.namespace, item.content.metadata.name): item
        for item in items
        if isinstance(item.content, ConfigMap)
    }
    if not maps:
        return items
    unused = dict(maps)
    for position, item in enumerate(items):
        if isinstance(job := item.content, Submission):
            keys = [
                (job.metadata.namespace, need.name)
                for need in job.references
                if need.kind == config_maps.KIND
            ]
            carried = [
                found for key in keys if key in maps and isinstance(found := maps[key].content, ConfigMap)
            ]
            for key in keys:
                unused.pop(key, None)
            try:
                cargo = config_maps.bundle(carried) if carried else b""
            except InvalidError as error:
                raise DocumentError(item.title, error, item.index) from None
            items[position] = Item(
                item.index, item.title, job, cargo, frozenset(each.metadata.name for each in carried)
            )
    for item in unused.values():
        problem = "a ConfigMap travels with a job of the same request that refers to it, and none does"
        raise DocumentError(item.title, InvalidError("kind", problem), item.index)
    return items


def _name_suffix(idempotency_key: str, index: int) -> str:
    """Twice as long as in Kubernetes: a repeat must give the same name, so no other can be tried."""
    digest = hashlib.sha256(f"{index}:{idempotency_key}".encode(errors="replace")).digest()
    return base64.b32encode(digest)[:10].decode().lower()


class Planner:
    def __init__(self, view: FleetView, origin: Origin) -> None:
        self._view = view
        self._origin = origin
        self._jobs: dict[str, Submission] = {}

    def plan(self, items: list[Item]) -> list[Change]:
        objects = [item.content for item in items if isinstance(item.content, ConfigObject)]
        last = {(each.kind, each.key): each for each in objects}
        catalog = self._view.catalog.plus(objects)
        self._notes = Notes(
            self._view, catalog, [item.content for item in items if isinstance(item.content, Submission)]
        )
        changes = []
        for item in items:
            try:
                if isinstance(item.content, Submission):
                    changes.append(self._job(item, item.content, catalog))
                elif isinstance(item.content, ConfigMap):
                    changes.append(Change(item, "attached"))
                elif last[item.content.kind, item.content.key] is item.content:
                    changes.append(self._object(item, item.content))
                else:
                    changes.append(Change(item, "superseded"))
            except InvalidError as error:
                raise DocumentError(item.title, error, item.index) from None
        return changes

    def _object(self, item: Item, new: ConfigObject) -> Change:
        notes = self._notes.on_object(new)
        subject = object_subject(new.kind, new.key)
        stored, seq = self._view.stored_objects.get(subject, (None, 0))
        origin = self._origin
        if stored is None or stored.deleted:
            record = ObjectRecord(new.manifest, origin.uid(), origin.time(), traceparent=origin.traceparent())
            return Change(item, "created", Write(OBJECTS, subject, record, seq), notes)
        if stored.manifest == new.manifest:
            return Change(item, "unchanged", notes=notes)
        if new.kind in _IMMUTABLE and (old := self._view.catalog.get(new.kind, new.key)):
            attribute, name = _IMMUTABLE[new.kind]
            if getattr(old.body.spec, attribute) != getattr(new.body.spec, attribute):
                raise InvalidError(
                    f"spec.{name}", f"cannot be changed; delete the {new.kind} and apply it again"
                )
        record = replace(
            stored, manifest=new.manifest, generation=stored.generation + 1, traceparent=origin.traceparent()
        )
        return Change(item, "configured", Write(OBJECTS, subject, record, seq), notes)

    def _job(self, item: Item, job: Submission, catalog: Catalog) -> Change:
        metadata = job.metadata
        key = workload_key(metadata.namespace, job.kind, metadata.name)
        stored, earlier = self._view.workloads.named(key), self._jobs.setdefault(key, job)
        if (earlier.digest, earlier.metadata.labels) != (job.digest, metadata.labels):
            raise ConflictError(
                "metadata.name", "conflict: an earlier document gives this name to a different job"
            )
        cargo_digest = hashlib.blake2b(item.cargo, digest_size=16).hexdigest() if item.cargo else ""
        if stored is not None and stored.digest != job.digest:
            problem = (
                "conflict: a different job already exists under this name; delete it, or choose another name"
            )
            raise ConflictError("metadata.name", problem)
        same_priority = stored is not None and stored.labels.get(PRIORITY_LABEL) == metadata.labels.get(
            PRIORITY_LABEL
        )
        if (
            stored is not None
            and stored.config_maps_digest != cargo_digest
            and (item.cargo or not same_priority)
        ):
            raise ConflictError(
                "metadata.name", "conflict: the job of this name was submitted with other ConfigMaps"
            )
        if earlier is not job or same_priority:
            return Change(item, "unchanged")
        record = replace(
            stored or self._new_workload(job, item.carried, catalog),
            labels=metadata.labels,
            config_seq=self._view.objects.seq,
            manifest=msgspec.Raw(job.manifest),
            config_maps=msgspec.Raw(item.cargo or b"null"),
            config_maps_digest=cargo_digest,
        )
        write = Write(WORKLOADS, workload_subject(key), record, self._view.workloads.seq(key))
        return Change(item, "configured" if stored else "created", write, self._notes.on_job(job, record))

    def _new_workload(self, job: Submission, carried: frozenset[str], catalog: Catalog) -> Workload:
        return Workload(
            self._origin.uid(),
            job.kind,
            job.metadata.namespace,
            job.metadata.name,
            local_queue_of(job, catalog),
            self._origin.time(),
            job.pod_sets,
            job.digest,
            job.metadata.labels,
            job.pod_priority_class,
            job.max_run_seconds,
            routing=job.routing,
            needs=tuple(
                need
                for need, required in job.references.items()
                if required and not (need.kind == config_maps.KIND and need.name in carried)
            ),
            traceparent=self._origin.traceparent(),
        )
