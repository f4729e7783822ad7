"""Which clusters a reserved job is offered to, and why not to the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from roadstead.admission.reasons import BACKING_OFF, Reason, by_cluster, joined
from roadstead.admission.request import request_of
from roadstead.admission.shortages import never_fits
from roadstead.api.catalog import Catalog, InactiveReason
from roadstead.fleet.eligibility import ClusterEligibility
from roadstead.fleet.strategy import Strategy, cost_on
from roadstead.jobs.pod_set import PodSet
from roadstead.protocol.messages import RoundView
from roadstead.protocol.records import Attempt, JobSummary, Reservation, WorkloadRecord
from roadstead_dispatch.clusters.connections import Connections
from roadstead_dispatch.offers.incremental import widen
from roadstead_dispatch.offers.progress import DispatchProgress


@dataclass(slots=True)
class Nomination:
    """The clusters that may win one job at this moment, and why each of the others may not."""

    clusters: list[str] = field(default_factory=list)
    passed_over: dict[str, Reason] = field(default_factory=dict)
    obstacle: str = ""
    """Why it is offered to no cluster, if that is not the clusters' doing."""
    fits_no_cluster: bool = False
    """No cluster could take it even if all were idle, so it should not hold quota."""
    stopped: str = ""
    """Kueue's reason for the eviction, if the job's queue has been stopped or deleted."""
    is_all_at_once: bool = False
    is_complete: bool = False
    """No cluster will be added later, by a further round or by an external dispatcher."""
    review_at: float = math.inf

    def keep(self, clusters: list[str], otherwise: Mapping[str, Reason]) -> None:
        self.clusters, self.passed_over = clusters, {**otherwise, **self.passed_over}

    def view(self, *, detailed: bool) -> RoundView:
        if self.clusters:
            reason = by_cluster(dict.fromkeys(self.clusters, "offered, and not claimed yet"))
        else:
            reason = (
                self.obstacle or by_cluster(self.passed_over) or "no cluster is connected; start an agent"
            )
        return RoundView(reason, tuple(self.clusters), self.passed_over if detailed else {})


@dataclass(slots=True)
class Nominator:
    """Works out a job's `Nomination` from its eligible clusters, its admission checks and its strategy."""

    fleet: ClusterEligibility
    connections: Connections
    now: float

    def eligible(
        self, workload: WorkloadRecord, queue: str, pod_sets: tuple[PodSet, ...], only: str = ""
    ) -> Nomination:
        """The clusters that could run it, whatever the strategy. With `only`, just that one is checked."""
        eligible = self.fleet.eligible(
            workload.kind, workload.namespace, workload.queue, queue, workload.allowed_routing
        )
        if eligible.problem is not None:
            return Nomination(obstacle=eligible.problem.message, fits_no_cluster=True)
        able = [only] if only in eligible.clusters else list(eligible.clusters)
        too_small: dict[str, Reason] = {}
        if eligible.workers.has_known:
            template, amounts, _ = request_of(pod_sets)
            for name in able:
                if (there := eligible.clusters[name]) and (cause := never_fits(there, template, amounts)):
                    too_small[name] = cause[1]
            able = [name for name in able if name not in too_small]
        passed_over = too_small | eligible.passed_over if too_small else eligible.passed_over
        return Nomination(able, passed_over, fits_no_cluster=not able and bool(self.fleet.index.workers))

    def nominate(
        self,
        workload: WorkloadRecord,
        job: JobSummary,
        reservation: Reservation,
        last: Attempt | None,
        progress: DispatchProgress,
    ) -> Nomination:
        if stop := stopped_queue(workload, job.cluster_queue, self.fleet.catalog):
            return Nomination(obstacle=stop.message, fits_no_cluster=True, stopped=stop.reason)
        strategy = self.fleet.strategy(job.cluster_queue)
        obstacle = open_check(workload, reservation, self.fleet.catalog)
        if not obstacle and (booked := self._booked_cluster(workload, job, reservation, strategy, progress)):
            return booked
        nomination = self.eligible(workload, job.cluster_queue, job.pod_sets)
        if obstacle:
            nomination.clusters, nomination.obstacle = [], obstacle
            return nomination
        if reservation.avoid:
            self._avoid(nomination, reservation, last)
        if strategy.dispatcher == "External":
            _apply_external_nomination(nomination, workload, reservation)
        elif strategy.dispatcher == "AllAtOnce":
            nomination.is_all_at_once = nomination.is_complete = True
        else:
            costs = None
            if strategy.dispatcher == "Cheapest":
                pod_sets = reservation.admission.pod_sets
                costs = {name: cost_on(self.fleet.prices(name), pod_sets) for name in nomination.clusters}
            asked, later, review_at = widen(
                progress, strategy, nomination.clusters, costs, reservation.admission.at, self.now
            )
            nomination.keep(asked, later)
            nomination.is_complete, nomination.review_at = not later, min(nomination.review_at, review_at)
        return nomination

    def _booked_cluster(
        self,
        workload: WorkloadRecord,
        job: JobSummary,
        reservation: Reservation,
        strategy: Strategy,
        progress: DispatchProgress,
    ) -> Nomination | None:
        """The cluster on which quota booked room is asked alone, until it declines or says nothing."""
        cluster = reservation.cluster
        if (
            not cluster
            or progress.is_widened
            or strategy.waits_for_cheaper
            or strategy.dispatcher == "External"
        ):
            return None
        if progress.booked_asked_at is None:
            progress.booked_asked_at = self.now
        nomination = self.eligible(workload, job.cluster_queue, job.pod_sets, only=cluster)
        nomination.review_at = self.connections.answer_due([cluster], progress.booked_asked_at)
        if (
            nomination.clusters == [cluster]
            and cluster not in progress.declined
            and self.now < nomination.review_at
        ):
            return nomination
        progress.is_widened, progress.first_asked, progress.asked_at = True, (), progress.booked_asked_at
        progress.asked.add(cluster)
        return None

    def _avoid(self, nomination: Nomination, reservation: Reservation, last: Attempt | None) -> None:
        reasons: dict[str, Reason] = {}
        for name in nomination.clusters:
            if (until := reservation.avoid.get(name)) == 0:
                reasons[name] = "its room is being kept for another job"
            elif until is not None and self.now < until:
                backoff = last.backoffs.get(name) if last else None
                unready = "the job's pods did not become ready there, so other clusters are tried first"
                reasons[name] = joined(BACKING_OFF, backoff.why, separator=": ") if backoff else unready
                nomination.review_at = min(nomination.review_at, until)
        nomination.keep([name for name in nomination.clusters if name not in reasons], reasons)


