"""Configuration objects: both versions, the tutorials' spellings, and what Kueue refuses."""

import pytest

from roadstead.api.objects import read_object
from roadstead.errors import InvalidError
from tests.support.bad_input import edited
from tests.support.manifests import (
    cluster_queue,
    cohort,
    configuration,
    example,
    fair_sharing,
    flavor,
    group,
    kueue,
    local_queue,
    multikueue,
    namespace,
    priority_class,
    v1beta1,
)

QUEUE, MEMBER = cluster_queue(), cluster_queue(cohortName="all")
CHECK, CONFIG = multikueue("a")
GROUP = "spec.resourceGroups.0"
QUOTA = f"{GROUP}.flavors.0.resources.0"
QUOTA_FIELD = "spec.resourceGroups[0].flavors[0].resources[0]"


def test_a_v1beta1_queue_is_the_same_as_its_v1beta2_form():
    old = v1beta1(
        cluster_queue(cohort="all", admissionChecks=["c"], flavorFungibility={"whenCanPreempt": "Preempt"})
    )
    new = cluster_queue(cohortName="all", checks=["c"], flavorFungibility={"whenCanPreempt": "MayStopSearch"})
    assert read_object(old) == read_object(new)


def test_the_tutorials_spellings():
    _, _, _, config, with_kubeconfig, empty = map(read_object, example("multikueue/manager.yaml"))
    assert config.body.spec.clusters == ("worker-cluster-1", "worker-cluster-2")
    assert "kubeConfig is not needed" in with_kubeconfig.notes[0]
    assert empty.notes == read_object(edited(empty.manifest, "spec", None)).notes == []
    assert read_object(with_kubeconfig.manifest) == with_kubeconfig


def test_what_kubectl_get_prints_is_the_object_that_was_applied():
    served = edited(QUEUE, "status", {"pendingWorkloads": 3})
    served["metadata"] = QUEUE["metadata"] | {
        "uid": "1",
        "resourceVersion": "2",
        "creationTimestamp": None,
        "finalizers": ["kueue.x-k8s.io/resource-in-use"],
        "managedFields": [{"manager": "kubectl"}],
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    }
    assert read_object(served) == read_object(QUEUE)


def test_kueues_configuration_in_both_versions():
    stock = configuration(
        health={"healthProbeBindAddress": ":8081"}, integrations={"frameworks": ["batch/job"]}
    )
    assert "health" in read_object(stock).notes[0]
    old = {"apiVersion": "config.kueue.x-k8s.io/v1beta1", "kind": "Configuration"}
    assert read_object(old | {"waitForPodsReady": {"enable": False}}).body.readiness.timeout == 0
    assert (
        read_object(old | {"waitForPodsReady": {"enable": True, "timeout": "5m"}}).body.readiness.timeout
        == 300
    )
    assert read_object(old | {"fairSharing": {"enable": True}}).body == read_object(fair_sharing()).body
    assert read_object(old | {"fairSharing": {"enable": False}}).body.fair_sharing is None


def test_a_queue_without_a_namespace_selector_says_that_it_admits_nothing():
    assert "admits nothing" in read_object(cluster_queue(namespaceSelector=None)).notes[0]


