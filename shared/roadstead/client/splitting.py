"""Divides manifests between requests, so that each means what it would in one large request."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from roadstead.api.meta import GROUP_LABEL
from roadstead.api.parsing.documents import MAX_BODY_BYTES, Document, Manifest
from roadstead.api.resources import CLAIM_TEMPLATES, CONFIGURATION_RESOURCES, SERVICES
from roadstead.jobs.services import ServiceIndex, is_service

MOST_JOBS_IN_A_REQUEST = 1000
CONFIGURATION = tuple(resource.kind for resource in CONFIGURATION_RESOURCES)
CONFIG_MAP = "ConfigMap"
CARRIED = (CONFIG_MAP, CLAIM_TEMPLATES.kind)
_TRAIN_JOB = "TrainJob"
# By default nginx takes a body of 1 MiB.
_USUAL_BYTES = 10**6


@dataclass(eq=False)
class Encoded:
    """A manifest with its line of JSON, and its position in the input."""

    position: int
    document: Document
    data: bytes
    config_maps: Sequence["Encoded"] = ()
    """Those of the input that it refers to, and its templates and Services. They go wherever it does."""

    @property
    def kind(self) -> object:
        return self.document.manifest.get("kind")

    @property
    def is_carried(self) -> bool:
        return self.kind in CARRIED or is_service(self.document.manifest)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        metadata = self.document.manifest.get("metadata")
        return metadata if isinstance(metadata, dict) else {}

    @property
    def name(self) -> str:
        return str(self.metadata.get("name") or "")


class Part(NamedTuple):
    """What one request sends."""

    manifests: Sequence[Encoded]
    end: int
    """Where the next part starts."""
    repeats_configuration: bool
    """Earlier parts store it, and a dry run of this one could fail without it."""


class Splitter:
    """Puts the configuration first and then the jobs, and cuts parts from that sequence as they are needed.

    What intake validates as a whole is cut only if it is too large for a request. That is the configuration,
    a pod group, manifests with one name, and the jobs of a namespace that has TrainJobs and ConfigMaps.
    """

    def __init__(self, manifests: Sequence[Encoded], namespace: str) -> None:
        self._namespace = namespace or "default"
        self.count = len(manifests)
        self._configuration = [
            each for each in manifests if each.kind in CONFIGURATION and each.kind not in CARRIED
        ]
        jobs = [each for each in manifests if not (each.kind in CONFIGURATION or each.is_carried)]
        unused = self._attach([each for each in manifests if each.is_carried], jobs)
        units = [self._configuration + unused, *self._units(jobs)]
        self.sequence = [each for unit in units for each in unit]
        self._unit_at: dict[int, list[Encoded]] = {}
        start = 0
        for unit in units:
            self._unit_at[start] = unit
            start += len(unit)
        self._first_job, self._configuration_bytes = len(units[0]), _size(self._configuration)
        # Where the input needs larger requests, they are tried: there may be no proxy.
        largest = max(_size(_with_config_maps(unit)) for unit in units)
        self._most_bytes = min(max(_USUAL_BYTES, 2 * largest + self._configuration_bytes), MAX_BODY_BYTES)

    def _attach(self, carried: list[Encoded], jobs: list[Encoded]) -> list[Encoded]:
        """Returns what no job refers to. Intake refuses such a ConfigMap, and stores such a template."""
        named = {self._key_of(each): each for each in carried}
        by_namespace: dict[str, set[tuple[str, object, str]]] = {}
        services: dict[str, list[Manifest]] = {}
        for key, each in named.items():
            if each.kind == SERVICES.kind:
                services.setdefault(key[0], []).append(each.document.manifest)
            else:
                by_namespace.setdefault(key[0], set()).add(key)
        indexes = {namespace: ServiceIndex(found) for namespace, found in services.items()}
        for job in jobs if named else ():
            namespace = self._namespace_of(job)
            keys = {(namespace, *each) for each in _carried_names(job.document.manifest)}
            if job.kind == _TRAIN_JOB:  # Its runtime may name any of them, and may be stored already.
                keys = by_namespace.get(namespace, set())
            if index := indexes.get(namespace):
                keys = keys | {(namespace, SERVICES.kind, name) for name in index.of(job.document.manifest)}
            job.config_maps = [named[key] for key in keys if key in named]
        used = {self._key_of(each) for job in jobs for each in job.config_maps}
        return [each for each in carried if self._key_of(each) not in used]

    def _key_of(self, manifest: Encoded) -> tuple[str, object, str]:
        return self._namespace_of(manifest), manifest.kind, manifest.name

    def _units(self, jobs: list[Encoded]) -> Iterable[list[Encoded]]:
        units: dict[object, list[Encoded]] = {}
        # Intake refuses a ConfigMap that no job of the request uses, and only it knows which a TrainJob does.
        undivided = {self._namespace_of(job) for job in jobs if job.kind == _TRAIN_JOB and job.config_maps}
        for job in jobs:
            parts, namespace = map(job.metadata.get, ("annotations", "labels")), self._namespace_of(job)
            groups = (each.get(GROUP_LABEL) for each in parts if isinstance(each, dict))
            name = str(next(filter(None, groups), job.name))
            tie = (str(job.kind), namespace, name) if name else job.position
            units.setdefault(namespace if namespace in undivided else tie, []).append(job)
        return units.values()

    def _namespace_of(self, manifest: Encoded) -> str:
        return str(manifest.metadata.get("namespace") or self._namespace)

    @property
    def fits_one_request(self) -> bool:
        return self.part(0, dry_run=False).end == len(self.sequence)

    def part(self, start: int, *, dry_run: bool) -> Part:
        repeats = (
            dry_run and 0 < self._first_job <= start and self._configuration_bytes <= self._most_bytes / 2
        )
        chosen = dict.fromkeys(self._configuration if repeats else ())
        size, end, jobs = _size(chosen), start, 0
        while end < len(self.sequence) and jobs < MOST_JOBS_IN_A_REQUEST:
            unit = self._unit_at.get(end, ())
            if (
                not unit
                or _size(_with_config_maps(unit)) + self._configuration_bytes * repeats > self._most_bytes
            ):
                unit = self.sequence[end : end + 1]
            added = [each for each in _with_config_maps(unit) if each not in chosen]
            if end > start and size + _size(added) > self._most_bytes:
                break
            chosen |= dict.fromkeys(added)
            size, end, jobs = size + _size(added), end + len(unit), jobs + (end >= self._first_job)
        return Part(sorted(chosen, key=lambda each: each.position), end, repeats)

    def shrink(self, start: int, refused: Part) -> bool:
        """Makes later parts smaller than one that was too large. False if that one is as small as can be."""
        self._most_bytes = min(self._most_bytes, _size(refused.manifests)) // 2
        return refused.end - start > 1 or refused.repeats_configuration


def _size(manifests: Iterable[Encoded]) -> int:
    return sum(len(each.data) for each in manifests)


def _with_config_maps(unit: Sequence[Encoded]) -> Iterable[Encoded]:
    return dict.fromkeys([*unit, *(each for job in unit for each in job.config_maps)])


def _carried_names(manifest: object) -> Iterator[tuple[object, str]]:
    """With their kinds. Every kind of job names one under a key that says so, such as `sparkConfigMap`."""
    pending = [(manifest, "")]
    while pending:
        value, kind = pending.pop()
        if isinstance(value, dict):
            pending += (
                (inner, kind if key == "name" else _kind_named_under(str(key)))
                for key, inner in value.items()
                if key not in ("labels", "annotations")
            )
        elif isinstance(value, list | tuple):
            pending += ((inner, kind) for inner in value)
        elif kind and isinstance(value, str):
            yield kind, value


def _kind_named_under(key: str) -> str:
    if key == "resourceClaimTemplateName":
        return CLAIM_TEMPLATES.kind
    return CONFIG_MAP if "configmap" in key.lower() else ""
