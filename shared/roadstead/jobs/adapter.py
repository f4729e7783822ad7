"""The interface of a job kind, and what most kinds do alike."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.pod_objects import RuntimeSpec
from roadstead.api.resources import Resource
from roadstead.api.schema import TypeName
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.paths import Path, dig, put, without
from roadstead.jobs.pod_set import PodPatch, patch_template
from roadstead.jobs.privileges import Privileges, read_privileges
from roadstead.jobs.references import Mention
from roadstead.jobs.remote_run import RemoteRun
from roadstead.jobs.requests import Amounts

State = Literal["waiting", "succeeded", "failed"]


class JobStatus(msgspec.Struct, frozen=True):
    """What a job's status says."""

    result: Literal["succeeded", "failed"] | None = None
    message: str = ""
    active: bool = False
    """It may have pods. With a result, this means that its operator replaces pods until it is suspended."""
    ready: bool = False
    pods_still_needed: dict[str, int] = {}
    """Pod sets that will never again need all their pods, with how many they do need."""
    ready_with_pods: int = 0
    """If its status may leave pods out: with this many running, it is ready whatever `ready` says."""


class OperatorVersion(NamedTuple):
    """A version of an operator, and a field that its CRD has had since then, by which to tell."""

    number: str
    field: str
    """A dotted path. `*` stands for every item."""


@dataclass(slots=True)
class PodSetTemplate:
    """A group of like pods, before it is measured."""

    name: str
    count: int
    template: Any
    """The pods as they will be created, with what the operator adds."""
    path: Path
    """Where the template is in the job, or what comes closest."""
    min_count: int = 0
    floor: Amounts = field(default_factory=dict)
    """The requests of an init container that the operator adds."""
    scaling: tuple[str, str] | None = None
    """If the count is not stated, or may change: the field, and what would fix it."""
    unstated: dict[str, str] | None = None
    """By resource, the field that would state its request, where that is not a container's own."""
    origin: str = ""
    """The object that has the template, if that is not the job."""
    sources: dict[str, str] = field(default_factory=dict)
    """For parts of the template that the job has elsewhere, such as `spec.containers[1]`: the job's field."""

    def source_of(self, field: str) -> str:
        """Where the job has this field of the template."""
        for part, source in self.sources.items():
            if f"{field}.".startswith(f"{part}."):
                return source + field.removeprefix(part)
        return self.field + field

    @property
    def field(self) -> str:
        """To go in front of the template's own fields."""
        prefix = _prefix(self.path)
        return f"{self.origin}: {prefix}" if self.origin else prefix


@lru_cache(maxsize=256)
def _prefix(path: Path) -> str:
    return f"{field_path(list(path))}." if path else ""


class Runtimes(Protocol):
    """Finds the training runtime in which a TrainJob's pods are described."""

    def runtime(self, kind: str, namespace: str, name: str) -> RuntimeSpec | None: ...


