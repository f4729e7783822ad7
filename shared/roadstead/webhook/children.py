"""Which objects run on the quota of a queued job, and what may be done to them.

Anybody can write an owner reference, so a new object is a child only if its owner's controller makes it.
Any other that names an owner is annotated as a job of its own. That is how the watch can tell.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from roadstead.api import meta
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import format_amount, to_amount
from roadstead.api.resources import JOBS, RAY_CLUSTERS
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter, job_status_or_none
from roadstead.jobs.labels import ATTEMPT_LABEL, CLUSTER_LABEL, UID_LABEL, annotations_of, labels_of, marks_of
from roadstead.jobs.paths import dig, put, without
from roadstead.jobs.pod_set import PodTemplate, claim_amounts, read_size
from roadstead.jobs.registry import BUILT_IN_KINDS, BUILT_IN_REGISTRY, JobRegistry
from roadstead.jobs.requests import Amounts, pod_requests
from roadstead.webhook.edits import changed_field

ORPHANS = (
    "what it leaves behind would run outside its queue; delete it with --cascade=background or foreground"
)

_OWNERS_BY_LABEL = {
    kind.pod_owner_label: kind.resource for kind in BUILT_IN_KINDS.values() if kind.pod_owner_label
}
_TOKENS_POD = "authentication.kubernetes.io/pod-uid"
_OWNERS = "metadata.ownerReferences"


def controller_of(item: Manifest) -> Manifest | None:
    """The reference to the owner that is said to have made it."""
    for each in item["metadata"].get("ownerReferences") or ():
        if each.get("controller") and {"apiVersion", "kind", "name", "uid"} <= each.keys():
            return dict(each)
    for label, owner in _OWNERS_BY_LABEL.items() if item["kind"] == "Pod" else ():
        if name := labels_of(item).get(label):
            return {"apiVersion": owner.api_version, "kind": owner.kind, "name": name}
    return None


def job_kind(item: Manifest, registry: JobRegistry) -> JobAdapter | None:
    """Of an object, or of a reference to one."""
    kind = registry.kinds.get(item["kind"])
    return kind if kind and kind.resource.group == item["apiVersion"].rpartition("/")[0] else None


def is_pod(item: Manifest) -> bool:
    return (item["apiVersion"], item["kind"]) == ("v1", "Pod")


def possible_owners(item: Manifest, chain: Sequence[Manifest]) -> list[Manifest]:
    """The start of a chain of owner references, up to the first that cannot be true."""
    owners: list[Manifest] = []
    for below, owner, above in zip((item, *chain), chain, (*chain[1:], None), strict=False):
        if cluster_native.OWN_WORKLOAD in annotations_of(below):
            break
        if is_pod(owner) and not (is_pod(below) and above and _pod_sets_made_by_pod(above)):
            break
        kind = job_kind(owner, BUILT_IN_REGISTRY)
        if kind is not None and not kind.may_own(owner, below):
            break
        owners.append(owner)
    return owners


def _pod_sets_made_by_pod(job: Manifest) -> tuple[str, ...]:
    kind = BUILT_IN_KINDS.get(job["kind"])
    return kind.pod_sets_made_by_pod if kind else ()


def queued_job(owners: Sequence[Manifest], registry: JobRegistry) -> Manifest | None:
    """The topmost owner that is queued. Those below it may only have been handed its labels."""
    for owner in reversed(owners):
        if (kind := job_kind(owner, registry)) is not None:
            frameworks = registry.frameworks
            is_on = frameworks is None or kind.is_switched_on(frameworks, annotations_of(owner))
            signs = {CLUSTER_LABEL, meta.QUEUE_LABEL} if is_on and not kind.queues_pods else {CLUSTER_LABEL}
            if labels_of(owner).keys() & signs:
                return owner
    return None


def is_pods_account(user: Manifest, pod: Manifest) -> bool:
    """Whether the user is that pod's ServiceAccount, with a token that is not bound to another pod."""
    account = dig(pod, ("spec", "serviceAccountName")) or "default"
    is_its_name = user.get("username") == f"system:serviceaccount:{pod['metadata']['namespace']}:{account}"
    return is_its_name and dig(user, ("extra", _TOKENS_POD)) in (None, [pod["metadata"]["uid"]])


