"""Reads a job that Kueue has admitted as one of Roadstead's own that has its quota already."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roadstead.admission.types import Admission, PodSetAdmission
from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_groups, cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.kinds.pod import GROUP_SIZE, first_members, with_retriability
from roadstead.jobs.labels import annotations_of
from roadstead.jobs.members import Member, Members
from roadstead.jobs.paths import put, without
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.serving_pods import group_parent
from roadstead.jobs.submission import Submission, with_labels
from roadstead.migration import kueue_workload
from roadstead.migration.as_written import pod_set_named, written_job, written_template
from roadstead.migration.kueue_workload import ROLE


class RunningJob(NamedTuple):
    """A job, or a pod group, with the quota that Kueue has given it."""

    job: Submission
    """As its owner wrote it. A group's manifest has only one pod of each pod set."""
    admission: Admission
    kueues_names: tuple[str, ...]
    """What Kueue calls each pod set."""
    written: dict[str, Manifest]
    """By UID, its objects without what Kueue put into them."""
    members: Members | None = None


def has_started(kind: JobAdapter, items: Sequence[Manifest], workload: Manifest) -> bool:
    """Whether it may have pods on the quota of this Workload. If not, it can simply be queued again."""
    going = [
        each
        for each in items
        if not (cluster_native.is_terminating(each) or cluster_native.is_finished(kind, each))
    ]
    if not (going and kueue_workload.is_admitted(workload)):
        return False
    if kueue_workload.worker_of(workload):
        return True
    if kind.is_group:  # The pods that have ended hold places too, so the others alone are no group.
        going = [each for each in items if not cluster_native.is_terminating(each)]
    return not (all(map(kind.is_suspended, going)) or cluster_native.is_delegated(kind, going[0]))


def not_adopted(error: InvalidError) -> str:
    advice = "Delete its Workload to have it stopped and queued"
    return f"Kueue admitted it, and it runs outside all quota since it cannot be adopted: {error}. {advice}"


def read_running(
    kind: JobAdapter,
    items: Sequence[Manifest],
    workload: Manifest,
    catalog: Catalog,
    registry: JobRegistry,
    now: float,
) -> RunningJob:
    """Raises `InvalidError` if it cannot be taken over."""
    admission = kueue_workload.read_admission(workload, catalog, now)
    is_dispatched = bool(kueue_workload.worker_of(workload))
    if kind.is_group:
        if is_dispatched and group_parent(items[0]):
            raise InvalidError("", "MultiKueue has sent the whole of its service to a worker")
        return _read_group(items, workload, admission, registry)
    (item,) = items
    if kind.stop_mode == "delete":
        given = _in_order(["main"], admission)
        item = item if is_dispatched else written_template(item, workload, given[0])
    else:
        given = _in_order([each.name for each in kind.pod_set_templates(item, registry)], admission)
        # Nothing could undo the edit of a job that only stands for its copy.
        item = item if is_dispatched else written_job(kind, item, workload, given, registry)
    job = cluster_native.read_direct([_unbound(item)], registry)
    pod_sets = (replace(each, name=ours.name) for each, ours in zip(given, job.pod_sets, strict=True))
    return RunningJob(
        job,
        replace(admission, pod_sets=tuple(pod_sets)),
        tuple(each.name for each in given),
        {item["metadata"]["uid"]: item},
        cluster_groups.members_of(job, [item]),
    )


def _in_order(names: list[str], admission: Admission) -> list[PodSetAdmission]:
    by_name = {each.name: each for each in admission.pod_sets}
    if len(names) != len(admission.pod_sets):
        raise InvalidError("", f"it has {len(names)} pod sets, and Kueue has counted {len(by_name)}")
    if by_name.keys() == set(map(str.lower, names)):
        return [by_name[name.lower()] for name in names]
    return list(admission.pod_sets)


def _unbound(item: Manifest) -> Manifest:
    return without(item, ("spec", "nodeName")) if item["kind"] == "Pod" else item


def _read_group(
    pods: Sequence[Manifest], workload: Manifest, admission: Admission, registry: JobRegistry
) -> RunningJob:
    """Kueue's Workload says how many places there are, since a pod may be missing or wait to replace one."""
    roles, is_dispatched = (
        {each.name: each for each in admission.pod_sets},
        kueue_workload.worker_of(workload),
    )
    pods = cluster_groups.by_age([pod for pod in pods if not cluster_native.is_terminating(pod)])
    written = {
        pod["metadata"]["uid"]: pod
        if is_dispatched
        else written_template(pod, workload, roles[_role_of(pod)])
        for pod in pods
        if _role_of(pod) in roles
    }
    if not written:
        raise InvalidError(f"metadata.annotations[{ROLE}]", "none of its pods is in Kueue's Workload")
    samples = {role: _sample(role, list(written.values()), workload, len(roles)) for role in roles}
    job = cluster_native.read_direct(list(samples.values()), registry)
    first = first_members(job.adapter, with_labels(job.manifest, {}), job.pod_sets, dict.fromkeys(roles, ""))
    ours = {role: first.by_id[pod["metadata"]["name"]].pod_set for role, pod in samples.items()}
    given = [
        _together(each.name, [roles[it] for it in roles if ours[it] == each.name]) for each in job.pod_sets
    ]
    counts = Counter[str]()
    for role, name in ours.items():
        counts[name] += pod_set_named(workload, role).get("count", 1)
    pod_sets = tuple(replace(each, count=counts[each.name]) for each in job.pod_sets)
    started = [pod for pod in written.values() if is_dispatched or not job.adapter.is_suspended(pod)]
    members = replace(first, counts=dict(counts), by_id=_members(started, ours, counts))
    return RunningJob(
        dataclasses.replace(job, footprint=dataclasses.replace(job.footprint, pod_sets=pod_sets)),
        replace(admission, pod_sets=tuple(given)),
        tuple(next(role for role in roles if ours[role] == each.name) for each in pod_sets),
        written,
        with_retriability(members, pods),
    )


def _role_of(pod: Manifest) -> str:
    return annotations_of(pod).get(ROLE, "")


def _sample(role: str, pods: list[Manifest], workload: Manifest, size: int) -> Manifest:
    """One pod that stands for a pod set, in a group of one for each."""
    pod = next((each for each in pods if _role_of(each) == role), None)
    if pod is None:
        metadata = pods[0]["metadata"] | {"name": f"absent-{role}", "managedFields": None}
        pod = pods[0] | {"metadata": metadata, "spec": pod_set_named(workload, role)["template"]["spec"]}
    sample: Manifest = put(_unbound(pod), ("metadata", "annotations", GROUP_SIZE), str(size))
    return sample


def _together(name: str, parts: list[PodSetAdmission]) -> PodSetAdmission:
    """Kueue tells pods apart by more of their fields."""
    usage = {resource: sum(each.usage.get(resource, 0) for each in parts) for resource in parts[0].usage}
    return replace(parts[0], name=name, count=sum(each.count for each in parts), usage=usage)


def _members(pods: list[Manifest], pod_sets: dict[str, str], counts: Counter[str]) -> dict[str, Member]:
    """A failed pod is a member until another has taken its place."""
    members, room = {}, Counter(counts)
    for pod in sorted(pods, key=lambda pod: cluster_groups.ending_of(pod) == "Failed"):
        name, pod_set, ending = (
            pod["metadata"]["name"],
            pod_sets[_role_of(pod)],
            cluster_groups.ending_of(pod),
        )
        if room[pod_set] > 0:
            room[pod_set] -= 1
            members[name] = Member(name, pod_set, pod["metadata"]["uid"], ending)
    return members
