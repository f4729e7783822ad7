"""The calls that an agent makes for every kind of job, and what each refusal means."""

import re
from dataclasses import dataclass

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, PODS, Resource
from roadstead.errors import RoadsteadError
from roadstead.jobs.labels import CLUSTER_LABEL, key_of, run_selector
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead_agent.executor import CannotRunError
from roadstead_agent.kubernetes.pod_status import may_be_running

REFUSALS = (400, 403, 422)

# Any cluster would refuse such a job, unlike one that only breaks this cluster's own policy.
# Kubernetes has no code for the difference, so its text is matched, here and in `create`.
_MALFORMED = re.compile(r'^\w+([\w.-]* "[^"]*" is invalid| in version "\w+" cannot be handled)')


def path_of_item(resource: Resource, item: Manifest) -> str:
    return path_of(resource, item["metadata"]["namespace"], item["metadata"]["name"])


@dataclass(frozen=True)
class WorkerClient:
    """The worker's API server, with its refusals turned into `CannotRunError`."""

    api: KubeApi
    cluster: str
    create_namespaces: bool

    async def create(
        self, resource: Resource, manifest: Manifest, *, is_lenient: bool, dry_run: bool = False
    ) -> tuple[Manifest, bool]:
        """The object, and whether it is new and not one that this run made before a restart."""
        namespace, query = manifest["metadata"]["namespace"], {"dryRun": "All"} if dry_run else {}
        query |= {} if is_lenient else {"fieldValidation": "Strict"}
        try:
            return await self.api.request("POST", path_of(resource, namespace), manifest, query), True
        except KubeError as error:
            if error.status == 404 and self.create_namespaces and str(error).startswith("namespaces "):
                await self._create_namespace(namespace)
                return await self.create(resource, manifest, is_lenient=is_lenient, dry_run=dry_run)
            if error.status in (400, 422) and "strict decoding error" in str(error):
                advice = "Correct the field, or submit the job with --validate=false to have it dropped"
                # A newer cluster may know the field.
                raise CannotRunError("rejected", "UnknownField", f"{str(error)[:800]}. {advice}") from None
            if error.status in (400, 422) and _MALFORMED.search(str(error)):
                raise CannotRunError("failed", "Invalid", str(error)) from None
            # A webhook that is down may stay so, and meanwhile the job would hold its quota without a word.
            if error.status in (*REFUSALS, 404) or "failed calling webhook" in str(error):
                raise CannotRunError("rejected", "Refused", str(error)) from None
            if error.status != 409:
                raise
        return await self._adopt(resource, manifest), False

    async def _adopt(self, resource: Resource, manifest: Manifest) -> Manifest:
        """The name is taken: by this run before a restart, by an earlier run of ours, or by somebody else."""
        name = f"{resource.kind} {manifest['metadata']['namespace']}/{manifest['metadata']['name']}"
        item = await self.api.get(path_of_item(resource, manifest))
        if item is not None and item["metadata"].get("labels", {}).get(CLUSTER_LABEL) != self.cluster:
            raise CannotRunError("rejected", "NameInUse", f"the cluster has a {name} of its own")
        if item is None or key_of(item) != key_of(manifest):
            raise RoadsteadError(f"an earlier {name} has not been removed from the cluster yet")
        return item

    async def prepare_namespace(self, name: str) -> None:
        """For what has to be made there before the job itself."""
        if self.create_namespaces:
            await self._create_namespace(name)

    async def _create_namespace(self, name: str) -> None:
        try:
            await self.api.request("POST", path_of(BY_KIND["Namespace"]), {"metadata": {"name": name}})
        except KubeError as error:
            if error.status != 409:
                raise

    async def patch(self, path: str, patch: Manifest) -> Manifest | None:
        """None if the object has gone, or has changed since the resourceVersion in the patch."""
        try:
            return await self.api.request("PATCH", path, patch)
        except KubeError as error:
            if error.status in REFUSALS:
                raise CannotRunError("rejected", "Refused", str(error)) from None
            if error.status not in (404, 409):
                raise
            return None

    async def pods(self, key: str, namespace: str) -> list[Manifest]:
        return (await self.api.list(path_of(PODS, namespace), run_selector(key)))[0]

    async def delete_running(self, pods: list[Manifest]) -> None:
        """One that ends by itself meanwhile keeps its result."""
        for pod in pods:
            if may_be_running(pod) and not pod["metadata"].get("deletionTimestamp"):
                await self.api.delete(
                    path_of_item(PODS, pod), resourceVersion=pod["metadata"]["resourceVersion"]
                )
