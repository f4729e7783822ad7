"""Each cluster as the agents' records, the configuration and the placements' decisions describe it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from roadstead.api.catalog import Catalog
from roadstead.api.quantity import parse_amount
from roadstead.fleet.site import Site
from roadstead.protocol.records import ClusterRecord, Decision, Presence, Record
from roadstead.protocol.streams import cluster_of


@dataclass
class Worker:
    record: ClusterRecord

    @cached_property
    def site(self) -> Site:
        return Site.from_record(self.record.site)

    @cached_property
    def capacity(self) -> dict[str, int] | None:
        """All the nominal quota that it has, by resource. None if that is not known."""
        if not self.site.has_quota:
            return None
        total = Counter[str]()
        for item in self.site.catalog.every("ClusterQueue") + self.site.catalog.every("Cohort"):
            quotas = (
                q
                for group in item.body.spec.resource_groups
                for flavor in group.flavors
                for q in flavor.resources
            )
            for quota in quotas:
                total[quota.name] += parse_amount(quota.name, quota.nominal_quota)
        return dict(total)


class ClusterIndex:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.decisions: dict[str, Decision] = {}
        self.absent: set[str] = set()
        self.version = 0
        """Rises with each change that could change where a job may go."""

    def copy(self) -> "ClusterIndex":
        other = ClusterIndex()
        other.workers, other.decisions, other.absent = (
            dict(self.workers),
            dict(self.decisions),
            set(self.absent),
        )
        return other

    def apply(self, subject: str, record: Record) -> None:
        if isinstance(record, ClusterRecord):
            self.workers[cluster_of(subject)] = Worker(record)
            self.version += 1
        elif isinstance(record, Decision):
            self.decide(record)
        elif isinstance(record, Presence) and record.absent != (cluster_of(subject) in self.absent):
            (self.absent.add if record.absent else self.absent.discard)(cluster_of(subject))
            self.version += 1

    def decide(self, decision: Decision) -> None:
        old, self.decisions[decision.placement] = self.decisions.get(decision.placement), decision
        if old is None or (list(old.chosen), old.passed_over) != (
            list(decision.chosen),
            decision.passed_over,
        ):
            self.version += 1

    def names(self, catalog: Catalog) -> list[str]:
        """Every cluster that has an agent or is declared."""
        declared = catalog.every("ManagedCluster") + catalog.every("MultiKueueCluster")
        return sorted({*self.workers, *(item.key for item in declared)})

    def labels(self, name: str, catalog: Catalog) -> dict[str, str]:
        """What the manager declares wins over what an agent says of itself."""
        labels = dict(self.workers[name].record.labels) if name in self.workers else {}
        for kind in ("MultiKueueCluster", "ManagedCluster"):
            if item := catalog.get(kind, name):
                labels |= item.metadata.labels
        return labels
