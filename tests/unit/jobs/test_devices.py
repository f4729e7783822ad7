"""Devices that pods claim are charged, and no worker gives a job more of them than that."""

import json
import subprocess
from types import SimpleNamespace

import msgspec
import pytest

from roadstead.admission.simulate import read_scenarios, simulate
from roadstead.api.catalog import Catalog
from roadstead.api.objects import ConfigObject, read_object
from roadstead.api.parsing.documents import read_documents
from roadstead.client.applying import prepare
from roadstead.errors import InvalidError
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.cluster_native import read_direct, size_of
from roadstead.jobs.config_maps import Carried
from roadstead.jobs.footprint import decline_reason
from roadstead.jobs.reading import read_items
from roadstead.jobs.registry import BUILT_IN_KINDS, JobRegistry
from roadstead.protocol.records import Grant, JobSummary
from roadstead.webhook.children import Child
from roadstead.webhook.review import Review
from roadstead_agent.core.local_jobs import _summary
from roadstead_agent.executor import CannotRunError
from roadstead_agent.kubernetes.size_check import SizeCheck
from roadstead_cli.commands.delete import _targets
from roadstead_intake.hub.config_controller import MOST_TEMPLATES, check_room_for_template
from roadstead_intake.recovery.repair import _rebuilt
from tests.support import kinds
from tests.support.bad_input import edited, read, refusal
from tests.support.devices import (
    CLASS,
    DEVICE,
    claim_template,
    claiming,
    claims,
    exactly,
    first_available,
    mappings,
)
from tests.support.manifests import config_map, example, job, queues
from tests.support.pod_sizes import TEMPLATES, with_field
from tests.support.released import PYTHON, released_env

OTHER, NIC_CLASS, NIC = "old.example.com", "nic.example.com", "example.com/nic"
MAPPINGS = mappings({DEVICE: [CLASS, OTHER], NIC: [NIC_CLASS]})
CLAIMED = "spec.template.spec.resourceClaims[0]"


def registry(*manifests, **options):
    return JobRegistry(map(read_object, manifests), ["ResourceClaimTemplate"], **options)


def documents(*manifests):
    return list(read_documents(json.dumps(manifests).encode()))


def charged(*manifests, **options):
    """For one pod of each set, without its cpu."""
    return {
        each.name: {name: count for name, count in each.requests.items() if "/" in name}
        for each in read(MAPPINGS, *manifests, **options).pod_sets
    }


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([3], {DEVICE: 3}),
        ([{"exactly": {"deviceClassName": CLASS}}, 0], {DEVICE: 2}),
        ([2, exactly(1, OTHER), exactly(4, NIC_CLASS)], {DEVICE: 3, NIC: 4}),
        ([first_available((1, CLASS), (4, OTHER), (2, CLASS)), 1], {DEVICE: 5}),
        ([first_available((2, CLASS), (1, NIC_CLASS))], {DEVICE: 2, NIC: 1}),
        ([exactly(1, capacity={"requests": {"memory": "1Gi"}})], {DEVICE: 1}),
        ([], {}),
    ],
)
def test_a_claim_is_charged_the_most_that_it_could_get(requests, expected):
    assert charged(claim_template(*requests), claiming("a")) == {"main": expected}


def test_each_claim_counts_and_adds_to_an_extended_resource_of_the_same_name():
    twice = claiming("a", "gpus", "gpus", requests={DEVICE: 1})
    assert charged(claim_template(3), twice) == {"main": {DEVICE: 7}}


@pytest.mark.parametrize("place", TEMPLATES)
def test_the_claims_of_every_kind_are_charged_to_their_own_pod_set(place):
    request, _ = with_field(place, "spec.resourceClaims", claims()["resourceClaims"])
    items = read_items(documents(MAPPINGS, claim_template(3), *request))
    assert [each.requests[DEVICE] for each in items[-1].content.pod_sets if DEVICE in each.requests] == [3]
    assert [each.metadata.name for each in items[-1].carried] == ["gpus"]


def claiming_runtime(*templates):
    pods = kinds.template("node", **claims(*templates))
    return kinds.runtime("torch", kinds.replicated("node", pods=pods, labels=kinds.step("trainer")))


