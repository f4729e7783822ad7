"""Notices when a node fails a run's pod, and finds out whether that is why the run has ended."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import NODES, PODS
from roadstead.jobs.adapter import JobAdapter, true_conditions
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.labels import is_in_place, key_of
from roadstead.jobs.paths import dig
from roadstead.kube.api import KubeError, path_of
from roadstead.kube.pacing import in_turns
from roadstead.kube.watch import Reflector
from roadstead.kube.workqueue import WorkQueue
from roadstead.protocol.nodes import NODE_FAILURE, NodeFailure
from roadstead.protocol.records import JobSummary
from roadstead_agent.core.pod_failures import NODE_DELETED, PodFailure, PodFailures
from roadstead_agent.executor import Observation, Observer, RunNodes, UnreadyCause
from roadstead_agent.kubernetes.client import WorkerClient
from roadstead_agent.kubernetes.job_status import ended_at, seconds_of
from roadstead_agent.kubernetes.node_cache import read_node
from roadstead_agent.kubernetes.node_watch import NodeWatch
from roadstead_agent.kubernetes.pod_failure import DISRUPTION_TARGET, node_failure, read_failure
from roadstead_agent.kubernetes.run_pods import RunPods, WatchedPod, program_of

_RUNS_REMEMBERED = 100_000
_MOST_NODES = 32


class _FailedPod(NamedTuple):
    key: str
    program: str
    failure: PodFailure | None


@dataclass(slots=True)
class _Seen:
    failures: PodFailures = field(default_factory=PodFailures)
    nodes: dict[str, bool] = field(default_factory=dict)
    """Whether each has spared the run's pods."""
    program: str = ""
    lost_pods: set[str] = field(default_factory=set)
    """By UID, those whose node has been deleted."""


