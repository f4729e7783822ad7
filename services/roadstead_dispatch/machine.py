"""Takes each reservation through its attempt: offer, grant, perhaps revoke, close."""

from collections.abc import Callable

from msgspec.structs import replace

from roadstead.api.settings import WaitForPodsReady
from roadstead.errors import RoadsteadError
from roadstead.protocol.machine import Agenda, Effect, Machine, Write
from roadstead.protocol.messages import ClusterView, Heartbeat, Question, RoundView
from roadstead.protocol.records import (
    Attempt,
    Claim,
    Decision,
    Grant,
    LedgerEntry,
    ObjectRecord,
    Part,
    Record,
    Report,
    Reservation,
    Workload,
    uid_of,
)
from roadstead.protocol.streams import ATTEMPTS, GRANTS, cluster_of, parse_run_subject, run_subject
from roadstead.protocol.views import LedgerView, ObjectView, WorkloadView
from roadstead_dispatch import attempts
from roadstead_dispatch.manifests import Manifests
from roadstead_dispatch.placing import Placer


class DispatchMachine(Machine):
    def __init__(self, secret: Callable[[], str], traceparent: str = "") -> None:
        """`secret` gives unguessable text that is safe in a subject."""
        self._objects = ObjectView()
        self._workloads = WorkloadView()
        self._ledger = LedgerView()
        self._attempts: dict[str, tuple[Attempt, int]] = {}
        self._reports: dict[tuple[str, str], Report] = {}
        self._grants: dict[str, str] = {}
        """The state that this leader has written for each workload's present grant."""
        self._writing: set[str] = set()
        self._manifests = Manifests()
        self._agenda = Agenda()
        self._placer = Placer(self._objects, self._manifests, self._agenda, secret, traceparent)
        self._effects: list[Effect] = []

    def on_record(self, subject: str, seq: int, record: Record) -> None:
        if isinstance(record, Report):
            self._on_report(*parse_run_subject(subject), record)
        elif isinstance(record, Claim):
            if (uid := self._placer.rounds.on_claim(subject, record.token)) is not None:
                self._agenda.add(uid)
        elif isinstance(record, Workload):
            self._manifests.offer(record, likely_needed=record.uid not in self._attempts)
            self._agenda.add_all((*self._workloads.apply(seq, record), record.uid))
        elif isinstance(record, LedgerEntry):
            self._agenda.add_all(self._ledger.apply(record))
        elif isinstance(record, Attempt):
            self._attempts[record.uid] = (record, seq)
            self._agenda.add(record.uid)
        elif isinstance(record, ObjectRecord):
            self._objects.apply(seq, record)
        else:
            self._placer.index.apply(subject, record)

    def _on_report(self, cluster: str, key: str, report: Report) -> None:
        uid = uid_of(key)
        attempt = self._attempt(uid)
        # A report follows a grant, which follows the attempt record, and only dispatch writes those.
        if attempt and attempt.ending is None and (attempt.cluster, attempt.key) == (cluster, key):
            self._reports[cluster, key] = report
            self._agenda.add(uid)

    def on_message(self, subject: str, message: Part) -> None:
        if isinstance(message, Heartbeat):
            self._placer.on_heartbeat(cluster_of(subject), message)

    def on_stored(self, write: Write, seq: int) -> None:
        record = write.record
        if isinstance(record, Attempt):
            self._attempts[record.uid] = (record, seq)
            self._written(record.uid)
        elif isinstance(record, Grant):
            uid = uid_of(parse_run_subject(write.subject)[1])
            self._grants[uid] = record.state
            self._written(uid)
        else:
            self._placer.decisions.on_stored(write.subject)

    def on_conflict(self, write: Write, seq: int, current: Record | None) -> None:
        if write.stream is ATTEMPTS:
            raise RoadsteadError("another dispatch service is writing attempts")
        self.on_stored(write, seq)  # An earlier leader wrote this grant.

    def _written(self, uid: str) -> None:
        self._writing.discard(uid)
        self._agenda.add(uid)

    def on_reconnect(self) -> None:
        self._placer.on_reconnect()

    def step(self, now: float) -> list[Effect]:
        self._effects += self._placer.survey(now)
        for uid in self._agenda.take(now):
            if uid not in self._writing:
                self._reconcile(uid, now)
        effects, self._effects = self._effects, []
        return effects + self._manifests.flush() + self._placer.connections.flush()

    def _attempt(self, uid: str) -> Attempt | None:
        return self._attempts[uid][0] if uid in self._attempts else None

    def _reconcile(self, uid: str, now: float) -> None:
        held, last = self._ledger.reservations.get(uid), self._attempt(uid)
        if last is not None and last.ending is None:
            self._mind_open(last, held if held and held.attempt == last.number else None, now)
        elif held is not None and (last is None or held.attempt > last.number):
            self._place(held, last, now)
        elif uid not in self._workloads.live:
            self._manifests.forget(uid)
            if last is not None and last.result and self._workloads.is_deleted(uid, last.workload):
                self._discard(last)

    def _place(self, held: Reservation, last: Attempt | None, now: float) -> None:
        workload, outcome = self._workloads.live.get(held.uid), None
        if (
            held.eviction is not None or workload is None
        ):  # Its record is yet to come, or else its eviction is.
            self._placer.drop(held.uid)
        else:
            outcome = self._placer.place(workload, held, last, now)
        if isinstance(outcome, str):
            self._write_attempt(attempts.begin(held, last, outcome, now))
        elif eviction := held.eviction or outcome:
            self._write_attempt(attempts.end_evicted(attempts.begin(held, last, "", now), eviction, now))

    def _mind_open(self, attempt: Attempt, held: Reservation | None, now: float) -> None:
        uid, key = attempt.uid, (attempt.cluster, attempt.key)
        self._placer.rounds.close(uid, attempt.cluster)
        report, eviction = self._reports.get(key), held.eviction if held else None
        if report is not None and report.outcome is not None:
            del self._reports[key]
            self._grants.pop(uid, None)
            self._manifests.forget(uid)
            settings = self._objects.catalog.settings.wait_for_pods_ready or WaitForPodsReady()
            self._write_attempt(
                attempts.end_reported(attempt, report, eviction, settings.requeuing_strategy, now)
            )
        elif eviction is not None:
            if self._grants.get(uid) != "revoked":
                self._write_grant(attempt, Grant("revoked", traceparent=attempt.traceparent), None)
        elif report is None:
            if held is not None and uid not in self._grants:
                self._grant(attempt, held)
        elif report.needed != attempt.needed:
            self._write_attempt(replace(attempt, needed=report.needed))

    def _grant(self, attempt: Attempt, held: Reservation) -> None:
        if (workload := self._workloads.live.get(attempt.uid)) is None:
            return
        if (terms := self._manifests.terms(workload, held)) is None:
            return
        self._manifests.forget(attempt.uid)
        grant = replace(terms, job=self._placer.posting(workload, held))
        self._write_grant(attempt, grant, 0)  # Only where there is none, so it can never undo a revocation.

    def _discard(self, attempt: Attempt) -> None:
        if self._grants.pop(attempt.uid, None) == "discarded":
            self._write_attempt(replace(attempt, discarded=True))
        elif not attempt.discarded:
            self._write_grant(attempt, Grant("discarded", traceparent=attempt.traceparent), None)

    def _write_attempt(self, attempt: Attempt) -> None:
        self._writing.add(attempt.uid)
        seq = self._attempts[attempt.uid][1] if attempt.uid in self._attempts else 0
        self._effects.append(Write(ATTEMPTS, ATTEMPTS.subject(attempt.uid), attempt, seq))

    def _write_grant(self, attempt: Attempt, grant: Grant, expect: int | None) -> None:
        self._writing.add(attempt.uid)
        self._effects.append(Write(GRANTS, run_subject(GRANTS, attempt.cluster, attempt.key), grant, expect))

    def describe_rounds(self, question: Question, now: float) -> dict[str, RoundView]:
        views = {}
        for workload in filter(None, map(self._workloads.live.get, question.about)):
            held, last = self._ledger.reservations.get(workload.uid), self._attempt(workload.uid)
            if view := self._placer.describe(workload, held, last, now, detailed=question.detailed):
                views[workload.uid] = view
        return views

    def describe_clusters(self, question: Question, now: float) -> dict[str, ClusterView]:
        return {name: ClusterView(each.connected) for name, each in self._placer.connections.clusters.items()}

    def describe_placements(self, question: Question, now: float) -> dict[str, Decision]:
        decisions = self._placer.index.decisions
        return {key: replace(decisions[key], passed_over={}) for key in question.about if key in decisions}
