"""What the cut-over would do with each labelled job and pod group, by the rules that intake adopts with."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from roadstead.errors import ForbiddenFieldError, InvalidError
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter, true_conditions
from roadstead.jobs.kinds.pod import PodGroup, is_group_member
from roadstead.jobs.submission import local_queue_of
from roadstead.migration.kueue_workload import is_admitted, worker_of
from roadstead.migration.running_job import has_started, read_running
from roadstead_cli.migrate.differences import NOTHING
from roadstead_cli.migrate.findings import Effect, Finding, Subject, refusal
from roadstead_cli.migrate.inventory import Entry
from roadstead_cli.migrate.webhook_rules import HubRules
from roadstead_cli.migrate.workloads import REQUEUED, Workloads, has_finished

_LET_END = "let it finish or delete it before the cut-over"
_NOT_ADOPTED = f"it cannot be adopted as it is; mend that, or {_LET_END}"


class Part(NamedTuple):
    """A job's object, or one pod of a group, with what intake would refuse of it."""

    entry: Entry
    faults: list[InvalidError]


class CutOver:
    """Is given the objects one at a time, and then judges each job. It tells `workloads` the outcome."""

    def __init__(self, rules: HubRules, workloads: Workloads) -> None:
        self._rules, self._workloads = rules, workloads
        self.jobs: dict[str, list[Part]] = defaultdict(list)

    def add(self, kind: JobAdapter, entry: Entry, if_new: list[InvalidError]) -> Iterator[Finding]:
        """For a stored object. `if_new` is what the webhook would refuse of a new one like it."""
        item, workload = entry.manifest, self._workloads.of(entry)
        is_over = cluster_native.is_finished(kind, item) or cluster_native.is_terminating(item)
        is_over = is_over or (workload is not None and has_finished(workload))
        faults = self._rules.on_reading(kind, item) if if_new and not is_over else []
        for each in if_new:
            if str(each) not in map(str, faults):
                yield refusal(Effect.REFUSED, entry.subject, each, "change it in new ones, which are refused")
        if is_over:
            self._workloads.note_job(workload)
        else:
            self.jobs[cluster_native.name_of(item)].append(Part(entry, faults))

    def check(self, parts: list[Part]) -> Iterator[Finding]:
        first, items = parts[0].entry, [each.entry.manifest for each in parts]
        kind, subject = self._rules.registry.kinds[first.kind], first.subject
        if is_group_member(first.manifest):
            kind, subject = PodGroup(), group_subject(first)
        self._workloads.note_job(workload := self._workloads.of(first))
        if workload is not None and has_started(kind, items, workload.manifest):
            yield from self._check_adoption(kind, parts, workload, subject)
            return
        if workload is not None and "QuotaReserved" in true_conditions(workload.manifest):
            yield Finding(Effect.DIFFERENT, subject, "", REQUEUED, NOTHING)
        for part in parts:
            yield from self._check_unadmitted(kind, part)
        if len(items) > 1 and not any(each.faults for each in parts):
            yield from check_agreement(self._rules, [each.entry for each in parts])

    def _check_adoption(
        self, kind: JobAdapter, parts: list[Part], workload: Entry, subject: Subject
    ) -> Iterator[Finding]:
        items, rules = [each.entry.manifest for each in parts], self._rules
        faults = [fault for each in parts for fault in each.faults]
        try:
            running = read_running(kind, items, workload.manifest, rules.catalog, rules.registry, 0.0)
            local_queue_of(running.job, rules.catalog)
        except InvalidError as error:
            yield from (
                refusal(Effect.LEAVES_QUOTA, subject, each, _NOT_ADOPTED) for each in (error, *faults)
            )
            return
        self._workloads.adopt(workload)
        remedy = "mend that. It would be adopted as it runs, but would not start again after an eviction"
        for each in faults:
            if isinstance(each, ForbiddenFieldError):
                yield refusal(Effect.NOT_QUEUED, subject, each, remedy)

    def _check_unadmitted(self, kind: JobAdapter, part: Part) -> Iterator[Finding]:
        item, subject = part.entry.manifest, part.entry.subject
        runs = not (kind.is_suspended(item) or cluster_native.is_delegated(kind, item))
        for each in part.faults:
            yield refusal(Effect.NOT_QUEUED, subject, each, "change it, or it waits for ever")
        problem = "it runs with the queue label, but Kueue has not admitted it"
        if runs and not self._workloads.are_known:
            problem = "it runs, and without its Workload nothing says whether Kueue admitted it"
            yield Finding(Effect.NOT_CHECKED, subject, "", problem, "check the Workloads with it")
        elif runs and kind.stop_mode == "delete":
            remedy = "delete it, so that it is made anew and queued"
            yield Finding(
                Effect.LEAVES_QUOTA, subject, "", f"{problem}, and a pod cannot be gated again", remedy
            )
        elif runs:
            remedy = "remove the label if it must go on running"
            yield Finding(
                Effect.DIFFERENT, subject, "", f"{problem}. It would be suspended and queued", remedy
            )

    def check_service(self, service: Entry) -> Iterator[Finding]:
        """After the jobs. A service that runs on a worker may have no pods on the hub."""
        for each in self._workloads.owned_by(service):
            if is_admitted(each.manifest) and worker_of(each.manifest) and not self._workloads.has_job(each):
                self._workloads.note_job(each)
                problem = "MultiKueue has sent it to a worker"
                yield Finding(Effect.LEAVES_QUOTA, service.subject, "", problem, _NOT_ADOPTED)


def group_subject(pod: Entry) -> Subject:
    namespace, _, name = cluster_native.name_of(pod.manifest).split("/", 2)
    return Subject("pod group", namespace, name, pod.source)


def check_agreement(rules: HubRules, pods: list[Entry]) -> Iterator[Finding]:
    """For the pods of a group that are each valid alone."""
    for each in rules.on_reading_group([pod.manifest for pod in pods]):
        yield refusal(Effect.NOT_QUEUED, group_subject(pods[0]), each, "make its pods agree")
