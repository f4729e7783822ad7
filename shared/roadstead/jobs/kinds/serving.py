"""Deployment, StatefulSet and LeaderWorkerSet, which never finish and have no suspend field."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta

from roadstead.api.meta import QUEUE_LABEL
from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.pod_objects import Count
from roadstead.api.resources import BY_KIND
from roadstead.api.selectors import LabelSelector
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    PodSetTemplate,
    Runtimes,
    check_hostname,
    template_at,
)
from roadstead.jobs.paths import Path, dig, find, put, without
from roadstead.jobs.pod_set import PodPatch
from roadstead.jobs.references import IN_VOLUME, Mention, mentions_in

# On a worker's copy: how many replicas it has once it is started.
REPLICAS = "roadstead.dev/replicas"

# Its pods get a label with the name and a hash, so with a longer name it makes none.
_LONGEST_STATEFUL_SET = 52
_REPLICAS = ("spec", "replicas")
_HELD = ("metadata", "annotations", REPLICAS)
_TEMPLATE = ("spec", "template")
_GROUP = ("spec", "leaderWorkerTemplate")


class _Replicated(Partial, frozen=True):
    template: dict[str, Any]
    replicas: Count = 1


class _Group(Partial, frozen=True):
    worker_template: dict[str, Any]
    leader_template: dict[str, Any] | None = None
    size: Annotated[int, Meta(ge=1, lt=2**31)] = 1


class _Groups(Partial, frozen=True):
    leader_worker_template: _Group
    replicas: Count = 1


class ServingKind(JobAdapter):
    """Over HTTP it is one job, whose copy on a worker is held by scaling it to no replicas."""

    queues_pods = True
    suspend = _REPLICAS
    managed_by = ()
    has_editable_children = True
    outlives_workers = True
    restart_effect = "its pods are deleted, and are made anew"
    claims_at: Path = ()
    """What has its `volumeClaimTemplates`."""
    rollout: tuple[Path, str] | None = None
    """If a rollout can add pods: the strategy, and its field that has `maxSurge`."""

    def clean(self, job: Manifest) -> Manifest:
        return job

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        return [template_at(job, "main", convert(job["spec"], _Replicated, "spec").replicas, _TEMPLATE)]

    def check_submitted(self, job: Manifest, runtimes: Runtimes) -> None:
        if dig(job, _REPLICAS) == 0:
            raise InvalidError("spec.replicas", "must be at least 1, since a queued copy cannot be scaled up")
        for each in self.pod_set_templates(job, runtimes):
            if dig(each.template, ("spec", "restartPolicy")) not in (None, "", "Always"):
                raise InvalidError(f"{each.field}spec.restartPolicy", "must be Always")
            if dig(each.template, ("spec", "activeDeadlineSeconds")) is not None:
                raise InvalidError(f"{each.field}spec.activeDeadlineSeconds", "is not supported in this kind")
        for field in self._deleting_policies(job):
            raise InvalidError(field, "would have a preemption delete its volumes; use Retain")

    def _has_claims(self, job: Manifest) -> bool:
        return bool(self.claims_at and dig(job, (*self.claims_at, "volumeClaimTemplates")))

    def _deleting_policies(self, job: Manifest) -> Iterator[str]:
        for event in ("whenDeleted", "whenScaled") if self._has_claims(job) else ():
            if dig(job, path := (*self.claims_at, "persistentVolumeClaimRetentionPolicy", event)) == "Delete":
                yield field_path(list(path))

    def notes(self, job: Manifest) -> list[str]:
        if self._has_claims(job):
            return [
                "its volumes stay in the cluster that made them, and it may be restarted in another; "
                "to keep it in one, use the annotation roadstead.dev/clusters"
            ]
        return []

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        """It is charged whole, so its pods lose any queue label of their own."""
        for each in self.pod_set_templates(job, runtimes):
            job = without(job, (*each.path, "metadata", "labels", QUEUE_LABEL))
        return self._without_surge(super().place(job, patches, runtimes))

    def _without_surge(self, job: Manifest) -> Manifest:
        """A rollout on the worker then replaces its pods within what is charged."""
        if self.rollout is None or dig(job, (*self.rollout[0], "type")) == "Recreate":
            return job
        path = (*self.rollout[0], self.rollout[1])
        job = put(job, (*self.rollout[0], "type"), "RollingUpdate")
        job = put(job, (*path, "maxSurge"), 0)
        if dig(job, (*path, "maxUnavailable")) in (0, "0%"):  # They may not both be 0.
            job = put(job, (*path, "maxUnavailable"), 1)
        return dict(job)

    def suspended(self, job: Manifest, suspend: bool) -> Manifest:
        """Only a worker's copy is ever held."""
        return job

    def held_copy(self, job: Manifest) -> Manifest:
        held: Manifest = put(put(job, _HELD, str(_replicas(job))), _REPLICAS, 0)
        return held

    def starting(self, patch: Manifest, job: Manifest) -> Manifest:
        held = dig(job, _HELD)
        if not (isinstance(held, str) and held.isdecimal() and len(held) < 11):
            return patch
        started: Manifest = put(patch, _REPLICAS, int(held))
        return started

    def stopping(self, patch: Manifest, job: Manifest) -> Manifest:
        stopped: Manifest = put(patch, _REPLICAS, 0)
        return stopped

    def is_suspended(self, job: Manifest) -> bool:
        return _replicas(job) == 0

    def read_status(self, job: Manifest) -> JobStatus:
        status = job.get("status") or {}
        return JobStatus(
            active=bool(status.get("replicas")), ready=0 < _replicas(job) <= status.get("readyReplicas", 0)
        )


