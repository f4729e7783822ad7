"""Builds JSON values from YAML events.

PyYAML's own loaders say nothing of two equal keys, expand aliases without bound and turn some text into
dates, so only its parser is used. Plain scalars are typed as kubectl types them, except that `y`, `n` and
`1e3` stay text.
"""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from roadstead.api.parsing.quoting import escaped
from roadstead.errors import InvalidError, quoted

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
MAX_ALIAS_BYTES = 8 * 2**20

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORDS = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+|[0-9][0-9_]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str"}
_COLLECTION_TAGS = {None, "!", "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq"}


class Duplicate(NamedTuple):
    """A key that a mapping has more than once. As in kubectl, the last counts."""

    path: tuple[str | int, ...]
    line: int = 0

    @property
    def problem(self) -> str:
        return f"duplicate key (line {self.line})" if self.line else "duplicate key"


OnDuplicate = Callable[[Duplicate], None]


def refuse_duplicate(found: Duplicate) -> None:
    """For input whose reader has nowhere to put a warning."""
    raise InvalidError(field_path(list(found.path)), found.problem)


def whole(number: float) -> int | float:
    """As for kubectl, 5.0 is 5."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


@lru_cache(maxsize=4096)
def _typed(text: str) -> Any:
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if _INTEGER.fullmatch(text):
        digits = text.replace("_", "")
        if _OCTAL.fullmatch(digits):
            return int(digits, 8)
        return int(digits) if digits.lstrip("+-").isdigit() else int(digits, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return whole(float(text))
    return text


class _Builder:
    def __init__(self, text: str, on_duplicate: OnDuplicate) -> None:
        self._on_duplicate = on_duplicate
        self._next: Any = _Loader(text).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._path: list[str | int] = []
        self._size = 0
        self._deepest = 0
        self._alias_bytes = 0

    def documents(self) -> Iterator[Any]:
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                yield self._value(self._next())

    def _value(self, event: Any) -> Any:
        if event.anchor is None:
            return self._node(event)
        if type(event) is AliasEvent:
            return self._alias(event)
        size, deepest, depth = self._size, self._deepest, len(self._path)
        self._deepest = depth
        value = self._node(event)
        self._anchors[event.anchor] = (value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _node(self, event: Any) -> Any:
        tag, kind = event.tag, type(event)
        if kind is ScalarEvent:
            text = event.value
            self._size += len(text) + 2
            if (tag is None and not event.style) or tag in _TYPED_TAGS:
                return _typed(text) if len(text) <= 40 else text
            if tag is None or tag in _TEXT_TAGS:
                return text
        elif tag in _COLLECTION_TAGS:
            self._size += 2
            if len(self._path) >= self._deepest:
                self._reach(len(self._path) + 1, event)
            return self._mapping() if kind is MappingStartEvent else self._sequence()
        raise self._error(event, f"the YAML tag {quoted(tag)} is not supported")

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias {quoted(event.anchor)} has no finished anchor before it")
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._alias_bytes += size
        if self._alias_bytes > MAX_ALIAS_BYTES:
            raise self._error(event, f"aliases expand to more than {MAX_ALIAS_BYTES // 2**20} MiB")
        self._reach(len(self._path) + height, event)
        return value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise self._error(event, TOO_DEEP)

    def _sequence(self) -> list[Any]:
        items: list[Any] = []
        self._path.append(0)
        while type(event := self._next()) is not SequenceEndEvent:
            self._path[-1] = len(items)
            items.append(self._value(event))
        self._path.pop()
        return items

    def _mapping(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        merged: dict[str, Any] | None = None
        path, next_event = self._path, self._next
        path.append("")
        while (kind := type(event := next_event())) is not MappingEndEvent:
            if kind is ScalarEvent and event.anchor is None:
                key = event.value
                self._size += len(key) + 2
            else:
                key = self._unusual_key(event)
            path[-1] = key
            if key == "<<" and not getattr(event, "style", None):
                merged = merged or {}
                for name, value in self._merge_sources(event).items():
                    merged.setdefault(name, value)
            else:
                if key in fields:
                    self._on_duplicate(Duplicate(tuple(path), event.start_mark.line + 1))
                event = next_event()
                fields[key] = self._node(event) if event.anchor is None else self._value(event)
        path.pop()
        return merged | fields if merged else fields

    def _unusual_key(self, event: Any) -> str:
        key = self._value(event)
        if not isinstance(key, str):
            self._path[-1] = ""
            raise self._error(event, "a key must be text; is there a {{ template }} left in the file?")
        return key

    def _merge_sources(self, event: Any) -> dict[str, Any]:
        value = self._value(self._next())
        merged: dict[str, Any] = {}
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise self._error(event, "only mappings can be merged")
            merged.update(source)
        return merged

    def _error(self, event: Any, problem: str) -> InvalidError:
        return InvalidError(field_path(self._path), f"{problem} (line {event.start_mark.line + 1})")


def field_path(parts: list[str | int]) -> str:
    return escaped(
        "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).strip("."), 240
    )


def read_yaml(text: str, on_duplicate: OnDuplicate = refuse_duplicate) -> Iterator[Any]:
    """Yield each document's value. Aliased parts are shared, so callers must copy before they edit."""
    try:
        yield from _Builder(text, on_duplicate).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        if "nesting depth" in (error.problem or ""):  # The scanner looks ahead, and can get there first.
            raise InvalidError("", f"{TOO_DEEP}{where}") from None
        line = text.split("\n", mark.line + 1)[mark.line :][:1] if mark else []
        near = "".join(f" near {quoted(each.strip(' '), 40)}" for each in line if each.strip())
        raise InvalidError("", f"not valid YAML or JSON: {error.problem}{where}{near}") from None
    except yaml.YAMLError as error:
        raise InvalidError("", f"not valid YAML or JSON: {' '.join(str(error).split())}") from None
