"""A pull secret that a cluster lacks delays its claim, and does not rule it out."""

from types import SimpleNamespace

import pytest

from roadstead.jobs.references import ObjectReference
from roadstead.protocol.machine import DirtyKeys
from roadstead_agent.core.references import ReferenceChecks

PULL = (ObjectReference("Secret", "pull"),)


@pytest.mark.parametrize("problem", ["", "it lacks Secret pull"])
def test_an_offer_is_queued_once_it_is_known_whether_the_secret_is_there(problem):
    job = SimpleNamespace(key="w.1", namespace="default", references=(), wanted_references=PULL)
    checks = ReferenceChecks(DirtyKeys())
    assert not checks.are_present(job, 0.0) and checks.is_checking(job)
    (check,) = checks.take_effects(0.0)
    checks.on_checked(check, problem, 0.1)
    assert checks.are_present(job, 0.2) and not checks.known_problem(job)
    assert checks.lacks_wanted(job) == bool(problem)
