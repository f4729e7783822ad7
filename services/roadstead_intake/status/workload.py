"""Shows a workload's records as Kueue's Workload, and as the job that was submitted."""

from collections import Counter

import msgspec

from roadstead.admission.explain import PendingReason
from roadstead.admission.reasons import Namespaces, sentence
from roadstead.admission.types import Admission
from roadstead.api.catalog import Catalog
from roadstead.api.kueue import types as kueue
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import format_amount
from roadstead.api.resources import BY_KIND
from roadstead.jobs.adapter import JobAdapter, conditions_in, new_condition
from roadstead.jobs.kueue_settings import GATED_BY, why_gated
from roadstead.jobs.labels import ATTEMPT_LABEL
from roadstead.jobs.pod_set import PodSet, place_pod
from roadstead.jobs.submission import with_labels
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.messages import RoundView
from roadstead.protocol.records import (
    SIMULATED,
    WAITING_FOR_REPLACEMENTS,
    Attempt,
    Eviction,
    Report,
    WorkloadRecord,
    requeue_time,
)
from roadstead.telemetry.context import to_headers
from roadstead_intake.store.selection import workload_labels, workload_name
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.timestamps import timestamp

ATTEMPT_ANNOTATION = ATTEMPT_LABEL
TRACE_ANNOTATION = "roadstead.dev/traceparent"
SIMULATED_ANNOTATION = "roadstead.dev/simulated"
SUBMITTER_ANNOTATION = "roadstead.dev/submitter"


def condition(kind: str, holds: bool, reason: str, message: str, at: float) -> Manifest:
    return new_condition(kind, holds, reason, message, timestamp(at))


def workload_conditions(
    state: WorkloadState,
    visible: Namespaces,
    wait: PendingReason | None = None,
    offer: RoundView | None = None,
) -> list[Manifest]:
    workload, attempt, admission = state.workload, state.active_attempt, state.admission
    if admission is not None:
        message = f"Quota reserved in ClusterQueue {admission.queue}"
        conditions = [condition("QuotaReserved", True, "QuotaReserved", message, admission.at)]
    else:
        wait = pending_reason(state, wait)
        message = sentence(wait.why, visible)
        conditions = [condition("QuotaReserved", False, wait.reason, message, state.waiting_since)]
    if attempt is not None and workload.external is not None:
        message = "Its controller may run it on the hub"
        conditions.append(condition("Admitted", True, "Admitted", message, attempt.granted_at))
        ready_at = 0.0 if workload.external.is_unready else attempt.granted_at
        conditions.append(_pods_ready(Report("running", attempt.granted_at, ready_at=ready_at)))
    elif attempt is not None:
        message = f"Granted to {attempt.cluster}{f'. {while_silent(attempt)}' if state.is_cut_off else ''}"
        conditions.append(condition("Admitted", True, "Admitted", message, attempt.granted_at))
        conditions.append(_pods_ready(state.report or Report("starting", attempt.granted_at)))
    elif admission is not None:
        message = sentence(offer.why, visible) if offer and offer.why else "waiting for a cluster"
        conditions.append(condition("Admitted", False, "UnsatisfiedAdmissionChecks", message, admission.at))
    conditions += _eviction_conditions(state, visible) + _replacement_condition(state)
    if (result := state.result) is not None:
        message = result.message or f"{workload.kind} {result.outcome} on {state.cluster}"
        conditions.append(condition("Finished", True, result.outcome.title(), message, result.at))
    return conditions


def _replacement_condition(state: WorkloadState) -> list[Manifest]:
    group = state.workload.after(state.last_attempt).group if state.result is None else None
    if group is None or state.workload.kind == "Pod" or not (group.revision or group.endings):
        return []
    ended = [each.name for each in group.by_id.values() if each.ending in ("Failed", "Deleted")]
    if not ended:
        return [
            condition(
                WAITING_FOR_REPLACEMENTS, False, "PodsReady", "No pod has to be replaced", state.waiting_since
            )
        ]
    message = f"These pods have failed or were deleted: {', '.join(sorted(ended)[:5])}"
    return [condition(WAITING_FOR_REPLACEMENTS, True, "PodsFailed", message, state.waiting_since)]


