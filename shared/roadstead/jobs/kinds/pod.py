"""Bare Pods, alone or in a group. A scheduling gate holds them, and only deleting stops them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import msgspec

from roadstead.api import meta
from roadstead.api.meta import GROUP_LABEL
from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.pod_objects import MAX_POD_SETS
from roadstead.api.resources import BY_KIND, PODS, Resource
from roadstead.api.schema import TypeName
from roadstead.errors import ConflictError, InvalidError, quoted
from roadstead.jobs.adapter import JobAdapter, JobStatus, PodSetTemplate, Runtimes, State, true_conditions
from roadstead.jobs.kinds.pod_status import next_pod_status
from roadstead.jobs.labels import MEMBER
from roadstead.jobs.members import Member, Members
from roadstead.jobs.paths import dig, put, without
from roadstead.jobs.pod_security import Field
from roadstead.jobs.pod_set import (
    TOPOLOGY_GATE,
    PodPatch,
    PodSet,
    PodTemplate,
    has_gate,
    patch_template,
    read_pod_set,
    read_size,
    with_gate,
)
from roadstead.jobs.pod_validation import check_pod
from roadstead.jobs.privileges import Privileges, read_privileges
from roadstead.jobs.remote_run import RemoteRun

ADMISSION_GATE = "kueue.x-k8s.io/admission"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
SERVING = "kueue.x-k8s.io/pod-group-serving"
RETRIABLE = "kueue.x-k8s.io/retriable-in-group"
# On the pods of a Deployment, StatefulSet or LeaderWorkerSet: that kind's name in `integrations.frameworks`.
PARENT = "kueue.x-k8s.io/pod-suspending-parent"
# On the first member of a group with fast admission: the template of the others, if they are unlike it.
OTHER_MEMBERS = "webhook.roadstead.dev/other-members"
MAX_MEMBERS = 1000

_GROUP = BY_KIND["PodGroup"]
_MEMBERS = ("spec", "pods")
_POD_SETS = ("spec", "podSets")
_SHARED_LABELS = (
    GROUP_LABEL,
    meta.QUEUE_LABEL,
    meta.TENANT_LABEL,
    meta.PRIORITY_LABEL,
    meta.MAX_RUN_TIME_LABEL,
)


class Pod(JobAdapter):
    """A pod that no controller replaces. It has no `suspend`, so it waits behind a scheduling gate."""

    resource = PODS
    framework = "pod"
    stop_mode = "delete"
    max_name_length = 253
    managed_by = ()
    has_fixed_placement = True
    has_kueue_finalizer = True
    typed: Mapping[str, TypeName] = {"": "Pod"}

    @property
    def cluster_resource(self) -> Resource:
        return PODS

    @property
    def suspend_field(self) -> str:
        return "spec.schedulingGates"

    def clean(self, job: Manifest) -> Manifest:
        convert(job["spec"].get("schedulingGates") or [], list[dict[str, str]], "spec.schedulingGates")
        return self.suspended(job | {"spec": with_gate(job["spec"], TOPOLOGY_GATE, False)}, False)

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        _check_schedulable(job, "")
        return [PodSetTemplate("main", 1, job, ())]

    def notes(self, job: Manifest) -> list[str]:
        pods = self.members(job)
        if dig(job, ("metadata", "annotations", PARENT)) or _any_says(pods, SERVING, "true"):
            return []
        if all(pod["spec"].get("restartPolicy") in ("Never", "OnFailure") for pod in pods):
            return []
        return [
            "a pod whose restartPolicy is Always, the default, never ends and holds quota until it is deleted"
        ]

    def pod_set_names(self, job: Manifest) -> list[str]:
        return ["main"]

    def is_switched_on(self, frameworks: Collection[str], annotations: Mapping[str, str]) -> bool:
        """As in Kueue, a service's pods need that service's kind to be on."""
        return annotations.get(PARENT, self.framework) in frameworks

    def suspended(self, job: Manifest, suspend: bool) -> Manifest:
        return job | {"spec": with_gate(job["spec"], ADMISSION_GATE, suspend)}

    def suspended_at_creation(self, job: Manifest) -> Manifest:
        """No gate can be added to a pod that exists, so each gets the topology gate in case it needs it."""
        return self.suspended(job | {"spec": with_gate(job.get("spec") or {}, TOPOLOGY_GATE, True)}, True)

    def is_suspended(self, job: Manifest) -> bool:
        return has_gate(job.get("spec") or {}, ADMISSION_GATE)

    def read_status(self, job: Manifest) -> JobStatus:
        if (phase := dig(job, ("status", "phase"))) == "Failed":
            return JobStatus("failed", f"Failed: pod {job['metadata']['name']}")
        if phase == "Succeeded":
            return JobStatus("succeeded")
        return JobStatus(active=phase == "Running", ready="Ready" in true_conditions(job))

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        return {"phase": "Pending" if state == "waiting" else state.title(), "message": message}

    def hub_status(self, job: Manifest, run: RemoteRun) -> Manifest | None:
        return next_pod_status(job.get("status") or {}, run)


class _GroupSpec(Partial, frozen=True):
    total_count: Annotated[int, msgspec.Meta(ge=1, le=MAX_MEMBERS)]
    pods: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]


class PodGroup(Pod):
    """Roadstead's own form for the members that have been submitted so far. No cluster ever sees it."""

    resource = _GROUP
    is_group = True
    typed = {"spec.pods.*": "Pod"}

    def clean(self, job: Manifest) -> Manifest:
        spec = convert(job["spec"], _GroupSpec, "spec")
        pods = [_clean_member(pod, job["metadata"]["namespace"]) for pod in spec.pods]
        if len({pod["metadata"]["name"] for pod in pods}) < len(pods):
            raise InvalidError("spec.pods", "two members have the same name")
        if len(pods) > spec.total_count:
            raise ConflictError(
                f"metadata.annotations[{GROUP_SIZE}]",
                f"conflict: the group has its {spec.total_count} already",
            )
        return with_pods(without(job, _POD_SETS), pods)

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        pod_sets: dict[str, PodSetTemplate] = {}
        for index, (pod, name) in enumerate(zip(self.members(job), self.pod_set_names(job), strict=True)):
            pod_sets.setdefault(name, PodSetTemplate(name, 0, pod, (*_MEMBERS, index))).count += 1
        absent = job["spec"]["totalCount"] - len(self.members(job))
        if absent > 0 and _any_says(self.members(job), FAST_ADMISSION, "true"):
            first = next(iter(pod_sets.values()))
            if len(pod_sets) == 1 and (others := _other_members(first.template)):
                first = pod_sets["others"] = PodSetTemplate("others", 0, others, first.path)
            first.count += absent
        return list(pod_sets.values())

    def check(self, job: Manifest) -> None:
        """Each member is checked, since a pod set's template is only its first pod."""
        for index, pod in enumerate(self.members(job)):
            field = f"spec.pods[{index}]."
            template = convert(pod, PodTemplate, field[:-1])
            check_pod(template, read_size(template.spec, f"{field}spec"), None, field)

    def pod_set_names(self, job: Manifest) -> list[str]:
        """For each member. Those that differ in nothing that scheduling looks at share a set."""
        if (given := dig(job, _POD_SETS)) is not None:
            return list(given)
        shapes: dict[bytes, str] = {}
        names = []
        for index, pod in enumerate(self.members(job)):
            field = f"spec.pods[{index}]."
            _check_schedulable(pod, field)
            template = convert(pod, PodTemplate, field[:-1])
            parts = read_size(template.spec, f"{field}spec"), read_pod_set("", 1, {}, template, field)
            shape = msgspec.json.encode(parts, order="deterministic")
            names.append(shapes.setdefault(shape, f"main-{len(shapes) + 1}" if shapes else "main"))
        if len(shapes) > MAX_POD_SETS:
            raise InvalidError(
                "spec", f"the pods of a group may have at most {MAX_POD_SETS} different shapes"
            )
        return names

    def privileges(self, job: Manifest) -> Privileges:
        """An error names a member by its name, since they are stored in another order than was written."""
        members = (Field(f"pods[{pod['metadata']['name']}]", pod) for pod in self.members(job))
        return read_privileges(job, specs=[each.get("spec") for each in members])

    def members(self, job: Manifest) -> list[Manifest]:
        return list(dig(job, _MEMBERS))

    def missing_members(self, job: Manifest) -> int:
        if _any_says(self.members(job), FAST_ADMISSION, "true"):
            return 0
        return int(job["spec"]["totalCount"]) - len(self.members(job))

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        pairs = zip(self.members(job), self.pod_set_names(job), strict=True)
        placed: Manifest = put(job, _MEMBERS, [patch_template(pod, patches[name]) for pod, name in pairs])
        return placed

    def suspended(self, job: Manifest, suspend: bool) -> Manifest:
        gated: Manifest = put(job, _MEMBERS, [Pod().suspended(pod, suspend) for pod in self.members(job)])
        return gated


