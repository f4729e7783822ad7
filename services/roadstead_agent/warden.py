"""Fences jobs. It needs neither the bus nor the lease, only the cluster."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Protocol

from roadstead.errors import RoadsteadError
from roadstead_agent.fence import LOOK_SECONDS, Fence

log = logging.getLogger(__name__)

_SHARE_SECONDS = 1.0


class Grounds(Protocol):
    """The cluster, as a process that does not lead can act on it."""

    async def fenceable(self) -> dict[str, float]:
        """The runs that may have pods and whose policy is Fence, with the silence that each allows."""

    async def halt(self, key: str) -> None:
        """Begin to stop it, for good. Safe to repeat, and beside the leader."""

    async def read_contact(self) -> float: ...

    async def write_contact(self, at: float) -> None: ...


class Warden:
    def __init__(self, grounds: Grounds) -> None:
        self.is_needed = False
        """The leader sets it while it runs a job whose policy is Fence."""
        self._grounds = grounds
        self._fence = Fence()
        self._told = ""

    def on_contact(self, at: float) -> None:
        """`at` is on the monotonic clock."""
        self._fence.on_contact(time.time() - (time.monotonic() - at))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._share())
            while True:
                if self._fence.is_cut_off(time.time()):
                    await self._enforce()
                    self._fence.stay_awake(time.time())
                await asyncio.sleep(LOOK_SECONDS)

    async def _share(self) -> None:
        """So that a standby which is cut off alone, or has just started, stops nothing in vain."""
        shared = 0.0
        while True:
            if self.is_needed and (contact := self._fence.contact) > shared:
                with suppress(RoadsteadError, OSError):
                    await self._grounds.write_contact(shared := contact)
            await asyncio.sleep(_SHARE_SECONDS)

    async def _enforce(self) -> None:
        try:
            if runs := await self._grounds.fenceable():
                with suppress(RoadsteadError, OSError, ValueError):
                    self._fence.on_contact(await self._grounds.read_contact())
                if overdue := self._fence.overdue(runs, time.time()):
                    self._tell(f"cut off from the bus, so stopping {len(overdue)} jobs whose policy is Fence")
                    await asyncio.gather(*map(self._grounds.halt, overdue))
        except (RoadsteadError, OSError) as error:
            self._tell(f"cannot fence yet: {error}")

    def _tell(self, message: str) -> None:
        if message != self._told:
            self._told = message
            log.warning("%s", message)
