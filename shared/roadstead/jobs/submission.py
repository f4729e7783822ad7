"""Reads a job as its owner submitted it."""

import hashlib
from dataclasses import dataclass

import msgspec

from roadstead.api import meta
from roadstead.api.annotations import Routing, check_annotations, read_routing
from roadstead.api.catalog import Catalog
from roadstead.api.decode import convert
from roadstead.api.documents import Manifest
from roadstead.api.objects import read_type
from roadstead.api.quantity import parse_seconds
from roadstead.errors import InvalidError, quoted
from roadstead.jobs import JOB_KINDS
from roadstead.jobs.batch import CONTROLLER_LABELS
from roadstead.jobs.needs import Need
from roadstead.jobs.pods import PodSet

# A job's name becomes a label on its pods.
MAX_NAME_LENGTH = 63
DEFAULT_QUEUE = "default"


@dataclass(frozen=True, slots=True)
class Submission:
    kind: str
    metadata: meta.Metadata
    pod_sets: tuple[PodSet, ...]
    pod_priority_class: str
    max_run_seconds: float | None
    manifest: bytes
    """Without labels, which are kept beside it because the priority class may change."""
    digest: str
    """Equal for two submissions of the same job, whatever their priority classes."""
    routing: Routing
    references: dict[Need, bool]


def is_job(manifest: Manifest) -> bool:
    return read_type(manifest)[1] in JOB_KINDS


def read_job(manifest: Manifest, namespace: str = "", name_suffix: str = "") -> Submission:
    """`name_suffix` completes a generateName."""
    version, kind_name = read_type(manifest)
    kind = JOB_KINDS[kind_name]
    if version != kind.resource.api_version:
        raise InvalidError(
            "apiVersion", f"{quoted(version)} is not supported; use {kind.resource.api_version}"
        )
    metadata = _complete(meta.read_metadata(manifest, namespace), name_suffix)
    spec = kind.clean(convert(manifest.get("spec") or {}, dict, "spec"))
    unlabelled = msgspec.to_builtins(msgspec.structs.replace(metadata, labels={}, generate_name=""))
    cleaned = {key: value for key, value in manifest.items() if key != "status"}
    data = meta.encode_manifest(cleaned | {"metadata": unlabelled, "spec": spec})
    labels = {key: value for key, value in metadata.labels.items() if key != meta.PRIORITY_LABEL}
    digest = hashlib.blake2b(data + meta.encode_manifest({"metadata": {"labels": labels}}), digest_size=16)
    pod_sets, pod_priority_class = kind.footprint(spec)
    return Submission(
        kind_name,
        metadata,
        pod_sets,
        pod_priority_class,
        _max_run_seconds(metadata),
        data,
        digest.hexdigest(),
        read_routing(metadata.annotations),
        kind.references(spec),
    )


def local_queue_of(job: Submission, catalog: Catalog) -> str:
    """Refuses a job that has no queue, or whose kind is switched off."""
    frameworks, framework = catalog.settings.integrations.frameworks, JOB_KINDS[job.kind].framework
    if frameworks is not None and framework not in frameworks:
        raise InvalidError(
            "kind", f"is switched off: the Configuration's integrations.frameworks lacks {framework}"
        )
    if queue := job.metadata.labels.get(meta.QUEUE_LABEL):
        return str(queue)
    if catalog.local_queue(job.metadata.namespace, DEFAULT_QUEUE) is None:
        problem = (
            f"is required, since namespace {job.metadata.namespace} has no LocalQueue called {DEFAULT_QUEUE}"
        )
        raise InvalidError(f"metadata.labels[{meta.QUEUE_LABEL}]", problem)
    return DEFAULT_QUEUE


def with_labels(manifest: bytes | msgspec.Raw, labels: dict[str, str]) -> Manifest:
    """Put a stored manifest and its labels together again."""
    whole: Manifest = msgspec.json.decode(manifest)
    if labels:
        whole["metadata"]["labels"] = dict(labels)
    return whole


def _complete(metadata: meta.Metadata, suffix: str) -> meta.Metadata:
    if not metadata.name and not metadata.generate_name:
        raise InvalidError("metadata.name", "is required, unless there is a generateName")
    name = metadata.name or metadata.generate_name[: MAX_NAME_LENGTH - len(suffix)] + suffix
    meta.check_name(name, "metadata.name" if metadata.name else "metadata.generateName", MAX_NAME_LENGTH)
    for label in (meta.QUEUE_LABEL, meta.PRIORITY_LABEL):
        if metadata.labels.get(label):
            meta.check_name(metadata.labels[label], f"metadata.labels[{label}]")
    check_annotations("Job", metadata.annotations)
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