class JobAdapter:
    """All that Roadstead knows about one kind of job: its pods, how to suspend it, and how to read its
    status.

    A new kind subclasses this. Paths start at the top of the manifest. No method changes its arguments.
    """

    resource: Resource
    framework: str
    """Its name in Kueue's `integrations.frameworks`."""
    stop_mode: Literal["suspend", "delete"] = "suspend"
    """How a running job is stopped. One that has to be deleted, as a bare pod does, cannot wait again."""
    is_group = False
    """One job is several objects on a cluster, which `members` lists."""
    queues_pods = False
    """Where its owner creates it in a cluster, its pods are queued and it is not. Over HTTP it is a job."""
    suspend: Path = ("spec", "suspend")
    newer_suspend: Path = ()
    """A second such field, which only later versions of its CRD have."""
    managed_by: Path = ("spec", "managedBy")
    """Empty if its controller cannot be told to leave a job alone."""
    default_managed_by = ""
    """What its CRD fills in there before any webhook is called."""
    ttl: Path = ()
    """The field that makes its controller delete it once it has finished."""
    priority_class: Path = ()
    """A field that overrides its pods' own PriorityClass."""
    essential: tuple[Path, ...] = ()
    """Beside `suspend`, the fields without which a cluster's version of the kind cannot be queued."""
    typed: Mapping[str, TypeName] = {}
    """The parts that have one of Kubernetes' own types, by their dotted paths. `*` stands for every item."""
    operator = ""
    """What a cluster must run for it, if that is not part of Kubernetes."""
    least_version: OperatorVersion | None = None
    """The oldest that can run a worker's copy, where `suspend` and `essential` do not show it."""
    least_direct_version: OperatorVersion | None = None
    """The oldest for a job that its owner creates in the cluster, if that needs a later one."""
    start_time_freezes_pods = False
    """The API server refuses an edit of its pod template for as long as its status has a `startTime`."""
    reruns_when_edited = False
    """Its operator runs a finished job again when the spec changes."""
    has_fixed_placement = False
    """Kubernetes itself refuses an edit that would move its pods, so the webhook need not."""
    has_kueue_finalizer = False
    """Kueue puts a finalizer on it, which nothing else removes once Kueue has been uninstalled."""
    has_editable_children = False
    """Its pods come from objects, such as a Deployment, that can be scaled with no edit of the job."""
    has_autoscaler = False
    """One of its own pods may scale it, even where it is the child of another job."""
    frozen_while_admitted: Path = ()
    """A part of its spec of which any edit would add pods."""
    pod_owner_label = ""
    """The label that names the job on a pod which is created without an owner reference."""
    pod_sets_made_by_pod: tuple[str, ...] = ()
    """Those whose pods are made by another pod of the job, and not by a controller."""
    pod_index_label = ""
    """The label by which its controller numbers the pods of a set, if Kueue is to be told of one."""
    outlives_workers = False
    """It goes on with the workers that it has, so the lack of one is no reason to restart it elsewhere."""
    max_name_length = 63
    """For most kinds the name becomes a label on the pods."""
    name_is_hostname = False
    """Its operator names a Service after it, so the name must start with a letter and have no dots."""
    size_depends_on_name = True
    """If not, jobs that differ only in their names and labels are measured once for all."""
    restart_effect = "the pods are deleted, and the job runs again from the beginning"
    """What a preemption does to it, for `describe`."""

    results = ("Complete", "Failed")
    """The conditions that say that it has succeeded, and that it has failed."""

    @property
    def cluster_resource(self) -> Resource:
        """What a cluster knows it as."""
        return self.resource

    @property
    def suspend_field(self) -> str:
        """The field that holds it back, as a message names it."""
        return field_path(list(self.suspend))

    def typed_parts(self, job: Manifest) -> Iterable[tuple[Path, Mapping[str, TypeName]]]:
        """`typed`, for the job and for each whole object in it. The job has not been validated yet."""
        return [((), self.typed)]

    def is_switched_on(self, frameworks: Collection[str], annotations: Mapping[str, str]) -> bool:
        """For a job that has these annotations, by the Configuration's `integrations.frameworks`."""
        return not self.framework or self.framework in frameworks

    def members(self, job: Manifest) -> list[Manifest]:
        """The objects that stand for it on a cluster."""
        return [job]

    def missing_members(self, job: Manifest) -> int:
        """How many objects of a group have not been submitted yet."""
        return 0

    def pod_set_names(self, job: Manifest) -> list[str]:
        """Where the members are themselves pods: the pod set of each."""
        return []

    def defaulted(self, job: Manifest) -> Manifest:
        """A job that came over HTTP, with those of an API server's defaults that decide how it is queued."""
        return job

    def clean(self, job: Manifest) -> Manifest:
        """The job without what a cluster or a queue put into its spec."""
        job = without(without(job, self.suspend), self.managed_by)
        for depth in range(len(self.suspend) - 1, 1, -1):  # What is there only to hold `suspend`.
            path = self.suspend[:depth]
            if not convert(dig(job, path) or {}, dict, field_path(list(path))):
                job = without(job, path)
        return job

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        """Validates the job too."""
        raise NotImplementedError

    def check_name(self, job: Manifest) -> None:
        """Refuses a valid name from which its API server or its operator cannot make the names they need."""
        if self.name_is_hostname:
            check_hostname(job["metadata"]["name"], "")

    def check(self, job: Manifest) -> None:
        """Refuses a job that could be larger than its pod sets say.

        It is not called again for a stored job.
        """

    def check_submitted(self, job: Manifest, runtimes: Runtimes) -> None:
        """Refuses a measured job that came over HTTP, and so has been seen by no API server."""

    def sizing_spec(self, job: Manifest) -> Manifest:
        """If its pod sets depend on a cluster's objects: the least of the spec from which to measure them."""
        return {}

    def notes(self, job: Manifest) -> list[str]:
        """What its owner may not expect of a valid job."""
        return []

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        """The objects that its pods need, and that their templates do not show."""
        return ()

    def privileges(self, job: Manifest) -> Privileges:
        """The fields of a valid job, with its labels, that Pod Security and its owner's role limit."""
        return read_privileges(job)

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        """The job with the node selectors, tolerations and labels that admission gave each pod set."""
        for pod_set in self.pod_set_templates(job, runtimes):
            job = put(job, pod_set.path, patch_template(dig(job, pod_set.path), patches[pod_set.name]))
        return job

    def place_existing(
        self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes, at: str
    ) -> Manifest:
        """`place`, for an object that a cluster has stored already. `at` is the time of the edit."""
        return self.place(job, patches, runtimes)

    def unscaled(self, job: Manifest) -> Manifest:
        """The job without the fields that its autoscaler writes."""
        return job

    def may_own(self, job: Manifest, child: Manifest) -> bool:
        """Whether its controller could have made an object that names it as the owner."""
        return True

    def abandoned_jobs(self, job: Manifest) -> list[str]:
        """The batch Jobs of its own that its operator may leave running once it has a result."""
        return []

    def abandoned_objects(self, job: Manifest) -> list[tuple[Resource, str]]:
        """By resource and name, the objects of its own that replace its pods even once it has a result.

        They are deleted, and take their pods with them.
        """
        return []

    def suspended(self, job: Manifest, suspend: bool) -> Manifest:
        """Given an empty job, this makes a merge patch."""
        changed: Manifest = put(job, self.suspend, suspend)
        return changed

    def suspended_at_creation(self, job: Manifest) -> Manifest:
        """`suspended`, for the webhook, which has the only chance to set what cannot be changed later."""
        return self.suspended(job, True)

    def held_copy(self, job: Manifest) -> Manifest:
        """A worker's copy as an agent creates it, which has no pods until it is started."""
        return self.suspended(job, True)

    def starting(self, patch: Manifest, job: Manifest) -> Manifest:
        """A merge patch, with what starts this held job. Only the job's metadata need be given."""
        return self.suspended(patch, False)

    def stopping(self, patch: Manifest, job: Manifest) -> Manifest:
        """A merge patch, with what makes the operator take down the pods of this running job."""
        return self.suspended(patch, True)

    def is_suspended(self, job: Manifest) -> bool:
        return bool(dig(job, self.suspend))

    def read_status(self, job: Manifest) -> JobStatus:
        """Reads the status of the object on a cluster."""
        raise NotImplementedError

    def pods_left_in_runtime(self, job: Manifest, runtimes: Runtimes) -> dict[str, int]:
        """`pods_still_needed`, where only the job's runtime shows how many pods its status stands for."""
        return {}

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        """A status of this kind's own form that says `state`, for when no worker has reported one."""
        kind = {"waiting": "Suspended", "succeeded": self.results[0], "failed": self.results[1]}[state]
        return {"conditions": [new_condition(kind, True, kind, message, at)]}

    def hub_status(self, job: Manifest, run: RemoteRun) -> Manifest | None:
        """The status that the hub's object should have while it runs elsewhere. None to leave it as it is."""
        if run.result is None and run.granted_at is None:
            if not (job.get("status") or run.is_delegated):
                return None  # If the hub has an operator for it, its first write will show that.
            return self.status_saying("waiting", "Queued", run.waiting_since)
        reported = job_status_or_none(self, job | {"status": run.status})
        shows_result = reported is not None and reported.result is not None
        if (result := run.result) is None:
            # A result that the manager has not recorded may be overtaken by an eviction, so it is held back.
            return run.status if run.status and not shows_result else None
        if shows_result:
            return run.status
        return run.status | self.status_saying(result.outcome, result.message, result.at)


