"""Quota's metrics. Those that start with `kueue_` mean what they do in Kueue."""

import math
from collections.abc import Iterator

from prometheus_client import Counter, Histogram, Metric

from roadstead.admission.cache.hierarchy import CohortNode, QueueNode
from roadstead.api.parsing.quantity import parse_amount
from roadstead.fleet.queue_status import Tally
from roadstead.protocol.machine import Span, SpanName
from roadstead.telemetry.local_queues import (
    LocalQueueCounter,
    LocalQueueWaits,
    local_queue_labels,
    read_counters,
)
from roadstead.telemetry.metrics import WAIT_BUCKETS, amount_sample, gauge, series
from roadstead_quota.local_queue_metrics import read_local_queues
from roadstead_quota.machine import QuotaMachine
from roadstead_quota.status import QueueFigures, queue_figures

_BY_CLASS = ("cluster_queue", "priority_class")
_QUEUE, _BY_RESOURCE = ("cluster_queue",), ("cohort", "cluster_queue", "flavor", "resource")

_RESERVED = Counter("kueue_quota_reserved_workloads", "Times that a job has been given quota.", _BY_CLASS)
_WAITED = Histogram(
    "kueue_quota_reserved_wait_time_seconds",
    "From a job's submission or requeuing until it had quota.",
    _BY_CLASS,
    buckets=WAIT_BUCKETS,
)
_PREEMPTED = Counter(
    "kueue_preempted_workloads", "Jobs that were picked as victims.", ["preempting_cluster_queue", "reason"]
)
_LOCAL_RESERVED = LocalQueueCounter("quota_reserved_workloads", "Times that a job has been given quota.")
_LOCAL_WAITED = LocalQueueWaits(
    "quota_reserved_wait_time_seconds", "From a job's submission or requeuing until it had quota."
)


def count(span: Span, now: float) -> None:
    attributes = span.attributes
    if span.name == SpanName.PREEMPT:
        series(_PREEMPTED, attributes["preempting_cluster_queue"], attributes["reason"]).inc()
    else:
        labels = attributes["cluster_queue"], attributes["priority_class"]
        series(_RESERVED, *labels).inc()
        series(_WAITED, *labels).observe(waited := max(0.0, now - span.since))
        _LOCAL_RESERVED.add(local := local_queue_labels(span))
        _LOCAL_WAITED.add(local, waited)


def read_gauges(machine: QuotaMachine) -> Iterator[Metric]:
    figures = queue_figures(machine)
    queues, tallies = list(figures.tallies), figures.tallies
    yield from _waiting(figures)
    yield from _holding(queues, tallies)
    yield from _limits(queues)
    yield from read_local_queues(machine)
    yield from read_counters(machine.engine.catalog, _LOCAL_RESERVED, _LOCAL_WAITED)
    yield gauge(
        "kueue_cluster_queue_status",
        "1 for the status that the queue has.",
        (*_QUEUE, "status"),
        (
            ((q.name, each), each == _status(q))
            for q in queues
            for each in ("pending", "active", "terminating")
        ),
    )
    yield gauge(
        "kueue_cluster_queue_weighted_share",
        "The queue's weighted share of what its cohort lends.",
        (*_QUEUE, "cohort"),
        (((queue.name, queue.spec.cohort_name), _share(queue)) for queue in queues),
    )
    yield gauge(
        "kueue_cohort_weighted_share",
        "The cohort's weighted share of what its parent lends.",
        ("cohort",),
        (((name,), _share(cohort)) for name, cohort in figures.cohorts.items()),
    )


def _waiting(figures: QueueFigures) -> Iterator[Metric]:
    active = figures.active
    yield gauge(
        "kueue_pending_workloads",
        "Jobs without quota. An inadmissible one is tried again only once something has changed.",
        (*_QUEUE, "status"),
        [((queue.name, "active"), count) for queue, count in active.items()]
        + [
            ((queue.name, "inadmissible"), figures.tallies[queue].pending - active[queue]) for queue in active
        ],
    )
    yield gauge(
        "roadstead_held_workloads",
        "Jobs that cannot join their queue's line until something is fixed or lifted.",
        ("reason",),
        (((reason,), number) for reason, number in figures.blocked.items()),
    )


def _holding(queues: list[QueueNode], tallies: dict[QueueNode, Tally]) -> Iterator[Metric]:
    reserving = {queue.name: tally.reserving for queue, tally in tallies.items()}
    admitted = {queue.name: tally.admitted for queue, tally in tallies.items()}
    for metric, summary, numbers in (
        ("kueue_reserving_active_workloads", "Jobs that hold quota.", reserving),
        ("kueue_admitted_active_workloads", "Jobs that hold quota and have a cluster.", admitted),
    ):
        yield gauge(metric, summary, _QUEUE, (((queue.name,), numbers[queue.name]) for queue in queues))
    flavor_resources = [(queue, flavor_resource) for queue in queues for flavor_resource in queue.limits]
    yield gauge(
        "kueue_cluster_queue_resource_reservation",
        "What the jobs that hold quota have requested.",
        _BY_RESOURCE,
        (
            _amount(queue, flavor_resource, tallies[queue].reservation[flavor_resource])
            for queue, flavor_resource in flavor_resources
        ),
    )
    yield gauge(
        "kueue_cluster_queue_resource_usage",
        "What the jobs that have a cluster have requested. It is not what they consume.",
        _BY_RESOURCE,
        (
            _amount(queue, flavor_resource, tallies[queue].usage[flavor_resource])
            for queue, flavor_resource in flavor_resources
        ),
    )


def _limits(queues: list[QueueNode]) -> Iterator[Metric]:
    for field in ("nominal_quota", "borrowing_limit", "lending_limit"):
        values = []
        for queue in queues:
            for flavor_resource, limit in queue.limits.items():
                given = getattr(limit, field)
                values.append(
                    _amount(
                        queue, flavor_resource, math.inf if given is None else parse_amount(limit.name, given)
                    )
                )
        yield gauge(
            f"kueue_cluster_queue_{field}", f"The queue's {field.replace('_', ' ')}.", _BY_RESOURCE, values
        )


def _amount(queue: QueueNode, flavor_resource: str, amount: float) -> tuple[tuple[str, ...], float]:
    return amount_sample((queue.spec.cohort_name, queue.name), flavor_resource, amount)


def _status(queue: QueueNode) -> str:
    if queue.problem is None:
        return "active"
    return "terminating" if queue.problem.reason == "Terminating" else "pending"


def _share(node: CohortNode) -> float:
    is_infinite, share = node.share()
    return math.nan if is_infinite else share
