"""The offers that are open. They are not stored: a new leader simply makes new ones."""

from dataclasses import dataclass, field

from roadstead.admission.request import bind
from roadstead.fleet.eligibility import ClusterEligibility
from roadstead.protocol.messages import Offer
from roadstead.protocol.nodes import NO_NODE_RULES, NodeRules
from roadstead.protocol.records import Attempt, Grant, JobSummary, Reservation, WorkloadRecord
from roadstead_dispatch.clusters.connections import Cluster, Connections
from roadstead_dispatch.offers.claims import Claims, ClaimState


@dataclass(slots=True)
class Round:
    """One job's offers, from when the first is sent until a cluster wins or the job is withdrawn."""

    job: JobSummary
    claim: ClaimState
    tentative: bool = False
    needs_nodes: bool = False
    grant_preview: dict[str, Grant] = field(default_factory=dict)
    node_rules: dict[str, NodeRules] = field(default_factory=dict)

    def offer_to(self, cluster: str) -> Offer:
        return Offer(
            self.job,
            self.claim.subject,
            self.claim.tokens[cluster],
            reply_if_full=True,
            tentative=self.tentative,
            grant_preview=self.grant_preview.get(cluster),
            needs_nodes=self.needs_nodes,
            node_rules=self.node_rules.get(cluster, NO_NODE_RULES),
        )


class Rounds:
    """Every open round by its job's UID. It queues the offers and withdrawals for each cluster."""

    def __init__(self, connections: Connections, claims: Claims) -> None:
        self.open: dict[str, Round] = {}
        self._connections = connections
        self._claims = claims

    def offer(
        self,
        job: JobSummary,
        clusters: list[str],
        grant_preview: dict[str, Grant],
        node_rules: dict[str, NodeRules],
        *,
        tentative: bool,
        needs_nodes: bool,
    ) -> None:
        """Open the job's round, or bring it up to date."""
        current = self.open.get(job.uid)
        if current is None:
            current = self.open[job.uid] = Round(job, self._claims.open(job.uid))
        before = (current.job, current.tentative, current.needs_nodes, current.node_rules)
        changed = before != (job, tentative, needs_nodes, node_rules)
        changed |= current.grant_preview.keys() != grant_preview.keys()
        current.job, current.tentative, current.needs_nodes = job, tentative, needs_nodes
        current.grant_preview, current.node_rules = grant_preview, node_rules
        for name in current.claim.tokens.keys() - clusters:
            del current.claim.tokens[name]
            self._connections.cluster(name).pending_updates[job.key] = None
        for name in clusters:
            if changed or name not in current.claim.tokens:
                self._claims.allow(current.claim, name)
                self._connections.cluster(name).pending_updates[job.key] = current.offer_to(name)

    def repeat(self, uid: str, clusters: list[str]) -> None:
        current = self.open[uid]
        for name in clusters:
            self._connections.cluster(name).pending_updates[current.job.key] = current.offer_to(name)

    def close(self, uid: str, winner: str = "") -> None:
        """Withdraw the job's offers.

        The winner's stays, so that it keeps the room until its grant arrives.
        """
        if (closed := self.open.pop(uid, None)) is not None:
            self._claims.close(closed.claim)
            for name in closed.claim.tokens.keys() - {winner}:
                self._connections.cluster(name).pending_updates[closed.job.key] = None

    def resend(self, cluster: Cluster) -> None:
        for each in self.open.values():
            if cluster.name in each.claim.tokens:
                cluster.pending_updates[each.job.key] = each.offer_to(cluster.name)


def job_summary(
    workload: WorkloadRecord, reservation: Reservation, last: Attempt | None, fleet: ClusterEligibility
) -> JobSummary:
    queue = reservation.admission.queue
    tenant, retries = fleet.catalog.owning_tenant("ClusterQueue", queue), workload.node_failure_retries
    failures = len(last.failed_nodes) if last and last.activation == reservation.activation else 0
    return JobSummary(
        uid=workload.uid,
        attempt=reservation.attempt,
        kind=workload.kind,
        namespace=workload.namespace,
        name=workload.name,
        local_queue=workload.queue,
        cluster_queue=queue,
        created=workload.created,
        pod_sets=bind(workload.pod_sets, reservation.checked_pod_sets(workload), may_shrink=True),
        priority=reservation.priority,
        references=workload.references,
        wanted_references=workload.wanted_references,
        traceparent=workload.traceparent,
        container_sizes=workload.container_sizes,
        rule_flags=workload.rule_flags,
        readiness=fleet.readiness,
        source=workload.source,
        is_admins=workload.is_admins,
        # A job with no submitter is from the previous release, which did not check for unknown fields.
        is_lenient=workload.is_lenient or workload.submitter is None,
        tenant=tenant.name if tenant else "",
        node_failure_retries=max(
            0, (fleet.node_failure_retries(queue) if retries is None else retries) - failures
        ),
    )
