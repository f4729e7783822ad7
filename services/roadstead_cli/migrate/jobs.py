"""Checks whatever makes pods: whether it would be queued, refused or passed over."""

from collections import defaultdict
from collections.abc import Iterator

from roadstead.api.meta import QUEUE_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import JOBS, PODS
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.kinds.pod import is_group_member
from roadstead.jobs.labels import labels_of, marks_of
from roadstead.jobs.paths import dig, put
from roadstead.jobs.serving_pods import with_marked_templates
from roadstead.jobs.submission import DEFAULT_QUEUE
from roadstead.migration.kueue_workload import ORIGIN_LABEL, is_admitted
from roadstead.webhook import children
from roadstead.webhook.external_owners import has_external_owner
from roadstead.webhook.other_kinds import check_other_kind
from roadstead.webhook.review import with_queue
from roadstead_cli.migrate.configuration import RED_HAT_REMEDY, is_managed_only_here
from roadstead_cli.migrate.cut_over import CutOver
from roadstead_cli.migrate.differences import NOTHING
from roadstead_cli.migrate.findings import Effect, Finding, refusal
from roadstead_cli.migrate.inventory import Entry, Inventory
from roadstead_cli.migrate.marks import check_marks
from roadstead_cli.migrate.webhook_rules import HubRules
from roadstead_cli.migrate.workloads import Workloads, has_finished

_LABEL = f"metadata.labels[{QUEUE_LABEL}]"
_MOST_OWNERS = 10
_MEND = "change it, or it is refused when it is created"


class Jobs:
    """Checks one object at a time, and hands the jobs that a cluster has to `cut_over`."""

    def __init__(self, inventory: Inventory, rules: HubRules, workloads: Workloads) -> None:
        self._rules, self._workloads = rules, workloads
        self._stored = {
            (each.namespace, each.kind, each.name): each for each in inventory.entries if each.is_stored
        }
        self.cut_over = CutOver(rules, workloads)
        self.groups: dict[str, list[Entry]] = defaultdict(list)
        """The valid pods of each group that is yet to be created, to be checked together."""

    def check(self, given: Entry) -> Iterator[Finding]:
        item = put(given.manifest, ("metadata", "namespace"), given.namespace)
        entry, kind = given._replace(manifest=item), children.job_kind(item, self._rules.registry)
        if kind is None and not _is_labelled(item) and not _template_of(entry):
            return
        if marks_of(item) or ORIGIN_LABEL in labels_of(
            item
        ):  # Roadstead runs it, or another cluster's Kueue.
            return
        if self._is_child(entry) or (kind is not None and self._rules.scope.is_left_to_others(kind)):
            return
        if kind is not None:
            yield from check_marks(entry)
        if kind is None:
            yield from self._check_other_kind(entry)
        elif _is_labelled(item):
            yield from self._check_labelled(kind, entry)
        else:
            yield from self._check_unlabelled(kind, entry)
        if not (kind and (_is_labelled(item) or not kind.queues_pods)):
            yield from self._check_template(entry)

    def _is_child(self, entry: Entry) -> bool:
        """Its owner's check covers it."""
        owners, item, registry = list[Manifest](), entry.manifest, self._rules.registry
        while len(owners) < _MOST_OWNERS and (reference := children.controller_of(item)):
            found = self._stored.get((entry.namespace, reference["kind"], reference["name"]))
            owners.append(item := found.manifest if found else reference | {"metadata": {}})
        if has_external_owner(owners, self._rules.catalog.settings, registry) or children.queued_job(
            owners, registry
        ):
            return True
        kinds = [kind for each in owners if (kind := children.job_kind(each, registry))]
        if children.is_pod(entry.manifest):
            return not _is_labelled(entry.manifest) and any(not each.queues_pods for each in kinds)
        return any(each.queues_pods for each in kinds)

    def _is_in_scope(self, namespace: str) -> bool:
        """Files may lack the Namespace, and so the labels by which it is selected."""
        scope, catalog = self._rules.scope, self._rules.catalog
        labels = catalog.namespace_labels(namespace)
        if catalog.get("Namespace", namespace) is not None:
            return scope.selector().matches(labels)
        return all(each.matches(labels) for each in scope.selector().match_expressions if each.key in labels)

    def _check_other_kind(self, entry: Entry) -> Iterator[Finding]:
        item = entry.manifest
        if not _is_labelled(item) or children.controller_of(item) or not self._is_in_scope(entry.namespace):
            return
        try:
            check_other_kind(item, self._rules.scope.integrations)
        except InvalidError as error:
            if self._workloads.of(entry) is not None:
                remedy = "list its kind in the Configuration's integrations.externalFrameworks"
                yield refusal(Effect.REFUSED, entry.subject, error, remedy)
            elif entry.is_stored:
                yield refusal(Effect.LEAVES_QUOTA, entry.subject, error, "change it before the cut-over")
            else:
                yield refusal(Effect.NOT_QUEUED, entry.subject, error, _MEND)

    def _check_template(self, maker: Entry) -> Iterator[Finding]:
        """The Jobs that a CronJob would make, or the labelled pods of what is not queued itself."""
        if (found := _template_of(maker)) is None:
            return
        prefix, made = found
        for each in self.check(Entry(made, maker.source)):
            field = f"{prefix}.{each.field}" if each.field.startswith(("metadata", "spec")) else each.field
            yield each._replace(subject=maker.subject, field=field)

    def _check_unlabelled(self, kind: JobAdapter, entry: Entry) -> Iterator[Finding]:
        item, catalog = entry.manifest, self._rules.catalog
        workload = self._workloads.of(entry)
        if (
            workload is not None
            and not has_finished(workload)
            and dig(workload.manifest, ("spec", "queueName"))
        ):
            self._workloads.note_job(workload)
            effect = Effect.LEAVES_QUOTA if is_admitted(workload.manifest) else Effect.NOT_QUEUED
            problem = "Kueue has it in a queue, but Roadstead follows only what has this label"
            yield Finding(
                effect, entry.subject, _LABEL, problem, "add the label, with its Workload's queueName"
            )
        elif self._rules.catches_unlabelled(kind, item):
            has_queue = catalog.local_queue(entry.namespace, DEFAULT_QUEUE) is not None
            try:
                labelled = with_queue(item, catalog, has_default_queue=has_queue)
            except InvalidError:
                yield self._no_queue(entry)
            else:
                yield from (
                    () if entry.is_stored else self._check_labelled(kind, entry._replace(manifest=labelled))
                )

    def _no_queue(self, entry: Entry) -> Finding:
        problem = f"it has none, and its namespace has no LocalQueue called {DEFAULT_QUEUE}, so "
        problem += "a new one like it is refused" if entry.is_stored else "it is refused"
        remedy = f"label it, or give the namespace a LocalQueue called {DEFAULT_QUEUE}"
        if is_managed_only_here(self._rules.catalog, entry.namespace, self._rules.scope):
            problem, remedy = f"{problem}. Red Hat's Kueue ignores it", f"label it, or {RED_HAT_REMEDY}"
        return Finding(Effect.REFUSED, entry.subject, _LABEL, problem, remedy)

    def _check_labelled(self, kind: JobAdapter, entry: Entry) -> Iterator[Finding]:
        item = entry.manifest
        if not self._is_in_scope(entry.namespace):
            yield self._out_of_scope(entry)
            return
        notes, faults = self._rules.on_creation(kind, item)
        yield from self._as_findings(notes or [], entry) if not faults else ()
        if not entry.is_stored:
            yield from (refusal(Effect.NOT_QUEUED, entry.subject, each, _MEND) for each in faults)
        elif kind.queues_pods:
            yield from _check_service(entry, faults)
        else:
            yield from self.cut_over.add(kind, entry, faults)
        if is_group_member(item) and not (faults or entry.is_stored):
            self.groups[cluster_native.name_of(item)].append(entry)

    def _out_of_scope(self, entry: Entry) -> Finding:
        self._workloads.note_job(workload := self._workloads.of(entry))
        if entry.namespace == self._rules.scope.system_namespace:
            problem, remedy = "Roadstead queues nothing in its own namespace", "install Roadstead in another"
            return Finding(Effect.LEAVES_QUOTA, entry.subject, "metadata.namespace", problem, remedy)
        problem = (
            "it is kube-system, or managedJobsNamespaceSelector leaves it out, so nothing is queued there"
        )
        effect = Effect.LEAVES_QUOTA if workload and not has_finished(workload) else Effect.IGNORED
        return Finding(
            effect, entry.subject, "metadata.namespace", problem, "move it, or select its namespace"
        )

    def _as_findings(self, warnings: list[str], entry: Entry) -> Iterator[Finding]:
        for each in warnings:
            if not each.startswith("it waits for "):
                if entry.kind != PODS.kind:  # That a pod never ends is no different in Kueue.
                    yield Finding(Effect.DIFFERENT, entry.subject, "", each, NOTHING)
            else:
                yield Finding(Effect.NEEDED, entry.subject, "", each, "make sure that the cluster has that")


