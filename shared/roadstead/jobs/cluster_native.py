"""Jobs that their owners created as objects of a cluster: on the hub, or straight on a worker."""

import dataclasses
import hashlib
from collections.abc import Sequence
from datetime import datetime
from functools import reduce

import msgspec
from msgspec.structs import replace

from roadstead.api import meta
from roadstead.api.kueue.types import MULTIKUEUE_CONTROLLER
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import MAX_DEPTH, field_path
from roadstead.api.resources import PODS
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import JobAdapter, job_status_or_none
from roadstead.jobs.filled_in import without_filled_in
from roadstead.jobs.kinds.batch import COMPLETIONS_FOLLOW
from roadstead.jobs.kinds.pod import PodGroup, group_name, is_group_member, joined
from roadstead.jobs.kueue_settings import without_cluster_settings
from roadstead.jobs.labels import unmarked
from roadstead.jobs.paths import dig, without
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission, read_job, read_member

# The training operators take no other name than their own and this one. It also lets Kueue take the job back.
MANAGED_BY = MULTIKUEUE_CONTROLLER
MANAGED_ELSEWHERE = "its managedBy says that it runs in another cluster. Create it again, without that"
# The webhook's own annotations. An earlier agent refuses any that it does not know under roadstead.dev/.
# On a job whose owner did not make it, or is not queued: it is charged by itself.
OWN_WORKLOAD = "webhook.roadstead.dev/own-workload"
# On a running job: how many pods it has been let to make.
POD_COUNT = "webhook.roadstead.dev/pod-count"


def name_of(item: Manifest) -> str:
    """The key of its workload, which the members of a pod group share."""
    kind, name = item["kind"], item["metadata"].get("name", "")
    if is_group_member(item):
        kind, name = PodGroup.resource.kind, group_name(item)
    return f"{item['metadata']['namespace']}/{kind}/{name}"


def uids_of(items: Sequence[Manifest]) -> tuple[str, ...]:
    return tuple(sorted(item["metadata"]["uid"] for item in items))


def created_at(items: Sequence[Manifest], now: float) -> float:
    """A timestamp has whole seconds, so the time of arrival orders the jobs that are new."""
    stamp = min(item["metadata"]["creationTimestamp"] for item in items)
    return min(now, datetime.fromisoformat(stamp).timestamp() + 2)


def is_terminating(item: Manifest) -> bool:
    return bool(item["metadata"].get("deletionTimestamp"))


def is_delegated(kind: JobAdapter, item: Manifest) -> bool:
    """Its own cluster's controller leaves it alone, for good."""
    return bool(kind.managed_by) and dig(item, kind.managed_by) == MANAGED_BY


def may_delegate(kind: JobAdapter, item: Manifest) -> bool:
    """Its kind has a managedBy, and its owner has named no controller there."""
    return bool(kind.managed_by) and dig(item, kind.managed_by) in (None, "", kind.default_managed_by)


def is_finished(kind: JobAdapter, item: Manifest) -> bool:
    status = job_status_or_none(kind, item)
    return status is not None and status.result is not None


def queueable(kind: JobAdapter, items: Sequence[Manifest]) -> list[Manifest]:
    """Those that are waiting, or can be made to. A pod whose gate has been lifted cannot be gated again."""
    return [
        item
        for item in items
        if not (is_terminating(item) or is_finished(kind, item))
        and (kind.is_suspended(item) or kind.stop_mode == "suspend")
    ]


def as_written(item: Manifest) -> Manifest:
    """Without what an agent or the webhook has noted on it."""
    item = unmarked(item)
    for name in (OWN_WORKLOAD, POD_COUNT):
        item = without(item, ("metadata", "annotations", name))
    return item


def unreadable(error: Exception) -> str:
    """What to say of an object that is set aside for a fault that no check foresaw."""
    fault = f"{type(error).__name__}: {quoted(str(error), 200)}"
    return f"it cannot be read ({fault}); check the types of its fields"


def check_shape(kind: JobAdapter, item: Manifest) -> None:
    """A CRD may let anything through, so this checks the little that is needed to suspend a job."""
    for depth in range(1, len(kind.suspend)):
        path = kind.suspend[:depth]
        convert(dig(item, path) or {}, dict, field_path(list(path)))
    check_depth(item)


def check_depth(item: Manifest) -> None:
    level = [item.get("spec"), item.get("status")]
    for _ in range(MAX_DEPTH):
        level = [
            each
            for value in level
            if isinstance(value, dict | list)
            for each in (value.values() if isinstance(value, dict) else value)
        ]
        if not level:
            return
    raise InvalidError("", f"it is nested more than {MAX_DEPTH} levels deep")


def read_direct(items: Sequence[Manifest], registry: JobRegistry) -> Submission:
    """One object, or the members of one pod group."""
    written = [without_cluster_settings(as_written(item)) for item in items]
    if kind := registry.kinds.get(written[0]["kind"]):
        check_shape(kind, written[0])
    if written[0]["kind"] != PODS.kind:
        return _read(written, registry)
    pods = [without_filled_in(pod) for pod in written]
    job, portable = _read(pods, registry), [without(pod, ("spec", "overhead")) for pod in pods]
    # It is charged this cluster's overhead, but another cluster refuses any but its own.
    return (
        job if portable == pods else dataclasses.replace(_read(portable, registry), footprint=job.footprint)
    )


def _read(written: list[Manifest], registry: JobRegistry) -> Submission:
    job = reduce(joined, map(read_member, written)) if is_group_member(written[0]) else written[0]
    return read_job(job, name_suffix="x", registry=registry)


def pods_left(job: Submission, item: Manifest) -> tuple[PodSet, ...]:
    """What it needs to go on in its own cluster, where the pods that have succeeded do not run again."""
    status = job_status_or_none(job.adapter, unmarked(item))
    # To give such a Job fewer pods would lower its completions too.
    if status is None or job.metadata.annotations.get(COMPLETIONS_FOLLOW) == "true":
        return job.pod_sets
    pod_sets = []
    for each in job.pod_sets:
        count = status.pods_still_needed.get(each.name)
        if type(count) is int and 0 <= count < each.count:
            each = replace(each, count=count, min_count=each.min_count if each.min_count < count else 0)
        pod_sets.append(each)
    return tuple(pod_sets)


def size_of(job: Submission) -> str:
    """A digest of its queue and its pods as written, which no LimitRange, runtime or template changes."""
    counts = () if job.adapter.sizing_spec(msgspec.json.decode(job.manifest)) else job.pod_sets
    parts = (
        job.metadata.labels.get(meta.QUEUE_LABEL),
        job.footprint.written_sizes,
        [each.count for each in counts],
    )
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=12).hexdigest()