def while_silent(attempt: Attempt) -> str:
    if attempt.lost_after:
        return f"Its agent is silent, and after {attempt.lost_after:g}s of that the job is queued again"
    return (
        "Its agent is silent, so the job keeps its quota and is started nowhere else. If the cluster will "
        f"not return, an admin releases it with `roadstead cluster gone {attempt.cluster}`"
    )


def _pods_ready(report: Report) -> Manifest:
    if report.ready_at and not report.unready_since:
        return condition("PodsReady", True, "Started", "All pods are ready", report.ready_at)
    reason, message = "WaitForRecovery" if report.ready_at else "WaitForStart", "Not all pods are ready"
    if report.outcome is None and report.reason:
        reason, message = report.reason, report.message
    return condition("PodsReady", False, reason, message, report.unready_since or report.at)


def pending_reason(state: WorkloadState, from_quota: PendingReason | None) -> PendingReason:
    if missing_members := state.workload.missing_members:
        total = missing_members + len(state.workload.members)
        return PendingReason(
            "Waiting",
            "PendingEvaluation",
            f"it waits for {missing_members} more of its {total} pods to be submitted",
        )
    if not state.is_active:
        remedy = "setting spec.active of its Workload" if state.workload.source else "`roadstead activate`"
        return PendingReason("Stopped", "Deactivated", f"it is deactivated; {remedy} queues it again")
    if gates := state.workload.gates:
        return PendingReason("Stopped", "AdmissionGated", why_gated(gates))
    if (seen := state.workload.external) is not None and seen.hold:
        return PendingReason("Stopped", "OnHold", seen.hold)
    if (group := state.workload.after(state.last_attempt).group) is not None and group.awaited:
        why = f"it holds no quota while it waits for {group.awaited} of its pods to be replaced"
        return PendingReason("Waiting", WAITING_FOR_REPLACEMENTS, why)
    return from_quota or PendingReason(
        "Waiting", "PendingEvaluation", "the quota service has not placed it yet"
    )


def _eviction_conditions(state: WorkloadState, visible: Namespaces) -> list[Manifest]:
    past = [each.ending for each in state.history if each.ending.outcome in ("stopped", "rejected")]
    if state.eviction is not None:
        eviction, current = state.eviction, True
    elif past:
        eviction = past[-1].eviction or Eviction.of(past[-1].reason or "Stopped", past[-1].why, past[-1].at)
        current = state.phase is Phase.WAITING
    else:
        return []
    kinds, message = {"Evicted": eviction.reason}, sentence(eviction.why, visible)
    if eviction.reason == "Preempted":
        kinds["Preempted"] = eviction.cause or "OnWorker"
    if current:
        return [condition(kind, True, reason, message, eviction.at) for kind, reason in kinds.items()]
    assert state.admission is not None
    message = f"Previously: {message}"
    return [condition(kind, False, "QuotaReserved", message, state.admission.at) for kind in kinds]


