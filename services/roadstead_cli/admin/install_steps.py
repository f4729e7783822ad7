"""The steps that the charts and the compose file run. Each is safe to repeat."""

import asyncio
import base64
import json
from argparse import Namespace

from roadstead.api.crds import DEFINITIONS, KUEUE_NAMES, PREVIOUS_CONVERSION
from roadstead.api.meta import check_name
from roadstead.api.resources import PODS
from roadstead.client import Client
from roadstead.errors import RoadsteadError
from roadstead.jobs.labels import CLUSTER_LABEL, annotations_of, has_finalizer
from roadstead.jobs.paths import dig, without
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.finalizers import find_labelled, remove_finalizer
from roadstead.kube.queue_finalizer import release_queues
from roadstead.kube.webhook.tls import SECRETS
from roadstead.kube.workloads import remove_workloads
from roadstead.webhook.registration import Endpoint
from roadstead_cli.admin.enrolment import fresh_credential
from roadstead_cli.admin.upgrade_check import DEPLOYMENTS
from roadstead_cli.files import write_private

_KEY = "nats.creds"
_TIMEOUT_SECONDS = 120


def enrol(args: Namespace) -> None:
    """A credential that is there is kept, so that running this again does not undo a revocation."""
    if args.secret:
        asyncio.run(_enrol_in_secret(args))
    elif not args.output.exists():
        write_private(args.output, _issue(args))
    print(f"cluster/{args.cluster} has a credential")


async def _enrol_in_secret(args: Namespace) -> None:
    path = path_of(SECRETS, args.system_namespace, args.secret)
    async with KubeApi(args.kubeconfig, args.kube_context) as api:
        if (secret := await api.get(path)) is None:
            raise RoadsteadError(f"Secret {args.system_namespace}/{args.secret} does not exist")
        if dig(secret, ("data", _KEY)):
            return
        encoded = base64.b64encode(await asyncio.to_thread(_issue, args)).decode()
        await api.request("PATCH", path, {"data": {_KEY: encoded}})
        if args.restart:
            # A kubelet doubles its pause each time that it finds the Secret empty, up to two minutes.
            waiting = {"labelSelector": args.restart, "fieldSelector": "status.phase=Pending"}
            await api.request("DELETE", path_of(PODS, args.system_namespace), query=waiting)


def _issue(args: Namespace) -> bytes:
    """An earlier run may not have lived to store its credential, or its place was emptied."""
    token = args.token_file.read_text() if args.token_file else args.token or ""
    client = Client(
        args.server, token.strip(), patience=_TIMEOUT_SECONDS, certificate_authority=args.server_ca
    )
    return fresh_credential(client, args.cluster)


async def _is_installed(api: KubeApi, args: Namespace) -> bool:
    """`helm template | kubectl apply` runs the hooks that are meant for uninstalling, too."""
    name = args.unless_deployment
    if found := bool(name) and await api.exists(path_of(DEPLOYMENTS, args.system_namespace, name)):
        print(f"deployment/{name} exists, so nothing was changed")
    return found


def remove_finalizers(args: Namespace) -> None:
    check_name(args.cluster, "--cluster", limit=63)
    asyncio.run(_remove_finalizers(args))


async def _remove_finalizers(args: Namespace) -> None:
    count, failures = 0, []
    async with KubeApi(args.kubeconfig, args.kube_context) as api:
        if await _is_installed(api, args):
            return
        async for path, item in find_labelled(api, f"{CLUSTER_LABEL}={args.cluster}"):
            if has_finalizer(item):
                try:
                    await remove_finalizer(api, path, item["metadata"]["uid"])
                    count += 1
                except RoadsteadError as error:
                    failures.append(f"{path}: {error}")
    print(f"finalizers removed: {count}")
    if failures:
        raise RoadsteadError(f"finalizers left: {len(failures)}, such as on {failures[0]}")


def unhook(args: Namespace) -> None:
    asyncio.run(_unhook(args))


async def _unhook(args: Namespace) -> None:
    url = args.webhook_url or f"https://127.0.0.1:{args.webhook_port}"
    ours = Endpoint(url, args.webhook_service or "", args.system_namespace).client_config("/convert")
    async with KubeApi(args.kubeconfig, args.kube_context) as api:
        if await _is_installed(api, args):
            return
        for name in KUEUE_NAMES:
            path = path_of(DEFINITIONS, "", name)
            definition = await api.get(path) or {}
            client = dig(definition, ("spec", "conversion", "webhook", "clientConfig")) or {}
            if without(client, ("caBundle",)) == ours:
                annotations = dict(annotations_of(definition))
                previous = json.loads(annotations.pop(PREVIOUS_CONVERSION, '{"strategy": "None"}'))
                parts = {"spec/conversion": previous, "metadata/annotations": annotations}
                await api.replace(path, definition, parts)
                print(f"{name} no longer calls intake")
        await remove_workloads(api)
        await release_queues(api)
