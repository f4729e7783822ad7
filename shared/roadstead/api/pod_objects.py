"""The objects that decide what a job's pods will be: LimitRanges, RuntimeClasses, runtimes and JobKinds."""

import re
from typing import Annotated, Any

from msgspec import Meta

from roadstead.api.decode import Partial, Strict
from roadstead.api.meta import check_dns_label, check_label_key, check_name
from roadstead.api.quantity import parse_quantity
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError, quoted

MAX_POD_SETS = 18
KINDS = ("LimitRange", "RuntimeClass", "ClusterTrainingRuntime", "TrainingRuntime", "JobKind")

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]

_FIELD_PATH = re.compile(r"[\w-]+(\.[\w-]+){1,15}", re.ASCII)


class LimitItem(Strict, frozen=True):
    type: str
    max: dict[str, Any] = {}
    min: dict[str, Any] = {}
    default: dict[str, Any] = {}
    default_request: dict[str, Any] = {}
    max_limit_request_ratio: dict[str, Any] = {}


class LimitRangeSpec(Strict, frozen=True):
    limits: tuple[LimitItem, ...] = ()


class LimitRange(Strict, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Strict, frozen=True):
    pod_fixed: dict[str, Any] = {}


class RuntimeClass(Strict, frozen=True):
    handler: str = ""
    overhead: Overhead = Overhead()
    scheduling: Any = None


class MpiPolicy(Partial, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Partial, frozen=True):
    num_nodes: Count = 1
    mpi: MpiPolicy | None = None


class _ChildSpec(Partial, frozen=True):
    template: dict[str, Any]
    parallelism: Count = 1
    completions: Count | None = None


class _ChildMetadata(Partial, frozen=True):
    labels: dict[str, str] = {}


class ChildJob(Partial, frozen=True):
    spec: _ChildSpec
    metadata: _ChildMetadata = _ChildMetadata()


class ReplicatedJob(Partial, frozen=True):
    name: str
    template: ChildJob
    replicas: Count = 1
    depends_on: tuple[Any, ...] = ()


class ReplicatedJobs(Partial, frozen=True):
    replicated_jobs: Annotated[tuple[ReplicatedJob, ...], Meta(min_length=1)]


class _RuntimeTemplate(Partial, frozen=True):
    spec: ReplicatedJobs


class RuntimeSpec(Partial, frozen=True):
    template: _RuntimeTemplate
    ml_policy: MlPolicy | None = None


class TrainingRuntime(Strict, frozen=True):
    spec: RuntimeSpec


class PodSetPaths(Strict, frozen=True):
    name: str
    template: str
    count: str = ""


class Sign(Strict, frozen=True):
    """Something that a status says: a condition that is true, or a field with one of some values."""

    condition: str = ""
    field: str = ""
    values: tuple[str, ...] = ()


class JobKindSpec(Strict, frozen=True):
    api_version: str
    kind: str
    plural: str
    pod_sets: Annotated[tuple[PodSetPaths, ...], Meta(min_length=1, max_length=MAX_POD_SETS)]
    succeeded: Sign
    failed: Sign
    ready: Sign | None = None
    suspend: str = "spec.suspend"
    managed_by: str = ""
    ttl: str = ""


class JobKind(Strict, frozen=True):
    """Roadstead's own: a kind of job that is added by configuration."""

    spec: JobKindSpec


def check_limit_range(limit_range: LimitRange) -> list[str]:
    for index, item in enumerate(limit_range.spec.limits):
        field = f"spec.limits[{index}]"
        if item.type not in ("Container", "Pod", "PersistentVolumeClaim") and "/" not in item.type:
            raise InvalidError(f"{field}.type", "must be Container, Pod or PersistentVolumeClaim")
        _check_quantities(item.max, f"{field}.max")
        _check_quantities(item.min, f"{field}.min")
        _check_quantities(item.default, f"{field}.default")
        _check_quantities(item.default_request, f"{field}.defaultRequest")
        _check_quantities(item.max_limit_request_ratio, f"{field}.maxLimitRequestRatio")
    return []


def check_runtime_class(runtime: RuntimeClass) -> list[str]:
    _check_quantities(runtime.overhead.pod_fixed, "overhead.podFixed")
    return []


def _check_quantities(quantities: dict[str, Any], field: str) -> None:
    for resource, value in quantities.items():
        check_label_key(resource, field)
        parse_quantity(value, f"{field}.{resource}")


def check_job_kind(job_kind: JobKind) -> list[str]:
    spec = job_kind.spec
    group, _, version = spec.api_version.partition("/")
    check_name(group, "spec.apiVersion")
    if not (version.isascii() and version.isalnum()):
        raise InvalidError("spec.apiVersion", "must be a group and a version, such as example.com/v1")
    check_dns_label(spec.plural, "spec.plural")
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]{0,62}", spec.kind) or spec.kind.endswith("List"):
        raise InvalidError("spec.kind", f"{quoted(spec.kind)} is not a kind; write it like TFJob")
    if spec.kind in (*BY_KIND, "ConfigMap", "Secret") or any(
        spec.plural == each.plural for each in BY_KIND.values()
    ):
        raise InvalidError("spec.kind", f"{spec.kind} or {spec.plural} is built in, and cannot be redefined")
    _check_path(spec.suspend, "spec", "spec.suspend")
    for name, path in (("managedBy", spec.managed_by), ("ttl", spec.ttl)):
        if path:
            _check_path(path, "spec", f"spec.{name}")
    for index, pod_set in enumerate(spec.pod_sets):
        check_dns_label(pod_set.name, f"spec.podSets[{index}].name")
        _check_path(pod_set.template, "spec", f"spec.podSets[{index}].template")
        if pod_set.count:
            _check_path(pod_set.count, "spec", f"spec.podSets[{index}].count")
    for name, sign in (("succeeded", spec.succeeded), ("failed", spec.failed), ("ready", spec.ready)):
        if sign is not None:
            _check_sign(sign, f"spec.{name}")
    return []


def _check_sign(sign: Sign, field: str) -> None:
    if bool(sign.condition) == bool(sign.field) or bool(sign.field) != bool(sign.values):
        raise InvalidError(field, "give either a condition, or a field with its values")
    if sign.field:
        _check_path(sign.field, "status", f"{field}.field")


def _check_path(path: str, root: str, field: str) -> None:
    if not _FIELD_PATH.fullmatch(path) or not path.startswith(f"{root}."):
        raise InvalidError(field, f"{quoted(path)} is not a path; write it like {root}.one.two")
