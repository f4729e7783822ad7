"""Reads a live cluster. It only gets and lists."""

import asyncio
from collections.abc import Callable

from roadstead.api.kueue.types import API_VERSION, GROUP
from roadstead.api.meta import QUEUE_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import CONFIG_MAPS, PODS, RESOURCES, WORKLOADS, Resource
from roadstead.errors import RoadsteadError
from roadstead.jobs.labels import labels_of
from roadstead.kube.api import UNFINISHED_PODS, KubeApi, KubeError, is_segment, path_of
from roadstead_cli.migrate import kueue_install
from roadstead_cli.migrate.findings import Effect, Finding, Subject
from roadstead_cli.migrate.inventory import Entry, Inventory
from roadstead_intake.hub.doctor import check_version

_AT_ONCE = 4
_CORE_KINDS = ("Pod", "Namespace", "LimitRange", "ReplicationController")
_WHOLE = {(each.group, each.kind): each for each in RESOURCES}
_ALSO_WHOLE = (("batch", "CronJob"), kueue_install.OPERATOR_KIND)


async def read_cluster(api: KubeApi) -> Inventory:
    reader = _Reader(api)
    for each in check_version(await api.request("GET", "/version")):
        finding = Finding(Effect.NOT_QUEUED, Subject("Kubernetes"), "", each.message, each.fix)
        reader.inventory.findings.append(finding)
    resources = await reader.discover()
    workloads = [each for each in resources if (each.group, each.kind) == (GROUP, WORKLOADS.kind)]
    # A job starts after its Workload is admitted. So with these last, no running job seems to lack one.
    for some in ([each for each in resources if each not in workloads], workloads):
        for entries in await asyncio.gather(*map(reader.list, some)):
            reader.inventory.entries += entries
    for deployment in filter(kueue_install.is_controller, reader.inventory.every("Deployment")):
        for name in filter(is_segment, kueue_install.mounted_config_maps(deployment)):
            await reader.add_config_map(deployment.namespace, name)
    return reader.inventory


class _Reader:
    def __init__(self, api: KubeApi) -> None:
        self.inventory = Inventory(is_live=True)
        self._api = api
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def discover(self) -> list[Resource]:
        """Each type that Roadstead reads or that could make pods, in Roadstead's version if it can be."""
        groups = (await self._api.request("GET", "/apis"))["groups"]
        versions = ["v1"] + [
            each["groupVersion"]
            for group in groups
            if _may_matter(group["name"])
            for each in group["versions"]
        ]
        if not any(each.startswith(f"{GROUP}/") for each in versions):
            raise RoadsteadError(f"the cluster serves no kind of {GROUP}; is it the right one?")
        if API_VERSION not in versions:
            self.inventory.findings.append(kueue_install.too_old(Subject("Kueue")))
        found: dict[tuple[str, str], Resource] = {}
        for served in await asyncio.gather(*map(self._served, versions)):
            for each in served:
                known = _WHOLE.get(key := (each.group, each.kind))
                if key not in found or (known and known.api_version == each.api_version):
                    found[key] = each
        return [each for key, each in found.items() if _is_wanted(key, each)]

    async def _served(self, version: str) -> list[Resource]:
        try:
            async with self._slots:
                answer = await self._api.request("GET", f"/{'apis' if '/' in version else 'api'}/{version}")
        except KubeError as error:
            self._note(Subject("API", name=version), error)
            return []
        return [
            Resource(each["kind"], each["name"], version, each["namespaced"])
            for each in answer.get("resources") or ()
            if "/" not in each["name"] and "list" in (each.get("verbs") or ())
        ]

    async def list(self, resource: Resource) -> list[Entry]:
        key = (resource.group, resource.kind)
        selector = "" if key in _WHOLE or key in _ALSO_WHOLE else QUEUE_LABEL
        fields = UNFINISHED_PODS if key == (PODS.group, PODS.kind) else ""
        try:
            async with self._slots:
                return (await self._api.list_as(_as_entry(resource), path_of(resource), selector, fields))[0]
        except KubeError as error:
            self._note(Subject(name=f"{resource.plural}.{resource.group}".rstrip(".")), error)
            return []

    async def add_config_map(self, namespace: str, name: str) -> None:
        try:
            if item := await self._api.get(path_of(CONFIG_MAPS, namespace, name)):
                self.inventory.entries.append(_as_entry(CONFIG_MAPS)(item))
        except KubeError as error:
            self._note(Subject(CONFIG_MAPS.kind, namespace, name), error)

    def _note(self, subject: Subject, error: KubeError) -> None:
        if error.status == 401:
            raise error
        problem, remedy = f"reading it failed: {error}", "run the check again when the API server serves it"
        if error.status == 403:
            problem, remedy = (
                "you may not read it",
                "run the check as someone who may get and list it everywhere",
            )
        self.inventory.findings.append(Finding(Effect.NOT_CHECKED, subject, "", problem, remedy))


def _may_matter(group: str) -> bool:
    """Of Kubernetes' own groups, only a few have kinds that make pods or size them."""
    is_custom = "." in group and not group.endswith(".k8s.io")
    return is_custom or any(group == each.group for each in RESOURCES)


def _is_wanted(key: tuple[str, str], resource: Resource) -> bool:
    if not resource.group:  # So no Secret is ever asked for.
        return resource.kind in _CORE_KINDS
    return (
        key in _WHOLE
        or key in _ALSO_WHOLE
        or (resource.namespaced and not resource.group.endswith(".k8s.io"))
    )


def _as_entry(resource: Resource) -> Callable[[Manifest], Entry]:
    def read(item: Manifest) -> Entry:
        item.setdefault("metadata", {}).pop("managedFields", None)
        if resource.kind == PODS.kind and QUEUE_LABEL not in labels_of(item):
            item = {"metadata": item["metadata"]}  # There may be very many, and only their marks matter.
        return Entry(item | {"apiVersion": resource.api_version, "kind": resource.kind})

    return read
