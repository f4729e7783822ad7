"""Finds a cluster for each reservation that has none: nominates, offers, and names the winner."""

import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from roadstead.admission.reasons import Reason, by_cluster, joined, shortened
from roadstead.admission.work_budget import WorkBudget
from roadstead.fleet.clusters import ClusterIndex
from roadstead.fleet.eligibility import ClusterEligibility
from roadstead.protocol.machine import DirtyKeys, Effect
from roadstead.protocol.messages import Heartbeat, RoundView
from roadstead.protocol.records import (
    DECLINED,
    NO_MANIFEST,
    Attempt,
    ClusterLiveness,
    ClusterRecord,
    Eviction,
    JobSummary,
    Lease,
    Record,
    Reservation,
    WorkloadRecord,
    uid_of,
)
from roadstead.protocol.streams import cluster_of
from roadstead.protocol.views import ObjectView
from roadstead_dispatch.attempts import LONGEST_REFUSAL
from roadstead_dispatch.clusters.connections import Connections
from roadstead_dispatch.clusters.health import FleetHealth
from roadstead_dispatch.clusters.liveness import LeaseSilence
from roadstead_dispatch.clusters.publisher import ClusterStatePublisher
from roadstead_dispatch.manifest_cache import ManifestCache
from roadstead_dispatch.offers import external, under_kueue
from roadstead_dispatch.offers.all_at_once import AllAtOnceStrategy
from roadstead_dispatch.offers.claims import Claims
from roadstead_dispatch.offers.nomination import Nomination, Nominator, open_check
from roadstead_dispatch.offers.progress import DispatchProgress
from roadstead_dispatch.offers.rounds import Rounds, job_summary

# A job with no eligible cluster keeps its quota for this long. Quota learns of a change in the fleet a moment
# before or after dispatch, and until they agree it would only reserve for the job again.
_NO_CLUSTER_SECONDS = 2.0
# A job whose clusters are all full keeps its quota for this long, since one of them may be about to preempt
# for it, or to see another job end.
_FULL_SECONDS = 2.0
# A decline is not stored and can be lost, so an unanswered offer is sent again after this long.
_REMINDER_SECONDS = 5.0
# A cluster that only has quota waits this long at most for the others to say whether they have nodes.
_NODES_SECONDS = 3.0
_MODEL_WORK_A_STEP = 15_000


class GiveBack(NamedTuple):
    """Why a job that no cluster has claimed must give its quota back."""

    eviction: Eviction
    declined: dict[str, Reason] = {}
    """The clusters that it should not be offered to again at once, with their reasons. Empty means full."""


