"""What an agent makes of a run's failed pods while its watches are behind, as they are after a restart."""

from types import SimpleNamespace

import pytest

from roadstead.jobs.labels import UNDO, run_labels
from roadstead.jobs.registry import BUILT_IN_REGISTRY
from roadstead.kube.api import KubeError
from roadstead.protocol.records import Report
from roadstead_agent.executor import Observation
from roadstead_agent.kubernetes.node_failures import NodeFailures
from roadstead_agent.kubernetes.node_watch import NodeWatch
from roadstead_agent.kubernetes.run_pods import RunPods
from tests.support.node_simulation import node

KEY = "uid.1"
EARLIER, LATER = "2026-01-01T00:00:00Z", "2026-01-01T01:00:00Z"


def pod(name, phase, created=EARLIER, annotations=None, **status):
    metadata = {"name": name, "uid": name, "creationTimestamp": created, "labels": run_labels(KEY)}
    return {
        "metadata": metadata | {"annotations": annotations or {}},
        "spec": {"nodeName": "n1", "containers": [{"image": "i"}]},
        "status": {"phase": phase, **status},
    }


REJECTED = pod("rejected", "Failed", reason="UnexpectedAdmissionError")


class Worker:
    """The client, its API and the observer. No watch has listed anything yet."""

    registry = BUILT_IN_REGISTRY

    def __init__(self, kind, *pods, was_ready=True, nodes=()):
        self.api, self._pods, self._nodes, self.interruptions = self, pods, nodes, []
        self._job = SimpleNamespace(kind=kind, namespace="default", name="j", node_failure_retries=5)
        self._report = Report("running", 0.0, ready_at=float(was_ready), nodes=("n1",))
        self.failures = NodeFailures(self, RunPods(self), NodeWatch(self, "worker"), self)

    async def is_interrupted(self):
        await self.failures.cause_of(KEY, Observation("failed"))
        await self.failures._review(KEY)
        return bool(self.interruptions)

    async def pods(self, key, namespace):
        return self._pods

    async def get(self, path):
        return {"spec": {}}

    async def list(self, path, fields):
        if self._nodes is None:
            raise KubeError(403, "forbidden")
        return self._nodes, "1"

    def members_of(self, key):
        return None

    def job_of(self, key):
        return self._job

    def report_of(self, key):
        return self._report

    def is_running(self, key):
        return True

    def observed(self, key, observation):
        self.interruptions.append(observation)

    def set_nodes(self, key, nodes): ...

    def set_unready_cause(self, key, cause): ...


@pytest.mark.parametrize(
    ("kind", "other", "was_ready", "is_interrupted"),
    [
        ("Job", pod("peer", "Running"), True, False),
        ("Job", pod("replacement", "Running", LATER), False, False),
        ("JobSet", pod("first-step", "Succeeded"), False, False),
        ("Job", pod("peer", "Running"), False, True),
        ("Job", pod("replacement", "Pending", LATER), True, True),
    ],
)
async def test_a_job_that_has_got_over_a_failed_pod_is_left_alone(kind, other, was_ready, is_interrupted):
    assert await Worker(kind, REJECTED, other, was_ready=was_ready).is_interrupted() == is_interrupted


@pytest.mark.parametrize(("annotations", "is_interrupted"), [({}, True), ({UNDO: "[]"}, False)])
async def test_a_group_of_pods_does_not_run_on_without_a_member_unless_it_cannot_start_again(
    annotations, is_interrupted
):
    worker = Worker("PodGroup", REJECTED, pod("peer", "Running", annotations=annotations))
    worker.failures._pods.of = lambda _: {
        "peer": SimpleNamespace(uid="peer", node="", phase="Running", is_terminating=False)
    }
    assert await worker.is_interrupted() == is_interrupted


@pytest.mark.parametrize(("kind", "outcome"), [("Job", "failed"), ("Pod", "stopped")])
@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([], "NodeDeleted"),
        ([node("n1", unschedulable=True)], "NodeUnavailable"),
        ([node("n1", is_ready=False)], "NodeUnavailable"),
        ([node("n1")], None),
        (None, None),
    ],
    ids=["deleted", "drained", "not ready", "healthy", "may not be read"],
)
async def test_pods_that_went_while_no_agent_watched_are_judged_by_their_node(kind, outcome, nodes, reason):
    failure = await Worker(kind, nodes=nodes).failures.cause_of(KEY, Observation(outcome))
    assert (failure and failure.reason) == reason
