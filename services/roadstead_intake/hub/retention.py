"""Deletes the hub's jobs that Roadstead deactivated, once afterDeactivatedByKueue has passed."""

import asyncio

from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.labels import namespaced_name
from roadstead.kube import events
from roadstead.kube.api import KubeApi
from roadstead.kube.cluster_native_jobs import ClusterNativeJobs
from roadstead.kube.workqueue import WorkQueue
from roadstead.periodic import run_periodically
from roadstead.protocol.records import WorkloadRecord
from roadstead_intake.store.retention import expired_deactivations
from roadstead_intake.store.view import FleetView

_POLL_SECONDS = 1.0
_DELETED = events.KubeEvent("Deleted", "It had been deactivated for longer than afterDeactivatedByKueue")


class DeactivatedJobs:
    """Its keys are those of workloads. An external Workload's job is for its own controller to delete."""

    def __init__(self, api: KubeApi, view: FleetView, jobs: ClusterNativeJobs) -> None:
        self.queue = WorkQueue("delete", self._delete, report=self._warn)
        self._api = api
        self._view = view
        self._jobs = jobs
        self._due: dict[str, WorkloadRecord] = {}

    async def run(self) -> None:
        async def find() -> None:
            self._due = {each.key: each for each in expired_deactivations(self._view) if each.source}
            self.queue.add_all(self._due.keys() - self.queue.errors.keys())  # Those are retried with backoff.

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.queue.run())
            await run_periodically("find deactivated jobs", find, _POLL_SECONDS, {})

    async def _delete(self, name: str) -> None:
        workload, kind = self._due.get(name), self._jobs.kind(name)
        # Any change since it was found may have been its activation.
        if kind is None or workload is None or workload != self._view.workloads.named(name):
            return
        assert workload.source is not None
        for item in self._jobs.cached(name):
            if (uid := item["metadata"]["uid"]) in workload.source.uids and not is_terminating(item):
                await self._api.delete(self._jobs.informer(kind).path(namespaced_name(item)), uid=uid)
                await events.post(self._api, item, _DELETED)

    async def _warn(self, name: str, message: str) -> None:
        await self._jobs.warn(name, message, "NotDeleted")
