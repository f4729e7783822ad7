"""The attempts of an external Workload, which somebody else created on the hub and their controller runs.

No cluster is offered one. An open attempt lets intake show the Workload as admitted, and it ends when intake
has seen that the controller is done.
"""

from msgspec.structs import replace

from roadstead.api.kueue.configuration import WaitForPodsReady
from roadstead.fleet.eligibility import ClusterEligibility
from roadstead.protocol.records import (
    HUB,
    PODS_READY_TIMEOUT,
    Attempt,
    AttemptEnd,
    Eviction,
    Report,
    Reservation,
    WorkloadRecord,
)
from roadstead_dispatch import attempts
from roadstead_dispatch.offers.nomination import open_check, stopped_queue


def runs_already(workload: WorkloadRecord, reservation: Reservation) -> bool:
    """It was admitted on the hub before it had this reservation, so nothing may hold its attempt up."""
    inherited = workload.inherited
    return bool(workload.external and inherited and inherited.attempt == reservation.attempt)


def place(
    workload: WorkloadRecord, reservation: Reservation, fleet: ClusterEligibility, now: float
) -> str | Eviction | None:
    """The hub's name as a cluster, or why the quota must go back, or None while a check is open."""
    queue = reservation.admission.queue
    if not runs_already(workload, reservation):
        if stop := stopped_queue(workload, queue, fleet.catalog):
            return Eviction(stop.reason, f"Its reservation was cancelled: {stop.message}.", now)
        if workload.external and workload.external.hold:
            return Eviction("OnHold", f"Its reservation was cancelled: {workload.external.hold}.", now)
        if open_check(workload, reservation, fleet.catalog):
            return None
    eligible = fleet.eligible(workload.kind, workload.namespace, workload.queue, queue, workload.routing)
    return reservation.cluster or next(iter(eligible.clusters or eligible.passed_over), HUB)


def begin(
    workload: WorkloadRecord, reservation: Reservation, last: Attempt | None, cluster: str, now: float
) -> Attempt:
    """It does not depend on the hub's agent, so it is never given up as lost."""
    began = min(now, reservation.admission.at) if runs_already(workload, reservation) else now
    return replace(attempts.begin(reservation, last, cluster, began), lost_after=0.0)


def followed(
    attempt: Attempt,
    workload: WorkloadRecord,
    eviction: Eviction | None,
    settings: WaitForPodsReady,
    now: float,
) -> Attempt:
    """An open attempt, with what intake has seen of its Workload since."""
    seen = workload.external
    assert seen is not None
    if (result := seen.result) is not None:
        return replace(attempt, ending=AttemptEnd(result.outcome, now, result.reason, result.message))
    if seen.stopped < attempt.number:
        admitted = {each.name: each.count for each in attempt.admission.pod_sets}
        fewer = {
            each.name: each.count for each in workload.pod_sets if each.count < admitted.get(each.name, 0)
        }
        return replace(attempt, pods_still_needed=fewer)
    eviction = seen.stopped_for or eviction
    if eviction is not None and eviction.reason == PODS_READY_TIMEOUT:
        report = Report("stopped", now, reason=eviction.reason, message=eviction.message)
        return attempts.end_reported(attempt, report, None, settings.requeuing_strategy, now)
    given_back = Eviction("Stopped", "Its controller gave the quota back.", now)
    return attempts.end_evicted(attempt, eviction or given_back, now)


def deletion(now: float) -> Eviction:
    return Eviction("Deleted", "The Workload was deleted.", now)
