"""Cohort trees and their ClusterQueues, with their quota. A queue with no cohort is a tree by itself."""

from __future__ import annotations

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from roadstead.admission.cache.preemptible import PreemptibleUsage
from roadstead.admission.cache.resource_node import NO_SHARE, UNLIMITED, ResourceNode, Share, ShareCache
from roadstead.admission.flavors.admission_size import AdmissionSize
from roadstead.admission.flavors.candidates import FlavorCandidates, QueueFlavors
from roadstead.admission.topology.nodes import NodeUsage
from roadstead.api.annotations import MAX_PASS_OVER, MIN_RUN_TIME, PREEMPTION_WAIT
from roadstead.api.catalog import Catalog, InactiveReason
from roadstead.api.kueue import types as kueue
from roadstead.api.kueue.configuration import Configuration
from roadstead.api.objects import ConfigObject
from roadstead.api.parsing.quantity import parse_amount, parse_quantity
from roadstead.jobs.queue_rules import forbidden_rule_flags

MAX_TREE_DEPTH = 64
_DELETED = InactiveReason("Terminating", "it has been deleted")
_TEMPLATES_REMEMBERED = 1024


class CohortNode:
    """A cohort in a tree, with its quotas and its usage. `QueueNode`, a ClusterQueue, is the leaf."""

    tree: CohortTree

    def __init__(
        self, name: str, spec: kueue.CohortSpec | kueue.ClusterQueueSpec, problem: InactiveReason | None
    ) -> None:
        self.name = name
        self.weight = float(parse_quantity(spec.fair_sharing.weight, ""))
        self.problem = problem
        self.parent: CohortNode | None = None
        self.children: list[CohortNode] = []
        self.resource_nodes: dict[str, ResourceNode] = {}
        self.limits = {
            f"{flavor.name}/{quota.name}": quota
            for group in spec.resource_groups
            for flavor in group.flavors
            for quota in flavor.resources
        }
        self.share_cache = ShareCache()
        self._borrowed: dict[str, int] = {}
        """By resource, over all flavors. It is current for as long as the cached share is."""
        self._borrowing: set[str] = set()
        """The `flavor/resource` pairs that add up to that."""

    @cached_property
    def height(self) -> int:
        return max((child.height + 1 for child in self.children), default=0)

    @cached_property
    def nominal(self) -> dict[str, int]:
        return {name: parse_amount(limit.name, limit.nominal_quota) for name, limit in self.limits.items()}

    @cached_property
    def quotas(self) -> dict[str, int]:
        """The node's own quota plus what its children lend, by `flavor/resource`."""
        quotas = Counter(self.nominal)
        for child in self.children:
            quotas.update({name: quota - child._guaranteed(name) for name, quota in child.quotas.items()})
        return dict(quotas)

    def _guaranteed(self, flavor_resource: str) -> int:
        # A deleted queue lends nothing: its quota remains only to cover the jobs that it still has.
        if self.problem is _DELETED:
            return self.quotas.get(flavor_resource, 0)
        limit = self.limits.get(flavor_resource)
        if limit is None or limit.lending_limit is None:
            return 0
        return max(0, self.quotas[flavor_resource] - parse_amount(limit.name, limit.lending_limit))

    def resource_node(self, flavor_resource: str) -> ResourceNode:
        if flavor_resource not in self.resource_nodes:
            flavor_resource = sys.intern(flavor_resource)  # Queues' names are often compared with each other.
            quota, limit, most = (
                self.quotas.get(flavor_resource, 0),
                self.limits.get(flavor_resource),
                UNLIMITED,
            )
            if limit is not None and limit.borrowing_limit is not None:
                most = quota + parse_amount(limit.name, limit.borrowing_limit)
            parent = self.parent.resource_node(flavor_resource) if self.parent else None
            arguments = (flavor_resource, quota, self._guaranteed(flavor_resource), most, self.height)
            node = self.resource_nodes[flavor_resource] = ResourceNode(*arguments, parent, self.share_cache)
            node.present = ResourceNode(*arguments, parent.present if parent else None)
        return self.resource_nodes[flavor_resource]

    @cached_property
    def supply(self) -> Counter[str]:
        """The most of each resource that this node could ever give its children."""
        supply: Counter[str] = Counter()
        for node in map(self.resource_node, self.tree.root.quotas):
            supply[node.resource] += node.potential_available()
        return supply

    def borrows(self, flavor_resources: Iterable[str]) -> bool:
        if self.share_cache.share is not None:
            return not self._borrowing.isdisjoint(flavor_resources)
        for name in flavor_resources:
            node = self.resource_nodes.get(name)
            if node is not None and node.used > node.quota:
                return True
        return False

    def share(self) -> Share:
        """Its weighted dominant resource share, as in Kueue's fair sharing.

        The result is the object `NO_SHARE` only if the node borrows nothing, so callers may compare with
        `is`.
        """
        if (share := self.share_cache.share) is None:
            borrowed = self._borrowed = {}
            self._borrowing = set()
            for name, node in self.resource_nodes.items():
                if node.used > node.quota:
                    self._borrowing.add(name)
                    borrowed[node.resource] = borrowed.get(node.resource, 0) + node.used - node.quota
            share = self.share_cache.share = self._share_of(borrowed)
        return share

    def share_with(self, change: dict[str, int]) -> Share:
        """The share that it would have if its usage changed by so much, by `flavor/resource`."""
        if self.share_cache.share is None:
            self.share()
        borrowed, nodes = self._borrowed.copy(), self.resource_nodes
        for name, amount in change.items():
            if name in nodes:
                node = nodes[name]
                before = node.used - node.quota
                after = before + amount
                if more := (after if after > 0 else 0) - (before if before > 0 else 0):
                    borrowed[node.resource] = borrowed.get(node.resource, 0) + more
        return self._share_of(borrowed)

    def _share_of(self, borrowed: dict[str, int]) -> Share:
        if self.parent is None or not any(borrowed.values()):
            return NO_SHARE
        supply, ratio = self.parent.supply, 0.0
        for name, amount in borrowed.items():
            # Kueue computes in this order. Another order rounds differently, and breaks some ties otherwise.
            if supply[name] and (part := float(amount) * 1000.0 / supply[name]) > ratio:
                ratio = part
        return (False, ratio / self.weight) if self.weight else (ratio > 0, ratio)

    def upward(self) -> Iterator[CohortNode]:
        node: CohortNode | None = self
        while node is not None:
            yield node
            node = node.parent

    def downward(self) -> Iterator[CohortNode]:
        yield self
        for child in self.children:
            yield from child.downward()


