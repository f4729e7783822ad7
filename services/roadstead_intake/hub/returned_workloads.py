"""Builds the Workload with which Kueue finds a job on its return. It is admitted if the job runs."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.labels import annotations_of, is_in_place, unmarked
from roadstead.jobs.pod_set import TOPOLOGY_GATE, has_gate
from roadstead.jobs.registry import JobRegistry
from roadstead.migration import for_kueue
from roadstead.migration.kueue_workload import ROLE, scaled
from roadstead.protocol.attempt_state import Phase
from roadstead_intake.hub import job_edits
from roadstead_intake.status.workload import render_admission, render_workload
from roadstead_intake.store.view import FleetView
from roadstead_intake.store.workload_state import WorkloadState

_CONDITIONS = ("QuotaReserved", "Admitted", "PodsReady")
_ON_TOPOLOGY = "its pods are placed by a topology"


class Returned(NamedTuple):
    """A Workload for Kueue, and the name of each pod's pod set in it, by the pod's name."""

    workload: Manifest
    roles: dict[str, str]


def is_running(state: WorkloadState) -> bool:
    """Whether an agent has it, and it has not been told to stop."""
    return state.phase is Phase.GRANTED and state.eviction is None and state.workload.external is None


def why_restarted(state: WorkloadState, view: FleetView) -> str:
    """Why Kueue cannot go on with a job that runs. Empty if it can."""
    worker, report = view.clusters.workers.get(state.cluster), state.report
    if worker is None or not worker.record.on_hub:
        return f"it runs on {state.cluster}"
    if not worker.record.follows_members:
        return "the hub's agent is of an earlier release"
    if state.active_attempt and state.active_attempt.fence_after:
        return "its lost-cluster policy is Fence"
    is_placed = report is not None and report.admission is not None and report.admission.is_on_nodes
    return _ON_TOPOLOGY if is_placed and state.workload.group is None else ""


def returned(
    state: WorkloadState,
    kind: JobAdapter,
    items: Sequence[Manifest],
    parent: Manifest | None,
    catalog: Catalog,
    registry: JobRegistry,
) -> Returned:
    """Raises `InvalidError` if Kueue could not go on with the job."""
    workload = state.workload
    if is_running(state) and kind.stop_mode == "suspend":
        templates = kind.pod_set_templates(_as_placed(items[0]), registry)
        # Kueue lifts this gate only by an assignment, and that of an adopted job has not been kept.
        if any(has_gate(each.template.get("spec") or {}, TOPOLOGY_GATE) for each in templates):
            raise InvalidError("", _ON_TOPOLOGY)
    rendered = render_workload(state, catalog, frozenset([workload.namespace]), None, None)
    if kind.is_group:
        pod_sets, ours, roles = _group(state, items, parent, rendered)
        counts = [each["count"] for each in pod_sets]
    else:
        pod_sets, roles = for_kueue.job_pod_sets(kind, items[0], registry), {}
        ours, counts = [each.name for each in workload.pod_sets], [each["count"] for each in pod_sets]
        if pod_sets[0].get("minCount"):  # It may have been admitted with fewer pods than it asked for.
            counts = [each.count for each in kind.pod_set_templates(_as_placed(items[0]), registry)]
    spec = rendered["spec"] | {"podSets": pod_sets, "priority": rendered["spec"].get("priority", 0)}
    spec |= {"maximumExecutionTimeSeconds": limit} if (limit := job_edits.time_limit(workload)) else {}
    item = {key: rendered[key] for key in ("apiVersion", "kind")}
    item |= {"metadata": for_kueue.workload_metadata(kind, items, parent), "spec": spec}
    if is_running(state) and any(map(is_in_place, items)):
        names = [each["name"] for each in pod_sets]
        item["status"] = _status(state, rendered, list(zip(names, ours, counts, strict=True)))
    return Returned(item, roles)


def _as_placed(item: Manifest) -> Manifest:
    """Its annotations describe it as it was before admission."""
    return item | {"metadata": item["metadata"] | {"annotations": {}}}


def _group(
    state: WorkloadState, pods: Sequence[Manifest], parent: Manifest | None, rendered: Manifest
) -> tuple[list[Manifest], list[str], dict[str, str]]:
    """Kueue's pod sets, which of the workload's each stands for, and each pod's."""
    members = state.workload.group.by_id.values() if state.workload.group else ()
    pod_set_of = {each.uid: each.pod_set for each in members}
    ours = {pod["metadata"]["name"]: pod_set_of.get(pod["metadata"]["uid"], "") for pod in pods}
    if parent is not None:
        pod_sets = for_kueue.service_pod_sets(parent)
        roles = {pod["metadata"]["name"]: for_kueue.service_role(pod, parent) for pod in pods}
        by_role = {roles[name]: pod_set for name, pod_set in ours.items() if pod_set}
        return pod_sets, [by_role.get(it["name"], state.workload.pod_sets[-1].name) for it in pod_sets], roles
    # The pods that Kueue once made part of the group have the names that it will give their replacements.
    named = {each["name"]: each for each in rendered["spec"]["podSets"]}
    for pod in (each for each in pods if ours[each["metadata"]["name"]]):
        pod_set = named[ours[pod["metadata"]["name"]]]
        pod_set["template"] = for_kueue.pod_template(unmarked(pod))
        pod_set["name"] = annotations_of(pod).get(ROLE, pod_set["name"])
    order = sorted(named, key=lambda name: named[name]["name"])  # Kueue compares them in this order.
    return [named[it] for it in order], order, {pod: named[it]["name"] for pod, it in ours.items() if it}


def _status(state: WorkloadState, rendered: Manifest, pod_sets: list[tuple[str, str, int]]) -> Manifest:
    """`pod_sets` have Kueue's name, the workload's, and the number of pods with which the job started."""
    attempt, held = state.active_attempt, state.admission
    assert attempt is not None and held is not None and state.workload.source is not None
    began, now = ({each.name: each for each in it.pod_sets} for it in (attempt.admission, held))
    given = tuple(scaled(began[ours], name, count) for name, ours, count in pod_sets)
    spare = [(name, count - now[ours].count) for name, ours, count in pod_sets]
    status = {key: value for key, value in rendered["status"].items() if key == "admissionChecks"}
    return status | {
        "admission": render_admission(replace(held, pod_sets=given)),
        "conditions": [each for each in rendered["status"]["conditions"] if each["type"] in _CONDITIONS],
        "reclaimablePods": [{"name": name, "count": count} for name, count in spare if count > 0],
        "accumulatedPastExecutionTimeSeconds": int(
            state.workload.source.run_seconds + attempt.earlier_run_seconds
        ),
    }
