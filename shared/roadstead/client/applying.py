"""The operation that submits manifests, in as many requests as they need."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec

from roadstead.api.meta import encode_manifest
from roadstead.api.parsing.documents import MAX_BODY_BYTES, Document, DocumentError, read_documents
from roadstead.client.errors import ApiError
from roadstead.client.exchange import RetryPolicy, call, new_key
from roadstead.client.results import Applied, Progress
from roadstead.client.splitting import CARRIED, CONFIGURATION, Encoded, Part, Splitter
from roadstead.client.steps import Emit, Operation, Query, SendRequest, route
from roadstead.errors import InvalidError, RoadsteadError, quoted


def prepare(manifests: object, namespace: str = "") -> Splitter:
    documents = [Encoded(number, each, _encode(each)) for number, each in enumerate(_read(manifests))]
    if not documents:
        raise RoadsteadError("there are no manifests to apply")
    return Splitter(documents, namespace)


def _read(manifests: object) -> Iterator[Document]:
    if isinstance(manifests, os.PathLike):
        yield from read_documents(Path(manifests).read_bytes(), str(manifests))
    elif isinstance(manifests, str | bytes):
        yield from read_documents(manifests.encode() if isinstance(manifests, str) else manifests)
    elif isinstance(manifests, Iterable) and not isinstance(manifests, Mapping):
        for number, each in enumerate(manifests, 1):
            yield from _documents_of(each, f"manifest {number}")
    else:
        yield from _documents_of(manifests, "manifest 1")


def _documents_of(value: object, place: str) -> Iterable[Document]:
    if isinstance(value, Document):
        return [value]
    if not isinstance(value, Mapping):
        raise RoadsteadError(f"{place}: expected a mapping with apiVersion and kind, got {quoted(value)}")
    document = Document(dict(value), place)
    return read_documents(_encode(document), place) if "items" in value else [document]


def _encode(document: Document) -> bytes:
    try:
        data = msgspec.json.encode(document.manifest) + b"\n"
        if len(data) > MAX_BODY_BYTES and "items" not in document.manifest:
            encode_manifest(document.manifest)
    except (TypeError, ValueError, RecursionError) as error:
        raise DocumentError(document.title, InvalidError("", f"cannot be made JSON: {error}")) from None
    except InvalidError as error:
        raise DocumentError(document.title, error) from None
    return data


def apply(
    retry_policy: RetryPolicy,
    splitter: Splitter,
    namespace: str,
    dry_run: bool,
    trace: Mapping[str, str],
    key: str,
    *,
    validate: bool = True,
) -> Operation[list[Applied]]:
    """`trace` has the headers of a trace context."""
    if not (key.isascii() and key.isprintable()):
        raise RoadsteadError("the idempotency key may hold only printable ASCII characters")
    # A trace context that is not valid is ignored, as its specification asks.
    trace = {
        name: value for name, value in trace.items() if value and value.isascii() and value.isprintable()
    }
    query: Query = {"namespace": namespace, "validate": None if validate else "false"}
    return _Applier(retry_policy, splitter, query, key or new_key()).send("applying", dry_run, trace)


@dataclass
class _Applier:
    retry_policy: RetryPolicy
    splitter: Splitter
    query: Query
    key: str

    def send(
        self, step: Literal["checking", "applying"], dry_run: bool, trace: Mapping[str, str]
    ) -> Operation[list[Applied]]:
        """One pass over all the manifests."""
        sequence, total = self.splitter.sequence, self.splitter.count
        applied: list[Applied] = []
        sent: set[Encoded] = set()
        attached: set[tuple[str, str]] = set()
        start, is_checked = 0, dry_run
        while start < len(sequence):
            part = self.splitter.part(start, dry_run=dry_run)
            if not is_checked and part.end < len(sequence):
                # So that an invalid document stores nothing, as in one request.
                yield from self.send("checking", True, {})
                is_checked = True
                continue
            if not start:
                yield Emit(Progress(step, 0, total))
            try:
                headers = {"Idempotency-Key": self._key_for(part), **trace}
                results = yield from self._submit(part, dry_run, headers)
            except ApiError as error:
                if error.status != 413:
                    raise
                if not self.splitter.shrink(start, part):
                    raise _too_large(sequence[start], part) from None
                continue
            start, results = part.end, list(_not_repeated(results, part, attached))
            applied += results
            sent.update(part.manifests)
            done = len(sent) if start < len(sequence) else total
            yield Emit(Progress(step, done, total, results if step == "applying" else ()))
        return applied

    def _key_for(self, part: Part) -> str:
        """A generated name follows its manifest's position in the input, so a repeat may be cut elsewhere."""
        if all(each.name or each.position == index for index, each in enumerate(part.manifests)):
            return self.key
        runs = groupby(enumerate(each.position for each in part.manifests), lambda each: each[1] - each[0])
        ranges = ([position for _, position in run] for _, run in runs)
        return f"{self.key};at={','.join(f'{each[0]}-{each[-1]}' for each in ranges)}"

    def _submit(self, part: Part, dry_run: bool, headers: Mapping[str, str]) -> Operation[list[Applied]]:
        body = b"".join(each.data for each in part.manifests)
        request = SendRequest("POST", route("submit"), {**self.query, "dryRun": dry_run}, body, headers)
        try:
            answer = yield from call(self.retry_policy, request)
        except ApiError as error:
            if (index := error.body.get("index")) is None:
                raise
            problem = InvalidError(error.field, error.body["problem"])
            message = f"{part.manifests[index].document.title}: {problem}"
            raise ApiError(error.status, error.body | {"message": message}) from None
        results = [
            Applied(each["kind"], each["namespace"], each["name"], each["action"], tuple(each["notes"]))
            for each in answer["items"]
        ]
        return _with_own_notes(results, part)


def _with_own_notes(results: list[Applied], part: Part) -> list[Applied]:
    """Intake is sent JSON, so only the client knows how the files were written."""
    noted = [each for each in part.manifests if each.document.notes]
    places = {(each.kind, each.name): index for index, each in enumerate(results if noted else ())}
    for each in noted:
        index, notes = places.get((str(each.kind), each.name)), each.document.notes
        if index is None:  # Its name was generated, or it is a member of a group.
            index, notes = 0, tuple(f"{each.document.title}: {note}" for note in notes)
        results[index] = replace(results[index], notes=(*results[index].notes, *notes))
    return results


def _not_repeated(results: list[Applied], part: Part, attached: set[tuple[str, str]]) -> Iterator[Applied]:
    for each in results:
        if each.kind in CARRIED or each.action == "attached":
            if (key := (each.namespace, f"{each.kind}/{each.name}")) not in attached:
                attached.add(key)
                yield each
        elif not (part.repeats_configuration and each.kind in CONFIGURATION):
            yield each


def _too_large(manifest: Encoded, part: Part) -> ApiError:
    size = sum(len(each.data) for each in part.manifests)
    company = " with its ConfigMaps" if manifest.config_maps else ""
    problem = (
        f"is {size:,} bytes{company}, which is more than the server or a proxy before it takes (HTTP 413)"
    )
    remedy = "; ask an admin to raise the proxy's limit on a request's body" * (size <= MAX_BODY_BYTES)
    return ApiError(413, {"message": f"{manifest.document.title}: {problem}{remedy}"})
