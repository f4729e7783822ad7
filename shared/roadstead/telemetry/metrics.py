"""What the services' metrics share, and those that every service has."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from prometheus_client import REGISTRY, Counter, Gauge, Metric, disable_created_metrics, generate_latest
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector

disable_created_metrics()  # type: ignore[no-untyped-call]

# Kueue's buckets, with three more in front for waits of under a second.
WAIT_BUCKETS = (0.01, 0.05, 0.25, 1.0, *(2.5 * 2**power for power in range(15)))

SampleValue = tuple[str, tuple[str, ...], float]
"""The suffix of a sample's name, its labels' values, and its value."""

BUILD = Gauge("roadstead_build_info", "Always 1.", ["service", "version"])
LEADING = Gauge("roadstead_leading", "1 while this process holds the post's lease.", ["post"])
RESTARTS = Counter("roadstead_fresh_starts", "Times that the service has rebuilt itself from the streams.")


@lru_cache(maxsize=2**14)
def series(metric: MetricWrapperBase, *labels: str | float) -> Any:
    """`metric.labels(...)`, which is too slow to call several times for each job."""
    return metric.labels(*labels)


def gauge(
    name: str, summary: str, labels: tuple[str, ...], values: Iterable[tuple[tuple[str, ...], float]]
) -> Metric:
    return DeferredMetric(name, summary, "gauge", labels, (("", *each) for each in list(values)))


def amount_sample(
    labels: tuple[str, ...], flavor_resource: str, amount: float
) -> tuple[tuple[str, ...], float]:
    """Adds the labels `flavor` and `resource`. CPU is given in cores."""
    flavor, _, resource = flavor_resource.partition("/")
    return (*labels, flavor, resource), amount / (1000 if resource == "cpu" else 1)


class DeferredMetric(Metric):
    """Its values are read at once. Making samples of them takes far longer, so that waits for `complete`."""

    def __init__(
        self, name: str, summary: str, kind: str, labels: tuple[str, ...], values: Iterable[SampleValue]
    ) -> None:
        super().__init__(name, summary, kind)
        self._labels = labels
        self._values = values

    def complete(self) -> Metric:
        for suffix, label_values, value in self._values:
            self.add_sample(self.name + suffix, dict(zip(self._labels, label_values, strict=False)), value)
        return self


class _Reading(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def describe(self) -> Iterable[Metric]:
        return ()

    def collect(self) -> Iterable[Metric]:
        return self._read()


@contextmanager
def exposing(read: Callable[[], Iterable[Metric]]) -> Iterator[None]:
    """Gauges that are read at each scrape. They go when a leader does, so a standby shows nothing stale."""
    REGISTRY.register(reading := _Reading(read))
    try:
        yield
    finally:
        REGISTRY.unregister(reading)


async def render_metrics() -> bytes:
    """They are read on the loop, and written in a thread: 500 queues make tens of thousands of lines."""
    families = list(REGISTRY.collect())
    whole = (each.complete() if isinstance(each, DeferredMetric) else each for each in families)
    return await asyncio.to_thread(generate_latest, _Reading(lambda: whole))
