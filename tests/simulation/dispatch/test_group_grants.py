"""A pod group's grant is written again when its members change."""

import pytest

from roadstead.protocol import streams
from roadstead.protocol.machine import Write
from roadstead.protocol.records import Grant
from roadstead_agent.executor import Observation
from roadstead_intake.submit.members import without_member
from tests.support import kinds
from tests.support.manifests import flavor, queues
from tests.support.pods import member
from tests.support.simulation import World


def queued_group(seed):
    world = World(seed, {"east": queues()})
    world.apply(flavor(), *queues(), *kinds.pod_group("g", 3))
    return world


def running_group(seed):
    world = queued_group(seed)
    world.until(lambda: (report := world.state_of("g").report) and report.state == "running")
    return world


def stored(world, stream):
    ((subject, record),) = world.records[stream].values()
    return subject, record


@pytest.mark.parametrize("seed", range(6))
def test_a_change_reaches_the_agent_in_the_same_attempt_whatever_restarts(seed):
    world = running_group(seed)
    world.observe("g", Observation(ready=True, endings={"g-0": "Failed"}))
    world.until(lambda: world.state_of("g").last_attempt.ended_members)
    for change in (
        lambda: world.apply(member("g", "new", 3)),
        lambda: world.edit("g", lambda state: without_member(state, "g-1")),
    ):
        change()
        world.run(world.random.random() / 5)
        world.restart(("dispatch", "east", "quota")[seed % 3])
    world.until(lambda: stored(world, streams.REPORTS)[1].members.revision == 2)
    to_run = stored(world, streams.REPORTS)[1].members.to_run
    assert sorted(each.name for each in to_run.values()) == ["g-2", "new"]
    assert (list(world.starts.values()), stored(world, streams.GRANTS)[1].members.to_run) == ([1], to_run)


@pytest.mark.parametrize("has_report", [True, False])
def test_another_leaders_revocation_is_never_overwritten(has_report):
    world = running_group(1) if has_report else queued_group(1)
    world.until(lambda: world.records[streams.GRANTS])
    world.frozen.add("east")
    world._store(Write(streams.GRANTS, stored(world, streams.GRANTS)[0], Grant("revoked"), None))
    if not has_report:
        world.restart("dispatch")
    world.edit("g", lambda state: without_member(state, "g-1"))
    world.run(1)
    assert stored(world, streams.GRANTS)[1].state == "revoked"
