"""The agent's own webhook, and its watch on the jobs that are submitted straight to its worker."""

import asyncio
from collections.abc import Callable

from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.labels import is_in_place, labels_of
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission
from roadstead.kube.api import KubeApi, KubeError
from roadstead.kube.cluster_native_jobs import ClusterNativeJobs
from roadstead.kube.service_watch import ServiceWatch
from roadstead.kube.webhook.server import WebhookServer
from roadstead.kube.workqueue import WorkQueue
from roadstead.migration.kueue_workload import ORIGIN_LABEL
from roadstead.migration.running_job import not_adopted
from roadstead.periodic import run_periodically
from roadstead.webhook.registration import WebhookSettings
from roadstead_agent.kubernetes.local_adoption import LocalAdoption

_REGISTER_SECONDS = 0.25
_DEACTIVATED_SECONDS = 10.0
_DEACTIVATED = "it was deactivated under Kueue. Set spec.active of its Workload to true to have it queued"
_PASSING = (0, 404, 409, 429, 503)


class LocalWebhook:
    """The admission webhook that suspends local jobs as they are created.

    Standbys serve it too, since one Service leads to them all.
    """

    def __init__(self, api: KubeApi, settings: WebhookSettings, config: Callable[[], WorkerConfig]) -> None:
        self.webhook_server = WebhookServer(api, settings, self)
        self._config = config

    @property
    def is_beside_kueue(self) -> bool:
        return self._config().beside_kueue

    @property
    def catalog(self) -> Catalog:
        return self._config().catalog

    @property
    def registry(self) -> JobRegistry:
        return self._config().registry

    @property
    def has_workloads(self) -> bool:
        return False

    def runs_elsewhere(self, namespace: str, queue: str) -> bool:
        return False

    def check_permissions(self, job: Submission) -> None:
        """It runs here, under this cluster's own policies."""

    def holds_quota(self, name: str) -> bool:
        """A local job with quota has the run's labels, which the review checks for itself."""
        return False

    def is_taken(self, name: str) -> bool:
        return False


class LocalJobWatch:
    """Watches the local jobs for the leader, and suspends any that the webhook has missed."""

    def __init__(
        self,
        api: KubeApi,
        webhook: LocalWebhook,
        adoption: LocalAdoption,
        deliver: Callable[[str, list[Manifest]], None],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.webhook_server = webhook.webhook_server
        self.queue = WorkQueue("queue", self._reconcile, report=lambda name, why: self.jobs.warn(name, why))
        self.jobs: ClusterNativeJobs = ClusterNativeJobs(api, tasks.create_task, self.queue.add)
        self._services = ServiceWatch(api, self.jobs, self._covers, self.queue.add)
        self._webhook = webhook
        self._adoption = adoption
        self._adopting = asyncio.Lock()
        self._has_adopted = False
        self._deliver = deliver
        self._tasks = tasks

    async def open(self) -> None:
        """Returns once the jobs that hold quota already have been delivered."""
        self._tasks.create_task(self._register())
        self.jobs.configure(self._webhook.registry)
        await self.jobs.synced()
        await self._services.open(self._tasks)
        self._tasks.create_task(self.queue.run())
        await self.queue.settled()

    def reconfigure(self) -> None:
        self.jobs.configure(self._webhook.registry)
        self.queue.add_all(self.jobs.names)  # A namespace may have come under the queue.

    def _covers(self, kind: JobAdapter, namespace: str) -> bool:
        return not self._webhook.is_beside_kueue and self.webhook_server.covers(kind, namespace)

    async def _register(self) -> None:
        await self.webhook_server.listening.wait()
        await run_periodically(
            "register the webhook",
            self.webhook_server.register,
            _REGISTER_SECONDS,
            self.webhook_server.errors,
        )

    async def _reconcile(self, name: str) -> None:
        if self._webhook.is_beside_kueue:
            self._has_adopted = False
        elif not self._has_adopted:
            try:
                await self._adopt_all()
            except KubeError:
                await self._follow(name, may_queue=False)  # Or a job that runs would seem an orphan.
                raise
        await self._follow(name)

    async def _adopt_all(self) -> None:
        """What Kueue has started comes first, so that no waiting job gets its quota."""
        async with self._adopting:
            if not self._has_adopted:
                await self._adoption.read_workloads()
                for name in self.jobs.names:
                    await self._adopt(name)
                self._has_adopted = True

    async def _adopt(self, name: str) -> None:
        """A fault of the job's own is left for its turn in the queue. After a race, nothing may start yet."""
        try:
            if self._adoption.has_started(self.jobs.kind(name), self.jobs.cached(name)):
                await self._follow(name)
        except Exception as error:
            if isinstance(error, KubeError) and error.status in _PASSING:
                raise

    async def _follow(self, name: str, *, may_queue: bool = True) -> None:
        items, kind = await self.jobs.current(name), self.jobs.kind(name)
        assert kind is not None
        items = [item for item in items if ORIGIN_LABEL not in labels_of(item)]  # The hub has those.
        # Beside Kueue the waiting jobs are its own, and those that it has started must not be suspended.
        if not (may_queue and self._covers(kind, name.partition("/")[0])):
            items = list(filter(is_in_place, items))
        elif await self._adoption.is_deactivated(kind, items):
            await self.jobs.warn_of(items[0], _DEACTIVATED)
            self.queue.add_later(_DEACTIVATED_SECONDS, name)  # Nothing watches its Workload.
            return
        else:
            items = await self._services.with_gates_followed(items)
            try:
                items = await self._adoption.adopt(kind, items, self._webhook.catalog, self._webhook.registry)
            except InvalidError as error:
                await self.jobs.warn(name, not_adopted(error))
                return
            except KubeError:
                if all(map(is_in_place, items)):  # Only Kueue's Workload is left to remove.
                    self._deliver(name, items)
                raise
        self._deliver(name, items)
        # A job that was created while no webhook was registered has not been suspended.
        for item in cluster_native.queueable(kind, items):
            if not is_in_place(item):
                try:
                    cluster_native.check_shape(kind, item)
                except InvalidError:
                    continue  # It cannot be suspended, and its owner is told that it is not queued.
                await self.jobs.suspend(kind, item)
