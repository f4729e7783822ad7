"""Names, labels and object metadata."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from roadstead.api.parsing.decode import Strict, convert
from roadstead.api.parsing.documents import MAX_MANIFEST_BYTES, Manifest
from roadstead.api.parsing.quoting import escaped
from roadstead.errors import InvalidError, quoted

DEFAULT_NAMESPACE = "default"
# Labels are copied into a job's records, and kept in memory for selectors.
MAX_LABELS = 256
MAX_LABEL_BYTES = 32 * 2**10

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
MAX_RUN_TIME_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"
JOB_UID_LABEL = "kueue.x-k8s.io/job-uid"
TENANT_LABEL = "roadstead.dev/tenant"
LOAD_LABEL = "roadstead.dev/load"
DEFAULT_QUEUE_LABEL = "roadstead.dev/default-queue"
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
_LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_DNS_NAME = re.compile(rf"{_DNS_LABEL.pattern}(\.{_DNS_LABEL.pattern})*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")

# What an API server adds. `kubectl get -o yaml` prints these, and they mean nothing anywhere else.
_SERVER_FIELDS = frozenset(
    {
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "finalizers",
        "generation",
        "managedFields",
        "ownerReferences",
        "resourceVersion",
        "selfLink",
        "uid",
    }
)


class Metadata(Strict, frozen=True):
    """The part of an object's metadata that its author writes."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, Any] = {}
    annotations: dict[str, Any] = {}


def check_name(name: str, field: str, limit: int = 253) -> None:
    if len(name) > limit:
        raise InvalidError(field, f"{quoted(name)} is longer than {limit} characters")
    if not _DNS_NAME.fullmatch(name):
        raise InvalidError(
            field,
            f"{quoted(name)} is not a valid name: use lower-case letters, digits, '-' and '.', "
            "with a letter or digit at each end",
        )


def check_dns_label(name: str, field: str) -> None:
    """The rule for namespaces and containers: a name with no dots."""
    check_name(name, field, limit=63)
    if "." in name:
        raise InvalidError(field, f"{quoted(name)} may not contain '.'")


@lru_cache(maxsize=4096)
def _is_label_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return bool(_LABEL_VALUE.fullmatch(name) and (not slash or _DNS_NAME.fullmatch(prefix)))


def check_label_key(key: str, field: str) -> None:
    if len(key) > 317 or not _is_label_key(key):
        raise InvalidError(field, f"{quoted(key)} is not a valid key; write it like team or example.com/team")


def check_label_value(value: object, field: str) -> None:
    _check_text(value, field)
    if value and not _LABEL_VALUE.fullmatch(str(value)):
        raise InvalidError(
            field, f"{quoted(value)} is not a valid label value: at most 63 letters, digits, '-', '_' and '.'"
        )


def check_labels(labels: dict[str, Any], field: str) -> None:
    for key, value in labels.items():
        check_label_key(key, field)
        check_label_value(value, f"{field}[{key}]")


def check_label_limits(labels: dict[str, Any], field: str) -> None:
    if len(labels) > MAX_LABELS:
        raise InvalidError(field, f"there are {len(labels)}, and the limit is {MAX_LABELS}; use annotations")
    if len(msgspec.json.encode(labels)) > MAX_LABEL_BYTES:
        raise InvalidError(field, f"take more than {MAX_LABEL_BYTES // 1024} KiB together; use annotations")


def check_annotation_keys(annotations: dict[str, Any], field: str) -> None:
    for key, value in annotations.items():
        check_label_key(key.lower(), field)
        _check_text(value, f"{field}[{key}]")


def _check_text(value: object, field: str) -> None:
    if not isinstance(value, str):
        raise InvalidError(field, f"expected text, got {quoted(value)}; put the value in quotes")


def read_metadata(manifest: Manifest, namespace: str | None) -> Metadata:
    """Validate a manifest's metadata and drop what a server put there.

    `namespace` is the one that the caller asked for ("" if none), or None for a cluster-wide kind.
    """
    fields = convert(manifest.get("metadata") or {}, dict, "metadata")
    metadata = convert(
        {key: fields[key] for key in fields if key not in _SERVER_FIELDS}, Metadata, "metadata"
    )
    labels = {key: "" if value is None else value for key, value in metadata.labels.items()}
    check_labels(labels, "metadata.labels")
    annotations = {
        key: "" if value is None else value
        for key, value in metadata.annotations.items()
        if key != _LAST_APPLIED_ANNOTATION
    }
    check_annotation_keys(annotations, "metadata.annotations")
    return Metadata(
        name=metadata.name,
        generate_name="" if metadata.name else metadata.generate_name,
        namespace="" if namespace is None else _choose_namespace(metadata.namespace, namespace),
        labels=labels,
        annotations=annotations,
    )


def _choose_namespace(written: str, asked: str) -> str:
    if written and asked and written != asked:
        raise InvalidError("metadata.namespace", f"is {quoted(written)}, but {quoted(asked)} was asked for")
    namespace = written or asked or DEFAULT_NAMESPACE
    check_dns_label(namespace, "metadata.namespace")
    return namespace


def encode_manifest(manifest: Manifest) -> bytes:
    """JSON with sorted keys, so that equal manifests are equal bytes."""
    data = msgspec.json.encode(manifest, order="deterministic")
    if len(data) > MAX_MANIFEST_BYTES:
        raise InvalidError(
            _heaviest_field(manifest),
            f"too large: the manifest is {len(data) // 1024} KiB, "
            f"and the limit is {MAX_MANIFEST_BYTES // 1024} KiB",
        )
    return data


def _heaviest_field(value: Any) -> str:
    path: list[str] = []
    while isinstance(value, dict) and value and len(path) < 4:
        key, value = max(value.items(), key=lambda field: len(msgspec.json.encode(field)))
        path.append(escaped(key, 80))
    return ".".join(path)