class _QueueSource(NamedTuple):
    """All that a QueueNode is built from."""

    item: ConfigObject
    problem: InactiveReason | None
    flavors: dict[str, kueue.ResourceFlavorSpec]
    levels: dict[str, tuple[str, ...]]


class _CohortSource(NamedTuple):
    name: str
    spec: kueue.CohortSpec | None
    problem: InactiveReason | None


class QueueNode(CohortNode):
    """A ClusterQueue in its cohort tree: its policies, its flavors, its quotas and its usage."""

    def __init__(self, source: _QueueSource, settings: Configuration, node_usage: NodeUsage | None) -> None:
        spec: kueue.ClusterQueueSpec = source.item.body.spec
        super().__init__(source.item.key, spec, source.problem)
        self.spec = spec
        self.strict = spec.queueing_strategy == "StrictFIFO"
        annotations = source.item.metadata.annotations
        self.min_run_time = float(annotations.get(MIN_RUN_TIME, 0))
        self.max_pass_over = float(annotations.get(MAX_PASS_OVER, math.inf))
        self.preemption_wait = float(annotations.get(PREEMPTION_WAIT, 0))
        self.reclaims = spec.preemption.reclaim_within_cohort != "Never" and bool(spec.cohort_name)
        self.preempts = self.reclaims or spec.preemption.within_cluster_queue != "Never"
        by_usage = spec.admission_scope and spec.admission_scope.admission_mode != "NoAdmissionFairSharing"
        self.orders_by_usage = bool(by_usage and settings.admission_fair_sharing)
        self.forbidden = forbidden_rule_flags(source.item, on_worker=node_usage is not None)
        self.node_usage = node_usage
        """The cluster's nodes. It is set only on a worker, or in the manager's model of one."""
        self.has_nodes = node_usage is not None and any(source.levels.values())
        self.flavors = QueueFlavors(
            spec.resource_groups,
            source.flavors,
            source.levels,
            settings,
            node_usage is not None,
            self.resource_node,
        )
        self.candidates = lru_cache(maxsize=_TEMPLATES_REMEMBERED)(partial(FlavorCandidates, self.flavors))
        self.preemptible = PreemptibleUsage()
        self.version = 0
        """Rises whenever one of its admitted jobs changes state, so that cached results can be checked."""

    @cached_property
    def admission_size(self) -> AdmissionSize:
        return AdmissionSize(self.spec.resource_groups, self.flavors.specs.__getitem__)

    def may_preempt_for(self, node: ResourceNode, amount: int) -> bool:
        """Whether a request is small enough to preempt for quota, whatever the queue's policies allow."""
        if amount <= node.quota:
            return True
        preemption = self.spec.preemption
        return amount <= node.potential_available() and (
            (bool(self.tree.strategies) and preemption.reclaim_within_cohort != "Never")
            or preemption.borrow_within_cohort.policy != "Never"
            or node.cover(amount).parent is not None
        )


@dataclass(slots=True)
class _TreeSource:
    settings: Configuration
    cohorts: list[_CohortSource] = field(default_factory=list)
    queues: list[_QueueSource] = field(default_factory=list)


