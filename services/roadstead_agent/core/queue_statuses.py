"""The status of a worker's own queues, from what the agent's engine holds."""

from collections.abc import Iterable, Mapping

from roadstead.admission.engine import Engine
from roadstead.api.parsing.documents import Manifest
from roadstead.fleet.queue_status import (
    CountedReservation,
    Tallies,
    activity,
    local_queue_status,
    share_status,
    usage_status,
)
from roadstead.protocol.nodes import PROVISIONING
from roadstead_agent.core.run_state import Run


class QueueStatuses:
    """Adds up the engine's jobs when it is asked, so that a job's own path does no work for it.

    An offer is pending until it has room, and then reserves quota. It is admitted once it is granted and has
    any nodes that it asked for.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tallies = Tallies()

    def statuses(self, names: Iterable[str], runs: Mapping[str, Run]) -> dict[str, Manifest]:
        self._add_up(runs)
        engine, statuses = self._engine, {}
        tally_of = self._tallies.with_pending(engine)
        for name in names:
            kind, _, key = name.partition("/")
            if kind == "LocalQueue" and (item := engine.catalog.get(kind, key)):
                statuses[name] = local_queue_status(engine, item.body.spec, tally_of(name))
            elif kind == "ClusterQueue" and (queue := engine.queues.get(key)):
                share = share_status(queue) if engine.catalog.settings.fair_sharing else {}
                statuses[name] = usage_status(tally_of(name), queue.nominal) | activity(queue.problem) | share
        return statuses

    def _add_up(self, runs: Mapping[str, Run]) -> None:
        gone = set(counted := self._tallies.counted)
        for key, job in self._engine.jobs.items():
            if job.admission is None:
                continue
            gone.discard(key)
            old, is_admitted = counted.get(key), _is_admitted(runs.get(key))
            if old is None or old.admission is not job.admission or old.has_cluster != is_admitted:
                self._tallies.put(key, CountedReservation(job.local_queue_key, job.admission, is_admitted))
        for key in gone:
            self._tallies.put(key, None)


def _is_admitted(run: Run | None) -> bool:
    return run is not None and (run.reports.latest is None or run.reports.latest.reason != PROVISIONING)
