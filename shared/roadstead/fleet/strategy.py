"""How a queue's jobs are offered to its clusters."""

from dataclasses import dataclass

from roadstead.api import annotations
from roadstead.api.annotations import Dispatcher
from roadstead.api.catalog import Catalog
from roadstead.api.objects import CONFIGURATION_NAME

_KUEUES_ROUND_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class Strategy:
    dispatcher: Dispatcher
    step_size: int
    round_seconds: float
    wait_for_cheaper: float


def strategy_of(catalog: Catalog, queue: str) -> Strategy:
    """The annotations of the queue's MultiKueueConfig win over the manager's settings."""
    settings, given = catalog.settings.multi_kueue, {}
    for item in (catalog.get("Configuration", CONFIGURATION_NAME), catalog.queue_config(queue)):
        given.update(item.metadata.annotations if item else {})
    return Strategy(
        annotations.read_dispatcher(given.get(annotations.DISPATCHER, settings.dispatcher_name)),
        int(given.get(annotations.STEP_SIZE, settings.incremental_dispatcher_config.step_size)),
        float(given.get(annotations.ROUND_SECONDS, _KUEUES_ROUND_SECONDS)),
        float(given.get(annotations.WAIT_FOR_CHEAPER, 0)),
    )
