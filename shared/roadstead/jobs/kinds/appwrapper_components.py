"""The objects that an AppWrapper may hold, and the pods that each of them really makes.

Kueue believes the pod sets that an AppWrapper declares. Here they are worked out, so that none can be
understated.
"""

from collections.abc import Mapping

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import Resource
from roadstead.jobs.adapter import JobAdapter, PodSetTemplate, Runtimes
from roadstead.jobs.kinds.batch import BatchJob
from roadstead.jobs.kinds.jobset import JobSet
from roadstead.jobs.kinds.mpi import MpiJob
from roadstead.jobs.kinds.pod import Pod
from roadstead.jobs.kinds.pytorch import PyTorchJob
from roadstead.jobs.kinds.ray import RayJob
from roadstead.jobs.kinds.ray_serving import RayCluster
from roadstead.jobs.kinds.serving import Deployment, LeaderWorkerSet, StatefulSet
from roadstead.jobs.kinds.training_operator import JaxJob, PaddleJob, TfJob, XgBoostJob
from roadstead.jobs.services import check_internal


class _WithoutPods(JobAdapter):
    def __init__(self, kind: str, plural: str, api_version: str) -> None:
        self.resource = Resource(kind, plural, api_version, True)

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        return []


class _Service(_WithoutPods):
    def check(self, job: Manifest) -> None:
        check_internal(job["spec"], "in an AppWrapper")


_KINDS = (
    *(Pod(), BatchJob(), JobSet(), PyTorchJob(), TfJob(), JaxJob(), XgBoostJob(), PaddleJob(), MpiJob()),
    *(RayJob(), RayCluster(), LeaderWorkerSet(), Deployment(), StatefulSet()),
    _Service("Service", "services", "v1"),
    _WithoutPods("ConfigMap", "configmaps", "v1"),
    _WithoutPods("PodGroup", "podgroups", "scheduling.x-k8s.io/v1alpha1"),
    _WithoutPods("PodGroup", "podgroups", "scheduling.sigs.k8s.io/v1alpha1"),
)
COMPONENT_KINDS: Mapping[tuple[str, str], JobAdapter] = {
    (each.resource.api_version, each.resource.kind): each for each in _KINDS
}
"""By apiVersion and kind."""
