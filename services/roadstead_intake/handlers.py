"""The HTTP routes. Each handler's docstring is its summary in the OpenAPI document."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import TypeVar

import msgspec
from aiohttp import web

from roadstead.api.decode import convert
from roadstead.api.documents import Manifest, read_documents, read_values
from roadstead.api.meta import DEFAULT_NAMESPACE, check_dns_label
from roadstead.api.quantity import parse_duration
from roadstead.api.resources import CLUSTERS, find_resource
from roadstead.api.selectors import parse_selector
from roadstead.bus.connection import UnavailableError
from roadstead.errors import InvalidError, NotFoundError
from roadstead.jobs.environment import Environment
from roadstead.jobs.reading import Item, read_items
from roadstead.protocol.messages import DISPATCH_ROUNDS, QUOTA_JOBS, LogRequest
from roadstead.protocol.records import Workload
from roadstead_intake import edits, watching
from roadstead_intake.account import give_account
from roadstead_intake.checkup import HubCheck, check_fleet
from roadstead_intake.logs import choose_attempt, log_lines
from roadstead_intake.reads import Reads
from roadstead_intake.store import Store
from roadstead_intake.view import Selection, Standing, workload_name

STORE = web.AppKey("store", Store)
HUB_CHECK: web.AppKey[HubCheck] = web.AppKey("hub check")

# A larger body is parsed in a thread, so that other requests are served meanwhile.
_INLINE_BYTES = 128 * 2**10

T = TypeVar("T")


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def _flag(request: web.Request, name: str) -> bool:
    value = request.query.get(name, "false").lower()
    if value not in ("true", "1", "all", "false", "0"):
        raise InvalidError(name, "must be true or false")
    return value not in ("false", "0")


def _count(request: web.Request, name: str) -> int | None:
    if (text := request.query.get(name)) is not None and not (
        text.isascii() and text.isdigit() and len(text) < 10
    ):
        raise InvalidError(name, "must be a whole number, 0 or more")
    return None if text is None else int(text)


def _namespace(request: web.Request) -> str:
    if namespace := request.query.get("namespace", ""):
        check_dns_label(namespace, "namespace")
    return namespace


def _selection(request: web.Request) -> Selection:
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
    return Selection(
        resource,
        _namespace(request) or (DEFAULT_NAMESPACE if names else ""),
        names,
        parse_selector(selector, "labelSelector") if selector else None,
        find_resource(request.query["kind"], added()).kind if request.query.get("kind") else "",
    )


async def _one_job(request: web.Request) -> Standing:
    store, selection = request.app[STORE], _selection(request)
    if not selection.is_of_jobs:
        raise NotFoundError(f"this is for jobs and workloads, not {selection.resource.plural}")
    await store.sync()
    return store.view.standing(store.view.select_workloads(selection)[0])


async def _body(request: web.Request, kind: type[T]) -> T:
    return convert(next(read_values(await request.read()), None), kind)


async def _stream(
    request: web.Request, content_type: str, chunks: AsyncIterator[bytes]
) -> web.StreamResponse:
    first = await anext(chunks)  # Until this is there, a failure can still be an HTTP status.
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(request)
    try:
        await response.write(first)
        async for chunk in chunks:
            await response.write(chunk)
    except (UnavailableError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()  # The client sees an unfinished body, never a short one.
    return response


async def submit(request: web.Request) -> web.Response:
    """Store one or many manifests, YAML or JSON. If any is invalid, none is stored."""
    body, namespace, dry_run = await request.read(), _namespace(request), _flag(request, "dryRun")
    key = request.headers.get("Idempotency-Key") or secrets.token_hex(16)

    async def read(environment: Environment) -> list[Item]:
        parse = partial(read_items, read_documents(body), namespace, key, environment)
        if not (items := parse() if len(body) <= _INLINE_BYTES else await asyncio.to_thread(parse)):
            raise InvalidError("", "the request holds no manifests")
        return items

    changes = await request.app[STORE].submit(read, request.headers.get("traceparent", ""), dry_run=dry_run)
    results = [
        {
            "kind": change.item.content.kind,
            "namespace": change.item.content.metadata.namespace,
            "name": change.item.content.metadata.name,
            "action": change.action,
            "notes": change.notes,
        }
        for change in changes
    ]
    return json_response({"items": results})


async def list_objects(request: web.Request) -> web.StreamResponse:
    """List every object of a resource, or with `watch` follow them as lines of JSON."""
    store, selection = request.app[STORE], _selection(request)
    await store.sync()
    if _flag(request, "watch"):
        return await _stream(request, "application/x-ndjson", watching.events(store, selection))
    if not selection.is_of_jobs:
        return json_response(
            {"apiVersion": "v1", "kind": "List", "items": await Reads(store).objects(selection)}
        )
    return await _stream(
        request, "application/json", _job_list(store, selection, store.view.select_workloads(selection))
    )


async def _job_list(store: Store, selection: Selection, workloads: list[Workload]) -> AsyncIterator[bytes]:
    yield b'{"apiVersion":"v1","kind":"List","items":['
    separator = b""
    async for page in Reads(store).pages(selection, workloads):
        if page:
            yield separator + msgspec.json.encode(page)[1:-1]
            separator = b","
    yield b"]}"


async def _rendered(store: Store, selection: Selection) -> Manifest:
    if not selection.is_of_jobs:
        return (await Reads(store).objects(selection))[0]
    async for page in Reads(store).pages(selection, store.view.select_workloads(selection)):
        for item in page:
            return item
    raise selection.not_found(selection.names[0])


async def get_object(request: web.Request) -> web.Response:
    """Read one object. A workload also answers to its job's name."""
    store, selection = request.app[STORE], _selection(request)
    await store.sync()
    return json_response(await _rendered(store, selection))


