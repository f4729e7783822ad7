"""Finds the labels and annotations of Kueue's on a job that Roadstead would pass over."""

from collections.abc import Iterator

from roadstead.api.meta import MAX_RUN_TIME_LABEL, PRIORITY_LABEL, QUEUE_LABEL
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.jobs.paths import Path
from roadstead_cli.migrate.differences import NOTHING
from roadstead_cli.migrate.findings import Effect, Finding
from roadstead_cli.migrate.inventory import Entry

PREFIX = "kueue.x-k8s.io/"

_RANK = ("the agent reads a pod's rank from the usual label of its kind", NOTHING)
_NOT_WRITTEN = (
    f"Kueue gives pods the labels {PREFIX}local-queue-name, cluster-queue-name and podset, "
    "and Roadstead does not",
    "have what selects pods by them use roadstead.dev/local-queue, cluster-queue and pod-set",
)
IGNORED = {
    "pod-group-pod-index-label": _RANK,
    "pod-index-offset": _RANK,
    **dict.fromkeys(("local-queue-name", "cluster-queue-name", "podset"), _NOT_WRITTEN),
}
"""The problem and the remedy, by name. tests/docs compares them with docs/reference/kueue-fields.md."""

_ONLY_LABELS = (QUEUE_LABEL, PRIORITY_LABEL, MAX_RUN_TIME_LABEL)


def check_marks(job: Entry) -> Iterator[Finding]:
    for path, keys in _marks_below({key: job.manifest.get(key) for key in ("metadata", "spec")}, ()):
        for key in keys:
            field = f"{field_path(list(path))}[{key}]"
            if key in _ONLY_LABELS and path[-1] == "annotations":
                yield Finding(
                    Effect.IGNORED, job.subject, field, "it counts only as a label", "make it a label"
                )
            elif said := IGNORED.get(key.removeprefix(PREFIX)):
                yield Finding(Effect.IGNORED, job.subject, "" if said is _NOT_WRITTEN else key, *said)


def _marks_below(value: object, path: Path) -> Iterator[tuple[Path, list[str]]]:
    if isinstance(value, dict) and path[-1:] in (("labels",), ("annotations",)):
        yield path, [key for key in value if key.startswith(PREFIX)]
    elif isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list) and step != "containers":
                yield from _marks_below(child, (*path, step))
