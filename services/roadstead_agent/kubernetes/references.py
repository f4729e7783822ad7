"""Checks that a worker has the objects that a job refers to, and creates those that were sent with it."""

from collections.abc import Collection

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import CLAIM_TEMPLATES, CONFIG_MAPS, SERVICES, Resource
from roadstead.errors import RoadsteadError
from roadstead.jobs.labels import CLUSTER_LABEL
from roadstead.jobs.paths import dig
from roadstead.jobs.references import ObjectReference
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.webhook.children import controller_of
from roadstead_agent.executor import CannotRunError

_CONTENT = ("data", "binaryData")
_CARRIED = {each.kind: each for each in (CONFIG_MAPS, CLAIM_TEMPLATES, SERVICES)}


def _path(kind: str, namespace: str, name: str = "") -> str:
    return path_of(Resource(kind, f"{kind.lower()}s", "v1", True), namespace, name)


async def find_missing(
    api: KubeApi, namespace: str, references: tuple[ObjectReference, ...]
) -> list[ObjectReference]:
    """What the agent may not read is assumed to exist, since a worker's owner may keep Secrets from it."""
    missing = []
    for reference in references:
        try:
            if not await api.exists(_path(reference.kind, namespace, reference.name)):
                missing.append(reference)
        except KubeError as error:
            if error.status != 403:
                raise
    return missing


async def supply_config_map(api: KubeApi, carried: Manifest, job: Manifest, in_use: Collection[str]) -> None:
    """Creates a ConfigMap, or a Service or ResourceClaimTemplate that came beside them.

    Each job that brought it is an owner, so it goes with the last. `in_use` has unfinished jobs' UIDs.
    """
    resource = _CARRIED[carried["kind"]]
    metadata, cluster = carried["metadata"], job["metadata"]["labels"][CLUSTER_LABEL]
    namespace, name = metadata["namespace"], metadata["name"]
    title, path = f"{resource.kind} {namespace}/{name}", path_of(resource, namespace, name)
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"]} | {
        key: job["metadata"][key] for key in ("name", "uid")
    }
    ours = metadata | {
        "labels": metadata.get("labels", {}) | {CLUSTER_LABEL: cluster},
        "ownerReferences": [owner],
    }
    present = await api.get(path)
    if present is None:
        await api.request("POST", path_of(resource, namespace), carried | {"metadata": ours})
        return
    if (
        resource is SERVICES
        and dig(controller_of(present | {"kind": resource.kind}), ("uid",)) == owner["uid"]
    ):
        return  # The job's operator was quicker, and has made the one that its pods need.
    same = await _is_same(api, present, carried)
    owners = [each for each in present["metadata"].get("ownerReferences", ()) if each["uid"] != owner["uid"]]
    version = {"resourceVersion": present["metadata"]["resourceVersion"]}
    if present["metadata"].get("labels", {}).get(CLUSTER_LABEL) != cluster:
        if not same:
            raise CannotRunError("rejected", "NameInUse", f"the cluster has a different {title}")
    elif not same and any(each["uid"] in in_use for each in owners):
        raise CannotRunError("rejected", "NameInUse", f"a running job has a different {title}")
    elif present["metadata"].get("deletionTimestamp"):
        raise RoadsteadError(f"an earlier {title} has not been removed yet")
    elif not same and resource is not CONFIG_MAPS:  # Not all of its spec can be changed.
        await api.delete(path, resourceVersion=version["resourceVersion"])
        await api.request("POST", path_of(resource, namespace), carried | {"metadata": ours})
    else:
        ours |= version | {"ownerReferences": [*owners, owner]}
        await api.request("PUT", path, (present if resource is SERVICES else carried) | {"metadata": ours})


async def _is_same(api: KubeApi, present: Manifest, carried: Manifest) -> bool:
    if carried["kind"] == CONFIG_MAPS.kind:
        return all(present.get(field, {}) == carried.get(field, {}) for field in _CONTENT)
    if carried["kind"] == SERVICES.kind:
        return _reach(present["spec"]) == _reach(carried["spec"])
    # Only the API server knows the defaults that it has given to the one that is there.
    path = path_of(CLAIM_TEMPLATES, carried["metadata"]["namespace"])
    trial = carried | {"metadata": {"generateName": "trial-"}}
    return bool(present["spec"] == (await api.request("POST", path, trial, {"dryRun": "All"}))["spec"])


def _reach(service: Manifest) -> object:
    """Which pods a Service's spec reaches and how, with an API server's defaults."""
    ports = [
        (
            each.get("name") or "",
            each.get("protocol") or "TCP",
            each.get("port"),
            each.get("targetPort") or each.get("port"),
        )
        for each in service.get("ports") or ()
    ]
    is_headless, has_unready = (
        service.get("clusterIP") == "None",
        bool(service.get("publishNotReadyAddresses")),
    )
    return service.get("selector") or {}, ports, is_headless, has_unready
