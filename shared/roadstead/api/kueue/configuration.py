"""Kueue's Configuration object, the source of manager-wide settings."""

from fractions import Fraction
from typing import Annotated, Any, Literal

from msgspec import Meta

from roadstead.api.annotations import check_lost_seconds, read_dispatcher
from roadstead.api.kueue.feature_gates import DISABLE_PODS_READY, check_gates
from roadstead.api.kueue.frameworks import check_framework, read_external
from roadstead.api.meta import check_dns_label, check_label_key, check_name
from roadstead.api.parsing.decode import Partial, Strict
from roadstead.api.parsing.quantity import Quantity, parse_duration, parse_signed_quantity
from roadstead.api.selectors import LabelSelector
from roadstead.errors import InvalidError, quoted

ONLY_IF_REQUEUED = (
    "applies only where roadstead.dev/lost-cluster-policy is Requeue or Fence. "
    "By default a job waits for its cluster, so that it never runs twice"
)
ALL_AT_ONCE = "kueue.x-k8s.io/multikueue-dispatcher-all-at-once"

FairStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
FAIR_STRATEGIES: tuple[FairStrategy, ...] = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")

# How Kueue's own process runs. None of these changes a decision.
PROCESS_FIELDS = (
    "clientConnection",
    "controller",
    "health",
    "internalCertManagement",
    "leaderElection",
    "metrics",
    "pprofBindAddress",
    "tls",
    "visibilityServer",
    "webhook",
)

_NOT_DEVICES = ("cpu", "memory", "ephemeral-storage", "pods")


class FairSharingSettings(Strict, frozen=True):
    preemption_strategies: Annotated[tuple[FairStrategy, ...], Meta(min_length=1)]


class AdmissionFairSharing(Strict, frozen=True):
    usage_half_life_time: str
    usage_sampling_interval: str = "5m"
    resource_weights: dict[str, Annotated[float, Meta(ge=0)]] = {}

    @property
    def half_life(self) -> float:
        return parse_duration(self.usage_half_life_time, "admissionFairSharing.usageHalfLifeTime")

    @property
    def interval(self) -> float:
        return parse_duration(self.usage_sampling_interval, "admissionFairSharing.usageSamplingInterval")


class Integrations(Strict, frozen=True):
    frameworks: tuple[str, ...] | None = None
    external_frameworks: tuple[str, ...] = ()
    label_keys_to_copy: tuple[str, ...] = ()

    def is_external(self, api_version: str, kind: str) -> bool:
        """Whether its own controller makes the Workloads of a kind, in whichever version."""
        group = api_version.rpartition("/")[0]
        listed = map(read_external, self.external_frameworks)
        return any((version.rpartition("/")[0], name) == (group, kind) for version, name in listed)


class ExternalFramework(Strict, frozen=True):
    name: str


class IncrementalSettings(Strict, frozen=True):
    step_size: Annotated[int, Meta(ge=1)] = 3


class MultiKueueSettings(Strict, frozen=True):
    dispatcher_name: str = ALL_AT_ONCE
    gc_interval: str = ""
    origin: str = ""
    cluster_profile: Any = None
    worker_lost_timeout: str | None = None
    external_frameworks: tuple[ExternalFramework, ...] = ()
    incremental_dispatcher_config: IncrementalSettings = IncrementalSettings()

    @property
    def lost_seconds(self) -> float:
        return parse_duration(self.worker_lost_timeout or "15m", "multiKueue.workerLostTimeout")


class WorkloadRetention(Strict, frozen=True):
    after_finished: str | None = None
    after_deactivated_by_kueue: str | None = None


class RetentionPolicies(Strict, frozen=True):
    workloads: WorkloadRetention = WorkloadRetention()

    @property
    def finished_seconds(self) -> float | None:
        text = self.workloads.after_finished
        return (
            None if text is None else parse_duration(text, "objectRetentionPolicies.workloads.afterFinished")
        )

    @property
    def deactivated_seconds(self) -> float | None:
        text, field = self.workloads.after_deactivated_by_kueue, "afterDeactivatedByKueue"
        return None if text is None else parse_duration(text, f"objectRetentionPolicies.workloads.{field}")


class _CelSelector(Strict, frozen=True):
    expression: Annotated[str, Meta(max_length=10240)] = ""


class _DeviceSelector(Strict, frozen=True):
    cel: _CelSelector = _CelSelector()


class CounterSource(Strict, frozen=True):
    """The counter of a driver's devices that is charged, such as the memory of a GPU's partition."""

    name: str = ""
    driver: str = ""
    device_selector: _DeviceSelector = _DeviceSelector()

    @property
    def expression(self) -> str:
        return self.device_selector.cel.expression


class _DeviceSource(Strict, frozen=True):
    counter: CounterSource = CounterSource()
    capacity: Any = None


