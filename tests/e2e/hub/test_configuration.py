"""The hub's queues and other objects, in either version, and `doctor`."""

import pytest

from roadstead.api.resources import BY_KIND
from tests.support.control_plane import crd
from tests.support.hubs import findings
from tests.support.manifests import ROOT, as_yaml, cluster_queue, job, kueue, ocm, placement, v1beta1
from tests.support.processes import until

pytestmark = pytest.mark.hub


async def test_the_crds_in_deploy_are_those_that_the_types_give(manager):
    assert (await manager.cli("crds")).stdout == (ROOT / "deploy" / "crds.yaml").read_text()


async def test_both_versions_are_served_and_nothing_is_lost_between_them(hub, manager):
    spec = {"cohort": "all", "admissionChecks": ["one"], "flavorFungibility": {"whenCanBorrow": "Borrow"}}
    old = v1beta1(cluster_queue("old", "1500m", **spec))
    new = kueue("MultiKueueConfig", "new", {"clusters": ["east"], "quotaManagement": "Automated"})
    await hub.kubectl("apply", "-f", "-", stdin=as_yaml(old, new))

    async def spec_of(version, path):
        return (await hub.get(f"/apis/kueue.x-k8s.io/{version}/{path}"))["spec"]

    converted = await spec_of("v1beta2", "clusterqueues/old")
    assert converted["cohortName"] == "all" and converted["flavorFungibility"] == {
        "whenCanBorrow": "MayStopSearch"
    }
    await hub.kubectl("wait", "--for=condition=Active=False", "cq/old")
    assert await spec_of("v1beta1", "clusterqueues/old") == old["spec"]
    assert (await manager.get("clusterqueues", "old"))["spec"] == converted
    assert (await hub.kubectl("get", "cq", "old")).split()[-6:-2] == ["old", "all", "0", "0"]

    assert await hub.patch(
        "/apis/kueue.x-k8s.io/v1beta1/multikueueconfigs/new", {"spec": {"clusters": ["west"]}}
    )
    assert await spec_of("v1beta2", "multikueueconfigs/new") == {
        "clusters": ["west"],
        "quotaManagement": "Automated",
    }


async def test_a_wrong_queue_is_refused_by_name(tenant):
    team = await tenant()
    assert 'unknown field "spec.cohort"' in await team.refusal(cluster_queue("wrong", cohort="x"))
    assert "nominalQuota" in await team.refusal(cluster_queue("wrong", "lots"))
    assert "concurrentAdmissionPolicy" in await team.refusal(
        cluster_queue("wrong", concurrentAdmissionPolicy={"a": 1})
    )


async def test_a_namespaces_labels_and_a_placements_decision_are_followed(tenant, hub, sites, manager):
    await hub.install(*(crd(BY_KIND[kind]) for kind in ("ManagedCluster", "Placement", "PlacementDecision")))
    team = await tenant(namespaceSelector={"matchLabels": {"paid": "yes"}})
    decision = ocm(
        "PlacementDecision",
        "p-1",
        namespace=team.name,
        labels={"cluster.open-cluster-management.io/placement": "p"},
    )
    await hub.apply(
        ocm("ManagedCluster", "west", labels={"region": "sunset"}), placement("p", team.name), decision
    )
    chosen = {"status": {"decisions": [{"clusterName": "west", "reason": ""}]}}
    await team.patch("placementdecision/p-1", chosen, "--subresource=status")

    async def followed():
        labels = (await manager.get("clusters", "west"))["metadata"]["labels"]
        return labels and [
            each for each in await manager.list("placementdecisions") if "uid" in each["metadata"]
        ]

    await until(followed)
    await team.apply(job("placed", annotations={"roadstead.dev/placement": "p"}))
    await team.until_said("namespaceSelector", "describe", "workloads")
    await team.kubectl("label", "namespace", team.name, "paid=yes")
    assert await team.cluster_of("placed") == "west"

    await team.kubectl("delete", "job/placed", f"cq/{team.name}")
    await team.kubectl("wait", "--for=condition=Active=False", "lq/main")


async def test_doctor_finds_a_right_that_is_missing_and_an_agent_that_is_down(hub, manager):
    async def problems():
        return [
            each
            for each in await findings(manager)
            if each["verdict"] == "problem" and each["of"] in ("hub", "cluster/east")
        ]

    assert not await problems()
    role = await hub.get(path := "/apis/rbac.authorization.k8s.io/v1/clusterroles/roadstead-hub")
    await hub.patch(
        path, {"rules": [rule for rule in role["rules"] if "jobs/finalizers" not in rule["resources"]]}
    )
    manager.processes["east"].kill()
    try:
        await until(lambda: _has(problems, "RBAC"))
        done = await manager.cli("doctor", check=False)
    finally:
        await hub.patch(path, {"rules": role["rules"]})
        await manager.restart("east")
    assert done.returncode == 1
    for said in (
        "update jobs.batch/finalizers",
        "blockOwnerDeletion",
        "-> Apply deploy/hub.yaml",
        "agent --cluster east",
    ):
        assert said in done.stdout


async def _has(problems, check):
    return check in [each["check"] for each in await problems()]
