"""Reads what a Workload that is not Roadstead's own says of its quota."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from roadstead.admission.types import Admission, PodSetAdmission
from roadstead.api.catalog import Catalog
from roadstead.api.parsing.decode import Partial, convert, without_nulls
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import parse_amount
from roadstead.api.pod_objects import MAX_POD_SETS, Count
from roadstead.jobs.adapter import conditions_in, true_conditions
from roadstead.jobs.paths import dig
from roadstead.jobs.pod_set import NodePlacement

ORIGIN_LABEL = "kueue.x-k8s.io/multikueue-origin"
GROUP_WORKLOAD = "kueue.x-k8s.io/is-group-workload"
ROLE = "kueue.x-k8s.io/role-hash"
"""On a pod of a group: the name of its pod set in Kueue's Workload."""
POD_SET_LABEL = "kueue.x-k8s.io/podset"
WORKLOAD = "kueue.x-k8s.io/workload"
"""On the pods that Kueue has admitted, and their templates: the name of their Workload."""


class _Assignment(Partial, frozen=True):
    name: Annotated[str, Meta(max_length=63)] = "main"
    count: Count | None = None
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Any] = {}


class _Admission(Partial, frozen=True):
    cluster_queue: str
    pod_set_assignments: Annotated[tuple[_Assignment, ...], Meta(min_length=1, max_length=MAX_POD_SETS)]


def condition_of(item: Manifest, kind: str) -> Manifest:
    return next((each for each in conditions_in(item.get("status")) if each["type"] == kind), {})


def changed_at(condition: Manifest, otherwise: float) -> float:
    try:
        return datetime.fromisoformat(condition["lastTransitionTime"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return otherwise


def is_admitted(item: Manifest) -> bool:
    """Whether its controller may have pods for it."""
    conditions = true_conditions(item).keys()
    return conditions >= {"QuotaReserved", "Admitted"} and "Finished" not in conditions


def worker_of(item: Manifest) -> str:
    """The cluster that MultiKueue has sent its job to, if any."""
    return str(dig(item, ("status", "clusterName")) or "")


def read_admission(item: Manifest, catalog: Catalog, now: float) -> Admission:
    """What an admitted Workload shows that it holds."""
    given = convert(without_nulls(dig(item, ("status", "admission")) or {}), _Admission, "status.admission")
    written = dig(item, ("spec", "podSets"))
    counts = [dig(each, ("count",)) for each in written] if isinstance(written, list) else []
    pod_sets = []
    for index, each in enumerate(given.pod_set_assignments):
        field = f"status.admission.podSetAssignments[{index}].resourceUsage"
        usage = {name: parse_amount(name, each.resource_usage.get(name, 0), field) for name in each.flavors}
        placement = NodePlacement()
        for flavor in map(catalog.flavor, dict.fromkeys(each.flavors.values())):
            placement = placement.plus(NodePlacement(flavor.node_labels, flavor.tolerations))
        count = each.count
        if count is None:
            count = counts[index] if index < len(counts) and isinstance(counts[index], int) else 1
        pod_sets.append(PodSetAdmission(each.name, count, each.flavors, usage, placement))
    return Admission(given.cluster_queue, tuple(pod_sets), changed_at(condition_of(item, "Admitted"), now), 0)


def scaled(admitted: PodSetAdmission, name: str, count: int) -> PodSetAdmission:
    usage = {resource: total * count // (admitted.count or 1) for resource, total in admitted.usage.items()}
    return replace(admitted, name=name, count=count, usage=usage)
