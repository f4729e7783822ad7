"""`migrate check` on files: manifests that are yet to be applied, and exports of a cluster."""

import json

import pytest

from roadstead.api.objects import read_object
from roadstead.errors import RoadsteadError
from roadstead.jobs.serving_pods import with_marked_templates
from roadstead_cli.arguments import parse_arguments
from roadstead_cli.migrate import check as command
from roadstead_cli.migrate.faults import read_all
from tests.support import kinds, processes
from tests.support.external import workload
from tests.support.manifests import (
    as_yaml,
    cluster_queue,
    configuration,
    flavor,
    job,
    kueue,
    local_queue,
    multikueue,
    namespace,
    queues,
)
from tests.support.migration import Result, admitted, kueue_install, stored, workload_of

KUEUE = "kueue.x-k8s.io/"
ROLE = {f"{KUEUE}role-hash": "main"}
RED_HAT = {"kueue.openshift.io/managed": "true"}
PODS_TOO = configuration(integrations={"frameworks": ["batch/job", "pod", "deployment", "statefulset"]})


@pytest.fixture
def run(tmp_path, capsys):
    def run(*flags):
        code = command.run(parse_arguments(["migrate", "check", "-f", str(tmp_path), *flags]))
        return code, capsys.readouterr().out

    return run


@pytest.fixture
def check(tmp_path, run):
    def check(*manifests, flags=()):
        if manifests:
            (tmp_path / "all.json").write_text("\n".join(map(json.dumps, manifests)))
        return Result(*run("-o", "json", *flags))

    return check


def test_plain_queues_and_jobs_pass_and_need_an_agent_on_the_hub(check):
    generated = kinds.pod_group("group")
    for each in generated:
        each["metadata"]["generateName"] = each["metadata"].pop("name") + "-"
    result = check(
        *queues(), PODS_TOO, job("a"), job("plain", queue=None), kinds.deployment("web"), *generated
    )
    assert result.code == 0 and {each["effect"] for each in result.findings} == {"needed"}
    assert "--on-hub" in result.about("main", "needed")[-1]["remedy"]


def test_every_fault_of_a_configuration_is_listed_at_once(check):
    settings = configuration(
        featureGates={
            "ConcurrentAdmission": True,
            "Typo": True,
            "PartialAdmission": False,
            "TLSOptions": True,
        },
        integrations={"frameworks": ["a", "batch/job", "b"], "podOptions": {}},
        resources={
            "deviceClassMappings": [
                {"name": "a.b/c", "deviceClassNames": ["d"], "sources": [{"capacity": {}}]}
            ]
        },
        multiKueue={"workerLostTimeout": "1s", "gcInterval": "1m"},
        objectRetentionPolicies={"workloads": {"afterFinished": "1h"}},
        health={},
    )
    result = check(settings)
    assert result.code == 1
    assert set(result.fields("not-queued")) == {
        *(f"featureGates.{gate}" for gate in ("ConcurrentAdmission", "Typo", "PartialAdmission")),
        *(f"integrations.{name}" for name in ("frameworks[0]", "frameworks[2]", "podOptions")),
        "resources.deviceClassMappings[0].sources[0].capacity",
        "multiKueue.workerLostTimeout",
    }
    assert set(result.fields("ignored")) == {"multiKueue.gcInterval", "featureGates.TLSOptions", ""}
    assert result.fields("different") == [
        "resources.deviceClassMappings",
        "objectRetentionPolicies.workloads.afterFinished",
    ]


def test_mending_one_fault_of_a_queue_invents_no_other():
    queue = cluster_queue(cpu="lots", cohortName="Not A Name", concurrentAdmissionPolicy={}, typo=1)
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowingLimit"] = 1
    mended, faults = read_all(read_object, queue)
    assert mended is not None
    assert sorted(each.field.rpartition(".")[2] for each in faults) == [
        "cohortName",
        "concurrentAdmissionPolicy",
        "nominalQuota",
        "typo",
    ]


