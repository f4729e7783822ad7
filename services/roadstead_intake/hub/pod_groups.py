"""What becomes of a pod group's workload as its pods on the hub come and go."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_groups, cluster_native
from roadstead.jobs.kinds.pod import Pod, PodGroup
from roadstead.jobs.labels import labels_of
from roadstead.jobs.members import Members
from roadstead.jobs.submission import Submission, with_labels
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import WorkloadRecord
from roadstead_intake.store.workload_state import WorkloadState


class GroupChange(NamedTuple):
    """The workload as it should be, and the pods that have no place in it, by name, with the reason."""

    workload: WorkloadRecord | None
    """None if its pods are to be queued afresh, or have all gone."""
    left_out: dict[str, str] = {}


def keeps_its_pod_sets(state: WorkloadState) -> bool:
    """Whether new pods have to fit the workload. Until then it is made anew whenever its pods change."""
    group = state.workload.group
    if group is None or state.workload.kind != PodGroup.resource.kind or state.phase is Phase.FINISHED:
        return False
    has_begun = state.holds_quota or state.last_attempt is not None or bool(group.endings)
    return has_begun or group.is_fast or group.is_serving


def follow(
    state: WorkloadState, pods: list[Manifest], read: Callable[[Manifest], Submission], *, is_wanted: bool
) -> GroupChange:
    """`is_wanted` says that its parent is about to make pods for it, so that it lasts without any."""
    workload = state.workload
    before = workload.after(state.last_attempt).group
    assert before is not None
    followed = cluster_groups.follow_pods(before, workload.pod_sets, workload.queue, pods, read)
    members, waiting = followed.members, cluster_native.queueable(Pod(), pods)
    queues = {labels_of(pod).get(meta.QUEUE_LABEL) for pod in waiting}
    has_moved = not state.holds_quota and bool(queues) and workload.queue not in queues
    is_empty = all(map(cluster_native.is_terminating, pods)) and not is_wanted
    if is_empty or has_moved or cluster_groups.starts_anew(followed):
        return GroupChange(None)
    if members.revision == before.revision:
        return GroupChange(workload, followed.left_out)
    try:
        changed = with_members(workload, members, waiting, read)
    except InvalidError as error:  # It is too large, so the pods that have joined must wait.
        joined = {each.name: str(error) for key, each in members.by_id.items() if key not in before.by_id}
        if not joined:
            raise
        rest = follow(
            state, [pod for pod in pods if pod["metadata"]["name"] not in joined], read, is_wanted=True
        )
        return rest._replace(left_out=followed.left_out | joined)
    return GroupChange(changed, followed.left_out)


def with_members(
    workload: WorkloadRecord,
    members: Members,
    waiting: list[Manifest],
    read: Callable[[Manifest], Submission],
) -> WorkloadRecord:
    """`waiting` are the group's pods that have their gate."""
    assert workload.source is not None
    manifest = _manifest(workload, members, waiting, read)
    return replace(
        workload,
        group=members,
        source=replace(workload.source, uids=tuple(sorted(each.uid for each in members.by_id.values()))),
        manifest=msgspec.Raw(manifest),
        digest=hashlib.blake2b(manifest, digest_size=16).hexdigest(),
    )


def _manifest(
    workload: WorkloadRecord,
    members: Members,
    waiting: list[Manifest],
    read: Callable[[Manifest], Submission],
) -> bytes:
    """A pod that has started in place is never created elsewhere, so it is left out."""
    uids = {each.uid for each in members.to_run.values()}
    singles = [with_labels(read(pod).manifest, {}) for pod in waiting if pod["metadata"]["uid"] in uids]
    resource = BY_KIND[workload.kind]
    head = singles[0] if singles else {"apiVersion": resource.api_version, "kind": resource.kind}
    metadata = head.get("metadata") or {"name": workload.name, "namespace": workload.namespace}
    spec = {"totalCount": sum(members.counts.values()), "pods": [each["spec"]["pods"][0] for each in singles]}
    return meta.encode_manifest(head | {"metadata": metadata, "spec": spec})
