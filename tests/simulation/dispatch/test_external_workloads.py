"""Workloads that others create, through intake's decisions and the real quota and dispatch."""

import pytest
from msgspec.structs import replace

from roadstead.admission.reasons import sentence
from roadstead.migration import kueue_workload
from roadstead.protocol import streams
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.machine import Write
from roadstead.protocol.records import HUB
from roadstead_intake.hub.external import reading, records, status
from roadstead_intake.hub.workloads import new_workload
from roadstead_intake.status.workload import render_workload
from roadstead_intake.store.retention import expired_deactivations
from roadstead_intake.timestamps import timestamp
from tests.support.external import workload
from tests.support.manifests import (
    condition,
    configuration,
    flavor,
    holds,
    job,
    kueue,
    multikueue,
    queues,
)
from tests.support.simulation import World


class Hub(World):
    """Each tick also does for every Workload what intake's controller would."""

    def __init__(self, *manifests, workers=None):
        self.items, self.on_hub = {}, "here"
        super().__init__(1, workers or {})
        self.apply(flavor(), *manifests)

    def _store(self, write):
        if write.subject == streams.CLUSTERS.subject(self.on_hub):
            write = replace(write, record=replace(write.record, on_hub=True))
        return super()._store(write)

    def create(self, item):
        name, catalog = item["metadata"]["name"], self.view.catalog
        item["metadata"] |= {"uid": name, "creationTimestamp": timestamp(self.now)}
        self.items[name] = item
        held = (
            kueue_workload.read_admission(item, catalog, self.now)
            if kueue_workload.is_admitted(item)
            else None
        )
        record = records.new_record(item, self._demand(item), held, self, self.view.objects.seq)
        self._store(Write(streams.WORKLOADS, streams.workload_subject(record.key), record, None))

    def _demand(self, item):
        return reading.read_demand(item, self.view.catalog, self.view.registry)

    def tick(self, seconds=0.01):
        super().tick(seconds)
        for name, item in self.items.items():
            state, catalog = self.state_of(name), self.view.catalog
            due = records.revised(item, self._demand(item), state, catalog, self.now)
            if due != state.workload:
                self.edit(name, lambda _, due=due: due)
            elif records.must_deactivate(item, state):
                item["spec"]["active"] = False
            else:
                rendered = render_workload(state, catalog, None, None, None)["status"]
                item["status"] = status.status_due(item, rendered, state, catalog, self.now)

    def say(self, name, kind, is_true, reason):
        new = {
            "type": kind,
            "status": str(is_true),
            "reason": reason,
            "lastTransitionTime": timestamp(self.now),
        }
        shown = self.items[name].setdefault("status", {})
        shown["conditions"] = [*(each for each in shown.get("conditions", ()) if each["type"] != kind), new]

    def acknowledge(self, name):
        self.say(name, "QuotaReserved", False, "Pending")
        self.say(name, "Admitted", False, "NoReservation")

    def until_holds(self, name, kind):
        self.until(lambda: holds(self.items[name], kind))
        return condition(self.items[name], kind)

    def admitted(self):
        self.run(3)
        return [name for name, item in self.items.items() if kueue_workload.is_admitted(item)]


PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}


@pytest.mark.parametrize("restarted", ["quota", "dispatch"])
def test_with_no_agent_a_victim_holds_its_quota_through_restarts_until_it_is_stopped(restarted):
    hub = Hub(*queues(**PREEMPTING))
    hub.create(workload("low"))
    assert hub.admitted() == ["low"] and hub.state_of("low").cluster == HUB
    hub.restart(restarted)
    hub.create(workload("high", priority=1))
    assert hub.until_holds("low", "Evicted")["reason"] == "Preempted"
    hub.restart(restarted)
    assert hub.admitted() == ["low"]

    hub.acknowledge("low")
    assert hub.admitted() == ["high"] and holds(hub.items["low"], "Requeued")
    del hub.items["high"]
    hub.delete("high")
    hub.restart(restarted)
    assert hub.admitted() == ["low"] and not hub.records[streams.GRANTS]


def test_one_that_is_admitted_already_is_charged_past_the_quota_and_before_any_that_waits():
    hub = Hub(*queues(cpu=2, checks=["open"]), kueue("AdmissionCheck", "open", {"controllerName": "a.io/b"}))
    assignment = {"name": "main", "flavors": {"cpu": "default-flavor"}, "resourceUsage": {"cpu": "3"}}
    admission = {"clusterQueue": "main", "podSetAssignments": [assignment]}
    hub.items["runs"] = workload("runs") | {"status": {"admission": admission}}
    for kind in ("QuotaReserved", "Admitted"):
        hub.say("runs", kind, True, kind)
    hub.create(hub.items["runs"])
    hub.create(workload("waits", cpu=1))

    assert hub.admitted() == ["runs"] and hub.items["runs"]["status"]["admission"] == admission
    assert (hub.state_of("runs").phase, hub.state_of("waits").phase) == (Phase.GRANTED, Phase.WAITING)


