"""A job's Workload on the hub: what it should show, and what others have asked for through it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from roadstead.api.catalog import Catalog
from roadstead.api.kueue import types as kueue
from roadstead.api.meta import JOB_UID_LABEL
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError, RoadsteadError
from roadstead.fleet.strategy import strategy_of
from roadstead.jobs.adapter import true_conditions
from roadstead.jobs.kueue_settings import GATED_BY, check_edited
from roadstead.jobs.labels import UID_LABEL, annotations_of, labels_of, reference_to
from roadstead.jobs.paths import dig
from roadstead.kube.workloads import IN_USE, PREBUILT_MARK, is_in_use, other_finalizers
from roadstead.protocol.records import WorkloadRecord
from roadstead.webhook.edits import changed_field
from roadstead_intake.hub import job_edits
from roadstead_intake.status.workload import ATTEMPT_ANNOTATION
from roadstead_intake.store.selection import workload_name
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.submit import patches

# The generation of Roadstead's own last write to the spec. A later one is somebody else's edit.
_GENERATION = "roadstead.dev/observed-generation"
_CHANGING = ("active", "priority", "priorityClassRef", "podSets", "maximumExecutionTimeSeconds")
_OTHERS_STATUS = ("nominatedClusterNames", "admissionChecks")
_CHECK_FIELDS = ("state", "message", "requeueAfterSeconds")


def name_on_hub(workload: WorkloadRecord) -> str:
    return workload.prebuilt or workload_name(workload)


def is_ours(hub_workload: Manifest) -> bool:
    return UID_LABEL in labels_of(hub_workload)


def is_active_in(hub_workload: Manifest) -> bool:
    return dig(hub_workload, ("spec", "active")) is not False


def _spec(rendered: Manifest, state: WorkloadState) -> Manifest:
    limit = job_edits.time_limit(state.workload)
    # A class that does not exist has no value, and Kueue's CRD refuses a class without one.
    unknown = {"priority": 0} if "priorityClassRef" in rendered["spec"] else {}
    return unknown | dict(rendered["spec"]) | ({"maximumExecutionTimeSeconds": limit} if limit else {})


def _attempt(state: WorkloadState) -> str:
    return str(state.active_attempt.number if state.active_attempt else state.next_attempt)


def _is_external(workload: WorkloadRecord, catalog: Catalog) -> bool:
    local = catalog.local_queue(workload.namespace, workload.queue)
    return local is not None and strategy_of(catalog, local.cluster_queue).dispatcher == "External"


def new_workload(
    rendered: Manifest, state: WorkloadState, owners: Sequence[Manifest], copied_labels: Sequence[str]
) -> Manifest:
    metadata = rendered["metadata"]
    labels = {
        key: value
        for key, value in metadata["labels"].items()
        if key.startswith(f"{kueue.GROUP}/") or key in copied_labels
    }
    labels |= {JOB_UID_LABEL: owners[0]["metadata"]["uid"], UID_LABEL: state.workload.uid}
    references = [
        reference_to(each) | {"controller": state.workload.kind == each["kind"], "blockOwnerDeletion": True}
        for each in owners
    ]
    own = {
        "name": name_on_hub(state.workload),
        "namespace": metadata["namespace"],
        "labels": labels,
        "annotations": metadata["annotations"] | {ATTEMPT_ANNOTATION: _attempt(state), _GENERATION: "1"},
        "ownerReferences": references,
        "finalizers": [IN_USE] * state.holds_quota,
    }
    head = {key: rendered[key] for key in ("apiVersion", "kind")}
    return head | {"metadata": own, "spec": _spec(rendered, state)}


def statuses_due(
    hub_workload: Manifest, rendered: Manifest, state: WorkloadState, catalog: Catalog
) -> Iterator[Manifest]:
    """The statuses to write, in order. Kueue's CRD makes a clusterName be cleared before another is set."""
    status, old = dict(rendered["status"]), hub_workload.get("status") or {}
    if not state.was_granted and _is_external(state.workload, catalog):
        status.pop("nominatedClusterNames", None)
        status |= {"nominatedClusterNames": names} if (names := list(state.nominated_clusters)) else {}
    if old.get("clusterName") and status.get("clusterName") not in (None, old["clusterName"]):
        yield {key: value for key, value in old.items() if key != "clusterName"}
    if status != old:
        yield status


