"""The agent's state machine. It joins the offers, the runs and the local jobs around one admission engine."""

import logging
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from roadstead.admission.engine import Engine
from roadstead.admission.explain import Explainer
from roadstead.admission.reasons import Detail, Joined, Reason, shortened
from roadstead.admission.topology.nodes import NodeSnapshot
from roadstead.admission.types import Admission
from roadstead.admission.workload import Decision, Evicted, Proposed, Reprioritized, State, WorkloadError
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import RoadsteadError
from roadstead.faults import describe, setting_aside
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.members import Members
from roadstead.protocol.machine import Effect, Input, Machine, Write
from roadstead.protocol.messages import OfferBatch, Query, offers_subject
from roadstead.protocol.nodes import PROVISIONING
from roadstead.protocol.records import ClusterRecord, Grant, JobSummary, LocalUsage, Message, Record, Report
from roadstead.protocol.streams import (
    CLAIMS,
    CLUSTERS,
    GRANTS,
    REPORTS,
    name_token,
    parse_run_subject,
    run_subject,
)
from roadstead_agent.core import events
from roadstead_agent.core.admitter import Admitter, EngineAdmitter
from roadstead_agent.core.claims import OfferClaimer
from roadstead_agent.core.creation import Creation
from roadstead_agent.core.kueue_admitter import KueueAdmitter
from roadstead_agent.core.local_jobs import LocalJobs
from roadstead_agent.core.manifests import ManifestBuilder
from roadstead_agent.core.message_limits import LONGEST_MESSAGE, those_that_fit
from roadstead_agent.core.node_fit import NodeFit
from roadstead_agent.core.node_tracker import NodeTracker
from roadstead_agent.core.offer_feed import OfferFeed
from roadstead_agent.core.queue_statuses import QueueStatuses
from roadstead_agent.core.reports import reduced_counts
from roadstead_agent.core.run_state import Run, is_past_creation
from roadstead_agent.core.runs import Runs, drop_from_engine

log = logging.getLogger(__name__)

_MOST_KINDS_BYTES = 32 * 2**10


class RunSummary(NamedTuple):
    """What a shell may know of a live run, for its log, its metrics and `roadstead doctor`."""

    workload: str
    traceparent: str
    report: Report | None
    call_error: str
    """Why its last call to the executor failed, if it did."""


def _admitter_for(record: ClusterRecord, engine: Engine) -> Admitter:
    own = EngineAdmitter(engine)
    return KueueAdmitter(own) if record.asks_kueue else own


