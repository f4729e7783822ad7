"""ConfigMaps, Services and ResourceClaimTemplates that are submitted with a job, and travel with it."""

import base64
import binascii
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from roadstead.api.meta import Metadata, check_labels, check_name, encode_manifest, read_metadata
from roadstead.api.objects import ConfigObject, read_object
from roadstead.api.parsing.decode import Strict, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import CLAIM_TEMPLATES, SERVICES
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import check_hostname
from roadstead.jobs.services import check_internal

KIND = "ConfigMap"
MAX_BYTES_WITH_A_JOB = 512 * 2**10

_KEY = re.compile(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}")


class _Body(Strict, frozen=True):
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}
    immutable: bool = False


@dataclass(frozen=True, slots=True)
class CarriedObject:
    """A validated ConfigMap, Service or ResourceClaimTemplate, with its manifest as JSON."""

    metadata: Metadata
    manifest: bytes
    kind: str = KIND

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.metadata.namespace, self.metadata.name


def read_config_map(manifest: Manifest, namespace: str) -> CarriedObject:
    if manifest["apiVersion"] != "v1":
        raise InvalidError("apiVersion", f"{quoted(manifest['apiVersion'])} is not supported; use v1")
    metadata = read_metadata(manifest, namespace)
    check_name(metadata.name, "metadata.name")
    body = convert(
        {key: manifest[key] for key in manifest.keys() - {"apiVersion", "kind", "metadata"}}, _Body
    )
    for field, entries in (("data", body.data), ("binaryData", body.binary_data)):
        for key in entries:
            if not _KEY.fullmatch(key):
                raise InvalidError(
                    field,
                    f"{quoted(key)} is not a valid key: use letters, digits, '-', '_' and '.', not '..'",
                )
    for key in sorted(body.data.keys() & body.binary_data.keys()):
        raise InvalidError(f"binaryData[{key}]", "is in data too; keep one of them")
    binary = {key: "".join(text.split()) for key, text in body.binary_data.items()}
    for key, text in binary.items():
        try:
            base64.b64decode(text, validate=True)
        except (binascii.Error, ValueError):
            raise InvalidError(f"binaryData[{key}]", "is not base64") from None
    head = {"apiVersion": "v1", "kind": KIND, "metadata": msgspec.to_builtins(metadata)}
    # Never immutable on the worker, where a later job's copy has to replace it.
    return CarriedObject(metadata, encode_manifest(head | msgspec.to_builtins(_Body(body.data, binary))))


def read_service(manifest: Manifest, namespace: str) -> CarriedObject:
    metadata = read_metadata(manifest, namespace)
    check_name(metadata.name, "metadata.name")
    check_hostname(metadata.name, "")
    spec = convert(manifest.get("spec") or {}, dict, "spec")
    check_internal(spec, "that travels with a job")
    check_labels(convert(spec.get("selector") or {}, dict, "spec.selector"), "spec.selector")
    if (
        not convert(spec.get("ports") or [], list[dict[str, Any]], "spec.ports")
        and spec.get("clusterIP") != "None"
    ):
        raise InvalidError("spec.ports", "is required, unless clusterIP is None")
    # An address is one cluster's own.
    dropped = ("clusterIPs",) if spec.get("clusterIP") == "None" else ("clusterIPs", "clusterIP")
    spec = {key: value for key, value in spec.items() if key not in dropped}
    head = {"apiVersion": "v1", "kind": SERVICES.kind, "metadata": msgspec.to_builtins(metadata)}
    return CarriedObject(metadata, encode_manifest(head | {"spec": spec}), SERVICES.kind)


def _read_bundled(manifest: Manifest) -> CarriedObject:
    if manifest["kind"] == CLAIM_TEMPLATES.kind:
        return carried_template(read_object(manifest))
    return (read_config_map if manifest["kind"] == KIND else read_service)(manifest, "")


def carried_template(template: ConfigObject) -> CarriedObject:
    return CarriedObject(template.metadata, encode_manifest(template.manifest), template.kind)


class Carried(tuple[CarriedObject, ...]):
    """The objects that go with one job. The jobs of a request that have the same ones share this."""

    @classmethod
    def from_bundle(cls, bundle: bytes | msgspec.Raw) -> "Carried":
        return cls(map(_read_bundled, msgspec.json.decode(bundle) or ()))

    @property
    def templates(self) -> list[ConfigObject]:
        return [
            read_object(msgspec.json.decode(each.manifest))
            for each in self
            if each.kind == CLAIM_TEMPLATES.kind
        ]

    @cached_property
    def bundle(self) -> bytes:
        """A JSON list, the same whatever order they came in."""
        if sum(len(each.manifest) + 1 for each in self) >= MAX_BYTES_WITH_A_JOB:
            kinds = " and ".join(sorted({f"{each.kind}s" for each in self}))
            raise InvalidError(
                "spec", f"its {kinds} are larger than {MAX_BYTES_WITH_A_JOB // 1024} KiB together"
            )
        return b"[" + b",".join(sorted(each.manifest for each in self)) + b"]" if self else b"null"

    @cached_property
    def digest(self) -> str:
        return hashlib.blake2b(self.bundle, digest_size=16).hexdigest() if self else ""


NONE_CARRIED = Carried()
