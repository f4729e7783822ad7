"""trainer.kubeflow.org TrainJob. Its pods come from a runtime, of which each cluster has a copy."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quoting import escaped
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.pod_objects import Count, ReplicatedJob, RuntimeSpec
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    PodSetTemplate,
    Runtimes,
    any_active,
    result_by_condition,
)
from roadstead.jobs.kinds.jobset import may_restart, template_path
from roadstead.jobs.paths import dig, find, put
from roadstead.jobs.pod_security import Field, PodFields, read_pod
from roadstead.jobs.pod_set import PodPatch, PodTemplate, Resources, patch_template, read_size
from roadstead.jobs.privileges import Privileges, read_privileges, read_template
from roadstead.jobs.references import IN_CONTAINER, Mention, ReferencePaths, made, mentions_in, under
from roadstead.jobs.requests import container_requests, read_requirements

_MANAGER = "roadstead.dev/placement"
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE, _LAUNCHER = "node", "launcher"
_PATCHES = ("spec", "runtimePatches")
_PATCHED_JOBS = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
_POD = ("template", "spec", "template")
_STEPS_OF_ONE_JOB = ("trainer", "dataset-initializer", "model-initializer")
# The operator's patches have no such fields, so a cluster would drop them.
_NEVER_PATCHED = (
    "containers",
    "initContainers",
    "resources",
    "overhead",
    "runtimeClassName",
    "resourceClaims",
)
_MERGED_BY_NAME = ("volumes", "imagePullSecrets")
_PATCHED_POD = ".".join(("runtimePatches", "*", *_PATCHED_JOBS, "*", *_POD, "spec"))
# A worker measures a TrainJob from its runtime and its trainer's resources, so it would not see these.
_CLAIMS = (
    (*_PATCHES, "*", *_PATCHED_JOBS, "*", *_POD, "spec", "resourceClaims"),
    ("spec", "trainer", "resourceClaimsPerNode"),
)
_IN_INITIALIZER = {**IN_CONTAINER, **under("secretRef", {"name": "Secret"})}
_IN_SPEC = {
    **under("trainer", IN_CONTAINER),
    **under("initializer.dataset", _IN_INITIALIZER),
    **under("initializer.model", _IN_INITIALIZER),
    **under(f"{_PATCHED_POD}.initContainers.*", IN_CONTAINER),
    **under(f"{_PATCHED_POD}.containers.*", IN_CONTAINER),
}
_MADE: ReferencePaths = {
    "mpi-hostfile": "ConfigMap",
    "mpi-ssh-auth": "Secret",
    "flux-entrypoint": "ConfigMap",
    "flux-curve": "Secret",
}


class MissingRuntimeError(InvalidError):
    """A TrainJob names a runtime that is not known here, so it cannot be measured yet."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(
            "spec.runtimeRef", f"{kind} {quoted(name)} is not known; apply it before the job, or with it"
        )
        self.runtime = f"{kind} {escaped(name, 253)}"


class _RuntimeRef(Partial, frozen=True):
    name: str
    kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] = "ClusterTrainingRuntime"


