"""What the pods of a Pod or a pod group say of its run, and which of them have to be started or deleted."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import conditions_in, true_conditions
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.kinds.pod_status import CONTAINER_LISTS, COPIED_FIELDS
from roadstead.jobs.labels import MEMBER, annotations_of
from roadstead.jobs.members import Ending, Members
from roadstead.jobs.paths import dig
from roadstead.protocol.nodes import NODE_FAILURE
from roadstead_agent.executor import Observation, interruption
from roadstead_agent.kubernetes.pod_status import may_be_running, phase_of

DELETED = interruption("Pod", "deleted")

_CONDITIONS = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
_CONTAINER_FIELDS = ("name", "state", "lastState", "ready", "started", "restartCount", "image")
_LONGEST_MESSAGE = 500


class KnownPod(NamedTuple):
    """One of a run's pods, without its spec."""

    item: Manifest
    is_gone: bool = False
    is_nodes_fault: bool = False

    @property
    def name(self) -> str:
        return str(self.item["metadata"]["name"])

    @property
    def is_deleted(self) -> bool:
        """Before it had ended. Its exit code then comes from the deletion, and is no result."""
        return is_terminating(self.item) or (self.is_gone and may_be_running(self.item))

    @property
    def result(self) -> Ending | None:
        return None if self.is_deleted or may_be_running(self.item) else self.item["status"]["phase"]

    @property
    def takes_room(self) -> bool:
        return not self.is_gone and may_be_running(self.item)


def member_id(pod: Manifest) -> str:
    return annotations_of(pod).get(MEMBER) or str(pod["metadata"]["name"])


