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
from roadstead.jobs.submission import Submission, is_job, local_queue_of, read_job
from roadstead.protocol.machine import Write
from roadstead.protocol.records import ObjectRecord, Workload, workload_key
from roadstead.protocol.streams import OBJECTS, WORKLOADS, object_subject, workload_subject
from roadstead_intake.view import FleetView

_IMMUTABLE = {
    "LocalQueue": ("cluster_queue", "clusterQueue"),
    "AdmissionCheck": ("controller_name", "controllerName"),
}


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
    content: Submission | ConfigObject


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
            content: Submission | ConfigObject
            if is_job(document.manifest):
                content = read_job(document.manifest, namespace, _name_suffix(idempotency_key, index))
            else:
                content = read_object(document.manifest, namespace)
                encode_manifest(content.manifest)
        except InvalidError as error:
            raise DocumentError(document.title, error, index) from None
        items.append(Item(index, document.title, content))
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
        changes = []
        for item in items:
            try:
                if isinstance(item.content, Submission):
                    changes.append(self._job(item, item.content, catalog))
                elif last[item.content.kind, item.content.key] is item.content:
                    changes.append(self._object(item, item.content, catalog))
                else:
                    changes.append(Change(item, "superseded"))
            except InvalidError as error:
                raise DocumentError(item.title, error, item.index) from None
        return changes

    def _object(self, item: Item, new: ConfigObject, catalog: Catalog) -> Change:
        notes = list(new.notes)
        if new.kind == "ClusterQueue" and (problem := catalog.queue_problem(new.body.spec)):
            notes.append(f"it is inactive for now: {problem.message}")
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
        if stored is not None and stored.digest != job.digest:
            problem = (
                "conflict: a different job already exists under this name; delete it, or choose another name"
            )
            raise ConflictError("metadata.name", problem)
        if earlier is not job or (
            stored and stored.labels.get(PRIORITY_LABEL) == metadata.labels.get(PRIORITY_LABEL)
        ):
            return Change(item, "unchanged")
        record = (
            self._new_workload(job, catalog) if stored is None else replace(stored, labels=metadata.labels)
        )
        record = replace(record, manifest=msgspec.Raw(job.manifest), config_seq=self._view.objects.seq)
        write = Write(WORKLOADS, workload_subject(key), record, self._view.workloads.seq(key))
        return Change(item, "configured" if stored else "created", write, _job_notes(job, record, catalog))

    def _new_workload(self, job: Submission, catalog: Catalog) -> Workload:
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
            traceparent=self._origin.traceparent(),
        )


def _job_notes(job: Submission, workload: Workload, catalog: Catalog) -> list[str]:
    notes = []
    if "kueue.x-k8s.io/job-min-parallelism" in job.metadata.annotations:
        notes.append("partial admission is not supported, so it waits until all its pods fit")
    if catalog.local_queue(workload.namespace, workload.queue) is None:
        notes.append(
            f"it waits, since LocalQueue {workload.queue} does not exist in namespace {workload.namespace}"
        )
    if not isinstance(priority := catalog.priority(*workload.priority_classes), int):
        notes.append(f"it waits, since {priority.message}")
    return notes
