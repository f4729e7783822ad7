"""The members of a pod group, each with its own state. Intake says who they are, an agent how they end."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from roadstead.api.parsing.decode import Partial
from roadstead.errors import InvalidError
from roadstead.jobs.pod_set import PodSet

Ending = Literal["Succeeded", "Failed", "Deleted"]


class Member(Partial, frozen=True):
    """One pod. It stays a member after it has ended, until another takes its place."""

    name: str
    pod_set: str
    uid: str = ""
    """If its owner created it in a cluster."""
    ending: Ending | None = None
    """A pod that has one is never created or started again."""


class Members(Partial, frozen=True):
    """The pods that share a group's quota.

    The first members have their names as ids. A later one has another id, since it may reuse a name.
    """

    counts: dict[str, int]
    """How many places each pod set has."""
    by_id: dict[str, Member]
    revision: int = 0
    """Goes up with each change that a cluster has to be told of."""
    is_serving: bool = False
    """It never finishes, and a member that has succeeded can be replaced too."""
    is_fast: bool = False
    """It is admitted before all its members exist."""
    is_retriable: bool = False
    """When no member is left to run, it waits for the replacements of those that did not succeed."""

    @property
    def to_run(self) -> dict[str, Member]:
        return {key: each for key, each in self.by_id.items() if each.ending is None}

    @property
    def endings(self) -> dict[str, Ending]:
        return {key: each.ending for key, each in self.by_id.items() if each.ending}

    @property
    def is_plain(self) -> bool:
        """An agent that knows nothing of members would run it rightly."""
        return not (self.is_serving or self.is_fast or self.revision or self.endings)

    @property
    def still_needed(self) -> dict[str, int]:
        """By pod set. The place of a member that has succeeded is not filled again."""
        done = Counter(each.pod_set for each in self.by_id.values() if self._is_done(each))
        return {name: max(0, count - done[name]) for name, count in self.counts.items()}

    @property
    def awaited(self) -> int:
        """How many more pods it needs before it may start.

        Nothing may come to replace a failed member, so that holds up no other.
        """
        if not self.to_run:
            return max(1, sum(self.still_needed.values()))
        present = sum(each.ending != "Deleted" for each in self.by_id.values())
        return 0 if self.is_fast else max(0, sum(self.counts.values()) - present)

    def with_needed_counts(self, pod_sets: Sequence[PodSet]) -> tuple[PodSet, ...]:
        needed = self.still_needed
        return tuple(replace(each, count=needed[each.name]) for each in pod_sets)

    def _is_done(self, member: Member) -> bool:
        return member.ending == "Succeeded" and not self.is_serving

    def with_endings(self, endings: Mapping[str, Ending]) -> "Members":
        """A result stands, even if the pod is deleted afterwards or was first thought to have been."""
        ended = {
            key: replace(member, ending=ending)
            for key, ending in endings.items()
            if (member := self.by_id.get(key))
            and member.ending in (None, "Deleted")
            and member.ending != ending
        }
        return replace(self, by_id=self.by_id | ended) if ended else self

    def joined_by(self, key: str, name: str, uid: str, own: PodSet, pod_sets: Sequence[PodSet]) -> "Members":
        """With one more pod, whose size and placement are `own`. Raises `InvalidError` if it has no place."""
        fitting = [each for each in pod_sets if fits(own, each)]
        if not fitting:
            raise InvalidError(
                "spec", "it is larger than the pods that its group has quota for, or asks for other nodes"
            )
        for pod_set in sorted(fitting, key=lambda each: each.requests != own.requests):
            there = {at: each for at, each in self.by_id.items() if each.pod_set == pod_set.name}
            ended = [at for at, each in there.items() if each.ending and not self._is_done(each)]
            if len(there) - len(ended) < self.counts[pod_set.name]:
                is_full = len(there) >= self.counts[pod_set.name]
                # Its own namesake goes first, and a deleted member before a failed one.
                ended.sort(key=lambda at: (there[at].name != name, there[at].ending != "Deleted"))
                replaced = ended[0] if ended and (is_full or there[ended[0]].name == name) else ""
                kept = {at: each for at, each in self.by_id.items() if at != replaced}
                return replace(self, by_id=kept | {key: Member(name, pod_set.name, uid)})
        raise InvalidError(
            "", "the group has all its members; a pod can only replace one that has failed or gone"
        )


def fits(own: PodSet, pod_set: PodSet) -> bool:
    is_within = all(amount <= pod_set.requests.get(name, 0) for name, amount in own.requests.items())
    places = [(each.placement, each.affinity, each.topology) for each in (own, pod_set)]
    return is_within and places[0] == places[1]
