"""What `unhook` leaves on a hub."""

import pytest

from roadstead.jobs.labels import UID_LABEL
from roadstead.kube.queue_finalizer import QUEUE_IN_USE
from roadstead.kube.workloads import IN_USE, PREBUILT_MARK
from tests.support.external import workload
from tests.support.hubs import Tenant
from tests.support.processes import ROADSTEAD, run

pytestmark = pytest.mark.hub


async def test_it_frees_the_cluster_queues_and_leaves_the_workloads_that_others_created(cluster):
    team = await Tenant(cluster, "unhooked").set_up()
    await team.patch("cq/unhooked", {"metadata": {"finalizers": ["example.com/kept", QUEUE_IN_USE]}})
    ours = {"labels": {UID_LABEL: "1"}, "finalizers": [IN_USE]}
    await team.apply(
        workload("ours", metadata=ours),
        workload("prebuilt", metadata=ours | {"annotations": {PREBUILT_MARK: "true"}}),
        workload("theirs", metadata={"finalizers": [QUEUE_IN_USE]}),
    )

    await run(*ROADSTEAD, "unhook", "--kubeconfig", cluster.kubeconfig("intake"))

    left = {each["metadata"]["name"]: each["metadata"] for each in await team.workloads()}
    assert {name: each.get("finalizers") for name, each in left.items()} == {
        "prebuilt": None,
        "theirs": [QUEUE_IN_USE],
    }
    assert "labels" not in left["prebuilt"]
    assert (
        await team.kubectl("get", "cq/unhooked", "-o", "jsonpath={.metadata.finalizers[*]}")
        == "example.com/kept"
    )
