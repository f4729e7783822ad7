"""Which objects a request is about."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from roadstead.admission.reasons import Namespaces
from roadstead.api.meta import JOB_UID_LABEL, Metadata
from roadstead.api.resources import WORKLOADS, Resource
from roadstead.api.selectors import LabelSelector
from roadstead.errors import NotFoundError, quoted
from roadstead.protocol.records import WorkloadRecord

T = TypeVar("T")
_LONGEST_START = 253 - len("-12345")


@dataclass(frozen=True)
class Selection:
    """A resource, and the namespace, names and labels by which a request narrows it."""

    resource: Resource
    namespace: str = ""
    """Empty for all."""
    names: tuple[str, ...] = ()
    selector: LabelSelector | None = None
    kind: str = ""
    """Of workloads, only those whose job is of this kind."""
    visible: Namespaces = None
    """Where the caller may look."""

    @property
    def is_of_jobs(self) -> bool:
        return self.resource is WORKLOADS or self.resource.is_job

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.names)

    def admits(self, namespace: str, labels: dict[str, str]) -> bool:
        if self.resource.namespaced and self.visible is not None and namespace not in self.visible:
            return False
        in_namespace = not self.resource.namespaced or self.namespace in ("", namespace)
        return in_namespace and (self.selector is None or self.selector.matches(labels))

    def admits_workload(self, workload: WorkloadRecord) -> bool:
        return (
            self.resource.kind in (WORKLOADS.kind, workload.kind)
            and self.kind in ("", workload.kind)
            and (not self.names or not self._names.isdisjoint((workload.name, workload_name(workload))))
            and self.admits(workload.namespace, workload_labels(workload) if self.selector else {})
        )

    def pick(self, candidates: list[tuple[Metadata, T]], *, missing_ok: bool) -> list[T]:
        chosen = [
            (metadata.name, item)
            for metadata, item in candidates
            if self.admits(metadata.namespace, metadata.labels)
            and (not self.names or metadata.name in self._names)
        ]
        found = {name for name, _ in chosen}
        for name in self.names:
            if name not in found and not missing_ok:
                raise self.not_found(name)
        return [item for _, item in chosen]

    def not_found(self, name: str) -> NotFoundError:
        where = f" in namespace {self.namespace}" if self.resource.namespaced and self.namespace else ""
        return NotFoundError(f"{self.resource.qualified} {quoted(name)} not found{where}")


def workload_labels(workload: WorkloadRecord) -> dict[str, str]:
    return workload.labels | {JOB_UID_LABEL: workload.uid}


def workload_name(workload: WorkloadRecord) -> str:
    start = f"{workload.kind.lower()}-{workload.name}"
    return (
        f"{start if len(start) <= _LONGEST_START else start[:_LONGEST_START].rstrip('.-')}-{workload.uid[:5]}"
    )


def with_job_names(selection: Selection, workloads: Iterable[WorkloadRecord]) -> Selection:
    """A Workload's name that had to be cut does not show its job's, by which workloads are looked up."""
    cut = {name for name in selection.names if len(name) > _LONGEST_START}
    if selection.resource is not WORKLOADS or not cut:
        return selection
    jobs = {
        name: each.name
        for each in workloads
        if (name := workload_name(each)) in cut and selection.admits_workload(each)
    }
    return replace(selection, names=tuple(jobs.get(name, name) for name in selection.names))
