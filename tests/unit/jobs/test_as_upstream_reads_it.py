"""Names, sizes, defaults and files, read as an API server, an operator, Spark or kubectl reads them."""

import json

import pytest

from roadstead.api.objects import read_object
from roadstead.api.parsing.documents import read_documents, read_values
from roadstead.client.applying import prepare
from roadstead.errors import InvalidError
from roadstead.jobs.config_maps import Carried
from roadstead.jobs.reading import read_items
from roadstead.jobs.registry import BUILT_IN_KINDS, JobRegistry
from roadstead.jobs.submission import read_job
from roadstead_intake.submit.planner import Planner
from tests.support import kinds
from tests.support.bad_input import edited, read, refusal
from tests.support.kinds import container, replicated, service, template
from tests.support.manifests import config_map, flavor, job, queues
from tests.support.simulation import World


def items(*manifests):
    return read_items(read_documents(json.dumps(manifests).encode()))


@pytest.mark.parametrize(
    ("build", "longest"),
    [
        (kinds.pod, 253),
        (kinds.deployment, 253),
        (job, 63),
        (lambda name: job(name, completions=11, completionMode="Indexed"), 60),
        (kinds.spark, 63),
        (kinds.pytorch, 63),
        (kinds.mpi, 54),
        (kinds.jobset, 56),
        (lambda name: kinds.jobset(name, replicated("r", completions=2)), 51),
        (kinds.ray_cluster, 53),
        (kinds.stateful_set, 52),
        (kinds.leader_worker_set, 50),
        (kinds.ray, 47),
        (kinds.ray_service, 47),
    ],
)
def test_each_kind_has_its_own_longest_name(build, longest):
    assert read(build("a" * longest))
    assert refusal(build("a" * (longest + 1))).startswith("metadata.name: ")


@pytest.mark.parametrize("build", [kinds.spark, kinds.pytorch, kinds.ray, kinds.jobset, kinds.train])
@pytest.mark.parametrize("name", ["1st", "a.b"])
def test_a_name_that_becomes_a_services_must_suit_one(build, name):
    assert "must start with a letter, have no dots" in refusal(kinds.runtime(), build(name))
    assert read(kinds.pod(name)) and read(job(name))


def test_a_generated_name_is_within_its_kinds_limit():
    manifest = edited(edited(kinds.ray("a"), "metadata.name", ""), "metadata.generateName", "a" * 60)
    assert len(read(manifest).metadata.name) == 47


def test_an_index_that_has_failed_for_good_is_given_back():
    manifest = job("a", parallelism=6, completions=6) | {"status": {"succeeded": 1, "failedIndexes": "1,3-4"}}
    assert BUILT_IN_KINDS["Job"].read_status(manifest).pods_still_needed == {"main": 2}


@pytest.mark.parametrize(
    ("policy", "restarts", "failed", "is_given_back"),
    [
        ({"maxRestarts": 0}, 0, 0, True),
        ({"rules": [{"action": "FailJobSet"}]}, 0, 0, True),
        ({"maxRestarts": 2}, 2, 0, True),
        ({"maxRestarts": 2}, 2, 1, False),
        ({"maxRestarts": 2}, 1, 0, False),
        ({"rules": [{"action": "RestartJobSetAndIgnoreMaxRestarts"}]}, 0, 0, False),
    ],
)
def test_a_job_sets_finished_jobs_are_given_back_unless_a_restart_can_rerun_them(
    policy, restarts, failed, is_given_back
):
    statuses = [{"name": "lead", "failed": failed}, {"name": "crew", "succeeded": 2}]
    manifest = edited(kinds.jobset("a"), "spec.failurePolicy", policy)
    manifest["status"] = {"replicatedJobsStatus": statuses, "restartsCountTowardsMax": restarts}
    assert BUILT_IN_KINDS["JobSet"].read_status(manifest).pods_still_needed == (
        {"crew": 0} if is_given_back else {}
    )


