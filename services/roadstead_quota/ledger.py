"""Writes the ledger: one entry in flight, and now and then a snapshot."""

from collections import deque
from collections.abc import Iterable

import msgspec

from roadstead.admission.cache.usage_history import UsageHistory
from roadstead.protocol.attempt_state import next_attempt_number
from roadstead.protocol.machine import Effect, Trim, Write, in_batches
from roadstead.protocol.records import Attempt, LedgerEntry, Reservation, WorkloadRecord
from roadstead.protocol.streams import LEDGER, LEDGER_SUBJECT
from roadstead.protocol.views import LedgerView

SNAPSHOT_AFTER_CHANGES = 5000


def reservation_of(attempt: Attempt) -> Reservation:
    return Reservation(
        uid=attempt.uid,
        workload=attempt.workload,
        attempt=attempt.number,
        admission=attempt.admission,
        priority=attempt.priority,
        activation=attempt.activation,
        traceparent=attempt.traceparent,
    )


def inherited_reservation(workload: WorkloadRecord, last: Attempt | None) -> Reservation | None:
    """None once the attempt that inherits the quota has begun."""
    inherited = workload.inherited
    if inherited is None or inherited.attempt != next_attempt_number(last) or (last and last.result):
        return None
    return Reservation(
        uid=workload.uid,
        workload=workload.key,
        attempt=inherited.attempt,
        admission=inherited.admission,
        priority=workload.priority.value if workload.priority else 0,
        activation=workload.activation,
        traceparent=workload.traceparent,
        cluster=inherited.adoption.cluster if inherited.adoption else "",
    )


class LedgerWriter:
    """Holds the current reservations, and writes each change to the ledger.

    The reservations in memory are ahead of the stream. That is safe, since other services act only on what
    has been stored.
    """

    def __init__(self, leader: str, traceparent: str, history: UsageHistory) -> None:
        self._blank = LedgerEntry(leader, traceparent=traceparent)
        self._history = history
        self._view = LedgerView()
        self.reservations = self._view.reservations
        self._changed: dict[str, None] = {}
        self._queued: deque[LedgerEntry] = deque()
        self._in_flight = False
        self._seq = 0
        self._since_snapshot = 0
        self._snapshot_seq = 0
        self._trims: list[Effect] = []

    @property
    def has_changes(self) -> bool:
        """Whether some changes are not yet part of an entry."""
        return bool(self._changed)

    def fence(self, last_seq: int) -> Write:
        """A new leader's first write. It makes the next write of any earlier leader fail."""
        return Write(LEDGER, LEDGER_SUBJECT, self._blank, last_seq)

    def replay(self, seq: int, entry: LedgerEntry) -> Iterable[str]:
        # The next write expects this sequence. It must be that of our own fence: if we took a later leader's,
        # our writes would succeed although we had been replaced.
        if entry.leader == self._blank.leader:
            self._seq = seq
        self._since_snapshot += 1 + len(entry.reserved) + len(entry.released)
        self._history.consumed.update(entry.consumed)
        self._history.sampled_at = max(self._history.sampled_at, entry.sampled_at)
        changed = self._view.apply(entry)
        self.reservations = self._view.reservations  # A snapshot replaces them.
        return changed

    def put(self, reservation: Reservation) -> None:
        self.reservations[reservation.uid] = reservation
        self._changed[reservation.uid] = None

    def release(self, uid: str) -> None:
        del self.reservations[uid]
        self._changed[uid] = None

    def on_stored(self, entry: LedgerEntry, seq: int) -> None:
        self._seq, self._in_flight = seq, False
        if entry.snapshot is not None:
            part, parts = entry.snapshot
            if part == 0:
                self._snapshot_seq = seq
            if part + 1 == parts:
                self._trims.append(Trim(LEDGER, self._snapshot_seq))

    def flush(self) -> list[Effect]:
        effects, self._trims = self._trims, []
        if self._in_flight:
            return effects
        if not self._queued and (self._changed or self._history.changed or self._is_snapshot_due):
            self._queue_changes()
        if self._queued:
            self._in_flight = True
            effects.append(Write(LEDGER, LEDGER_SUBJECT, self._queued.popleft(), self._seq))
        return effects

    @property
    def _is_snapshot_due(self) -> bool:
        return self._since_snapshot > max(SNAPSHOT_AFTER_CHANGES, 4 * len(self.reservations))

    def _queue_changes(self) -> None:
        changed, self._changed = self._changed, {}
        used, self._history.changed = self._history.changed, set()
        self._since_snapshot += len(changed) + len(used)
        released = [uid for uid in changed if uid not in self.reservations]
        reserved = [self.reservations[uid] for uid in changed if uid in self.reservations]
        self._queued += self._entries(released, reserved, used)
        if self._is_snapshot_due:
            self._since_snapshot = 0
            parts = self._entries([], self.reservations.values(), self._history.consumed) or [self._blank]
            self._queued += (
                msgspec.structs.replace(part, snapshot=(index, len(parts)))
                for index, part in enumerate(parts)
            )

    def _entries(
        self, released: list[str], reserved: Iterable[Reservation], used: Iterable[str]
    ) -> list[LedgerEntry]:
        """Releases go first, so that no prefix of the ledger holds more than the quota."""
        consumed = [(key, self._history.consumed.get(key, {})) for key in sorted(used)]
        return [
            msgspec.structs.replace(
                self._blank,
                released=tuple(item for item in batch if isinstance(item, str)),
                reserved=tuple(item for item in batch if isinstance(item, Reservation)),
                consumed=dict(item for item in batch if isinstance(item, tuple)),
                sampled_at=self._history.sampled_at,
            )
            for batch in in_batches([*released, *reserved, *consumed])
        ]
