"""Gives the pods of an adopted job the run's labels, which the templates of a running job cannot get."""

from collections import defaultdict
from collections.abc import Iterator

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS
from roadstead.jobs.labels import (
    ATTEMPT_LABEL,
    CLUSTER_LABEL,
    FENCE_LABEL,
    UID_LABEL,
    annotations_of,
    key_of,
    labels_of,
    namespaced_name,
)
from roadstead.jobs.pod_set import TOPOLOGY_GATE, has_gate, with_gate
from roadstead.kube.api import UNFINISHED_PODS, KubeApi, path_of
from roadstead.kube.informer import Informer
from roadstead.kube.workqueue import WorkQueue
from roadstead.migration.kueue_workload import POD_SET_LABEL, WORKLOAD
from roadstead_agent.executor import Spawn
from roadstead_agent.kubernetes.run_pods import RunPods, WatchedPod

_LABELS = (CLUSTER_LABEL, UID_LABEL, ATTEMPT_LABEL, FENCE_LABEL)


class AdoptedPods:
    """Finds them by what their templates got at the job's start: the name of a Workload, or a run's labels.

    The second is for a job that an agent started, and that has been Kueue's since. Nothing is watched until
    a job has been adopted.
    """

    def __init__(self, api: KubeApi, pods: RunPods, spawn: Spawn, *, keeps_kueue: bool) -> None:
        self._api = api
        self._pods = pods
        self._spawn = spawn
        self._keeps_kueue = keeps_kueue
        self._kueues = Informer(api, PODS, self._on_kueues_pod, POD_SET_LABEL)
        self._queue = WorkQueue("label pod", self._label)
        self._origins: dict[str, list[tuple[str, str]]] = {}
        """By run: its namespace, with the name of a Workload or the key of an earlier run."""
        self._labels: dict[tuple[str, str], dict[str, str]] = {}
        self._by_workload: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._is_watching = False

    def follow(self, job: Manifest) -> None:
        if (key := key_of(job)) in self._origins:
            return
        namespace, names = job["metadata"]["namespace"], set(_origins_in(job.get("spec")))
        labels = {label: value for label, value in labels_of(job).items() if label in _LABELS}
        self._origins[key] = [(namespace, name) for name in names]
        self._labels |= dict.fromkeys(self._origins[key], labels)
        if not self._is_watching:
            self._is_watching = True
            self._pods.pod_listeners.append(self._on_runs_pod)
            self._spawn(self._kueues.run(fields=UNFINISHED_PODS))
            self._spawn(self._queue.run())
        self._queue.add_all(f"{namespace}/{pod.name}" for run in names for pod in self._pods.of(run).values())
        self._queue.add_all(pod for origin in self._origins[key] for pod in self._by_workload.get(origin, ()))

    def forget(self, key: str) -> None:
        for origin in self._origins.pop(key, ()):
            self._labels.pop(origin, None)

    def _on_kueues_pod(self, old: Manifest | None, new: Manifest | None) -> None:
        if old is not None:
            self._by_workload[origin := _workload_of(old)].discard(namespaced_name(old))
            if not self._by_workload[origin]:
                del self._by_workload[origin]
        if new is not None:
            self._by_workload[_workload_of(new)].add(namespaced_name(new))
            if self._labels_due(new):
                self._queue.add(namespaced_name(new))

    def _on_runs_pod(self, pod: WatchedPod) -> None:
        if (pod.namespace, pod.key) in self._labels:
            self._queue.add(f"{pod.namespace}/{pod.name}")

    def _labels_due(self, pod: Manifest) -> dict[str, str]:
        run = pod["metadata"]["namespace"], key_of(pod)
        labels = self._labels.get(_workload_of(pod)) or self._labels.get(run, {})
        return {} if labels.items() <= labels_of(pod).items() else labels

    async def _label(self, name: str) -> None:
        pod = await self._api.get(path := path_of(PODS, *name.split("/")))
        if pod is not None and (labels := self._labels_due(pod)):
            patch = {"metadata": {"labels": labels, "resourceVersion": pod["metadata"]["resourceVersion"]}}
            # Without Kueue, nothing would give the pod a domain and lift this gate.
            if has_gate(pod["spec"], TOPOLOGY_GATE) and not self._keeps_kueue:
                gates = with_gate(pod["spec"], TOPOLOGY_GATE, False).get("schedulingGates")
                patch["spec"] = {"schedulingGates": gates}
            await self._api.request("PATCH", path, patch)


def _workload_of(pod: Manifest) -> tuple[str, str]:
    return pod["metadata"]["namespace"], annotations_of(pod).get(WORKLOAD, "")


def _origins_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get(WORKLOAD), str):
            yield value[WORKLOAD]
        if UID_LABEL in value:
            yield key_of({"metadata": {"labels": value}})
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _origins_in(part)
