"""What a job's object on the hub should say while the job waits, or runs on another cluster."""

import dataclasses

from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.cluster_native import is_delegated
from roadstead.jobs.remote_run import RemoteResult, RemoteRun
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.timestamps import timestamp


def should_be_suspended(kind: JobAdapter, item: Manifest, state: WorkloadState) -> bool:
    """For a job that does not run in place. Only one that the hub's controller ignores may be released."""
    return not (state.was_granted and is_delegated(kind, item))


def hub_job_status(
    kind: JobAdapter, item: Manifest, state: WorkloadState, *, has_foreign_status: bool
) -> Manifest | None:
    """None to leave it as it is. `has_foreign_status` says that a controller of the hub has written it.

    Two writers would undo each other's work, so where the hub's controller has the job, Roadstead writes
    only the result.
    """
    delegated = is_delegated(kind, item)
    has_controller = not delegated and bool(kind.managed_by or has_foreign_status)
    if has_controller and state.result is None:
        return None
    run = _remote_run(state, delegated)
    return kind.hub_status(item, _with_pod(run, state, item) if kind.stop_mode == "delete" else run)


def _with_pod(run: RemoteRun, state: WorkloadState, pod: Manifest) -> RemoteRun:
    group, report = state.workload.after(state.last_attempt).group, state.report
    members = group.by_id.items() if group else ()
    key, member = next((each for each in members if each[1].uid == pod["metadata"]["uid"]), ("", None))
    status, ending = report.pod_statuses.get(key, {}) if report else {}, member.ending if member else None
    if run.result and report and report.pod_statuses and not (status or ending):
        result = run.result._replace(outcome="failed", message="Its group ended before it had started.")
        return dataclasses.replace(run, result=result)
    return dataclasses.replace(run, pod_status=status, pod_ending=ending)


def _remote_run(state: WorkloadState, delegated: bool) -> RemoteRun:
    attempt, result = state.active_attempt, None
    if (ending := state.result) is not None:
        at, succeeded = timestamp(ending.at), ending.outcome == "succeeded"
        result = RemoteResult("succeeded" if succeeded else "failed", ending.reason, ending.message, at)
    return RemoteRun(
        is_delegated=delegated,
        waiting_since=timestamp(state.waiting_since),
        granted_at=timestamp(attempt.granted_at) if attempt else None,
        cluster=state.cluster,
        status=state.report.status if state.report else {},
        result=result,
    )