class NodeFailures:
    """Keeps what is known of each run's pods, since a pod is deleted soon after its node has failed it."""

    def __init__(self, client: WorkerClient, pods: RunPods, nodes: NodeWatch, observer: Observer) -> None:
        self._client = client
        self._pods = pods
        self._nodes = nodes
        self._observer = observer
        self._seen = LRUCache[str, _Seen](_RUNS_REMEMBERED)
        self._queue = WorkQueue("look at the nodes of", self._review)
        pods.pod_listeners.append(self._on_pod)

    async def run(self, selector: str) -> None:
        failed = Reflector(
            self._client.api, [path_of(PODS)], self, _read, selector, "status.phase=Failed", True
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(failed.run())
            tasks.create_task(self._queue.run())
            snapshot, version = self._nodes.current, 0
            while True:
                if snapshot.version != version:
                    version = snapshot.version
                    self._queue.add_all(pod.key for pod in self._pods.every() if self._may_be_lost(pod))
                snapshot = await self._nodes.next_after(snapshot)

    async def listed(self, items: list[_FailedPod] | None) -> None:
        async for item in in_turns(items or ()):
            self.changed(item, deleted=False)

    def changed(self, item: _FailedPod, deleted: bool) -> None:
        if item.failure is not None and not deleted:
            self._note(item.key, item.program, item.failure.failure.node, item.failure)

    def on_last_status(self, pod: Manifest) -> None:
        """For a bare Pod that is losing its finalizer, and may go before any watch here has seen it."""
        self._note(key_of(pod), program_of(pod), pod["spec"].get("nodeName", ""), read_failure(pod))

    def _on_pod(self, pod: WatchedPod) -> None:
        self._note(pod.key, pod.program, pod.node, pod.failure)
        if self._may_be_lost(pod):
            self._queue.add(pod.key)

    def _may_be_lost(self, pod: WatchedPod) -> bool:
        return bool(pod.node) and self._nodes.lacks(pod.node)

    def _note(self, key: str, program: str, node: str, failure: PodFailure | None) -> None:
        seen = self._seen.setdefault(key, _Seen())
        is_new = not seen.program or program < seen.program  # The least, so that the order does not matter.
        seen.program = program if is_new else seen.program
        is_spared = failure is None or failure.failure.is_the_jobs_own
        if node and (node in seen.nodes or len(seen.nodes) < _MOST_NODES):
            is_new |= seen.nodes.get(node) not in (False, is_spared)
            seen.nodes[node] = is_spared and seen.nodes.get(node, True)
        if is_new:
            self._tell(key, seen)
        if failure is not None:
            seen.failures.note(failure)
        if not is_spared:
            self._queue.add(key)

    def _tell(self, key: str, seen: _Seen) -> None:
        nodes = tuple(name for name, is_spared in seen.nodes.items() if is_spared)
        self._observer.set_nodes(key, RunNodes(nodes, seen.program))

    def follow(self, key: str) -> None:
        """The run has been started or adopted. Its pods may have been seen before it was known."""
        if (seen := self._seen.get(key)) is not None:
            self._tell(key, seen)
            self._queue.add(key)

    def forget(self, key: str) -> None:
        self._seen.pop(key, None)

    async def _review(self, key: str) -> None:
        lost = [pod for pod in list(self._pods.of(key).values()) if await self._is_deleted(pod.node)]
        seen = self._seen.setdefault(key, _Seen())
        lost = [pod for pod in lost if pod.uid not in seen.lost_pods]
        for pod in lost:
            failure = node_failure("disrupted", f"Pod {pod.name} lost", pod.node, NODE_DELETED)
            self._note(
                key, pod.program, pod.node, PodFailure(failure, seconds_of(pod.created) or 0.0, time.time())
            )
        await self._interrupt_if_little_is_lost(key, seen, {pod.uid for pod in lost})
        for pod in lost:
            # No kubelet will confirm its end. Kubernetes would do the same, but up to a minute later.
            await self._client.api.delete(path_of(PODS, pod.namespace, pod.name), force=True, uid=pod.uid)
            seen.lost_pods.add(pod.uid)

    async def _is_deleted(self, node: str) -> bool:
        return bool(node) and self._nodes.lacks(node) and not await self._nodes_named(node)

    async def _nodes_named(self, name: str) -> list[Manifest]:
        """The agent's role has it list nodes, and not get one."""
        return (await self._client.api.list(path_of(NODES), fields=f"metadata.name={name}"))[0]

    async def _interrupt_if_little_is_lost(self, key: str, seen: _Seen, lost: set[str]) -> None:
        """A job that has other pods at work is left to its controller, which may replace the one pod."""
        job, report, failure = (
            self._observer.job_of(key),
            self._observer.report_of(key),
            seen.failures.blamed_on_node(),
        )
        kind = job and self._observer.registry.kinds.get(job.kind)
        if not (
            job
            and kind
            and report
            and failure
            and job.node_failure_retries
            and self._observer.is_running(key)
        ):
            return
        if await self._may_go_on(
            key, job, kind, seen, lost | seen.lost_pods, was_ready=bool(report.ready_at)
        ):
            return
        item = await self._read_job(job, kind)
        if dig(item, ("status", "succeeded")) or dig(
            item, ("status", "uncountedTerminatedPods", "succeeded")
        ):
            return
        if failure.kind == "rejected" or not any(_policy_rules(item)):
            self._observer.set_unready_cause(key, UnreadyCause(NODE_FAILURE, failure.message))
            self._observer.observed(
                key, Observation(reason=NODE_FAILURE, message=failure.message, interrupted=True)
            )

    async def _may_go_on(
        self, key: str, job: JobSummary, kind: JobAdapter, seen: _Seen, gone: set[str], *, was_ready: bool
    ) -> bool:
        """The failure may be an old one that a new agent has found, before its watch has the other pods."""
        if kind.stop_mode == "delete":  # Its owner's own pods get no second run, and a service heals itself.
            members = self._observer.members_of(key)
            is_serving = members is not None and members.is_serving
            return is_serving or any(map(is_in_place, await self._client.pods(key, job.namespace)))
        others = (each for each in self._pods.of(key).values() if each.uid not in gone)
        if was_ready and (
            kind.operator or any(it.phase == "Running" and not it.is_terminating for it in others)
        ):
            return True
        since = 0.0 if was_ready or seen.failures.by_node is None else seen.failures.by_node.at
        pods = await self._client.pods(key, job.namespace)
        return any(_has_work_to_lose(pod, since) for pod in pods if pod["metadata"]["uid"] not in gone)

    async def _read_job(self, job: JobSummary, kind: JobAdapter) -> Manifest | None:
        if kind.stop_mode == "delete":
            return None
        return await self._client.api.get(path_of(kind.resource, job.namespace, job.name))

    async def cause_of(self, key: str, ending: Observation) -> NodeFailure | None:
        """For a run that has been stopped, or has failed."""
        job, seen = self._observer.job_of(key), self._seen.setdefault(key, _Seen())
        if job is None or (kind := self._observer.registry.kinds.get(job.kind)) is None:
            return None
        if ending.outcome != "failed":
            if kind.stop_mode == "delete" and not seen.program:
                await self._note_nodes_lost_meanwhile(key, seen)
            return seen.failures.blamed_on_node()
        for pod in map(_read, await self._client.pods(key, job.namespace)):  # The watch may be behind.
            self.changed(pod, deleted=False)
        if not seen.program:
            await self._note_nodes_lost_meanwhile(key, seen)
        item = {"status": ending.status}
        reason = str(dig(true_conditions(item), (kind.results[1], "reason")))
        if "FailurePolicy" in reason or reason == "DeadlineExceeded":
            return None
        failure = seen.failures.blamed_on_node(
            (ended_at(kind, item) or time.time()) if kind.operator else 0.0
        )
        if failure is None:
            return None if ending.status.get("succeeded") else seen.failures.quick_exit()
        if failure.kind == "disrupted":
            rules = _policy_rules(await self._read_job(job, kind))
            patterns = (each for rule in rules for each in dig(rule, ("onPodConditions",)) or ())
            if any(dig(each, ("type",)) == DISRUPTION_TARGET for each in patterns):
                return None
        return failure

    async def _note_nodes_lost_meanwhile(self, key: str, seen: _Seen) -> None:
        """Its pods went while no agent watched, as when one drain takes them and the agent.

        Its last report says where they were. The watch of the nodes may not have been read yet.
        """
        report = self._observer.report_of(key)
        for node in report.nodes if report else ():
            try:
                found = await self._nodes_named(node)
            except KubeError as error:
                if error.status != 403:
                    raise
                return
            if not found or ((info := read_node(found[0]).info) is not None and not info.usable):
                reason = "NodeUnavailable" if found else NODE_DELETED
                failure = node_failure("disrupted", "Its pods lost", node, reason)
                seen.failures.note(PodFailure(failure, 0.0, time.time()))
                return


def _has_work_to_lose(pod: Manifest, since: float) -> bool:
    """It has succeeded, or it runs and was created after that time."""
    phase, created = dig(pod, ("status", "phase")), seconds_of(pod["metadata"]["creationTimestamp"]) or 0.0
    return not is_terminating(pod) and (phase == "Succeeded" or (phase == "Running" and created > since))


def _read(pod: Manifest) -> _FailedPod:
    return _FailedPod(key_of(pod), program_of(pod), read_failure(pod))


def _policy_rules(value: object) -> Iterator[object]:
    """The rules of every podFailurePolicy in a job. Other kinds than Job may have Jobs' specs in them."""
    if isinstance(value, dict) and isinstance(rules := dig(value, ("podFailurePolicy", "rules")), list):
        yield from rules
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _policy_rules(child)
