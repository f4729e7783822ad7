"""Takes out of a job what Kueue put in as it started it, so that its next run can get other flavors."""

from collections.abc import Callable

from roadstead.admission.types import PodSetAdmission
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import JobAdapter, Runtimes
from roadstead.jobs.kinds.batch import COMPLETIONS_FOLLOW
from roadstead.jobs.labels import RUN_LABELS, annotations_of
from roadstead.jobs.paths import dig, put
from roadstead.jobs.pod_set import TOPOLOGY_GATE, place_pod, with_gate
from roadstead.migration.kueue_workload import POD_SET_LABEL, WORKLOAD

_QUEUE_LABELS = ("kueue.x-k8s.io/local-queue-name", "kueue.x-k8s.io/cluster-queue-name")


def written_job(
    kind: JobAdapter, item: Manifest, workload: Manifest, given: list[PodSetAdmission], runtimes: Runtimes
) -> Manifest:
    """`given` is what Kueue's `workload` says of each of the job's pod sets, in their order."""
    for declared, admitted in zip(kind.pod_set_templates(item, runtimes), given, strict=True):
        if declared.path and not declared.origin and isinstance(dig(item, declared.path), dict):
            item = put(item, declared.path, written_template(dig(item, declared.path), workload, admitted))
    asked = pod_set_named(workload, given[0].name)
    if item["kind"] == "Job" and asked.get("minCount") and given[0].count < asked["count"]:
        follows = annotations_of(item).get(COMPLETIONS_FOLLOW) == "true"
        for field in ("parallelism", "completions")[: 1 + follows]:
            item = put(item, ("spec", field), asked["count"])
    return item


def pod_set_named(workload: Manifest, name: str) -> Manifest:
    return next((each for each in workload["spec"]["podSets"] if each.get("name", "main") == name), {})


def written_template(template: Manifest, workload: Manifest, admitted: PodSetAdmission) -> Manifest:
    """A pod, a pod template, or a part of a job that has the fields of both of a template's halves."""
    added = [place_pod({}, admitted.placement), *_updates(workload, admitted.name)]
    own = pod_set_named(workload, admitted.name).get("template") or {}

    def additions(field: str, half: str) -> set[str]:
        return {key for each in added for key in each.get(field) or ()} - set(dig(own, (half, field)) or ())

    def metadata(holder: Manifest) -> Manifest:
        labels = {POD_SET_LABEL, *_QUEUE_LABELS, *RUN_LABELS} | additions("labels", "metadata")
        holder = _without_keys(holder, "labels", labels)
        return _without_keys(holder, "annotations", {WORKLOAD} | additions("annotations", "metadata"))

    def spec(holder: Manifest) -> Manifest:
        holder = _without_keys(holder, "nodeSelector", additions("nodeSelector", "spec"))
        theirs = {_identity(it) for each in added for it in each.get("tolerations") or ()}
        theirs -= set(map(_identity, dig(own, ("spec", "tolerations")) or ()))
        kept = [each for each in holder.get("tolerations") or () if _identity(each) not in theirs]
        return with_gate(_with(holder, "tolerations", kept), TOPOLOGY_GATE, False)

    return _edit_half(_edit_half(template, "metadata", metadata), "spec", spec)


def _updates(workload: Manifest, name: str) -> list[Manifest]:
    """What admission checks added to a pod set, and the node labels that name its pods' domains."""
    checks = dig(workload, ("status", "admissionChecks")) or ()
    updates = [each for check in checks for each in check.get("podSetUpdates") or () if each["name"] == name]
    for each in workload["status"]["admission"]["podSetAssignments"]:
        if each.get("name", "main") == name:
            updates.append({"nodeSelector": dig(each, ("topologyAssignment", "levels"))})
    return updates


def _identity(toleration: Manifest) -> tuple[str, ...]:
    return tuple(toleration.get(field) or "" for field in ("key", "value", "effect"))


def _edit_half(template: Manifest, half: str, edit: Callable[[Manifest], Manifest]) -> Manifest:
    if "spec" not in template:
        return edit(template)
    return _with(template, half, edit(template.get(half) or {}))


def _without_keys(holder: Manifest, field: str, keys: set[str]) -> Manifest:
    given = holder.get(field) or {}
    return _with(holder, field, {key: value for key, value in given.items() if key not in keys})


def _with(holder: Manifest, field: str, value: Manifest | list[Manifest]) -> Manifest:
    """What has become empty is left out, and what was empty stays as it was."""
    if value or not holder.get(field):
        return holder | ({field: value} if value else {})
    return {key: each for key, each in holder.items() if key != field}
