"""`--admission kueue`. The tests play Kueue: they write what it writes, and compare what it compares."""

from collections import Counter

import pytest

from tests.support import kinds, operators
from tests.support.hubs import Tenant
from tests.support.manifests import condition, flavor, job, kueue, local_queue, priority_class, queues
from tests.support.pods import Pods
from tests.support.processes import until
from tests.support.tenants import tenant, tenant_job
from tests.support.two_clusters import add_kubernetes_agent
from tests.support.webhooks import mutating_pods

pytestmark = pytest.mark.hub

MANAGED = "kueue.x-k8s.io/managed"


async def start(fleet, cluster, name):
    team = await Tenant(cluster, name).set_up()
    add_kubernetes_agent(fleet, name, cluster, "--admission", "kueue")
    await fleet.ready(*queues(cpu=100), local_queue(namespace=name), priority_class("high", 10))
    await fleet.apply(flavor(nodeLabels={"pool": "own"}))
    return team


async def workload_of(team, attempt=1):
    async def found():
        wanted = (each for each in await team.workloads() if each["metadata"]["name"].endswith(f"-{attempt}"))
        return next(wanted, None)

    return await until(found)


async def say(team, workload, **conditions):
    written = [
        {"type": kind, "status": str(holds), "reason": reason, "message": f"as Kueue says: {reason}"}
        for kind, (holds, reason) in conditions.items()
    ]
    done = await team.patch(
        f"workload/{workload['metadata']['name']}",
        {"status": {"conditions": written}},
        "--subresource=status",
    )
    assert not done.returncode, done.stderr


async def admit(team, workload, name):
    await say(team, workload, QuotaReserved=(True, "QuotaReserved"), Admitted=(True, "Admitted"))
    created = await until(lambda: team.job(name))
    (pod_set,) = workload["spec"]["podSets"]
    assert (
        created["metadata"]["labels"]["kueue.x-k8s.io/prebuilt-workload-name"] == workload["metadata"]["name"]
    )
    assert (pod_set["count"], pod_set["template"]["spec"]) == (
        created["spec"]["parallelism"],
        created["spec"]["template"]["spec"],
    )
    await team.kubectl(
        "wait", r"--for=jsonpath={.metadata.annotations.roadstead\.dev/phase}=started", f"job/{name}"
    )
    assert (await team.job(name))["spec"]["suspend"]
    await team.patch(f"job/{name}", {"spec": {"suspend": False}})


async def no_workloads(team):
    return not await team.workloads()