def test_a_train_jobs_finished_initializer_is_given_back():
    runtime = kinds.runtime(
        "torch",
        replicated("dataset", labels=kinds.step("dataset-initializer")),
        replicated("node", pods=template("node"), labels=kinds.step("trainer")),
        replicated("check", 3, parallelism=2),
    )
    statuses = [
        {"name": "dataset", "succeeded": 1},
        {"name": "node", "active": 1},
        {"name": "check", "succeeded": 1},
    ]

    def left(runtime):
        manifest = kinds.train("a") | {"status": {"jobsStatus": statuses}}
        return BUILT_IN_KINDS["TrainJob"].pods_left_in_runtime(manifest, JobRegistry([read_object(runtime)]))

    assert left(runtime) == {"dataset": 0, "check": 4}
    assert not left(edited(runtime, "spec.template.spec.failurePolicy", {"maxRestarts": 1}))


GPU, MAIN = "nvidia.com/gpu", "spec.containers.0"
TEMPLATES = {
    "spec.pytorchReplicaSpecs.Worker.template": kinds.pytorch("a"),
    "spec.mpiReplicaSpecs.Worker.template": kinds.mpi("a"),
    "spec.replicatedJobs.0.template.spec.template": kinds.jobset("a"),
    "spec.rayClusterSpec.headGroupSpec.template": kinds.ray("a"),
    "spec.rayClusterConfig.workerGroupSpecs.0.template": kinds.ray_service("a"),
    "spec.leaderWorkerTemplate.workerTemplate": kinds.leader_worker_set("a"),
    "spec.driver.template": kinds.spark(
        driver={"template": template(containers=[container("a"), container("b")])}
    ),
}


@pytest.mark.parametrize("at", TEMPLATES)
@pytest.mark.parametrize(
    ("field", "value", "named"),
    [
        ("metadata.labels", {"owners": "ann, bob"}, "metadata.labels[owners]"),
        ("metadata.annotations", {"a b": ""}, "metadata.annotations"),
        (f"{MAIN}.resources", {"requests": {GPU: 1}}, f"limits.{GPU}"),
        (f"{MAIN}.resources", {"requests": {GPU: 1}, "limits": {GPU: 2}}, f"requests.{GPU}"),
        (f"{MAIN}.resources", {"limits": {GPU: "0.5"}}, f"{GPU}: must be a whole number"),
        (f"{MAIN}.resources", {"limits": {"gpu": 1}}, "gpu: is not a resource"),
        (f"{MAIN}.ports", [{"containerPort": 80, "name": "metrics_and_health"}], "ports[0].name"),
        (f"{MAIN}.ports", [{"containerPort": 70000}], "ports[0].containerPort"),
        (f"{MAIN}.imagePullPolicy", "always", "imagePullPolicy"),
        (f"{MAIN}.volumeMounts", [{"name": "a", "mountPath": "/a"}] * 2, "volumeMounts[1].mountPath"),
        ("spec.volumes", [{"name": "my_data"}], "volumes[0].name"),
    ],
)
def test_a_pod_that_cannot_exist_is_refused_by_its_field(at, field, value, named):
    said = refusal(edited(TEMPLATES[at], f"{at}.{field}", value))
    assert said.startswith(at.replace(".0", "[0]")) and named in said


def test_so_are_the_labels_that_an_operator_copies():
    jobset = kinds.jobset("a", replicated("r", labels={"owners": "ann, bob"}))
    assert refusal(jobset).startswith("spec.replicatedJobs[0].template.metadata.labels[owners]")
    key = "spark.kubernetes.executor.label.owners"
    assert refusal(kinds.spark(conf={key: "ann, bob"})).startswith(f"spec.sparkConf[{key}]")
    assert read(kinds.spark(conf={key: "{{APP_ID}}"}))


def labelled_inside(**own):
    labels = {kinds.QUEUE: "main", "kueue.x-k8s.io/max-exec-time-seconds": "9"}
    return edited(edited(job("a"), "metadata.labels", own), "spec.template.metadata", {"labels": labels})


def test_a_job_with_no_labels_gets_those_of_its_pods():
    taken = read(labelled_inside())
    assert (taken.metadata.labels[kinds.QUEUE], taken.max_run_seconds) == ("main", 9)
    assert read(labelled_inside(team="a")).metadata.labels == {"team": "a"}


def test_such_a_job_that_was_stored_without_them_can_be_submitted_again():
    world, (item,) = World(0, {}), items(labelled_inside())
    world.apply(flavor(), *queues("default"), *queues())
    earlier = type(item)(0, "", read_job(labelled_inside()))
    assert world._store(next(Planner(world.view, world).plan([earlier])).write)
    assert next(Planner(world.view, world).plan([item])).action == "unchanged"


