"""Workloads that a controller of the test's own creates, and jobs that name one."""

import pytest

from roadstead.api.resources import Resource
from roadstead.kube.workloads import PREBUILT_MARK
from tests.support.control_plane import crd
from tests.support.external import Controller, saying, workload
from tests.support.hubs import findings, owned
from tests.support.manifests import as_yaml, condition, configuration, holds, job, kueue, priority_class
from tests.support.processes import until

pytestmark = pytest.mark.hub

FOUR = [{"default-flavor": {"cpu": 4}}]
GATED_BY, PREBUILT = "kueue.x-k8s.io/admission-gated-by", "kueue.x-k8s.io/prebuilt-workload-name"


async def test_of_two_workloads_one_is_admitted_and_the_other_when_that_finishes(tenant, manager):
    ours = Controller(team := await tenant(groups=FOUR))
    await team.apply(workload("first"), workload("second"))

    first = await ours.until_holds("first", "Admitted")
    assert first["status"]["admission"] == {
        "clusterQueue": team.name,
        "podSetAssignments": [
            {"name": "main", "count": 1, "flavors": {"cpu": "default-flavor"}, "resourceUsage": {"cpu": "3"}}
        ],
    }
    assert not holds(await ours.until_waiting("second", "cpu"), "Admitted")
    assert "own controller" in (await manager.cli("describe", "workload/first", "-n", team.name)).stdout
    assert "Running" in (await manager.cli("get", "workloads", "-n", team.name)).stdout

    await ours.finish("first")
    await ours.until_holds("second", "Admitted")
    assert holds(await manager.workload("first", team.name), "Finished")


async def test_a_preempted_workload_keeps_its_quota_until_its_controller_has_stopped_it(tenant, hub):
    ours = Controller(team := await tenant(groups=FOUR, preemption={"withinClusterQueue": "LowerPriority"}))
    await hub.apply(priority_class("above-workloads", 10))
    await team.apply(workload("low-one"))
    await ours.until_holds("low-one", "Admitted")
    await ours.write("low-one", saying("PodsReady", True, "Started"), manager="readiness")

    await team.apply(job("urgent", cpu=2, priority="above-workloads"))
    low = await ours.until_holds("low-one", "Evicted")
    assert condition(low, "Evicted")["reason"] == "Preempted" and holds(low, "QuotaReserved")
    await team.workload("urgent", lambda status: "low-one" in str(status.get("conditions")))

    await ours.acknowledge("low-one")
    await team.cluster_of("urgent")
    low = await ours.until("low-one", lambda item: "admission" not in item["status"])
    assert holds(low, "Requeued") and holds(low, "PodsReady")

    await team.kubectl("delete", "job/urgent")
    assert not holds(await ours.until_holds("low-one", "Admitted"), "Evicted")


async def test_a_job_takes_over_its_prebuilt_workload_with_the_quota_that_it_holds(tenant):
    ours = Controller(team := await tenant(groups=FOUR))
    await team.apply(job("early", cpu=1, labels={PREBUILT: "late"}), workload("kept"))
    await ours.until_holds("kept", "Admitted")
    assert "Workload late does not exist" in await team.event("early", "NotQueued")
    await team.apply(workload("rival", priority=100), workload("late", cpu=2))
    assert condition(await ours.until_holds("late", "Finished"), "Finished")["reason"] == "OutOfSync"
    await ours.until_waiting("rival", "cpu")

    await team.apply(job("mine", cpu=3, annotations={PREBUILT: "kept"}))
    kept = await ours.until(
        "kept", lambda item: "clusterName" in item["status"] and "labels" in item["metadata"]
    )
    assert PREBUILT_MARK in kept["metadata"]["annotations"]
    assert [each["name"] for each in kept["metadata"]["ownerReferences"]] == ["mine"]
    assert {each["metadata"]["name"] for each in await team.workloads()} == {"kept", "late", "rival"}
    assert not holds(await ours.get("rival"), "QuotaReserved")

    await team.kubectl("delete", "job/mine")
    await ours.until_holds("rival", "Admitted")


async def test_a_gated_job_or_workload_waits_until_its_last_gate_is_removed(tenant):
    ours = Controller(team := await tenant(groups=FOUR))
    gates = {GATED_BY: "example.com/a, example.com/b"}
    await team.apply(job("gated", annotations=gates), workload("their-own", metadata={"annotations": gates}))
    await ours.until_waiting("their-own", "gated by example.com/a, example.com/b")
    added = await team.patch("job/gated", {"metadata": {"annotations": {GATED_BY: "example.com/c"}}})
    assert "not added" in added.stderr
    assert "elastic-job" in await team.refusal(
        job("grows", annotations={"kueue.x-k8s.io/elastic-job": "true"})
    )

    await team.patch("job/gated", {"metadata": {"annotations": {GATED_BY: "example.com/b"}}})
    shown = await team.workload("gated", lambda status: "gated by example.com/b" in str(status))
    assert condition(shown, "QuotaReserved")["reason"] == "AdmissionGated"

    await team.kubectl("annotate", "job/gated", "workload/their-own", f"{GATED_BY}-")
    await team.cluster_of("gated")
    await ours.until_holds("their-own", "Admitted")