def test_every_fault_of_a_job_is_listed_at_once(check):
    faulty = job(
        "a",
        annotations={f"{KUEUE}elastic-job": "true", f"{KUEUE}priority-class": "high"},
        labels={f"{KUEUE}max-exec-time-seconds": "0"},
        pod={"hostNetwork": True},
    )
    marks = {f"{KUEUE}podset-slice-required-topology": "rack", f"{KUEUE}pod-index-offset": "1"}
    faulty["spec"]["template"]["metadata"] = {"annotations": marks}
    result = check(*queues(), faulty)
    assert result.code == 1
    assert set(result.fields("not-queued")) == {
        f"metadata.annotations[{KUEUE}elastic-job]",
        f"metadata.labels[{KUEUE}max-exec-time-seconds]",
        f"spec.template.metadata.annotations[{KUEUE}podset-slice-required-topology]",
        "spec.template.spec.hostNetwork",
    }
    assert result.fields("ignored") == [
        f"metadata.annotations[{KUEUE}priority-class]",
        f"{KUEUE}pod-index-offset",
    ]


def test_kinds_that_are_off_or_never_queued(check):
    daemons = kinds.manifest("DaemonSet", "daemons", {"template": kinds.template()}, version="apps/v1")
    elastic = job("nightly", annotations={f"{KUEUE}elastic-job": "true"})
    cron = kinds.manifest("CronJob", "nightly", {"jobTemplate": elastic}, version="batch/v1")
    del cron["metadata"]["labels"]
    knative = {"apiVersion": "serving.knative.dev/v1", "kind": "Configuration", "metadata": {"name": "other"}}
    result = check(*queues(), PODS_TOO, kinds.jobset("off"), stored(daemons), cron, knative)
    assert "frameworks lacks jobset" in result.about("off", "not-queued")[0]["problem"]
    assert "a DaemonSet is not queued" in result.about("daemons", "leaves-quota")[0]["problem"]
    assert result.about("nightly", "not-queued")[0]["field"].startswith("spec.jobTemplate.metadata")
    assert not result.about("other")


def test_unlabelled_jobs_under_red_hats_label(check):
    operator = {
        "apiVersion": "kueue.openshift.io/v1",
        "kind": "Kueue",
        "metadata": {"name": "cluster"},
        "spec": {"config": {"integrations": {"frameworks": ["BatchJob"]}}},
    }
    objects = [operator, *queues(), local_queue("default", "main", "caught"), namespace("free")]
    objects += [namespace(name, **RED_HAT) for name in ("team", "caught")]
    objects += [job(f"in-{name}", queue=None, namespace=name) for name in ("team", "caught", "free")]
    result = check(*objects, job("outside", namespace="free"))
    assert result.code == 0 and result.names("refused") == {"team", "in-team"}
    assert "Red Hat" in result.about("in-team", "refused")[0]["problem"]
    assert result.about("cluster", "needed") and result.names("ignored") == {"outside"}
    assert not check(*objects, flags=["--managed-namespaces", "roadstead.dev/managed=true"]).names("refused")


def test_multikueue_needs_agents_and_a_lost_cluster_policy(check):
    policy = {"roadstead.dev/lost-cluster-policy": "Requeue"}
    result = check(
        flavor(),
        *multikueue("east"),
        kueue("MultiKueueCluster", "east", {}),
        kueue("AdmissionCheck", "budget", {"controllerName": "example.com/budget"}),
        cluster_queue("waits", checks=["multikueue"]),
        cluster_queue("requeues", checks=["multikueue"], annotations=policy),
        cluster_queue("local"),
        configuration(multiKueue={"workerLostTimeout": "5m"}),
    )
    assert result.code == 0 and "workerLostTimeout, 5m" in result.about("waits", "different")[0]["problem"]
    assert not result.about("requeues") and "any worker" in result.about("local", "different")[0]["problem"]
    assert "agent" in result.about("east", "needed")[0]["remedy"]
    assert "example.com/budget" in result.about("budget", "needed")[0]["problem"]


