"""Refuses a pod whose size or names an API server would refuse, or whose size cannot be known.

A worker drops the fields that it does not know, so its own API server cannot be relied on to refuse these.
"""

import re
from collections.abc import Iterator

from roadstead.api.meta import check_annotation_keys, check_dns_label, check_labels, check_name
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import format_amount, parse_thousandths, to_amount
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.paths import dig, find
from roadstead.jobs.pod_set import Container, PodSpec, PodTemplate, TemplateMetadata
from roadstead.jobs.requests import Amounts, PodSize, ResourceRequirements, container_requests

NO_SHARED_CLAIMS = (
    "a claim that pods share cannot be charged to quota; "
    "give each pod its own, with resourceClaimTemplateName in the pod's resourceClaims"
)

_HUGE_PAGES = "hugepages-"
_STANDARD = ("cpu", "memory", "ephemeral-storage")
_PORT_NAME = re.compile(r"(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*")


def check_pod(template: PodTemplate, size: PodSize, class_overhead: Amounts | None, prefix: str = "") -> None:
    """`class_overhead` is its RuntimeClass's, if that is known."""
    check_metadata(template.metadata, f"{prefix}metadata")
    pod, field = template.spec, f"{prefix}spec"
    claims = _claim_names(pod, field)
    if pod.resources.claims:
        raise InvalidError(f"{field}.resources.claims", "only a container's resources may have claims")
    for key, name in (
        ("priorityClassName", pod.priority_class_name),
        ("runtimeClassName", size.runtime_class),
    ):
        if name:
            check_name(name, f"{field}.{key}")
    for here, container, resources in _containers(pod, size, field):
        for use in container.resources.claims:
            if use.name not in claims:
                problem = f"{quoted(use.name)} is not among the pod's resourceClaims"
                raise InvalidError(f"{here}.resources.claims", problem)
        _check_requirements(resources, f"{here}.resources")
        for index, variable in enumerate(container.env):
            if not (variable.name.isascii() and variable.name.isprintable()) or "=" in variable.name:
                problem = "is not a valid name: use printable ASCII characters other than '='"
                raise InvalidError(f"{here}.env[{index}].name", f"{quoted(variable.name)} {problem}")
    _check_whole(size, field)
    _check_overhead(size, class_overhead, f"{field}.overhead")


def check_unseen_pod(spec: Manifest) -> None:
    """More of an API server's rules, for a pod that it sees only once an operator's job holds quota."""
    names = set()
    for path, volume in find(spec, ("volumes", "*"), ("spec",)):
        name = convert(dig(volume, ("name",)) or "", str, field := field_path([*path, "name"]))
        check_dns_label(name, field)
        if name in names:
            raise InvalidError(field, f"{quoted(name)} is used twice")
        names.add(name)
    for group in ("initContainers", "containers"):
        for path, container in find(spec, (group, "*"), ("spec",)):
            _check_container(container, field_path(list(path)))


def _check_container(container: Manifest, field: str) -> None:
    if container.get("imagePullPolicy") not in (None, "", "Always", "IfNotPresent", "Never"):
        raise InvalidError(f"{field}.imagePullPolicy", "must be Always, IfNotPresent or Never")
    for (_, index), port in find(container, ("ports", "*")):
        number, name = dig(port, ("containerPort",)), str(dig(port, ("name",)) or "")
        if not (isinstance(number, int) and 0 < number < 2**16):
            raise InvalidError(f"{field}.ports[{index}].containerPort", "must be from 1 to 65535")
        if name and not (len(name) <= 15 and _PORT_NAME.fullmatch(name)):
            problem = (
                "must be at most 15 lower-case letters, digits and single dashes, with a letter among them"
            )
            raise InvalidError(f"{field}.ports[{index}].name", f"{quoted(name)} {problem}")
    paths = set()
    for (_, index), mount in find(container, ("volumeMounts", "*")):
        path = str(dig(mount, ("mountPath",)) or "")
        if not path or path in paths:
            problem = f"{quoted(path)} is used twice" if path else "is required"
            raise InvalidError(f"{field}.volumeMounts[{index}].mountPath", problem)
        paths.add(path)


def check_metadata(metadata: TemplateMetadata, field: str) -> None:
    check_labels(metadata.labels, f"{field}.labels")
    check_annotation_keys(metadata.annotations, f"{field}.annotations")


