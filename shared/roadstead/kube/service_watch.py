"""Follows the labelled Deployments, StatefulSets and LeaderWorkerSets of a cluster, for their pods' sake."""

import asyncio
from collections.abc import Callable

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.jobs import serving_pods
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.kinds.pod import Pod
from roadstead.jobs.kueue_settings import GATED_BY, gates_of_objects
from roadstead.jobs.labels import is_copy, namespaced_name
from roadstead.kube import events
from roadstead.kube.api import KubeApi
from roadstead.kube.cluster_native_jobs import ClusterNativeJobs
from roadstead.kube.informer import Informer
from roadstead.kube.webhook.owners import Owners
from roadstead.kube.workqueue import WorkQueue

_ESCAPED = (
    "it was created while nothing queued it, so its pods use no quota. "
    "Any edit of it, such as a new annotation, has them replaced by pods that are queued"
)


class ServiceWatch:
    """Takes a service's admission gates off its pods, and reports one that the webhook has missed."""

    def __init__(
        self,
        api: KubeApi,
        jobs: ClusterNativeJobs,
        covers: Callable[[JobAdapter, str], bool],
        reconcile_job: Callable[[str], None],
    ) -> None:
        self._api = api
        self._jobs = jobs
        self._covers = covers
        self._reconcile_job = reconcile_job
        self._owners = Owners(api)
        self._unmarked = WorkQueue("report", self._report, workers=1)
        self._informers = {
            kind: Informer(api, BY_KIND[kind], self._on_change, meta.QUEUE_LABEL)
            for kind in serving_pods.FRAMEWORKS
        }

    async def open(self, tasks: asyncio.TaskGroup) -> None:
        for informer in self._informers.values():
            tasks.create_task(informer.run())
        for informer in self._informers.values():
            await informer.synced.wait()
        tasks.create_task(self._unmarked.run())

    def _on_change(self, old: Manifest | None, new: Manifest | None) -> None:
        if new is None or is_copy(new):
            return
        if not serving_pods.is_marked(new):
            self._unmarked.add(f"{new['kind']}/{namespaced_name(new)}")
        if old is not None and serving_pods.gates_of_service(old) != serving_pods.gates_of_service(new):
            prefix = f"{new['metadata']['namespace']}/Pod"
            for name in [each for each in self._jobs.names if each.startswith(prefix)]:
                self._reconcile_job(name)

    async def _report(self, key: str) -> None:
        """Marking it would restart its pods, so that is left to its owner."""
        name, _, key = key.partition("/")
        kind, item = self._jobs.registry.kinds[name], self._informers[name].items.get(key)
        if item is None or is_terminating(item) or serving_pods.is_marked(item):
            return
        is_queued = kind.queues_pods and self._covers(kind, item["metadata"]["namespace"])
        if is_queued and not await self._jobs.has_queued_owner(item):
            await events.post(self._api, item, events.KubeEvent("NotQueued", _ESCAPED, warning=True))

    async def with_gates_followed(self, items: list[Manifest]) -> list[Manifest]:
        """One job's objects. If they are a service's pods, they first lose the gates that it has lost."""
        gated = next(filter(serving_pods.inherited_gates, items), None)
        service = gated and await self._owners.service_of(gated, self._jobs.registry)
        if not service:
            return items
        return [await self._keep_gates(pod, serving_pods.gates_of_service(service)) for pod in items]

    async def _keep_gates(self, pod: Manifest, kept: tuple[str, ...]) -> Manifest:
        if not (lost := serving_pods.inherited_gates(pod).difference(kept)):
            return pod
        left = ",".join(each for each in gates_of_objects([pod]) if each not in lost) or None
        return await self._jobs.informer(Pod()).merge(pod, {"metadata": {"annotations": {GATED_BY: left}}})
