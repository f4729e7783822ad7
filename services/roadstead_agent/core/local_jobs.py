"""Jobs that were submitted straight to this worker. They share its quota, and need no manager."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from roadstead.admission.engine import Engine
from roadstead.admission.explain import Explainer
from roadstead.admission.reasons import Reason, sentence
from roadstead.admission.types import Admission
from roadstead.admission.workload import HOLDS_QUOTA, State
from roadstead.api import meta
from roadstead.api.annotations import PHASE
from roadstead.api.kueue.configuration import WaitForPodsReady
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import LARGEST
from roadstead.api.pod_objects import MAX_POD_SETS
from roadstead.errors import InvalidError
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs import cluster_groups, cluster_native
from roadstead.jobs.kueue_settings import gates_of_objects, why_gated
from roadstead.jobs.labels import ADMISSION, MEMBERS_LABEL, annotations_of, key_of, labels_of
from roadstead.jobs.paths import without
from roadstead.jobs.submission import Submission, local_queue_of
from roadstead.protocol.machine import DirtyKeys, Effect
from roadstead.protocol.records import (
    PODS_READY_TIMEOUT,
    RESULTS,
    JobSummary,
    LocalUsage,
    Report,
    SourceObjects,
    attempt_number_of,
    run_key,
)
from roadstead_agent.core.effects import PostEvent
from roadstead_agent.core.local_groups import LocalGroup
from roadstead_agent.core.runs import Runs

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_EXPLAIN_SECONDS = 5.0
# An API server keeps an Event for an hour.
_REPEAT_SECONDS = 1800


@dataclass(slots=True)
class _Local:
    items: list[Manifest]
    summary: JobSummary | None = None
    """While it is in the engine, or runs."""
    group: LocalGroup | None = None
    attempt: int = 1
    timeouts: int = 0
    not_before: float = 0.0
    finished: tuple[str, ...] = ()
    """The objects that have had their result."""
    last_event: tuple[str, str] = ("", "")
    """Its message and occasion."""


class LocalJobs:
    """Queues the jobs that their owners created in this cluster, and makes each a run once it has quota.

    A job is named `namespace/kind/name`. What happens to it is posted as Events on its object.
    """

    def __init__(self, engine: Engine, runs: Runs, is_blocked: Callable[[JobSummary], bool]) -> None:
        """`is_blocked` says whether a job that has room must still wait for other jobs' pods to be ready."""
        self.dirty = DirtyKeys()
        self._engine = engine
        self._runs = runs
        self._is_blocked = is_blocked
        self._jobs: dict[str, _Local] = {}
        self._names: dict[str, str] = {}
        """The name of each job that is in the engine, by run key."""
        self._effects: list[Effect] = []

    def on_objects(self, name: str, items: list[Manifest]) -> None:
        self._jobs.setdefault(name, _Local(items)).items = items
        self.dirty.add(name)

    def review_all(self) -> None:
        self.dirty.add_all(self._jobs)

    def summaries(self) -> list[JobSummary]:
        return [each.summary for each in self._jobs.values() if each.summary]

    def usage(self) -> tuple[LocalUsage, ...]:
        """The quota that local jobs use. The manager already knows what its own jobs use."""
        totals: dict[tuple[str, int | None], Counter[str]] = defaultdict(Counter)
        for job in filter(None, map(self._engine.jobs.get, self._names)):
            if job.admission is None or job.state not in HOLDS_QUOTA:
                continue
            total = totals[job.admission.queue, job.priority if job.is_candidate else None]
            for pod_set in job.admission.pod_sets:
                total.update(
                    {f"{pod_set.flavors[name]}/{name}": amount for name, amount in pod_set.usage.items()}
                )
        return tuple(
            LocalUsage(queue, priority, dict(total)) for (queue, priority), total in totals.items() if total
        )

    def any_wait_for_room(self) -> bool:
        jobs = filter(None, map(self._engine.jobs.get, self._names))
        return any(job.state is State.PENDING and job.could_ever_fit for job in jobs)

    def on_decision(self, key: str) -> bool:
        """False if the key is not a local job's."""
        if key in self._names:
            self.dirty.add(self._names[key])
        return key in self._names

    def step(self, config: WorkerConfig, now: float) -> list[Effect]:
        for key, report in self._runs.take_local_results():
            self._on_run_ended(self._names.pop(key), report, config, now)
        explainer, waiting = Explainer(self._engine, now), []
        for name in filter(self._jobs.__contains__, self.dirty.take(now)):
            local = self._jobs[name]
            with self._setting_aside(name, now):
                if local.summary is None or not self._runs.knows(local.summary.key):
                    waiting += [name] * self._reconcile(name, local, config, now)
                elif local.group is not None:
                    self._follow_running_group(local, local.summary, config, now)
                elif self._runs.is_running(local.summary.key) and _is_resized(
                    local.summary, local.items, config
                ):
                    self._runs.stop(local.summary.key, "Edited", "Its size was changed while it ran.")
        for name in waiting:
            with self._setting_aside(name, now):
                self._explain(name, self._jobs[name], explainer, now)
        effects, self._effects = self._effects, []
        return effects

    def _follow_running_group(self, local: _Local, job: JobSummary, config: WorkerConfig, now: float) -> None:
        assert local.group is not None
        if not self._runs.is_running(job.key) or (before := self._runs.live[job.key].members) is None:
            return
        local.group.members = before
        if not self._keeps_its_group(local, config, now):
            self._runs.stop(job.key, "Deleted", "Its pods have gone.")
        elif local.group.members.revision != before.revision:
            self._runs.admit_local(job, local.group.members)

    def _keeps_its_group(self, local: _Local, config: WorkerConfig, now: float) -> bool:
        """False if it has no pods, or they are to be queued afresh."""
        if local.group is None or not local.items:
            return False
        if cluster_groups.starts_anew(followed := local.group.follow(local.items, config.registry)):
            return False
        for pod in local.items:
            if why := followed.left_out.get(pod["metadata"]["name"]):
                self._effects.append(PostEvent(pod, "NotQueued", why, str(int(now // _REPEAT_SECONDS))))
        return True

    @contextmanager
    def _setting_aside(self, name: str, now: float) -> Iterator[None]:
        """A job for which this code raises an error is left alone until it changes."""
        try:
            yield
        except Exception as error:
            log.warning("set aside %s: %r", name, error)
            if (local := self._jobs.get(name)) is not None:
                self._post_event(local, "NotQueued", cluster_native.unreadable(error), now)

    def _on_run_ended(self, name: str, report: Report, config: WorkerConfig, now: float) -> None:
        local = self._jobs[name]
        assert local.summary is not None and local.summary.source is not None
        if local.group is not None and report.members is not None:
            local.group.members = report.members
        if report.outcome in RESULTS:
            local.finished, local.group = local.group.uids if local.group else local.summary.source.uids, None
        else:
            why = _for_owner(report.detail or report.message, name)
            self._post_event(local, "Evicted", f"{report.reason}: {why}", now)
        local.summary, local.attempt, local.not_before = None, local.attempt + 1, now + _RETRY_SECONDS
        if report.reason == PODS_READY_TIMEOUT:
            local.timeouts += 1
            settings = config.catalog.settings.wait_for_pods_ready or WaitForPodsReady()
            local.not_before = now + settings.requeuing_strategy.delay(local.timeouts)
        self.dirty.add(name)

    def _reconcile(self, name: str, local: _Local, config: WorkerConfig, now: float) -> bool:
        """True if it was waiting in its queue already, and still is."""
        try:
            if local.attempt == 1 and local.summary is None and self._resume(name, local, config, now):
                return False
            summary = self._read(name, local, config, now)
        except InvalidError as error:
            summary = None
            self._post_event(local, "NotQueued", str(error), now)
        if local.summary is not None and summary != local.summary:
            self._engine.release(self._engine.jobs[local.summary.key])
            del self._names[local.summary.key]
            local.summary = None
        if summary is None:
            if not local.items:
                del self._jobs[name]
        elif now < local.not_before:
            self.dirty.add_at(local.not_before, name)
        elif local.summary is None:
            local.summary, self._names[summary.key] = summary, name
            self._engine.submit(config.job_for(summary), now)
            self.dirty.add_at(now + _RETRY_SECONDS / 2, name)
        elif self._engine.jobs[summary.key].state not in (State.QUOTA_RESERVED, State.PREEMPTION_GATED):
            return True
        elif self._is_blocked(summary):
            self.dirty.add_at(now + _RETRY_SECONDS / 5, name)
        else:
            self._runs.admit_local(summary, local.group.members if local.group else None)
            self._post_event(local, "Admitted", "It has quota on this cluster", now)
        return False

    def _read(self, name: str, local: _Local, config: WorkerConfig, now: float) -> JobSummary | None:
        has_run = local.group is not None and local.group.queued_as.attempt < local.attempt
        if has_run and local.group is not None and self._keeps_its_group(local, config, now):
            return local.group.rest(local.attempt)
        kind, local.group = config.registry.kinds.get(name.split("/")[1]), None
        items = cluster_native.queueable(kind, local.items) if kind else []
        items = cluster_groups.first_pods(items) if kind and kind.is_group else items
        if kind is None or not items or set(cluster_native.uids_of(items)) & set(local.finished):
            return None
        # Another controller runs such a job. Admitting it would preempt others again and again, for nothing.
        if cluster_native.is_delegated(kind, items[0]):
            raise InvalidError("", cluster_native.MANAGED_ELSEWHERE)
        job = cluster_native.read_direct(items, config.registry)
        created = local.summary.created if local.summary else now
        summary = _summary(job, items, local.attempt, config, created, strict=True)
        if decline_reason := config.decline_reason(summary):
            raise InvalidError("", f"this cluster cannot run it: {decline_reason}")
        if kind.is_group and (members := cluster_groups.members_of(job, items)):
            local.group = LocalGroup(summary, members)
            self._keeps_its_group(local, config, now)
        return summary

    def _resume(self, name: str, local: _Local, config: WorkerConfig, now: float) -> bool:
        """After a restart, restores a run from the admission in its objects. False if there is none."""
        items = [item for item in local.items if ADMISSION in annotations_of(item)]
        latest = max(map(key_of, items), key=attempt_number_of, default="")
        items = [item for item in items if key_of(item) == latest]  # A pod may have ended in an earlier one.
        kind = config.registry.kinds.get(name.split("/")[1])
        if not items or kind is None or all(cluster_native.is_finished(kind, item) for item in items):
            return False
        uid, _, attempt = key_of(items[0]).partition(".")
        try:
            admission = msgspec.json.decode(annotations_of(items[0])[ADMISSION], type=Admission)
            _check_admission(admission)
            number, members = int(attempt), int(labels_of(items[0]).get(MEMBERS_LABEL, 1))
            # A group may have lost the pod whose UID it took.
            is_its_own = kind.is_group or uid == items[0]["metadata"]["uid"]
            key = run_key(uid, number)
            if not (is_its_own and 0 < number < 2**31 and key == key_of(items[0])) or key in self._names:
                raise ValueError("its labels name another job's run")
            local.attempt = number
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"metadata.annotations[{ADMISSION}]", f"is damaged: {error}") from None
        if len(items) < members and not any(PHASE in annotations_of(item) for item in items):
            local.attempt += 1  # The agent restarted before it had labelled all of the group's pods.
            return False
        local.summary = replace(_resumed(items, admission, config, now), uid=uid, attempt=local.attempt)
        self._names[local.summary.key] = name
        if kind.is_group and (group := LocalGroup.resumed(local.summary, items, config.registry)):
            local.group, local.summary = group, group.queued_as
            self.dirty.add(name)
        self._runs.resume_local(local.summary, admission, local.group.members if local.group else None)
        return True

    def _explain(self, name: str, local: _Local, explainer: Explainer, now: float) -> None:
        assert local.summary is not None
        if wait := explainer.explain(self._engine.jobs[local.summary.key]):
            self._post_event(local, "Pending", _for_owner(wait.why, name), now)
        self.dirty.add_at(now - now % _EXPLAIN_SECONDS + _EXPLAIN_SECONDS, name)

    def _post_event(self, local: _Local, reason: str, message: str, now: float) -> None:
        occasion = f"{local.attempt}.{int(now // _REPEAT_SECONDS)}"
        if local.items and local.last_event != (message, occasion):
            local.last_event = (message, occasion)
            self._effects.append(PostEvent(local.items[0], reason, message, occasion))


def _for_owner(reason: Reason, name: str) -> str:
    return sentence(reason, frozenset([name.partition("/")[0]]))


def _check_admission(admission: Admission) -> None:
    """The annotation is not trusted, since anybody could have written it while no webhook was registered."""
    names = {each.name for each in admission.pod_sets}
    if not 0 < len(names) == len(admission.pod_sets) <= MAX_POD_SETS:
        raise ValueError("it does not name the job's pod sets")
    if not (0 <= admission.order <= LARGEST and 0 <= admission.at <= LARGEST):
        raise ValueError("its time or its order is out of range")
    for each in admission.pod_sets:
        amounts = (each.count, *each.usage.values(), *each.nodes.values())
        if each.usage.keys() != each.flavors.keys() or not all(0 <= n <= LARGEST for n in amounts):
            raise ValueError("its amounts are out of range, or do not match its flavors")


def _is_resized(summary: JobSummary, items: list[Manifest], config: WorkerConfig) -> bool:
    """Catches `kubectl scale`, which the agent's webhook does not see.

    Bare pods are left out: they cannot be scaled, and a group may shrink as its pods end.
    """
    kind, source = config.registry.kinds.get(summary.kind), summary.source
    if (
        kind is None
        or kind.stop_mode == "delete"
        or not (source and source.size and cluster_native.uids_of(items) == source.uids)
    ):
        return False
    try:
        job = cluster_native.read_direct(items, config.registry.without_devices())
        return cluster_native.size_of(job) != source.size
    except InvalidError:
        return False


def _resumed(items: list[Manifest], admission: Admission, config: WorkerConfig, now: float) -> JobSummary:
    """The job keeps its quota, even if it has lost a pod or its runtime, or can no longer be read."""
    pod_sets = admission.as_pod_sets()
    with suppress(InvalidError):
        unbound = [without(item, ("spec", "nodeName")) for item in items]
        job = cluster_native.read_direct(unbound, config.registry)
        summary = _summary(job, unbound, 0, config, now, strict=False)
        is_alike = [each.name for each in summary.pod_sets] == [each.name for each in pod_sets]
        return summary if is_alike else replace(summary, pod_sets=pod_sets)
    namespace, kind, name = cluster_native.name_of(items[0]).split("/")
    queue, source = labels_of(items[0])[meta.QUEUE_LABEL], SourceObjects(cluster_native.uids_of(items), "")
    return JobSummary(
        uid="",
        attempt=0,
        kind=kind,
        namespace=namespace,
        name=name,
        local_queue=queue,
        cluster_queue="",
        created=cluster_native.created_at(items, now),
        pod_sets=pod_sets,
        source=source,
        node_failure_retries=0,
    )


def _summary(
    job: Submission, items: list[Manifest], attempt: int, config: WorkerConfig, now: float, *, strict: bool
) -> JobSummary:
    """`strict` is false for a job that runs already, whose queue or priority class may have gone since."""
    labels, uids = job.metadata.labels, cluster_native.uids_of(items)
    priority = config.catalog.priority(labels.get(meta.PRIORITY_LABEL, ""), job.footprint.priority_class)
    if strict and job.missing_members:
        raise InvalidError("", f"it waits for {job.missing_members} more of its pods")
    if strict and (gates := gates_of_objects(items)):
        raise InvalidError("", why_gated(gates))
    if strict and config.has_quota and not isinstance(priority, int):
        raise InvalidError("", priority.message)
    return JobSummary(
        uid=uids[0],
        attempt=attempt,
        kind=job.kind,
        namespace=job.metadata.namespace,
        name=job.metadata.name,
        local_queue=local_queue_of(job, config.catalog) if strict else labels[meta.QUEUE_LABEL],
        cluster_queue="",
        created=cluster_native.created_at(items, now),
        pod_sets=cluster_native.pods_left(job, items[0]) if strict else job.pod_sets,
        priority=priority if isinstance(priority, int) else 0,
        container_sizes=job.footprint.container_sizes,
        rule_flags=job.rule_flags,
        source=SourceObjects(uids, cluster_native.size_of(job)),
        node_failure_retries=0,  # Only the manager counts them.
    )
