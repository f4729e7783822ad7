"""What becomes of a workload when its job on the hub changes."""

from collections.abc import Collection, Sequence
from typing import Literal

from msgspec.structs import replace

from roadstead.api.annotations import Routing
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.labels import is_in_place
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import Priority, Submitter, WorkloadRecord, run_seconds
from roadstead_intake.store.workload_state import WorkloadState

WorkloadAction = Literal["keep", "revise", "replace"]
"""To grow or to change its queue, a workload is replaced, since quota may be reserving for it as it was."""

# Whoever may create a job on the hub is not therefore an admin of the fleet.
HUB_USER = Submitter("hub")
NAME_IS_TAKEN = "a job that was submitted over HTTP has this name"

_REVISED = (
    "digest",
    "labels",
    "pod_sets",
    "pod_priority_class",
    "max_run_seconds",
    "config_seq",
    "routing",
    "references",
    "wanted_references",
    "rule_flags",
    "members",
    "if_lost",
    "node_failure_retries",
    "notify",
    "manifest",
)


def takes_edits(state: WorkloadState) -> bool:
    """Whether an edit can reach the next run: no cluster has the manifest, or that cluster is stopping it."""
    return not state.was_granted or state.eviction is not None


def action_for(
    state: WorkloadState,
    kind: JobAdapter,
    items: list[Manifest],
    registry: JobRegistry,
    in_place_clusters: Collection[str],
) -> WorkloadAction:
    """What to do with the workload, now that its objects on the hub are `items`."""
    workload, source = state.workload, state.workload.source
    items = [item for item in items if not cluster_native.is_terminating(item)]
    if source is None or not set(cluster_native.uids_of(items)) & set(source.uids):
        return "replace"
    is_admitted = state.phase is not Phase.WAITING or any(map(is_in_place, items))
    otherwise: WorkloadAction = "keep" if is_admitted else "replace"
    waiting = cluster_native.queueable(kind, items)
    if state.phase is Phase.FINISHED:  # New pods may take the name of a group that has finished.
        is_new = bool(waiting) and set(cluster_native.uids_of(waiting)).isdisjoint(source.uids)
        return "replace" if is_new else "keep"
    if is_admitted and kind.stop_mode == "delete":  # A pod cannot be stopped to take an edit.
        return "keep"
    # An object that is no longer waiting may have ended in place, and then its report is on the way.
    if waiting != items or cluster_native.uids_of(items) != source.uids:
        return otherwise
    try:
        job = cluster_native.read_direct(items, registry)
    except InvalidError:
        return otherwise
    if cluster_native.size_of(job) != source.size:
        return "replace"
    pod_sets, routing = remainder(job, items[0], in_place_clusters)
    if not _is_within(pod_sets, workload.pod_sets):
        return otherwise
    is_same = (job.digest, pod_sets, routing) == (workload.digest, workload.pod_sets, workload.routing)
    return "revise" if takes_edits(state) and not is_same else "keep"


def remainder(
    job: Submission, item: Manifest, in_place_clusters: Collection[str]
) -> tuple[tuple[PodSet, ...], Routing]:
    """A job that is partly done in place needs fewer pods, and goes on there so as not to start over."""
    clusters = tuple(
        sorted(name for name in in_place_clusters if name in (job.routing.clusters or in_place_clusters))
    )
    if clusters and not cluster_native.is_delegated(job.adapter, item):
        left = cluster_native.pods_left(job, item)
        if left != job.pod_sets:
            return left, replace(job.routing, clusters=clusters)
    return job.pod_sets, job.routing


def _is_within(new: Sequence[PodSet], old: Sequence[PodSet]) -> bool:
    return len(new) == len(old) and all(
        ours.count <= theirs.count and replace(ours, count=theirs.count, min_count=theirs.min_count) == theirs
        for ours, theirs in zip(new, old, strict=True)
    )


def revised(workload: WorkloadRecord, fresh: WorkloadRecord) -> WorkloadRecord:
    """The same workload with its job's edits.

    `fresh` is the workload that the job would get if it were new.
    """
    assert workload.source is not None
    edited = replace(workload, **{field: getattr(fresh, field) for field in _REVISED})
    edited = replace(edited, priority=_priority(workload, fresh))
    return with_run_time(edited, workload.source.run_seconds)


def _priority(before: WorkloadRecord, fresh: WorkloadRecord) -> Priority | None:
    return (before.priority_classes == fresh.priority_classes and before.priority) or fresh.priority


def successor(state: WorkloadState, fresh: WorkloadRecord) -> WorkloadRecord:
    """The replacement of a workload.

    It keeps its place in the queue, its run time, and whether it is active.
    """
    before = state.workload
    assert before.source is not None
    fresh = replace(fresh, created=before.created, active=state.is_active)
    fresh = replace(fresh, priority=_priority(before, fresh))
    return with_run_time(
        fresh, before.source.run_seconds + run_seconds(state.last_attempt, before.activation)
    )


def with_run_time_reset(workload: WorkloadRecord) -> WorkloadRecord:
    """As in Kueue, a job that is made active again has all its time."""
    return with_run_time(replace(workload, max_run_seconds=time_limit(workload)), 0.0)


def time_limit(workload: WorkloadRecord) -> int | None:
    """The limit that the job's label gives. `max_run_seconds` is only what is left of it."""
    if workload.max_run_seconds is None or workload.source is None:
        return None
    return round(workload.max_run_seconds + workload.source.run_seconds)


def with_run_time(workload: WorkloadRecord, seconds: float) -> WorkloadRecord:
    assert workload.source is not None
    left = None if workload.max_run_seconds is None else workload.max_run_seconds - seconds
    return replace(workload, max_run_seconds=left, source=replace(workload.source, run_seconds=seconds))