def _check_schedulable(pod: Manifest, field: str) -> None:
    if dig(pod, ("spec", "nodeName")):
        raise InvalidError(f"{field}spec.nodeName", "a pod that names its node cannot wait; use nodeSelector")


def _clean_member(pod: Manifest, namespace: str) -> Manifest:
    metadata = meta.read_metadata(pod, namespace)
    meta.check_name(metadata.name, "metadata.name")
    meta.check_label_limits(metadata.labels, "metadata.labels")
    spec = convert(pod.get("spec") or {}, dict, "spec")
    return Pod().clean(
        {"apiVersion": "v1", "kind": "Pod", "metadata": msgspec.to_builtins(metadata), "spec": spec}
    )


def is_group_member(manifest: Manifest) -> bool:
    return manifest.get("kind") == "Pod" and bool(group_name(manifest))


def group_name(pod: Manifest) -> str:
    """An annotation has room for a longer name than a label."""
    given = (dig(pod, ("metadata", part, GROUP_LABEL)) for part in ("annotations", "labels"))
    return str(next(filter(None, given), ""))


def group_of(pod: Manifest) -> Manifest:
    """The group with this one member, whose metadata has been read."""
    metadata, field = pod["metadata"], f"metadata.annotations[{GROUP_SIZE}]"
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    for key in sorted(annotations.keys() & {FAST_ADMISSION, SERVING, RETRIABLE}):
        if annotations[key] not in ("true", "false"):
            raise InvalidError(f"metadata.annotations[{key}]", 'must be "true" or "false"')
    part = "annotations" if annotations.get(GROUP_LABEL) else "labels"
    meta.check_name(group_name(pod), f"metadata.{part}[{GROUP_LABEL}]")
    if (size := annotations.get(GROUP_SIZE)) is None:
        raise InvalidError(field, "is required on each pod of a group")
    if not (size.isascii() and size.isdigit() and len(size) < 10 and int(size)):
        raise InvalidError(field, f"{quoted(size)} is not a whole number above 0")
    if int(size) > MAX_MEMBERS:
        raise InvalidError(field, f"a group may have at most {MAX_MEMBERS} pods; use a Job for more")
    shared = {
        "name": group_name(pod),
        "namespace": metadata["namespace"],
        "labels": {key: labels[key] for key in _SHARED_LABELS if key in labels},
        "annotations": {
            key: text for key, text in annotations.items() if key.startswith(("roadstead.dev/", PARENT))
        },
    }
    head = {"apiVersion": _GROUP.api_version, "kind": _GROUP.kind, "metadata": shared}
    return head | {"spec": {"totalCount": int(size), "pods": [pod]}}


