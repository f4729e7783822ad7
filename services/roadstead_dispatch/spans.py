"""What a stored attempt adds to its job's trace, the log and the metrics."""

from roadstead.admission.reasons import sentence
from roadstead.protocol.machine import Span, SpanName
from roadstead.protocol.records import Attempt, WorkloadRecord


def span_of(attempt: Attempt, before: Attempt | None, workload: WorkloadRecord | None) -> Span | None:
    if before and (before.number, before.ending) == (attempt.number, attempt.ending):
        return None
    attributes: dict[str, str | float] = {
        "attempt": attempt.number,
        "cluster": attempt.cluster,
        "cluster_queue": attempt.admission.queue,
        "local_queue": workload.queue if workload else "",
        "priority_class": workload.priority_class if workload else "",
    }
    if (ending := attempt.ending) is None:
        requeued_at = attempt.earlier[-1].ending.at if attempt.earlier else 0.0
        queued_at = requeued_at or (workload.created if workload else attempt.admission.at)
        attributes["waited_seconds"] = max(0.0, attempt.granted_at - queued_at)
        return Span(SpanName.OFFER, attempt.workload, attempt.traceparent, attempt.admission.at, attributes)
    attributes |= {"outcome": ending.outcome, "reason": ending.reason, "message": sentence(ending.why, None)}
    if attempt.result is not None:
        return Span(SpanName.FINISH, attempt.workload, attempt.traceparent, 0.0, attributes)
    eviction = ending.eviction
    attributes |= {"by": "manager" if eviction else "cluster", "cause": eviction.cause if eviction else ""}
    return Span(
        SpanName.EVICT, attempt.workload, attempt.traceparent, eviction.at if eviction else 0.0, attributes
    )