def test_the_configuration_is_found_in_kueues_installation_or_given_by_hand(check, tmp_path_factory):
    refused = configuration(featureGates={"PriorityBoost": True})
    install = kueue_install(
        refused, "example.invalid/kueue:v0.14.2", "--feature-gates=TASBalancedPlacement=true"
    )
    result = check(*install)
    assert result.fields("not-queued") == ["", "featureGates.PriorityBoost"]
    assert "older than 0.15" in result.about("controller", "not-queued")[0]["problem"]
    assert "TASBalancedPlacement" in result.about("controller", "different")[0]["field"]
    values = tmp_path_factory.mktemp("chart") / "values.yaml"
    values.write_text(json.dumps({"managerConfig": {"controllerManagerConfigYaml": as_yaml(PODS_TOO)}}))
    assert check(*install, flags=["--configuration", str(values)]).fields("not-queued") == [""]
    assert "2 that differ" in check(configuration(), PODS_TOO).problems("not-checked")[0]
    values.write_text(as_yaml(job("a")))
    with pytest.raises(RoadsteadError, match="holds no Configuration"):
        check(flags=["--configuration", str(values)])


def test_what_kueue_runs_is_adopted_and_its_usage_is_shown(check):
    running, half_done = stored(job("running")), stored(job("half-done", parallelism=4, completions=4))
    waiting, evicted, reserved = (
        stored(job(name, suspend=True)) for name in ("waiting", "evicted", "reserved")
    )
    group = [stored(each) for each in kinds.pod_group("group", spec={"nodeName": "node"}, annotations=ROLE)]
    child = stored(kinds.pod("child"), owner=running)
    result = check(
        *queues(),
        PODS_TOO,
        *(running, half_done, waiting, evicted, reserved, child, *group, stored(job("unadmitted"))),
        stored(with_marked_templates(kinds.deployment("web"))),
        admitted(workload_of(running), 1, topologyAssignment={"levels": ["rack"]}),
        admitted(workload_of(half_done, count=4), 4, reclaimable=2),
        admitted(workload_of(evicted), 1, conditions=("QuotaReserved", "Admitted", "Evicted")),
        admitted(workload_of(reserved), 1, conditions=("QuotaReserved",)),
        workload_of(waiting),
        admitted(workload_of(*group, name="group", count=2), 2),
        admitted(stored(workload("external")), 3),
    )
    assert result.code == 0
    assert result.names("different") == {"unadmitted", "job-running", "evicted", "reserved"}
    usage = {"clusterQueue": "main", "flavor": "default-flavor", "resource": "cpu"}
    assert result.usage == [usage | {"admitted": "9", "adopted": "8"}]


def test_what_cannot_be_adopted_fails_the_check(check):
    unreadable = stored(job("unreadable", labels={f"{KUEUE}max-exec-time-seconds": "0"}))
    privileged = stored(job("privileged", pod={"hostPID": True}))
    unlabelled = stored(job("unlabelled", queue=None))
    elastic = stored(job("elastic", annotations={f"{KUEUE}elastic-job": "true"}))
    sent, podless = (stored(with_marked_templates(kinds.stateful_set(name))) for name in ("sent", "podless"))
    parent = {f"{KUEUE}pod-suspending-parent": "statefulset"}
    pods = [stored(each, sent) for each in kinds.pod_group("service", annotations=ROLE | parent)]
    away = [admitted(workload_of(podless), 1), admitted(workload_of(sent, name="service"), 1)]
    for each in away:
        each["status"]["clusterName"] = "east"
    sliced = workload("sliced")
    sliced["spec"]["podSets"][0]["topologyRequest"] = {"podSetSliceRequiredTopology": "rack"}
    jobs = (unreadable, privileged, unlabelled, elastic)
    result = check(
        *queues(),
        PODS_TOO,
        *(*jobs, sent, podless, *pods, *away, stored(sliced)),
        *(admitted(workload_of(each), 1) for each in jobs),
        stored(job("stranded", suspend=True, pod={"hostPID": True})),
        stored(kinds.pod("ungated")),
        stored(kinds.deployment("unmarked")),
    )
    assert result.code == 1 and result.names("not-queued") == {"stranded", "sliced", "privileged"}
    leaving = {"unreadable", "unlabelled", "service", "podless", "ungated", "unmarked"}
    assert result.names("leaves-quota") == leaving and result.names("refused") == {"elastic"}
    assert [(each["admitted"], each["adopted"]) for each in result.usage] == [("6", "2")]


