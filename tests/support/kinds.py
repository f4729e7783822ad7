"""A small job of each kind, and the objects that size pods."""

from roadstead.api.resources import BY_KIND
from tests.support.manifests import example, job, resources

QUEUE = "kueue.x-k8s.io/queue-name"


def container(name="main", **requests):
    return {"name": name, "image": "example.invalid/app", "resources": resources(requests or {"cpu": 1})}


def template(name="main", annotations=None, **pod):
    spec = {"restartPolicy": "Never", "containers": [container(name)], **pod}
    return {"metadata": {"annotations": annotations or {}}, "spec": spec}


def manifest(
    kind, name, spec, queue="main", namespace="default", priority=None, annotations=None, version=None
):
    labels = {QUEUE: queue} | ({"kueue.x-k8s.io/priority-class": priority} if priority else {})
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations or {}}
    return {
        "apiVersion": version or BY_KIND[kind].api_version,
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def spark(name="app", conf=None, driver=None, executor=None, spec=None, **options):
    whole = example("kinds/spark.yaml")[0]["spec"] | (spec or {}) | ({"sparkConf": conf} if conf else {})
    for role, given in (("driver", driver), ("executor", executor)):
        whole[role] = whole[role] if given is None else given
    return manifest("SparkApplication", name, whole, **options)


def pod(name, spec=None, **options):
    return manifest("Pod", name, template(**(spec or {}))["spec"], **options)


def pod_group(name, size=2, spec=None, **options):
    members = [pod(f"{name}-{index}", spec, **options) for index in range(size)]
    for each in members:
        each["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = name
        each["metadata"]["annotations"] = each["metadata"]["annotations"] | {
            "kueue.x-k8s.io/pod-group-total-count": str(size)
        }
    return members


def replicated(name, replicas=1, pods=None, labels=None, **spec):
    child = {"metadata": {"labels": labels or {}}, "spec": {"template": pods or template(), **spec}}
    return {"name": name, "replicas": replicas, "template": child}


def jobset(name, *jobs, **options):
    return manifest(
        "JobSet",
        name,
        {"replicatedJobs": list(jobs) or [replicated("lead"), replicated("crew", 2)]},
        **options,
    )


def pytorch(name, workers=2, pods=None, spec=None, **options):
    pods = pods or template("pytorch")
    roles = {"Master": {"replicas": 1, "template": pods}, "Worker": {"replicas": workers, "template": pods}}
    return manifest("PyTorchJob", name, {"pytorchReplicaSpecs": roles, **(spec or {})}, **options)


TRAINING = {
    "TFJob": ("tfReplicaSpecs", "tensorflow", {"PS": 1, "Worker": 2}),
    "JAXJob": ("jaxReplicaSpecs", "jax", {"Worker": 3}),
    "XGBoostJob": ("xgbReplicaSpecs", "xgboost", {"Master": 1, "Worker": 2}),
    "PaddleJob": ("paddleReplicaSpecs", "paddle", {"Master": 1, "Worker": 2}),
}


def training(kind, name, replicas=None, pods=None, spec=None, **options):
    """One of the Training Operator's other kinds. A count of None is left out."""
    field, main, usual = TRAINING[kind]
    roles = {
        role: {"template": pods or template(main)} | ({} if count is None else {"replicas": count})
        for role, count in (replicas or usual).items()
    }
    return manifest(kind, name, {field: roles, **(spec or {})}, **options)


def mpi(name, **options):
    roles = {
        "Launcher": {"replicas": 1, "template": template()},
        "Worker": {"replicas": 2, "template": template()},
    }
    return manifest("MPIJob", name, {"mpiReplicaSpecs": roles}, **options)


def ray(name, group=None, cluster=None, spec=None, **options):
    workers = {"groupName": "crew", "replicas": 1, "template": template(), **(group or {})}
    head = {"template": template()}
    whole = {"headGroupSpec": head, "workerGroupSpecs": [workers], **(cluster or {})}
    spec = {"entrypoint": "true", "shutdownAfterJobFinishes": True, "rayClusterSpec": whole, **(spec or {})}
    return manifest("RayJob", name, spec, **options)


def ray_cluster(name, group=None, cluster=None, **options):
    return manifest("RayCluster", name, ray(name, group, cluster)["spec"]["rayClusterSpec"], **options)


def ray_service(name, group=None, cluster=None, **options):
    spec = {
        "serveConfigV2": "applications: []",
        "rayClusterConfig": ray_cluster(name, group, cluster)["spec"],
    }
    return manifest("RayService", name, spec, **options)


def step(name):
    return {"trainer.kubeflow.org/trainjob-ancestor-step": name}


def runtime(name="torch", *jobs, policy=None):
    jobs = list(jobs) or [replicated("node", pods=template("node"), labels=step("trainer"))]
    spec = {
        "mlPolicy": policy or {"numNodes": 1, "torch": {}},
        "template": {"spec": {"replicatedJobs": jobs}},
    }
    kind = BY_KIND["ClusterTrainingRuntime"]
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec}


def train(name, runtime="torch", trainer=None, **options):
    spec = {"runtimeRef": {"name": runtime}, "trainer": {"numNodes": 3} if trainer is None else trainer}
    return manifest("TrainJob", name, spec, **options)


def mxjob(name, **options):
    roles = {
        "Scheduler": {"template": template("mxnet")},
        "Worker": {"replicas": 2, "template": template("mxnet")},
    }
    return manifest("MXJob", name, {"mxReplicaSpecs": roles}, version="kubeflow.org/v1", **options)


def component(item, *pod_sets, **more):
    """An object as an AppWrapper holds it. Each pod set is a path and a count."""
    declared = (
        {"podSets": [{"path": path, "replicas": count} for path, count in pod_sets]} if pod_sets else {}
    )
    return {"template": item | {"metadata": {"name": item["metadata"]["name"]}}, **declared, **more}


def deployment(name, replicas=2, pods=None, kind="Deployment", spec=None, **options):
    pods, labels = pods or template(restartPolicy="Always"), {"app": name[:63]}
    pods = pods | {"metadata": {"labels": labels} | pods.get("metadata", {})}
    whole = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pods}
    return manifest(kind, name, whole | (spec or {}), version="apps/v1", **options)


