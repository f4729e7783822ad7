"""Finds the worker's own reason why a run's pods are not ready: in their status, or in a warning Event."""

import asyncio
import re
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import LRUCache

from roadstead.api.parsing.documents import Manifest
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.events import EVENTS
from roadstead.kube.pacing import in_turns
from roadstead.kube.watch import Reflector
from roadstead.protocol.nodes import UNSCHEDULABLE
from roadstead_agent.executor import Observer, UnreadyCause
from roadstead_agent.kubernetes.run_pods import RunPods, WatchedPod
from roadstead_agent.kubernetes.scale_ups import ScaleUps, last_time_of

# Most pods are unschedulable for a moment, and a large job's pods change many times a second.
_GATHER_SECONDS = 0.5
_WARNINGS_REMEMBERED = 10_000
_LONGEST_MESSAGE = 1000
_WARNINGS = "type=Warning"
_FAILED_CREATION = re.compile(r"Failed(To)?Create(?!PodSandBox)|CreationFailed")
# The pod's own condition says the same, and is taken back when that no longer holds.
_ALSO_IN_STATUS = "FailedScheduling"


class _Warning(NamedTuple):
    at: str
    """To the second, by the cluster's clock."""
    uid: str
    """Of the object that it is about, as are the next two."""
    namespace: str
    name: str
    cause: UnreadyCause


class _Followed(NamedTuple):
    uid: str
    parent: tuple[str, str] | None
    """Its namespace and name, if its pods are made through other objects."""


class UnreadyCauses:
    """Tells the observer whenever the cause changes, for the runs that it has been asked to follow."""

    def __init__(self, api: KubeApi, pods: RunPods, observer: Observer) -> None:
        self._api = api
        self._pods = pods
        self._observer = observer
        self._followed: dict[str, _Followed] = {}
        self._keys: dict[str | tuple[str, str], str] = {}
        """By the two parts of each `_Followed`."""
        self._warnings = LRUCache[str | tuple[str, str], _Warning](_WARNINGS_REMEMBERED)
        """The latest, by the same keys. One may come before the object that it is about is known."""
        self._told: dict[str, UnreadyCause] = {}
        self._standing: dict[str, UnreadyCause] = {}
        self._dirty: set[str] = set()
        self._has_work = asyncio.Event()
        self._scale_ups = ScaleUps(api, lambda uid: self._review(pods.run_of(uid)))
        pods.listeners.append(self._review)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Reflector(self._api, [path_of(EVENTS)], self, _read, "", _WARNINGS, True).run())
            tasks.create_task(self._scale_ups.run())
            while True:
                await self._has_work.wait()
                await asyncio.sleep(_GATHER_SECONDS)
                self._has_work.clear()
                dirty, self._dirty = self._dirty, set()
                for key in dirty & self._followed.keys():
                    self._tell(key, self._with_standing(key, self._cause_of(key)))

    def follow(self, key: str, uid: str) -> None:
        job = self._observer.job_of(key)
        kind = self._observer.registry.kinds.get(job.kind) if job else None
        is_indirect = kind is not None and (kind.operator or kind.has_editable_children)
        parent = (job.namespace, job.name) if job and is_indirect else None
        self._followed[key] = _Followed(uid, parent)
        self._keys |= dict.fromkeys(filter(None, (uid, parent)), key)
        self._review(key)

    def warn(self, key: str, warning: UnreadyCause) -> None:
        """What may keep a followed run's pods from becoming ready. It is told with any other cause."""
        if key in self._followed:
            self._standing[key] = warning
            self._review(key)

    def _with_standing(self, key: str, cause: UnreadyCause | None) -> UnreadyCause | None:
        if cause is None or key not in self._standing:
            return cause or self._standing.get(key)
        return cause._replace(message=f"{cause.message.rstrip('.')}. {self._standing[key].message}")

    def forget(self, key: str) -> None:
        self._standing.pop(key, None)
        self._told.pop(key, None)
        for name in self._followed.pop(key, ()):
            if name and self._keys.get(name) == key:
                del self._keys[name]

    async def listed(self, items: list[_Warning] | None) -> None:
        async for warning in in_turns(items or ()):
            self.changed(warning, deleted=False)

    def changed(self, item: _Warning, deleted: bool) -> None:
        if deleted or not item.uid or item.cause.reason in ("", _ALSO_IN_STATUS):
            return
        names: list[str | tuple[str, str]] = [item.uid]
        if _FAILED_CREATION.search(item.cause.reason) and item.uid not in self._keys:
            names += _possible_parents(item)
        for each in names:
            if (known := self._warnings.get(each)) is None or known.at <= item.at:
                self._warnings[each] = item
            self._review(self._keys.get(each) or self._pods.run_of(item.uid))

    def _review(self, key: str | None) -> None:
        if key in self._followed:
            self._dirty.add(key)
            self._has_work.set()

    def _cause_of(self, key: str) -> UnreadyCause | None:
        """Pods that could not be made come first. A warning is out of date once a later pod has been."""
        pods = self._pods.of(key)
        newest = max((pod.created[:19] for pod in pods.values()), default="")
        warnings = (self._warnings.get(name) for name in self._followed[key] if name)
        own = [each for each in warnings if each and self._run_of(each) == key]
        if own and max(own).at >= newest:
            return max(own).cause
        for uid, pod in pods.items():
            if pod.reason == UNSCHEDULABLE and (awaited := self._awaiting_a_node(pods.values())):
                return UnreadyCause(
                    "AwaitingNode", f"Pod {awaited.name}: a node is being added or cleared for it"
                )
            if pod.reason and not pod.is_terminating:
                return UnreadyCause(pod.reason[:100], f"Pod {pod.name}: {pod.message or pod.reason}")
            if pod.phase == "Pending" and not pod.has_started and uid in self._warnings:
                return self._warnings[uid].cause
        return None

    def _awaiting_a_node(self, pods: Iterable[WatchedPod]) -> WatchedPod | None:
        waiting = (pod for pod in pods if pod.reason == UNSCHEDULABLE)
        return next((pod for pod in waiting if pod.is_nominated or self._scale_ups.is_coming(pod.uid)), None)

    def _run_of(self, warning: _Warning) -> str | None:
        """Of jobs called `train` and `train-2`, the second made `train-2-workers`."""
        parents = (self._keys[each] for each in _possible_parents(warning) if each in self._keys)
        return self._keys.get(warning.uid) or next(parents, None)

    def _tell(self, key: str, cause: UnreadyCause | None) -> None:
        if cause != self._told.pop(key, None):
            self._observer.set_unready_cause(key, cause)
        if cause is not None:
            self._told[key] = cause


def _possible_parents(warning: _Warning) -> list[tuple[str, str]]:
    """The longest first. An Event names no owner, but operators name what they make after the job."""
    ends = [each.start() for each in re.finditer("-|$", warning.name)]
    return [(warning.namespace, warning.name[:end]) for end in reversed(ends)]


def _read(event: Manifest) -> _Warning:
    about = event.get("involvedObject") or {}
    name, reason = about.get("name", "")[:253], event.get("reason", "")[:100]
    message = f"{about.get('kind')} {name}: {event.get('message', '')}"[:_LONGEST_MESSAGE]
    return _Warning(
        last_time_of(event)[:19],
        about.get("uid", ""),
        about.get("namespace", ""),
        name,
        UnreadyCause(reason, message),
    )
