"""What a job needs on a worker, and what its pods say, on real API servers."""

import pytest

from tests.support import kinds
from tests.support.manifests import as_yaml, cluster_queue, config_map, flavor, job, queues, v1beta1
from tests.support.processes import until
from tests.support.two_clusters import add_kubernetes_agent

pytestmark = pytest.mark.kubernetes

A, B = "worker-cluster-1", "worker-cluster-2"


async def start(fleet, planes, queue):
    for name, plane in planes.items():
        await plane.apply(v1beta1(flavor()), v1beta1(cluster_queue(queue, 100)))
        add_kubernetes_agent(fleet, f"{queue}-{name[-1]}", plane)
    await fleet.ready(*queues(queue, 100))


def mounting(**source):
    return {
        "pod": {"volumes": [{"name": "v", **source}]},
        "container": {"volumeMounts": [{"name": "v", "mountPath": "/v"}]},
    }


async def test_a_job_that_mounts_a_secret_runs_on_the_one_worker_that_has_it(fleet, planes):
    await planes[B].kubectl("create", "secret", "generic", "only-on-b", "--from-literal=key=hunter2")
    await start(fleet, planes, "secrets")
    names = [f"secretive-{number}" for number in range(6)]

    await fleet.apply(
        *(job(name, queue="secrets", **mounting(secret={"secretName": "only-on-b"})) for name in names)
    )

    for name in names:
        await planes[B].end_pods(name, 1)
        assert (await fleet.wait(name))["status"]["clusterName"] == "secrets-2"
        assert await planes[A].job(name) is None
    stored = b"".join(path.read_bytes() for path in fleet.directory.glob("jetstream/**/*.blk"))
    assert b"hunter2" not in stored and b"aHVudGVyMg" not in stored


async def test_describe_says_what_is_missing_where_and_the_job_starts_when_it_is_there(fleet, planes):
    await start(fleet, planes, "lacks")
    await planes[A].kubectl("create", "serviceaccount", "runner")
    options = mounting(persistentVolumeClaim={"claimName": "data"})
    options["pod"] |= {"serviceAccountName": "runner", "imagePullSecrets": [{"name": "registry"}]}
    options["container"]["envFrom"] = [
        {"configMapRef": {"name": "env"}},
        {"secretRef": {"name": "spare", "optional": True}},
    ]
    await fleet.apply(job("needy", queue="lacks", **options))

    await fleet.until_described(
        "job/needy",
        "it lacks PersistentVolumeClaim data, ConfigMap env in namespace default",
    )
    await fleet.until_described("job/needy", "it lacks ServiceAccount runner, PersistentVolumeClaim data")

    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await planes[A].apply(
        config_map("env"),
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
    )
    await planes[A].pods("needy", 1)
    await fleet.until_described("job/needy", "lacks the pull secret registry, so the job was started without")


async def test_a_config_map_travels_with_the_grant_and_goes_with_its_last_job(fleet, planes):
    await planes[A].apply(config_map("script", run="the worker's own"))
    await start(fleet, planes, "travels")
    path = "/api/v1/namespaces/default/configmaps/script"
    options = mounting(configMap={"name": "script"})
    await fleet.apply(
        config_map("script", run="ours"), *(job(name, queue="travels", **options) for name in ("t1", "t2"))
    )

    for name in ("t1", "t2"):
        await planes[B].pods(name, 1)
    supplied = await planes[B].get(path)
    assert supplied["data"] == {"run": "ours"}
    assert {owner["name"] for owner in supplied["metadata"]["ownerReferences"]} == {"t1", "t2"}
    assert (await planes[A].get(path))["data"] == {"run": "the worker's own"}

    await fleet.cli("delete", "jobs", "--all")

    async def is_gone():
        return await planes[B].get(path) is None

    await until(is_gone)


async def test_a_service_travels_with_the_job_whose_pods_it_selects(fleet, planes):
    theirs = kinds.service("ring", app="other")
    await planes[A].apply(theirs)
    await start(fleet, planes, "served")
    path = "/api/v1/namespaces/default/services/ring"
    manifests = as_yaml(kinds.service("ring", **{"job-name": "ringed"}), job("ringed", queue="served"))
    applied = await fleet.cli("apply", "-f", "-", stdin=f"{manifests}kind: Job\n")
    assert "service/ring attached" in applied.stdout
    assert "note: job.batch/ringed: kind: duplicate key" in applied.stderr

    await planes[B].pods("ringed", 1)
    supplied = await planes[B].get(path)
    assert (supplied["spec"]["clusterIP"], supplied["metadata"]["ownerReferences"][0]["name"]) == (
        "None",
        "ringed",
    )
    await fleet.apply(
        kinds.service("ring", **{"job-name": "ringed"}),
        job("peer", queue="served", pod={"subdomain": "ring"}),
    )
    await planes[B].pods("peer", 1)
    assert len((await planes[B].get(path))["metadata"]["ownerReferences"]) == 2

    await fleet.cli("delete", "-f", "-", stdin=manifests)
    await fleet.cli("delete", "job/peer")
    await planes[B].kubectl("wait", "--for=delete", "service/ring")
    assert (await planes[A].get(path))["spec"]["selector"] == theirs["spec"]["selector"]


async def test_a_job_goes_elsewhere_when_a_worker_has_its_own_of_that_name(fleet, planes):
    await planes[A].apply(job("namesake", suspend=True))
    theirs = (await planes[A].job("namesake"))["metadata"]["uid"]
    await start(fleet, planes, "elsewhere")
    await fleet.cli("cordon", "elsewhere-2")
    await fleet.apply(job("namesake", queue="elsewhere"))
    await fleet.until_described("job/namesake", "has a Job default/namesake of its own")

    await fleet.cli("uncordon", "elsewhere-2")
    await planes[B].pods("namesake", 1)
    assert (await planes[A].job("namesake"))["metadata"]["uid"] == theirs


async def test_describe_shows_the_pods_reasons_and_keeps_them_when_the_pods_are_gone(fleet, planes):
    plane = planes[A]
    await start(fleet, {A: plane}, "reasons")
    await fleet.apply(job("troubled", queue="reasons", parallelism=3, backoffLimit=0))
    pods = await plane.pods("troubled", 3)

    def container(state):
        return {
            "containerStatuses": [
                {
                    "name": "main",
                    "image": "i",
                    "imageID": "",
                    "ready": False,
                    "restartCount": 0,
                    "state": state,
                }
            ]
        }

    unschedulable = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "0/3 nodes fit",
    }
    await plane.patch_pod(pods[0], {"status": {"conditions": [unschedulable]}}, "/status")
    await plane.patch_pod(
        pods[1], {"status": container({"waiting": {"reason": "ImagePullBackOff"}})}, "/status"
    )
    described = (await fleet.cli("describe", "job/troubled")).stdout
    assert "Unschedulable" in described and "0/3 nodes fit" in described and "ImagePullBackOff" in described

    killed = container({"terminated": {"reason": "OOMKilled", "exitCode": 137}})
    await plane.patch_pod(pods[2], {"status": {"phase": "Failed"} | killed}, "/status")
    await fleet.wait("troubled")
    await plane.kubectl("delete", "job", "troubled")
    await plane.pods("troubled", 0)
    described = (await fleet.cli("describe", "job/troubled")).stdout
    assert [pods[2]["metadata"]["name"], "Failed", "OOMKilled", "137"] in [
        line.split() for line in described.splitlines()
    ]
