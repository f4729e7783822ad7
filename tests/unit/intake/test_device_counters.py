"""A partition of a device is charged by its counter, as the hub's ResourceSlices give it."""

import msgspec
import pytest

from roadstead.api.claim_templates import COUNTERS
from roadstead.api.objects import read_object
from roadstead.errors import InvalidError
from roadstead.jobs.devices import UnmeasuredError, claim_problems
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import read_job
from roadstead_intake.hub.device_counters import DevicePool
from tests.support.devices import (
    CLASS,
    MEMORY,
    by_counter,
    claim_template,
    claiming,
    device_class,
    exactly,
    partitions,
    selecting,
)

GI = 2**30
SOURCES = read_object(by_counter()).body.resources.counter_sources
ATTRIBUTES = f"device.attributes['{CLASS}']"


def charge(*requests, slices=None, class_selectors=()):
    pool = DevicePool(slices or [partitions("node", 10, 10, 40, 80)], {CLASS: device_class(*class_selectors)})
    return pool.charge(claim_template(*requests)["spec"]["spec"], SOURCES)


@pytest.mark.parametrize(
    ("expression", "size"),
    [
        ("true", 80),
        (f"{ATTRIBUTES}.profile == '10gb'", 10),
        (f"{ATTRIBUTES}.profile in ['10gb', '40gb']", 40),
        (f"device.capacity['{CLASS}'].memory.compareTo(quantity('50Gi')) < 0", 40),
        (f"{ATTRIBUTES}.index == 1", 10),
        (f"{ATTRIBUTES}['pro' + 'file'] == '10gb'", 80),
        (f"['10gb'].exists(it, it == {ATTRIBUTES}.profile)", 80),
        (f"{ATTRIBUTES}.profile.lowerAscii() == '10gb'", 80),
    ],
)
def test_a_device_costs_as_much_as_the_largest_that_it_may_be(expression, size):
    assert charge(selecting(expression)).amounts == {MEMORY: size * GI}


def test_requests_add_up_and_the_class_selects_too():
    small = f"{ATTRIBUTES}.profile == '10gb'"
    assert charge(selecting(small, 2), 1).amounts == {MEMORY: 100 * GI}
    assert charge(2, class_selectors=[small]).amounts == {MEMORY: 20 * GI}
    assert charge(exactly(1, "other.example.com")) is None


def test_only_the_whole_of_a_pools_latest_generation_counts():
    old, new, half = partitions("a", 80), partitions("a", 10), partitions("b", 40)
    new["spec"]["pool"]["generation"], half["spec"]["pool"]["resourceSliceCount"] = 2, 2
    assert charge(1, slices=[old, new, half]).amounts == {MEMORY: 10 * GI}
    assert "the hub has 1 that match" in charge(2, slices=[old, new, half]).problem
    del new["spec"]["devices"][0]["consumesCounters"]
    assert "have no counter memory" in charge(1, slices=[new]).problem


def test_only_a_template_that_intake_has_measured_is_charged_and_only_the_hub_takes_its_job():
    template = claim_template(1)
    with pytest.raises(UnmeasuredError, match="only for a template on a hub"):
        read_job(claiming("a"), registry=JobRegistry(map(read_object, [by_counter(), template])))
    template["metadata"]["annotations"] = {COUNTERS: msgspec.json.encode(charge(1)).decode()}
    registry = JobRegistry(map(read_object, [by_counter(), template]))
    with pytest.raises(UnmeasuredError):
        read_job(claiming("a"), registry=registry.carrying([read_object(template)]))

    job = read_job(claiming("a"), registry=registry)
    devices = job.footprint.devices
    assert job.pod_sets[0].requests[MEMORY] == 80 * GI
    assert "hub's own devices" in next(claim_problems(devices, "default", JobRegistry()))
    assert not list(claim_problems(devices, "default", JobRegistry([read_object(template)], is_hub=True)))
    assert devices.is_as_measured("gpus", template["spec"]["spec"])
    assert not devices.is_as_measured("gpus", claim_template(selecting("true"))["spec"]["spec"])


def test_a_class_may_be_charged_by_two_counters_but_not_by_one_twice():
    settings = by_counter()
    (first,) = mappings = settings["resources"]["deviceClassMappings"]
    mappings.append(first | {"name": "gpu.cores"})
    with pytest.raises(InvalidError, match="listed twice"):
        read_object(settings)
    mappings[1]["sources"] = [{"counter": first["sources"][0]["counter"] | {"name": "cores"}}]
    assert len(read_object(settings).body.resources.counter_sources[CLASS]) == 2
