"""Admits a job that its owner created in this cluster, and restores its spec if it is evicted."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS
from roadstead.errors import InvalidError, RoadsteadError
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.kinds.pod import Pod
from roadstead.jobs.labels import MEMBER, MEMBERS_LABEL, key_of, marked, unmarked
from roadstead.jobs.paths import dig, without
from roadstead.jobs.pod_set import patch_template
from roadstead.jobs.registry import JobRegistry
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.kube.cluster_native_jobs import read_objects
from roadstead_agent.executor import CannotRunError, InPlaceAdmission
from roadstead_agent.kubernetes.client import REFUSALS, path_of_item
from roadstead_agent.kubernetes.excess import allowance, excess_of_pods


async def admit_in_place(
    api: KubeApi, key: str, admission: InPlaceAdmission, registry: JobRegistry
) -> list[Manifest]:
    """Returns its objects, still suspended, with the placement and the run's labels in them."""
    job, source = admission.job, admission.job.source
    if source is None or (kind := registry.kinds.get(job.kind)) is None:
        raise CannotRunError("rejected", "Refused", f"it no longer serves the kind {job.kind}")
    members = admission.members.to_run if admission.members and kind.is_group else {}
    uids = tuple(sorted(each.uid for each in members.values())) or source.uids
    found = await read_objects(api, kind, job.namespace, job.name, [each.name for each in members.values()])
    items = [item for item in found if item["metadata"]["uid"] in uids and not is_terminating(item)]
    if cluster_native.uids_of(items) != uids:
        raise CannotRunError("rejected", "Gone", "its object is not in this cluster")
    if all(key_of(item) == key for item in items):
        return items
    if cluster_native.is_delegated(kind, items[0]):
        raise CannotRunError("rejected", "ManagedElsewhere", cluster_native.MANAGED_ELSEWHERE)
    if not all(map(kind.is_suspended, items)):
        raise RoadsteadError("it has not been suspended yet")
    with _as_rejection():
        ids = {each.uid: member for member, each in members.items()}
        if ids:
            placed = [_placed_member(item, ids[item["metadata"]["uid"]], admission) for item in items]
        else:
            placed = _placed(kind, [unmarked(item) for item in items], admission, registry)
        return [await _rewrite(api, kind, item, new) for item, new in zip(items, placed, strict=True)]


async def admit_member(api: KubeApi, admission: InPlaceAdmission, member: str) -> Manifest | None:
    """The same for a pod that has joined a running group. None if it has gone."""
    assert admission.members is not None
    wanted = admission.members.by_id[member]
    pod = await api.get(path_of(PODS, admission.job.namespace, wanted.name))
    if pod is None or pod["metadata"]["uid"] != wanted.uid or is_terminating(pod):
        return None
    with _as_rejection():
        return await _rewrite(api, Pod(), pod, _placed_member(pod, member, admission))


@contextmanager
def _as_rejection() -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise CannotRunError("rejected", "Edited", str(error)) from None
    except KubeError as error:
        if error.status in REFUSALS:
            raise CannotRunError("rejected", "Refused", str(error)) from None
        raise


def _placed_member(item: Manifest, member: str, admission: InPlaceAdmission) -> Manifest:
    assert admission.members is not None
    pod, name = unmarked(item), admission.members.by_id[member].pod_set
    charged = [replace(each, count=1) for each in allowance(admission.job) if each.name == name]
    if excess_of_pods([pod], charged):
        raise InvalidError("", f"pod {pod['metadata']['name']} has been made larger since it was queued")
    labels = admission.labels | {MEMBERS_LABEL: str(len(admission.members.to_run))}
    placed = patch_template(pod, admission.patches[name])
    return marked(placed, pod, labels, admission.annotations | {MEMBER: member})


def _placed(
    kind: JobAdapter, items: list[Manifest], admission: InPlaceAdmission, registry: JobRegistry
) -> list[Manifest]:
    job = cluster_native.read_direct(items, registry.without_devices())  # The manager has the mappings.
    if admission.job.source is None or cluster_native.size_of(job) != admission.job.source.size:
        raise InvalidError("", "it has been edited since it was queued")
    if kind.stop_mode == "suspend":
        (item,) = items
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        placed = kind.place_existing(item, admission.patches, registry, now)
        return [marked(placed, item, admission.labels, admission.annotations)]
    whole = msgspec.json.decode(job.manifest)
    names = (pod["metadata"]["name"] for pod in kind.members(whole))
    sets = dict(zip(names, kind.pod_set_names(whole), strict=True))
    labels = admission.labels | {MEMBERS_LABEL: str(len(items))}
    patched = (patch_template(pod, admission.patches[sets[pod["metadata"]["name"]]]) for pod in items)
    return [marked(new, pod, labels, admission.annotations) for new, pod in zip(patched, items, strict=True)]


async def restore_spec(api: KubeApi, kind: JobAdapter, item: Manifest) -> None:
    """Undoes `admit_in_place`. The job must be suspended, and have no pods."""
    await _rewrite(api, kind, item, unmarked(item))


async def _rewrite(api: KubeApi, kind: JobAdapter, item: Manifest, new: Manifest) -> Manifest:
    path = path_of_item(kind.cluster_resource, item)
    if kind.start_time_freezes_pods and dig(item, ("status", "startTime")):
        item = await api.replace(f"{path}/status", item, {"status": without(item["status"], ("startTime",))})
    parts = {f"metadata/{part}": new["metadata"].get(part) or {} for part in ("labels", "annotations")}
    return await api.replace(path, item, parts | {"spec": new["spec"]})
