"""W3C trace context for records. A job's records all carry the trace that its submission began."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from roadstead import __version__

_propagator = TraceContextTextMapPropagator()


class Tracer:
    def __init__(self, service: str) -> None:
        resource = Resource.create({"service.name": f"roadstead-{service}", "service.version": __version__})
        self._tracer = TracerProvider(resource=resource).get_tracer("roadstead")

    @contextmanager
    def span(self, name: str, parent: str = "") -> Iterator[str]:
        """Yields the span's `traceparent`. A parent that is missing or malformed starts a new trace."""
        with self._tracer.start_span(name, _propagator.extract({"traceparent": parent})) as span:
            carrier: dict[str, str] = {}
            _propagator.inject(carrier, set_span_in_context(span))
            yield carrier.get("traceparent", "")

    def mark(self, name: str, parent: str = "") -> str:
        """The `traceparent` of a span that ends at once."""
        with self.span(name, parent) as traceparent:
            return traceparent
