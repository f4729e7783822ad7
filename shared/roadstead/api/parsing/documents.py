"""Splits a file or a request body into manifests."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from roadstead.api.parsing.yaml_reader import (
    MAX_DEPTH,
    TOO_DEEP,
    Duplicate,
    OnDuplicate,
    field_path,
    read_yaml,
    refuse_duplicate,
    whole,
)
from roadstead.errors import InvalidError, RoadsteadError, quoted

MAX_BODY_BYTES = 8 * 2**20
MAX_MANIFEST_BYTES = 256 * 2**10
_MOST_DUPLICATES, _MOST_NOTES = 10_000, 10

Manifest = dict[str, Any]

# The engine keeps a few hundred bytes for each repetition of a group, so they are matched in parts.
_BETWEEN_JSON = re.compile(r"(?:\s+|---|#[^\r\n]*){1,1000}")
# Files that were saved with a byte order mark and then joined have one in front of each part.
_MARK_AT_LINE_START = re.compile("^\ufeff+", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Document:
    """One manifest as it was parsed, not yet validated, and where in the input it stood."""

    manifest: Manifest
    place: str
    notes: tuple[str, ...] = ()
    """Warnings about how it was written."""

    @property
    def title(self) -> str:
        """Such as `queues.yaml, document 2 (ClusterQueue 'team-a')`."""
        kind, metadata = self.manifest.get("kind"), self.manifest.get("metadata")
        name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, dict) else None
        words = [kind[:63]] if isinstance(kind, str) and kind.isalnum() else []
        words += [quoted(name)] if name else []
        return f"{self.place} ({' '.join(words)})" if words else self.place


class DocumentError(RoadsteadError):
    """An `InvalidError`, with the document that it is about."""

    def __init__(self, title: str, cause: InvalidError, index: int | None = None) -> None:
        super().__init__(f"{title}: {cause}")
        self.cause = cause
        self.index = index
        """Its place among the manifests of a request, from 0."""


def read_documents(data: bytes, source: str = "") -> Iterator[Document]:
    """Read YAML or JSON. Empty documents are dropped, and lists are opened."""
    prefix = f"{source}, " if source else ""
    number, duplicates = 1, list[Duplicate]()

    def note(found: Duplicate) -> None:
        if len(duplicates) == _MOST_DUPLICATES:
            problem = f"{found.problem}, and the document has more than {_MOST_DUPLICATES} of those"
            raise InvalidError(field_path(list(found.path)), problem)
        duplicates.append(found)

    try:
        for value in read_values(data, note):
            if value is not None:
                yield from _open_lists(value, f"{prefix}document {number}", duplicates)
                number += 1
                duplicates.clear()
    except InvalidError as error:
        raise DocumentError(f"{prefix}document {number}", error) from None


def read_values(data: bytes, on_duplicate: OnDuplicate = refuse_duplicate) -> Iterator[Any]:
    """Reads JSON values for as long as there are any, and the rest as YAML.

    No one parser reads both: PyYAML refuses JSON lines, tabs and escaped emoji.
    """
    text = _decode(data)
    decoder = json.JSONDecoder(
        object_pairs_hook=_json_object, parse_float=lambda digits: whole(float(digits))
    )
    end = 0
    while text.startswith(("{", "["), start := _skip_separators(text, end)):
        try:
            value, end = _read_json(decoder, text, start, on_duplicate)
        except json.JSONDecodeError as broken:
            yield from _read_flow_yaml(text, end, broken, on_duplicate)
            return
        yield value
    if start < len(text):
        yield from _read_yaml_from(text, end, on_duplicate)


def _read_yaml_from(text: str, position: int, on_duplicate: OnDuplicate) -> Iterator[Any]:
    padding = "\n" * text.count("\n", 0, position)  # Lines keep their numbers.
    return read_yaml(padding + text[position:], on_duplicate)


def _read_flow_yaml(
    text: str, position: int, broken: json.JSONDecodeError, on_duplicate: OnDuplicate
) -> Iterator[Any]:
    """YAML's flow style starts as JSON does. If it is not that either, it was meant to be JSON."""
    values = _read_yaml_from(text, position, on_duplicate)
    try:
        yield next(value for value in values if value is not None)
    except InvalidError as error:
        where = f"line {broken.lineno}, column {broken.colno}"
        raise error if error.field else InvalidError("", f"not valid JSON: {broken.msg} ({where})") from None
    yield from values


