"""Kueue's Workloads: whose they are, what becomes of them, and the quota that they hold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roadstead.api.catalog import Catalog
from roadstead.api.kueue.conversion import convert_object
from roadstead.api.kueue.types import API_VERSION, GROUP
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs import kueue_settings
from roadstead.jobs.adapter import true_conditions
from roadstead.jobs.kinds.pod import group_name
from roadstead.jobs.labels import UID_LABEL, annotations_of, labels_of
from roadstead.jobs.paths import dig, find
from roadstead.jobs.registry import JobRegistry
from roadstead_cli.migrate.differences import NOTHING
from roadstead_cli.migrate.faults import read_all
from roadstead_cli.migrate.findings import Effect, Finding, Subject, refusal
from roadstead_cli.migrate.inventory import Entry, Inventory
from roadstead_intake.hub.external import reading

FROM_MANAGER = f"{GROUP}/multikueue-origin"


class Usage(NamedTuple):
    """What the admitted Workloads of a ClusterQueue hold, and how much of that would be adopted."""

    cluster_queue: str
    flavor: str
    resource: str
    admitted: int
    adopted: int


class Workloads:
    """The Workloads that have not finished. The check of the jobs says which of them would be adopted."""

    def __init__(self, inventory: Inventory, catalog: Catalog, registry: JobRegistry) -> None:
        self._catalog, self._registry, self._is_live = catalog, registry, inventory.is_live
        self.entries: list[Entry] = []
        self._by_name: dict[tuple[str, str], Entry] = {}
        self._by_owner: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
        self._is_adopted: dict[Subject, bool] = {}
        self.are_known = inventory.is_live or any(each.is_stored for each in inventory.every("Workload"))
        """False for files that are no export of them."""
        self.are_known &= not any(each.subject.name == f"workloads.{GROUP}" for each in inventory.findings)
        for given in inventory.every("Workload"):
            if reading.result_of(given.manifest) is None:
                self.entries.append(given)
            self._by_name[given.namespace, given.name] = given
            for _, owner in find(given.manifest, ("metadata", "ownerReferences", "*")):
                key = (given.namespace, str(dig(owner, ("kind",))), str(dig(owner, ("name",))))
                self._by_owner[key].append(given)

    def of(self, job: Entry) -> Entry | None:
        """Its Workload. An elastic job may have several, and then it is the one that holds quota."""
        item, uid = job.manifest, job.manifest["metadata"].get("uid")
        found = [
            each
            for each in self._by_owner.get((job.namespace, job.kind, job.name), ())
            if any(dig(owner, ("uid",)) == uid for owner in each.manifest["metadata"]["ownerReferences"])
        ]
        prebuilt = (annotations_of(item) | labels_of(item)).get(kueue_settings.PREBUILT)
        named = (self._by_name.get((job.namespace, str(name))) for name in (prebuilt, group_name(item)))
        return max((*found, *filter(None, named)), key=_rank, default=None)

    def settle(self, workload: Entry | None, *, is_adopted: bool) -> None:
        if workload is not None:
            self._is_adopted[workload.subject] = is_adopted and self._is_adopted.get(workload.subject, True)

    def is_dispatched(self, workload: Entry) -> bool:
        checks = find(workload.manifest, ("status", "admissionChecks", "*", "name"))
        is_sent = any(self._catalog.multikueue_config(str(name)) for _, name in checks)
        return is_sent or bool(dig(workload.manifest, ("status", "clusterName")))

    def check(self, workload: Entry) -> Iterator[Finding]:
        """After the jobs."""
        item, subject = convert_object(workload.manifest, API_VERSION), workload.subject
        if UID_LABEL in labels_of(item):  # Roadstead's own.
            self.settle(workload, is_adopted=True)
            return
        if FROM_MANAGER in labels_of(item):
            problem = "a MultiKueue manager sent it here, so its job is checked and adopted from there"
            yield Finding(Effect.NEEDED, subject, "", problem, "run the check on the manager's cluster too")
            return
        is_admitted, conditions = reading.is_admitted(item), true_conditions(item)
        if reading.is_external(item, self._catalog, self._registry):
            self.settle(workload, is_adopted=True)
            for each in () if is_admitted else read_all(self._read_external, item).faults:
                yield refusal(Effect.NOT_QUEUED, subject, each, "have its controller change it")
        elif is_admitted and subject not in self._is_adopted:
            problem = "it holds quota, but its job was not found, so it is not counted as adopted"
            if self._is_live:
                yield Finding(Effect.DIFFERENT, subject, "", problem, "delete it if its job is gone")
            else:
                yield Finding(Effect.NOT_CHECKED, subject, "", problem, "export the jobs and pods too")
        if "QuotaReserved" in conditions and not is_running(workload):
            state = "is being evicted" if "Evicted" in conditions else "holds quota, and waits for its checks"
            problem = f"it {state}. It would be queued again, and keep its place"
            yield Finding(Effect.DIFFERENT, subject, "", problem, NOTHING)
        elif any(find(item, ("status", "admission", "podSetAssignments", "*", "topologyAssignment"))):
            problem = (
                "it is not taken over. The pods stay, and the scheduler alone places any that replaces one"
            )
            yield Finding(Effect.DIFFERENT, subject, "status.admission.topologyAssignment", problem, NOTHING)

    def _read_external(self, item: Manifest) -> None:
        item = item | {"metadata": {"namespace": Entry(item).namespace} | item["metadata"]}
        kueue_settings.check_supported(annotations_of(item))
        kueue_settings.gates_of_objects([item])
        reading.check_placeable(item)
        reading.read_demand(item, self._catalog, self._registry.without_devices())

    def held_by(self, workload: Entry, refused: set[tuple[str, str]]) -> Iterator[Usage]:
        """As Kueue counts it, without the pods that the job no longer needs."""
        item = workload.manifest
        if not reading.is_admitted(item):
            return
        admission = reading.read_admission(item, self._catalog, 0.0)
        queue = str(dig(item, ("status", "admission", "clusterQueue")))
        needs = {
            ("ClusterQueue", queue),
            ("LocalQueue", f"{workload.namespace}/{dig(item, ('spec', 'queueName'))}"),
        }
        is_adopted = self._is_adopted.get(workload.subject) and is_running(workload) and not needs & refused
        wanted, spare = (
            {each.get("name", "main"): each.get("count", 1) for _, each in find(item, (*path, "*"))}
            for path in (("spec", "podSets"), ("status", "reclaimablePods"))
        )
        for pod_set in admission.pod_sets:
            left = min(
                pod_set.count, max(0, wanted.get(pod_set.name, pod_set.count) - spare.get(pod_set.name, 0))
            )
            for resource, total in pod_set.usage.items():
                amount = total if left == pod_set.count else total // pod_set.count * left
                yield Usage(queue, pod_set.flavors[resource], resource, amount, amount if is_adopted else 0)


def is_running(workload: Entry) -> bool:
    """It is admitted, and Kueue has not begun to evict it."""
    return reading.is_admitted(workload.manifest) and "Evicted" not in true_conditions(workload.manifest)


def has_finished(workload: Entry) -> bool:
    return reading.result_of(workload.manifest) is not None


def is_admitted(workload: Entry | None) -> bool:
    return workload is not None and reading.is_admitted(workload.manifest)


def _rank(workload: Entry) -> tuple[bool, bool]:
    return is_admitted(workload), not has_finished(workload)


def totals(parts: Iterable[Usage]) -> list[Usage]:
    admitted, adopted = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for each in parts:
        admitted[each[:3]] += each.admitted
        adopted[each[:3]] += each.adopted
    return [Usage(*key, admitted[key], adopted[key]) for key in sorted(admitted)]
