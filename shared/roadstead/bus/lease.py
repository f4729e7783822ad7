"""Elects one of several processes. A lease never fences: what a leader writes must be safe without it."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from roadstead.bus.connection import Bus, UnavailableError
from roadstead.bus.writer import Writer
from roadstead.protocol.machine import Write
from roadstead.protocol.records import Lease
from roadstead.protocol.streams import LEASES

RENEW_SECONDS = 1.0
LEASE_SECONDS = 5.0


class Election:
    """No clocks are compared: a lease has lapsed when we have watched it stay the same for long enough."""

    def __init__(self, bus: Bus, writer: Writer, post: str, holder: str) -> None:
        """A process that restarts as the same `holder` need not wait."""
        self._bus = bus
        self._writer = writer
        self._subject = LEASES.subject(post)
        self._holder = holder
        self._nonce = secrets.token_hex(8)
        self._seq = 0

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Waits for the lease, and then runs `work` until another process has taken it."""
        await self._win()
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(work())
            await self._keep()
            working.cancel()

    async def _win(self) -> None:
        seen, since = -1, 0.0
        while True:
            try:
                self._seq, lease = await self._bus.fetch(LEASES, self._subject)
                if self._seq != seen:
                    seen, since = self._seq, time.monotonic()
                is_free = not isinstance(lease, Lease) or lease.holder == self._holder
                if (is_free or time.monotonic() - since > LEASE_SECONDS) and await self._renew():
                    return
            except UnavailableError:
                seen = -1  # The holder could not renew either.
            await asyncio.sleep(RENEW_SECONDS / 2)

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            with suppress(UnavailableError):
                if not await self._renew():
                    return

    async def _renew(self) -> bool:
        lease = Lease(self._holder, self._nonce)
        (verdict,) = await self._writer.store([Write(LEASES, self._subject, lease, self._seq)], LEASE_SECONDS)
        self._seq = verdict.seq
        return verdict.stored
