"""A busy machine and a burst of records leave the loop free for everything else."""

import asyncio
from types import SimpleNamespace

import pytest

from roadstead.bus import fast_parser, machine_runner
from roadstead.bus.connection import BusSettings, connect
from roadstead.bus.machine_runner import MachineRunner
from roadstead.errors import RestartRequiredError
from roadstead.protocol.machine import Fetch, Machine
from roadstead.protocol.messages import QUOTA_JOBS, Query
from roadstead.protocol.streams import REPORTS
from tests.support.turns import longest_turn


class Busy(Machine):
    has_more_work = True

    def __init__(self):
        self.spans, self.steps = [], 0

    def step(self, now):
        self.steps += 1
        return []


async def with_runner(nats, machine, use):
    async with connect(BusSettings(nats.url), "test") as bus, asyncio.TaskGroup() as tasks:
        before = asyncio.all_tasks()
        runner = MachineRunner(bus, machine, tasks, lambda: True, lambda span, now: None)
        tasks.create_task(runner.run())
        await asyncio.sleep(0)
        started = asyncio.all_tasks() - before
        result = await use(bus, runner)
        for task in started:
            task.cancel()
    return result


async def test_a_machine_that_always_has_more_work_answers_over_the_bus(nats):
    async def use(bus, runner):
        await runner.serve_fresh(QUOTA_JOBS, lambda query, now: {})
        return await bus.ask(QUOTA_JOBS, Query(), 30)

    assert await with_runner(nats, Busy(), use) == {}


async def test_work_that_takes_several_turns_does_not_wait_for_a_step_at_each(nats):
    async def use(bus, runner):
        before = machine.steps
        for _ in range(40):
            await asyncio.sleep(0)
        return machine.steps - before

    machine = Busy()
    assert 0 < await with_runner(nats, machine, use) <= 10


@pytest.mark.parametrize(("seconds", "steps"), [(0.001, 2), (0.003, 1)])
async def test_only_a_step_that_took_long_is_followed_by_a_pause(nats, monkeypatch, seconds, steps):
    async def use(bus, runner):
        runner.wake()
        for _ in range(10):
            await asyncio.sleep(0)
        return machine.steps

    machine = Busy()
    machine.has_more_work = False
    monkeypatch.setattr(machine_runner, "time", SimpleNamespace(thread_time=lambda: seconds * machine.steps))
    for name in ("_BATCH_SECONDS", "TICK_SECONDS"):
        monkeypatch.setattr(machine_runner, name, 3600)
    assert await with_runner(nats, machine, use) == steps


async def test_questions_that_waited_for_one_step_are_answered_in_separate_turns(nats):
    def answer(query, now):
        return sum(n for n in range(5000))

    async def use(bus, runner):
        return await longest_turn(asyncio.gather(*(runner.when_fresh(answer, Query()) for _ in range(20))))

    _, share = await with_runner(nats, Busy(), use)
    assert share < 0.2


async def test_a_burst_of_records_is_handled_in_several_turns_and_in_order(monkeypatch):
    taken = []
    monkeypatch.setattr(fast_parser, "time", SimpleNamespace(monotonic=lambda: len(taken) / 1000))
    parser = fast_parser.FastParser(SimpleNamespace())
    parser.tap(SimpleNamespace(_id=1), lambda subject, reply, body: taken.append(int(body)))

    async def read():
        for start in range(0, 500, 10):  # As nats-py does while its buffer has bytes.
            await parser.parse(b"".join(b"MSG a 1 3\r\n%03d\r\n" % n for n in range(start, start + 10)))

    _, share = await longest_turn(read())
    assert taken == list(range(500))
    assert share < 0.1


async def test_a_service_that_has_to_start_again_starts_no_task_meanwhile(nats):
    class Fetching(Busy):
        def step(self, now):
            return [Fetch(REPORTS, "none")] if has_failed else []

    async def fail():
        nonlocal has_failed
        await asyncio.sleep(0)
        has_failed = True
        raise RestartRequiredError("the store has changed")

    async def lead(runner):
        """As under an election, it hears of the failure only some turns later."""
        running = asyncio.create_task(runner.run())
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(50):
                await asyncio.sleep(0)
            assert not running.done()
            running.cancel()

    has_failed = False
    async with connect(BusSettings(nats.url), "test") as bus:
        with pytest.raises(ExceptionGroup) as raised:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(fail())
                await lead(MachineRunner(bus, Fetching(), tasks, lambda: True, lambda span, now: None))
    assert [type(each) for each in raised.value.exceptions] == [RestartRequiredError]
