"""What a job that is created or changed on a cluster is made into, or why it is refused."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from roadstead.api import meta
from roadstead.api.annotations import CLUSTER_SELECTOR, CLUSTERS, LOST_POLICY, LOST_SECONDS, NOTIFY, PLACEMENT
from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.errors import InvalidError, quoted
from roadstead.jobs import cluster_native, kueue_settings
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.devices import MissingTemplateError
from roadstead.jobs.footprint import measure
from roadstead.jobs.kinds.pod import RETRIABLE, group_name, is_group_member
from roadstead.jobs.kinds.train import MissingRuntimeError
from roadstead.jobs.labels import annotations_of, is_copy, labels_of, marks_of, names_a_queue
from roadstead.jobs.paths import dig, put, without
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.reserved_names import without_bookkeeping
from roadstead.jobs.submission import DEFAULT_QUEUE, Submission, local_queue_of
from roadstead.jobs.tenancy import no_queue, screened_queue
from roadstead.webhook import edits
from roadstead.webhook.children import ORPHANS, controller_of

QUEUE_FIELD = f"metadata.labels[{meta.QUEUE_LABEL}]"
_FINISHED = "cannot be changed, since the job has finished; create it anew to run it again"
# What only the manager acts on, and what to do instead.
_NEEDS_MANAGER = {meta.MAX_RUN_TIME_LABEL: "use activeDeadlineSeconds"} | dict.fromkeys(
    (PLACEMENT, CLUSTERS, CLUSTER_SELECTOR, NOTIFY, LOST_POLICY, LOST_SECONDS), "remove it"
)


class WebhookContext(Protocol):
    """What the service behind the webhook knows. `name` is a workload's key."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def registry(self) -> JobRegistry: ...

    @property
    def has_workloads(self) -> bool:
        """Its jobs go through the manager, and each has a Workload."""

    def runs_elsewhere(self, namespace: str, queue: str) -> bool:
        """A job of this LocalQueue will never run in this cluster."""

    def check_permissions(self, job: Submission) -> None:
        """Refuses what its owner may not ask of another cluster."""

    def holds_quota(self, name: str) -> bool: ...

    def is_taken(self, name: str) -> bool:
        """By a job that did not come from this cluster."""


