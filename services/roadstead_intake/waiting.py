"""Follows a selection until a condition holds."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec

from roadstead.api.documents import Manifest
from roadstead.errors import InvalidError, NotFoundError, quoted
from roadstead_intake.answers import Verdicts, WaitRound
from roadstead_intake.reads import Reads
from roadstead_intake.render import job_status, workload_conditions
from roadstead_intake.selection import Selection, workload_name
from roadstead_intake.store import Store
from roadstead_intake.watching import KEEP_ALIVE_SECONDS, POLL_SECONDS, item_key, next_changes

_JOB_CONDITIONS = (
    "quotareserved",
    "admitted",
    "podsready",
    "evicted",
    "preempted",
    "finished",
    "complete",
    "completed",
    "succeeded",
    "failed",
    "suspended",
)


@dataclass(frozen=True)
class Goal:
    condition: str
    """In lower case. Empty to wait for deletion."""
    status: str = "true"

    @classmethod
    def parse(cls, text: str, selection: Selection) -> "Goal":
        match = re.fullmatch(r"delete|condition=(\w+)(?:=(true|false))?", text.lower())
        if match is None:
            raise InvalidError("for", f"{quoted(text)} is neither `delete` nor `condition=NAME[=True|False]`")
        if match[1] and match[1] not in (known := _JOB_CONDITIONS if selection.is_of_jobs else ("active",)):
            raise InvalidError(
                "for", f"{selection.resource.plural} have only the conditions {', '.join(known)}"
            )
        return cls(match[1] or "", match[2] or "true")

    def judge(self, conditions: list[Manifest] | None) -> bool | str:
        """True if it is met, False if not yet, or else why it never will be. None is a deleted object."""
        if conditions is None:
            return not self.condition or "it was deleted"
        statuses = {each["type"].lower(): each["status"].lower() for each in conditions}
        if self.condition and statuses.get(self.condition, "false") == self.status:
            return True
        finished = next((each for each in conditions if each["type"] == "Finished"), None)
        return f"it has finished: {finished['message']}" if finished and self.condition else False


async def rounds(
    store: Store, selection: Selection, goal: Goal, timeout: float, *, missing_ok: bool
) -> AsyncIterator[WaitRound]:
    """As with kubectl, the objects to wait for are those that match when the wait begins."""
    deadline = asyncio.get_running_loop().time() + timeout
    names = await _names(store, selection, missing_ok=missing_ok or not goal.condition)
    waiting, changed = set(names), set(names)
    news: WaitRound = {"selected": names}
    with store.changes() as changes:
        while True:
            for key, conditions in (await _conditions(store, selection, changed & waiting, goal)).items():
                if verdict := goal.judge(conditions):
                    waiting.discard(key)
                    if verdict is True:
                        news.setdefault("met", []).append(key)
                    else:
                        news.setdefault("unmet", {})[key] = verdict
            remaining = deadline - asyncio.get_running_loop().time()
            if waiting and remaining <= 0:
                news["timedOut"] = sorted(waiting)
            yield news
            if not waiting or remaining <= 0:
                return
            news = {}
            if selection.is_of_jobs:
                changed = await next_changes(changes, min(remaining, KEEP_ALIVE_SECONDS))
            else:
                await asyncio.sleep(min(remaining, POLL_SECONDS))


async def as_lines(news: AsyncIterator[WaitRound]) -> AsyncIterator[bytes]:
    async for each in news:
        yield msgspec.json.encode(each) + b"\n" if each else b"\n"


async def summed_up(news: AsyncIterator[WaitRound]) -> Verdicts:
    names: dict[str, str] = {}
    verdicts = Verdicts(met=[], unmet={}, timedOut=[])
    async for each in news:
        names |= each.get("selected", {})
        verdicts["met"] += (names[key] for key in each.get("met", ()))
        verdicts["unmet"] |= {names[key]: why for key, why in each.get("unmet", {}).items()}
        verdicts["timedOut"] += sorted(names[key] for key in each.get("timedOut", ()))
    verdicts["met"].sort()
    return verdicts


async def _names(store: Store, selection: Selection, *, missing_ok: bool) -> dict[str, str]:
    if selection.is_of_jobs:
        as_job = selection.resource.kind != "Workload"
        found = store.view.select_workloads(selection, missing_ok=missing_ok)
        names = {each.uid: each.name if as_job else workload_name(each) for each in found}
    else:
        items = await Reads(store).objects(selection, missing_ok=missing_ok)
        names = {item_key(item): item["metadata"]["name"] for item in items}
    if not names and not missing_ok:
        raise NotFoundError("no matching resources found")
    return names


async def _conditions(
    store: Store, selection: Selection, keys: set[str], goal: Goal
) -> dict[str, list[Manifest] | None]:
    conditions: dict[str, list[Manifest] | None] = dict.fromkeys(keys)
    if not selection.is_of_jobs:
        for item in await Reads(store).objects(selection, missing_ok=True):
            if item_key(item) in keys:
                conditions[item_key(item)] = item.get("status", {}).get("conditions", [])
        return conditions
    only_the_end_counts = goal == Goal("finished")
    for uid in keys:
        if (workload := store.view.workloads.live.get(uid)) is not None:
            standing = store.view.standing(workload)
            if only_the_end_counts and not (standing.last and standing.last.result):
                conditions[uid] = []  # The usual wait, and most changes on the way to it.
            else:
                conditions[uid] = job_status(standing)["conditions"] + workload_conditions(standing)
    return conditions
