"""Counts the devices that pods claim, as the resources of quota that `deviceClassMappings` names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from roadstead.api.claim_templates import ClaimSpec, CounterCharge, DeviceChoice, requests_digest
from roadstead.api.parsing.decode import Partial
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quoting import escaped
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.requests import Amounts, PodSize

# Kubernetes offers every DeviceClass as an extended resource of this prefix.
_CLASS_AS_RESOURCE = "deviceclass.resource.kubernetes.io/"
_NEEDS_HUB = "its DeviceClass is charged by a counter, which intake reads only for a template on a hub"
_RESUBMIT = "Submit the job again with that template, or correct the cluster's"


class MissingTemplateError(InvalidError):
    """A pod names a ResourceClaimTemplate that is not known here, so its devices cannot be counted yet."""

    def __init__(self, name: str, field: str) -> None:
        problem = "is not known, so its devices cannot be charged; apply it with the job, or before it"
        super().__init__(field, f"ResourceClaimTemplate {quoted(name)} {problem}")
        self.template = f"ResourceClaimTemplate {name}"


class UnmeasuredError(MissingTemplateError):
    """A template asks for devices that are charged by a counter, and it is not known how large they are."""

    def __init__(self, name: str, field: str, why: str) -> None:
        InvalidError.__init__(self, field, f"ResourceClaimTemplate {quoted(name)} cannot be charged: {why}")
        self.template = f"the devices of ResourceClaimTemplate {name}: {why}"


class DeviceCharge(Partial, frozen=True):
    """What a job is charged for its claims. A worker needs no mappings of its own to hold the job to it."""

    pod_sets: dict[str, tuple[str, ...]] = {}
    """For each set that has claims, the template of each."""
    templates: dict[str, Amounts] = {}
    """What one claim from each template costs."""
    classes: dict[str, str] = {}
    """The resource of each DeviceClass that counts as one of those charged."""
    carried: tuple[str, ...] = ()
    """The templates that travel with the job."""
    measured: dict[str, str] = {}
    """The templates that are charged by a counter, each with the digest of its requests."""

    def of_pod(self, pod_set: str) -> Counter[str]:
        return sum((Counter(self.templates[name]) for name in self.pod_sets.get(pod_set, ())), Counter())

    def added_to(self, pod_set: PodSet) -> PodSet:
        """A class may share its name with an extended resource, and then the two add up."""
        requests = Counter(pod_set.requests)
        requests.update(self.of_pod(pod_set.name))
        return replace(pod_set, requests=dict(sorted(requests.items())))

    def taken_from(self, pod_set: PodSet) -> PodSet:
        """What is left for its containers."""
        requests = Counter(pod_set.requests)
        requests.subtract(self.of_pod(pod_set.name))
        return replace(pod_set, requests=dict(requests))

    def is_as_measured(self, template: str, claim: Manifest) -> bool:
        return template not in self.measured or self.measured[template] == requests_digest(claim)

    def excess(self, template: str, claim: ClaimSpec) -> str:
        """How a claim from a template of this name costs more than was charged. Empty if it does not."""
        if template in self.measured:  # Only the whole claim tells, which `is_as_measured` takes.
            return ""
        charged = self.templates.get(template, {})
        for _, choice in _choices(claim):
            if choice.device_class_name not in self.classes:
                return f"claims DeviceClass {escaped(choice.device_class_name, 253)}, which was not charged"
        try:
            devices = count_devices(claim, self.classes)
        except InvalidError as error:
            return f"cannot be charged: {error}"
        for resource, count in devices.items():
            if count > (most := charged.get(resource, 0)):
                return f"claims {count} {resource}, and the charge was {most}"
        return ""


def _choices(claim: ClaimSpec) -> Iterator[tuple[tuple[int, str], DeviceChoice]]:
    """Each with its request's index, and its field."""
    for index, request in enumerate(claim.devices.requests):
        field = f"devices.requests[{index}]"
        if request.exactly is not None:
            yield (index, f"{field}.exactly"), request.exactly
        for position, choice in enumerate(request.first_available):
            yield (index, f"{field}.firstAvailable[{position}]"), choice


