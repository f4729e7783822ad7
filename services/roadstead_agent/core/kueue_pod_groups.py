"""Marks a Pod, or a pod group's members, for the Workload that the worker's Kueue has admitted.

A lone Pod becomes a group of one. Kueue would compare its containers with the Workload's, and the API server
gives each pod's token volume a random name. Of a group it compares only the roles and their counts.
"""

from roadstead.api.meta import GROUP_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.kinds.pod import GROUP_SIZE, Pod
from roadstead.jobs.labels import annotations_of
from roadstead.jobs.paths import put
from roadstead.migration.kueue_workload import ROLE


def as_member(pod: Manifest, group: str, role: str, size: int) -> Manifest:
    """Kueue wants a group to have its prebuilt Workload's name, and a role that of its pod set."""
    annotations = {key: text for key, text in annotations_of(pod).items() if key != GROUP_LABEL}
    annotations |= {ROLE: role, GROUP_SIZE: str(size)}
    pod = put(pod, ("metadata", "annotations"), annotations)
    return dict(put(pod, ("metadata", "labels", GROUP_LABEL), group))


def with_members(kind: Pod, job: Manifest, pods: list[Manifest]) -> Manifest:
    """In the same order, which the names of their pod sets follow."""
    return dict(put(job, ("spec", "pods"), pods)) if kind.is_group else pods[0]
