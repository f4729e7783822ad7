"""Which clusters a reserved job is offered to. The strategy is AllAtOnce: every one that may take it."""

import math
from dataclasses import dataclass, field

from roadstead.api.catalog import Catalog
from roadstead.protocol.messages import RoundView
from roadstead.protocol.records import Attempt, Reservation, Workload
from roadstead_dispatch.fleet import Cluster

_LONGEST_BACKOFF_SECONDS = 60.0


@dataclass(slots=True)
class Nomination:
    clusters: list[str] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)
    obstacle: str = ""
    """Why no cluster was considered at all."""
    review_at: float = math.inf

    def view(self) -> RoundView:
        if self.clusters:
            message = f"offered to {', '.join(self.clusters)}, and not claimed yet"
        elif self.passed_over:
            message = "; ".join(f"{name}: {why}" for name, why in list(self.passed_over.items())[:5])
        else:
            message = self.obstacle or "no cluster is connected; start an agent"
        return RoundView(message, tuple(self.clusters), self.passed_over)


def nominate(
    workload: Workload,
    held: Reservation,
    last: Attempt | None,
    catalog: Catalog,
    fleet: dict[str, Cluster],
    now: float,
) -> Nomination:
    names = list(fleet)
    for check in catalog.checks(held.admission.queue, held.admission.flavors):
        if problem := catalog.check_problem(check):
            return Nomination(obstacle=problem.message)
        if config := catalog.get("MultiKueueConfig", catalog.multikueue_config(check) or ""):
            names = list(config.body.spec.clusters)
        elif (said := workload.checks.get(check)) is None or said.attempt != held.attempt:
            return Nomination(obstacle=f"waiting for the controller of AdmissionCheck {check}")
        elif said.state != "Ready":
            return Nomination(obstacle=f"AdmissionCheck {check} is {said.state}: {said.message}")
    nomination = Nomination()
    rejections = _rejections(last) if last else {}
    for name in names:
        cluster = fleet.get(name)
        until, message = rejections.get(name, (0.0, ""))
        if cluster is None or cluster.record is None:
            nomination.passed_over[name] = (
                f"no agent has connected under this name; start one with --cluster {name}"
            )
        elif not cluster.connected:
            nomination.passed_over[name] = "its agent is not connected"
        elif workload.kind not in cluster.record.kinds:
            nomination.passed_over[name] = f"it does not serve the kind {workload.kind}"
        elif now < until:
            nomination.passed_over[name] = f"it rejected the job, and will be asked again shortly: {message}"
            nomination.review_at = min(nomination.review_at, until)
        else:
            nomination.clusters.append(name)
    return nomination


def _rejections(last: Attempt) -> dict[str, tuple[float, str]]:
    """Until when each cluster that rejected the job is left out. The wait doubles with each rejection."""
    backoffs: dict[str, float] = {}
    rejections = {}
    for past in last.history:
        if past.ending.outcome == "rejected":
            backoffs[past.cluster] = min(_LONGEST_BACKOFF_SECONDS, 2 * backoffs.get(past.cluster, 0.5))
            rejections[past.cluster] = (past.ending.at + backoffs[past.cluster], past.ending.message)
    return rejections
