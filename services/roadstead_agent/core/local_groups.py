"""The members of a pod group that was submitted straight to this worker. Intake does the same for a hub's."""

from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_groups, cluster_native
from roadstead.jobs.labels import LOCAL_GROUP, MEMBER, annotations_of
from roadstead.jobs.members import Members
from roadstead.jobs.paths import without
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission
from roadstead.protocol.records import JobSummary, Message


class _Stored(Message, frozen=True):
    pod_sets: tuple[PodSet, ...]
    container_sizes: str
    members: Members


def group_annotation(pod_sets: tuple[PodSet, ...], container_sizes: str, members: Members) -> str:
    """What a restarted agent cannot tell from the pods that are left."""
    rules = replace(members, by_id={}, counts={each.name: each.count for each in pod_sets}, revision=0)
    return msgspec.json.encode(_Stored(pod_sets, container_sizes, rules)).decode()


@dataclass(slots=True)
class LocalGroup:
    """It outlasts its attempts, so that a member which has succeeded counts in the later ones."""

    queued_as: JobSummary
    members: Members

    @classmethod
    def resumed(cls, job: JobSummary, pods: list[Manifest], registry: JobRegistry) -> "LocalGroup | None":
        """None if its pods do not say enough. It then runs on, but takes no new members."""
        try:
            stored = msgspec.json.decode(annotations_of(pods[0]).get(LOCAL_GROUP, ""), type=_Stored)
            members = stored.members
            if (
                not [each.name for each in job.pod_sets]
                == [each.name for each in stored.pod_sets]
                == [*members.counts]
            ):
                return None
            # The oldest come first, and have ended if a later one has replaced them.
            for pod in cluster_groups.by_age(pods):
                key, name, uid = annotations_of(pod)[MEMBER], pod["metadata"]["name"], pod["metadata"]["uid"]
                own = cluster_groups.as_member(pod, _read(registry, pod))
                members = members.joined_by(key, name, uid, own, stored.pod_sets)
                if ending := cluster_groups.ending_of(pod):
                    members = members.with_endings({key: ending})
        except (msgspec.DecodeError, InvalidError, KeyError):
            return None
        return cls(replace(job, pod_sets=stored.pod_sets, container_sizes=stored.container_sizes), members)

    def follow(self, pods: list[Manifest], registry: JobRegistry) -> cluster_groups.FollowedGroup:
        job, read = self.queued_as, partial(_read, registry)
        followed = cluster_groups.follow_pods(self.members, job.pod_sets, job.local_queue, pods, read)
        self.members = followed.members
        return followed

    def rest(self, attempt: int) -> JobSummary | None:
        """What it is queued as after it has been stopped. None while it waits for pods."""
        if self.members.awaited:
            return None
        pod_sets = self.members.with_needed_counts(self.queued_as.pod_sets)
        return replace(self.queued_as, attempt=attempt, pod_sets=pod_sets)

    @property
    def uids(self) -> tuple[str, ...]:
        return tuple(each.uid for each in self.members.by_id.values())


def _read(registry: JobRegistry, pod: Manifest) -> Submission:
    return cluster_native.read_direct([without(pod, ("spec", "nodeName"))], registry)
