"""Takes over the jobs that a worker's Kueue has admitted, and that were submitted straight to the worker."""

import time
from collections.abc import Callable

import msgspec

from roadstead.api.annotations import PHASE
from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.api.patches import patch_between
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.cluster_native import OWN_WORKLOAD, is_terminating
from roadstead.jobs.labels import (
    ADMISSION,
    ADOPTED,
    CLUSTER_LABEL,
    LOCAL_GROUP,
    MEMBER,
    MEMBERS_LABEL,
    UID_LABEL,
    UNDO,
    finalizers_of,
    is_in_place,
    key_of,
    namespaced_name,
    run_labels,
    without_kueues_finalizers,
)
from roadstead.jobs.paths import dig
from roadstead.jobs.registry import JobRegistry
from roadstead.migration.kueue_workload import ORIGIN_LABEL
from roadstead.migration.running_job import RunningJob, has_started, read_running
from roadstead.protocol.records import run_key
from roadstead.webhook.children import controller_of
from roadstead_agent.core.local_groups import group_annotation
from roadstead_agent.kubernetes.adoption import (
    delete_workload,
    list_workloads,
    mark,
    read_workload,
)
from roadstead_agent.kubernetes.client import WorkerClient, path_of_item


def _is_inactive(workload: Manifest) -> bool:
    return dig(workload, ("spec", "active")) is False


class LocalAdoption:
    """Marks each as if this agent had admitted it, so that it is resumed as after a restart."""

    def __init__(
        self, client: WorkerClient, expect: Callable[[str], None], remember: Callable[[str, Manifest], None]
    ) -> None:
        """`expect` is given a run's key before its objects are marked, and `remember` each one after."""
        self._api = client.api
        self._cluster = client.cluster
        self._expect = expect
        self._remember = remember
        self._by_owner: dict[str, Manifest] = {}

    async def read_workloads(self) -> None:
        """Call it once Kueue has gone, since they do not change after that."""
        workloads = await list_workloads(self._api, labels=f"!{UID_LABEL},!{ORIGIN_LABEL}")
        self._by_owner = {
            owner["uid"]: each
            for each in workloads
            for owner in each["metadata"].get("ownerReferences") or ()
        }

    def _workload_of(self, items: list[Manifest]) -> Manifest | None:
        return next(filter(None, (self._by_owner.get(each["metadata"]["uid"]) for each in items)), None)

    def has_started(self, kind: JobAdapter | None, items: list[Manifest]) -> bool:
        workload = self._workload_of(items)
        return kind is not None and workload is not None and has_started(kind, items, workload)

    async def is_deactivated(self, kind: JobAdapter, items: list[Manifest]) -> bool:
        """Such a job keeps Kueue's Workload, since a worker's own jobs have no other to say so."""
        workload = self._workload_of(items)
        if workload is None or not _is_inactive(workload) or has_started(kind, items, workload):
            return False
        now = await read_workload(self._api, *namespaced_name(workload).split("/"))
        return now is not None and _is_inactive(now) and not is_terminating(now)

    async def adopt(
        self, kind: JobAdapter, items: list[Manifest], catalog: Catalog, registry: JobRegistry
    ) -> list[Manifest]:
        """The objects as they then are. Raises `InvalidError` if Kueue's job runs, and cannot be read."""
        if (workload := self._workload_of(items)) is None:
            return items
        if has_started(kind, items, workload) and not all(map(is_in_place, items)):
            running = read_running(kind, items, workload, catalog, registry, time.time())
            for index, item in enumerate(items):
                if marks := self._marks(kind, item, running, workload):
                    self._expect(key_of({"metadata": marks}))
                    items[index] = await mark(self._api, kind, item, marks, keeps_kueue=False)
                    self._remember(kind.resource.kind, items[index])
        for index, item in enumerate(items):
            if (kept := without_kueues_finalizers(item)) != finalizers_of(item):
                path = path_of_item(kind.cluster_resource, item)
                items[index] = await self._api.replace(path, item, {"metadata/finalizers": kept})
        if now := await read_workload(self._api, *namespaced_name(workload).split("/")):
            await delete_workload(self._api, now)
        for owner in workload["metadata"]["ownerReferences"]:
            self._by_owner.pop(owner["uid"], None)
        return items

    def _marks(self, kind: JobAdapter, item: Manifest, running: RunningJob, workload: Manifest) -> Manifest:
        """Empty for a pod that is no member, or that has its marks."""
        members, uid = running.members, item["metadata"]["uid"]
        uids = [each.uid for each in members.by_id.values()] if members else [uid]
        if uid not in uids or is_in_place(item) or is_terminating(item):
            return {}
        labels = run_labels(run_key(min(uids), 1)) | {CLUSTER_LABEL: self._cluster}
        annotations = {
            PHASE: "started",
            UNDO: patch_between(item["spec"], running.written[uid]["spec"]),
            ADMISSION: msgspec.json.encode(running.admission).decode(),
        }
        annotations |= {OWN_WORKLOAD: "true"} if controller_of(item) else {}
        if members is None:
            annotations[ADOPTED] = workload["metadata"]["name"]
        else:
            labels[MEMBERS_LABEL] = str(len(uids))
        if members is not None and kind.is_group:
            footprint = running.job.footprint
            annotations[MEMBER] = item["metadata"]["name"]
            annotations[LOCAL_GROUP] = group_annotation(
                footprint.pod_sets, footprint.container_sizes, members
            )
        return {"labels": labels, "annotations": annotations}