class Deployment(ServingKind):
    """One pod set."""

    resource = BY_KIND["Deployment"]
    framework = "deployment"
    typed = {"": "Deployment"}
    max_name_length = 253
    rollout = ("spec", "strategy"), "rollingUpdate"

    def check_submitted(self, job: Manifest, runtimes: Runtimes) -> None:
        super().check_submitted(job, runtimes)
        _check_selector(job)
        if job["spec"].get("paused"):
            raise InvalidError("spec.paused", "would have it hold quota and make no pods; remove it")


class StatefulSet(ServingKind):
    """One pod set."""

    resource = BY_KIND["StatefulSet"]
    framework = "statefulset"
    typed = {"": "StatefulSet"}
    claims_at = ("spec",)
    max_name_length = _LONGEST_STATEFUL_SET

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        """A claim that it makes for a pod takes the place of any volume of the same name."""
        names = [name for _, name in find(job, ("spec", "volumeClaimTemplates", "*", "metadata", "name"))]
        for _, volume in find(job, (*_TEMPLATE, "spec", "volumes", "*")):
            if dig(volume, ("name",)) in names:
                yield from (each._replace(is_made=True) for each in mentions_in(volume, IN_VOLUME, ""))

    def check_name(self, job: Manifest) -> None:
        check_hostname(job["metadata"]["name"], "", starts_with_letter=False)

    def check_submitted(self, job: Manifest, runtimes: Runtimes) -> None:
        super().check_submitted(job, runtimes)
        _check_selector(job)


class LeaderWorkerSet(ServingKind):
    """The leaders and the workers of all its groups."""

    resource = BY_KIND["LeaderWorkerSet"]
    framework = "leaderworkerset.x-k8s.io/leaderworkerset"
    operator = "LeaderWorkerSet 0.3 or later"
    typed = {
        **{f"spec.leaderWorkerTemplate.{role}Template": "PodTemplateSpec" for role in ("leader", "worker")},
        "spec.leaderWorkerTemplate.volumeClaimTemplates.*": "PersistentVolumeClaim",
    }
    claims_at = _GROUP
    rollout = ("spec", "rolloutStrategy"), "rollingUpdateConfiguration"

    def check_name(self, job: Manifest) -> None:
        spec, name = convert(job["spec"], _Groups, "spec"), job["metadata"]["name"]
        last = f"{name}-{max(spec.replicas - 1, 0)}" if spec.leader_worker_template.size > 1 else name
        check_hostname(last, "a StatefulSet of it", limit=_LONGEST_STATEFUL_SET)

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        """A group's size includes its leader, which is like a worker unless it has a template of its own."""
        spec = convert(job["spec"], _Groups, "spec")
        group, workers = spec.leader_worker_template, (*_GROUP, "workerTemplate")
        if group.leader_template is None:
            return [template_at(job, "main", spec.replicas * group.size, workers)]
        return [
            template_at(job, "leader", spec.replicas, (*_GROUP, "leaderTemplate")),
            template_at(job, "worker", spec.replicas * (group.size - 1), workers),
        ]

    def check_submitted(self, job: Manifest, runtimes: Runtimes) -> None:
        super().check_submitted(job, runtimes)
        strategy = convert(job["spec"].get("rolloutStrategy") or {}, dict, "spec.rolloutStrategy")
        field = "spec.rolloutStrategy.rollingUpdateConfiguration"
        convert(strategy.get("rollingUpdateConfiguration") or {}, dict, field)


def _replicas(job: Manifest) -> int:
    count = dig(job, _REPLICAS)
    return 1 if count is None else int(count)


def _check_selector(job: Manifest) -> None:
    selector = convert(job["spec"].get("selector") or {}, LabelSelector, "spec.selector")
    if not (selector.match_labels or selector.match_expressions):
        raise InvalidError("spec.selector", "is required")
    selector.check("spec.selector")
    labels = dig(job, (*_TEMPLATE, "metadata", "labels")) or {}
    if not selector.matches(labels):
        raise InvalidError("spec.selector", "does not match spec.template.metadata.labels")
    if not selector.matches(without(labels, (QUEUE_LABEL,))):
        raise InvalidError("spec.selector", f"may not select by {QUEUE_LABEL}, which its pods do not keep")
