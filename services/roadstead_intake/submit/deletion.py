"""Chooses what a request deletes."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from roadstead.api.objects import ConfigObject
from roadstead.api.resources import BY_KIND, PODS
from roadstead.errors import ConflictError
from roadstead.protocol.records import WorkloadRecord, workload_key
from roadstead.protocol.streams import ATTEMPTS, WORKLOADS
from roadstead.time_slices import in_slices
from roadstead_intake.store.selection import Selection, workload_name
from roadstead_intake.store.store import Store
from roadstead_intake.submit.members import has_member, without_member
from roadstead_intake.submit.tenant_validation import check_not_derived


class Deletion(NamedTuple):
    """What a request would delete. Nothing happens until `carry_out` is called."""

    names: list[str]
    newest: float
    """When the last of them was created."""
    carry_out: Callable[[], Awaitable[None]]


async def choose_deletion(store: Store, selection: Selection, as_of: float, *, missing_ok: bool) -> Deletion:
    """What was created after `as_of` is left out, so that no more is deleted than a dry run showed."""
    if not selection.is_of_jobs:
        return await _choose_objects(store, selection, as_of, missing_ok)
    await store.sync(WORKLOADS)
    if selection.resource == PODS and (groups := await _groups_of(store, selection)):
        return await _choose_members(store, selection, groups, as_of, missing_ok)
    to_delete, names, newest = [], [], 0.0
    async for part in in_slices(await store.select_workloads(selection, missing_ok=missing_ok)):
        for each in part:
            if each.created <= as_of:
                store.view.check_not_from_hub(each)
                to_delete.append(each)
                names.append(each.name if each.kind == selection.resource.kind else workload_name(each))
                newest = max(newest, each.created)
    return Deletion(names, newest, partial(store.delete, to_delete))


async def _groups_of(store: Store, selection: Selection) -> dict[str, WorkloadRecord]:
    """By the names that are no lone Pod's, the pod groups that have such a member."""
    workloads = store.view.workloads
    names = [
        name
        for name in selection.names
        if not workloads.named(workload_key(selection.namespace, PODS.kind, name))
    ]
    groups = Selection(BY_KIND["PodGroup"], selection.namespace, visible=selection.visible)
    found = await store.select_workloads(groups) if names and selection.namespace else []
    return {name: each for each in found for name in names if has_member(each, name)}


async def _choose_members(
    store: Store, selection: Selection, groups: dict[str, WorkloadRecord], as_of: float, missing_ok: bool
) -> Deletion:
    for each in groups.values():
        store.view.check_not_from_hub(each)
        worker = store.view.clusters.workers.get(store.view.state_of(each).cluster)
        if worker is not None and not worker.record.follows_members:
            raise ConflictError(
                "", f"the agent that runs podgroup/{each.name} is too old to stop one of its pods"
            )
    lone = tuple(name for name in selection.names if name not in groups)
    rest = (
        await choose_deletion(store, replace(selection, names=lone), as_of, missing_ok=missing_ok)
        if lone
        else None
    )

    async def carry_out() -> None:
        await store.sync(ATTEMPTS)
        for name, group in groups.items():
            await store.revise(group.uid, partial(without_member, name=name))
        if rest is not None:
            await rest.carry_out()

    newest = max(rest.newest if rest else 0.0, *(each.created for each in groups.values()))
    return Deletion([*groups, *(rest.names if rest else ())], newest, carry_out)


async def _choose_objects(store: Store, selection: Selection, as_of: float, missing_ok: bool) -> Deletion:
    def created(item: ConfigObject) -> float:
        return store.view.record_of(item).created

    await store.sync()
    found = store.view.select_objects(selection, missing_ok=missing_ok)
    to_delete = [each for each in found if created(each) <= as_of]
    for item in to_delete:
        check_not_derived(item, store.view.catalog)
        store.view.check_not_from_hub(item)
    names = [each.metadata.name for each in to_delete]
    return Deletion(
        names, max(map(created, to_delete), default=0.0), partial(store.delete_objects, to_delete)
    )
