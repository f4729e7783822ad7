"""Dispatch's metrics. Those that start with `kueue_` mean what they do in Kueue."""

from collections.abc import Iterator

from prometheus_client import Counter, Histogram, Metric

from roadstead.fleet.clusters import ClusterIndex
from roadstead.protocol.machine import Span, SpanName
from roadstead.protocol.nodes import NODE_FAILURE, PROVISIONING_FAILED
from roadstead.protocol.records import CLUSTER_LOST, PODS_READY_TIMEOUT
from roadstead.telemetry.local_queues import (
    LocalQueueCounter,
    LocalQueueWaits,
    local_queue_labels,
    read_counters,
)
from roadstead.telemetry.metrics import WAIT_BUCKETS, gauge, series
from roadstead_dispatch.machine import DispatchMachine

_BY_CLASS = ("cluster_queue", "priority_class")
# An agent can give any reason. Only these become label values, so that the number of series is bounded.
_WORKERS_REASONS = ("Preempted", PODS_READY_TIMEOUT, CLUSTER_LOST, NODE_FAILURE, PROVISIONING_FAILED)

_ADMITTED = Counter("kueue_admitted_workloads", "Times that a job has been granted to a cluster.", _BY_CLASS)
_WAITED = Histogram(
    "kueue_admission_wait_time_seconds",
    "From a job's submission or requeuing until it had a cluster.",
    _BY_CLASS,
    buckets=WAIT_BUCKETS,
)
_CHECKED = Histogram(
    "kueue_admission_checks_wait_time_seconds",
    "From when a job had quota until it had a cluster.",
    _BY_CLASS,
    buckets=WAIT_BUCKETS,
)
_EVICTED = Counter(
    "kueue_evicted_workloads",
    "Times that a job has given back its quota without a result.",
    (*_BY_CLASS, "reason", "underlying_cause"),
)
_FINISHED = Counter("kueue_finished_workloads", "Jobs that have succeeded or failed.", _BY_CLASS)
_ENDED = Counter("roadstead_ended_attempts", "Attempts that have ended on a cluster.", ("cluster", "outcome"))
_LOCAL_ADMITTED = LocalQueueCounter("admitted_workloads", "Times that a job has been granted to a cluster.")
_LOCAL_WAITED = LocalQueueWaits(
    "admission_wait_time_seconds", "From a job's submission or requeuing until it had a cluster."
)
_LOCAL_CHECKED = LocalQueueWaits(
    "admission_checks_wait_time_seconds", "From when a job had quota until it had a cluster."
)
_LOCAL_EVICTED = LocalQueueCounter(
    "evicted_workloads",
    "Times that a job has given back its quota without a result.",
    "reason",
    "underlying_cause",
)
_LOCAL_FINISHED = LocalQueueCounter("finished_workloads", "Jobs that have succeeded or failed.")


def count(span: Span, now: float) -> None:
    attributes, local = span.attributes, local_queue_labels(span)
    labels = attributes["cluster_queue"], attributes["priority_class"]
    if span.name == SpanName.OFFER:
        series(_ADMITTED, *labels).inc()
        series(_WAITED, *labels).observe(waited := float(attributes["waited_seconds"]))
        series(_CHECKED, *labels).observe(checked := max(0.0, now - span.since))
        _LOCAL_ADMITTED.add(local)
        _LOCAL_WAITED.add(local, waited)
        _LOCAL_CHECKED.add(local, checked)
        return
    if attributes["cluster"]:
        series(_ENDED, attributes["cluster"], attributes["outcome"]).inc()
    if span.name == SpanName.FINISH:
        series(_FINISHED, *labels).inc()
        _LOCAL_FINISHED.add(local)
    elif (reason := attributes["reason"]) != "Deleted":
        is_known = attributes["by"] == "manager" or reason in _WORKERS_REASONS
        why = str(reason if is_known else "EvictedOnWorker"), str(attributes["cause"])
        series(_EVICTED, *labels, *why).inc()
        _LOCAL_EVICTED.add((*local, *why))


def read_gauges(machine: DispatchMachine) -> Iterator[Metric]:
    yield from read_counters(
        machine.catalog, _LOCAL_ADMITTED, _LOCAL_WAITED, _LOCAL_CHECKED, _LOCAL_EVICTED, _LOCAL_FINISHED
    )
    clusters = machine.clusters()
    yield gauge(
        "roadstead_cluster_connected",
        "1 while the cluster's agent is heard from. A cluster that was declared gone is left out.",
        ("cluster",),
        (((each.name,), each.connected) for each in clusters),
    )
    yield gauge(
        "roadstead_cluster_active_workloads",
        "Jobs that the cluster has.",
        ("cluster",),
        (((each.name,), machine.count_on(each.name)) for each in clusters),
    )
    index, names = machine.index, [each.name for each in clusters]
    yield from _capacity_gauges(index, names)
    aside = {name: {each.node for each in index.set_aside.get(name, ())} for name in names}
    yield gauge(
        "roadstead_cluster_set_aside",
        "1 while the cluster is set aside for any namespace, since jobs keep failing there.",
        ("cluster",),
        (((name,), "" in nodes) for name, nodes in aside.items()),
    )
    yield gauge(
        "roadstead_cluster_nodes_set_aside",
        "Nodes of the cluster that are set aside for any namespace.",
        ("cluster",),
        (((name,), len(nodes - {""})) for name, nodes in aside.items()),
    )


def _capacity_gauges(index: ClusterIndex, names: list[str]) -> Iterator[Metric]:
    quotas = [
        ((name, *key), amount)
        for name in names
        if name in index.workers
        for key, amount in index.workers[name].nominal_quotas.items()
    ]
    flavors = [
        (name, *each) for name in names if name in index.nodes for each in index.nodes[name].flavors.items()
    ]
    allocatable, other_usage = (
        [
            ((name, flavor, resource), getattr(nodes, field).get(resource, 0))
            for name, flavor, nodes in flavors
            for resource in nodes.allocatable
        ]
        for field in ("allocatable", "other_usage")
    )
    for metric, summary, amounts in (
        ("nominal_quota", "The quota of all the cluster's own queues.", quotas),
        ("node_allocatable", "What the cluster's ready, schedulable nodes have.", allocatable),
        ("node_other_usage", "What the pods that are not Roadstead's request of that.", other_usage),
    ):
        in_units = ((labels, amount / (1000 if labels[2] == "cpu" else 1)) for labels, amount in amounts)
        yield gauge(f"roadstead_cluster_{metric}", summary, ("cluster", "flavor", "resource"), in_units)
