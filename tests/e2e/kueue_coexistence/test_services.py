"""Services and pod groups that run in the cluster where their owners created them."""

import asyncio

import pytest

from roadstead.api.resources import BY_KIND
from roadstead.kube.api import path_of
from tests.support import kinds, operators
from tests.support.hubs import Tenant, hub_flags, owned, running_fleet, unlabelled, until_webhook
from tests.support.manifests import configuration, holds, job, local_queue, multikueue, priority_class
from tests.support.pods import GROUP, Pods, is_released, member, until_usage
from tests.support.processes import until
from tests.support.two_clusters import add_kubernetes_agent

pytestmark = pytest.mark.hub

PREEMPTS = {"groups": [{"default-flavor": {"cpu": 4}}], "preemption": {"withinClusterQueue": "LowerPriority"}}
LWS = "leaderworkerset.sigs.k8s.io/"


@pytest.fixture(scope="module")
def manager(tmp_path_factory, cluster):

    async def prepare(fleet):
        await cluster.apply(priority_class("high", 10))
        await operators.install(cluster, "LeaderWorkerSet", "MXJob")
        await until_webhook(fleet)

    with running_fleet(tmp_path_factory.mktemp("manager"), *hub_flags(cluster)) as fleet:
        add_kubernetes_agent(fleet, "here", cluster, "--on-hub")
        asyncio.run(prepare(fleet))
        yield fleet


async def labelling(team, target):
    """Its error, if any."""
    patch = {"metadata": {"labels": {kinds.QUEUE: "main"}}}
    return (await team.patch(target, patch, "--dry-run=server")).stderr


async def test_a_deployments_pods_are_queued_one_by_one_and_preempted_alone(cluster, manager):
    team = await Tenant(cluster, "web").set_up(**PREEMPTS)
    pods = Pods(cluster, team.name)
    await team.apply(kinds.deployment("web", 6))
    for pod in await pods.until_counted(4, 2):
        await cluster.make_ready(pod)
    await until_usage(team, 4)

    await team.kubectl("scale", "deployment/web", "--replicas=2")
    kept = await pods.until_counted(2, 0)
    await until_usage(team, 2)

    await team.apply(job("urgent", cpu=3, priority="high"))
    await cluster.pods("urgent", 1, team.name)
    spared = [pod for pod in await pods.until_counted(2, 1) if pod["metadata"]["name"].startswith("web")]
    assert spared[0]["metadata"]["uid"] in [pod["metadata"]["uid"] for pod in kept]
    await cluster.end_pods("urgent", 1, namespace=team.name)
    await pods.until_counted(3, 0)
    await until_usage(team, 2)


async def test_a_stateful_set_is_queued_whole_rolls_on_its_quota_and_scales_by_way_of_zero(cluster, manager):
    team = await Tenant(cluster, "db").set_up(**PREEMPTS)
    pods = Pods(cluster, team.name)
    await team.apply(job("train", cpu=2))
    await cluster.pods("train", 1, team.name)
    await team.apply(kinds.stateful_set("db", 3, priority="high"))
    await pods.run("db-0")
    await until_usage(team, 3)
    assert (await team.job("train"))["spec"]["suspend"]
    await pods.run("db-1")
    await pods.run("db-2")

    await team.kubectl("set", "image", "statefulset/db", "main=example.invalid/next")
    await manager.restart("here")
    for name in ("db-2", "db-1", "db-0"):
        await pods.until(name, lambda pod: pod["spec"]["containers"][0]["image"].endswith("next"))
        await pods.run(name)
    assert (await pods.get("db-0"))["metadata"]["labels"]["roadstead.dev/attempt"] == "1"
    assert "scale it to 0 first" in (await team.patch("statefulset/db", {"spec": {"replicas": 4}})).stderr
    larger = kinds.stateful_set(
        "db", 3, kinds.template(restartPolicy="Always", containers=[kinds.container(cpu=2)]), priority="high"
    )
    assert "cannot be made larger" in await team.refusal(larger)

    (name,) = [
        each["metadata"]["name"] for each in await team.workloads() if "-db-" in each["metadata"]["name"]
    ]
    await team.patch(f"workload/{name}", {"spec": {"active": False}})
    await cluster.pods("train", 1, team.name)
    await pods.until("db-0", lambda pod: not is_released(pod))
    await team.until_said("it is deactivated", "describe", "workload", name)
    await team.kubectl("scale", "statefulset/db", "--replicas=0")
    await team.kubectl("wait", "--for=delete", f"workload/{name}")
    await team.kubectl("scale", "statefulset/db", "--replicas=2")
    await pods.run("db-0")
    await until_usage(team, 4)


