"""What each queue's reservations add up to, so that its status costs nothing for each job."""

from collections.abc import Callable

from roadstead.fleet.queue_status import CountedReservation, Tallies


class ReservationTotals:
    """Keeps a `Tally` of the reservations in each queue.

    Changes are added up only when somebody asks, so a job that comes and goes between two reads costs
    nothing.
    """

    def __init__(self, counted_of: Callable[[str], CountedReservation | None]) -> None:
        self._counted_of = counted_of
        self._changed: set[str] = set()
        self._tallies = Tallies()

    def note(self, uid: str) -> None:
        self._changed.add(uid)
        # Add up now and then, or a single read could block the event loop for long.
        if len(self._changed) > 2000:
            self.add_up()

    def note_release(self, uid: str) -> None:
        if uid in self._tallies.counted:
            self.note(uid)
        else:
            self._changed.discard(uid)

    def add_up(self) -> Tallies:
        changed, self._changed = self._changed, set()
        for uid in changed:
            self._tallies.put(uid, self._counted_of(uid))
        return self._tallies
