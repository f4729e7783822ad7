"""The status that an external Workload should have. What its controller wrote there is kept."""

from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import conditions_in, true_conditions
from roadstead.migration import kueue_workload
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import PODS_READY_TIMEOUT, Eviction, requeue_time
from roadstead_intake.hub import workloads
from roadstead_intake.hub.external import reading
from roadstead_intake.status.workload import condition
from roadstead_intake.store.workload_state import WorkloadState

_EVICTION = ("Evicted", "Preempted")
# By the reason of an eviction, Kueue's reason for queueing the Workload again.
_REQUEUED = {
    "Deactivated": "Reactivated",
    PODS_READY_TIMEOUT: "BackoffFinished",
    "AdmissionCheck": "BackoffFinished",
    "ClusterQueueStopped": "ClusterQueueRestarted",
    "LocalQueueStopped": "LocalQueueRestarted",
}


def _reserved_message(state: WorkloadState) -> str:
    """It names the attempt, since it is written with the checks, whose answers count only for that one."""
    assert state.admission is not None
    return f"Quota reserved in ClusterQueue {state.admission.queue}, for attempt {state.admitted_attempt}"


def shows_reservation(item: Manifest, state: WorkloadState) -> bool:
    reserved = true_conditions(item).get("QuotaReserved", {})
    return state.holds_quota and reserved.get("message") == _reserved_message(state)


def status_due(
    item: Manifest, rendered: Manifest, state: WorkloadState, catalog: Catalog, now: float
) -> Manifest:
    """`rendered` is the status that the workload has over HTTP."""
    status: Manifest = item.get("status") or {}
    ours = {each["type"]: each for each in rendered["conditions"]}
    seen, is_admitted = state.workload.external, kueue_workload.is_admitted(item)
    assert seen is not None
    if is_admitted and state.phase is not Phase.GRANTED:  # It is about to be charged.
        return status
    if is_admitted and state.eviction is not None:  # It keeps its quota until its controller gives that back.
        return _with_conditions(status, _evicted(ours, state.eviction))
    if not state.holds_quota:
        return _waiting(item, rendered, state, now)
    if not is_admitted and (state.eviction or seen.hold or seen.stopped >= state.admitted_attempt):
        return status
    is_shown = is_admitted or shows_reservation(item, state)
    conditions = [ours["QuotaReserved"] | {"message": _reserved_message(state)}, ours["Admitted"]]
    if not is_shown:
        conditions += _requeued(item, True, now)
        conditions += (
            condition(kind, False, "QuotaReserved", f"Previously: {each.get('message', '')}", now)
            for kind, each in true_conditions(item).items()
            if kind in _EVICTION
        )
        status = status | {"admission": rendered["admission"]}
    answers = {each["name"]: each for each in workloads.checks_in(item)} if is_shown else {}
    checks = [
        each if catalog.is_built_in(each["name"]) else answers.get(each["name"], each)
        for each in rendered.get("admissionChecks", ())
    ]
    parts = {"admissionChecks": checks, "requeueState": rendered.get("requeueState")}
    return _with_parts(_with_conditions(status, conditions), parts)


def refused_status(item: Manifest, why: str, now: float) -> Manifest:
    return _unreserved(item, condition("QuotaReserved", False, "Inadmissible", why, now), now)


def finished_status(item: Manifest, reason: str, message: str, now: float) -> Manifest:
    return _with_conditions(item.get("status") or {}, [condition("Finished", True, reason, message, now)])


def _waiting(item: Manifest, rendered: Manifest, state: WorkloadState, now: float) -> Manifest:
    ours = {each["type"]: each for each in rendered["conditions"]}
    status = _unreserved(item, ours["QuotaReserved"], now)
    ending = state.last_attempt.ending if state.last_attempt else None
    if ending and "Evicted" in ours and "QuotaReserved" in true_conditions(item):  # It had not been admitted.
        status = _with_conditions(status, _evicted(ours, ending.eviction))
    if ending and ending.eviction and ending.eviction.deactivates and not state.is_active:
        status = _with_conditions(status, _evicted(ours, ending.eviction))
    may_wait = state.is_active and now >= requeue_time(state.workload, state.last_attempt)
    may_wait &= ours["QuotaReserved"]["reason"] not in ("Suspended", "OnHold")
    status = _with_conditions(status, _requeued(item | {"status": status}, may_wait, now))
    return _with_parts(status, {key: rendered.get(key) for key in ("requeueState", "schedulingStats")})


def _unreserved(item: Manifest, reserved: Manifest, now: float) -> Manifest:
    """A controller that gives quota back by server-side apply cannot remove the fields that intake wrote."""
    conditions = [] if reading.is_on_hold(item) else [reserved]
    if kueue_workload.condition_of(item, "Admitted"):
        conditions.append(condition("Admitted", False, "NoReservation", "It holds no quota", now))
    status = _with_conditions(item.get("status") or {}, conditions)
    return _with_parts(status, {"admission": None, "admissionChecks": None})


def _evicted(ours: dict[str, Manifest], eviction: Eviction | None) -> list[Manifest]:
    """By a reason such as DeactivatedDueToAdmissionCheck, a controller knows that it may delete its job."""
    conditions = [ours[kind] for kind in _EVICTION if kind in ours]
    if eviction is not None and eviction.reason == "Deactivated" and eviction.cause:
        conditions[0] = conditions[0] | {"reason": f"DeactivatedDueTo{eviction.cause}"}
    return conditions


def _requeued(item: Manifest, is_queued: bool, now: float) -> list[Manifest]:
    if (evicted := true_conditions(item).get("Evicted")) is None:
        return []
    reason, message = str(evicted.get("reason") or "Evicted"), str(evicted.get("message") or "")
    if is_queued:
        reason = _REQUEUED.get(reason.partition("DueTo")[0], reason)
    return [condition("Requeued", is_queued, reason, message, now)]


def _with_conditions(status: Manifest, changed: list[Manifest]) -> Manifest:
    conditions = {each["type"]: each for each in conditions_in(status)}
    for new in changed:
        old = conditions.get(new["type"], {})
        is_same = old.get("status") == new["status"] and old.get("lastTransitionTime")
        conditions[new["type"]] = new | ({"lastTransitionTime": old["lastTransitionTime"]} if is_same else {})
    return status | {"conditions": list(conditions.values())}


def _with_parts(status: Manifest, parts: Manifest) -> Manifest:
    """A part that is empty is removed."""
    return {key: value for key, value in (status | parts).items() if value or key not in parts}