async def test_a_stateful_sets_gate_is_removed_from_the_set_and_not_from_its_pods(tenant, hub):
    team, gated = await tenant(), job("db", annotations={GATED_BY: "example.com/a"})
    template = {
        "metadata": {"labels": {"app": "db"}},
        "spec": gated["spec"]["template"]["spec"] | {"restartPolicy": "Always"},
    }
    spec = {"selector": {"matchLabels": {"app": "db"}}, "template": template}
    await team.apply(gated | {"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": spec})
    stored = await hub.get(f"/apis/apps/v1/namespaces/{team.name}/statefulsets/db")
    pod = {"apiVersion": "v1", "kind": "Pod", **stored["spec"]["template"]}
    pod["metadata"] |= {"name": "db-0", "namespace": team.name}
    await hub.try_kubectl(
        "create", "-f", "-", stdin=as_yaml(owned(pod, stored))
    )  # Unless its controller has.

    await team.until_said("gated by example.com/a", "get", "workloads", "-o", "yaml")
    await team.kubectl("annotate", "statefulset/db", f"{GATED_BY}-")
    await team.until_said("clusterName", "get", "workloads", "-o", "yaml")


async def test_a_check_adds_to_the_pods_of_a_job(tenant, hub, sites):
    await hub.apply(kueue("AdmissionCheck", "adds", {"controllerName": "example.com/adds"}))
    team = await tenant(checks=["adds"])
    await team.apply(job("checked"))
    name = (await team.workload("checked", lambda status: "admissionChecks" in status))["metadata"]["name"]

    async def answer(**update):
        check = {"name": "adds", "state": "Ready", "message": "", "podSetUpdates": [update]}
        return await team.patch(
            f"workload/{name}", {"status": {"admissionChecks": [check]}}, "--subresource=status"
        )

    assert "no pod set" in (await answer(name="other")).stderr
    added = {"labels": {"a": "1"}, "annotations": {"b": "2"}, "nodeSelector": {"c": "3"}}
    await answer(name="main", tolerations=[{"key": "d", "operator": "Exists"}], **added)
    (pod,) = await sites[await team.cluster_of("checked")].pods("checked", 1, team.name)
    assert (pod["metadata"]["labels"]["a"], pod["metadata"]["annotations"]["b"]) == ("1", "2")
    assert pod["spec"]["nodeSelector"] == {"c": "3"} and "d" in [
        each["key"] for each in pod["spec"]["tolerations"]
    ]


async def test_a_deleted_cluster_queue_stays_while_it_is_in_use_and_admits_no_more(tenant, hub):
    ours = Controller(team := await tenant(groups=FOUR))
    await team.apply(workload("runs"))
    await team.until_said("kueue.x-k8s.io/resource-in-use", "get", f"cq/{team.name}", "-o", "yaml")
    await team.kubectl("delete", f"cq/{team.name}", "--wait=false")
    await team.until_said("reason: Terminating", "get", f"cq/{team.name}", "-o", "yaml")

    await team.apply(workload("fits", cpu=1))
    await ours.until_waiting("fits", "being deleted")
    await team.kubectl("delete", "workload/runs")
    await team.kubectl("wait", "--for=delete", f"cq/{team.name}", "--timeout=60s")


@pytest.fixture
async def configure(manager):
    """The manager is shared, so its Configuration is taken away again."""
    yield lambda **settings: manager.apply(configuration(**settings))
    await manager.cli("delete", "configuration/default")


async def until_problem(manager, check):
    async def found():
        return [
            each for each in await findings(manager) if (each["check"], each["verdict"]) == (check, "problem")
        ]

    return (await until(found))[0]


async def test_the_children_of_an_external_frameworks_job_are_not_queued_again(
    tenant, hub, manager, configure
):
    team = await tenant()
    await hub.install(crd(Resource("Sweep", "sweeps", "example.com/v1", True)))
    await configure(
        integrations={"externalFrameworks": ["Sweep.v1.example.com"]},
        multiKueue={"externalFrameworks": [{"name": "Sweep.v1.example.com"}]},
    )
    assert "get sweeps.example.com" in (await until_problem(manager, "externalFrameworks"))["message"]
    assert "Sweep.v1.example.com" in (await until_problem(manager, "kinds"))["message"]
    await team.grant("intake", "sweeps", verbs=["get"])
    await team.grant("mallory", "jobs")
    sweep = {"apiVersion": "example.com/v1", "kind": "Sweep", "metadata": job("sweep")["metadata"]}
    await team.apply(sweep)
    sweep = await hub.get(f"/apis/example.com/v1/namespaces/{team.name}/sweeps/sweep")

    await team.apply(owned(job("child"), sweep))
    await team.create_as("mallory", owned(job("forged"), sweep))
    await team.workload("forged")
    await hub.pods("child", 1, team.name)
    assert len(await team.workloads()) == 1


async def test_a_job_that_roadstead_deactivated_is_deleted_once_intake_may(tenant, hub, manager, configure):
    team = await tenant()
    await configure(objectRetentionPolicies={"workloads": {"afterDeactivatedByKueue": "0s"}})
    limit = {"kueue.x-k8s.io/max-exec-time-seconds": "1"}
    await team.apply(job("slow", labels=limit), job("paused"))
    await manager.apply(job("sent", namespace=team.name, labels=limit))
    await team.cluster_of("paused")
    name = (await team.workload("paused"))["metadata"]["name"]
    await team.patch(f"workload/{name}", {"spec": {"active": False}})

    assert "cannot delete" in await team.event("slow", "NotDeleted")
    assert "delete jobs.batch" in (await until_problem(manager, "retention"))["message"]
    await hub.deploy("hub-retention.yaml", "intake")
    try:
        await team.kubectl("wait", "--for=delete", "job/slow", "--timeout=60s")
    finally:
        await hub.kubectl("delete", "clusterrolebinding/roadstead-hub-retention")

    async def only_paused_is_left():
        left = [each["metadata"] for each in await manager.list("workloads")]
        return [each["name"] for each in left if each["namespace"] == team.name] == [name]

    await until(only_paused_is_left)
