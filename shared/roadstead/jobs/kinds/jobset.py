"""jobset.x-k8s.io JobSet."""

from collections.abc import Iterable, Mapping, Sequence

from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.pod_objects import ReplicatedJob, ReplicatedJobs
from roadstead.api.resources import BY_KIND
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    OperatorVersion,
    PodSetTemplate,
    Runtimes,
    any_active,
    check_hostname,
    result_by_condition,
    template_at,
)
from roadstead.jobs.kinds.batch import check_no_shared_claims, width
from roadstead.jobs.paths import Path, dig, find
from roadstead.jobs.pod_set import TemplateMetadata
from roadstead.jobs.pod_validation import check_metadata
from roadstead.jobs.references import Mention, made


class JobSet(JobAdapter):
    """One pod set for each replicated job."""

    resource = BY_KIND["JobSet"]
    framework = "jobset.x-k8s.io/jobset"
    operator = "JobSet 0.5 or later"
    least_version = OperatorVersion("0.5", "spec.managedBy")
    # Before that, the pods of a suspended JobSet could not be given their placement.
    least_direct_version = OperatorVersion("0.6", "status.terminalState")
    results = ("Completed", "Failed")
    ttl = ("spec", "ttlSecondsAfterFinished")
    typed = {
        "spec.replicatedJobs.*.template": "JobTemplateSpec",
        "spec.volumeClaimPolicies.*.templates.*": "PersistentVolumeClaim",
    }

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        return [
            template_at(job, each.name, each.replicas * _width(each), ("spec", *template_path(index)))
            for index, each in enumerate(_replicated(job))
        ]

    def check(self, job: Manifest) -> None:
        check_no_shared_claims(job, "spec.replicatedJobs.*.template.spec")
        for index in range(len(_replicated(job))):
            given = dig(job, ("spec", "replicatedJobs", index, "template", "metadata")) or {}
            field = f"spec.replicatedJobs[{index}].template.metadata"
            check_metadata(convert(given, TemplateMetadata, field), field)

    def check_name(self, job: Manifest) -> None:
        for index, each in enumerate(_replicated(job)):
            last, spec = (
                f"{job['metadata']['name']}-{each.name}-{max(each.replicas - 1, 0)}",
                each.template.spec,
            )
            check_hostname(last, "a Job of it")
            mode = dig(job, ("spec", "replicatedJobs", index, "template", "spec", "completionMode"))
            if spec.completions and mode != "NonIndexed":
                check_hostname(f"{last}-{spec.completions - 1}-xxxxx", "a pod")

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        for _, name in find(job, ("spec", "volumeClaimPolicies", "*", "templates", "*", "metadata", "name")):
            yield made("PersistentVolumeClaim", f"{name}-{job['metadata'].get('name')}")

    def read_status(self, job: Manifest) -> JobStatus:
        if result := result_by_condition(job, *self.results):
            return result
        statuses = {each["name"]: each for each in dig(job, ("status", "replicatedJobsStatus")) or ()}
        # The status that counts a restart still has the Jobs from before it, with the one that failed.
        is_stale = any(each.get("failed") for each in statuses.values())
        restarts = 0 if is_stale else dig(job, ("status", "restartsCountTowardsMax")) or 0
        may_rerun = may_restart(dig(job, ("spec", "failurePolicy")), restarts)
        ready, pods_still_needed = bool(statuses), {}
        jobs = {each.name: each for each in _replicated(job)}
        for each in jobs.values():
            status = statuses.get(each.name, {})
            succeeded = status.get("succeeded", 0)
            up = status.get("ready", 0) + succeeded
            awaits_its_turn = not (up or status.get("active") or _may_start(each, jobs, statuses))
            ready &= awaits_its_turn or up >= each.replicas
            if succeeded and not may_rerun:
                pods_still_needed[each.name] = max(0, each.replicas - succeeded) * _width(each)
        return JobStatus(
            active=any_active(statuses.values()), ready=ready, pods_still_needed=pods_still_needed
        )


def may_restart(policy: Manifest | None, restarts: int = 0) -> bool:
    """Whether a failurePolicy can still bring back the Jobs that have succeeded."""
    actions = [action for _, action in find(policy, ("rules", "*", "action"))]
    return "RestartJobSetAndIgnoreMaxRestarts" in actions or restarts < (dig(policy, ("maxRestarts",)) or 0)


def _may_start(
    job: ReplicatedJob, jobs: Mapping[str, ReplicatedJob], statuses: Mapping[str, Manifest]
) -> bool:
    """Whether all that it depends on has come far enough for the controller to create it."""
    for dependency in job.depends_on:
        counted = ("succeeded",) if dependency.status == "Complete" else ("succeeded", "ready", "failed")
        reached = sum(statuses.get(dependency.name, {}).get(name, 0) for name in counted)
        if dependency.name in jobs and reached < jobs[dependency.name].replicas:
            return False
    return True


def template_path(index: int) -> Path:
    return "replicatedJobs", index, "template", "spec", "template"


def _replicated(job: Manifest) -> Sequence[ReplicatedJob]:
    return convert(job["spec"], ReplicatedJobs, "spec").replicated_jobs


def _width(each: ReplicatedJob) -> int:
    return width(each.template.spec.parallelism, each.template.spec.completions)