class DeviceClassMapping(Strict, frozen=True):
    """The resource of quota that the devices of these DeviceClasses count as: one each, or by a counter."""

    name: str = ""
    device_class_names: Annotated[tuple[str, ...], Meta(max_length=8)] = ()
    sources: Annotated[tuple[_DeviceSource, ...], Meta(max_length=1)] = ()


class ResourceTransformation(Strict, frozen=True):
    """What each unit of one resource that a pod requests is charged as."""

    input: str = ""
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: Annotated[dict[str, Quantity], Meta(max_length=16)] = {}

    @property
    def replaces(self) -> bool:
        return self.strategy == "Replace"

    @property
    def factors(self) -> dict[str, Fraction]:
        return {name: parse_signed_quantity(each, name) for name, each in self.outputs.items()}


class ResourceSettings(Strict, frozen=True):
    exclude_resource_prefixes: tuple[str, ...] = ()
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    transformations: Annotated[tuple[ResourceTransformation, ...], Meta(max_length=256)] = ()
    device_class_mappings: Annotated[tuple[DeviceClassMapping, ...], Meta(max_length=16)] = ()

    @property
    def device_classes(self) -> dict[str, str]:
        """The resource of each."""
        return {name: each.name for each in self.device_class_mappings for name in each.device_class_names}

    @property
    def counter_sources(self) -> dict[str, list[tuple[str, CounterSource]]]:
        """For each DeviceClass that is charged by counters, those with their resources."""
        sources: dict[str, list[tuple[str, CounterSource]]] = {}
        for each in self.device_class_mappings:
            for name in each.device_class_names if each.sources else ():
                sources.setdefault(name, []).append((each.name, each.sources[0].counter))
        return sources

    @property
    def device_resources(self) -> set[str]:
        return {each.name for each in self.device_class_mappings}

    @property
    def only_in_quota(self) -> set[str]:
        """The resources that may have a quota although no node lists them."""
        made = (name for each in self.transformations for name in each.outputs)
        return {*made, *self.device_resources}


class RequeuingStrategy(Strict, frozen=True):
    """How long a job waits, and how often it may try again, after its pods were not ready in time."""

    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Annotated[int, Meta(ge=0)] | None = None
    backoff_base_seconds: Annotated[int, Meta(ge=0, le=2**31)] = 60
    backoff_max_seconds: Annotated[int, Meta(ge=0, le=2**31)] = 3600

    def delay(self, timeouts: int) -> int:
        return min(self.backoff_base_seconds << min(timeouts - 1, 32), self.backoff_max_seconds)


class WaitForPodsReady(Strict, frozen=True):
    """How long an admitted job's pods may take to be ready before the job is evicted."""

    timeout: str = "30m"
    recovery_timeout: str | None = None
    block_admission: bool = False
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()


class Readiness(Partial, frozen=True):
    """What waitForPodsReady asks of a worker, in seconds. 0 is no limit."""

    timeout: float = 1800.0
    recovery: float = 1800.0
    one_at_a_time: bool = False


class LocalQueueMetrics(Strict, frozen=True):
    """As in Kueue, `enable` is false if the section is there and leaves it out."""

    enable: bool = False
    local_queue_selector: LabelSelector = LabelSelector()


class MetricsSettings(Strict, frozen=True):
    local_queue_metrics: LocalQueueMetrics = LocalQueueMetrics(enable=True)


class Configuration(Strict, frozen=True):
    """The settings that apply to every queue, such as fair sharing and timeouts."""

    namespace: str = "roadstead-system"
    fair_sharing: FairSharingSettings | None = None
    admission_fair_sharing: AdmissionFairSharing | None = None
    integrations: Integrations = Integrations()
    multi_kueue: MultiKueueSettings = MultiKueueSettings()
    resources: ResourceSettings = ResourceSettings()
    metrics: MetricsSettings = MetricsSettings()
    feature_gates: dict[str, bool] = {}
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector = LabelSelector()
    wait_for_pods_ready: WaitForPodsReady | None = None
    object_retention_policies: RetentionPolicies = RetentionPolicies()

    @property
    def readiness(self) -> Readiness | None:
        """None if nothing is said about it."""
        if self.feature_gates.get(DISABLE_PODS_READY):
            return Readiness(0.0, 0.0)
        if (given := self.wait_for_pods_ready) is None:
            return None
        timeout = parse_duration(given.timeout, "waitForPodsReady.timeout") or Readiness().timeout
        if given.recovery_timeout is None:
            return Readiness(timeout, timeout, given.block_admission)
        recovery = parse_duration(given.recovery_timeout, "waitForPodsReady.recoveryTimeout")
        return Readiness(timeout, recovery, given.block_admission)


