"""Stores the jobs that Kueue has left on the hub, with the quota that it has given them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.faults import setting_aside
from roadstead.jobs import cluster_groups
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.config_maps import NONE_CARRIED
from roadstead.jobs.labels import marks_of
from roadstead.jobs.submission import Submission
from roadstead.kube.cluster_native_jobs import ClusterNativeJobs
from roadstead.kube.workqueue import WorkQueue
from roadstead.migration.running_job import has_started, not_adopted, read_running
from roadstead.protocol.records import WorkloadRecord
from roadstead_intake.hub import adoption
from roadstead_intake.hub.external_controller import ExternalController
from roadstead_intake.hub.job_edits import HUB_USER, NAME_IS_TAKEN
from roadstead_intake.hub.status_controller import StatusController
from roadstead_intake.store.store import Store
from roadstead_intake.submit.planner import new_workload
from roadstead_intake.submit.role_limits import check_job

# One job that cannot be stored must not keep all the others waiting for ever.
_PATIENCE_SECONDS = 60.0
_POLL_SECONDS = 0.1


async def store_in_order(
    running: Sequence[str], waiting: Sequence[str], store: Callable[[str], Awaitable[None]]
) -> None:
    """Quota is given out as jobs are stored, so those that hold some come first, even if a write fails."""
    for names, workers in ((running, 8), (waiting, 1)):
        queue = WorkQueue("take over", store, workers=workers)
        queue.add_all(names)
        async with asyncio.TaskGroup() as tasks:
            storing = tasks.create_task(queue.run())
            await queue.settled()
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    while queue.errors and names is running:  # noqa: ASYNC110
                        await asyncio.sleep(_POLL_SECONDS)
            storing.cancel()


@dataclass(frozen=True)
class TakeOver:
    """The part of the `JobController` that deals with jobs which have a Workload of Kueue's."""

    store: Store
    jobs: ClusterNativeJobs
    statuses: StatusController
    external: ExternalController
    read_member: Callable[[Manifest], Submission]

    def left_by_kueue(self) -> tuple[list[str], list[str]]:
        """The names of the jobs that run, and of those that wait, in Kueue's own order."""
        running, waiting = [], []
        for name in self.jobs.names:
            kind, items = self.jobs.kind(name), self.jobs.cached(name)
            if kind and (kueues := self.statuses.kueues_workloads(items)):
                with setting_aside("take over", name, expected=True):
                    if any(has_started(kind, items, each) for each in kueues):
                        running.append(name)
                    else:
                        waiting.append((adoption.queue_order(kueues), name))
        return running, [name for _, name in sorted(waiting)]

    async def adopt(self, name: str, kind: JobAdapter, items: list[Manifest]) -> bool:
        """For a job of the hub that has no workload. False unless it runs as Kueue started it."""
        kueues, stored = self.statuses.kueues_workloads(items), self.store.view.workloads
        held = next((each for each in kueues if has_started(kind, items, each)), None)
        # A pod that has ended may have the marks of a run from before the group was Kueue's.
        if held is None or any(marks_of(each) and not cluster_groups.ending_of(each) for each in items):
            return False
        try:
            if stored.named(name) is not None:
                raise InvalidError("metadata.name", NAME_IS_TAKEN)
            record = self._workload(kind, items, held)
        except InvalidError as error:
            raise InvalidError("", not_adopted(error)) from None
        await self.store.write_workload(record, stored.seq(name), is_limited=False)
        return True

    def _workload(self, kind: JobAdapter, items: list[Manifest], kueues: Manifest) -> WorkloadRecord:
        view, ids = self.store.view, self.store.id_source()
        running = read_running(kind, items, kueues, view.catalog, view.registry, ids.time())
        record = new_workload(view, ids, running.job, NONE_CARRIED, view.catalog, HUB_USER)
        record = adoption.adopted(record, running, kind, items, kueues, self.read_member)
        record = adoption.with_kueues_checks(record, kueues, view.catalog, record.created)
        try:
            check_job(running.job, view.catalog)
        except InvalidError:
            record = adoption.confined(record)
        return self.external.bind(adoption.in_kueues_place(record, [kueues], record.created), items, None)