class AgentMachine(Machine):
    """Makes all the decisions of one cluster's agent.

    What comes from the bus goes in through `Machine`'s methods, and everything else through `on_event`.
    `step` returns the effects. The methods after `step` only read.
    """

    def __init__(
        self,
        cluster: str,
        record: ClusterRecord,
        config: WorkerConfig,
        secret: Callable[[], str],
        *,
        quota_from_nodes: bool = False,
    ) -> None:
        """`record` is what the agent says of itself to the manager. `secret` makes unguessable names."""
        # Reports are replayed first, so that a grant that has been answered is never taken for a new one.
        self.inputs = (
            Input(REPORTS, "stored", run_subject(REPORTS, cluster, ">")),
            Input(GRANTS, "all", run_subject(GRANTS, cluster, ">")),
        )
        self.listens = ((offers_subject(cluster), OfferBatch),)
        self.spans = []
        self._engine = engine = Engine(proposes=True, on_worker=True)
        self._admitter = _admitter_for(record, engine)
        self._manifests = ManifestBuilder(cluster, record.on_hub, self._admitter)
        self._fit = NodeFit(engine.jobs)
        self._nodes = NodeTracker(quota_follows=quota_from_nodes)
        may_provision = record.executor == "kubernetes" and not record.asks_kueue
        creation = Creation(self._manifests, self._fit, may_provision=may_provision)
        self._runs = Runs(cluster, engine, self._admitter, creation, self.spans)
        self._claimer = OfferClaimer(engine, self._admitter, self._runs, self._fit, self.spans)
        self._local = LocalJobs(engine, self._runs, self._is_blocked)
        self._queues = QueueStatuses(engine)
        self._feed = OfferFeed(cluster, secret)
        self._given_config = self._config = config
        """The second has any quota that follows the nodes."""
        self._applied_config: WorkerConfig | None = None
        self._unapplied_nodes: NodeSnapshot | None = None
        self._subject = CLUSTERS.subject(name_token(cluster))
        self._record = replace(record, follows_members=True)
        self._announced: ClusterRecord | None = None
        self._announcing = False
        self._has_stepped = False
        self._journal: events.JournalRead | None = None
        self._unreported: dict[str, int] = {}
        """Until the first step, the sequence of each grant that has no report."""
        self.grants_seq = 0
        self.on_journal: Callable[[str, str, Report], None] = lambda key, workload, report: None
        """Is given each run's key, its job's key, and its first and its final report once they are stored."""

    def on_event(self, event: events.AgentEvent) -> None:
        """Like the other `on_` methods, it only takes note. What follows comes out of the next `step`."""
        match event:
            case events.CallReturned():
                self._runs.on_call_returned(event.call, event.result)
            case events.RunObserved():
                self._runs.on_observation(event.key, event.observation)
            case events.UnreadyCauseChanged():
                self._runs.on_unready_cause(event.key, event.cause)
            case events.RunNodesChanged():
                self._runs.on_nodes(event.key, event.nodes)
            case events.RequestChanged():
                self._runs.on_request(event.key, event.status)
            case events.CallFailed():
                self._runs.on_call_failed(event.call, event.error, event.at)
            case events.ObjectExpected():
                self._runs.expected.add(event.key)
            case events.ObjectFound():
                self._runs.on_found(event.key)
            case _:
                self._on_cluster_event(event)

    def _on_cluster_event(self, event: events.ClusterEvent) -> None:
        match event:
            case events.ReferencesChecked():
                self._claimer.references.on_checked(event.check, event.problem, event.at)
            case events.AdmitterAnswered():
                self._admitter.on_status(event.key, event.status)
                self._claimer.dirty.add(event.key)
            case events.LocalObjectsChanged():
                self._local.on_objects(event.name, event.items)
            case events.ConfigChanged():
                self._given_config = event.config
            case events.NodesChanged():
                self._unapplied_nodes = event.snapshot
                self._fit.on_snapshot(event.snapshot)
                self._claimer.on_nodes_changed()
            case events.JournalRead():
                self._journal = event
            case _:
                assert_never(event)

    def on_record(self, subject: str, seq: int, record: Record) -> None:
        key = parse_run_subject(subject)[1]
        if isinstance(record, Grant):
            self._claimer.on_grant(key, is_won=record.state == "granted")
            self._runs.on_grant(key, record)
            self.grants_seq = max(self.grants_seq, seq)
            run = None if self._has_stepped else self._runs.live.get(key)
            if run is not None and not run.reports.is_past_creation:
                self._unreported[key] = seq
        elif isinstance(record, Report):
            self._runs.on_report(key, seq, record)

    def on_message(self, subject: str, message: Message) -> None:
        if not isinstance(message, OfferBatch) or not self._feed.accepts(message):
            return
        if message.serial == 0:
            self._claimer.on_feed_restart()
        for key in message.withdrawn:
            self._claimer.withdraw(key)
        for offer in message.offers:
            if not self._runs.knows(offer.job.key):
                self._claimer.on_offer(offer)

    def on_stored(self, write: Write, seq: int) -> None:
        if write.stream is CLAIMS:
            self._claimer.on_claim(write.subject, won=True)
        elif isinstance(write.record, Report):
            run = self._runs.live.get(key := parse_run_subject(write.subject)[1])
            if run is not None and (write.record.outcome or not run.reports.is_past_creation):
                self._add_to_journal(run, write.record)
            self._runs.on_report(key, seq, write.record)
        else:
            self._announcing = False

    def _add_to_journal(self, run: Run, report: Report) -> None:
        workload = run.job.workload if run.job else report.recovered.workload if report.recovered else ""
        if is_past_creation(report):
            self.on_journal(run.key, workload, report)

    def journal_running(self) -> None:
        """Passes every unfinished run to `on_journal` again, since the journal drops its oldest entries."""
        for run in self._runs.live.values():
            if not run.is_local and run.reports.stored and run.reports.stored.outcome is None:
                self._add_to_journal(run, run.reports.stored)

    def may_have_lost_reports(self, handled_seq: int) -> bool:
        """Whether a grant has no report, although an earlier leader had read as far as that.

        After a restore or a repair that is not known, and `handled_seq` is 0.
        """
        return any(seq <= handled_seq or not handled_seq for seq in self._unreported.values())

    @property
    def has_given_results(self) -> bool:
        return self._has_stepped and not self._runs.has_unstored_reports

    def on_conflict(self, write: Write, seq: int, current: Record | None) -> None:
        if write.stream is CLAIMS:
            self._claimer.on_claim(write.subject, won=False)
        elif current is not None:
            self.on_record(write.subject, seq, current)
        else:
            self._runs.on_report_missing(parse_run_subject(write.subject)[1], seq)

    def on_reconnect(self) -> None:
        self._feed.restart()

    def step(self, now: float) -> list[Effect]:
        self._config = self._nodes.follow(self._given_config, self._fit.snapshot, now)
        if self._applied_config is not self._config:
            self._apply_config()
        if self._unapplied_nodes is not None and self._config.catalog.every("Topology"):
            with setting_aside("read", "the latest snapshot of the nodes", expected=True):
                self._engine.set_nodes(self._unapplied_nodes)
            self._unapplied_nodes = None
        effects = self._reconcile_dirty(now)
        while self._schedule(now) or self._has_work():
            effects += self._reconcile_dirty(now)
        effects += self._claimer.references.take_effects(now)
        effects += self._admitter.take_effects()
        effects += self._announce()
        lack_nodes, declined = (
            self._claimer.take_lacking_nodes(),
            self._claimer.take_declined(self._config, now),
        )
        return effects + self._feed.heartbeat(
            now, declined, lack_nodes, self._nodes.summary, self._local_state
        )

    def _apply_config(self) -> None:
        config = self._applied_config = self._config
        self._engine.configure(config.catalog)
        offered = [offer.job for offer in self._claimer.offers.values()]
        running = [run.job for run in self._runs.live.values() if run.job is not None]
        for summary in (*offered, *running, *self._local.summaries()):
            job = self._engine.jobs.get(summary.key)
            if job is not None and job.fallback_queue != config.fallback_queue(summary):
                self._engine.update(job, fallback_queue=config.fallback_queue(summary))
        self._claimer.on_config_changed()
        self._local.review_all()
        self._runs.review_unadopted()
        kinds = self._record.kinds if config.kinds is None else config.kinds
        kinds = tuple(those_that_fit(kinds, _MOST_KINDS_BYTES))
        self._record = replace(self._record, config=config.record(), kinds=kinds)

    def _reconcile_dirty(self, now: float) -> list[Effect]:
        effects: list[Effect] = []
        with setting_aside("queue", "a job that was submitted straight to the cluster", expected=True):
            effects += self._local.step(self._config, now)
        if not self._has_stepped:  # After the local jobs have resumed, or their objects would seem orphans.
            if self._journal is not None:
                self._runs.recover(self._journal.entries, is_recovering=self._journal.is_recovering)
            self._has_stepped, self._journal, self._unreported = True, None, {}
            self._runs.finish_replay()
        for key in self._runs.dirty.take(now):
            effects += self._reconcile(self._runs, key, now)
        for key in self._claimer.dirty.take(now):
            if not self._runs.knows(key):
                effects += self._reconcile(self._claimer, key, now)
        return effects

    def _reconcile(self, part: Runs | OfferClaimer, key: str, now: float) -> list[Effect]:
        try:
            return part.reconcile(key, self._config, now)
        except Exception as error:
            self._set_aside(key, error)
            return []

    def _schedule(self, now: float) -> bool:
        """Runs one cycle of the engine. Returns whether that changed anything."""
        try:
            decisions = self._engine.schedule(now, self._claimer.spare_holds)
        except WorkloadError as error:
            self._engine.abandon_cycle()
            self._set_aside(error.uid, error.__cause__ or error)
            return True
        for decision in decisions:
            try:
                self._apply_decision(decision, now)
            except Exception as error:
                self._set_aside(decision.job.uid, error)
        return bool(decisions)

    def _has_work(self) -> bool:
        is_dirty = self._runs.dirty or self._claimer.dirty or self._local.dirty
        return bool(is_dirty or (self._engine.has_work and self._claimer.spare_holds > 0))

    def _apply_decision(self, decision: Decision, now: float) -> None:
        """The decision is about a run, a local job that waits, or an offer."""
        key = decision.job.uid
        if isinstance(decision, Reprioritized) or self._engine.jobs.get(key) is not decision.job:
            return
        if key in self._runs.live:
            if isinstance(decision, Evicted):
                self._runs.stop(key, decision.reason, decision.why)
            else:
                self._runs.dirty.add(key)
        elif self._local.on_decision(key):
            if isinstance(decision, Evicted):
                self._engine.release(decision.job, requeue_at=now)
        elif isinstance(decision, Evicted):
            self._claimer.requeue(key, now)
        else:
            offer = self._claimer.offers.get(key)
            is_partial = offer is not None and bool(reduced_counts(offer.job, decision.job.admission))
            self._claimer.hold(key, now, second_best=isinstance(decision, Proposed) or is_partial)

    def _set_aside(self, key: str, error: BaseException) -> None:
        why, unforeseen = describe(error), not isinstance(error, RoadsteadError)
        log.error("setting aside run %s: %s", key, why, exc_info=unforeseen)
        if key in self._runs.live:
            self._runs.set_aside(key, why)
        else:
            self._claimer.set_aside(key, why)
            drop_from_engine(self._engine, key)

    def _announce(self) -> list[Effect]:
        if self._announcing or self._announced == self._record:
            return []
        self._announcing, self._announced = True, self._record
        return [Write(CLUSTERS, self._subject, self._record, None)]

    def _is_blocked(self, job: JobSummary) -> bool:
        return self._config.readiness(job).one_at_a_time and not self._runs.all_ready()

    def _local_state(self) -> tuple[tuple[LocalUsage, ...], bool]:
        """What local jobs use, and whether the manager should send offers even though the cluster is full.

        A local job that waits takes any room as soon as it is free. The manager's jobs would then never see
        free room, so they must queue here too.
        """
        return ((), True) if self._local.any_wait_for_room() else (self._local.usage(), False)

    @property
    def config(self) -> WorkerConfig:
        return self._given_config

    @property
    def open_offers(self) -> int:
        return len(self._claimer.offers)

    @property
    def needs_fencing(self) -> bool:
        """Whether any live run has the policy Fence."""
        return any(run.job and run.job.fence_after for run in self._runs.live.values())

    def is_live(self, key: str) -> bool:
        """The run has been granted, and has not been cleaned up yet."""
        return key in self._runs.live

    def is_running(self, key: str) -> bool:
        """The run has been granted, and has no final report yet."""
        return self._runs.is_running(key)

    def job_of(self, key: str) -> JobSummary | None:
        run = self._runs.live.get(key)
        return run.job if run else None

    def report_of(self, key: str) -> Report | None:
        run = self._runs.live.get(key)
        return run.reports.latest if run else None

    def is_in_place(self, key: str) -> bool:
        return key in self._runs.live and self._manifests.is_in_place(self._runs.live[key])

    def members_of(self, key: str) -> Members | None:
        run = self._runs.live.get(key)
        return run.members if run else None

    def admission_of(self, key: str) -> Admission | None:
        job = self._engine.jobs.get(key)
        return job.admission if job and self.is_running(key) else None

    def charged_job(self, key: str) -> JobSummary | None:
        """A running job, with as many pods as it has quota for. None if it runs in place."""
        job, admission = self.job_of(key), self.admission_of(key)
        if job is None or admission is None or self.is_in_place(key):
            return None
        counts = {each.name: each.count for each in admission.pod_sets}
        pod_sets = (replace(each, count=counts.get(each.name, each.count)) for each in job.pod_sets)
        return replace(job, pod_sets=tuple(pod_sets))

    def preview(self, key: str) -> tuple[JobSummary, Manifest] | None:
        """An offer that an admitter outside the agent is asked about, and its job as it would be created."""
        offer = self._claimer.offers.get(key)
        if offer is None or offer.grant_preview is None or self._admitter.status(key) is None:
            return None
        return offer.job, self._manifests.preview(offer.job, offer.grant_preview, self._config)

    def summary_of(self, key: str) -> RunSummary:
        """Of a live run."""
        run = self._runs.live[key]
        workload = run.job.workload if run.job else ""
        return RunSummary(workload, run.traceparent, run.reports.latest, run.call.error)

    def queue_statuses(self, names: Iterable[str]) -> dict[str, Manifest]:
        """By `ClusterQueue/NAME` and `LocalQueue/NAMESPACE/NAME`. Unknown queues are left out."""
        return self._queues.statuses(names, self._runs.live) if self._has_stepped else {}

    def summaries(self) -> list[RunSummary]:
        return [self.summary_of(key) for key in self._runs.live]

    def explain(self, query: Query, now: float) -> dict[str, Detail | str]:
        """Why each of these runs has not started here."""
        explainer, reasons = Explainer(self._engine, now), []
        for key in query.about:
            with setting_aside("find", f"the reason why run {key} waits", expected=True):
                if reason := self._why(key, explainer):
                    reasons.append((key, Joined((shortened(reason, LONGEST_MESSAGE),))))
        return dict(those_that_fit(reasons))

    def _why(self, key: str, explainer: Explainer) -> Reason:
        offer, run, job = self._claimer.offers.get(key), self._runs.live.get(key), self._engine.jobs.get(key)
        if offer is not None and (refusal := self._claimer.refusal(offer.job, self._config)):
            return refusal
        if run is not None and run.call.error:
            return run.call.error
        if run is not None and (report := run.reports.latest) is not None and report.reason == PROVISIONING:
            return report.message
        if job is not None and (wait := explainer.explain(job)) is not None:
            return self._config.with_hints(wait.why) if wait.outlook == "Misconfigured" else wait.why
        if offer is not None and self._claimer.is_blocked(key, self._config):
            return "it has room, but starts one job at a time, and another's pods are not ready yet"
        if offer is not None and job is not None and job.state is State.QUOTA_RESERVED:
            return "it has room, and is claiming the job"
        return ""

    @property
    def engine(self) -> Engine:
        """For tests that check invariants. They only read it, and no shell uses it."""
        return self._engine

    @property
    def live_runs(self) -> Mapping[str, Run]:
        """For tests that check invariants. They only read it, and no shell uses it."""
        return MappingProxyType(self._runs.live)
