"""Offer rounds. They are soft state: a new leader simply opens new ones."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from roadstead.protocol.messages import Offer
from roadstead.protocol.records import Posting, Reservation, Workload
from roadstead.protocol.streams import CLAIMS
from roadstead_dispatch.fleet import Cluster, Fleet


@dataclass(slots=True)
class Round:
    job: Posting
    claim: str
    tokens: dict[str, str] = field(default_factory=dict)
    claimed_with: str | None = None

    @property
    def winner(self) -> str | None:
        return next((name for name, token in self.tokens.items() if token == self.claimed_with), None)


class Rounds:
    def __init__(self, fleet: Fleet, secret: Callable[[], str]) -> None:
        self.open: dict[str, Round] = {}
        self._by_claim: dict[str, Round] = {}
        self._fleet = fleet
        self._secret = secret

    def offer(self, job: Posting, clusters: list[str]) -> None:
        """Open the job's round, or bring it up to date."""
        current = self.open.get(job.uid)
        if current is None:
            current = self.open[job.uid] = Round(job, CLAIMS.subject(self._secret()))
            self._by_claim[current.claim] = current
        changed, current.job = current.job != job, job
        for name in current.tokens.keys() - clusters:
            del current.tokens[name]
            self._fleet.cluster(name).news[job.key] = None
        for name in clusters:
            if changed or name not in current.tokens:
                token = current.tokens.setdefault(name, self._secret())
                self._fleet.cluster(name).news[job.key] = Offer(job, current.claim, token)

    def on_claim(self, subject: str, token: str) -> str | None:
        """Returns the workload's UID, if the round is still open."""
        if (claimed := self._by_claim.get(subject)) is None:
            return None
        claimed.claimed_with = token
        return claimed.job.uid

    def close(self, uid: str, winner: str = "") -> None:
        """The winner keeps its offer, and so its hold, until the grant reaches it."""
        if (closed := self.open.pop(uid, None)) is not None:
            del self._by_claim[closed.claim]
            for name in closed.tokens.keys() - {winner}:
                self._fleet.cluster(name).news[closed.job.key] = None

    def resend(self, cluster: Cluster) -> None:
        for each in self.open.values():
            if (token := each.tokens.get(cluster.name)) is not None:
                cluster.news[each.job.key] = Offer(each.job, each.claim, token)


def posting(workload: Workload, held: Reservation) -> Posting:
    """Pod sets carry the selectors of the manager's flavors, so a worker picks only flavors that agree."""
    pod_sets = tuple(
        replace(pod_set, placement=pod_set.placement.plus(admitted.placement))
        if admitted.placement.node_selector or admitted.placement.tolerations
        else pod_set
        for pod_set, admitted in zip(workload.pod_sets, held.admission.pod_sets, strict=True)
    )
    return Posting(
        workload.uid,
        held.attempt,
        workload.kind,
        workload.namespace,
        workload.name,
        workload.queue,
        held.admission.queue,
        workload.created,
        pod_sets,
        held.priority,
        workload.traceparent,
    )