@dataclass(frozen=True)
class Review:
    """The webhook's rules for a job that is not the child of another."""

    context: WebhookContext
    kind: JobAdapter

    def suspended(self, item: Manifest, *, has_default_queue: bool) -> Manifest:
        """A new job, suspended and with its queue's label."""
        item, namespace = _as_own(cluster_native.as_written(item)), item["metadata"]["namespace"]
        cluster_native.check_shape(self.kind, item)
        item = with_queue(item, self.context.catalog, has_default_queue=has_default_queue)
        queue = labels_of(item)[meta.QUEUE_LABEL]
        if cluster_native.may_delegate(self.kind, item) and self.context.runs_elsewhere(namespace, queue):
            item = put(item, self.kind.managed_by, cluster_native.MANAGED_BY)
        return self.kind.suspended_at_creation(item)

    def edited(self, old: Manifest, new: Manifest) -> tuple[Manifest, list[str]]:
        """What an edit is made into, and warnings."""
        kept = edits.with_admission_kept(self.kind, old, new)
        field = edits.changed_field(new.get("spec"), kept.get("spec"))
        warning = f"{field} stays as admission set it, and cannot be changed while the job runs"
        warning += f". To stop the job, {self._how_to_stop(old)}"
        return _as_own(kept), [warning] if field and not cluster_native.is_finished(self.kind, old) else []

    def check_new(self, item: Manifest) -> list[str]:
        """Returns warnings. It comes after every other webhook's changes."""
        if not labels_of(item).get(meta.QUEUE_LABEL):
            raise InvalidError(QUEUE_FIELD, "is required in this namespace")
        if not self.kind.is_suspended(item):
            raise InvalidError(self.kind.suspend_field, "a job must be suspended when it joins a queue")
        if agent_names := _agent_names(item):
            raise InvalidError("metadata", f"only an agent may set {', '.join(agent_names)}")
        if self.context.is_taken(cluster_native.name_of(item)):
            raise InvalidError("metadata.name", "conflict: a job that was submitted over HTTP has this name")
        _check_own(item)
        return self.check_content(item)

    def check_content(self, item: Manifest) -> list[str]:
        """What a new job says of itself. Returns warnings."""
        kueue_settings.check_created(item)
        self._check_honoured({"metadata": {}}, item)
        return self._check_content(item)

    def check_change(self, old: Manifest, new: Manifest) -> list[str]:
        was, now = (labels_of(each).get(meta.QUEUE_LABEL) for each in (old, new))
        if _agent_names(old) != _agent_names(new):
            raise InvalidError(
                "metadata", "only an agent may change the roadstead.dev marks of a running job"
            )
        if not was:
            if now and cluster_native.is_finished(self.kind, old):
                raise InvalidError(QUEUE_FIELD, _FINISHED)
            is_resumed = self.kind.is_suspended(old) and not self.kind.is_suspended(new)
            return self.check_new(new) if now or is_resumed else []
        if not now or group_name(old) != group_name(new):
            raise InvalidError(QUEUE_FIELD, "a job cannot leave its queue or its group; delete it instead")
        if self.kind.is_suspended(old) and not self.kind.is_suspended(new):
            raise InvalidError(
                self.kind.suspend_field, f"the job is in queue {was}, and starts when it is admitted"
            )
        if cluster_native.is_delegated(self.kind, old) != cluster_native.is_delegated(self.kind, new):
            raise InvalidError(
                field_path(list(self.kind.managed_by)), "cannot be changed; create the job anew"
            )
        _check_own(new)
        kueue_settings.check_edited(old, new)
        self._check_honoured(old, new)
        if cluster_native.is_finished(self.kind, old):
            self._check_finished(old, new)
        elif marks_of(old) or self.context.holds_quota(cluster_native.name_of(old)):
            self._check_admitted(old, new)
        elif self._is_readable(old):
            self._check_class_kept(old, new)
            return self._check_content(new)
        return []

    def check_orphaning(self, item: Manifest) -> None:
        """Refuses to orphan its children.

        An agent would remove orphaned pods, but an orphaned Job makes more.
        """
        has_children = self.kind.operator and not cluster_native.is_delegated(self.kind, item)
        if (
            has_children
            and meta.QUEUE_LABEL in labels_of(item)
            and not cluster_native.is_finished(self.kind, item)
        ):
            raise InvalidError("propagationPolicy", ORPHANS)

    def _has_workload(self, item: Manifest) -> bool:
        return self.context.has_workloads and not is_copy(item)

    def _how_to_stop(self, item: Manifest) -> str:
        return "set spec.active of its Workload to false" if self._has_workload(item) else "delete it"

    def _check_honoured(self, old: Manifest, new: Manifest) -> None:
        given = labels_of(new) | annotations_of(new)
        for name, field in () if self.context.has_workloads else edits.changed_settings(old, new):
            if name == kueue_settings.PREBUILT and kueue_settings.prebuilt_name(given, given):
                raise InvalidError(
                    field, "needs a hub, since a worker's own jobs have no Workloads; remove it"
                )
            if name in _NEEDS_MANAGER and name in given:
                problem = "has no effect on a job that is created straight on a worker"
                raise InvalidError(
                    field, f"{problem}; {_NEEDS_MANAGER[name]}, or submit the job to the manager"
                )

    def _check_content(self, item: Manifest) -> list[str]:
        without_bookkeeping(cluster_native.as_written(item))
        notes = []
        # What is missing may have been applied a moment ago, with the job.
        try:
            job = cluster_native.read_direct([item], self.context.registry)
        except MissingRuntimeError as error:
            return [f"it waits for {error.runtime}"]
        except MissingTemplateError as error:
            job = cluster_native.read_direct([item], self.context.registry.without_devices())
            notes = [f"it waits for {error.template}"]
        self.context.check_permissions(job)
        local_queue_of(job, self.context.catalog)
        return notes + job.footprint.notes

    def _is_readable(self, item: Manifest) -> bool:
        """Whether it was valid.

        Edits of an invalid job are let through, so that it can be mended or cleaned up.
        """
        try:
            self._check_content(item)
        except InvalidError:
            return False
        return True

    def _check_finished(self, old: Manifest, new: Manifest) -> None:
        for _, field in _fixed_settings_changed(old, new):
            raise InvalidError(field, _FINISHED)
        if self.kind.reruns_when_edited and edits.changed_field(old.get("spec"), new.get("spec")):
            raise InvalidError("spec", "an edit would run the job again outside its queue; create it anew")
        before, after = (without(each, self.kind.ttl).get("spec") for each in (old, new))
        if not cluster_native.is_terminating(old) and (field := edits.changed_field(before, after)):
            raise InvalidError(field, _FINISHED)

    def _check_admitted(self, old: Manifest, new: Manifest) -> None:
        advice = f"cannot be changed while the job is admitted; {self._how_to_stop(old)} first"
        for name, field in _fixed_settings_changed(old, new):
            if name != meta.PRIORITY_LABEL or not self._may_reprioritize(old):
                raise InvalidError(field, advice)
            self._check_class_kept(old, new)
            if self.context.catalog.get("WorkloadPriorityClass", wanted := labels_of(new)[name]) is None:
                raise InvalidError(field, f"WorkloadPriorityClass {quoted(wanted)} does not exist")
        before, after = (self.kind.clean(each) for each in (old, new))
        if not (field := edits.changed_field(before["spec"], after["spec"])):
            return
        if self._dimensions(before) != self._dimensions(after):
            raise InvalidError("spec", f"the number, size and placement of its pods {advice}")
        frozen = self.kind.frozen_while_admitted
        if frozen and edits.changed_field(dig(before, frozen), dig(after, frozen)):
            raise InvalidError(field_path(list(frozen)), advice)
        if not marks_of(old):  # It runs from a copy, which the edit would not reach.
            raise InvalidError(field, advice)
        if edits.run_labels_in(old["spec"]) != edits.run_labels_in(new["spec"]):
            raise InvalidError(field, "only an agent may change the roadstead.dev labels of its pods")

    def _may_reprioritize(self, item: Manifest) -> bool:
        """As in Kueue, an admitted job can change its class but not get one."""
        return self._has_workload(item) and _has_class(item) and not is_group_member(item)

    def _check_class_kept(self, old: Manifest, new: Manifest) -> None:
        if _has_class(old) and not _has_class(new):
            raise InvalidError(
                f"metadata.labels[{meta.PRIORITY_LABEL}]", "cannot be removed; name another class"
            )

    def _dimensions(self, job: Manifest) -> object:
        """The number, size and placement of its pods.

        Its annotations are left out, since admission outdates them.
        """
        job = without(job, ("metadata", "annotations"))
        try:  # An edit must not change which templates it names, whether or not they still exist.
            registry = self.context.registry.without_devices()
            footprint = measure(self.kind, without(job, ("spec", "nodeName")), registry)
        except InvalidError:
            return job["spec"]
        return footprint.container_sizes, () if self.kind.has_fixed_placement else footprint.pod_sets


