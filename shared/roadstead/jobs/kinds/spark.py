"""sparkoperator.k8s.io SparkApplication."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from roadstead.api.meta import check_labels
from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.api.schema import TypeName
from roadstead.api.selectors import Toleration
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import JobAdapter, JobStatus, PodSetTemplate, Runtimes, State
from roadstead.jobs.kinds.spark_privileges import spark_privileges
from roadstead.jobs.kinds.spark_references import spark_mentions
from roadstead.jobs.kinds.spark_resources import RoleName, SparkSettings
from roadstead.jobs.kinds.spark_validation import check_spark
from roadstead.jobs.paths import dig, put, without
from roadstead.jobs.pod_set import (
    TOPOLOGY_GATE,
    Container,
    PodPatch,
    PodTemplate,
    Resources,
    TemplateMetadata,
    place_pod,
    read_container_requirements,
    read_topology,
    with_gate,
    with_node_affinity,
    with_pod_metadata,
)
from roadstead.jobs.pod_validation import check_metadata
from roadstead.jobs.privileges import Privileges
from roadstead.jobs.references import Mention

_ROLES: tuple[RoleName, ...] = ("driver", "executor")
_STATE = ("status", "applicationState", "state")
_TYPED_IN_A_ROLE: dict[str, TypeName] = {
    "template": "PodTemplateSpec",
    "sidecars.*": "Container",
    "initContainers.*": "Container",
    "affinity": "Affinity",
    "tolerations.*": "Toleration",
    "env.*": "EnvVar",
    "envFrom.*": "EnvFromSource",
    "volumeMounts.*": "VolumeMount",
    "podSecurityContext": "PodSecurityContext",
    "securityContext": "SecurityContext",
    "dnsConfig": "PodDNSConfig",
    "lifecycle": "Lifecycle",
}


class _Pod(Partial, frozen=True):
    """What the operator's webhook adds to the pod that Spark makes."""

    template: dict[str, Any] | None = None
    sidecars: list[Any] = []
    init_containers: list[Any] = []
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, Any] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: dict[str, Any] | None = None
    priority_class_name: str = ""
    service_account: str = ""
    termination_grace_period_seconds: int | None = None
    env: list[Any] = []
    env_from: list[Any] = []


class _SparkSpec(Partial, frozen=True):
    driver: _Pod = _Pod()
    executor: _Pod = _Pod()
    mode: Literal["cluster", "client", "in-cluster-client", ""] = "cluster"
    node_selector: dict[str, Any] = {}


class SparkApplication(JobAdapter):
    """A driver, and the executors that it makes. spark_resources.py works out their cpu and memory."""

    resource = BY_KIND["SparkApplication"]
    framework = "sparkoperator.k8s.io/sparkapplication"
    outlives_workers = True
    name_is_hostname = True
    operator = "the Spark operator, 2.4 or later"
    managed_by = ()
    reruns_when_edited = True
    # A driver gets its owner from the operator's webhook, which may be called after ours.
    pod_owner_label = "sparkoperator.k8s.io/app-name"
    pod_sets_made_by_pod = ("executor",)
    restart_effect = "the driver and executors are deleted, and all that they did is done again"
    ttl = ("spec", "timeToLiveSeconds")
    typed = {
        "spec.volumes.*": "Volume",
        **{f"spec.{role}.{path}": name for role in _ROLES for path, name in _TYPED_IN_A_ROLE.items()},
    }

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        spec, settings = convert(job["spec"], _SparkSpec, "spec"), convert(job["spec"], SparkSettings, "spec")
        if spec.mode not in ("cluster", ""):
            raise InvalidError("spec.mode", "must be cluster: in client mode the driver is no pod of the job")
        check_labels(spec.node_selector, "spec.nodeSelector")
        if spec.node_selector and (spec.driver.node_selector or spec.executor.node_selector):
            raise InvalidError("spec.nodeSelector", "cannot be used with the driver's or the executor's own")
        driver, executor = (_pod_set(name, spec, settings) for name in _ROLES)
        _, executor.count, executor.scaling = settings.executors()
        return [driver, executor]

    def check(self, job: Manifest) -> None:
        check_spark(job)
        spec = convert(job["spec"], _SparkSpec, "spec")
        for name, pod in zip(_ROLES, (spec.driver, spec.executor), strict=True):
            check_metadata(TemplateMetadata(pod.labels, pod.annotations), f"spec.{name}")
            check_metadata(
                convert(dig(pod.template, ("metadata",)) or {}, TemplateMetadata),
                f"spec.{name}.template.metadata",
            )

    def notes(self, job: Manifest) -> list[str]:
        if dig(job, ("spec", "restartPolicy", "type")) == "Always":
            return ["its restartPolicy is Always, so it holds its quota until it is deleted"]
        return []

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        return spark_mentions(job)

    def privileges(self, job: Manifest) -> Privileges:
        return spark_privileges(job)

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        shared: dict[str, str] = {}
        if any(patch.placement.node_selector for patch in patches.values()):  # The operator refuses both.
            shared, job = job["spec"].get("nodeSelector") or {}, without(job, ("spec", "nodeSelector"))
        for name in _ROLES:
            pod, patch = job["spec"].get(name) or {}, patches[name]
            pod = place_pod(pod | ({"nodeSelector": shared} if shared else {}), patch.placement)
            pod = with_pod_metadata(pod, patch)
            if patch.avoided_nodes or patch.preferred_node:  # The role's affinity replaces its template's.
                own = pod.get("affinity") or dig(pod, ("template", "spec", "affinity")) or {}
                pod |= with_node_affinity({"affinity": own}, patch)
            if patch.gated:
                template = _template(pod.get("template"), name)
                pod["template"] = template | {"spec": with_gate(template["spec"], TOPOLOGY_GATE, True)}
            job = put(job, ("spec", name), pod)
        return job

    def read_status(self, job: Manifest) -> JobStatus:
        state = dig(job, _STATE) or ""
        if state in ("COMPLETED", "FAILED"):
            message = dig(job, ("status", "applicationState", "errorMessage")) or ""
            return JobStatus("succeeded" if state == "COMPLETED" else "failed", message)
        executors = (dig(job, ("status", "executorState")) or {}).values()
        up = sum(each in ("RUNNING", "COMPLETED") for each in executors)
        if state != "RUNNING":
            return JobStatus(active=state not in ("", "SUSPENDED"), ready=state == "SUCCEEDING")
        # The operator leaves out executors above a number, 1,000 by default. Replacements count upward.
        least = convert(job["spec"], SparkSettings).executors().least
        return JobStatus(active=True, ready=up >= least, ready_with_pods=1 + least)

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        name = {"waiting": "SUSPENDED", "succeeded": "COMPLETED", "failed": "FAILED"}[state]
        application = {"state": name} | ({"errorMessage": message} if state == "failed" else {})
        return {"applicationState": application, "driverInfo": {}} | (
            {} if state == "waiting" else {"terminationTime": at}
        )


