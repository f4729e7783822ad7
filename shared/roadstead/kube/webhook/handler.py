"""Answers an API server's admission and conversion reviews."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import web

from roadstead.api.kueue.conversion import convert_object
from roadstead.api.objects import read_object
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs.cluster_native import is_terminating, unreadable
from roadstead.kube.api import KubeApi, KubeError
from roadstead.kube.decoding import decode_object
from roadstead.kube.webhook.job_reviews import JobReviewer
from roadstead.webhook.review import WebhookContext

log = logging.getLogger(__name__)

Decide = Callable[[Manifest], Awaitable[Manifest]]

PROBE_ANSWER = "the Roadstead webhook was reached"
# A list that is to be converted comes whole.
_MOST_BYTES = 256 * 2**20


def webhook_app(
    api: KubeApi, context: WebhookContext, is_on: Callable[[], bool], check_workload: Decide | None = None
) -> web.Application:
    reviewer = JobReviewer(api, context)
    app = web.Application(client_max_size=_MOST_BYTES)
    for path, decide in (
        ("/mutate", reviewer.mutate),
        ("/validate", reviewer.validate),
        ("/other-kinds", reviewer.check_other_kind),
        ("/objects", _check_object),
        ("/probe", _answer_probe),
        *([("/workloads", check_workload)] if check_workload else ()),
    ):
        app.router.add_post(path, partial(_answer, partial(_admission, decide, is_on)))
    app.router.add_post("/convert", partial(_answer, _conversion))
    return app


async def _answer(respond: Decide, request: web.Request) -> web.Response:
    try:
        review = decode_object(await request.read())
        response = await respond(review["request"]) | {"uid": review["request"]["uid"]}
        answer = {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}
    except (msgspec.DecodeError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"the review, or its object, is malformed: {error!r}") from None
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


async def _admission(decide: Decide, is_on: Callable[[], bool], request: Manifest) -> Manifest:
    try:
        return {"allowed": True} | (await decide(request) if is_on() else {})
    except InvalidError as error:
        return {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": str(error)}}
    except KubeError as error:
        return {"allowed": False, "status": {"code": 503, "message": f"try again: {error}"}}
    except Exception as error:  # Nothing vouches for the object, which no schema may have checked yet.
        problem = unreadable(error)
        log.warning("refused %s/%s: %s", request.get("namespace"), request.get("name"), problem)
        return {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": problem}}


async def _conversion(request: Manifest) -> Manifest:
    converted = [convert_object(item, request["desiredAPIVersion"]) for item in request["objects"]]
    return {"result": {"status": "Success"}, "convertedObjects": converted}


async def _check_object(request: Manifest) -> Manifest:
    item, old = request["object"], request.get("oldObject")
    if is_terminating(item):
        return {}
    try:
        return {"warnings": read_object(item).notes}
    except InvalidError:
        if old is None or item.get("spec") != old.get("spec") or _is_valid(old):
            raise
        return {}  # It was wrong before, and this is somebody's label or finalizer.


def _is_valid(item: Manifest) -> bool:
    try:
        read_object(item)
    except InvalidError:
        return False
    return True


async def _answer_probe(request: Manifest) -> Manifest:
    raise InvalidError("", PROBE_ANSWER)
