"""The routes for jobs and configuration. Each handler's docstring is its summary in the OpenAPI document."""

import asyncio
import math
import re
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, nullcontext

import msgspec
from aiohttp import web

from roadstead.api.catalog import Catalog
from roadstead.api.objects import ConfigObject
from roadstead.api.parsing.documents import Manifest, read_documents
from roadstead.api.parsing.quantity import parse_duration
from roadstead.api.resources import CLUSTERS
from roadstead.errors import InvalidError
from roadstead.jobs.reading import Item, error_context, read_in_steps
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission
from roadstead.protocol import streams
from roadstead.protocol.messages import DISPATCH_ROUNDS, QUOTA_JOBS, LogRequest
from roadstead.protocol.records import Submitter, WorkloadRecord
from roadstead.time_slices import in_slices, in_thread, list_in_slices, next_turn
from roadstead_intake.auth.authorization import Caller
from roadstead_intake.http import schemas, wait, watch
from roadstead_intake.http.logs import choose_attempt, log_lines
from roadstead_intake.http.params import (
    CALLER,
    IDEMPOTENCY_KEY,
    LINES,
    STORE,
    TRACE_URL,
    WATCHES,
    json_response,
    one_job,
    read_body,
    read_count,
    read_flag,
    read_namespace,
    read_selection,
    read_traceparent,
    stream,
    until_stopping,
)
from roadstead_intake.http.route import Route
from roadstead_intake.status.explanation import explain_workload
from roadstead_intake.status.reader import ObjectReader
from roadstead_intake.store.selection import Selection, workload_name
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.submit import patches, role_limits
from roadstead_intake.submit.commit import commit_submission
from roadstead_intake.submit.deletion import choose_deletion

# One document cannot be read in slices, so a larger body is read in a thread.
_SHORT_BYTES, _INLINE_BYTES = 2 * 2**10, 64 * 2**10


async def submit(request: web.Request) -> web.Response:
    """Store one or many manifests, YAML or JSON. If any is invalid, none is stored."""
    body, namespace, dry_run = await request.read(), read_namespace(request), read_flag(request, "dryRun")
    key = request[IDEMPOTENCY_KEY] or secrets.token_hex(16)
    store, caller = request.app[STORE], request[CALLER]
    validate = read_flag(request, "validate", default=True)

    async def read(registry: JobRegistry) -> list[Item]:
        steps = read_in_steps(read_documents(body), namespace, key, registry, validate=validate)
        if len(body) > _INLINE_BYTES or (b"&" in body and b"*" in body):  # YAML's aliases can multiply it.
            results = await in_thread(steps)
        else:
            if len(body) > _SHORT_BYTES:
                await next_turn()
            results = await list_in_slices(steps)
        if not (items := list(filter(None, results))):
            raise InvalidError("", "the request holds no manifests")
        async for part in in_slices(items):
            for item in part:
                _authorize(item, caller, store.view.catalog)
        return items

    traceparent = read_traceparent(request)
    submitter = Submitter(caller.name, caller.is_admin)
    changes = await commit_submission(store, read, traceparent, dry_run=dry_run, submitter=submitter)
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


def _authorize(item: Item, caller: Caller, catalog: Catalog) -> None:
    content, namespace = item.content, item.content.metadata.namespace
    caller.authorize("administer" if isinstance(content, ConfigObject) else "submit", namespace)
    if isinstance(content, ConfigObject):
        with error_context(item.title, item.index):
            role_limits.check_object(content)
    elif isinstance(content, Submission) and not caller.is_admin:
        with error_context(item.title, item.index):
            role_limits.check_job(content, catalog, caller.submitting_in(namespace))


async def list_objects(request: web.Request) -> web.StreamResponse:
    """List every object of a resource, or with `watch` follow them as lines of JSON."""
    store, selection = request.app[STORE], read_selection(request)
    await store.sync()
    if read_flag(request, "watch"):
        events = watch.events(store, selection, bookmark=read_flag(request, "bookmark"))
        with _as_a_watch(request, selection):
            return await stream(request, LINES, events, follows=True)
    if not selection.is_of_jobs:
        return json_response(
            {"apiVersion": "v1", "kind": "List", "items": await ObjectReader(store).objects(selection)}
        )
    return await stream(
        request, "application/json", _job_list(store, selection, await store.select_workloads(selection))
    )


def _as_a_watch(request: web.Request, selection: Selection) -> AbstractContextManager[None]:
    """One that names its objects costs little, however many jobs there are."""
    return nullcontext() if selection.names else request.app[WATCHES].counting(request[CALLER].name)