def job_status_or_none(kind: JobAdapter, job: Manifest) -> JobStatus | None:
    """None if it cannot be read. A CRD may let any status through."""
    try:
        return kind.read_status(job)
    except (InvalidError, LookupError, TypeError, AttributeError):
        return None


def check_hostname(name: str, of: str, *, starts_with_letter: bool = True, limit: int = 63) -> None:
    """`name` is made from a job's name, and is that of its `of`. Without an `of` it is the job's own."""
    if len(name) > limit or "." in name or (starts_with_letter and not name[0].isalpha()):
        subject = f"{of} would be called {quoted(name, 100)}, which" if of else quoted(name, 100)
        rule = (
            f"{'start with a letter, ' * starts_with_letter}have no dots and have at most {limit} characters"
        )
        raise InvalidError("metadata.name", f"{subject} must {rule}")


def template_at(job: Manifest, name: str, count: int, path: Path) -> PodSetTemplate:
    return PodSetTemplate(name, count, dig(job, path) or {}, path)


def new_condition(kind: str, holds: bool, reason: str, message: str, at: str) -> Manifest:
    return {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": at,
    }


def conditions_in(status: object) -> list[Manifest]:
    """Those that are well formed. A CRD may let any status through."""
    found = dig(status, ("conditions",))
    return [
        each
        for each in (found if isinstance(found, list) else ())
        if isinstance(dig(each, ("type",)), str) and isinstance(each.get("status"), str)
    ]


def true_conditions(job: Manifest) -> dict[str, Manifest]:
    return {each["type"]: each for each in conditions_in(job.get("status")) if each["status"] == "True"}


def result_by_condition(job: Manifest, succeeded: str, failed: str) -> JobStatus | None:
    for kind, condition in true_conditions(job).items():
        if kind in (succeeded, failed):
            message = str(condition.get("message") or condition.get("reason") or "")
            return JobStatus("succeeded" if kind == succeeded else "failed", message)
    return None


def any_active(statuses: Iterable[Manifest | None]) -> bool:
    return any((each or {}).get("active") for each in statuses)