class _Trainer(Partial, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Resources = Resources()


class _TrainJobSpec(Partial, frozen=True):
    runtime_ref: _RuntimeRef
    trainer: _Trainer = _Trainer()
    runtime_patches: tuple[dict[str, Any], ...] = ()


class TrainJob(JobAdapter):
    """One pod set for each replicated job of its runtime, with the job's counts, resources and patches."""

    resource = BY_KIND["TrainJob"]
    framework = "trainer.kubeflow.org/trainjob"
    operator = "Kubeflow Trainer 2.2 or later"
    default_managed_by = "trainer.kubeflow.org/trainjob-controller"
    name_is_hostname = True
    essential = (_PATCHES,)
    typed = {
        "spec.trainer.resourcesPerNode": "ResourceRequirements",
        "spec.trainer.env.*": "EnvVar",
        "spec.initializer.*.env.*": "EnvVar",
        "spec.runtimePatches.*.trainingRuntimeSpec.template.metadata": "ObjectMeta",
        ".".join((*_PATCHES, "*", *_PATCHED_JOBS, "*", "template")): "JobTemplateSpec",
    }

    def clean(self, job: Manifest) -> Manifest:
        job = super().clean(job)
        if not isinstance(patches := dig(job, _PATCHES), list):
            return job
        cleaned: Manifest = put(
            job, _PATCHES, [each for each in patches if dig(each, ("manager",)) != _MANAGER]
        )
        return cleaned

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        spec = convert(job["spec"], _TrainJobSpec, "spec")
        reference, per_node = spec.runtime_ref, spec.trainer.resources_per_node
        read_requirements(per_node.requests, per_node.limits, "spec.trainer.resourcesPerNode")
        runtime = runtimes.runtime(reference.kind, job["metadata"]["namespace"], reference.name)
        if runtime is None:
            raise MissingRuntimeError(reference.kind, reference.name)
        pod_sets = []
        for index, each in enumerate(runtime.template.spec.replicated_jobs):
            pod_set = PodSetTemplate(
                each.name, _count(each, runtime, spec.trainer), each.template.spec.template, ()
            )
            pod_set.path, pod_set.origin = ("spec", "template", "spec", *template_path(index)), reference.name
            convert(pod_set.template, PodTemplate, pod_set.field.removesuffix("."))
            pod_set.template = _with_patches(pod_set.template, each.name, spec.runtime_patches)
            if _trains(each, runtime):
                if runtime.ml_policy is None:  # Then not every operator lets the job's resources count.
                    pod = convert(each.template.spec.template, PodTemplate).spec
                    pod_set.floor = dict(container_requests(read_size(pod, f"{pod_set.field}spec")))
                _give_resources(pod_set, per_node)
            pod_sets.append(pod_set)
        return pod_sets

    def check(self, job: Manifest) -> None:
        for path, _ in find(
            job, (*_PATCHES, "*", *_PATCHED_JOBS, "*", "template", "metadata", "labels", _STEP_LABEL)
        ):
            problem = "decides which pods are trainers, so only the runtime may set it; remove it"
            raise InvalidError(f"{field_path(list(path[:-1]))}[{_STEP_LABEL}]", problem)
        for pattern in _CLAIMS:
            for path, claims in find(job, pattern):
                if claims:
                    problem = "only the runtime's pod templates may claim devices; write it there"
                    raise InvalidError(field_path(list(path)), problem)

    def sizing_spec(self, job: Manifest) -> Manifest:
        spec = convert(job["spec"], _TrainJobSpec)
        return dict(msgspec.to_builtins(_TrainJobSpec(spec.runtime_ref, spec.trainer)))

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        yield from mentions_in(job["spec"], _IN_SPEC, "spec")
        yield from (made(kind, f"{job['metadata'].get('name')}-{end}") for end, kind in _MADE.items())

    def privileges(self, job: Manifest) -> Privileges:
        """Only its patches count. The pods themselves are in the runtime, which an admin wrote."""
        return read_privileges(job, pods=_patched_pods(Field("", job).get("spec")))

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        """A patch replaces lists whole, so ours repeats the tolerations, gates and terms that are there."""
        templates = {}
        with suppress(MissingRuntimeError):  # Only where nothing really runs.
            templates = {
                pod_set.name: pod_set.template["spec"] for pod_set in self.pod_set_templates(job, runtimes)
            }
        jobs = []
        for name, patch in patches.items():
            pod = templates.get(name, {})
            affinity = ("affinity",) if patch.avoided_nodes or patch.preferred_node else ()
            lists = {key: pod[key] for key in ("tolerations", "schedulingGates", *affinity) if pod.get(key)}
            jobs.append(put({"name": name}, _POD, patch_template({"spec": lists}, patch)))
        ours = put({"manager": _MANAGER}, _PATCHED_JOBS, jobs)
        placed: Manifest = put(job, _PATCHES, [*(dig(job, _PATCHES) or ()), ours])
        return placed

    def place_existing(
        self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes, at: str
    ) -> Manifest:
        """Trainer's webhook dates a patch that has no time, and respells the immutable `spec.trainer` too."""
        placed = self.place(job, patches, runtimes)
        return dict(
            put(placed, ("spec", "runtimePatches", len(placed["spec"]["runtimePatches"]) - 1, "time"), at)
        )

    def pods_left_in_runtime(self, job: Manifest, runtimes: Runtimes) -> dict[str, int]:
        """Its status counts Jobs, and the runtime says how many pods each has."""
        spec = convert(job["spec"], _TrainJobSpec, "spec")
        runtime = runtimes.runtime(spec.runtime_ref.kind, job["metadata"]["namespace"], spec.runtime_ref.name)
        if runtime is None or may_restart(runtime.template.spec.failure_policy):
            return {}
        done = {each["name"]: each.get("succeeded") for each in dig(job, ("status", "jobsStatus")) or ()}
        left = {}
        for each in runtime.template.spec.replicated_jobs:
            jobs = _job_count(each)
            if type(succeeded := done.get(each.name)) is int and 0 < succeeded <= jobs:
                left[each.name] = _count(each, runtime, spec.trainer) // jobs * (jobs - succeeded)
        return left

    def read_status(self, job: Manifest) -> JobStatus:
        """A job with no pods may await its turn, except that the nodes and their launcher run together."""
        if result := result_by_condition(job, *self.results):
            return result
        statuses = dig(job, ("status", "jobsStatus")) or ()
        are_trainers_up = {
            bool(each.get("ready") or each.get("succeeded"))
            for each in statuses
            if each.get("name") in (_NODE, _LAUNCHER)
        }
        return JobStatus(
            active=any_active(statuses),
            ready=any(each.get("ready") for each in statuses)
            and all(each.get("ready", 0) >= each.get("active", 0) for each in statuses)
            and are_trainers_up != {True, False},
        )


def _patched_pods(spec: Field) -> Iterator[PodFields]:
    """Earlier versions of Trainer have the two kinds of override in place of runtimePatches."""
    for patch in spec.get("runtimePatches").items():
        for each in patch.get("trainingRuntimeSpec", "template", "spec", "replicatedJobs").items():
            yield read_template(each.get("template", "spec", "template"), is_whole=False)
    for override in spec.get("podTemplateOverrides").items():
        yield read_template(override, is_whole=False)
    for override in spec.get("podSpecOverrides").items():
        yield read_pod(override, override.get("metadata"), is_whole=False)


def _trains(each: ReplicatedJob, runtime: RuntimeSpec) -> bool:
    mpi = runtime.ml_policy and runtime.ml_policy.mpi
    is_mpi_node = bool(mpi and mpi.run_launcher_as_node) and each.name == _NODE
    return is_mpi_node or each.template.metadata.labels.get(_STEP_LABEL) == "trainer"


def _count(each: ReplicatedJob, runtime: RuntimeSpec, trainer: _Trainer) -> int:
    step, policy, nodes = each.template.metadata.labels.get(_STEP_LABEL), runtime.ml_policy, trainer.num_nodes
    count = policy.num_nodes if policy and step == "trainer" else each.template.spec.parallelism
    if nodes is not None and policy and policy.mpi:
        if each.name == _NODE:
            count = nodes - 1 if policy.mpi.run_launcher_as_node else nodes
    elif nodes is not None and step == "trainer":
        count = nodes
    return max(count, 1) * _job_count(each)


def _job_count(each: ReplicatedJob) -> int:
    return 1 if each.template.metadata.labels.get(_STEP_LABEL) in _STEPS_OF_ONE_JOB else each.replicas


def _give_resources(pod_set: PodSetTemplate, given: Resources) -> None:
    for index, container in enumerate(pod_set.template["spec"]["containers"]):
        if container["name"] == _NODE:
            own = convert(container.get("resources") or {}, Resources)
            merged = Resources(
                own.requests | given.requests, own.limits | given.limits, own.claims or given.claims
            )
            path = ("spec", "containers", index, "resources")
            pod_set.template = put(pod_set.template, path, msgspec.to_builtins(merged))
            if given != Resources():
                pod_set.sources[f"spec.containers[{index}].resources"] = "spec.trainer.resourcesPerNode"
            pod_set.unstated = {
                resource: f"spec.trainer.resourcesPerNode.requests.{resource}"
                for resource in ("cpu", "memory")
                if resource not in merged.requests
            }


def _with_patches(template: Manifest, name: str, patches: tuple[Manifest, ...]) -> Manifest:
    """No patch can change the size of a pod."""
    for index, patch in enumerate(patches):
        field = ".".join((f"spec.runtimePatches[{index}]", *_PATCHED_JOBS))
        for each in convert(dig(patch, _PATCHED_JOBS) or [], list[dict[str, Any]], field):
            if each.get("name") == name:
                template = _merged(template, dig(each, _POD))
    return template


def _merged(old: Any, new: Any, field: str = "") -> Any:
    if field in _MERGED_BY_NAME and isinstance(old, list) and isinstance(new, list):
        return list({str(dig(each, ("name",))): each for each in (*old, *new)}.values())
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old if new is None else new
    return old | {
        key: _merged(old.get(key), value, key) for key, value in new.items() if key not in _NEVER_PATCHED
    }
