"""Stands in for each operator: a minimal CRD, and the pods and statuses that the real one makes."""

from dataclasses import dataclass

from roadstead.api.resources import BY_KIND, PODS, Resource
from roadstead.kube.api import path_of
from tests.support.control_plane import crd
from tests.support.manifests import EXAMPLES
from tests.support.processes import until

MXJOBS = Resource("MXJob", "mxjobs", "kubeflow.org/v1", True)
MXJOB_KIND = EXAMPLES / "kinds" / "job-kind.yaml"


def _conditions(**states):
    return {
        "conditions": [{"type": kind, "status": str(holds), "reason": kind} for kind, holds in states.items()]
    }


def _spark_pods(spec):
    for role, count in (("driver", 1), ("executor", spec["executor"]["instances"])):
        given = spec[role]
        pod = {key: given.get(key) for key in ("nodeSelector", "tolerations")}
        containers = [{"name": f"spark-kubernetes-{role}", "image": spec["image"]}]
        yield {"metadata": {"labels": given.get("labels")}, "spec": pod | {"containers": containers}}, count


def _replica_pods(field):
    return lambda spec: ((each["template"], each.get("replicas", 1)) for each in spec[field].values())


def _jobset_pods(spec):
    return ((each["template"]["spec"]["template"], each["replicas"]) for each in spec["replicatedJobs"])


def _train_pods(spec):
    (node,) = spec["runtimePatches"][-1]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    patch = node["template"]["spec"]["template"]
    containers = [{"name": "node", "image": "example.invalid/app"}]
    yield patch | {"spec": patch["spec"] | {"containers": containers}}, spec["trainer"]["numNodes"]


def _ray_cluster_pods(spec):
    yield spec["headGroupSpec"]["template"], 1
    yield from ((each["template"], each["replicas"]) for each in spec["workerGroupSpecs"])


def _ray_pods(spec):
    yield from _ray_cluster_pods(spec["rayClusterSpec"])
    yield spec["submitterPodTemplate"], 1


def _wrapped_pods(spec):
    for each in spec["components"]:
        item, (info,) = each["template"], each["podSetInfos"]
        added = {key: info.get(key) for key in ("nodeSelector", "tolerations")}
        pod = item["spec"].get("template", item)["spec"] | added
        yield {"metadata": {"labels": info["labels"]}, "spec": pod}, item["spec"].get("replicas", 1)


def _kubeflow(field, first):
    return (
        _replica_pods(field),
        _conditions(Created=True, Running=True)
        | {"replicaStatuses": {first: {"active": 1}, "Worker": {"active": 2}}},
        _conditions(Running=False, Suspended=True) | {"replicaStatuses": {first: {}, "Worker": {}}},
        _conditions(Running=False, Succeeded=True) | {"replicaStatuses": {first: {"succeeded": 1}}},
    )


def _jobs(**counts):
    return [{"name": name, "active": count, "ready": count} for name, count in counts.items()]


def _spark(state, **more):
    return {"applicationState": {"state": state}, **more}


# The pods of a spec, and the status while it runs, once it is suspended, and when it has succeeded.
BEHAVIOURS = {
    "SparkApplication": (
        _spark_pods,
        _spark("RUNNING", executorState={"one": "RUNNING", "two": "RUNNING"}),
        _spark("SUSPENDED"),
        _spark("COMPLETED"),
    ),
    "JobSet": (
        _jobset_pods,
        {"replicatedJobsStatus": _jobs(lead=1, crew=2)},
        _conditions(Suspended=True) | {"replicatedJobsStatus": _jobs(lead=0, crew=0)},
        _conditions(Completed=True) | {"terminalState": "Completed"},
    ),
    "PyTorchJob": _kubeflow("pytorchReplicaSpecs", "Master"),
    "MPIJob": _kubeflow("mpiReplicaSpecs", "Launcher"),
    "MXJob": _kubeflow("mxReplicaSpecs", "Scheduler"),
    "AppWrapper": (
        _wrapped_pods,
        _conditions(QuotaReserved=True, ResourcesDeployed=True, PodsReady=True) | {"phase": "Running"},
        _conditions(QuotaReserved=False, ResourcesDeployed=False) | {"phase": "Suspended"},
        _conditions(QuotaReserved=False, ResourcesDeployed=True) | {"phase": "Succeeded"},
    ),
    "TrainJob": (
        _train_pods,
        {"jobsStatus": _jobs(node=1)},
        _conditions(Suspended=True) | {"jobsStatus": _jobs(node=0)},
        _conditions(Complete=True),
    ),
    "RayJob": (
        _ray_pods,
        {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterStatus": {"state": "ready"}},
        {"jobDeploymentStatus": "Suspended"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
    ),
    "RayCluster": (_ray_cluster_pods, {"state": "ready"}, {"state": "suspended"}, None),
    "RayService": (
        lambda spec: _ray_cluster_pods(spec["rayClusterConfig"]),
        _conditions(Ready=True),
        _conditions(Ready=False, Suspended=True),
        None,
    ),
}


def resource_of(kind):
    return MXJOBS if kind == "MXJob" else BY_KIND[kind]


async def install(plane, *kinds):
    await plane.install(*(crd(resource_of(kind)) for kind in kinds))


@dataclass
class Operator:
    plane: object
    kind: str
    namespace: str = "default"

    def _path(self, name):
        return path_of(resource_of(self.kind), self.namespace, name)

    async def get(self, name):
        return await self.plane.get(self._path(name))

    async def awaits(self, name, *, suspended, attempt=None):
        async def is_so():
            item = await self.get(name)
            if item and attempt in (None, int(item["metadata"]["labels"].get("roadstead.dev/attempt", 0))):
                spec = item["spec"].get("runPolicy") or item["spec"].get("rayClusterConfig") or item["spec"]
                return item if spec["suspend"] is suspended else None
            return None

        return await until(is_so)

    async def write_status(self, name, status):
        assert await self.plane.patch(f"{self._path(name)}/status", {"status": None})
        assert await self.plane.patch(f"{self._path(name)}/status", {"status": status})

    async def run(self, name, attempt=1):
        """Waits until the job is resumed, and returns its pods."""
        item, pods = await self.awaits(name, suspended=False, attempt=attempt), []
        for template, count in BEHAVIOURS[self.kind][0](item["spec"]):
            for _ in range(count):
                metadata = template["metadata"] | {"name": f"{name}-{attempt}-{len(pods)}"}
                pods.append(
                    await self.plane.create(path_of(PODS, self.namespace), template | {"metadata": metadata})
                )
                await self.plane.make_ready(pods[-1])
        await self.write_status(name, BEHAVIOURS[self.kind][1])
        return pods

    async def suspend(self, name):
        """As the real ones do, it says so before the pods have gone."""
        await self.awaits(name, suspended=True)
        await self.write_status(name, BEHAVIOURS[self.kind][2])

    async def succeed(self, name):
        await self.write_status(name, BEHAVIOURS[self.kind][3])
