"""TFJob, JAXJob, XGBoostJob and PaddleJob, and the JobKinds that an earlier release needed for them."""

import pytest
import yaml

from roadstead.api.catalog import Catalog
from roadstead.api.objects import read_object
from roadstead.api.resources import BY_KIND, Resource, find_resource
from roadstead.errors import InvalidError
from roadstead.jobs.pod_set import PodPatch
from roadstead.jobs.registry import BUILT_IN_KINDS, JobRegistry
from roadstead.jobs.submission import local_queue_of
from tests.support import kinds
from tests.support.bad_input import edited, read, refusal
from tests.support.kinds import TRAINING, training
from tests.support.manifests import ROOT, configuration, example, queues


def counts(*manifests):
    return [(each.name, each.count) for each in read(*manifests).pod_sets]


@pytest.mark.parametrize(
    ("kind", "replicas", "expected"),
    [
        (
            "TFJob",
            {"Evaluator": None, "worker": 4, "ps": 2, "Chief": 1},
            [("chief", 1), ("ps", 2), ("worker", 4), ("evaluator", 1)],
        ),
        ("TFJob", {"PS": 0, "Master": None}, [("master", 1), ("ps", 0)]),
        ("JAXJob", {"Worker": None}, [("worker", 1)]),
        ("XGBoostJob", {"Worker": 3, "Master": 1}, [("master", 1), ("worker", 3)]),
        ("PaddleJob", {"Worker": 3, "Master": 2}, [("master", 2), ("worker", 3)]),
    ],
)
def test_pod_sets_have_kueues_names_order_and_counts(kind, replicas, expected):
    assert counts(training(kind, "a", replicas)) == expected


def test_an_elastic_paddle_job_is_charged_only_its_replicas():
    elastic = {"elasticPolicy": {"maxReplicas": 9, "metrics": [{}]}}
    assert counts(training("PaddleJob", "a", {"Worker": 2}, spec=elastic)) == [("worker", 2)]


@pytest.mark.parametrize(
    ("kind", "replicas", "said"),
    [
        ("TFJob", {"Worker": 1, "Extra": 9}, "'Extra' is not allowed; give Chief, Master, PS, Worker and Ev"),
        ("TFJob", {"PS": 1, "ps": 9}, "'ps' is not allowed"),
        ("TFJob", {"chief": 1, "Master": 1}, "a Chief or a Master, but not both"),
        ("JAXJob", {"Master": 1}, "'Master' is not allowed; give only Worker"),
        ("PaddleJob", {"worker": 1}, "'worker' is not allowed"),
        ("XGBoostJob", {"Worker": 1}, "spec.xgbReplicaSpecs.Master: is required"),
        ("XGBoostJob", {"Master": 2}, "Master.replicas: is required, and must be 1"),
        ("XGBoostJob", {"Master": None}, "Master.replicas: is required, and must be 1"),
    ],
)
def test_replicas_that_would_not_be_charged_or_would_never_run_are_refused(kind, replicas, said):
    assert said in refusal(training(kind, "a", replicas))


@pytest.mark.parametrize("kind", TRAINING)
def test_its_pods_are_checked_and_their_secrets_are_found(kind):
    main = TRAINING[kind][1]
    assert f"named {main}" in refusal(training(kind, "a", pods=kinds.template()))
    assert "did you mean 'volumes'" in refusal(training(kind, "a", pods=kinds.template(main, volums=[])))
    pods = kinds.template(main, imagePullSecrets=[{"name": "s"}])
    assert read(training(kind, "a", pods=pods)).footprint.wanted_references == (("Secret", "s"),)


@pytest.mark.parametrize("spelling", ["PS", "ps"])
def test_a_tfjob_is_ready_once_its_parameter_servers_run_too(spelling):
    def is_ready(servers):
        replicas = {"PS": {"active": servers}, "Worker": {"active": 1}}
        status = {"conditions": [{"type": "Running", "status": "True"}], "replicaStatuses": replicas}
        job = training("TFJob", "a", {spelling: 2, "Worker": 1}) | {"status": status}
        return BUILT_IN_KINDS["TFJob"].read_status(job).ready

    assert is_ready(2) and not is_ready(1)


