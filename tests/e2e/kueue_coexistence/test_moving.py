"""The cut-over from Kueue, and the way back. What Kueue installs and leaves behind stands in for it."""

from datetime import UTC, datetime

import pytest

from roadstead.jobs.serving_pods import Parent, with_marked_templates
from tests.support import kinds
from tests.support.hubs import Tenant, findings, hub_flags, running_fleet, until_webhook
from tests.support.manifests import cluster_queue, flavor, holds, job, priority_class, queues
from tests.support.pods import GROUP, Pods, is_released, member
from tests.support.ports import free_port
from tests.support.processes import until
from tests.support.two_clusters import add_kubernetes_agent
from tests.support.under_kueue import (
    IN_USE,
    SERVICE,
    SPOT,
    WEBHOOKS,
    K,
    kueues_pod,
    lease,
    leave_workload,
    started_job,
)

pytestmark = pytest.mark.hub

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterqueues.kueue.x-k8s.io"
CONVERSION = {"strategy": "Webhook", "webhook": {"clientConfig": SERVICE, "conversionReviewVersions": ["v1"]}}
RUN = "roadstead.dev/workload-uid"
QUOTA = {
    "groups": [{"default-flavor": {"cpu": 1}, "spot": {"cpu": 4}}],
    "preemption": {"withinClusterQueue": "LowerPriority"},
}


async def until_off(fleet, sign):
    async def says_so():
        return any(
            sign in each["message"] and "Kueue runs there" in each["message"]
            for each in await findings(fleet)
        )

    await until(says_so)


async def until_used(team, **cpus):
    async def shown():
        flavors = (await team.get(f"cq/{team.name}")).get("status", {}).get("flavorsReservation", ())
        return {each["name"].split("-")[0]: int(each["resources"][0]["total"]) for each in flavors} == cpus

    await until(shown)


async def released(pods):
    return {name: pod["metadata"]["uid"] for name, pod in (await pods.all()).items() if is_released(pod)}


async def leave_running_jobs(team):
    """A Job and a group of three with one member done, which fill the flavor `spot`."""
    pods = Pods(team.plane, team.name)
    await team.apply(started_job("runs", parallelism=2, completions=4))
    await team.apply(*(kueues_pod(each, is_started=True) for each in kinds.pod_group("g", 3)))
    await pods.exit("g-2", 0)
    await leave_workload(team, "old-runs", ["job/runs"], 2, on="spot")
    await leave_workload(team, "g", [f"pod/g-{index}" for index in range(3)], 3, on="spot")
    await team.plane.pods("runs", 2, team.name)
    return await released(pods)


async def leave_waiting_stateful_set(team):
    held = kinds.template(restartPolicy="Always", schedulingGates=[{"name": f"{K}admission"}])
    await team.apply(with_marked_templates(kinds.stateful_set("db", 2, held)))
    group = Parent("StatefulSet", "db").group_name((await team.get("sts/db"))["metadata"]["uid"])
    await Pods(team.plane, team.name).until("db-0", bool)
    says = {"pod-group-total-count": "2", "pod-group-fast-admission": "true", "pod-group-serving": "true"}
    annotations = {K + key: text for key, text in (says | {"prebuilt-workload-name": group}).items()}
    labels = {kinds.QUEUE: "main", GROUP: group, f"{K}managed": "true"}
    await team.patch("pod/db-0", {"metadata": {"labels": labels, "annotations": annotations}})
    await leave_workload(team, group, ["sts/db"], 2)


async def leave_odd_jobs(cluster):
    """A Job on a topology, a group that lacks a pod, and one of which only a replacement is left to run."""
    team = await Tenant(cluster, "odd").set_up(**QUOTA)
    placed = started_job("placed")
    placed["spec"]["template"]["spec"]["schedulingGates"] = [{"name": f"{K}topology"}]
    pods = (kueues_pod(member("g", f"g-{index}"), is_started=index < 2) for index in range(3))
    await team.apply(placed, *pods, kueues_pod(member("short", "short-0"), is_started=True))
    await team.kubectl("annotate", "pod/g-0", "roadstead.dev/member=g-0")  # From an earlier run.
    for code in (0, 1):
        await Pods(cluster, team.name).exit(f"g-{code}", code)
    await leave_workload(team, "old-placed", ["job/placed"], on="spot")
    await leave_workload(team, "g", ["pod/g-0", "pod/g-1"], 2, on="spot")
    await leave_workload(team, "short", ["pod/short-0"], 2, on="spot")
    return team


