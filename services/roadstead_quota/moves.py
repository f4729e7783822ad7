"""Moves a job whose pods find no node, once another cluster has room for it."""

import math
from collections.abc import Collection
from typing import NamedTuple

from roadstead.admission.cache.resource_node import ResourceNode, add_usage, remove_usage
from roadstead.admission.cache.transaction import UsageTransaction
from roadstead.admission.eligible_clusters import Booking, ClusterOptions
from roadstead.admission.engine import Engine
from roadstead.admission.request import Amounts, pod_sets_of
from roadstead.admission.workload import State, WorkloadInfo
from roadstead.fleet.eligibility import ClusterEligibility
from roadstead.protocol.nodes import UNSCHEDULABLE, NodeSummary
from roadstead.protocol.records import Attempt, Eviction

# An autoscaler looks every 10 s, and takes a moment more to say that it is adding nodes.
PATIENCE_SECONDS = 30.0
_KEPT_SECONDS = 30.0
_CATCHING_UP_SECONDS = 15.0
_REVIEW_SECONDS = 1.0
_JOBS_A_STEP = 50


class _KeptRoom(NamedTuple):
    cluster: str
    usage: list[tuple[ResourceNode, int]]
    until: float


class Moves:
    """The jobs that are stuck on a cluster, and the room that is kept for those that are leaving it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._movable_at: dict[str, float] = {}
        """By UID, in the order in which they are next looked at."""
        self._kept: dict[str, _KeptRoom] = {}
        self._reviewed = (0, 0.0)
        self._absent_at: dict[str, float] = {}
        """By cluster. Its jobs' pods may have found nodes while its agent could not say so."""

    def follow(self, uid: str, attempt: Attempt | None) -> None:
        if attempt is None or not attempt.unschedulable_since:
            self._movable_at.pop(uid, None)
            return
        # The cause may be the job's own, such as a selector that no node meets, so it moves ever less often.
        moves = sum(past.ending.reason == UNSCHEDULABLE for past in attempt.earlier)
        self._movable_at[uid] = attempt.unschedulable_since + PATIENCE_SECONDS * 2 ** max(0, moves - 1)

    def forget(self, uid: str) -> None:
        self._movable_at.pop(uid, None)
        if (kept := self._kept.pop(uid, None)) is not None:
            remove_usage(kept.usage)
            self._engine.cache.free_room(kept.cluster)

    def take_due(self, fleet: ClusterEligibility, now: float) -> list[tuple[WorkloadInfo, Eviction]]:
        """Call it before the engine decides, or a long backlog would take all room as it came free."""
        for uid in [uid for uid, kept in self._kept.items() if now >= kept.until]:
            self.forget(uid)
        self._absent_at.update(dict.fromkeys(fleet.index.absent, now))
        version, at = self._reviewed
        if not self._movable_at or (
            version == self._engine.cache.room_version and now < at + _REVIEW_SECONDS
        ):
            return []
        moves = []
        for uid in [uid for uid, due in self._movable_at.items() if now >= due][:_JOBS_A_STEP]:
            due, job = self._movable_at.pop(uid), self._engine.jobs[uid]
            is_current = now >= self._absent_at.get(job.booking.cluster, -math.inf) + _CATCHING_UP_SECONDS
            if (
                is_current
                and job.state is State.QUOTA_RESERVED
                and (room := self._room_elsewhere(job, fleet))
            ):
                self._keep(uid, room, now)
                message = (
                    f"Its pods found no node on {job.booking.cluster}, and {room.cluster} had room. "
                    "The job will restart from the beginning."
                )
                moves.append((job, Eviction(UNSCHEDULABLE, message, now)))
            else:
                self._movable_at[uid] = due
        self._reviewed = (self._engine.cache.room_version, now)
        return moves

    def _keep(self, uid: str, room: Booking, now: float) -> None:
        usage = [*room.usage, *((node.present, amount) for node, amount in room.usage)]
        add_usage(usage)
        self._engine.cache.invalidate_room()
        self._kept[uid] = _KeptRoom(room.cluster, usage, now + _KEPT_SECONDS)

    def _room_elsewhere(self, job: WorkloadInfo, fleet: ClusterEligibility) -> Booking | None:
        queue, (template, amounts, _) = job.admitted_in, job.request
        if queue is None or queue.problem or fleet.strategy(queue.name).dispatcher == "External":
            return None
        eligible = fleet.eligible(job.kind, job.namespace, job.local_queue, queue.name, job.routing)
        left_out = {job.booking.cluster, *eligible.on_trial, *self._engine.cache.kept_clusters}
        candidates = queue.candidates(template)
        with UsageTransaction() as transaction:
            transaction.remove(job.usage)
            choices = list(candidates.choices(amounts, ResourceNode.available))
        rooms = (_room_on(eligible.options(candidates, each), job, left_out, fleet) for each in choices)
        return next(filter(None, rooms), None)


def _room_on(
    clusters: ClusterOptions, job: WorkloadInfo, left_out: set[str], fleet: ClusterEligibility
) -> Booking | None:
    template, amounts, _ = job.request
    for name, worker in clusters.known.items():
        there = None if name in left_out else worker.first(amounts, ResourceNode.available_now)
        if there is not None and fleet.has_nodes_for(name, worker.template, there, amounts):
            return clusters.booking(name, there, amounts)
    claimed = fleet.catalog.settings.resources.device_resources
    for name in clusters.unknown:
        nodes = fleet.index.nodes.get(name)
        if name not in left_out and (nodes is None or _is_free_on(nodes, template, amounts, claimed)):
            return Booking(name)
    return None


def _is_free_on(nodes: NodeSummary, template: str, amounts: Amounts, claimed: Collection[str]) -> bool:
    """For a cluster that has no queues to book jobs in."""
    return all(
        any(
            all(
                amount <= flavor.largest.get(name, 0) and amount * pod_set.count <= flavor.free.get(name, 0)
                for name, amount in pod_set.requests.items()
                if name not in claimed
            )
            for flavor in nodes.flavors.values()
        )
        for pod_set in pod_sets_of(template, amounts)
    )