async def _job_list(
    store: Store, selection: Selection, workloads: list[WorkloadRecord]
) -> AsyncGenerator[bytes, None]:
    yield b'{"apiVersion":"v1","kind":"List","items":['
    separator = b""
    async for page in ObjectReader(store).pages(selection, workloads):
        if page:
            yield separator + msgspec.json.encode([item for _, item in page])[1:-1]
            separator = b","
    yield b"]}"


async def _rendered(store: Store, selection: Selection) -> Manifest:
    if not selection.is_of_jobs:
        return (await ObjectReader(store).objects(selection))[0]
    async for page in ObjectReader(store).pages(selection, store.view.named_workloads(selection)):
        for _, item in page:
            return item
    raise selection.not_found(selection.names[0])


async def get_object(request: web.Request) -> web.Response:
    """Read one object. A workload also answers to its job's name."""
    store, selection = request.app[STORE], read_selection(request)
    await store.sync()
    return json_response(await _rendered(store, selection))


async def delete_objects(request: web.Request) -> web.Response:
    """Delete objects by name, by label, or `all`. A job that runs is stopped."""
    store, selection = request.app[STORE], read_selection(request, "submit")
    missing_ok = read_flag(request, "ignoreNotFound")
    if not (selection.names or selection.selector or read_flag(request, "all")):
        raise InvalidError("", "give a name, a labelSelector or all=true")
    if selection.resource is CLUSTERS:
        raise InvalidError("", "a cluster cannot be deleted; drain it, and stop its agent")
    deletion = await choose_deletion(store, selection, _read_as_of(request), missing_ok=missing_ok)
    if read_flag(request, "dryRun"):
        return json_response({"deleted": deletion.names, "asOf": f"{deletion.newest:.9f}"})
    await deletion.carry_out()
    return json_response({"deleted": deletion.names})


def _read_as_of(request: web.Request) -> float:
    if (text := request.query.get("asOf")) is None:
        return math.inf
    if not re.fullmatch(r"[0-9]{1,12}\.[0-9]{9}", text):
        raise InvalidError("asOf", "must be what a dry run answered")
    return float(text)


async def services(request: web.Request) -> web.Response:
    """Say whether the quota and dispatch services answer."""
    reader = ObjectReader(request.app[STORE])
    await asyncio.gather(reader.ask(QUOTA_JOBS, [""]), reader.ask(DISPATCH_ROUNDS, [""]))
    subjects = {"quota": QUOTA_JOBS.subject, "dispatch": DISPATCH_ROUNDS.subject}
    return json_response({name: subject not in reader.silent for name, subject in subjects.items()})


async def wait_for(request: web.Request) -> web.StreamResponse:
    """Wait until the selected objects have a condition or are deleted, or until the timeout."""
    store, selection = request.app[STORE], read_selection(request)
    goal = wait.Goal.parse(request.query.get("for", ""), selection)
    timeout = parse_duration(request.query.get("timeout", "30s"), "timeout")
    await store.sync()
    updates = wait.rounds(store, selection, goal, timeout, missing_ok=read_flag(request, "ignoreNotFound"))
    with _as_a_watch(request, selection):
        if read_flag(request, "watch"):
            return await stream(request, LINES, wait.as_lines(updates), follows=True)
        async with until_stopping():
            return json_response(await wait.summed_up(updates))


async def explain(request: web.Request) -> web.Response:
    """Say why a job waits, what each cluster says of it, and how its attempts ended."""
    state = await one_job(request, "read")
    return json_response(
        await explain_workload(
            state, request.app[STORE], request[CALLER].authorize("read"), request.app[TRACE_URL]
        )
    )


async def logs(request: web.Request) -> web.StreamResponse:
    """Read a job's logs from its worker, as lines of JSON with `pod`, `container` and `text`."""
    state = await one_job(request, "inspect", streams.WORKLOADS, streams.ATTEMPTS, streams.REPORTS)
    cluster, run = choose_attempt(state, read_count(request, "attempt"))
    pod, container = (request.query.get(name, "") for name in ("pod", "container"))
    tail, follow = read_count(request, "tail"), read_flag(request, "follow")
    reader = request.headers.get("Roadstead-Reader", "")
    if not re.fullmatch(r"(\w{16,64})?", reader, re.ASCII):
        raise InvalidError("Roadstead-Reader", "must be 16 to 64 random letters or digits")
    headers = {
        "Roadstead-Workload": workload_name(state.workload),
        "Roadstead-Attempt": run.partition(".")[2],
        "Roadstead-Resumable": "true",
    }
    wanted = LogRequest(run, "", pod, container, tail, follow, reader)
    lines = log_lines(request.app[STORE], cluster, wanted, "Roadstead-Resumed" in request.headers)
    return await stream(request, LINES, lines, headers, follows=follow)


