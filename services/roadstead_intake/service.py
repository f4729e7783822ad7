"""Serves the routes: the token, the size limit, and errors as JSON."""

import asyncio
import hmac
import logging
from collections.abc import Callable
from functools import partial
from typing import Protocol

from aiohttp import web

from roadstead.api.documents import MAX_BODY_BYTES, DocumentError
from roadstead.bus.connection import UnavailableError, connect, persist
from roadstead.errors import ConflictError, InvalidError, NotFoundError, RoadsteadError, quoted
from roadstead.protocol.messages import Finding
from roadstead_intake.handlers import HUB_CHECK, STORE, json_response
from roadstead_intake.routes import ROUTES, Handler, Route
from roadstead_intake.store import Store

log = logging.getLogger(__name__)


class Hub(Protocol):
    async def run(self) -> None: ...

    async def check(self) -> list[Finding]: ...


async def serve(
    nats_url: str, host: str, port: int, token: str, make_hub: Callable[[Store], Hub] | None = None
) -> None:
    if not token:
        raise RoadsteadError("intake needs a token: set ROADSTEAD_TOKEN, or give --token-file")
    async with connect(nats_url, "intake") as bus, asyncio.TaskGroup() as tasks:
        await persist("create the streams", bus.create_streams)
        app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_errors_as_json])
        app[STORE] = Store(bus)
        await app[STORE].open(tasks)
        if make_hub is not None:
            hub = make_hub(app[STORE])
            app[HUB_CHECK] = hub.check
            tasks.create_task(hub.run())
        for route in ROUTES:
            app.router.add_route(route.method, route.path, partial(_admit, route, token.encode()))
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        try:
            await _listen(runner, host, port)
            await bus.watch_connection()
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise RoadsteadError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    log.info("ready on %s port %d", *runner.addresses[0][:2])


async def _admit(route: Route, token: bytes, request: web.Request) -> web.StreamResponse:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    genuine = scheme.lower() == "bearer" and hmac.compare_digest(
        given.strip().encode(errors="replace"), token
    )
    if not genuine and not route.open_to_all:
        response = json_response(
            {"message": "a valid token is required, as `Authorization: Bearer TOKEN`"}, 401
        )
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
    for name in request.query.keys() - route.query:  # A misspelt dryRun must not store anything.
        raise InvalidError(
            "", f"unknown query parameter {quoted(name)}; this route has: {', '.join(route.query)}"
        )
    return await route.handler(request)


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        message = (
            f"the request body is too large: the limit is {MAX_BODY_BYTES // 2**20} MiB; send it in parts"
        )
        return json_response({"message": message}, 413)
    except web.HTTPException as error:
        return json_response({"message": f"{error.reason}; /v1/openapi.json lists the routes"}, error.status)
    except web.RequestPayloadError:
        return json_response({"message": "the request body is cut short or wrongly encoded"}, 400)
    except UnavailableError as error:
        response = json_response({"message": f"{error}. It is safe to repeat the request"}, 503)
        response.headers["Retry-After"] = "1"
        return response
    except NotFoundError as error:
        return json_response({"message": str(error)}, 404)
    except (DocumentError, InvalidError) as error:
        cause, index = (error.cause, error.index) if isinstance(error, DocumentError) else (error, None)
        body = {"message": str(error), "field": cause.field, "problem": cause.problem, "index": index}
        return json_response(body, 409 if isinstance(cause, ConflictError) else 400)