def _claim_names(pod: PodSpec, field: str) -> set[str]:
    names = set()
    for index, claim in enumerate(pod.resource_claims):
        here = f"{field}.resourceClaims[{index}]"
        if claim.resource_claim_name:
            raise InvalidError(f"{here}.resourceClaimName", NO_SHARED_CLAIMS)
        for key, name in (
            ("name", claim.name),
            ("resourceClaimTemplateName", claim.resource_claim_template_name),
        ):
            if not name:
                raise InvalidError(f"{here}.{key}", "is required")
            (check_dns_label if key == "name" else check_name)(name, f"{here}.{key}")
        if claim.name in names:
            raise InvalidError(f"{here}.name", f"{quoted(claim.name)} is used twice")
        names.add(claim.name)
    return names


def _containers(
    pod: PodSpec, size: PodSize, field: str
) -> Iterator[tuple[str, Container, ResourceRequirements]]:
    groups = (
        ("initContainers", pod.init_containers, size.init),
        ("containers", pod.containers, size.containers),
    )
    for group, containers, requirements in groups:
        for index, (container, resources) in enumerate(zip(containers, requirements, strict=True)):
            yield f"{field}.{group}[{index}]", container, resources


def _check_requirements(resources: ResourceRequirements, field: str) -> None:
    for part, amounts in (("requests", resources.requests), ("limits", resources.limits)):
        for resource, amount in amounts.items():
            _check_amount(resource, amount, f"{field}.{part}.{resource}")
    for resource, amount in resources.requests.items():
        if not (_is_extended(resource) or resource.startswith(_HUGE_PAGES)):
            continue
        reason = f"since {resource} cannot be overcommitted"
        if resource not in resources.limits:
            problem = f"is required, {reason}; set it to {_formatted(resource, amount)}"
            raise InvalidError(f"{field}.limits.{resource}", problem)
        if amount != resources.limits[resource]:
            raise InvalidError(f"{field}.requests.{resource}", f"must equal the limit, {reason}")
    names = resources.requests.keys() | resources.limits.keys()
    if any(name.startswith(_HUGE_PAGES) for name in names) and not names & {"cpu", "memory"}:
        raise InvalidError(field, "asks for huge pages, and so must ask for cpu or memory too")


def _is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _check_amount(resource: str, amount: int, field: str) -> None:
    if _is_extended(resource):
        if resource.startswith("requests."):
            raise InvalidError(field, "is a ResourceQuota's name for the resource; leave out 'requests.'")
        if amount % 1000:
            raise InvalidError(field, "must be a whole number")
    elif resource.startswith(_HUGE_PAGES):
        page = parse_thousandths(page_size := resource.removeprefix(_HUGE_PAGES), field)
        if not page or page % 1000 or to_amount(resource, amount) % (page // 1000):
            raise InvalidError(field, f"must be a whole number of pages of {page_size}")
    elif "/" not in resource and resource not in _STANDARD:
        known = f"{', '.join(_STANDARD)}, hugepages-SIZE, or a name with a domain such as nvidia.com/gpu"
        raise InvalidError(field, f"is not a resource of a container; use {known}")


def _check_whole(size: PodSize, field: str) -> None:
    whole = size.whole
    if not (whole.requests or whole.limits):
        return
    _check_requirements(whole, f"{field}.resources")
    together = container_requests(size)
    for part, amounts in (("requests", whole.requests), ("limits", whole.limits)):
        for resource, amount in amounts.items():
            if amount < together[resource]:
                raise InvalidError(
                    f"{field}.resources.{part}.{resource}",
                    f"is below the {_formatted(resource, together[resource])} that the containers request "
                    "together; raise it, or leave it out",
                )
    for index, resources in enumerate(size.containers):
        for resource, limit in resources.limits.items():
            if limit > whole.limits.get(resource, limit):
                raise InvalidError(
                    f"{field}.containers[{index}].resources.limits.{resource}",
                    f"is above the pod's own limit of {_formatted(resource, whole.limits[resource])}",
                )


def _check_overhead(size: PodSize, class_overhead: Amounts | None, field: str) -> None:
    if not size.overhead:
        return
    if not size.runtime_class:
        raise InvalidError(field, "comes from a RuntimeClass; leave it out, or set runtimeClassName")
    if class_overhead not in (None, size.overhead):
        raise InvalidError(field, f"is not that of RuntimeClass {size.runtime_class}; leave it out")
    for resource, amount in size.overhead.items():
        _check_amount(resource, amount, f"{field}.{resource}")


def _formatted(resource: str, thousandths: int) -> str:
    return format_amount(resource, to_amount(resource, thousandths))
