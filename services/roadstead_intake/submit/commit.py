"""Stores a submission: plans it against the view, writes it, and plans again what lost a race."""

import asyncio
from collections.abc import Awaitable, Callable

from roadstead.api.objects import ConfigObject
from roadstead.bus.errors import UnavailableError
from roadstead.errors import RoadsteadError
from roadstead.jobs.reading import Item
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission
from roadstead.protocol.records import Submitter, WorkloadRecord, workload_key
from roadstead.protocol.streams import ATTEMPTS, OBJECTS, WORKLOADS, workload_subject
from roadstead.time_slices import list_in_slices
from roadstead_intake.store.headroom import LOW_HEADROOM
from roadstead_intake.store.store import CONTENDED, MOST_TRIES, Store
from roadstead_intake.store.view import FleetView
from roadstead_intake.submit.members import digests_of
from roadstead_intake.submit.planner import Change, ChangedMeanwhileError, Planner

_PLANNED_AT_ONCE = 200
# A new task runs in the loop's next pass, and what it sends leaves when that pass ends.
_PASSES_TO_ASK = 2


async def commit_submission(
    store: Store,
    read: Callable[[JobRegistry], Awaitable[list[Item]]],
    traceparent: str,
    *,
    dry_run: bool,
    submitter: Submitter | None = None,
) -> list[Change]:
    """Returns what became of each item. Configuration is stored first, so that it applies to the jobs.

    `read` parses the request. It is called here because a job's size depends on the stored configuration,
    with which the view must catch up.
    """
    ids = store.id_source(traceparent)
    done: dict[int, Change] = {}
    items = await _read_when_current(store, read)
    if dry_run or not _is_one_new_job(items, store.view):
        await store.sync(WORKLOADS)
    for _ in range(MOST_TRIES):
        left = [item for item in items if item.index not in done]
        planned = Planner(store.view, ids, submitter, await _groups_joined(store, left)).plan(left)
        try:
            changes = await list_in_slices(planned, _PLANNED_AT_ONCE)
        except ChangedMeanwhileError:
            await store.sync(WORKLOADS)
            continue
        if dry_run:
            return changes
        done |= {change.item.index: change for change in changes if change.write is None}
        writing = [change for change in changes if change.write is not None]
        writing = [change for change in writing if isinstance(change.item.content, ConfigObject)] or writing
        results = await store.commit([change.write for change in writing if change.write], traceparent)
        done |= {
            each.item.index: each for each, result in zip(writing, results, strict=True) if result.stored
        }
        if len(done) == len(items):
            done[items[0].index].notes += _shortages(store, items)
            return [done[item.index] for item in items]
        await store.sync(OBJECTS, WORKLOADS)
    raise UnavailableError(CONTENDED)


async def _groups_joined(store: Store, items: list[Item]) -> dict[str, tuple[int, WorkloadRecord]]:
    """The stored pod groups that are whole and get new pods, with the manifests that the view lacks."""
    found = {}
    for job in (item.content for item in items):
        if isinstance(job, Submission) and job.adapter.is_group:
            key = workload_key(job.metadata.namespace, job.kind, job.metadata.name)
            stored = store.view.workloads.named(key)
            if (
                stored
                and not stored.missing_members
                and not digests_of(job).items() <= stored.members.items()
            ):
                seq, whole = await store.bus.fetch(WORKLOADS, workload_subject(key))
                if isinstance(whole, WorkloadRecord) and whole.uid == stored.uid and not whole.deleted:
                    found[key] = (seq, whole)
    if found:
        await store.sync(ATTEMPTS)
    return found


async def _read_when_current(
    store: Store, read: Callable[[JobRegistry], Awaitable[list[Item]]]
) -> list[Item]:
    """The view is seldom behind, so the request is read while the bus is asked, and again if it was."""
    known = store.view.objects.seq

    async def was_current() -> bool:
        await store.sync(OBJECTS)
        return store.view.objects.seq == known

    asking = asyncio.create_task(was_current())
    try:
        for _ in range(_PASSES_TO_ASK):
            await asyncio.sleep(0)
        try:
            items = await read(store.view.registry)
        except RoadsteadError:
            if await asking:
                raise
        else:
            if await asking:
                return items
    finally:
        if not asking.cancel() and not asking.cancelled():
            asking.exception()  # Or the loop would log one that nobody has waited for.
    return await read(store.view.registry)


def _shortages(store: Store, items: list[Item]) -> list[str]:
    namespaces = {each.content.metadata.namespace for each in items if isinstance(each.content, Submission)}
    uses = (store.room.nearest_limit(each, above=1 - LOW_HEADROOM) for each in sorted(namespaces))
    return [
        *(f"{each.shortage}; tell an admin" for each in store.room.headroom() if each.share < LOW_HEADROOM),
        *(each.shortage for each in uses if each),
    ]


def _is_one_new_job(items: list[Item], view: FleetView) -> bool:
    """Such a request need not wait for the view. If the view is behind, its only write fails harmlessly."""
    if len(items) != 1 or not isinstance(job := items[0].content, Submission):
        return False
    return not view.workloads.named(workload_key(job.metadata.namespace, job.kind, job.metadata.name))
