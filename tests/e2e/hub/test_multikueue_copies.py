"""Jobs that MultiKueue has sent to a worker are adopted there."""

import pytest

from roadstead.webhook.registration import FIELD_MANAGER
from tests.support import kinds
from tests.support.hubs import Tenant, unlabelled
from tests.support.manifests import holds, job
from tests.support.pods import Pods, until_usage
from tests.support.under_kueue import K, kueues_pod, leave_workload

pytestmark = pytest.mark.hub


async def leave_dispatched(team, name):
    """It gets its queue label last, so that it is found as Kueue would have left it."""
    await team.apply(unlabelled(job(name, managedBy=f"{K}multikueue")))
    await leave_workload(team, f"old-{name}", [f"job/{name}"], on="default-flavor", cluster="east")
    await team.kubectl(
        "label", "--as=intake", f"--field-manager={FIELD_MANAGER}", f"job/{name}", f"{kinds.QUEUE}=main"
    )


async def test_a_copy_runs_on_and_its_result_comes_back_and_a_workers_own_job_is_left_alone(tenant, sites):
    team, east = await tenant(), sites["east"]
    there = Tenant(east, team.name)
    marks = {f"{K}multikueue-origin": "multikueue", f"{K}prebuilt-workload-name": "old-sent"}
    await there.apply(job("sent", labels=marks), job("namesake"))
    (pod,) = await east.pods("sent", 1, team.name)

    await leave_dispatched(team, "sent")
    await team.kubectl("wait", "--for=delete", "workload/old-sent", "--timeout=60s")
    await until_usage(team, 1)
    assert await team.cluster_of("sent") == "east"
    assert (await Pods(east, team.name).get(pod["metadata"]["name"]))["metadata"]["uid"] == pod["metadata"][
        "uid"
    ]
    await east.end_pods("sent", 1, namespace=team.name)
    await team.kubectl("wait", "--for=condition=complete", "job/sent", "--timeout=60s")
    assert holds(await team.workload("sent"), "Admitted")

    await leave_dispatched(team, "namesake")
    await team.workload("namesake", lambda status: status.get("clusterName") == "west")
    assert "roadstead.dev/cluster" not in (await there.job("namesake"))["metadata"]["labels"]


async def test_a_hubs_pod_goes_on_showing_its_copy_although_kueue_wrote_its_status(tenant, sites):
    team, east = await tenant(), sites["east"]
    here, there = Pods(team.plane, team.name), Pods(east, team.name)
    copy = kinds.pod("sent")
    copy["metadata"]["labels"] |= {f"{K}multikueue-origin": "multikueue", f"{K}prebuilt-workload-name": "old"}
    await Tenant(east, team.name).apply(copy)
    await team.apply(unlabelled(kueues_pod(kinds.pod("sent"), is_started=False)))
    await team.patch(
        "pod/sent", {"status": {"phase": "Running"}}, "--subresource=status", "--field-manager=kueue"
    )
    await leave_workload(team, "old", ["pod/sent"], on="default-flavor", cluster="east")
    await team.kubectl(
        "label", "--as=intake", f"--field-manager={FIELD_MANAGER}", "pod/sent", f"{kinds.QUEUE}=main"
    )
    await there.run("sent")
    await here.until("sent", lambda pod: holds(pod, "Ready"))
