"""Adds pods to a pod group that was submitted over HTTP and may have started, and takes them out of it."""

import hashlib

import msgspec
from msgspec.structs import replace

from roadstead.api.meta import encode_manifest
from roadstead.errors import ConflictError, InvalidError
from roadstead.jobs.kinds.pod import PodGroup, joined, with_pods, with_retriability
from roadstead.jobs.paths import without
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission, read_job, with_labels
from roadstead.protocol.records import WorkloadRecord
from roadstead_intake.store.ids import IdSource
from roadstead_intake.store.workload_state import WorkloadState


def digests_of(job: Submission) -> dict[str, str]:
    """By name, so that a member which is applied again is known for the same."""
    pods = job.adapter.members(msgspec.json.decode(job.manifest)) if job.adapter.is_group else ()
    return {pod["metadata"]["name"]: _digest(msgspec.json.encode(pod)) for pod in pods}


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def with_new_members(
    state: WorkloadState, job: Submission, registry: JobRegistry, ids: IdSource
) -> WorkloadRecord:
    """Each new pod takes a free place, or that of one that has ended. `state` must have its manifest."""
    stored, kind = state.workload, PodGroup()
    members = stored.after(state.last_attempt).group
    if members is None or state.result is not None:
        fact = "has finished" if state.result else "has all its members"
        raise ConflictError(
            "metadata.name", f"conflict: pod group {stored.name} {fact}, and this is not one of them"
        )
    group, more = with_labels(stored.manifest, stored.labels), with_labels(job.manifest, job.metadata.labels)
    digests = digests_of(job)
    new = [
        pod
        for pod in kind.members(more)
        if stored.members.get(pod["metadata"]["name"]) != digests[pod["metadata"]["name"]]
    ]
    group = with_pods(
        group, [pod for pod in kind.members(group) if pod["metadata"]["name"] in stored.members]
    )
    group = joined(group, with_pods(more, new))
    for pod in new:
        own, name = read_job(with_pods(more, [pod]), registry=registry).pod_sets[0], pod["metadata"]["name"]
        try:
            members = members.joined_by(ids.uid(), name, "", own, stored.pod_sets)
        except InvalidError as error:
            raise ConflictError(
                "metadata.name", f"conflict: pod {name} cannot join {stored.name}: {error.problem}"
            ) from None
    names = {each.name for each in members.by_id.values()}
    group = with_pods(group, [pod for pod in kind.members(group) if pod["metadata"]["name"] in names])
    manifest = encode_manifest(without(group, ("metadata", "labels")))
    return replace(
        stored,
        group=replace(with_retriability(members, new), revision=members.revision + 1),
        members=stored.members | digests,
        manifest=msgspec.Raw(manifest),
        digest=_digest(manifest),
        is_lenient=stored.is_lenient or job.is_lenient,
    )


def has_member(workload: WorkloadRecord, name: str) -> bool:
    return workload.group is not None and name in workload.members


def without_member(state: WorkloadState, name: str) -> WorkloadRecord:
    """Its pod is stopped, and its place is kept for another."""
    workload, members = state.workload, state.workload.after(state.last_attempt).group
    if members is None or name not in workload.members:
        return workload
    members = members.with_endings(
        {key: "Deleted" for key, each in members.by_id.items() if each.name == name}
    )
    others = {key: digest for key, digest in workload.members.items() if key != name}
    return replace(workload, group=replace(members, revision=members.revision + 1), members=others)
