"""ResourceClaimTemplates, of Kubernetes' dynamic resource allocation, as far as their devices are counted."""

import hashlib
from typing import Annotated

import msgspec

from roadstead.api.parsing.decode import Partial, Strict, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import CLAIM_TEMPLATES
from roadstead.errors import InvalidError

# On the stored copy of a hub's template: its `CounterCharge`.
COUNTERS = "hub.roadstead.dev/counters"


class CounterCharge(Partial, frozen=True):
    """What one claim from a template costs in the resources that counters stand for."""

    amounts: dict[str, int] = {}
    digest: str = ""
    """Of the requests that were measured."""
    problem: str = ""
    """Why it cannot be told."""


def requests_digest(claim: Manifest) -> str:
    """Of a ResourceClaim's spec. It covers the selectors, which decide how large a device is."""
    requests = (claim.get("devices") or {}).get("requests")
    return hashlib.blake2b(msgspec.json.encode(requests, order="deterministic"), digest_size=8).hexdigest()


class DeviceChoice(Partial, frozen=True):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    device_class_name: Annotated[str, msgspec.Meta(min_length=1, max_length=253)]
    allocation_mode: str = "ExactCount"
    count: Annotated[int, msgspec.Meta(ge=0)] = 1
    admin_access: bool = False


class DeviceRequest(Partial, frozen=True):
    """One entry of a claim's `devices.requests`."""

    exactly: DeviceChoice | None = None
    first_available: Annotated[tuple[DeviceChoice, ...], msgspec.Meta(max_length=8)] = ()


class _DeviceClaim(Partial, frozen=True):
    requests: Annotated[tuple[DeviceRequest, ...], msgspec.Meta(max_length=32)] = ()


class ClaimSpec(Partial, frozen=True):
    """The spec of a ResourceClaim."""

    devices: _DeviceClaim = _DeviceClaim()


class _TemplateSpec(Partial, frozen=True):
    spec: ClaimSpec


class ResourceClaimTemplate(Strict, frozen=True):
    """The devices that Kubernetes claims for each pod that names it."""

    spec: _TemplateSpec


def check_template(template: ResourceClaimTemplate) -> list[str]:
    for index, request in enumerate(template.spec.spec.devices.requests):
        if (request.exactly is None) == (not request.first_available):
            problem = "must have either exactly or firstAvailable"
            raise InvalidError(f"spec.spec.devices.requests[{index}]", problem)
    return []


def counted_part(item: Manifest) -> Manifest:
    """Of a cluster's template. Any tenant there may write one, so all that decides no charge is left out."""
    return {
        "apiVersion": CLAIM_TEMPLATES.api_version,
        "kind": CLAIM_TEMPLATES.kind,
        "metadata": {key: item["metadata"][key] for key in ("name", "namespace")},
        "spec": msgspec.json.decode(msgspec.json.encode(convert(item.get("spec"), _TemplateSpec, "spec"))),
    }
