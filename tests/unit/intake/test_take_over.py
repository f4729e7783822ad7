from roadstead.errors import RoadsteadError
from roadstead_intake.hub.take_over import store_in_order


async def test_no_waiting_job_is_stored_before_a_running_one_whose_write_has_failed():
    stored, failing = [], {"runs"}

    async def store(name):
        if name in failing:
            failing.clear()
            raise RoadsteadError("the bus did not answer")
        stored.append(name)

    await store_in_order(["runs"], ["second", "first"], store)
    assert stored == ["runs", "second", "first"]
