"""The finalizer of the Workloads that intake keeps on a hub."""

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import WORKLOADS
from roadstead.jobs.labels import UID_LABEL, annotations_of, finalizers_of, labels_of
from roadstead.kube.api import KubeApi, KubeError, path_of

# While its job holds quota. A deletion in the foreground waits for the Workload, and so for the job's pods.
IN_USE = "roadstead.dev/resource-in-use"
# On a Workload that somebody else created for a job. Under Kueue, that job would not start without it.
PREBUILT_MARK = "hub.roadstead.dev/prebuilt"


def is_in_use(workload: Manifest) -> bool:
    return IN_USE in workload["metadata"].get("finalizers", ())


def other_finalizers(workload: Manifest) -> list[str]:
    return [each for each in workload["metadata"].get("finalizers", ()) if each != IN_USE]


async def list_own_workloads(api: KubeApi) -> list[Manifest]:
    try:
        return (await api.list(path_of(WORKLOADS), UID_LABEL))[0]
    except KubeError as error:
        if error.status != 404:
            raise
        return []


async def remove_workloads(api: KubeApi) -> None:
    """For when intake no longer follows the hub."""
    for item in await list_own_workloads(api):
        path = path_of(WORKLOADS, item["metadata"]["namespace"], item["metadata"]["name"])
        if PREBUILT_MARK in annotations_of(item):
            labels = {key: value for key, value in labels_of(item).items() if key != UID_LABEL}
            await api.replace(
                path, item, {"metadata/finalizers": other_finalizers(item), "metadata/labels": labels}
            )
        else:
            await remove_workload(api, item, other_finalizers(item))


async def remove_workload(api: KubeApi, item: Manifest, finalizers: list[str]) -> None:
    """Only those `finalizers` are left on it."""
    path = path_of(WORKLOADS, item["metadata"]["namespace"], item["metadata"]["name"])
    if finalizers != finalizers_of(item):
        await api.replace(path, item, {"metadata/finalizers": finalizers})
    await api.delete(path, uid=item["metadata"]["uid"])
