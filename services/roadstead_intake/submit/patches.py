"""The changes that may be made to a stored workload."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from roadstead.api.catalog import Catalog
from roadstead.api.meta import PRIORITY_LABEL
from roadstead.api.parsing.decode import Strict
from roadstead.errors import ConflictError, InvalidError, NotFoundError, quoted
from roadstead.fleet.strategy import strategy_of
from roadstead.jobs.kueue_settings import GATED_BY, gates_of
from roadstead.jobs.pod_set_updates import PodSetUpdate
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import AdmissionCheckState, Nominated, WorkloadRecord
from roadstead_intake.store.check_answers import with_pod_set_updates
from roadstead_intake.store.workload_state import WorkloadState


class PriorityClassRef(Strict, frozen=True):
    name: str
    kind: Literal["WorkloadPriorityClass"] = "WorkloadPriorityClass"
    group: Literal["kueue.x-k8s.io"] = "kueue.x-k8s.io"


class WorkloadSpecPatch(Strict, frozen=True):
    """Deactivates or activates a job, or gives it another priority class."""

    active: bool | None = None
    priority_class_ref: PriorityClassRef | None = None


class WorkloadStatusPatch(Strict, frozen=True):
    nominated_cluster_names: Annotated[tuple[Annotated[str, Meta(max_length=256)], ...], Meta(max_length=20)]


class WorkloadMetadataPatch(Strict, frozen=True):
    """Removes admission gates. The annotation names those that stay, or is null."""

    annotations: dict[str, str | None] = {}


class WorkloadPatch(Strict, frozen=True):
    """The fields of a Workload that may be changed after its job has been submitted."""

    spec: WorkloadSpecPatch = WorkloadSpecPatch()
    status: WorkloadStatusPatch | None = None
    attempt: int | None = None
    """If given, a nomination is refused unless it is for this attempt."""
    metadata: WorkloadMetadataPatch = WorkloadMetadataPatch()


class CheckUpdate(Strict, frozen=True):
    """An admission check's new state, from the controller of that check."""

    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    message: Annotated[str, Meta(max_length=1000)] = ""
    requeue_after_seconds: Annotated[float, Meta(ge=0, le=2**31)] = 0.0
    attempt: int | None = None
    """If given, the update is refused unless this is still the attempt that holds quota."""
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


def patched(state: WorkloadState, patch: WorkloadPatch, catalog: Catalog) -> WorkloadRecord:
    workload, spec = state.workload, patch.spec
    if state.phase is Phase.FINISHED:
        raise ConflictError("", "the job has finished")
    if spec.active is False:
        workload = replace(workload, active=False)
    elif spec.active and not state.is_active:
        workload = replace(workload, active=True, activation=workload.activation + 1)
    if spec.priority_class_ref is not None:
        name = spec.priority_class_ref.name
        if catalog.get("WorkloadPriorityClass", name) is None:
            raise InvalidError(
                "spec.priorityClassRef.name", f"WorkloadPriorityClass {quoted(name)} does not exist"
            )
        workload = replace(workload, labels=workload.labels | {PRIORITY_LABEL: name})
    if patch.status is not None:
        names = tuple(dict.fromkeys(patch.status.nominated_cluster_names))
        _check_nomination(state, patch.attempt, catalog)
        workload = replace(workload, nominated=Nominated(state.next_attempt, names))
    for key, text in patch.metadata.annotations.items():
        if key != GATED_BY:
            raise InvalidError("metadata.annotations", f"only {GATED_BY} can be changed")
        if not set(gates := gates_of({key: text or ""})) <= set(workload.gates):
            left = ", ".join(workload.gates) or "none"
            raise ConflictError(f"metadata.annotations[{key}]", f"a gate can only be removed; it has {left}")
        workload = replace(workload, gates=gates)
    return workload


def _check_nomination(state: WorkloadState, attempt: int | None, catalog: Catalog) -> None:
    field, workload = "status.nominatedClusterNames", state.workload
    if state.was_granted:
        raise ConflictError(field, f"cannot be set while status.clusterName is {state.cluster}")
    if attempt not in (None, state.next_attempt):
        raise ConflictError("attempt", f"the workload is at attempt {state.next_attempt}")
    local = catalog.local_queue(workload.namespace, workload.queue)
    if (
        local is not None
        and (dispatcher := strategy_of(catalog, local.cluster_queue).dispatcher) != "External"
    ):
        raise ConflictError(
            field, f"is set by the {dispatcher} dispatcher, which ClusterQueue {local.cluster_queue} uses"
        )


def checked(
    state: WorkloadState, name: str, update: CheckUpdate, catalog: Catalog, now: float
) -> WorkloadRecord:
    workload, reservation = state.workload, state.reservation
    if reservation is None or state.eviction is not None:
        raise ConflictError("", "the workload holds no quota, so none of its checks is open")
    if update.attempt not in (None, reservation.attempt):
        raise ConflictError("attempt", f"the workload has moved on to attempt {reservation.attempt}")
    if name not in catalog.checks(reservation.admission.queue, reservation.admission.flavors):
        raise NotFoundError(f"the workload has no admission check {quoted(name)}")
    if catalog.is_built_in(name):
        does = (
            "provisions nodes, so the agent" if catalog.provisions(name) else "chooses clusters, so dispatch"
        )
        raise InvalidError("", f"{name} {does} sets it")
    previous = workload.checks.get(name)
    if (
        previous is not None
        and previous.attempt == reservation.attempt
        and previous.state in ("Retry", "Rejected")
    ):
        if previous.state == update.state:
            return workload
        raise ConflictError("state", f"the check is {previous.state}, which has ended this attempt")
    check = AdmissionCheckState(
        update.state, reservation.attempt, now, update.message, update.requeue_after_seconds
    )
    active = workload.active and update.state != "Rejected"
    answered = replace(workload, checks=workload.checks | {name: check}, active=active)
    return with_pod_set_updates(answered, state, name, update.pod_set_updates)
