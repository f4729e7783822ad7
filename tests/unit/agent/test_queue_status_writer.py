"""When an agent writes its queues' status, and when it leaves it alone."""

from types import SimpleNamespace

import pytest

from roadstead.fleet.queue_status import activity
from roadstead.kube.api import KubeError
from roadstead_agent.kubernetes import queue_status
from roadstead_agent.kubernetes.config_watch import ServedQueue


class Worker:
    def __init__(self, queues):
        self.pending, self.refusal, self.patches = 0, None, []
        self.current = SimpleNamespace(beside_kueue=False)
        self.queues = {
            f"ClusterQueue/q{n}": ServedQueue("kueue.x-k8s.io/v1beta2", f"uid-{n}", 1, {}, "")
            for n in range(queues)
        }
        self.restart()

    def restart(self):
        self._writer = queue_status.QueueStatusWriter(self, self, self._statuses)

    def _statuses(self, names):
        return {name: {"pendingWorkloads": self.pending} | activity(None) for name in names}

    async def request(self, method, path, body):
        self.patches.append(name := path.split("/")[-2])
        if self.refusal:
            raise KubeError(self.refusal, "refused")
        key = f"ClusterQueue/{name}"
        self.queues[key] = self.queues[key]._replace(status=body["status"])

    async def round(self):
        self.patches = []
        await self._writer.write_changes()
        return self.patches


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(queue_status, "_WRITE_SECONDS", 0)


async def test_only_a_change_is_written_even_after_a_restart():
    worker = Worker(1)
    assert [await worker.round(), await worker.round()] == [["q0"], []]
    worker.restart()
    assert await worker.round() == []
    worker.pending = 1
    assert await worker.round() == ["q0"]


async def test_a_round_has_a_limit_and_busy_queues_starve_no_other():
    worker = Worker(30)
    first = await worker.round()
    worker.pending = 1
    second = await worker.round()
    assert (len(first), len(second), len({*first, *second})) == (20, 20, 30)


async def test_nothing_is_written_while_kueue_runs_and_its_status_is_replaced_afterwards():
    worker = Worker(1)
    await worker.round()
    worker.current.beside_kueue = True
    worker.queues["ClusterQueue/q0"].status["pendingWorkloads"] = 7
    assert await worker.round() == []
    worker.current.beside_kueue = False
    assert await worker.round() == ["q0"]


async def test_a_role_without_the_right_is_asked_once_and_an_outage_again():
    forbidden, down = Worker(3), Worker(1)
    forbidden.refusal, down.refusal = 403, 503
    assert [await forbidden.round(), await forbidden.round()] == [["q0"], []]
    assert [await down.round(), await down.round()] == [["q0"], ["q0"]]


async def test_a_queue_that_the_agent_cannot_use_says_why():
    worker = Worker(1)
    worker.queues["ClusterQueue/q0"] = worker.queues["ClusterQueue/q0"]._replace(problem="it is odd")
    await worker.round()
    (active,) = worker.queues["ClusterQueue/q0"].status["conditions"]
    assert (active["status"], active["reason"], active["message"]) == ("False", "Invalid", "it is odd")
