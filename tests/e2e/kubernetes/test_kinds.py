"""Each kind on a real API server. Stand-ins play the operators, and tests play the kubelets."""

import pytest

from roadstead.api.resources import BY_KIND, PODS, RAY_CLUSTERS
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.kube.api import path_of
from roadstead.kube.operator_versions import check_operators
from tests.support import kinds, operators
from tests.support.bad_input import edited
from tests.support.control_plane import crd
from tests.support.manifests import (
    cluster_queue,
    condition,
    example,
    flavor,
    holds,
    job,
    local_queue,
    namespace,
    priority_class,
    queues,
)
from tests.support.operators import Operator
from tests.support.processes import until
from tests.support.two_clusters import add_kubernetes_agent

pytestmark = pytest.mark.kubernetes

SPOT = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
BUILDERS = {
    "SparkApplication": kinds.spark,
    "JobSet": kinds.jobset,
    "PyTorchJob": kinds.pytorch,
    "MPIJob": kinds.mpi,
    "TrainJob": kinds.train,
    "RayJob": kinds.ray,
    "AppWrapper": kinds.appwrapper,
    "MXJob": kinds.mxjob,
}


async def start(fleet, worker, name, *served, cpu=3):
    """The manager's queue `main` has room for one job of three pods, on spot nodes."""
    await operators.install(worker, *served, "ClusterTrainingRuntime")
    await worker.apply(
        flavor(), *queues(cpu=100, groups=[{"default-flavor": {"cpu": 100, "memory": "99Gi"}}])
    )
    await worker.apply(kinds.runtime())
    if "MXJob" in served:
        await worker.kubectl("create", "clusterrole", "mx", "--verb=*", "--resource=mxjobs.kubeflow.org")
        await worker.kubectl("create", "clusterrolebinding", "mx", "--clusterrole=mx", "--user=agent")
    add_kubernetes_agent(fleet, name, worker, "--queues", operators.MXJOB_KIND)
    await fleet.ready(
        *example("kinds/job-kind.yaml"),
        kinds.runtime(),
        flavor("spot", nodeLabels={"pool": "spot"}, tolerations=[SPOT]),
        *queues(
            groups=[{"spot": {"cpu": cpu, "memory": "9Gi"}}],
            preemption={"withinClusterQueue": "LowerPriority"},
        ),
        priority_class("high", 10),
    )


async def hold_back(worker, pods):
    """They stay after they are deleted, as they would on a node that is slow to stop them."""
    for pod in pods:
        await worker.patch_pod(pod, {"metadata": {"finalizers": ["example.com/slow"]}})


async def let_go(worker, pods):
    await worker.remove_pods(pods)
    for pod in pods:
        await worker.patch_pod(pod, {"metadata": {"finalizers": None}})


