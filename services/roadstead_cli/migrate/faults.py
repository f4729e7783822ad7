"""Gets every fault of an object out of a reader that stops at the first.

Each field that is refused is given a harmless value or else taken out, and the object is read again.
"""

import re
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.paths import Path, dig, put

T = TypeVar("T")

_MOST_READINGS = 200
_INDEX = re.compile(r"\[([0-9]*)\]")
_LAST_STEP = re.compile(r"\.(\w+)|\[([^]]+)\]")
_ESSENTIAL = ((), ("apiVersion",), ("kind",), ("metadata",), ("spec",))


class Reading(NamedTuple, Generic[T]):
    """`value` is what was made of the object without its faults. None if nothing could be."""

    value: T | None
    faults: list[InvalidError]


def read_all(read: Callable[[Manifest], T], manifest: Manifest) -> Reading[T]:
    faults: list[InvalidError] = []
    replaced, removed = set[Path](), set[Path]()
    for count in range(1, _MOST_READINGS):
        rest = _without(manifest, removed, ()) if removed else manifest
        try:
            return Reading(read(rest), faults)
        except InvalidError as error:
            fault, shown = error, _path_of(error, rest)
        path = _as_written(shown, manifest, removed)
        if not any(_overlap(path, each) for each in replaced | removed) or (
            not path and _is_new(fault, faults)
        ):
            faults.append(_renumbered(fault, path))
        value = dig(rest, shown)
        if value is None and path in replaced:  # It is required, and no harmless value will do.
            path = path[:-1]
        if path in _ESSENTIAL or path in removed:
            break
        if path not in replaced and isinstance(dig(manifest, path), str | None):
            # A number is valid as a name, a label's value and a quantity.
            manifest = put(manifest, path, str(count))
            replaced.add(path)
        else:
            removed.add(path)
    return Reading(None, faults)


def _overlap(one: Path, other: Path) -> bool:
    """A fault in or around a field that was changed may come of that change."""
    return one[: len(other)] == other[: len(one)]


def _is_new(fault: InvalidError, faults: list[InvalidError]) -> bool:
    return all(str(each) != str(fault) for each in faults)


def _without(value: Any, removed: set[Path], path: Path) -> Any:
    if not any(each[: len(path)] == path for each in removed):
        return value
    children = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {
        step: _without(child, removed, (*path, step))
        for step, child in children
        if (*path, step) not in removed
    }
    return kept if isinstance(value, dict) else list(kept.values())


def _path_of(error: InvalidError, manifest: Manifest) -> Path:
    """As much of its field as the manifest has. Keys may hold dots, so the text alone does not tell."""
    path: Path = ()
    rest = f".{error.field}" if error.field else ""
    while rest and (found := _first_step(dig(manifest, path), rest)):
        path, rest = (*path, found[0]), found[1]
    value = dig(manifest, path)
    if isinstance(value, dict) and (missing := _LAST_STEP.fullmatch(rest)) and missing[2] != "...":
        return (*path, missing[1] or missing[2])
    if isinstance(value, dict) and not rest:
        return next(((*path, key) for key in value if error.problem.startswith(quoted(key))), path)
    return path


def _first_step(value: Any, field: str) -> tuple[str | int, str] | None:
    if isinstance(value, list) and (index := _INDEX.match(field)):
        rest = field[index.end() :]
        chosen = (
            [int(index[1])] if index[1] else [n for n, each in enumerate(value) if _first_step(each, rest)]
        )
        return (chosen[0], rest) if chosen and chosen[0] < len(value) else None
    for key in sorted(value, key=len, reverse=True) if isinstance(value, dict) else ():
        for written in (f".{key}", f"[{key}]"):
            if field.startswith(written) and (rest := field[len(written) :])[:1] in ("", ".", "["):
                return key, rest
    return None


def _as_written(shown: Path, manifest: Manifest, removed: set[Path]) -> Path:
    """Items of a list move up when an earlier one is taken out."""
    path: Path = ()
    for step in shown:
        if isinstance(step, int):
            step = [n for n in range(len(dig(manifest, path))) if (*path, n) not in removed][step]
        path = (*path, step)
    return path


def _renumbered(error: InvalidError, written: Path) -> InvalidError:
    indexes = iter(step for step in written if isinstance(step, int))
    error.field = _INDEX.sub(lambda found: f"[{next(indexes, found[1])}]", error.field)
    return error
