"""The status of a hub's Pod whose copy runs on a worker. The hub's pod itself stays gated."""

from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import conditions_in
from roadstead.jobs.paths import dig
from roadstead.jobs.remote_run import RemoteRun

CONTAINER_LISTS = ("initContainerStatuses", "containerStatuses")
# Addresses are left out, or the hub's Services would send traffic to a pod that the hub cannot reach.
COPIED_FIELDS = ("phase", "reason", "message", "startTime", "conditions", *CONTAINER_LISTS)
_ENDS = ("Succeeded", "Failed")


def next_pod_status(old: Manifest, run: RemoteRun) -> Manifest | None:
    """None to leave it as it is."""
    copied = {key: run.pod_status[key] for key in COPIED_FIELDS if key in run.pod_status}
    result, phase = run.result, copied.get("phase")
    ending = run.pod_ending or (result.outcome.title() if result else None)
    if ending in _ENDS:
        if phase != ending:
            copied = {"phase": ending} | ({"message": result.message} if result and result.message else {})
    elif phase in _ENDS:
        return None  # Until the manager has recorded that, the pod may yet run again.
    elif phase != "Running" and "startTime" not in copied:
        if old.get("phase", "Pending") == "Pending" and "startTime" not in old:
            return None
        copied = {"phase": "Pending"}
    if "conditions" not in copied:
        copied["conditions"] = [each for each in conditions_in(old) if each["type"] == "PodScheduled"]
    for name in CONTAINER_LISTS:
        # A container that has ended may not start again, so an earlier attempt's are cleared first.
        if _ended(old.get(name)) - _ended(copied.get(name)):
            copied.pop(name, None)
    return {key: value for key, value in old.items() if key not in COPIED_FIELDS} | copied


def _ended(containers: object) -> set[str]:
    listed = containers if isinstance(containers, list) else ()
    return {str(each.get("name")) for each in listed if dig(each, ("state", "terminated"))}