@pytest.mark.parametrize("policy", ["LeaderCreated", "LeaderReady"])
async def test_each_group_of_a_leader_worker_set_is_queued_whole(cluster, manager, policy):
    team = await Tenant(cluster, policy.lower()).set_up(groups=[{"default-flavor": {"cpu": 8}}])
    pods, large = (
        Pods(cluster, team.name),
        kinds.template(restartPolicy="Always", containers=[kinds.container(cpu=2)]),
    )
    await team.apply(
        kinds.leader_worker_set("llm", 2, group={"workerTemplate": large}, spec={"startupPolicy": policy})
    )
    stored = await cluster.get(
        f"/apis/{BY_KIND['LeaderWorkerSet'].api_version}/namespaces/{team.name}/leaderworkersets/llm"
    )

    def made_by_its_controller(name, replicas, role, labels, annotations, start=0):
        template = stored["spec"]["leaderWorkerTemplate"][f"{role}Template"]
        labels = {f"{LWS}name": "llm", "role": name} | labels
        metadata = {"labels": template["metadata"]["labels"] | labels}
        metadata["annotations"] = template["metadata"]["annotations"] | annotations
        spec = {
            "selector": {"matchLabels": labels},
            "podManagementPolicy": "Parallel",
            "ordinals": {"start": start},
        }
        return unlabelled(kinds.stateful_set(name, replicas, template | {"metadata": metadata}, spec))

    def workers(index):
        leader = f"llm-{index}"
        return made_by_its_controller(
            leader, 2, "worker", {f"{LWS}group-index": str(index)}, {f"{LWS}leader-name": leader}, 1
        )

    await team.apply(owned(made_by_its_controller("llm", 2, "leader", {}, {}), stored))
    if policy == "LeaderReady":
        (leader,) = await pods.until_counted(1, 1)
        await until_usage(team, 5)
        await team.apply(workers(leader["metadata"]["name"][-1]))
    else:
        await pods.until_counted(0, 2)
        await team.apply(workers(0), workers(1))
    released = await pods.until_counted(3, 1 if policy == "LeaderReady" else 3)
    assert len({pod["metadata"]["annotations"][GROUP] for pod in released}) == 1
    await until_usage(team, 5)


async def test_a_group_that_is_preempted_waits_without_quota_for_the_pod_that_it_lost(cluster, manager):
    await cluster.apply(*multikueue("here", "spare"))
    team = await Tenant(cluster, "lost").set_up(**PREEMPTS, checks=["multikueue"])
    pods = Pods(cluster, team.name)
    await team.apply(*kinds.pod_group("g"))
    await pods.run("g-0", "g-1")
    await pods.exit("g-0", 0)
    await until_usage(team, 1)
    await team.apply(job("urgent", cpu=4, priority="high"))
    await cluster.end_pods("urgent", 1, namespace=team.name)
    await team.until_said("holds no quota while it waits for 1 of its pods", "describe", "workloads")
    await until_usage(team, 0)

    await team.apply(member("g", "g-2"))
    await pods.run("g-2")
    await until_usage(team, 1)
    await pods.exit("g-2", 0)
    assert holds(await team.workload("g", lambda status: holds({"status": status}, "Finished")), "Finished")
    assert [name for name in await pods.all() if name.startswith("g-")] == ["g-0", "g-2"]


