"""Why a job that holds quota must give it back, apart from preemption."""

import math

from roadstead.api.catalog import Catalog
from roadstead.protocol.records import (
    HANDED_BACK,
    WAITING_FOR_REPLACEMENTS,
    Attempt,
    Eviction,
    Reservation,
    WorkloadRecord,
)


def deadline(workload: WorkloadRecord, attempt: Attempt) -> float:
    if workload.max_run_seconds is None or attempt.is_provisioning:
        return math.inf
    return attempt.granted_at + workload.max_run_seconds - attempt.earlier_run_seconds


def drained(catalog: Catalog, attempt: Attempt | None, now: float) -> Eviction | None:
    cordon = catalog.get("Cordon", attempt.cluster) if attempt else None
    if cordon is None or not cordon.body.spec.drain:
        return None
    message = f"Cluster {cordon.key} is being drained. The job will restart from the beginning."
    return Eviction("ClusterDrained", message, now)


def reason_to_stop(
    reservation: Reservation, workload: WorkloadRecord | None, attempt: Attempt | None, now: float
) -> Eviction | None:
    if workload is None:
        return Eviction("Deleted", "The job was deleted.", now)
    if workload.is_handed_back:
        return Eviction(HANDED_BACK, "The job goes on under Kueue.", now)
    for name, check in workload.checks.items():
        if check.attempt == reservation.attempt and check.state == "Retry":
            return Eviction(
                "AdmissionCheck", f"AdmissionCheck {name} asked for a retry: {check.message}", now
            )
        if check.attempt == reservation.attempt and check.state == "Rejected":
            message = f"AdmissionCheck {name} rejected the job: {check.message}"
            return Eviction("Deactivated", message, now, cause="AdmissionCheck", deactivates=True)
    if not workload.active or workload.activation != reservation.activation:
        return Eviction("Deactivated", "The workload was deactivated.", now)
    if (
        asked := workload.external and workload.external.stop_request
    ) and asked.attempt == reservation.attempt:
        return Eviction(asked.reason, asked.message, now)
    if (
        attempt is None
        and workload.group
        and workload.group.awaited
        and not workload.adopted_in(reservation.attempt)
    ):
        return Eviction(WAITING_FOR_REPLACEMENTS, "A pod was deleted before the group had started.", now)
    if attempt is not None and now >= deadline(workload, attempt):
        message = f"It reached its maximum run time of {workload.max_run_seconds:.0f}s and was deactivated."
        return Eviction("Deactivated", message, now, cause="MaximumExecutionTimeExceeded", deactivates=True)
    return None
