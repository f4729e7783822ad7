"""The only code that changes a job's state, so that the queues and the usage always agree with it."""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from roadstead.admission.cache.hierarchy import CohortTree, Forest, QueueNode
from roadstead.admission.cache.pending import PendingWorkloads
from roadstead.admission.cache.resource_node import ResourceNode
from roadstead.admission.cache.tree_state import KeptRoom, TreeState
from roadstead.admission.cache.usage_history import UsageHistory
from roadstead.admission.eligible_clusters import NO_BOOKING
from roadstead.admission.workload import HOLDS_QUOTA, State, WorkloadInfo
from roadstead.api.resources import WORKLOADS
from roadstead.jobs.queue_rules import NOT_PREEMPTIBLE

_COUNTED_AHEAD = (State.QUOTA_RESERVED, State.AWAITING_VICTIMS, State.PREEMPTION_GATED)
_order = attrgetter("admission_order")

Candidates = dict[tuple[bool, int], list[WorkloadInfo]]
"""A queue's preemptible jobs, by whether they have started and by priority, in order of admission."""


@dataclass(slots=True)
class ClusterState:
    """The jobs that the manager's engine has booked on one worker cluster."""

    jobs: dict[WorkloadInfo, None] = field(default_factory=dict)
    """Used as an ordered set."""
    model: object = None
    """The model of the cluster that they were booked in."""