def test_the_pods_of_a_group_must_agree(check):
    first, second = kinds.pod_group("group")
    second["metadata"]["labels"][f"{KUEUE}queue-name"] = "other"
    assert check(*queues(), first, second).names("not-queued") == {"group"}


def test_the_usage_of_a_refused_queue_is_not_adopted(check):
    running = stored(job("a"))
    result = check(*queues(concurrentAdmissionPolicy={}), running, admitted(workload_of(running), 1))
    assert result.code == 1 and result.usage[0]["adopted"] == "0"


def test_half_an_export_gets_no_clean_bill(check):
    running = stored(job("a"))
    assert check(*queues(), running).names("not-checked") == {"a"}
    assert check(*queues(), admitted(workload_of(running), 1)).names("not-checked") == {"job-a"}


def test_a_repository_has_much_that_is_no_manifest(check, tmp_path):
    files = {
        "base/deep/queues.YML": as_yaml({"apiVersion": "v1", "kind": "List", "items": queues()}),
        "base/kustomization.yaml": "patches:\n- path: smaller.yaml\n",
        "base/smaller.yaml": "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\nspec: {parallelism: 1}\n",
        "chart/Chart.yaml": "apiVersion: v2\nname: chart\n",
        "dashboard.json": '{"url": "/apis/visibility.kueue.x-k8s.io"}',
        "list.yaml": "- one\n- two\n",
        "README.md": "kind: [",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "base/loop").symlink_to(tmp_path)
    result = check()
    assert (result.code, result.whole["objects"], len(result.whole["skipped"])) == (0, 2, 5)
    (tmp_path / "chart/job.yaml").write_text(
        "apiVersion: batch/v1\nmetadata:\n  {{- include 'x' . }}\n  a: b\n"
    )
    (tmp_path / "base/smaller.yaml").write_text(as_yaml(job("a")))
    (tmp_path / "broken.yaml").write_text(as_yaml(job("a")) + "---\nkind: [")
    (tmp_path / "gone.yaml").symlink_to(tmp_path / "nowhere")
    odd = job("odd")
    odd["metadata"]["annotations"] = 3
    result = check(odd)
    assert result.code == 1 and len(result.problems("not-checked")) == 5


def test_text_groups_alike_findings_and_escapes_what_users_wrote(check, run):
    alike = [job(f"elastic-{n}", annotations={f"{KUEUE}elastic-job": "true"}) for n in range(40)]
    each_its_own = [job(f"late-{n}", labels={f"{KUEUE}max-exec-time-seconds": f"{n}s"}) for n in range(40)]
    assert len(check(*queues(), job("\x1b[2Jx\nforged"), *alike, *each_its_own).names("not-queued")) == 81
    code, text = run()
    assert code == 1 and len(text.splitlines()) < 60
    assert "and 35 more" in text and "35 more objects" in text and "Not ready" in text
    assert "\x1b" not in text and "\nforged" not in text


def test_an_empty_export_is_an_error(check, tmp_path):
    (tmp_path / "export.yaml").write_text("\n")
    with pytest.raises(RoadsteadError, match=r"export\.yaml is empty"):
        check(*queues(), flags=["-f", str(tmp_path / "export.yaml")])


async def test_the_command_reads_standard_input_and_prints_any_name_in_any_locale():
    env = processes.clean_env(PYTHONIOENCODING="ascii")
    words = (*processes.ROADSTEAD, "migrate", "check", "-f", "-")
    done = await processes.run(*words, stdin=as_yaml(flavor("caf\xe9")), env=env, check=False)
    assert done.returncode == 1 and r"ResourceFlavor caf\xe9" in done.stdout
