"""Answers an API server's admission and conversion reviews. No review has a side effect."""

import base64
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from roadstead.api import meta
from roadstead.api.conversion import convert_object
from roadstead.api.documents import Manifest
from roadstead.api.objects import read_object
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError
from roadstead.gate.review import Keeper, Review
from roadstead.jobs.direct import is_going
from roadstead.jobs.marks import labels_of
from roadstead.jobs.submission import DEFAULT_QUEUE
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.kube.owners import Owners

PROBE_ANSWER = "the Roadstead webhook was reached"
# A list that is to be converted comes whole.
_MOST_BYTES = 256 * 2**20


def webhook_app(api: KubeApi, keeper: Keeper, is_on: Callable[[], bool]) -> web.Application:
    reviewer = _Reviewer(api, keeper)
    app = web.Application(client_max_size=_MOST_BYTES)
    for path, decide in (
        ("/mutate", reviewer.mutate),
        ("/validate", reviewer.validate),
        ("/objects", _check_object),
        ("/probe", _answer_probe),
    ):
        app.router.add_post(path, partial(_answer, partial(_admission, decide, is_on)))
    app.router.add_post("/convert", partial(_answer, _conversion))
    return app


async def _answer(respond: Callable[[Manifest], Awaitable[Manifest]], request: web.Request) -> web.Response:
    try:
        review = msgspec.json.decode(await request.read(), type=dict[str, Any])
        response = await respond(review["request"]) | {"uid": review["request"]["uid"]}
        answer = {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}
    except (msgspec.DecodeError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"the review, or its object, is malformed: {error!r}") from None
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


async def _admission(
    decide: Callable[[Manifest], Awaitable[Manifest]], is_on: Callable[[], bool], request: Manifest
) -> Manifest:
    try:
        return {"allowed": True} | (await decide(request) if is_on() else {})
    except InvalidError as error:
        return {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": str(error)}}
    except KubeError as error:
        return {"allowed": False, "status": {"code": 503, "message": f"try again: {error}"}}


async def _conversion(request: Manifest) -> Manifest:
    converted = [convert_object(item, request["desiredAPIVersion"]) for item in request["objects"]]
    return {"result": {"status": "Success"}, "convertedObjects": converted}


async def _check_object(request: Manifest) -> Manifest:
    item, old = request["object"], request.get("oldObject")
    if is_going(item):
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


class _Reviewer:
    def __init__(self, api: KubeApi, keeper: Keeper) -> None:
        self._api = api
        self._keeper = keeper
        self._owners = Owners(api)

    async def _review(self, request: Manifest) -> tuple[Review, Manifest]:
        """Owners are taken from the object as it was, so that no one edit can make a job into a child."""
        item, environment = request["object"], self._keeper.environment
        item["metadata"] = item.get("metadata", {}) | {"namespace": request["namespace"]}
        if (kind := environment.kinds.get(item["kind"])) is None:
            raise InvalidError("kind", f"{item['kind']} is no longer a kind of job; try again")
        ancestor = await self._owners.ancestor(request.get("oldObject") or item, environment)
        return Review(self._keeper, kind, ancestor), item

    async def mutate(self, request: Manifest) -> Manifest:
        review, item = await self._review(request)
        is_labelled = bool(labels_of(item).get(meta.QUEUE_LABEL))
        held = review.held(
            item, has_default_queue=is_labelled or await self._has_default_queue(request["namespace"])
        )
        parts = [("/spec", item.get("spec"), held.get("spec"))] + [
            (f"/metadata/{part}", item["metadata"].get(part), held["metadata"].get(part))
            for part in ("labels", "annotations")
        ]
        patch = [{"op": "add", "path": path, "value": new} for path, old, new in parts if old != new]
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        return {"patchType": "JSONPatch", "patch": encoded} if patch else {}

    async def _has_default_queue(self, namespace: str) -> bool:
        """It may have been applied a moment ago, with the job."""
        if self._keeper.catalog.local_queue(namespace, DEFAULT_QUEUE) is not None:
            return True
        return await self._api.exists(path_of(BY_KIND["LocalQueue"], namespace, DEFAULT_QUEUE))

    async def validate(self, request: Manifest) -> Manifest:
        review, item = await self._review(request)
        old = request.get("oldObject")
        return {"warnings": review.check_change(old, item) if old else review.check_new(item)}