def test_it_takes_the_room_of_the_hubs_agent():
    hub = Hub(*queues(cpu=100), workers={"here": queues(cpu=4)})
    hub.run(2)
    hub.create(workload("first"))
    hub.create(workload("second"))
    assert hub.admitted() == ["first"] and hub.state_of("first").cluster == "here"
    hub.apply(job("large", cpu=2), job("small", cpu=1))
    hub.run()
    assert hub.running() == [("small", "here")]


def test_it_waits_in_a_queue_that_is_for_other_clusters():
    hub = Hub(*multikueue("east"), *queues(checks=["multikueue"]), workers={"east": queues()})
    hub.create(workload("a"))
    assert not hub.admitted() and "is for other clusters" in sentence(hub.why("a").why, None)


def test_a_job_whose_priority_class_is_mistyped_has_a_workload_that_kueues_crd_takes():
    hub = Hub(*queues(), job("a", priority="hihg"))
    state, owner = hub.state_of("a"), job("a")
    owner["metadata"]["uid"] = "1"
    rendered = render_workload(state, hub.view.catalog, None, None, None)
    spec = new_workload(rendered, state, [owner], ())["spec"]
    assert (spec["priorityClassRef"]["name"], spec["priority"]) == ("hihg", 0)


def test_reclaimable_pods_and_a_hold_give_quota_back():
    hub = Hub(*queues())
    hub.create(workload("wide", cpu=1, count=4))
    hub.create(workload("next", cpu=2))
    hub.create(workload("last", cpu=2))
    assert hub.admitted() == ["wide"]
    hub.items["wide"]["status"]["reclaimablePods"] = [{"name": "main", "count": 2}]
    assert hub.admitted() == ["wide", "next"]
    hub.say("wide", "QuotaReserved", False, "OnHold")
    assert hub.admitted() == ["next", "last"]
    assert condition(hub.items["wide"], "QuotaReserved")["reason"] == "OnHold"


def test_pods_that_are_not_ready_in_time_evict_it_and_at_last_deactivate_it():
    strategy = {"backoffLimitCount": 1, "backoffBaseSeconds": 2}
    hub = Hub(*queues(), configuration(waitForPodsReady={"timeout": "5s", "requeuingStrategy": strategy}))
    hub.create(workload("slow", cpu=1))
    hub.create(workload("ready", cpu=1))
    hub.say("ready", "PodsReady", True, "Started")
    assert hub.until_holds("slow", "Evicted")["reason"] == "PodsReadyTimeout"
    hub.acknowledge("slow")
    assert hub.until_holds("slow", "Requeued")["reason"] == "BackoffFinished"
    hub.until_holds("slow", "Admitted")
    hub.until_holds("slow", "Evicted")
    hub.acknowledge("slow")

    assert hub.admitted() == ["ready"] and hub.items["slow"]["spec"]["active"] is False
    assert condition(hub.items["slow"], "Evicted")["reason"] == "DeactivatedDueToRequeuingLimitExceeded"
    hub.items["slow"]["spec"]["active"] = True
    assert hub.admitted() == ["slow", "ready"]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"active": False}, "Deactivated"),
        ({"maximumExecutionTimeSeconds": 1}, "DeactivatedDueToMaximumExecutionTimeExceeded"),
        (workload("a", cpu=4)["spec"], "Edited"),
    ],
)
def test_its_spec_can_evict_it(edit, reason):
    hub = Hub(*queues())
    hub.create(workload("a"))
    hub.until_holds("a", "Admitted")
    hub.items["a"]["spec"] |= edit
    assert hub.until_holds("a", "Evicted")["reason"] == reason and hub.admitted() == ["a"]


def test_a_checks_answer_counts_for_one_attempt_and_a_rejection_starts_the_retention():
    retention = configuration(objectRetentionPolicies={"workloads": {"afterDeactivatedByKueue": "0s"}})
    hub = Hub(
        *queues(checks=["ours"]), kueue("AdmissionCheck", "ours", {"controllerName": "a.io/b"}), retention
    )
    hub.create(item := workload("a"))

    def answer(state, attempt):
        hub.until(lambda: f"attempt {attempt}" in condition(item, "QuotaReserved").get("message", ""))
        assert not hub.admitted() and item["status"]["admissionChecks"][0]["state"] == "Pending"
        item["status"]["admissionChecks"][0]["state"] = state

    answer("Retry", 1)
    answer("Rejected", 2)
    assert not hub.admitted() and item["spec"]["active"] is False
    assert condition(item, "Evicted")["reason"] == "DeactivatedDueToAdmissionCheck"
    assert [each.name for each in expired_deactivations(hub.view)] == ["a"]
    item["spec"]["active"] = True
    answer("Ready", 3)
    assert hub.admitted() == ["a"] and not expired_deactivations(hub.view)
