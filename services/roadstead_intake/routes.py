"""The route table, and the OpenAPI document that is made from it."""

import re

import msgspec
from aiohttp import web

from roadstead import __version__
from roadstead.api.documents import Manifest
from roadstead.api.resources import RESOURCES
from roadstead_intake import admin_handlers as admin
from roadstead_intake import edits, handlers, tenant_routes
from roadstead_intake.credentials import CredentialRequest, Rotation
from roadstead_intake.dashboard import routes as dashboard
from roadstead_intake.notifications import routes as notifications
from roadstead_intake.requests import STORE, json_response
from roadstead_intake.route import Route

_SELECTION = ("namespace", "name", "labelSelector", "kind")
_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_PARAMETERS: dict[str, Manifest] = {
    "resource": {"type": "string", "examples": [resource.plural for resource in RESOURCES]},
    **dict.fromkeys(("dryRun", "watch", "all", "ignoreNotFound", "follow"), _FLAG),
    **{name: {"type": "integer", "minimum": 0} for name in ("attempt", "tail", "after", "limit")},
}


async def alive(request: web.Request) -> web.Response:
    """Answers while the process runs."""
    return json_response({"status": "ok"})


async def ready(request: web.Request) -> web.Response:
    """Answers 200 while intake is connected to the bus and caught up."""
    await request.app[STORE].sync()
    return json_response({"status": "ok"})


async def openapi(request: web.Request) -> web.Response:
    """This document."""
    paths: dict[str, Manifest] = {}
    schemas: Manifest = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    components = {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    info = {"title": "Roadstead", "version": __version__}
    return json_response({"openapi": "3.1.0", "info": info, "paths": paths, "components": components})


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
        "security": [] if route.action is None else [{"token": []}],
    }
    if route.body is not None:
        (schema,), found = msgspec.json.schema_components(
            [route.body], ref_template="#/components/schemas/{name}"
        )
        schemas |= found
        content = {kind: {"schema": schema} for kind in ("application/json", "application/yaml")}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


_ONE_JOB = ("namespace", "kind")
ROUTES = (
    Route("GET", "/healthz", alive, None),
    Route("GET", "/readyz", ready, None),
    Route("GET", "/v1/openapi.json", openapi, "read"),
    Route(
        "POST", "/v1/submit", handlers.submit, "submit", ("namespace", "dryRun"), dict, takes_signature=True
    ),
    *tenant_routes.ROUTES,
    *dashboard.ROUTES,
    *notifications.ROUTES,
    Route("GET", "/v1/services", handlers.services, "read"),
    Route("GET", "/v1/checkup", admin.checkup, "administer"),
    Route("GET", "/v1/audit", admin.audit, "administer", ("after", "limit")),
    Route("GET", "/v1/credentials", admin.list_credentials, "administer"),
    Route("POST", "/v1/credentials", admin.issue_credential, "administer", (), CredentialRequest),
    Route(
        "POST", "/v1/credentials/cluster/{name}/rotation", admin.rotate_credential, "administer", (), Rotation
    ),
    Route("DELETE", "/v1/credentials/{kind}/{name}", admin.revoke_credential, "administer"),
    Route("GET", "/v1/wait", handlers.wait, "read", ("resource", *_SELECTION, "for", "timeout")),
    Route("PATCH", "/v1/workloads/{name}", handlers.patch_workload, "read", _ONE_JOB, edits.WorkloadPatch),
    Route(
        "PUT",
        "/v1/workloads/{name}/checks/{check}",
        handlers.set_check,
        "dispatch",
        ("namespace",),
        edits.CheckUpdate,
    ),
    Route("GET", "/v1/{resource}", handlers.list_objects, "read", (*_SELECTION, "watch")),
    Route(
        "DELETE", "/v1/{resource}", handlers.delete_objects, "submit", (*_SELECTION, "all", "ignoreNotFound")
    ),
    Route("GET", "/v1/{resource}/{name}", handlers.get_object, "read", _ONE_JOB),
    Route(
        "DELETE", "/v1/{resource}/{name}", handlers.delete_objects, "submit", ("namespace", "ignoreNotFound")
    ),
    Route("GET", "/v1/{resource}/{name}/explanation", handlers.explain, "read", ("namespace",)),
    Route(
        "GET",
        "/v1/{resource}/{name}/logs",
        handlers.logs,
        "inspect",
        (*_ONE_JOB, "attempt", "pod", "container", "tail", "follow"),
    ),
)
