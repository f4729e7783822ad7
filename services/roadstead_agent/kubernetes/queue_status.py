"""Writes the status of a worker's own ClusterQueues and LocalQueues, as Kueue would."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable

from roadstead.api.catalog import InactiveReason
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.faults import setting_aside
from roadstead.fleet.queue_status import activity
from roadstead.jobs.adapter import conditions_in
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead_agent.kubernetes.config_watch import ServedQueue, WorkerConfigWatch

log = logging.getLogger(__name__)

# A queue is written at most once in a round, and there is a pause after each write.
_ROUND_SECONDS, _WRITE_SECONDS = 2.0, 0.1
_WRITES_A_ROUND = 20
_REFUSED_SECONDS = 60.0
_LONGEST_MESSAGE = 1000


class QueueStatusWriter:
    """Writes a status only when it differs from what this process last wrote, or first found.

    So it never takes turns with another writer, such as a second agent on the same cluster.
    """

    def __init__(
        self,
        api: KubeApi,
        config: WorkerConfigWatch,
        statuses: Callable[[Iterable[str]], dict[str, Manifest]],
    ) -> None:
        self._api = api
        self._config = config
        self._statuses = statuses
        self._written: dict[str, tuple[int, Manifest]] = {}
        """By UID, a generation and its status. The one that was written longest ago comes first."""
        self._paused_until: dict[str, float] = {}
        """By UID or by kind, after a refusal."""
        self._last_error = ""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            with setting_aside("write", "the status of the cluster's queues"):
                await self.write_changes()

    async def write_changes(self) -> None:
        if self._config.current.beside_kueue:
            self._written.clear()
            return
        queues, now = dict(self._config.queues), time.monotonic()
        uids = {queue.uid for queue in queues.values()}
        self._written = {uid: each for uid, each in self._written.items() if uid in uids}
        self._paused_until = {key: until for key, until in self._paused_until.items() if now < until}
        names = [name for name, queue in queues.items() if not self._is_paused(name, queue)]
        statuses = self._statuses(names) if names else {}
        for name in names:
            if problem := queues[name].problem:
                why = InactiveReason("Invalid", problem[:_LONGEST_MESSAGE])
                statuses[name] = statuses.get(name, {}) | activity(why)
        turn = {uid: position for position, uid in enumerate(self._written)}
        writes_left = _WRITES_A_ROUND
        for name in sorted(statuses, key=lambda each: turn.get(queues[each].uid, -1)):
            if self._config.current.beside_kueue or not writes_left:
                return
            if await self._write(name, queues[name], statuses[name]):
                writes_left -= 1
                await asyncio.sleep(_WRITE_SECONDS)

    def _is_paused(self, name: str, queue: ServedQueue) -> bool:
        return queue.uid in self._paused_until or name.partition("/")[0] in self._paused_until

    async def _write(self, name: str, queue: ServedQueue, status: Manifest) -> bool:
        """Whether that took a request."""
        if self._written.get(queue.uid) == (queue.generation, status) or self._is_paused(name, queue):
            return False
        kind, _, key = name.partition("/")
        due = _as_served(kind, queue, status)
        is_new = queue.uid in self._written or any(queue.status.get(field) != due[field] for field in due)
        if is_new:
            namespace, _, own_name = key.rpartition("/")
            resource = BY_KIND[kind]
            path = path_of(resource, namespace, own_name).replace(resource.api_version, queue.api_version, 1)
            try:
                await self._api.request("PATCH", f"{path}/status", {"status": due})
            except KubeError as error:
                self._on_error(kind, queue, error)
                return True
        self._written.pop(queue.uid, None)
        self._written[queue.uid] = queue.generation, status
        return is_new

    def _on_error(self, kind: str, queue: ServedQueue, error: KubeError) -> None:
        """A role may leave out the right for good, and a CRD may have no status."""
        if error.status in (400, 403, 404, 422):
            refused = kind if error.status == 403 else queue.uid
            self._paused_until[refused] = time.monotonic() + _REFUSED_SECONDS
        if error.status != 404 and self._last_error != (cause := str(error.status)):
            self._last_error = cause
            log.warning("cannot write the status of a %s, which holds up no job: %s", kind, error)


def _as_served(kind: str, queue: ServedQueue, status: Manifest) -> Manifest:
    """A merge patch of the status, in the version that the cluster serves."""
    (active,), found = status["conditions"], conditions_in(queue.status)
    same = (each for each in found if (each["type"], each["status"]) == (active["type"], active["status"]))
    since = next(same, {}).get("lastTransitionTime") or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    active = active | {"lastTransitionTime": since, "observedGeneration": queue.generation}
    others = [each for each in found if each["type"] != active["type"]]
    due = {"fairSharing": None} | status | {"conditions": [active, *others]}
    if kind == "LocalQueue" and queue.api_version.endswith("/v1beta1") and "flavorsUsage" in due:
        due["flavorUsage"] = due.pop("flavorsUsage")
    return due