class Dispatcher:
    """Finds a cluster for each job that has quota. The machine calls `place` until there is a result."""

    def __init__(
        self,
        objects: ObjectView,
        manifests: ManifestCache,
        dirty: DirtyKeys,
        secret: Callable[[], str],
        traceparent: str,
    ) -> None:
        self.index = ClusterIndex()
        self.connections = Connections(secret())
        self.claims = Claims(secret)
        self.rounds = Rounds(self.connections, self.claims)
        self.silence = LeaseSilence()
        self.publisher = ClusterStatePublisher(self.index, self.connections, self.silence, traceparent)
        self.health = FleetHealth(self.index, self.publisher.set_aside)
        self._objects = objects
        self._manifests = manifests
        self._dirty = dirty
        self._all_at_once = AllAtOnceStrategy(self.connections)
        self._now = 0.0
        self._unplaced: dict[str, DispatchProgress] = {}
        self._fleet = ClusterEligibility(objects.catalog, self.index)
        self._fleet_version = (-1, -1)

    def on_record(self, subject: str, seq: int, record: Record) -> None:
        if isinstance(record, Lease):
            self.silence.on_lease(subject, seq, record)
        elif isinstance(record, ClusterRecord):
            self.index.apply(subject, record)
        else:
            if isinstance(record, ClusterLiveness):
                self.silence.restore(cluster_of(subject), record)
            self.publisher.on_record(subject, seq, record)

    def on_heartbeat(self, cluster: str, heartbeat: Heartbeat) -> None:
        if self.connections.on_heartbeat(cluster, heartbeat):
            self._dirty.add_all(uid for uid, each in self._unplaced.items() if cluster in each.declined)
        if heartbeat.declined:
            self.connections.cluster(cluster).answered_at = self._now
            self._all_at_once.on_full(cluster, self._now)
        lack_nodes = set(heartbeat.lack_nodes)
        for key in heartbeat.declined:
            current = self.rounds.open.get(uid := uid_of(key))
            if current is not None and current.job.key == key and uid in self._unplaced:
                progress, refusal = self._unplaced[uid], heartbeat.refusals.get(key, "")
                if key in lack_nodes and not progress.needs_nodes:
                    continue  # It answers an earlier offer.
                progress.declined[cluster] = refusal and shortened(refusal, LONGEST_REFUSAL)
                if key in lack_nodes:
                    progress.lacks_nodes_since = min(progress.lacks_nodes_since, self._now)
                self._dirty.add(uid)

    def on_reconnect(self) -> None:
        """Start every round again. Claims expire, so one made during a long outage may never be read."""
        self.connections.on_reconnect()
        for uid in self._unplaced:
            self.rounds.close(uid)
        self._dirty.add_all(self._unplaced)

    def build_models(self) -> bool:
        """Build the models of the clusters whose queues have changed. False if that takes more steps."""
        budget = WorkBudget()
        budget.refill(_MODEL_WORK_A_STEP)
        return self.index.build_models(budget)

    def refresh(self, now: float) -> list[Effect]:
        """Take in what has changed in the fleet. Call this before `place`."""
        self._now = now
        for name in self.index.workers:
            self.connections.cluster(name)
        came_or_went, restarted = self.connections.listen(now)
        changed = came_or_went or self._fleet_version != (self._objects.seq, self.index.version)
        effects = self.publisher.step(self._objects.catalog, now, changed=changed)
        if changed or self._fleet_version[1] != self.index.version:
            self._fleet_version = (self._objects.seq, self.index.version)
            self._fleet = ClusterEligibility(self._objects.catalog, self.index, self._fleet)
            self._dirty.add_all(self._unplaced)
        for cluster in restarted:
            self.rounds.resend(cluster)
        return effects

    def place(
        self, workload: WorkloadRecord, reservation: Reservation, last: Attempt | None, now: float
    ) -> str | GiveBack | None:
        """The cluster that has won the job, or why it must give its quota back, or None for neither yet."""
        uid, current = reservation.uid, self.rounds.open.get(reservation.uid)
        if (progress := self._unplaced.get(uid)) is None:
            progress = self._unplaced[uid] = DispatchProgress(needs_nodes=self._prefers_nodes(reservation))
        sources = (workload, reservation, self._fleet)
        is_unchanged = sources == progress.offered_from
        job = current.job if current and is_unchanged else self.job_summary(workload, reservation, last)
        if current is not None and current.claim.is_claimed:
            nominated = (
                current.claim.tokens
                if is_unchanged
                else self._nominate(workload, job, reservation, last, now).clusters
            )
            winner = current.claim.settle(nominated)
            if winner is not None and not self.health.is_closed(winner, workload.namespace):
                del self._unplaced[uid]
                self.connections.cluster(winner).answered_at = now
                self.health.on_won(winner, workload.namespace, now)
                return winner
            self.rounds.close(uid)  # The claimant has gone silent, or may no longer take the job.
        nomination = self._nominate(workload, job, reservation, last, now)
        if progress.lacks_nodes_since < math.inf:
            have_answered = nomination.is_complete and progress.declined.keys() >= set(nomination.clusters)
            if have_answered or now >= (due := progress.lacks_nodes_since + _NODES_SECONDS):
                # No cluster has the nodes now. One that has quota may get them from its autoscaler.
                progress = self._unplaced[uid] = DispatchProgress()
                nomination = self._nominate(workload, job, reservation, last, now)
            else:
                nomination.review_at = min(nomination.review_at, due)
        progress.no_cluster_since = (
            min(progress.no_cluster_since, now) if nomination.fits_no_cluster else math.inf
        )
        if now >= progress.no_cluster_since + _NO_CLUSTER_SECONDS:
            self.drop(uid)
            if nomination.stopped:
                message = f"Its reservation was cancelled: {nomination.obstacle}."
                return GiveBack(Eviction(nomination.stopped, message, now))
            reason = joined("No cluster can take it any more", nomination.view(detailed=False).why)
            return GiveBack(Eviction.of("NoCluster", reason, now))
        give_back_at = self._give_back_at(workload, reservation, nomination, progress)
        if now >= give_back_at:
            self.drop(uid)
            return _declined(reservation, nomination, progress, now)
        review_at = min(nomination.review_at, progress.no_cluster_since + _NO_CLUSTER_SECONDS, give_back_at)
        if nomination.clusters or uid in self.rounds.open:
            review_at = min(review_at, self._offer(workload, reservation, last, job, nomination))
            progress.offered_from = sources
        if review_at < math.inf:
            self._dirty.add_at(review_at, uid)
        return None

    def place_external(
        self, workload: WorkloadRecord, reservation: Reservation, now: float
    ) -> str | GiveBack | None:
        """`place`, for a Workload that its own controller runs on the hub. No cluster is asked."""
        self._unplaced[workload.uid] = DispatchProgress()  # So that it is reviewed when the queues change.
        if self._objects.seq < workload.config_seq:
            return None
        outcome = external.place(workload, reservation, self._fleet, now)
        if outcome is not None:
            self.drop(workload.uid)
        return GiveBack(outcome) if isinstance(outcome, Eviction) else outcome

    def place_adopted(self, workload: WorkloadRecord) -> str | None:
        """`place`, for a job that Kueue has started. It keeps its quota while no agent can stop it."""
        self._unplaced[workload.uid] = DispatchProgress()  # So that it is reviewed when the fleet changes.
        if self._objects.seq < workload.config_seq or not (cluster := self._adopter(workload)[0]):
            return None
        self.drop(workload.uid)
        return cluster

    def _adopter(self, workload: WorkloadRecord) -> tuple[str, str]:
        assert workload.inherited is not None and workload.inherited.adoption is not None
        return under_kueue.cluster_of(workload, workload.inherited.adoption, self.index)

    def _prefers_nodes(self, reservation: Reservation) -> bool:
        if not self.index.nodes or len(self.index.workers) < 2:
            return False
        strategy = self._fleet.strategy(reservation.admission.queue)
        return strategy.dispatcher != "External" and not strategy.waits_for_cheaper

    def _give_back_at(
        self,
        workload: WorkloadRecord,
        reservation: Reservation,
        nomination: Nomination,
        progress: DispatchProgress,
    ) -> float:
        """When a job that every cluster has declined gives up its quota. Never, if it may wait on one."""
        clusters, declined = nomination.clusters, progress.declined
        is_declined = all(map(declined.__contains__, clusters)) if clusters else bool(reservation.avoid)
        full = [name for name in clusters if not declined[name]] if is_declined else []
        if not (nomination.is_complete and is_declined) or (
            full and self._may_wait_on(full, workload, reservation)
        ):
            progress.declined_since = math.inf
            return math.inf
        progress.declined_since = min(progress.declined_since, self._now)
        is_final = bool(clusters) and (not full or bool(declined.get(reservation.cluster)))
        return progress.declined_since + (0.0 if is_final else _FULL_SECONDS)

    def _may_wait_on(self, full: list[str], workload: WorkloadRecord, reservation: Reservation) -> bool:
        """Whether the offer stays open on full clusters, because quota cannot tell when they have room."""
        queue, admission = reservation.admission.queue, reservation.admission
        eligible = self._fleet.eligible(
            workload.kind, workload.namespace, workload.queue, queue, workload.allowed_routing
        )
        if eligible.reserve_first is None or not admission.flavors.isdisjoint(eligible.reserve_first):
            return True
        return any(
            eligible.clusters.get(name) is None
            or self.index.workers[name].record.asks_kueue
            or self.connections.cluster(name).queues_offers
            for name in full
        )

    def _offer(
        self,
        workload: WorkloadRecord,
        reservation: Reservation,
        last: Attempt | None,
        job: JobSummary,
        nomination: Nomination,
    ) -> float:
        """Send or update the job's offers. Returns when the job needs to be reviewed."""
        clusters, grant_preview, progress = nomination.clusters, {}, self._unplaced[job.uid]
        narrowed = None
        if nomination.is_all_at_once:
            narrowed = self._all_at_once.narrow(progress, clusters, len(self._unplaced), self._now)
        if narrowed is not None:
            clusters = narrowed[0]
        if asking := [name for name in clusters if self.index.workers[name].record.asks_kueue]:
            if (grant := self._manifests.grant_preview(workload, reservation)) is None:
                clusters = [name for name in clusters if name not in asking]
            else:
                grant_preview = dict.fromkeys(asking, replace(grant, config_maps=NO_MANIFEST))
        rules = {}
        if self.index.set_aside or (last and last.failed_nodes):
            rules = {name: self.health.rules_for_offer(name, job.namespace, last) for name in clusters}
        self.rounds.offer(
            job,
            clusters,
            grant_preview,
            rules,
            tentative=narrowed is not None,
            needs_nodes=progress.needs_nodes,
        )
        return narrowed[1] if narrowed is not None else self._remind(job.uid, clusters, progress)

    def _remind(self, uid: str, clusters: list[str], progress: DispatchProgress) -> float:
        """Send the offer again to clusters that have gone quiet without answering it."""
        if progress.reminded_at is None:
            progress.reminded_at = self._now
        if not (unanswered := [name for name in clusters if name not in progress.declined]):
            return math.inf
        if self._now >= progress.reminded_at + _REMINDER_SECONDS:
            progress.reminded_at, since = self._now, self._now - _REMINDER_SECONDS
            self.rounds.repeat(
                uid, [each for each in unanswered if self.connections.cluster(each).answered_at <= since]
            )
        return progress.reminded_at + _REMINDER_SECONDS

    def job_summary(
        self, workload: WorkloadRecord, reservation: Reservation, last: Attempt | None
    ) -> JobSummary:
        return job_summary(workload, reservation, last, self._fleet)

    def drop(self, uid: str) -> None:
        self._unplaced.pop(uid, None)
        self.rounds.close(uid)

    def _nominate(
        self,
        workload: WorkloadRecord,
        job: JobSummary,
        reservation: Reservation,
        last: Attempt | None,
        now: float,
    ) -> Nomination:
        if self._objects.seq < workload.config_seq:
            return Nomination(obstacle="dispatch is catching up on the configuration")
        nominator = Nominator(self._fleet, self.connections, now)
        return nominator.nominate(workload, job, reservation, last, self._unplaced[reservation.uid])

    def describe(
        self,
        workload: WorkloadRecord,
        reservation: Reservation | None,
        last: Attempt | None,
        now: float,
        *,
        detailed: bool,
    ) -> RoundView | None:
        """Why a job has no cluster.

        One that is not on offer gets only a `detailed` answer: where it could run.
        """
        if workload.external is not None:
            return (
                RoundView(open_check(workload, reservation, self._objects.catalog)) if reservation else None
            )
        if reservation is not None and reservation.uid in self._unplaced:
            if workload.adopted_in(reservation.attempt):
                return RoundView(self._adopter(workload)[1])
            job = self.job_summary(workload, reservation, last)
            return self._nominate(workload, job, reservation, last, now).view(detailed=detailed)
        local = self._objects.catalog.local_queue(workload.namespace, workload.queue)
        if not detailed or local is None:
            return None
        queue, pod_sets = local.cluster_queue, workload.pod_sets
        if reservation is not None:
            queue = reservation.admission.queue
            pod_sets = self.job_summary(workload, reservation, last).pod_sets
        nomination = Nominator(self._fleet, self.connections, now).eligible(workload, queue, pod_sets)
        backoffs = (
            last.backoffs if last is not None and last.ending is not None and reservation is None else {}
        )
        refusals = {
            name: joined("it gave the job back", backoffs[name].why, separator=": ")
            for name in nomination.clusters
            if name in backoffs
        }
        nomination.keep([name for name in nomination.clusters if name not in refusals], refusals)
        return nomination.view(detailed=True)


def _declined(
    reservation: Reservation, nomination: Nomination, progress: DispatchProgress, now: float
) -> GiveBack:
    """Give the quota back, and back off from the clusters that refused the job.

    Of those that were merely full, only the booked one is backed off from: quota counted on no other's room.
    """
    answers = {name: progress.declined[name] for name in nomination.clusters}
    declined = {name: reason for name, reason in answers.items() if reason or name == reservation.cluster}
    reasons = {name: reason or "it has no room" for name, reason in (declined or answers).items()}
    reason = joined(
        "No cluster took it, so it gave its quota back", by_cluster(reasons or nomination.passed_over)
    )
    return GiveBack(Eviction.of(DECLINED, reason, now), declined)
