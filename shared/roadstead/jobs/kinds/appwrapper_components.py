"""The objects that an AppWrapper may hold, and the pods that each of them really makes.

Kueue believes the pod sets that an AppWrapper declares. Here they are worked out, so that none can be
understated.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import Resource
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import JobAdapter, PodSetTemplate, Runtimes
from roadstead.jobs.kinds.batch import BatchJob
from roadstead.jobs.kinds.jobset import JobSet
from roadstead.jobs.kinds.mpi import MpiJob
from roadstead.jobs.kinds.pod import Pod
from roadstead.jobs.kinds.pytorch import PyTorchJob
from roadstead.jobs.kinds.ray import RAY_CLUSTERS, RayJob
from roadstead.jobs.kinds.serving import Deployment, LeaderWorkerSet, StatefulSet
from roadstead.jobs.kinds.training_operator import JaxJob, PaddleJob, TfJob, XgBoostJob
from roadstead.jobs.references import Mention

_IN_RAY_JOB = "spec.rayClusterSpec"


class _WithoutPods(JobAdapter):
    def __init__(self, kind: str, plural: str, api_version: str) -> None:
        self.resource = Resource(kind, plural, api_version, True)

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        return []


class _Service(_WithoutPods):
    def check(self, job: Manifest) -> None:
        """On a worker it is made with the agent's rights, and to submit jobs is no right to open a port."""
        problem = "a Service in an AppWrapper may only be reached inside its cluster"
        if job["spec"].get("type") not in (None, "", "ClusterIP"):
            raise InvalidError("spec.type", f"{problem}; use ClusterIP")
        if job["spec"].get("externalIPs"):
            raise InvalidError("spec.externalIPs", f"{problem}; remove them")


class _RayCluster(JobAdapter):
    """It is read as the cluster of a RayJob that has no submitter."""

    resource = RAY_CLUSTERS
    typed = {
        path.replace(_IN_RAY_JOB, "spec"): name for path, name in RayJob.typed.items() if _IN_RAY_JOB in path
    }

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        try:
            pod_sets = RayJob().pod_set_templates(_as_ray_job(job), runtimes)
        except InvalidError as error:
            raise InvalidError(_in_cluster(error.field), error.problem) from None
        return [
            replace(
                each,
                path=("spec", *each.path[2:]),
                scaling=each.scaling and (_in_cluster(each.scaling[0]), each.scaling[1]),
                sources={part: _in_cluster(field) for part, field in each.sources.items()},
            )
            for each in pod_sets
        ]

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        return (each._replace(field=_in_cluster(each.field)) for each in RayJob().mentions(_as_ray_job(job)))


def _as_ray_job(cluster: Manifest) -> Manifest:
    spec = {"rayClusterSpec": cluster["spec"], "submissionMode": "HTTPMode", "shutdownAfterJobFinishes": True}
    return cluster | {"spec": spec}


def _in_cluster(field: str) -> str:
    return field.replace(_IN_RAY_JOB, "spec", 1)


_KINDS = (
    *(Pod(), BatchJob(), JobSet(), PyTorchJob(), TfJob(), JaxJob(), XgBoostJob(), PaddleJob(), MpiJob()),
    *(RayJob(), _RayCluster(), LeaderWorkerSet(), Deployment(), StatefulSet()),
    _Service("Service", "services", "v1"),
    _WithoutPods("ConfigMap", "configmaps", "v1"),
    _WithoutPods("PodGroup", "podgroups", "scheduling.x-k8s.io/v1alpha1"),
    _WithoutPods("PodGroup", "podgroups", "scheduling.sigs.k8s.io/v1alpha1"),
)
COMPONENT_KINDS: Mapping[tuple[str, str], JobAdapter] = {
    (each.resource.api_version, each.resource.kind): each for each in _KINDS
}
"""By apiVersion and kind."""