@pytest.mark.parametrize(
    ("manifest", "path", "value", "said"),
    [
        (QUEUE, "kind", "DaemonSet", "kind: 'DaemonSet' is not supported"),
        (QUEUE, "apiVersion", "kueue.x-k8s.io/v1alpha1", "apiVersion: "),
        (QUEUE, "apiVersion", None, "apiVersion: is required"),
        (QUEUE, "metadata.name", "Not_A_Name", "metadata.name: "),
        (QUEUE, "metadata.name", None, "metadata.name: is required"),
        (QUEUE, "metadata.lables", {}, "metadata.lables: unknown field; did you mean 'labels'?"),
        (
            QUEUE,
            "metadata.annotations",
            {"roadstead.dev/typo": "1"},
            "metadata.annotations[roadstead.dev/typo]: ",
        ),
        (QUEUE, "metadata.annotations", {"roadstead.dev/min-run-seconds": "soon"}, "not a number of seconds"),
        (QUEUE, "spec.queuingStrategy", "StrictFIFO", "spec.queuingStrategy: unknown field; did you mean"),
        (
            QUEUE,
            "spec.queueingStrategy",
            "LIFO",
            "spec.queueingStrategy: must be one of BestEffortFIFO, StrictFIFO",
        ),
        (QUEUE, "spec.cohort", "all", "spec.cohort: unknown field in v1beta2"),
        (v1beta1(QUEUE), "spec.cohortName", "all", "spec.cohortName: unknown field in v1beta1"),
        (v1beta1(QUEUE), "spec.cohort", "NO", "spec.cohort: "),
        (
            v1beta1(cluster_queue(checks=["a"])),
            "spec.admissionChecks",
            ["b"],
            "spec.admissionChecks: cannot be",
        ),
        (
            QUEUE,
            f"{QUOTA}.nominalQuota",
            "4 cores",
            f"{QUOTA_FIELD}.nominalQuota: '4 cores' is not a quantity",
        ),
        (QUEUE, f"{QUOTA}.nominalQuota", -1, f"{QUOTA_FIELD}.nominalQuota: -1 is negative"),
        (QUEUE, f"{QUOTA}.nominalQuota", None, f"{QUOTA_FIELD}.nominalQuota: is required"),
        (QUEUE, f"{QUOTA}.borrowingLimit", 1, f"{QUOTA_FIELD}.borrowingLimit: needs a cohort"),
        (QUEUE, f"{QUOTA}.lendingLimit", 1, f"{QUOTA_FIELD}.lendingLimit: needs a cohort"),
        (
            MEMBER,
            f"{QUOTA}.lendingLimit",
            5,
            f"{QUOTA_FIELD}.lendingLimit: may not be greater than nominalQuota",
        ),
        (cohort("root", cpu=1), f"{QUOTA}.borrowingLimit", 1, "borrowingLimit: needs a parentName"),
        (
            QUEUE,
            f"{GROUP}.coveredResources",
            ["cpu", "memory"],
            "flavors[0].resources: must name the coveredResources",
        ),
        (QUEUE, f"{GROUP}.flavors", [], "spec.resourceGroups[0].flavors: "),
        (
            QUEUE,
            "spec.resourceGroups",
            [group({f: {"cpu": 1}}) for f in "ab"],
            "[1].coveredResources: 'cpu' is listed",
        ),
        (
            QUEUE,
            "spec.resourceGroups",
            [group({"a": {r: 1}}) for r in "xy"],
            "[1].flavors: 'a' is listed twice",
        ),
        (
            QUEUE,
            "spec.resourceGroups",
            [group({f"f{n}": {f"r{n}": 1}}) for n in range(17)],
            "spec.resourceGroups: ",
        ),
        (
            QUEUE,
            "spec.preemption.withinClusterQueue",
            "Any",
            "spec.preemption.withinClusterQueue: must be one of",
        ),
        (
            QUEUE,
            "spec.preemption.borrowWithinCohort.policy",
            "LowerPriority",
            "spec.preemption.borrowWithinCohort: ",
        ),
        (
            QUEUE,
            "spec.flavorFungibility.preference",
            "BorrowingOverPreemption",
            "spec.flavorFungibility.preference: ",
        ),
        (QUEUE, "spec.flavorFungibility.whenCanBorrow", "Borrow", "spec.flavorFungibility.whenCanBorrow: "),
        (QUEUE, "spec.fairSharing.weight", -1, "spec.fairSharing.weight: "),
        (QUEUE, "spec.fairSharing.weight", "1n", "spec.fairSharing.weight: "),
        (
            QUEUE,
            "spec.namespaceSelector.matchExpressions",
            [{"key": "a", "operator": "In"}],
            "[0].values: is required",
        ),
        (
            QUEUE,
            "spec.admissionChecksStrategy.admissionChecks",
            [{"name": "a", "onFlavors": ["x"]}],
            "[0].onFlavors: ",
        ),
        (QUEUE, "spec.concurrentAdmissionPolicy", {}, "spec.concurrentAdmissionPolicy: "),
        (flavor(), "spec.topologyName", "racks", "spec.nodeLabels: needs at least one"),
        (flavor(), "spec.nodeLabels", {"spot": True}, "spec.nodeLabels[spot]: expected text"),
        (flavor(), "spec.nodeTaints", [{"key": "a", "effect": "Sometimes"}], "spec.nodeTaints[0].effect: "),
        (
            flavor(),
            "spec.tolerations",
            [{"key": "a", "operator": "Exists", "value": "b"}],
            "spec.tolerations[0].value",
        ),
        (local_queue(), "spec.clusterQueue", None, "spec.clusterQueue: is required"),
        (local_queue(), "metadata.namespace", "a.b", "metadata.namespace: "),
        (priority_class("p", 1), "value", 2**31, "value: "),
        (CHECK, "spec.parameters.kind", "Other", "spec.parameters: must name a MultiKueueConfig"),
        (CONFIG, "spec.clusters", ["a", {"name": "a"}], "spec.clusters: 'a' is listed twice"),
        (CONFIG, "spec.clusters", [], "spec.clusters: "),
        (CONFIG, "spec.quotaManagement", "Sometimes", "spec.quotaManagement: "),
        (kueue("MultiKueueCluster", "a"), "spec.kubeconfig", {}, "spec.kubeconfig: unknown field"),
        (namespace("a"), "metadata.labels", {"no spaces": "x"}, "metadata.labels: "),
        (configuration(), "waitForPodsReady.timeout", "soon", "waitForPodsReady.timeout: "),
        (configuration(), "featureGates.FlavorFungibility", False, "featureGates.FlavorFungibility: "),
        (configuration(), "fairSharing", {}, "fairSharing.preemptionStrategies: is required"),
        (
            configuration(),
            "fairSharing.preemptionStrategies",
            ["LessThanInitialShare"] * 2,
            "preemptionStrategies: ",
        ),
        (
            configuration(),
            "admissionFairSharing.usageHalfLifeTime",
            "a week",
            "admissionFairSharing.usageHalfLifeTime",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(manifest, path, value, said):
    read_object(manifest)
    with pytest.raises(InvalidError) as caught:
        read_object(edited(manifest, path, value))
    assert said in str(caught.value)
