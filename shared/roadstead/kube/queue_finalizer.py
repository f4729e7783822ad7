"""The finalizer that keeps a deleted ClusterQueue on the hub while jobs hold its quota."""

from roadstead.api.resources import BY_KIND
from roadstead.jobs.labels import finalizers_of
from roadstead.kube.api import KubeApi, KubeError, path_of

# It is Kueue's, so that Kueue looks after it if it takes the hub back.
QUEUE_IN_USE = "kueue.x-k8s.io/resource-in-use"


async def release_queues(api: KubeApi) -> None:
    """For when intake no longer follows the hub, and so nothing would remove the finalizer."""
    resource = BY_KIND["ClusterQueue"]
    try:
        items, _ = await api.list(path_of(resource))
    except KubeError as error:
        if error.status != 404:
            raise
        return
    for item in items:
        if QUEUE_IN_USE in (finalizers := finalizers_of(item)):
            # By position, and not by version, since a last write of its status may still come.
            at = f"/metadata/finalizers/{finalizers.index(QUEUE_IN_USE)}"
            steps = [{"op": "test", "path": at, "value": QUEUE_IN_USE}, {"op": "remove", "path": at}]
            await api.request("PATCH", path_of(resource, "", item["metadata"]["name"]), steps)