async def test_whatever_has_the_label_is_queued_or_refused_with_the_reason(cluster, manager):
    team = await Tenant(cluster, "labelled").set_up()
    template = {"jobTemplate": {"spec": job("")["spec"]}, "schedule": "0 0 1 1 *"}
    nightly = kinds.manifest("CronJob", "nightly", template, version="batch/v1")
    assert "put it in spec.jobTemplate.metadata.labels" in await team.refusal(nightly)
    daemons = kinds.deployment("daemons", kind="DaemonSet")
    del daemons["spec"]["replicas"]
    assert "put it in spec.template.metadata.labels" in await team.refusal(daemons)
    await team.apply(unlabelled(kinds.manifest("CronJob", "later", template, version="batch/v1")))
    assert "would run outside the quota" in await labelling(team, "cronjob/later")
    owner = await team.get("cronjob/later")
    assert "would run outside the quota" in await team.refusal(owned(daemons, owner))
    unknown = kinds.manifest(
        "MXJob", "mx", {"worker": {"template": kinds.template()}}, version="kubeflow.org/v1"
    )
    assert "describe the kind in a JobKind" in await team.refusal(unknown)
    nosy = kinds.deployment("nosy", pods=kinds.template(restartPolicy="Always", hostPID=True))
    assert "spec.template.spec.hostPID" in await team.refusal(nosy)

    template["jobTemplate"]["metadata"] = {"labels": nightly["metadata"]["labels"]}
    await team.apply(
        nightly,
        kinds.manifest("Service", "plain", {"clusterIP": "None"}, version="v1"),
        kinds.deployment("web", 0),
    )
    assert (
        "cannot be removed"
        in (await team.patch("deployment/web", {"metadata": {"labels": {kinds.QUEUE: None}}})).stderr
    )


async def test_a_default_queue_catches_unlabelled_jobs_and_those_pods_that_are_asked_for(cluster, manager):
    team, other = (
        await Tenant(cluster, "default-queue").set_up(),
        await Tenant(cluster, "no-default").set_up(),
    )

    async def caught(tenant):
        kinds_caught = []
        for each in (job("j"), kinds.pod("p"), kinds.deployment("d"), kinds.stateful_set("s")):
            each["metadata"]["namespace"] = tenant.name
            resource = BY_KIND[each["kind"]]
            root = "apis" if resource.group else "api"
            path = f"/{root}/{resource.api_version}/namespaces/{tenant.name}/{resource.plural}?dryRun=All"
            status, made = await cluster.request("POST", path, unlabelled(each))
            if status != 201 or made["metadata"].get("labels", {}).get(kinds.QUEUE) == "default":
                kinds_caught.append(each["kind"])
        return kinds_caught

    async def until_caught(tenant, *expected):
        async def is_so():
            return await caught(tenant) == list(expected)

        await until(is_so)

    try:
        await team.apply(local_queue("default", team.name))
        await until_caught(team, "Job")
        named = {"frameworks": ["batch/job", "pod", "deployment"]}
        await manager.apply(configuration(integrations=named))
        await until_caught(team, "Job", "Pod", "Deployment")
        assert "integrations.frameworks lacks statefulset" in await team.refusal(kinds.stateful_set("off"))
        await team.apply(unlabelled(kinds.stateful_set("off", 0)))
        assert "integrations.frameworks lacks statefulset" in await labelling(team, "statefulset/off")
        assert await caught(other) == []
        await manager.apply(configuration(integrations=named, manageJobsWithoutQueueName=True))
        await until_caught(other, "Job", "Pod", "Deployment")
    finally:
        await manager.apply(configuration())
    await until_caught(other)


async def test_a_ray_service_that_is_switched_off_has_its_cluster_queued(cluster, manager):
    team = await Tenant(cluster, "ray-service").set_up()
    path, service = path_of(BY_KIND["RayService"], team.name), kinds.ray_service("serve", namespace=team.name)

    async def is_left_alone():
        status, made = await cluster.request("POST", f"{path}?dryRun=All", service)
        return status == 201 and not made["spec"].get("suspend")

    try:
        await manager.apply(configuration(integrations={"frameworks": ["ray.io/raycluster"]}))
        await until(is_left_alone)
        await team.apply(service)
        await team.apply(owned(kinds.ray_cluster("serve-a"), await team.get("rayservice/serve")))
        await until_usage(team, 2)
        assert [each["metadata"]["ownerReferences"][0]["kind"] for each in await team.workloads()] == [
            "RayCluster"
        ]
    finally:
        await manager.apply(configuration())
