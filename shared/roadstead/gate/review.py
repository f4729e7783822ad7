"""What a job that is created or changed on a cluster is made into, or why it is refused."""

from dataclasses import dataclass
from typing import Protocol

from roadstead.api import meta
from roadstead.api.catalog import Catalog
from roadstead.api.documents import Manifest
from roadstead.api.yaml_reader import field_path
from roadstead.errors import InvalidError
from roadstead.jobs import direct
from roadstead.jobs.environment import Environment
from roadstead.jobs.footprint import measure
from roadstead.jobs.kind import JobKind, progress_or_none
from roadstead.jobs.marks import labels_of, marks_of, unmarked
from roadstead.jobs.paths import put, without
from roadstead.jobs.pod import Pod
from roadstead.jobs.pods import TOPOLOGY_GATE, with_gate
from roadstead.jobs.submission import DEFAULT_QUEUE, local_queue_of
from roadstead.jobs.tenancy import named_queue, no_queue
from roadstead.jobs.train import MissingRuntimeError

_QUEUE_FIELD = f"metadata.labels[{meta.QUEUE_LABEL}]"


class Keeper(Protocol):
    """What the service behind the webhook knows. `name` is a workload's key."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def environment(self) -> Environment: ...

    def sends_away(self, namespace: str, queue: str) -> bool:
        """A job of this LocalQueue will never run in this cluster."""

    def holds_quota(self, name: str) -> bool: ...

    def is_taken(self, name: str) -> bool:
        """By a job that did not come from this cluster."""


@dataclass(frozen=True)
class Review:
    keeper: Keeper
    kind: JobKind
    ancestor: Manifest | None = None
    """The queued job that the object belongs to, through any chain of owners."""

    def held(self, item: Manifest, *, has_default_queue: bool) -> Manifest:
        """A new job, made to wait."""
        if self.ancestor is not None:
            return item
        item, namespace = unmarked(item), item["metadata"]["namespace"]
        if not labels_of(item).get(meta.QUEUE_LABEL):
            tenant = named_queue(labels_of(item), namespace, self.keeper.catalog)
            if not (tenant or has_default_queue):
                problem = (
                    f"is required in namespace {namespace}, which has no LocalQueue called {DEFAULT_QUEUE}"
                )
                raise no_queue(namespace, self.keeper.catalog, problem)
            item = put(item, ("metadata", "labels", meta.QUEUE_LABEL), tenant or DEFAULT_QUEUE)
        queue = labels_of(item)[meta.QUEUE_LABEL]
        if direct.may_delegate(self.kind, item) and self.keeper.sends_away(namespace, queue):
            item = put(item, self.kind.managed_by, direct.MANAGED_BY)
        if isinstance(self.kind, Pod):  # No gate can be added later, when it is known to be needed.
            item = item | {"spec": with_gate(item.get("spec") or {}, TOPOLOGY_GATE, True)}
        return self.kind.suspended(item, True)

    def check_new(self, item: Manifest) -> list[str]:
        """Returns warnings. It comes after every other webhook's changes."""
        if self.ancestor is not None:
            self._check_child(item, self.ancestor)
            return []
        if not labels_of(item).get(meta.QUEUE_LABEL):
            raise InvalidError(_QUEUE_FIELD, "is required in this namespace")
        if not self.kind.is_suspended(item):
            raise InvalidError(self._suspend_field, "a job must be suspended when it joins a queue")
        if marks := marks_of(item):
            raise InvalidError("metadata", f"only an agent may set {', '.join(marks)}")
        if self.keeper.is_taken(direct.name_of(item)):
            raise InvalidError("metadata.name", "conflict: a job that was submitted over HTTP has this name")
        return self._check_content(item)

    def check_change(self, old: Manifest, new: Manifest) -> list[str]:
        if self.ancestor is not None:
            return []
        was, now = (labels_of(each).get(meta.QUEUE_LABEL) for each in (old, new))
        if marks_of(old) != marks_of(new):
            raise InvalidError(
                "metadata", "only an agent may change the roadstead.dev marks of a running job"
            )
        if not was:
            return self.check_new(new) if now and not direct.is_finished(self.kind, old) else []
        if not now or labels_of(old).get(meta.GROUP_LABEL) != labels_of(new).get(meta.GROUP_LABEL):
            raise InvalidError(_QUEUE_FIELD, "a job cannot leave its queue or its group; delete it instead")
        if self.kind.is_suspended(old) and not self.kind.is_suspended(new):
            raise InvalidError(
                self._suspend_field, f"the job is in queue {was}, and starts when it is admitted"
            )
        if direct.is_finished(self.kind, old):
            self._check_finished(old, new)
        elif marks_of(old) or self.keeper.holds_quota(direct.name_of(old)):
            return self._check_admitted(old, new)
        elif self._is_readable(old):
            return self._check_content(new)
        return []

    @property
    def _suspend_field(self) -> str:
        return "spec.schedulingGates" if isinstance(self.kind, Pod) else field_path(list(self.kind.suspend))

    def _check_child(self, item: Manifest, ancestor: Manifest) -> None:
        kind = self.keeper.environment.kinds[ancestor["kind"]]
        progress = progress_or_none(kind, ancestor)
        if kind.is_suspended(ancestor) and not (
            self.kind.is_suspended(item) or (progress and progress.active)
        ):
            owner = f"{ancestor['kind']} {ancestor['metadata']['name']}"
            raise InvalidError("metadata.ownerReferences", f"it belongs to {owner}, which waits in its queue")

    def _check_content(self, item: Manifest) -> list[str]:
        try:
            job = direct.read_direct([item], self.keeper.environment)
        except MissingRuntimeError as error:  # It may have been applied a moment ago, with the job.
            return [f"it waits for {error.runtime}"]
        local_queue_of(job, self.keeper.catalog)
        return job.footprint.notes

    def _is_readable(self, item: Manifest) -> bool:
        """One that never was must not be kept from its controller, or from being put right."""
        try:
            self._check_content(item)
        except InvalidError:
            return False
        return True

    def _check_finished(self, old: Manifest, new: Manifest) -> None:
        before, after = (without(self.kind.clean(each), self.kind.ttl)["spec"] for each in (old, new))
        if self.kind.reruns_when_edited and before != after:
            raise InvalidError("spec", "an edit would run the job again outside its queue; create it anew")

    def _check_admitted(self, old: Manifest, new: Manifest) -> list[str]:
        advice = "cannot be changed while the job is admitted; set spec.active of its Workload to false first"
        if labels_of(old)[meta.QUEUE_LABEL] != labels_of(new)[meta.QUEUE_LABEL]:
            raise InvalidError(_QUEUE_FIELD, advice)
        before, after = (self.kind.clean(each) for each in (old, new))
        if before["spec"] == after["spec"]:
            return []
        if self._dimensions(before) != self._dimensions(after):
            raise InvalidError("spec", f"the number, size and placement of its pods {advice}")
        return [] if marks_of(old) else ["the job is admitted, so the change does not reach this attempt"]

    def _dimensions(self, job: Manifest) -> object:
        """As it stands, with what admission did to it. Its annotations no longer describe that."""
        is_pod, job = isinstance(self.kind, Pod), without(job, ("metadata", "annotations"))
        try:
            footprint = measure(self.kind, without(job, ("spec", "nodeName")), self.keeper.environment)
        except InvalidError:
            return job["spec"]
        return footprint.sketch, () if is_pod else footprint.pod_sets  # Kubernetes keeps a pod where it is.
