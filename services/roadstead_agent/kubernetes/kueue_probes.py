"""Finds out which pod sets a worker's Kueue makes of a job, where only Kueue can tell.

Kueue runs a job on a prebuilt Workload only if their containers are equal. For a TrainJob it takes those from
the Trainer code that it was built with, which adds variables, ports and volumes. For Ray it adds containers
of its own. So the agent creates the job as a probe: suspended, and in a LocalQueue that does not exist. It
reads the Workload that Kueue makes for that, and deletes both. The probe has the job's own name, since the
containers mention it.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from roadstead.api.meta import JOB_UID_LABEL, QUEUE_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, WORKLOADS, Resource
from roadstead.errors import RoadsteadError
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.kueue_settings import PREBUILT
from roadstead.jobs.labels import CLUSTER_LABEL, UID_LABEL, labels_of
from roadstead.jobs.paths import put
from roadstead.kube.api import KubeError, path_of
from roadstead.kube.workqueue import WorkQueue
from roadstead_agent.kubernetes.client import WorkerClient, path_of_item

PROBE_LABEL = "roadstead.dev/kueue-probe"
PROBED_KINDS = ("TrainJob", "RayJob", "RayCluster")
_ANSWER_SECONDS = 10.0
_RETRY_SECONDS = 30.0


class _Probe(NamedTuple):
    kind: JobAdapter
    manifest: Manifest
    is_lenient: bool


class KueueProbes:
    """Probes offers in the background, and keeps each answer until the offer is forgotten."""

    def __init__(self, client: WorkerClient, on_answer: Callable[[str], None]) -> None:
        self._client = client
        self._on_answer = on_answer
        self._queue = WorkQueue("find Kueue's pod sets for", self._answer)
        self._wanted: dict[str, _Probe] = {}
        self._answers: dict[str, list[Manifest] | str] = {}

    async def run(self) -> None:
        for kind in PROBED_KINDS:  # A killed agent may have left some.
            with suppress(KubeError):
                await self._remove_leftovers(BY_KIND[kind])
        await self._queue.run()

    def start(self, key: str, kind: JobAdapter, job: Manifest, is_lenient: bool) -> None:
        self._wanted[key] = _Probe(kind, job, is_lenient)
        self._queue.add(key)

    def answer(self, key: str) -> list[Manifest] | str | None:
        """Kueue's pod sets, or why there are none: empty during the first probe, and None before it."""
        return self._answers.get(key, "") if key in self._wanted else None

    def forget(self, key: str) -> None:
        self._wanted.pop(key, None)
        self._answers.pop(key, None)

    async def _answer(self, key: str) -> None:
        if (probe := self._wanted.get(key)) is None or isinstance(self._answers.get(key), list):
            return
        answer: list[Manifest] | str
        try:
            answer = await self._probe(probe)
        except RoadsteadError as error:
            answer = str(error)
            self._queue.add_later(_RETRY_SECONDS, key)
        if self._wanted.get(key) is probe:
            self._answers[key] = answer
            self._on_answer(key)

    async def _probe(self, probe: _Probe) -> list[Manifest]:
        kind, job = probe.kind, probe.kind.suspended(probe.manifest, True)
        # Without the run's UID, the executor does not take it for a job of its own.
        labels = {name: it for name, it in labels_of(job).items() if name not in (UID_LABEL, PREBUILT)}
        labels |= {PROBE_LABEL: "true", QUEUE_LABEL: f"roadstead-probe-{secrets.token_hex(8)}"}
        job = put(job, ("metadata", "labels"), labels)
        item, is_new = await self._client.create(kind.resource, job, is_lenient=probe.is_lenient)
        try:
            if not is_new:  # It may be of an earlier job of the same name.
                raise RoadsteadError(f"an earlier {kind.resource.kind} of its name is still being removed")
            workloads = await self._until_workloads(item, exist=True)
        finally:
            await self._remove(kind.resource, item)
        if not workloads:
            raise RoadsteadError(
                f"its Kueue makes no Workload for a {kind.resource.kind}; check that Kueue runs, that its "
                f"integrations.frameworks has {kind.framework}, and that it manages the namespace"
            )
        # Kueue finds a job's Workloads by the job's name, so this one must not outlast the probe.
        await self._until_workloads(item, exist=False)
        return list(workloads[0]["spec"]["podSets"])

    async def _workloads(self, item: Manifest) -> list[Manifest]:
        path = path_of(WORKLOADS, item["metadata"]["namespace"])
        return (await self._client.api.list(path, f"{JOB_UID_LABEL}={item['metadata']['uid']}"))[0]

    async def _until_workloads(self, item: Manifest, *, exist: bool) -> list[Manifest]:
        """Gives up after a while."""
        pause, waited = 0.05, 0.0
        while bool(found := await self._workloads(item)) != exist and waited < _ANSWER_SECONDS:
            await asyncio.sleep(pause)
            pause, waited = min(2 * pause, 2.0), waited + pause
        return found

    async def _remove(self, resource: Resource, item: Manifest) -> None:
        await self._client.api.delete(path_of_item(resource, item), uid=item["metadata"]["uid"])
        for each in await self._workloads(item):
            await self._client.api.delete(path_of_item(WORKLOADS, each), uid=each["metadata"]["uid"])

    async def _remove_leftovers(self, resource: Resource) -> None:
        selector = f"{CLUSTER_LABEL}={self._client.cluster},{PROBE_LABEL}"
        for item in (await self._client.api.list(path_of(resource), selector))[0]:
            await self._remove(resource, item)