def parts_due(hub_workload: Manifest, rendered: Manifest, state: WorkloadState) -> Manifest:
    """The spec and metadata to write.

    Write them after the status. Otherwise the new attempt's number would stand beside the old attempt's
    checks and nominations, and `apply_hub_edits` would take those for new.
    """
    old, wanted, conditions = (
        hub_workload.get("spec") or {},
        _spec(rendered, state),
        true_conditions(hub_workload),
    )
    class_kind = ("priorityClassRef", "kind")
    frozen = {  # The fields that Kueue's CRD does not let change now.
        "priorityClassRef": "QuotaReserved" in conditions and dig(old, class_kind) != dig(wanted, class_kind),
        "maximumExecutionTimeSeconds": "Admitted" in conditions,
        "podSets": _counts(old) == _counts(wanted),  # The CRD adds defaults, so only counts are compared.
    }
    changing = [key for key in _CHANGING if not frozen.get(key)]
    spec = {key: value for key, value in old.items() if key not in changing}
    spec |= {key: wanted[key] for key in changing if key in wanted}
    generation = hub_workload["metadata"]["generation"] + (spec != old)
    annotations = annotations_of(hub_workload) | {
        ATTEMPT_ANNOTATION: _attempt(state),
        _GENERATION: str(generation),
    }
    annotations |= {PREBUILT_MARK: "true"} if state.workload.prebuilt else {}
    annotations.pop(GATED_BY, None)
    annotations |= {key: text for key, text in annotations_of(rendered).items() if key == GATED_BY}
    parts: Manifest = {}
    if (spec, annotations) != (old, annotations_of(hub_workload)):
        parts = {"spec": spec, "metadata/annotations": annotations}
    if is_in_use(hub_workload) != state.holds_quota:
        parts["metadata/finalizers"] = other_finalizers(hub_workload) + [IN_USE] * state.holds_quota
    if state.workload.prebuilt and labels_of(hub_workload).get(UID_LABEL) != state.workload.uid:
        parts |= _ownership(hub_workload, rendered, state.workload)
    return parts


def _ownership(hub_workload: Manifest, rendered: Manifest, workload: WorkloadRecord) -> Manifest:
    """Makes a prebuilt Workload its job's own. A pod group's gets no owner, and is deleted by its label."""
    assert workload.source is not None
    uid, owners = workload.source.uids[0], hub_workload["metadata"].get("ownerReferences") or []
    labels = labels_of(hub_workload) | {JOB_UID_LABEL: uid, UID_LABEL: workload.uid}
    if not workload.members and all(each["uid"] != uid for each in owners):
        owners = [*owners, rendered["metadata"]["ownerReferences"][0] | {"uid": uid}]
    return {"metadata/labels": labels, "metadata/ownerReferences": owners}


def _counts(spec: Manifest) -> list[object]:
    pod_sets = spec.get("podSets")
    return [
        (dig(each, ("count",)), dig(each, ("minCount",)))
        for each in (pod_sets if isinstance(pod_sets, list) else ())
    ]


