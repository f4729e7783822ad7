"""Takes each reservation through its attempt: offer, grant, perhaps revoke, close."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from roadstead.api.catalog import Catalog
from roadstead.api.kueue.configuration import WaitForPodsReady
from roadstead.errors import RestartRequiredError
from roadstead.fleet.clusters import ClusterIndex
from roadstead.fleet.lost_policy import deadlines
from roadstead.protocol.attempt_state import attempt_state, may_begin_attempt
from roadstead.protocol.machine import (
    MAX_RECORD_BYTES,
    DirtyKeys,
    Effect,
    Fetch,
    Input,
    Machine,
    Write,
    encoded_size,
)
from roadstead.protocol.messages import (
    ALL_HEARTBEATS,
    SWEEP_DELAY_SECONDS,
    ClusterView,
    Heartbeat,
    Query,
    RoundView,
)
from roadstead.protocol.nodes import NODES_CLEARED, SetAside
from roadstead.protocol.records import (
    HANDED_BACK,
    RESULTS,
    Attempt,
    AuditEntry,
    Claim,
    ClusterRecord,
    Credential,
    Deliveries,
    Eviction,
    Grant,
    LedgerEntry,
    Message,
    ObjectRecord,
    PlacementRecord,
    Provisioning,
    Record,
    Report,
    Reservation,
    WorkloadRecord,
    uid_of,
)
from roadstead.protocol.recovery import RECOVERING
from roadstead.protocol.store_records import InventoryPage, StoreRecord
from roadstead.protocol.streams import (
    ATTEMPTS,
    AUDIT,
    CLAIMS,
    CLUSTERS,
    CREDENTIALS,
    DECISIONS,
    DELIVERIES,
    GRANTS,
    INVENTORY,
    LEASES,
    LEDGER,
    OBJECTS,
    PRESENCE,
    REPORTS,
    WORKLOADS,
    Stream,
    cluster_of,
    parse_run_subject,
    run_subject,
)
from roadstead.protocol.views import LedgerView, ObjectView, TombstoneCollector, WorkloadView
from roadstead_dispatch import attempts
from roadstead_dispatch.adoption import adopt
from roadstead_dispatch.clusters.connections import Cluster
from roadstead_dispatch.clusters.loss import LostClusters
from roadstead_dispatch.early_reports import EarlyReport, EarlyReports
from roadstead_dispatch.inventory import Inventory
from roadstead_dispatch.late_results import LateResults, is_result_of
from roadstead_dispatch.manifest_cache import ManifestCache
from roadstead_dispatch.offers import external
from roadstead_dispatch.offers.dispatcher import Dispatcher, GiveBack
from roadstead_dispatch.spans import span_of
from roadstead_dispatch.sweeper import Sweeper

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 0.5
JOBS_A_STEP = 400
_JOBS_A_STANDBY_STEP = 5000
_STANDBY_SWEEP_SECONDS = 120.0
_DAMAGED = "the store has lost the record of whether it ran. An admin must repair the store"


class DispatchMachine(Machine):
    """All that the dispatch service decides: where a job that has quota runs, and when its attempt ends."""

    # The inventory comes before what it lists. Attempts come next, because they show which reports and
    # manifests are still needed. Dispatch follows even the streams that it writes, since a write by an
    # earlier leader may still arrive. It reads the last three only for the inventory.
    inputs = (
        Input(INVENTORY, "stored"),
        *map(Input, (ATTEMPTS, DECISIONS, PRESENCE, LEASES, REPORTS, LEDGER, WORKLOADS, OBJECTS, CLUSTERS)),
        Input(GRANTS, "stored"),
        Input(CLAIMS, "new"),
        Input(CREDENTIALS),
        Input(DELIVERIES),
        Input(AUDIT, "new"),
    )
    listens = ((ALL_HEARTBEATS, Heartbeat),)

    def __init__(
        self,
        secret: Callable[[], str],
        store: StoreRecord,
        traceparent: str = "",
        sweep_delay: float = SWEEP_DELAY_SECONDS,
    ) -> None:
        """`secret` gives unguessable text that is safe in a subject."""
        self.spans = []
        self._store = store
        self._is_standby = False
        self._unfinished: set[str] = set()
        """While it stands by, the jobs that a leader would have something to do for."""
        self._inventory = Inventory(store.generation)
        self._lost_workloads: set[str] = set()
        self._early = EarlyReports(store)
        self._objects = ObjectView()
        self._workloads = WorkloadView()
        self._tombstones = TombstoneCollector(self._workloads)
        self._ledger = LedgerView()
        self._attempts: dict[str, tuple[Attempt, int]] = {}
        self._reports: dict[tuple[str, str], Report] = {}
        self._late = LateResults()
        self._failed_jobs: set[str] = set()
        self._grants: dict[str, str] = {}
        """By run key, the state that this leader last wrote for the grant of each current attempt."""
        self._group_grants: dict[str, tuple[int, float]] = {}
        """By run key, the sequence of a pod group's grant and the revision of the members that it has."""
        self._writing: dict[str, Record] = {}
        """By UID, the write that is in flight. A job is not reconciled until that has been answered."""
        self._open: dict[str, set[str]] = defaultdict(set)
        """By cluster, the UIDs of the jobs that have an open attempt there."""
        self._sweeper = Sweeper(sweep_delay, self._inventory.forget)
        self._review_at = 0.0
        self._manifests = ManifestCache()
        self._dirty = DirtyKeys()
        self._dispatcher = Dispatcher(self._objects, self._manifests, self._dirty, secret, traceparent)
        self._lost = LostClusters(
            self._objects, self._workloads, self._dispatcher.index, self._dispatcher.silence
        )
        self._effects: list[Effect] = []

    def on_record(self, subject: str, seq: int, record: Record) -> None:
        if isinstance(record, Report):
            self._on_report(subject, seq, record)
        elif isinstance(record, Claim):
            if (uid := self._dispatcher.claims.on_claim(subject, record.token)) is not None:
                self._dirty.add(uid)
        elif isinstance(record, WorkloadRecord):
            self._on_workload(subject, seq, record)
        elif isinstance(record, LedgerEntry):
            self._dirty.add_all(self._ledger.apply(record))
        elif isinstance(record, Attempt):
            self._on_attempt(seq, record)
        elif isinstance(record, Grant):
            self._on_grant(subject, seq, record)
        elif isinstance(record, ObjectRecord):
            self._objects.apply(seq, record)
            self._inventory.note(subject, seq)
        elif isinstance(record, InventoryPage):
            self._inventory.on_page(subject, seq, record)
        elif isinstance(record, Credential | Deliveries | AuditEntry):
            self._inventory.note(subject, seq)
        else:
            if isinstance(record, ClusterRecord):
                self._inventory.note(subject, seq)
            self._dispatcher.on_record(subject, seq, record)

    def _on_workload(self, subject: str, seq: int, workload: WorkloadRecord) -> None:
        if seq >= self._workloads.seq(workload.key):
            self._manifests.offer(workload, likely_needed=workload.uid not in self._attempts)
            self._sweeper.note_workload(workload.uid, subject, seq)
            self._inventory.note(subject, -seq if workload.deleted else seq)
            if subject not in self._inventory.lost:
                self._lost_workloads.discard(subject)
            for uid in (*self._workloads.apply(seq, workload), workload.uid):
                # Dispatch has nothing to do for a job that is still waiting for its first reservation.
                if (
                    uid not in self._workloads.live
                    or uid in self._ledger.reservations
                    or uid in self._attempts
                    or uid in self._early.by_uid
                ):
                    self._dirty.add(uid)

    def _on_attempt(self, seq: int, attempt: Attempt) -> None:
        """Take in a stored attempt.

        Each is written by compare-and-set, so an earlier leader's is valid too.
        """
        uid, (old, known_seq) = attempt.uid, self._attempts.get(attempt.uid, (None, 0))
        if seq <= known_seq:
            return
        self._attempts[uid] = (attempt, seq)
        if uid in self._writing and (span := span_of(attempt, old, self._workloads.live.get(uid))):
            self.spans.append(span)
        self._sweeper.note(ATTEMPTS, uid, subject := ATTEMPTS.subject(uid), seq)
        self._inventory.note(subject, seq)
        self._dirty.add(uid)
        if attempt.is_external:
            return
        if old is not None and old.ending is None and (attempt.ending or attempt.number != old.number):
            self._open[old.cluster].discard(uid)
            self._grants.pop(key := old.key, None)
            self._group_grants.pop(key, None)
            if (report := self._reports.pop((old.cluster, key), None)) is not None:
                self._late.note(attempt, old.cluster, key, report)
        if attempt.ending is None:
            self._open[attempt.cluster].add(uid)
        for early in self._early.take(uid):
            self._judge_report(*early)
        if self._review_at and self._writing.get(uid) != attempt:
            self._dispatcher.drop(uid)
            # An earlier leader wrote this attempt, so its report may have been read first, and ignored.
            if attempt.ending is None:
                self._effects.append(Fetch(REPORTS, run_subject(REPORTS, attempt.cluster, attempt.key)))

    def _on_grant(self, subject: str, seq: int, grant: Grant | None) -> None:
        uid = uid_of(key := parse_run_subject(subject)[1])
        self._sweeper.note(GRANTS, uid, subject, seq)
        workload, attempt = self._workloads.live.get(uid), self._attempt(uid)
        if workload and workload.group and attempt and attempt.key == key and attempt.ending is None:
            revision = grant.members.revision if grant and grant.members else 0
            # One that has been revoked must never be granted again.
            is_revoked = grant is not None and grant.state != "granted"
            self._group_grants[key] = (0, math.inf) if is_revoked else (seq, revision)
        if grant is not None and grant.state == "discarded":
            self._sweeper.note_answered(subject)
        self._dirty.add(uid)

    def on_skipped(self, stream: Stream, seq: int) -> None:
        self._sweeper.pin(stream, seq)

    def on_erased(self) -> None:
        self._sweeper.on_erased()

    def _on_report(self, subject: str, seq: int, report: Report) -> None:
        cluster, key = parse_run_subject(subject)
        if (
            not self._sweeper.note(REPORTS, uid := uid_of(key), subject, seq)
            and (cluster, key) in self._reports
        ):
            return
        if (outcome := report.outcome) is not None:
            self._sweeper.note_answered(run_subject(GRANTS, cluster, key))
            if outcome in RESULTS:
                self._inventory.note(subject, seq)
        self._judge_report(cluster, key, report)
        self._dirty.add(uid)

    def _judge_report(self, cluster: str, key: str, report: Report) -> None:
        """A report is believed only if it is for the open attempt, from the cluster that has it.

        Dispatch stores the attempt before the grant, so an honest report cannot reach the leader earlier,
        unless the store has lost the attempt.
        """
        attempt = self._attempt(uid_of(key))
        if attempt and attempt.ending is None and (attempt.cluster, attempt.key) == (cluster, key):
            self._reports[cluster, key] = report
        elif not self._early.keep(EarlyReport(cluster, key, report), attempt, is_standby=self._is_standby):
            self._late.note(attempt, cluster, key, report)

    def on_message(self, subject: str, message: Message) -> None:
        if isinstance(message, Heartbeat):
            self._dispatcher.on_heartbeat(cluster_of(subject), message)

    def on_stored(self, write: Write, seq: int) -> None:
        self._on_write_result(write, seq, write.record)

    def on_conflict(self, write: Write, seq: int, current: Record | None) -> None:
        """Another leader wrote first."""
        if write.stream is ATTEMPTS and current is None:
            raise RestartRequiredError("an attempt has been swept by another dispatch service")
        self._on_write_result(write, seq, current)

    def _on_write_result(self, write: Write, seq: int, stored: Record | None) -> None:
        if isinstance(write.record, Grant):
            cluster, key = parse_run_subject(write.subject)
            self._on_grant(write.subject, seq, stored if isinstance(stored, Grant) else None)
            attempt = self._attempt(uid := uid_of(key))
            if attempt is not None and (attempt.cluster, attempt.key) == (cluster, key):
                self._grants[key] = "abandoned" if write.record.abandoned else write.record.state
        elif isinstance(stored, Attempt):
            self._on_attempt(seq, stored)
            uid = stored.uid
        elif write.stream is INVENTORY:
            self._inventory.on_written(write, seq, stored)
            return
        else:
            self._dispatcher.publisher.on_stored(write, seq)
            return
        del self._writing[uid]
        self._dirty.add(uid)

    def on_reconnect(self) -> None:
        self._dispatcher.on_reconnect()

    def stand_by(self, now: float) -> None:
        """A standby sees no erasures, so it forgets a deleted job once the leader must have swept it."""
        if not self._is_standby:
            self._is_standby = True
            self._sweeper.postpone(_STANDBY_SWEEP_SECONDS)
        self.has_more_work = not self._dispatcher.build_models()
        for uid in self._dirty.take(now, _JOBS_A_STANDBY_STEP):
            last = self._attempt(uid)
            if uid not in self._workloads.live or (last is not None and last.cluster):
                self._manifests.forget(uid)
            if self._is_over(uid) and self._knows_every_workload:
                self._sweeper.schedule(uid, now)
            if uid in self._workloads.live and not self._has_work(uid, last):
                self._unfinished.discard(uid)
            else:
                self._unfinished.add(uid)
        if self._sweep(now):
            self._sweeper.on_erased()
        self.has_more_work |= bool(self._dirty)

    def _has_work(self, uid: str, last: Attempt | None) -> bool:
        is_open = last is not None and last.ending is None
        return (
            is_open
            or uid in self._ledger.reservations
            or uid in self._late.by_uid
            or uid in self._early.by_uid
        )

    def take_over(self) -> None:
        self._is_standby = False
        self._sweeper.postpone(-_STANDBY_SWEEP_SECONDS)
        # Jobs that hold quota come first, since the deleted ones may be many and can wait.
        self._dirty.add_all(sorted(self._unfinished, key=lambda uid: uid not in self._ledger.reservations))
        self._unfinished = set()
        for early in [each for uid in list(self._early.by_uid) for each in self._early.take(uid)]:
            self._judge_report(*early)

    def step(self, now: float) -> list[Effect]:
        if not self._review_at:
            self._find_losses()
        self.has_more_work = True
        if not self._dispatcher.build_models():
            return []
        self._effects += self._dispatcher.refresh(now)
        if now >= self._review_at:
            self._review(now)
        for uid in self._dirty.take(now, JOBS_A_STEP):
            if uid not in self._writing:
                try:
                    self._reconcile(uid, now)
                except Exception as error:  # One job must not stop all the others.
                    self._give_up_on(uid, error, now)
        self.has_more_work = bool(self._dirty)
        # What is set aside goes first, so that quota hears of it before the room there comes free.
        effects, self._effects = self._dispatcher.publisher.flush() + self._effects, []
        effects += self._inventory.flush(now)
        return effects + self._manifests.flush() + self._dispatcher.connections.flush()

    def _find_losses(self) -> None:
        self._inventory.compare(self._workloads.live)
        if lost := sorted(each for each in self._inventory.lost if not each.startswith(AUDIT.prefix)):
            log.error("the store has lost %d records, such as %s; run `roadstead doctor`", len(lost), lost[0])
        self._lost_workloads = {each for each in lost if each.startswith(WORKLOADS.prefix)}

    def _give_up_on(self, uid: str, error: Exception, now: float) -> None:
        """Handle an unexpected error. A job with no cluster yet is deactivated, which frees its quota."""
        if uid not in self._failed_jobs:
            self._failed_jobs.add(uid)
            log.error("setting job %s aside", uid, exc_info=error)
        self._dispatcher.drop(uid)
        reservation, last = self._ledger.reservations.get(uid), self._attempt(uid)
        if reservation and may_begin_attempt(reservation, last) and uid not in self._writing:
            begun = attempts.begin(reservation, last, "", now)
            self._write_attempt(
                attempts.end_deactivated(begun, f"dispatch failed on it: {error!r:.200}", now)
            )

    def _review(self, now: float) -> None:
        self._review_at = now + _REVIEW_SECONDS
        (health := self._dispatcher.health).review(now)
        while health.cleared:
            self._dirty.add_all(self._open.get(health.cleared.pop(), ()))
        for cluster, uids in self._open.items():
            self._dispatcher.silence.expect(cluster)
            if cluster in self._dispatcher.silence.seconds:
                self._dirty.add_all(uid for uid in uids if self._lost.loss_of(self._attempts[uid][0]))
        # A workload that is erased while the inventory still lists it would seem to have been lost.
        self._effects += self._sweep(min(now, self._inventory.flushed_at + self._sweeper.delay))

    def _sweep(self, now: float) -> list[Effect]:
        swept, erasures = self._sweeper.step(now, self._is_over, self._lost.is_away)
        for uid in swept:
            self._failed_jobs.discard(uid)
            self._unfinished.discard(uid)
            self._late.by_uid.pop(uid, None)
            self._early.by_uid.pop(uid, None)
            if (attempt := self._attempts.pop(uid, None)) is not None:
                self._grants.pop(attempt[0].key, None)
        self._tombstones.collect(now, ())
        return erasures

    @property
    def _knows_every_workload(self) -> bool:
        """If not, a job that has no workload may not have been deleted."""
        return self._sweeper.saw_all_workloads and not (self._store.starts_nothing or self._lost_workloads)

    def _is_over(self, uid: str) -> bool:
        """Its workload has been deleted, and nothing is left to be done about it."""
        last = self._attempt(uid)
        return not (
            uid in self._workloads.live
            or uid in self._ledger.reservations
            or uid in self._writing
            or self._early.is_unknown(uid)
            or (last is not None and (last.ending is None or (last.result and not last.discarded)))
        )

    def _attempt(self, uid: str) -> Attempt | None:
        return self._attempts[uid][0] if uid in self._attempts else None

    def _reconcile(self, uid: str, now: float) -> None:
        reservation, last = self._ledger.reservations.get(uid), self._attempt(uid)
        if self._inventory.lost and self._is_damaged(uid):
            return
        if last is not None and last.ending is None and last.is_external:
            self._follow_external(last, reservation, now)
        elif last is not None and last.ending is None:
            state = attempt_state(reservation, last)
            self._reconcile_open(last, state.reservation if state.granted else None, now)
        elif uid in self._early.by_uid and self._recover(uid, last):
            pass
        elif uid in self._late.by_uid:
            self._settle_late_success(uid, last, now)
        elif reservation is not None and may_begin_attempt(reservation, last):
            if reservation.eviction is not None or not self._store.starts_nothing:
                self._place(reservation, last, now)
        elif uid not in self._workloads.live:
            self._manifests.forget(uid)
            if not self._knows_every_workload:
                return
            if last is not None and last.result and not last.discarded:
                self._discard(last)
            else:
                self._sweeper.schedule(uid, now)

    def _is_damaged(self, uid: str) -> bool:
        """Whether the job's latest attempt is lost, so that it may have run already."""
        return ATTEMPTS.subject(uid) in self._inventory.lost

    def _recover(self, uid: str, last: Attempt | None) -> bool:
        """Deals with one run that an agent has reported, and that is not on record. False if none is left."""
        workload = self._workloads.live.get(uid)
        if workload is not None and (early := self._early.to_adopt(uid, last)):
            self._dispatcher.drop(uid)
            self._write_attempt(adopt(workload, last, early, self._objects.catalog))
        elif early := self._early.take_one_to_dismiss(uid, is_known=workload is not None):
            self._writing[uid] = grant = early.dismissal
            self._effects.append(Write(GRANTS, run_subject(GRANTS, early.cluster, early.key), grant, None))
        return early is not None

    def _settle_late_success(self, uid: str, last: Attempt | None, now: float) -> None:
        if last and uid in self._workloads.live and (finished := self._late.finished(last, now)):
            self._dispatcher.drop(uid)
            self._write_attempt(finished)
            return
        cluster, key, _ = self._late.pop(uid)
        subject = run_subject(GRANTS, cluster, key)
        if not is_result_of(last, key) and self._sweeper.knows(GRANTS, subject):
            # This success is not used, and no other record would tell the agent to remove the job's objects.
            self._writing[uid] = discard = Grant("discarded")
            self._effects.append(Write(GRANTS, subject, discard, None))
        self._dirty.add(uid)

    def _place(self, reservation: Reservation, last: Attempt | None, now: float) -> None:
        workload = self._workloads.live.get(reservation.uid)
        outcome: str | GiveBack | None
        if workload is not None and workload.adopted_in(reservation.attempt):
            outcome = self._dispatcher.place_adopted(workload)
        # If the workload is missing, either its record has not been read yet, or it was deleted and quota is
        # about to evict it.
        elif workload is None or (reservation.eviction and not external.runs_already(workload, reservation)):
            self._dispatcher.drop(reservation.uid)
            outcome = GiveBack(reservation.eviction) if reservation.eviction else None
        elif workload.external is not None:
            outcome = self._dispatcher.place_external(workload, reservation, now)
        else:
            outcome = self._dispatcher.place(workload.after(last), reservation, last, now)
        if isinstance(outcome, str) and workload is not None and workload.external is not None:
            self._write_attempt(external.begin(workload, reservation, last, outcome, now))
        elif isinstance(outcome, str) and workload is not None:
            lost_after, fence_after = deadlines(
                workload.if_lost, reservation.admission.queue, self._objects.catalog
            )
            is_adopted = workload.adopted_in(reservation.attempt)
            began = min(now, reservation.admission.at) if is_adopted else now
            begun = attempts.begin(reservation, last, outcome, began)
            self._write_attempt(replace(begun, lost_after=lost_after, fence_after=fence_after))
        elif isinstance(outcome, GiveBack):
            begun = attempts.with_backoffs(attempts.begin(reservation, last, "", now), outcome.declined, now)
            self._write_attempt(attempts.end_evicted(begun, outcome.eviction, now))

    def _follow_external(self, attempt: Attempt, reservation: Reservation | None, now: float) -> None:
        eviction = reservation.eviction if reservation and reservation.attempt == attempt.number else None
        if (workload := self._workloads.live.get(attempt.uid)) is not None:
            settings = self._objects.catalog.settings.wait_for_pods_ready or WaitForPodsReady()
            if (due := external.followed(attempt, workload, eviction, settings, now)) != attempt:
                self._write_attempt(due)
        elif self._workloads.is_deleted(attempt.uid, attempt.workload) or (
            eviction and eviction.reason == "Deleted"
        ):
            self._write_attempt(attempts.end_evicted(attempt, external.deletion(now), now))

    def _reconcile_open(self, attempt: Attempt, reservation: Reservation | None, now: float) -> None:
        uid, key = attempt.uid, attempt.key
        self._dispatcher.rounds.close(uid, attempt.cluster)
        report = self._reports.get((attempt.cluster, key))
        # An agent can stop only what it has adopted.
        workload = self._workloads.live.get(uid)
        is_unadopted = report is None and workload is not None and workload.adopted_in(attempt.number)
        eviction = reservation.eviction if reservation and not is_unadopted else None
        is_superseded = self._late.supersede(attempt)
        if is_superseded:
            eviction = Eviction("Superseded", "An earlier attempt has turned out to have succeeded.", now)
            report = replace(report, state="stopped") if report and report.state == "failed" else report
        elif self._early.to_adopt(uid, attempt):
            eviction = Eviction("Superseded", "A later attempt has turned out to have begun.", now)
        elif eviction is None and report is not None:
            eviction = self._check_health(attempt, report, now)
        written = self._grants.get(key)
        if report is not None and report.outcome is not None:
            if report.outcome not in RESULTS and written not in ("revoked", "abandoned"):
                # Revoke the grant before ending the attempt, or a restarted agent could run it again.
                self._revoke(attempt, abandoned=is_superseded)
                return
            self._end_as_reported(attempt, report, eviction, now)
        elif (loss := self._lost.loss_of(attempt)) and written != "abandoned":
            self._revoke(attempt, abandoned=True)
        elif loss:
            self._write_attempt(attempts.end_lost(attempt, eviction, loss, now))
        elif eviction is not None:
            if written not in ("revoked", "abandoned"):
                self._revoke(attempt, abandoned=is_superseded, is_handed_back=eviction.reason == HANDED_BACK)
        elif report is None:
            if reservation is not None and written is None and not self._store.starts_nothing:
                self._grant(attempt, reservation, now)
        else:
            self._follow_report(attempt, reservation, report, now)

    def _has_new_members(self, attempt: Attempt) -> bool:
        workload = self._workloads.live.get(attempt.uid)
        if workload is None or workload.group is None or self._store.starts_nothing:
            return False
        return workload.group.revision > self._group_grants.get(attempt.key, (0, 0))[1]

    def _check_health(self, attempt: Attempt, report: Report, now: float) -> Eviction | None:
        health = self._dispatcher.health
        if (report.program or report.node_failure) and (job := self._workloads.live.get(attempt.uid)):
            health.on_report(attempt, report, job, now)
        if not health.waits_for_cleared_nodes(attempt, report):
            return None
        return Eviction(NODES_CLEARED, "Its pods waited, and stayed off nodes that work again.", now)

    def _follow_report(
        self, attempt: Attempt, reservation: Reservation | None, report: Report, now: float
    ) -> None:
        knows_nodes = attempt.cluster in self._dispatcher.index.nodes
        reported = attempts.as_reported(attempt, report)
        if (reported := attempts.with_node_waits(reported, report, now, knows_nodes=knows_nodes)) != attempt:
            self._write_attempt(reported)
        elif reservation is not None and self._has_new_members(attempt):
            self._grant(attempt, reservation, now)

    def _end_as_reported(
        self, attempt: Attempt, report: Report, eviction: Eviction | None, now: float
    ) -> None:
        namespace, health = attempt.workload.partition("/")[0], self._dispatcher.health
        if report.node_failure and eviction is None and health.keeps_room(attempt, namespace, now):
            self._dirty.add_at(now + _REVIEW_SECONDS, attempt.uid)
            return
        self._manifests.forget(attempt.uid)
        settings = self._objects.catalog.settings.wait_for_pods_ready or WaitForPodsReady()
        trial_in = (
            health.seconds_until_trial(attempt.cluster, namespace, now) if report.node_failure else None
        )
        ended = attempts.end_reported(attempt, report, eviction, settings.requeuing_strategy, now, trial_in)
        if report.node_failure and health.was_rejected_on_trial(attempt, report.node_failure, namespace):
            # Or the trials of a long fault would use up the retries of one waiting job after another.
            ended = replace(ended, failed_nodes=attempt.failed_nodes)
        self._write_attempt(ended)

    def _grant(self, attempt: Attempt, reservation: Reservation, now: float) -> None:
        if (workload := self._workloads.live.get(attempt.uid)) is None:
            return
        if (grant_preview := self._manifests.grant_preview(workload, reservation)) is None:
            return
        self._manifests.forget(attempt.uid)
        workload = workload.after(attempt)
        job = self._dispatcher.job_summary(workload, reservation, attempt)
        grant = replace(
            grant_preview,
            job=replace(job, fence_after=attempt.fence_after),
            node_rules=self._dispatcher.health.rules_for_grant(
                attempt, job.namespace, now, may_try=job.node_failure_retries > 0
            ),
            provisioning=Provisioning.of(self._objects.catalog, reservation.admission),
            members=workload.group,
            inherited=workload.adopted_in(attempt.number),
        )
        if encoded_size(grant) > MAX_RECORD_BYTES:  # Its queue may have grown since it was submitted.
            reason = "its manifest, ConfigMaps, labels and flavors together are too large to send"
            self._write_attempt(attempts.end_deactivated(attempt, reason, now))
        # It is written only to an empty subject or over the group's last grant, so never over a revocation.
        else:
            self._write_grant(attempt, grant, self._group_grants.get(attempt.key, (0, 0))[0])

    def _revoke(self, attempt: Attempt, *, abandoned: bool, is_handed_back: bool = False) -> None:
        """The agent keeps a failed job's objects, unless the grant is `abandoned`."""
        grant = Grant(
            "revoked", abandoned=abandoned, is_handed_back=is_handed_back, traceparent=attempt.traceparent
        )
        self._write_grant(attempt, grant, None)

    def _discard(self, attempt: Attempt) -> None:
        if attempt.is_external or self._grants.pop(attempt.key, None) == "discarded":
            self._write_attempt(replace(attempt, discarded=True))
        else:
            self._write_grant(attempt, Grant("discarded", traceparent=attempt.traceparent), None)

    def _write_attempt(self, attempt: Attempt) -> None:
        self._writing[attempt.uid] = attempt
        seq = self._attempts[attempt.uid][1] if attempt.uid in self._attempts else 0
        self._effects.append(Write(ATTEMPTS, ATTEMPTS.subject(attempt.uid), attempt, seq))

    def _write_grant(self, attempt: Attempt, grant: Grant, expect: int | None) -> None:
        self._writing[attempt.uid] = grant
        self._effects.append(Write(GRANTS, run_subject(GRANTS, attempt.cluster, attempt.key), grant, expect))

    def describe_rounds(self, query: Query, now: float) -> dict[str, RoundView]:
        views = {}
        for workload in filter(None, map(self._workloads.live.get, query.about)):
            reservation, last = self._ledger.reservations.get(workload.uid), self._attempt(workload.uid)
            if reservation is not None and (self._store.starts_nothing or self._is_damaged(workload.uid)):
                views[workload.uid] = RoundView(RECOVERING if self._store.starts_nothing else _DAMAGED)
            elif view := self._dispatcher.describe(workload, reservation, last, now, detailed=query.detailed):
                views[workload.uid] = view
        return views

    def clusters(self) -> list[Cluster]:
        return [
            each
            for name, each in self._dispatcher.connections.clusters.items()
            if not self._lost.is_gone(name)
        ]

    def count_on(self, cluster: str) -> int:
        return len(self._open.get(cluster, ()))

    def describe_clusters(self, query: Query, now: float) -> dict[str, ClusterView]:
        return {
            name: ClusterView(each.connected) for name, each in self._dispatcher.connections.clusters.items()
        }

    @property
    def catalog(self) -> Catalog:
        return self._objects.catalog

    @property
    def index(self) -> ClusterIndex:
        return self._dispatcher.index

    def clear_set_aside(self, query: Query, now: float) -> dict[str, tuple[SetAside, ...]]:
        return {name: self._dispatcher.health.clear(name, now) for name in query.about}

    def describe_placements(self, query: Query, now: float) -> dict[str, PlacementRecord]:
        placement_decisions = self._dispatcher.index.placement_decisions
        return {
            key: replace(placement_decisions[key], passed_over={})
            for key in query.about
            if key in placement_decisions
        }
