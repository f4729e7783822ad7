"""What an upgrade refuses, and what it cleans up. Only the hooks run here."""

import base64
import json
import os
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509

from roadstead.api.resources import Resource
from roadstead.jobs.labels import CLUSTER_LABEL, FINALIZER, UID_LABEL
from roadstead.kube.api import KubeApi
from roadstead.kube.workloads import IN_USE
from roadstead.webhook.registration import Endpoint
from roadstead_cli.admin.chart_secrets import ChartSecrets
from tests.e2e.deploy.kubelet import AGENT, MANAGER, NAMESPACE, Kubelet, Pod
from tests.support.control_plane import crd, running_planes
from tests.support.manifests import example
from tests.support.processes import clean_env, run

pytestmark = pytest.mark.faults

CORE = f"/api/v1/namespaces/{NAMESPACE}"
INSTALLED = "hub.enabled=true,localAgent.enabled=true,backup.enabled=true,intake.allowPlain=true"
WORKLOAD_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/workloads.kueue.x-k8s.io"


@pytest.fixture
def plane(tmp_path):
    with running_planes(tmp_path, ("manager",), None, runs_services=False) as started:
        yield started["manager"]


@pytest.fixture
async def kubelet(plane):
    made = await Kubelet.on(plane, [])
    yield made
    made.close()


async def test_each_change_is_made_or_refused_with_the_way_to_make_it(helm, plane, kubelet):
    notes = (await helm("install", *MANAGER, f"--set={INSTALLED}", on=kubelet)).stdout
    await check_notes(notes, kubelet)
    for name, data in (
        ("same", await kubelet.secret("roadstead-bus") | await kubelet.secret("roadstead-nats-tls")),
        ("other", dict.fromkeys(("secret", "tls.crt", "tls.key", "ca.crt"), "x" * 32)),
    ):
        await plane.create(f"{CORE}/secrets", {"metadata": {"name": name}, "stringData": data})

    async def upgrade(values, *flags, **options):
        return await helm(
            "upgrade", *MANAGER, "--reuse-values", f"--set={values}", *flags, on=kubelet, **options
        )

    for values, words in (
        ("nats.replicas=1", "nats.replicas must stay 3"),
        ("nats.url=tls://a.example,secrets.bus=same", "Moving the store"),
        ("secrets.bus=other", "must hold the same secret"),
        ("nats.volumeSize=20Gi", "--cascade=orphan"),
        ("nats.storageClass=fast", "--cascade=orphan"),
        ("nats.tlsSecret=missing", "create Secret missing first"),
        ("nats.tlsSecret=other", "delete statefulset roadstead-nats`"),
        ("localAgent.cluster=renamed", "Renaming a worker"),
        ("backup.volume.size=1Gi", "Resize the claim"),
        ("backup.volume.storageClass=fast", "backup.volume.existingClaim"),
    ):
        assert words in (await upgrade(values, check=False)).stderr, values
    assert (
        len(json.loads((await helm("history", MANAGER[0], *MANAGER[2:], "-ojson", plane=plane)).stdout)) == 1
    )

    await check_rendering_only(helm, kubelet)

    await plane.kubectl("delete", "statefulset", "roadstead-nats", "-n", NAMESPACE, "--cascade=orphan")
    await plane.create(f"{CORE}/persistentvolumeclaims", claim("data-roadstead-nats-2"))
    assert "must stay 3" in (await upgrade("nats.replicas=1", check=False)).stderr

    # The first of these upgrades fails before its last hooks, so the second finds nothing running.
    held = await hold_objects(plane)
    changed = "nats.volumeSize=20Gi,nats.storageClass=fast,nats.tlsSecret=same,secrets.bus=same,uid=1234"
    changed += ",hub.enabled=false,localAgent.enabled=false,backup.enabled=false"
    assert "Unsupported value" in (await upgrade(f"{changed},nats.serviceType=None", check=False)).stderr
    await upgrade(f"{changed},nats.volumeSize=20480Mi")
    intake = await plane.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/roadstead-intake")
    assert intake["spec"]["template"]["spec"]["serviceAccountName"] == "default"  # The hub's has gone.
    assert (await plane.get(WORKLOAD_CRD))["spec"]["conversion"] == {"strategy": "None"}
    assert await plane.get(held["workload"]) is None
    assert "finalizers" not in (await plane.get(held["job"]))["metadata"]
    assert await plane.get(f"{CORE}/configmaps/roadstead-clean-up") is None
    assert await plane.get(f"{CORE}/persistentvolumeclaims/roadstead-backups")


async def check_notes(notes, kubelet):
    """With no host, they give the command line the chart's authority."""
    plane = kubelet.plane
    script = notes[notes.index("7420 &") + 6 : notes.index("roadstead doctor")]
    path = f"{plane.bin}:{os.environ['PATH']}"
    await run(
        "bash",
        "-ec",
        script,
        env=clean_env(HOME=plane.directory, KUBECONFIG=plane.kubeconfig("admin"), PATH=path),
    )
    context = yaml.safe_load((plane.directory / "roadstead-context.yaml").read_text())
    assert context["server"] == "https://127.0.0.1:7420"
    assert context["token"] == (await kubelet.secret("roadstead-admin"))["token"]
    authority = (plane.directory / context["certificate-authority"]).read_text()
    assert authority == (await kubelet.secret("roadstead-intake-tls"))["ca.crt"]


