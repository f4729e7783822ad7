"""What is worth telling the user about a manifest that is accepted."""

from functools import cached_property

import msgspec

from roadstead.api import annotations
from roadstead.api.catalog import Catalog
from roadstead.api.kueue.configuration import ONLY_IF_REQUEUED
from roadstead.api.meta import Metadata
from roadstead.api.notifications import TARGET_KIND, read_targets
from roadstead.api.objects import ConfigObject
from roadstead.fleet.eligibility import ClusterEligibility
from roadstead.fleet.lost_policy import deadlines
from roadstead.fleet.nominal_quotas import nominal_quotas
from roadstead.fleet.overcommitment import overcommitted
from roadstead.fleet.own_kueue import may_be_refused, refusal_by_kueue, unserved_kind
from roadstead.jobs.submission import Submission
from roadstead.protocol.records import WorkloadRecord
from roadstead_intake.store.view import FleetView
from roadstead_intake.submit.tenant_validation import notes_on

_IF_LOST = {annotations.LOST_POLICY, annotations.LOST_SECONDS}
_SECONDS_WITHOUT_POLICY = f"{annotations.LOST_SECONDS} {ONLY_IF_REQUEUED}"


class Warnings:
    """Finds what would keep an accepted job waiting, or an accepted object from having any effect."""

    def __init__(self, view: FleetView, catalog: Catalog, jobs: list[Submission]) -> None:
        """`catalog` and `jobs` are as they will be once the request is stored."""
        self._view = view
        self._catalog = catalog
        self._jobs = jobs
        self._has_added_up_quotas = False

    def on_object(self, item: ConfigObject) -> list[str]:
        notes = [*item.notes, *_notes_on_targets(item.metadata, self._catalog)]
        if item.metadata.annotations.keys() & _IF_LOST == {annotations.LOST_SECONDS}:
            notes.append(_SECONDS_WITHOUT_POLICY)
        if item.kind == "ClusterQueue" and (problem := self._catalog.queue_problem(item.body.spec)):
            notes.append(f"it is inactive for now: {problem.message}")
        elif item.kind == "Placement" and item.metadata.name not in self._placements_in_use:
            notes.append(
                f"nothing refers to it yet. Give a job, LocalQueue or ClusterQueue the annotation "
                f"{annotations.PLACEMENT}: {item.metadata.name}, or name it in a queue's AdmissionCheck. "
                f"A ClusterQueue's is looked for in {self._catalog.settings.namespace}, "
                "and any other first in the job's namespace"
            )
        elif item.kind == "MultiKueueConfig":
            notes += self._unknown_clusters(item.body.spec.clusters)
        elif item.kind == "Tenant":
            notes += notes_on(self._catalog.tenancy.nodes[item.key], self._catalog)
        elif item.kind == "Cordon":
            notes += self._unknown_clusters((item.key,))
        return notes + (self._on_quota(item) if item.kind in ("ClusterQueue", "Cohort", "Tenant") else [])

    def _on_quota(self, item: ConfigObject) -> list[str]:
        notes, catalog = [], self._catalog
        if annotations.FLEET_SHARE in item.metadata.annotations:
            kinds = ("ClusterQueue", "Cohort") if item.kind == "Tenant" else (item.kind,)
            holders = filter(None, (catalog.get(kind, item.key) for kind in kinds))
            if not any(
                annotations.FLEET_SHARE in it.metadata.annotations and any(nominal_quotas(it))
                for it in holders
            ):
                notes.append(
                    "its share of the fleet has no effect: it applies to the resources that it lists"
                )
        if not self._has_added_up_quotas:  # Once for a request.
            self._has_added_up_quotas = True
            notes += filter(None, [overcommitted(catalog, self._view.clusters)])
        return notes

    def on_job(self, job: Submission, workload: WorkloadRecord) -> list[str]:
        catalog, namespace = self._catalog, workload.namespace
        notes = self._unknown_clusters(job.routing.clusters)
        notes += job.footprint.notes
        notes += _notes_on_targets(job.metadata, catalog)
        if job.missing_members:
            notes.append(f"it waits for {job.missing_members} more of its pods")
        workers = self._view.clusters.workers.values()
        if may_be_refused(job.kind) and (note := self._on_own_kueues(job, workload)):
            notes.append(note)
        elif workers and not any(job.kind in worker.record.kinds for worker in workers):
            notes.append(f"it waits, since no cluster serves the kind {job.kind}")
        local = catalog.local_queue(namespace, workload.queue)
        policy = workload.if_lost
        if policy.seconds and not deadlines(policy, local.cluster_queue if local else "", catalog).lost_after:
            notes.append(_SECONDS_WITHOUT_POLICY)
        if local is None:
            notes.append(
                f"it waits, since LocalQueue {workload.queue} does not exist in namespace {namespace}"
            )
        if not isinstance(priority := workload.priority_in(catalog), int):
            notes.append(f"it waits, since {priority.message}")
        if job.routing.placement and catalog.find_placement(job.routing.placement, namespace) is None:
            notes.append(f"it waits, since Placement {job.routing.placement} does not exist")
        return notes

    def _on_own_kueues(self, job: Submission, workload: WorkloadRecord) -> str:
        """If the job is left with no cluster because those that it may use keep their Kueue."""
        workers = self._view.clusters.workers
        asking = {name for name, worker in workers.items() if worker.record.asks_kueue}
        if not asking or not (why := refusal_by_kueue(job.kind, msgspec.json.decode(job.manifest))):
            return ""
        local = self._catalog.local_queue(workload.namespace, workload.queue)
        queue = local.cluster_queue if local else ""
        eligible = self._fleet.eligible(
            job.kind, workload.namespace, workload.queue, queue, workload.allowed_routing
        )
        unserved = unserved_kind(job.kind, asks_kueue=True)
        refusing = [
            it for it in asking if it in eligible.clusters or eligible.passed_over.get(it) == unserved
        ]
        if not refusing or eligible.clusters.keys() - asking:
            return ""
        agents = f"the agent of {', '.join(sorted(refusing)[:20])} has --admission kueue"
        return f"it waits, since no cluster that it may use can run it: {agents}, and Kueue {why}"

    @cached_property
    def _fleet(self) -> ClusterEligibility:
        return ClusterEligibility(self._catalog, self._view.clusters)

    def _unknown_clusters(self, names: tuple[str, ...]) -> list[str]:
        unknown = [name for name in names if name not in self._view.clusters.workers]
        return [f"no agent has connected as {', '.join(unknown[:20])}"] if unknown else []

    @cached_property
    def _placements_in_use(self) -> set[str | None]:
        catalog = self._catalog
        queues = catalog.every("ClusterQueue") + catalog.every("LocalQueue")
        return (
            {catalog.placement_of_check(check.key) for check in catalog.every("AdmissionCheck")}
            | {queue.metadata.annotations.get(annotations.PLACEMENT) for queue in queues}
            | {job.routing.placement for job in self._jobs}
            | {job.routing.placement for job in self._view.workloads.live.values()}
        )


def _notes_on_targets(metadata: Metadata, catalog: Catalog) -> list[str]:
    """A missing target and a closed one get the same words, since only an admin may know which exist."""
    namespace, text = metadata.namespace, metadata.annotations.get(annotations.NOTIFY)
    where = f" for namespace {namespace}" if namespace else ""
    return [
        f"nothing is posted to {name}, since there is no such NotificationTarget{where}"
        for name in (read_targets(text) if text else ())
        if (target := catalog.get(TARGET_KIND, name)) is None
        or (namespace and not target.body.spec.allows(namespace))
    ]
