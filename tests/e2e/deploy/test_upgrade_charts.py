"""From the last release's chart, which has no TLS, to today's: one pod at a time, while a client submits."""

import asyncio
import json
import socket
import ssl
from contextlib import suppress

import aiohttp
import pytest

from roadstead.bus.connection import BusSettings, connect
from roadstead.client import AsyncClient, route
from roadstead.jobs.paths import put
from tests.e2e.deploy.kubelet import MANAGER, NAMESPACE, Kubelet, loopback_addresses
from tests.support.control_plane import running_planes
from tests.support.manifests import ROOT, example
from tests.support.processes import run, until
from tests.support.released import COMMIT

pytestmark = pytest.mark.faults

ADDRESSES = loopback_addresses(6)
SERVICES = ("intake", "quota", "dispatch")
BACKEND = "nginx.ingress.kubernetes.io/backend-protocol"


@pytest.fixture
def plane(tmp_path):
    with running_planes(tmp_path, ("manager",), None, runs_services=False) as started:
        yield started["manager"]


@pytest.fixture
async def kubelet(tmp_path, helm, plane):
    """With the last release running."""
    made = await Kubelet.on(plane, list(ADDRESSES))
    await run("git", "-C", ROOT, "archive", "--output", tmp_path / "old.tar", COMMIT, "deploy")
    await run("tar", "-xf", "old.tar", cwd=tmp_path)
    values = {name: {"replicas": 1} for name in SERVICES} | {
        "image": {"tag": COMMIT},
        "nats": {"maxStorage": "64Mi"},
        "expose": {"http": {"host": "queue.example"}, "agents": {"host": "bus.example"}},
    }
    chart = tmp_path / MANAGER[1]
    await helm("install", MANAGER[0], chart, *MANAGER[2:], "-f", "-", stdin=json.dumps(values), plane=plane)
    try:
        await made.start()
        yield made
    finally:
        assert not made.close()


async def test_an_upgrade_turns_tls_on_and_keeps_plain_clients_until_told_and_certificates_are_renewed(
    tmp_path, helm, kubelet
):
    async def upgrade(*values, **options):
        flags = ("--reset-then-reuse-values", *(f"--set={each}" for each in values))
        return await helm("upgrade", *MANAGER, *flags, on=kubelet, **options)

    secrets = [await kubelet.secret(f"roadstead-{name}") for name in ("bus", "admin")]
    intake, token = kubelet.endpoint("roadstead", 7420), secrets[1]["token"]
    servers = [kubelet.pods[f"roadstead-nats-{index}"].address for index in range(3)]
    ingresses = await backends(kubelet)
    authority, credential = tmp_path / "ca.crt", tmp_path / "east.creds"

    async def joins(scheme, port):
        for server in servers:
            trusted = authority if scheme in ("tls", "wss") else None
            settings = BusSettings(f"{scheme}://{server}:{port}", credential, trusted)
            async with asyncio.timeout(60), connect(settings, "test") as bus:
                await bus.client.flush()

    assert "Upgrade once without" in (await upgrade("nats.allowPlain=false", check=False)).stderr
    async with AsyncClient(f"http://{intake}", token) as client:
        await client.apply(example("quickstart/queues.yaml"))
        asked = b'{"kind": "cluster", "name": "east"}'
        credential.write_text((await client.call("POST", route("credentials"), body=asked))["secret"])
        acknowledged, done = [], asyncio.Event()
        submitting = asyncio.create_task(submit(client, acknowledged, done))
        hosts = (f"{name}.tlsHosts={{{','.join(ADDRESSES)}}}" for name in ("intake", "nats"))
        await upgrade("image.tag=next", "nats.maxStorage=128Mi", *hosts)
        await kubelet.roll("nats", *SERVICES)
        done.set()
        await submitting
        assert {each.name for each in await client.list("jobs")} == set(acknowledged)

    assert [await kubelet.secret(f"roadstead-{name}") for name in ("bus", "admin")] == secrets
    assert await backends(kubelet) == ingresses
    authority.write_text((await kubelet.secret("roadstead-nats-tls"))["ca.crt"])
    for scheme, port in (("nats", 4222), ("ws", 8443), ("tls", 4222)):
        await joins(scheme, port)
    await until(lambda: routes_have_tls(servers))
    for server in servers:
        assert await account_bytes(server) == 3 * int(0.9 * 128 * 2**20)

    await upgrade("intake.allowPlain=false", "nats.allowPlain=false")
    await kubelet.roll("nats", "intake")
    assert [each[0][BACKEND] for each in await backends(kubelet)] == ["HTTPS", "HTTPS"]
    assert all(greeting(server)["tls_required"] for server in servers)
    with pytest.raises(aiohttp.ClientError):
        async with aiohttp.request("GET", f"http://{intake}/healthz"):
            pass

    # With a new authority too, as when a Secret of the user's own is replaced.
    for name in ("ca", "intake-tls", "nats-tls"):
        assert await kubelet.plane.patch(
            f"/api/v1/namespaces/{NAMESPACE}/secrets/roadstead-{name}", {"data": None}
        )
    await kubelet.run_cron_job("roadstead-certificates")
    for pod in kubelet.pods.values():
        await kubelet.mount(pod)
    authority.write_text((await kubelet.secret("roadstead-nats-tls"))["ca.crt"])
    await joins("tls", 4222)
    await joins("wss", 8443)
    await kubelet.roll("nats-0")  # The others must trust its new certificate, and the services too.
    await until(lambda: is_trusted(intake, authority))
    async with AsyncClient(f"https://{intake}", token, certificate_authority=authority) as client:
        assert len(await client.list("jobs")) == len(acknowledged)
        asked = b'{"kind": "cluster", "name": "west"}'
        credential.write_text((await client.call("POST", route("credentials"), body=asked))["secret"])
    await joins("wss", 8443)


async def submit(client, acknowledged, done):
    (job,) = example("quickstart/job.yaml")
    while not done.is_set():
        await client.apply(put(job, ("metadata", "name"), name := f"job-{len(acknowledged)}"))
        acknowledged.append(name)
        await asyncio.sleep(0.2)


async def backends(kubelet):
    listed = await kubelet.plane.get(f"/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/ingresses")
    return [(each["metadata"]["annotations"], each["spec"]) for each in listed["items"]]


def greeting(server):
    with socket.create_connection((server, 4222), 10) as connection:
        return json.loads(connection.makefile().readline().removeprefix("INFO"))


async def monitored(server, page):
    async with aiohttp.request("GET", f"http://{server}:8222/{page}") as answer:
        return await answer.json()


async def account_bytes(server):
    (account,) = (await monitored(server, "jsz?accounts=true"))["account_details"]
    claims = (await monitored(server, f"accountz?acc={account['id']}"))["account_detail"]["decoded_jwt"]
    return claims["nats"]["limits"]["disk_storage"]


async def routes_have_tls(servers):
    """Each server demands it, and has routes to both others, none of which is older than that demand."""
    for server in servers:
        settings, routes = await monitored(server, "varz"), (await monitored(server, "routez"))["routes"]
        is_new = all(each["start"][:19] >= settings["config_load_time"][:19] for each in routes)
        if not (settings["cluster"].get("tls_required") and is_new):
            return False
        if len({each["remote_name"] for each in routes}) < 2:
            return False
    return True


async def is_trusted(address, authority):
    with suppress(aiohttp.ClientError):
        context = ssl.create_default_context(cafile=authority)
        async with aiohttp.request("GET", f"https://{address}/readyz", ssl=context) as answer:
            return answer.status == 200
