"""The route table, and the OpenAPI document that is made from it."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
from aiohttp import web

from roadstead import __version__
from roadstead.api.documents import Manifest
from roadstead.api.resources import RESOURCES
from roadstead_intake import edits, handlers

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_SELECTION = ("namespace", "name", "labelSelector", "kind")
_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_PARAMETERS: dict[str, Manifest] = {
    "resource": {"type": "string", "examples": [resource.plural for resource in RESOURCES]},
    **dict.fromkeys(("dryRun", "watch", "all", "ignoreNotFound", "follow"), _FLAG),
    **{name: {"type": "integer", "minimum": 0} for name in ("attempt", "tail")},
}


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    query: tuple[str, ...] = ()
    body: type | None = None
    open_to_all: bool = False


async def alive(request: web.Request) -> web.Response:
    """Answers while the process runs."""
    return handlers.json_response({"status": "ok"})


async def ready(request: web.Request) -> web.Response:
    """Answers 200 while intake is connected to the bus and caught up."""
    await request.app[handlers.STORE].sync()
    return handlers.json_response({"status": "ok"})


async def openapi(request: web.Request) -> web.Response:
    """This document."""
    paths: dict[str, Manifest] = {}
    schemas: Manifest = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    components = {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    info = {"title": "Roadstead", "version": __version__}
    return handlers.json_response(
        {"openapi": "3.1.0", "info": info, "paths": paths, "components": components}
    )


def _operation(route: Route, schemas: Manifest) -> Manifest:
    places = dict.fromkeys(re.findall(r"{(\w+)}", route.path), "path") | dict.fromkeys(route.query, "query")
    operation: Manifest = {
        "summary": route.handler.__doc__,
        "parameters": [
            {"name": name, "in": place, "required": place == "path", "schema": _PARAMETERS.get(name, _TEXT)}
            for name, place in places.items()
        ],
        "responses": {
            "200": {"description": "Done"},
            "default": {"description": "An error, with a `message`"},
        },
        "security": [] if route.open_to_all else [{"token": []}],
    }
    if route.body is not None:
        (schema,), found = msgspec.json.schema_components(
            [route.body], ref_template="#/components/schemas/{name}"
        )
        schemas |= found
        content = {kind: {"schema": schema} for kind in ("application/json", "application/yaml")}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


ROUTES = (
    Route("GET", "/healthz", alive, open_to_all=True),
    Route("GET", "/readyz", ready, open_to_all=True),
    Route("GET", "/v1/openapi.json", openapi),
    Route("POST", "/v1/submit", handlers.submit, ("namespace", "dryRun"), dict),
    Route("GET", "/v1/services", handlers.services),
    Route("GET", "/v1/checkup", handlers.checkup),
    Route("GET", "/v1/wait", handlers.wait, ("resource", *_SELECTION, "for", "timeout")),
    Route(
        "PATCH", "/v1/workloads/{name}", handlers.patch_workload, ("namespace", "kind"), edits.WorkloadPatch
    ),
    Route(
        "PUT", "/v1/workloads/{name}/checks/{check}", handlers.set_check, ("namespace",), edits.CheckUpdate
    ),
    Route("GET", "/v1/{resource}", handlers.list_objects, (*_SELECTION, "watch")),
    Route("DELETE", "/v1/{resource}", handlers.delete_objects, (*_SELECTION, "all", "ignoreNotFound")),
    Route("GET", "/v1/{resource}/{name}", handlers.get_object, ("namespace", "kind")),
    Route("DELETE", "/v1/{resource}/{name}", handlers.delete_objects, ("namespace", "ignoreNotFound")),
    Route("GET", "/v1/{resource}/{name}/explanation", handlers.explain, ("namespace",)),
    Route(
        "GET",
        "/v1/{resource}/{name}/logs",
        handlers.logs,
        ("namespace", "kind", "attempt", "pod", "container", "tail", "follow"),
    ),
)
