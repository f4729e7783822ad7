"""Pod sets: what a group of like pods requests, and where they may run."""

from collections import Counter
from typing import Annotated, Any

import msgspec

from roadstead.api.decode import Partial, convert
from roadstead.api.documents import Manifest
from roadstead.api.meta import check_dns_label, check_label_key, check_labels
from roadstead.api.quantity import LARGEST, parse_thousandths, to_amount
from roadstead.api.selectors import Requirement, Toleration
from roadstead.errors import InvalidError, quoted

# A pod set is copied into many records, so what it may carry is bounded.
MAX_POD_SET_BYTES = 32 * 2**10


class NodePlacement(Partial, frozen=True):
    """What flavors add to a pod."""

    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()

    def plus(self, other: "NodePlacement") -> "NodePlacement":
        added = (toleration for toleration in other.tolerations if toleration not in self.tolerations)
        return NodePlacement(self.node_selector | other.node_selector, (*self.tolerations, *added))


class PodSet(Partial, frozen=True):
    name: str
    count: int
    requests: dict[str, int]
    """For one pod: cpu in millicores, all else in whole units."""
    placement: NodePlacement = NodePlacement()
    affinity: tuple[tuple[Requirement, ...], ...] = ()
    """Required node affinity: a node must meet every requirement of any one term."""
    barred: dict[str, tuple[str, ...]] = {}
    """For a worker, by resource: flavors that the manager's queue lists but did not charge."""


class Resources(Partial, frozen=True):
    requests: dict[str, Any] = {}
    limits: dict[str, Any] = {}


class EnvVar(Partial, frozen=True):
    name: str
    value: str = ""
    value_from: dict[str, dict[str, Any]] | None = None


class Container(Partial, frozen=True):
    name: str
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    env_from: tuple[dict[str, Any], ...] = ()
    working_dir: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""


class _NodeTerm(Partial, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()


class _NodeTerms(Partial, frozen=True):
    node_selector_terms: tuple[_NodeTerm, ...] = ()


class _NodeAffinity(Partial, frozen=True):
    required: _NodeTerms = msgspec.field(
        name="requiredDuringSchedulingIgnoredDuringExecution", default=_NodeTerms()
    )


class _Affinity(Partial, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class PodSpec(Partial, frozen=True):
    containers: Annotated[tuple[Container, ...], msgspec.Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    restart_policy: str = ""
    resources: Resources = Resources()
    overhead: dict[str, Any] = {}
    node_selector: dict[str, Any] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: _Affinity = _Affinity()
    priority_class_name: Annotated[str, msgspec.Meta(max_length=253)] = ""
    termination_grace_period_seconds: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 30


class TemplateMetadata(Partial, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class PodTemplate(Partial, frozen=True):
    spec: PodSpec
    metadata: TemplateMetadata = TemplateMetadata()


def read_pod_set(name: str, count: int, pod: PodSpec, field: str) -> PodSet:
    _check_container_names(pod, field)
    check_labels(pod.node_selector, f"{field}.nodeSelector")
    for index, toleration in enumerate(pod.tolerations):
        toleration.check(f"{field}.tolerations[{index}]")
    terms = tuple(term.match_expressions for term in pod.affinity.node_affinity.required.node_selector_terms)
    for index, term in enumerate(terms):
        for position, requirement in enumerate(term):
            requirement.check(f"{field}.affinity.nodeAffinity...[{index}].matchExpressions[{position}]")
    requests = {
        resource: to_amount(resource, thousandths)
        for resource, thousandths in sorted(_requests(pod, field).items())
    }
    for resource, amount in requests.items():
        if amount * max(count, 1) > LARGEST:
            raise InvalidError(field, f"the pods request more {resource} than can be counted")
    pod_set = PodSet(name, count, requests, NodePlacement(pod.node_selector, pod.tolerations), terms)
    if len(msgspec.json.encode(pod_set)) > MAX_POD_SET_BYTES:
        limit = MAX_POD_SET_BYTES // 1024
        raise InvalidError(field, f"its resources, selectors and tolerations take more than {limit} KiB")
    return pod_set


def place_pod(pod: Manifest, placement: NodePlacement) -> Manifest:
    """A copy of a raw pod spec, with the placement added."""
    placed = dict(pod)
    if placement.node_selector:
        placed["nodeSelector"] = (pod.get("nodeSelector") or {}) | placement.node_selector
    if placement.tolerations:
        own = pod.get("tolerations") or []
        present = convert(own, tuple[Toleration, ...])
        placed["tolerations"] = own + [
            msgspec.to_builtins(new) for new in placement.tolerations if new not in present
        ]
    return placed


def _check_container_names(pod: PodSpec, field: str) -> None:
    seen = set()
    for group, containers in (("initContainers", pod.init_containers), ("containers", pod.containers)):
        for index, container in enumerate(containers):
            here = f"{field}.{group}[{index}].name"
            check_dns_label(container.name, here)
            if container.name in seen:
                raise InvalidError(here, f"{quoted(container.name)} is used twice")
            seen.add(container.name)


def _requests(pod: PodSpec, field: str) -> Counter[str]:
    """In thousandths, by the rule that kube-scheduler uses."""
    total: Counter[str] = Counter()
    init_peak: dict[str, int] = {}
    for index, container in enumerate(pod.init_containers):
        own = _container_requests(container.resources, f"{field}.initContainers[{index}].resources")
        if container.restart_policy == "Always":  # A sidecar runs beside all that comes after it.
            total.update(own)
            continue
        for resource, amount in own.items():
            init_peak[resource] = max(init_peak.get(resource, 0), amount + total[resource])
    for index, container in enumerate(pod.containers):
        total.update(_container_requests(container.resources, f"{field}.containers[{index}].resources"))
    for resource, amount in init_peak.items():
        total[resource] = max(total[resource], amount)
    for resource, amount in _container_requests(pod.resources, f"{field}.resources").items():
        huge_pages = resource.startswith("hugepages-")
        if resource not in ("cpu", "memory") and not huge_pages:
            raise InvalidError(
                f"{field}.resources", f"may hold only cpu, memory and hugepages, not {resource}"
            )
        if resource in pod.resources.requests or resource not in total or huge_pages:
            total[resource] = amount
    total.update(_amounts(pod.overhead, f"{field}.overhead"))
    return total


def _container_requests(resources: Resources, field: str) -> dict[str, int]:
    limits = _amounts(resources.limits, f"{field}.limits")
    requests = _amounts(resources.requests, f"{field}.requests")
    for resource, limit in limits.items():
        if requests.get(resource, 0) > limit:
            raise InvalidError(f"{field}.requests.{resource}", "is greater than the limit")
    return limits | requests


def _amounts(quantities: dict[str, Any], field: str) -> dict[str, int]:
    amounts = {}
    for resource, value in quantities.items():
        check_label_key(resource, field)
        amounts[resource] = parse_thousandths(value, f"{field}.{resource}")
    return amounts
