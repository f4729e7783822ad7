"""Admission gates and `podSetUpdates`, for a job that is submitted over HTTP."""

import pytest

from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import DocumentError
from roadstead.errors import InvalidError
from roadstead.jobs.kueue_settings import GATED_BY
from roadstead_intake.submit import patches
from tests.support import kinds
from tests.support.manifests import flavor, job, kueue, queues
from tests.support.simulation import World


def test_a_job_waits_until_its_gates_are_patched_away():
    world = World(1, {"east": queues()})
    world.apply(flavor(), *queues(), job("a", annotations={GATED_BY: "a.io/one,a.io/two"}))

    def leave(gates):
        patch = convert({"metadata": {"annotations": {GATED_BY: gates}}}, patches.WorkloadPatch)
        world.edit("a", lambda state: patches.patched(state, patch, world.view.catalog))
        world.run(2)
        return world.running()

    assert not leave("a.io/two")
    with pytest.raises(InvalidError, match="only be removed"):
        leave("a.io/one")
    assert leave(None) == [("a", "east")]


def test_any_member_gates_its_pod_group():
    world, (leader, helper) = World(1, {}), kinds.pod_group("pair")
    helper["metadata"]["annotations"] = helper["metadata"]["annotations"] | {GATED_BY: "a.io/one"}
    world.apply(*queues(), leader, helper)
    assert world.workload("pair").gates == ("a.io/one",)


def test_a_checks_answer_adds_to_the_pods():
    world, check = World(1, {"east": queues()}), kueue("AdmissionCheck", "adds", {"controllerName": "a.io/b"})
    world.apply(flavor(), check, *queues(checks=["adds"]), job("a"))
    world.until(lambda: world.state_of("a").holds_quota)
    added = {"name": "main", "labels": {"a": "1"}, "nodeSelector": {"b": "2"}}
    update = convert({"state": "Ready", "podSetUpdates": [added]}, patches.CheckUpdate)
    world.edit("a", lambda state: patches.checked(state, "adds", update, world.view.catalog, world.now))
    world.until(world.running)
    template = world.created["a"]["spec"]["template"]
    assert (template["metadata"]["labels"]["a"], template["spec"]["nodeSelector"]) == ("1", {"b": "2"})


def test_forced_deletion_is_refused_on_a_pod_template():
    item, annotations = job("a"), {"kueue.x-k8s.io/safe-to-forcefully-delete": "true"}
    item["spec"]["template"]["metadata"] = {"annotations": annotations}
    with pytest.raises(DocumentError, match="safe-to-forcefully-delete"):
        World(1, {}).apply(item)
