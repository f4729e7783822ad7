"""Keeps the members of a pod group in line with the pods that its owner has created in a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_native
from roadstead.jobs.kinds.pod import FAST_ADMISSION, GROUP_SIZE, Pod, first_members, with_retriability
from roadstead.jobs.labels import annotations_of, labels_of
from roadstead.jobs.members import Ending, Members
from roadstead.jobs.paths import dig
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.serving_pods import leaders_level, parent_kind
from roadstead.jobs.submission import Submission, with_labels

# With fast admission the others join later, so that a large group's manifest need not hold them all at once.
_FIRST_OF_A_FAST_GROUP = 16


def by_age(pods: Sequence[Manifest]) -> list[Manifest]:
    return sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))


def first_pods(waiting: Sequence[Manifest]) -> list[Manifest]:
    """Those from which a new group is made. Any more wait to replace them."""
    pods = by_age(waiting)
    size = annotations_of(pods[0]).get(GROUP_SIZE, "") if pods else ""
    most = int(size) if size.isdecimal() and len(size) < 10 else len(pods)
    fast = [pod for pod in pods if annotations_of(pod).get(FAST_ADMISSION) == "true"][:1]
    pods = fast + [pod for pod in pods if not (fast and pod is fast[0])]
    return pods[: max(1, min(most, _FIRST_OF_A_FAST_GROUP) if fast else most)]


def members_of(job: Submission, items: Sequence[Manifest]) -> Members | None:
    """None unless it is a Pod, or a group that may start."""
    if job.adapter.stop_mode != "delete" or job.missing_members:
        return None
    uids = {item["metadata"]["name"]: item["metadata"]["uid"] for item in items}
    return first_members(job.adapter, with_labels(job.manifest, {}), job.pod_sets, uids)


@dataclass(slots=True)
class FollowedGroup:
    """What has become of a group's members, and of the pods that would join it."""

    members: Members
    left_out: dict[str, str] = field(default_factory=dict)
    """By name, the pods that have no place in it, and why."""


def follow_pods(
    members: Members,
    pod_sets: Sequence[PodSet],
    queue: str,
    items: Sequence[Manifest],
    read: Callable[[Manifest], Submission],
) -> FollowedGroup:
    """`read` measures a new pod, and may refuse it. The revision goes up if a cluster has to be told."""
    by_uid = {item["metadata"]["uid"]: item for item in items}
    endings = {
        key: ending for key, each in members.to_run.items() if (ending := ending_of(by_uid.get(each.uid)))
    }
    followed = FollowedGroup(with_retriability(members.with_endings(endings), items))
    is_alive = bool(followed.members.to_run)
    for pod in _newcomers(members, items):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        try:
            _check_is_of_group(pod, followed.members, queue, is_alive=is_alive)
            own = as_member(pod, read(pod))
            followed.members = followed.members.joined_by(uid, name, uid, own, pod_sets)
        except InvalidError as error:
            followed.left_out[name] = str(error)
    now = followed.members
    # The agent sees for itself how a pod ends.
    if "Deleted" in endings.values() or (now.by_id.keys(), now.is_retriable) != (
        members.by_id.keys(),
        members.is_retriable,
    ):
        followed.members = replace(now, revision=members.revision + 1)
    return followed


def _newcomers(members: Members, items: Sequence[Manifest]) -> list[Manifest]:
    """None until each pod that has ended elsewhere shows that. Once replaced, it would pass for a new one."""
    waiting = {item["metadata"]["uid"]: item for item in cluster_native.queueable(Pod(), items)}
    for member in members.by_id.values():
        if waiting.pop(member.uid, None) and member.ending in ("Succeeded", "Failed"):
            return []
    return by_age(list(waiting.values()))


def as_member(pod: Manifest, job: Submission) -> PodSet:
    """The size and placement of a pod that `job` was read from, less what ties it to its leader's nodes."""
    own, level = job.pod_sets[0], leaders_level(pod)
    selector = {key: value for key, value in own.placement.node_selector.items() if key != level}
    return replace(own, placement=replace(own.placement, node_selector=selector))


def ending_of(pod: Manifest | None) -> Ending | None:
    if pod is None or cluster_native.is_terminating(pod):
        return "Deleted"
    phase = dig(pod, ("status", "phase"))
    return phase if phase in ("Succeeded", "Failed") else None


def _check_is_of_group(pod: Manifest, members: Members, queue: str, *, is_alive: bool) -> None:
    total, size = sum(members.counts.values()), annotations_of(pod).get(GROUP_SIZE)
    # `kubectl scale` gets past the webhook, and must not keep a StatefulSet from replacing its pods.
    may_differ = is_alive and parent_kind(pod) == "StatefulSet"
    if size != str(total) and not (may_differ and len(members.to_run) < total):
        problem = (
            f"its group was queued with {total} pods, and can get another size only once they have all gone"
        )
        raise InvalidError(f"metadata.annotations[{GROUP_SIZE}]", problem)
    if labels_of(pod).get(meta.QUEUE_LABEL) != queue:
        raise InvalidError(f"metadata.labels[{meta.QUEUE_LABEL}]", f"its group is in the queue {queue}")


def starts_anew(followed: FollowedGroup) -> bool:
    """Whether the pods that were left out are to be queued afresh, since the group has nothing to lose."""
    members = followed.members
    return bool(followed.left_out) and not members.to_run and members.still_needed == members.counts
