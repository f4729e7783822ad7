"""The interface of a job kind."""

from collections.abc import Sequence
from typing import Literal, Protocol

import msgspec

from roadstead.api.documents import Manifest
from roadstead.api.resources import Resource
from roadstead.jobs.needs import Need
from roadstead.jobs.pods import NodePlacement, PodSet


class Progress(msgspec.Struct, frozen=True):
    """What a job's status says."""

    result: Literal["succeeded", "failed"] | None = None
    message: str = ""
    active: bool = False
    ready: bool = False
    needed: dict[str, int] = {}
    """Pod sets that will never again need all their pods, with how many they do need."""


class JobKind(Protocol):
    """No method changes its arguments."""

    resource: Resource
    framework: str
    """Its name in Kueue's `integrations.frameworks`."""

    def clean(self, spec: Manifest) -> Manifest:
        """The spec without what a cluster or a queue put into it."""

    def footprint(self, spec: Manifest) -> tuple[tuple[PodSet, ...], str]:
        """Validate the spec. Give its pod sets and its pods' PriorityClass."""

    def references(self, spec: Manifest) -> dict[Need, bool]:
        """The objects that its pods name, and whether they cannot start without each."""

    def place(self, spec: Manifest, placements: Sequence[NodePlacement]) -> Manifest:
        """The spec with each pod set's node selector and tolerations added."""

    def label_pods(self, spec: Manifest, labels: dict[str, str]) -> Manifest: ...

    def suspension(self, suspended: bool) -> Manifest:
        """A merge patch for the spec."""

    def progress(self, spec: Manifest, status: Manifest) -> Progress: ...
