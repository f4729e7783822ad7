"""What a job is admitted with. The ledger, the attempts and the agents' reports all store it."""

import msgspec

from roadstead.api.parsing.decode import Partial
from roadstead.jobs.pod_set import NodePlacement, PodSet


class PodSetAdmission(Partial, frozen=True):
    """The flavors, the number of pods and the usage with which one pod set was admitted."""

    name: str
    count: int
    flavors: dict[str, str]
    usage: dict[str, int]
    """For all the pods together."""
    placement: NodePlacement = NodePlacement()
    excluded_flavors: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict, name="barred")
    """By resource, the queue's other flavors. A worker must not use its own flavors of those names."""
    nodes: dict[str, int] = {}
    """On a worker's flavor with a topology: how many pods were planned for each node."""
    levels: tuple[str, ...] = ()


class Admission(Partial, frozen=True):
    """The ClusterQueue that admitted a job and what each pod set got, as in a Workload's status."""

    queue: str
    pod_sets: tuple[PodSetAdmission, ...]
    at: float
    order: int
    """Counts admissions, so that the latest of two in one instant is known."""

    @property
    def flavors(self) -> set[str]:
        return {flavor for pod_set in self.pod_sets for flavor in pod_set.flavors.values()}

    @property
    def is_on_nodes(self) -> bool:
        return any(pod_set.nodes for pod_set in self.pod_sets)

    def as_pod_sets(self) -> tuple[PodSet, ...]:
        """For a job that holds this quota, and whose own spec cannot be read."""
        return tuple(
            PodSet(it.name, it.count, {name: total // (it.count or 1) for name, total in it.usage.items()})
            for it in self.pod_sets
        )
