"""What the manager's metrics say of LocalQueues, and what an agent says of its own queues."""

import pytest

from roadstead_quota import local_queue_metrics
from roadstead_quota.metrics import read_gauges
from tests.support.manifests import cluster_queue, configuration, job, local_queue
from tests.support.prompt_simulation import PromptWorld

QUEUES = [local_queue(name, "main") for name in ("a", "b")]


def gauges(world, queue):
    """By name and the values of the other labels."""
    samples = (it for family in read_gauges(world.quota) for it in family.complete().samples)
    return {
        " ".join((it.name.removeprefix("kueue_local_queue_"), *list(it.labels.values())[2:])): it.value
        for it in samples
        if it.name.startswith("kueue_local_queue_")
        and list(it.labels.items())[:2] == [("name", queue), ("namespace", "default")]
    }


def test_each_local_queue_has_gauges_of_its_own_until_it_is_deleted():
    world = PromptWorld({"east": 100}, cluster_queue(cpu=4), *QUEUES)
    world.submit(job("a1", queue="a", cpu="2500m"), job("b1", queue="b"))
    world.submit(job("a2", queue="a"), job("a3", queue="a"))

    assert gauges(world, "a") == {
        "pending_workloads active": 0,
        "pending_workloads inadmissible": 2,
        "reserving_active_workloads": 1,
        "admitted_active_workloads": 1,
        "resource_reservation default-flavor cpu": 2.5,
        "resource_usage default-flavor cpu": 2.5,
        "status True": 1,
        "status False": 0,
        "status Unknown": 0,
    }
    assert gauges(world, "b")["resource_usage default-flavor cpu"] == 1

    world.submit(local_queue("b", "main", stopPolicy="Hold"))
    assert gauges(world, "b")["status False"] == 1
    world.remove("LocalQueue", "b")
    assert gauges(world, "b") == {} and gauges(world, "a")

    world.submit(configuration(featureGates={"LocalQueueMetrics": False}))
    assert gauges(world, "a") == {}


@pytest.mark.parametrize("most_counted", [5000, 0])
def test_local_queues_that_share_a_strict_queue_add_up_to_it(monkeypatch, most_counted):
    monkeypatch.setattr(local_queue_metrics, "_MOST_JOBS_COUNTED", most_counted)
    world = PromptWorld({"east": 100}, cluster_queue(cpu=4, queueingStrategy="StrictFIFO"), *QUEUES)
    world.submit(job("runs", queue="a", cpu=3))
    world.submit(job("head", queue="b", cpu=4))
    world.submit(*(job(f"a{n}", queue="a") for n in range(3)))

    (pending,) = (each for each in read_gauges(world.quota) if each.name == "kueue_pending_workloads")
    a, b = gauges(world, "a"), gauges(world, "b")
    for sample in pending.complete().samples:
        name = f"pending_workloads {sample.labels['status']}"
        assert a[name] + b[name] == sample.value
    assert [sum(v for k, v in each.items() if k.startswith("pending")) for each in (a, b)] == [3, 1]


def test_a_local_queues_past_usage_is_the_one_that_orders_its_jobs():
    scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    settings = configuration(admissionFairSharing={"usageHalfLifeTime": "1h", "resourceWeights": {"cpu": 3}})
    heavy = local_queue("a", "main", fairSharing={"weight": "2"})
    world = PromptWorld({"east": 100}, settings, cluster_queue(admissionScope=scope), heavy)
    world.submit(job("j", queue="a"))

    (running,) = world.quota.engine.jobs.values()
    usage = gauges(world, "a")["admission_fair_sharing_usage main"]
    assert usage == pytest.approx(world.quota.engine.history.score(running)) and usage > 0


def test_an_agent_counts_dispatched_and_local_jobs_in_its_own_queues():
    world = PromptWorld({"east": 4}, cluster_queue(cpu=100), local_queue())
    names = ["ClusterQueue/everything", "LocalQueue/default/local", "ClusterQueue/unknown"]

    def figures():
        return [
            (
                *(each[f"{state}Workloads"] for state in ("pending", "reserving", "admitted")),
                each["flavorsUsage"][0]["resources"][0]["total"],
            )
            for each in world.services["east"].machine.queue_statuses(names).values()
        ]

    world.submit(job("sent", cpu=2))
    world.submit_locally("east", job("fits", queue="local"))
    world.submit_locally("east", job("waits", queue="local", cpu=3))
    assert figures() == [(1, 2, 2, "3"), (1, 1, 1, "1")]

    world.end("sent")
    assert figures() == [(0, 2, 2, "4"), (0, 2, 2, "4")]


def test_the_configuration_chooses_the_local_queues_that_have_metrics():
    chosen = {"enable": True, "localQueueSelector": {"matchLabels": {"metrics": "yes"}}}
    labelled = local_queue("a", "main")
    labelled["metadata"]["labels"] = {"metrics": "yes"}
    settings = configuration(metrics={"bindAddress": ":8443", "localQueueMetrics": chosen})
    world = PromptWorld({"east": 100}, settings, cluster_queue(), labelled, local_queue("b", "main"))
    assert gauges(world, "a") and not gauges(world, "b")
