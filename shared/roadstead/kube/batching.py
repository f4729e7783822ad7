"""Keeps the work for a large pod group from growing with the square of its size."""

import asyncio
from collections.abc import Callable

_MOST_PODS_AT_ONCE = 32
_SECONDS_PER_POD = 0.001


class ChangeBatcher:
    """Each change of a pod has its whole group read again, so a large group's changes are taken together."""

    def __init__(self, act: Callable[[str], None]) -> None:
        self._act = act
        self._due: set[str] = set()

    def add(self, key: str, pods: int) -> None:
        if pods <= _MOST_PODS_AT_ONCE:
            self._act(key)
        elif key not in self._due:
            self._due.add(key)
            asyncio.get_running_loop().call_later(min(1.0, pods * _SECONDS_PER_POD), self._flush, key)

    def _flush(self, key: str) -> None:
        self._due.discard(key)
        self._act(key)
