"""A job's Workload on the hub: what it should show, and what others have asked for through it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from roadstead.api import kueue
from roadstead.api.catalog import Catalog
from roadstead.api.decode import convert
from roadstead.api.documents import Manifest
from roadstead.errors import RoadsteadError
from roadstead.fleet.strategy import strategy_of
from roadstead.jobs.kind import true_conditions
from roadstead.jobs.marks import UID_LABEL, annotations_of, labels_of
from roadstead.jobs.paths import dig
from roadstead.protocol.records import Workload
from roadstead_intake import edits
from roadstead_intake.render import ATTEMPT_ANNOTATION
from roadstead_intake.view import Standing

# A spec of a later generation than this is somebody else's wish.
_GENERATION = "roadstead.dev/observed-generation"
_CHANGING = ("active", "priority", "priorityClassRef")
_CHECK_FIELDS = ("state", "message", "requeueAfterSeconds")


def is_ours(shown: Manifest) -> bool:
    return UID_LABEL in labels_of(shown)


def runs_under_kueue(shown: Manifest) -> bool:
    conditions = true_conditions(shown)
    return not is_ours(shown) and "Admitted" in conditions and "Finished" not in conditions


def _attempt(standing: Standing) -> str:
    return str(standing.placed.number if standing.placed else standing.next_attempt)


def _is_external(workload: Workload, catalog: Catalog) -> bool:
    local = catalog.local_queue(workload.namespace, workload.queue)
    return local is not None and strategy_of(catalog, local.cluster_queue).dispatcher == "External"


def _nominated(standing: Standing) -> list[str]:
    given = standing.workload.nominated
    return list(given.clusters) if given and given.attempt == standing.next_attempt else []


def new_workload(rendered: Manifest, standing: Standing, owners: Sequence[Manifest]) -> Manifest:
    metadata = rendered["metadata"]
    labels = {key: value for key, value in metadata["labels"].items() if key.startswith(f"{kueue.GROUP}/")}
    labels |= {f"{kueue.GROUP}/job-uid": owners[0]["metadata"]["uid"], UID_LABEL: standing.workload.uid}
    references = [
        {"apiVersion": each["apiVersion"], "kind": each["kind"]}
        | {key: each["metadata"][key] for key in ("name", "uid")}
        | {"controller": standing.workload.kind == each["kind"], "blockOwnerDeletion": True}
        for each in owners
    ]
    own = {
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "labels": labels,
        "annotations": metadata["annotations"] | {ATTEMPT_ANNOTATION: _attempt(standing), _GENERATION: "1"},
        "ownerReferences": references,
    }
    return {key: rendered[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": own}


def statuses_due(
    shown: Manifest, rendered: Manifest, standing: Standing, catalog: Catalog
) -> Iterator[Manifest]:
    """What to write, in order. Kueue's CRD lets no clusterName follow another directly."""
    status, old = dict(rendered["status"]), shown.get("status") or {}
    if standing.placed is None and _is_external(standing.workload, catalog):
        status.pop("nominatedClusterNames", None)
        status |= {"nominatedClusterNames": names} if (names := _nominated(standing)) else {}
    if old.get("clusterName") and status.get("clusterName") not in (None, old["clusterName"]):
        yield {key: value for key, value in old.items() if key != "clusterName"}
    if status != old:
        yield status


def parts_due(shown: Manifest, rendered: Manifest, standing: Standing) -> Manifest:
    """Write these after the status, so that an attempt's number never vouches for an earlier status."""
    old, wanted = shown["spec"], rendered["spec"]
    class_kind = ("priorityClassRef", "kind")  # Kueue's CRD freezes it while quota is reserved.
    frozen = "QuotaReserved" in true_conditions(shown) and dig(old, class_kind) != dig(wanted, class_kind)
    changing = _CHANGING[:-1] if frozen else _CHANGING
    spec = {key: value for key, value in old.items() if key not in changing}
    spec |= {key: wanted[key] for key in changing if key in wanted}
    generation = shown["metadata"]["generation"] + (spec != old)
    notes = annotations_of(shown) | {ATTEMPT_ANNOTATION: _attempt(standing), _GENERATION: str(generation)}
    return (
        {} if (spec, notes) == (old, annotations_of(shown)) else {"spec": spec, "metadata/annotations": notes}
    )


def wished(shown: Manifest, standing: Standing, catalog: Catalog, now: float) -> Workload:
    """The workload with what others have written to it on the hub. What is not allowed is written over."""
    notes, status = annotations_of(shown), shown.get("status") or {}
    patches: list[Manifest] = []
    if notes.get(_GENERATION) != str(shown["metadata"]["generation"]):
        patches.append({"spec": {"active": shown["spec"].get("active", True)}})
    is_current = notes.get(ATTEMPT_ANNOTATION) == _attempt(standing) and standing.placed is None
    if is_current and (names := status.get("nominatedClusterNames") or []) != _nominated(standing):
        patches.append({"status": {"nominatedClusterNames": names}})
    for patch in patches:
        with suppress(RoadsteadError):
            edited = edits.patched(standing, convert(patch, edits.WorkloadPatch), catalog)
            standing = replace(standing, workload=edited)
    if notes.get(ATTEMPT_ANNOTATION) == _attempt(standing):
        for check in status.get("admissionChecks") or ():
            with suppress(RoadsteadError, LookupError, TypeError):
                standing = replace(standing, workload=_with_check(standing, check, catalog, now))
    return standing.workload


def _with_check(standing: Standing, check: Manifest, catalog: Catalog, now: float) -> Workload:
    update = convert({key: check[key] for key in _CHECK_FIELDS if key in check}, edits.CheckUpdate)
    said = standing.workload.checks.get(check["name"])
    known = (
        (said.state, said.message) if said and str(said.attempt) == _attempt(standing) else ("Pending", "")
    )
    if (update.state, update.message) == known:
        return standing.workload
    return edits.checked(standing, check["name"], update, catalog, now)
