"""Reads the parts of a request, within what its caller may see, and writes answers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import TypeVar

import msgspec
from aiohttp import web

from roadstead.api.meta import DEFAULT_NAMESPACE, check_dns_label
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import read_values
from roadstead.api.resources import WORKLOADS, find_resource
from roadstead.api.selectors import parse_selector
from roadstead.bus.errors import UnavailableError
from roadstead.draining import DRAIN
from roadstead.errors import InvalidError, NotFoundError
from roadstead.protocol.streams import Stream
from roadstead.telemetry.context import from_headers
from roadstead_intake.auth.authorization import Action, Caller
from roadstead_intake.http.limits import OpenWatches
from roadstead_intake.store.selection import Selection, with_job_names
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState

STORE = web.AppKey("store", Store)
TRACE_URL = web.AppKey("trace url", str)
WATCHES = web.AppKey("watches", OpenWatches)
CALLER = web.RequestKey("caller", Caller)
IDEMPOTENCY_KEY = web.RequestKey("idempotency key", str)

LINES = "application/x-ndjson"
# Changes pile up for a watch whose client has stopped reading. A client that is cut off lists again.
_UNREAD_SECONDS = 60

T = TypeVar("T")


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def read_traceparent(request: web.Request) -> str:
    return from_headers(request.headers.get("traceparent", ""), request.headers.getall("tracestate", ()))


def read_flag(request: web.Request, name: str, *, default: bool = False) -> bool:
    value = request.query.get(name, str(default)).lower()
    if value not in ("true", "1", "all", "false", "0"):
        raise InvalidError(name, "must be true or false")
    return value not in ("false", "0")


def read_count(request: web.Request, name: str) -> int | None:
    if (text := request.query.get(name)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InvalidError(name, "must be a whole number, 0 or more")
    return int(text)


def read_namespace(request: web.Request) -> str:
    if namespace := request.query.get("namespace", ""):
        check_dns_label(namespace, "namespace")
    return namespace


def read_selection(request: web.Request, action: Action = "read") -> Selection:
    """`action` is what is to be done to jobs. For any other kind, all but reading takes an admin."""
    added = request.app[STORE].view.job_resources
    resource = find_resource(
        request.match_info.get("resource") or request.query.get("resource", "workloads"), added()
    )
    names = (
        (request.match_info["name"],)
        if "name" in request.match_info
        else tuple(request.query.getall("name", ()))
    )
    selector = request.query.get("labelSelector")
    namespace = read_namespace(request) or (DEFAULT_NAMESPACE if names else "")
    if resource.is_job:
        action = "inspect" if action == "read" else action
    elif resource is not WORKLOADS and (
        action != "read" or resource.kind in ("Access", "NotificationTarget")
    ):
        action = "administer"
    selection = Selection(
        resource,
        namespace,
        names,
        parse_selector(selector, "labelSelector") if selector else None,
        find_resource(request.query["kind"], added()).kind if request.query.get("kind") else "",
        request[CALLER].authorize(action, namespace if resource.namespaced else ""),
    )
    return with_job_names(selection, request.app[STORE].view.workloads.live.values())


async def one_job(request: web.Request, action: Action, *streams: Stream) -> WorkloadState:
    """Up to date in those streams, or in all."""
    store, selection = request.app[STORE], read_selection(request, action)
    if not selection.is_of_jobs:
        raise NotFoundError(f"this is for jobs and workloads, not {selection.resource.plural}")
    await store.sync(*streams)
    return store.view.state_of(store.view.named_workloads(selection)[0])


async def read_body(request: web.Request, kind: type[T]) -> T:
    return convert(next(read_values(await request.read()), None), kind)


@asynccontextmanager
async def until_stopping() -> AsyncIterator[None]:
    """Ends a request that could outlast this intake, so that its caller goes on with another."""
    try:
        async with DRAIN.until_closing():
            yield
    except TimeoutError:
        raise UnavailableError("intake is stopping") from None


async def stream(
    request: web.Request,
    content_type: str,
    chunks: AsyncGenerator[bytes, None],
    headers: dict[str, str] | None = None,
    *,
    follows: bool = False,
) -> web.StreamResponse:
    limit = until_stopping if follows else nullcontext
    async with aclosing(chunks):
        async with limit():
            first = await anext(chunks)  # Before the headers go out, so that a failure can still be a status.
        response = web.StreamResponse(headers={"Content-Type": content_type} | (headers or {}))
        await response.prepare(request)
        try:
            async with limit():
                await response.write(first)
                async for chunk in chunks:
                    async with asyncio.timeout(_UNREAD_SECONDS if follows else None):
                        await response.write(chunk)
        except (UnavailableError, ConnectionError):
            if request.transport is not None:
                request.transport.abort()  # The client sees an unfinished body, never a short one.
    return response
