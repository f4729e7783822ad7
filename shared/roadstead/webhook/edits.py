"""Tells what an edit of a job really changes. docs/reference/edits.md says which edits are refused."""

from collections.abc import Iterator
from typing import Any

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import parse_thousandths
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.labels import UID_LABEL, is_in_place, unmarked
from roadstead.jobs.paths import dig, put

_QUEUEING_PREFIXES = ("kueue.x-k8s.io/", "roadstead.dev/")
_EMPTY: tuple[object, ...] = (None, "", {}, [])


def changed_settings(old: Manifest, new: Manifest) -> Iterator[tuple[str, str]]:
    """The labels and annotations that say how it is queued, each as its name and its field."""
    for part in ("labels", "annotations"):
        before, after = (each["metadata"].get(part) or {} for each in (old, new))
        for key in sorted(before.keys() | after.keys(), key=lambda key: (key != meta.QUEUE_LABEL, key)):
            if key.startswith(_QUEUEING_PREFIXES) and before.get(key) != after.get(key):
                yield key, f"metadata.{part}[{key}]"


def changed_field(before: Any, after: Any, field: str = "spec") -> str:
    """The first, or none. An operator that writes a spec back adds empty fields, and respells numbers."""
    if before == after:
        return ""
    if all(isinstance(each, dict | None) for each in (before, after)):
        before, after = before or {}, after or {}
        parts = [(before.get(key), after.get(key), f"{field}.{key}") for key in before | after]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        parts = [(*pair, f"{field}[{index}]") for index, pair in enumerate(zip(before, after, strict=True))]
    else:
        is_same = (before in _EMPTY and after in _EMPTY) or (
            ".resources." in field and _is_same_amount(before, after)
        )
        return "" if is_same else field
    return next(filter(None, (changed_field(*part) for part in parts)), "")


def _is_same_amount(before: object, after: object) -> bool:
    try:
        return parse_thousandths(before, "") == parse_thousandths(after, "")
    except InvalidError:
        return False


def run_labels_in(spec: Any) -> list[object]:
    """Those of its pod templates, by which an agent finds its pods."""
    if isinstance(spec, dict) and UID_LABEL in spec:
        return [{key: value for key, value in spec.items() if key.startswith("roadstead.dev/")}]
    parts = spec.values() if isinstance(spec, dict) else spec if isinstance(spec, list) else ()
    return [labels for part in parts for labels in run_labels_in(part)]


def with_admission_kept(kind: JobAdapter, old: Manifest, new: Manifest) -> Manifest:
    """The edited job, still with what admission did to it.

    Applying a manifest again would otherwise restart it.
    """
    if not (is_in_place(old) or cluster_native.is_delegated(kind, old)):
        return new
    new = new | {"spec": _kept(new.get("spec"), unmarked(old)["spec"], old["spec"])}
    if kind.stop_mode == "suspend" and kind.is_suspended(new) and not kind.is_suspended(old):
        new = put(new, kind.suspend, dig(old, kind.suspend))
    return new


def _kept(new: Any, written: Any, placed: Any) -> Any:
    """`new`, but as it is `placed` wherever it says only what was `written` before that."""
    if new == written:
        return placed
    if isinstance(new, dict) and isinstance(placed, dict):
        merged = {key: _kept(new.get(key), dig(written, (key,)), placed.get(key)) for key in new | placed}
        return {key: value for key, value in merged.items() if value is not None or new.get(key, 0) is None}
    if isinstance(new, list) and isinstance(placed, list) and len(new) == len(placed):
        return [_kept(each, dig(written, (index,)), placed[index]) for index, each in enumerate(new)]
    return new