async def test_the_hub_is_taken_over_and_given_back_and_no_pod_restarts(cluster, tmp_path):
    await cluster.apply(flavor("spot", **SPOT), priority_class("high", 10))
    team = await Tenant(cluster, "moves").set_up(**QUOTA)
    pods = Pods(cluster, team.name)
    await team.patch("cq/moves", {"metadata": {"finalizers": IN_USE}})
    await team.apply(job("second", cpu=2, suspend=True), job("paused", suspend=True))
    await leave_waiting_stateful_set(team)
    before = await leave_running_jobs(team)
    odd = await leave_odd_jobs(cluster)
    await team.apply(kinds.pod("escaped"))
    before |= await released(pods)
    latest = max(each["metadata"]["creationTimestamp"] for each in await team.workloads())
    await until(lambda: f"{datetime.now(UTC):%FT%TZ}" > latest)
    await leave_workload(team, "old-second", ["job/second"])
    await leave_workload(team, "old-paused", ["job/paused"], active=False)
    await cluster.apply(WEBHOOKS, lease("kueue-0"))
    assert await cluster.patch(CRD, {"spec": {"conversion": CONVERSION}})

    with running_fleet(tmp_path, *hub_flags(cluster)) as fleet:
        fleet.add_agent("worker", [*queues(cpu=1), cluster_queue("moves", 1)], executor="simulated")
        await fleet.ready(*queues(), job("by-http"))
        await fleet.wait("by-http")
        await until_off(fleet, "MutatingWebhookConfiguration kueue")
        await cluster.kubectl("delete", "mutatingwebhookconfiguration", "kueue")
        await until_off(fleet, "holds the Lease")
        assert (await cluster.get(CRD))["spec"]["conversion"] == CONVERSION
        assert len(await fleet.list("workloads")) == 1

        await cluster.apply(lease(""))
        await until_webhook(fleet)
        await cluster.apply(lease("anybody"))  # Whoever may edit a namespace can make one.
        await fleet.until_described("job/runs -n moves", "start an agent there with --on-hub")
        add_kubernetes_agent(fleet, "here", cluster, "--on-hub")
        await team.kubectl(
            "wait", "--for=delete", *(f"workload/{it}" for it in ("old-runs", "g", "old-paused"))
        )
        await until_used(team, default=0, spot=4)
        assert await released(pods) == before
        await Pods(cluster, odd.name).until("g-2")
        assert "uses no quota" in await team.event("escaped", "NotQueued")
        assert not (await team.workload("paused"))["spec"]["active"]
        await until(lambda: cluster.get("/apis/kueue.x-k8s.io/v1beta1/clusterqueues/moves"))

        # The StatefulSet has waited longest under Kueue, although the Job is older.
        await team.kubectl("delete", "pod/g-0", "pod/g-1", "pod/g-2", "pod/escaped")
        await pods.until("db-0")
        there = {"roadstead.dev/clusters": "worker"}
        await team.apply(job("far", annotations=there, seconds=300, managedBy=f"{K}multikueue"))
        await team.kubectl("wait", "--for=condition=Suspended=False", "job/far")
        await team.apply(kinds.pod("gated"))
        back = ("migrate", "back", "--kubeconfig", cluster.kubeconfig("admin"))
        refusal = (await fleet.cli(*back, check=False)).stderr
        assert "moves/Job/far (it runs on worker)" in refusal
        assert "odd/Job/placed (its pods are placed by a topology)" in refusal
        before = await released(pods)
        await fleet.cli(*back, "--force")
        await assert_is_ready_for_kueue(team, before)
        far = await team.job("far")  # Kueue would wait for its pods to go.
        assert far["spec"]["suspend"] and holds(far, "Suspended") and "active" not in far["status"]
        assert (await odd.job("placed"))["spec"]["suspend"]
        assert (await released(Pods(cluster, odd.name))).keys() >= {"short-0", "g-2"}

        await fleet.cli(*back, "--cancel")
        await team.workload("runs", lambda status: "clusterName" in status)
        await team.kubectl("delete", "job/far", "job/second", "pod/gated")
        (done, _) = await cluster.pods("runs", 2, team.name)
        await pods.exit(done["metadata"]["name"], 0)
        run = (await team.workload("runs"))["metadata"]["labels"][RUN]

        async def has_the_runs_labels():
            unfinished = [each for each in await cluster.pods("runs", 3, team.name) if each != done]
            return sum(each["metadata"]["labels"].get(RUN) == run for each in unfinished) >= 2

        await until(has_the_runs_labels)
        assert before.items() <= (await released(pods)).items()
        await team.apply(job("urgent", cpu=4, priority="high"))
        await cluster.pods("urgent", 1, team.name)
        template = (await team.job("runs"))["spec"]["template"]
        assert not template["spec"].keys() & {"nodeSelector", "tolerations"}
        assert not [key for key in template["metadata"]["labels"] if key.startswith((K, "roadstead.dev/"))]

        await cluster.apply(WEBHOOKS)

        async def is_given_back():
            hooks = await cluster.kubectl(
                "get", "mutatingwebhookconfiguration", "roadstead-hub", "-o", "yaml"
            )
            conversion = (await cluster.get(CRD))["spec"]["conversion"]
            return "clientConfig" not in hooks and conversion == CONVERSION and not await team.workloads()

        await until(is_given_back)
        assert [holds(each, "Finished") for each in await fleet.list("workloads")] == [True]
        await fleet.cli("delete", "localqueue/main", "-n", team.name)


