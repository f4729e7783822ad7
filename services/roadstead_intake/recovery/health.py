"""Checks the store: at the start, each hour, after NATS has been away, and for `doctor`."""

import asyncio
import logging
import time
from contextlib import suppress

from roadstead.bus.errors import retry_forever
from roadstead.periodic import run_periodically, run_until_done
from roadstead.protocol.messages import CheckResult
from roadstead.protocol.records import HUB
from roadstead.protocol.streams import CREDENTIALS
from roadstead_intake import metrics
from roadstead_intake.recovery.damage import Damage, find_damage
from roadstead_intake.recovery.decisions import sync_all
from roadstead_intake.recovery.status import Refused, refused_by, store_status
from roadstead_intake.store.store import Store

log = logging.getLogger(__name__)

_GAUGE_SECONDS = 1.0
_CHECK_SECONDS = 3600
_DOCTOR_SECONDS = 25
_MOST_NAMED = 20
_RESTORE = "Restore a backup with `roadstead restore`, or else run `roadstead store start-empty`"


class StoreHealth:
    """The latest check of one store. One check runs at a time, since each reads every record."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._damage = Damage()
        self._waiters: list[asyncio.Event] = []
        self._is_due = asyncio.Event()

    async def open(self, tasks: asyncio.TaskGroup) -> None:
        """Returns when the credentials have been checked, so that no revoked one works for a moment."""
        self._note(
            await retry_forever("check the credentials", lambda: find_damage(self._store, [CREDENTIALS]))
        )
        self._store.bus.reconnect_listeners.append(self._is_due.set)
        tasks.create_task(self._check_when_due())
        tasks.create_task(run_periodically("set the gauges", self._set_gauges, _GAUGE_SECONDS, {}))

    async def _check_when_due(self) -> None:
        logged = 0
        while True:
            self._is_due.clear()
            waiters, self._waiters = self._waiters, []
            self._note(await run_until_done("check the store", lambda: find_damage(self._store), {}))
            if len(self._damage) > logged:
                first = self._damage.sentences(self._store.view)[0]
                log.error("the store is damaged: %s. `roadstead doctor` lists all that is lost", first)
            logged = len(self._damage)
            for waiter in waiters:
                waiter.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    await self._is_due.wait()

    async def _check_afresh(self) -> bool:
        """False if that takes too long for a request. The check then goes on."""
        self._waiters.append(checked := asyncio.Event())
        self._is_due.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_DOCTOR_SECONDS):
                await checked.wait()
        return checked.is_set()

    def _note(self, damage: Damage) -> None:
        self._damage = damage
        metrics.STORE_MISSING.set(len(damage))
        self._store.view.damaged = {each.subject for each in damage.losses}

    async def _set_gauges(self) -> None:
        view = self._store.view
        metrics.STORE_CHANGED.set(
            sum(each.reason != "OtherCluster" for each in refused_by(view, time.time()))
        )
        metrics.STORE_RECOVERING.set(view.store.starts_nothing)

    async def diagnose(self) -> dict[str, list[CheckResult]]:
        """By the part of the fleet that they are about, as `doctor` shows them."""
        is_fresh, view = await self._check_afresh(), self._store.view
        await sync_all(self._store)
        lost, status = self._damage.sentences(view), store_status(view, time.time())
        lost[_MOST_NAMED:] = [f"and {len(lost) - _MOST_NAMED} more"] * (len(lost) > _MOST_NAMED)
        results = [
            CheckResult("store", "problem", each, "Run `roadstead store repair`" if each is lost[-1] else "")
            for each in lost
        ]
        if not is_fresh:
            message = "it is still being checked, so this is from an earlier check"
            results.append(CheckResult("store", "note", message, "Run `roadstead doctor` again in a while"))
        if view.store.is_behind:
            message = "it lacks jobs that have started, so no job starts"
            results.append(CheckResult("store", "problem", message, "Run `roadstead store repair`"))
        if status.phase == "restoring":
            fix = "If `roadstead restore` was interrupted, run it again"
            results.append(CheckResult("store", "problem", "a backup is being restored", fix))
        elif status.phase == "recovering":
            awaited = f"results are awaited from {', '.join(status.awaited)}"
            message = (
                f"it is recovering, so no job starts: {awaited if status.awaited else 'it is not confirmed'}"
            )
            fix = "Run `roadstead store status`, and then `roadstead store confirm`"
            results.append(CheckResult("store", "problem", message, fix))
        if status.unknown_jobs:
            message = f"the workers have {len(status.unknown_jobs)} jobs that it does not know"
            fix = "`roadstead store status` lists them, and `roadstead store remove-unknown` removes them"
            results.append(CheckResult("store", "note", message, fix))
        parts = {
            "hub" if each.name == HUB else f"cluster/{each.name}": [_refusal(each)] for each in status.refused
        }
        is_whole = CheckResult("store", "ok", f"no record is missing from store {status.id}")
        return {"manager": results or [is_whole]} | parts


def _refusal(refused: Refused) -> CheckResult:
    name = refused.name
    if refused.reason == "OtherCluster":
        fix = f"Give it another name. If it replaces this cluster, run `roadstead cluster replace {name}`"
        return CheckResult(
            "identity", "problem", "an agent on another cluster asks for this name, and is refused", fix
        )
    left = f"It leaves its {refused.running} running jobs as they are, and" if refused.running else "It"
    causes = {
        "OtherStore": ("it worked with another store, so the bus may have lost its data", _RESTORE),
        "StoreBehind": ("it may have jobs that the store lacks", "Run `roadstead store repair`"),
        "UnknownCredential": (
            "its agent has a credential that this store did not issue, so the bus may have lost its data",
            f"{_RESTORE}. If it was added after the backup, run `roadstead cluster add {name}`",
        ),
    }
    cause, fix = causes[refused.reason]
    return CheckResult("store", "problem", f"{cause}. {left} takes no new jobs", fix)
