"""The first attempt of a job that Kueue has started. It is offered to no cluster, since it has one."""

from roadstead.fleet.clusters import ClusterIndex
from roadstead.protocol.records import Adoption, WorkloadRecord


def cluster_of(workload: WorkloadRecord, adoption: Adoption, index: ClusterIndex) -> tuple[str, str]:
    """The cluster whose agent can adopt it, or else why there is none."""
    name = adoption.cluster or next((name for name, each in index.workers.items() if each.record.on_hub), "")
    if (worker := index.workers.get(name)) is None:
        why = "start an agent with that name" if name else "start an agent there with --on-hub"
    elif not worker.record.follows_members or worker.record.executor != "kubernetes":
        why = "its agent must be of this release, and have the kubernetes executor"
    elif workload.kind not in worker.record.kinds:
        why = f"its agent does not serve the kind {workload.kind}"
    elif not (why := worker.config.refusal(workload.namespace)):
        return name, ""
    return "", f"Kueue started it on {adoption.cluster or 'the hub'}, and no agent follows it yet: {why}"