def stateful_set(name, replicas=2, pods=None, spec=None, **options):
    return deployment(name, replicas, pods, "StatefulSet", {"serviceName": name} | (spec or {}), **options)


def leader_worker_set(name, replicas=1, size=3, group=None, spec=None, **options):
    pods = template(restartPolicy="Always")
    group = {"size": size, "leaderTemplate": pods, "workerTemplate": pods} | (group or {})
    whole = {"replicas": replicas, "leaderWorkerTemplate": group} | (spec or {})
    return manifest("LeaderWorkerSet", name, whole, **options)


def appwrapper(name, *components, **options):
    usual = [component(pod(f"{name}-lead")), component(deployment(f"{name}-crew"))]
    return manifest("AppWrapper", name, {"components": list(components) or usual}, **options)


def service(name, spec=None, **selector):
    """It is headless."""
    whole = {"clusterIP": "None", "selector": selector} | (spec or {})
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": whole}


def limit_range(namespace="default", name="limits", kind="Container", **item):
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": metadata,
        "spec": {"limits": [{"type": kind, **item}]},
    }


def runtime_class(name, **overhead):
    head = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}}
    return head | {"handler": "runc", "overhead": {"podFixed": overhead}}


def gang(name, pods, mode="required", level="rack", **options):
    """A Job whose pods ask for a topology."""
    whole = job(name, parallelism=pods, **options)
    value = "true" if mode == "unconstrained" else level
    annotations = {f"kueue.x-k8s.io/podset-{mode}-topology": value} if mode else {}
    whole["spec"]["template"]["metadata"] = {"annotations": annotations}
    return whole
