"""Jobs that their owners created as objects of a cluster: on the hub, or straight on a worker."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from functools import reduce

import msgspec

from roadstead.api import meta
from roadstead.api.documents import Manifest
from roadstead.api.kueue import MULTIKUEUE_CONTROLLER
from roadstead.jobs.environment import Environment
from roadstead.jobs.kind import JobKind, progress_or_none
from roadstead.jobs.marks import labels_of, unmarked
from roadstead.jobs.paths import dig
from roadstead.jobs.pod import Pod, joined
from roadstead.jobs.submission import Submission, is_group_member, read_job, read_member

# The training operators take no other name than their own and this one. It also lets Kueue take the job back.
MANAGED_BY = MULTIKUEUE_CONTROLLER
MANAGED_ELSEWHERE = "its managedBy says that it runs in another cluster. Create it again, without that"
# Its CRD fills this in before any webhook is called.
_TRAINERS_DEFAULT = "trainer.kubeflow.org/trainjob-controller"


def name_of(item: Manifest) -> str:
    """The key of its workload, which the members of a pod group share."""
    kind, name = item["kind"], item["metadata"].get("name", "")
    if is_group_member(item):
        kind, name = "PodGroup", labels_of(item)[meta.GROUP_LABEL]
    return f"{item['metadata']['namespace']}/{kind}/{name}"


def uids_of(items: Sequence[Manifest]) -> tuple[str, ...]:
    return tuple(sorted(item["metadata"]["uid"] for item in items))


def created_at(items: Sequence[Manifest], now: float) -> float:
    """A timestamp has whole seconds, so the time of arrival orders the jobs that are new."""
    stamp = min(item["metadata"]["creationTimestamp"] for item in items)
    return min(now, datetime.fromisoformat(stamp).timestamp() + 2)


def is_going(item: Manifest) -> bool:
    return bool(item["metadata"].get("deletionTimestamp"))


def is_delegated(kind: JobKind, item: Manifest) -> bool:
    """Its own cluster's controller leaves it alone, for good."""
    return bool(kind.managed_by) and dig(item, kind.managed_by) == MANAGED_BY


def may_delegate(kind: JobKind, item: Manifest) -> bool:
    """Its kind has a managedBy, and its owner has named no controller there."""
    return bool(kind.managed_by) and dig(item, kind.managed_by) in (None, "", _TRAINERS_DEFAULT)


def is_finished(kind: JobKind, item: Manifest) -> bool:
    progress = progress_or_none(kind, item)
    return progress is not None and progress.result is not None


def queueable(kind: JobKind, items: Sequence[Manifest]) -> list[Manifest]:
    """A pod that has been released cannot be held again."""
    return [
        item
        for item in items
        if not (is_going(item) or is_finished(kind, item))
        and (kind.is_suspended(item) or not isinstance(kind, Pod))
    ]


def read_direct(items: Sequence[Manifest], environment: Environment) -> Submission:
    """One object, or the members of one pod group."""
    written = [unmarked(item) for item in items]
    job = reduce(joined, map(read_member, written)) if is_group_member(written[0]) else written[0]
    return read_job(job, name_suffix="x", environment=environment)


def size_of(job: Submission) -> str:
    """Equal while the queue and the pods stay as they are, whatever a LimitRange or a runtime does."""
    counts = () if job.adapter.recipe(msgspec.json.decode(job.manifest)) else job.pod_sets
    parts = job.metadata.labels.get(meta.QUEUE_LABEL), job.footprint.sketch, [each.count for each in counts]
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=12).hexdigest()