class Cache:
    """The state of every job: who waits in which queue, who is admitted, and what usage that adds up to.

    A job changes state by `leave` and then `enter`. Jobs are filed under their queue's name, so they stay
    where they are when a change of configuration rebuilds its tree.
    """

    def __init__(self, history: UsageHistory) -> None:
        self.now = 0.0
        self.pending: dict[str, PendingWorkloads] = defaultdict(partial(PendingWorkloads, history.score))
        self.admitted: dict[str, dict[WorkloadInfo, None]] = {}
        """Every job that has an admission, whether or not it holds quota yet."""
        self.candidates: dict[QueueNode, Candidates] = {}
        self.trees: dict[CohortTree, TreeState] = {}
        self.clusters: dict[str, ClusterState] = defaultdict(ClusterState)
        self.kept_clusters: dict[str, KeptRoom] = {}
        self.room_version = 0
        """Changes whenever usage on any cluster does, so that cached free room can be checked."""
        self.freed_clusters: set[str] = set()
        """The clusters that may have more room than when the scheduler last asked."""
        self.changed_trees: dict[TreeState, None] = {}
        """The trees that the scheduler has yet to review."""

    def add_tree(self, tree: CohortTree) -> None:
        state = self.trees[tree] = TreeState(tree)
        state.inadmissible = dict.fromkeys(tree.queues)
        for queue in tree.starvation_guarded:
            self.pending[queue.name].waiting_since = 0.0
        self.requeue(state)

    def forget_all_but(self, forest: Forest) -> None:
        """Drop the trees that are not in `forest`. Their jobs must have been moved out already."""
        for tree in [tree for tree in self.trees if not forest.has(tree)]:
            del self.trees[tree]
            tree.discard()
        for name in self.pending.keys() - forest.queues.keys():
            del self.pending[name]

    def touch(self, queue: QueueNode) -> TreeState:
        """Have the scheduler review the queue's tree, and return that tree's state."""
        state = self.trees[queue.tree]
        self.changed_trees[state] = None
        return state

    def mark_changed(self, state: TreeState) -> None:
        self.changed_trees[state] = None

    def mark_reviewed(self, state: TreeState) -> None:
        del self.changed_trees[state]

    def requeue(self, state: TreeState) -> None:
        """Make a tree's inadmissible jobs active again, and have the scheduler review the tree."""
        self.requeue_inadmissible(state)
        self.changed_trees[state] = None

    def requeue_inadmissible(self, state: TreeState) -> None:
        for queue in state.inadmissible:
            if queue.problem is None and (pending := self.pending[queue.name]).count:
                pending.requeue_inadmissible()
                state.active[queue] = None
        state.inadmissible, state.partly_searched, state.places = {}, {}, {}
        state.usable_shares = None
        state.wakeups.on_requeued()
        for kept in state.kept.values():
            kept.is_tried = False

    def free_room(self, cluster: str) -> None:
        """Say that a cluster may have more room than it had."""
        self.room_version += 1
        if cluster:
            self.freed_clusters.add(cluster)

    def take_freed_clusters(self) -> set[str]:
        freed, self.freed_clusters = self.freed_clusters, set()
        return freed

    def invalidate_room(self) -> None:
        """Usage on the clusters has changed without any job changing state, so cached free room is stale."""
        self.room_version += 1

    def move(self, job: WorkloadInfo, state: State) -> None:
        self.leave(job)
        self.enter(job, state)

    def enter(self, job: WorkloadInfo, state: State) -> None:
        """Count a job in a state, after `leave`.

        For any state but BLOCKED or PENDING, the caller has already set the job's admission and usage.
        """
        job.state = state
        job.group.waiting += state not in HOLDS_QUOTA
        if state is State.BLOCKED or state is State.PENDING:
            self._enter_without_admission(job)
            return
        assert job.admission is not None
        self.admitted.setdefault(job.admission.queue, {})[job] = None
        self._count(job, 1)
        if (queue := job.admitted_in) is None:
            return
        tree = self.trees[queue.tree]
        queue.version += 1
        if state is State.EVICTING:
            tree.evicting[job] = None
        elif state is State.AWAITING_VICTIMS:
            tree.awaiting[job] = None
        elif state is State.PREEMPTION_GATED:
            tree.gated = job
        if queue.tree.preempts and self._may_be_preempted(job, queue, tree):
            self._list_as_candidate(job, queue)

    def _enter_without_admission(self, job: WorkloadInfo) -> None:
        job.admission, job.admitted_in, job.usage, job.booking = None, None, (), NO_BOOKING
        job.keeps_reservation = job.needs_free_room = job.is_unstarted = job.was_spared = False
        group = job.group
        if job.state is State.BLOCKED:
            group.blocked += 1
            return
        assert group.queue is not None
        job.bucket_key = group.bucket_key
        self.pending[group.queue.name].add(job)
        tree = self.touch(group.queue)
        tree.places.pop(group.queue, None)
        if group.queue.problem is None:
            tree.active[group.queue] = None

    def leave(self, job: WorkloadInfo) -> None:
        """Undo `enter`. The job keeps its `state` until it enters the next."""
        job.group.waiting -= job.state not in HOLDS_QUOTA
        if job.state is State.BLOCKED:
            job.group.blocked -= 1
        elif job.state is State.PENDING:
            assert job.bucket_key is not None
            self.pending[job.bucket_key.queue].remove(job)
            job.bucket_key = None
        else:
            self._leave_admission(job)

    def _leave_admission(self, job: WorkloadInfo) -> None:
        assert job.admission is not None
        peers = self.admitted[job.admission.queue]
        del peers[job]
        if not peers:
            del self.admitted[job.admission.queue]
        self._count(job, -1)
        if (queue := job.admitted_in) is None:
            return
        tree = self.trees[queue.tree]
        queue.version += 1
        for listed in (tree.evicting, tree.awaiting, tree.protected):
            listed.pop(job, None)
        if tree.gated is job:
            tree.gated = None
        if job.is_candidate:
            self._unlist_as_candidate(job, queue)

    def _count(self, job: WorkloadInfo, sign: int) -> None:
        cluster, worker, on_worker = job.booking
        is_ahead, is_present = job.state in _COUNTED_AHEAD, job.state in HOLDS_QUOTA
        for node, amount in job.usage + on_worker:
            if is_ahead:
                node.add(sign * amount)
            if is_present:
                node.present.add(sign * amount)
        if not cluster:
            return
        there = self.clusters[cluster]
        if sign > 0:
            there.jobs[job] = None
        else:
            del there.jobs[job]
        if worker is not None:
            self.room_version += 1
            # An agent does not know of external Workloads, so it cannot preempt them.
            is_preemptible = NOT_PREEMPTIBLE not in job.rule_flags and job.kind != WORKLOADS.kind
            if is_ahead and worker.tree.preempts and is_preemptible:
                worker.preemptible.change(sign, job.priority, job.created, on_worker)

    def _may_be_preempted(self, job: WorkloadInfo, queue: QueueNode, tree: TreeState) -> bool:
        if NOT_PREEMPTIBLE in job.rule_flags:
            return False
        if job.state is not State.QUOTA_RESERVED:
            return job.state is State.AWAITING_VICTIMS and job.is_unstarted and job not in tree.delayed
        if queue.min_run_time and self.now < (until := job.since + queue.min_run_time):
            tree.protected[job] = until
            tree.wakeups.requeue_by(until)
            self.changed_trees[tree] = None
            return False
        return True

    def _list_as_candidate(self, job: WorkloadInfo, queue: QueueNode) -> None:
        job.is_candidate = True
        peers = self.candidates.setdefault(queue, {}).setdefault((not job.is_unstarted, job.priority), [])
        insort(peers, job, key=_order)
        queue.preemptible.change(
            1, job.priority, job.created, job.usage, job.booking.cluster, job.booking.usage, job.was_spared
        )

    def _unlist_as_candidate(self, job: WorkloadInfo, queue: QueueNode) -> None:
        job.is_candidate = False
        listed, key = self.candidates[queue], (not job.is_unstarted, job.priority)
        peers = listed[key]
        del peers[peers.index(job, bisect_left(peers, job.admission_order, key=_order))]
        if not peers:
            del listed[key]
            if not listed:
                del self.candidates[queue]
        queue.preemptible.change(
            -1, job.priority, job.created, job.usage, job.booking.cluster, job.booking.usage, job.was_spared
        )


def usage_of_admission(job: WorkloadInfo) -> tuple[tuple[ResourceNode, int], ...]:
    """What a job's admission costs in its queue as that is configured today."""
    usage: dict[ResourceNode, int] = {}
    if (queue := job.admitted_in) is not None and job.admission is not None:
        for pod_set in job.admission.pod_sets:
            for resource, amount in pod_set.usage.items():
                node = queue.resource_node(f"{pod_set.flavors[resource]}/{resource}")
                usage[node] = usage.get(node, 0) + amount
        if queue.node_usage is not None:
            usage.update(queue.node_usage.usage(job.uid, job.request, job.admission))
    return tuple(usage.items())
