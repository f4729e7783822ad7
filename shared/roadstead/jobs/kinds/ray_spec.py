"""The spec of a Ray cluster, wherever one of KubeRay's kinds has it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.pod_objects import Count
from roadstead.api.schema import TypeName
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import PodSetTemplate, template_at
from roadstead.jobs.paths import Path, dig, put
from roadstead.jobs.pod_security import Field, PodFields
from roadstead.jobs.pod_set import PodTemplate, Resources
from roadstead.jobs.privileges import read_template
from roadstead.jobs.references import IN_CONTAINER, IN_ENV_VAR, Mention, mentions_in, under
from roadstead.jobs.requests import read_amounts, read_requirements

_AUTOSCALER = "autoscalerOptions"
_COLLECTOR = "historyServerOptions.collectorOptions"
_NO_MAXIMUM = 2**31 - 1
_TYPED: dict[str, TypeName] = {
    "headGroupSpec.template": "PodTemplateSpec",
    "workerGroupSpecs.*.template": "PodTemplateSpec",
    f"{_AUTOSCALER}.resources": "ResourceRequirements",
    f"{_AUTOSCALER}.securityContext": "SecurityContext",
    f"{_AUTOSCALER}.env.*": "EnvVar",
    f"{_AUTOSCALER}.envFrom.*": "EnvFromSource",
    f"{_AUTOSCALER}.volumeMounts.*": "VolumeMount",
    f"{_COLLECTOR}.resources": "ResourceRequirements",
    f"{_COLLECTOR}.env.*": "EnvVar",
}
_IN_CLUSTER = {
    **under("gcsFaultToleranceOptions.redisPassword", IN_ENV_VAR),
    **under("gcsFaultToleranceOptions.redisUsername", IN_ENV_VAR),
    **under("gcsFaultToleranceOptions.storage", {"claimName": "PersistentVolumeClaim"}),
    **under("historyServerOptions.collectorOptions", IN_CONTAINER),
}

# The sizes of the containers that the operator adds.
_AUTOSCALER_RESOURCES = {key: {"cpu": "500m", "memory": "512Mi"} for key in ("requests", "limits")}
_COLLECTOR_RESOURCES = {
    "requests": {"cpu": "50m", "memory": "64Mi"},
    "limits": {"cpu": "200m", "memory": "256Mi"},
}
_WAIT_FOR_HEAD = read_amounts({"cpu": "200m", "memory": "256Mi"})


class _HeadGroup(Partial, frozen=True):
    template: PodTemplate


class _WorkerGroup(Partial, frozen=True):
    group_name: str
    template: dict[str, Any]
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = _NO_MAXIMUM
    num_of_hosts: Count = 1
    suspend: bool = False


class _ContainerOptions(Partial, frozen=True):
    resources: dict[str, Any] | None = None


class _HistoryServerOptions(Partial, frozen=True):
    collector_options: _ContainerOptions | None = None


class _Cluster(Partial, frozen=True):
    head_group_spec: _HeadGroup
    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _ContainerOptions = _ContainerOptions()
    history_server_options: _HistoryServerOptions = _HistoryServerOptions()


def typed_in_cluster(at: Path) -> dict[str, TypeName]:
    return {f"{field_path(list(at))}.{path}": name for path, name in _TYPED.items()}


def cluster_mentions(job: Manifest, at: Path) -> Iterable[Mention]:
    cluster, paths = dig(job, at), dict(_IN_CLUSTER)
    if cluster.get("enableInTreeAutoscaling"):
        paths |= under(_AUTOSCALER, IN_CONTAINER)
    if dig(cluster, ("authOptions", "mode")) == "token":
        paths["authOptions.secretName"] = "Secret"
    return mentions_in(cluster, paths, field_path(list(at)))


def added_to_cluster(cluster: Field) -> Iterator[PodFields]:
    """The head with the autoscaler's container, if it gets one."""
    if cluster.get("enableInTreeAutoscaling").value:
        head = read_template(cluster.get("headGroupSpec", "template"))
        yield replace(head, containers=[cluster.get("autoscalerOptions")])


def cluster_pod_sets(job: Manifest, at: Path, submitter: Manifest | None = None) -> list[PodSetTemplate]:
    """The head, and then each worker group. `submitter` is the size of a RayJob's container in the head."""
    field = field_path(list(at))
    cluster = convert(dig(job, at) or {}, _Cluster, field)
    head = template_at(job, "head", 1, (*at, "headGroupSpec", "template"))
    if cluster.enable_in_tree_autoscaling:
        options = cluster.autoscaler_options
        _add_container(head, "autoscaler", _AUTOSCALER_RESOURCES, options, f"{field}.{_AUTOSCALER}")
    if submitter is not None:
        _add_container(head, "ray-job-submitter", submitter, _ContainerOptions(), "spec.submissionMode")
    pod_sets = [
        head,
        *(_workers(job, at, index, cluster) for index in range(len(cluster.worker_group_specs))),
    ]
    if (collector := cluster.history_server_options.collector_options) is not None:
        for each in pod_sets:
            _add_container(
                each, "ray-history-collector", _COLLECTOR_RESOURCES, collector, f"{field}.{_COLLECTOR}"
            )
    return pod_sets


def _add_container(
    pod_set: PodSetTemplate, name: str, default: Manifest, options: _ContainerOptions, field: str
) -> None:
    given = default if options.resources is None else options.resources
    resources = convert(given, Resources, f"{field}.resources")
    read_requirements(resources.requests, resources.limits, f"{field}.resources")
    convert(pod_set.template, PodTemplate, pod_set.field.removesuffix("."))
    own = pod_set.template["spec"]["containers"]
    pod_set.sources[f"spec.containers[{len(own)}]"] = field
    pod_set.template = put(
        pod_set.template, ("spec", "containers"), [*own, {"name": name, "resources": given}]
    )


def _workers(job: Manifest, at: Path, index: int, cluster: _Cluster) -> PodSetTemplate:
    group, field = cluster.worker_group_specs[index], field_path([*at, "workerGroupSpecs", index])
    if (name := group.group_name.lower()) == "head":
        raise InvalidError(f"{field}.groupName", "may not be head")
    if group.min_replicas > group.max_replicas:
        raise InvalidError(f"{field}.minReplicas", "is greater than maxReplicas")
    replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
    pod_set = template_at(job, name, 0, (*at, "workerGroupSpecs", index, "template"))
    pod_set.floor = _WAIT_FOR_HEAD
    if group.suspend:
        return pod_set
    if cluster.enable_in_tree_autoscaling and group.min_replicas < group.max_replicas:
        if group.max_replicas == _NO_MAXIMUM:
            raise InvalidError(f"{field}.maxReplicas", "is required with autoscaling, and is what is charged")
        replicas = group.max_replicas
        pod_set.scaling = (f"{field}.minReplicas", "make it equal to maxReplicas, or switch autoscaling off")
    pod_set.count = replicas * max(group.num_of_hosts, 1)  # The operator takes 0 for 1.
    return pod_set
