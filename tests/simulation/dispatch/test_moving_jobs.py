"""Jobs that Kueue has started, through intake's decisions and the real quota, dispatch and agent."""

from functools import partial

import pytest
from msgspec.structs import replace

from roadstead.errors import InvalidError
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs import cluster_native
from roadstead.jobs.config_maps import NONE_CARRIED
from roadstead.jobs.labels import UNDO, unmarked
from roadstead.jobs.pod_set import TOPOLOGY_GATE
from roadstead.migration.running_job import has_started, read_running
from roadstead.protocol import streams
from roadstead.protocol.machine import Write
from roadstead.protocol.records import ClusterRecord, Submitter
from roadstead_agent.core.events import CallReturned
from roadstead_agent.core.machine import AgentMachine
from roadstead_agent.executor import Adopted, Observation
from roadstead_agent.kubernetes.adoption import admission_on_worker, marks_for
from roadstead_intake.hub import adoption
from roadstead_intake.hub.returned_workloads import returned, why_restarted
from roadstead_intake.submit.planner import new_workload
from tests.support import kinds
from tests.support.manifests import cluster_queue, flavor, holds, job, kueue, local_queue
from tests.support.prompt_simulation import OWN, PromptWorld
from tests.support.under_kueue import SPOT, K, kueues_pod, started_job, workload


def stored(item):
    stamps = {"uid": item["metadata"]["name"], "creationTimestamp": "1970-01-01T00:16:00Z"}
    return item | {"metadata": item["metadata"] | stamps}


def kueues(count, **options):
    item = workload("old", count, on="spot", queue="main", **options)
    for each in item["status"]["conditions"]:
        each["lastTransitionTime"] = "1970-01-01T00:16:10Z"
    return item


class Moving(PromptWorld):
    """The cluster `here` is the hub. An agent's `adopt` returns only when `let_adopt` is called."""

    def __init__(self, **queue):
        self.adopting, self.requests = [], []
        queues = cluster_queue(groups=[{"spot": {"cpu": 4}}], preemption=OWN, **queue), local_queue()
        check = kueue("AdmissionCheck", "mine", {"controllerName": "example.com/mine"})
        super().__init__({"here": 10}, flavor("spot", **SPOT), check, *queues)

    def _new_machine(self, name):
        if name not in self.workers:
            return super()._new_machine(name)
        record = ClusterRecord("kubernetes", "0", ("Job",), on_hub=name == "here", follows_members=True)
        return AgentMachine(name, record, WorkerConfig.of(self.workers[name]), self.uid)

    def leave(self, item, old):
        view, items = self.view, [stored(item)]
        kind = view.registry.kinds[item["kind"]]
        running = read_running(kind, items, old, view.catalog, view.registry, self.now)
        record = new_workload(view, self, running.job, NONE_CARRIED, view.catalog, Submitter("hub"))
        read = partial(cluster_native.read_direct, registry=view.registry)
        record = adoption.adopted(record, running, kind, items, old, read)
        record = adoption.with_kueues_checks(record, old, view.catalog, self.now)
        self._store(Write(streams.WORKLOADS, streams.workload_subject(record.key), record, None))
        self.run(1)

    def let_adopt(self):
        while self.adopting:
            cluster, service, call = self.adopting.pop()
            self.requests.append(request := call.adoption)
            self.objects[cluster][call.key] = [request.job.name, "running"]
            service.send(call.key, CallReturned(call, Adopted("uid", request.admission)))
        self.run(1)

    def _execute(self, cluster, service, call):
        if call.action == "adopt":
            self.adopting.append((cluster, service, call))
        elif call.action == "release":
            del self.objects[cluster][call.key]
            service.send(call.key, CallReturned(call, Observation("stopped")))
        else:
            super()._execute(cluster, service, call)

    def marked(self, item):
        marks = marks_for(self.view.registry.kinds["Job"], item := stored(item), self.requests[-1], 1)
        metadata = {part: item["metadata"].get(part, {}) | marks[part] for part in marks}
        return item | {"metadata": item["metadata"] | metadata}

    def for_kueue(self, item):
        view, state = self.view, self.state_of(item["metadata"]["name"])
        kind = view.registry.kinds["Job"]
        return returned(state, kind, [self.marked(item)], None, view.catalog, view.registry).workload


