"""Replays a stream and then follows it, in order and without loss.

nats-py's ordered consumer moves past messages that it then drops, and takes 20 s to notice a restarted
server. This one counts a message only once it has been handled, and starts again from there.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

import nats.errors
from nats.aio.msg import Msg

from roadstead.bus.connection import Bus, UnavailableError, decode_record, persist
from roadstead.errors import RoadsteadError
from roadstead.protocol.records import Record
from roadstead.protocol.streams import Stream

_HEARTBEAT_SECONDS = 2
_PATIENCE_SECONDS = 0.1

Handler = Callable[[str, int, Record], None]


class Reader:
    def __init__(self, bus: Bus, stream: Stream, handle: Handler, subject: str = "", after: int = 0) -> None:
        self.stream = stream
        self.position = after
        """Every record up to this sequence has been handled."""
        self._bus = bus
        self._handle = handle
        self._subject = subject
        self._consumer = ""
        self._inbox = ""
        self._delivered = 0
        self._heard = False
        self._broken = asyncio.Event()
        self._failure: Exception | None = None
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []

    async def run(self) -> None:
        self._bus.reconnect_listeners.append(self._broken.set)
        try:
            while True:
                await persist(f"read {self.stream.name}", self._consume)
                if self._failure is not None:
                    raise self._failure
        finally:
            self._bus.reconnect_listeners.remove(self._broken.set)

    async def catch_up(self) -> None:
        """Wait for every record that had been acknowledged when this was called."""
        await self.reach(await self._bus.last_seq(self.stream))

    async def reach(self, seq: int) -> None:
        while self.position < seq:
            waiter = (seq, asyncio.get_running_loop().create_future())
            self._waiters.append(waiter)
            delivered = self._delivered
            try:
                await asyncio.wait([waiter[1]], timeout=_PATIENCE_SECONDS)
            finally:
                self._waiters.remove(waiter)
            # The last records may be deleted or filtered out. Then only the server knows that we are done.
            if self.position < seq and self._delivered == delivered and await self._is_drained():
                self._advance(seq)

    async def _is_drained(self) -> bool:
        if not (consumer := self._consumer):
            return False
        with suppress(UnavailableError):
            info = await self._bus.api(f"CONSUMER.INFO.{self.stream.name}.{consumer}")
            handled = consumer == self._consumer and info["delivered"]["consumer_seq"] == self._delivered
            return handled and not info["num_pending"]
        return False

    async def _consume(self) -> None:
        self._broken.clear()
        if await self._bus.last_seq(self.stream) < self.position:
            raise RoadsteadError(f"{self.stream.name} has lost records that were read from it; start again")
        name = secrets.token_hex(8)
        self._inbox, self._delivered = self._bus.client.new_inbox(), 0
        subscription = await self._bus.client.subscribe(self._inbox, cb=self._on_message)
        try:
            request = {"stream_name": self.stream.name, "config": self._config(name)}
            await self._bus.api(f"CONSUMER.CREATE.{self.stream.name}.{name}", request)
            self._consumer, self._heard = name, True
            while self._heard and not self._broken.is_set():
                self._heard = False
                with suppress(TimeoutError):
                    async with asyncio.timeout(3 * _HEARTBEAT_SECONDS):
                        await self._broken.wait()
        finally:
            self._consumer = self._inbox = ""
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    def _config(self, name: str) -> dict[str, object]:
        return {
            "name": name,
            "deliver_subject": self._inbox,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.position + 1,
            "filter_subject": self._subject,
            "ack_policy": "none",
            "max_deliver": 1,
            "flow_control": True,
            "idle_heartbeat": _HEARTBEAT_SECONDS * 10**9,
            "inactive_threshold": 5 * 10**9,
            "mem_storage": True,
            "num_replicas": 1,
        }

    async def _on_message(self, message: Msg) -> None:
        if self._broken.is_set() or not self._inbox:
            return
        self._heard = True
        if message.subject == self._inbox:
            await self._on_control(message)
            return
        *_, seq, delivery, _, _ = message.reply.split(".")[:11]
        if int(delivery) != self._delivered + 1:
            self._broken.set()
            return
        try:
            if (record := decode_record(self.stream, message.subject, int(seq), message.data)) is not None:
                self._handle(message.subject, int(seq), record)
        except Exception as error:  # nats-py would only log it and go on.
            self._failure = error
            self._broken.set()
            return
        self._delivered += 1
        self._advance(int(seq))

    async def _on_control(self, message: Msg) -> None:
        headers = message.headers or {}
        if reply := message.reply or headers.get("Nats-Consumer-Stalled"):
            await self._bus.publish(reply)
        if headers.get("Status") != "100" or int(headers.get("Nats-Last-Consumer", 0)) > self._delivered:
            self._broken.set()

    def _advance(self, seq: int) -> None:
        self.position = max(self.position, seq)
        for target, waiter in self._waiters:
            if target <= seq and not waiter.done():
                waiter.set_result(None)
