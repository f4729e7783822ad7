"""Checks that a dispatched job, as the worker has stored it, is no larger than its quota."""

from collections.abc import Callable, Sequence

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.faults import describe
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.footprint import device_charge
from roadstead.jobs.paths import dig, without
from roadstead.jobs.pod_set import PodSet
from roadstead.protocol.records import JobSummary
from roadstead_agent.executor import ENLARGED, CannotRunError, Observer
from roadstead_agent.kubernetes.excess import allowance, excess_of_job, excess_of_pods

# The generation of an object that has been created and started, and never edited.
_UNEDITED = 2


class SizeCheck:
    """Measures a run's objects before they start, and again whenever their spec changes."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._measured: dict[str, int] = {}
        """By run, the latest generation that has been measured."""

    def check_job(self, key: str, kind: JobAdapter, item: Manifest) -> None:
        started = kind.starting(item, item) if kind.queues_pods else item  # A held one has no replicas.
        self._check(key, lambda charged: excess_of_job(kind, started, charged, self._observer.registry, None))

    def check_pods(self, key: str, pods: list[Manifest]) -> None:
        self._check(key, lambda charged: excess_of_pods(pods, charged))

    def _check(self, key: str, measure: Callable[[Sequence[PodSet]], str]) -> None:
        """Before the start. A webhook may have added to it, or the API server may have dropped a field."""
        if (job := self._observer.charged_job(key)) is None:
            return
        try:
            excess = measure(allowance(job))
        except InvalidError as error:
            excess = f"it cannot be measured: {error}"
        if excess:
            raise CannotRunError(
                "rejected", ENLARGED, f"it stored the job larger than it was submitted: {excess}"
            )

    def growth(self, key: str, kind: JobAdapter, item: Manifest, pods_still_needed: dict[str, int]) -> str:
        """How a running job has grown. Empty if it has not, or if this spec has been measured before."""
        generation = item["metadata"].get("generation", 0)
        if generation <= self._measured.get(key, -1) or (job := self._observer.charged_job(key)) is None:
            return ""
        self._measured[key] = generation
        try:
            # An unedited job has not grown, even if the runtime that gives it its size has changed since,
            # or an earlier release started it without charging its claims.
            if generation <= _UNEDITED and (
                kind.sizing_spec(item) or self._has_uncharged_claims(job, kind, item)
            ):
                return ""
            return excess_of_job(kind, item, allowance(job), self._observer.registry, pods_still_needed)
        except Exception as error:
            return f"it can no longer be measured: {describe(error)}" if generation > _UNEDITED else ""

    def _has_uncharged_claims(self, job: JobSummary, kind: JobAdapter, item: Manifest) -> bool:
        if device_charge(job.container_sizes).templates:
            return False
        pod_sets = kind.pod_set_templates(without(item, ("metadata", "annotations")), self._observer.registry)
        return any(dig(each.template, ("spec", "resourceClaims")) for each in pod_sets)

    def forget(self, key: str) -> None:
        self._measured.pop(key, None)