def test_a_train_job_claims_through_its_runtime_alone():
    assert charged(claim_template(2), claiming_runtime(), kinds.train("a")) == {"node": {DEVICE: 2}}
    jobs = [{"name": "node", "template": {"spec": {"template": {"spec": claims()}}}}]
    patch = {"manager": "me", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
    for field, value in (("runtimePatches", [patch]), ("trainer.resourceClaimsPerNode", [{"name": "a"}])):
        said = refusal(MAPPINGS, kinds.runtime(), edited(kinds.train("a"), f"spec.{field}", value))
        assert said.startswith(f"spec.{field}") and "only the runtime's pod templates may claim" in said


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (exactly(None, allocationMode="All"), "exactly.allocationMode: 'All' gives no number of devices"),
        (exactly(1, adminAccess=True), "exactly.adminAccess: would reach devices that other jobs hold"),
        (exactly(1, "tpu"), "'tpu' has no quota; an admin must list it in the Configuration's resources.dev"),
        (first_available((1, CLASS), (1, "tpu")), "firstAvailable[1].deviceClassName: 'tpu' has no quota"),
    ],
)
def test_a_job_whose_claim_cannot_be_charged_is_refused(asked, said):
    refused = refusal(MAPPINGS, claim_template(asked), claiming("a"))
    assert refused.startswith(f"{CLAIMED}.resourceClaimTemplateName: in ResourceClaimTemplate gpus, ")
    assert said in refused


@pytest.mark.parametrize(
    ("manifests", "said"),
    [
        ([claiming("a")], "ResourceClaimTemplate 'gpus' is not known"),
        ([claim_template(1, namespace="other"), claiming("a")], "'gpus' is not known"),
        ([job("a", pod={"resourceClaims": [{"name": "a"}]})], f"{CLAIMED}.resourceClaimTemplateName: is req"),
        ([job("a", pod={"resourceClaims": claims()["resourceClaims"] * 2})], "'c0' is used twice"),
        ([claiming("a", "../x")], "'../x' is not a valid name"),
        ([claim_template(2**62), claiming("a", parallelism=8)], f"more {DEVICE} than can be counted"),
        ([claim_template(-1)], "count: expected a whole number >= 0"),
        ([claim_template(exactly(1, Count=8))], "exactly.Count: unknown field; did you mean 'count'?"),
        ([claim_template(exactly(1) | first_available((8, CLASS)))], "either exactly or firstAvailable"),
        ([claim_template(1) | {"apiVersion": "resource.k8s.io/v1beta1"}], "use resource.k8s.io/v1"),
        ([claim_template(1) | {"kind": "ResourceClaim"}], "use a ResourceClaimTemplate"),
        ([edited(claim_template(1), "metadata.labels", {"roadstead.dev/cluster": "a"})], "is reserved"),
        ([job("a", requests={f"deviceclass.resource.kubernetes.io/{CLASS}": 8})], f"not count as {DEVICE}"),
        ([mappings({"cpu": [CLASS]})], "[0].name: 'cpu' is not counted in devices"),
        ([mappings({DEVICE: []})], "[0].deviceClassNames: is required"),
        ([mappings({DEVICE: [CLASS], NIC: [CLASS]})], f"[1].deviceClassNames[0]: '{CLASS}' is listed twice"),
        ([edited(MAPPINGS, "resources.deviceClassMappings.1.name", DEVICE)], f"'{DEVICE}' is used twice"),
    ],
)
def test_bad_input_is_refused_with_its_cause(manifests, said):
    assert said in refusal(MAPPINGS, *manifests)


def test_a_job_is_charged_for_the_template_that_it_brings_and_else_for_the_managers():
    stored = registry(MAPPINGS, claim_template(1))
    settings = {"envFrom": [{"configMapRef": {"name": "gpus"}}]}
    request = claim_template(2), config_map("gpus"), claim_template(4), claiming("a", container=settings)
    *others, brings = read_items(documents(*request), registry=stored)
    assert not [each for each in others if isinstance(each.content, ConfigObject)]
    assert brings.content.pod_sets[0].requests[DEVICE] == 4
    again = Carried.from_bundle(brings.carried.bundle)
    assert len(again) == 2 and [each.manifest for each in again.templates] == [claim_template(4)]

    spare, relies = read_items(documents(claim_template(2, name="spare"), claiming("a")), registry=stored)
    assert isinstance(spare.content, ConfigObject)
    assert relies.content.pod_sets[0].requests[DEVICE] == 1 and not relies.carried


def test_a_template_changes_a_charge_but_is_no_edit_of_the_job():
    one, two = (read(MAPPINGS, claim_template(count), claiming("a")) for count in (1, 2))
    other = read(MAPPINGS, claim_template(1, name="other"), claiming("a", "other"))
    assert size_of(one) == size_of(two) != size_of(other)