async def check_rendering_only(helm, kubelet):
    """As under Argo CD, where the hooks run but the chart sees no cluster."""

    async def hook(component, values):
        text = (await helm("template", *MANAGER, f"--set={INSTALLED},{values}")).stdout
        mine = [
            each
            for each in yaml.load_all(text, yaml.CSafeLoader)
            if each and each["metadata"].get("labels", {}).get("app.kubernetes.io/component") == component
        ]
        await kubelet.plane.apply(*mine[:-1])
        pod = Pod(component, mine[-1]["spec"]["template"], None, kubelet.plane.directory)
        await kubelet.mount(pod)
        done = await kubelet.execute(pod, check=False)
        return done.returncode, done.stdout + done.stderr

    for values, words in (
        ("nats.replicas=1", "nats.replicas must stay 3"),
        ("secrets.bus=other", "does not hold the bus secret"),
        ("intake.allowPlain=auto", "Set intake.allowPlain=true"),
        ("hub.enabled=false", "Set cleanUp.hub=true"),
        ("localAgent.enabled=false", "Set cleanUp.localAgent=local"),
    ):
        code, printed = await hook("secrets", values)
        assert code == 1 and words in printed, printed
    assert await hook("secrets", "hub.enabled=false,cleanUp.hub=true") == (0, "")
    assert await hook("unhook", "uid=1") == (
        0,
        "deployment/roadstead-intake exists, so nothing was changed\n",
    )

    secret = await kubelet.secret("roadstead-bus")
    await kubelet.plane.kubectl("delete", "secret", "roadstead-bus", "-n", NAMESPACE)
    assert "Put that secret back" in (await hook("secrets", "uid=1"))[1]
    await kubelet.plane.create(
        f"{CORE}/secrets", {"metadata": {"name": "roadstead-bus"}, "stringData": secret}
    )


def claim(name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    return {"metadata": {"name": name}, "spec": spec}


async def hold_objects(plane):
    """What a running intake and agent leave on their cluster."""
    (job,) = example("quickstart/job.yaml")
    job["metadata"] = {"name": "held", "labels": {CLUSTER_LABEL: "local"}, "finalizers": [FINALIZER]}
    workload = {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": {"name": "held", "labels": {UID_LABEL: "1"}, "finalizers": [IN_USE]},
        "spec": {"podSets": [{"name": "main", "count": 1, "template": job["spec"]["template"]}]},
    }
    await plane.apply(job, workload)
    client = Endpoint("", "roadstead-webhook", NAMESPACE).client_config("/convert")
    webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
    assert await plane.patch(
        WORKLOAD_CRD, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
    )
    return {
        "job": "/apis/batch/v1/namespaces/default/jobs/held",
        "workload": "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/workloads/held",
    }


async def test_an_agent_keeps_its_name_and_certificates_are_renewed_before_they_expire(helm, plane, kubelet):
    joined = "--set=cluster=east,nats.url=wss://bus.example,nats.credential=secret"
    await helm("install", *AGENT, joined, on=kubelet)
    refused = await helm("upgrade", *AGENT, joined, "--set=cluster=west", on=kubelet, check=False)
    assert "must stay east" in refused.stderr

    await plane.install(crd(Resource("Route", "routes", "route.openshift.io/v1", True)))
    routes = f"/apis/route.openshift.io/v1/namespaces/{NAMESPACE}/routes"
    await plane.create(
        routes, {"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "r"}}
    )
    start, trusted, serials = datetime.now(UTC), None, set()
    async with KubeApi(str(plane.kubeconfig("admin")), None) as api:
        for day in range(0, 11 * 365, 29):
            now = start + timedelta(days=day)
            secrets = ChartSecrets(api, NAMESPACE, now)
            await secrets.certificate("tls", ["a.example"], is_peer=False)
            data = (await api.get(f"{CORE}/secrets/tls"))["data"]
            (served,), bundle = (
                x509.load_pem_x509_certificates(base64.b64decode(data[key])) for key in ("tls.crt", "ca.crt")
            )
            assert served.not_valid_after_utc > now + timedelta(days=29)
            # A client that has not yet seen this run's bundle must trust it too.
            served.verify_directly_issued_by(next(e for e in trusted or bundle if e.subject == served.issuer))
            trusted = bundle
            serials.add(served.serial_number)
        assert len(serials) < 60
        await secrets.certificate("tls", ["b.example"], is_peer=False)
        await secrets.route("r")
    renamed = await kubelet.secret("tls")
    assert b"b.example" in x509.load_pem_x509_certificate(renamed["tls.crt"].encode()).tbs_certificate_bytes
    assert (await plane.get(f"{routes}/r"))["spec"]["tls"]["destinationCACertificate"] == renamed["ca.crt"]


async def test_applying_the_rendered_chart_again_replaces_no_secret(helm, plane, kubelet):
    made = []
    for tag in ("one", "two"):
        rendered = await helm("template", *MANAGER, f"--set=image.tag={tag}")
        await plane.kubectl("apply", "-f", "-", stdin=rendered.stdout)
        await kubelet.run_jobs()
        made.append([await kubelet.secret(f"roadstead-{name}") for name in ("bus", "admin", "nats-tls")])
    assert all(made[0]) and made[0] == made[1]
    assert "error" not in kubelet.printed
