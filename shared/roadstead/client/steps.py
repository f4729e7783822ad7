"""What a plan may ask of the client that carries it out."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

Query = Mapping[str, str | Sequence[str] | bool | None]


def route(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="", errors="replace") for segment in segments)


@dataclass(frozen=True)
class Send:
    """Drops any earlier answer, and is replied to with a `Head`."""

    method: str
    path: str
    query: Query | None = None
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 120
    """The longest silence."""

    @property
    def target(self) -> str:
        query = (self.query or {}).items()
        given = {name: "true" if value is True else value for name, value in query if value}
        return f"{self.path}?{urlencode(given, doseq=True, errors='replace')}".removesuffix("?")


@dataclass(frozen=True)
class Head:
    status: int
    headers: Mapping[str, str]
    """Their names are in lower case."""


class Read:
    """Is replied to with some more of the answer, or with nothing at its end."""


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Emit:
    """Hands a value to the caller."""

    value: Any


T = TypeVar("T")
Step = Send | Read | Pause | Emit
Plan = Generator[Step, Any, T]
"""A `Send` or a `Read` that fails is thrown into it, as an `ApiError` with the status 0."""
