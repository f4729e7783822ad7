"""The objects that were read from a cluster or from files."""

from dataclasses import dataclass, field
from typing import NamedTuple

from roadstead.api.meta import DEFAULT_NAMESPACE
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.jobs.paths import dig
from roadstead_cli.migrate.findings import Finding, Subject


class Entry(NamedTuple):
    """One object. Its apiVersion and kind are text, and its metadata is a mapping."""

    manifest: Manifest
    source: str = ""

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def group(self) -> str:
        return str(self.manifest["apiVersion"].rpartition("/")[0])

    @property
    def is_built_in(self) -> bool:
        """Other groups have kinds of the same names, such as Knative's Configuration."""
        return self.kind in BY_KIND and BY_KIND[self.kind].group == self.group

    @property
    def name(self) -> str:
        metadata = self.manifest["metadata"]
        return str(metadata.get("name") or metadata.get("generateName") or "")

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"].get("namespace") or DEFAULT_NAMESPACE)

    @property
    def is_stored(self) -> bool:
        """A cluster has it, so it may be running. Any other is yet to be created."""
        return bool(self.manifest["metadata"].get("uid"))

    @property
    def subject(self) -> Subject:
        is_namespaced = (
            BY_KIND[self.kind].namespaced
            if self.is_built_in
            else dig(self.manifest, ("metadata", "namespace"))
        )
        return Subject(self.kind, self.namespace if is_namespaced else "", self.name, self.source)


@dataclass
class Inventory:
    """All that the check is given."""

    is_live: bool = False
    """It is a whole cluster, so what it lacks does not exist."""
    entries: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Those that came of reading."""
    skipped: list[str] = field(default_factory=list)
    """The files and documents that are no manifests."""

    def every(self, kind: str) -> list[Entry]:
        return [each for each in self.entries if each.manifest["kind"] == kind and each.is_built_in]


def entry_of(manifest: Manifest, source: str = "") -> Entry | None:
    """None if it is no manifest. Its managedFields are dropped, since they may be most of its size."""
    metadata = manifest.get("metadata") or {}
    if not (
        isinstance(metadata, dict)
        and all(isinstance(manifest.get(key), str) for key in ("apiVersion", "kind"))
    ):
        return None
    kept = {key: value for key, value in metadata.items() if key != "managedFields"}
    return Entry(manifest | {"metadata": kept}, source)
