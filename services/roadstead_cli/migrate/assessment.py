"""Puts the checks together. It does no I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from roadstead.errors import InvalidError
from roadstead.jobs.cluster_native import unreadable
from roadstead.jobs.registry import JobRegistry
from roadstead.webhook.registration import WebhookScope
from roadstead_cli.migrate.configuration import Setup
from roadstead_cli.migrate.cut_over import check_agreement
from roadstead_cli.migrate.findings import Effect, Finding, Subject, refusal
from roadstead_cli.migrate.inventory import Entry, Inventory
from roadstead_cli.migrate.jobs import Jobs
from roadstead_cli.migrate.kueue_install import check_install
from roadstead_cli.migrate.webhook_rules import HubRules
from roadstead_cli.migrate.workloads import Usage, Workloads, totals

T = TypeVar("T")


class Assessment(NamedTuple):
    """All that the check has to say."""

    findings: list[Finding]
    usage: list[Usage]
    objects: int
    skipped: list[str]

    @property
    def fails(self) -> bool:
        return any(each.effect.fails for each in self.findings)


def assess(inventory: Inventory, scope: WebhookScope, configurations: list[Entry]) -> Assessment:
    """`scope` has what intake's flags say. `configurations` take the place of any that would be found."""
    setup = Setup(inventory, configurations)
    catalog, registry = setup.catalog, JobRegistry.of(setup.catalog)
    registry.counter_classes = ()  # Intake will read their counters.
    scope = scope.under(catalog.settings).with_default_queues(catalog)
    findings = [*inventory.findings, *check_install(inventory), *setup.check(scope)]

    def guarded(results: Iterable[T], subject: Subject) -> Iterator[T]:
        """A file, or a CRD without a schema, may hold anything. One such object must not hide the others."""
        try:
            yield from list(results)
        except InvalidError as error:
            findings.append(refusal(Effect.NOT_CHECKED, subject, error, "correct it"))
        except Exception as error:
            findings.append(Finding(Effect.NOT_CHECKED, subject, "", unreadable(error), "correct it"))

    workloads = Workloads(inventory, catalog, registry)
    rules = HubRules(catalog, registry, scope)
    jobs = Jobs(inventory, rules, workloads)
    for each in inventory.entries:
        findings.extend(guarded(jobs.check(each), each.subject))
    for pods in jobs.groups.values():
        findings.extend(guarded(check_agreement(rules, pods), pods[0].subject))
    for parts in jobs.cut_over.jobs.values():
        findings.extend(guarded(jobs.cut_over.check(parts), parts[0].entry.subject))
    for each in inventory.every("StatefulSet") + inventory.every("LeaderWorkerSet"):
        findings.extend(guarded(jobs.cut_over.check_service(each), each.subject))
    usage: list[Usage] = []
    for each in workloads.entries:
        findings.extend(guarded(workloads.check(each), each.subject))
        usage += guarded(workloads.held_by(each, setup.refused), each.subject)
    return Assessment(list(dict.fromkeys(findings)), totals(usage), len(inventory.entries), inventory.skipped)
