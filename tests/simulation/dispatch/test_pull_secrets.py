"""Which cluster gets a job whose pull secret not every cluster has."""

import pytest

from tests.support.manifests import job, queues
from tests.support.prompt_simulation import PromptWorld


def pulling(name):
    return job(name, pod={"imagePullSecrets": [{"name": "pull"}]})


@pytest.mark.parametrize("holder", ["east", "west", "north"])
def test_the_cluster_that_has_it_is_preferred_until_it_is_full(holder):
    world = PromptWorld({"east": 2, "west": 2, "north": 2}, *queues(cpu=9))
    world.secrets.add((holder, "pull"))
    for name in "abc":
        world.submit(pulling(name))
        world.run(3)
    assert [world.where[name] == holder for name in "abc"] == [True, True, False]


def test_it_starts_where_no_cluster_has_it():
    world = PromptWorld({"east": 2}, *queues(cpu=9))
    world.submit(pulling("a"))
    world.run(3)
    assert (world.where, world.reserved) == ({"a": "east"}, ["a"])
