"""A name as long as its kind allows."""

import pytest

from tests.support import kinds

pytestmark = pytest.mark.hub


async def test_a_pod_with_the_longest_name_runs_and_its_workload_can_be_read(tenant, sites, manager):
    team, name = await tenant(), "p" * 242 + "." + "q" * 10
    await team.apply(kinds.pod(name, annotations={"roadstead.dev/clusters": "east"}))
    await manager.wait(name, "Admitted", team.name)
    await sites["east"].end_pods("roadstead.dev/cluster=east", 1, namespace=team.name)
    await team.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", f"pod/{name}")
    (workload,) = await team.workloads()
    stored = await manager.workload(workload["metadata"]["name"], team.name)
    assert stored["metadata"]["ownerReferences"][0]["name"] == name
