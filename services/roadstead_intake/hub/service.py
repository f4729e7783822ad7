"""The hub integration as a whole. Every intake serves the webhook, and one of them follows the hub."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial

from roadstead.api.catalog import Catalog
from roadstead.api.crds import KUEUE_RESOURCES, OWN_RESOURCES
from roadstead.api.parsing.documents import Manifest
from roadstead.bus.lease import Election
from roadstead.jobs.labels import UID_LABEL, labels_of
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission
from roadstead.kube.api import KubeApi
from roadstead.kube.doctor import check_errors
from roadstead.kube.webhook.server import WebhookServer
from roadstead.migration.hand_back import is_handing_back
from roadstead.periodic import run_periodically, run_until_done
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.messages import CheckResult
from roadstead.webhook.registration import WebhookSettings
from roadstead_intake.hub import workloads
from roadstead_intake.hub.config_controller import ConfigController
from roadstead_intake.hub.conversion import Conversions
from roadstead_intake.hub.doctor import check_hub
from roadstead_intake.hub.hand_back import HandBack
from roadstead_intake.hub.job_controller import JobController
from roadstead_intake.hub.kueue_detector import KUEUE_LEASE, KueueDetector
from roadstead_intake.hub.membership import HubMembership
from roadstead_intake.store.audit import ACTOR
from roadstead_intake.store.store import Store
from roadstead_intake.submit.role_limits import check_job

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_REGISTER_SECONDS = 0.25
_WITHDRAW_SECONDS = 60.0
_CONVERSION_SECONDS = 2.0
_HAND_BACK_SECONDS = 2.0
_VALIDATED = (*KUEUE_RESOURCES, *OWN_RESOURCES)


@dataclass(frozen=True)
class HubSettings:
    """How to reach the hub, and how the hub reaches intake's webhook."""

    webhook: WebhookSettings
    keep_seconds: float
    kubeconfig: str | None = None
    kube_context: str | None = None
    default_queue: str = ""


