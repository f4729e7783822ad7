"""Pod groups and services whose pods run on another cluster, each with a state of its own."""

import pytest

from tests.support import kinds
from tests.support.manifests import holds
from tests.support.pods import GROUP, Pods, is_released, member, until_usage
from tests.support.processes import until

pytestmark = pytest.mark.hub

EAST = {"roadstead.dev/clusters": "east"}


async def set_active(team, is_active):
    (workload,) = await team.workloads()
    await team.patch(f"workload/{workload['metadata']['name']}", {"spec": {"active": is_active}})


async def until_condition(team, kind):
    async def shown():
        return next((each for each in await team.workloads() if "status" in each and holds(each, kind)), None)

    return await until(shown)


async def test_a_member_that_fails_or_is_deleted_is_replaced_and_the_other_runs_on(
    tenant, hub, sites, manager
):
    team = await tenant(groups=[{"default-flavor": {"cpu": 2}}])
    here, there = Pods(hub, team.name), Pods(sites["east"], team.name)
    await team.apply(*kinds.pod_group("g", annotations=EAST))
    steady, _ = await there.run("g-0", "g-1")
    assert holds(await here.until_phase("g-0", "Running"), "Ready")

    await there.exit("g-1", 42)
    failed = await here.until_phase("g-1", "Failed")
    assert failed["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 42
    assert holds(await until_condition(team, "WaitingForReplacementPods"), "Admitted")
    await manager.restart("east")
    await team.apply(member("g", "large", annotations=EAST, spec={"containers": [kinds.container(cpu=2)]}))
    assert "larger than the pods" in await team.event("large", "NotQueued")
    await team.apply(member("g", "g-2", annotations=EAST))
    await there.run("g-2")
    await here.until_phase("g-2", "Running")

    await team.apply(member("g", "g-3", annotations=EAST))
    assert "has all its members" in await team.event("g-3", "NotQueued")
    await there.slow_to_stop("g-2")
    await team.kubectl("delete", "pod/g-2")
    await there.until("g-2", lambda pod: pod["metadata"].get("deletionTimestamp"))
    await team.until_said("g-3", "get", "workloads", "-o", "jsonpath={..ownerReferences}")
    assert await there.get("g-3") is None
    await there.slow_to_stop("g-2", False)
    await there.exit("g-3", 0)
    await here.until_phase("g-3", "Succeeded")
    await until_usage(team, 1)

    assert (await there.get("g-0"))["metadata"]["uid"] == steady
    await there.exit("g-0", 0)
    await until_condition(team, "Finished")
    await here.until_phase("g-0", "Succeeded")
    assert (await here.get("g-1"))["status"]["phase"] == "Failed"
    assert not any(map(is_released, (await here.all()).values()))


async def test_a_member_that_has_ended_does_not_run_again_and_one_pod_can_end_the_tries(tenant, hub, sites):
    team = await tenant()
    here, there = Pods(hub, team.name), Pods(sites["east"], team.name)
    name = "a-group-whose-name-is-too-long-for-a-label-" + "x" * 40
    pods = [member("", f"g-{index}", 3, annotations=EAST | {GROUP: name}) for index in range(3)]
    for pod in pods:
        del pod["metadata"]["labels"][GROUP]
    await team.apply(*pods)
    *_, first = await there.run("g-0", "g-1", "g-2")
    await there.exit("g-0", 0)
    await there.exit("g-1", 0)
    await until_usage(team, 1)

    await set_active(team, False)
    await there.until_counted(0, 0)
    assert not holds(await here.until_phase("g-2", "Pending"), "Ready")
    await set_active(team, True)
    assert await there.run("g-2") != [first]
    assert list(await there.all()) == ["g-2"]
    await until_usage(team, 1)

    await there.exit("g-2", 1)
    await here.until_phase("g-2", "Failed")
    assert not holds(await until_condition(team, "WaitingForReplacementPods"), "Finished")
    await team.kubectl("annotate", "pod/g-2", "kueue.x-k8s.io/retriable-in-group=false")
    await until_condition(team, "Finished")
    phases = [pod["status"]["phase"] for pod in (await here.all()).values()]
    assert phases == ["Succeeded", "Succeeded", "Failed"]


async def test_over_http_a_member_is_replaced_or_deleted_alone(tenant, sites, manager):
    team = await tenant()
    there, options = Pods(sites["east"], team.name), {"namespace": team.name, "annotations": EAST}
    await manager.apply(*kinds.pod_group("g", **options))
    steady, _ = await there.run("g-0", "g-1")
    await there.exit("g-1", 42)

    async def has_failed():
        (group,) = [
            each for each in await manager.list("podgroups") if each["metadata"]["namespace"] == team.name
        ]
        return group["status"].get("members", {}).get("g-1") == "Failed"

    await until(has_failed)
    await manager.apply(member("g", "g-2", **options))
    (second,) = await there.run("g-2")
    await manager.cli("delete", "pod/g-2", "-n", team.name)
    await there.until_gone("g-2")
    await manager.apply(member("g", "g-2", **options))
    assert await there.run("g-0", "g-2") not in ([steady, second], [])
    assert (await there.get("g-0"))["metadata"]["uid"] == steady
    await there.exit("g-0", 0)
    await there.exit("g-2", 0)
    await manager.cli("wait", "podgroup/g", "-n", team.name, "--for=condition=Complete")


async def test_a_service_runs_on_a_worker_and_its_status_comes_back(tenant, hub, sites):
    team = await tenant()
    there = Pods(sites["east"], team.name)
    await team.apply(kinds.stateful_set("db", annotations=EAST), kinds.deployment("web", 1, annotations=EAST))
    await until_usage(team, 3)
    web = next(name for name in await until(lambda: _with(there, "web")) if name.startswith("web"))
    first, second, _ = [*await there.run("db-0"), *await there.run("db-1", web)]
    await team.kubectl("wait", "--for=jsonpath={.status.readyReplicas}=2", "statefulset/db")
    await team.kubectl("wait", "--for=jsonpath={.status.readyReplicas}=1", "deployment/web")

    await sites["east"].remove_pods([await there.get("db-1")])
    await there.until("db-1", lambda pod: pod["metadata"]["uid"] != second)
    await there.run("db-1")
    assert (await there.get("db-0"))["metadata"]["uid"] == first

    await team.kubectl("set", "image", "statefulset/db", "main=example.invalid/next")
    for name in ("db-1", "db-0"):
        await there.until(name, lambda pod: pod["spec"]["containers"][0]["image"].endswith("next"))
        await there.run(name)
    await team.kubectl("rollout", "status", "statefulset/db", "--timeout=60s")
    assert (await there.get("db-0"))["metadata"]["labels"]["roadstead.dev/attempt"] == "1"
    await team.kubectl("delete", "statefulset/db", "deployment/web")
    await there.until_counted(0, 0)
    await until_usage(team, 0)


async def _with(pods, prefix):
    return [name for name in await pods.all() if name.startswith(prefix)]
