"""A small blocking client for intake. It uses the standard library, so that commands start quickly."""

import http.client
import json
import os
import secrets
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import yaml

from roadstead.errors import RoadsteadError, quoted

Query = Mapping[str, str | Sequence[str] | bool | None]

_PAUSE_SECONDS = 0.2


class ApiError(RoadsteadError):
    def __init__(self, status: int, body: dict[str, Any]) -> None:
        """`status` is 0 if there was no answer."""
        super().__init__(body.get("message", f"HTTP {status}"))
        self.status = status
        self.body = body

    @property
    def is_passing(self) -> bool:
        return self.status in (0, 429, 502, 503, 504)


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "roadstead"


def route(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


class Client:
    def __init__(self, server: str, token: str, patience: float = 3.0, authority: Path | None = None) -> None:
        """A request that fails in passing is repeated for `patience` seconds, which every route allows."""
        try:
            self._url = urlsplit(server)
            usable = self._url.scheme in ("http", "https") and self._url.hostname and self._url.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise RoadsteadError(f"the server must look like http://HOST:PORT, not {quoted(server)}")
        if not (token.isascii() and token.isprintable()):
            raise RoadsteadError("the token may hold only printable ASCII characters")
        self.server = server
        self._token = token
        self._patience = patience
        self._authority = authority

    @classmethod
    def from_context(cls, path: Path) -> "Client":
        try:
            context = yaml.safe_load(path.read_bytes())
            authority = (
                context.get("certificate-authority") and path.parent / context["certificate-authority"]
            )
            return cls(str(context["server"]), str(context["token"]), authority=authority)
        except FileNotFoundError:
            raise RoadsteadError(
                f"there is no context file at {path}: run `roadstead up`, or point ROADSTEAD_CONTEXT at one"
            ) from None
        except (yaml.YAMLError, KeyError, TypeError, AttributeError):
            raise RoadsteadError(f"{path} must be YAML with a `server` and a `token`") from None

    def call(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        timeout: float = 120,
    ) -> Any:
        key, first_failure = secrets.token_hex(16), None
        while True:
            try:
                with self._open(method, path, query, body, timeout, key) as response:
                    return _parse(response.status, response.read())
            except ApiError as error:
                first_failure = first_failure or time.monotonic()
                if not error.is_passing or time.monotonic() - first_failure >= self._patience:
                    raise
            time.sleep(_PAUSE_SECONDS)

    def lines(self, path: str, query: Query) -> Iterator[Any]:
        """A stream of JSON lines. It raises if the stream is cut."""
        with self._open("GET", path, query, None, 60, "") as response:
            rest = b""
            while chunk := response.read1(2**16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from (_parse(response.status, line) for line in lines if line)

    @contextmanager
    def _open(
        self, method: str, path: str, query: Query | None, body: bytes | None, timeout: float, key: str
    ) -> Iterator[http.client.HTTPResponse]:
        host, port = self._url.hostname or "", self._url.port
        connection = http.client.HTTPConnection(host, port, timeout=timeout)
        if self._url.scheme == "https":
            tls = ssl.create_default_context(cafile=self._authority)
            connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=tls)
        given = {name: "true" if value is True else value for name, value in (query or {}).items() if value}
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "Idempotency-Key": key,
        }
        try:
            target = f"{self._url.path.rstrip('/')}{path}?{urlencode(given, doseq=True, errors='replace')}"
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise ApiError(response.status, _parse(response.status, response.read()))
            yield response
        except (OSError, http.client.HTTPException) as error:
            raise ApiError(0, {"message": f"cannot reach {self.server}: {error}"}) from None
        finally:
            connection.close()


def _parse(status: int, data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        raise ApiError(status, {"message": f"the server answered HTTP {status}: {quoted(data)}"}) from None
