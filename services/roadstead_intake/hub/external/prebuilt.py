"""Gives a job the Workload that somebody created for it beforehand, with its place and any quota it holds."""

from msgspec.structs import replace

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs.kueue_settings import PREBUILT
from roadstead.jobs.pod_set import PodSet
from roadstead.protocol.records import InheritedQuota, Priority, WorkloadRecord
from roadstead_intake.store.workload_state import WorkloadState


class PrebuiltError(InvalidError):
    """Why a job cannot have the Workload that it names, for now or for good."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(PREBUILT, f"Workload {name} {problem}")


def is_owned_by(hub_workload: Manifest, uids: tuple[str, ...]) -> bool:
    return any(each["uid"] in uids for each in hub_workload["metadata"].get("ownerReferences") or ())


def has_controller(hub_workload: Manifest) -> bool:
    return any(each.get("controller") for each in hub_workload["metadata"].get("ownerReferences") or ())


def _size(pod_set: PodSet) -> tuple[int, list[tuple[str, int]]]:
    return pod_set.count, sorted(pod_set.requests.items())


def is_in_sync(job: WorkloadRecord, prebuilt: WorkloadRecord) -> bool:
    """The names of the pod sets do not count, since those of a pod group are digests."""
    return sorted(map(_size, job.pod_sets)) == sorted(map(_size, prebuilt.pod_sets))


def taking_over(job: WorkloadRecord, state: WorkloadState) -> WorkloadRecord:
    """The job's workload, with what the Workload says. The two are in sync."""
    prebuilt = state.workload
    assert prebuilt.priority is not None
    return replace(
        job,
        prebuilt=prebuilt.name,
        created=prebuilt.created,
        active=state.is_active,
        priority=Priority(prebuilt.priority.value, asked=job.priority_classes[0]),
        max_run_seconds=prebuilt.max_run_seconds or job.max_run_seconds,
        inherited=_quota(job, state),
    )


def _quota(job: WorkloadRecord, state: WorkloadState) -> InheritedQuota | None:
    """None if the job must wait for quota itself, as when it would not get the same flavors."""
    prebuilt, admission = state.workload, state.admission
    if (
        admission is None
        or not state.holds_quota
        or state.eviction is not None
        or job.queue != prebuilt.queue
    ):
        return None
    pairs = list(zip(prebuilt.pod_sets, admission.pod_sets, strict=True))
    pod_sets = []
    for ours in job.pod_sets:
        alike = (pair for pair in pairs if replace(pair[0], name=ours.name, topology=ours.topology) == ours)
        if (pair := next(alike, None)) is None:
            return None
        pairs.remove(pair)
        pod_sets.append(replace(pair[1], name=ours.name))
    return InheritedQuota(1, replace(admission, pod_sets=tuple(pod_sets)))
