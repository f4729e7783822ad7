"""Reads a job as its owner submitted it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from roadstead.api import meta
from roadstead.api.annotations import Routing, check_annotations, read_routing
from roadstead.api.catalog import Catalog
from roadstead.api.objects import read_type
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import parse_seconds
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.footprint import Footprint, measure
from roadstead.jobs.kinds.batch import CONTROLLER_LABELS
from roadstead.jobs.kinds.pod import PARENT, Pod, PodGroup, group_of, is_group_member
from roadstead.jobs.kueue_settings import check_kueue_settings
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.queue_rules import enforce, rule_flags_of
from roadstead.jobs.registry import BUILT_IN_REGISTRY, JobRegistry
from roadstead.jobs.tenancy import named_queue, no_queue

# As in Kubernetes, whatever the kind allows.
_LONGEST_GENERATED_NAME = 63
DEFAULT_QUEUE = "default"
_MOST_ALIKE_BYTES = 16 * 2**10


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """A job that has been validated and measured, and is ready to be stored."""

    adapter: JobAdapter
    metadata: meta.Metadata
    footprint: Footprint
    max_run_seconds: float | None
    manifest: bytes
    """Without labels, which are kept beside it because the priority class may change."""
    digest: str
    """Equal for two submissions of the same job, whatever their priority classes."""
    routing: Routing
    rule_flags: tuple[str, ...]
    missing_members: int = 0
    """For a pod group, how many members are yet to come."""
    is_lenient: bool = False

    @property
    def kind(self) -> str:
        return self.adapter.resource.kind

    @property
    def pod_sets(self) -> tuple[PodSet, ...]:
        return self.footprint.pod_sets


def is_job(manifest: Manifest, registry: JobRegistry = BUILT_IN_REGISTRY) -> bool:
    return read_type(manifest)[1] in registry.kinds


def read_member(manifest: Manifest, namespace: str = "", name_suffix: str = "") -> Manifest:
    """A pod as its group, which has no other member yet."""
    kind = Pod()
    _, pod = _cleaned(kind, manifest, namespace, name_suffix)
    # So that an error names the pod's own field. Its group is measured later, with what a cluster has.
    measure(kind, pod, BUILT_IN_REGISTRY.without_devices())
    return PodGroup().clean(group_of(pod))


def read_job(
    manifest: Manifest, namespace: str = "", name_suffix: str = "", registry: JobRegistry = BUILT_IN_REGISTRY
) -> Submission:
    """`name_suffix` completes a generateName."""
    if is_group_member(manifest):
        manifest = read_member(manifest, namespace, name_suffix)
    kind = registry.kinds[read_type(manifest)[1]]
    metadata, job = _cleaned(kind, manifest, namespace, name_suffix)
    unlabelled = {key: value for key, value in job["metadata"].items() if key != "labels"}
    data = meta.encode_manifest(job | {"metadata": unlabelled})
    footprint = _measure_alike(kind, job, registry)
    return Submission(
        adapter=kind,
        metadata=metadata,
        footprint=footprint,
        max_run_seconds=_max_run_seconds(metadata),
        manifest=data,
        digest=digest_of(data, metadata.labels),
        routing=read_routing(metadata.annotations),
        rule_flags=rule_flags_of(footprint, metadata.annotations),
        missing_members=kind.missing_members(job),
    )


def digest_of(manifest: bytes, labels: dict[str, str]) -> str:
    labels = {key: value for key, value in labels.items() if key != meta.PRIORITY_LABEL}
    data = manifest + meta.encode_manifest({"metadata": {"labels": labels}})
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _measure_alike(kind: JobAdapter, job: Manifest, registry: JobRegistry) -> Footprint:
    """The Jobs of a sweep differ only in their names and labels, and those do not change a Job's size."""
    if not kind.size_depends_on_name:
        metadata = {key: value for key, value in job["metadata"].items() if key not in ("name", "labels")}
        if len(rest := msgspec.json.encode({"metadata": metadata, "spec": job["spec"]})) < _MOST_ALIKE_BYTES:
            return _measure_encoded(kind, rest, registry)
    return measure(kind, job, registry)


