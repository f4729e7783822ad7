"""Runs a state machine on the bus: feeds it, steps it, and performs its effects."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import msgspec
import nats.errors
from nats.aio.msg import Msg

from roadstead import clock, readiness
from roadstead.bus.connection import Bus
from roadstead.bus.errors import retry_forever
from roadstead.bus.lease import Election
from roadstead.bus.paging import Pages, asks_for_next_page
from roadstead.bus.reader import Reader
from roadstead.bus.restart_loop import lead_until_deposed
from roadstead.bus.writer import Writer, WriteResult
from roadstead.protocol.machine import Effect, Erase, Fetch, Input, Machine, Send, Span, Trim, Write
from roadstead.protocol.messages import Query, Rpc
from roadstead.protocol.records import Message, Record
from roadstead.protocol.streams import Stream
from roadstead.telemetry.logs import log_spans
from roadstead.telemetry.tracing import export
from roadstead.time_slices import Turns

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
_FETCHERS = 16
# One job alone never takes this long. A machine that has worked for longer pauses before its next step,
# because a larger batch takes fewer system calls and fewer reports for each job.
_BUSY_SECONDS, _BATCH_SECONDS = 0.002, 0.02
# A query or a lease's renewal passes through several tasks, and each takes a turn of the loop.
_TURNS_BETWEEN_STEPS = 8

Q = TypeVar("Q")
A = TypeVar("A")
M = TypeVar("M")


class MachineRunner:
    """The I/O around one `Machine`: it passes in records and messages, and performs the effects."""

    def __init__(
        self,
        bus: Bus,
        machine: Machine,
        tasks: asyncio.TaskGroup,
        is_leading: Callable[[], bool],
        count: Callable[[Span, float], None],
        perform_effect: Callable[[Effect], None] | None = None,
    ) -> None:
        """`count` keeps the metrics, and `perform_effect` performs the effects that are not about the bus."""
        self.writer = Writer(bus, is_leading)
        self._is_leading = is_leading
        self._bus = bus
        self._machine = machine
        self._tasks = tasks
        self._count = count
        self._perform_effect = perform_effect
        self._readers: dict[str, Reader] = {}
        self._reading: dict[Stream, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        self._worked_seconds = 0.0
        """The CPU time of the steps since the machine last had nothing to do."""
        self._stepped: list[asyncio.Future[None]] = []
        self._answering = Turns()
        self._pages = Pages()
        self._fetchers = asyncio.Semaphore(_FETCHERS)
        bus.reconnect_listeners += [machine.on_reconnect, self.wake]
        tasks.create_task(self.writer.run())

    def wake(self) -> None:
        self._changed.set()

    async def catch_up(self) -> None:
        """Gives the machine what is stored in its streams, and from then on what is added to them."""
        for each in self._machine.inputs:
            await self._read(each)
            if each.reads == "stored":
                self._reading.pop(each.stream).cancel()
                del self._readers[each.stream.name]

    async def stand_by(self, election: Election, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Keeps the machine up to date while another process leads, so that it can take over at once.

        It asks for the lease only when it has caught up, so that it never takes it from a standby that has.
        `lead` is then called, and must call `take_over`.
        """
        for each in self._machine.inputs:
            if each.reads != "new":
                await self._read(each)
        await self._prepare()
        following = self._tasks.create_task(self._keep_prepared())

        async def take_the_lead(election: Election) -> None:
            following.cancel()
            await lead()

        readiness.follow(election.problem)
        await lead_until_deposed(election, take_the_lead)

    async def _keep_prepared(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self._prepare()

    async def _prepare(self) -> None:
        self._machine.stand_by(clock.now())
        while self._machine.has_more_work:
            await self._until_next_step()
            self._machine.stand_by(clock.now())

    async def take_over(self) -> None:
        """Reads what the last leader wrote before it stopped, in the order of the machine's inputs."""
        await self.catch_up()
        self._machine.take_over()

    async def _read(self, wanted: Input) -> None:
        stream = wanted.stream
        if stream.name not in self._readers:
            after = 0
            if wanted.reads == "new":
                after = await retry_forever(f"find {stream.name}", partial(self._bus.last_seq, stream))
            reader = self._readers[stream.name] = Reader(
                self._bus, stream, self._on_record, wanted.subject, after
            )
            reader.on_skipped = partial(self._machine.on_skipped, stream)
            self._reading[stream] = self._tasks.create_task(reader.run())
        # A record that is replaced during a replay moves past the end that the stream had when it began.
        await retry_forever(f"catch up on {stream.name}", self._readers[stream.name].drain)

    async def listen(self) -> None:
        def deliver(kind: type[Message], subject: str, reply: str, data: bytes) -> None:
            try:
                if (body := _decode(subject, data, kind)) is not None:
                    self._machine.on_message(subject, body)
                    self.wake()
            except Exception:  # No message may stop the service.
                log.exception("skipping a message on %.200r", subject)

        async def deliver_queued(kind: type[Message], message: Msg) -> None:
            deliver(kind, message.subject, message.reply, message.data)

        for subject, kind in self._machine.listens:
            subscription = await self._bus.client.subscribe(subject, cb=partial(deliver_queued, kind))
            self._bus.parser.tap(subscription, partial(deliver, kind))

    async def serve(self, rpc: Rpc[Q, A], answer: Callable[[Q], Awaitable[A]]) -> None:
        async def reply(message: Msg, query: Q) -> None:
            try:
                async with asyncio.timeout(30):
                    page = self._pages.first(msgspec.json.encode(await answer(query)))
                    await self._bus.publish(message.reply, page)
            except (nats.errors.Error, TimeoutError) as error:  # The caller times out, and may ask again.
                log.warning("cannot answer on %s: %r", rpc.subject, error)
            except Exception:  # No query may stop the service.
                log.exception("cannot answer on %s", rpc.subject)

        async def receive(message: Msg) -> None:
            if message.reply and asks_for_next_page(message.data):
                await self._bus.publish(message.reply, self._pages.next(message.data))
            elif message.reply and (query := _decode(message.subject, message.data, rpc.query)) is not None:
                self._tasks.create_task(reply(message, query))

        await self._bus.client.subscribe(rpc.subject, cb=receive)

    async def serve_fresh(self, rpc: Rpc[Query, A], answer: Callable[[Query, float], A]) -> None:
        await self.serve(rpc, partial(self.when_fresh, answer))

    async def when_fresh(self, answer: Callable[[Query, float], A], query: Query) -> A:
        """Answer from the machine, once it has read as far as the caller and has acted on that."""
        for name, reader in self._readers.items():
            await reader.reach(query.after.get(name, 0))
        self._stepped.append(stepped := asyncio.get_running_loop().create_future())
        self.wake()
        await stepped
        await self._answering.wait()
        return answer(query, clock.now())

    async def run(self) -> None:
        ticking = self._tasks.create_task(self._tick())
        while True:
            self._changed.clear()
            if not self._is_leading():
                await self._changed.wait()
                continue
            stepped, self._stepped, began = self._stepped, [], time.thread_time()
            for effect in self._machine.step(clock.now()):
                if isinstance(effect, Write):
                    self.writer.submit(effect, partial(self._on_write_result, effect), will_flush=True)
                elif not ticking.cancelling():  # Or its task group is ending, and would refuse a new task.
                    await self._perform(effect)
            await self.writer.flush()
            self._worked_seconds += time.thread_time() - began
            if self._machine.spans:
                await asyncio.sleep(0)  # The loop writes to sockets between turns, and jobs wait for that.
                self._flush_spans(clock.now())
            for waiter in stepped:
                if not waiter.done():
                    waiter.set_result(None)
            await self._until_next_step()

    async def _until_next_step(self) -> None:
        if self._machine.has_more_work:
            for _ in range(_TURNS_BETWEEN_STEPS):
                await asyncio.sleep(0)
        else:
            worked, self._worked_seconds = self._worked_seconds, 0.0
            if worked > _BUSY_SECONDS:
                await asyncio.sleep(_BATCH_SECONDS)
            await self._changed.wait()

    def _flush_spans(self, now: float) -> None:
        for span in self._machine.spans:
            self._count(span, now)
            export(span, now)
        log_spans(self._machine.spans)
        self._machine.spans.clear()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.wake()

    async def _perform(self, effect: Effect) -> None:
        if isinstance(effect, Send):
            try:
                await self._bus.publish(effect.subject, msgspec.json.encode(effect.message))
            except nats.errors.MaxPayloadError:
                log.error("dropping a message on %s, which is too large", effect.subject)
        elif isinstance(effect, Fetch):
            self._tasks.create_task(self._fetch(effect))
        elif isinstance(effect, Trim):
            purge = partial(self._bus.api, f"STREAM.PURGE.{effect.stream.name}", {"seq": effect.before})
            self._tasks.create_task(retry_forever(f"trim {effect.stream.name}", purge))
        elif isinstance(effect, Erase):
            self._tasks.create_task(self._erase(effect))
        else:
            assert self._perform_effect is not None
            self._perform_effect(effect)

    async def _erase(self, erase: Erase) -> None:
        for stream, before, later in erase.parts:
            await retry_forever(f"sweep {stream.name}", partial(self._bus.erase, stream, before, later))
        self._machine.on_erased()

    async def _fetch(self, fetch: Fetch) -> None:
        async with self._fetchers:
            seq, record = await retry_forever(
                "fetch a record", partial(self._bus.fetch, fetch.stream, fetch.subject)
            )
        if record is not None:
            self._on_record(fetch.subject, seq, record)

    def _on_record(self, subject: str, seq: int, record: Record) -> None:
        self._machine.on_record(subject, seq, record)
        self._changed.set()

    def _on_write_result(self, write: Write, result: WriteResult) -> None:
        if result.stored:
            self._machine.on_stored(write, result.seq)
        else:
            self._machine.on_conflict(write, result.seq, result.current)
        self._changed.set()


def _decode(subject: str, data: bytes, kind: type[M]) -> M | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        log.error("skipping a message on %r: %s", subject, error)
        return None
