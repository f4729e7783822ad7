"""Gives the pods of an adopted job the run's labels, which the templates of a running job cannot get."""

from collections.abc import Iterator

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS
from roadstead.jobs.labels import (
    ADOPTED,
    ATTEMPT_LABEL,
    CLUSTER_LABEL,
    FENCE_LABEL,
    UID_LABEL,
    annotations_of,
    key_of,
    labels_of,
)
from roadstead.jobs.pod_set import TOPOLOGY_GATE, has_gate, with_gate
from roadstead.kube.api import UNFINISHED_PODS, KubeApi, path_of
from roadstead.kube.informer import Informer
from roadstead.kube.workqueue import WorkQueue
from roadstead.migration.kueue_workload import POD_SET_LABEL, WORKLOAD
from roadstead.webhook.edits import run_labels_in
from roadstead_agent.executor import Spawn
from roadstead_agent.kubernetes.run_pods import RunPods, WatchedPod


class AdoptedPods:
    """Finds them by the Workload that they name, or by the labels of a run that Kueue was once given.

    It watches nothing until a job has been adopted.
    """

    def __init__(self, api: KubeApi, pods: RunPods, spawn: Spawn, *, keeps_kueue: bool) -> None:
        self._api = api
        self._pods = pods
        self._spawn = spawn
        self._keeps_kueue = keeps_kueue
        self._kueues = Informer(api, PODS, self._on_kueues_pod, f"{POD_SET_LABEL},!{UID_LABEL}")
        self._queue = WorkQueue("label pod", self._label)
        self._labels: dict[tuple[str, str], dict[str, str]] = {}
        """By namespace, and the name of a Workload or the key of an earlier run."""
        self._is_watching = False

    def follow(self, job: Manifest) -> None:
        """`job` has the annotation that says that it was adopted."""
        namespace, given = job["metadata"]["namespace"], labels_of(job)
        labels = {
            key: given[key] for key in (CLUSTER_LABEL, UID_LABEL, ATTEMPT_LABEL, FENCE_LABEL) if key in given
        }
        if self._labels.get((namespace, annotations_of(job)[ADOPTED])) == labels:
            return
        earlier = {key_of({"metadata": {"labels": each}}) for each in run_labels_in(job.get("spec"))}
        self._labels |= {(namespace, name): labels for name in (annotations_of(job)[ADOPTED], *earlier)}
        if not self._is_watching:
            self._is_watching = True
            self._pods.pod_listeners.append(self._on_runs_pod)
            self._spawn(self._kueues.run(fields=UNFINISHED_PODS))
            self._spawn(self._queue.run())
        self._queue.add_all(self._unlabelled(namespace, annotations_of(job)[ADOPTED], earlier))

    def _unlabelled(self, namespace: str, workload: str, earlier: set[str]) -> Iterator[str]:
        for key, pod in self._kueues.items.items():
            if key.startswith(f"{namespace}/") and annotations_of(pod).get(WORKLOAD) == workload:
                yield key
        yield from (f"{namespace}/{pod.name}" for run in earlier for pod in self._pods.of(run).values())

    def forget(self, key: str) -> None:
        for name in [
            at for at, each in self._labels.items() if key_of({"metadata": {"labels": each}}) == key
        ]:
            del self._labels[name]

    def _on_kueues_pod(self, old: Manifest | None, new: Manifest | None) -> None:
        if new is not None and self._labels_for(new):
            self._queue.add(f"{new['metadata']['namespace']}/{new['metadata']['name']}")

    def _on_runs_pod(self, pod: WatchedPod) -> None:
        if (pod.namespace, pod.key) in self._labels:
            self._queue.add(f"{pod.namespace}/{pod.name}")

    def _labels_for(self, pod: Manifest) -> dict[str, str] | None:
        name = key_of(pod) if UID_LABEL in labels_of(pod) else annotations_of(pod).get(WORKLOAD, "")
        return self._labels.get((pod["metadata"]["namespace"], name))

    async def _label(self, key: str) -> None:
        pod = await self._api.get(path := path_of(PODS, *key.split("/")))
        if pod is not None and (labels := self._labels_for(pod)):
            patch = {"metadata": {"labels": labels, "resourceVersion": pod["metadata"]["resourceVersion"]}}
            # Without Kueue, nothing would give the pod a domain and lift this gate.
            if has_gate(pod["spec"], TOPOLOGY_GATE) and not self._keeps_kueue:
                gates = with_gate(pod["spec"], TOPOLOGY_GATE, False).get("schedulingGates")
                patch["spec"] = {"schedulingGates": gates}
            await self._api.request("PATCH", path, patch)
