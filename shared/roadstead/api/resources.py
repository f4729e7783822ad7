"""The kinds that can be read and deleted, and the names that they answer to."""

from collections.abc import Iterable
from typing import NamedTuple

from roadstead.errors import NotFoundError, quoted

_KUEUE = "kueue.x-k8s.io/v1beta2"
_TRAINER = "trainer.kubeflow.org/v1alpha1"
_OCM = "cluster.open-cluster-management.io"


class Resource(NamedTuple):
    """A type of Kubernetes object, with the names that it has in manifests, URLs and commands."""

    kind: str
    plural: str
    api_version: str
    namespaced: bool = False
    short_names: tuple[str, ...] = ()

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def qualified(self) -> str:
        """As kubectl prints it: `job.batch`."""
        return f"{self.kind.lower()}.{self.group}".rstrip(".")

    @property
    def names(self) -> tuple[str, ...]:
        return (
            self.kind.lower(),
            self.plural,
            self.qualified,
            f"{self.plural}.{self.group}",
            *self.short_names,
        )

    @property
    def is_job(self) -> bool:
        """Any kind that is not built in was added by a JobKind."""
        return self.kind not in BY_KIND or BY_KIND[self.kind] in JOB_RESOURCES


WORKLOADS = Resource("Workload", "workloads", _KUEUE, True, ("wl", "kwl"))
JOBS = Resource("Job", "jobs", "batch/v1", True)
PODS = Resource("Pod", "pods", "v1", True, ("po",))
CONFIG_MAPS = Resource("ConfigMap", "configmaps", "v1", True)
SERVICES = Resource("Service", "services", "v1", True)
CLAIMS = Resource("ResourceClaim", "resourceclaims", "resource.k8s.io/v1", True)
CLAIM_TEMPLATES = Resource("ResourceClaimTemplate", "resourceclaimtemplates", CLAIMS.api_version, True)
RESOURCE_SLICES = Resource("ResourceSlice", "resourceslices", CLAIMS.api_version)
DEVICE_CLASSES = Resource("DeviceClass", "deviceclasses", CLAIMS.api_version)
NODES = Resource("Node", "nodes", "v1")
LEASES = Resource("Lease", "leases", "coordination.k8s.io/v1", True)
CLUSTERS = Resource("Cluster", "clusters", "roadstead.dev/v1alpha1")
RAY_CLUSTERS = Resource("RayCluster", "rayclusters", "ray.io/v1", True)
REDEFINABLE_RESOURCES = (
    Resource("TFJob", "tfjobs", "kubeflow.org/v1", True),
    Resource("JAXJob", "jaxjobs", "kubeflow.org/v1", True),
    Resource("XGBoostJob", "xgboostjobs", "kubeflow.org/v1", True),
    Resource("PaddleJob", "paddlejobs", "kubeflow.org/v1", True),
    Resource("AppWrapper", "appwrappers", "workload.codeflare.dev/v1beta2", True, ("aw",)),
    Resource("Deployment", "deployments", "apps/v1", True, ("deploy",)),
    Resource("StatefulSet", "statefulsets", "apps/v1", True, ("sts",)),
    Resource("LeaderWorkerSet", "leaderworkersets", "leaderworkerset.x-k8s.io/v1", True, ("lws",)),
    RAY_CLUSTERS,
    Resource("RayService", "rayservices", RAY_CLUSTERS.api_version, True),
)
"""Built-in kinds whose place a JobKind may take, since an earlier release needed one to queue them."""
JOB_RESOURCES = (
    JOBS,
    PODS,
    Resource("PodGroup", "podgroups", CLUSTERS.api_version, True),
    Resource("SparkApplication", "sparkapplications", "sparkoperator.k8s.io/v1beta2", True, ("sparkapp",)),
    Resource("JobSet", "jobsets", "jobset.x-k8s.io/v1alpha2", True),
    Resource("PyTorchJob", "pytorchjobs", "kubeflow.org/v1", True),
    Resource("MPIJob", "mpijobs", "kubeflow.org/v2beta1", True),
    Resource("TrainJob", "trainjobs", _TRAINER, True),
    Resource("RayJob", "rayjobs", "ray.io/v1", True),
    *REDEFINABLE_RESOURCES,
)
CONFIGURATION_RESOURCES = (
    Resource("AdmissionCheck", "admissionchecks", _KUEUE, short_names=("ac",)),
    Resource("ClusterQueue", "clusterqueues", _KUEUE, short_names=("cq",)),
    Resource("Cohort", "cohorts", _KUEUE),
    Resource("Configuration", "configurations", f"config.{_KUEUE}"),
    Resource("LocalQueue", "localqueues", _KUEUE, True, ("lq", "queue", "queues")),
    Resource("MultiKueueCluster", "multikueueclusters", _KUEUE, short_names=("mkc",)),
    Resource("MultiKueueConfig", "multikueueconfigs", _KUEUE, short_names=("mkconf",)),
    Resource("Namespace", "namespaces", "v1", short_names=("ns",)),
    Resource("PriorityClass", "priorityclasses", "scheduling.k8s.io/v1", short_names=("pc",)),
    Resource("ProvisioningRequestConfig", "provisioningrequestconfigs", _KUEUE, short_names=("prc",)),
    Resource("ResourceFlavor", "resourceflavors", _KUEUE, short_names=("rf", "flavor", "flavors")),
    Resource("Topology", "topologies", _KUEUE),
    Resource("LimitRange", "limitranges", "v1", True, ("limits",)),
    Resource("RuntimeClass", "runtimeclasses", "node.k8s.io/v1"),
    CLAIM_TEMPLATES,
    Resource("ClusterTrainingRuntime", "clustertrainingruntimes", _TRAINER),
    Resource("TrainingRuntime", "trainingruntimes", _TRAINER, True),
    Resource("JobKind", "jobkinds", CLUSTERS.api_version),
    Resource("Access", "accesses", CLUSTERS.api_version),
    Resource("NotificationTarget", "notificationtargets", CLUSTERS.api_version),
    Resource("Tenant", "tenants", CLUSTERS.api_version),
    Resource("TenantConversion", "tenantconversions", CLUSTERS.api_version),
    Resource("Cordon", "cordons", CLUSTERS.api_version),
    Resource("AddOnPlacementScore", "addonplacementscores", f"{_OCM}/v1alpha1", True),
    Resource("ManagedCluster", "managedclusters", f"{_OCM}/v1", short_names=("mcl",)),
    Resource("ManagedClusterSet", "managedclustersets", f"{_OCM}/v1beta2", short_names=("mclset",)),
    Resource(
        "ManagedClusterSetBinding", "managedclustersetbindings", f"{_OCM}/v1beta2", True, ("mclsetbinding",)
    ),
    Resource("Placement", "placements", f"{_OCM}/v1beta1", True),
    Resource("PlacementDecision", "placementdecisions", f"{_OCM}/v1beta1", True),
    Resource("WorkloadPriorityClass", "workloadpriorityclasses", _KUEUE, short_names=("wpc",)),
)
RESOURCES = (WORKLOADS, *JOB_RESOURCES, CLUSTERS, *CONFIGURATION_RESOURCES)
BY_KIND = {resource.kind: resource for resource in RESOURCES}

_BY_NAME = {name: resource for resource in RESOURCES for name in resource.names}


def find_resource(name: str, added: Iterable[Resource] = ()) -> Resource:
    found = _BY_NAME.get(name.lower())
    if found and found not in REDEFINABLE_RESOURCES:
        return found
    added = list(added)
    for resource in added:
        if name.lower() in resource.names:
            return resource
    if found:
        return found
    known = ", ".join(dict.fromkeys(resource.plural for resource in (*RESOURCES, *added)))
    raise NotFoundError(f"there is no resource type {quoted(name)}; the types are {known}")
