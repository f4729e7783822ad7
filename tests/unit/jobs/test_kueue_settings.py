"""Kueue's labels and annotations on a job or a Workload, and the kinds that its Configuration names."""

import pytest

from roadstead.api.catalog import Catalog
from roadstead.api.kueue.frameworks import FRAMEWORKS
from roadstead.api.objects import read_object
from roadstead.errors import InvalidError
from roadstead.jobs import kueue_settings
from roadstead.jobs.cluster_native import read_direct
from roadstead.jobs.kueue_settings import GATED_BY, PREBUILT
from roadstead.jobs.pod_set import NodePlacement
from roadstead.jobs.pod_set_updates import PodSetUpdate, check_updates
from roadstead.jobs.registry import BUILT_IN_KINDS, BUILT_IN_REGISTRY
from roadstead.jobs.submission import read_job
from roadstead.protocol.records import ObjectRecord
from roadstead.protocol.views import ObjectView
from roadstead_intake.hub.external import reading
from tests.support.external import workload
from tests.support.manifests import configuration, job

UNSUPPORTED = [
    "elastic-job",
    "priority-boost",
    "workload-allowed-resource-flavors",
    "safe-to-forcefully-delete",
]


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_a_new_job_is_refused_by_the_annotations_name_and_one_that_exists_goes_on(name):
    item = job("a", annotations={f"kueue.x-k8s.io/{name}": "true"})
    for check in (
        read_job,
        kueue_settings.check_created,
        lambda new: kueue_settings.check_edited(job("a"), new),
    ):
        with pytest.raises(InvalidError, match=name):
            check(item)
    kueue_settings.check_edited(item, item)
    assert read_direct([item], BUILT_IN_REGISTRY).digest == read_job(job("a")).digest


def test_forced_deletion_is_refused_on_a_pod_template():
    item = job("a")
    item["spec"]["template"]["metadata"] = {
        "annotations": {"kueue.x-k8s.io/safe-to-forcefully-delete": "true"}
    }
    with pytest.raises(InvalidError, match=r"spec\.template\.metadata\.annotations"):
        kueue_settings.check_created(item)


@pytest.mark.parametrize("text", ["mine", "a.io/b,,a.io/c", "a.io/b, a.io/b", "a.io/" + "b" * 60])
def test_a_gate_is_a_controllers_name(text):
    with pytest.raises(InvalidError, match="admission-gated-by"):
        kueue_settings.gates_of({GATED_BY: text})


def test_a_prebuilt_workload_needs_a_hub_and_is_ignored_on_the_pods_of_kueues_stateful_sets():
    with pytest.raises(InvalidError, match="needs a hub"):
        read_job(job("a", labels={PREBUILT: "theirs"}))
    assert kueue_settings.prebuilt_name({PREBUILT: "label"}, {PREBUILT: "annotation"}) == "annotation"
    assert not kueue_settings.prebuilt_name(
        {PREBUILT: "a"}, {"kueue.x-k8s.io/pod-suspending-parent": "statefulset"}
    )


def test_a_framework_that_does_not_exist_is_refused_unless_it_is_stored_already():
    manifest = configuration(integrations={"frameworks": ["batch/job", "batch/jobs"]}, namespace="kept")
    with pytest.raises(InvalidError, match=r"frameworks\[1\]: .*batch/jobs"):
        read_object(manifest)
    (view := ObjectView()).apply(1, ObjectRecord(manifest, "uid", 0.0))
    assert view.catalog.settings.namespace == "kept"
    assert {kind.framework for kind in BUILT_IN_KINDS.values()} == set(FRAMEWORKS)


def owned_by(api_version, kind):
    return {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "a", "uid": "1"}]}


@pytest.mark.parametrize(
    ("metadata", "is_external"),
    [
        ({}, True),
        (owned_by("example.com/v1", "Job"), True),
        (owned_by("workload.codeflare.dev/v1beta2", "AppWrapper"), True),
        (owned_by("batch/v1", "Job"), False),
        (owned_by("v1", "Pod"), False),
        (owned_by("apps/v1", "StatefulSet"), False),
        (owned_by("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"), False),
        ({"labels": {"kueue.x-k8s.io/multikueue-origin": "multikueue"}}, False),
        ({"labels": {"roadstead.dev/cluster": "here"}}, False),
    ],
)
def test_which_workloads_are_external(metadata, is_external):
    listed = configuration(integrations={"externalFrameworks": ["AppWrapper.v1beta2.workload.codeflare.dev"]})
    catalog = Catalog([read_object(listed)])
    assert reading.is_external(workload("a", metadata=metadata), catalog, BUILT_IN_REGISTRY) == is_external


@pytest.mark.parametrize(
    ("update", "problem"),
    [
        (PodSetUpdate("main", node_selector={"pool": "b"}), "nodeSelector.*already"),
        (PodSetUpdate("main", labels={"tier": "2"}), "labels.*already"),
        (PodSetUpdate("main", labels={"roadstead.dev/attempt": "9"}), "reserved"),
        (PodSetUpdate("main", annotations={"a": "b" * 7000}), "KiB"),
    ],
)
def test_a_check_may_only_add_to_the_pods(update, problem):
    with pytest.raises(InvalidError, match=problem):
        check_updates(
            [update], {"main": NodePlacement({"pool": "a"})}, [PodSetUpdate("main", labels={"tier": "1"})]
        )