async def delete_objects(request: web.Request) -> web.Response:
    """Delete objects by name, by label, or `all`. A job that runs is stopped."""
    store, selection = request.app[STORE], _selection(request)
    missing_ok = _flag(request, "ignoreNotFound")
    if not (selection.names or selection.selector or _flag(request, "all")):
        raise InvalidError("", "give a name, a labelSelector or all=true")
    if selection.resource is CLUSTERS:
        raise InvalidError("", "a cluster cannot be deleted; drain it, and stop its agent")
    if selection.is_of_jobs:
        workloads = await store.delete_workloads(selection, missing_ok=missing_ok)
        names = [
            each.name if each.kind == selection.resource.kind else workload_name(each) for each in workloads
        ]
    else:
        await store.sync()
        items = store.view.select_objects(selection, missing_ok=missing_ok)
        await store.delete_objects(items)
        names = [item.metadata.name for item in items]
    return json_response({"deleted": names})


async def services(request: web.Request) -> web.Response:
    """Say whether the quota and dispatch services answer."""
    reads = Reads(request.app[STORE])
    await asyncio.gather(reads.ask(QUOTA_JOBS, [""]), reads.ask(DISPATCH_ROUNDS, [""]))
    subjects = {"quota": QUOTA_JOBS.subject, "dispatch": DISPATCH_ROUNDS.subject}
    return json_response({name: subject not in reads.silent for name, subject in subjects.items()})


async def checkup(request: web.Request) -> web.Response:
    """Check the bus, the services, the hub and each worker, and say how to fix what is wrong."""
    found = await check_fleet(request.app[STORE], request.app.get(HUB_CHECK))
    items = [
        {"of": part} | msgspec.to_builtins(each) for part, findings in found.items() for each in findings
    ]
    return json_response({"items": items})


async def wait(request: web.Request) -> web.Response:
    """Wait until the selected objects have a condition or are deleted, or until the timeout."""
    store, selection = request.app[STORE], _selection(request)
    goal = watching.Goal.parse(request.query.get("for", ""), selection)
    timeout = parse_duration(request.query.get("timeout", "30s"), "timeout")
    await store.sync()
    return json_response(await watching.wait_for(store, selection, goal, timeout))


async def explain(request: web.Request) -> web.Response:
    """Say why a job waits, what each cluster says of it, and how its attempts ended."""
    return json_response(await give_account(await _one_job(request), request.app[STORE]))


async def logs(request: web.Request) -> web.StreamResponse:
    """Read a job's logs from its worker, as lines of JSON with `pod`, `container` and `text`."""
    cluster, run = choose_attempt(await _one_job(request), _count(request, "attempt"))
    pod, container = (request.query.get(name, "") for name in ("pod", "container"))
    wanted = LogRequest(run, "", pod, container, _count(request, "tail"), _flag(request, "follow"))
    return await _stream(request, "application/x-ndjson", log_lines(request.app[STORE], cluster, wanted))


async def patch_workload(request: web.Request) -> web.Response:
    """Set a workload's `spec.active`, `spec.priorityClassRef` or `status.nominatedClusterNames`."""
    store, selection, patch = (
        request.app[STORE],
        _selection(request),
        await _body(request, edits.WorkloadPatch),
    )
    await store.edit(selection, lambda standing: edits.patched(standing, patch, store.view.catalog))
    return json_response(await _rendered(store, selection))


async def set_check(request: web.Request) -> web.Response:
    """Set an admission check of a workload that holds quota to Pending, Ready, Retry or Rejected."""
    store, selection, update = (
        request.app[STORE],
        _selection(request),
        await _body(request, edits.CheckUpdate),
    )
    name = request.match_info["check"]
    await store.edit(
        selection, lambda standing: edits.checked(standing, name, update, store.view.catalog, time.time())
    )
    return json_response(await _rendered(store, selection))
