"""Measures a job: at intake to charge it, and on a worker to see whether it would be any larger there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from roadstead.api.meta import check_label_value, check_name
from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import format_amount
from roadstead.api.parsing.quoting import escaped
from roadstead.api.pod_objects import MAX_POD_SETS
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import JobAdapter, PodSetTemplate
from roadstead.jobs.devices import DeviceCharge, charge_devices, claim_problems
from roadstead.jobs.kinds.train import MissingRuntimeError
from roadstead.jobs.paths import dig
from roadstead.jobs.pod_set import (
    MAX_PODS,
    MAX_RESOURCES,
    PodSet,
    PodTemplate,
    TopologyRequest,
    check_countable,
    claim_amounts,
    read_pod_set,
    read_size,
)
from roadstead.jobs.pod_validation import check_pod, check_unseen_pod
from roadstead.jobs.references import Mention, ObjectReference, mentions_in_pod, references, wanted
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.requests import Amounts, PodSize, limit_breaches, pod_requests

# The pod sets and the container sizes are in every offer, so they must be small.
_MOST_BYTES = 128 * 2**10
_RESUBMIT = (
    "Give the manager the same LimitRanges, RuntimeClasses and runtimes, delete the job and submit it again"
)


class ContainerSizes(Partial, frozen=True):
    """Enough for a worker to measure the job without seeing its manifest."""

    sizes: tuple[PodSize, ...] = ()
    sizing_spec: Manifest = msgspec.field(default_factory=dict, name="recipe")


def _encode_sizes(sizes: ContainerSizes, devices: DeviceCharge) -> str:
    """With devices it is a list. An agent that would not check them cannot read that, and so declines."""
    return msgspec.json.encode((sizes, devices) if devices.templates else sizes).decode()


def decode_sizes(text: str) -> tuple[ContainerSizes, DeviceCharge]:
    found = _SIZES.decode(text)
    return found if isinstance(found, tuple) else (found, DeviceCharge())


_SIZES: msgspec.json.Decoder[ContainerSizes | tuple[ContainerSizes, DeviceCharge]] = msgspec.json.Decoder(
    ContainerSizes | tuple[ContainerSizes, DeviceCharge]
)


@lru_cache(maxsize=64)
def device_charge(container_sizes: str) -> DeviceCharge:
    """Of a stored job."""
    return decode_sizes(container_sizes)[1] if container_sizes.startswith("[") else DeviceCharge()


@dataclass(slots=True)
class Footprint:
    """What a job takes from a cluster: its pod sets, and the objects that they refer to."""

    pod_sets: tuple[PodSet, ...] = ()
    container_sizes: str = ""
    written_sizes: str = ""
    """`container_sizes`, without what the job's ResourceClaimTemplates decide."""
    devices: DeviceCharge = field(default_factory=DeviceCharge)
    priority_class: str = ""
    references: dict[ObjectReference, bool] = field(default_factory=dict)
    wanted_references: tuple[ObjectReference, ...] = ()
    unstated: dict[str, str] = field(default_factory=dict)
    """For cpu and memory, the first field that would have to be added to state the request."""
    scaling: tuple[str, str] | None = None
    notes: list[str] = field(default_factory=list)
    stop_seconds: int = 0


