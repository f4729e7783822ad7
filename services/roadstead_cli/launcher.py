"""Runs one service in this process. This is the only module that knows them all."""

import asyncio
import gc
import re
import signal
from argparse import Namespace
from collections.abc import Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import uvloop

from roadstead import __version__
from roadstead.api.meta import check_dns_label, check_labels
from roadstead.api.objects import DEFAULT_FLAVOR, read_object
from roadstead.api.quantity import parse_duration
from roadstead.api.selectors import parse_selector
from roadstead.bus.connection import BusSettings
from roadstead.bus.terms import first_error
from roadstead.client import default_data_dir
from roadstead.errors import RoadsteadError
from roadstead.gate.registration import Scope, WebhookSettings
from roadstead.telemetry.logs import set_up_logs
from roadstead.telemetry.metrics import BUILD
from roadstead.telemetry.tracing import exporting_spans
from roadstead_cli.files import read_source

_SHUTDOWN_SECONDS = 8

T = TypeVar("T")


def bus_settings(args: Namespace) -> BusSettings:
    return BusSettings(args.nats_url, args.nats_creds, args.nats_ca, int(getattr(args, "stream_replicas", 1)))


def intake(args: Namespace) -> None:
    from roadstead_intake.oidc import OidcSettings
    from roadstead_intake.service import Settings, serve

    token = args.token_file.read_text() if args.token_file else args.token or ""
    keep_seconds, make_hub, oidc = parse_duration(args.keep_finished, "--keep-finished"), None, None
    if args.hub:  # Only then is the Kubernetes client loaded.
        from roadstead_intake.hub.service import Hub, HubSettings

        webhook, queue = _webhook_settings(args, "roadstead-hub"), args.default_cluster_queue or ""
        make_hub = partial(Hub, HubSettings(webhook, keep_seconds, args.kubeconfig, args.kube_context, queue))
    if args.trace_url and not re.fullmatch(r"https?://\S*\{trace}\S*", args.trace_url):
        raise RoadsteadError("--trace-url must look like http://HOST:16686/trace/{trace}")
    if args.oidc_issuer:
        oidc = OidcSettings(
            args.oidc_issuer, args.oidc_audience, args.oidc_user_claim, args.oidc_groups_claim, args.oidc_ca
        )
    settings = Settings(
        bus_settings(args),
        args.host,
        args.port,
        token.strip(),
        keep_seconds,
        args.rate_limit,
        args.tls_dir,
        oidc,
        args.bus_secret or "",
        args.agent_nats_url or re.sub(r"//[^/,]*@", "//", args.nats_url),
        args.default_flavor,
        args.trace_url or "",
        make_hub,
    )
    _run(args, "intake", serve(settings))


def quota(args: Namespace) -> None:
    from roadstead_quota.service import serve

    _run(args, "quota", serve(bus_settings(args)))


def dispatch(args: Namespace) -> None:
    from roadstead_dispatch.service import serve

    _run(args, "dispatch", serve(bus_settings(args), parse_duration(args.sweep_delay, "--sweep-delay")))


def agent(args: Namespace) -> None:
    from roadstead.fleet.site import read_queue_file
    from roadstead_agent.service import serve
    from roadstead_agent.settings import Settings

    queues = [read_object(DEFAULT_FLAVOR)] if args.default_flavor else []
    queues += read_queue_file(*read_source(args.queues)) if args.queues else []
    state_dir = args.state_dir or default_data_dir() / "workers" / args.cluster
    settings = Settings(
        bus_settings(args),
        args.cluster,
        args.executor,
        state_dir,
        queues,
        args.kubeconfig,
        args.kube_context,
        args.create_namespaces,
        _read_labels(args.labels or ""),
        args.on_hub,
        args.admission == "kueue",
        _webhook_settings(args, "roadstead-agent") if args.local_jobs else None,
        _words(args.namespaces),
        _words(args.kinds),
        args.system_namespace,
    )
    _run(args, "agent", serve(settings))


def _words(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, (word.strip() for word in (text or "").split(","))))


def _webhook_settings(args: Namespace, name: str) -> WebhookSettings:
    check_dns_label(args.system_namespace, "--system-namespace")
    if args.webhook_url and (args.webhook_service or not args.webhook_url.startswith("https://")):
        raise RoadsteadError("--webhook-url must look like https://HOST:PORT, and excludes --webhook-service")
    texts = [text.strip() for text in args.managed_namespaces.split(";") if text.strip()]
    managed = tuple(parse_selector(text, "--managed-namespaces") for text in texts)
    for selector in managed:
        selector.check("--managed-namespaces")
    return WebhookSettings(
        name,
        Scope(args.system_namespace, managed, args.manage_bare_pods),
        args.webhook_host,
        args.webhook_port,
        args.webhook_url or "",
        args.webhook_service or "",
        args.webhook_cert_dir,
    )


def _read_labels(text: str) -> dict[str, str]:
    pairs = [pair.strip().partition("=") for pair in text.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise RoadsteadError("--labels must look like region=us-east,gpu=true")
    labels = {key: value for key, _, value in pairs}
    check_labels(labels, "--labels")
    return labels


def _run(args: Namespace, name: str, service: Coroutine[Any, Any, None]) -> None:
    set_up_logs(name, args.log_level, args.log_format)
    BUILD.labels(name, __version__).set(1)
    gc.set_threshold(50_000, 20, 100)  # A backlog is many long-lived objects, and nearly no cycles.
    with closing(service), exporting_spans(name, getattr(args, "cluster", "")):
        if args.status_port is not None:
            service = _with_status(service, args.status_host, args.status_port)
        run_async(_until_signalled(service))


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """A failure that has a message for the user comes out of its task groups by itself."""
    try:
        return uvloop.run(work)
    except ExceptionGroup as group:
        if isinstance(first := first_error(group), RoadsteadError | OSError):
            raise first from None
        raise


async def _with_status(service: Coroutine[Any, Any, None], host: str, port: int) -> None:
    from roadstead.status_server import serve_status

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(serve_status(host, port))
        await service


async def _until_signalled(service: Coroutine[Any, Any, None]) -> None:
    task = asyncio.current_task()
    assert task is not None

    def stop() -> None:
        signal.alarm(_SHUTDOWN_SECONDS)  # A service may be killed at any moment, so it need not linger.
        task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    try:
        with suppress(asyncio.CancelledError):
            await service
    finally:
        signal.alarm(_SHUTDOWN_SECONDS)
        while leftovers := asyncio.all_tasks() - {task}:  # nats-py's reconnection can miss a cancellation.
            for leftover in leftovers:
                leftover.cancel()
            await asyncio.wait(leftovers, timeout=0.1)