def with_queue(item: Manifest, catalog: Catalog, *, has_default_queue: bool) -> Manifest:
    """A new object with the label of its tenant's queue or the default one, unless it has another."""
    if names_a_queue(item):
        return item
    tenant = screened_queue(labels_of(item), namespace := item["metadata"]["namespace"], catalog)
    if not (tenant or has_default_queue):
        problem = f"is required in namespace {namespace}, which has no LocalQueue called {DEFAULT_QUEUE}"
        raise no_queue(namespace, catalog, problem)
    labelled: Manifest = put(item, ("metadata", "labels", meta.QUEUE_LABEL), tenant or DEFAULT_QUEUE)
    return labelled


def _fixed_settings_changed(old: Manifest, new: Manifest) -> Iterator[tuple[str, str]]:
    """Any pod of a group may say at any time that the group gets no more tries."""
    ends_tries = annotations_of(new).get(RETRIABLE) == "false"
    return (each for each in edits.changed_settings(old, new) if not (ends_tries and each[0] == RETRIABLE))


def _has_class(item: Manifest) -> bool:
    return bool(labels_of(item).get(meta.PRIORITY_LABEL))


def _agent_names(item: Manifest) -> dict[str, str]:
    return marks_of(item) | {
        key: text for key, text in annotations_of(item).items() if key == cluster_native.POD_COUNT
    }


def _as_own(item: Manifest) -> Manifest:
    if controller_of(item) is None:
        return item
    noted: Manifest = put(item, ("metadata", "annotations", cluster_native.OWN_WORKLOAD), "true")
    return noted


def _check_own(item: Manifest) -> None:
    if item != _as_own(item):
        raise InvalidError("metadata.ownerReferences", "another webhook gave the job a controller; try again")
