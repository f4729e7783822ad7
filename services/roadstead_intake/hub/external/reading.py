"""Reads a Workload that somebody else created."""

import hashlib
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from roadstead.admission.types import Admission
from roadstead.api.catalog import Catalog
from roadstead.api.meta import check_name
from roadstead.api.parsing.decode import Partial, convert, without_nulls
from roadstead.api.parsing.documents import Manifest
from roadstead.api.pod_objects import MAX_POD_SETS, Count
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import true_conditions
from roadstead.jobs.devices import charge_devices
from roadstead.jobs.labels import CLUSTER_LABEL, UID_LABEL, annotations_of, labels_of
from roadstead.jobs.paths import dig
from roadstead.jobs.pod_set import PodSet, PodTemplate, read_pod_set, read_size
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.requests import pod_requests
from roadstead.migration.kueue_workload import GROUP_WORKLOAD, ORIGIN_LABEL, condition_of
from roadstead.protocol.records import ExternalResult
from roadstead.webhook.children import job_kind

_OTHERS_LABELS = (UID_LABEL, CLUSTER_LABEL, ORIGIN_LABEL)
SELECTOR = ",".join(f"!{label}" for label in _OTHERS_LABELS)
_NEED_ASSIGNMENT = ("required", "podSetSliceRequiredTopology", "podsetSliceRequiredTopologyConstraints")


class _PodSetSpec(Partial, frozen=True):
    template: PodTemplate
    name: Annotated[str, Meta(max_length=63)] = "main"
    count: Count = 1
    min_count: Count = 0
    topology_request: dict[str, Any] = {}


class _ClassReference(Partial, frozen=True):
    name: str = ""
    kind: str = "WorkloadPriorityClass"


class WorkloadSpec(Partial, frozen=True):
    """The fields of a Workload's spec that Roadstead reads."""

    pod_sets: Annotated[tuple[_PodSetSpec, ...], Meta(min_length=1, max_length=MAX_POD_SETS)]
    queue_name: str = ""
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    priority_class_ref: _ClassReference = _ClassReference()
    maximum_execution_time_seconds: Annotated[int, Meta(ge=1, lt=2**31)] | None = None


class _Reclaimable(Partial, frozen=True):
    name: str
    count: Count


class Demand(NamedTuple):
    """What a Workload asks for."""

    queue: str
    pod_sets: tuple[PodSet, ...]
    """Without the pods that its controller no longer needs."""
    size: str
    """A digest of its queue and its pods as written, which no LimitRange or template changes."""
    priority: int
    max_run_seconds: int | None


def is_external(item: Manifest, catalog: Catalog, registry: JobRegistry) -> bool:
    """False for Roadstead's own Workloads, an agent's, and Kueue's for a kind that Roadstead queues."""
    owners = item["metadata"].get("ownerReferences") or ()
    # A pod group's Workload that has no owner yet is a prebuilt one.
    if labels_of(item).keys() & _OTHERS_LABELS or (owners and GROUP_WORKLOAD in annotations_of(item)):
        return False
    kinds = (job_kind(each, registry) for each in owners)
    integrations = catalog.settings.integrations
    return all(
        kind.framework and integrations.is_external(kind.resource.api_version, kind.resource.kind)
        for kind in kinds
        if kind
    )


def is_on_hold(item: Manifest) -> bool:
    """Its controller has given its quota back, and does not want it queued."""
    reserved = condition_of(item, "QuotaReserved")
    return (reserved.get("status"), reserved.get("reason")) == ("False", "OnHold")


def result_of(item: Manifest) -> ExternalResult | None:
    if (finished := true_conditions(item).get("Finished")) is None:
        return None
    reason, message = str(finished.get("reason") or "")[:100], str(finished.get("message") or "")[:2000]
    is_failure = reason.startswith("Failed") or reason == "OutOfSync"
    return ExternalResult("failed" if is_failure else "succeeded", reason, message)


def check_placeable(item: Manifest) -> None:
    """Only an agent places pods in a topology, so such a request would be dropped without a word."""
    for index, pod_set in enumerate(_spec(item).pod_sets):
        for key in filter(pod_set.topology_request.get, _NEED_ASSIGNMENT):
            problem = "is not supported for a Workload that its own controller runs; remove it"
            raise InvalidError(f"spec.podSets[{index}].topologyRequest.{key}", problem)


def _spec(item: Manifest) -> WorkloadSpec:
    return convert(without_nulls(item.get("spec") or {}), WorkloadSpec, "spec")


def read_demand(item: Manifest, catalog: Catalog, registry: JobRegistry) -> Demand:
    spec, namespace = _spec(item), item["metadata"]["namespace"]
    if not spec.queue_name:
        raise InvalidError("spec.queueName", "is required")
    check_name(spec.queue_name, "spec.queueName")
    if len({each.name for each in spec.pod_sets}) < len(spec.pod_sets):
        raise InvalidError("spec.podSets", "two pod sets have the same name")
    listed = dig(item, ("status", "reclaimablePods")) or ()
    spare = {
        each.name: each.count for each in convert(listed, tuple[_Reclaimable, ...], "status.reclaimablePods")
    }
    pod_sets, pods, written = [], [], []
    for index, each in enumerate(spec.pod_sets):
        field, count = f"spec.podSets[{index}].template.", max(0, each.count - spare.get(each.name, 0))
        size = read_size(each.template.spec, f"{field}spec")
        requests = pod_requests(size, registry.limits(namespace), registry.overhead(size.runtime_class))
        pod_set = read_pod_set(each.name, count, requests, PodTemplate(each.template.spec), field)
        # The engine can shrink only a job that has one pod set.
        may_shrink = len(spec.pod_sets) == 1 and each.min_count < count
        pod_sets.append(replace(pod_set, min_count=each.min_count * may_shrink))
        pods.append((each.name, f"{field}spec", size))
        written.append((each.name, each.count, each.min_count, size, pod_set.placement, pod_set.affinity))
    devices = charge_devices(pods, namespace, registry)
    encoded = msgspec.json.encode((spec.queue_name, written), order="deterministic")
    return Demand(
        spec.queue_name,
        tuple(map(devices.added_to, pod_sets)),
        hashlib.blake2b(encoded, digest_size=12).hexdigest(),
        _priority(spec, catalog),
        spec.maximum_execution_time_seconds,
    )


def _priority(spec: WorkloadSpec, catalog: Catalog) -> int:
    """As in Kueue, the number counts. Kueue's CRD requires it beside a class, and Roadstead's does not."""
    reference = spec.priority_class_ref
    if spec.priority is not None or not reference.name:
        return spec.priority or 0
    kind = "PriorityClass" if reference.kind == "PriorityClass" else "WorkloadPriorityClass"
    if (found := catalog.get(kind, reference.name)) is None:
        raise InvalidError("spec.priorityClassRef.name", f"{kind} {reference.name} does not exist")
    return int(found.body.value)


def demand_of(item: Manifest, admission: Admission) -> Demand:
    """For an admitted Workload whose spec cannot be used. It is charged all the same."""
    queue, priority = dig(item, ("spec", "queueName")), dig(item, ("spec", "priority"))
    return Demand(
        queue if isinstance(queue, str) and queue else "default",
        admission.as_pod_sets(),
        "",
        priority if isinstance(priority, int) and abs(priority) <= 2**31 else 0,
        None,
    )
