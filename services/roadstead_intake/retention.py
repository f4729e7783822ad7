"""Deletes finished jobs once they have been kept for long enough. Dispatch then sweeps their records."""

import itertools
import time
from collections.abc import Callable

from roadstead.chores import keep_doing
from roadstead.protocol.records import Workload
from roadstead_intake.audit import ACTOR
from roadstead_intake.store import Store

_LOOK_SECONDS = 1.0
_AT_ONCE = 500


async def expire_finished(store: Store, keep_seconds: float, may_go: Callable[[Workload], bool]) -> None:
    """The Configuration's objectRetentionPolicies go before `keep_seconds`."""

    async def expire() -> None:
        given = store.view.catalog.settings.object_retention_policies.finished_seconds
        cutoff = time.time() - (keep_seconds if given is None else given)
        while due := list(itertools.islice(filter(may_go, store.view.finished_before(cutoff)), _AT_ONCE)):
            await store.delete(due)

    ACTOR.set("retention")
    await keep_doing("delete finished jobs", expire, _LOOK_SECONDS, {})