@lru_cache(maxsize=64)
def _measure_encoded(kind: JobAdapter, job: bytes, registry: JobRegistry) -> Footprint:
    return measure(kind, msgspec.json.decode(job), registry)


def _cleaned(
    kind: JobAdapter, manifest: Manifest, namespace: str, suffix: str
) -> tuple[meta.Metadata, Manifest]:
    if (version := read_type(manifest)[0]) != kind.resource.api_version:
        raise InvalidError(
            "apiVersion", f"{quoted(version)} is not supported; use {kind.resource.api_version}"
        )
    metadata = _complete(meta.read_metadata(manifest, namespace), suffix, kind.max_name_length)
    job = {key: value for key, value in manifest.items() if key != "status"}
    job["metadata"] = msgspec.to_builtins(msgspec.structs.replace(metadata, generate_name=""))
    job["spec"] = convert(manifest.get("spec") or {}, dict, "spec")
    kind.check_name(job)
    return metadata, kind.clean(job)


def local_queue_of(job: Submission, catalog: Catalog) -> str:
    """Refuses a job that has no queue, that breaks its queue's rules, or whose kind is switched off."""
    frameworks, framework = catalog.settings.integrations.frameworks, job.adapter.framework
    if frameworks is not None and not job.adapter.is_switched_on(frameworks, job.metadata.annotations):
        lacking = job.metadata.annotations.get(PARENT, framework)
        raise InvalidError(
            "kind", f"is switched off: the Configuration's integrations.frameworks lacks {lacking}"
        )
    name = named_queue(job.metadata.labels, job.metadata.namespace, catalog)
    local = catalog.local_queue(job.metadata.namespace, name or DEFAULT_QUEUE)
    if local is None and not name:
        problem = (
            f"is required, since namespace {job.metadata.namespace} has no LocalQueue called {DEFAULT_QUEUE}"
        )
        raise no_queue(job.metadata.namespace, catalog, problem)
    if local is not None and job.rule_flags and (queue := catalog.get("ClusterQueue", local.cluster_queue)):
        enforce(queue, job.footprint, job.rule_flags)
    return name or DEFAULT_QUEUE


def with_labels(manifest: bytes | msgspec.Raw, labels: dict[str, str]) -> Manifest:
    """Put a stored manifest and its labels together again."""
    whole: Manifest = msgspec.json.decode(manifest)
    if labels:
        whole["metadata"]["labels"] = dict(labels)
    return whole


def _complete(metadata: meta.Metadata, suffix: str, limit: int) -> meta.Metadata:
    if not metadata.name and not metadata.generate_name:
        raise InvalidError("metadata.name", "is required, unless there is a generateName")
    name = (
        metadata.name or metadata.generate_name[: min(limit, _LONGEST_GENERATED_NAME) - len(suffix)] + suffix
    )
    meta.check_name(name, "metadata.name" if metadata.name else "metadata.generateName", limit)
    for label in (meta.QUEUE_LABEL, meta.PRIORITY_LABEL):
        if metadata.labels.get(label):
            meta.check_name(metadata.labels[label], f"metadata.labels[{label}]")
    meta.check_label_limits(metadata.labels, "metadata.labels")
    check_annotations("Job", metadata.annotations)
    check_kueue_settings(metadata)
    labels = {key: value for key, value in metadata.labels.items() if key not in CONTROLLER_LABELS}
    return msgspec.structs.replace(metadata, name=name, labels=labels)


def _max_run_seconds(metadata: meta.Metadata) -> float | None:
    text = metadata.labels.get(meta.MAX_RUN_TIME_LABEL)
    if text is None:
        return None
    field = f"metadata.labels[{meta.MAX_RUN_TIME_LABEL}]"
    if not text.isdigit() or int(text) == 0:
        raise InvalidError(field, f"{quoted(text)} is not a whole number of seconds above 0")
    return parse_seconds(text, field)
