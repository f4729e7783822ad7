"""For a worker that keeps its Kueue: one Workload for each offer and each run, and jobs that Kueue starts."""

import asyncio
from typing import Protocol

from roadstead.admission.reasons import Reason
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, WORKLOADS
from roadstead.errors import RoadsteadError
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.adapter import JobAdapter, true_conditions
from roadstead.jobs.labels import CLUSTER_LABEL, FINALIZER, key_of, labels_of, namespaced_name, run_labels
from roadstead.jobs.paths import dig, put
from roadstead.jobs.serving_pods import MANAGED_LABEL
from roadstead.kube.informer import Informer
from roadstead.kube.workqueue import WorkQueue
from roadstead.protocol.records import JobSummary
from roadstead_agent.core.admitter import ADMITTED, AdmitterStatus
from roadstead_agent.core.events import AdmitterAnswered
from roadstead_agent.core.kueue_admitter import UNDECIDED
from roadstead_agent.executor import CannotRunError, Observation, Observer
from roadstead_agent.kubernetes import kueue_objects
from roadstead_agent.kubernetes.cleanup import Cleanup
from roadstead_agent.kubernetes.client import WorkerClient
from roadstead_agent.kubernetes.kueue_objects import eviction_by_kueue
from roadstead_agent.kubernetes.kueue_probes import PROBED_KINDS, KueueProbes
from roadstead_agent.kubernetes.pod_status import phase_of
from roadstead_agent.kubernetes.run_pods import RunPods
from roadstead_agent.kubernetes.suspendable import SuspendableDriver

_RETRY_SECONDS = 5.0


class KueueWorkloadSource(Observer, Protocol):
    """The agent as `KueueWorkloads` sees it: which Workloads are wanted, and where Kueue's answers go."""

    @property
    def config(self) -> WorkerConfig: ...

    def preview(self, key: str) -> tuple[JobSummary, Manifest] | None:
        """The offer, and the job as it would be created. None if Kueue is not to be asked about it."""

    def is_live(self, key: str) -> bool:
        """It has been granted, and not cleaned up yet."""

    def deliver(self, event: AdmitterAnswered) -> None: ...