def stopped_queue(workload: WorkloadRecord, name: str, catalog: Catalog) -> InactiveReason | None:
    """Holding or deleting a queue leaves running jobs alone, but lets none start."""
    local, queue = catalog.local_queue(workload.namespace, workload.queue), catalog.get("ClusterQueue", name)
    if local is None or local.cluster_queue != name:
        return InactiveReason("LocalQueueStopped", f"LocalQueue {workload.queue} was deleted")
    if local.stop_policy != "None":
        return InactiveReason(
            "LocalQueueStopped", f"LocalQueue {workload.queue} has the stopPolicy {local.stop_policy}"
        )
    if queue is None:
        return InactiveReason("ClusterQueueStopped", f"ClusterQueue {name} was deleted")
    if problem := catalog.termination(name):
        return InactiveReason("ClusterQueueStopped", f"ClusterQueue {name} is inactive: {problem.message}")
    if (policy := queue.body.spec.stop_policy) != "None":
        return InactiveReason("ClusterQueueStopped", f"ClusterQueue {name} has the stopPolicy {policy}")
    return None


def open_check(workload: WorkloadRecord, reservation: Reservation, catalog: Catalog) -> str:
    for check in catalog.checks(reservation.admission.queue, reservation.admission.flavors):
        if catalog.is_built_in(check):
            continue
        if (state := workload.checks.get(check)) is None or state.attempt != reservation.attempt:
            return f"waiting for the controller of AdmissionCheck {check}"
        if state.state != "Ready":
            return f"AdmissionCheck {check} is {state.state}: {state.message}"
    return ""


def _apply_external_nomination(
    nomination: Nomination, workload: WorkloadRecord, reservation: Reservation
) -> None:
    given = workload.nominated
    names = given.clusters if given is not None and given.attempt == reservation.attempt else ()
    eligible, known = nomination.clusters, nomination.passed_over
    reasons = {name: known.get(name, "there is no such cluster") for name in names if name not in eligible}
    reasons |= {
        name: "the external dispatcher has not nominated it" for name in eligible if name not in names
    }
    nomination.keep([name for name in names if name in eligible], reasons)
    if not names:
        nomination.obstacle = "waiting for the external dispatcher to set status.nominatedClusterNames"