def render_workload(
    state: WorkloadState,
    catalog: Catalog,
    visible: Namespaces,
    wait: PendingReason | None,
    offer: RoundView | None,
) -> Manifest:
    workload, attempt = state.workload, state.active_attempt
    status: Manifest = {"conditions": workload_conditions(state, visible, wait, offer)}
    annotations = {TRACE_ANNOTATION: to_headers(workload.traceparent).get("traceparent", "")}
    if workload.gates:
        annotations[GATED_BY] = ",".join(workload.gates)
    if (admission := state.admission) is not None:
        annotations[ATTEMPT_ANNOTATION] = str(state.admitted_attempt)
        status["admission"] = render_admission(admission)
        if checks := catalog.checks(admission.queue, admission.flavors):
            status["admissionChecks"] = [_check(state, name, catalog, admission.at) for name in checks]
    if (result := state.result) is not None and result.reason == SIMULATED:
        annotations[SIMULATED_ANNOTATION] = "true"
    if attempt is not None:
        status["clusterName"] = attempt.cluster
        counts = {each.name: each.count for each in workload.pod_sets}
        if spare := [
            {"name": name, "count": counts.get(name, 0) - count}
            for name, count in attempt.pods_still_needed.items()
        ]:
            status["reclaimablePods"] = spare
    elif nominated := state.nominated_clusters:
        status["nominatedClusterNames"] = list(nominated)
    elif offer is not None and offer.offered:
        status["nominatedClusterNames"] = list(offer.offered)
    if evictions := Counter(each.ending.reason for each in state.history if each.ending.outcome == "stopped"):
        status["schedulingStats"] = {
            "evictions": [{"reason": why, "underlyingCause": "", "count": n} for why, n in evictions.items()]
        }
    last_attempt = state.last_attempt
    if last_attempt is not None and last_attempt.timeouts and last_attempt.activation == workload.activation:
        until = requeue_time(workload, last_attempt)
        status["requeueState"] = {"count": last_attempt.timeouts}
        status["requeueState"] |= {"requeueAt": timestamp(until)} if until else {}
    spec = _spec(workload, catalog) | {"active": state.is_active}
    return _workload_head(workload, annotations) | {"spec": spec, "status": status}


def render_unreadable(workload: WorkloadRecord, *, as_job: bool) -> Manifest:
    """A stand-in for a job that could not be rendered, so that it is still listed and can be deleted."""
    message = "intake cannot show this job; its log says why"
    unknown = condition("QuotaReserved", False, "Unreadable", message, workload.created) | {
        "status": "Unknown"
    }
    item = _workload_head(workload, {}) | {"status": {"conditions": [unknown]}}
    if not as_job:
        return item | {"spec": {"queueName": workload.queue, "active": workload.active, "podSets": []}}
    metadata = {key: item["metadata"][key] for key in ("namespace", "uid", "creationTimestamp")}
    metadata |= {"name": workload.name, "labels": workload.labels}
    return item | _type_of(workload) | {"metadata": metadata, "spec": {}}


def _type_of(workload: WorkloadRecord) -> Manifest:
    return {"apiVersion": workload.api_version or BY_KIND[workload.kind].api_version, "kind": workload.kind}


def _workload_head(workload: WorkloadRecord, annotations: dict[str, str]) -> Manifest:
    owner = _type_of(workload) | {"name": workload.name}
    metadata = {
        "name": workload_name(workload),
        "namespace": workload.namespace,
        "uid": workload.uid,
        "creationTimestamp": timestamp(workload.created),
        "labels": workload_labels(workload),
        "annotations": annotations,
        "ownerReferences": [owner | {"uid": workload.uid, "controller": True, "blockOwnerDeletion": True}],
    }
    return {"apiVersion": kueue.API_VERSION, "kind": "Workload", "metadata": metadata}


def _spec(workload: WorkloadRecord, catalog: Catalog) -> Manifest:
    spec: Manifest = {"queueName": workload.queue, "podSets": [_pod_set(each) for each in workload.pod_sets]}
    if isinstance(priority := workload.priority_in(catalog), int):
        spec["priority"] = priority
    for kind, name in zip(("WorkloadPriorityClass", "PriorityClass"), workload.priority_classes, strict=True):
        if name:
            spec.setdefault("priorityClassRef", {"group": BY_KIND[kind].group, "kind": kind, "name": name})
    if workload.max_run_seconds is not None:
        spec["maximumExecutionTimeSeconds"] = int(workload.max_run_seconds)
    return spec


