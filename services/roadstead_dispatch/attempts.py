"""How an attempt record begins and ends."""

from msgspec.structs import replace

from roadstead.protocol.records import Attempt, Ending, Eviction, Report, Reservation

_ATTEMPTS_REMEMBERED = 10
_LONGEST_MESSAGE = 2000


def begin(held: Reservation, last: Attempt | None, cluster: str, now: float) -> Attempt:
    run_seconds = 0.0
    if last is not None and last.ending is not None and last.activation == held.activation:
        run_seconds = last.earlier_run_seconds + (last.ending.at - last.granted_at if last.cluster else 0)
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
        traceparent=held.traceparent,
    )


def end_evicted(attempt: Attempt, eviction: Eviction, now: float) -> Attempt:
    return replace(attempt, ending=Ending("stopped", now, eviction.reason, eviction.message, eviction))


def end_reported(attempt: Attempt, report: Report, eviction: Eviction | None, now: float) -> Attempt:
    """A result beats an eviction."""
    assert report.outcome is not None
    if eviction is not None and report.outcome in ("stopped", "rejected"):
        return end_evicted(attempt, eviction, now)
    ending = Ending(report.outcome, now, report.reason[:100], report.message[:_LONGEST_MESSAGE])
    return replace(attempt, ending=ending, needed={})
