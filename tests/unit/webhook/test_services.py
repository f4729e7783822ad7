"""The webhook's rules for services, and for kinds that are not queued themselves."""

from types import SimpleNamespace

import pytest

from roadstead.api.catalog import Catalog
from roadstead.api.kueue.configuration import Integrations
from roadstead.api.objects import read_object
from roadstead.errors import InvalidError
from roadstead.jobs import serving_pods
from roadstead.jobs.kinds.pod import PARENT
from roadstead.jobs.kueue_settings import GATED_BY
from roadstead.jobs.paths import put
from roadstead.jobs.registry import BUILT_IN_KINDS, BUILT_IN_REGISTRY
from roadstead.webhook.other_kinds import check_other_kind
from roadstead.webhook.serving_review import ServingReview
from tests.support import kinds
from tests.support.hubs import unlabelled
from tests.support.manifests import queues

CONTEXT = SimpleNamespace(
    catalog=Catalog(map(read_object, queues())),
    registry=BUILT_IN_REGISTRY,
    has_workloads=True,
    check_permissions=lambda job: None,
)


def edit(old, new):
    review = ServingReview(CONTEXT, BUILT_IN_KINDS[old["kind"]])
    return (new := review.edited(old, new)), review.check_change(old, new)


def test_a_leader_worker_sets_stateful_set_stays_its_own_though_it_has_the_label():
    mark = ("spec", "template", "metadata", "annotations", PARENT)
    old = put(kinds.stateful_set("llm"), mark, serving_pods.FRAMEWORKS["LeaderWorkerSet"])
    assert edit(old, scaled := put(old, ("spec", "replicas"), 5)) == (scaled, [])


def test_a_service_in_the_default_queue_can_be_replaced_as_it_was_written():
    stored = serving_pods.with_marked_templates(kinds.deployment("web", queue="default"))
    assert edit(stored, unlabelled(kinds.deployment("web"))) == (stored, [])


def test_a_running_service_that_gets_the_label_is_told_of_its_old_pods():
    old = unlabelled(kinds.deployment("web")) | {"status": {"replicas": 2}}
    new, warnings = edit(old, kinds.deployment("web"))
    assert serving_pods.is_marked(new) and "use no quota" in warnings[-1]


def test_a_service_can_lose_a_gate_but_not_gain_one():
    free = serving_pods.with_marked_templates(kinds.deployment("web"))
    gated = put(free, ("metadata", "annotations", GATED_BY), "a.io/one")
    assert edit(gated, free) == (free, [])
    with pytest.raises(InvalidError, match="not added"):
        edit(free, gated)


def test_a_pod_keeps_its_own_gates_apart_from_its_services():
    service = kinds.deployment("web", annotations={GATED_BY: "a.io/one"})
    pod = serving_pods.with_parents_settings(
        kinds.pod("p", annotations={GATED_BY: "a.io/own"}), service, None
    )
    assert pod["metadata"]["annotations"][GATED_BY] == "a.io/one,a.io/own"
    assert serving_pods.inherited_gates(pod) == {"a.io/one"}


def test_an_argo_workflow_must_give_the_label_to_its_pods():
    steps = {"templates": [{"name": "main", "container": kinds.container()}]}
    workflow = kinds.manifest("Workflow", "w", steps, version="argoproj.io/v1alpha1")
    with pytest.raises(InvalidError, match=r"put it in spec\.podMetadata\.labels"):
        check_other_kind(workflow, Integrations())
    for path in (("spec", "podMetadata"), ("spec", "templates", 0, "metadata")):
        check_other_kind(put(workflow, path, {"labels": {kinds.QUEUE: "main"}}), Integrations())
