"""The kinds of job, and the manager's or a worker's objects that decide how large their pods are."""

import copy
from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec

from roadstead.api import pod_objects
from roadstead.api.catalog import Catalog
from roadstead.api.claim_templates import COUNTERS, ClaimSpec, CounterCharge
from roadstead.api.objects import ConfigObject
from roadstead.api.pod_objects import RuntimeSpec
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.kinds.appwrapper import AppWrapper
from roadstead.jobs.kinds.batch import BatchJob
from roadstead.jobs.kinds.configured import ConfiguredKind
from roadstead.jobs.kinds.jobset import JobSet
from roadstead.jobs.kinds.mpi import MpiJob
from roadstead.jobs.kinds.pod import Pod, PodGroup
from roadstead.jobs.kinds.pytorch import PyTorchJob
from roadstead.jobs.kinds.ray import RayJob
from roadstead.jobs.kinds.ray_serving import RayCluster, RayService
from roadstead.jobs.kinds.serving import Deployment, LeaderWorkerSet, StatefulSet
from roadstead.jobs.kinds.spark import SparkApplication
from roadstead.jobs.kinds.train import TrainJob
from roadstead.jobs.kinds.training_operator import JaxJob, PaddleJob, TfJob, XgBoostJob
from roadstead.jobs.requests import Amounts, NamespaceLimits, read_amounts, read_limits

_BUILT_IN = (
    *(BatchJob, Pod, PodGroup, SparkApplication, JobSet, PyTorchJob, MpiJob, TrainJob, RayJob),
    *(TfJob, JaxJob, XgBoostJob, PaddleJob, AppWrapper),
    *(Deployment, StatefulSet, LeaderWorkerSet, RayCluster, RayService),
)
BUILT_IN_KINDS: dict[str, JobAdapter] = {kind.resource.kind: kind() for kind in _BUILT_IN}


class JobRegistry:
    """The adapter of each kind, with the LimitRanges, runtimes and other objects that measuring needs.

    It never changes, so a thread may read it.
    """

    def __init__(
        self,
        objects: Iterable[ConfigObject] = (),
        complete: Collection[str] = (),
        *,
        serves_claims: bool = True,
        is_hub: bool = False,
    ) -> None:
        self.complete = complete
        """The kinds of which it has all that a cluster has, so that one which it lacks does not exist."""
        self._objects = {
            (item.kind, item.key): item for item in objects if item.kind in pod_objects.SIZING_KINDS
        }
        self.serves_claims = serves_claims
        """False on a worker whose agent cannot read ResourceClaimTemplates."""
        self.is_hub = is_hub
        """For a worker: whether it has the devices by whose counters the manager charges."""
        self.charges_devices = True
        self.counter_classes: Collection[str] = ()
        """The DeviceClasses that are charged by a counter."""
        self.device_classes: dict[str, str] = {}
        """The resource that each counts as."""
        self.frameworks: Collection[str] | None = None
        """The kinds that are switched on, if the Configuration lists them."""
        self._carried: dict[str, ConfigObject] = {}
        self.kinds = dict(BUILT_IN_KINDS)
        self._limits: dict[str, list[NamespaceLimits]] = {}
        for _, item in sorted(self._objects.items()):
            if item.kind == "JobKind":
                self.kinds[item.body.spec.kind] = ConfiguredKind(item.body.spec)
            elif item.kind == "Configuration":
                self.device_classes = item.body.resources.device_classes
                self.frameworks = item.body.integrations.frameworks
                self.counter_classes = item.body.resources.counter_sources.keys()
            elif item.kind == "LimitRange":
                self._limits.setdefault(item.metadata.namespace, []).extend(
                    read_limits(item.metadata.name, each)
                    for each in item.body.spec.limits
                    if each.type in ("Container", "Pod")
                )

    @classmethod
    def of(
        cls,
        catalog: Catalog,
        complete: Collection[str] = (),
        *,
        serves_claims: bool = True,
        is_hub: bool = False,
    ) -> "JobRegistry":
        objects = (item for kind in pod_objects.SIZING_KINDS for item in catalog.every(kind))
        return cls(objects, complete, serves_claims=serves_claims, is_hub=is_hub)

    def plus(self, objects: list[ConfigObject]) -> "JobRegistry":
        return JobRegistry([*self._objects.values(), *objects], self.complete) if objects else self

    def carrying(self, templates: Collection[ConfigObject]) -> "JobRegistry":
        """For jobs that bring these ResourceClaimTemplates. They go before any stored under their names."""
        if not templates:
            return self
        registry = copy.copy(self)
        registry._carried = {each.key: each for each in templates}
        return registry

    def without_devices(self) -> "JobRegistry":
        """To check all else about a job whose templates may not be known."""
        registry = copy.copy(self)
        registry.charges_devices = False
        return registry

    def claim_template(self, namespace: str, name: str) -> ClaimSpec | None:
        key = f"{namespace}/{name}"
        item = self._carried.get(key) or self._objects.get(("ResourceClaimTemplate", key))
        return item.body.spec.spec if item else None

    def counter_charge(self, namespace: str, name: str) -> CounterCharge | None:
        """None unless it is a hub's template, and intake has measured it."""
        item = self._objects.get(("ResourceClaimTemplate", f"{namespace}/{name}"))
        text = (
            item.metadata.annotations.get(COUNTERS) if item and not self.is_carried(namespace, name) else None
        )
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(text or "", type=CounterCharge)
        return None

    def is_carried(self, namespace: str, template: str) -> bool:
        return f"{namespace}/{template}" in self._carried

    def limits(self, namespace: str) -> list[NamespaceLimits]:
        return self._limits.get(namespace, [])

    def overhead(self, runtime_class: str) -> Amounts | None:
        item = self._objects.get(("RuntimeClass", runtime_class))
        return read_amounts(item.body.overhead.pod_fixed) if item else None

    def runtime(self, kind: str, namespace: str, name: str) -> RuntimeSpec | None:
        item = self._objects.get((kind, f"{namespace}/{name}" if kind == "TrainingRuntime" else name))
        return item.body.spec if item else None


BUILT_IN_REGISTRY = JobRegistry()
