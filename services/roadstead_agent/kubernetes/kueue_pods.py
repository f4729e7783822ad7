"""Runs Pods and pod groups on a worker that keeps its Kueue.

Each pod has two gates. Kueue lifts its own, and adds its flavors as it does. The agent lifts the other, so a
group still starts whole, and only once its report is stored.
"""

from collections.abc import Callable

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS
from roadstead.errors import RoadsteadError
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.labels import FINALIZER, annotations_of, finalizers_of
from roadstead.jobs.paths import dig
from roadstead.jobs.pod_set import with_gate
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.jobs.serving_pods import MANAGED_LABEL
from roadstead.kube.workqueue import WorkQueue
from roadstead.migration.kueue_workload import ROLE
from roadstead_agent.executor import Observation, Observer
from roadstead_agent.kubernetes import kueue_objects
from roadstead_agent.kubernetes.cleanup import Cleanup
from roadstead_agent.kubernetes.client import WorkerClient, path_of_item
from roadstead_agent.kubernetes.gated_pods import PodDriver
from roadstead_agent.kubernetes.kueue_workloads import KueueWorkloads
from roadstead_agent.kubernetes.run_pods import RunPods

START_GATE = "roadstead.dev/start"


class KueuePodDriver(PodDriver):
    """The `PodDriver` of such a worker.

    It takes Kueue's finalizer off its pods. Kueue does that only for a group whose Workload it made itself.
    """

    _gate = START_GATE

    def __init__(
        self,
        client: WorkerClient,
        pods: RunPods,
        observer: Observer,
        cleanup: Cleanup,
        on_release: Callable[[Manifest], None],
        workloads: KueueWorkloads,
    ) -> None:
        super().__init__(client, pods, observer, cleanup, on_release)
        self.releases = WorkQueue("take Kueue's finalizer off", self._release)
        self._workloads = workloads

    def remember(self, pod: Manifest, *, is_gone: bool = False) -> None:
        if is_terminating(pod) and not is_gone and MANAGED_LABEL in finalizers_of(pod):
            self.releases.add(f"{pod['metadata']['uid']} {path_of_item(PODS, pod)}")
        super().remember(pod, is_gone=is_gone)

    async def _release(self, task: str) -> None:
        uid, path = task.split(" ", 1)
        pod = await self._client.api.get(path)
        if pod and pod["metadata"]["uid"] == uid and MANAGED_LABEL in finalizers_of(pod):
            await self._client.api.replace(path, pod, {"metadata/finalizers": _without_kueues(pod)})

    async def create(self, key: str, manifest: Manifest) -> Manifest:
        # An invalid pod has no Workload, and has to fail with the API server's message.
        if self._workloads.find(key) is None:
            for pod in BUILT_IN_KINDS[manifest["kind"]].members(manifest):
                await self._client.create(PODS, pod, is_lenient=True, dry_run=True)
        self._workloads.check_admitted(key)
        return await super().create(key, manifest)

    async def _create_pod(self, key: str, pod: Manifest, count: int) -> Manifest:
        if key in self._started:
            await self._check_place(key, pod)
        pod = kueue_objects.pod_for_kueue(pod)
        return await super()._create_pod(key, pod | {"spec": with_gate(pod["spec"], START_GATE, True)}, count)

    async def _check_place(self, key: str, pod: Manifest) -> None:
        """Kueue ends the Workload of a group with too many pods, and counts all that have not failed."""
        role = annotations_of(pod)[ROLE]
        pod_sets = dig(self._workloads.find(key), ("spec", "podSets")) or ()
        counted = [
            each
            for each in await self._client.pods(key, pod["metadata"]["namespace"])
            if annotations_of(each).get(ROLE) == role and dig(each, ("status", "phase")) != "Failed"
        ]
        if len(counted) >= sum(each["count"] for each in pod_sets if each["name"] == role):
            raise RoadsteadError(f"the pod that {pod['metadata']['name']} replaces has not gone yet")

    def _start_patch(self, pod: Manifest) -> Manifest:
        patch = super()._start_patch(pod)
        if not is_terminating(pod):
            patch["metadata"]["finalizers"] = list(dict.fromkeys((*_without_kueues(pod), FINALIZER)))
        return patch

    async def start(self, key: str, object_uid: str) -> None:
        await super().start(key, object_uid)
        self._workloads.watch_for_eviction(key)

    async def stop(self, key: str) -> Observation:
        if kueue_objects.interruption_by(self._workloads.find(key)):
            await self._workloads.deactivate(key)  # Or Kueue might preempt to admit it again.
        return await super().stop(key)


def _without_kueues(pod: Manifest) -> list[str]:
    return [each for each in finalizers_of(pod) if each != MANAGED_LABEL]