@pytest.mark.parametrize("size", ["2Gi", "2GiB", "2048mi"])
def test_spark_reads_binary_suffixes_from_4_2(size):
    def application(version):
        return kinds.spark(driver={"memory": size}, spec={"sparkVersion": version})

    for version in ("4.2.1", "4.10.0", "5.0.0"):
        assert read(application(version)).pod_sets[0].requests["memory"] == 2432 * 2**20
    for version in ("3.5.3", "4.1.1"):
        assert "spec.driver.memory: " in (said := refusal(application(version))) and "from Spark 4.2" in said


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("spec:\n  list:\n  - a: {b: 1}\n    a: {c: 2}", " (line 4)"),
        ('{"spec": {"list": [{"a": {"b": 1}, "a": {"c": 2}}]}}', ""),
        ("kind: List\nitems:\n- spec: {list: [{a: 1, a: {c: 2}}]}", " (line 3)"),
    ],
)
def test_of_a_key_that_is_written_twice_the_last_counts_with_a_warning(text, where):
    first, second = read_documents(f"{text}\n---\nkind: B".encode())
    assert first.manifest == {"spec": {"list": [{"a": {"c": 2}}]}}
    assert (first.notes, second.notes) == ((f"spec.list[0].a: duplicate key{where}; the last counts",), ())
    with pytest.raises(InvalidError, match="duplicate key"):
        list(read_values(text.encode()))


def test_intake_passes_that_warning_on():
    world, text = World(0, {}), json.dumps(job("a"))[:-1] + ', "kind": "Job"}'
    world.apply(flavor(), *queues())
    (change,) = Planner(world.view, world).plan(read_items(read_documents(text.encode())))
    assert change.notes == ["kind: duplicate key; the last counts"]


@pytest.mark.parametrize(
    ("selector", "owner"),
    [
        ({"job-name": "a"}, job("a")),
        ({"app": "other"}, job("a", pod={"subdomain": "s"})),
        ({"app": "a"}, kinds.deployment("a")),
        ({"job-name": "a-crew-0"}, kinds.jobset("a")),
        (
            {"training.kubeflow.org/job-name": "a", "training.kubeflow.org/replica-type": "master"},
            kinds.pytorch("a"),
        ),
        ({"role": "driver"}, kinds.spark(driver={"labels": {"role": "driver"}})),
        ({kinds.QUEUE: "main", "kueue.x-k8s.io/pod-group-name": "g"}, kinds.pod_group("g", 1)[0]),
    ],
)
def test_a_service_travels_with_its_job_alone(selector, owner):
    manifests = [service("s", **selector), job("a-crew"), owner]
    _, other, item = items(*manifests)
    assert [each.kind for each in Carried.from_bundle(item.carried.bundle)] == ["Service"]
    assert not other.carried and not item.carried.templates
    assert [len(each.config_maps) for each in prepare(manifests).sequence] == [0, 1]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"selector": {"job-name": "b"}}, "kind: a Service travels with a job"),
        ({"type": "NodePort"}, "spec.type: a Service that travels with a job may only be reached inside"),
        ({"externalIPs": ["192.0.2.1"]}, "spec.externalIPs: "),
        ({"clusterIP": ""}, "spec.ports: is required"),
        ({"selectr": {}}, "spec.selectr: "),
    ],
)
def test_a_service_that_cannot_travel_is_refused(spec, problem):
    assert refusal(service("s", spec, **{"job-name": "a"}), job("a")).startswith(problem)


def test_a_service_leaves_its_address_behind_and_may_share_a_config_maps_name():
    spec = {"clusterIP": "192.0.2.9", "clusterIPs": ["192.0.2.9"], "ports": [{"port": 80}]}
    owner = job("a", container={"envFrom": [{"configMapRef": {"name": "s"}}]})
    bundle = json.loads(
        items(service("s", spec, **{"job-name": "a"}), config_map("s"), owner)[-1].carried.bundle
    )
    assert [each.get("spec", {}).keys() for each in bundle] == [set(), {"ports", "selector"}]
