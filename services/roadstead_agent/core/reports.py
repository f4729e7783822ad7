"""Builds a run's reports from what the executor has observed."""

from msgspec.structs import replace

from roadstead.admission.reasons import joined, sentence, shortened
from roadstead.admission.types import Admission
from roadstead.api.annotations import NODE_FAILURE_RETRIES
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.protocol.nodes import NODE_FAILURE, PROVISIONING
from roadstead.protocol.records import RESULTS, JobSummary, Outcome, Report, as_stored
from roadstead_agent.core import readiness
from roadstead_agent.core.message_limits import LONGEST_MESSAGE
from roadstead_agent.core.run_state import Run
from roadstead_agent.executor import DELETED_ON_WORKER, STOPPED_ON_WORKER, Observation, RunNodes, UnreadyCause


def next_report(
    run: Run, admission: Admission | None, config: WorkerConfig, now: float, *, is_in_place: bool
) -> Report:
    """If only the time would differ, it returns the run's latest report itself, so nothing is written."""
    last, observation = run.reports.latest, run.observation
    report = Report(
        "starting",
        now,
        run.object_uid,
        unready_since=(last.unready_since if last and last.object_uid else 0.0) or now,
        pods_still_needed=reduced_counts(run.job, admission),
        recovered=last.recovered if last else None,
        kept_off=run.grant.node_rules.set_aside if run.grant else last.kept_off if last else (),
        members=run.members,
        traceparent=run.traceparent,
    )
    report = with_nodes(report, run.nodes or (RunNodes(last.nodes, last.program) if last else None))
    if observation is not None:
        report = replace(
            report,
            state="running",
            ready_at=(last.ready_at if last else 0.0) or (now if observation.ready else 0.0),
            unready_since=0.0 if observation.ready or observation.outcome else report.unready_since,
            status=observation.status,
        )
        if run.members is not None:
            statuses = (last.pod_statuses if last else {}) | observation.pod_statuses
            kept = {key: each for key, each in statuses.items() if key in run.members.by_id}
            report = replace(report, pod_statuses=kept)
        if observation.no_status and run.job is not None:
            report = with_operator_notice(report, run.job, config, now)
        if observation.outcome is not None:
            final = _as_final(report, run, observation, observation.outcome)
            return _with_node_failure(final, run, observation, is_in_place=is_in_place)
    if run.unready_cause is not None:
        report = with_unready_cause(report, run.unready_cause)
    report = replace(report, job=run.job, admission=admission)
    return last if last and replace(last, at=now) == report else report


def _as_final(report: Report, run: Run, observation: Observation, outcome: Outcome) -> Report:
    reason, message = observation.reason, observation.message
    if run.stop and outcome == "stopped":
        reason, message, outcome = run.stop
    if run.job and run.job.fence_after and reason in STOPPED_ON_WORKER:
        fenced = "Its policy is Fence, so an agent that was cut off may have done that."
        message = joined(message, fenced, separator=" ")
    if outcome in RESULTS:
        text, detail = sentence(message, frozenset())[:LONGEST_MESSAGE], None
    else:
        text, detail = as_stored(reason, shortened(message, LONGEST_MESSAGE))
    return replace(
        report,
        state=outcome,
        reason=reason[:100],
        message=text,
        detail=detail,
        postmortem=observation.postmortem,
    )


def _with_node_failure(final: Report, run: Run, observation: Observation, *, is_in_place: bool) -> Report:
    """A job that has ended for its node is queued again, if it may be, and otherwise fails for that."""
    failure, has_failed = observation.node_failure, observation.outcome == "failed"
    kind = BUILT_IN_KINDS.get(run.job.kind) if run.job else None
    has_lost_its_pod = final.reason == DELETED_ON_WORKER and kind is not None and kind.stop_mode == "delete"
    if failure is None or not (has_failed or has_lost_its_pod or final.reason == NODE_FAILURE):
        return final
    if failure.is_the_jobs_own or (has_failed and not is_in_place and run.members and not run.members.to_run):
        return replace(final, node_failure=failure)
    state: Outcome = "failed"
    if is_in_place and has_failed:
        sequel = "It was created in this cluster, where a job that has failed cannot start again."
    elif retries := run.job.node_failure_retries if run.job else 0:
        state, more = "stopped", f"{retries - 1} more time{'s' * (retries != 2)}"
        sequel = f"The job is queued again, away from that node. That can happen {more}."
    else:
        sequel = f"The job is not queued again, since it has no {NODE_FAILURE_RETRIES} left."
    message = f"{failure.message} {sequel}"
    return replace(
        final, state=state, reason=NODE_FAILURE, message=message, detail=None, node_failure=failure
    )


def provisioning_report(run: Run, admission: Admission, message: str, now: float) -> Report:
    """Its `unready_since` is when the wait for nodes began."""
    last = run.reports.latest
    report = Report(
        "starting",
        now,
        reason=PROVISIONING,
        message=message[:LONGEST_MESSAGE],
        unready_since=last.unready_since if last else now,
        job=run.job,
        admission=admission,
        traceparent=run.traceparent,
    )
    return last if last and replace(last, at=now) == report else report


def with_nodes(report: Report, nodes: RunNodes | None) -> Report:
    """The same report if that changes nothing."""
    if nodes is None or nodes == (report.nodes, report.program):
        return report
    return replace(report, nodes=nodes.nodes, program=nodes.program)


def reduced_counts(job: JobSummary | None, admission: Admission | None) -> dict[str, int]:
    """The pod sets that have fewer pods here than the manager reserved, and how many they have."""
    pairs = zip(job.pod_sets, admission.pod_sets, strict=True) if job and admission else ()
    return {ours.name: ours.count for theirs, ours in pairs if ours.count < theirs.count}


def with_unready_cause(report: Report, cause: UnreadyCause | None) -> Report:
    """The same report if that changes nothing, so that nothing is written."""
    reason, message = cause if cause and report.unready_since else ("", "")
    is_same = (reason, message) == (report.reason, report.message)
    return report if is_same else replace(report, reason=reason, message=message)


def with_operator_notice(report: Report, job: JobSummary, config: WorkerConfig, now: float) -> Report:
    """The report of a job whose operator has written no status yet."""
    kind = config.registry.kinds.get(job.kind)
    reason, message = readiness.operator_notice(
        job.kind, kind.operator if kind else "its operator", report.unready_since, now
    )
    return report if reason == report.reason else replace(report, reason=reason, message=message)
