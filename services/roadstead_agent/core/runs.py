"""The life of granted attempts, from the grant to the final report and the clean-up after it."""

import math
from collections.abc import Iterator
from contextlib import suppress

from cachetools import LRUCache
from msgspec.structs import replace

from roadstead.admission.engine import Engine
from roadstead.admission.explain import Explainer
from roadstead.admission.reasons import Reason, joined
from roadstead.admission.types import Admission
from roadstead.admission.workload import State
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.members import Members
from roadstead.jobs.pod_set import NodePlacement
from roadstead.protocol.machine import DirtyKeys, Effect, Span, SpanName, Write
from roadstead.protocol.nodes import NO_NODE_RULES
from roadstead.protocol.records import (
    HANDED_BACK,
    PODS_READY_TIMEOUT,
    RESULTS,
    Grant,
    JobSummary,
    Outcome,
    Recovered,
    Report,
    uid_of,
)
from roadstead.protocol.streams import REPORTS, run_subject
from roadstead_agent.core import readiness
from roadstead_agent.core.admitter import Admitter
from roadstead_agent.core.creation import Creation
from roadstead_agent.core.effects import ExecutorCall
from roadstead_agent.core.journal import JournalEntry
from roadstead_agent.core.message_limits import bounded_report
from roadstead_agent.core.node_fit import keeping_off
from roadstead_agent.core.reports import next_report, with_nodes, with_operator_notice, with_unready_cause
from roadstead_agent.core.run_state import ACTIVE, ENDED, RETRY_SECONDS, Run, RunPhase, StopRequest
from roadstead_agent.executor import (
    ENLARGED,
    Adopted,
    CannotRunError,
    Observation,
    RequestStatus,
    RunNodes,
    UnreadyCause,
)

CREATE_TIMEOUT_SECONDS = 60.0
# Whatever made a job larger on the worker may do so at every start, so the job fails after this many.
MOST_ENLARGEMENTS = 3
_ENLARGED_JOBS_REMEMBERED = 10_000
# The least time between two updates of a pod group, each of which lists its pods.
_UPDATE_SECONDS = 0.25
_CANNOT_START = "CannotStart"
_STARTING = ACTIVE - {RunPhase.STOPPING}


