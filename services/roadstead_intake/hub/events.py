"""The Kubernetes Events that a job or an external Workload on the hub should have had so far."""

from collections.abc import Iterator

from roadstead.admission.reasons import sentence
from roadstead.api.parsing.documents import Manifest
from roadstead.kube.events import KubeEvent
from roadstead.migration.kueue_workload import condition_of
from roadstead_intake.store.workload_state import WorkloadState


def events_due(state: WorkloadState, conditions: list[Manifest]) -> Iterator[KubeEvent]:
    """Past attempts are included, since a short one may never be seen running.

    Each Event has an `occasion` of its own, by which the caller posts it only once.
    """
    uid = state.workload.uid
    visible = frozenset([state.workload.namespace])
    for past in state.history:
        ending, occasion = past.ending, f"{uid}.{past.number}"
        if past.cluster:
            yield _admitted(past.cluster, occasion)
        reason = "Evicted" if ending.outcome in ("stopped", "rejected") else ending.outcome.title()
        summary = f"{ending.reason or reason}{past.cluster and f' on {past.cluster}'}"
        message = ": ".join(filter(None, (summary, sentence(ending.why, visible))))
        yield KubeEvent(reason, message, ending.outcome != "succeeded", f"{occasion}.ended")
    if (attempt := state.open_attempt) is not None:
        yield _admitted(attempt.cluster, f"{uid}.{attempt.number}")
    if (reserved := conditions[0])["status"] == "False" and reserved["reason"] != "PendingEvaluation":
        yield KubeEvent(
            "Pending", reserved["message"], False, f"{uid}.{state.next_attempt}.{reserved['reason']}"
        )


def events_between(old: Manifest, new: Manifest, occasion: str) -> list[KubeEvent]:
    """For an external Workload whose status has just been written."""
    events = []
    for kind, holds, reason in (
        ("Evicted", "True", "Evicted"),
        ("QuotaReserved", "False", "Pending"),
        ("Admitted", "True", "Admitted"),
    ):
        before, after = condition_of(old, kind), condition_of(new, kind)
        if after.get("status") == holds and any(
            before.get(key) != after.get(key) for key in ("status", "reason")
        ):
            is_warning = kind == "Evicted" or after.get("reason") == "Inadmissible"
            events.append(KubeEvent(reason, after["message"], is_warning, occasion))
    return events


def _admitted(cluster: str, occasion: str) -> KubeEvent:
    return KubeEvent("Admitted", f"Granted to {cluster}", False, occasion)
