"""Both charts from install to uninstall, in real API servers."""

import json
import re
import shlex

import aiohttp
import pytest
import yaml

from roadstead.api.resources import BY_KIND
from roadstead.jobs.paths import put
from tests.e2e.deploy.kubelet import AGENT, MANAGER, NAMESPACE, Kubelet, loopback_addresses
from tests.support.control_plane import crd, running_planes
from tests.support.fleet import Api
from tests.support.manifests import EXAMPLES, as_yaml, example, holds, queues
from tests.support.processes import until
from tests.support.s3 import BUCKET, Minio

pytestmark = pytest.mark.faults

QUICKSTART = EXAMPLES / "quickstart"
HOOKS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
VALUES = {
    "hub": {"enabled": True},
    "localAgent": {"enabled": True},
    "backup": {"enabled": True},
    "nats": {"maxStorage": "64Mi"},
    "expose": {"http": {"host": "queue.example"}, "agents": {"host": "bus.example"}},
}


@pytest.fixture
def planes(tmp_path):
    with running_planes(tmp_path, ("hub", "east"), None, runs_services=False) as started:
        yield started


@pytest.fixture
def addresses():
    return loopback_addresses(16)


@pytest.fixture
async def kubelets(planes, addresses):
    free = list(addresses)
    made = [await Kubelet.on(plane, free) for plane in planes.values()]
    yield made
    assert not [name for each in made for name in each.close()]


