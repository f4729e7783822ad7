"""What Kueue has to find on its return, to go on with a job that Roadstead has queued or started."""

from collections.abc import Sequence

from roadstead.api import meta
from roadstead.api.kueue import types as kueue
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import JobAdapter, PodSetTemplate, Runtimes
from roadstead.jobs.cluster_groups import ending_of
from roadstead.jobs.cluster_native import as_written
from roadstead.jobs.kinds.batch import CONTROLLER_LABELS
from roadstead.jobs.kinds.pod import group_name
from roadstead.jobs.kueue_settings import PREBUILT
from roadstead.jobs.labels import annotations_of, finalizers_of, labels_of, reference_to
from roadstead.jobs.paths import dig, without
from roadstead.jobs.serving_pods import (
    MANAGED_LABEL,
    Parent,
    group_size,
    is_leader,
    kueue_workload_name,
    parent_kind,
    parent_of,
    template_paths,
)
from roadstead.migration.kueue_workload import GROUP_WORKLOAD, ROLE

_LONGEST_LABEL = 63


def service_role(pod: Manifest, parent: Manifest) -> str:
    """Kueue's name for the pod set of a StatefulSet's or a LeaderWorkerSet's pod."""
    if len(list(template_paths(parent))) < 2:
        return "main"
    return "leader" if is_leader(pod) else "worker"


def pod_patch(pod: Manifest, role: str) -> Manifest:
    """A merge patch with what Kueue's webhook would have given the pod. An empty `role` is left to Kueue."""
    labels, annotations = {MANAGED_LABEL: "true"}, {ROLE: role} if role else {}
    if group := group_name(pod):
        names = dict.fromkeys((meta.GROUP_LABEL, PREBUILT) if parent_of(pod) else (meta.GROUP_LABEL,), group)
        annotations |= names
        labels |= names if len(group) <= _LONGEST_LABEL else {}
    patch: Manifest = {"labels": labels, "annotations": annotations}
    if not parent_kind(pod) and ending_of(pod) != "Deleted" and MANAGED_LABEL not in finalizers_of(pod):
        patch["finalizers"] = [*finalizers_of(pod), MANAGED_LABEL]
    if labels.items() <= labels_of(pod).items() and annotations.items() <= annotations_of(pod).items():
        return {}
    return {"metadata": patch}


def pod_template(pod: Manifest) -> Manifest:
    return {"spec": without(pod["spec"], ("nodeName",))}


def job_pod_sets(kind: JobAdapter, item: Manifest, runtimes: Runtimes) -> list[Manifest]:
    """Kueue restores a job's templates from these when it evicts it, so they are as its owner wrote them."""
    if kind.stop_mode == "delete":
        return [{"name": "main", "count": 1, "template": pod_template(item)}]
    declared = kind.pod_set_templates(as_written(item), runtimes)
    return [workload_pod_set(each) | {"name": each.name.lower()} for each in declared]


def workload_pod_set(declared: PodSetTemplate) -> Manifest:
    template = declared.template
    for label in CONTROLLER_LABELS:
        template = without(template, ("metadata", "labels", label))
    pod_set = {"name": declared.name, "count": declared.count, "template": template}
    return pod_set | ({"minCount": declared.min_count} if declared.min_count else {})


def service_pod_sets(parent: Manifest) -> list[Manifest]:
    templates, size = [dig(parent, path) for path in template_paths(parent)], group_size(parent)
    counts = {"main": size} if len(templates) < 2 else {"leader": 1, "worker": size - 1}
    return [
        {"name": name, "count": count, "template": {"spec": template["spec"]}}
        for (name, count), template in zip(counts.items(), templates, strict=True)
    ]


def workload_metadata(kind: JobAdapter, items: Sequence[Manifest], parent: Manifest | None) -> Manifest:
    first = items[0]
    name, uid = first["metadata"]["name"], (parent or first)["metadata"]["uid"]
    owners = [
        reference_to(each) | {"controller": not kind.is_group} for each in filter(None, (parent, *items))
    ]
    annotations = {GROUP_WORKLOAD: "true"} if kind.is_group else {}
    if parent is not None and (of := parent_of(first)):
        annotations |= _parent_annotations(parent, of)
    return {
        "name": group_name(first) if kind.is_group else kueue_workload_name(kind.resource, name, uid),
        "namespace": first["metadata"]["namespace"],
        "labels": {meta.JOB_UID_LABEL: uid},
        "annotations": annotations,
        "ownerReferences": owners,
        "finalizers": [f"{kueue.GROUP}/resource-in-use"],
    }


def _parent_annotations(parent: Manifest, of: Parent) -> dict[str, str]:
    annotations = {"job-owner-gvk": f"{parent['apiVersion']}, Kind={of.kind}", "job-owner-name": of.name}
    if of.kind == "LeaderWorkerSet":
        annotations["component-workload-index"] = str(of.group_index)
    return {f"{kueue.GROUP}/{key}": text for key, text in annotations.items()}
