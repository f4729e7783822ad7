"""The status that an agent writes on its worker's own queues."""

import pytest

from tests.support.manifests import cluster_queue, condition, flavor, job, local_queue, namespace, v1beta1
from tests.support.processes import until
from tests.support.two_clusters import add_kubernetes_agent

pytestmark = pytest.mark.kubernetes

API = "/apis/kueue.x-k8s.io/v1beta1"


async def test_a_workers_queues_show_what_runs_in_them_in_the_version_that_it_serves(fleet, plane):
    names = {"name": "shown", "namespace": "shown"}
    lacking = cluster_queue("lacks-a-flavor", groups=[{"missing": {"cpu": 1}}])
    own = (flavor(), cluster_queue("shown", 4), local_queue(**names), lacking)
    await plane.apply(namespace("shown"), *map(v1beta1, own))
    add_kubernetes_agent(fleet, "shown", plane)
    await fleet.ready(cluster_queue("shown", 100), local_queue(**names))
    await fleet.apply(job("j", queue="shown", namespace="shown", cpu=3))

    async def shown(path, admitted):
        async def written():
            item = await plane.get(f"{API}/{path}")
            return item.get("status", {}).get("admittedWorkloads") == admitted and item

        return await until(written)

    queue = await shown("clusterqueues/shown", 1)
    local = await shown("namespaces/shown/localqueues/shown", 1)
    used = [{"name": "default-flavor", "resources": [{"name": "cpu", "total": "3", "borrowed": "0"}]}]
    assert queue["status"]["flavorsUsage"] == queue["status"]["flavorsReservation"] == used
    assert local["status"]["flavorUsage"][0]["resources"] == [{"name": "cpu", "total": "3"}]
    active = condition(queue, "Active")
    assert (active["status"], active["observedGeneration"]) == ("True", 1)
    inactive = await shown("clusterqueues/lacks-a-flavor", 0)
    assert condition(inactive, "Active")["reason"] == "FlavorNotFound"

    await plane.end_pods("j", 1, namespace="shown")
    assert condition(await shown("clusterqueues/shown", 0), "Active") == active
    assert await plane.get(f"{API}/clusterqueues/lacks-a-flavor") == inactive
    await plane.kubectl("delete", "clusterqueue", "lacks-a-flavor")
