"""Which Services may be made for a job, and which job a submitted Service belongs to.

It reads manifests that have not been validated, so that a client divides a submission as intake reads it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs.paths import dig

_Label = tuple[str, str]


def is_service(manifest: Manifest) -> bool:
    return (manifest.get("apiVersion"), manifest.get("kind")) == ("v1", "Service")


def check_internal(spec: Manifest, where: str) -> None:
    """On a worker it is made with the agent's rights, and to submit jobs is no right to open a port."""
    problem = f"a Service {where} may only be reached inside its cluster"
    if spec.get("type") not in (None, "", "ClusterIP"):
        raise InvalidError("spec.type", f"{problem}; use ClusterIP")
    if spec.get("externalIPs"):
        raise InvalidError("spec.externalIPs", f"{problem}; remove them")


class ServiceIndex:
    """The Services of one namespace. A job finds its own without being compared with each."""

    def __init__(self, services: Iterable[Manifest]) -> None:
        self._selectors = {
            str(dig(each, ("metadata", "name"))): _labels(dig(each, ("spec", "selector")))
            for each in services
        }
        uses = Counter(label for selector in self._selectors.values() for label in selector.items())
        self._by_label: dict[_Label, list[str]] = {}
        self._by_job_name: dict[str, list[str]] = {}
        for name, selector in self._selectors.items():
            if selector:
                self._by_label.setdefault(min(selector.items(), key=uses.__getitem__), []).append(name)
            for job_name in {each for label in selector.items() for each in _job_names(label)}:
                self._by_job_name.setdefault(job_name, []).append(name)

    def of(self, job: Manifest) -> set[str]:
        """The names of those that the job names, or that select its pods."""
        named, pods = _names_and_labels(job)
        found, job_name = named & self._selectors.keys(), str(dig(job, ("metadata", "name")))
        for labels in pods:
            candidates = (name for label in labels.items() for name in self._by_label.get(label, ()))
            found.update(name for name in candidates if self._selectors[name].items() <= labels.items())
        for name in self._by_job_name.get(job_name, ()):
            selector = self._selectors[name]
            if any(_selects_by_name(selector, labels, job_name, job.get("kind")) for labels in pods):
                found.add(name)
        return found


def _selects_by_name(selector: dict[str, str], labels: dict[str, str], name: str, kind: object) -> bool:
    """Controllers add labels that no template has. One of them must name the job, or a Job that it makes."""
    added = [(key, value) for key, value in selector.items() if labels.get(key) != value]
    return not any(key in labels for key, _ in added) and any(
        name == label[1] if kind in ("Job", "Pod") else name in _job_names(label) for label in added
    )


def _job_names(label: _Label) -> Iterator[str]:
    key, value = label
    yield value
    if key in ("job-name", "batch.kubernetes.io/job-name", "statefulset.kubernetes.io/pod-name"):
        yield from (value[:end] for end, letter in enumerate(value[:63]) if letter == "-")


def _labels(value: object) -> dict[str, str]:
    return {str(key): str(each) for key, each in value.items()} if isinstance(value, dict) else {}


def _names_and_labels(job: Manifest) -> tuple[set[str], list[dict[str, str]]]:
    """The Services that it names, and the labels of each of its pods, in a job of whatever kind."""
    named, pods, pending = set[str](), list[dict[str, str]](), list[tuple[object, Any]]([("", job)])
    while pending:
        key, value = pending.pop()
        if key in ("subdomain", "serviceName") and isinstance(value, str):
            named.add(value)
        elif isinstance(value, list | tuple):
            pending += (("", each) for each in value)
        elif isinstance(value, dict):
            if dig(value, ("spec", "containers")):
                pods.append(_labels(dig(value, ("metadata", "labels"))))
            elif key in ("driver", "executor"):
                pods.append(_labels(value.get("labels")))
            pending += (each for each in value.items() if each[0] not in ("metadata", "status", "containers"))
    return named, pods or [{}]