@dataclass(frozen=True)
class Child:
    """The rules for an object that belongs to `job`, which is one of its `owners`."""

    registry: JobRegistry
    kind: JobAdapter
    owners: list[Manifest]
    job: Manifest

    @property
    def owner(self) -> Manifest:
        return self.owners[0]

    @property
    def title(self) -> str:
        return f"{self.job['kind']} {self.job['metadata']['name']}"

    @property
    def run_labels(self) -> dict[str, str]:
        labels = labels_of(self.job)
        return {key: labels[key] for key in (CLUSTER_LABEL, UID_LABEL, ATTEMPT_LABEL) if key in labels}

    def is_counted(self, item: Manifest) -> bool:
        """Whether it is a pod that must be checked against what its job is charged for.

        That is so where the webhook sees no edits of what makes the pod, such as a Spark driver, or where
        others may scale it, as with a RayJob's RayCluster.
        """
        maker = job_kind(self.owner, self.registry)
        is_reviewed = maker is not None and not (maker.queues_pods or is_pod(self.owner))
        if maker is not None and maker.has_autoscaler and self.owner is not self.job:
            is_reviewed = False
        return is_pod(item) and not is_reviewed and bool(self.run_labels)

    def created(self, item: Manifest) -> Manifest:
        """The new object with its job's labels, by which an agent counts it and stops it."""
        item = without(item, ("metadata", "annotations", cluster_native.OWN_WORKLOAD))
        if self.is_counted(item):
            item = put(item, ("metadata", "labels"), labels_of(item) | self.run_labels)
        return item

    def edited(self, item: Manifest) -> Manifest:
        """KubeRay gives a service's cluster the service's own annotations again whenever it updates it."""
        note = ("metadata", "annotations", cluster_native.OWN_WORKLOAD)
        return without(item, note) if self.owner["kind"] == "RayService" else item

    def check_new(self, item: Manifest) -> None:
        if item != self.created(item):
            raise InvalidError("metadata", f"another webhook changed what ties it to {self.title}")
        self._check_may_run(item)
        if not self.is_counted(item):
            return
        if cluster_native.is_finished(self._job_kind, self.job):
            raise InvalidError(_OWNERS, f"it belongs to {self.title}, which has finished")
        asked = self._requests(item)
        excesses = [_excess(asked, charged) for _, charged in self._charged()]
        if all(excesses):
            raise InvalidError("spec", f"the pod is larger than {self.title} is charged for: {excesses[-1]}")

    def most_pods(self) -> int:
        """How many of the pods that are counted the job may have."""
        return sum(count for count, _ in self._charged())

    def check_change(self, old: Manifest, new: Manifest, *, by_maker: bool) -> None:
        """Guards its owner, labels and size.

        If it lost its owner it would be replaced and both would run. With a second owner it would outlive its
        job.
        """
        by_controller = by_maker and not is_pod(self.owner)
        problem = f"it runs on the quota of {self.title}, so only its controller may change this"
        if cluster_native.OWN_WORKLOAD in annotations_of(new):
            raise InvalidError(
                f"metadata.annotations[{cluster_native.OWN_WORKLOAD}]", "only Roadstead may set it"
            )
        if self.kind.is_suspended(old):
            self._check_may_run(new)
        if by_controller:
            return
        if old["metadata"].get("ownerReferences") != new["metadata"].get("ownerReferences"):
            raise InvalidError(_OWNERS, problem)
        if marks_of(old) != marks_of(new) or not (
            by_maker or labels_of(old).items() <= labels_of(new).items()
        ):
            raise InvalidError("metadata.labels", problem)
        if self._requests(old) != self._requests(new) if is_pod(old) else self._is_rewritten(old, new):
            raise InvalidError("spec", problem)

    def _is_rewritten(self, old: Manifest, new: Manifest) -> bool:
        """An autoscaler may scale it, since it is measured at the most that it may grow to."""
        if old.get("spec") == new.get("spec"):
            return False
        kind = self.kind
        if not kind.has_autoscaler or changed_field(kind.unscaled(old)["spec"], kind.unscaled(new)["spec"]):
            return True
        before, after = (kind.pod_set_templates(each, self.registry) for each in (old, new))
        return any(now.count > was.count for was, now in zip(before, after, strict=True))

    @property
    def _job_kind(self) -> JobAdapter:
        return self.registry.kinds[self.job["kind"]]

    def _check_may_run(self, item: Manifest) -> None:
        kind, job = self._job_kind, self.job
        status = job_status_or_none(kind, job)
        is_stopping = bool(self.run_labels and status and status.active)
        runs_here = not cluster_native.is_delegated(kind, job) and (is_stopping or not kind.is_suspended(job))
        # KubeRay keeps a deleted cluster until a Job has cleared its data out of Redis.
        cleans_up = self.owner["kind"] == RAY_CLUSTERS.kind and item["kind"] == JOBS.kind
        if not (
            runs_here
            or self.kind.is_suspended(item)
            or (cleans_up and cluster_native.is_terminating(self.owner))
        ):
            raise InvalidError(
                _OWNERS, f"it belongs to {self.title}, which waits in its queue or runs elsewhere"
            )

    def _charged(self) -> list[tuple[int, Amounts]]:
        templates = self._job_kind.pod_set_templates(self.job, self.registry)
        if is_pod(self.owner):
            names = _pod_sets_made_by_pod(self.owners[1]) if len(self.owners) > 1 else ()
            templates = [each for each in templates if each.name in names]
        charged = [(each.count, self._requests(each.template)) for each in templates]
        for template, (_, requests) in zip(templates, charged, strict=True):
            for name, amount in template.floor.items():  # The operator's own init container.
                requests[name] = max(requests.get(name, 0), to_amount(name, amount))
        return charged

    def _requests(self, pod: Manifest) -> Amounts:
        size = read_size(convert(pod, PodTemplate).spec, "spec")
        ranges = self.registry.limits(self.job["metadata"]["namespace"])
        return pod_requests(size, ranges, self.registry.overhead(size.runtime_class)) | claim_amounts(
            size.claims
        )


def _excess(asked: Amounts, charged: Amounts) -> str:
    for name, amount in asked.items():
        if amount > (most := charged.get(name, 0)):
            return (
                f"it requests {format_amount(name, amount)} {name}, and may have {format_amount(name, most)}"
            )
    return ""