def _decode(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))  # YAML 1.2 tells encodings apart as JSON does.
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"not {error.encoding.upper()} text (line {line}); save the file as UTF-8"
        raise InvalidError("", problem) from None
    return _MARK_AT_LINE_START.sub("", text) if "\ufeff" in text else text


def _skip_separators(text: str, position: int) -> int:
    while match := _BETWEEN_JSON.match(text, position):
        position = match.end()
    return position


class _WithDuplicates(dict[str, Any]):
    """Stands for an object with repeated keys until `_checked_json` can say where it is."""

    repeated: list[str]


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        fields = _WithDuplicates(fields)
        fields.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
    return fields


def _read_json(
    decoder: json.JSONDecoder, text: str, position: int, on_duplicate: OnDuplicate
) -> tuple[Any, int]:
    try:
        value, end = decoder.raw_decode(text, position)
    except RecursionError:
        raise InvalidError("", TOO_DEEP) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise InvalidError("", "a number has too many digits") from None
    return _checked_json(value, [], on_duplicate), end


def _checked_json(value: Any, path: list[str | int], on_duplicate: OnDuplicate) -> Any:
    if type(value) is _WithDuplicates:
        for repeated in value.repeated:
            on_duplicate(Duplicate((*path, repeated)))
        value = dict(value)
    if isinstance(value, dict | list):
        if len(path) >= MAX_DEPTH:
            raise InvalidError(field_path(path), TOO_DEEP)
        holder: Any = value
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and not key.isascii():
                _checked_json(key, path, on_duplicate)
            if type(child) is not str or not child.isascii():
                holder[key] = _checked_json(child, [*path, key], on_duplicate)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InvalidError(field_path(path), "a number has too many digits")
    elif isinstance(value, float) and not math.isfinite(value):
        raise InvalidError(field_path(path), "not a finite number")
    elif isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise InvalidError(field_path(path), "holds half of a UTF-16 surrogate pair")
    return value


def _open_lists(value: Any, place: str, duplicates: Sequence[Duplicate]) -> Iterator[Document]:
    if isinstance(value, dict):
        kind = value.get("kind")
        if not (isinstance(kind, str) and kind.endswith("List") and "items" in value):
            yield Document(value, place, _notes_on(duplicates) if duplicates else ())
            return
        items = value["items"] or []
        if not isinstance(items, list):
            raise DocumentError(place, InvalidError("items", "expected a list"))
        if kind != "List":  # The items of a JobList, say, leave their type out.
            implied = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
            items = [implied | item if isinstance(item, dict) else item for item in items]
        value = items
        duplicates = [each._replace(path=each.path[each.path[0] == "items" :]) for each in duplicates]
    if not isinstance(value, list):
        problem = f"expected a manifest with apiVersion and kind, got {quoted(value)}"
        raise DocumentError(place, InvalidError("", problem))
    by_item: dict[int, list[Duplicate]] = {}
    for each in duplicates:
        if each.path and isinstance(index := each.path[0], int) and len(each.path) > 1:
            by_item.setdefault(index, []).append(each._replace(path=each.path[1:]))
        else:  # It is a key of the list itself.
            by_item.setdefault(0, []).append(each._replace(path=each.path or ("items",)))
    for index, item in enumerate(value):
        yield from _open_lists(item, f"{place}, item {index + 1}", by_item.get(index, ()))


def _notes_on(duplicates: Sequence[Duplicate]) -> tuple[str, ...]:
    notes = [
        f"{field_path(list(each.path))}: {each.problem}; the last counts" for each in duplicates[:_MOST_NOTES]
    ]
    more = len(duplicates) - len(notes)
    return (*notes, f"it has {more} more duplicate keys") if more else tuple(notes)
