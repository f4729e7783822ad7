"""A hub that is its own worker."""

import asyncio

import pytest

from roadstead.api.resources import PODS, RAY_CLUSTERS
from roadstead.kube.api import path_of
from tests.support import devices, kinds
from tests.support.hubs import Tenant, findings, hub_flags, owned, running_fleet, until_webhook
from tests.support.manifests import flavor, holds, job, multikueue, priority_class
from tests.support.operators import Operator
from tests.support.processes import until
from tests.support.two_clusters import add_kubernetes_agent

pytestmark = pytest.mark.hub


@pytest.fixture(scope="module")
def manager(tmp_path_factory, cluster):
    flags = hub_flags(cluster, "--default-cluster-queue=bare", "--managed-namespaces=team=x")
    with running_fleet(tmp_path_factory.mktemp("manager"), *flags) as fleet:
        add_kubernetes_agent(fleet, "here", cluster, "--on-hub")
        asyncio.run(until_webhook(fleet))
        yield fleet


async def test_a_job_runs_in_place_and_is_given_back_as_it_was_when_it_is_preempted(cluster, manager):
    await cluster.apply(
        flavor("spot", nodeLabels={"pool": "spot"}), priority_class("high", 10), *multikueue("here")
    )
    team = await Tenant(cluster, "in-place").set_up(
        groups=[{"spot": {"cpu": 2}}],
        preemption={"withinClusterQueue": "LowerPriority"},
        checks=["multikueue"],
    )
    await team.apply(
        job("mine", parallelism=3, completions=3, annotations={"kueue.x-k8s.io/job-min-parallelism": "2"})
    )
    uid = (await team.job("mine"))["metadata"]["uid"]
    assert [pod["spec"]["nodeSelector"] for pod in await cluster.pods("mine", 2, team.name)] == [
        {"pool": "spot"}
    ] * 2
    assert "cannot be changed" in (await team.patch("job/mine", {"spec": {"parallelism": 3}})).stderr
    await manager.restart("here")

    await team.apply(job("urgent", cpu=2, priority="high"))
    await cluster.pods("urgent", 1, team.name)
    await until(lambda: _is_unmarked(team, "mine"))
    spec = (await team.job("mine"))["spec"]
    assert (spec["suspend"], spec["parallelism"]) == (True, 3) and "nodeSelector" not in spec["template"][
        "spec"
    ]
    await cluster.end_pods("urgent", 1, namespace=team.name)

    await cluster.end_pods("mine", 2, namespace=team.name)
    await cluster.end_pods("mine", 3, namespace=team.name)
    await team.kubectl("wait", "--for=condition=complete", "job/mine")
    await team.workload("mine", lambda status: holds({"status": status}, "Finished"))
    assert (await team.job("mine"))["metadata"]["uid"] == uid
    assert [each["reason"] for each in (await manager.why("mine", team.name))["attempts"]] == [
        "Preempted",
        "",
    ]


async def _is_unmarked(team, name):
    return "roadstead.dev/cluster" not in (await team.job(name))["metadata"]["labels"]


async def test_spark_runs_in_place_and_a_second_copy_says_why_it_waits(cluster, manager):
    team = await Tenant(cluster, "spark").set_up()
    operator = Operator(cluster, "SparkApplication", team.name)
    await team.apply(kinds.spark("first"), kinds.spark("second"))
    await operator.awaits("first", suspended=False)
    await operator.run("first")
    waiting = (await team.workload("second"))["metadata"]["name"]
    await team.until_said("has 0 free of its 3", "describe", "workload", waiting)
    assert (await operator.get("second"))["spec"]["suspend"]

    await operator.succeed("first")
    await operator.awaits("second", suspended=False)
    assert (await operator.get("first"))["status"]["applicationState"]["state"] == "COMPLETED"


