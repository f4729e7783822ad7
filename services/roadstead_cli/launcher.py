"""Turns flags into a service. This is the only module that knows them all."""

import math
import re
from argparse import Namespace
from functools import partial

from roadstead.api.meta import check_labels
from roadstead.api.objects import DEFAULT_FLAVOR, read_object
from roadstead.api.parsing.quantity import parse_duration, parse_quantity
from roadstead.client import default_data_dir
from roadstead.errors import RoadsteadError
from roadstead.webhook.registration import WebhookSettings
from roadstead_cli.files import read_source
from roadstead_cli.service_runner import bus_settings, run_service
from roadstead_cli.webhook_scope import webhook_scope


def intake(args: Namespace) -> None:
    from roadstead_intake.auth.oidc import OidcSettings
    from roadstead_intake.service import IntakeSettings, serve
    from roadstead_intake.store.namespace_limits import NamespaceLimits

    token = args.token_file.read_text() if args.token_file else args.token or ""
    keep_seconds = parse_duration(args.keep_finished, "--keep-finished") if args.keep_finished else math.inf
    make_hub, oidc = None, None
    if args.hub:  # Only then is the Kubernetes client loaded.
        from roadstead_intake.hub.service import Hub, HubSettings

        webhook, queue = _webhook_settings(args, "roadstead-hub"), args.default_cluster_queue or ""
        make_hub = partial(Hub, HubSettings(webhook, keep_seconds, args.kubeconfig, args.kube_context, queue))
    if args.trace_url and not re.fullmatch(r"https?://\S*\{trace}\S*", args.trace_url):
        raise RoadsteadError("--trace-url must look like http://HOST:16686/trace/{trace}")
    if args.oidc_issuer:
        oidc = OidcSettings(
            args.oidc_issuer,
            args.oidc_audience,
            args.oidc_user_claim,
            args.oidc_groups_claim,
            args.oidc_ca,
            args.oidc_token_file,
        )
    settings = IntakeSettings(
        bus=bus_settings(args),
        host=args.host,
        port=args.port,
        token=token.strip(),
        keep_seconds=keep_seconds,
        rate=args.rate_limit,
        tls_dir=args.tls_dir,
        allows_plain=args.allow_plain,
        oidc=oidc,
        notification_token_dir=args.notification_token_dir,
        bus_secret=args.bus_secret or "",
        agent_url=args.agent_nats_url or re.sub(r"//[^/,]*@", "//", args.nats_url),
        default_flavor=args.default_flavor,
        trace_url=args.trace_url or "",
        make_hub=make_hub,
        namespace_limits=NamespaceLimits(
            args.namespace_max_jobs,
            int(parse_quantity(args.namespace_max_bytes, "--namespace-max-bytes")),
            args.namespace_share,
        ),
        memory_limit=min(
            int(parse_quantity(each, "--memory-limit")) for each in args.memory_limit.split(",")
        ),
    )
    run_service(args, "intake", serve(settings))


def quota(args: Namespace) -> None:
    from roadstead_quota.service import serve

    run_service(args, "quota", serve(bus_settings(args)))


def dispatch(args: Namespace) -> None:
    from roadstead_dispatch.service import serve

    run_service(
        args, "dispatch", serve(bus_settings(args), parse_duration(args.sweep_delay, "--sweep-delay"))
    )


def agent(args: Namespace) -> None:
    from roadstead.fleet.worker_config import read_queue_file
    from roadstead_agent.service import serve
    from roadstead_agent.settings import AgentSettings

    queues = [read_object(DEFAULT_FLAVOR)] if args.default_flavor else []
    queues += read_queue_file(*read_source(args.queues)) if args.queues else []
    state_dir = args.state_dir or default_data_dir() / "workers" / args.cluster
    settings = AgentSettings(
        bus=bus_settings(args),
        cluster=args.cluster,
        executor=args.executor,
        state_dir=state_dir,
        queues=queues,
        kubeconfig=args.kubeconfig,
        kube_context=args.kube_context,
        create_namespaces=args.create_namespaces,
        labels=_read_labels(args.labels or ""),
        on_hub=args.on_hub,
        asks_kueue=args.admission == "kueue",
        webhook=_webhook_settings(args, "roadstead-agent") if args.local_jobs else None,
        namespaces=_split_commas(args.namespaces),
        kinds=_split_commas(args.kinds),
        system_namespace=args.system_namespace,
        trusts_submitters=args.let_submitters_read_everything,
        quota_from_nodes=args.quota_from_nodes,
    )
    run_service(args, "agent", serve(settings))


def _split_commas(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, (word.strip() for word in (text or "").split(","))))


def _webhook_settings(args: Namespace, name: str) -> WebhookSettings:
    if args.webhook_url and (args.webhook_service or not args.webhook_url.startswith("https://")):
        raise RoadsteadError("--webhook-url must look like https://HOST:PORT, and excludes --webhook-service")
    return WebhookSettings(
        name,
        webhook_scope(args),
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
