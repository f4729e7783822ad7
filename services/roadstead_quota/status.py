"""What quota says when asked: why a job waits, and the status of queues and cohorts."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from roadstead.admission.cache.hierarchy import CohortNode, QueueNode
from roadstead.admission.eligible_clusters import NO_CLUSTER
from roadstead.admission.engine import Engine
from roadstead.admission.explain import Explainer, PendingReason
from roadstead.admission.reasons import Unscreened, by_cluster, joined
from roadstead.admission.workload import State
from roadstead.api.kueue.types import LocalQueueSpec
from roadstead.api.parsing.documents import Manifest
from roadstead.fleet.queue_status import (
    Tally,
    activity,
    by_flavor,
    local_queue_status,
    share_status,
    usage_status,
)
from roadstead.fleet.tenant_conversion import PreviewedPreemption, preview
from roadstead.protocol.messages import Query
from roadstead.protocol.records import requeue_time
from roadstead.protocol.recovery import RECOVERING
from roadstead_quota.machine import QuotaMachine, retry_time


def explain_jobs(machine: QuotaMachine, query: Query, now: float) -> dict[str, PendingReason]:
    explainer = Explainer(machine.engine, now)
    views = {}
    for uid in query.about:
        workload = machine.workloads.live.get(uid)
        job = machine.engine.jobs.get(uid)
        if fault := machine.set_aside.get(uid):
            views[uid] = PendingReason("Misconfigured", "SetAside", _set_aside_reason(fault))
        elif job is not None and job.admission is None and machine.is_paused:
            views[uid] = PendingReason("Waiting", "PendingEvaluation", RECOVERING)
        elif job is not None and (pending := explainer.explain(job, with_position=query.detailed)):
            views[uid] = _with_refusals(machine, uid, pending, now, is_blocked=job.state is State.BLOCKED)
        elif workload is not None and retry_time(workload) > now:
            message = f"an admission check asked for a retry in {math.ceil(retry_time(workload) - now)}s"
            views[uid] = PendingReason("Waiting", "PendingEvaluation", message)
        elif workload is not None and (until := requeue_time(workload, machine.attempts.get(uid))) > now:
            message = f"its pods did not all become ready, so it is queued again in {math.ceil(until - now)}s"
            views[uid] = PendingReason("Waiting", "PendingEvaluation", message)
    return views


def _set_aside_reason(fault: str) -> Unscreened:
    """The text of the exception may name any job that the engine had in hand, so a tenant is not shown it."""
    lead, advice = "the quota service failed on it, and has set it aside", "Delete it, and tell an admin"
    return Unscreened(f"{lead}: {fault}. {advice}", f"{lead}. {advice}")


def _with_refusals(
    machine: QuotaMachine, uid: str, pending: PendingReason, now: float, *, is_blocked: bool
) -> PendingReason:
    """Add the clusters' own reasons, from the attempt. The engine knows only that they gave the job back."""
    last = machine.attempts.get(uid)
    pauses = {name: at for name, at in machine.pauses(uid, now).items() if last and name in last.backoffs}
    if last is None or pending.outlook != "Waiting":
        return pending
    if not pauses:
        if not (refusals := machine.without_preempting(uid, now)):
            return pending
        by_clusters = by_cluster({name: last.backoffs[name].why for name in refusals})
        spares = f"It preempts nobody there for another {math.ceil(min(refusals.values()) - now)}s"
        return replace(pending, why=joined(pending.why, "It was given back", by_clusters, spares))
    by_clusters = by_cluster({name: last.backoffs[name].why for name in pauses})
    again = f"It is offered there again in {math.ceil(min(pauses.values()) - now)}s, in its old place"
    lead = "it was given back, and holds no quota" if is_blocked else joined(pending.why, "It was given back")
    return replace(pending, why=joined(lead, by_clusters, again))


def prepare_previews(
    machine: QuotaMachine, query: Query, now: float
) -> Callable[[], dict[str, list[PreviewedPreemption]]]:
    previews = {}
    for switch in query.about:
        verb, _, name = switch.partition("/")
        if top := machine.fleet.catalog.tenancy.nodes.get(name):
            previews[switch] = preview(machine.engine, machine.fleet, top, verb == "convert")
    return lambda: {switch: play(now) for switch, play in previews.items()}


def tallies_of(machine: QuotaMachine) -> Callable[[str], Tally]:
    """A function that gives the tally of `ClusterQueue/NAME` or `LocalQueue/NAMESPACE/NAME`."""
    return machine.totals.add_up().with_pending(machine.engine)


class QueueFigures(NamedTuple):
    """What the metrics show of the queues, at one moment."""

    tallies: dict[QueueNode, Tally]
    active: dict[QueueNode, int]
    """How many of each queue's pending jobs are not inadmissible."""
    blocked: Counter[str]
    """By reason, the jobs that cannot join their queue."""
    cohorts: Mapping[str, CohortNode]


def queue_figures(machine: QuotaMachine) -> QueueFigures:
    engine, tally_of, blocked = machine.engine, tallies_of(machine), Counter[str]()
    for group in engine.groups.by_key.values():
        if group.blocked:
            blocked[(group.problem or NO_CLUSTER).reason] += group.blocked
    return QueueFigures(
        {queue: tally_of(f"ClusterQueue/{name}") for name, queue in engine.queues.items()},
        {queue: engine.cache.pending[name].count_active() for name, queue in engine.queues.items()},
        blocked,
        engine.cohorts,
    )


def report_status(machine: QuotaMachine, query: Query, now: float) -> dict[str, Manifest]:
    """Each item asked about is a kind and a key, as in `LocalQueue/team-a/main`."""
    tally_of, engine = tallies_of(machine), machine.engine
    nodes: dict[str, Mapping[str, CohortNode]] = {"ClusterQueue": engine.queues, "Cohort": engine.cohorts}
    statuses = {}
    for name in query.about:
        kind, _, key = name.partition("/")
        if node := nodes.get(kind, {}).get(key):
            statuses[name] = _node_status(node, tally_of)
        elif kind == "LocalQueue" and (item := engine.catalog.get(kind, key)):
            statuses[name] = _local_queue_status(engine, key, item.body.spec, tally_of(name))
    return statuses


def _node_status(node: CohortNode, tally_of: Callable[[str], Tally]) -> Manifest:
    """The status of a ClusterQueue or cohort. Its quota is all the nominal quota in and below it."""
    quotas, tally = Counter[str](), Tally()
    for each in node.downward():
        quotas.update(each.nominal)
        if isinstance(each, QueueNode):
            tally.include(tally_of(f"ClusterQueue/{each.name}"))
    status = usage_status(tally, quotas) | activity(node.problem) | share_status(node)
    return status | {"flavorsQuota": by_flavor(quotas, quotas, False)}


def _local_queue_status(engine: Engine, key: str, spec: LocalQueueSpec, tally: Tally) -> Manifest:
    status, queue = local_queue_status(engine, spec, tally), engine.queues.get(spec.cluster_queue)
    if queue is not None and queue.orders_by_usage:
        consumed = {name: f"{amount:.3f}" for name, amount in engine.history.consumed.get(key, {}).items()}
        status["fairSharing"] = {
            "weightedShare": 0,
            "admissionFairSharingStatus": {"consumedResources": consumed},
        }
    return status
