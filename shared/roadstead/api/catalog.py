"""The configuration objects of one side, the manager or a worker, and what follows from them."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from roadstead.api import ocm
from roadstead.api.kueue import types as kueue
from roadstead.api.kueue.configuration import Configuration
from roadstead.api.meta import DEFAULT_QUEUE_LABEL, NAMESPACE_NAME_LABEL
from roadstead.api.objects import CONFIGURATION_NAME, ConfigObject
from roadstead.api.parsing.quoting import escaped
from roadstead.api.tenants.queues import DERIVED_KINDS, SOURCE_KINDS, Tenancy, last_queue_of
from roadstead.api.tenants.tree import TenantNode

TERMINATING = "hub.roadstead.dev/terminating"
"""On the stored copy of a hub's ClusterQueue that has been deleted, and that its finalizer keeps."""

_NO_SETTINGS = Configuration()
_PROVISIONING_CONFIG = "ProvisioningRequestConfig"
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class InactiveReason(NamedTuple):
    """Why an object is inactive, with Kueue's word for it."""

    reason: str
    message: str


class PriorityClasses(NamedTuple):
    """The WorkloadPriorityClass and the pods' PriorityClass that a job names."""

    workload_class: str
    pod_class: str
    was_found: bool = False
    """The job has been given its workload class's value, and keeps the last one if that is deleted."""