def owned_by(item):
    return [{key: (item | item["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}]


def is_on_spot(pod):
    return pod["spec"]["nodeSelector"] == {"pool": "spot"} and SPOT in pod["spec"]["tolerations"]


@pytest.mark.parametrize("kind", BUILDERS)
async def test_a_job_is_admitted_runs_is_preempted_runs_again_and_finishes(fleet, worker, kind):
    name, operator = kind.lower(), Operator(worker, kind)
    await start(fleet, worker, name, kind)
    await fleet.apply(BUILDERS[kind](name))

    pods = await operator.run(name)
    assert len(pods) == 3 and all(map(is_on_spot, pods))
    await fleet.wait(name, "PodsReady")
    await hold_back(worker, pods)

    await fleet.apply(job(f"before-{name}", cpu=3, priority="high"))
    await operator.suspend(name)
    await fleet.until_described(f"job/before-{name}", f"it has room once default/{name} has stopped")
    assert await worker.job(f"before-{name}") is None
    await let_go(worker, pods)
    await worker.end_pods(f"before-{name}", 1)

    pods = await operator.run(name, attempt=2)
    await operator.succeed(name)
    assert condition(await fleet.wait(name), "Finished")["reason"] == "Succeeded"
    assert (await fleet.why(name))["attempts"][0]["reason"] == "Preempted"
    assert (await fleet.reserved())["cpu"] == "0"
    assert not await worker.pods(f"roadstead.dev/cluster={name},!job-name")


async def test_a_train_job_gives_back_the_quota_of_its_initializer(fleet, worker):
    (node,) = kinds.runtime()["spec"]["template"]["spec"]["replicatedJobs"]
    runtime = kinds.runtime(
        "staged", kinds.replicated("dataset", labels=kinds.step("dataset-initializer")), node
    )
    await start(fleet, worker, "staged", "TrainJob", cpu=4)
    await worker.apply(runtime)
    await fleet.apply(runtime, kinds.train("staged", "staged"))
    operator = Operator(worker, "TrainJob")
    await operator.awaits("staged", suspended=False)
    await fleet.apply(job("after-staged"))
    assert (await fleet.reserved())["cpu"] == "4"
    statuses = [{"name": "dataset", "succeeded": 1}, {"name": "node", "active": 1, "ready": 1}]
    await operator.write_status("staged", {"jobsStatus": statuses})
    await worker.end_pods("after-staged", 1)


async def test_a_service_is_queued_whole_and_is_stopped_by_scaling_it_down(fleet, worker):
    async def made_ready(name, attempt, count=3):
        pods = await worker.pods(f"app={name},roadstead.dev/attempt={attempt}", count)
        for pod in pods:
            await worker.make_ready(pod)
        await fleet.wait(name, "PodsReady")
        return pods

    await start(fleet, worker, "serving")
    await fleet.apply(kinds.deployment("web", 3))
    pods = await made_ready("web", 1)
    assert all(map(is_on_spot, pods))
    assert (await fleet.get("deploy", "web"))["status"]["readyReplicas"] == 3
    await hold_back(worker, pods)

    await fleet.apply(kinds.stateful_set("db", 3, spec={"podManagementPolicy": "Parallel"}, priority="high"))
    await fleet.until_described("sts/db", "it has room once default/web has stopped")
    await worker.kubectl("wait", "--for=jsonpath={.spec.replicas}=0", "deployment/web")
    assert not await worker.pods("app=db")
    await let_go(worker, pods)
    await made_ready("db", 1)

    await fleet.cli("delete", "sts/db")
    await made_ready("web", 2)
    await worker.kubectl("scale", "deployment/web", "--replicas=4")
    await worker.pods("app=web,roadstead.dev/attempt=3", 3)
    assert "main has 4 pods, and the charge was for 3" in str((await fleet.why("web"))["attempts"][1])
    await fleet.cli("delete", "deployment/web")
    await worker.kubectl("wait", "--for=delete", "deployment/web", "statefulset/db")


async def test_a_ray_service_is_held_by_whichever_suspend_fields_its_crd_has(fleet, worker):
    operator, anything = (
        Operator(worker, "RayService"),
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
    spec = {
        "type": "object",
        "properties": {"rayClusterConfig": anything, "serveConfigV2": {"type": "string"}},
    }
    schema = {"type": "object", "properties": {"spec": spec, "status": anything}}
    await worker.install(crd(BY_KIND["RayService"], schema=schema))
    await start(fleet, worker, "rayservice", cpu=4)
    await fleet.apply(kinds.ray_service("older"))
    assert "suspend" not in (await operator.awaits("older", suspended=False))["spec"]

    await operators.install(worker, "RayService")
    path, trial = (
        path_of(BY_KIND["RayService"], "default"),
        edited(kinds.ray_service("trial"), "spec.suspend", True),
    )

    async def is_upgraded():
        return "suspend" in (await worker.create(f"{path}?dryRun=All", trial))["spec"]

    await until(is_upgraded)
    await fleet.apply(kinds.ray_service("newer"))
    pods = await operator.run("newer")
    assert (await operator.get("newer"))["spec"]["suspend"] is False
    await fleet.cli("delete", "rayservice/newer")
    assert (await operator.awaits("newer", suspended=True))["spec"]["suspend"] is True
    await worker.remove_pods(pods)


@pytest.mark.parametrize("size", [1, 3])
async def test_pods_are_admitted_run_are_preempted_run_again_and_finish(fleet, worker, size):
    name = f"pods{size}"
    await start(fleet, worker, name)
    manifests = kinds.pod_group(name, size) if size > 1 else [kinds.pod(name)]

    async def released(attempt):
        async def all_are():
            pods = await worker.pods(
                f"roadstead.dev/cluster={name},roadstead.dev/members,roadstead.dev/attempt={attempt}"
            )
            return len(pods) == size and not any(pod["spec"].get("schedulingGates") for pod in pods) and pods

        return await until(all_are)

    for manifest in manifests:
        assert not await worker.pods(f"roadstead.dev/cluster={name}")
        await fleet.apply(manifest)
    pods = await released(1)
    assert all(map(is_on_spot, pods))
    for pod in pods:
        await worker.make_ready(pod)
    await fleet.wait(name, "PodsReady")
    await hold_back(worker, pods)

    await fleet.apply(job(f"before-{name}", cpu=3, priority="high"))
    await fleet.until_described(f"job/before-{name}", f"it has room once default/{name} has stopped")
    assert await worker.job(f"before-{name}") is None
    await let_go(worker, pods)
    await worker.end_pods(f"before-{name}", 1)

    for pod in await released(2):
        await worker.patch_pod(pod, {"status": {"phase": "Succeeded"}}, "/status")
    assert condition(await fleet.wait(name), "Finished")["reason"] == "Succeeded"


async def test_report_20_spark_is_charged_what_it_requests_and_a_second_copy_waits(fleet, worker):
    quota = [{"default-flavor": {"cpu": 3, "memory": "4Gi"}}]
    configuration = [
        flavor(),
        namespace("data", team="data-platform"),
        namespace("outsiders"),
        cluster_queue("data", groups=quota, namespaceSelector={"matchLabels": {"team": "data-platform"}}),
        local_queue("data", namespace="data"),
        local_queue("data", namespace="outsiders"),
    ]
    await operators.install(worker, "SparkApplication")
    await worker.apply(*configuration)
    add_kubernetes_agent(fleet, "spark", worker)
    await fleet.ready(*configuration, kinds.spark("outsider", queue="data", namespace="outsiders"))
    await fleet.apply(*(kinds.spark(name, queue="data", namespace="data") for name in ("first", "second")))

    operator = Operator(worker, "SparkApplication", "data")
    await operator.run("first")
    assert await fleet.reserved("data") == {"cpu": "3", "memory": "2688Mi"}
    described = await fleet.until_described("sparkapp/second -n data", "data has 0 free of its 3")
    assert "restart" in described
    assert await operator.get("second") is None

    await operator.succeed("first")
    await operator.run("second")
    await operator.succeed("second")
    await fleet.wait("second", namespace="data")
    await fleet.until_described("sparkapp/outsider -n outsiders", "namespaceSelector")
    assert not holds(await fleet.workload("outsider", "outsiders"), "QuotaReserved")


async def test_an_mpi_job_that_fails_before_its_launcher_has_ended_is_suspended(fleet, worker):
    operator = Operator(worker, "MPIJob")
    await start(fleet, worker, "evicted", "MPIJob")
    await fleet.apply(kinds.mpi("evicted"))
    await operator.run("evicted")
    await operator.write_status("evicted", {"conditions": [{"type": "Failed", "status": "True"}]})

    assert condition(await fleet.wait("evicted"), "Finished")["reason"] == "Failed"
    assert (await operator.get("evicted"))["spec"]["runPolicy"]["suspend"]


async def test_the_submitter_that_outlives_a_ray_job_is_stopped(fleet, worker):
    operator = Operator(worker, "RayJob")
    await start(fleet, worker, "late", "RayJob")
    await fleet.apply(kinds.ray("late"))
    item = await operator.awaits("late", suspended=False)
    submitter = {
        "metadata": {"name": "late", "ownerReferences": owned_by(item)},
        "spec": {"template": item["spec"]["submitterPodTemplate"]},
    }
    submitter["spec"]["template"]["spec"]["containers"][0]["image"] = "example.invalid/app"
    await worker.create("/apis/batch/v1/namespaces/default/jobs", submitter)
    await worker.pods("late", 1)
    await operator.write_status("late", {"jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded"})

    assert condition(await fleet.wait("late", timeout=20), "Finished")["reason"] == "Failed"
    assert (await worker.job("late"))["spec"]["suspend"]


async def test_a_finished_ray_jobs_cluster_is_deleted_and_its_quota_kept_until_the_pods_go(fleet, worker):
    operator, clusters = Operator(worker, "RayJob"), path_of(RAY_CLUSTERS, "default")
    await worker.install(crd(RAY_CLUSTERS))
    await start(fleet, worker, "kept", "RayJob")
    await fleet.apply(kinds.ray("kept", spec={"ttlSecondsAfterFinished": 3600}))
    pods = await operator.run("kept")
    metadata = {"name": "kept-1", "ownerReferences": owned_by(await operator.get("kept"))}
    await worker.create(clusters, {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata})
    status = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "rayClusterName": "kept-1"}
    await operator.write_status("kept", status)

    async def is_deleted():
        return await worker.get(f"{clusters}/kept-1") is None

    await until(is_deleted, timeout=20)
    assert (await fleet.reserved())["cpu"] == "2500m"
    await worker.remove_pods(pods)
    assert condition(await fleet.wait("kept"), "Finished")["reason"] == "Succeeded"
    assert (await fleet.reserved())["cpu"] == "0"

    # Its status is no proof that a cluster is the job's.
    other = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "kept-1"}}
    await worker.create(clusters, other)
    await fleet.apply(kinds.ray("boasts"))
    await operator.awaits("boasts", suspended=False)
    await operator.write_status("boasts", status)
    await fleet.wait("boasts")
    assert not await is_deleted()

    await fleet.apply(kinds.ray("waits", spec={"submissionMode": "InteractiveMode"}))
    await operator.awaits("waits", suspended=False)
    await operator.write_status("waits", {"jobDeploymentStatus": "Waiting"})
    await fleet.wait("waits", "PodsReady")
    await fleet.apply(job("after-waits", cpu=3, priority="high"))
    assert (await operator.awaits("waits", suspended=True))["spec"]["jobId"]


async def test_spark_is_ready_by_its_pods_when_its_status_leaves_executors_out(fleet, worker):
    operator = Operator(worker, "SparkApplication")
    await start(fleet, worker, "churn", "SparkApplication")
    await fleet.apply(kinds.spark("churn"))
    *_, executor = await operator.run("churn")
    await fleet.wait("churn", "PodsReady")
    await worker.remove_pods([executor])
    status = {"applicationState": {"state": "RUNNING"}, "executorState": {"churn-exec-1000": "FAILED"}}
    await operator.write_status("churn", status)

    async def is_unready():
        return not holds(await fleet.workload("churn"), "PodsReady")

    await until(is_unready)
    metadata = {"name": "churn-exec-1002", "labels": executor["metadata"]["labels"]}
    pod = {"metadata": metadata, "spec": executor["spec"]}
    await worker.make_ready(await worker.create(path_of(PODS, "default"), pod))
    await fleet.wait("churn", "PodsReady", timeout=20)


async def test_a_job_whose_operator_does_not_suspend_it_is_deleted(fleet, worker):
    operator = Operator(worker, "JobSet")
    await start(fleet, worker, "deaf", "JobSet")
    await fleet.apply(kinds.jobset("deaf"))
    await operator.run("deaf")
    await fleet.apply(job("after-deaf", cpu=3, priority="high"))

    await worker.pods("after-deaf", 1)
    assert await operator.get("deaf") is None
    assert not await worker.pods("roadstead.dev/cluster=deaf,!job-name,roadstead.dev/attempt=1")


async def test_an_agent_claims_only_the_kinds_that_its_cluster_serves_well(fleet, worker):
    await operators.install(worker, "MPIJob")
    await worker.kubectl("delete", "crd", "mpijobs.kubeflow.org")
    await start(fleet, worker, "lacks")
    await fleet.apply(kinds.mpi("early"))
    await fleet.until_described("mpijob/early", "does not serve the kind MPIJob")
    assert not holds(await fleet.workload("early"), "QuotaReserved")

    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {"type": "object", "properties": {"mpiReplicaSpecs": anything}}
    await worker.install(crd(BY_KIND["MPIJob"], schema={"type": "object", "properties": {"spec": spec}}))
    await fleet.until_described("mpijob/early", "its MPIJob has no spec.runPolicy.suspend")
    assert await Operator(worker, "MPIJob").get("early") is None

    await operators.install(worker, "MPIJob")
    await Operator(worker, "MPIJob").awaits("early", suspended=False)


def schema_with(*fields):
    """Of an object that has only these dotted paths. `*` stands for the items of a list."""
    paths = [each.partition(".") for each in fields if each]
    if paths and paths[0][0] == "*":
        return {"type": "array", "items": schema_with(paths[0][2])}
    properties = {step: schema_with(*(p[2] for p in paths if p[0] == step)) for step, _, _ in paths}
    return {"type": "object", "properties": properties}


async def test_doctor_tells_an_operators_version_from_its_crd(fleet, worker):
    await start(fleet, worker, "versions", "RayJob")
    await worker.install(crd(BY_KIND["RayJob"], schema=schema_with("spec.suspend")))

    async def doctor_says_so():
        return "RayJob CRD is older than 1.1" in (await fleet.cli("doctor", check=False)).stdout

    await until(doctor_says_so)

    async def problems(kind, *, direct):
        found = await check_operators(worker, [BUILT_IN_KINDS[kind]], has_direct_jobs=direct)
        return " ".join(each.message for each in found)

    suspend, since = "spec.runPolicy.suspend", BUILT_IN_KINDS["MPIJob"].least_direct_version.field
    await worker.install(crd(BY_KIND["MPIJob"], schema=schema_with(suspend)))
    assert "MPIJob CRD is older than 0.8" in await until(lambda: problems("MPIJob", direct=True))
    assert not await problems("MPIJob", direct=False)
    await worker.install(crd(BY_KIND["MPIJob"], schema=schema_with(suspend, since)))

    async def is_new_enough():
        return not await problems("MPIJob", direct=True)

    await until(is_new_enough)


async def test_a_worker_on_which_the_pods_would_be_larger_declines_and_says_why(fleet, worker):
    limits = kinds.limit_range("limited", defaultRequest={"memory": "1Gi"})
    await worker.apply(namespace("limited"), limits)
    await start(fleet, worker, "larger")
    await fleet.apply(local_queue(namespace="limited"), job("modest", namespace="limited"))
    await fleet.until_described(
        "job/modest -n limited", "would request 1Gi memory there, and was charged for 0"
    )
    assert await worker.job("modest", "limited") is None

    await fleet.cli("delete", "job/modest", "-n", "limited")
    await fleet.apply(limits, job("modest", namespace="limited"))
    (pod,) = await worker.pods("modest", 1, "limited")
    assert pod["spec"]["containers"][0]["resources"]["requests"] == await fleet.reserved()
