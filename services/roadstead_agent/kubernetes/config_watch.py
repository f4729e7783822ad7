"""Follows a Kubernetes worker's own queues and namespaces."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from roadstead.api import pod_objects
from roadstead.api.catalog import Catalog
from roadstead.api.claim_templates import counted_part
from roadstead.api.objects import ConfigObject
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, CLAIM_TEMPLATES
from roadstead.faults import describe
from roadstead.fleet.worker_config import BESIDE_KUEUE, WorkerConfig, open_catalog, read_worker_object
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.labels import CLUSTER_LABEL, labels_of, namespaced_name
from roadstead.jobs.paths import without
from roadstead.jobs.registry import JobRegistry
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.informer import Informer
from roadstead.kube.kueue_webhooks import kueue_evidence
from roadstead.kube.watch import follow
from roadstead.kube.webhook.server import CONFIGURATIONS
from roadstead.remedies import remedy
from roadstead_agent.settings import AgentSettings

log = logging.getLogger(__name__)

KINDS = ("Namespace", "ResourceFlavor", "Cohort", "AdmissionCheck", "ClusterQueue", "LocalQueue")
# An agent that may not read these does without.
_OPTIONAL_KINDS = ("Topology", "ProvisioningRequestConfig", *pod_objects.KINDS)
_PRIORITY_KINDS = ("WorkloadPriorityClass", "PriorityClass")

UNKNOWN = WorkerConfig(Catalog(), True)


def kueue_remedy(on_hub: bool) -> str:
    if on_hub:
        return "Finish the cut-over in docs/guides/moving.md, which removes Kueue's webhook configurations"
    setting = remedy("Give the agent --admission kueue", "Set admission=kueue in the roadstead-agent chart")
    return f"{setting}, or remove Kueue with its webhook configurations"


class ServedQueue(NamedTuple):
    """A ClusterQueue or LocalQueue as the API server has it, as far as its status needs."""

    api_version: str
    uid: str
    generation: int
    status: Manifest
    problem: str
    """Why the agent cannot use it, if it cannot."""


class _WatchedKind:
    """The objects of one kind. One that cannot be used is kept as the reason why."""

    def __init__(self, kind: str, on_change: Callable[[], None], without_checks: bool) -> None:
        self._without_checks = without_checks
        self.objects: dict[str, ConfigObject | str] = {}
        self.served = False
        self.synced = asyncio.Event()
        self._kind = kind
        self._on_change = on_change

    async def listed(self, items: list[Manifest] | None) -> None:
        objects = {namespaced_name(item): self._read(item) for item in items or () if self._counts(item)}
        served = self.served or items is not None  # Losing a CRD must not lift the cluster's quota.
        if (objects, served) != (self.objects, self.served):
            self.objects, self.served = objects, served
            self._on_change()
        self.synced.set()

    def changed(self, item: Manifest, deleted: bool) -> None:
        key = namespaced_name(item)
        entry = self._read(item) if self._counts(item) and not deleted else None
        if entry == self.objects.get(key):  # Only its status changed.
            return
        if entry is None:
            del self.objects[key]
        else:
            self.objects[key] = entry
        self._on_change()

    def _counts(self, item: Manifest) -> bool:
        """A template that a job has brought goes with that job, so no other may rely on it."""
        is_carried = self._kind == CLAIM_TEMPLATES.kind and CLUSTER_LABEL in labels_of(item)
        return not (is_carried or is_terminating(item))

    def _read(self, item: Manifest) -> ConfigObject | str:
        for field in ("admissionChecks", "admissionChecksStrategy") if self._without_checks else ():
            item = without(item, ("spec", field))
        try:
            head = {"apiVersion": BY_KIND[self._kind].api_version, "kind": self._kind}
            entry = read_worker_object(
                counted_part(item) if self._kind == CLAIM_TEMPLATES.kind else head | item
            )
            JobRegistry([entry])  # An error here sets aside this object, and not the whole registry later.
            return entry
        except Exception as error:
            problem = f"its {self._kind} {namespaced_name(item)} cannot be used ({describe(error)})"
            if self.objects.get(namespaced_name(item)) != problem:
                log.warning("%s", problem)
            return problem


class _WatchedQueues(_WatchedKind):
    """Also keeps what changes no decision: each queue's version and status."""

    def __init__(
        self, kind: str, on_change: Callable[[], None], without_checks: bool, queues: dict[str, ServedQueue]
    ) -> None:
        super().__init__(kind, on_change, without_checks)
        self._queues = queues

    async def listed(self, items: list[Manifest] | None) -> None:
        await super().listed(items)
        for name in [each for each in self._queues if each.startswith(f"{self._kind}/")]:
            del self._queues[name]
        for item in items or ():
            self._keep(item)

    def changed(self, item: Manifest, deleted: bool) -> None:
        super().changed(item, deleted)
        if deleted:
            self._queues.pop(f"{self._kind}/{namespaced_name(item)}", None)
        else:
            self._keep(item)

    def _keep(self, item: Manifest) -> None:
        metadata, status, key = item["metadata"], item.get("status"), namespaced_name(item)
        self._queues[f"{self._kind}/{key}"] = ServedQueue(
            item["apiVersion"],
            metadata["uid"],
            metadata.get("generation", 0),
            status if isinstance(status, dict) else {},
            entry if isinstance(entry := self.objects.get(key), str) else "",
        )