def _template(given: Manifest | None, name: RoleName) -> Manifest:
    """With the container that Spark builds on."""
    if dig(given, ("spec", "containers")):
        return given or {}
    spec = convert(dig(given, ("spec",)) or {}, dict, f"spec.{name}.template.spec")
    return (given or {}) | {"spec": spec | {"containers": [{"name": f"spark-kubernetes-{name}"}]}}


def _pod_set(name: RoleName, spec: _SparkSpec, settings: SparkSettings) -> PodSetTemplate:
    pod, field = spec.driver if name == "driver" else spec.executor, f"spec.{name}"
    template = _template(pod.template, name)
    given = convert(template, PodTemplate, f"{field}.template")
    for key, added in (("sidecars", pod.sidecars), ("initContainers", pod.init_containers)):
        read_container_requirements(convert(added, tuple[Container, ...], f"{field}.{key}"), f"{field}.{key}")
    check_labels(pod.node_selector, f"{field}.nodeSelector")
    read_topology(pod.annotations, field)
    own = template["spec"]
    whole = own | {
        "containers": _containers(own["containers"], name, pod, settings) + pod.sidecars,
        "initContainers": (own.get("initContainers") or []) + pod.init_containers,
        "nodeSelector": given.spec.node_selector
        | _conf_selector(name, settings)
        | spec.node_selector
        | pod.node_selector,
        "tolerations": msgspec.to_builtins((*given.spec.tolerations, *pod.tolerations)),
        "affinity": pod.affinity or own.get("affinity"),
        "priorityClassName": pod.priority_class_name or given.spec.priority_class_name,
        "terminationGracePeriodSeconds": pod.termination_grace_period_seconds
        or given.spec.termination_grace_period_seconds,
        "serviceAccountName": pod.service_account or own.get("serviceAccountName"),
    }
    metadata = {"annotations": given.metadata.annotations | pod.annotations}
    pod_set = PodSetTemplate(name, 1, {"metadata": metadata, "spec": whole}, ("spec", name, "template"))
    for group, key, added in (
        ("containers", "sidecars", pod.sidecars),
        ("initContainers", "initContainers", pod.init_containers),
    ):
        first = len(whole[group]) - len(added)
        pod_set.sources |= {f"spec.{group}[{first + n}]": f"{field}.{key}[{n}]" for n in range(len(added))}
    if pod.priority_class_name:
        pod_set.sources["spec.priorityClassName"] = f"{field}.priorityClassName"
    main = _main_index(own["containers"], name)
    container, first = f"spec.containers[{main}]", len(given.spec.containers[main].env)
    pod_set.sources |= {f"{container}.env[{first + n}]": f"{field}.env[{n}]" for n in range(len(pod.env))}
    if gpu := settings.of(name).gpu.name:
        pod_set.sources[f"{container}.resources.requests.{gpu}"] = f"{field}.gpu.name"
    stated = {"cpu": ("coreRequest", settings.core_request(name)), "memory": ("memory", settings.heap(name))}
    pod_set.unstated = {
        resource: f"{field}.{key}" for resource, (key, value) in stated.items() if value is None
    }
    return pod_set


def _main_index(containers: list[Manifest], name: RoleName) -> int:
    """Spark takes the first for its own if none has the name that it looks for."""
    names = [each["name"] for each in containers]
    return names.index(wanted) if (wanted := f"spark-kubernetes-{name}") in names else 0


def _containers(
    containers: list[Manifest], name: RoleName, pod: _Pod, settings: SparkSettings
) -> list[Manifest]:
    main = containers[index := _main_index(containers, name)]
    own, spark = convert(main.get("resources") or {}, Resources), settings.resources(name)
    resources = {"requests": own.requests | spark["requests"], "limits": own.limits | spark["limits"]}
    resources |= {"claims": main["resources"]["claims"]} if own.claims else {}
    for key, added in (("env", pod.env), ("envFrom", pod.env_from)):
        main = main | {key: (main.get(key) or []) + added}
    return [*containers[:index], main | {"resources": resources}, *containers[index + 1 :]]


def _conf_selector(name: RoleName, settings: SparkSettings) -> dict[str, str]:
    return {
        key.removeprefix(prefix): value
        for prefix in ("spark.kubernetes.node.selector.", f"spark.kubernetes.{name}.node.selector.")
        for key, value in settings.spark_conf.items()
        if key.startswith(prefix)
    }
