"""Reads a Pod's status, and the phase annotation and finalizer that the agent puts on its objects."""

from roadstead.api.annotations import PHASE
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.cluster_native import OWN_WORKLOAD, is_terminating
from roadstead.jobs.labels import (
    FINALIZER,
    annotations_of,
    finalizers_of,
    has_finalizer,
    is_in_place,
    labels_of,
)
from roadstead.jobs.paths import dig
from roadstead.protocol.records import PodSummary

_ROUTINE = ("ContainerCreating", "PodInitializing", "Completed")
_MADE_BY_KUBERAY = "ray.io/originated-from-crd"


def summarize_pod(pod: Manifest) -> PodSummary:
    status = pod.get("status", {})
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    started = tuple(
        each["name"]
        for each in containers
        if each.get("state", {}).keys() & {"running", "terminated"} or each.get("lastState")
    )
    unscheduled = [
        c for c in status.get("conditions", ()) if c["type"] == "PodScheduled" and c["status"] == "False"
    ]
    ends = [
        end
        for each in containers
        for key in ("state", "lastState")
        if (end := each.get(key, {}).get("terminated"))
    ]
    failures = [end for end in ends if end.get("exitCode")]
    waits = [each["state"]["waiting"] for each in containers if "waiting" in each.get("state", {})]
    # A crash says more than the back-off that follows it.
    causes = (
        each
        for each in (status, *unscheduled, *failures, *waits)
        if each.get("reason") not in (None, *_ROUTINE)
    )
    cause: Manifest = next(causes, {})
    phase = status.get("phase", "Pending")
    return PodSummary(
        pod["metadata"]["name"],
        "Terminating" if pod["metadata"].get("deletionTimestamp") and may_be_running(pod) else phase,
        started,
        cause.get("reason", ""),
        cause.get("message", ""),
        failures[0]["exitCode"] if failures else 0 if phase == "Succeeded" else None,
    )


def may_be_running(pod: Manifest) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def ended_before_deletion(pod: Manifest) -> bool:
    """Whether a terminating pod had ended by itself. One that the deletion stopped may exit with 0 too."""
    metadata, status = pod["metadata"], pod.get("status", {})
    if may_be_running(pod) or metadata.get("deletionGracePeriodSeconds"):  # One that has ended gets no grace.
        return False
    if status.get("observedGeneration"):  # Deleting raises the generation.
        return bool(status["observedGeneration"] < metadata.get("generation", 0))
    ends = (dig(each, ("state", "terminated", "finishedAt")) for each in status.get("containerStatuses", ()))
    return all(end <= metadata["deletionTimestamp"] for end in ends if end)


def lacks_finalizer(item: Manifest) -> bool:
    """An owner's own object gets none, since deleting that is how its owner cancels the job."""
    return not (has_finalizer(item) or is_in_place(item) or is_terminating(item))


def metadata_patch(item: Manifest, phase: str) -> Manifest:
    """Sets the phase, if the object is unchanged. Starting adds the finalizer that protects a result."""
    patch = {"resourceVersion": item["metadata"]["resourceVersion"], "annotations": {PHASE: phase}}
    if phase == "started" and lacks_finalizer(item):
        patch["finalizers"] = [*finalizers_of(item), FINALIZER]
    return {"metadata": patch}


def is_child(item: Manifest) -> bool:
    """It has a run's labels only because the template that it was made from has."""
    if not item["metadata"].get("ownerReferences") or has_finalizer(item):
        return False
    # KubeRay gives a cluster all its owner's annotations too, even that which says that it runs in place.
    is_inherited = _MADE_BY_KUBERAY in labels_of(item) and OWN_WORKLOAD not in annotations_of(item)
    return is_inherited or not is_in_place(item)


def phase_of(item: Manifest) -> str:
    """Whether the agent has started or stopped it. Empty for neither."""
    return str(item["metadata"].get("annotations", {}).get(PHASE, ""))