def count_devices(claim: ClaimSpec, classes: Mapping[str, str]) -> Amounts:
    """The scheduler may give any choice of a request, so each resource counts with its largest."""
    requests: dict[int, Counter[str]] = {}
    for (index, field), choice in _choices(claim):
        if choice.admin_access:
            raise InvalidError(f"{field}.adminAccess", "would reach devices that other jobs hold; remove it")
        if choice.allocation_mode != "ExactCount":
            problem = f"{quoted(choice.allocation_mode)} gives no number of devices; use ExactCount"
            raise InvalidError(f"{field}.allocationMode", problem)
        if (resource := classes.get(choice.device_class_name)) is None:
            problem = (
                "has no quota; an admin must list it in the Configuration's resources.deviceClassMappings"
            )
            raise InvalidError(f"{field}.deviceClassName", f"{quoted(choice.device_class_name)} {problem}")
        most = requests.setdefault(index, Counter())
        most[resource] = max(most[resource], choice.count, 1)  # The API server reads 0 as 1.
    return dict(sorted(sum(requests.values(), Counter[str]()).items()))


def charge_devices(
    pod_sets: Sequence[tuple[str, str, PodSize]], namespace: str, registry: JobRegistry
) -> DeviceCharge:
    """Each pod set is given by its name, the field of its pod spec, and its size."""
    templates: dict[str, Amounts] = {}
    measured: dict[str, str] = {}
    for _, field, size in pod_sets:
        _check_not_by_name(size, field, registry.device_classes)
        for index, name in enumerate(size.claims):
            if name not in templates:
                here = f"{field}.resourceClaims[{index}].resourceClaimTemplateName"
                templates[name] = _cost(name, here, namespace, registry)
                if counted := _by_counters(name, here, namespace, registry):
                    templates[name], measured[name] = templates[name] | counted.amounts, counted.digest
    resources = {resource for each in templates.values() for resource in each}
    return DeviceCharge(
        {name: size.claims for name, _, size in pod_sets if size.claims},
        templates,
        {name: resource for name, resource in registry.device_classes.items() if resource in resources},
        tuple(name for name in templates if registry.is_carried(namespace, name)),
        measured,
    )


def _cost(name: str, field: str, namespace: str, registry: JobRegistry) -> Amounts:
    if (claim := registry.claim_template(namespace, name)) is None:
        raise MissingTemplateError(name, field)
    try:
        return count_devices(claim, registry.device_classes)
    except InvalidError as error:
        raise InvalidError(field, f"in ResourceClaimTemplate {name}, spec.spec.{error}") from None


def _by_counters(name: str, field: str, namespace: str, registry: JobRegistry) -> CounterCharge | None:
    choices = _choices(registry.claim_template(namespace, name) or ClaimSpec())
    if not any(choice.device_class_name in registry.counter_classes for _, choice in choices):
        return None
    if (charge := registry.counter_charge(namespace, name)) is None or charge.problem:
        raise UnmeasuredError(name, field, charge.problem if charge else _NEEDS_HUB)
    return charge


def _check_not_by_name(size: PodSize, field: str, classes: Mapping[str, str]) -> None:
    """Such a limit would be charged under its own name, and so pass by the quota of its class."""
    for container in (*size.init, *size.containers) if classes else ():
        for resource in (*container.limits, *container.requests):
            name = resource.removeprefix(_CLASS_AS_RESOURCE)
            if name != resource and classes.get(name, resource) != resource:
                problem = (
                    f"{resource} would not count as {classes[name]}; claim it with a ResourceClaimTemplate"
                )
                raise InvalidError(field, problem)


def claim_problems(charge: DeviceCharge, namespace: str, here: JobRegistry) -> Iterator[str]:
    """Why a worker cannot give a job its devices within the charge."""
    if charge.templates and not here.serves_claims:
        yield "its agent cannot read ResourceClaimTemplates, which need Kubernetes 1.34 and the agent's role"
    if charge.measured and not here.is_hub:
        yield "the job is charged for the hub's own devices, and its devices may be larger"
    for name in charge.templates:
        if (claim := here.claim_template(namespace, name)) is not None:
            if excess := charge.excess(name, claim):
                yield f"its ResourceClaimTemplate {name} {excess}. {_RESUBMIT}"
        elif name not in charge.carried and "ResourceClaimTemplate" in here.complete:
            yield f"it lacks ResourceClaimTemplate {name} in namespace {namespace}"
    for name, resource in charge.classes.items():
        if (own := here.device_classes.get(name, resource)) != resource:
            yield f"it counts DeviceClass {name} as {own}, and the manager as {resource}. Give both one name"