def test_a_template_goes_in_every_request_that_has_its_job_and_is_deleted_with_it():
    jobs = [claiming(f"j{number}") for number in range(1001)]
    splitter = prepare([claim_template(1), claim_template(1, name="spare"), *jobs])
    first = splitter.part(0, dry_run=False)
    last = splitter.part(first.end, dry_run=False)
    assert [each.name for each in first.manifests[:3]] == ["gpus", "spare", "j0"]
    assert [each.name for each in last.manifests] == ["gpus", "j1000"]
    targets = _targets(documents(claim_template(1), claim_template(1, name="spare"), jobs[0]), "", [])
    assert [each.names for each, _ in targets] == [["spare"], ["j0"]]


def declined(submission, worker):
    sizes = submission.footprint.container_sizes
    return decline_reason(submission.adapter, "default", sizes, submission.pod_sets, worker)


@pytest.mark.parametrize(
    ("there", "said"),
    [
        ([claim_template(2)], ""),
        ([claim_template(exactly(1, OTHER))], ""),
        ([claim_template(2), MAPPINGS], ""),
        ([], "it lacks ResourceClaimTemplate gpus in namespace default"),
        ([claim_template(3)], f"its ResourceClaimTemplate gpus claims 3 {DEVICE}, and the charge was 2"),
        ([claim_template(2, exactly(2, OTHER))], f"its ResourceClaimTemplate gpus claims 4 {DEVICE}"),
        ([claim_template(exactly(1, NIC_CLASS))], f"DeviceClass {NIC_CLASS}, which was not charged"),
        ([claim_template(exactly(None, allocationMode="All"))], "gives no number of devices"),
        ([claim_template(exactly(1, adminAccess=True))], "adminAccess"),
        ([claim_template(2), mappings({"gpu": [CLASS]})], f"{CLASS} as gpu, and the manager as {DEVICE}"),
        ([claim_template(2), kinds.limit_range(default={DEVICE: 1})], f"would request 1 {DEVICE} there"),
    ],
)
def test_a_worker_takes_a_job_only_if_its_own_template_is_within_the_charge(there, said):
    manager = registry(MAPPINGS, claim_template(first_available((2, CLASS), (2, OTHER))))
    reason = declined(read(claiming("a"), registry=manager), registry(*there))
    assert said in reason and bool(reason) == bool(said)


def test_a_template_that_travels_need_not_be_on_the_worker():
    brings = read(MAPPINGS, claim_template(2), claiming("a"))
    assert declined(brings, registry()) == ""
    assert "claims 3" in declined(brings, registry(claim_template(3)))
    assert "need Kubernetes 1.34" in declined(brings, registry(serves_claims=False))
    assert declined(read(job("a")), registry(serves_claims=False)) == ""


def test_a_worker_whose_runtime_claims_more_declines_a_train_job():
    train = read(MAPPINGS, claim_template(2), claiming_runtime(), kinds.train("a"))
    assert declined(train, registry(claiming_runtime())) == ""
    more = registry(claiming_runtime("gpus", "gpus"))
    assert "would request 2 claims from ResourceClaimTemplate gpus there" in declined(train, more)


def test_the_released_agent_declines_a_job_that_claims_devices():
    script = (
        "import sys, msgspec\n"
        "from roadstead.jobs import footprint as f\n"
        "for sizes, sets in msgspec.json.decode(sys.stdin.read(), type=list[tuple[str, list[f.PodSet]]]):\n"
        "    here = f.Environment()\n"
        "    print(f.objection(here.kinds['Job'], 'default', sizes, sets, here))"
    )
    jobs = read(MAPPINGS, claim_template(2), claiming("a")), read(job("a"))
    offers = msgspec.json.encode([(each.footprint.container_sizes, each.pod_sets) for each in jobs])
    said = subprocess.check_output([*PYTHON, "-c", script], input=offers, env=released_env())
    assert said.decode().splitlines() == ["it cannot measure the job: Expected `object`, got `array`", ""]


def size_check(submission):
    summary = SimpleNamespace(
        pod_sets=submission.pod_sets, container_sizes=submission.footprint.container_sizes
    )
    return SizeCheck(SimpleNamespace(registry=registry(), charged_job=lambda key: summary))


@pytest.mark.parametrize(
    ("stored", "said"),
    [
        (claiming("a", "gpus", "gpus"), "2 claims from ResourceClaimTemplate gpus, and the charge was 1"),
        (claiming("a", "larger"), "1 claims from ResourceClaimTemplate larger, and the charge was 0"),
        (job("a", pod={"resourceClaims": [{"name": "a", "resourceClaimName": "b"}]}), "1 shared claims"),
        (claiming("a", requests={"cpu": 1, DEVICE: 1}), f"1 {DEVICE}, and the charge was 0"),
    ],
)
def test_a_job_that_a_worker_stores_with_more_devices_does_not_start(stored, said):
    check = size_check(read(MAPPINGS, claim_template(2), claiming("a")))
    check.check_job("key", BUILT_IN_KINDS["Job"], claiming("a"))
    check.check_pods("key", [claiming("a")["spec"]["template"]])
    with pytest.raises(CannotRunError, match=said):
        check.check_job("key", BUILT_IN_KINDS["Job"], stored)
    with pytest.raises(CannotRunError, match=said):
        check.check_pods("key", [stored["spec"]["template"]])