def _check_service(entry: Entry, faults: list[InvalidError]) -> Iterator[Finding]:
    """Its pods are checked themselves. This is about those that it will make."""
    remedy = "change it, or its next pods are refused"
    yield from (refusal(Effect.NOT_QUEUED, entry.subject, each, remedy) for each in faults)
    if entry.manifest != with_marked_templates(entry.manifest):
        problem = "its pod template lacks Kueue's marks, so it stays outside quota until it is next edited"
        remedy = "edit it at a good time, since that adds the marks and so replaces its pods"
        yield Finding(Effect.LEAVES_QUOTA, entry.subject, "spec", problem, remedy)


def _is_labelled(item: Manifest) -> bool:
    return bool(dig(item, ("metadata", "labels", QUEUE_LABEL)))


def _template_of(maker: Entry) -> tuple[str, Manifest] | None:
    """Where it has the template of a Job or a labelled pod, and what it would make of that."""
    is_cron = (maker.group, maker.kind) == (JOBS.group, "CronJob")
    resource, key = (JOBS, "jobTemplate") if is_cron else (PODS, "template")
    template = dig(maker.manifest, ("spec", key))
    if not (
        isinstance(template, dict) and (is_cron or (maker.group in ("", "apps") and _is_labelled(template)))
    ):
        return None
    metadata: Manifest = {part: dig(template, ("metadata", part)) for part in ("labels", "annotations")}
    metadata |= {"name": maker.name.rstrip("-"), "namespace": maker.namespace}
    made = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    return f"spec.{key}", made | {"spec": template.get("spec")}