class Hub:
    """Serves the webhook, and runs the controllers while this intake leads and Kueue is absent.

    It is also the webhook's WebhookContext.
    """

    def __init__(self, settings: HubSettings, store: Store) -> None:
        self._api = KubeApi(settings.kubeconfig, settings.kube_context)
        self._settings = settings
        self._store = store
        self._view = store.view
        self._view.follows_hub = True
        self._detector = KueueDetector(self._api, settings.webhook.name)
        self._kueue_evidence = ""
        self._is_handing_back = False
        self._switched = asyncio.Event()
        self._webhook_server = WebhookServer(self._api, settings.webhook, self)
        self._conversions = Conversions(self._api, self._webhook_server)
        self._hand_back = HandBack(self._api, store, self._conversions, settings.webhook.name)
        self._errors: dict[str, str] = {}
        self._controllers: tuple[ConfigController, JobController] | None = None

    @property
    def catalog(self) -> Catalog:
        return self._view.catalog

    @property
    def registry(self) -> JobRegistry:
        return self._view.registry

    @property
    def has_workloads(self) -> bool:
        return True

    def runs_elsewhere(self, namespace: str, queue: str) -> bool:
        """Until an agent has connected, the hub may yet turn out to be a worker."""
        workers, local = self._view.clusters.workers, self.catalog.local_queue(namespace, queue)
        here = {name for name, worker in workers.items() if worker.record.on_hub}
        if local is not None and (config := self.catalog.queue_config(local.cluster_queue)):
            here &= set(config.body.spec.clusters)
        return bool(workers) and not here

    def check_permissions(self, job: Submission) -> None:
        check_job(job, self.catalog)

    def holds_quota(self, name: str) -> bool:
        workload = self._view.workloads.named(name)
        return workload is not None and self._view.state_of(workload).phase is not Phase.WAITING

    def is_taken(self, name: str) -> bool:
        workload = self._view.workloads.named(name)
        return workload is not None and workload.source is None

    async def _check_workload(self, request: Manifest) -> Manifest:
        old = request["oldObject"]
        workload = self._view.workloads.live.get(labels_of(old).get(UID_LABEL, ""))
        is_its_own = workload is not None and workload.namespace == request["namespace"]
        state = self._view.state_of(workload) if workload and is_its_own else None
        workloads.check_edit(old, request["object"], state, self.catalog)
        return {}

    async def run(self) -> None:
        ACTOR.set("hub")
        election = Election(self._store.bus, "hub")
        async with self._api, asyncio.TaskGroup() as tasks:
            tasks.create_task(
                self._webhook_server.serve(lambda: not self._kueue_evidence, self._check_workload)
            )
            tasks.create_task(self._detector.webhooks.run(optional=False))
            tasks.create_task(
                self._detector.leases.run(optional=False, fields=f"metadata.name={KUEUE_LEASE}")
            )
            await self._detector.webhooks.synced.wait()
            await self._detector.leases.synced.wait()
            self._detect_kueue()
            tasks.create_task(self._keep_detecting_kueue())
            await self._webhook_server.listening.wait()
            while True:
                await election.lead(self._lead)

    def _detect_kueue(self) -> None:
        if (evidence := self._detector.evidence()) and evidence != self._kueue_evidence:
            log.warning(
                "the hub integration is off while Kueue runs there: %s. HTTP submission still works", evidence
            )
        is_asked = is_handing_back(self._detector.hand_back) and not evidence
        if (bool(evidence), is_asked) != (bool(self._kueue_evidence), self._is_handing_back):
            self._switched.set()
        self._is_handing_back = is_asked
        self._kueue_evidence, self._view.follows_hub = evidence, not evidence

    async def _keep_detecting_kueue(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._detect_kueue()

    async def _lead(self) -> None:
        try:
            while True:
                self._switched.clear()
                async with asyncio.TaskGroup() as tasks:
                    work = self._prepare_for_kueue if self._is_handing_back else self._follow
                    working = tasks.create_task(self._yield_to_kueue() if self._kueue_evidence else work())
                    await self._switched.wait()
                    working.cancel()
                self._controllers, self._errors = None, {}
        finally:
            self._controllers, self._errors = None, {}

    async def _follow(self) -> None:
        membership = HubMembership(self._api, self._store, self._settings.webhook.name, self._errors)
        joined = await membership.join()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_registered())
            convert = partial(self._conversions.point, at_us=True)
            tasks.create_task(
                run_periodically("take over the CRDs' conversion", convert, _CONVERSION_SECONDS, self._errors)
            )
            await run_until_done("take jobs back", self._hand_back.forget_handed_back, self._errors)
            objects = ConfigController(
                self._api, self._store, self._webhook_server, self._settings.default_queue
            )
            await objects.open(tasks)  # First, so that no job is measured without its LimitRange.
            jobs = JobController(self._api, self._store, self._webhook_server, tasks)
            self._controllers = (objects, jobs)
            await jobs.open()
            if joined.is_recovering:
                await run_until_done("give the hub's jobs to the store", jobs.recover, self._errors)
                await membership.wait_for_confirmation(joined)
            log.info("following the hub")
            await jobs.run(self._settings.keep_seconds)

    async def _prepare_for_kueue(self) -> None:
        """The webhook stays until Kueue's has come, so that no job starts unqueued."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_registered())
            await run_periodically(
                "prepare for Kueue", self._hand_back_once, _HAND_BACK_SECONDS, self._errors
            )

    async def _hand_back_once(self) -> None:
        if is_handing_back(request := self._detector.hand_back):
            await self._hand_back.run(request)

    async def _keep_registered(self) -> None:
        register = partial(self._webhook_server.register, _VALIDATED)
        await run_periodically("register the webhook", register, _REGISTER_SECONDS, self._errors)

    async def _yield_to_kueue(self) -> None:
        async def withdraw() -> None:
            await self._webhook_server.register(withdraw=True)
            await self._conversions.point(at_us=False)
            if self._detector.hand_back:  # So that the hub is taken over again, should Kueue go again.
                await self._hand_back.forget_request()
            await self._hand_back.withdraw()

        await run_periodically("give the hub back to Kueue", withdraw, _WITHDRAW_SECONDS, self._errors)

    def why_unready(self) -> str:
        """A Service sends the API server's reviews to any pod that is ready."""
        is_awaited = self._settings.webhook.service and not self._webhook_server.listening.is_set()
        return "the webhook does not listen yet" if is_awaited else ""

    async def check(self) -> list[CheckResult]:
        errors = self._webhook_server.errors | self._errors
        if self._controllers is not None:
            objects, jobs = self._controllers
            for purpose, reasons in (
                ("use", objects.problems),
                ("store", objects.queue.errors),
                ("queue", jobs.refused | jobs.queue.errors),
                ("admit Workload", jobs.external.refused | jobs.external.queue.errors),
                ("delete", jobs.deactivated.queue.errors),
                ("write back to", jobs.status_controller.queue.errors),
            ):
                errors |= {f"{purpose} {name}": why for name, why in reasons.items()}
        if self._is_handing_back:
            message = "`roadstead migrate back` was run, so nothing admits its jobs"
            fix = "Install Kueue, or run `roadstead migrate back --cancel`"
            return [CheckResult("integration", "problem", message, fix), *check_errors(errors)]
        return await check_hub(
            self._api,
            self._webhook_server,
            self._view,
            self._kueue_evidence,
            errors,
            self._settings.default_queue,
        )