def test_a_running_job_with_uncharged_claims_is_stopped_only_once_it_is_edited():
    check = size_check(read(job("a")))

    def growth(generation):
        running = edited(claiming("a"), "metadata.generation", generation)
        return check.growth("key", BUILT_IN_KINDS["Job"], running, {})

    assert growth(2) == "" and "ResourceClaimTemplate gpus" in growth(3)


def test_a_pod_that_a_jobs_pod_makes_may_claim_only_what_its_pod_set_does():
    app = kinds.spark(executor={"template": kinds.template(**claims())})
    app["metadata"]["labels"]["roadstead.dev/cluster"] = "east"
    child = Child(registry(), BUILT_IN_KINDS["Pod"], [kinds.pod("driver"), app], app)
    child.check_new(child.created(kinds.pod("executor", claims())))
    with pytest.raises(InvalidError, match="1 claims from ResourceClaimTemplate larger, and may have 0"):
        child.check_new(child.created(kinds.pod("executor", claims("larger"))))


def test_the_webhook_lets_a_job_wait_for_its_template_and_still_checks_its_owners_rights():
    checked = []
    context = SimpleNamespace(
        registry=registry(MAPPINGS),
        catalog=Catalog(map(read_object, queues())),
        check_permissions=checked.append,
    )
    review = SimpleNamespace(context=context)
    assert Review._check_content(review, claiming("a")) == ["it waits for ResourceClaimTemplate gpus"]
    assert len(checked) == 1


def test_a_local_job_is_charged_by_its_workers_own_mappings():
    config = WorkerConfig.of(map(read_object, [MAPPINGS, claim_template(3), *queues()]))
    local = claiming("a")
    local["metadata"] |= {"uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"}
    summary = _summary(read_direct([local], config.registry), [local], 1, config, 0.0, strict=True)
    assert summary.pod_sets[0].requests[DEVICE] == 3 and config.decline_reason(summary) == ""


async def test_a_lost_workload_is_rebuilt_with_the_template_in_its_grant():
    *_, item = read_items(documents(MAPPINGS, claim_template(3), claiming("a")))
    submission = item.content
    names = {
        "kind": "Job",
        "namespace": "default",
        "name": "a",
        "local_queue": "main",
        "cluster_queue": "main",
    }
    summary = JobSummary(uid="u", attempt=1, created=0.0, pod_sets=submission.pod_sets, **names)
    grant = Grant(
        "granted", summary, submission.metadata.labels, (), submission.manifest, item.carried.bundle
    )

    async def fetch(stream, subject):
        return 1, grant

    view = SimpleNamespace(registry=registry(MAPPINGS), catalog=Catalog(), objects=SimpleNamespace(seq=0))
    ids = SimpleNamespace(uid=str, time=float, traceparent=str)
    store = SimpleNamespace(bus=SimpleNamespace(fetch=fetch), view=view, id_source=lambda: ids)
    rebuilt = await _rebuilt(store, SimpleNamespace(cluster="east", key="u.1", uid="u", activation=0))
    assert rebuilt.pod_sets == submission.pod_sets and bytes(rebuilt.config_maps) == item.carried.bundle


def test_simulate_holds_the_second_of_two_jobs_that_claim_three_of_four_devices():
    manifests = example("kinds/devices.yaml")
    ((place, scenario),) = read_scenarios(
        documents(*manifests, edited(manifests[-1], "metadata.name", "next"))
    )
    outcome = simulate(scenario, place)[-1]
    assert (list(outcome.running), list(outcome.waiting)) == (["train"], ["next"])


def test_a_hubs_namespace_has_a_limit_of_templates():
    full = Catalog(read_object(claim_template(1, name=f"t{number}")) for number in range(MOST_TEMPLATES))
    check_room_for_template(read_object(claim_template(2, name="t0")), full)
    check_room_for_template(read_object(claim_template(1, namespace="other")), full)
    with pytest.raises(InvalidError, match="256 ResourceClaimTemplates in a namespace"):
        check_room_for_template(read_object(claim_template(1)), full)