def measure(kind: JobAdapter, job: Manifest, registry: JobRegistry) -> Footprint:
    templates = kind.pod_set_templates(job, registry)
    ranges = registry.limits(job["metadata"]["namespace"])
    _check_names(templates)
    kind.check(job)
    own_class = dig(job, kind.priority_class) if kind.priority_class else None
    if own_class:
        check_name(convert(own_class, str, ".".join(map(str, kind.priority_class))), "priorityClass")
    footprint, sizes = Footprint(priority_class=own_class or "", notes=kind.notes(job)), []
    for pod_set in templates:
        template, size = _read(pod_set)
        overhead = registry.overhead(size.runtime_class)
        requests = pod_requests(size, ranges, overhead)
        _check_pod_set(kind, pod_set, template, size, overhead)
        _check_extent(pod_set, requests)
        measured = read_pod_set(pod_set.name, pod_set.count, requests, template, pod_set.field)
        footprint.pod_sets += (replace(measured, min_count=pod_set.min_count),)
        sizes.append(size)
        footprint.stop_seconds = max(footprint.stop_seconds, template.spec.termination_grace_period_seconds)
        footprint.priority_class = footprint.priority_class or template.spec.priority_class_name
        footprint.unstated = _unstated(pod_set, size) | footprint.unstated
        footprint.scaling = footprint.scaling or pod_set.scaling
        if size.runtime_class and overhead is None and not size.overhead:
            footprint.notes.append(
                f"RuntimeClass {size.runtime_class} is not known, so no overhead is charged"
            )
        if breach := next(limit_breaches(size, ranges), None):
            footprint.notes.append(f"a cluster would refuse the pods of {pod_set.name}: {breach}")
    if registry.charges_devices:
        _add_devices(footprint, templates, sizes, job["metadata"]["namespace"], registry)
    footprint.references = references(mentions := list(_mentions(kind, job, templates)))
    footprint.wanted_references = wanted(mentions, footprint.references)
    _check_groups(footprint.pod_sets)
    sizing_spec = kind.sizing_spec(job)
    written = ContainerSizes(() if sizing_spec else tuple(sizes), sizing_spec)
    footprint.written_sizes = msgspec.json.encode(written).decode()
    footprint.container_sizes = _encode_sizes(written, footprint.devices)
    if len(footprint.container_sizes) + len(msgspec.json.encode(footprint.pod_sets)) > _MOST_BYTES:
        raise InvalidError(
            "spec", f"its resources, selectors and tolerations take over {_MOST_BYTES // 1024} KiB"
        )
    return footprint


def _add_devices(
    footprint: Footprint,
    templates: list[PodSetTemplate],
    sizes: list[PodSize],
    namespace: str,
    registry: JobRegistry,
) -> None:
    pods = [(each.name, f"{each.field}spec", size) for each, size in zip(templates, sizes, strict=True)]
    footprint.devices = devices = charge_devices(pods, namespace, registry)
    if devices.templates:
        footprint.pod_sets = tuple(map(devices.added_to, footprint.pod_sets))
        for declared, charged in zip(templates, footprint.pod_sets, strict=True):
            _check_extent(declared, charged.requests)
            check_countable(charged.requests, charged.count, f"{declared.field}spec")


def _mentions(kind: JobAdapter, job: Manifest, templates: list[PodSetTemplate]) -> Iterator[Mention]:
    pods = [(pod_set.template, pod_set.field) for pod_set in templates]
    for pod, where in [(each, "") for each in kind.members(job)] if kind.is_group else pods:
        yield from mentions_in_pod(pod["spec"], f"{where}spec")
    yield from kind.mentions(job)


def _read(pod_set: PodSetTemplate) -> tuple[PodTemplate, PodSize]:
    template = convert(pod_set.template, PodTemplate, pod_set.field.removesuffix("."))
    return template, replace(read_size(template.spec, f"{pod_set.field}spec"), floor=pod_set.floor)


def _check_pod_set(
    kind: JobAdapter, pod_set: PodSetTemplate, template: PodTemplate, size: PodSize, overhead: Amounts | None
) -> None:
    try:
        check_pod(template, size, overhead)
        if kind.operator:
            check_unseen_pod(pod_set.template["spec"])
    except InvalidError as error:
        raise InvalidError(pod_set.source_of(error.field), error.problem) from None


def _check_extent(pod_set: PodSetTemplate, requests: Amounts) -> None:
    if pod_set.count > MAX_PODS:
        raise InvalidError(
            "spec", f"pod set {pod_set.name} has {pod_set.count} pods, and the limit is {MAX_PODS}"
        )
    if len(requests) > MAX_RESOURCES:
        problem = f"requests {len(requests)} different resources, and the limit is {MAX_RESOURCES}"
        raise InvalidError(f"{pod_set.field}spec", problem)


