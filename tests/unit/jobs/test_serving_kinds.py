"""The kinds that never finish: Deployment, StatefulSet, LeaderWorkerSet, RayCluster and RayService."""

from types import SimpleNamespace

import pytest

from roadstead.api.objects import read_object
from roadstead.api.resources import find_resource
from roadstead.errors import InvalidError
from roadstead.jobs import labels
from roadstead.jobs.cluster_native import OWN_WORKLOAD
from roadstead.jobs.paths import dig, put
from roadstead.jobs.pod_set import PodPatch
from roadstead.jobs.registry import BUILT_IN_KINDS, BUILT_IN_REGISTRY, JobRegistry
from roadstead.webhook.children import Child
from roadstead.webhook.review import Review
from roadstead_agent.executor import CannotRunError
from roadstead_agent.kubernetes.pod_status import is_child
from roadstead_agent.kubernetes.size_check import SizeCheck
from tests.support import kinds
from tests.support.bad_input import edited, read, refusal
from tests.support.kinds import deployment, leader_worker_set, ray_cluster, ray_service, stateful_set
from tests.support.manifests import example

RUN = labels.run_labels("w.1") | {labels.CLUSTER_LABEL: "here"}
SCALING = {"replicas": 1, "minReplicas": 1, "maxReplicas": 3}, {"enableInTreeAutoscaling": True}
CLAIMS = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
SCALED = [deployment("a", 3), stateful_set("a", 3), leader_worker_set("a", 3)]


def placed(job):
    patches = {each.name: PodPatch(each.count, labels=RUN) for each in read(job).pod_sets}
    return BUILT_IN_KINDS[job["kind"]].place(job, patches, BUILT_IN_REGISTRY)


def running(job):
    return labels.marked(placed(job), job, RUN, {})


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (deployment("a", 6), [("main", 6, 1000)]),
        (stateful_set("a", None), [("main", 1, 1000)]),
        (leader_worker_set("a", 2, 3), [("leader", 2, 1000), ("worker", 4, 1000)]),
        (leader_worker_set("a", 2, 3, {"leaderTemplate": None}), [("main", 6, 1000)]),
        (ray_cluster("a", {"replicas": 2, "numOfHosts": 2}), [("head", 1, 1000), ("crew", 4, 1000)]),
        (ray_service("a", *SCALING), [("head", 1, 1500), ("crew", 3, 1000)]),
    ],
)
def test_it_is_charged_for_all_the_pods_that_it_may_have(job, expected):
    assert [(each.name, each.count, each.requests["cpu"]) for each in read(job).pod_sets] == expected


def test_a_fault_tolerant_head_is_charged_at_least_what_its_clean_up_takes():
    head = {"template": kinds.template(containers=[kinds.container(cpu="100m")])}
    job = ray_cluster("a", cluster={"headGroupSpec": head, "gcsFaultToleranceOptions": {}})
    assert read(job).pod_sets[0].requests == {"cpu": 200}


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        (deployment("a", 0), "spec.replicas: must be at least 1"),
        (deployment("a", spec={"paused": True}), "spec.paused"),
        (deployment("a", spec={"replica": 2}), "spec.replica: "),
        (deployment("a", spec={"selector": None}), "spec.selector: is required"),
        (stateful_set("a", spec={"selector": {"matchLabels": {"a": "b"}}}), "spec.selector: does not match"),
        (deployment("a", pods=kinds.template()), "spec.template.spec.restartPolicy: must be Always"),
        (
            stateful_set(
                "a", spec=CLAIMS | {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
            ),
            "whenScaled: would have a preemption delete its volumes",
        ),
        (leader_worker_set("a", size=0), "spec.leaderWorkerTemplate.size"),
        (
            ray_service("a", cluster={"enableInTreeAutoscaling": True}),
            "spec.rayClusterConfig.workerGroupSpecs[0].maxReplicas: is required",
        ),
        (edited(ray_service("a"), "spec.rayClusterConfig", None), "spec.rayClusterConfig"),
    ],
)
def test_what_could_not_run_as_it_is_charged_is_refused(job, problem):
    assert problem in refusal(job)


@pytest.mark.parametrize("job", SCALED)
def test_a_copy_is_held_with_no_replicas_and_is_ready_with_all(job):
    kind = BUILT_IN_KINDS[job["kind"]]
    held = kind.held_copy(job)
    assert kind.is_suspended(held) and not kind.read_status(held).ready
    assert kind.starting({}, {"metadata": held["metadata"]}) == {"spec": {"replicas": 3}}
    statuses = [kind.read_status(job | {"status": {"replicas": 3, "readyReplicas": n}}) for n in (2, 3)]
    assert [(each.ready, each.active, each.result) for each in statuses] == [
        (False, True, None),
        (True, True, None),
    ]
    assert kind.is_suspended(kind.stopping(job, job))


@pytest.mark.parametrize("job", SCALED)
def test_a_held_copy_is_measured_as_it_will_run(job):
    kind, charged = BUILT_IN_KINDS[job["kind"]], read(edited(job, "spec.replicas", 2))
    summary = SimpleNamespace(pod_sets=charged.pod_sets, container_sizes="")
    check = SizeCheck(SimpleNamespace(charged_job=lambda key: summary, registry=BUILT_IN_REGISTRY))
    with pytest.raises(CannotRunError, match="has 3 pods, and the charge was for 2"):
        check.check_job("w.1", kind, kind.held_copy(job))


