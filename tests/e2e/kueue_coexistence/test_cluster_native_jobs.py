"""Jobs that run where their owners created them: on a hub that is its own worker, and under --local-jobs."""

import asyncio
import json
import random

import pytest

from roadstead.api.resources import BY_KIND, PODS
from roadstead.kube.api import path_of
from tests.support import kinds, operators
from tests.support.control_plane import running_planes
from tests.support.hubs import (
    Tenant,
    hub_flags,
    owned,
    prepare_hub,
    running_fleet,
    unlabelled,
    until_webhook,
)
from tests.support.manifests import cluster_queue, flavor, job, local_queue, priority_class
from tests.support.odd_objects import DEEP, encoded, odd_object
from tests.support.operators import Operator
from tests.support.pods import Pods, is_released
from tests.support.ports import free_port
from tests.support.processes import until
from tests.support.two_clusters import add_kubernetes_agent

pytestmark = pytest.mark.hub

SPARK_LABEL = "sparkoperator.k8s.io/app-name"
RUN = ("roadstead.dev/cluster", "roadstead.dev/workload-uid", "roadstead.dev/attempt")


class Site:
    def __init__(self, plane, fleet, is_hub):
        self.plane, self.fleet, self.is_hub = plane, fleet, is_hub
        self.server, self.webhook = ("intake", "hub") if is_hub else ("here", "cluster/here")

    async def team(self, name, cpu=4, **queue):
        """Its namespace is managed, and ann may edit what Kubernetes' role `edit` lets her."""
        team = await Tenant(self.plane, name).set_up(
            labels={"roadstead.dev/managed": "true"},
            groups=[{"default-flavor": {"cpu": cpu, "memory": "8Gi"}}],
            **queue,
        )
        await team.grant("ann", "jobs", "pods", "pods/resize", "jobsets", "sparkapplications", "cronjobs")
        return team


@pytest.fixture(scope="module", params=["hub", "local-jobs"])
def site(request, tmp_path_factory):
    with running_planes(tmp_path_factory.mktemp("cluster"), ["only"], None) as planes:
        plane, is_hub = planes["only"], request.param == "hub"

        async def prepare():
            await prepare_hub(plane)
            await operators.install(plane, "SparkApplication", "JobSet")
            await plane.deploy("local-jobs.yaml", "agent")
            await plane.apply(priority_class("high", 10))

        asyncio.run(prepare())
        with running_fleet(tmp_path_factory.mktemp("fleet"), *(hub_flags(plane) if is_hub else ())) as fleet:
            flags = ("--on-hub",) if is_hub else ("--local-jobs", "--webhook-port", free_port())
            add_kubernetes_agent(fleet, "here", plane, *flags)
            site = Site(plane, fleet, is_hub)
            asyncio.run(until_webhook(fleet, site.webhook))
            yield site


async def try_as(team, user, *words):
    return (await team.plane.try_kubectl("-n", team.name, f"--as={user}", *words)).stderr


def in_run(manifest, parent, **labels):
    manifest["metadata"]["labels"] |= {key: parent["metadata"]["labels"][key] for key in RUN} | labels
    return manifest


async def test_a_services_pods_lose_its_gate_and_it_survives_a_scale_that_is_not_reviewed(site):
    team, gate = await site.team("gated"), "kueue.x-k8s.io/admission-gated-by"
    pods, gated = Pods(site.plane, team.name), {"annotations": {gate: "example.com/sizer"}}
    await team.apply(kinds.deployment("web", 1, **gated), kinds.stateful_set("db", **gated))
    await pods.until_counted(0, 2)
    await team.kubectl("annotate", "deployment/web", "statefulset/db", f"{gate}-")
    await pods.until_counted(2, 0)
    await pods.run("db-0")
    (first,) = await pods.run("db-1")

    await team.kubectl("scale", "statefulset/db", "--replicas=3")
    assert "queued with 2 pods" in await team.event("db-2", "NotQueued")
    await team.kubectl("scale", "statefulset/db", "--replicas=2")
    await pods.until_gone("db-2")
    await team.kubectl("scale", "statefulset/db", "--replicas=1")
    await pods.until_gone("db-1")
    await team.kubectl("scale", "statefulset/db", "--replicas=3")
    assert await pods.run("db-1") != [first]
    assert not is_released(await pods.until("db-2", bool))
    await team.kubectl("delete", "deployment/web", "statefulset/db")


