"""When a cluster that is cut off must stop the jobs whose policy is Fence."""

import math
from collections.abc import Mapping

from roadstead.protocol.messages import LEASE_SECONDS

LOOK_SECONDS = 0.5
# After a start or a pause, the time to reach the bus before its silence is believed.
_WAKING_SECONDS = 3.0


class Fence:
    """Every process of an agent has one, leader or not. They share their news through the cluster."""

    def __init__(self) -> None:
        self.contact = -math.inf
        """The cluster's lease was renewed no earlier, so the manager counts no silence from before it."""
        self._looked_at = -math.inf
        self._awake_since = 0.0

    def on_contact(self, at: float) -> None:
        self.contact = max(self.contact, at)

    def is_cut_off(self, now: float) -> bool:
        """Call it every `LOOK_SECONDS`. While it is false, nothing need be looked up."""
        if not 0 <= now - self._looked_at <= LEASE_SECONDS:
            self._awake_since = now
        self._looked_at = now
        return now - self.contact > _WAKING_SECONDS and now - self._awake_since >= _WAKING_SECONDS

    def stay_awake(self, now: float) -> None:
        """Time that went on stopping jobs was no pause."""
        self._looked_at = now

    def overdue(self, runs: Mapping[str, float], now: float) -> list[str]:
        return [key for key, seconds in runs.items() if now - self.contact >= seconds]
