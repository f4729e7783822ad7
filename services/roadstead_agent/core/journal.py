"""What an agent keeps of its runs on its own cluster, so that it can give them to a store that lost them.

The objects of the jobs would not do: a finished job may be deleted, by its TTL or by its owner, and a running
one does not say what it was charged.
"""

import msgspec
from msgspec.structs import replace

from roadstead.protocol.machine import encoded_size
from roadstead.protocol.records import Message, Report

_LARGEST_ENTRY_BYTES = 32 * 2**10
_LONGEST_MESSAGE = 500


class JournalEntry(Message, frozen=True):
    """A run's first report or, once it has ended, its last."""

    workload: str
    report: Report


class ClusterJob(msgspec.Struct, frozen=True):
    """One of the manager's jobs, as its object on the cluster shows it."""

    key: str
    workload: str
    object_uid: str
    is_finished: bool


def entry_for(workload: str, report: Report) -> JournalEntry:
    status = report.status if report.outcome is not None else {}
    slim = replace(report, message=report.message[:_LONGEST_MESSAGE], status=status, postmortem=None)
    if encoded_size(slim) > _LARGEST_ENTRY_BYTES:
        slim = replace(slim, status={}, job=None, admission=None, detail=None, members=None, pod_statuses={})
    return JournalEntry(workload, slim)


def with_objects(
    entries: dict[str, JournalEntry], jobs: list[ClusterJob], now: float
) -> dict[str, JournalEntry]:
    """Adds the runs that began before there was a journal, or a moment before the agent stopped."""
    found = {job.key: JournalEntry(job.workload, Report("starting", now, job.object_uid)) for job in jobs}
    return found | entries
