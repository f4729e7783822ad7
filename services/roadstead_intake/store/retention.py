"""Deletes finished and deactivated jobs when an admin has said to. Dispatch then sweeps their records."""

import itertools
import logging
from collections.abc import Callable

from roadstead import clock
from roadstead.bus.connection import Bus
from roadstead.bus.errors import UnavailableError
from roadstead.periodic import run_periodically
from roadstead.protocol.records import WorkloadRecord
from roadstead.protocol.streams import AUDIT
from roadstead_intake.store.audit import ACTOR
from roadstead_intake.store.store import Store
from roadstead_intake.store.view import FleetView

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_AT_ONCE = 500
_FORMAT_1_AUDIT_AGE = 90 * 86400 * 10**9


async def expire_finished(
    store: Store, keep_seconds: float, may_delete: Callable[[WorkloadRecord], bool]
) -> None:
    """The Configuration's objectRetentionPolicies override `keep_seconds`, which may be infinite."""

    async def expire() -> None:
        given = store.view.catalog.settings.object_retention_policies.finished_seconds
        cutoff = clock.now() - (keep_seconds if given is None else given)
        while due := list(itertools.islice(filter(may_delete, store.view.finished_before(cutoff)), _AT_ONCE)):
            await store.delete(due)
        if due := [
            each
            for each in expired_deactivations(store.view)
            if not store.view.is_from_hub(each) and may_delete(each)
        ]:
            await store.delete(due)

    ACTOR.set("retention")
    await run_periodically("delete finished jobs", expire, _POLL_SECONDS, {})


def expired_deactivations(view: FleetView) -> list[WorkloadRecord]:
    """The jobs that afterDeactivatedByKueue says to delete. A restored store may lack their activation."""
    seconds = view.catalog.settings.object_retention_policies.deactivated_seconds
    return [] if seconds is None or view.store.is_paused else view.deactivated_before(clock.now() - seconds)


async def lift_audit_age_limit(bus: Bus) -> None:
    """Removes the age limit that storage format 1 set by default.

    Any other limit is an operator's, and stays.
    """
    try:
        config = (await bus.api(f"STREAM.INFO.{AUDIT.name}"))["config"]
        if config["max_age"] == _FORMAT_1_AUDIT_AGE:
            await bus.api(f"STREAM.UPDATE.{AUDIT.name}", config | {"max_age": 0})
    except UnavailableError as error:
        log.warning("audit entries may still expire after 90 days: %s", error)
