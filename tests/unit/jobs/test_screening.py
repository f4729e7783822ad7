"""Unknown fields, bookkeeping names, limits, and how a refusal shows a user's text."""

import json
import sys

import pytest

from roadstead.api.parsing.documents import read_documents
from roadstead.jobs import labels as job_labels
from roadstead.jobs.submission import read_job, with_labels
from tests.support import kinds
from tests.support.bad_input import edited, read, refusal
from tests.support.manifests import as_yaml, config_map, flavor, job, ocm, queues
from tests.support.pod_sizes import TEMPLATES, with_field
from tests.support.processes import ROADSTEAD, run
from tests.support.simulation import World

NAMES = [
    f"roadstead.dev/{name}"
    for name in (
        *("members", "phase", "cluster", "workload-uid", "attempt", "pod-set", "fence-seconds"),
        *("undo", "admission", "ttl-seconds-after-finished"),
    )
]
USES_SETTINGS = job("a", container={"envFrom": [{"configMapRef": {"name": "settings"}}]})


def test_an_unknown_field_is_refused_with_its_near_spelling():
    assert refusal(job("a", backofflimit=0)) == (
        "spec.backofflimit: unknown field; did you mean 'backoffLimit'? "
        "If it is newer than Roadstead's schema of Kubernetes, submit with --validate=false"
    )
    assert refusal(job("a") | {"zzz": 1}).startswith("zzz: unknown field. If it is newer")
    assert "did you mean 'parallelism'" in refusal(job("a", PARALLELISM=9))


@pytest.mark.parametrize("place", TEMPLATES)
@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        (
            "spec.containers.0.resources.request",
            {},
            "spec.containers[0].resources.request: unknown field; did",
        ),
        ("spec.volumes", [{"name": "v", "emptydir": {}}], "spec.volumes[0].emptydir: unknown field; did"),
        ("spec.hostNetwork", "true", "spec.hostNetwork: expected true or false, got text"),
    ],
)
def test_every_kinds_templates_are_checked_unless_that_is_switched_off(place, path, value, said):
    request, field = with_field(place, path, value)
    assert refusal(*request).startswith(field + said)
    assert read(*request, validate=False).is_lenient and not read(*TEMPLATES[place][0]).is_lenient


@pytest.mark.parametrize(
    ("manifests", "field"),
    [
        ([edited(job("a"), "metadata.label", {})], "metadata.label"),
        ([edited(job("a"), "spec.template.metadata.label", {})], "spec.template.metadata.label"),
        ([USES_SETTINGS, config_map("settings") | {"Data": {}}], "Data"),
        ([kinds.jobset("a", kinds.replicated("x", paralelism=2))], "[0].template.spec.paralelism"),
        ([kinds.spark(driver={"sidecars": [{"name": "s", "resource": {}}]})], "driver.sidecars[0].resource"),
        ([kinds.spark(spec={"volumes": [{"name": "v", "hostpath": {}}]})], "spec.volumes[0].hostpath"),
        ([kinds.ray("a", cluster={"autoscalerOptions": {"resources": {"limit": {}}}})], "resources.limit"),
        ([kinds.runtime(), kinds.train("a", trainer={"resourcesPerNode": {"cpu": 1}})], "PerNode.cpu"),
        ([kinds.runtime("a", kinds.replicated("x", pods=kinds.template(Resources={})))], "spec.Resources"),
    ],
)
def test_so_are_the_other_parts_that_kubernetes_defines(manifests, field):
    assert f"{field}: unknown field" in refusal(*manifests)


def test_a_field_may_have_any_of_its_types_or_be_null():
    volumes = [{"name": "v", "emptyDir": {"sizeLimit": 1000, "medium": None}}]
    probes = {"livenessProbe": {"tcpSocket": {"port": 80}}, "startupProbe": {"tcpSocket": {"port": "web"}}}
    manifest = job("a", pod={"volumes": volumes, "affinity": None}, container=probes)
    assert read(manifest | {"status": {"newer": 1}}).digest == read_job(manifest).digest


async def test_footprint_refuses_as_apply_does():
    done = await run(*ROADSTEAD, "footprint", "-f", "-", stdin=as_yaml(job("a", backofflimit=0)), check=False)
    assert done.returncode == 1 and "spec.backofflimit: unknown field" in done.stderr


async def test_the_schema_is_loaded_only_when_a_job_is_checked():
    code = "import sys, roadstead.jobs.reading, roadstead_cli.commands.get; print('lightkube' in sys.modules)"
    assert (await run(sys.executable, "-c", code)).stdout.strip() == "False"


@pytest.mark.parametrize("part", ["labels", "annotations"])
@pytest.mark.parametrize("place", TEMPLATES)
def test_bookkeeping_names_are_refused_on_every_job_and_template(place, part):
    *others, last = TEMPLATES[place][0]
    for name in NAMES:
        request, field = with_field(place, f"metadata.{part}", {name: "two"})
        assert refusal(*request, validate=False).startswith(f"{field}metadata.{part}[{name}]: is reserved")
        said = refusal(*others, edited(last, f"metadata.{part}", {name: "two"}))
        assert said.startswith(f"metadata.{part}[{name}]: is reserved")


