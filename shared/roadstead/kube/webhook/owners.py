"""Reads an object's chain of controllers, and asks the API server who may act as one."""

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import Resource
from roadstead.jobs.cluster_native import OWN_WORKLOAD
from roadstead.jobs.paths import without
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.serving_pods import Parent, parent_kind, parent_of
from roadstead.kube.api import KubeApi, KubeError, is_segment, path_of
from roadstead.webhook import children

ACCESS_REVIEWS = Resource("SubjectAccessReview", "subjectaccessreviews", "authorization.k8s.io/v1")
_MOST_OWNERS = 8


async def read_parent(api: KubeApi, parent: Parent, namespace: str) -> Manifest | None:
    return (
        await api.get(path_of(parent.resource, namespace, parent.name)) if is_segment(parent.name) else None
    )


class Owners:
    """Follows ownerReferences upward, to learn whether an object belongs to a queued job."""

    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._resources: dict[tuple[str, str], Resource] = {}

    async def of(self, item: Manifest, registry: JobRegistry) -> list[Manifest]:
        """The nearest first. A chain ends at an owner that is gone, or that may not be read."""
        chain, namespace = [item], item["metadata"]["namespace"]
        while len(chain) <= _MOST_OWNERS and (reference := children.controller_of(chain[-1])):
            whole = children.job_kind(reference, registry) is not None
            owner = await self._read(reference, namespace, whole=whole)
            if owner is None or reference.get("uid") not in (None, owner["metadata"]["uid"]):
                break
            chain.append(owner | {key: reference[key] for key in ("apiVersion", "kind")})
        return children.possible_owners(item, chain[1:])

    async def service_of(self, pod: Manifest, registry: JobRegistry) -> Manifest | None:
        """The Deployment, StatefulSet or LeaderWorkerSet that has marked it as one of its queued pods."""
        if not (children.is_pod(pod) and (kind := parent_kind(pod))):
            return None
        if (parent := parent_of(pod)) is not None:
            return await read_parent(self._api, parent, pod["metadata"]["namespace"])
        owners = await self.of(without(pod, ("metadata", "annotations", OWN_WORKLOAD)), registry)
        return next((each for each in owners if each["kind"] == kind == "Deployment"), None)

    async def is_maker(
        self, user: Manifest, item: Manifest, owners: list[Manifest], registry: JobRegistry
    ) -> bool:
        """Whether it is for this user to make such a child. `user` is an admission request's userInfo."""
        if children.is_pod(owners[0]):
            return children.is_pods_account(user, owners[0]) or await self._controls(user, owners[1])
        # Pods are counted. For the rest, anybody could have put a CronJob between them and a job.
        job = next((each for each in owners if children.job_kind(each, registry)), owners[0])
        return await self._controls(user, owners[0]) and (
            children.is_pod(item) or job is owners[0] or await self._controls(user, job)
        )

    async def _controls(self, user: Manifest, owner: Manifest) -> bool:
        """A controller writes its objects' status or finalizers, which the roles for people leave out."""
        resource, metadata = self._resources[owner["apiVersion"], owner["kind"]], owner["metadata"]
        who = {"user": user.get("username")} | {key: user.get(key) for key in ("groups", "uid", "extra")}
        what = {"verb": "update", "group": resource.group, "resource": resource.plural}
        what |= {"namespace": metadata["namespace"], "name": metadata["name"]}
        for subresource in ("status", "finalizers"):
            spec = who | {"resourceAttributes": what | {"subresource": subresource}}
            answer = await self._api.request("POST", path_of(ACCESS_REVIEWS), {"spec": spec})
            if answer["status"]["allowed"]:
                return True
        return False

    async def _read(self, reference: Manifest, namespace: str, *, whole: bool) -> Manifest | None:
        version, name = reference["apiVersion"], reference["name"]
        if not (is_segment(name) and all(map(is_segment, version.split("/", 1)))):
            return None
        try:
            resource = await self._resource(version, reference["kind"])
            if resource is None or not resource.namespaced:  # No job owns a cluster-wide object.
                return None
            return await self._api.get(path_of(resource, namespace, name), metadata_only=not whole)
        except KubeError as error:
            if error.status not in (400, 403, 405):
                raise
            return None

    async def _resource(self, version: str, kind: str) -> Resource | None:
        if (version, kind) not in self._resources:
            served = await self._api.get(path_of(Resource("", "", version))) or {}
            for each in served.get("resources", ()):
                if "/" not in each["name"]:
                    resource = Resource(each["kind"], each["name"], version, each["namespaced"])
                    self._resources[version, resource.kind] = resource
        return self._resources.get((version, kind))
