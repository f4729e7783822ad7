"""What a worker cannot run while its own Kueue admits the jobs, and why."""

from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.paths import dig

# The agent holds Kueue's quota with a Workload before it claims a job, and the job must then use that one.
KINDS_LEFT_OUT = {
    **{
        kind: f"queues the pods of a {kind}, and not the whole of it"
        for kind in ("Deployment", "StatefulSet", "LeaderWorkerSet")
    },
    "SparkApplication": "takes no prebuilt Workload for a SparkApplication",
    "RayService": "lifts only one of the two fields that suspend a RayService",
    "AppWrapper": "overwrites the podSetInfos by which the agent places and finds an AppWrapper's pods",
}
"""Each with its reason, in words that follow "Kueue"."""

_RAY_CLUSTERS = {
    "RayJob": ("spec", "rayClusterSpec"),
    "RayCluster": ("spec",),
}


def unserved_kind(kind: str, *, asks_kueue: bool) -> str:
    """Why a cluster whose agent does not list the kind takes no such job."""
    why = f"it does not serve the kind {kind}"
    if asks_kueue and kind in KINDS_LEFT_OUT:
        return f"{why}, since its agent has --admission kueue, and Kueue {KINDS_LEFT_OUT[kind]}"
    return why


def may_be_refused(kind: str) -> bool:
    return kind in KINDS_LEFT_OUT or kind in _RAY_CLUSTERS


def refusal_by_kueue(kind: str, job: Manifest) -> str:
    """Why no such worker runs this job, in words that follow "Kueue". Empty if one may."""
    if kind in KINDS_LEFT_OUT:
        return KINDS_LEFT_OUT[kind]
    if kind in _RAY_CLUSTERS and dig(job, (*_RAY_CLUSTERS[kind], "enableInTreeAutoscaling")):
        return f"refuses a {kind} with enableInTreeAutoscaling"
    return ""
