"""The status of a ClusterQueue, LocalQueue or cohort, as the manager or a worker's agent gives it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roadstead.admission.cache.hierarchy import CohortNode
from roadstead.admission.engine import Engine
from roadstead.admission.types import Admission
from roadstead.api.catalog import InactiveReason
from roadstead.api.kueue.types import LocalQueueSpec
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import LARGEST, format_amount


class CountedReservation(NamedTuple):
    """What one job that holds quota adds to its queues' totals."""

    local_queue: str
    admission: Admission
    has_cluster: bool


@dataclass(slots=True)
class Tally:
    """The numbers of jobs in one ClusterQueue, LocalQueue or cohort, and what they have reserved."""

    pending: int = 0
    reserving: int = 0
    admitted: int = 0
    reservation: Counter[str] = field(default_factory=Counter)
    usage: Counter[str] = field(default_factory=Counter)
    """Of the jobs that have a cluster. Both are by `flavor/resource`."""

    def count(self, counted: CountedReservation, sign: int) -> None:
        self.reserving += sign
        self.admitted += sign * counted.has_cluster
        for pod_set in counted.admission.pod_sets:
            for resource, amount in pod_set.usage.items():
                name = f"{pod_set.flavors[resource]}/{resource}"
                self.reservation[name] += sign * amount
                self.usage[name] += sign * amount * counted.has_cluster

    def include(self, other: "Tally") -> None:
        self.pending += other.pending
        self.reserving += other.reserving
        self.admitted += other.admitted
        self.reservation.update(other.reservation)
        self.usage.update(other.usage)


class Tallies:
    """The reservations of each queue, by `ClusterQueue/NAME` and `LocalQueue/NAMESPACE/NAME`."""

    def __init__(self) -> None:
        self.counted: dict[str, CountedReservation] = {}
        self._by_owner: dict[str, Tally] = defaultdict(Tally)

    def put(self, uid: str, new: CountedReservation | None) -> None:
        if (old := self.counted.pop(uid, None)) is not None:
            self._count(old, -1)
        if new is not None:
            self.counted[uid] = new
            self._count(new, 1)

    def _count(self, counted: CountedReservation, sign: int) -> None:
        for owner in (f"ClusterQueue/{counted.admission.queue}", f"LocalQueue/{counted.local_queue}"):
            self._by_owner[owner].count(counted, sign)
            if not self._by_owner[owner].reserving:
                del self._by_owner[owner]

    def with_pending(self, engine: Engine) -> Callable[[str], Tally]:
        """A function that gives one queue's tally, with the jobs that wait in the engine now."""
        pending = Counter[str]()
        for group in engine.groups.by_key.values():
            pending[f"LocalQueue/{group.key.namespace}/{group.key.local_queue}"] += group.waiting
            if group.queue is not None:
                pending[f"ClusterQueue/{group.queue.name}"] += group.waiting
        return lambda owner: replace(self._by_owner.get(owner) or Tally(), pending=pending[owner])


def usage_status(tally: Tally, quotas: dict[str, int], *, borrowing: bool = True) -> Manifest:
    return {
        "pendingWorkloads": tally.pending,
        "reservingWorkloads": tally.reserving,
        "admittedWorkloads": tally.admitted,
        "flavorsReservation": by_flavor(+tally.reservation, quotas, borrowing),
        "flavorsUsage": by_flavor(+tally.usage, quotas, borrowing),
    }


def local_queue_problem(engine: Engine, spec: LocalQueueSpec) -> InactiveReason | None:
    if spec.stop_policy != "None":
        return InactiveReason("Stopped", f"its stopPolicy is {spec.stop_policy}")
    if (queue := engine.queues.get(spec.cluster_queue)) is None:
        return InactiveReason("ClusterQueueDoesNotExist", f"ClusterQueue {spec.cluster_queue} does not exist")
    if queue.problem is not None:
        return InactiveReason("ClusterQueueIsInactive", f"ClusterQueue {queue.name}: {queue.problem.message}")
    return None


def local_queue_status(engine: Engine, spec: LocalQueueSpec, tally: Tally) -> Manifest:
    queue = engine.queues.get(spec.cluster_queue)
    status = usage_status(tally, queue.quotas if queue else {}, borrowing=False)
    return status | activity(local_queue_problem(engine, spec))


def activity(problem: InactiveReason | None) -> Manifest:
    reason, message = problem or ("Ready", "Can admit new workloads")
    condition = {"type": "Active", "status": str(problem is None), "reason": reason, "message": message}
    return {"conditions": [condition]}


def share_status(node: CohortNode) -> Manifest:
    infinite, share = node.share()
    return {"fairSharing": {"weightedShare": LARGEST if infinite else min(LARGEST, math.ceil(share))}}


def by_flavor(used: Counter[str], quotas: dict[str, int], borrowing: bool) -> list[Manifest]:
    flavors: dict[str, list[Manifest]] = defaultdict(list)
    for flavor_resource in dict.fromkeys((*quotas, *used)):
        flavor, _, resource = flavor_resource.partition("/")
        entry = {"name": resource, "total": format_amount(resource, used[flavor_resource])}
        if borrowing:
            entry["borrowed"] = format_amount(
                resource, max(0, used[flavor_resource] - quotas.get(flavor_resource, 0))
            )
        flavors[flavor].append(entry)
    return [{"name": flavor, "resources": resources} for flavor, resources in flavors.items()]