def _check_names(templates: list[PodSetTemplate]) -> None:
    if len(templates) > MAX_POD_SETS:
        raise InvalidError("spec", f"has {len(templates)} pod sets, and the limit is {MAX_POD_SETS}")
    seen = set()
    for pod_set in templates:
        check_label_value(pod_set.name or "-", f"{pod_set.field}name of the pod set")
        if pod_set.name in seen:
            raise InvalidError(
                pod_set.field.removesuffix("."), f"two pod sets are called {quoted(pod_set.name)}"
            )
        seen.add(pod_set.name)


def _check_groups(pod_sets: tuple[PodSet, ...]) -> None:
    first: dict[str, TopologyRequest] = {}
    for each in pod_sets:
        request = each.topology
        if request is not None and request.group and first.setdefault(request.group, request) != request:
            raise InvalidError(
                "spec", f"the pod sets of group {quoted(request.group)} ask for different topologies"
            )


def _unstated(pod_set: PodSetTemplate, size: PodSize) -> dict[str, str]:
    if pod_set.origin and pod_set.unstated is None:
        return {}  # The job's owner cannot change these pods.
    missing = {}
    for index, resources in reversed(list(enumerate(size.containers))):
        for resource in ("cpu", "memory"):
            if resource not in resources.requests and resource not in size.whole.requests:
                missing[resource] = f"{pod_set.field}spec.containers[{index}].resources.requests.{resource}"
    return missing | (pod_set.unstated or {})


def decline_reason(
    kind: JobAdapter, namespace: str, container_sizes: str, charged: Sequence[PodSet], here: JobRegistry
) -> str:
    """Why a worker cannot run the job within what was reserved for it. Empty if it can."""
    try:
        sizes, devices = decode_sizes(container_sizes)
        return next(_decline_reasons(kind, namespace, sizes, devices, charged, here), "")
    except MissingRuntimeError as error:
        return f"it has no {error.runtime}" if "TrainingRuntime" in here.complete else ""
    except (InvalidError, msgspec.DecodeError) as error:
        return f"it cannot measure the job: {error}"


def _decline_reasons(
    kind: JobAdapter,
    namespace: str,
    container_sizes: ContainerSizes,
    devices: DeviceCharge,
    charged: Sequence[PodSet],
    here: JobRegistry,
) -> Iterator[str]:
    yield from claim_problems(devices, namespace, here)
    reserved, ranges = {each.name: devices.taken_from(each) for each in charged}, here.limits(namespace)
    sizes = [
        (each.name, each.count, size) for each, size in zip(charged, container_sizes.sizes, strict=False)
    ]
    if container_sizes.sizing_spec:
        templates = kind.pod_set_templates(
            {"metadata": {"namespace": namespace}, "spec": container_sizes.sizing_spec}, here
        )
        sizes = [(pod_set.name, pod_set.count, _read(pod_set)[1]) for pod_set in templates]
        if {pod_set.name for pod_set in templates} != reserved.keys():
            names = ", ".join(pod_set.name for pod_set in templates)
            yield f"its runtime has the pod sets {names}. {_RESUBMIT}"
    for name, count, size in sizes:
        overhead = here.overhead(size.runtime_class)
        if size.runtime_class and overhead is None and "RuntimeClass" in here.complete:
            yield f"it has no RuntimeClass {escaped(size.runtime_class)}"
        if count > reserved[name].count:
            yield _larger(f"{name} would have {count} pods", reserved[name].count)
        allowed = reserved[name].requests | claim_amounts(devices.pod_sets.get(name, ()))
        for resource, amount in (pod_requests(size, ranges, overhead) | claim_amounts(size.claims)).items():
            if count and amount > (most := allowed.get(resource, 0)):
                needed, had = format_amount(resource, amount), format_amount(resource, most)
                yield _larger(f"each pod of {name} would request {needed} {resource}", had)
        yield from (
            f"it would refuse the pods of {name}: {breach}" for breach in limit_breaches(size, ranges)
        )


def _larger(claim: str, reserved: object) -> str:
    return f"{claim} there, and was charged for {reserved}. {_RESUBMIT}"
