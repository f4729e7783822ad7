"""Which clusters a job may go to. Quota and dispatch ask the same code, so they cannot disagree for long."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from roadstead.admission.cache.hierarchy import CohortTree, QueueNode
from roadstead.admission.eligible_clusters import EligibleClusters, WorkerQueues
from roadstead.admission.flavors.candidates import Choice
from roadstead.admission.reasons import ABSENT, BACKING_OFF, CORDONED, SET_ASIDE, Reason
from roadstead.admission.request import Amounts
from roadstead.admission.work_budget import WorkBudget
from roadstead.admission.workload import GroupKey, WorkloadInfo
from roadstead.api import annotations
from roadstead.api.annotations import Routing
from roadstead.api.catalog import Catalog, InactiveReason
from roadstead.api.kueue.configuration import Readiness
from roadstead.api.objects import ConfigObject
from roadstead.api.selectors import parse_selector
from roadstead.fleet.clusters import ClusterIndex
from roadstead.fleet.own_kueue import unserved_kind
from roadstead.fleet.strategy import cluster_order, prices_of, strategy_of
from roadstead.fleet.usable_quota import usable_shares
from roadstead.fleet.worker_config import ADMINS_ONLY
from roadstead.fleet.worker_model import WorkerModel
from roadstead.protocol.records import EXTERNAL_KIND, HUB

# Each job may have a routing of its own, so the cache of answers needs a bound.
_MOST_REMEMBERED = 20_000
_KINDS_ABOUT_CLUSTERS = ("Cordon", "MultiKueueConfig", "MultiKueueCluster", "ManagedCluster", "Configuration")

ClusterFilter = Callable[[str], str]
"""Why a cluster is out, or "" if it is not."""


class _JobRoute(NamedTuple):
    """All that decides which clusters a job may go to."""

    kind: str
    namespace: str
    local_queue: str
    queue: str
    routing: Routing
    excluded: frozenset[str]


class _QueuePolicy(NamedTuple):
    """What a ClusterQueue and a LocalQueue say about clusters."""

    config: str
    placements: tuple[str, ...]
    """The ClusterQueue's. They are looked for in the system namespace alone, so no team can replace them."""
    local_placement: str
    reserve_first: tuple[str, ...] | None


@dataclass(slots=True)
class _CacheEntry:
    """The clusters that were found for one kind of job, and the configuration that they were found under."""

    route: _JobRoute
    eligible: EligibleClusters | None = None
    policy: _QueuePolicy | None = None
    fleet: object = None


def _new_entry(*route: Any) -> _CacheEntry:
    return _CacheEntry(_JobRoute(*route))


