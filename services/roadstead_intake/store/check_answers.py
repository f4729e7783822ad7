"""Stores the `podSetUpdates` of an admission check's answer."""

from msgspec.structs import replace

from roadstead.errors import ConflictError
from roadstead.jobs.pod_set_updates import PodSetUpdate, check_updates
from roadstead.protocol.records import WorkloadRecord
from roadstead_intake.store.workload_state import WorkloadState


def with_pod_set_updates(
    answered: WorkloadRecord, before: WorkloadState, check: str, updates: tuple[PodSetUpdate, ...]
) -> WorkloadRecord:
    """`answered` has the rest of that answer already."""
    answer, previous = answered.checks[check], before.workload.checks.get(check)
    had = previous.pod_set_updates if previous and previous.attempt == answer.attempt else ()
    if before.was_granted:
        if updates and updates != had:
            raise ConflictError("podSetUpdates", "cannot be changed, since a cluster has the job")
        updates = had
    elif updates:
        assert before.admission is not None
        pairs = zip(answered.pod_sets, before.admission.pod_sets, strict=True)
        placements = {ours.name: ours.placement.plus(admitted.placement) for ours, admitted in pairs}
        others = (
            each for name, each in answered.checks.items() if name != check and each.attempt == answer.attempt
        )
        check_updates(updates, placements, [update for each in others for update in each.pod_set_updates])
    return replace(answered, checks=answered.checks | {check: replace(answer, pod_set_updates=updates)})