class KueueWorkloads:
    """A controller that keeps one Kueue Workload for each offer and each run. It is `KueueAdmitter`'s I/O."""

    def __init__(self, client: WorkerClient) -> None:
        self.queue = WorkQueue("ask Kueue about", self._reconcile, workers=8)
        self._client = client
        self._cache = Informer(client.api, WORKLOADS, self._on_workload, f"{CLUSTER_LABEL}={client.cluster}")
        self._probes = KueueProbes(client, self.queue.add)
        self._names: dict[str, str] = {}
        """Each Workload's namespace and name, by run key."""
        self._started: set[str] = set()
        self._backing_off: dict[str, Reason] = {}
        """Offers whose Workloads were evicted a moment ago, and why."""

    async def open(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self._cache.run(optional=False))
        await self._cache.synced.wait()

    async def run(self, agent: KueueWorkloadSource) -> None:
        """Start it once the agent knows its runs, since it deletes every Workload that is not wanted."""
        self._agent = agent
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._probes.run())
            await self.queue.run()

    def _on_workload(self, old: Manifest | None, new: Manifest | None) -> None:
        if new is not None:
            self._names[key_of(new)] = namespaced_name(new)
        elif old is not None:
            self._names.pop(key_of(old), None)
        self.queue.add(key_of(new or old or {}))

    def find(self, key: str) -> Manifest | None:
        return self._cache.items.get(self._names.get(key, ""))

    async def _reconcile(self, key: str) -> None:
        agent, workload = self._agent, self.find(key)
        if agent.is_live(key):
            if key in self._started and (interruption := kueue_objects.interruption_by(workload)):
                agent.observed(key, interruption)
            return
        self._started.discard(key)
        if (preview := agent.preview(key)) is not None:
            job, manifest = preview
            status = await self._ask(key, workload, agent.config.for_own_kueue(job), manifest)
            agent.deliver(AdmitterAnswered(key, status))
            return
        self._probes.forget(key)
        if workload is not None:
            await self._delete(workload)

    async def _delete(self, workload: Manifest) -> None:
        await self._client.api.delete(
            self._cache.path(namespaced_name(workload)), uid=workload["metadata"]["uid"]
        )

    def _end_backoff(self, key: str) -> None:
        self._backing_off.pop(key, None)
        self.queue.add(key)

    async def _ask(
        self, key: str, workload: Manifest | None, job: JobSummary, manifest: Manifest
    ) -> AdmitterStatus:
        if workload is not None and (eviction := true_conditions(workload).get("Evicted")):
            # Kueue frees the quota only once the job has stopped. An offer has no job, so its Workload is
            # deleted, and created again a little later.
            self._backing_off[key] = eviction_by_kueue(
                "its Kueue took the quota back", eviction, true_conditions(workload)
            )
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._end_backoff, key)
            await self._delete(workload)
        if key in self._backing_off:
            return AdmitterStatus("waiting", self._backing_off[key])
        if workload is None:
            labels = run_labels(key) | {CLUSTER_LABEL: self._client.cluster}
            try:
                if isinstance(pod_sets := await self._pod_sets(key, job, manifest), str):
                    return AdmitterStatus("waiting", pod_sets) if pod_sets else UNDECIDED
                workload = await self._cache.create(kueue_objects.workload_for(job, pod_sets, labels))
            except RoadsteadError as error:
                if isinstance(error, CannotRunError) and error.observation.outcome == "failed":
                    return ADMITTED  # So the job is claimed, and then fails with the API server's message.
                self.queue.add_later(_RETRY_SECONDS, key)
                return AdmitterStatus("waiting", str(error))
        if dig(workload, ("spec", "priority")) != job.priority:
            workload = await self._cache.replace(workload, {"spec/priority": job.priority})
        return kueue_objects.status_of(workload)

    async def _pod_sets(self, key: str, job: JobSummary, manifest: Manifest) -> list[Manifest] | str:
        """Or why there are none yet, which is empty if they are about to come."""
        registry = self._agent.registry
        kind = registry.kinds[job.kind]
        if (answer := self._probes.answer(key)) is not None:
            return answer
        if kind.stop_mode == "delete":
            return await self._roles(kind, job, manifest)
        defaulted, _ = await self._client.create(
            kind.resource, kind.suspended(manifest, True), is_lenient=job.is_lenient, dry_run=True
        )
        if job.kind in PROBED_KINDS:
            self._probes.start(key, kind, manifest, job.is_lenient)
            return ""
        defaulted["metadata"]["namespace"] = job.namespace
        return kueue_objects.pod_sets_of(kind, defaulted, job, registry)

    async def adopt(self, workload: Manifest, labels: dict[str, str]) -> None:
        """Makes MultiKueue's copy of a Workload that of a run."""
        await self._cache.merge(workload, {"metadata": {"labels": labels}})

    async def _roles(self, kind: JobAdapter, job: JobSummary, manifest: Manifest) -> list[Manifest] | str:
        """The pod sets of a Pod or a pod group, sorted by name as Kueue expects."""
        pods = {each.name: each.template for each in kind.pod_set_templates(manifest, self._agent.registry)}
        roles = []
        for offered in sorted(job.pod_sets, key=lambda each: each.name):
            pod = pods.get(offered.name) or kind.members(manifest)[0]
            if pod in kind.members(manifest):  # With fast admission there may only be a template.
                pod, _ = await self._client.create(
                    PODS, kueue_objects.pod_for_kueue(pod), is_lenient=job.is_lenient, dry_run=True
                )
                if labels_of(pod).get(MANAGED_LABEL) != "true":
                    return (
                        f"its Kueue queues no pods in namespace {job.namespace}; check that its "
                        "integrations.frameworks has pod, and its managedJobsNamespaceSelector"
                    )
            roles.append(kueue_objects.role_of(kind, pod, offered))
        return roles

    def check_admitted(self, key: str) -> None:
        if (status := kueue_objects.status_of(self.find(key) or {})).state != "admitted":
            raise CannotRunError("rejected", "NoRoom", status.why)

    def watch_for_eviction(self, key: str) -> None:
        """Its job exists, and must stop if the Workload loses its quota."""
        self._started.add(key)
        self.queue.add(key)

    async def deactivate(self, key: str) -> None:
        if (workload := self.find(key)) is not None and dig(workload, ("spec", "active")) is not False:
            await self._client.patch(self._cache.path(namespaced_name(workload)), {"spec": {"active": False}})


class KueueDriver(SuspendableDriver):
    """The driver for a worker whose own Kueue lifts `suspend`.

    Kueue starts nothing without a Workload. Once that is deleted, an agent that was paused cannot start the
    job late.
    """

    def __init__(
        self,
        kind: JobAdapter,
        client: WorkerClient,
        pods: RunPods,
        observer: Observer,
        cleanup: Cleanup,
        workloads: KueueWorkloads,
    ) -> None:
        super().__init__(kind, client, pods, observer, cleanup)
        self._workloads = workloads

    async def create(self, key: str, manifest: Manifest) -> Manifest:
        """Kueue may start it at once, so it is measured before, and has its finalizer from the first."""
        self._sizes.check_job(key, self.kind, (await self._post(key, manifest, dry_run=True))[0])
        self._workloads.check_admitted(key)
        return await super().create(key, put(manifest, ("metadata", "finalizers"), [FINALIZER]))

    async def start(self, key: str, object_uid: str) -> None:
        await super().start(key, object_uid)
        self._workloads.watch_for_eviction(key)

    def _phase_patch(self, item: Manifest, phase: str) -> Manifest:
        patch = super()._phase_patch(item, phase)
        return {"metadata": patch["metadata"]} if phase == "started" else patch

    def _was_suspended(self, item: Manifest) -> bool:
        """A job is suspended until Kueue starts it, so that means nothing. Its Workload shows an eviction."""
        return phase_of(item) == "stopped"

    async def stop(self, key: str) -> Observation:
        await self._workloads.deactivate(key)  # Or Kueue would start it again.
        return await super().stop(key)
