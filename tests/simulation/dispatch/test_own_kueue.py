"""What is said of a job that a worker cannot run because it keeps its Kueue."""

import json

import pytest
from msgspec.structs import replace

from roadstead.api.parsing.documents import read_documents
from roadstead.fleet.own_kueue import KINDS_LEFT_OUT
from roadstead.jobs.reading import read_items
from roadstead_intake.submit.planner import Planner
from tests.support import kinds
from tests.support.manifests import cluster_queue, local_queue
from tests.support.prompt_simulation import PromptWorld

QUOTA = [{"default-flavor": {"cpu": 100, "memory": "100Gi"}}]
SCALING = {"cluster": {"enableInTreeAutoscaling": True}, "group": {"minReplicas": 1, "maxReplicas": 1}}


class KueueWorld(PromptWorld):
    """The cluster `keeps` says of itself what an agent with `--admission kueue` does."""

    def _store(self, write):
        if write.subject.endswith(".keeps") and hasattr(write.record, "asks_kueue"):
            served = tuple(each for each in write.record.kinds if each not in KINDS_LEFT_OUT)
            write = replace(write, record=replace(write.record, asks_kueue=True, kinds=served))
        return super()._store(write)

    def warnings(self, manifest):
        items = read_items(read_documents(json.dumps(manifest).encode()), "", "key", self.view.registry)
        (change,) = Planner(self.view, self).plan(list(items))
        return [each for each in change.notes if "it waits" in each]


@pytest.fixture
def world():
    return KueueWorld({"keeps": [], "own": []}, cluster_queue(groups=QUOTA), local_queue())


def only_on(cluster):
    return {"roadstead.dev/clusters": cluster}


def test_apply_warns_only_if_no_cluster_that_the_job_may_use_can_run_it(world):
    assert world.warnings(kinds.spark()) == world.warnings(kinds.spark(annotations=only_on("own"))) == []
    assert world.warnings(kinds.spark(annotations=only_on("keeps"))) == [
        "it waits, since no cluster that it may use can run it: the agent of keeps has --admission kueue, "
        "and Kueue takes no prebuilt Workload for a SparkApplication"
    ]


def test_apply_warns_of_a_ray_job_only_if_it_scales(world):
    assert world.warnings(kinds.ray("r", annotations=only_on("keeps"))) == []
    assert world.warnings(kinds.ray("r", **SCALING)) == []
    (warning,) = world.warnings(kinds.ray("r", annotations=only_on("keeps"), **SCALING))
    assert "refuses a RayJob with enableInTreeAutoscaling" in warning


def test_the_job_says_why_it_waits(world):
    world.submit(kinds.spark(annotations=only_on("keeps")))
    assert "has --admission kueue, and Kueue takes no prebuilt Workload" in world.why("app").message