class WorkerConfigWatch:
    """Keeps `current` up to date with the worker's queues, namespaces and other configuration."""

    def __init__(self, api: KubeApi, settings: AgentSettings) -> None:
        """The settings' queues come from files. The cluster's own objects replace them."""
        self.current = UNKNOWN
        self._new_config = asyncio.Condition()
        self._api = api
        self._defaults = settings.queues
        self._any_namespace = settings.create_namespaces
        self._asks_kueue = settings.asks_kueue
        self._changed = asyncio.Event()
        without_checks = settings.on_hub or settings.asks_kueue  # Then the manager or Kueue runs the checks.
        kinds = (*KINDS, *_OPTIONAL_KINDS, *(_PRIORITY_KINDS if settings.webhook else ()))
        self._watched = {
            kind: _WatchedKind(kind, self._changed.set, without_checks)
            for kind in kinds
            if not (without_checks and kind == "AdmissionCheck")
        }
        self.queues: dict[str, ServedQueue] = {}
        """By `ClusterQueue/NAME` and `LocalQueue/NAMESPACE/NAME`."""
        for kind in ("ClusterQueue", "LocalQueue"):
            self._watched[kind] = _WatchedQueues(kind, self._changed.set, without_checks, self.queues)
        self._queues_seen: dict[str, ConfigObject] = {}
        self._on_hub = settings.on_hub
        self._webhooks = Informer(api, CONFIGURATIONS["mutate"], self._on_webhooks)
        self._kueue = ""

    def _on_webhooks(self, old: Manifest | None, new: Manifest | None) -> None:
        """Kueue's Lease is not asked for, since any tenant could make one."""
        if (evidence := kueue_evidence(self._webhooks.items)) != self._kueue:
            self._kueue = evidence
            self._changed.set()
            if evidence:
                log.error("%s (%s). %s", BESIDE_KUEUE, evidence, kueue_remedy(self._on_hub))
            else:
                log.info("Kueue has gone, so the agent takes jobs")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind, watched in self._watched.items():
                path = path_of(BY_KIND[kind])
                paths = list(dict.fromkeys((path, path.replace("v1beta2", "v1beta1"))))
                tasks.create_task(follow(self._api, paths, watched, optional=kind not in KINDS))
            if not self._asks_kueue:
                tasks.create_task(self._webhooks.run())  # An agent that may not read them does without.
                await self._webhooks.synced.wait()
            for watched in self._watched.values():
                await watched.synced.wait()
            while True:
                async with self._new_config:
                    self.current = self._config()
                    self._new_config.notify_all()
                await self._changed.wait()

    async def next_after(self, known: WorkerConfig) -> WorkerConfig:
        """Waits until the configuration is no longer `known`."""
        async with self._new_config:
            await self._new_config.wait_for(lambda: self.current is not known)
        return self.current

    def _config(self) -> WorkerConfig:
        self._changed.clear()
        entries = [entry for watched in self._watched.values() for entry in watched.objects.values()]
        catalog = Catalog([*self._defaults, *(entry for entry in entries if isinstance(entry, ConfigObject))])
        self._queues_seen |= {item.key: item for item in catalog.every("ClusterQueue")}
        for name, item in self._queues_seen.items():
            if catalog.get("ClusterQueue", name) is None:
                catalog.remove(item)
        has_quota = self._watched["ClusterQueue"].served or bool(self._queues_seen)
        config = WorkerConfig(
            catalog if has_quota else open_catalog(),
            has_quota,
            None if self._any_namespace else frozenset(self._watched["Namespace"].objects),
            tuple(entry for entry in entries if isinstance(entry, str)),
            JobRegistry.of(
                catalog,
                [kind for kind in pod_objects.KINDS if self._watched[kind].served],
                serves_claims=self._watched[CLAIM_TEMPLATES.kind].served,
                is_hub=self._on_hub,
            ),
        )
        if not self._asks_kueue:
            return replace(config, beside_kueue=bool(self._kueue))
        # Kueue enforces the queues, so the engine gets none. The manager gets them if all could be read.
        kueue_catalog = catalog if has_quota and not config.unusable else None
        return replace(
            config, catalog=open_catalog(), has_quota=False, unusable=(), kueue_catalog=kueue_catalog
        )