@pytest.mark.parametrize(
    ("job", "framework"),
    [
        *((training(kind, "a"), f"kubeflow.org/{kind.lower()}") for kind in TRAINING),
        (kinds.appwrapper("a"), "workload.codeflare.dev/appwrapper"),
    ],
)
def test_a_configuration_switches_it_on_by_kueues_name(job, framework):
    def catalog(name):
        settings = configuration() | {"integrations": {"frameworks": [name]}}
        return Catalog(map(read_object, [*queues(), settings]))

    assert local_queue_of(read(job), catalog(framework)) == "main"
    with pytest.raises(InvalidError, match=f"lacks {framework}"):
        local_queue_of(read(job), catalog("batch/job"))


@pytest.mark.parametrize("kind", sorted(BUILT_IN_KINDS.keys() - {"Pod", "PodGroup"}))
def test_the_roles_cover_every_kind(kind):
    def verbs(file, subresource=""):
        resource, documents = BY_KIND[kind], yaml.safe_load_all((ROOT / "deploy" / file).read_text())
        return {
            verb
            for role in documents
            for rule in role.get("rules", ())
            if resource.group in rule["apiGroups"] and resource.plural + subresource in rule["resources"]
            for verb in rule["verbs"]
        }

    assert verbs("agent-rbac.yaml") >= {"create", "get", "list", "watch", "patch", "delete"}
    if not BUILT_IN_KINDS[kind].queues_pods:  # On a hub, only the pods of the others are queued.
        assert verbs("hub.yaml") >= {"get", "list", "watch", "patch"}
        assert (verbs("hub.yaml", "/status"), verbs("hub.yaml", "/finalizers")) == ({"patch"}, {"update"})


def job_kind(**spec):
    """A JobKind for TFJob, whose pod sets are not called what the built-in kind calls them."""
    pod_sets = [
        {"name": name, "template": f"{path}.template", "count": f"{path}.replicas"}
        for name, path in (("crew", "spec.tfReplicaSpecs.Worker"), ("ps", "spec.tfReplicaSpecs.PS"))
    ]
    (other,) = example("kinds/job-kind.yaml")
    own = {"kind": "TFJob", "plural": "tfjobs", "managedBy": "spec.runPolicy.managedBy", "podSets": pod_sets}
    return other | {"spec": other["spec"] | own | spec}


def test_a_job_kind_takes_the_place_of_the_built_in_kind_and_says_so():
    assert counts(job_kind(), training("TFJob", "a")) == [("crew", 2), ("ps", 1)]
    assert read_object(job_kind()).notes == [
        "TFJob is built in, and this JobKind takes its place until you delete it"
    ]
    assert "is built in, and cannot be redefined" in refusal(job_kind(kind="PyTorchJob"))
    assert "is built in, and cannot be redefined" in refusal(job_kind(plural="rayjobs"))


def test_a_job_kind_may_still_give_the_name_to_another_groups_resource():
    job = edited(training("TFJob", "a"), "apiVersion", "example.com/v1")
    resource = read(job_kind(apiVersion="example.com/v1"), job).adapter.resource
    assert resource.is_job and find_resource("tfjobs", [resource]) == resource != find_resource("tfjobs")
    other = Resource("Transform", "tfjobs", "example.com/v1", True)
    assert find_resource("tfjobs", [other]) == other


def test_a_job_kind_for_a_built_in_resource_makes_no_second_watch():
    wrapper = BY_KIND["AppWrapper"]
    same = job_kind(apiVersion=wrapper.api_version, kind=wrapper.kind, plural=wrapper.plural)
    assert JobRegistry([read_object(same)]).kinds["AppWrapper"].cluster_resource == wrapper


def test_a_worker_whose_job_kind_lacks_a_pod_set_does_not_run_the_job():
    job, here = training("TFJob", "a", {"PS": 1, "Evaluator": 1}), JobRegistry([read_object(job_kind())])
    patches = {each.name: PodPatch(each.count) for each in read(job).pod_sets}
    with pytest.raises(InvalidError, match="lacks the pod set evaluator"):
        here.kinds["TFJob"].place(job, patches, here)
