"""What an admission check adds to a job's pods, in its `podSetUpdates`."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec.structs import replace

from roadstead.api.meta import check_annotation_keys, check_labels
from roadstead.api.parsing.decode import Strict
from roadstead.api.parsing.quoting import escaped
from roadstead.api.selectors import Toleration
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.pod_set import NodePlacement, PodPatch

# The answers of all a job's checks must fit into the room that its record has left.
_MOST_BYTES = 6 * 2**10


class PodSetUpdate(Strict, frozen=True):
    """One check's additions to one pod set, like Kueue's type of the same name."""

    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: Annotated[tuple[Toleration, ...], msgspec.Meta(max_length=8)] = ()

    @property
    def placement(self) -> NodePlacement:
        return NodePlacement(self.node_selector, self.tolerations)


def check_updates(
    updates: Sequence[PodSetUpdate], placements: Mapping[str, NodePlacement], others: Sequence[PodSetUpdate]
) -> None:
    """A check may only add. `placements` are those of the job's pod sets, and `others` the other checks'."""
    if len(msgspec.json.encode(updates)) > _MOST_BYTES:
        raise InvalidError("podSetUpdates", f"may take {_MOST_BYTES // 1024} KiB")
    for index, update in enumerate(updates):
        field = f"podSetUpdates[{index}]"
        if update.name not in placements:
            problem = f"the job has no pod set {quoted(update.name)}; it has {', '.join(placements)}"
            raise InvalidError(f"{field}.name", problem)
        check_labels(update.labels, f"{field}.labels")
        check_labels(update.node_selector, f"{field}.nodeSelector")
        check_annotation_keys(update.annotations, f"{field}.annotations")
        for position, toleration in enumerate(update.tolerations):
            toleration.check(f"{field}.tolerations[{position}]")
        for key in (*update.labels, *update.annotations):
            if key.startswith("roadstead.dev/"):
                raise InvalidError(field, f"{escaped(key)} is reserved for Roadstead's own bookkeeping")
        placed = PodSetUpdate(update.name, node_selector=placements[update.name].node_selector)
        for other in (placed, *others, *updates[:index]):
            if other.name == update.name:
                _check_agrees(update.labels, other.labels, f"{field}.labels")
                _check_agrees(update.annotations, other.annotations, f"{field}.annotations")
                _check_agrees(update.node_selector, other.node_selector, f"{field}.nodeSelector")


def _check_agrees(added: dict[str, str], present: dict[str, str], field: str) -> None:
    for key, value in added.items():
        if present.get(key, value) != value:
            raise InvalidError(f"{field}[{key}]", f"the pods have the value {quoted(present[key])} already")


def with_updates(patches: dict[str, PodPatch], updates: Sequence[PodSetUpdate]) -> dict[str, PodPatch]:
    """Adds the labels and annotations. The node selectors and tolerations come with the job's flavors."""
    for update in updates:
        if (patch := patches.get(update.name)) is not None:
            labels, annotations = update.labels | patch.labels, update.annotations | patch.annotations
            patches = patches | {update.name: replace(patch, labels=labels, annotations=annotations)}
    return patches
