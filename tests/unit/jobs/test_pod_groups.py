"""Who a pod group's members are, as its pods come and go."""

from dataclasses import dataclass
from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

from roadstead.jobs import cluster_groups, cluster_native
from roadstead.jobs.kinds.pod import FAST_ADMISSION, PARENT, SERVING, Pod
from roadstead.jobs.members import Members
from roadstead.jobs.paths import put
from roadstead.jobs.registry import BUILT_IN_REGISTRY
from roadstead.protocol.attempt_state import Phase
from roadstead.protocol.records import ClusterRecord, SourceObjects, WorkloadRecord
from roadstead_intake.hub import pod_groups
from roadstead_intake.store.workload_state import WorkloadState
from tests.support import kinds
from tests.support.pods import member

OF_A_SET = {PARENT: "statefulset", SERVING: "true", FAST_ADMISSION: "true"}
LWS = "leaderworkerset.sigs.k8s.io/"


def pod(name, size=2, uid="", **options):
    item = member("g", name, size, **options)
    item["metadata"] |= {"uid": uid or name, "creationTimestamp": "2030-01-01T00:00:00Z"}
    return Pod().suspended(item, True)


def ended(item, phase):
    return item | {"status": {"phase": phase}}


def read(*pods):
    return cluster_native.read_direct(pods, BUILT_IN_REGISTRY)


@dataclass
class Group:
    members: Members
    pod_sets: tuple

    @classmethod
    def of(cls, *pods):
        return cls(cluster_groups.members_of(job := read(*pods), pods), job.pod_sets)

    def follow(self, *pods):
        followed = cluster_groups.follow_pods(self.members, self.pod_sets, "main", pods, read)
        self.members = followed.members
        return followed

    @property
    def to_run(self):
        return sorted(each.uid for each in self.members.to_run.values())


@pytest.mark.parametrize(
    ("ending", "serving", "needed", "awaited", "is_replaced"),
    [
        ("Succeeded", "false", 1, 0, False),
        ("Succeeded", "true", 2, 0, True),
        ("Failed", "false", 2, 0, True),
        ("Deleted", "false", 2, 1, True),
    ],
)
def test_what_a_members_end_does_to_its_place(ending, serving, needed, awaited, is_replaced):
    first, second, spare = (pod(name, annotations={SERVING: serving}) for name in "abc")
    group, rest = Group.of(first, second), [ended(second, ending)] * (ending != "Deleted")
    assert list(group.follow(first, second, spare).left_out) == ["c"]
    group.follow(first, *rest)
    assert (group.members.still_needed, group.members.awaited) == ({"main": needed}, awaited)
    assert group.members.revision == (ending == "Deleted")
    group.follow(first, *rest, spare)
    assert group.to_run == ["a", "c"][: 1 + is_replaced]


def test_a_result_stands_whenever_its_pod_is_deleted():
    members = Group.of(pod("a"), pod("b")).members
    for order in (("Succeeded", "Deleted"), ("Deleted", "Succeeded")):
        assert members.with_endings({"a": order[0]}).with_endings({"a": order[1]}).endings == {
            "a": "Succeeded"
        }


def test_a_pod_that_has_failed_elsewhere_never_passes_for_a_new_one():
    first, second, spare = map(pod, "abc")
    group = Group.of(first, second)
    group.members = group.members.with_endings({"b": "Failed"})
    group.follow(first, second, spare)
    group.follow(second, spare)
    assert "b" not in group.to_run
    group.follow(ended(second, "Failed"), spare)
    assert group.to_run == ["c"]


def test_a_replacement_must_fit_the_place_but_may_follow_its_leader():
    first, near = pod("a"), {"nodeSelector": {"rack": "7"}}
    group = Group.of(first, pod("b"))
    misfits = [pod("large", spec={"containers": [kinds.container(cpu=2)]}), pod("far", spec=near)]
    misfits += [pod("other-size", 3), pod("other-queue", queue="other")]
    worker = pod(
        "worker", spec=near, annotations={f"{LWS}leader-name": "a", f"{LWS}exclusive-topology": "rack"}
    )
    assert len(group.follow(first, *misfits, worker).left_out) == 4
    assert group.to_run == ["a", "worker"]


def test_a_stateful_set_that_was_scaled_past_the_webhook_still_replaces_its_pods():
    of_set = partial(pod, annotations=OF_A_SET)
    group = Group.of(first := of_set("db-0"), of_set("db-1"))
    followed = group.follow(first, again := of_set("db-1", 3, "again"), extra := of_set("db-2", 3))
    assert group.to_run == ["again", "db-0"] and "queued with 2 pods" in followed.left_out["db-2"]
    assert not cluster_groups.starts_anew(group.follow(again, extra))
    assert cluster_groups.starts_anew(group.follow(of_set("db-0", 3, "new")))


def on_hub(*pods):
    group, source = Group.of(*pods), SourceObjects(cluster_native.uids_of(pods), "")
    names = {"uid": "u", "kind": "PodGroup", "namespace": "default", "name": "g", "queue": "main"}
    return WorkloadRecord(
        **names, created=0, digest="", pod_sets=group.pod_sets, group=group.members, source=source
    )


def follow_on_hub(workload, pods, agent=None):
    return pod_groups.follow(
        WorkloadState(workload, Phase.GRANTED, None, None, None), pods, read, is_wanted=False, agent=agent
    )


def test_pods_that_no_manifest_holds_together_join_as_the_others_start():
    pods = [pod(f"db-{n}", 60, annotations=OF_A_SET | {"note": "x" * 10_000}) for n in range(60)]
    workload, joined = on_hub(pods[0]), []
    for _ in range(3):
        workload, left_out = follow_on_hub(workload, pods)
        assert len(left_out) == (len(workload.group.by_id) < 60)
        joined.append(len(started := {each.uid for each in workload.group.to_run.values()}))
        pods = [
            put(it, ("spec", "schedulingGates"), []) if it["metadata"]["uid"] in started else it
            for it in pods
        ]
    assert joined == [24, 48, 60]
    assert len(msgspec.json.decode(workload.manifest)["spec"]["pods"]) == 12


def test_no_pod_joins_a_group_whose_agent_would_never_start_it():
    workload, old = on_hub(pod("a"), pod("b")), ClusterRecord("kubernetes", "0", ())
    assert "too old" in follow_on_hub(workload, [pod("a"), pod("c")], old).left_out["c"]
    assert not follow_on_hub(workload, [pod("a"), pod("c")], replace(old, follows_members=True)).left_out
