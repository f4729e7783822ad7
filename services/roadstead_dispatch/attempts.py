"""How an attempt record begins and ends."""

from msgspec.structs import replace

from roadstead.api.settings import RequeuingStrategy
from roadstead.protocol.records import (
    CLUSTER_LOST,
    PODS_READY_TIMEOUT,
    Attempt,
    Ending,
    Eviction,
    Report,
    Reservation,
)

_ATTEMPTS_REMEMBERED = 10
_LONGEST_MESSAGE = 2000


def begin(held: Reservation, last: Attempt | None, cluster: str, now: float) -> Attempt:
    run_seconds, timeouts = 0.0, 0
    if last is not None and last.ending is not None and last.activation == held.activation:
        run_seconds = last.earlier_run_seconds + (last.ending.at - last.granted_at if last.cluster else 0)
        timeouts = last.timeouts
    return Attempt(
        held.uid,
        held.workload,
        held.attempt,
        held.admission,
        held.priority,
        held.activation,
        cluster,
        now if cluster else 0.0,
        earlier=last.history[-_ATTEMPTS_REMEMBERED:] if last else (),
        earlier_run_seconds=run_seconds,
        timeouts=timeouts,
        traceparent=held.traceparent,
    )


def still_needed(attempt: Attempt, report: Report) -> dict[str, int]:
    """Only of the job's own pod sets, so that no agent can make the record too large to write."""
    names = {each.name for each in attempt.admission.pod_sets}
    return {name: count for name, count in report.needed.items() if name in names and 0 <= count < 2**31}


def end_evicted(attempt: Attempt, eviction: Eviction, now: float) -> Attempt:
    return replace(attempt, ending=Ending("stopped", now, eviction.reason, eviction.message, eviction))


def end_lost(attempt: Attempt, eviction: Eviction | None, why: str, now: float) -> Attempt:
    message = f"Cluster {attempt.cluster} {why}. The job will restart from the beginning."
    return replace(attempt, ending=Ending("stopped", now, CLUSTER_LOST, message, eviction), needed={})


def end_reported(
    attempt: Attempt, report: Report, eviction: Eviction | None, requeuing: RequeuingStrategy, now: float
) -> Attempt:
    """A result beats an eviction."""
    assert report.outcome is not None
    if eviction is not None and report.outcome in ("stopped", "rejected"):
        return end_evicted(attempt, eviction, now)
    ending = Ending(report.outcome, now, report.reason[:100], report.message[:_LONGEST_MESSAGE])
    if (report.outcome, report.reason) == ("stopped", PODS_READY_TIMEOUT):
        attempt = replace(attempt, timeouts=attempt.timeouts + 1)
        ending = _backed_off(ending, attempt.timeouts, requeuing)
    return replace(attempt, ending=ending, needed={})


def _backed_off(ending: Ending, timeouts: int, requeuing: RequeuingStrategy) -> Ending:
    if (limit := requeuing.backoff_limit_count) is not None and timeouts > limit:
        message = f"{ending.message} It had been queued again {limit} times, and was deactivated."
        eviction = Eviction(
            "Deactivated", message, ending.at, cause="RequeuingLimitExceeded", deactivates=True
        )
        return replace(ending, message=message, eviction=eviction)
    delay = requeuing.delay(timeouts)
    return replace(ending, requeue_at=ending.at + delay, loses_place=requeuing.timestamp == "Eviction")
