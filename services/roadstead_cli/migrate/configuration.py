"""Checks the queues and the other objects that are not jobs, and makes the catalog that jobs are held to."""

from collections.abc import Iterator

from roadstead.api import ocm
from roadstead.api.annotations import LOST_POLICY
from roadstead.api.catalog import Catalog
from roadstead.api.kueue.feature_gates import WITHOUT_EFFECT
from roadstead.api.kueue.types import GROUP
from roadstead.api.objects import ConfigObject, read_object
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, CONFIGURATION_RESOURCES
from roadstead.fleet.lost_policy import deadlines
from roadstead.jobs.adapter import true_conditions
from roadstead.jobs.submission import DEFAULT_QUEUE
from roadstead.protocol.records import LostClusterPolicy
from roadstead.webhook.registration import WebhookScope
from roadstead_cli.migrate import kueue_install
from roadstead_cli.migrate.differences import NOTHING, differences_of
from roadstead_cli.migrate.faults import read_all
from roadstead_cli.migrate.findings import Effect, Finding, Subject, refusal
from roadstead_cli.migrate.inventory import Entry, Inventory
from roadstead_cli.migrate.kueue_install import RED_HAT_LABEL

RED_HAT_REMEDY = (
    f"give the namespace a LocalQueue called {DEFAULT_QUEUE}, or start intake with "
    "--managed-namespaces roadstead.dev/managed=true (hub.managedNamespaces in the chart)"
)

_KINDS = {each.kind for each in CONFIGURATION_RESOURCES} - {"Configuration"}
_NO_CONFIGURATION = "none was found, so the jobs were checked as if every kind were switched on"
_BY_HAND = "give the one that Kueue runs with, in --configuration"
_SAYS_IGNORED = ("no effect", "left out", "never read")


class Setup:
    """The objects as Roadstead would have them once their faults are mended, and what was found in them."""

    def __init__(self, inventory: Inventory, given: list[Entry]) -> None:
        """`given` are the Configurations that were named by hand."""
        self.catalog = Catalog()
        self.findings: list[Finding] = []
        self.refused: set[tuple[str, str]] = set()
        """By kind and key."""
        self._inventory = inventory
        self._read: list[tuple[Entry, ConfigObject]] = []
        self._add_configuration(given or kueue_install.find_configurations(inventory))
        for entry in inventory.entries:
            is_kueues = entry.group == GROUP and entry.kind != "Workload"
            if is_kueues or (entry.kind in _KINDS and entry.is_built_in):
                self._add(entry)

    def _add_configuration(self, found: list[Entry]) -> None:
        subject = Subject("Configuration")
        if not found:
            effect = Effect.NOT_CHECKED if self._inventory.is_live else Effect.NEEDED
            self.findings.append(Finding(effect, subject, "", _NO_CONFIGURATION, _BY_HAND))
        elif len(found) > 1:
            problem = f"there are {len(found)} that differ, and the jobs were checked against only this one"
            self.findings.append(Finding(Effect.NOT_CHECKED, found[0].subject, "", problem, _BY_HAND))
        for entry in reversed(found):
            self._add(entry)

    def _add(self, entry: Entry) -> None:
        item, faults = read_all(read_object, entry.manifest)
        subject = entry.subject
        # A Placement matters only to a queue that names it, and that queue is checked itself.
        effect = Effect.REFUSED if entry.group == ocm.GROUP else Effect.NOT_QUEUED
        remedy = "change it before the cut-over, or Roadstead goes without the whole object"
        self.findings += (refusal(effect, subject, each, remedy) for each in faults)
        if faults:
            self.refused.add((entry.kind, "/".join(filter(None, (subject.namespace, subject.name)))))
        if item is not None and not (faults and effect is Effect.REFUSED):
            self.catalog.put(item)
            self._read.append((entry, item))

    def check(self, scope: WebhookScope) -> Iterator[Finding]:
        yield from self.findings
        for entry, item in self._read:
            subject = entry.subject
            yield from differences_of(item, subject)
            if item.kind == "AdmissionCheck":
                yield from self._check_controller(item, subject)
            else:
                yield from _as_findings(item.notes, subject)
            if item.kind == "Configuration":
                yield from _check_settings(item, subject)
            elif item.kind == "ClusterQueue":
                yield from self._check_active(item, entry)
                yield from self._check_clusters(item, subject)
            elif item.kind == "MultiKueueCluster":
                remedy = "start an agent there, with this name as its --cluster"
                yield Finding(
                    Effect.NEEDED, subject, "", "its cluster gets jobs only through an agent", remedy
                )
            elif item.kind == "Namespace":
                yield from self._check_namespace(item, subject, scope)
        for deployment in filter(kueue_install.is_controller, self._inventory.every("Deployment")):
            yield from _check_command_line(deployment)

    def _check_controller(self, check: ConfigObject, subject: Subject) -> Iterator[Finding]:
        if not self.catalog.is_built_in(check.key):
            problem = (
                f"Roadstead lacks the controller {check.body.spec.controller_name}, so jobs wait until that "
                "answers. The check counts as active even while that controller is down"
            )
            remedy = "keep the controller running. For jobs that come over HTTP, it must answer over HTTP"
            yield Finding(Effect.NEEDED, subject, "spec.controllerName", problem, remedy)
        elif self.catalog.provisions(check.key):
            problem = "the agent of the cluster that runs a job makes its ProvisioningRequest"
            remedy = "keep the check and its ProvisioningRequestConfig on each cluster that provisions nodes"
            yield Finding(Effect.DIFFERENT, subject, "spec.controllerName", problem, remedy)

    def _check_active(self, queue: ConfigObject, entry: Entry) -> Iterator[Finding]:
        """One that Kueue shows as inactive loses nothing, and what files lack may be elsewhere."""
        problem = self.catalog.queue_problem(queue.body.spec)
        if problem is None or problem.reason == "Stopped":
            return
        is_lack = problem.reason.endswith("NotFound") or problem.reason == "AdmissionCheckInactive"
        is_certain = self._inventory.is_live or not is_lack
        is_lost = is_certain and (
            "Active" in true_conditions(entry.manifest) or not entry.manifest.get("status")
        )
        remedy = "mend that before the cut-over" if is_certain else "make sure that the cluster has that"
        message = f"it {'would admit' if is_certain else 'admits'} nothing {'since' if is_certain else 'if'}"
        effect = Effect.NOT_QUEUED if is_lost else Effect.NEEDED
        yield Finding(effect, entry.subject, "", f"{message} {problem.message}", remedy)

    def _check_clusters(self, queue: ConfigObject, subject: Subject) -> Iterator[Finding]:
        # Files may have a manager's queue and a worker's under one name.
        catalog = self.catalog.replacing([queue] * (self.catalog.get(queue.kind, queue.key) is not queue))
        if not any(map(catalog.chooses_clusters, catalog.checks(queue.key))):
            problem = "it has no MultiKueue check, and its jobs run on this cluster only if that has an agent"
            yield Finding(Effect.NEEDED, subject, "", problem, "start an agent on the hub, with --on-hub")
            if catalog.every("MultiKueueCluster"):
                problem = (
                    "it has no MultiKueue check, so its jobs may go to any worker, and not only run here"
                )
                remedy = "to keep them here, give it a MultiKueue check that lists only the hub's own agent"
                yield Finding(Effect.DIFFERENT, subject, "spec.admissionChecksStrategy", problem, remedy)
        elif not deadlines(LostClusterPolicy(), queue.key, catalog).lost_after:
            timeout = catalog.settings.multi_kueue.worker_lost_timeout or "15m"
            problem = (
                f"MultiKueue queues a lost worker's jobs again after its workerLostTimeout, {timeout}. "
                "Under Roadstead's default policy they keep their quota and wait for the worker"
            )
            remedy = "set it to Requeue to do as Kueue does, or to Fence so that no job runs twice at once"
            yield Finding(Effect.DIFFERENT, subject, f"metadata.annotations[{LOST_POLICY}]", problem, remedy)

    def _check_namespace(
        self, item: ConfigObject, subject: Subject, scope: WebhookScope
    ) -> Iterator[Finding]:
        if is_managed_only_here(self.catalog, item.key, scope) and not self.catalog.local_queue(
            item.key, DEFAULT_QUEUE
        ):
            problem = (
                "jobs here that have no queue label are refused. Red Hat's Kueue lets them run by default"
            )
            yield Finding(
                Effect.REFUSED, subject, f"metadata.labels[{RED_HAT_LABEL}]", problem, RED_HAT_REMEDY
            )


