"""What becomes of a pod group's workload as its pods on the hub come and go."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from roadstead.api import meta
from roadstead.api.parsing.documents import MAX_MANIFEST_BYTES, Manifest
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_groups, cluster_native
from roadstead.jobs.kinds.pod import Pod, PodGroup
from roadstead.jobs.labels import labels_of
from roadstead.jobs.members import Members
from roadstead.jobs.submission import Submission, with_labels
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import ClusterRecord, WorkloadRecord
from roadstead_intake.store.workload_state import WorkloadState

_NO_ROOM = (
    f"the gated pods of a group may take {MAX_MANIFEST_BYTES // 1024} KiB together, so it waits for room"
)
# The group's own annotations are those of its first pod, which may have more than the others.
_SLACK_BYTES = 1024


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
    state: WorkloadState,
    pods: list[Manifest],
    read: Callable[[Manifest], Submission],
    *,
    is_wanted: bool,
    agent: ClusterRecord | None,
) -> GroupChange:
    """`is_wanted` says that its parent is about to make pods for it, so that it lasts without any.

    `agent` is that of the cluster which has been granted it.
    """
    workload = state.workload
    before = workload.after(state.last_attempt).group
    assert before is not None
    waiting = cluster_native.queueable(Pod(), pods)
    newcomers = _Newcomers(before, waiting, read, agent)
    followed = cluster_groups.follow_pods(before, workload.pod_sets, workload.queue, pods, newcomers.read)
    members = followed.members
    queues = {labels_of(pod).get(meta.QUEUE_LABEL) for pod in waiting}
    has_moved = not state.holds_quota and bool(queues) and workload.queue not in queues
    is_empty = all(map(cluster_native.is_terminating, pods)) and not is_wanted
    if is_empty or has_moved or cluster_groups.starts_anew(followed):
        return GroupChange(None)
    # Hundreds may wait for room, and most of them only for a moment, so only the first is told.
    untold = set([name for name, why in followed.left_out.items() if why == _NO_ROOM][1:])
    left_out = {name: why for name, why in followed.left_out.items() if name not in untold}
    if members.revision == before.revision:
        return GroupChange(workload, left_out)
    return GroupChange(with_members(workload, members, waiting, read), left_out)


@dataclass
class _Newcomers:
    """Lets as many pods join as the workload's manifest holds. Each that starts in place makes room."""

    members: Members
    waiting: list[Manifest]
    read_pod: Callable[[Manifest], Submission]
    agent: ClusterRecord | None
    _taken: int = 0

    @cached_property
    def _room(self) -> int:
        uids = {each.uid for each in self.members.to_run.values()}
        jobs = (self.read_pod(pod) for pod in self.waiting if pod["metadata"]["uid"] in uids)
        return MAX_MANIFEST_BYTES - sum(_sizes(job)[0] for job in jobs)

    def read(self, pod: Manifest) -> Submission:
        if self.agent is not None and not self.agent.follows_members:
            raise InvalidError("", "the agent that runs its group is too old to replace one of its pods")
        own, head = _sizes(job := self.read_pod(pod))
        if self._taken + own + head > self._room:
            raise InvalidError("", _NO_ROOM)
        self._taken += own
        return job


def _sizes(job: Submission) -> tuple[int, int]:
    """The bytes of a lone member in its group's manifest, and of the rest of that."""
    own = len(msgspec.json.encode(msgspec.json.decode(job.manifest)["spec"]["pods"][0])) + 1
    return own, len(job.manifest) - own + _SLACK_BYTES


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
