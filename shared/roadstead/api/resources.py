"""The kinds that can be read and deleted, and the names that they answer to."""

from typing import NamedTuple

from roadstead.errors import NotFoundError, quoted

_KUEUE = "kueue.x-k8s.io/v1beta2"
_OCM = "cluster.open-cluster-management.io"


class Resource(NamedTuple):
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


WORKLOADS = Resource("Workload", "workloads", _KUEUE, True, ("wl", "kwl"))
JOBS = Resource("Job", "jobs", "batch/v1", True)
CLUSTERS = Resource("Cluster", "clusters", "roadstead.dev/v1alpha1")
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
    Resource("ResourceFlavor", "resourceflavors", _KUEUE, short_names=("rf", "flavor", "flavors")),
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
RESOURCES = (WORKLOADS, JOBS, CLUSTERS, *CONFIGURATION_RESOURCES)
BY_KIND = {resource.kind: resource for resource in RESOURCES}

_BY_NAME = {
    name: resource
    for resource in RESOURCES
    for name in (
        resource.kind.lower(),
        resource.plural,
        resource.qualified,
        f"{resource.plural}.{resource.group}",
        *resource.short_names,
    )
}


def find_resource(name: str) -> Resource:
    if name.lower() not in _BY_NAME:
        known = ", ".join(resource.plural for resource in RESOURCES)
        raise NotFoundError(f"there is no resource type {quoted(name)}; the types are {known}")
    return _BY_NAME[name.lower()]
