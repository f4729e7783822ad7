"""Reads and checks the labels and annotations of Kueue's that any kind of job, or a Workload, may have."""

import re
from collections.abc import Iterator, Mapping, Sequence

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.kinds.pod import PARENT
from roadstead.jobs.labels import annotations_of, labels_of
from roadstead.jobs.paths import Path

GATED_BY = "kueue.x-k8s.io/admission-gated-by"
PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
_ELASTIC = "kueue.x-k8s.io/elastic-job"
_FORCED_DELETION = "kueue.x-k8s.io/safe-to-forcefully-delete"
_UNSUPPORTED = {
    _ELASTIC: "a job keeps its size while it runs",
    "kueue.x-k8s.io/priority-boost": "the gate PriorityBoost is always off",
    "kueue.x-k8s.io/workload-allowed-resource-flavors": "the gate ConcurrentAdmission is always off",
    _FORCED_DELETION: "the gate FailureRecoveryPolicy is always off",
}
_SWITCHES = (_ELASTIC, _FORCED_DELETION)
_NOT_FOR_WORKERS = {*_UNSUPPORTED, GATED_BY, PREBUILT}
_GATES_FIELD = f"metadata.annotations[{GATED_BY}]"
_GATE = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9/._~%!$&'()*+;=:]+")
_LONGEST_GATE, _MOST_GATES = 63, 64


def gates_of(annotations: Mapping[str, str]) -> tuple[str, ...]:
    """The controllers that keep a job out of its queue."""
    if not (text := annotations.get(GATED_BY)):
        return ()
    gates = tuple(each.strip() for each in text.split(","))
    for gate in gates:
        if len(gate) > _LONGEST_GATE or not _GATE.fullmatch(gate):
            problem = f"is not a gate; write it like example.com/mine, in {_LONGEST_GATE} characters at most"
            raise InvalidError(_GATES_FIELD, f"{quoted(gate)} {problem}")
    if len(set(gates)) < len(gates) or len(gates) > _MOST_GATES:
        raise InvalidError(_GATES_FIELD, f"may name {_MOST_GATES} gates, and each only once")
    return gates


def gates_of_objects(items: Sequence[Manifest]) -> tuple[str, ...]:
    """For one object, or the members of a pod group."""
    return tuple(dict.fromkeys(gate for item in items for gate in gates_of(annotations_of(item))))


def why_gated(gates: Sequence[str]) -> str:
    return f"it is gated by {', '.join(gates)}, and joins its queue when {GATED_BY} names no gate"


def prebuilt_name(labels: Mapping[str, str], annotations: Mapping[str, str]) -> str:
    """The Workload that a job is to use instead of one of its own, if any."""
    if PARENT in annotations:  # Kueue gives a service's pods the name of a Workload of its own.
        return ""
    for part, values in (("annotations", annotations), ("labels", labels)):
        if name := values.get(PREBUILT):
            meta.check_name(name, f"metadata.{part}[{PREBUILT}]")
            return name
    return ""


def check_supported(annotations: Mapping[str, str], metadata_field: str = "metadata") -> None:
    for key in sorted(annotations.keys() & _UNSUPPORTED.keys()):
        if key not in _SWITCHES or annotations[key] == "true":
            problem = f"is not supported, since {_UNSUPPORTED[key]}; remove it"
            raise InvalidError(f"{metadata_field}.annotations[{key}]", problem)


def check_pod_templates(job: Manifest) -> None:
    for path, annotations in _annotations_below(job.get("spec"), ("spec",)):
        check_supported({_FORCED_DELETION: annotations.get(_FORCED_DELETION, "")}, field_path(list(path)))


def _annotations_below(value: object, path: Path) -> Iterator[tuple[Path, Manifest]]:
    if isinstance(value, dict) and isinstance(annotations := value.get("annotations"), dict):
        yield path, annotations
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list) and step != "containers":
                yield from _annotations_below(child, (*path, step))


def check_kueue_settings(metadata: meta.Metadata) -> None:
    """For a job that is submitted. One that is created in a cluster has lost these settings by now."""
    if not metadata.annotations and PREBUILT not in metadata.labels:
        return
    check_supported(metadata.annotations)
    gates_of(metadata.annotations)
    if prebuilt_name(metadata.labels, metadata.annotations):
        part = "annotations" if metadata.annotations.get(PREBUILT) else "labels"
        problem = "needs a hub, where the Workload can be created; create the job there, or remove this"
        raise InvalidError(f"metadata.{part}[{PREBUILT}]", problem)


def without_cluster_settings(item: Manifest) -> Manifest:
    """A job's object without what only its own cluster acts on, or refuses when the object is created.

    So a job that is there already goes on, and a worker's Kueue does not act on the settings again.
    """
    if _NOT_FOR_WORKERS.isdisjoint(annotations_of(item)) and PREBUILT not in labels_of(item):
        return item
    kept = {
        part: {key: value for key, value in values.items() if key not in _NOT_FOR_WORKERS}
        for part, values in (("labels", labels_of(item)), ("annotations", annotations_of(item)))
    }
    return item | {"metadata": item["metadata"] | kept}


def check_created(item: Manifest) -> None:
    """For a job that is created in a cluster."""
    check_supported(annotations_of(item))
    check_pod_templates(item)
    gates_of(annotations_of(item))
    prebuilt_name(labels_of(item), annotations_of(item))


def check_edited(old: Manifest, new: Manifest) -> None:
    """For such a job, or its Workload. What it had before is left alone."""
    before, after = annotations_of(old), annotations_of(new)
    check_supported({key: text for key, text in after.items() if before.get(key) != text})
    had = {each.strip() for each in before.get(GATED_BY, "").split(",")}
    if before.get(GATED_BY) != after.get(GATED_BY) and not had.issuperset(gates_of(after)):
        raise InvalidError(_GATES_FIELD, "a gate can be removed, but not added once the job exists")
    for part, values_of in (("annotations", annotations_of), ("labels", labels_of)):
        if PARENT not in before and values_of(new).get(PREBUILT) not in (
            None,
            values_of(old).get(PREBUILT),
        ):
            raise InvalidError(f"metadata.{part}[{PREBUILT}]", "cannot be changed; create the job anew")
