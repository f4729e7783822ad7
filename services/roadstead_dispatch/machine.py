"""Takes each reservation through its attempt: offer, grant, perhaps revoke, close."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from roadstead.errors import RoadsteadError
from roadstead.protocol.machine import Agenda, Effect, Machine, Write
from roadstead.protocol.messages import ClusterView, Heartbeat, Question, RoundView
from roadstead.protocol.records import (
    Attempt,
    Claim,
    ClusterRecord,
    Grant,
    LedgerEntry,
    ObjectRecord,
    Part,
    Record,
    Report,
    Reservation,
    Workload,
    run_key,
)
from roadstead.protocol.streams import ATTEMPTS, GRANTS, cluster_of, parse_run_subject, run_subject
from roadstead.protocol.views import LedgerView, ObjectView, WorkloadView
from roadstead_dispatch import attempts
from roadstead_dispatch.fleet import Fleet
from roadstead_dispatch.manifests import Manifests
from roadstead_dispatch.nomination import Nomination, nominate
from roadstead_dispatch.rounds import Rounds, posting


class DispatchMachine(Machine):
    def __init__(self, secret: Callable[[], str]) -> None:
        """`secret` gives unguessable text that is safe in a subject."""
        self._objects = ObjectView()
        self._workloads = WorkloadView()
        self._ledger = LedgerView()
        self._attempts: dict[str, tuple[Attempt, int]] = {}
        self._reports: dict[tuple[str, str], Report] = {}
        self._grants: dict[str, str] = {}
        """The state that this leader has written for each workload's present grant."""
        self._writing: set[str] = set()
        self._fleet = Fleet(secret())
        self._rounds = Rounds(self._fleet, secret)
        self._unplaced: set[str] = set()
        self._manifests = Manifests()
        self._agenda = Agenda()
        self._effects: list[Effect] = []

    def on_record(self, subject: str, seq: int, record: Record) -> None:
        if isinstance(record, Report):
            self._on_report(*parse_run_subject(subject), record)
        elif isinstance(record, Claim):
            if (uid := self._rounds.on_claim(subject, record.token)) is not None:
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
            self._agenda.add_all(self._unplaced)
        elif isinstance(record, ClusterRecord):
            self._fleet.cluster(cluster_of(subject)).record = record
            self._agenda.add_all(self._unplaced)

    def _on_report(self, cluster: str, key: str, report: Report) -> None:
        uid = key.partition(".")[0]
        attempt = self._attempt(uid)
        # A report follows a grant, which follows the attempt record, and only dispatch writes those.
        if attempt and attempt.ending is None and (attempt.cluster, _key(attempt)) == (cluster, key):
            self._reports[cluster, key] = report
            self._agenda.add(uid)

    def on_message(self, subject: str, message: Part) -> None:
        if isinstance(message, Heartbeat):
            self._fleet.on_heartbeat(cluster_of(subject), message)

    def on_stored(self, write: Write, seq: int) -> None:
        record = write.record
        if isinstance(record, Attempt):
            self._attempts[record.uid] = (record, seq)
            self._written(record.uid)
        elif isinstance(record, Grant):
            uid = parse_run_subject(write.subject)[1].partition(".")[0]
            self._grants[uid] = record.state
            self._written(uid)

    def on_conflict(self, write: Write, seq: int, current: Record | None) -> None:
        if write.stream is ATTEMPTS:
            raise RoadsteadError("another dispatch service is writing attempts")
        self.on_stored(write, seq)  # An earlier leader wrote this grant.

    def _written(self, uid: str) -> None:
        self._writing.discard(uid)
        self._agenda.add(uid)

    def on_reconnect(self) -> None:
        """Claims expire, so one that was made during a long outage may never be read."""
        self._fleet.on_reconnect()
        for uid in self._unplaced:
            self._rounds.close(uid)
        self._agenda.add_all(self._unplaced)

    def step(self, now: float) -> list[Effect]:
        changed, restarted = self._fleet.listen(now)
        if changed:
            self._agenda.add_all(self._unplaced)
        for cluster in restarted:
            self._rounds.resend(cluster)
        for uid in self._agenda.take(now):
            if uid not in self._writing:
                self._reconcile(uid, now)
        effects, self._effects = self._effects, []
        return effects + self._fleet.flush()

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
        uid = held.uid
        if held.eviction is not None:
            self._unplaced.discard(uid)
            self._rounds.close(uid)
            self._write_attempt(attempts.end_evicted(attempts.begin(held, last, "", now), held.eviction, now))
            return
        self._unplaced.add(uid)
        if (workload := self._workloads.live.get(uid)) is None:
            self._rounds.close(uid)  # Its record is yet to come, or else its eviction is.
            return
        nomination = self._nominate(workload, held, now)
        if nomination.review_at < math.inf:
            self._agenda.add_at(nomination.review_at, uid)
        current = self._rounds.open.get(uid)
        if current is not None and current.claimed_with is not None:
            if (winner := current.winner) in nomination.clusters:
                self._unplaced.discard(uid)
                self._write_attempt(attempts.begin(held, last, winner, now))
                return
            self._rounds.close(uid)  # The claimant has gone silent, or may no longer take the job.
        if nomination.clusters or uid in self._rounds.open:
            self._rounds.offer(posting(workload, held), nomination.clusters)

    def _nominate(self, workload: Workload, held: Reservation, now: float) -> Nomination:
        if self._objects.seq < workload.config_seq:
            return Nomination(obstacle="dispatch is catching up on the configuration")
        last = self._attempt(held.uid)
        return nominate(workload, held, last, self._objects.catalog, self._fleet.clusters, now)

    def _mind_open(self, attempt: Attempt, held: Reservation | None, now: float) -> None:
        uid, key = attempt.uid, (attempt.cluster, _key(attempt))
        self._rounds.close(uid, attempt.cluster)
        report, eviction = self._reports.get(key), held.eviction if held else None
        if report is not None and report.outcome is not None:
            del self._reports[key]
            self._grants.pop(uid, None)
            self._manifests.forget(uid)
            self._write_attempt(attempts.end_reported(attempt, report, eviction, now))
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
        if (manifest := self._manifests.take(attempt.uid)) is None:
            self._effects += self._manifests.fetch(workload)
            return
        placements = tuple(pod_set.placement for pod_set in held.admission.pod_sets)
        job = posting(workload, held)
        grant = Grant("granted", job, workload.labels, placements, manifest, traceparent=attempt.traceparent)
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
        self._effects.append(
            Write(GRANTS, run_subject(GRANTS, attempt.cluster, _key(attempt)), grant, expect)
        )

    def describe_rounds(self, question: Question, now: float) -> dict[str, RoundView]:
        views = {}
        for uid in self._unplaced.intersection(question.about):
            held, workload = self._ledger.reservations.get(uid), self._workloads.live.get(uid)
            if held is not None and workload is not None:
                views[uid] = self._nominate(workload, held, now).view()
        return views

    def describe_clusters(self, question: Question, now: float) -> dict[str, ClusterView]:
        return {
            name: ClusterView(each.connected, each.heard_at, each.heartbeat.running if each.heartbeat else 0)
            for name, each in self._fleet.clusters.items()
        }


def _key(attempt: Attempt) -> str:
    return run_key(attempt.uid, attempt.number)
