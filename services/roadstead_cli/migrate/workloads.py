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
from roadstead.migration.kueue_workload import ORIGIN_LABEL, is_admitted, read_admission, scaled
from roadstead_cli.migrate.differences import NOTHING
from roadstead_cli.migrate.faults import read_all
from roadstead_cli.migrate.findings import Effect, Finding, Subject, refusal
from roadstead_cli.migrate.inventory import Entry, Inventory
from roadstead_intake.hub.external import reading

REQUEUED = "it holds quota, but has not started or is being evicted. It would be queued again, in its place"

_TOPOLOGY = ("status", "admission", "podSetAssignments", "*", "topologyAssignment")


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
        self._with_job, self._adopted = set[Subject](), set[Subject]()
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

    def owned_by(self, job: Entry) -> list[Entry]:
        uid, owners = job.manifest["metadata"].get("uid"), ("metadata", "ownerReferences", "*", "uid")
        found = self._by_owner.get((job.namespace, job.kind, job.name), ())
        return [each for each in found if any(owner == uid for _, owner in find(each.manifest, owners))]

    def of(self, job: Entry) -> Entry | None:
        """Its Workload. An elastic job may have several, and then it is the one that holds quota."""
        item = job.manifest
        prebuilt = (annotations_of(item) | labels_of(item)).get(kueue_settings.PREBUILT)
        named = (
            self._by_name.get((job.namespace, str(name))) for name in (prebuilt, group_name(item)) if name
        )
        return max((*self.owned_by(job), *filter(None, named)), key=_rank, default=None)

    def note_job(self, workload: Entry | None) -> None:
        """Its job has been found, and the findings about that say what becomes of both."""
        if workload is not None:
            self._with_job.add(workload.subject)

    def has_job(self, workload: Entry) -> bool:
        return workload.subject in self._with_job

    def adopt(self, workload: Entry) -> None:
        self._adopted.add(workload.subject)

    def check(self, workload: Entry) -> Iterator[Finding]:
        """After the jobs."""
        item, subject = convert_object(workload.manifest, API_VERSION), workload.subject
        if UID_LABEL in labels_of(item):  # Roadstead's own.
            self.adopt(workload)
        elif ORIGIN_LABEL in labels_of(item):
            problem = "a MultiKueue manager sent it here, so its job is checked and adopted from there"
            yield Finding(Effect.NEEDED, subject, "", problem, "run the check on the manager's cluster too")
        elif reading.is_external(item, self._catalog, self._registry):
            yield from self._check_external(workload, item)
        elif is_admitted(item) and not self.has_job(workload):
            problem = (
                "it holds quota, but its job has ended or was not found, so it is not counted as adopted"
            )
            if self._is_live:
                yield Finding(Effect.DIFFERENT, subject, "", problem, "delete it if its job is gone")
            else:
                yield Finding(Effect.NOT_CHECKED, subject, "", problem, "export the jobs and pods too")
        elif subject in self._adopted and any(find(item, _TOPOLOGY)):
            problem = (
                "it is not taken over. The pods stay, and the scheduler alone places any that replaces one"
            )
            yield Finding(Effect.DIFFERENT, subject, "status.admission.topologyAssignment", problem, NOTHING)

    def _check_external(self, workload: Entry, item: Manifest) -> Iterator[Finding]:
        if is_admitted(item):
            self.adopt(workload)
            return
        for each in read_all(self._read_external, item).faults:
            yield refusal(Effect.NOT_QUEUED, workload.subject, each, "have its controller change it")
        if "QuotaReserved" in true_conditions(item):
            yield Finding(Effect.DIFFERENT, workload.subject, "", REQUEUED, NOTHING)

    def _read_external(self, item: Manifest) -> None:
        item = item | {"metadata": {"namespace": Entry(item).namespace} | item["metadata"]}
        kueue_settings.check_supported(annotations_of(item))
        kueue_settings.gates_of_objects([item])
        reading.check_placeable(item)
        reading.read_demand(item, self._catalog, self._registry.without_devices())

    def held_by(self, workload: Entry, refused: set[tuple[str, str]]) -> Iterator[Usage]:
        """As Kueue counts it, without the pods that the job no longer needs."""
        item = workload.manifest
        if not is_admitted(item):
            return
        admission = read_admission(item, self._catalog, 0.0)
        queue = str(dig(item, ("status", "admission", "clusterQueue")))
        needs = {
            ("ClusterQueue", queue),
            ("LocalQueue", f"{workload.namespace}/{dig(item, ('spec', 'queueName'))}"),
        }
        is_adopted = workload.subject in self._adopted and not needs & refused
        wanted, spare = (
            {each.get("name", "main"): each.get("count", 1) for _, each in find(item, (*path, "*"))}
            for path in (("spec", "podSets"), ("status", "reclaimablePods"))
        )
        for pod_set in admission.pod_sets:
            left = min(
                pod_set.count, max(0, wanted.get(pod_set.name, pod_set.count) - spare.get(pod_set.name, 0))
            )
            usage = pod_set.usage if left == pod_set.count else scaled(pod_set, pod_set.name, left).usage
            for resource, amount in usage.items():
                yield Usage(queue, pod_set.flavors[resource], resource, amount, amount if is_adopted else 0)


def has_finished(workload: Entry) -> bool:
    return reading.result_of(workload.manifest) is not None


def _rank(workload: Entry) -> tuple[bool, bool]:
    return is_admitted(workload.manifest), not has_finished(workload)


def totals(parts: Iterable[Usage]) -> list[Usage]:
    admitted, adopted = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for each in parts:
        admitted[each[:3]] += each.admitted
        adopted[each[:3]] += each.adopted
    return [Usage(*key, admitted[key], adopted[key]) for key in sorted(admitted)]
