"""Keeps what the agent writes and answers within one message of the bus."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import RoadsteadError
from roadstead.protocol.machine import encoded_size
from roadstead.protocol.records import Report

# NATS allows 1 MiB, headers included.
MOST_MESSAGE_BYTES = 900 * 2**10
LONGEST_MESSAGE = 2000
_MOST_STATUS_BYTES = 32 * 2**10
_DEEPEST_STATUS = 16

T = TypeVar("T")


def those_that_fit(items: Iterable[T], room: int = MOST_MESSAGE_BYTES) -> Iterator[T]:
    for item in items:
        if (size := encoded_size(item) + 1) <= room:
            room -= size
            yield item


def bounded_status(status: object) -> Manifest:
    """A status may list every pod that the job has ever had, so its largest fields may have to go."""
    fields = status.items() if isinstance(status, dict) else ()
    shallow = [each for each in fields if each[0] != "uncountedTerminatedPods" and _is_shallow(each[1])]
    kept = dict(those_that_fit(sorted(shallow, key=encoded_size), _MOST_STATUS_BYTES))
    return {key: value for key, value in shallow if key in kept}


def _is_shallow(value: object, depth: int = _DEEPEST_STATUS) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return all(depth > 0 and _is_shallow(child, depth - 1) for child in children)


def bounded_report(report: Report) -> Report:
    """A final report can always be cut to fit. Any other needs its job and admission, so it may raise."""
    if encoded_size(report) > MOST_MESSAGE_BYTES:
        phases = {key: {"phase": each.get("phase")} for key, each in report.pod_statuses.items()}
        report = replace(report, status={}, postmortem=None, pod_statuses=phases)
        if encoded_size(report) > MOST_MESSAGE_BYTES:
            raise RoadsteadError(
                "its pod sets, with this cluster's flavors and nodes, are too large to report"
            )
    return report