async def test_report_36_whatever_owner_a_user_names_the_job_is_queued(site):
    team, plane = await site.team("launches"), site.plane
    await team.apply(job("launcher"))
    (pod,) = await plane.pods("launcher", 1, team.name)
    pod, launcher = pod | {"apiVersion": "v1", "kind": "Pod"}, await team.job("launcher")
    first = owned(job("first", cpu=3), pod, controller=False)
    assert not (await team.create_as("ann", first)).stderr
    await plane.pods("first", 1, team.name)

    selected = {"batch.kubernetes.io/controller-uid": "elsewhere"}
    others = [
        owned(job("of-pod"), pod),
        in_run(owned(job("of-job"), launcher), launcher),
        in_run(owned(kinds.pod("pod-of-job"), launcher), launcher, **selected),
        owned(kinds.pod("pod-of-pod"), pod),
    ]
    assert not (await team.create_as("ann", *others)).stderr
    for each in others:
        assert "has 0 free of its 4" in await until_told(team, each["metadata"]["name"], "has 0 free")
    twin = owned(unlabelled(kinds.pod("twin")), launcher)
    twin["metadata"]["labels"] = pod["metadata"]["labels"]
    for sly in (twin, unlabelled(kinds.pod("bare")), owned(unlabelled(job("sly")), launcher)):
        assert "is required" in (await team.create_as("ann", sly)).stderr

    # Neither a new owner nor the loss of the webhook's verdict makes a job into a child.
    note = "webhook.roadstead.dev/own-workload"
    await try_as(team, "ann", "annotate", "pod/pod-of-pod", f"{note}-")
    assert note in (await plane.get(path_of(PODS, team.name, "pod-of-pod")))["metadata"]["annotations"]
    assert "its controller" in await try_as(
        team, "ann", "label", f"pod/{pod['metadata']['name']}", "batch.kubernetes.io/controller-uid-"
    )
    await team.kubectl("delete", "job/first")
    await plane.pods("of-pod", 1, team.name)
    await plane.pods("of-job", 1, team.name)


async def until_told(team, name, text):
    async def event_message():
        events = (await team.plane.get(f"/api/v1/namespaces/{team.name}/events"))["items"]
        said = (each["message"] for each in events if each["involvedObject"]["name"] == name)
        return next((message for message in said if text in message), None)

    return await until(event_message)


async def test_the_children_that_its_controller_makes_run_on_a_jobs_quota_and_only_it_changes_them(site):
    team, plane = await site.team("sets", cpu=3), site.plane
    await team.grant("operator", "jobs", "jobsets/status")
    await team.apply(kinds.jobset("runs"))
    operator = Operator(plane, "JobSet", team.name)
    runs = await operator.awaits("runs", suspended=False)
    await team.apply(kinds.jobset("waits"), job("plain"))
    waits = await operator.get("waits")

    made = [owned(unlabelled(job("child")), runs), owned(job("labelled"), runs)]
    made.append(owned(unlabelled(job("early", suspend=True)), waits))
    assert not (await team.create_as("operator", *made)).stderr
    assert "waits in its queue" in (await team.create_as("operator", owned(job("eager"), waits))).stderr
    assert "is required" in (await team.create_as("ann", owned(unlabelled(job("sly")), runs))).stderr
    for name in ("child", "labelled"):
        await plane.pods(name, 1, team.name)

    keeper = owned(job("any"), await team.job("plain"), controller=False)
    two_owners = made[0]["metadata"]["ownerReferences"] + keeper["metadata"]["ownerReferences"]
    for name, patch, said in (
        ("child", '{"spec": {"parallelism": 9}}', "only its controller"),
        ("labelled", '{"spec": {"parallelism": 9}}', "only its controller"),
        ("child", '{"metadata": {"ownerReferences": null}}', "only its controller"),
        ("child", json.dumps({"metadata": {"ownerReferences": two_owners}}), "only its controller"),
        ("early", '{"spec": {"suspend": false}}', "waits in its queue"),
    ):
        assert said in await try_as(team, "ann", "patch", f"job/{name}", "--type=merge", "-p", patch)
    for target in ("job/child", "jobset/runs", "jobset/waits"):
        assert "outside its queue" in await try_as(team, "ann", "delete", target, "--cascade=orphan")
    assert not await try_as(team, "operator", "patch", "job/child", "-p", '{"spec": {"suspend": true}}')

    adopted = {"metadata": {"ownerReferences": made[0]["metadata"]["ownerReferences"]}}
    assert not (await team.patch("job/plain", adopted)).stderr
    assert "when it is admitted" in (await team.patch("job/plain", {"spec": {"suspend": False}})).stderr
    await team.kubectl("delete", "jobset/waits")
    await operator.succeed("runs")
    await plane.pods("plain", 1, team.name)
    assert not await team.events("labelled")


