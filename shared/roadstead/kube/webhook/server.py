"""Runs the webhook: listens with a current certificate, and keeps the API server told what to send."""

import asyncio
import base64
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from urllib.parse import urlsplit

from aiohttp import web

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import Resource
from roadstead.draining import DRAIN
from roadstead.errors import RoadsteadError
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.paths import dig
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.webhook.handler import Decide, webhook_app
from roadstead.kube.webhook.tls import OwnCertificate
from roadstead.periodic import run_periodically
from roadstead.remedies import reinstall
from roadstead.status_server import listen
from roadstead.tls import SuppliedCertificate
from roadstead.webhook.additions import registration_changes
from roadstead.webhook.registration import Endpoint, Phase, WebhookScope, WebhookSettings, webhooks
from roadstead.webhook.review import WebhookContext

log = logging.getLogger(__name__)

_GROUP = "admissionregistration.k8s.io/v1"
CONFIGURATIONS: dict[Phase, Resource] = {
    "mutate": Resource("MutatingWebhookConfiguration", "mutatingwebhookconfigurations", _GROUP),
    "validate": Resource("ValidatingWebhookConfiguration", "validatingwebhookconfigurations", _GROUP),
}
_REFRESH_SECONDS = 10.0


class WebhookServer:
    """The webhook's HTTPS server, and its registration with the API server."""

    def __init__(self, api: KubeApi, settings: WebhookSettings, context: WebhookContext) -> None:
        self.settings = settings
        self.listening = asyncio.Event()
        self.errors: dict[str, str] = {}
        self._api = api
        self._context = context
        self._registered: object = None
        self._registered_at = 0.0
        namespace, url = settings.scope.system_namespace, settings.url or f"https://127.0.0.1:{settings.port}"
        self._endpoint = Endpoint(url, settings.service, namespace)
        host = f"{settings.service}.{namespace}.svc" if settings.service else urlsplit(url).hostname or ""
        self._certificate = (
            SuppliedCertificate(settings.cert_dir)
            if settings.cert_dir
            else OwnCertificate(api, namespace, settings.name, host)
        )

    @property
    def scope(self) -> WebhookScope:
        return self.settings.scope.under(self._context.catalog.settings)

    def covers(self, kind: JobAdapter, namespace: str) -> bool:
        """Whether the webhook holds such a job if it has a queue label."""
        labels = self._context.catalog.namespace_labels(namespace)
        return self.scope.is_on(kind) and self.scope.selector().matches(labels)

    def endpoint(self, registered: Manifest | None = None) -> Endpoint:
        """With no bundle of our own, the one in the `registered` clientConfig is kept."""
        bundle = base64.b64encode(self._certificate.bundle).decode() or dig(registered, ("caBundle",))
        return replace(self._endpoint, ca_bundle=bundle or "")

    async def serve(self, is_on: Callable[[], bool], check_workload: Decide | None = None) -> None:
        app = webhook_app(self._api, self._context, is_on, check_workload)

        async def refresh() -> None:
            await self._certificate.refresh()
            if not self.listening.is_set():
                await self._listen(runner)

        async with DRAIN.serving(app) as runner:
            await run_periodically("serve the webhook", refresh, _REFRESH_SECONDS, self.errors)

    async def _listen(self, runner: web.AppRunner) -> None:
        host, port = self.settings.host, self.settings.port
        await listen(web.TCPSite(runner, host, port, ssl_context=self._certificate.context))
        log.info("the webhook listens on %s port %d", host, port)
        self.listening.set()

    async def register(self, objects: Iterable[Resource] = (), *, withdraw: bool = False) -> None:
        """The configurations are installed empty, so that this needs no right to create any."""
        kinds, scope = (
            list(self._context.registry.kinds.values()),
            self.scope.with_default_queues(self._context.catalog),
        )
        resources = [(kind.cluster_resource, kind.framework) for kind in kinds]
        inputs = (resources, scope, self.endpoint(), objects := tuple(objects), withdraw)
        if inputs == self._registered and time.monotonic() < self._registered_at + _REFRESH_SECONDS:
            return  # Only somebody's edit could have changed them, and that is rare.
        self._registered = None
        for phase, resource in CONFIGURATIONS.items():
            path = path_of(resource, "", self.settings.name)
            if (present := await self._api.get(path)) is None:
                raise RoadsteadError(f"{resource.kind} {self.settings.name} does not exist; {reinstall()}")
            endpoint = self.endpoint(dig(present, ("webhooks", 0, "clientConfig")))
            wanted = [] if withdraw else webhooks(phase, scope, endpoint, kinds, objects)
            if parts := registration_changes(present, wanted):
                await self._api.replace(path, present, parts)
        self._registered, self._registered_at = inputs, time.monotonic()
