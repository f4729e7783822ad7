"""The objects that decide what a job's pods will be: LimitRanges, RuntimeClasses and training runtimes."""

from typing import Annotated, Any

from msgspec import Meta

from roadstead.api.meta import check_label_key
from roadstead.api.parsing.decode import Partial, Strict
from roadstead.api.parsing.quantity import parse_quantity
from roadstead.errors import InvalidError

MAX_POD_SETS = 18
KINDS = (
    "LimitRange",
    "RuntimeClass",
    "ClusterTrainingRuntime",
    "TrainingRuntime",
    "JobKind",
    "ResourceClaimTemplate",
)
SIZING_KINDS = (*KINDS, "Configuration")
"""All that a footprint depends on. The Configuration says what a device counts as."""

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class LimitItem(Strict, frozen=True):
    """The defaults and bounds of a LimitRange for containers, or for whole pods."""

    type: str
    max: dict[str, Any] = {}
    min: dict[str, Any] = {}
    default: dict[str, Any] = {}
    default_request: dict[str, Any] = {}
    max_limit_request_ratio: dict[str, Any] = {}


class LimitRangeSpec(Strict, frozen=True):
    limits: tuple[LimitItem, ...] = ()


class LimitRange(Strict, frozen=True):
    """A namespace's default and allowed requests, which change what its jobs are charged."""

    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Strict, frozen=True):
    pod_fixed: dict[str, Any] = {}


class RuntimeClass(Strict, frozen=True):
    """A container runtime. Its overhead is added to the requests of each pod that names it."""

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


class _Dependency(Partial, frozen=True):
    name: str = ""
    status: str = ""


class ReplicatedJob(Partial, frozen=True):
    """One Job template of a JobSet, and how many Jobs are made from it."""

    name: str
    template: ChildJob
    replicas: Count = 1
    depends_on: tuple[_Dependency, ...] = ()


class ReplicatedJobs(Partial, frozen=True):
    """The part of a JobSet's spec that lists its Jobs."""

    replicated_jobs: Annotated[tuple[ReplicatedJob, ...], Meta(min_length=1)]
    failure_policy: Any = None


class _RuntimeTemplate(Partial, frozen=True):
    spec: ReplicatedJobs


class RuntimeSpec(Partial, frozen=True):
    """A training runtime's JobSet template and its default number of nodes."""

    template: _RuntimeTemplate
    ml_policy: MlPolicy | None = None


class TrainingRuntime(Strict, frozen=True):
    """Kubeflow Trainer's template for a TrainJob's pods. A ClusterTrainingRuntime has the same form."""

    spec: RuntimeSpec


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