def test_a_copy_rolls_without_surge_pods_and_its_pods_are_not_queued_again():
    pods = kinds.template(restartPolicy="Always") | {"metadata": {"labels": {"app": "a", kinds.QUEUE: "q"}}}
    strategy = {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}
    spec = placed(deployment("a", pods=pods, spec={"strategy": strategy}))["spec"]
    assert spec["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert spec["template"]["metadata"]["labels"] == {"app": "a"} | RUN
    recreated = {"strategy": {"type": "Recreate"}}
    assert placed(deployment("a", spec=recreated))["spec"]["strategy"] == {"type": "Recreate"}
    rollout = placed(leader_worker_set("a"))["spec"]["rolloutStrategy"]
    assert rollout["rollingUpdateConfiguration"] == {"maxSurge": 0}


@pytest.mark.parametrize("name", ["Deployment", "StatefulSet", "LeaderWorkerSet", "RayCluster", "RayService"])
def test_a_job_kind_that_was_stored_for_it_keeps_its_place(name):
    resource, (job_kind,) = BUILT_IN_KINDS[name].resource, example("kinds/job-kind.yaml")
    job_kind["spec"] |= {"apiVersion": resource.api_version, "kind": name, "plural": resource.plural}
    kind = JobRegistry([read_object(job_kind)]).kinds[name]
    assert not kind.queues_pods and kind.suspend_field == job_kind["spec"]["suspend"]
    assert find_resource(resource.plural, [kind.resource]) == resource


@pytest.mark.parametrize("job", [ray_cluster("a"), ray_service("a")])
def test_only_the_hub_gives_a_ray_cluster_a_result(job):
    kind = BUILT_IN_KINDS[job["kind"]]
    assert kind.read_status(job | {"status": {"state": "failed"}}).result is None
    assert kind.read_status(job | {"status": kind.status_saying("waiting", "", "")}).result is None
    assert kind.read_status(job | {"status": kind.status_saying("failed", "why", "")}).message == "why"


def test_a_running_ray_service_takes_a_new_application_but_not_a_second_cluster():
    old = running(ray_service("a"))
    review = Review(
        SimpleNamespace(has_workloads=True, registry=BUILT_IN_REGISTRY), BUILT_IN_KINDS["RayService"]
    )
    assert review.check_change(old, edited(old, "spec.serveConfigV2", "applications: [{}]")) == []
    with pytest.raises(InvalidError, match=r"spec\.rayClusterConfig: cannot be changed while"):
        review.check_change(old, edited(old, "spec.rayClusterConfig.rayVersion", "3"))


@pytest.mark.parametrize("owner", [kinds.ray("a", *SCALING), ray_service("a", *SCALING)])
def test_an_autoscaler_may_scale_a_jobs_cluster_within_its_charge(owner):
    owner, old = running(owner), running(ray_cluster("a-1", *SCALING))
    child = Child(BUILT_IN_REGISTRY, BUILT_IN_KINDS["RayCluster"], [owner], owner)
    for field, value in (("replicas", 3), ("scaleStrategy", {"workersToDelete": ["x"]})):
        child.check_change(old, edited(old, f"spec.workerGroupSpecs.0.{field}", value), by_maker=False)
    for field, value in (("maxReplicas", 4), ("numOfHosts", 2), ("template.spec.nodeName", "n")):
        with pytest.raises(InvalidError, match="only its controller may change"):
            child.check_change(old, edited(old, f"spec.workerGroupSpecs.0.{field}", value), by_maker=False)
    fixed = running(ray_cluster("a-1"))
    with pytest.raises(InvalidError, match="only its controller may change"):
        child.check_change(fixed, edited(fixed, "spec.workerGroupSpecs.0.replicas", 2), by_maker=False)


def test_the_pods_of_a_jobs_cluster_are_counted():
    service, cluster, pod = running(ray_service("a")), running(ray_cluster("a-1")), kinds.pod("p")
    assert Child(BUILT_IN_REGISTRY, BUILT_IN_KINDS["Pod"], [cluster, service], service).is_counted(pod)
    assert not Child(BUILT_IN_REGISTRY, BUILT_IN_KINDS["Pod"], [cluster], cluster).is_counted(pod)


def test_a_deleted_cluster_may_clean_up_though_it_waits():
    waiting = BUILT_IN_KINDS["RayCluster"].suspended(ray_cluster("a"), True)
    deleted = put(waiting, ("metadata", "deletionTimestamp"), "2030-01-01T00:00:00Z")
    clean_up = kinds.job("a-redis-cleanup")
    Child(BUILT_IN_REGISTRY, BUILT_IN_KINDS["Job"], [deleted], deleted).check_new(clean_up)
    with pytest.raises(InvalidError, match="waits in its queue"):
        Child(BUILT_IN_REGISTRY, BUILT_IN_KINDS["Job"], [waiting], waiting).check_new(clean_up)


def test_a_cluster_that_has_its_owners_annotations_is_still_its_child():
    service = running(ray_service("a", annotations={OWN_WORKLOAD: "true"}))
    given = service["metadata"] | {"ownerReferences": [{"kind": "RayService"}]}
    cluster = put(
        ray_cluster("a-1") | {"metadata": given}, ("metadata", "labels", "ray.io/originated-from-crd"), "x"
    )
    cluster = Child(BUILT_IN_REGISTRY, BUILT_IN_KINDS["RayCluster"], [service], service).edited(cluster)
    assert is_child(cluster) and dig(cluster, ("metadata", "annotations", labels.UNDO))