def test_a_preemption_waits_until_the_agent_has_adopted_the_job():
    world = Moving()
    world.leave(started_job("runs", parallelism=3), kueues(3))
    world.submit(job("urgent", cpu=2, priority="high"))
    world.run(5)
    assert world.state_of("runs").eviction and not world.state_of("urgent").holds_quota
    assert [grant.state for _, grant in world.records[streams.GRANTS].values()] == ["granted"]
    world.let_adopt()
    assert world.asked_to_stop == ["runs"] and world.where == {"urgent": "here"}


def test_a_copy_keeps_its_quota_and_goes_nowhere_else_until_its_worker_has_an_agent():
    world = Moving()
    world.leave(started_job("sent", parallelism=3), kueues(3, cluster="east"))
    world.submit(job("next", cpu=2))
    world.run(5)
    assert not world.where and not world.adopting
    assert "start an agent with that name" in str(world.account("sent"))
    world.add_worker("east", [cluster_queue(cpu=4), local_queue()])
    world.run(2)
    world.let_adopt()
    assert world.where == {"sent": "east"} and not world.began
    assert why_restarted(world.state_of("sent"), world.view) == "it runs on east"

    (request,), catalog = world.requests, world.view.catalog
    there = admission_on_worker(request, workload("old", 3, on="default-flavor", queue="own"), catalog)
    assert (there.queue, there.pod_sets[0].flavors) == ("own", {"cpu": "default-flavor"})
    assert admission_on_worker(request, workload("old", 3), catalog) == request.admission


def test_a_job_with_fewer_pods_and_a_checks_additions_goes_back_to_kueue_as_it_came():
    world, item = Moving(checks=["mine"]), started_job("runs", parallelism=3)
    item["metadata"]["annotations"] = {f"{K}job-min-parallelism": "2"}
    item["spec"]["template"]["spec"]["nodeSelector"] = SPOT["nodeLabels"] | {"zone": "a"}
    old, updates = kueues(3), [{"name": "main", "nodeSelector": {"zone": "a"}}]
    old["spec"]["podSets"][0] |= {"count": 8, "minCount": 2}
    old["status"]["admissionChecks"] = [{"name": "mine", "state": "Ready", "podSetUpdates": updates}]
    world.leave(item, old)
    world.let_adopt()

    written = unmarked(world.marked(item))["spec"]
    assert written["parallelism"] == 8 and not written["template"]["spec"].keys() & {
        "nodeSelector",
        "tolerations",
    }
    back = world.for_kueue(item)
    (asked,), (given,) = back["spec"]["podSets"], back["status"]["admission"]["podSetAssignments"]
    assert (asked["count"], asked["minCount"], given["count"], given["resourceUsage"]) == (
        8,
        2,
        3,
        {"cpu": "3"},
    )
    (check,) = back["status"]["admissionChecks"]
    assert (check["state"], check["podSetUpdates"]) == ("Ready", updates) and holds(back, "Admitted")

    world.edit("runs", lambda state: replace(state.workload, is_handed_back=True))
    world.run(2)
    assert not world.state_of("runs").holds_quota and not world.asked_to_stop and not world.began


def test_kueue_cannot_go_on_with_a_job_whose_pods_wait_for_a_topology():
    world, item = Moving(), started_job("runs")
    item["spec"]["template"]["spec"]["schedulingGates"] = [{"name": TOPOLOGY_GATE}]
    world.leave(item, kueues(1))
    world.let_adopt()
    assert "schedulingGates" in world.marked(item)["metadata"]["annotations"][UNDO]
    with pytest.raises(InvalidError, match="placed by a topology"):
        world.for_kueue(item)


def test_a_group_has_started_if_any_of_its_pods_has():
    done, waits = (
        stored(kueues_pod(it, is_started=not index)) for index, it in enumerate(kinds.pod_group("g"))
    )
    kind = Moving().view.registry.kinds["PodGroup"]
    assert has_started(kind, [done | {"status": {"phase": "Succeeded"}}, waits], kueues(2))
    assert not has_started(kind, [waits], kueues(2))


def test_a_workload_without_a_spec_has_a_place_too():
    bare, high = stored({"metadata": {"name": "bare"}}), stored(workload("high", priority=1))
    assert adoption.queue_order([high]) < adoption.queue_order([bare])