class Runs:
    """All the runs of one cluster, by run key.

    The `on_` methods record what has happened and mark the run dirty. `reconcile` then works out the run's
    next report and its next call to the executor.
    """

    def __init__(
        self, cluster: str, engine: Engine, admitter: Admitter, creation: Creation, spans: list[Span]
    ) -> None:
        self.live: dict[str, Run] = {}
        """The runs that have work left, if only their clean-up."""
        self.dirty = DirtyKeys()
        self.expected: set[str] = set()
        """The runs of the local jobs that are being adopted."""
        self._cluster = cluster
        self._engine = engine
        self._admitter = admitter
        self._creation = creation
        self._spans = spans
        self._dormant: dict[str, RunPhase] = {}
        """Runs that have ended and have no work left. The phase is kept so that none is started again."""
        self._found: set[str] = set()
        """The runs that have an object in the cluster."""
        self._has_replayed = False
        self._may_create = True
        self._local_results: list[tuple[str, Report]] = []
        self._enlargements = LRUCache[str, int](_ENLARGED_JOBS_REMEMBERED)
        """By the workload's UID."""

    def knows(self, key: str) -> bool:
        return key in self.live or key in self._dormant

    def is_running(self, key: str) -> bool:
        run = self.live.get(key)
        return run is not None and run.phase in ACTIVE

    def all_ready(self) -> bool:
        reports = (run.reports.latest for run in self.live.values() if run.phase in ACTIVE)
        return all(report is not None and not report.unready_since for report in reports)

    def unready(self) -> Iterator[str]:
        """The runs that may have pods which are yet to be bound to a node."""
        for run in self.live.values():
            if run.phase in _STARTING and (run.reports.latest is None or run.reports.latest.unready_since):
                yield run.key

    def review_unadopted(self) -> None:
        self.dirty.add_all(key for key, run in self.live.items() if run.grant and run.grant.inherited)

    def _activate(self, key: str) -> Run:
        """The run, made live if it is not, and marked dirty."""
        self.dirty.add(key)
        if (run := self.live.get(key)) is None:
            run = self.live[key] = Run(key, self._dormant.pop(key, RunPhase.GRANTED))
        return run

    def on_grant(self, key: str, grant: Grant) -> None:
        phase = self.live[key].phase if key in self.live else self._dormant.get(key)
        if grant.state == "discarded" or (
            grant.abandoned and phase in (RunPhase.KEPT_UNTIL_ABANDONED, RunPhase.DISCARDED)
        ):
            self._discard(key)
        elif phase not in ENDED:
            run = self._activate(key)
            run.is_abandoned |= grant.abandoned
            run.traceparent = grant.traceparent
            if grant.state == "granted" and grant.job is not None:
                # A group's later grants count only the pods that it still needs.
                run.grant, run.job = grant, (run.members and run.job) or grant.job
                if grant.members is not None:
                    run.on_members(grant.members)
            elif grant.is_handed_back:
                self.stop(key, HANDED_BACK, "The job goes on under Kueue.")
            else:
                self.stop(key, "Revoked", "The manager took the job back.")

    def _discard(self, key: str) -> None:
        if key in self._found:
            self._activate(key).discard()
        elif key in self.live:
            self.live[key].discard()
        elif self._has_replayed:
            self._dormant.pop(key, None)
        else:  # Its object may yet be found.
            self._dormant[key] = RunPhase.DISCARDED

    def admit_local(self, job: JobSummary, members: Members | None) -> None:
        """A local job has quota, or its group has changed. No manager is involved, so the agent grants it."""
        placements = (NodePlacement(),) * len(job.pod_sets)
        self.on_grant(job.key, Grant("granted", job, placements=placements, members=members))
        self.live[job.key].is_local = True

    def resume_local(self, job: JobSummary, admission: Admission, members: Members | None) -> None:
        """A local job was admitted before the agent restarted."""
        assert job.source is not None
        self.expected.discard(job.key)
        self.admit_local(job, members)
        self.on_report(
            job.key, 0, Report("starting", admission.at, job.source.uids[0], job=job, admission=admission)
        )

    def take_local_results(self) -> list[tuple[str, Report]]:
        """The final reports of the local runs that have been cleaned up since this was last called."""
        results, self._local_results = self._local_results, []
        return results

    def on_report(self, key: str, seq: int, report: Report) -> None:
        """A stored report of this cluster's: replayed, acknowledged, or found when a write conflicted."""
        outcome = report.outcome
        if outcome is not None and key not in self.live and key not in self._found:
            ended = Run(key, self._dormant.get(key, RunPhase.GRANTED))
            ended.on_final_report_stored(outcome)
            self._dormant[key] = ended.phase
            return
        run = self._activate(key)
        if outcome is not None:
            run.on_final_report_stored(outcome)
        if report.object_uid:
            run.on_created(report.object_uid)
        run.reports.on_stored(report, seq)
        if report.members is not None:
            run.on_members(report.members)
        run.job, run.traceparent = run.job or report.job, run.traceparent or report.traceparent

    def on_report_missing(self, key: str, seq: int) -> None:
        """A write conflicted, and the stream has no report of the run that can be read."""
        self._activate(key).reports.on_stored(None, seq)

    def on_found(self, key: str) -> None:
        self._found.add(key)
        run = self.live.get(key)
        if key in self._dormant or (run is not None and run.phase in ENDED):
            self._activate(key)
        elif run is None and self._has_replayed and key not in self.expected:
            self._remove_orphan(key)

    def recover(self, entries: dict[str, JournalEntry], *, is_recovering: bool) -> None:
        """Reports again what the store has no report of. Call it before `finish_replay`.

        A store that is recovering is also given the runs that it has no grant of, and gets no new object.
        """
        self._may_create = not is_recovering
        for key, entry in entries.items():
            run, report, is_found = self.live.get(key), entry.report, key in self._found
            if run is not None:
                is_stored = run.reports.is_past_creation
                is_lost = run.phase in ACTIVE and (not is_stored or (report.outcome and not is_found))
            else:
                is_lost = (
                    is_recovering and key not in self._dormant and (is_found or report.outcome in RESULTS)
                )
            if is_lost:
                recovered = Recovered(entry.workload, is_found) if is_recovering else None
                self._report_again(self._activate(key), replace(report, recovered=recovered))

    def _report_again(self, run: Run, report: Report) -> None:
        run.reports.latest, run.job, run.members = (
            report,
            run.job or report.job,
            run.members or report.members,
        )
        if report.outcome is not None:
            run.move_to(RunPhase.REPORTING)
        else:
            run.on_created(report.object_uid)

    @property
    def has_unstored_reports(self) -> bool:
        return any(run.reports.unstored and run.phase not in ENDED for run in self.live.values())

    def finish_replay(self) -> None:
        """Call it once every stored grant and report has been read, and the local jobs are known."""
        self._has_replayed = True
        for key in self._found - self.live.keys() - self._dormant.keys() - self.expected:
            self._remove_orphan(key)
        self._dormant = {key: each for key, each in self._dormant.items() if each is not RunPhase.DISCARDED}

    def _remove_orphan(self, key: str) -> None:
        """The object has no grant and no report. Nobody waits for a report, so it is removed without one."""
        self.stop(key, "Disowned", "")
        self.live[key].is_local = self.live[key].is_abandoned = True

    def on_observation(self, key: str, observation: Observation) -> None:
        run = self.live.get(key)
        if run is None or (run.observation is not None and run.observation.outcome is not None):
            return
        if run.members is not None:
            run.members = run.members.with_endings(observation.endings)
            run.needs_update |= observation.needs_update
        if observation.interrupted:
            if observation.reason == ENLARGED and run.stop is None:
                self._count_enlargement(run, observation)
            self.stop(key, observation.reason, observation.message)
        elif observation.outcome is not None or run.object_uid:
            run.observation = observation
            self.dirty.add(key)

    def on_unready_cause(self, key: str, cause: UnreadyCause | None) -> None:
        run = self.live.get(key)
        if run is not None and run.phase in (RunPhase.CREATED, RunPhase.STARTED):
            run.unready_cause = cause
            if run.reports.latest is not None:
                run.reports.latest = with_nodes(with_unready_cause(run.reports.latest, cause), run.nodes)
                self.dirty.add(key)

    def on_nodes(self, key: str, nodes: RunNodes) -> None:
        """While the pods start, this waits for the next report, which saves a write for each of them."""
        if (run := self.live.get(key)) is not None and run.phase in ACTIVE:
            run.nodes, report = nodes, run.reports.latest
            if report is not None and report.object_uid and (report.reason or not report.unready_since):
                run.reports.latest = with_nodes(report, nodes)
                self.dirty.add(key)

    def on_request(self, key: str, status: RequestStatus) -> None:
        self._creation.provisioner.on_status(key, status)
        if key in self.live:
            self.dirty.add(key)

    def _count_enlargement(self, run: Run, observation: Observation) -> None:
        uid = uid_of(run.key)
        count = self._enlargements[uid] = self._enlargements.get(uid, 0) + 1
        if count >= MOST_ENLARGEMENTS:
            advice = f"That has happened {MOST_ENLARGEMENTS} times. Submit it at the size that it needs."
            message = joined(observation.message, advice, separator=" ")
            run.request_stop(StopRequest(ENLARGED, message, "failed"))

    def set_aside(self, key: str, why: str) -> None:
        """The agent's own code has raised an error for this run.

        The run is stopped, and first loses whatever data may have caused the error. After a second error it
        is taken out of the engine. After a third it is not tried again until something happens to it.
        """
        if (run := self.live.get(key)) is None:
            return
        run.faults += 1
        run.job = run.grant = None
        if run.observation is not None:
            run.observation = Observation(run.observation.outcome) if run.observation.outcome else None
        message = f"The agent cannot handle the job: {why}"
        outcome: Outcome = "failed" if run.reports.is_past_creation else "rejected"
        run.request_stop(StopRequest("AgentFault", message, outcome))
        if run.faults == 2:
            drop_from_engine(self._engine, key)
        if run.faults <= 2:
            self.dirty.add(key)

    def stop(self, key: str, reason: str, message: Reason) -> None:
        run = self._activate(key)
        run.request_stop(StopRequest(reason, message))
        run.call.retry_at = 0.0

    def on_call_returned(self, call: ExecutorCall, result: str | Adopted | Observation | None) -> None:
        run = self._activate(call.key)
        run.call.on_returned()
        if isinstance(result, Observation):
            self.on_observation(run.key, result)
        elif isinstance(result, Adopted):
            run.inherited = result.admission
            run.on_created(result.object_uid)
            self._found.add(run.key)
        elif isinstance(result, str):
            run.on_created(result)
            self._found.add(run.key)
        elif call.request is not None:
            self._creation.provisioner.on_asked(run.key, call.request.number)
            self._found.add(run.key)
        elif call.action in ("start", "update"):
            run.on_started()
            if run.unready_cause and run.unready_cause.reason == _CANNOT_START:
                self.on_unready_cause(run.key, None)
        elif call.action == "remove" or (call.action == "keep" and run.phase is not RunPhase.DISCARDED):
            # A run that was discarded during its `keep` call stays live, and is removed next.
            self._on_cleaned_up(run)

    def _on_cleaned_up(self, run: Run) -> None:
        del self.live[run.key]
        self._admitter.on_run_changed(run.key)
        self._creation.provisioner.forget(run.key)
        if run.is_local or run.phase is RunPhase.DISCARDED:  # No grant to run it can come any more.
            self._found.discard(run.key)
        else:
            self._dormant[run.key] = run.phase
        if run.is_local and run.reports.latest is not None and not run.is_abandoned:
            self._local_results.append((run.key, run.reports.latest))

    def on_call_failed(self, call: ExecutorCall, error: str, now: float) -> None:
        run = self._activate(call.key)
        run.call.on_failed(error, now)
        if call.action in ("start", "update"):
            run.needs_update |= call.action == "update"
            self.on_unready_cause(run.key, UnreadyCause(_CANNOT_START, error))
        elif call.action in ("provision", "create") and now - run.call.failing_since > CREATE_TIMEOUT_SECONDS:
            run.observation = Observation("rejected", "CannotCreate", error)

    def reconcile(self, key: str, config: WorkerConfig, now: float) -> list[Effect]:
        if (run := self.live.get(key)) is None:
            return []
        call, phase = None, run.phase
        if phase in ACTIVE:
            call = self._advance(run, config, now)
        elif phase in ENDED:
            self._release(key)
            call = ExecutorCall("remove" if phase is RunPhase.DISCARDED else "keep", key)
        effects = self._write_report(run)
        # Clean-up waits for a write in flight, whose answer would otherwise bring the run back to life.
        if call is not None and not run.call.in_flight and not (run.reports.in_flight and run.phase in ENDED):
            if now < run.call.retry_at:
                self.dirty.add_at(run.call.retry_at, key)
            else:
                run.call.in_flight = True
                effects.append(call)
                if call.action == "update":
                    run.needs_update, run.call.retry_at = False, now + _UPDATE_SECONDS
        return effects

    def _write_report(self, run: Run) -> list[Effect]:
        if (report := run.reports.unstored) is None:
            return []
        if run.is_local:
            self.on_report(run.key, 0, report)
        elif not run.reports.in_flight and run.phase not in ENDED:
            run.reports.in_flight = True
            return [Write(REPORTS, run_subject(REPORTS, self._cluster, run.key), report, run.reports.seq)]
        return []

    def _advance(self, run: Run, config: WorkerConfig, now: float) -> ExecutorCall | None:
        """Brings an active run's quota and report up to date, and returns the call that its phase needs."""
        stored = run.reports.stored
        run.since = run.since or (stored.admission.at if stored and stored.admission else now)
        held = (stored and stored.admission) or run.inherited
        if run.key not in self._engine.jobs and run.job and held:
            self._engine.restore(config.job_for(run.job), held)
        if run.phase is RunPhase.GRANTED and run.grant and run.grant.inherited and not run.observation:
            return self._creation.manifests.adopt_call(run, config) if self._may_create else None
        may_create = (
            run.phase is RunPhase.GRANTED
            and self._may_create
            and not (run.observation or run.call.in_flight)
            and self._make_room(run, config, now)
        )
        latest = run.reports.latest
        if run.observation is not None or (run.object_uid and not (latest and latest.object_uid)):
            self._update_report(run, config, now)
        if run.phase is RunPhase.STARTED:
            self._check_readiness(run, config, now)
        if run.phase is RunPhase.STOPPING:
            if (job := self._engine.jobs.get(run.key)) is not None and job.state is State.QUOTA_RESERVED:
                self._engine.evict(job)
            return ExecutorCall("release" if run.stop and run.stop.reason == HANDED_BACK else "stop", run.key)
        if run.phase is RunPhase.GRANTED and may_create and run.grant is not None:
            return self._create(run, config, now)
        # The UID is stored before the job may start, so that no restart can ever create it again.
        if run.phase is RunPhase.CREATED and run.reports.is_past_creation and not run.call.in_flight:
            return ExecutorCall("start", run.key, object_uid=run.object_uid)
        if run.needs_update and run.phase is RunPhase.STARTED and run.grant and not run.call.in_flight:
            admission = self._engine.jobs[run.key].admission
            assert admission is not None
            return self._creation.update_call(run, admission, config)
        return None

    def _make_room(self, run: Run, config: WorkerConfig, now: float) -> bool:
        """With a hold there is room already. Without one the job is admitted afresh, or rejected."""
        assert run.job is not None
        fit, rules = self._creation.fit, run.grant.node_rules if run.grant else NO_NODE_RULES
        refusal: Reason = config.decline_reason(run.job) or fit.refusal(run.job, rules)
        if (job := self._engine.jobs.get(run.key)) is None:
            job = config.job_for(keeping_off(run.job, fit.nodes_to_avoid(run.job, rules)))
            self._engine.submit(job, now)
        if (
            not refusal
            and not (job.state is State.AWAITING_VICTIMS and job.keeps_reservation)
            and not self._engine.force_admit(job, now)
        ):
            wait = Explainer(self._engine, now).explain(job)
            refusal = wait.why if wait else "its room was taken"
        if refusal:
            run.observation = Observation("rejected", "NoRoom", refusal)
        elif job.state is not State.QUOTA_RESERVED:
            self.dirty.add_at(now + RETRY_SECONDS, run.key)
        return job.state is State.QUOTA_RESERVED

    def _create(self, run: Run, config: WorkerConfig, now: float) -> ExecutorCall | None:
        admission = self._engine.jobs[run.key].admission
        assert admission is not None
        try:
            return self._creation.next_call(run, admission, config, self.dirty, now)
        except CannotRunError as error:
            self.on_observation(run.key, error.observation)
            return None

    def _update_report(self, run: Run, config: WorkerConfig, now: float) -> None:
        job, observation = self._engine.jobs.get(run.key), run.observation
        if job is not None and job.admission is not None and observation and observation.pods_still_needed:
            self._engine.shrink(job, observation.pods_still_needed)
        is_in_place = self._creation.manifests.is_in_place(run)
        report = next_report(run, job.admission if job else None, config, now, is_in_place=is_in_place)
        run.reports.latest, run.observation = report if run.is_local else bounded_report(report), None
        if report.outcome is not None:
            run.move_to(RunPhase.REPORTING)
            self._release(run.key)
            self._record_span(run, report)

    def _record_span(self, run: Run, report: Report) -> None:
        if (job := run.job) is not None:
            attributes: dict[str, str | float] = {
                "attempt": job.attempt,
                "outcome": report.state,
                "reason": report.reason,
            }
            self._spans.append(Span(SpanName.RUN, job.workload, job.traceparent, run.since, attributes))

    def _check_readiness(self, run: Run, config: WorkerConfig, now: float) -> None:
        report = run.reports.latest
        if report is None or run.job is None or not report.unready_since:
            return
        if report.reason == readiness.AWAITING_OPERATOR:
            report = run.reports.latest = with_operator_notice(report, run.job, config, now)
        limits = config.readiness(run.job)
        due = readiness.deadline(report, limits)
        if now >= due:
            run.request_stop(StopRequest(PODS_READY_TIMEOUT, readiness.timeout_message(report, limits)))
        elif report.reason == readiness.AWAITING_OPERATOR:
            self.dirty.add_at(min(due, report.unready_since + readiness.OPERATOR_TIMEOUT_SECONDS), run.key)
        elif due < math.inf:
            self.dirty.add_at(due, run.key)

    def _release(self, key: str) -> None:
        if (job := self._engine.jobs.get(key)) is not None:
            self._engine.release(job)


def drop_from_engine(engine: Engine, key: str) -> None:
    """Takes a job out after an error, which may have left it only half in the engine."""
    with suppress(Exception):
        engine.release(engine.jobs[key])
    engine.jobs.pop(key, None)