class ClusterEligibility:
    """Finds the clusters that a job may go to, and why it may not go to each of the others.

    It is valid for one state of the catalog and the index. When either changes, make a new one and pass the
    old one as `before`. An answer that has not changed then stays the same object, which is how the engine
    knows that it need not requeue those jobs.
    """

    def __init__(
        self, catalog: Catalog, index: ClusterIndex, before: "ClusterEligibility | None" = None
    ) -> None:
        self.catalog = catalog
        self.index = index
        self.strategy = cache(partial(strategy_of, catalog))
        self.prices = cache(partial(prices_of, catalog))
        self.node_failure_retries = cache(partial(_node_failure_retries, catalog))
        self.readiness = catalog.settings.readiness or Readiness()
        self._policy = cache(self._find_policy)
        fleet = (index.version, catalog.placement_keys(), *map(catalog.every, _KINDS_ABOUT_CLUSTERS))
        self._fleet: object = before._fleet if before and before._fleet == fleet else fleet
        self._entries: Callable[..., _CacheEntry] = (
            before._entries if before else lru_cache(_MOST_REMEMBERED)(_new_entry)
        )
        self._workers: WeakValueDictionary[object, WorkerQueues] = (
            before._workers if before else WeakValueDictionary()
        )

    @cached_property
    def knows_room(self) -> bool:
        return any(worker.config.has_quota for worker in self.index.workers.values())

    @property
    def knows_nodes(self) -> bool:
        return bool(self.index.nodes)

    def has_nodes_for(self, cluster: str, template: str, chosen: Choice, amounts: Amounts) -> bool:
        nodes, model = self.index.nodes.get(cluster), self.model_of(cluster)
        return nodes is None or model is None or model.has_nodes_for(nodes, template, chosen, amounts)

    @cached_property
    def _names(self) -> list[str]:
        return self.index.names(self.catalog)

    def model_of(self, cluster: str) -> WorkerModel | None:
        worker = self.index.workers.get(cluster)
        return worker.model if worker else None

    def worker_queue(self, cluster: str, job: WorkloadInfo) -> QueueNode | None:
        if (model := self.model_of(cluster)) is None or job.admission is None:
            return None
        joined = job.booking.queue if job.booking.cluster == cluster and not job.is_unstarted else None
        # A running job stays in its queue, though its LocalQueue may lead to another by now.
        stayed = model.forest.queues.get(joined.name) if joined else None
        return stayed or model.booked_queue(job.namespace, job.local_queue, job.admission.queue)

    def constraint(self, key: GroupKey, queue: str, budget: WorkBudget) -> EligibleClusters | None:
        asked = (key.kind, key.namespace, key.local_queue, queue, key.routing, key.excluded_clusters)
        eligible = self.eligible(*asked, budget=budget)
        if eligible.problem is None and (
            not self.index.workers
            or (eligible.clusters and not (eligible.workers.has_known or key.refused_by))
        ):
            return None
        return eligible

    def usable_shares(self, tree: CohortTree, trees: Collection[CohortTree]) -> dict[str, float]:
        workers = self.index.workers
        closed = {name for name in workers if name in self.index.absent or self.catalog.get("Cordon", name)}
        closed.update(name for name in self.index.set_aside if self.index.cluster_set_aside(name, ""))
        if not closed:
            return {}
        configs = [self.catalog.queue_config(queue.name) for queue in tree.queues]
        listed = {name for each in configs for name in (each.body.spec.clusters if each else workers)}
        models = {name: workers[name].model for name in listed & workers.keys()}
        if any(model is None and name not in closed for name, model in models.items()):
            return {}
        known = {name: model for name, model in models.items() if model is not None}
        return usable_shares(tree, trees, self.catalog, known, closed)

    def eligible(
        self,
        kind: str,
        namespace: str,
        local_queue: str,
        queue: str,
        routing: Routing,
        excluded: frozenset[str] = frozenset(),
        *,
        budget: WorkBudget | None = None,
    ) -> EligibleClusters:
        entry = self._entries(kind, namespace, local_queue, queue, routing, excluded)
        known = entry.eligible
        policy = self._policy(f"{namespace}/{local_queue}", queue) if known else None
        if known is not None and entry.fleet is self._fleet and entry.policy == policy:
            return known
        if budget is not None:
            budget.spend(30 + 6 * len(self._names))
        policy = policy or self._find_policy(f"{namespace}/{local_queue}", queue)
        found = self._find(entry.route, policy)
        if known is not None and _is_alike(known, found):
            known.passed_over, found = found.passed_over, known
        entry.eligible, entry.policy, entry.fleet = found, policy, self._fleet
        return found

    def _find_policy(self, local_queue: str, queue: str) -> _QueuePolicy:
        catalog = self.catalog
        placements = [catalog.placement_of_check(check) for check in catalog.checks(queue)]
        item, config = catalog.get("ClusterQueue", queue), catalog.queue_config(queue)
        placements.append(_placement_of(item))
        rules = item.body.spec.admission_checks_strategy.admission_checks if item else ()
        outside = [rule.on_flavors for rule in rules if not catalog.is_built_in(rule.name)]
        is_for_all = not all(outside) or self.strategy(queue).dispatcher == "External"
        return _QueuePolicy(
            config.key if config else "",
            tuple(filter(None, placements)),
            _placement_of(catalog.get("LocalQueue", local_queue)),
            None if is_for_all else tuple(flavor for flavors in outside for flavor in flavors),
        )

    def _find(self, route: _JobRoute, policy: _QueuePolicy) -> EligibleClusters:
        order: list[str] = []
        filters: list[ClusterFilter] = []
        if config := self.catalog.get("MultiKueueConfig", policy.config):
            order += config.body.spec.clusters
            filters.append(_among(order, f"MultiKueueConfig {config.key} does not list it"))
        # Every Placement must allow a cluster, so a job cannot escape its queue's by naming another.
        system, own = self.catalog.settings.namespace, (policy.local_placement, route.routing.placement)
        named = [(name, system) for name in policy.placements] + [
            (name, route.namespace) for name in own if name
        ]
        for name, namespace in dict.fromkeys(named):
            if (key := self.catalog.find_placement(name, namespace)) is None:
                where = f"namespace {' or '.join(dict.fromkeys((namespace, system)))}"
                return EligibleClusters(
                    problem=InactiveReason("PlacementNotFound", f"Placement {name} does not exist in {where}")
                )
            if (decision := self.index.placement_decisions.get(key)) is None or decision.reason == "Deleted":
                return EligibleClusters(
                    problem=InactiveReason("Undecided", f"dispatch has not evaluated Placement {key} yet")
                )
            order += decision.chosen
            filters.append(_chosen_by(key, decision.chosen, decision.passed_over))
        if route.kind == EXTERNAL_KIND:
            return self._find_hub(route, filters)
        filters += self._pins(route.routing)
        clusters: dict[str, QueueNode | None] = {}
        passed_over: dict[str, Reason] = {}
        for name in dict.fromkeys((*order, *route.routing.clusters, *self._names)):
            refusal = next(filter(None, (each(name) for each in filters)), "")
            if isinstance(found := refusal or self._queue_on(name, route), QueueNode | None):
                clusters[name] = found
            else:
                passed_over[name] = found
        if (workers := self._workers.get(same := tuple(clusters.items()))) is None:
            workers = self._workers[same] = WorkerQueues(clusters)
        tier = cluster_order(self.strategy(route.queue), clusters, self.prices)
        on_trial = frozenset(
            name
            for name in self.index.set_aside.keys() & clusters.keys()
            if self.index.cluster_set_aside(name, route.namespace)
        )
        return EligibleClusters(workers, passed_over, None, tier, policy.reserve_first, on_trial)

    def _find_hub(self, route: _JobRoute, filters: list[ClusterFilter]) -> EligibleClusters:
        """An external Workload runs on the hub, whether or not an agent is there, or would take it."""
        cordons = {each.key: each.body.spec for each in self.catalog.every("Cordon")}
        agents = (name for name, worker in self.index.workers.items() if worker.record.on_hub)
        name = min(
            (each for each in agents if not (each in cordons and cordons[each].gone)),
            key=lambda each: (each in self.index.absent, each),
            default=HUB,
        )
        if any(each(name) for each in filters):
            problem = (
                f"ClusterQueue {route.queue} is for other clusters, and its controller runs it on the hub"
            )
            return EligibleClusters(problem=InactiveReason("NoCluster", problem))
        if name in cordons:
            return EligibleClusters(passed_over={name: CORDONED})
        model = self.model_of(name)
        clusters = {
            name: model.booked_queue(route.namespace, route.local_queue, route.queue) if model else None
        }
        return EligibleClusters(self._workers.setdefault(tuple(clusters.items()), WorkerQueues(clusters)))

    def _pins(self, routing: Routing) -> list[ClusterFilter]:
        filters = []
        if routing.clusters:
            filters.append(_among(routing.clusters, "the job is pinned to other clusters"))
        if routing.selector:
            selector = parse_selector(routing.selector, "")
            matching = [
                name for name in self._names if selector.matches(self.index.labels(name, self.catalog))
            ]
            filters.append(_among(matching, f"its labels do not match the job's selector {routing.selector}"))
        return filters

    def _queue_on(self, name: str, route: _JobRoute) -> QueueNode | Reason | None:
        """The model of the queue that a job would join there, why it can join none, or None if not known."""
        if (worker := self.index.workers.get(name)) is None:
            return f"no agent has connected under this name; start one with --cluster {name}"
        if self.catalog.get("Cordon", name):
            return CORDONED
        if name in self.index.absent:
            return ABSENT
        if (aside := self.index.cluster_set_aside(name, route.namespace)) and not aside.is_on_trial:
            return SET_ASIDE
        if route.kind not in worker.record.kinds:
            return unserved_kind(route.kind, asks_kueue=worker.record.asks_kueue)
        if route.routing.needs_isolation and not worker.record.takes_submitters_jobs:
            return ADMINS_ONLY
        if route.routing.needs_members and not worker.record.follows_members:
            return "its agent is too old for a pod group whose members change; upgrade it"
        found = worker.queue_for(route.namespace, route.local_queue, route.queue)
        return BACKING_OFF if name in route.excluded and isinstance(found, QueueNode | None) else found


def _node_failure_retries(catalog: Catalog, queue: str) -> int:
    item = catalog.get("ClusterQueue", queue)
    text = item.metadata.annotations.get(annotations.NODE_FAILURE_RETRIES) if item else None
    return annotations.USUAL_RETRIES if text is None else int(text)


def _placement_of(queue: ConfigObject | None) -> str:
    return queue.metadata.annotations.get(annotations.PLACEMENT, "") if queue else ""


def _is_alike(one: EligibleClusters, other: EligibleClusters) -> bool:
    if one.problem or other.problem:
        return one.problem == other.problem
    order = attrgetter("tier", "reserve_first", "on_trial")
    return one.workers is other.workers and bool(order(one) == order(other))


def _among(names: Collection[str], otherwise: str) -> ClusterFilter:
    allowed = frozenset(names)
    return lambda name: "" if name in allowed else otherwise


def _chosen_by(placement: str, chosen: Collection[str], reasons: dict[str, str]) -> ClusterFilter:
    def why_not(name: str) -> str:
        if name in chosen:
            return ""
        return f"Placement {placement} did not choose it: {reasons.get(name, 'it is not listed')}"

    return why_not