class Catalog:
    """Every configuration object of the manager or of one worker, with lookups that span several."""

    def __init__(self, objects: Iterable[ConfigObject] = ()) -> None:
        self._objects: dict[str, dict[str, ConfigObject]] = defaultdict(dict)
        self.retired_queues: dict[str, ConfigObject] = {}
        """Deleted ClusterQueues. Their running jobs still count against the cohort."""
        self._retired_priorities: dict[str, ConfigObject] = {}
        self._tenancy: Tenancy | None = None
        self._replaced: dict[str, dict[str, ConfigObject]] = {}
        for item in objects:
            self.put(item)

    def plus(self, items: list[ConfigObject]) -> "Catalog":
        """The catalog as it would be with these too. This one is left as it is."""
        if not items:
            return self
        other = Catalog(item for kind in self._objects.values() for item in kind.values())
        other.retired_queues, other._tenancy = dict(self.retired_queues), self._tenancy
        other._retired_priorities = dict(self._retired_priorities)
        for item in items:
            other.put(item)
        return other

    def replacing(self, items: list[ConfigObject]) -> "Catalog":
        """A view, only for reading, with other versions of these objects. They may be derived ones."""
        if not items:
            return self
        other = copy.copy(self)
        other._replaced = self._replaced | {kind: dict(self._table(kind)) for kind in {i.kind for i in items}}
        for item in items:
            other._replaced[item.kind][item.key] = item
        return other

    def put(self, item: ConfigObject) -> None:
        self._objects[item.kind][item.key] = item
        if item.kind in SOURCE_KINDS:
            self._tenancy = None
        if item.kind == "ClusterQueue":
            self.retired_queues.pop(item.key, None)

    def remove(self, item: ConfigObject) -> None:
        self._objects[item.kind].pop(item.key, None)
        if item.kind in SOURCE_KINDS:
            self._tenancy = None
        if item.kind == "ClusterQueue":
            self.retired_queues[item.key] = item
        elif item.kind == "WorkloadPriorityClass":
            self._retired_priorities[item.key] = item
        elif item.kind == "Tenant":
            self.retired_queues.setdefault(item.key, last_queue_of(item))

    def is_retired(self, queue: str) -> bool:
        """A Tenant and a hand-written ClusterQueue can each take over the other's name."""
        return queue in self.retired_queues and self.get("ClusterQueue", queue) is None

    @property
    def has_tenants(self) -> bool:
        return bool(self._objects["Tenant"])

    @property
    def tenancy(self) -> Tenancy:
        """Worked out when it is first needed, so that a replay or a large request pays for it once."""
        if self._tenancy is None:
            self._tenancy = Tenancy(self._objects)
        return self._tenancy

    def owning_tenant(self, kind: str, key: str) -> TenantNode | None:
        """The tenant that an object is derived from. None for one that is stored."""
        return (
            self.tenancy.derived_from.get((kind, key)) if kind in DERIVED_KINDS and self.has_tenants else None
        )

    def _table(self, kind: str) -> dict[str, ConfigObject]:
        if kind in self._replaced:
            return self._replaced[kind]
        return (
            self.tenancy.tables[kind]
            if self._objects["Tenant"] and kind in DERIVED_KINDS
            else self._objects[kind]
        )

    def get(self, kind: str, key: str) -> ConfigObject | None:
        return self._table(kind).get(key)

    def every(self, kind: str) -> list[ConfigObject]:
        """In order of name, so that nothing depends on the order in which objects were applied."""
        return [item for _, item in sorted(self._table(kind).items())]

    @property
    def settings(self) -> Configuration:
        item = self.get("Configuration", CONFIGURATION_NAME)
        return item.body if item else _NO_SETTINGS

    def local_queue(self, namespace: str, name: str) -> kueue.LocalQueueSpec | None:
        item = self.get("LocalQueue", f"{namespace}/{name}")
        return item.body.spec if item else None

    def default_queue(self) -> str:
        """On a worker, the ClusterQueue for jobs that it has no other queue for. Empty if it names none."""
        queues = self.every("ClusterQueue")
        return next(
            (each.key for each in queues if each.metadata.labels.get(DEFAULT_QUEUE_LABEL) == "true"), ""
        )

    def flavor(self, name: str) -> kueue.ResourceFlavorSpec:
        item = self.get("ResourceFlavor", name)
        return item.body.spec if item else kueue.ResourceFlavorSpec()

    def levels(self, flavor: str) -> tuple[str, ...]:
        """The node labels of a flavor's topology, from the top down. Empty if it has none."""
        item = self.get("Topology", self.flavor(flavor).topology_name)
        return tuple(level.node_label for level in item.body.spec.levels) if item else ()

    def namespace_labels(self, name: str) -> dict[str, str]:
        """A namespace that was never declared has the one label that Kubernetes gives them all."""
        item = self.get("Namespace", name)
        return (item.metadata.labels if item else {}) | {NAMESPACE_NAME_LABEL: name}

    def priority(self, workload_class: str, pod_class: str, was_found: bool = False) -> int | InactiveReason:
        """The job's label counts first, then a class called `default`, then the pods' class."""
        if item := self.get("WorkloadPriorityClass", workload_class or "default"):
            return int(item.body.value)
        if was_found and (item := self._retired_priorities.get(workload_class)):
            return int(item.body.value)
        if workload_class:
            return InactiveReason(
                "PriorityClassNotFound", f"WorkloadPriorityClass {workload_class} does not exist"
            )
        if item := self.get("PriorityClass", pod_class):
            return int(item.body.value)
        if pod_class in _BUILT_IN_PRIORITIES:
            return _BUILT_IN_PRIORITIES[pod_class]
        if pod_class:
            return InactiveReason(
                "PriorityClassNotFound", f"PriorityClass {escaped(pod_class, 253)} does not exist"
            )
        classes = self._objects["PriorityClass"].values()
        return min((int(item.body.value) for item in classes if item.body.global_default), default=0)

    def _parameter(self, check: str, controller: str) -> str | None:
        item = self.get("AdmissionCheck", check)
        return (
            str(item.body.spec.parameters.name)
            if item and item.body.spec.controller_name == controller
            else None
        )

    def multikueue_config(self, check: str) -> str | None:
        """The MultiKueueConfig that an AdmissionCheck names, if it is a MultiKueue check."""
        return self._parameter(check, kueue.MULTIKUEUE_CONTROLLER)

    def placement_of_check(self, check: str) -> str | None:
        """A Placement also stands in for the MultiKueueConfig that OCM's add-on would write for it."""
        config = self.multikueue_config(check)
        if config is not None and self.get("MultiKueueConfig", config) is None:
            return config
        return self._parameter(check, ocm.PLACEMENT_CONTROLLER)

    def chooses_clusters(self, check: str) -> bool:
        return bool(self.multikueue_config(check) or self.placement_of_check(check))

    def provisions(self, check: str) -> bool:
        item = self.get("AdmissionCheck", check)
        return item is not None and item.body.spec.controller_name == kueue.PROVISIONING_CONTROLLER

    def is_built_in(self, check: str) -> bool:
        """Roadstead answers these itself. Any other waits for an outside controller."""
        return self.chooses_clusters(check) or self.provisions(check)

    def provisioning_config(self, queue: str, flavors: Iterable[str]) -> ConfigObject | None:
        """That of the first check which has nodes provisioned for a job of this queue on these flavors."""
        checks = filter(self.provisions, self.checks(queue, flavors))
        return next(filter(None, map(self._provisioning_config_of, checks)), None)

    def _provisioning_config_of(self, check: str) -> ConfigObject | None:
        given = self._objects["AdmissionCheck"][check].body.spec.parameters
        is_named = given is not None and (given.api_group, given.kind) == (kueue.GROUP, _PROVISIONING_CONFIG)
        return self.get(_PROVISIONING_CONFIG, given.name) if is_named else None

    def queue_config(self, queue: str) -> ConfigObject | None:
        """The MultiKueueConfig of a ClusterQueue, if it has one."""
        names = filter(None, map(self.multikueue_config, self.checks(queue)))
        return self.get("MultiKueueConfig", next(names, ""))

    def hub_decisions(self) -> dict[str, list[ConfigObject]]:
        """The PlacementDecisions that were supplied, by their Placement's key."""
        found: dict[str, list[ConfigObject]] = {}
        for item in self.every("PlacementDecision"):
            placement = f"{item.metadata.namespace}/{item.metadata.labels[ocm.PLACEMENT_LABEL]}"
            found.setdefault(placement, []).append(item)
        return found

    def placement_keys(self) -> set[str]:
        return {*self._objects["Placement"], *self.hub_decisions()}

    def find_placement(self, name: str, namespace: str) -> str | None:
        """In the job's namespace, and then in Roadstead's."""
        known = self.placement_keys()
        return next(
            (key for key in (f"{namespace}/{name}", f"{self.settings.namespace}/{name}") if key in known),
            None,
        )

    def checks(self, queue: str, flavors: Iterable[str] = ()) -> list[str]:
        """The admission checks that apply to a job of this ClusterQueue on these flavors."""
        item = self.get("ClusterQueue", queue) or self.retired_queues.get(queue)
        rules = item.body.spec.admission_checks_strategy.admission_checks if item else ()
        used = set(flavors) if rules else set()
        return [rule.name for rule in rules if not rule.on_flavors or used.intersection(rule.on_flavors)]

    def check_problem(self, check: str) -> InactiveReason | None:
        if self.get("AdmissionCheck", check) is None:
            return InactiveReason("AdmissionCheckNotFound", f"AdmissionCheck {check} does not exist")
        if self.provisions(check) and self._provisioning_config_of(check) is None:
            problem = f"the parameters of AdmissionCheck {check} name no {_PROVISIONING_CONFIG} that exists"
            return InactiveReason("AdmissionCheckInactive", problem)
        wanted = self.placement_of_check(check)
        if wanted is None or self.find_placement(wanted, self.settings.namespace):
            return None
        named = (
            f"Placement {self.settings.namespace}/"
            if not self.multikueue_config(check)
            else "MultiKueueConfig "
        )
        return InactiveReason(
            "AdmissionCheckInactive", f"AdmissionCheck {check} names {named}{wanted}, which does not exist"
        )

    def tenant_problem(self, queue: str) -> InactiveReason | None:
        owner = self.owning_tenant("ClusterQueue", queue)
        return (
            InactiveReason(owner.ancestry_error.reason, owner.ancestry_error.message)
            if owner and owner.ancestry_error
            else None
        )

    def termination(self, queue: str) -> InactiveReason | None:
        item = self.get("ClusterQueue", queue)
        if item is None or TERMINATING not in item.metadata.annotations:
            return None
        return InactiveReason("Terminating", "it is being deleted, and admits no more jobs")

    def queue_problem(self, spec: kueue.ClusterQueueSpec) -> InactiveReason | None:
        if spec.stop_policy != "None":
            return InactiveReason("Stopped", f"its stopPolicy is {spec.stop_policy}")
        flavors = [flavor.name for group in spec.resource_groups for flavor in group.flavors]
        if missing := [name for name in flavors if self.get("ResourceFlavor", name) is None]:
            return InactiveReason("FlavorNotFound", f"ResourceFlavor {', '.join(missing)} does not exist")
        for name in filter(None, (self.flavor(name).topology_name for name in flavors)):
            if self.get("Topology", name) is None:
                return InactiveReason("TopologyNotFound", f"Topology {name} does not exist")
        rules = spec.admission_checks_strategy.admission_checks
        for rule in rules:
            if problem := self.check_problem(rule.name):
                return problem
        multikueue = [rule for rule in rules if self.multikueue_config(rule.name)]
        if len(multikueue) > 1:
            return InactiveReason(
                "MultipleMultiKueueAdmissionChecks", "it has more than one MultiKueue check"
            )
        for rule in rules:
            if rule.on_flavors and self.chooses_clusters(rule.name):
                message = f"its check {rule.name} chooses clusters, and so may not have onFlavors"
                return InactiveReason("MultiKueueAdmissionCheckAppliedPerFlavor", message)
        return None