async def test_a_job_is_claimed_once_kueue_admits_it_and_goes_back_when_kueue_evicts_it(fleet, cluster):
    team = await start(fleet, cluster, "wins")
    await fleet.apply(job("j", parallelism=2, namespace=team.name), kinds.spark("app", namespace=team.name))
    workload = await workload_of(team)
    assert workload["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] == {"pool": "own"}
    await say(team, workload, QuotaReserved=(False, "Pending"))
    await fleet.until_described("job/j -n wins", "as Kueue says: Pending")
    await fleet.until_described("sparkapp/app -n wins", "does not serve the kind SparkApplication")
    await fleet.cli("prioritize", "job/j", "-n", "wins", "--class", "high")
    await team.kubectl(
        "wait", "--for=jsonpath={.spec.priority}=10", f"workload/{workload['metadata']['name']}"
    )
    assert not await team.job("j") and "clusterName" not in (await fleet.workload("j", "wins"))["status"]

    await admit(team, workload, "j")
    await cluster.pods("j", 2, team.name)
    await fleet.restart("wins")
    await say(team, workload, Admitted=(True, "Admitted"), Evicted=(True, "Preempted"))
    await admit(team, await workload_of(team, attempt=2), "j")
    assert "as Kueue says: Preempted" in (await fleet.why("j", "wins"))["attempts"][0]["message"]

    await cluster.end_pods("j", 2, namespace=team.name)
    assert condition(await fleet.wait("j", namespace="wins"), "Finished")["reason"] == "Succeeded"
    await until(lambda: no_workloads(team))


async def test_the_workload_of_a_job_that_another_cluster_wins_is_deleted(fleet, cluster):
    team = await start(fleet, cluster, "loses")
    await fleet.apply(job("j", namespace=team.name))
    await workload_of(team)
    fleet.add_agent("other", executor="simulated")
    assert (await fleet.wait("j", namespace="loses"))["status"]["clusterName"] == "other"
    await until(lambda: no_workloads(team))
    assert not await team.job("j")


async def test_a_workload_that_is_evicted_before_it_has_a_job_is_made_anew(fleet, cluster):
    team = await start(fleet, cluster, "retried")
    await fleet.apply(job("j", namespace=team.name))
    await say(
        team, await workload_of(team), QuotaReserved=(True, "QuotaReserved"), Evicted=(True, "AdmissionCheck")
    )
    await until(lambda: no_workloads(team))
    await admit(team, await workload_of(team), "j")


async def test_a_job_that_the_api_server_finds_invalid_fails_without_asking_kueue(fleet, cluster):
    team = await start(fleet, cluster, "invalid")
    await fleet.apply(
        job("j", namespace=team.name, container={"volumeMounts": [{"name": "no", "mountPath": "/x"}]})
    )
    assert "volumeMounts" in condition(await fleet.wait("j", namespace="invalid"), "Finished")["message"]


@pytest.mark.ui
async def test_a_tenants_job_is_put_to_kueue_under_the_workers_default_queue(fleet, cluster):
    team = await Tenant(cluster, "usual").set_up()
    await cluster.kubectl("label", "cq/usual", "roadstead.dev/default-queue=true")
    add_kubernetes_agent(fleet, "usual", cluster, "--admission", "kueue")
    await fleet.ready(tenant("vision", cpu=1, namespaces=["usual"]), tenant_job("j", "usual"))
    workload = await workload_of(team)
    await admit(team, workload, "j")
    assert workload["spec"]["queueName"] == (await team.job("j"))["metadata"]["labels"][kinds.QUEUE] == "main"
    await cluster.kubectl("label", "cq/usual", "roadstead.dev/default-queue-")


async def test_a_train_job_is_put_to_kueue_with_the_pod_sets_that_kueue_makes_of_it(fleet, cluster):
    await operators.install(cluster, "TrainJob", "ClusterTrainingRuntime")
    await cluster.apply(kinds.runtime())
    team, trainer = await start(fleet, cluster, "trains"), operators.Operator(cluster, "TrainJob", "trains")
    await fleet.apply(kinds.runtime(), kinds.train("t", namespace=team.name))

    probe = await until(lambda: trainer.get("t"))
    assert probe["spec"]["suspend"] and probe["metadata"]["labels"][kinds.QUEUE] != "main"
    container = {"name": "node", "image": "torch", "env": [{"name": "PET_NNODES", "value": "3"}]}
    pod_sets = [{"name": "node", "count": 3, "template": {"spec": {"containers": [container]}}}]
    labels = {"kueue.x-k8s.io/job-uid": probe["metadata"]["uid"]}
    await cluster.apply(kueue("Workload", "made", {"podSets": pod_sets}, namespace=team.name, labels=labels))

    workload = await workload_of(team)
    assert workload["spec"]["podSets"] == pod_sets
    assert await team.workloads() == [workload] and not await trainer.get("t")
    await say(team, workload, QuotaReserved=(True, "QuotaReserved"), Admitted=(True, "Admitted"))
    labels = (await trainer.awaits("t", suspended=True, attempt=1))["metadata"]["labels"]
    assert labels["kueue.x-k8s.io/prebuilt-workload-name"] == workload["metadata"]["name"]
    assert labels[kinds.QUEUE] == "main"


@pytest.fixture
async def queued_pods(cluster, request):
    """A namespace whose pods get the label and the finalizer that Kueue's webhook gives."""
    steps = [
        {"op": "add", "path": f"/metadata/labels/{MANAGED.replace('/', '~1')}", "value": "true"},
        {"op": "add", "path": "/metadata/finalizers", "value": [MANAGED]},
    ]
    async with mutating_pods(cluster, name := request.param, lambda pod: steps):
        yield name


async def ungate(team, name):
    """As Kueue does, once the agent has lifted its own gate."""
    pods, kueues = Pods(team.plane, team.name), [{"name": "kueue.x-k8s.io/admission"}]
    pod = await pods.until(name, lambda pod: pod["spec"]["schedulingGates"] == kueues)
    await team.plane.patch_pod(pod, {"spec": {"schedulingGates": None}})
    return pod["metadata"]


@pytest.mark.parametrize("queued_pods", ["lone"], indirect=True)
async def test_a_pod_runs_as_a_group_of_one_where_kueue_queues_pods(fleet, cluster, queued_pods):
    team = await start(fleet, cluster, queued_pods)
    await fleet.apply(kinds.pod("p", namespace=team.name))
    workload = await workload_of(team)
    await say(team, workload, QuotaReserved=(True, "QuotaReserved"), Admitted=(True, "Admitted"))

    metadata = await ungate(team, "p")
    names = {metadata["labels"][f"kueue.x-k8s.io/{each}-name"] for each in ("pod-group", "prebuilt-workload")}
    assert names == {workload["metadata"]["name"]} and MANAGED not in metadata["finalizers"]
    await Pods(cluster, team.name).exit("p", 0)
    assert condition(await fleet.wait("p", namespace=team.name), "Finished")["reason"] == "Succeeded"
    await until(lambda: no_workloads(team))

    await Tenant(cluster, "unqueued").set_up()
    await fleet.apply(local_queue(namespace="unqueued"), kinds.pod("p", namespace="unqueued"))
    await fleet.until_described("pod/p -n unqueued", "its Kueue queues no pods in namespace unqueued")


@pytest.mark.parametrize("queued_pods", ["grouped"], indirect=True)
async def test_a_pod_group_has_a_role_for_each_pod_set_and_stops_when_kueue_evicts_it(
    fleet, cluster, queued_pods
):
    team, pods = await start(fleet, cluster, queued_pods), Pods(cluster, queued_pods)
    members = kinds.pod_group("g", 3, namespace=team.name)
    members[0]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "500m"}}
    await fleet.apply(*members)
    workload = await workload_of(team)
    await say(team, workload, QuotaReserved=(True, "QuotaReserved"), Admitted=(True, "Admitted"))

    created = [await ungate(team, f"g-{n}") for n in range(3)]
    roles = Counter(each["annotations"]["kueue.x-k8s.io/role-hash"] for each in created)
    assert [(each["name"], each["count"]) for each in workload["spec"]["podSets"]] == sorted(roles.items())
    assert sorted(roles.values()) == [1, 2]

    await say(team, workload, Admitted=(True, "Admitted"), Evicted=(True, "Preempted"))
    await workload_of(team, attempt=2)
    await pods.until_counted(0, 0)
    assert "as Kueue says: Preempted" in (await fleet.why("g", team.name))["attempts"][0]["message"]