def apply_hub_edits(
    hub_workload: Manifest, state: WorkloadState, catalog: Catalog, now: float
) -> WorkloadRecord:
    """The workload with what others have written to it on the hub.

    An edit that is not allowed is ignored, and is later overwritten. It can be there because the webhook was
    down, or because the job has moved on since.
    """
    annotations, status = annotations_of(hub_workload), hub_workload.get("status") or {}
    is_current = annotations.get(ATTEMPT_ANNOTATION) == _attempt(state)
    edits: list[Manifest] = []
    if annotations.get(_GENERATION) != str(hub_workload["metadata"]["generation"]):
        edits.append({"spec": {"active": is_active_in(hub_workload)}})
    names = status.get("nominatedClusterNames") or []
    if is_current and not state.was_granted and names != list(state.nominated_clusters):
        edits.append({"status": {"nominatedClusterNames": names}})
    for patch in edits:
        with suppress(RoadsteadError):
            state = replace(state, workload=_patched(state, patch, catalog))
    return with_checks(hub_workload, state, catalog, now) if is_current else state.workload


def with_checks(hub_workload: Manifest, state: WorkloadState, catalog: Catalog, now: float) -> WorkloadRecord:
    """The workload with the answers of its admission checks. Those on the hub must be for its attempt."""
    for check in checks_in(hub_workload):
        with suppress(RoadsteadError):
            state = replace(state, workload=_with_check(state, check, catalog, now))
    return state.workload


def check_edit(old: Manifest, new: Manifest, state: WorkloadState | None, catalog: Catalog) -> None:
    """Refuses what `apply_hub_edits` would not take."""
    if labels_of(old).get(UID_LABEL) != labels_of(new).get(UID_LABEL):
        raise InvalidError(f"metadata.labels[{UID_LABEL}]", "only Roadstead may change it")
    check_edited(old, new)
    for part, others, advice in (
        ("spec", ("active",), "follows the job; edit the job, or its labels, instead"),
        (
            "status",
            _OTHERS_STATUS,
            f"only Roadstead writes it; others may set {' and '.join(_OTHERS_STATUS)}",
        ),
    ):
        before, after = (
            {key: value for key, value in (each.get(part) or {}).items() if key not in others}
            for each in (old, new)
        )
        if field := changed_field(before, after, part):
            raise InvalidError(field, advice)
    if state is None:
        return
    if is_active_in(old) != is_active_in(new):
        _patched(state, {"spec": {"active": is_active_in(new)}}, catalog)
    were, names = (dig(each, ("status", "nominatedClusterNames")) or [] for each in (old, new))
    if names != were:
        _patched(state, {"status": {"nominatedClusterNames": names}}, catalog)
    previous = list(map(_answer, checks_in(old)))
    for check in checks_in(new):
        if _answer(check) not in previous:
            try:
                _with_check(state, check, catalog, 0.0)
            except RoadsteadError as error:
                raise InvalidError("status.admissionChecks", str(error)) from None


def _answer(check: Manifest) -> tuple[object, ...]:
    return check["name"], check.get("state"), check.get("message") or "", check.get("podSetUpdates") or []


def _patched(state: WorkloadState, patch: Manifest, catalog: Catalog) -> WorkloadRecord:
    edited = patches.patched(state, convert(patch, patches.WorkloadPatch), catalog)
    return edited if edited.activation == state.workload.activation else job_edits.with_run_time_reset(edited)


def checks_in(hub_workload: Manifest) -> list[Manifest]:
    checks = dig(hub_workload, ("status", "admissionChecks"))
    return [
        each for each in (checks if isinstance(checks, list) else ()) if isinstance(dig(each, ("name",)), str)
    ]


def _with_check(state: WorkloadState, check: Manifest, catalog: Catalog, now: float) -> WorkloadRecord:
    # An external Workload's controller applies the podSetUpdates itself.
    fields = _CHECK_FIELDS if state.workload.external else (*_CHECK_FIELDS, "podSetUpdates")
    update = convert({key: check[key] for key in fields if check.get(key) is not None}, patches.CheckUpdate)
    previous = state.workload.checks.get(check["name"])
    known = (
        (previous.state, previous.message, previous.pod_set_updates)
        if previous and str(previous.attempt) == _attempt(state)
        else ("Pending", "", ())
    )
    if (update.state, update.message, update.pod_set_updates) == known:
        return state.workload
    return patches.checked(state, check["name"], update, catalog, now)