def is_managed_only_here(catalog: Catalog, namespace: str, scope: WebhookScope) -> bool:
    """Red Hat's label makes Roadstead catch the unlabelled jobs there, and Kueue leaves them alone."""
    labels = catalog.namespace_labels(namespace)
    return labels.get(RED_HAT_LABEL) == "true" and scope.is_managed(labels) and not scope.catches_all


def _as_findings(notes: list[str], subject: Subject) -> Iterator[Finding]:
    for note in notes:
        is_ignored = any(words in note for words in _SAYS_IGNORED)
        yield Finding(Effect.IGNORED if is_ignored else Effect.DIFFERENT, subject, "", note, NOTHING)


def _check_settings(item: ConfigObject, subject: Subject) -> Iterator[Finding]:
    yield Finding(
        Effect.NEEDED, subject, "", "Roadstead does not read Kueue's file", "apply it with `roadstead apply`"
    )
    if not (frameworks := item.body.integrations.frameworks):
        problem = (
            f"Kueue then queues only batch/job, and Roadstead {'every' if frameworks is None else 'no'} kind"
        )
        effect = Effect.DIFFERENT if frameworks is None else Effect.NOT_QUEUED
        yield Finding(
            effect, subject, "integrations.frameworks", f"it names no kind. {problem}", "list the kinds"
        )
    for gate in sorted(WITHOUT_EFFECT & item.body.feature_gates.keys()):
        problem = "it only switches how Kueue's own process works"
        yield Finding(Effect.IGNORED, subject, f"featureGates.{gate}", problem, NOTHING)


def _check_command_line(deployment: Entry) -> Iterator[Finding]:
    resource = BY_KIND["Configuration"]
    for gate, is_on in kueue_install.gates_on_command_line(deployment).items():
        field = f"--feature-gates {gate}={str(is_on).lower()}"
        manifest: Manifest = {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "featureGates": {gate: is_on},
        }
        item, faults = read_all(read_object, manifest)
        if said := [each.problem for each in faults] or (item.notes if item else []):
            problem = f"Roadstead does not follow it: {said[0].removesuffix('; remove it')}"
            yield Finding(Effect.DIFFERENT, deployment.subject, field, problem, NOTHING)
        elif item and item.body.readiness:
            remedy = "add it to the Configuration's featureGates"
            yield Finding(
                Effect.NEEDED, deployment.subject, field, "Roadstead does not read Kueue's flags", remedy
            )
