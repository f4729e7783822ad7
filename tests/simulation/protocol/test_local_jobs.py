"""What an agent makes of the jobs that it finds on its worker."""

import msgspec

from roadstead.api.objects import read_object
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.cluster_native import MANAGED_BY, name_of
from roadstead.jobs.labels import MEMBERS_LABEL, marked
from roadstead.jobs.paths import put
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.protocol.records import ClusterRecord
from roadstead_agent.core.effects import ExecutorCall, PostEvent
from roadstead_agent.core.events import CallReturned, LocalObjectsChanged, RunObserved
from roadstead_agent.core.machine import AgentMachine
from roadstead_agent.executor import Observation
from tests.support import kinds
from tests.support.manifests import flavor, job, queues

NOW = 2e9


def created(manifest):
    stamps = {"uid": manifest["metadata"]["name"], "creationTimestamp": "2030-01-01T00:00:00Z"}
    manifest = msgspec.json.decode(msgspec.json.encode(manifest))
    manifest["metadata"] |= stamps
    return BUILT_IN_KINDS[manifest["kind"]].suspended(manifest, True)


def started_agent(*jobs):
    """Each of `jobs` is a list of objects. Returns its first effects too."""
    config = WorkerConfig.of(map(read_object, (flavor(), *queues(cpu=3))))
    machine = AgentMachine("worker", ClusterRecord("fake", "0", tuple(BUILT_IN_KINDS)), config, lambda: "x")
    for items in jobs:
        machine.on_event(LocalObjectsChanged(name_of(items[0]), items))
    return machine, machine.step(NOW)


def calls(effects):
    return [each for each in effects if isinstance(each, ExecutorCall)]


def admitted_in_place(items, **annotations):
    (call,) = calls(started_agent(items)[1])
    labels = call.in_place.labels | ({MEMBERS_LABEL: str(len(items))} if len(items) > 1 else {})
    return [marked(item, item, labels, call.in_place.annotations | annotations) for item in items]


def unlike_pods():
    leader, helper = kinds.pod_group("pair")
    helper["spec"]["containers"] = [kinds.container(cpu=2)]
    return [created(leader), created(helper)]


def test_a_group_that_has_lost_a_pod_meanwhile_is_resumed_and_stopped():
    _, helper = admitted_in_place(unlike_pods(), **{"roadstead.dev/phase": "started"})
    machine, effects = started_agent([helper])
    (start,) = calls(effects)
    machine.on_event(CallReturned(start, None))
    machine.on_event(RunObserved(start.key, Observation(interrupted=True)))
    (stop,) = calls(machine.step(NOW))
    machine.on_event(CallReturned(stop, Observation("stopped")))
    assert [each.action for each in calls(machine.step(NOW))] == ["remove"]


def test_a_group_that_was_only_half_labelled_is_admitted_afresh():
    pods = [created(each) for each in kinds.pod_group("pair")]
    (call,) = calls(started_agent([admitted_in_place(pods)[0], pods[1]])[1])
    assert call.action == "create" and call.in_place.job.source.uids == ("pair-0", "pair-1")


def test_a_running_job_that_can_no_longer_be_read_still_holds_its_quota():
    (running,) = admitted_in_place([created(job("runs", cpu=3))])
    running = put(running, ("metadata", "annotations", "roadstead.dev/misspelt"), "x")
    _, effects = started_agent([running], [created(job("waits"))])
    assert [(each.action, each.key) for each in calls(effects)] == [("start", "runs.1")]


def test_a_job_that_is_managed_elsewhere_takes_no_room():
    _, effects = started_agent([created(job("copied", managedBy=MANAGED_BY))])
    assert not calls(effects)
    assert ["managedBy" in each.message for each in effects if isinstance(each, PostEvent)] == [True]


def test_a_running_job_that_is_scaled_past_the_webhook_is_stopped():
    """A PyTorchJob has a `scale` subresource."""
    (running,) = admitted_in_place([created(kinds.pytorch("torch"))])
    machine, effects = started_agent([running])
    machine.on_event(CallReturned(*calls(effects), None))
    scaled = put(running, ("spec", "pytorchReplicaSpecs", "Worker", "replicas"), 50)
    for item, actions in ((running, []), (scaled, ["stop"])):
        machine.on_event(LocalObjectsChanged(name_of(item), [item]))
        assert [each.action for each in calls(machine.step(NOW))] == actions


def test_a_gated_job_starts_when_its_gate_is_removed():
    gated = created(job("a", annotations={"kueue.x-k8s.io/admission-gated-by": "example.com/sizer"}))
    machine, effects = started_agent([gated])
    assert [type(each) for each in effects if "example.com/sizer" in repr(each)] == [PostEvent]
    assert not calls(effects)
    machine.on_event(LocalObjectsChanged(name_of(gated), [created(job("a"))]))
    assert calls(machine.step(NOW))