def check_configuration(settings: Configuration) -> list[str]:
    check_dns_label(settings.namespace, "namespace")
    read_dispatcher(settings.multi_kueue.dispatcher_name, "multiKueue.dispatcherName")
    notes = check_gates(settings.feature_gates)
    retention = settings.object_retention_policies
    _ = settings.readiness, retention.finished_seconds, retention.deactivated_seconds
    check_lost_seconds(settings.multi_kueue.lost_seconds, "multiKueue.workerLostTimeout")
    settings.managed_jobs_namespace_selector.check("managedJobsNamespaceSelector")
    selector = settings.metrics.local_queue_metrics.local_queue_selector
    selector.check("metrics.localQueueMetrics.localQueueSelector")
    notes += _check_frameworks(settings)
    _check_transformations(settings.resources.transformations)
    _check_device_classes(settings.resources.device_class_mappings)
    strategies = settings.fair_sharing.preemption_strategies if settings.fair_sharing else ()
    if len(strategies) > 1 and strategies != FAIR_STRATEGIES:
        raise InvalidError(
            "fairSharing.preemptionStrategies",
            f"must be one strategy, or {' and then '.join(FAIR_STRATEGIES)}",
        )
    if (usage := settings.admission_fair_sharing) is not None:
        _ = usage.half_life
        if usage.interval <= 0:
            raise InvalidError("admissionFairSharing.usageSamplingInterval", "must be greater than 0")
    if settings.multi_kueue.worker_lost_timeout:
        notes.append(f"multiKueue.workerLostTimeout {ONLY_IF_REQUEUED}")
    return notes


def _check_frameworks(settings: Configuration) -> list[str]:
    for index, name in enumerate(settings.integrations.frameworks or ()):
        check_framework(name, f"integrations.frameworks[{index}]")
    for index, name in enumerate(settings.integrations.external_frameworks):
        read_external(name, f"integrations.externalFrameworks[{index}]")
    notes = []
    for index, each in enumerate(settings.multi_kueue.external_frameworks):
        read_external(each.name, f"multiKueue.externalFrameworks[{index}].name")
        notes.append(
            f"multiKueue.externalFrameworks: {each.name} is sent to workers only if a JobKind describes it"
        )
    return notes


def _check_transformations(rules: tuple[ResourceTransformation, ...]) -> None:
    for index, rule in enumerate(rules):
        field = f"resources.transformations[{index}]"
        check_label_key(rule.input, f"{field}.input")
        if any(each.input == rule.input for each in rules[:index]):
            raise InvalidError(f"{field}.input", f"{quoted(rule.input)} is listed twice")
        if rule.multiply_by:
            check_label_key(rule.multiply_by, f"{field}.multiplyBy")
        for name, factor in rule.outputs.items():
            check_label_key(name, f"{field}.outputs")
            parse_signed_quantity(factor, f"{field}.outputs[{name}]")
            if name == "pods":
                raise InvalidError(f"{field}.outputs", "a queue counts pods itself; use another name")


def _check_device_classes(mappings: tuple[DeviceClassMapping, ...]) -> None:
    resources, counters = set[str](), dict[str, set[str]]()
    for index, mapping in enumerate(mappings):
        field = f"resources.deviceClassMappings[{index}]"
        counter = _counter_of(mapping, f"{field}.sources[0]")
        if not (mapping.name and mapping.device_class_names):
            raise InvalidError(f"{field}.{'deviceClassNames' if mapping.name else 'name'}", "is required")
        check_label_key(mapping.name, f"{field}.name")
        if mapping.name in _NOT_DEVICES or mapping.name.startswith("hugepages-"):
            problem = "is not counted in devices; use a name such as example.com/gpu"
            raise InvalidError(f"{field}.name", f"{quoted(mapping.name)} {problem}")
        if mapping.name in resources:
            problem = "is used twice; list all its classes in one mapping"
            raise InvalidError(f"{field}.name", f"{quoted(mapping.name)} {problem}")
        resources.add(mapping.name)
        for position, name in enumerate(mapping.device_class_names):
            check_name(name, here := f"{field}.deviceClassNames[{position}]")
            earlier = counters.setdefault(name, set())
            if earlier and (counter in earlier or "" in (counter, *earlier)):
                raise InvalidError(here, f"{quoted(name)} is listed twice; a class counts as one resource")
            earlier.add(counter)


def _counter_of(mapping: DeviceClassMapping, field: str) -> str:
    """Its name, or empty if devices are counted."""
    for source in mapping.sources:
        if source.capacity is not None:
            problem = (
                "this setting is not supported, since KueueDRAIntegrationConsumableCapacity is off; remove it"
            )
            raise InvalidError("resources.deviceClassMappings[].sources[].capacity", problem)
        counter = source.counter
        given = {
            "name": counter.name,
            "driver": counter.driver,
            "deviceSelector.cel.expression": counter.expression,
        }
        for missing in (name for name, value in given.items() if not value):
            raise InvalidError(f"{field}.counter.{missing}", "is required")
        return counter.name
    return ""
