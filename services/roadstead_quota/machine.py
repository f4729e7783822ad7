"""Keeps the ledger in step with the workloads, their attempts and the engine's decisions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from roadstead.admission.engine import Engine
from roadstead.admission.request import request_of
from roadstead.admission.workload import Admitted, Decision, Evicted, WorkloadError, WorkloadInfo
from roadstead.api.kueue.configuration import ResourceSettings
from roadstead.errors import RestartRequiredError
from roadstead.fleet.automated_quota import AutomatedQuotas
from roadstead.fleet.clusters import ClusterIndex
from roadstead.fleet.eligibility import ClusterEligibility
from roadstead.fleet.queue_status import CountedReservation
from roadstead.protocol.attempt_state import attempt_state, next_attempt_number
from roadstead.protocol.machine import DirtyKeys, Effect, Input, Machine, Span, Write
from roadstead.protocol.records import (
    Attempt,
    Eviction,
    LedgerEntry,
    ObjectRecord,
    Record,
    Reservation,
    WorkloadRecord,
    is_active,
    requeue_time,
)
from roadstead.protocol.streams import ATTEMPTS, CLUSTERS, DECISIONS, LEDGER, OBJECTS, PRESENCE, WORKLOADS
from roadstead.protocol.views import ObjectView, TombstoneCollector, WorkloadView
from roadstead_quota import evictions, spans, workload_info
from roadstead_quota.backoffs import Backoffs, Pauses, unready_clusters
from roadstead_quota.ledger import LedgerWriter, inherited_reservation, reservation_of
from roadstead_quota.moves import Moves
from roadstead_quota.pacing import Pacing
from roadstead_quota.totals import ReservationTotals
from roadstead_quota.trials import Trials

log = logging.getLogger(__name__)

# A step reconciles this many jobs, and then schedules for about this many microseconds.
JOBS_A_STEP = 300
WORK_A_STEP = 15_000


class QuotaMachine(Machine):
    """All that the quota service decides: which jobs get quota, and which must give it back."""

    # The ledger comes first, so that whatever it refers to is in the streams that are read after it.
    inputs = (
        Input(LEDGER, "stored"),
        *map(Input, (WORKLOADS, ATTEMPTS, OBJECTS, CLUSTERS, DECISIONS, PRESENCE)),
    )

    def __init__(
        self,
        leader: str,
        traceparent: str = "",
        set_aside: dict[str, str] | None = None,
        *,
        is_paused: bool = False,
    ) -> None:
        """`set_aside` has the jobs on which an earlier machine of this process failed, and how.

        While it `is_paused`, it gives no job quota, and stops only those that are deleted.
        """
        self.is_paused = is_paused
        self._is_standby = False
        self.set_aside = {} if set_aside is None else set_aside
        self.spans = []
        self.engine = Engine()
        self.engine.is_resuming = True
        self.ledger = LedgerWriter(leader, traceparent, self.engine.history)
        self.workloads = WorkloadView()
        self.attempts: dict[str, Attempt] = {}
        self.totals = ReservationTotals(self._counted_reservation)
        self._tombstones = TombstoneCollector(self.workloads)
        self._objects = ObjectView()
        self._clusters = ClusterIndex()
        self.fleet = ClusterEligibility(self._objects.catalog, self._clusters)
        self._automated = AutomatedQuotas()
        self._backoffs = Backoffs()
        self._moves = Moves(self.engine)
        self._trials = Trials(self._clusters)
        self._resources = self._objects.catalog.settings.resources
        self._configured_at = (0, 0)
        self._config_needed = 0
        self._dirty = DirtyKeys()
        self._unmatched: dict[str, str] = {}
        """Reservations by workload key, while no record under that key has been seen."""
        self._unpublished_admissions: dict[str, Span] = {}
        """Decisions that are not in the ledger yet, so the engine may still undo them at no cost."""
        self._unpublished_preemptions: dict[str, Span] = {}
        """The same, for preemptions. Both hold the span to emit once the decision is published."""
        self._external: dict[str, str] = {}
        """By UID, the cluster of each external Workload that takes room, which its agent believes free."""
        self._inheriting: set[str] = set()
        """While it stands by, the jobs whose inherited quota it has seen no reservation for."""
        self._pacing = Pacing()

    def fence(self, last_seq: int) -> Write:
        """A new leader's first write. Once it is stored, no write of an earlier leader can be."""
        return self.ledger.fence(last_seq)

    @property
    def reservation_count(self) -> int:
        return len(self.ledger.reservations)

    def on_record(self, subject: str, seq: int, record: Record) -> None:
        if isinstance(record, WorkloadRecord):
            self._config_needed = max(self._config_needed, record.config_seq)
            self._dirty.add_all(self.workloads.apply(seq, record))
            if self._unmatched:
                self._dirty.add_all(uid for uid, key in self._unmatched.items() if key == record.key)
        elif isinstance(record, Attempt):
            self._on_attempt(record)
        elif isinstance(record, ObjectRecord):
            self._objects.apply(seq, record)
        elif isinstance(record, LedgerEntry):
            self._dirty.add_all(self.ledger.replay(seq, record))
        else:
            self._clusters.apply(subject, record)

    def _on_attempt(self, attempt: Attempt) -> None:
        before, self.attempts[attempt.uid] = self.attempts.get(attempt.uid), attempt
        self._dirty.add(attempt.uid)
        if not self._backoffs.pauses or before is None:
            return
        workload, cluster = self.workloads.live.get(attempt.uid), attempt.cluster
        if workload is not None and cluster in before.backoffs and cluster not in attempt.backoffs:
            self._dirty.add_all(self._backoffs.end_for_like_jobs(workload, cluster, before.backoffs[cluster]))
        if attempt.ending is not None and attempt.ending.outcome != "rejected":
            self._dirty.add_all(self._backoffs.end_for_one_that_found_it_full(cluster))

    def on_stored(self, write: Write, seq: int) -> None:
        assert isinstance(write.record, LedgerEntry)
        self.ledger.on_stored(write.record, seq)

    def on_conflict(self, write: Write, seq: int, current: Record | None) -> None:
        raise RestartRequiredError("another quota service has taken over the ledger")

    def stand_by(self, now: float) -> None:
        """Only the waiting jobs are kept in the engine. The rest are few, and are counted at the takeover."""
        self._is_standby = True
        self.engine.budget.refill(WORK_A_STEP)
        with self._setting_aside():
            is_updated = self._update(now)
        self.engine.catch_up()
        self._forget_deleted(now)
        self.has_more_work = not is_updated or bool(self._dirty) or self.engine.groups.is_behind

    def take_over(self) -> None:
        self._is_standby = False
        self._dirty.add_all(self.ledger.reservations)
        self._dirty.add_all(self._inheriting)
        self._dirty.add_all(uid for uid, attempt in self.attempts.items() if attempt.ending is None)

    def step(self, now: float) -> list[Effect]:
        with self._setting_aside():
            return self._step(now)

    @contextmanager
    def _setting_aside(self) -> Iterator[None]:
        try:
            yield
        except WorkloadError as error:
            if error.uid in self.set_aside:
                raise
            self.set_aside[error.uid] = f"{error.__cause__!r:.200}"
            log.error("setting job %s aside", error.uid, exc_info=error.__cause__)
            raise RestartRequiredError("it failed on one job, and goes on without it") from None

    def _step(self, now: float) -> list[Effect]:
        engine, pacing = self.engine, self._pacing
        engine.budget.refill(WORK_A_STEP)
        if engine.is_mid_cycle:
            self._record_all(engine.finish_cycle(), now)
        is_update_due = pacing.is_time_to_update(is_engine_busy=engine.has_work) or self._is_configuration_new
        if is_update_due and not engine.is_mid_cycle:
            if not self._update(now):
                self.has_more_work = True
                return []
            pacing.on_updated(has_backlog=bool(self._dirty))
        may_decide = pacing.is_time_to_decide() and self._objects.seq >= self._config_needed
        may_decide &= not self.is_paused
        if may_decide and not engine.is_mid_cycle:
            pacing.on_decided()
            self._decide(now)
        is_deciding = engine.is_mid_cycle or (may_decide and engine.has_work)
        engine.is_resuming &= is_deciding or not may_decide
        self.has_more_work = is_deciding or bool(self._dirty) or self._is_configuration_new
        self._forget_deleted(now)
        return self._publish() if pacing.is_time_to_publish(is_deciding=is_deciding) else []

    def _update(self, now: float) -> bool:
        """Gives the engine what has changed. False if the configuration takes more steps."""
        if not self._follow_configuration():
            return False
        left = self.engine.budget.left
        for uid in self._dirty.take(now, JOBS_A_STEP):
            try:
                self._reconcile(uid, now)
            except Exception as error:
                raise WorkloadError(uid) from error
        self.engine.budget.refill(max(left, WORK_A_STEP / 10))
        return True

    def _forget_deleted(self, now: float) -> None:
        for uid in self._tombstones.collect(now, self.attempts):
            if uid not in self.ledger.reservations:
                self.attempts.pop(uid, None)

    @property
    def _is_configuration_new(self) -> bool:
        return self._configured_at != (self._objects.seq, self._clusters.version)

    def _follow_configuration(self) -> bool:
        """Give the engine any new configuration. False if the clusters' models take more steps to build."""
        if not self._clusters.build_models(self.engine.budget):
            return False
        for cluster in self._clusters.count_local_usage():
            self.engine.cache.free_room(cluster)
        if self._is_configuration_new:
            self._configured_at, catalog = (self._objects.seq, self._clusters.version), self._objects.catalog
            self._follow_transformations(catalog.settings.resources)
            self.fleet = ClusterEligibility(catalog, self._clusters, self.fleet)
            self.engine.configure(self._automated.apply(catalog, self._clusters), self.fleet)
            for cordon in catalog.every("Cordon"):
                there = self.engine.cache.clusters.get(cordon.key) if cordon.body.spec.drain else None
                self._dirty.add_all(job.uid for job in (there.jobs if there else ()))
            self._dirty.add_all(
                uid for uid in self._backoffs.pauses if uid in self.attempts and self.attempts[uid].timeouts
            )
        return True

    def _follow_transformations(self, new: ResourceSettings) -> None:
        """A job's charges are worked out as it is queued, so the jobs that have no quota are queued again."""
        old, self._resources = self._resources, new
        if new != old and (new.transformations or old.transformations):
            for uid in self.engine.jobs.keys() - self.ledger.reservations.keys():
                self.engine.release(self.engine.jobs[uid])
                self._dirty.add(uid)

    def _decide(self, now: float) -> None:
        engine = self.engine
        for job, eviction in self._moves.take_due(self.fleet, now) if not engine.groups.is_behind else ():
            engine.evict(job)
            self.ledger.put(replace(self.ledger.reservations[job.uid], eviction=eviction))
        while True:
            self._record_all(engine.schedule(now), now)
            if engine.budget.is_spent or not engine.has_work or self._is_configuration_new:
                return

    def _record_all(self, decisions: list[Decision], now: float) -> None:
        engine = self.engine
        for decision in decisions:
            self._record(decision, now)
        for uid in list(self._unpublished_preemptions) if not engine.is_mid_cycle else ():
            if engine.spare(engine.jobs[uid]):
                del self._unpublished_preemptions[uid]
                self.ledger.put(replace(self.ledger.reservations[uid], eviction=None))

    def _publish(self) -> list[Effect]:
        self._pacing.on_published()
        effects = self.ledger.flush()
        if not self.ledger.has_changes:
            for unpublished in (self._unpublished_admissions, self._unpublished_preemptions):
                self.spans += unpublished.values()
                unpublished.clear()
        return effects

    def _reconcile(self, uid: str, now: float) -> None:
        workload = None if uid in self.set_aside else self.workloads.live.get(uid)
        job, attempt = self.engine.jobs.get(uid), self.attempts.get(uid)
        reservation = self.ledger.reservations.get(uid)
        is_open = attempt is not None and attempt.ending is None
        workload = workload and workload.after(attempt)
        if self._is_standby and (reservation or is_open):
            workload = reservation = None
            self._inheriting.discard(uid)
        elif attempt and is_open and (reservation is None or reservation.attempt < attempt.number):
            # The ledger was restored or damaged. A job that runs holds quota, whatever the ledger says.
            self.ledger.put(reservation := reservation_of(attempt))
            if job is not None:
                self.engine.release(job)
                job = None
        if reservation is not None:
            if attempt_state(reservation, attempt).holds_quota:
                self._reconcile_reserved(job, reservation, workload, attempt, now)
                return
            self._release(uid)
        if workload and workload.inherited and (held := inherited_reservation(workload, attempt)):
            self._inherit(job, held, workload, now)
            return
        if workload is None or not self._may_wait(workload, attempt, now):
            self._backoffs.forget(uid)
            if job is not None:
                self.engine.release(job)
            return
        self._reconcile_waiting(job, workload, attempt, now, had_quota=reservation is not None)

    def _reconcile_waiting(
        self,
        job: WorkloadInfo | None,
        workload: WorkloadRecord,
        attempt: Attempt | None,
        now: float,
        *,
        had_quota: bool,
    ) -> None:
        uid = workload.uid
        # An attempt may have changed the job's remaining time or its place in the queue, so submit it afresh.
        if job is not None and (
            had_quota or workload_info.is_edited(job, workload, attempt, self._resources)
        ):
            self.engine.release(job)
            job = None
        excluded = frozenset(self._pauses(workload, attempt, now))
        if refusals := self.without_preempting(uid, now):
            self._dirty.add_at(min(refusals.values()), uid)
        source, refused_by = workload.priority_source, frozenset(refusals)
        if job is None:
            job = workload_info.for_waiting(workload, attempt, self._resources)
            job.excluded_clusters, job.refused_by = excluded, refused_by
            since = (
                min(now, workload_info.waiting_since(workload, attempt)) if self.engine.is_resuming else now
            )
            self.engine.submit(job, since)
        elif job.group.key.priority != source or (job.excluded_clusters, job.refused_by) != (
            excluded,
            refused_by,
        ):
            priority = workload_info.priority_fields(source)
            self.engine.update(job, **priority, excluded_clusters=excluded, refused_by=refused_by)

    def _inherit(
        self, job: WorkloadInfo | None, held: Reservation, workload: WorkloadRecord, now: float
    ) -> None:
        if job is not None:
            self.engine.release(job)
        if self._is_standby:
            self._inheriting.add(held.uid)
        else:
            self.ledger.put(held)
            self._reconcile_reserved(None, held, workload, self.attempts.get(held.uid), now)

    def _release(self, uid: str) -> None:
        self.ledger.release(uid)
        self.totals.note_release(uid)
        self._unmatched.pop(uid, None)
        self._external.pop(uid, None)
        self._unpublished_preemptions.pop(uid, None)
        self._moves.forget(uid)
        self._trials.end(uid)

    def _may_wait(self, workload: WorkloadRecord, attempt: Attempt | None, now: float) -> bool:
        if (attempt and attempt.result) or workload.missing_members or not is_active(workload, attempt):
            return False
        if workload.gates or workload.is_handed_back or (workload.external and workload.external.hold):
            return False
        if workload.group is not None and workload.group.awaited:
            return False
        if (retry_at := max(retry_time(workload), requeue_time(workload, attempt))) > now:
            self._dirty.add_at(retry_at, workload.uid)
        return retry_at <= now

    def pauses(self, uid: str, now: float) -> Pauses:
        """The clusters that gave a waiting job back, and that it is kept from for now."""
        return {name: until for name, until in self._backoffs.pauses.get(uid, {}).items() if now < until}

    def without_preempting(self, uid: str, now: float) -> Pauses:
        return self._backoffs.without_preempting(self.attempts.get(uid), now)

    def _pauses(self, workload: WorkloadRecord, last: Attempt | None, now: float) -> Pauses:
        if last is None or not (last.backoffs or last.timeouts):
            return {}
        self._backoffs.of(workload, last)
        pauses = self.pauses(workload.uid, now)
        local = self._objects.catalog.local_queue(workload.namespace, workload.queue)
        if (
            last.timeouts
            and local
            and self.fleet.strategy(queue := local.cluster_queue).dispatcher != "External"
        ):
            eligible = self.fleet.eligible(
                workload.kind, workload.namespace, workload.queue, queue, workload.allowed_routing
            )
            template, amounts, _ = request_of(workload.pod_sets)
            clusters = eligible.workers.options(template)
            able = {*clusters.unknown, *clusters.fitting_clusters(amounts)} - pauses.keys()
            pauses |= unready_clusters(last, able, self.fleet.readiness.timeout, now)
        if pauses:
            self._dirty.add_at(min(pauses.values()), workload.uid)
        return pauses

    def _restore(
        self, reservation: Reservation, workload: WorkloadRecord | None, last: Attempt | None
    ) -> WorkloadInfo:
        job = workload_info.for_reserved(reservation, workload, last, self._resources)
        granted = attempt_state(reservation, last).granted
        cluster = granted.cluster if granted else reservation.cluster
        job.worker_flavors = granted.worker_flavors if granted else ()
        self.engine.restore(
            job, reservation.admission, evicting=reservation.eviction is not None, cluster=cluster
        )
        return job

    def _reconcile_reserved(
        self,
        job: WorkloadInfo | None,
        reservation: Reservation,
        workload: WorkloadRecord | None,
        attempt: Attempt | None,
        now: float,
    ) -> None:
        uid, engine = reservation.uid, self.engine
        # It still waited when this service stood by, or it was restored before its workload had arrived.
        if job is not None and (job.admission is None or (workload is not None and not job.local_queue)):
            engine.release(job)
            job = None
        job = job or self._restore(reservation, workload, attempt)
        self.totals.note(uid)
        self._backoffs.forget(uid)
        current = attempt_state(reservation, attempt).granted
        if current is not None and (job.since, job.booking.cluster, job.worker_flavors, job.is_unstarted) != (
            current.granted_at,
            current.cluster,
            current.worker_flavors,
            False,
        ):
            engine.set_cluster(job, current.cluster, current.granted_at, current.worker_flavors)
            self._trials.end(uid, current.cluster)
        self._moves.follow(uid, None if reservation.eviction else current)
        if reservation.eviction is not None:
            # The job has changed, and may have another reason to stop by now. So the preemption becomes
            # final.
            if uid in self._unpublished_preemptions:
                self.spans.append(self._unpublished_preemptions.pop(uid))
            return
        if workload is None and not self.workloads.is_deleted(uid, reservation.workload):
            self._unmatched[uid] = reservation.workload
            return
        self._unmatched.pop(uid, None)
        if self.is_paused and workload is not None:
            return  # A restored drain or deactivation may be out of date, and an admin can still undo it.
        eviction = evictions.reason_to_stop(reservation, workload, current, now)
        if eviction := eviction or evictions.drained(self._objects.catalog, current, now):
            engine.evict(job)
            self.ledger.put(replace(reservation, eviction=eviction))
        elif workload is not None:
            self._follow_running(job, reservation, workload, current)

    def _follow_running(
        self, job: WorkloadInfo, reservation: Reservation, workload: WorkloadRecord, attempt: Attempt | None
    ) -> None:
        if job.group.key.priority != (source := workload.priority_source):
            self.engine.update(job, **workload_info.priority_fields(source))
        if workload.external and job.booking.queue is not None:
            self._external[job.uid] = job.booking.cluster
        if job.priority != reservation.priority:
            self.ledger.put(reservation := replace(reservation, priority=job.priority))
        if attempt is not None and workload.max_run_seconds is not None and not attempt.is_provisioning:
            self._dirty.add_at(evictions.deadline(workload, attempt), job.uid)
        if (
            attempt is not None
            and attempt.pods_still_needed
            and self.engine.shrink(job, attempt.pods_still_needed)
        ):
            self.ledger.put(replace(reservation, admission=job.admission))

    def _record(self, decision: Decision, now: float) -> None:
        job = decision.job
        reservation = self.ledger.reservations.get(job.uid)
        if isinstance(decision, Admitted):
            if self._trials.allows(job):
                self._reserve(job, now)
            else:
                self.engine.take_back(job)
        elif reservation is None or reservation.eviction is not None:
            return
        elif not isinstance(decision, Evicted):
            self.ledger.put(replace(reservation, priority=job.priority))
        elif self._unpublished_admissions.pop(job.uid, None) is not None:
            self._release(job.uid)
            self.engine.take_back(job)
        else:
            by = decision.by.uid if decision.by else ""
            eviction = Eviction.of(decision.reason, decision.why, now, by, decision.cause)
            self.ledger.put(replace(reservation, eviction=eviction))
            if decision.by is not None:
                self._unpublished_preemptions[job.uid] = spans.preempted(
                    reservation, decision.by, decision.cause
                )

    def _reserve(self, job: WorkloadInfo, now: float) -> None:
        workload, last = self.workloads.live.get(job.uid), self.attempts.get(job.uid)
        # The job was deleted, and has not been reconciled yet.
        if workload is None or job.admission is None:
            return
        kept = self.engine.cache.kept_clusters
        avoid = (
            dict.fromkeys(kept.keys() - {job.booking.cluster}, 0.0) if kept and job.booking.cluster else {}
        )
        hub = next(reversed(self._external.values())) if self._external else ""
        if hub and job.booking.cluster not in ("", hub):
            avoid[hub] = 0.0
        self._unpublished_admissions[job.uid] = spans.reserved(workload, last, job.admission)
        self.ledger.put(
            Reservation(
                uid=job.uid,
                workload=workload.key,
                attempt=next_attempt_number(last),
                admission=job.admission,
                priority=job.priority,
                activation=workload.activation,
                traceparent=workload.traceparent,
                cluster=job.booking.cluster,
                avoid=self._pauses(workload, last, now) | avoid,
            )
        )
        self.totals.note(job.uid)

    def _counted_reservation(self, uid: str) -> CountedReservation | None:
        reservation, job = self.ledger.reservations.get(uid), self.engine.jobs.get(uid)
        if reservation is None or job is None:
            return None
        has_cluster = attempt_state(reservation, self.attempts.get(uid)).granted is not None
        return CountedReservation(job.local_queue_key, reservation.admission, has_cluster)


def retry_time(workload: WorkloadRecord) -> float:
    """When the delay that an admission check asked for is over."""
    delayed = (check for check in workload.checks.values() if check.state == "Retry" and check.requeue_after)
    return max((check.at + check.requeue_after for check in delayed), default=0.0)