async def test_a_driver_makes_the_executors_that_are_charged_and_no_more(site):
    team, plane = await site.team("sparks", cpu=3), site.plane
    account = f"system:serviceaccount:{team.name}:spark"
    await team.grant(account, "pods")
    await team.grant("operator", "pods", "sparkapplications/status")
    await team.apply(kinds.spark("app"))
    app = await Operator(plane, "SparkApplication", team.name).awaits("app", suspended=False)

    def driver(name):
        return in_run(
            unlabelled(kinds.pod(name, {"serviceAccountName": "spark"})), app, **{SPARK_LABEL: "app"}
        )

    assert "is required" in (await team.create_as("ann", driver("sly"))).stderr
    assert not (await team.create_as("operator", driver("driver"))).stderr
    made = await plane.get(path_of(PODS, team.name, "driver"))

    def executor(name, cpu=1):
        return owned(unlabelled(kinds.pod(name, {"containers": [kinds.container(cpu=cpu)]})), made)

    assert "is required" in (await team.create_as("ann", executor("sly"))).stderr
    assert "requests 2 cpu, and may have 1" in (await team.create_as(account, executor("big", 2))).stderr
    answers = await asyncio.gather(*(team.create_as(account, executor(f"e{n}")) for n in range(4)))
    assert sorted("is charged for 2 such pods" in each.stderr for each in answers) == [
        False,
        False,
        True,
        True,
    ]
    pods = await plane.pods("roadstead.dev/attempt=1", 3, team.name)
    assert not [pod for pod in pods if "schedulingGates" in pod["spec"]]

    name = pods[1]["metadata"]["name"]
    resize = '{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "9"}}}]}}'
    for words in (("patch", "--subresource=resize", "-p", resize), ("label", "roadstead.dev/attempt-")):
        assert "only its controller" in await try_as(team, "ann", words[0], f"pod/{name}", *words[1:])
    await plane.remove_pods(pods[1:2])
    assert not (await team.create_as(account, executor("replacement"))).stderr


async def test_a_dispatched_copy_has_children_too(site):
    team = await site.team("copies", cpu=3)
    if not site.is_hub:
        await site.fleet.apply(flavor(), cluster_queue(team.name), local_queue("main", team.name, team.name))
    await site.fleet.apply(kinds.jobset("sent", namespace=team.name))
    sent = await Operator(site.plane, "JobSet", team.name).awaits("sent", suspended=False)
    await team.grant("operator", "jobs", "jobsets/status")
    child = owned(job("child"), sent)
    child["spec"]["template"]["metadata"] = {"labels": {kinds.QUEUE: "main"}}
    assert not (await team.create_as("operator", child)).stderr
    (pod,) = await site.plane.pods("child", 1, team.name)
    assert "schedulingGates" not in pod["spec"]


async def test_reports_39_and_41_a_job_outlives_a_sync_and_resumes_with_the_pods_that_are_left(site):
    team, plane = await site.team("resumes", preemption={"withinClusterQueue": "LowerPriority"}), site.plane
    manifest = job("nearly", parallelism=4, completions=4, suspend=True)
    await team.apply(manifest)
    *done, last = await plane.pods("nearly", 4, team.name)
    generation = (await team.job("nearly"))["metadata"]["generation"]
    await team.apply(manifest)
    assert (await team.job("nearly"))["metadata"]["generation"] == generation

    for pod in done:
        await plane.patch_pod(pod, {"status": {"phase": "Succeeded"}}, "/status")
    await team.kubectl("wait", "--for=jsonpath={.status.succeeded}=3", "job/nearly")
    await team.apply(job("three", cpu=3, priority="high"))
    await plane.pods("three", 1, team.name)
    if site.is_hub:
        target = f"workload/{(await team.workload('nearly'))['metadata']['name']}"
        await team.patch(target, {"spec": {"active": False}})
        await team.until_said("it is deactivated", "describe", target)
        await team.patch(target, {"spec": {"active": True}})
    else:
        await team.apply(job("one", priority="high"))
        await plane.end_pods("one", 1, namespace=team.name)

    async def resumed():
        pods = await plane.pods("nearly", None, team.name)
        return [pod for pod in pods if pod["status"]["phase"] == "Pending" and pod != last]

    await team.kubectl("wait", "--for=jsonpath={.metadata.labels.roadstead\\.dev/attempt}=2", "job/nearly")
    (pod,) = await until(resumed)
    await plane.patch_pod(pod, {"status": {"phase": "Succeeded"}}, "/status")
    await team.kubectl("wait", "--for=condition=complete", "job/nearly")