async def assert_is_ready_for_kueue(team, before):
    pods = Pods(team.plane, team.name)
    by_kind = {each["metadata"]["name"].rsplit("-", 1)[0]: each for each in await team.workloads()}
    assert by_kind.keys() == {"job-runs", "job-paused", "statefulset-db"}
    assert not by_kind.pop("job-paused")["spec"]["active"]
    for each in by_kind.values():
        (given,) = each["status"]["admission"]["podSetAssignments"]
        assert holds(each, "Admitted") and RUN not in each["metadata"]["labels"]
        assert (given["count"], given["flavors"], given["resourceUsage"]) == (
            2,
            {"cpu": "spot"},
            {"cpu": "2"},
        )
    assert "nodeSelector" not in by_kind["job-runs"]["spec"]["podSets"][0]["template"]["spec"]
    assert await released(pods) == before
    running = await team.job("runs")
    assert not running["spec"]["suspend"] and RUN not in running["metadata"]["labels"]
    assert (await pods.get("gated"))["metadata"]["labels"][f"{K}managed"] == "true"
    assert (await team.plane.get(CRD))["spec"]["conversion"] == CONVERSION


async def test_a_workers_own_jobs_are_adopted_when_its_kueue_goes(fleet, cluster):
    await cluster.apply(WEBHOOKS, flavor("spot", **SPOT), priority_class("high", 10))
    team = await Tenant(cluster, "own").set_up(**QUOTA)
    pods = Pods(cluster, team.name)
    await team.apply(job("a-waits", cpu=2, suspend=True), job("paused", suspend=True))
    await leave_workload(team, "old-paused", ["job/paused"], active=False)
    before = await leave_running_jobs(team)
    flags = ("--local-jobs", "--webhook-port", free_port(), "--namespaces=own")
    add_kubernetes_agent(fleet, "worker", cluster, *flags)
    await fleet.until_ready("worker")

    await cluster.kubectl("delete", "mutatingwebhookconfiguration", "kueue")
    await team.kubectl("wait", "--for=delete", "workload/old-runs", "workload/g", "--timeout=60s")
    assert "has 0 free of its 4" in await team.event("a-waits", "Pending")
    await until_webhook(fleet, "cluster/worker")
    await pods.exit("g-1", 1)
    await team.apply(member("g", "g-3", 3))
    assert (await pods.until("g-3"))["spec"]["nodeSelector"] == SPOT["nodeLabels"]
    assert before.items() <= (await released(pods)).items()
    await team.kubectl("delete", "job/runs")
    await cluster.pods("a-waits", 1, team.name)
    assert "deactivated" in await team.event("paused", "NotQueued")
    assert (await team.job("paused"))["spec"]["suspend"]
