"""One connection to NATS, which never gives up."""

import asyncio
import base64
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import nats.errors
from nats.aio.client import Client

from roadstead.errors import RoadsteadError, quoted
from roadstead.protocol.messages import Topic
from roadstead.protocol.records import FORMAT, Record
from roadstead.protocol.streams import CLAIMS, LEDGER, STREAMS, Stream

log = logging.getLogger(__name__)

OLDEST_SERVER = (2, 9, 10)
RETRY_SECONDS = 0.25
CLAIM_LIFETIME_SECONDS = 600

_NO_SUCH_MESSAGE = 10037
_NO_SUCH_STREAM = 10059
_decoders = {stream.name: msgspec.json.Decoder(stream.record).decode for stream in STREAMS}

T = TypeVar("T")
Q = TypeVar("Q")


class UnavailableError(RoadsteadError):
    """The bus, or a service on it, did not answer. Trying again may work."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


def decode_record(stream: Stream, subject: str, seq: int, data: bytes) -> Record | None:
    try:
        return _decoders[stream.name](data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = f"record {seq} of {stream.name} ({quoted(subject, 200)}) is not in format {FORMAT}: {error}"
        if stream.vital:
            raise RoadsteadError(f"{problem}. It is damaged, or a newer Roadstead wrote it") from None
        log.error("skipping %s", problem)
        return None


def _honour_cancellation() -> None:
    """nats-py swallows some cancellations, and so does the `asyncio.wait_for` that it uses, before 3.12."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError


async def persist(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Keep trying for as long as the bus is unavailable."""
    told = ""
    while True:
        _honour_cancellation()
        try:
            return await attempt()
        except UnavailableError as error:
            if str(error) != told:
                told = str(error)
                log.warning("cannot %s yet: %s", what, error)
        await asyncio.sleep(RETRY_SECONDS)


class Bus:
    def __init__(self) -> None:
        self.client = Client()
        self.reconnect_listeners: list[Callable[[], None]] = []
        self._closed = asyncio.Event()
        self._last_error = ""

    async def watch_connection(self) -> None:
        await self._closed.wait()
        raise RoadsteadError(f"NATS closed the connection: {self.client.last_error}")

    async def _request(self, subject: str, body: object, timeout: float) -> bytes:
        if not self.client.is_connected:
            raise UnavailableError("NATS is not connected")
        try:
            return (await self.client.request(subject, msgspec.json.encode(body), timeout)).data
        except nats.errors.NoRespondersError:
            raise UnavailableError("it is not running") from None
        except nats.errors.Error as error:
            raise UnavailableError(f"it did not answer ({error})") from None
        finally:
            _honour_cancellation()

    async def publish(
        self, subject: str, data: bytes = b"", reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        """Sent once or not at all. Nothing is buffered during an outage, so nothing arrives long after."""
        if self.client.is_connected:
            with suppress(nats.errors.ConnectionClosedError):
                await self.client.publish(subject, data, reply, headers)
            _honour_cancellation()

    async def api(self, operation: str, body: object = None) -> dict[str, Any]:
        try:
            reply: dict[str, Any] = msgspec.json.decode(
                await self._request(f"$JS.API.{operation}", body or {}, 5)
            )
        except UnavailableError as error:
            raise UnavailableError(f"JetStream is unavailable: {error}") from None
        if failure := reply.get("error"):
            raise UnavailableError(
                f"JetStream answered: {failure.get('description')}", failure.get("err_code", 0)
            )
        return reply

    async def ask(self, topic: Topic[Q, T], question: Q, timeout: float = 3.0) -> T:
        data = await self._request(topic.subject, question, timeout)
        try:
            return msgspec.json.decode(data, type=topic.answer)
        except msgspec.DecodeError as error:
            raise UnavailableError(f"its answer could not be read ({error})") from None

    async def last_seq(self, stream: Stream) -> int:
        return int((await self.api(f"STREAM.INFO.{stream.name}"))["state"]["last_seq"])

    async def last_message(self, stream: Stream, subject: str) -> tuple[int, bytes]:
        """From the stream's leader, so never stale. Sequence 0 if there is none."""
        try:
            message = (await self.api(f"STREAM.MSG.GET.{stream.name}", {"last_by_subj": subject}))["message"]
        except UnavailableError as error:
            if error.code == _NO_SUCH_MESSAGE:
                return 0, b""
            raise
        return message["seq"], base64.b64decode(message.get("data", ""))

    async def fetch(self, stream: Stream, subject: str) -> tuple[int, Record | None]:
        seq, data = await self.last_message(stream, subject)
        return seq, decode_record(stream, subject, seq, data) if seq else None

    async def create_streams(self) -> None:
        """Streams that exist are left as they are, so an operator's limits and replicas stay."""
        for stream in STREAMS:
            try:
                await self.last_seq(stream)
            except UnavailableError as error:
                if error.code != _NO_SUCH_STREAM:
                    raise
                await self.api(f"STREAM.CREATE.{stream.name}", _stream_config(stream))

    async def _on_error(self, error: Exception) -> None:
        if (text := str(error) or type(error).__name__) != self._last_error:
            self._last_error = text
            log.warning("NATS: %s", text)

    async def _on_reconnect(self) -> None:
        log.info("connected to NATS again")
        self._last_error = ""
        for listener in list(self.reconnect_listeners):
            listener()

    async def _on_close(self) -> None:
        self._closed.set()


def _stream_config(stream: Stream) -> dict[str, object]:
    config = {"name": stream.name, "subjects": [stream.subject(">")], "storage": "file", "discard": "new"}
    if stream is LEDGER:
        return dict(config)
    if stream is CLAIMS:  # Write-once: the server itself refuses a second claim, whatever its headers say.
        lifetime = CLAIM_LIFETIME_SECONDS * 10**9
        return {**config, "max_msgs_per_subject": 1, "discard_new_per_subject": True, "max_age": lifetime}
    return {**config, "max_msgs_per_subject": 1}


@asynccontextmanager
async def connect(urls: str, name: str) -> AsyncIterator[Bus]:
    """`urls` are separated by commas, and may hold a user and password."""
    servers = [url.strip() for url in urls.split(",")]
    if not all(urlsplit(url).scheme in ("nats", "tls") for url in servers):
        raise RoadsteadError("--nats-url must look like nats://HOST:PORT or tls://HOST:PORT")
    bus = Bus()
    await bus.client.connect(
        servers,
        name=f"roadstead-{name}",
        max_reconnect_attempts=-1,
        reconnect_time_wait=RETRY_SECONDS,  # type: ignore[arg-type]
        ping_interval=5,
        max_outstanding_pings=3,
        error_cb=bus._on_error,
        reconnected_cb=bus._on_reconnect,
        closed_cb=bus._on_close,
    )
    try:
        version = bus.client.connected_server_version
        if (version.major, version.minor, version.patch) < OLDEST_SERVER:
            found = f"{version.major}.{version.minor}.{version.patch}"
            raise RoadsteadError(f"nats-server {found} is too old; Roadstead needs 2.9.10 or later")
        yield bus
    finally:
        with suppress(OSError):  # It flushes, and the server may have gone first.
            await bus.client.close()
