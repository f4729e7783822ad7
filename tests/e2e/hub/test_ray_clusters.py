"""RayClusters and RayServices that are applied to the hub, and run on a worker."""

import pytest

from tests.support import kinds
from tests.support.operators import Operator
from tests.support.processes import until

pytestmark = pytest.mark.hub


@pytest.mark.parametrize(
    ("build", "is_up"),
    [(kinds.ray_cluster, "jsonpath={.status.state}=ready"), (kinds.ray_service, "condition=Ready")],
    ids=["cluster", "service"],
)
async def test_it_runs_on_a_worker_and_shows_its_status(tenant, hub, sites, build, is_up):
    team, manifest = await tenant(), build("ray", annotations={"roadstead.dev/clusters": "west"})
    here, there = (Operator(plane, manifest["kind"], team.name) for plane in (hub, sites["west"]))
    await team.apply(manifest)
    assert len(await there.run("ray")) == 2
    await team.kubectl("wait", f"--for={is_up}", f"{manifest['kind']}/ray")
    assert (await here.get("ray"))["spec"]["managedBy"] == "kueue.x-k8s.io/multikueue"
    assert "managedBy" not in (await there.get("ray"))["spec"]

    await team.kubectl("delete", f"{manifest['kind']}/ray")
    await there.suspend("ray")
    await sites["west"].kubectl("delete", "pods", "--all", "-n", team.name)

    async def has_gone():
        return await there.get("ray") is None

    await until(has_gone)
