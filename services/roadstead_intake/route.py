"""One row of the route table."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web

from roadstead_intake.access import Action

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    action: Action | None
    """The least that a caller must be allowed somewhere. None for a route that is open to all."""
    query: tuple[str, ...] = ()
    body: type | None = None
    answer: Any = dict
    """The type of its JSON answer, for the OpenAPI document."""
    takes_signature: bool = False
