"""The agent's end of the offer feed: heartbeats, and noticing what was missed."""

from collections.abc import Callable

from roadstead.protocol.machine import Effect, Send, in_batches
from roadstead.protocol.messages import HEARTBEAT_SECONDS, Heartbeat, OfferBatch, heartbeat_subject


class Feed:
    def __init__(self, cluster: str, secret: Callable[[], str]) -> None:
        self._subject = heartbeat_subject(cluster)
        self._secret = secret
        self.restart()

    def restart(self) -> None:
        self._name = self._secret()
        self._expected: tuple[str, int] | None = None
        self._beat_at = 0.0

    def accepts(self, batch: OfferBatch) -> bool:
        if not batch.feed:
            self._beat_at = 0.0
        if batch.feed != self._name:
            return False
        if batch.serial and (batch.epoch, batch.serial) != self._expected:
            self.restart()
            return False
        self._expected = (batch.epoch, batch.serial + 1)
        return True

    def beat(self, now: float, passed: list[str]) -> list[Effect]:
        if not passed and 0 <= now - self._beat_at < HEARTBEAT_SECONDS:
            return []
        self._beat_at = now
        return [Send(self._subject, Heartbeat(self._name, keys)) for keys in list(in_batches(passed)) or [()]]