@dataclass(frozen=True, kw_only=True)
class GroupState:
    """A run's members beside its pods, both by id. A lone Pod counts as a group of one."""

    given: Members
    pods: Mapping[str, KnownPod]
    started: Collection[str] = field(default_factory=frozenset)
    """The members that a report has shown, whose pods may have gone while no agent watched."""
    is_group: bool = False
    is_in_place: bool = False
    is_shown_on_hub: bool = False
    may_be_fenced: bool = False
    has_retries: bool = False

    @cached_property
    def members(self) -> Members:
        """With the ends that their pods show."""
        endings: dict[str, Ending] = {}
        for key in self.given.by_id:
            if (pod := self.pods.get(key)) is not None and pod.result is not None:
                if self.is_group and not self._runs_again(pod):
                    endings[key] = pod.result
            elif self.is_in_place and self._is_lost(key):
                endings[key] = "Deleted"
        return self.given.with_endings(endings)

    def _runs_again(self, pod: KnownPod) -> bool:
        """A copy that its node has failed goes back to the queue, with the rest of its group."""
        may_requeue = self.has_retries and not (self.is_in_place or self.given.is_serving)
        return may_requeue and pod.is_nodes_fault and pod.result == "Failed"

    def _is_lost(self, key: str) -> bool:
        pod = self.pods.get(key)
        return pod.is_deleted if pod else key in self.started or not self.is_group

    @property
    def to_delete(self) -> list[KnownPod]:
        """Pods that are members no more. One that has ended stays for its logs, unless its name is needed."""
        to_run = self.members.to_run
        needed = {each.name for each in to_run.values()}
        return [
            pod
            for key, pod in self.pods.items()
            if key not in to_run
            and not (pod.is_gone or is_terminating(pod.item) or self.is_in_place)
            and (
                pod.takes_room
                or pod.name in needed
                or (self.given.is_serving and key not in self.given.by_id)
            )
        ]

    @property
    def to_start(self) -> list[str]:
        """The members that have no running pod, once the pods whose places they take have gone."""
        members = self.members
        room = Counter(members.still_needed)
        running = [key for key, pod in self.pods.items() if pod.takes_room and phase_of(pod.item)]
        room.subtract(members.by_id[key].pod_set for key in running if key in members.by_id)
        if any(key not in members.by_id for key in running):  # Its pod set is no longer known.
            return []
        taken = {pod.name: key for key, pod in self.pods.items() if not (pod.is_gone or self.is_in_place)}
        due = []
        for key, member in members.to_run.items():
            pod = self.pods.get(key)
            if self._is_lost(key):
                is_due = members.is_serving and not self.may_be_fenced and (pod is None or pod.is_gone)
            else:
                is_due = pod is None or (pod.takes_room and not phase_of(pod.item))
            if is_due and room[member.pod_set] > 0 and taken.get(member.name, key) == key:
                room[member.pod_set] -= 1
                due.append(key)
        return due

    def observation(self) -> Observation:
        members, seen = self.members, self._progress()
        # A member of a group that runs in place, or that serves, is replaced alone. A fenced run has to end.
        goes_on = self.is_group and not self.may_be_fenced and (self.is_in_place or members.is_serving)
        watched = members.to_run.keys() | (self._deleted if self.is_in_place else set())
        if not goes_on and any(map(self._is_lost, watched)):
            return replace(DELETED, endings=seen.endings, pod_statuses=seen.pod_statuses)
        results = {key: each.ending or self._result_of(key) for key, each in members.by_id.items()}
        is_over = all(results.values()) and not any(pod.takes_room for pod in self.pods.values())
        is_complete = bool(members.counts) and not any(members.still_needed.values())
        if is_over and not members.is_serving and (is_complete or not members.is_retriable):
            failed = [members.by_id[key].name for key, result in results.items() if result != "Succeeded"]
            message = f"Failed: pod {', '.join(sorted(failed)[:5])}" if failed else ""
            status = seen.status | {"phase": "Failed" if failed else "Succeeded"}
            outcome = "failed" if failed else "succeeded"
            return replace(seen, outcome=outcome, message=message, ready=not failed, status=status)
        if rerun := [each.name for key, each in members.to_run.items() if self._result_of(key)]:
            message = f"The node of pod {rerun[0]} has failed it."
            return replace(seen, reason=NODE_FAILURE, message=message, interrupted=True)
        return replace(seen, needs_update=self.is_group and bool(self.to_start or self.to_delete))

    @property
    def _deleted(self) -> set[str]:
        return {key for key, ending in self.members.endings.items() if ending == "Deleted"}

    def _result_of(self, key: str) -> Ending | None:
        return self.pods[key].result if key in self.pods else None

    def _progress(self) -> Observation:
        """Readiness waits only for members that are yet to end, since nothing may replace the others."""
        members = self.members
        pods = {key: pod for key, pod in self.pods.items() if key in members.by_id and phase_of(pod.item)}
        phases = {
            each.name: each.ending
            or (dig(pods[key].item, ("status", "phase")) if key in pods else None)
            or "Pending"
            for key, each in members.by_id.items()
        }
        counts = Counter(phases.values())
        status: Manifest = {
            "active": sum(pod.takes_room for pod in pods.values()),
            "succeeded": counts["Succeeded"],
            "failed": counts["Failed"],
            "phase": "Running" if counts["Running"] else "Pending",
            "members": phases if self.is_group else {},
        }
        is_ready = {
            key for key, pod in pods.items() if not pod.is_deleted and "Ready" in true_conditions(pod.item)
        }
        return Observation(
            ready=bool(members.to_run) and members.to_run.keys() <= is_ready,
            pods_still_needed={
                name: count for name, count in members.still_needed.items() if count < members.counts[name]
            },
            status={name: value for name, value in status.items() if value},
            endings=members.endings,
            pod_statuses={key: self._status_of(pod) for key, pod in pods.items()},
        )

    def _status_of(self, pod: KnownPod) -> Manifest:
        status = pod.item.get("status") or {}
        if pod.is_deleted:
            return {"phase": "Pending"}
        if not self.is_shown_on_hub:
            return {"phase": status.get("phase")}
        brief = {key: status[key] for key in COPIED_FIELDS if key in status}
        brief["conditions"] = [
            {key: value for key, value in each.items() if value and key != "observedGeneration"}
            for each in conditions_in(status)
            if each["type"] in _CONDITIONS
        ]
        for name in brief.keys() & set(CONTAINER_LISTS):
            brief[name] = [
                {key: each[key] for key in _CONTAINER_FIELDS if key in each} | {"imageID": ""}
                for each in brief[name]
            ]
        return dict(_shortened(brief))


def _shortened(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return value[:_LONGEST_MESSAGE] if isinstance(value, str) else value
