"""Marks the objects of a job that Kueue has started as a run's own, and takes a run's marks off again.

Only their metadata is written, so no pod restarts.
"""

from msgspec.structs import replace

from roadstead.admission.types import Admission
from roadstead.api.annotations import PHASE
from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import WORKLOADS
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.cluster_native import OWN_WORKLOAD, is_terminating
from roadstead.jobs.kueue_settings import PREBUILT
from roadstead.jobs.labels import (
    ADOPTED,
    FINALIZER,
    MEMBER,
    MEMBERS_LABEL,
    UNDO,
    annotations_of,
    finalizers_of,
    is_in_place,
    key_of,
    labels_of,
    run_selector,
    unmarked,
    without_kueues_finalizers,
)
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.kube.cluster_native_jobs import read_objects
from roadstead.kube.workloads import remove_workload
from roadstead.migration import kueue_workload
from roadstead.protocol.records import JobSummary
from roadstead.webhook.children import controller_of
from roadstead_agent.executor import AdoptionRequest, CannotRunError
from roadstead_agent.kubernetes.client import path_of_item


async def find_adopted(api: KubeApi, kind: JobAdapter, request: AdoptionRequest) -> list[Manifest]:
    """On a worker only MultiKueue's copies count, so that no manager can take the worker's own jobs."""
    job, group = request.job, request.members
    members = (group.to_run or group.by_id).values() if group else ()  # It may only wait for replacements.
    names = {each.name for each in members} or {job.name}
    found = await read_objects(api, kind, job.namespace, job.name, names)

    def is_meant(item: Manifest) -> bool:
        if request.is_in_place:
            return job.source is not None and item["metadata"]["uid"] in job.source.uids
        named = (annotations_of(item) | labels_of(item)).get(PREBUILT)
        return kueue_workload.ORIGIN_LABEL in labels_of(item) and named == request.adoption.workload

    items = [each for each in found if each["metadata"]["name"] in names and is_meant(each)]
    if not (items := [each for each in items if not is_terminating(each)]):
        raise CannotRunError("rejected", "Gone", "what Kueue started is not in this cluster")
    return items


def marks_for(kind: JobAdapter, item: Manifest, request: AdoptionRequest, count: int) -> Manifest:
    """The labels and annotations that the agent would have given the object, had it started it."""
    labels, annotations = dict(request.labels), {PHASE: "started"}
    if request.is_in_place:
        annotations[UNDO] = request.adoption.undo
        annotations |= {OWN_WORKLOAD: "true"} if controller_of(item) else {}
    if kind.stop_mode == "delete":
        labels[MEMBERS_LABEL] = str(count)
        annotations[MEMBER] = item["metadata"]["name"]
    else:
        annotations[ADOPTED] = request.adoption.workload
    return {"labels": labels, "annotations": annotations}


async def mark(
    api: KubeApi, kind: JobAdapter, item: Manifest, marks: Manifest, *, keeps_kueue: bool
) -> Manifest:
    """A copy gets the finalizer that protects its result."""
    finalizers = finalizers_of(item) if keeps_kueue else without_kueues_finalizers(item)
    finalizers = list(dict.fromkeys(finalizers + [FINALIZER] * (UNDO not in marks["annotations"])))
    metadata = marks | {"finalizers": finalizers, "resourceVersion": item["metadata"]["resourceVersion"]}
    return await api.request("PATCH", path_of_item(kind.cluster_resource, item), {"metadata": metadata})


async def list_workloads(
    api: KubeApi, namespace: str = "", labels: str = "", fields: str = ""
) -> list[Manifest]:
    """There are none if Kueue's CRDs have gone with it."""
    try:
        return (await api.list(path_of(WORKLOADS, namespace), labels, fields))[0]
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        return []


async def read_workload(api: KubeApi, namespace: str, name: str) -> Manifest | None:
    """By a list, which is all that the agent's role allows."""
    return next(iter(await list_workloads(api, namespace, fields=f"metadata.name={name}")), None)


async def delete_workload(api: KubeApi, workload: Manifest) -> None:
    """Kueue has gone, so nothing else would remove its finalizer."""
    await remove_workload(api, workload, without_kueues_finalizers(workload))


def admission_on_worker(request: AdoptionRequest, workload: Manifest | None, catalog: Catalog) -> Admission:
    """With the flavors that the worker's Kueue chose. Where it no longer says, those of the manager."""
    managers = request.admission
    if workload is None or not kueue_workload.is_admitted(workload):
        return managers
    own = kueue_workload.read_admission(workload, catalog, managers.at)
    by_name = {each.name: each for each in own.pod_sets}
    pairs = zip(managers.pod_sets, request.adoption.pod_sets, strict=True)
    pod_sets = (kueue_workload.scaled(by_name.get(name, ours), ours.name, ours.count) for ours, name in pairs)
    return replace(own, pod_sets=tuple(pod_sets))


async def release(api: KubeApi, kind: JobAdapter, job: JobSummary) -> None:
    """Its spec stays as it is, since it goes on running."""
    for item in (await api.list(path_of(kind.cluster_resource, job.namespace), run_selector(job.key)))[0]:
        if is_in_place(item) and key_of(item) == job.key:
            metadata = unmarked(item)["metadata"]
            parts = {f"metadata/{part}": metadata[part] for part in ("labels", "annotations")}
            await api.replace(path_of_item(kind.cluster_resource, item), item, parts)
