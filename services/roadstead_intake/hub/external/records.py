"""The workload that is stored for an external Workload, and how it follows that Workload's changes."""

from msgspec.structs import replace

from roadstead.admission.types import Admission
from roadstead.api.catalog import Catalog
from roadstead.api.kueue.configuration import Readiness
from roadstead.api.meta import PRIORITY_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.cluster_native import created_at, is_terminating
from roadstead.jobs.kueue_settings import gates_of_objects
from roadstead.jobs.labels import labels_of
from roadstead.migration import kueue_workload
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import (
    EXTERNAL_KIND,
    PODS_READY_TIMEOUT,
    Attempt,
    Eviction,
    ExternalState,
    InheritedQuota,
    Priority,
    SourceObjects,
    StopRequest,
    Submitter,
    WorkloadRecord,
)
from roadstead_intake.hub import workloads
from roadstead_intake.hub.external import reading, status
from roadstead_intake.hub.external.reading import Demand
from roadstead_intake.store.ids import IdSource
from roadstead_intake.store.workload_state import WorkloadState


def new_record(
    item: Manifest, demand: Demand, held: Admission | None, ids: IdSource, config_seq: int
) -> WorkloadRecord:
    """`held` is the quota that it has been admitted with already, by Kueue or before the store was lost."""
    metadata = item["metadata"]
    return WorkloadRecord(
        uid=ids.uid(),
        kind=EXTERNAL_KIND,
        namespace=metadata["namespace"],
        name=metadata["name"],
        queue=demand.queue,
        created=created_at([item], ids.time()),
        pod_sets=demand.pod_sets,
        digest=demand.size,
        labels={key: value for key, value in labels_of(item).items() if key != PRIORITY_LABEL},
        max_run_seconds=demand.max_run_seconds,
        config_seq=config_seq,
        active=workloads.is_active_in(item),
        source=SourceObjects((metadata["uid"],), demand.size),
        external=ExternalState(started=int(held is not None), hold=_hold(item)),
        inherited=InheritedQuota(1, held) if held else None,
        gates=() if held else gates_of_objects([item]),
        priority=Priority(demand.priority),
        submitter=Submitter("hub"),
        traceparent=ids.traceparent(),
    )


def is_outdated(workload: WorkloadRecord, demand: Demand) -> bool:
    """Whether it has changed its queue or its pods, or grown. Quota may be reserving for it as it was."""
    counts = {each.name: each.count for each in workload.pod_sets}
    return demand.size != workload.digest or any(
        each.count > counts.get(each.name, 0) for each in demand.pod_sets
    )


def is_uncharged(item: Manifest, state: WorkloadState) -> bool:
    """Whether it is admitted on the hub, and no attempt says so or is about to."""
    inherited = state.workload.inherited
    is_coming = inherited is not None and inherited.attempt > (
        state.last_attempt.number if state.last_attempt else 0
    )
    return kueue_workload.is_admitted(item) and state.phase is not Phase.GRANTED and not is_coming


def revised(
    item: Manifest, demand: Demand | None, state: WorkloadState, catalog: Catalog, now: float
) -> WorkloadRecord:
    """The workload with what the hub now shows. `demand` is None if the spec cannot be used any more."""
    workload = state.workload
    if state.reservation is not None and status.shows_reservation(item, state):
        workload = workloads.with_checks(item, state, catalog, now)
    seen = workload.external or ExternalState()
    seen = replace(
        seen,
        hold=_hold(item),
        is_unready=kueue_workload.condition_of(item, "PodsReady").get("status") == "False",
    )
    if state.phase is Phase.GRANTED and (attempt := state.active_attempt) is not None:
        seen = _with_attempt(seen, item, attempt, state.eviction)
        if seen.stop_request is None or seen.stop_request.attempt != attempt.number:
            seen = replace(seen, stop_request=_stop_request(item, demand, workload, attempt, catalog, now))
    # A rejected check deactivates it by way of `spec.active`, so that field alone decides here.
    is_active, was_active = workloads.is_active_in(item), state.workload.active
    workload = replace(
        workload,
        external=seen,
        active=is_active,
        activation=workload.activation + (is_active and not was_active),
        gates=() if kueue_workload.is_admitted(item) else gates_of_objects([item]),
    )
    if demand is None:
        return workload
    workload = replace(workload, priority=Priority(demand.priority), max_run_seconds=demand.max_run_seconds)
    if is_outdated(workload, demand):
        return workload
    pairs = zip(workload.pod_sets, demand.pod_sets, strict=True)
    return replace(
        workload, pod_sets=tuple(replace(old, count=new.count, min_count=new.min_count) for old, new in pairs)
    )


def finished(item: Manifest, workload: WorkloadRecord) -> WorkloadRecord:
    """The hold keeps it from new quota, should its attempt have just ended in another way."""
    seen = workload.external or ExternalState()
    return replace(workload, external=replace(seen, result=reading.result_of(item), hold="it has finished"))


def _hold(item: Manifest) -> str:
    if is_terminating(item):
        return "it is being deleted"
    return "its controller has put it on hold" if reading.is_on_hold(item) else ""


def _with_attempt(
    seen: ExternalState, item: Manifest, attempt: Attempt, eviction: Eviction | None
) -> ExternalState:
    """A controller says that its pods are gone by setting QuotaReserved to False, as Kueue's own do."""
    if kueue_workload.is_admitted(item):
        return replace(seen, started=attempt.number)
    if seen.stopped < attempt.number and (eviction or seen.hold or seen.started == attempt.number):
        return replace(seen, stopped=attempt.number, stopped_for=eviction)
    return seen


def _stop_request(
    item: Manifest,
    demand: Demand | None,
    workload: WorkloadRecord,
    attempt: Attempt,
    catalog: Catalog,
    now: float,
) -> StopRequest | None:
    if not kueue_workload.is_admitted(item):
        return None
    if demand is not None and workload.digest not in ("", demand.size):
        return StopRequest(
            attempt.number, "Edited", "Its queue or its pods were changed while it was admitted."
        )
    ready, readiness = kueue_workload.condition_of(item, "PodsReady"), catalog.settings.readiness
    # A controller that never reports readiness would lose its Workload every half hour, with nobody asking.
    if ready.get("status") == "True" or not (ready or readiness):
        return None
    readiness = readiness or Readiness()
    since, limit = attempt.granted_at, readiness.timeout
    if ready.get("reason") == "WaitForRecovery":
        since, limit = max(since, kueue_workload.changed_at(ready, now)), readiness.recovery
    if limit and now >= since + limit:
        return StopRequest(
            attempt.number, PODS_READY_TIMEOUT, f"Its pods were not all ready within {limit:g}s."
        )
    return None


def must_deactivate(item: Manifest, state: WorkloadState) -> bool:
    """Whether an eviction has deactivated it, and its `spec.active` does not say so yet."""
    workload, reservation = state.workload, state.reservation
    is_evicted_so = bool(
        reservation
        and reservation.eviction
        and reservation.eviction.deactivates
        and reservation.activation == workload.activation
    )
    return workload.active and workloads.is_active_in(item) and (is_evicted_so or not state.is_active)
