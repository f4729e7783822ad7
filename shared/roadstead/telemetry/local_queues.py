"""What the services' metrics of LocalQueues share.

Their counters are plain numbers until a scrape, which also forgets those of queues that have gone.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import Metric

from roadstead.api.catalog import Catalog
from roadstead.api.kueue.feature_gates import LOCAL_QUEUE_METRICS
from roadstead.api.objects import ConfigObject
from roadstead.protocol.machine import Span
from roadstead.telemetry.metrics import WAIT_BUCKETS, DeferredMetric, SampleValue

LOCAL_QUEUE = ("name", "namespace")
_BY_CLASS = (*LOCAL_QUEUE, "priority_class")
_BOUNDS = (*map(str, WAIT_BUCKETS), "+Inf")

Labels = tuple[str, ...]


def measured_local_queues(catalog: Catalog) -> list[ConfigObject]:
    """The LocalQueues that have metrics."""
    wanted = catalog.settings.metrics.local_queue_metrics
    if not (wanted.enable and catalog.settings.feature_gates.get(LOCAL_QUEUE_METRICS, True)):
        return []
    return [
        it for it in catalog.every("LocalQueue") if wanted.local_queue_selector.matches(it.metadata.labels)
    ]


def local_queue_labels(span: Span) -> Labels:
    attributes = span.attributes
    return str(attributes["local_queue"]), span.job.partition("/")[0], str(attributes["priority_class"])


class LocalQueueCounter:
    """A counter by LocalQueue and priority class, and by any more labels."""

    def __init__(self, name: str, summary: str, *more: str) -> None:
        self._description = f"kueue_local_queue_{name}", summary, "counter", (*_BY_CLASS, *more)
        self.series = Counter[Labels]()

    def add(self, labels: Labels) -> None:
        self.series[labels] += 1

    def read(self) -> Metric:
        return DeferredMetric(*self._description, [("_total", *each) for each in self.series.items()])


class LocalQueueWaits:
    """A histogram of wait times, by LocalQueue and priority class."""

    def __init__(self, name: str, summary: str) -> None:
        self._description = f"kueue_local_queue_{name}", summary, "histogram", (*_BY_CLASS, "le")
        self.series: dict[Labels, list[float]] = {}
        """The count in each bucket, and last the sum."""

    def add(self, labels: Labels, seconds: float) -> None:
        if (numbers := self.series.get(labels)) is None:
            numbers = self.series[labels] = [0.0] * (len(_BOUNDS) + 1)
        numbers[bisect_left(WAIT_BUCKETS, seconds)] += 1
        numbers[-1] += seconds

    def read(self) -> Metric:
        copied = [(labels, list(numbers)) for labels, numbers in self.series.items()]
        return DeferredMetric(*self._description, (it for each in copied for it in _histogram(*each)))


def _histogram(labels: Labels, numbers: list[float]) -> Iterator[SampleValue]:
    *counts, total = numbers
    for bound, count in zip(_BOUNDS, accumulate(counts), strict=True):
        yield "_bucket", (*labels, bound), count
    yield "_count", labels, sum(counts)
    yield "_sum", labels, total


def read_counters(catalog: Catalog, *counters: LocalQueueCounter | LocalQueueWaits) -> Iterator[Metric]:
    measured = {(item.metadata.name, item.metadata.namespace) for item in measured_local_queues(catalog)}
    for counter in counters:
        series: dict[Labels, Any] = counter.series
        for labels in [each for each in series if each[:2] not in measured]:
            del series[labels]
        yield counter.read()
