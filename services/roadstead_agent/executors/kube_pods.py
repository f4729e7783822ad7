"""What a Pod's status says, in a line."""

from roadstead.api.annotations import PHASE
from roadstead.api.documents import Manifest
from roadstead.protocol.records import PodView

_ROUTINE = ("ContainerCreating", "PodInitializing", "Completed")


def view_pod(pod: Manifest) -> PodView:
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
    signs = (
        each
        for each in (status, *unscheduled, *failures, *waits)
        if each.get("reason") not in (None, *_ROUTINE)
    )
    sign: Manifest = next(signs, {})
    phase = status.get("phase", "Pending")
    return PodView(
        pod["metadata"]["name"],
        "Terminating" if pod["metadata"].get("deletionTimestamp") and may_be_running(pod) else phase,
        started,
        sign.get("reason", ""),
        sign.get("message", ""),
        failures[0]["exitCode"] if failures else 0 if phase == "Succeeded" else None,
    )


def may_be_running(pod: Manifest) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def phase_of(item: Manifest) -> str:
    """Whether the agent has started or stopped it. Empty for neither."""
    return str(item["metadata"].get("annotations", {}).get(PHASE, ""))
