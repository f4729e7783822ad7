"""What a published decision adds to its job's trace, the log and the metrics."""

from roadstead.admission.types import Admission
from roadstead.admission.workload import WorkloadInfo
from roadstead.protocol.attempt_state import next_attempt_number
from roadstead.protocol.machine import Span, SpanName
from roadstead.protocol.records import Attempt, Reservation, WorkloadRecord
from roadstead_quota.workload_info import waiting_since


def reserved(workload: WorkloadRecord, last: Attempt | None, admission: Admission) -> Span:
    attributes: dict[str, str | float] = {
        "attempt": next_attempt_number(last),
        "cluster_queue": admission.queue,
        "local_queue": workload.queue,
        "priority_class": workload.priority_class,
    }
    since = waiting_since(workload, last)
    return Span(SpanName.WAIT_FOR_QUOTA, workload.key, workload.traceparent, since, attributes)


def preempted(reservation: Reservation, by: WorkloadInfo, cause: str) -> Span:
    attributes: dict[str, str | float] = {
        "attempt": reservation.attempt,
        "preemptor": by.title,
        "preempting_cluster_queue": by.queue.name if by.queue else "",
        "reason": cause,
    }
    return Span(SpanName.PREEMPT, reservation.workload, reservation.traceparent, 0.0, attributes)
