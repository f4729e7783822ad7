"""The workloads of the jobs that Kueue has left on the hub, running or waiting."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.api.patches import patch_between
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.paths import dig
from roadstead.jobs.serving_pods import group_parent
from roadstead.jobs.submission import Submission
from roadstead.migration.kueue_workload import worker_of
from roadstead.migration.running_job import RunningJob
from roadstead.protocol.records import (
    HUB,
    Adoption,
    InheritedQuota,
    Priority,
    Reservation,
    SourceObjects,
    WorkloadRecord,
)
from roadstead_intake.hub import job_edits, pod_groups, workloads
from roadstead_intake.store.workload_state import WorkloadState


def is_pending(state: WorkloadState) -> bool:
    """Whether the job runs as Kueue left it, since no agent has marked it yet."""
    inherited, last = state.workload.inherited, state.last_attempt
    if inherited is None or inherited.adoption is None:
        return False
    return last is None or (last.number == inherited.attempt and last.ending is None and state.report is None)


def has_ended(state: WorkloadState, kind: JobAdapter, items: list[Manifest]) -> bool:
    """For a job whose adoption is pending. Without an agent, only its objects on the hub show that."""
    uids = state.workload.source.uids if state.workload.source else ()
    is_deleted = all(cluster_native.is_terminating(each) for each in items if each["metadata"]["uid"] in uids)
    return is_deleted or (
        not state.was_granted and all(cluster_native.is_finished(kind, each) for each in items)
    )


def in_kueues_place(workload: WorkloadRecord, kueues: Sequence[Manifest], now: float) -> WorkloadRecord:
    """With what Kueue's Workloads for the job say of its place in the queue, and of its time."""
    for each in kueues:
        priority = dig(each, ("spec", "priority"))
        if workload.priority is None and isinstance(priority, int):  # Its class has been deleted since.
            workload = replace(workload, priority=Priority(priority, asked=workload.priority_classes[0]))
        created = cluster_native.created_at([each], now)
        workload = replace(workload, created=created, active=workload.active and workloads.is_active_in(each))
        if isinstance(seconds := dig(each, ("status", "accumulatedPastExecutionTimeSeconds")), int):
            workload = job_edits.with_run_time(workload, seconds)
    return workload


def queue_order(kueues: Sequence[Manifest]) -> tuple[int, str]:
    given = ((dig(each, ("spec", "priority")), each["metadata"]["creationTimestamp"]) for each in kueues)
    return min((-priority if isinstance(priority, int) else 0, created) for priority, created in given)


def adopted(
    fresh: WorkloadRecord,
    running: RunningJob,
    kind: JobAdapter,
    items: list[Manifest],
    kueues: Manifest,
    read_member: Callable[[Manifest], Submission],
) -> WorkloadRecord:
    """`fresh` is the workload that the job would get if it were new."""
    members, first = running.members, items[0]
    uids = sorted(each.uid for each in members.by_id.values()) if members else running.written
    parent = group_parent(first) if kind.is_group else ""
    undo = "[]"
    if kind.stop_mode == "suspend":
        undo = patch_between(first["spec"], running.written[first["metadata"]["uid"]]["spec"])
    adoption = Adoption(kueues["metadata"]["name"], running.kueues_names, worker_of(kueues), undo)
    workload = replace(
        fresh,
        source=SourceObjects(tuple(uids), cluster_native.size_of(running.job), parent=parent),
        group=members,
        inherited=InheritedQuota(1, running.admission, adoption),
    )
    if kind.is_group and members is not None:
        waiting = cluster_native.queueable(kind, items)
        workload = pod_groups.with_members(workload, members, waiting, read_member)
    return workload


def with_kueues_checks(
    workload: WorkloadRecord, kueues: Manifest, catalog: Catalog, now: float
) -> WorkloadRecord:
    """With the checks that had let it start, so that their controllers are not asked again."""
    held = workload.inherited
    assert held is not None and held.adoption is not None
    ours = dict(zip(held.adoption.pod_sets, (each.name for each in workload.pod_sets), strict=True))

    def renamed(check: Manifest) -> Manifest:
        updates = (each for each in check.get("podSetUpdates") or () if each.get("name") in ours)
        return check | {"podSetUpdates": [each | {"name": ours[each["name"]]} for each in updates]}

    ready = [renamed(each) for each in workloads.checks_in(kueues) if each.get("state") == "Ready"]
    reservation = Reservation(
        uid=workload.uid, workload=workload.key, attempt=held.attempt, admission=held.admission
    )
    state = WorkloadState.of(workload, reservation)
    return workloads.with_checks({"status": {"admissionChecks": ready}}, state, catalog, now)


def confined(workload: WorkloadRecord) -> WorkloadRecord:
    """For a job that its owner may not submit. It runs on, but no cluster is offered it once it stops."""
    return replace(workload, digest="", routing=replace(workload.routing, clusters=(HUB,)))