async def test_a_ray_service_runs_in_place_and_its_cluster_has_no_more_pods_than_are_charged(
    cluster, manager
):
    team = await Tenant(cluster, "ray").set_up(labels={"team": "x"})
    services, clusters = (Operator(cluster, kind, team.name) for kind in ("RayService", "RayCluster"))
    await team.apply(kinds.ray_service("model"), kinds.ray_cluster("second"))
    service = await services.awaits("model", suspended=False)
    assert service["spec"]["suspend"] is False

    # As KubeRay makes it, with all the service's labels and annotations.
    metadata = {part: service["metadata"][part] for part in ("labels", "annotations")} | {"name": "model-1"}
    metadata["labels"]["ray.io/originated-from-crd"] = "RayService"
    made = kinds.ray_cluster("") | {"metadata": metadata, "spec": service["spec"]["rayClusterConfig"]}
    made = await cluster.create(path_of(RAY_CLUSTERS, team.name), owned(made, service))
    answers = []
    for name in "abc":
        pod = made["spec"]["headGroupSpec"]["template"]
        pod = owned(pod | {"metadata": pod["metadata"] | {"name": name}}, made)
        answers.append(await cluster.request("POST", path_of(PODS, team.name), pod))
    assert [status for status, _ in answers[:2]] == [201, 201]
    assert "RayService model is charged for 2 such pods" in answers[2][1]["message"]

    await manager.restart("here")
    await services.write_status("model", {"conditions": [{"type": "Ready", "status": "True"}]})
    await manager.wait("model", "PodsReady", team.name)
    assert len(await team.workloads()) == 2
    assert [(await clusters.get(name))["spec"]["suspend"] for name in ("model-1", "second")] == [False, True]
    await team.kubectl("delete", "rayservice/model")
    await clusters.awaits("second", suspended=False)


async def test_the_pods_of_a_deployment_that_came_over_http_are_not_queued_again(cluster, manager):
    team = await Tenant(cluster, "posted-service").set_up(labels={"team": "x"})
    await manager.apply(kinds.deployment("web", 3, namespace=team.name))
    assert not any("schedulingGates" in pod["spec"] for pod in await cluster.pods("app=web", 3, team.name))
    await manager.cli("delete", "deployment/web", "-n", team.name)
    await team.kubectl("wait", "--for=delete", "deployment/web")


async def test_bare_pods_are_queued_and_a_default_queue_supplied(cluster, manager):
    team = await Tenant(cluster, "bare").set_up(labels={"team": "x"}, groups=[{"default-flavor": {"cpu": 2}}])
    await team.until_said("default bare", "get", "localqueues")
    lone = kinds.pod("lone")
    lone["metadata"]["labels"] = {}
    await team.apply(lone, *kinds.pod_group("pair"))
    await team.until_said("has 1 free of its 2", "describe", "workloads")
    assert (
        "starts when it is admitted"
        in (await team.patch("pod/pair-0", {"spec": {"schedulingGates": None}})).stderr
    )

    async def released(selector, count):
        pods = await cluster.pods(selector, count, team.name)
        return not any("schedulingGates" in pod["spec"] for pod in pods)

    for selector, count in ((f"{kinds.QUEUE}=default", 1), (f"{kinds.QUEUE}=main", 2)):
        await until(lambda: released(selector, count))  # noqa: B023
        await cluster.end_pods(selector, count, namespace=team.name)
    await team.kubectl("wait", "--for=condition=Finished", "workloads", "--all")


async def test_a_job_that_came_over_http_is_created_here_and_queued_once(cluster, manager):
    team = await Tenant(cluster, "http").set_up()
    await manager.apply(job("posted", namespace=team.name))
    await cluster.end_pods("posted", 1, namespace=team.name)
    await manager.wait("posted", namespace=team.name)
    assert not await team.workloads()
    assert not [each for each in await findings(manager) if each["verdict"] == "problem"]


async def test_partitions_of_a_gpu_are_charged_by_their_memory(cluster, manager):
    await manager.apply(devices.by_counter())
    team = await Tenant(cluster, "partitions").set_up(
        groups=[{"default-flavor": {"cpu": 9, devices.MEMORY: "90Gi"}}]
    )
    small = devices.selecting(f"device.attributes['{devices.CLASS}'].profile == '10gb'")
    await team.apply(
        devices.device_class(), devices.claim_template(small, name="small"), devices.claim_template(1)
    )
    await team.apply(devices.claiming("first"))
    await team.until_said("the hub has 0 that match", "get", "events")

    await cluster.apply(devices.partitions("node", 10, 80))
    await cluster.pods("first", 1, team.name)
    await team.apply(devices.claiming("second"), devices.claiming("small", "small"))
    await cluster.pods("small", 1, team.name)
    assert (await team.job("second"))["spec"]["suspend"]
    assert (await manager.reserved(team.name))[devices.MEMORY] == str(90 * 2**30)
