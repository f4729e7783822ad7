"""ray.io RayCluster and RayService, which never finish."""

from collections.abc import Iterable

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, RAY_CLUSTERS
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    OperatorVersion,
    PodSetTemplate,
    Runtimes,
    State,
    new_condition,
    result_by_condition,
    true_conditions,
)
from roadstead.jobs.kinds.ray_spec import (
    added_to_cluster,
    cluster_mentions,
    cluster_pod_sets,
    typed_in_cluster,
)
from roadstead.jobs.paths import Path, dig, find, put, without
from roadstead.jobs.pod_security import Field
from roadstead.jobs.privileges import Privileges, read_privileges
from roadstead.jobs.references import Mention, made
from roadstead.jobs.requests import read_amounts

# With a fault-tolerant GCS, a Job of this size takes the head's place once the cluster is deleted.
_REDIS_CLEANUP = read_amounts({"cpu": "200m", "memory": "256Mi"})


class _RayServing(JobAdapter):
    """KubeRay sets neither of its `results`. Only a hub's object gets one, if no worker can run it."""

    cluster: Path
    outlives_workers = True
    name_is_hostname = True
    restart_effect = "its Ray cluster is taken down, and starts again with nothing in it"

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        pod_sets = cluster_pod_sets(job, self.cluster)
        switch = str(dig(job, ("metadata", "annotations", "ray.io/ft-enabled")))
        if switch.lower() == "true" or dig(job, (*self.cluster, "gcsFaultToleranceOptions")) is not None:
            pod_sets[0].floor = _REDIS_CLEANUP
        return pod_sets

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        return cluster_mentions(job, self.cluster)

    def privileges(self, job: Manifest) -> Privileges:
        cluster = Field("", job).get(*map(str, self.cluster))
        return read_privileges(job, added_pods=added_to_cluster(cluster))


class RayCluster(_RayServing):
    """A head, and one pod set for each worker group."""

    resource = RAY_CLUSTERS
    framework = "ray.io/raycluster"
    operator = "KubeRay 1.1 or later"
    least_direct_version = OperatorVersion("1.3", "spec.managedBy")
    max_name_length = 53
    cluster = ("spec",)
    typed = typed_in_cluster(cluster)
    has_autoscaler = True

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        yield from super().mentions(job)
        options = dig(job, ("spec", "authOptions"))
        if dig(options, ("mode",)) == "token" and not options.get("secretName"):
            yield made("Secret", job["metadata"].get("name"))

    def unscaled(self, job: Manifest) -> Manifest:
        for field in ("replicas", "scaleStrategy"):
            for path, _ in list(find(job, ("spec", "workerGroupSpecs", "*", field))):
                job = without(job, path)
        return job

    def read_status(self, job: Manifest) -> JobStatus:
        conditions, is_up = true_conditions(job), dig(job, ("status", "state")) == "ready"
        return result_by_condition(job, *self.results) or JobStatus(
            active=is_up or "RayClusterSuspending" in conditions,
            ready=is_up or "RayClusterProvisioned" in conditions,
        )

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        if state == "waiting":
            condition = new_condition("RayClusterSuspended", True, "RayClusterSuspended", message, at)
            return {"state": "suspended", "conditions": [condition]}
        name = "failed" if state == "failed" else "suspended"
        return {"state": name, "reason": message} | super().status_saying(state, message, at)


class RayService(_RayServing):
    """The pod sets of one Ray cluster.

    KubeRay 1.6 hands the cluster's `suspend` on whenever it changes. From 1.7 it does so only when it makes
    the cluster, and the service has a `suspend` of its own. So both are set.
    """

    resource = BY_KIND["RayService"]
    framework = "ray.io/rayservice"
    operator = "KubeRay 1.6.2 or later"
    least_version = OperatorVersion("1.6.2", "spec.managedBy")
    max_name_length = 47
    cluster = ("spec", "rayClusterConfig")
    suspend = (*cluster, "suspend")
    newer_suspend = ("spec", "suspend")
    typed = typed_in_cluster(cluster)
    has_editable_children = True
    frozen_while_admitted = cluster  # KubeRay would start a second cluster beside the first.

    def clean(self, job: Manifest) -> Manifest:
        return without(super().clean(job), self.newer_suspend)

    def suspended(self, job: Manifest, suspend: bool) -> Manifest:
        changed: Manifest = put(super().suspended(job, suspend), self.newer_suspend, suspend)
        return changed

    def is_suspended(self, job: Manifest) -> bool:
        return super().is_suspended(job) or bool(dig(job, self.newer_suspend))

    def read_status(self, job: Manifest) -> JobStatus:
        conditions = true_conditions(job).keys()
        return result_by_condition(job, *self.results) or JobStatus(
            active=bool(conditions & {"Ready", "Suspending"}), ready="Ready" in conditions
        )

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        (own,) = super().status_saying(state, message, at)["conditions"]
        return {"conditions": [new_condition("Ready", False, own["reason"], message, at), own]}
