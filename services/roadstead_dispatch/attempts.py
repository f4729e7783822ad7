"""How an attempt record begins and ends."""

from itertools import islice

from msgspec.structs import replace

from roadstead.admission.reasons import Reason, joined, shortened
from roadstead.api.kueue.configuration import RequeuingStrategy
from roadstead.jobs.kinds.pod import MAX_MEMBERS
from roadstead.jobs.queue_rules import NOT_PREEMPTIBLE
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.protocol.nodes import (
    MOST_NODES_NAMED,
    NODE_FAILURE,
    PROVISIONING,
    PROVISIONING_FAILED,
    UNSCHEDULABLE,
)
from roadstead.protocol.records import (
    CLUSTER_LOST,
    DECLINED,
    PODS_READY_TIMEOUT,
    RESULTS,
    Attempt,
    AttemptEnd,
    Backoff,
    Eviction,
    Report,
    Reservation,
    as_stored,
    run_seconds,
)

_ATTEMPTS_REMEMBERED = 10
_LONGEST_MESSAGE = 2000
_LONGEST_BACKOFF_SECONDS = 60.0
LONGEST_REFUSAL = 1000
_MOST_BACKOFFS = 100
_MOST_FLAVORS = 64
_UNSCHEDULABLE_SECONDS = 120.0
_PROVISIONING_SECONDS = 300.0
_SECONDS_FOR_OTHER_JOBS = 5.0


def begin(reservation: Reservation, last: Attempt | None, cluster: str, now: float) -> Attempt:
    is_same_activation = last is not None and last.activation == reservation.activation
    # A blocked job is declined or refused again and again. Those attempts are left out of its history, or
    # they would push out the ones that ran.
    earlier = [past for past in last.earlier if past.ending.reason != DECLINED] if last else []
    if last is not None and not last.is_repeat:
        earlier += last.history[-1:]
    return Attempt(
        uid=reservation.uid,
        workload=reservation.workload,
        number=reservation.attempt,
        admission=reservation.admission,
        priority=reservation.priority,
        activation=reservation.activation,
        cluster=cluster,
        granted_at=now if cluster else 0.0,
        earlier=tuple(earlier[-_ATTEMPTS_REMEMBERED:]),
        earlier_run_seconds=run_seconds(last, reservation.activation),
        timeouts=last.timeouts if last and is_same_activation else 0,
        backoffs=last.backoffs if last and is_same_activation else {},
        failed_nodes=last.failed_nodes if last and is_same_activation else (),
        ended_members=last.ended_members if last else {},
        traceparent=reservation.traceparent,
    )


def with_ended_members(attempt: Attempt, report: Report) -> Attempt:
    """A report has the earlier attempts' too, for as long as they are members."""
    if report.members is None:
        return attempt
    endings = islice(report.members.endings.items(), MAX_MEMBERS)
    return replace(attempt, ended_members={key[:253]: ending for key, ending in endings})


def as_reported(attempt: Attempt, report: Report) -> Attempt:
    """Update an open attempt from its agent's report, within limits that keep the record small."""
    attempt, names = with_ended_members(attempt, report), {each.name for each in attempt.admission.pod_sets}
    pods_still_needed = {
        name: count
        for name, count in report.pods_still_needed.items()
        if name in names and 0 <= count < 2**31
    }
    theirs = report.admission.flavors if report.admission else set()
    if theirs and not theirs <= attempt.admission.flavors:
        attempt = replace(
            attempt, worker_flavors=tuple(sorted(name[:253] for name in theirs)[:_MOST_FLAVORS])
        )
    if attempt.cluster in attempt.backoffs and report.state == "running":
        others = {name: each for name, each in attempt.backoffs.items() if name != attempt.cluster}
        attempt = replace(attempt, backoffs=others)
    return (
        attempt
        if pods_still_needed == attempt.pods_still_needed
        else replace(attempt, pods_still_needed=pods_still_needed)
    )


def with_node_waits(attempt: Attempt, report: Report, now: float, *, knows_nodes: bool) -> Attempt:
    """Note whether an open attempt waits for its nodes to be provisioned, or for a node to have room."""
    if attempt.is_provisioning != (
        is_provisioning := report.reason == PROVISIONING and not report.object_uid
    ):
        granted_at = attempt.granted_at if is_provisioning else now
        attempt = replace(attempt, is_provisioning=is_provisioning, granted_at=granted_at)
    is_stuck = knows_nodes and report.reason == UNSCHEDULABLE and _may_move(report)
    if is_stuck != bool(attempt.unschedulable_since):
        attempt = replace(attempt, unschedulable_since=now if is_stuck else 0.0)
    return attempt


def _may_move(report: Report) -> bool:
    """A move is a restart, so it must not undo work that the job could keep, or that it must not repeat."""
    if (job := report.job) is None or _counts_successes(report.status):
        return False
    if report.nodes and (not job.node_failure_retries or NOT_PREEMPTIBLE in job.rule_flags):
        return False
    return not (report.ready_at and job.kind in BUILT_IN_KINDS and BUILT_IN_KINDS[job.kind].outlives_workers)


