"""Decides what a submission would store. Nothing is written unless every document passes."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from roadstead.api.annotations import LOST_POLICY, LOST_SECONDS, NODE_FAILURE_RETRIES, NOTIFY
from roadstead.api.catalog import Catalog
from roadstead.api.notifications import read_targets
from roadstead.api.objects import ConfigObject
from roadstead.api.parsing.quantity import parse_seconds
from roadstead.api.resources import BY_KIND
from roadstead.errors import ConflictError, InvalidError, RoadsteadError
from roadstead.jobs.config_maps import Carried, CarriedObject
from roadstead.jobs.kinds.pod import first_members, joined
from roadstead.jobs.kueue_settings import gates_of, gates_of_objects
from roadstead.jobs.members import Members
from roadstead.jobs.reading import Item, error_context
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission, digest_of, local_queue_of, read_job, with_labels
from roadstead.protocol.machine import Write
from roadstead.protocol.records import (
    LostClusterPolicy,
    ObjectRecord,
    Submitter,
    WorkloadRecord,
    workload_key,
)
from roadstead.protocol.streams import OBJECTS, WORKLOADS, object_subject, workload_subject
from roadstead_intake.store.ids import IdSource
from roadstead_intake.store.view import FleetView
from roadstead_intake.submit.members import digests_of, with_new_members
from roadstead_intake.submit.record_sizes import check_sizes
from roadstead_intake.submit.tenant_validation import check_not_derived, check_not_stale, new_errors
from roadstead_intake.submit.warnings import Warnings

_NAME_IN_USE = "conflict: a different job already exists under this name; delete it, or choose another name"
_IMMUTABLE = {
    "LocalQueue": ("cluster_queue", "clusterQueue"),
    "AdmissionCheck": ("controller_name", "controllerName"),
}


class ChangedMeanwhileError(RoadsteadError):
    """What a plan rests on has changed since its caller read it, so the caller must read it again."""


@dataclass(slots=True)
class Change:
    """What a submission does with one item: the word for the user, and the write, if one is needed."""

    item: Item
    action: str
    write: Write | None = None
    notes: list[str] = field(default_factory=list)


class Planner:
    """Compares the items of one request with what is stored, and refuses those that conflict with it."""

    def __init__(
        self,
        view: FleetView,
        ids: IdSource,
        submitter: Submitter | None = None,
        groups: Mapping[str, tuple[int, WorkloadRecord]] | None = None,
    ) -> None:
        """`groups` has the pod groups that get new members, by key, with their sequences and manifests."""
        self._groups = groups or {}
        self._view = view
        self._ids = ids
        self._submitter = submitter
        self._jobs: dict[str, Submission] = {}

    def plan(self, items: list[Item]) -> Iterator[Change]:
        """The caller may let the view advance between two changes, since each write is a compare-and-set."""
        objects = [item.content for item in items if isinstance(item.content, ConfigObject)]
        last = {(each.kind, each.key): each for each in objects}
        catalog = self._view.catalog.plus(objects)
        self._warnings = Warnings(
            self._view, catalog, [item.content for item in items if isinstance(item.content, Submission)]
        )
        self._tenant_errors = new_errors(self._view.catalog, catalog)
        for item in items:
            with error_context(item.title, item.index):
                if isinstance(item.content, Submission):
                    change = self._job(item, item.content, catalog)
                elif isinstance(item.content, CarriedObject):
                    change = Change(item, "attached")
                elif last[item.content.kind, item.content.key] is item.content:
                    change = self._object(item, item.content, catalog)
                else:
                    change = Change(item, "superseded")
            change.notes[:0] = item.notes
            yield change

    def _object(self, item: Item, new: ConfigObject, catalog: Catalog) -> Change:
        if tenant := catalog.owning_tenant(new.kind, new.key):  # Its export may be applied only unchanged.
            if not _is_same(catalog.tenancy.tables[new.kind][new.key], new, exactly=False):
                check_not_derived(new, catalog)
            return Change(item, "unchanged", notes=[f"it is made from Tenant {tenant.name}"])
        check_not_stale(new, catalog)
        notes, old = self._warnings.on_object(new), self._view.catalog.get(new.kind, new.key)
        if old is not None and self._view.catalog.owning_tenant(old.kind, old.key):
            if (new.kind, new.key) in self._tenant_errors:
                check_not_derived(old, self._view.catalog)
            old = None
        if old is not None and _is_same(old, new, exactly=not self._view.is_from_hub(old)):
            return Change(item, "unchanged", notes=notes)
        if old is not None:
            self._view.check_not_from_hub(old)
        if error := self._tenant_errors.get((new.kind, new.key)):
            raise ConflictError(error.field, error.message)
        if old is not None and new.kind in _IMMUTABLE:
            attribute, name = _IMMUTABLE[new.kind]
            if getattr(old.body.spec, attribute) != getattr(new.body.spec, attribute):
                raise InvalidError(
                    f"spec.{name}", f"cannot be changed; delete the {new.kind} and apply it again"
                )
        write = object_write(self._view, self._ids, new)
        return Change(item, "configured" if old else "created", write, notes)

    def _job(self, item: Item, job: Submission, catalog: Catalog) -> Change:
        metadata = job.metadata
        key = workload_key(metadata.namespace, job.kind, metadata.name)
        stored, earlier = self._view.workloads.named(key), self._jobs.setdefault(key, job)
        if (earlier.digest, earlier.metadata.labels) != (job.digest, metadata.labels):
            raise ConflictError(
                "metadata.name", "conflict: an earlier document gives this name to a different job"
            )
        if stored is not None:
            self._view.check_not_from_hub(stored)
        if stored is not None and stored.members:
            return self._join(item, job, stored, catalog)
        if stored is not None and stored.digest != job.digest:
            if _was_stored_undefaulted(stored, job):
                return Change(item, "unchanged")
            raise ConflictError("metadata.name", _NAME_IN_USE)
        record = (
            _with_manifest(stored, self._view, job, item.carried, catalog)
            if stored
            else new_workload(self._view, self._ids, job, item.carried, catalog, self._submitter)
        )
        same_priority = stored is not None and stored.priority_classes[0] == record.priority_classes[0]
        if (
            stored is not None
            and stored.config_maps_digest != record.config_maps_digest
            and (item.carried or not same_priority)
        ):
            raise ConflictError(
                "metadata.name",
                "conflict: the job of this name was submitted with other ConfigMaps, Services or templates",
            )
        if earlier is not job or same_priority:
            return Change(item, "unchanged")
        return self._change(item, job, record, "configured" if stored else "created")

    def _join(self, item: Item, job: Submission, stored: WorkloadRecord, catalog: Catalog) -> Change:
        """Adds members to a pod group that is stored already."""
        if digests_of(job).items() <= stored.members.items():
            return Change(item, "unchanged")
        if not stored.missing_members:
            return self._add_members(item, job, stored, catalog)
        group = joined(
            with_labels(stored.manifest, stored.labels), with_labels(job.manifest, job.metadata.labels)
        )
        is_lenient = stored.is_lenient or job.is_lenient
        earlier = Carried.from_bundle(stored.config_maps)
        carried = Carried({each.key: each for each in (*earlier, *item.carried)}.values())
        job = read_job(group, registry=JobRegistry.of(catalog).carrying(carried.templates))
        record = replace(
            new_workload(
                self._view,
                self._ids,
                job,
                carried,
                catalog,
                self._submitter if stored.is_admins else stored.submitter,
            ),
            uid=stored.uid,
            created=stored.created,
            active=stored.active,
            activation=stored.activation,
            is_lenient=is_lenient,
        )
        return self._change(item, job, record, "configured")

    def _add_members(self, item: Item, job: Submission, stored: WorkloadRecord, catalog: Catalog) -> Change:
        if stored.key not in self._groups:  # It has been completed or replaced a moment ago.
            raise ChangedMeanwhileError
        seq, whole = self._groups[stored.key]
        earlier = Carried.from_bundle(whole.config_maps)
        carried = Carried({each.key: each for each in (*earlier, *item.carried)}.values())
        registry = JobRegistry.of(catalog).carrying(carried.templates)
        state = dataclasses.replace(self._view.state_of(stored), workload=whole)
        record = replace(
            with_new_members(state, job, registry, self._ids),
            config_maps=msgspec.Raw(carried.bundle),
            config_maps_digest=carried.digest,
            submitter=self._submitter if whole.is_admins else whole.submitter,
        )
        if whole.is_admins and not record.is_admins and state.holds_quota:
            raise ConflictError(
                "metadata.name", "conflict: only an admin can add to an admin's group while it runs"
            )
        check_sizes(record, catalog)
        return Change(item, "configured", Write(WORKLOADS, workload_subject(record.key), record, seq))

    def _change(self, item: Item, job: Submission, record: WorkloadRecord, action: str) -> Change:
        write = Write(WORKLOADS, workload_subject(record.key), record, self._view.workloads.seq(record.key))
        return Change(item, action, write, self._warnings.on_job(job, record))


def _was_stored_undefaulted(stored: WorkloadRecord, job: Submission) -> bool:
    """An earlier release did not give a Job with no labels those of its pods."""
    given = job.adapter.defaulted(with_labels(job.manifest, {}))["metadata"].get("labels")
    return given == job.metadata.labels and stored.digest == digest_of(job.manifest, {})


def _is_same(old: ConfigObject, new: ConfigObject, *, exactly: bool) -> bool:
    """Unless `exactly`, `old` may have the defaults and labels that a hub adds to what is applied there."""
    if exactly:
        return old.manifest == new.manifest
    ours, theirs = old.metadata, new.metadata
    return (
        old.body == new.body
        and theirs.labels.items() <= ours.labels.items()
        and theirs.annotations.items() <= ours.annotations.items()
    )


def object_write(
    view: FleetView, ids: IdSource, new: ConfigObject, *, from_hub: bool = False
) -> Write | None:
    """None if it is stored so already."""
    subject = object_subject(new.kind, new.key)
    stored, seq = view.stored_objects.get(subject, (None, 0))
    if stored is None or stored.deleted:
        record = ObjectRecord(new.manifest, ids.uid(), ids.time())
    elif (stored.manifest, stored.from_hub) != (new.manifest, from_hub):
        record = replace(stored, manifest=new.manifest, generation=stored.generation + 1)
    else:
        return None
    return Write(OBJECTS, subject, replace(record, from_hub=from_hub, traceparent=ids.traceparent()), seq)


def new_workload(
    view: FleetView,
    ids: IdSource,
    job: Submission,
    carried: Carried,
    catalog: Catalog,
    submitter: Submitter | None,
) -> WorkloadRecord:
    brought, given = {(each.kind, each.metadata.name) for each in carried}, job.metadata.annotations
    record = WorkloadRecord(
        uid=ids.uid(),
        kind=job.kind,
        namespace=job.metadata.namespace,
        name=job.metadata.name,
        queue=local_queue_of(job, catalog),
        created=ids.time(),
        pod_sets=job.pod_sets,
        digest=job.digest,
        labels=job.metadata.labels,
        pod_priority_class=job.footprint.priority_class,
        max_run_seconds=job.max_run_seconds,
        routing=job.routing,
        references=tuple(
            reference
            for reference, required in job.footprint.references.items()
            if required and reference not in brought
        ),
        wanted_references=job.footprint.wanted_references,
        container_sizes=job.footprint.container_sizes,
        rule_flags=job.rule_flags,
        api_version="" if job.adapter.resource == BY_KIND.get(job.kind) else job.adapter.resource.api_version,
        members=digests_of(job),
        group=_first_members(job),
        missing_members=job.missing_members,
        if_lost=_if_lost(job),
        node_failure_retries=int(text) if (text := given.get(NODE_FAILURE_RETRIES)) else None,
        notify=read_targets(named) if (named := given.get(NOTIFY)) else (),
        gates=_gates(job) if job.adapter.is_group else gates_of(given),
        submitter=submitter,
        is_lenient=job.is_lenient,
        traceparent=ids.traceparent(),
    )
    return _with_manifest(record, view, job, carried, catalog)


def _with_manifest(
    record: WorkloadRecord, view: FleetView, job: Submission, carried: Carried, catalog: Catalog
) -> WorkloadRecord:
    record = replace(
        record,
        labels=job.metadata.labels,
        config_seq=view.objects.seq,
        manifest=msgspec.Raw(job.manifest),
        config_maps=msgspec.Raw(carried.bundle),
        config_maps_digest=carried.digest,
    )
    check_sizes(record, catalog)
    return record.with_priority(catalog)


def _first_members(job: Submission) -> Members | None:
    if not job.adapter.is_group or job.missing_members:
        return None
    return first_members(job.adapter, with_labels(job.manifest, {}), job.pod_sets, {})


def _gates(group: Submission) -> tuple[str, ...]:
    return gates_of_objects(group.adapter.members(with_labels(group.manifest, {})))


def _if_lost(job: Submission) -> LostClusterPolicy:
    given = job.metadata.annotations
    seconds = parse_seconds(given[LOST_SECONDS], "") if LOST_SECONDS in given else 0.0
    return LostClusterPolicy(given.get(LOST_POLICY, ""), seconds, job.footprint.stop_seconds)
