"""Reads the documents of one file or request together, since a job's size depends on the others."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from roadstead.api import pod_objects
from roadstead.api.meta import encode_manifest
from roadstead.api.objects import ConfigObject, read_object, read_type
from roadstead.api.parsing.documents import MAX_MANIFEST_BYTES, Document, DocumentError, Manifest
from roadstead.api.resources import CLAIM_TEMPLATES, SERVICES
from roadstead.errors import InvalidError
from roadstead.jobs import config_maps
from roadstead.jobs.config_maps import NONE_CARRIED, Carried, CarriedObject, carried_template
from roadstead.jobs.generated_names import NameSuffixes
from roadstead.jobs.kinds.pod import PodGroup, is_group_member, joined
from roadstead.jobs.paths import dig
from roadstead.jobs.registry import BUILT_IN_REGISTRY, JobRegistry
from roadstead.jobs.screening import screened
from roadstead.jobs.services import ServiceIndex, is_service
from roadstead.jobs.submission import Submission, is_job, read_job, read_member, with_labels

Content = Submission | ConfigObject | CarriedObject
_Key = tuple[str, str, str]

_MOST_CARRIED_BYTES = 64 * 2**20
_IF_UNUSED = {
    config_maps.KIND: "a ConfigMap travels with a job of the same request that refers to it, and none does",
    SERVICES.kind: "a Service travels with a job of the same request whose pods it selects, or that names it "
    "as its subdomain, and there is none",
}


@dataclass(frozen=True, slots=True)
class Item:
    """One document, or all the members of one pod group in the place of the first."""

    index: int
    title: str
    content: Content
    carried: Carried = NONE_CARRIED
    """For a job, the ConfigMaps, Services and ResourceClaimTemplates of the request that go with it."""
    notes: tuple[str, ...] = ()
    """Warnings about how it was written."""


@contextmanager
def error_context(title: str, index: int) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise DocumentError(title, error, index) from None


def read_items(
    documents: Iterable[Document],
    namespace: str = "",
    idempotency_key: str = "",
    registry: JobRegistry = BUILT_IN_REGISTRY,
    *,
    validate: bool = True,
) -> list[Item]:
    """Everything that can be checked without knowing which jobs and queues are stored.

    Without `validate`, fields that Kubernetes' schema lacks are let through.
    """
    return list(
        filter(None, read_in_steps(documents, namespace, idempotency_key, registry, validate=validate))
    )


def read_in_steps(
    source: Iterable[Document], namespace: str, idempotency_key: str, registry: JobRegistry, *, validate: bool
) -> Iterator[Item | None]:
    """As `read_items`. It yields None after each step, so that its caller can do other work in between."""
    documents, sizing = list[Document](), list[ConfigObject]()
    for document in source:
        with error_context(document.title, len(documents)):
            _check_outline(document.manifest)
        documents.append(document)
        yield None
    for index, document in enumerate(documents):
        if (kind := document.manifest["kind"]) in pod_objects.SIZING_KINDS:
            with error_context(document.title, index):
                manifest = document.manifest
                if kind == CLAIM_TEMPLATES.kind:  # So that a misspelt field is reported before its effects.
                    manifest = screened(manifest, registry, validate=validate)
                sizing.append(read_object(manifest, namespace))
            yield None
    templates = [each for each in sizing if each.kind == CLAIM_TEMPLATES.kind]
    registry = registry.plus([each for each in sizing if each.kind != CLAIM_TEMPLATES.kind]).carrying(
        templates
    )
    suffixes = NameSuffixes(idempotency_key, len(documents))
    items = []
    groups: dict[tuple[str, str], _Group] = {}
    for index, document in enumerate(documents):
        manifest = document.manifest
        suffix = "" if dig(manifest, ("metadata", "name")) else suffixes.take(index)
        with error_context(document.title, index):
            manifest = screened(manifest, registry, validate=validate)
            if is_group_member(manifest):
                single = read_member(manifest, namespace, suffix)
                key = (single["metadata"]["namespace"], single["metadata"]["name"])
                groups.setdefault(key, _Group(index, single, {}, [])).add(single)
                groups[key].notes.extend(f"{document.title}: {note}" for note in document.notes)
            else:
                content = _read(manifest, namespace, suffix, registry)
                items.append(Item(index, document.title, content, notes=document.notes))
        yield None
    for group in groups.values():
        with error_context(title := documents[group.position].title, group.position):
            job = read_job(group.whole(), registry=registry)
            items.append(Item(group.position, title, job, notes=tuple(group.notes)))
        yield None
    if not validate:
        items = list(map(_lenient, items))
    yield from _attach(sorted(items, key=lambda item: item.index))


def _check_outline(manifest: Manifest) -> None:
    """Refuses at once what is no manifest, or far too large, before the rest is read or this is validated.

    The exact limit applies later, when the fields that a server adds have been dropped.
    """
    read_type(manifest)
    body = {key: value for key, value in manifest.items() if key not in ("metadata", "status")}
    if len(msgspec.json.encode(body)) > 2 * MAX_MANIFEST_BYTES:
        encode_manifest(body)


class _Group(NamedTuple):
    """The members of a pod group that have been read so far, each as a group of one."""

    position: int
    first: Manifest
    members: dict[str, Manifest]
    notes: list[str]

    def add(self, single: Manifest) -> None:
        """It is compared only with the first, and any of its name, so that the cost does not grow."""
        (pod,) = PodGroup().members(single)
        joined(self.first, single)
        joined(self.members.setdefault(pod["metadata"]["name"], single), single)
        if len(self.members) > self.first["spec"]["totalCount"]:
            PodGroup().clean(self.whole())

    def whole(self) -> Manifest:
        pods = [pod for each in self.members.values() for pod in PodGroup().members(each)]
        return self.first | {"spec": self.first["spec"] | {"pods": pods}}


def _lenient(item: Item) -> Item:
    job = item.content
    return replace(item, content=replace(job, is_lenient=True)) if isinstance(job, Submission) else item


def _read(manifest: Manifest, namespace: str, suffix: str, registry: JobRegistry) -> Content:
    if is_service(manifest):  # Before the jobs, since a JobKind may describe another group's Service.
        return config_maps.read_service(manifest, namespace)
    if is_job(manifest, registry):
        job = read_job(registry.kinds[manifest["kind"]].defaulted(manifest), namespace, suffix, registry)
        job.adapter.check_submitted(manifest | {"metadata": {"name": job.metadata.name}}, registry)
        return job
    if read_type(manifest)[1] == config_maps.KIND:
        return config_maps.read_config_map(manifest, namespace)
    item = read_object(manifest, namespace)
    encode_manifest(item.manifest)
    return item


def _attach(items: list[Item]) -> list[Item]:
    """Gives each job what it refers to. A template that no job names is left as configuration."""
    loose = {position: each for position, item in enumerate(items) if (each := _as_carried(item.content))}
    if not loose:
        return items
    by_key, used, size = {each.key: each for each in loose.values()}, set[_Key](), 0
    shared: dict[frozenset[_Key], Carried] = {}
    services = _index_services(by_key.values())
    for position, item in enumerate(items):
        if isinstance(job := item.content, Submission):
            keys = {key: None for key in _keys_named_by(job, services) if key in by_key}
            used.update(keys)
            if (carried := shared.get(frozenset(keys))) is None:
                carried = shared[frozenset(keys)] = Carried(by_key[key] for key in keys)
                size += sum(len(each.manifest) for each in carried)
            if size > _MOST_CARRIED_BYTES:
                problem = (
                    f"the different sets of ConfigMaps that the jobs of a request refer to may take "
                    f"{_MOST_CARRIED_BYTES // 2**20} MiB together; send the jobs in parts"
                )
                raise DocumentError(item.title, InvalidError("spec", problem), item.index)
            items[position] = replace(item, carried=carried)
    for position, each in loose.items():
        item = items[position]
        if each.key in used:
            items[position] = replace(item, content=each)
        elif each.kind in _IF_UNUSED:
            raise DocumentError(item.title, InvalidError("kind", _IF_UNUSED[each.kind]), item.index)
    return items


def _as_carried(content: Content) -> CarriedObject | None:
    if isinstance(content, ConfigObject) and content.kind == CLAIM_TEMPLATES.kind:
        return carried_template(content)
    return content if isinstance(content, CarriedObject) else None


def _index_services(carried: Iterable[CarriedObject]) -> dict[str, ServiceIndex]:
    """By namespace."""
    found: dict[str, list[Manifest]] = {}
    for each in carried:
        if each.kind == SERVICES.kind:
            found.setdefault(each.metadata.namespace, []).append(msgspec.json.decode(each.manifest))
    return {namespace: ServiceIndex(services) for namespace, services in found.items()}


def _keys_named_by(job: Submission, services: dict[str, ServiceIndex]) -> Iterator[_Key]:
    namespace = job.metadata.namespace
    if index := services.get(namespace):
        for member in job.adapter.members(with_labels(job.manifest, job.metadata.labels)):
            yield from ((SERVICES.kind, namespace, name) for name in index.of(member))
    yield from ((kind, namespace, name) for kind, name in job.footprint.references)
    yield from ((CLAIM_TEMPLATES.kind, namespace, name) for name in job.footprint.devices.carried)
