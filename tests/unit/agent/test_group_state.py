"""What a group's pods say of its run, and which of them the agent starts."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from roadstead.api.annotations import PHASE
from roadstead.errors import RoadsteadError
from roadstead.jobs.labels import MEMBER, MEMBERS_LABEL, run_labels
from roadstead.jobs.members import Member, Members
from roadstead.jobs.paths import put
from roadstead.jobs.pod_set import PodSet
from roadstead_agent.executor import CannotRunError
from roadstead_agent.kubernetes.gated_pods import PodDriver
from roadstead_agent.kubernetes.group_state import GroupState, KnownPod
from tests.support import kinds
from tests.support.processes import until

PAIR = Members({"main": 2}, {name: Member(name, "main") for name in "ab"}, is_retriable=True)


def pod(name, state):
    metadata = {"name": name, "annotations": {PHASE: "started"}}
    status = {"phase": state if state in ("Succeeded", "Failed") else "Running"}
    status["conditions"] = [{"type": "Ready", "status": str(state == "Ready")}]
    if state in ("Stopping", "Gone"):
        metadata["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    return KnownPod({"metadata": metadata, "status": status}, is_gone=state == "Gone")


def state(a, b, members=PAIR, **options):
    return GroupState(given=members, pods={"a": pod("a", a), "b": pod("b", b)}, is_group=True, **options)


@pytest.mark.parametrize(
    ("a", "b", "is_ready"),
    [
        ("Ready", "Ready", True),
        ("Ready", "Running", False),
        ("Ready", "Failed", True),
        ("Ready", "Succeeded", True),
        ("Ready", "Gone", True),
        ("Succeeded", "Failed", False),
    ],
)
def test_readiness_never_waits_for_a_pod_that_will_not_return(a, b, is_ready):
    seen = state(a, b, is_in_place=True).observation()
    assert (seen.ready, seen.outcome, seen.interrupted) == (is_ready, None, False)


@pytest.mark.parametrize(
    ("b", "rules", "outcome"),
    [
        ("Succeeded", {}, "succeeded"),
        ("Succeeded", {"is_serving": True}, None),
        ("Failed", {"is_retriable": False}, "failed"),
        ("Ready", {"is_retriable": False}, None),
    ],
)
def test_when_a_group_is_over(b, rules, outcome):
    assert state("Succeeded", b, replace(PAIR, **rules)).observation().outcome == outcome


def test_a_lost_copy_stops_its_group_unless_that_serves():
    assert state("Ready", "Gone").observation().interrupted
    serving = replace(PAIR, is_serving=True)
    assert not state("Ready", "Gone", serving).observation().interrupted
    assert [state("Ready", b, serving).to_start for b in ("Stopping", "Gone")] == [[], ["b"]]


def test_a_replacement_starts_only_when_the_pod_that_it_replaces_has_stopped():
    members = replace(PAIR, by_id={name: Member(name, "main") for name in "ac"})
    assert [each.name for each in state("Ready", "Ready", members).to_delete] == ["b"]
    due = [state("Ready", b, members).to_start for b in ("Ready", "Stopping", "Gone", "Failed")]
    assert due == [[], [], ["c"], ["c"]]


def watching(members, observed):
    job = SimpleNamespace(kind="PodGroup", namespace="default", source=None, is_lenient=False)
    job.fence_after = job.node_failure_retries = 0
    observer = SimpleNamespace(job_of=lambda _: job, members_of=lambda _: members(), observed=observed)
    observer.found = observer.report_of = observer.is_in_place = observer.charged_job = lambda _: None
    return observer


async def test_a_pod_that_is_refused_or_joins_late_keeps_no_other_from_starting():
    started, members = [], [PAIR]

    async def pods(key, namespace):
        """Meanwhile a pod joins whose manifest this call lacks."""
        members.append(replace(PAIR, counts={"main": 3}, by_id=PAIR.by_id | {"c": Member("c", "main")}))
        return []

    async def create(resource, item, is_lenient):
        if item["metadata"]["name"] == "g-0":
            raise CannotRunError("rejected", "Refused", "a policy forbids it")
        stamps = {"uid": "u", "resourceVersion": "1", "labels": run_labels("u.1")}
        return item | {"metadata": item["metadata"] | stamps}, True

    async def patch(path, change):
        started.append(path.rpartition("/")[2])

    async def supply(item):
        assert not started

    observer = watching(lambda: members[-1], lambda *_: None)
    driver = PodDriver(SimpleNamespace(pods=pods, create=create, patch=patch), None, observer, None, None)
    pairs = zip(kinds.pod_group("g"), "ab", strict=True)
    group = {"spec": {"pods": [put(each, ("metadata", "annotations", MEMBER), key) for each, key in pairs]}}
    with pytest.raises(RoadsteadError, match="a policy forbids it"):
        await driver.update_members("u.1", group, None, supply)
    assert started == ["g-1"]


async def test_a_large_group_is_read_once_for_many_changes():
    seen, names = [], [str(number) for number in range(500)]
    members = Members({"main": 500}, {name: Member(name, "main") for name in names})
    observer = watching(lambda: members, lambda key, observation: seen.append(observation))
    driver = PodDriver(None, None, observer, None, None)
    for name in names:
        item = pod(name, "Ready").item
        item["metadata"] |= {
            "uid": name,
            "resourceVersion": "1",
            "labels": run_labels("u.1") | {MEMBERS_LABEL: "500"},
        }
        driver.changed(item, deleted=False)
    await until(lambda: seen[-1].ready)
    assert len(seen) < 50


async def test_a_pod_that_goes_while_the_pods_are_listed_is_not_counted_beside_its_replacement():
    started, seen = [], []
    members = replace(PAIR, by_id={name: Member(name, "main") for name in "ac"})

    def stored(name, annotations=None):
        item = kinds.pod(name, annotations={MEMBER: name} | (annotations or {}))
        labels = run_labels("u.1") | {MEMBERS_LABEL: "2"}
        return item | {"metadata": item["metadata"] | {"uid": name, "resourceVersion": "1", "labels": labels}}

    a, b = (stored(name, annotations={PHASE: "started"}) for name in "ab")

    async def pods(key, namespace):
        driver.changed(b, deleted=True)
        return [a, b]

    async def create(resource, item, is_lenient):
        return stored("c"), True

    async def patch(path, change):
        started.append(path.rpartition("/")[2])

    async def supply(item):
        pass

    observer = watching(lambda: members, lambda key, observation: seen.append(observation))
    observer.charged_job = lambda key: SimpleNamespace(
        container_sizes="", pod_sets=[PodSet("main", 2, {"cpu": 1000})]
    )
    driver = PodDriver(SimpleNamespace(pods=pods, create=create, patch=patch), None, observer, None, None)
    driver.remember(b)
    await driver.update_members("u.1", {"spec": {"pods": [stored("c")]}}, None, supply)
    assert started == ["c"] and not any(each.interrupted for each in seen)