async def patch_workload(request: web.Request) -> web.Response:
    """Set `spec.active`, `spec.priorityClassRef` or `status.nominatedClusterNames`, or remove gates."""
    store, patch = request.app[STORE], await read_body(request, patches.WorkloadPatch)
    selection = read_selection(request, "submit" if patch.status is None else "dispatch")
    if patch.spec != patches.WorkloadSpecPatch() or patch.metadata.annotations:
        selection = read_selection(request, "submit")

    def edit(state: WorkloadState) -> WorkloadRecord:
        caller, workload = request[CALLER], state.workload
        if (wanted := patch.spec.priority_class_ref) and not caller.is_admin:
            role_limits.check_priority_class(
                wanted.name, workload.queue, caller.submitting_in(workload.namespace)
            )
        return patches.patched(state, patch, store.view.catalog)

    await store.edit(selection, edit)
    return json_response(await _rendered(store, selection))


async def set_check(request: web.Request) -> web.Response:
    """Set an admission check of a workload that holds quota to Pending, Ready, Retry or Rejected."""
    store, selection = request.app[STORE], read_selection(request, "dispatch")
    update = await read_body(request, patches.CheckUpdate)
    name = request.match_info["check"]
    await store.edit(
        selection, lambda state: patches.checked(state, name, update, store.view.catalog, time.time())
    )
    return json_response(await _rendered(store, selection))


_SELECTION = ("namespace", "name", "labelSelector", "kind")
_DELETION = ("ignoreNotFound", "dryRun", "asOf")
_ONE_JOB = ("namespace", "kind")
ROUTES = (
    Route(
        "POST",
        "/v1/submit",
        submit,
        "submit",
        ("namespace", "dryRun", "validate"),
        schemas.Manifests,
        schemas.Submitted,
        takes_signature=True,
        takes_headers=("Idempotency-Key", "traceparent", "tracestate"),
    ),
    Route("GET", "/v1/services", services, "read", answer=schemas.Services),
    Route(
        "GET",
        "/v1/wait",
        wait_for,
        "read",
        ("resource", *_SELECTION, "for", "timeout", "watch", "ignoreNotFound"),
        answer=schemas.Verdicts,
        lines=schemas.WaitRound,
    ),
    Route(
        "PATCH",
        "/v1/workloads/{name}",
        patch_workload,
        "read",
        _ONE_JOB,
        patches.WorkloadPatch,
        schemas.WorkloadSchema,
    ),
    Route(
        "PUT",
        "/v1/workloads/{name}/checks/{check}",
        set_check,
        "dispatch",
        ("namespace",),
        patches.CheckUpdate,
        schemas.WorkloadSchema,
    ),
    Route(
        "GET",
        "/v1/{resource}",
        list_objects,
        "read",
        (*_SELECTION, "watch", "bookmark"),
        answer=schemas.ObjectList,
        lines=schemas.WatchEvent,
    ),
    Route(
        "DELETE",
        "/v1/{resource}",
        delete_objects,
        "submit",
        (*_SELECTION, "all", *_DELETION),
        answer=schemas.Deleted,
    ),
    Route("GET", "/v1/{resource}/{name}", get_object, "read", _ONE_JOB, answer=schemas.ObjectSchema),
    Route(
        "DELETE",
        "/v1/{resource}/{name}",
        delete_objects,
        "submit",
        ("namespace", *_DELETION),
        answer=schemas.Deleted,
    ),
    Route(
        "GET",
        "/v1/{resource}/{name}/explanation",
        explain,
        "read",
        ("namespace",),
        answer=schemas.Explanation,
    ),
    Route(
        "GET",
        "/v1/{resource}/{name}/logs",
        logs,
        "inspect",
        (*_ONE_JOB, "attempt", "pod", "container", "tail", "follow"),
        answer=None,
        lines=schemas.LogLine,
        takes_headers=("Roadstead-Reader", "Roadstead-Resumed"),
        gives_headers=("Roadstead-Workload", "Roadstead-Attempt", "Roadstead-Resumable"),
    ),
)