def _counts_successes(status: object) -> bool:
    """A Job has the count at the top of its status. An operator has one for each role or step."""
    if isinstance(status, dict):
        return bool(status.get("succeeded")) or any(map(_counts_successes, status.values()))
    return isinstance(status, list) and any(map(_counts_successes, status))


def with_backoffs(attempt: Attempt, declined: dict[str, Reason], now: float, least: float = 0.0) -> Attempt:
    """Note that these clusters gave the job back. Each is left out for twice as long as the last time.

    An empty reason means that the cluster was full.
    """
    backoffs = dict(attempt.backoffs)
    for name, reason in declined.items():
        before = backoffs.pop(name, None)
        seconds = min(_LONGEST_BACKOFF_SECONDS, 2 * before.seconds) if before else 1.0
        backoffs[name] = Backoff(
            now, max(seconds, least), shortened(reason, LONGEST_REFUSAL) or "it had no room", not reason
        )
    return replace(attempt, backoffs=dict(list(backoffs.items())[-_MOST_BACKOFFS:]))


def end_evicted(attempt: Attempt, eviction: Eviction, now: float) -> Attempt:
    ending = AttemptEnd("stopped", now, eviction.reason, eviction.message, eviction, detail=eviction.detail)
    return replace(attempt, ending=ending)


def end_deactivated(attempt: Attempt, reason: str, now: float) -> Attempt:
    eviction = Eviction("Deactivated", f"It was deactivated, since {reason}.", now, deactivates=True)
    return end_evicted(attempt, eviction, now)


def end_lost(attempt: Attempt, eviction: Eviction | None, reason: str, now: float) -> Attempt:
    message = f"Cluster {attempt.cluster} {reason}. The job will restart from the beginning."
    return replace(
        attempt, ending=AttemptEnd("stopped", now, CLUSTER_LOST, message, eviction), pods_still_needed={}
    )


def end_reported(
    attempt: Attempt,
    report: Report,
    eviction: Eviction | None,
    requeuing: RequeuingStrategy,
    now: float,
    trial_in: float | None = None,
) -> Attempt:
    """End an attempt as its agent reports. `trial_in` is set if its cluster is set aside.

    A job that finished while it was being evicted keeps its result.
    """
    assert report.outcome is not None
    attempt = with_ended_members(attempt, report)
    if eviction is not None and report.outcome in ("stopped", "rejected"):
        if eviction.reason == UNSCHEDULABLE:
            why: dict[str, Reason] = {attempt.cluster: "the job's pods found no node there"}
            attempt = with_backoffs(attempt, why, now, _UNSCHEDULABLE_SECONDS)
        return end_evicted(attempt, eviction, now)
    ending = AttemptEnd(report.outcome, now, report.reason[:100], report.message[:_LONGEST_MESSAGE])
    if report.detail is not None and report.outcome not in RESULTS:
        message, detail = as_stored(ending.reason, shortened(report.detail, _LONGEST_MESSAGE))
        ending = replace(ending, message=message, detail=detail)
    if (report.outcome, report.reason) == ("stopped", PODS_READY_TIMEOUT):
        attempt = replace(attempt, timeouts=attempt.timeouts + 1)
        ending = _backed_off(ending, attempt.timeouts, requeuing)
    elif report.outcome not in RESULTS:
        least = 1.0
        if report.reason == NODE_FAILURE:
            place = (attempt.cluster, report.node_failure.node[:253] if report.node_failure else "")
            least = _pause_after_node_failure(attempt.failed_nodes.count(place), trial_in)
            attempt = replace(attempt, failed_nodes=(*attempt.failed_nodes, place)[-MOST_NODES_NAMED:])
        elif report.reason == PROVISIONING_FAILED:  # Long enough for a few other clusters to have their turn.
            least = max(_PROVISIONING_SECONDS, 3 * (now - attempt.granted_at))
        if least:  # During even the shortest pause, later jobs would take its room.
            why = {attempt.cluster: ending.why or ending.reason or report.state}
            attempt = with_backoffs(attempt, why, now, least)
    return replace(attempt, ending=ending, pods_still_needed={})


def _pause_after_node_failure(earlier_there: int, trial_in: float | None) -> float:
    """So that one bad node, or the trials of one bad cluster, do not use up one job's retries."""
    if trial_in is not None:
        return trial_in + _SECONDS_FOR_OTHER_JOBS
    return min(15.0 * 4.0 ** (earlier_there - 1), 600.0) if earlier_there else 0.0


def _backed_off(ending: AttemptEnd, timeouts: int, requeuing: RequeuingStrategy) -> AttemptEnd:
    if (limit := requeuing.backoff_limit_count) is not None and timeouts > limit:
        addition = f"It had been queued again {limit} times, and was deactivated."
        explanation = (
            joined(ending.detail, addition, separator=" ")
            if ending.detail
            else f"{ending.message} {addition}"
        )
        eviction = Eviction.of("Deactivated", explanation, ending.at, cause="RequeuingLimitExceeded")
        eviction = replace(eviction, deactivates=True)
        return replace(ending, message=eviction.message, detail=eviction.detail, eviction=eviction)
    delay = requeuing.delay(timeouts)
    return replace(ending, requeue_at=ending.at + delay, loses_place=requeuing.timestamp == "Eviction")
