"""Kueue's gauges for LocalQueues. They are read at each scrape, so a deleted queue leaves no series."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import Metric

from roadstead.admission.cache.hierarchy import QueueNode
from roadstead.admission.engine import Engine
from roadstead.admission.workload import BucketKey, WorkloadGroup
from roadstead.api.kueue.types import LocalQueueSpec
from roadstead.api.parsing.quantity import parse_quantity
from roadstead.fleet.queue_status import Tally, local_queue_problem
from roadstead.telemetry.local_queues import LOCAL_QUEUE, measured_local_queues
from roadstead.telemetry.metrics import amount_sample, gauge
from roadstead_quota.machine import QuotaMachine
from roadstead_quota.status import tallies_of

# A scrape looks at no more jobs than this.
_MOST_JOBS_COUNTED = 5000


class _Row(NamedTuple):
    key: str
    labels: tuple[str, str]
    spec: LocalQueueSpec
    queue: QueueNode | None
    tally: Tally


def read_local_queues(machine: QuotaMachine) -> Iterator[Metric]:
    engine = machine.engine
    if not (items := measured_local_queues(engine.catalog)):
        return
    tally_of, active = tallies_of(machine), _active_jobs(engine)
    rows = [
        _Row(
            item.key,
            (item.metadata.name, item.metadata.namespace),
            item.body.spec,
            engine.queues.get(item.body.spec.cluster_queue),
            tally_of(f"LocalQueue/{item.key}"),
        )
        for item in items
    ]
    yield gauge(
        "kueue_local_queue_pending_workloads",
        "Jobs without quota. An inadmissible one is tried again only once something has changed.",
        (*LOCAL_QUEUE, "status"),
        [((*row.labels, "active"), active[row.key]) for row in rows]
        + [((*row.labels, "inadmissible"), row.tally.pending - active[row.key]) for row in rows],
    )
    for field, summary in (
        ("reserving", "Jobs that hold quota."),
        ("admitted", "Jobs that hold quota and have a cluster."),
    ):
        numbers = ((row.labels, getattr(row.tally, field)) for row in rows)
        yield gauge(f"kueue_local_queue_{field}_active_workloads", summary, LOCAL_QUEUE, numbers)
    for field, summary in (
        ("reservation", "What the jobs that hold quota have requested."),
        ("usage", "What the jobs that have a cluster have requested. It is not what they consume."),
    ):
        amounts = (each for row in rows for each in _amounts(row, getattr(row.tally, field)))
        labels = (*LOCAL_QUEUE, "flavor", "resource")
        yield gauge(f"kueue_local_queue_resource_{field}", summary, labels, amounts)
    states = [(row.labels, str(local_queue_problem(engine, row.spec) is None)) for row in rows]
    yield gauge(
        "kueue_local_queue_status",
        "1 for the status of the queue's condition Active.",
        (*LOCAL_QUEUE, "active"),
        (
            ((*labels, each), each == state)
            for labels, state in states
            for each in ("True", "False", "Unknown")
        ),
    )
    yield gauge(
        "kueue_local_queue_admission_fair_sharing_usage",
        "The queue's weighted past usage. Jobs of the queue with the lowest go first.",
        (*LOCAL_QUEUE, "cluster_queue"),
        (
            ((*row.labels, row.queue.name), _past_usage(engine, row))
            for row in rows
            if row.queue is not None and row.queue.orders_by_usage
        ),
    )


def _amounts(row: _Row, used: Counter[str]) -> Iterator[tuple[tuple[str, ...], float]]:
    for flavor_resource in dict.fromkeys((*(row.queue.limits if row.queue else ()), *+used)):
        yield amount_sample(row.labels, flavor_resource, used[flavor_resource])


def _past_usage(engine: Engine, row: _Row) -> float:
    settings = engine.catalog.settings.admission_fair_sharing
    weights, consumed = (
        settings.resource_weights if settings else {},
        engine.history.consumed.get(row.key, {}),
    )
    weight = float(parse_quantity(row.spec.fair_sharing.weight, ""))
    total = sum(weights.get(resource, 1.0) * amount for resource, amount in consumed.items())
    return total / weight if weight else math.inf


def _active_jobs(engine: Engine) -> Counter[str]:
    """By LocalQueue, the pending jobs that are not inadmissible.

    The engine counts them by bucket, and LocalQueues can share a bucket. Where only some of its jobs are
    active, those are looked at one by one. Past a limit, they are shared out by how many each queue has.
    """
    waiting: dict[BucketKey, Counter[str]] = defaultdict(Counter)
    for group in engine.groups.by_key.values():
        if group.bucket_key is not None and group.waiting > group.blocked:
            waiting[group.bucket_key][_queue_of(group)] += group.waiting - group.blocked
    active, left = Counter[str](), _MOST_JOBS_COUNTED
    for pending in engine.cache.pending.values():
        for key, bucket in pending.buckets.items() if pending.count_active() else ():
            count, queues = bucket.count_active_jobs(), waiting[key]
            if len(queues) > 1 and count < queues.total() and count <= left:
                left -= count
                active.update(job.local_queue_key for each in bucket.active() for job in each.jobs)
                continue
            rest = queues.total()
            for name, number in queues.items():
                share = min(number, round(count * number / rest))
                active[name] += share
                count, rest = count - share, rest - number
    return active


def _queue_of(group: WorkloadGroup) -> str:
    return f"{group.key.namespace}/{group.key.local_queue}"
