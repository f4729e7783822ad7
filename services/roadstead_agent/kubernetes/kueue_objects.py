"""Builds the Workload that a worker's own Kueue is asked about, and reads Kueue's answer from its status."""

from roadstead.admission.reasons import Reason, Unscreened
from roadstead.api.kueue import types as kueue
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import JobAdapter, conditions_in, true_conditions
from roadstead.jobs.kinds.pod import FAST_ADMISSION, PARENT
from roadstead.jobs.paths import without
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.serving_pods import MANAGED_LABEL
from roadstead.migration.for_kueue import workload_pod_set
from roadstead.protocol.records import JobSummary
from roadstead_agent.core.admitter import ADMITTED, AdmitterStatus
from roadstead_agent.core.kueue_admitter import UNDECIDED, workload_name
from roadstead_agent.executor import EVICTED_ON_WORKER, Observation


def pod_sets_of(
    kind: JobAdapter, defaulted: Manifest, job: JobSummary, registry: JobRegistry
) -> list[Manifest]:
    """Kueue compares the templates, so `defaulted` is the job as the API server would store it."""
    pairs = zip(kind.pod_set_templates(defaulted, registry), job.pod_sets, strict=True)
    return [workload_pod_set(declared) | _topology_request(kind, offered) for declared, offered in pairs]


def role_of(kind: JobAdapter, defaulted: Manifest, offered: PodSet) -> Manifest:
    """The pod set for the members of a pod group that are like this one."""
    template = {"spec": without(defaulted["spec"], ("schedulingGates",))}
    return {"name": offered.name, "count": offered.count, "template": template} | _topology_request(
        kind, offered
    )


def _topology_request(kind: JobAdapter, offered: PodSet) -> Manifest:
    if (request := offered.topology) is None:
        return {}
    fields = {request.mode: request.level or True, "podSetGroupName": request.group}
    fields["podIndexLabel"] = kind.pod_index_label
    return {"topologyRequest": {key: value for key, value in fields.items() if value}}


def pod_for_kueue(pod: Manifest) -> Manifest:
    """Without what would have Kueue leave the pod to a parent, or take the whole group to be like it."""
    for annotation in (PARENT, FAST_ADMISSION):
        pod = without(pod, ("metadata", "annotations", annotation))
    return dict(without(pod, ("metadata", "labels", MANAGED_LABEL)))


def workload_for(job: JobSummary, pod_sets: list[Manifest], labels: dict[str, str]) -> Manifest:
    return {
        "apiVersion": kueue.API_VERSION,
        "kind": "Workload",
        "metadata": {"name": workload_name(job), "namespace": job.namespace, "labels": labels},
        "spec": {"queueName": job.local_queue, "priority": job.priority, "podSets": pod_sets},
    }


def status_of(workload: Manifest) -> AdmitterStatus:
    conditions = true_conditions(workload)
    if "Admitted" in conditions and not conditions.keys() & {"Evicted", "Finished"}:
        return ADMITTED
    if "QuotaReserved" in conditions:
        return AdmitterStatus("waiting", "its Kueue has reserved quota, and waits for admission checks")
    reserved = (each for each in conditions_in(workload.get("status")) if each["type"] == "QuotaReserved")
    # This message names only the Workload and its own queue, so the job's owner may read it.
    if message := next(reserved, {}).get("message"):
        return AdmitterStatus("waiting", f"its Kueue says: {message}"[:1000])
    return UNDECIDED


def eviction_by_kueue(lead: str, eviction: Manifest, conditions: dict[str, Manifest]) -> Reason:
    """Kueue's message about a preemption names the other job and its queue, which not everybody may see."""
    text = f"{lead}: {eviction.get('message')}"[:1000]
    if eviction.get("reason") != "Preempted":
        return text
    cause = conditions.get("Preempted", {}).get("reason")
    due_to = f" due to {cause}"[:100] if cause else ""
    return Unscreened(text, f"{lead}: Preempted to accommodate a workload{due_to}")


def interruption_by(workload: Manifest | None) -> Observation | None:
    """Why a job that runs under this Workload has to stop, if it has to."""
    conditions = true_conditions(workload) if workload else {}
    if (end := conditions.get("Finished")) is not None and end.get("reason") in ("Succeeded", "Failed"):
        return None
    if condition := end or conditions.get("Evicted"):
        reason = str(condition.get("reason") or EVICTED_ON_WORKER)
        return Observation(
            reason=reason,
            message=eviction_by_kueue("The worker's Kueue", condition, conditions),
            interrupted=True,
        )
    if "Admitted" in conditions:
        return None
    return Observation(
        reason=EVICTED_ON_WORKER, message="The worker's Kueue took its quota back.", interrupted=True
    )