async def test_the_charts_run_the_first_example_and_survive_an_upgrade_and_leave_only_data(
    tmp_path, helm, kubelets, addresses
):
    hub, east = kubelets
    lax = {"metadata": {"name": "lax"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    _, refusal = await hub.plane.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", lax)
    assert "violates PodSecurity" in refusal["message"]
    await hub.plane.install(crd(BY_KIND["Topology"]))  # Somebody else's, which Helm would refuse to take.
    before = [await everything(each.plane) for each in kubelets]

    hosts = f"--set=intake.tlsHosts={{{','.join(addresses)}}},nats.tlsHosts={{{','.join(addresses)}}}"
    notes = await helm("install", *MANAGER, hosts, "-f", "-", stdin=json.dumps(VALUES), on=hub)
    await hub.start()
    (tmp_path / "ca.crt").write_text((await hub.secret("roadstead-nats-tls"))["ca.crt"])
    api = await follow_notes(notes.stdout, hub, tmp_path)
    await join(helm, api, hub, east, tmp_path)

    await api.cli("cordon", "local")
    await api.cli("apply", "-f", QUICKSTART / "queues.yaml", "-f", QUICKSTART / "job.yaml")
    await east.plane.end_pods("hello", 2)
    await api.cli("wait", "job/hello", "--for=condition=Finished")
    assert "east" in (await api.cli("get", "workloads")).stdout

    (outliving,) = example("quickstart/job.yaml")
    await api.cli("apply", "-f", "-", stdin=as_yaml(put(outliving, ("metadata", "name"), "outlives")))
    await east.plane.pods("outlives", 2)
    assert (await east.plane.job("outlives"))["metadata"]["finalizers"]

    await upgrade(helm, hub)
    await api.cli("cordon", "east")
    await api.cli("uncordon", "local")
    await run_in_place(hub.plane)

    await check_metrics(hub, "roadstead-metrics")
    await check_metrics(east, "roadstead-agent-metrics")
    await back_up(helm, hub, tmp_path)

    await helm("uninstall", AGENT[0], *AGENT[2:], on=east)
    assert "finalizers" not in (await east.plane.job("outlives"))["metadata"]
    await hub.plane.kubectl("delete", "jobs", "--all", "-n", NAMESPACE)
    await helm("uninstall", MANAGER[0], *MANAGER[2:], on=hub)
    kept = {
        f"secret/roadstead-{each}" for each in ("admin", "bus", "metrics", "ca", "intake-tls", "nats-tls")
    }
    kept |= {"configmap/roadstead-volumes", "persistentvolumeclaim/roadstead-backups"}
    kept |= {"configmap/roadstead-agent-local-store"}
    kept_east = {"secret/roadstead-agent-metrics", "configmap/roadstead-agent-east-store"}
    assert await everything(east.plane) == before[1] | kept_east
    assert await everything(hub.plane) == before[0] | kept
    assert not hub.close()
    definitions = await hub.plane.kubectl("get", "crds", "-o", "jsonpath={..conversion.strategy}")
    assert set(definitions.split()) == {"None"}
    left = await hub.plane.kubectl("get", "clusterqueues,localqueues,workloads,jobs", "-A", "-o", "json")
    assert "finalizers" not in left
    assert {"ClusterQueue", "LocalQueue"} <= {each["kind"] for each in json.loads(left)["items"]}


async def check_metrics(kubelet, secret):
    bearer = {"Authorization": f"Bearer {(await kubelet.secret(secret))['token']}"}
    for pod in (each for name, each in kubelet.pods.items() if "nats" not in name):
        for headers, status in (({}, 401), (bearer, 200)):
            async with aiohttp.request(
                "GET", f"http://{pod.address}:7421/metrics", headers=headers
            ) as answer:
                assert answer.status == status


async def back_up(helm, hub, folder):
    """From a pod, as the manual says, and on schedule."""
    for name in ("intake", "quota"):
        done = await hub.execute(hub.pods[f"roadstead-{name}-0"], "backup", folder / f"{name}.gz")
        assert "records are in" in done.stdout
    assert "records are in" in await hub.run_cron_job("roadstead-backup")
    assert len(list((hub.plane.directory / "backups").iterdir())) == 1

    await (storage := Minio(folder / "s3")).start()
    try:
        keys = {name: value for name, value in storage.env.items() if re.match("AWS_(?!END)|NO_PROXY", name)}
        await hub.plane.create(
            f"/api/v1/namespaces/{NAMESPACE}/secrets", {"metadata": {"name": "s3"}, "stringData": keys}
        )
        values = (
            f"--set=backup.s3.url=s3://{BUCKET}/fleet,backup.s3.endpoint={storage.url},backup.s3.secret=s3"
        )
        await helm("upgrade", *MANAGER, "--reuse-values", values, on=hub)
        assert f"records are in s3://{BUCKET}/fleet/" in await hub.run_cron_job("roadstead-backup")
        assert len(storage.bucket.list("fleet").collect()) == 1
    finally:
        storage.process.kill()
        await hub.plane.kubectl("delete", "secret", "s3", "-n", NAMESPACE)


async def everything(plane):
    kinds = (
        f"{HOOKS},clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,secrets,configmaps,"
        "services,deployments,statefulsets,jobs,poddisruptionbudgets,ingresses,networkpolicies,"
        "cronjobs,persistentvolumeclaims"
    )
    return set((await plane.kubectl("get", kinds, "-n", NAMESPACE, "-o", "name")).split())


async def follow_notes(notes, hub, folder):
    words = shlex.split(notes[notes.index("kubectl -n") : notes.index(" > ")])
    context = yaml.safe_load(await hub.plane.kubectl(*words[1:]))
    assert context["server"] == "https://queue.example"
    context |= {"server": f"https://{hub.endpoint('roadstead', 7420)}", "certificate-authority": "ca.crt"}
    (folder / "context.yaml").write_text(as_yaml(context))
    return Api(folder / "context.yaml", context["server"], context["token"])


async def join(helm, api, hub, east, folder):
    """By the commands that `cluster add` and `cluster rotate` print."""

    async def obey(verb, *more):
        told = (await api.cli("cluster", verb, "east", "-o", folder / f"{verb}.creds")).stdout
        command = told[told.index("helm ") :].partition("\n\n")[0].replace("\\\n", "")
        command = command.replace("bus.example:443", hub.endpoint("roadstead-nats", 8443))
        words = shlex.split(command.replace("roadstead-system", NAMESPACE))
        await helm(*words[1:], *more, on=east)

    own = [each | {"metadata": {"name": "team-a"}} for each in example("quickstart/queues.yaml")]
    values = {"queues": own, "labels": {"gpu": True}, "namespaces": ["default", "team-*"], "kinds": ["Job"]}
    (folder / "east.json").write_text(json.dumps(values | {"localJobs": {"enabled": True}}))
    await obey("add", "-f", folder / "east.json", "--set-file", f"nats.ca={folder / 'ca.crt'}")
    await obey("rotate")
    assert (await east.secret("roadstead-agent-bus"))["nats.creds"] == (folder / "rotate.creds").read_text()
    await east.start()

    async def connected():
        items = json.loads((await api.cli("get", "clusters", "-o", "json")).stdout)["items"]
        found = {each["metadata"]["name"]: each for each in items if holds(each, "Active")}
        return found.keys() == {"east", "local"} and found

    assert (await until(connected))["east"]["metadata"]["labels"]["gpu"] == "true"
    await until_hooked(east.plane)


async def until_hooked(plane):
    async def hooked():
        return (await plane.kubectl("get", HOOKS, "-o", "json")).count("labelled.roadstead.dev") >= 2

    await until(hooked)


async def upgrade(helm, hub):
    """What was made at the first install, or filled in since, stays as it is."""

    async def state():
        names = (
            "roadstead-bus",
            "roadstead-admin",
            "roadstead-cluster-local",
            "roadstead-hub",
            "roadstead-nats-tls",
        )
        hooks = await hub.plane.kubectl("get", f"{HOOKS},crds", "-o", "jsonpath={..clientConfig}")
        return [hooks, *[await hub.secret(name) for name in names]]

    await until_hooked(hub.plane)
    was = await state()
    assert all(was) and "/convert" in was[0]
    await helm("upgrade", *MANAGER, "--reuse-values", "--set", "image.tag=next", on=hub)
    assert "has a credential" in await hub.run_jobs()
    assert await state() == was


async def run_in_place(plane):
    (job,) = example("quickstart/job.yaml")
    job["metadata"] = {"name": "in-place", "labels": {"kueue.x-k8s.io/queue-name": "main"}}
    flavor = {"default-flavor": {"cpu": 4, "memory": "1Gi"}}
    await plane.apply(*queues(groups=[flavor]), job)
    await plane.end_pods("in-place", 2)
    await plane.kubectl("wait", "workloads", "--all", "--for=condition=Finished", "--timeout=60s")
    assert await plane.kubectl("get", "workloads", "-o", "jsonpath={..clusterName}") == "local"
