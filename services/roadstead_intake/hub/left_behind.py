"""Brings a hub's job up to date for Kueue, once its copy on another cluster has been stopped.

Kueue makes no Workload for a job that shows running pods, and no controller of the hub would change that.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from roadstead.api.parsing.documents import Manifest
from roadstead.faults import setting_aside
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter, true_conditions
from roadstead.jobs.labels import UID_LABEL, labels_of, namespaced_name
from roadstead.jobs.remote_run import RemoteRun
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.migration.kueue_workload import worker_of
from roadstead_intake.hub.job_status import hub_job_status
from roadstead_intake.store.view import FleetView
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.timestamps import timestamp

_REFUSALS = (400, 403, 413, 422)


def is_lasting(error: Exception) -> bool:
    """Whether it is a fault of one job, which another try would meet again."""
    return not isinstance(error, KubeError) or error.status in _REFUSALS


@contextmanager
def passing_over_faults(purpose: str, subject: str) -> Iterator[None]:
    """So that one object cannot keep the whole hub from Kueue. An outage is raised, to be tried again."""
    try:
        yield
    except Exception as error:
        if not is_lasting(error):
            raise
        with setting_aside(purpose, subject, expected=True):
            raise


async def show_stopped(api: KubeApi, view: FleetView, hub_workload: Manifest) -> None:
    """Roadstead's own `hub_workload` says where its job ran, since the job's workload has been deleted."""
    worker = view.clusters.workers.get(cluster := worker_of(hub_workload))
    if not cluster or (worker and worker.record.on_hub) or "Finished" in true_conditions(hub_workload):
        return
    metadata, workload = hub_workload["metadata"], view.workloads.live.get(labels_of(hub_workload)[UID_LABEL])
    for owner in metadata.get("ownerReferences") or ():
        if (kind := view.registry.kinds.get(owner["kind"])) is None or kind.queues_pods:
            continue
        path = path_of(kind.cluster_resource, metadata["namespace"], owner["name"])
        with passing_over_faults("write back to the job of", namespaced_name(hub_workload)):
            item = await api.get(path)
            if (
                item
                and item["metadata"]["uid"] == owner["uid"]
                and not cluster_native.is_finished(kind, item)
            ):
                await _write(api, path, kind, item, view.state_of(workload) if workload else None)


async def _write(
    api: KubeApi, path: str, kind: JobAdapter, item: Manifest, state: WorkloadState | None
) -> None:
    is_delegated, status = cluster_native.is_delegated(kind, item), None
    if state is not None and state.result is not None:  # It ended after the last write.
        status = hub_job_status(kind, item, state, has_foreign_status=False)
    elif is_delegated or not kind.managed_by:
        if not kind.is_suspended(item):
            item = await api.request("PATCH", path, kind.suspended({}, True))
        since = timestamp(time.time())
        run = RemoteRun(
            is_delegated=is_delegated,
            waiting_since=since,
            granted_at=None,
            cluster="",
            status={},
            result=None,
        )
        status = kind.hub_status(item, run)
    if status is not None:
        await api.replace(f"{path}/status", item, {"status": status})