def quantities(amounts: dict[str, int]) -> dict[str, str]:
    return {resource: format_amount(resource, amount) for resource, amount in amounts.items()}


def _pod_set(pod_set: PodSet) -> Manifest:
    """The template is what admission saw: one container that requests what the whole pod does."""
    pod = {"containers": [{"name": "pod", "resources": {"requests": quantities(pod_set.requests)}}]}
    rendered: Manifest = {"name": pod_set.name, "count": pod_set.count}
    if pod_set.min_count:
        rendered["minCount"] = pod_set.min_count
    if (request := pod_set.topology) is not None:
        rendered["topologyRequest"] = {request.mode: request.level or True}
        rendered["topologyRequest"] |= {"podSetGroupName": request.group} if request.group else {}
    return rendered | {"template": {"spec": place_pod(pod, pod_set.placement)}}


def render_admission(admission: Admission) -> Manifest:
    assignments = [
        {
            "name": each.name,
            "count": each.count,
            "flavors": each.flavors,
            "resourceUsage": quantities(each.usage),
        }
        for each in admission.pod_sets
    ]
    return {"clusterQueue": admission.queue, "podSetAssignments": assignments}


def _check(state: WorkloadState, name: str, catalog: Catalog, at: float) -> Manifest:
    answer, message, updates = "Pending", "", {}
    stored_check, attempt = state.workload.checks.get(name), state.active_attempt
    if catalog.multikueue_config(name) is not None and attempt is not None:
        answer, at = "Ready", attempt.granted_at
        message = f'The workload got reservation on "{attempt.cluster}"'
    elif catalog.provisions(name) and state.workload.external is not None:
        answer, message = "Ready", "No nodes are requested for a Workload that its own controller runs"
    elif catalog.provisions(name):
        report = state.report if attempt is not None else None
        if report is not None and report.object_uid:
            answer, message = "Ready", f"It has its nodes on {state.cluster}"
        else:
            message = report.message if report else "The cluster that gets the job asks for its nodes"
    elif catalog.is_built_in(name) and catalog.multikueue_config(name) is None:
        answer, message = "Ready", f"Dispatch evaluates Placement {catalog.placement_of_check(name)} itself"
    elif stored_check is not None and stored_check.attempt == state.admitted_attempt:
        answer, message, at = stored_check.state, stored_check.message, stored_check.at
        if stored_check.pod_set_updates:
            updates = {
                "podSetUpdates": msgspec.json.decode(msgspec.json.encode(stored_check.pod_set_updates))
            }
    return {"name": name, "state": answer, "message": message, "lastTransitionTime": timestamp(at)} | updates


def job_status(state: WorkloadState) -> Manifest:
    """The status that the worker reports. It shows a result only once the manager has recorded one."""
    attempt = state.active_attempt
    if attempt is None:
        return {
            "conditions": [condition("Suspended", True, "JobSuspended", "Queued", state.workload.created)]
        }
    status: Manifest = {"startTime": timestamp(attempt.granted_at)}
    status |= state.report.status if state.report else {}
    own = conditions_in(status)
    conditions = [each for each in own if each["type"] not in ("Complete", "Failed")]
    if (result := state.result) is not None:
        kind = "Complete" if result.outcome == "succeeded" else "Failed"
        reported = next((each for each in own if (each["type"], each["status"]) == (kind, "True")), None)
        conditions.append(reported or condition(kind, True, result.reason or kind, result.message, result.at))
        if kind == "Complete":
            status.setdefault("completionTime", timestamp(result.at))
    return status | {"conditions": conditions}


def render_job(state: WorkloadState, stored: msgspec.Raw, kind: JobAdapter | None) -> Manifest:
    workload, job = state.workload, with_labels(stored, state.workload.labels)
    job["metadata"] |= {"uid": workload.uid, "creationTimestamp": timestamp(workload.created)}
    job = kind.suspended(job, not state.was_granted) if kind else job
    return job | {"status": job_status(state)}
