"""Serves logs over the bus a page at a time, so that the reader sets the pace."""

import secrets
import time
from collections.abc import AsyncGenerator

from roadstead.errors import RoadsteadError
from roadstead.protocol.machine import MAX_BATCH_BYTES, encoded_size
from roadstead.protocol.messages import LogPage, LogPiece, LogRequest
from roadstead_agent.executor import Executor

_MAX_OPEN = 32
_IDLE_SECONDS = 300.0
_PAGE_SECONDS = 2.0


class LogServer:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._open: dict[str, tuple[float, AsyncGenerator[LogPiece, None]]] = {}

    async def page(self, request: LogRequest) -> LogPage:
        if request.cursor and request.cursor not in self._open:
            return LogPage(error="the agent has closed this log; ask again")
        source = self._open.pop(request.cursor)[1] if request.cursor else self._executor.logs(request.run)
        await self._close_stale()
        pieces, size, began = [], 0, time.monotonic()
        try:
            async for piece in source:
                pieces.append(piece)
                size += encoded_size(piece)
                if size >= MAX_BATCH_BYTES or time.monotonic() - began > _PAGE_SECONDS:
                    cursor = secrets.token_hex(8)
                    self._open[cursor] = (time.monotonic(), source)
                    return LogPage(tuple(pieces), cursor)
        except (RoadsteadError, OSError) as error:
            return LogPage(tuple(pieces), error=str(error))
        return LogPage(tuple(pieces))

    async def _close_stale(self) -> None:
        while self._open:
            cursor, (used_at, source) = next(iter(self._open.items()))
            if len(self._open) < _MAX_OPEN and time.monotonic() - used_at < _IDLE_SECONDS:
                return
            del self._open[cursor]
            await source.aclose()