async def test_a_job_is_told_nothing_of_another_tenants(site):
    theirs = await site.team("secretive", cohortName="shared", cpu=1)
    ours = await site.team("borrows", cohortName="shared", cpu=0)
    await theirs.patch("cq/secretive", {"spec": {"preemption": {"reclaimWithinCohort": "Any"}}})
    await ours.apply(job("borrower"))
    await site.plane.pods("borrower", 1, ours.name)
    await theirs.apply(job("unspeakable"))
    assert "a job of another namespace" in await until_told(ours, "borrower", "Preempted by")
    shown = await ours.kubectl("get", "events,workloads,jobs,localqueues", "-o", "yaml")
    uids = [each["metadata"]["labels"]["roadstead.dev/workload-uid"] for each in await theirs.workloads()]
    for secret in ("unspeakable", "secretive/", (await theirs.job("unspeakable"))["metadata"]["uid"], *uids):
        assert secret not in shown


async def put_odd_objects(site, team, seed, count):
    """Returns how many the API server stored."""
    chance, owners, stored = random.Random(seed), [], 0
    async with site.plane.session() as session:
        for number in range(count):
            item, status = odd_object(chance, f"odd-{seed}-{number}", team.name, owners)
            resource = PODS if item["kind"] == "Pod" else BY_KIND[item["kind"]]
            path = path_of(resource, item["metadata"].get("namespace", ""))
            async with session.post(path, data=encoded(item)) as response:
                text = await response.text()
            assert "failed calling webhook" not in text, text[:1000]
            if response.status != 201:
                continue
            stored, name = stored + 1, item["metadata"]["name"]
            if item["kind"] in ("Job", "JobSet"):
                uid = text.partition('"uid":"')[2][:36]
                owners.append({key: item[key] for key in ("apiVersion", "kind")} | {"name": name, "uid": uid})
            patch = encoded([{"op": "add", "path": "/status", "value": status}])
            headers = {"Content-Type": "application/json-patch+json"}
            (await session.patch(f"{path}/{name}/status", data=patch, headers=headers)).release()
    return stored


async def test_no_object_stops_a_service_and_the_next_ordinary_job_runs(site):
    team, plane, fleet = await site.team("odd", cpu=1), site.plane, site.fleet
    await team.apply(job("steady"))
    pods = await plane.pods("steady", 1, team.name)
    assert await put_odd_objects(site, team, 1, 40) > 5

    fleet.processes[site.server].kill()
    await team.grant("controller", "pods", "jobs/status")  # It needs no webhook to replace a pod.
    again = owned(kinds.pod("again"), await team.job("steady"))
    again["metadata"]["labels"] = pods[0]["metadata"]["labels"]
    assert not (await team.create_as("controller", again)).stderr
    for kind in ("mutating", "validating"):
        name = "roadstead-hub" if site.is_hub else "roadstead-agent"
        path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{name}"
        await plane.patch(path, {"webhooks": None})

    async def is_off():
        return not (await team.create_as("ann", unlabelled(job("unseen", suspend=True)))).returncode

    await until(is_off)
    await team.apply(kinds.deployment("missed", 0))
    assert await put_odd_objects(site, team, 2, 80) > 40
    async with plane.session() as session:
        for name, spec in (("deep", {"more": DEEP}), ("text", "two")):
            item = kinds.jobset(name, namespace=team.name) | {"spec": spec}
            path = path_of(BY_KIND["JobSet"], team.name)
            assert (await session.post(path, data=encoded(item))).status == 201
    fleet.processes[site.server].start()
    await until_webhook(fleet, site.webhook)

    assert "is required" in (await team.patch("job/unseen", {"spec": {"suspend": False}})).stderr
    assert "use no quota" in await team.event("missed", "NotQueued")
    assert "levels deep" in await team.event("deep", "NotQueued")
    assert "spec: expected" in await team.event("text", "NotQueued")
    ordinary = await site.team("ordinary")
    await ordinary.apply(local_queue("default", ordinary.name), job("next"), kinds.jobset("next-set"))
    await Operator(plane, "JobSet", ordinary.name).awaits("next-set", suspended=False)
    await plane.end_pods("next", 1, namespace=ordinary.name)
    await ordinary.kubectl("wait", "--for=condition=complete", "job/next")
    assert all(process.alive for process in fleet.processes.values())
