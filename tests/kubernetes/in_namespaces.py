"""Run by test_real_kubelet.py."""

import asyncio
import re

import pytest

from tests.support import node
from tests.support.manifests import condition, example, multikueue
from tests.support.two_clusters import assert_the_manager_has_no_way_into, start_tutorial_fleet


@pytest.fixture(scope="session", autouse=True)
def furnished():
    asyncio.run(node.furnish_namespaces())


async def test_five_pods_run_on_the_worker_that_has_a_node(fleet, planes):
    await node.start_node(planes["worker-cluster-1"])
    await start_tutorial_fleet(fleet, planes)
    await fleet.apply(*multikueue("worker-cluster-1"))  # The other has no node to run pods on.
    (manifest,) = example("multikueue/job.yaml")
    pod = manifest["spec"]["template"]["spec"]
    pod |= node.POD_SETTINGS
    pod["containers"][0] |= {"image": node.IMAGE, "imagePullPolicy": "Never"}

    await fleet.apply(manifest)
    workload = await fleet.wait("five-pods", timeout=150)

    assert condition(workload, "Finished")["reason"] == "Succeeded", condition(workload, "Finished")
    assert workload["status"]["clusterName"] == "worker-cluster-1"
    assert await planes["worker-cluster-2"].job("five-pods") is None
    logs = (await fleet.cli("logs", "job/five-pods")).stdout
    said = set(re.findall(r"^\[pod/(five-pods-\w+)/main\] hello from \1$", logs, re.MULTILINE))
    assert said == {pod["metadata"]["name"] for pod in await planes["worker-cluster-1"].pods("five-pods", 5)}
    one = min(said)
    assert (
        await fleet.cli("logs", "job/five-pods", "-f", "--tail=1", "--pod", one)
    ).stdout == f"hello from {one}\n"
    assert await fleet.reserved("cluster-queue") == {"cpu": "0", "memory": "0"}
    assert_the_manager_has_no_way_into(fleet, planes)
