"""The victim search under fair sharing: whoever borrows most, for their weight, gives way."""

from collections.abc import Iterator

from roadstead.admission.accounts import book, unbook
from roadstead.admission.job import Job
from roadstead.admission.moves import take_off
from roadstead.admission.tree import Node, Queue, Share
from roadstead.admission.victims import Search, Victim, victim_order


class _Pool:
    """Each queue's remaining candidates."""

    def __init__(self) -> None:
        self.first: dict[Queue, Job] = {}
        self._rest: dict[Queue, Iterator[Job]] = {}

    def add(self, queue: Queue, jobs: Iterator[Job]) -> None:
        self._rest[queue] = jobs
        if (job := next(jobs, None)) is not None:
            self.first[queue] = job

    def pop(self, queue: Queue) -> Job:
        job = self.first.pop(queue)
        self.add(queue, self._rest[queue])
        return job


def share_fairly(search: Search) -> list[Victim]:
    pool = _Pool()
    pool.add(search.queue, search.candidates(search.queue))
    if search.queue.reclaims:
        for node in search.queue.tree.root.downward():
            if isinstance(node, Queue) and node is not search.queue and node.borrows(search.short):
                pool.add(node, search.candidates(node))
    taken = []
    book(search.charges)  # Shares are compared with the incoming job counted.
    for victim in _victims(search, pool):
        take_off(victim.job)
        taken.append(victim)
        unbook(search.charges)
        enough = search.has_room()
        book(search.charges)
        if enough:
            break
    unbook(search.charges)
    return search.conclude(taken)


def _victims(search: Search, pool: _Pool) -> Iterator[Victim]:
    own, strategies = search.queue, search.queue.tree.strategies
    within_quota = not own.borrows(search.short)
    put_by = _Pool()
    while (queue := _highest(own.tree.root, pool, own)) is not None:
        if queue is own or within_quota:
            yield Victim(pool.pop(queue), "InClusterQueue" if queue is own else "InCohortReclamation")
            continue
        ours, theirs = _branches(own, queue)
        our_share = ours.share()
        while queue in pool.first:
            job = pool.pop(queue)
            if strategies[0] == "LessThanInitialShare":
                passes = our_share < theirs.share()
            else:
                passes = our_share <= _share_without(theirs, job)
            if passes:
                yield Victim(job, "InCohortFairSharing")
                break
            put_by.first.setdefault(queue, job)
    while len(strategies) > 1 and (queue := _highest(own.tree.root, put_by, own)) is not None:
        job = put_by.first.pop(queue)
        ours, theirs = _branches(own, queue)
        if ours.share() < theirs.share():
            yield Victim(job, "InCohortFairSharing")


def _share_without(node: Node, job: Job) -> Share:
    unbook(job.charges)
    share = node.share()
    book(job.charges)
    return share


def _branches(own: Queue, other: Queue) -> tuple[Node, Node]:
    """The two nodes just below the lowest cohort that the queues share."""
    ours = {node.parent: node for node in own.upward()}
    theirs = next(node for node in other.upward() if node.parent in ours)
    return ours[theirs.parent], theirs


def _highest(node: Node, pool: _Pool, own: Queue) -> Queue | None:
    """Walk down into the highest share that has a candidate. Only the preemptor's side need not borrow."""
    if isinstance(node, Queue):
        return node if node in pool.first else None

    def precedence(child: Node) -> tuple[object, ...]:
        infinite, share = child.share()
        if isinstance(child, Queue):
            return (not infinite, -share, 1, child is own, victim_order(pool.first[child]))
        return (not infinite, -share, 0)

    own_side = set(own.upward())
    children = [
        child
        for child in node.children
        if (child in pool.first or child.children) and (child in own_side or child.borrows(child.accounts))
    ]
    for child in sorted(children, key=precedence):
        if (queue := _highest(child, pool, own)) is not None:
            return queue
    return None