class CohortTree:
    """A root cohort with all the cohorts and queues under it, or one queue that has no cohort.

    No quota passes from one tree to another, so each is scheduled by itself.
    """

    def __init__(self, source: _TreeSource, node_usage: NodeUsage | None) -> None:
        self.source = source
        self.cohorts = {
            each.name: CohortNode(each.name, each.spec or kueue.CohortSpec(), each.problem)
            for each in source.cohorts
        }
        self.queues = [QueueNode(each, source.settings, node_usage) for each in source.queues]
        for each in source.cohorts:
            if each.spec is not None and each.problem is None:
                self.cohorts[each.name].parent = self.cohorts.get(each.spec.parent_name)
        for queue in self.queues:
            queue.parent = self.cohorts.get(queue.spec.cohort_name)
        self.nodes = [*self.cohorts.values(), *self.queues]
        for node in self.nodes:
            node.tree = self
            if node.parent is None:
                self.root = node
            else:
                node.parent.children.append(node)
        fair_sharing = source.settings.fair_sharing
        self.strategies = fair_sharing.preemption_strategies if fair_sharing else ()
        self.preempts = any(queue.preempts for queue in self.queues)
        self.reclaims = any(queue.reclaims for queue in self.queues)
        active = [queue for queue in self.queues if queue.problem is None]
        self.strict_queues = [queue for queue in active if queue.strict]
        self.starvation_guarded = [queue for queue in active if queue.max_pass_over < math.inf]
        # If the tree has Cohort objects, Kueue retries its waiting jobs after each admission too. The
        # admitted job may have made its queue borrow, and so have given those jobs victims.
        self.retries_after_admission = self.preempts and any(each.spec for each in source.cohorts)

    def discard(self) -> None:
        """Break the references between its nodes, or only a full garbage collection would free them."""
        for node in self.nodes:
            vars(node).clear()
        vars(self).clear()

    @cached_property
    def nominal(self) -> Counter[str]:
        """All the quota in it, lent or not."""
        total = Counter[str]()
        for node in self.nodes:
            total.update(node.nominal)
        return total


class Forest:
    """Every cohort tree of one configuration."""

    def __init__(self, node_usage: NodeUsage | None = None) -> None:
        self._node_usage = node_usage
        self.trees: dict[tuple[str, str], CohortTree] = {}
        """By the kind and name of the root."""
        self.queues: dict[str, QueueNode] = {}
        self.cohorts: dict[str, CohortNode] = {}

    def has(self, tree: CohortTree) -> bool:
        root = tree.root
        return (self.queues if isinstance(root, QueueNode) else self.cohorts).get(root.name) is root

    def configure(self, catalog: Catalog, in_use: Iterable[str] = ()) -> list[CohortTree]:
        """Builds and returns the trees that have changed. A deleted queue stays while it is `in_use`."""
        trees, built = {}, []
        for root, source in _tree_sources(catalog, in_use).items():
            tree = self.trees.get(root)
            if tree is None or tree.source != source:
                built.append(tree := CohortTree(source, self._node_usage))
            trees[root] = tree
        self.trees = trees
        self.queues = {queue.name: queue for tree in trees.values() for queue in tree.queues}
        self.cohorts = {name: cohort for tree in trees.values() for name, cohort in tree.cohorts.items()}
        return built


def _tree_sources(catalog: Catalog, in_use: Iterable[str]) -> dict[tuple[str, str], _TreeSource]:
    queues = [
        (
            item,
            catalog.termination(item.key)
            or catalog.tenant_problem(item.key)
            or catalog.queue_problem(item.body.spec),
        )
        for item in catalog.every("ClusterQueue")
    ]
    queues += [
        (catalog.retired_queues[name], _DELETED) for name in sorted(filter(catalog.is_retired, in_use))
    ]
    specs: dict[str, kueue.CohortSpec] = {item.key: item.body.spec for item in catalog.every("Cohort")}
    parents = {name: spec.parent_name for name, spec in specs.items()}
    named = {*specs, *parents.values(), *(item.body.spec.cohort_name for item, _ in queues)} - {""}
    problems = {name: _ancestry_problem(name, parents) for name in sorted(named)}

    def root_of(cohort: str) -> tuple[str, str]:
        while problems[cohort] is None and parents.get(cohort):
            cohort = parents[cohort]
        return "Cohort", cohort

    sources: dict[tuple[str, str], _TreeSource] = defaultdict(partial(_TreeSource, catalog.settings))
    for name, problem in problems.items():
        sources[root_of(name)].cohorts.append(_CohortSource(name, specs.get(name), problem))
    flavor, levels = lru_cache(None)(catalog.flavor), lru_cache(None)(catalog.levels)
    for item, problem in queues:
        cohort = item.body.spec.cohort_name
        names = [each.name for group in item.body.spec.resource_groups for each in group.flavors]
        sources[root_of(cohort) if cohort else ("ClusterQueue", item.key)].queues.append(
            _QueueSource(
                item,
                problem or problems.get(cohort),
                {name: flavor(name) for name in names},
                {name: levels(name) for name in names},
            )
        )
    return sources


def _ancestry_problem(name: str, parents: dict[str, str]) -> InactiveReason | None:
    path = [name]
    while parent := parents.get(path[-1]):
        if parent in path:
            cycle = " -> ".join([*path[path.index(parent) :], parent])
            return InactiveReason("CohortCycle", f"its cohorts form a cycle: {cycle}")
        path.append(parent)
        if len(path) > MAX_TREE_DEPTH:
            return InactiveReason("CohortTooDeep", f"cohort {name} is more than {MAX_TREE_DEPTH} levels deep")
    return None