def test_and_wherever_else_they_could_reach_an_object():
    ours = {"roadstead.dev/members": "two"}
    patch = {"manager": "me", "trainingRuntimeSpec": {"template": {"metadata": {"labels": ours}}}}
    for request in (
        [kinds.jobset("a", kinds.replicated("x", labels=ours))],
        [kinds.spark(driver={"labels": ours})],
        [kinds.spark(executor={"annotations": ours})],
        [kinds.spark(driver={"serviceLabels": ours})],
        [kinds.spark(conf={"spark.kubernetes.executor.label.roadstead.dev/members": "two"})],
        [kinds.spark(conf={"spark.kubernetes.driver.annotation.roadstead.dev/members": "two"})],
        [kinds.ray("a", {"labels": ours})],
        [kinds.runtime(), edited(kinds.train("a"), "spec.labels", ours)],
        [kinds.runtime(), edited(kinds.train("a"), "spec.runtimePatches", [patch])],
        [USES_SETTINGS, edited(config_map("settings"), "metadata.labels", ours)],
        [edited(job("a"), "spec.template.metadata.finalizers", list(ours))],
    ):
        assert "roadstead.dev/members]: is reserved" in refusal(*request)


def test_the_names_that_are_for_users_and_selectors_are_taken():
    metadata = {"labels": {"roadstead.dev/tenant": "a"}, "annotations": {"roadstead.dev/clusters": "east"}}
    near = {"labelSelector": {"matchLabels": {job_labels.CLUSTER_LABEL: "east"}}, "topologyKey": "zone"}
    spread = job("a", pod={"topologySpreadConstraints": [near]}, **metadata)
    assert read(edited(spread, "spec.template.metadata", metadata)).routing.clusters == ("east",)


@pytest.mark.parametrize(
    "manifest", [job("a"), kinds.pod("a"), kinds.jobset("a"), kinds.spark("a")], ids=lambda each: each["kind"]
)
def test_an_export_of_a_workers_copy_loses_the_names(manifest):
    world = World(0, {"east": []})
    groups = [{"default-flavor": {"cpu": 9, "memory": "9Gi"}}]
    world.apply(flavor(), *queues(groups=groups), manifest)
    world.until(world.running)
    copy = edited(world.created["a"], "metadata.annotations", {"roadstead.dev/phase": "started"})
    assert "is reserved" in refusal(copy)
    again = read(edited(copy, "metadata.uid", "1"))
    assert "roadstead.dev/" not in json.dumps(with_labels(again.manifest, again.metadata.labels))
    assert again.pod_sets == read(manifest).pod_sets


def test_an_export_gets_back_the_ttl_that_was_held():
    held = {"roadstead.dev/ttl-seconds-after-finished": "60"}
    copy = edited(job("a", labels={job_labels.CLUSTER_LABEL: "east"}, annotations=held), "metadata.uid", "1")
    assert read(copy).digest == read(job("a", ttlSecondsAfterFinished=60)).digest


def labels(count, value="x"):
    return {f"label-{number}": value for number in range(count)}


def test_labels_are_bounded():
    assert len(read(job("a", labels=labels(255))).metadata.labels) == 256
    assert refusal(job("a", labels=labels(256))).startswith(
        "metadata.labels: there are 257, and the limit is"
    )
    long = {f"{'a' * 200}.example/{key}": value for key, value in labels(200, "x" * 63).items()}
    for manifest in (job("a"), flavor(), config_map("a"), *kinds.pod_group("a", 1)):
        heavy = edited(manifest, "metadata.labels", manifest["metadata"].get("labels", {}) | long)
        assert refusal(heavy).startswith("metadata.labels: take more than 32 KiB")


def test_resources_pods_and_members_are_bounded():
    devices = {f"example.com/d{number}": 1 for number in range(64)}
    assert len(read(job("a", requests=devices)).pod_sets[0].requests) == 64
    assert "65 different resources, and the limit is 64" in refusal(job("a", requests=devices | {"cpu": 1}))
    wide = kinds.jobset("a", kinds.replicated("x", 2**16, parallelism=2**16))
    assert "pod set x has 4294967296 pods" in refusal(wide)
    assert "total-count]: a group may have at most 1000 pods" in refusal(kinds.pod_group("a", 1001)[0])


def test_a_config_maps_keys_are_those_that_a_worker_would_take():
    for key in (".", "..", "..data"):
        assert "is not a valid key" in refusal(USES_SETTINGS, config_map("settings", **{key: ""}))
    twice = config_map("settings", a="") | {"binaryData": {"a": ""}}
    assert refusal(USES_SETTINGS, twice).startswith("binaryData[a]: is in data too")
    assert read(USES_SETTINGS, config_map("settings", **{".env": ""})).kind == "ConfigMap"


HOSTILE = "\x1b[1m\x9b\u202e\n" + "x" * 5000


@pytest.mark.parametrize(
    "manifest",
    [
        job("a", **{HOSTILE: 1}),
        edited(job("a"), "metadata", {HOSTILE: 1}),
        flavor(**{HOSTILE: 1}),
        edited(
            job("a"), "spec.template.metadata.annotations", {f"kueue.x-k8s.io/podset-slice-{HOSTILE}": ""}
        ),
        kinds.spark(conf={f"spark.driver.resource.{HOSTILE}.amount": "1"}),
        kinds.spark(conf={f"spark.driver.resource.{HOSTILE}.amount": "x"}),
        kinds.spark(spec={HOSTILE: "x" * 2**18}),
        job("a", labels={f"roadstead.dev/{HOSTILE}": "x"}),
        ocm("ManagedCluster", "a") | {"status": {"allocatable": {HOSTILE: "x"}}},
    ],
    ids=lambda manifest: manifest["kind"],
)
def test_a_refusal_shows_a_users_key_escaped_and_cut(manifest):
    said = refusal(manifest)
    assert said.isprintable() and len(said) < 600 and r"\x1b[1m" in said


@pytest.mark.parametrize("text", ['{"\\u001b": {"a": 1, "a": 2}}', '"\\e":\n  a: 1\n  a: 2\n'])
def test_so_does_a_warning_about_a_file(text):
    (document,) = read_documents(text.encode())
    assert document.notes[0].startswith(r"\x1b.a: duplicate key")