def joined(group: Manifest, more: Manifest) -> Manifest:
    """The group with the members of `more` too. A member that it has already must be the same."""
    if group["spec"]["totalCount"] != more["spec"]["totalCount"]:
        raise ConflictError(f"metadata.annotations[{GROUP_SIZE}]", "conflict: the group's other pods differ")
    for part in ("labels", "annotations"):
        ours, theirs = (each["metadata"].get(part, {}) for each in (group, more))
        for key in ours | theirs:
            if ours.get(key) != theirs.get(key):
                raise ConflictError(f"metadata.{part}[{key}]", "conflict: the group's other pods differ")
    members = {pod["metadata"]["name"]: pod for pod in dig(group, _MEMBERS)}
    for pod in dig(more, _MEMBERS):
        if members.setdefault(pod["metadata"]["name"], pod) != pod:
            raise ConflictError("metadata.name", "conflict: the group has a different pod of this name")
    whole: Manifest = put(group, _MEMBERS, list(members.values()))
    return whole


def with_pods(group: Manifest, pods: Sequence[Manifest]) -> Manifest:
    whole: Manifest = put(group, _MEMBERS, sorted(pods, key=lambda pod: pod["metadata"]["name"]))
    return whole


def _any_says(pods: Sequence[Manifest], annotation: str, value: str) -> bool:
    return any(dig(pod, ("metadata", "annotations", annotation)) == value for pod in pods)


def _other_members(pod: Manifest) -> Manifest | None:
    text = dig(pod, ("metadata", "annotations", OTHER_MEMBERS))
    try:
        return msgspec.json.decode(text, type=dict) if text else None
    except (msgspec.DecodeError, RecursionError):
        raise InvalidError(f"metadata.annotations[{OTHER_MEMBERS}]", "is not a pod template") from None


def first_members(
    kind: JobAdapter, job: Manifest, pod_sets: Sequence[PodSet], uids: Mapping[str, str]
) -> Members:
    """Of a Pod, or of a group that may start. `uids` are by name, for pods that a cluster has.

    No controller replaces the pods that come over HTTP, so by default such a group does not wait for that.
    """
    pods = kind.members(job)
    names = [pod["metadata"]["name"] for pod in pods]
    members = Members(
        {each.name: each.count for each in pod_sets},
        {
            name: Member(name, pod_set, uids.get(name, ""))
            for name, pod_set in zip(names, kind.pod_set_names(job), strict=True)
        },
    )
    if not kind.is_group:
        return members
    is_fast = _any_says(pods, FAST_ADMISSION, "true")
    members = msgspec.structs.replace(
        members,
        is_serving=_any_says(pods, SERVING, "true"),
        is_fast=is_fast,
        is_retriable=bool(uids) or is_fast or _any_says(pods, RETRIABLE, "true"),
    )
    return with_retriability(members, pods)


def with_retriability(members: Members, pods: Sequence[Manifest]) -> Members:
    """One pod is enough to say that the group gets no more tries, and that cannot be taken back."""
    is_last = members.is_retriable and _any_says(pods, RETRIABLE, "false")
    return msgspec.structs.replace(members, is_retriable=False) if is_last else members


def with_members_to_run(group: Manifest, members: Members) -> Manifest:
    """What an agent creates of a group: the pods that have not ended, each with its id and its pod set."""
    by_name = {pod["metadata"]["name"]: pod for pod in dig(group, _MEMBERS)}
    to_run = [(key, each) for key, each in members.to_run.items() if each.name in by_name]
    pods = [put(by_name[each.name], ("metadata", "annotations", MEMBER), key) for key, each in to_run]
    chosen: Manifest = put(put(group, _MEMBERS, pods), _POD_SETS, [each.pod_set for _, each in to_run])
    return chosen
