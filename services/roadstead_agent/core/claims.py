"""Where a claim is made. An offer waits for the cluster's own quota, and is claimed once it holds room."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from roadstead.admission.engine import Engine
from roadstead.admission.explain import Explainer
from roadstead.admission.reasons import Reason, shortened
from roadstead.admission.workload import State
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.protocol.machine import DirtyKeys, Effect, Span, SpanName, Write
from roadstead.protocol.messages import Offer
from roadstead.protocol.records import Claim, JobSummary
from roadstead.protocol.streams import CLAIMS
from roadstead_agent.core.admitter import Admitter
from roadstead_agent.core.node_fit import NodeFit, keeping_off
from roadstead_agent.core.references import ReferenceChecks
from roadstead_agent.core.runs import Runs

MAX_HOLDS = 64
HOLD_SECONDS = 10.0
# Long enough for a cluster with free room for the whole job to claim first.
SECOND_BEST_DELAY_SECONDS = 0.5
_BLOCKED_SECONDS = 0.1
_LONGEST_REFUSAL = 1000


@dataclass(slots=True)
class _Hold:
    """Room that the engine keeps for an offer while the agent claims it and waits for the grant."""

    claim_at: float
    second_best: bool
    """The job would have to preempt here, would get fewer pods than it asked for, or lacks a pull secret."""
    lacks_nodes: bool = False
    """The offer is only for a cluster whose nodes can hold the job, and these cannot."""
    lacks_secret: bool = False
    """It is second best only for want of a pull secret."""
    claimed: str = ""
    """The subject of the claim that has been written for it."""
    won: bool = False
    expires_at: float = 0.0


class OfferClaimer:
    """The open offers of one cluster. It queues each with the admitter, and claims those that get room."""

    def __init__(
        self, engine: Engine, admitter: Admitter, runs: Runs, fit: NodeFit, spans: list[Span]
    ) -> None:
        self.offers: dict[str, Offer] = {}
        self.dirty = DirtyKeys()
        self.references = ReferenceChecks(self.dirty)
        self._engine = engine
        self._admitter = admitter
        self._runs = runs
        self._fit = fit
        self._spans = spans
        self._offered_at: dict[str, float] = {}
        self._awaiting_reply: set[str] = set()
        """Offers for which dispatch wants to hear if they cannot start here."""
        self._holds: dict[str, _Hold] = {}
        self._claims: dict[str, str] = {}
        """The run key of each claim in flight, by subject."""
        self._declines: dict[str, str] = {}
        """Why the configuration rules each offer out, or empty. It is worked out once for each."""
        self._faults: dict[str, str] = {}
        """Offers that are set aside, and why."""

    @property
    def spare_holds(self) -> int:
        return MAX_HOLDS - len(self._holds)

    def on_offer(self, offer: Offer) -> None:
        self.offers[key := offer.job.key] = offer
        self._declines.pop(key, None)
        self.dirty.add(key)
        if offer.reply_if_full:
            self._awaiting_reply.add(key)

    def withdraw(self, key: str) -> None:
        if self._close(key, "lost"):
            self.dirty.add(key)

    def _close(self, key: str, result: str) -> bool:
        if (offer := self.offers.pop(key, None)) is None:
            return False
        self._faults.pop(key, None)
        self._declines.pop(key, None)
        job, since = offer.job, self._offered_at.pop(key, 0.0)
        attributes: dict[str, str | float] = {
            "attempt": job.attempt,
            "result": result,
            "had_room": key in self._holds,
        }
        self._spans.append(Span(SpanName.CLAIM, job.workload, job.traceparent, since, attributes))
        return True

    def set_aside(self, key: str, why: str) -> None:
        """The agent's own code has raised an error for the offer. It is declined while it stays open."""
        self._holds.pop(key, None)
        if key in self.offers:
            self._faults[key] = f"its agent cannot handle the job: {why}"

    def _decline_reason(self, job: JobSummary, config: WorkerConfig) -> str:
        if (reason := self._faults.get(key := job.key) or self._declines.get(key)) is None:
            rules = self.offers[key].node_rules
            reason = self._declines[key] = config.decline_reason(job) or self._fit.refusal(job, rules)
        return reason

    def on_config_changed(self) -> None:
        self._declines.clear()
        self.dirty.add_all(self.offers)

    def on_nodes_changed(self) -> None:
        self.dirty.add_all(key for key, hold in self._holds.items() if hold.lacks_nodes)

    def on_feed_restart(self) -> None:
        """Dispatch is about to send every open offer again, so the known ones are dropped.

        One with a hold stays, because its grant may be on the way. Its withdrawal may have been lost, so it
        stops being tentative: the claim will then show whether it is still open.
        """
        for key, offer in list(self.offers.items()):
            if key not in self._holds or self._is_deferred(key):
                self.withdraw(key)
            elif offer.tentative:
                self.offers[key] = replace(offer, tentative=False)

    def on_grant(self, key: str, *, is_won: bool) -> None:
        """The offer is over. Its place in the engine now belongs to the run."""
        self._close(key, "won" if is_won else "lost")
        self._holds.pop(key, None)
        self._admitter.on_run_changed(key)

    def hold(self, key: str, now: float, *, second_best: bool) -> None:
        offer = self.offers.get(key)
        lacks_secret = not second_best and offer is not None and self.references.lacks_wanted(offer.job)
        second_best |= lacks_secret
        claim_at = now + SECOND_BEST_DELAY_SECONDS if second_best else now
        self._holds[key] = _Hold(claim_at, second_best, lacks_secret=lacks_secret)
        self.dirty.add(key)

    def requeue(self, key: str, now: float) -> None:
        """The engine has taken back the offer's room, so the offer waits again."""
        self._holds.pop(key, None)
        if (job := self._engine.jobs.get(key)) is not None:
            self._engine.release(job, requeue_at=now)

    def on_claim(self, subject: str, won: bool) -> None:
        key = self._claims.pop(subject, "")
        offer, hold = self.offers.get(key), self._holds.get(key)
        is_current = offer is not None and offer.claim == subject
        if hold is not None and is_current and won:
            hold.won = True
            self.dirty.add(key)
        elif hold is not None and hold.claimed == subject:
            hold.claimed = ""  # The offer may come again before the hold is released, and need a new claim.
        if is_current and not won:
            self.withdraw(key)

    def reconcile(self, key: str, config: WorkerConfig, now: float) -> list[Effect]:
        if (offer := self.offers.get(key)) is not None:
            self._offered_at.setdefault(key, now)
        if offer is None or self._decline_reason(offer.job, config):
            self._holds.pop(key, None)
            self._admitter.withdraw(key)
            return []
        may_queue = key in self._engine.jobs or self.references.are_present(offer.job, now)
        job = keeping_off(offer.job, self._fit.nodes_to_avoid(offer.job, offer.node_rules))
        if not (may_queue and self._admitter.request(job, config, now)):
            self._holds.pop(key, None)
        if (hold := self._holds.get(key)) is None:
            return []
        if not hold.claimed:
            hold.lacks_nodes = offer.needs_nodes and not self._fit.can_hold(offer.job, self._promised())
        if not hold.claimed and self.is_blocked(key, config):
            hold.claim_at = max(hold.claim_at, now + _BLOCKED_SECONDS)
        return self._reconcile_hold(key, offer, hold, now)

    def _promised(self) -> list[str]:
        return [*self._runs.unready(), *(key for key, hold in self._holds.items() if hold.claimed)]

    def _reconcile_hold(self, key: str, offer: Offer, hold: _Hold, now: float) -> list[Effect]:
        """Writes the claim when it is due, and gives up the room if a won claim brings no grant."""
        if self._is_deferred(key):
            hold.claim_at = math.inf
            return []
        if hold.claim_at == math.inf:  # It was deferred. The other clusters have only now got the offer.
            hold.claim_at = now + SECOND_BEST_DELAY_SECONDS * hold.second_best
        if now < hold.claim_at:
            self.dirty.add_at(hold.claim_at, key)
        elif hold.claimed != offer.claim:
            hold.claimed, hold.won, hold.expires_at = offer.claim, False, 0.0
            if offer.claim not in self._claims:
                self._claims[offer.claim] = key
                return [Write(CLAIMS, offer.claim, Claim(offer.token, traceparent=offer.job.traceparent), 0)]
        elif hold.won and not hold.expires_at:
            hold.expires_at = now + HOLD_SECONDS
            self.dirty.add_at(hold.expires_at, key)
        elif hold.won and now >= hold.expires_at:
            self.withdraw(key)  # If the grant does come later, the job is admitted afresh.
        return []

    def _is_deferred(self, key: str) -> bool:
        """A tentative offer is not claimed with second-best room, since another cluster may do better."""
        hold = self._holds.get(key)
        return hold is not None and (hold.lacks_nodes or (hold.second_best and self.offers[key].tentative))

    def is_blocked(self, key: str, config: WorkerConfig) -> bool:
        """Under blockAdmission a job is claimed only once those before it have their pods ready."""
        if key not in self._holds or not config.readiness(self.offers[key].job).one_at_a_time:
            return False
        return next(iter(self._holds)) != key or not self._runs.all_ready()

    def refusal(self, job: JobSummary, config: WorkerConfig) -> Reason:
        """Why an offer is not in the engine, once that is known."""
        status = self._admitter.status(job.key)
        return (
            self._decline_reason(job, config)
            or self.references.known_problem(job)
            or (status.why if status else "")
        )

    def _is_undecided(self, job: JobSummary, config: WorkerConfig) -> bool:
        """Of an offer that is not in the engine: whether an answer that is on its way may change that."""
        status = self._admitter.status(job.key)
        return (
            not self.refusal(job, config)
            or self.references.is_checking(job)
            or (status is not None and status.state == "undecided")
        )

    def take_lacking_nodes(self) -> set[str]:
        """The offers that have quota here and no nodes. They are told of even while every hold is taken."""
        found = {key for key, hold in self._holds.items() if hold.lacks_nodes} & self._awaiting_reply
        self._awaiting_reply -= found
        return found

    def take_declined(self, config: WorkerConfig, now: float) -> dict[str, Reason]:
        """The offers that cannot start here, and why. No reason means that the cluster is full.

        Call it when the engine has no more decisions to make.
        """
        if not (self.spare_holds and self._awaiting_reply):
            return {}
        declined: dict[str, Reason] = {}
        undecided = set()
        for key in self._awaiting_reply & self.offers.keys():
            job, summary = self._engine.jobs.get(key), self.offers[key].job
            if job is None and self._is_undecided(summary, config):
                undecided.add(key)
            elif job is None:
                # The admitter's reason is left out: the job is queued there, so the cluster is only full.
                refusal = self._decline_reason(summary, config) or self.references.known_problem(summary)
                declined[key] = refusal[:_LONGEST_REFUSAL]
            elif job.state is State.BLOCKED or (job.state is State.PENDING and not job.could_ever_fit):
                wait = Explainer(self._engine, now).explain(job)
                declined[key] = shortened(wait.why, _LONGEST_REFUSAL) if wait else ""
            elif job.state is not State.QUOTA_RESERVED or self._is_deferred(key):
                declined[key] = ""
            elif (hold := self._holds.get(key)) and hold.lacks_secret and not self.is_blocked(key, config):
                # The manager knows nothing of Secrets, and may have asked this cluster alone. Now it asks
                # the others, and this one still claims the job if none of them is quicker.
                declined[key] = ""
        self._awaiting_reply = undecided
        return declined
