"""batch/v1 Job."""

import re
from collections.abc import Mapping
from typing import Literal

from roadstead.api.annotations import read_switch
from roadstead.api.meta import check_labels
from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.pod_objects import Count
from roadstead.api.resources import JOBS
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    PodSetTemplate,
    Runtimes,
    check_hostname,
    result_by_condition,
    template_at,
)
from roadstead.jobs.kinds.batch_status import next_status
from roadstead.jobs.labels import labels_of
from roadstead.jobs.paths import dig, find, put, without
from roadstead.jobs.pod_set import PodPatch, PodTemplate, patch_template
from roadstead.jobs.pod_validation import NO_SHARED_CLAIMS
from roadstead.jobs.remote_run import RemoteRun

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
COMPLETIONS_FOLLOW = "kueue.x-k8s.io/job-completions-equal-parallelism"
_TEMPLATE = ("spec", "template")
# The API server adds these for one incarnation of a Job, and refuses them on any other.
CONTROLLER_LABELS = frozenset(
    {"batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name", "controller-uid", "job-name"}
)


class JobSpec(Partial, frozen=True):
    """The fields of a Job's spec that Roadstead reads."""

    template: PodTemplate
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    active_deadline_seconds: Count | None = None
    ttl_seconds_after_finished: Count | None = None


def width(parallelism: int, completions: int | None) -> int:
    return parallelism if completions is None else min(parallelism, completions)


def check_no_shared_claims(job: Manifest, spec: str) -> None:
    """`spec` is the pattern of the job's JobSpecs."""
    for path, claims in find(job, (*spec.split("."), "scheduling", "resourceClaims")):
        if claims:
            raise InvalidError(field_path(list(path)), NO_SHARED_CLAIMS)


class BatchJob(JobAdapter):
    """Kubernetes' own Job: one pod set, which may be admitted with fewer pods than it asks for."""

    resource = JOBS
    framework = "batch/job"
    ttl = ("spec", "ttlSecondsAfterFinished")
    typed = {"": "Job"}
    pod_index_label = "batch.kubernetes.io/job-completion-index"
    size_depends_on_name = False
    start_time_freezes_pods = True

    def defaulted(self, job: Manifest) -> Manifest:
        """An API server gives a Job with no labels those of its pods."""
        labels = dig(job, (*_TEMPLATE, "metadata", "labels"))
        if labels and isinstance(job.get("metadata"), dict) and not job["metadata"].get("labels"):
            check_labels(convert(labels, dict, field := "spec.template.metadata.labels"), field)
            job = put(job, ("metadata", "labels"), labels)
        return job

    def check_name(self, job: Manifest) -> None:
        completions = job["spec"].get("completions")
        if (
            job["spec"].get("completionMode") == "Indexed"
            and isinstance(completions, int)
            and completions > 0
        ):
            check_hostname(f"{job['metadata']['name']}-{completions - 1}", "a pod", starts_with_letter=False)

    def clean(self, job: Manifest) -> Manifest:
        job = super().clean(job)
        if job["spec"].get("manualSelector") or job["spec"].get("selector") is None:
            return job
        for label in CONTROLLER_LABELS:
            job = without(job, (*_TEMPLATE, "metadata", "labels", label))
        return without(job, ("spec", "selector"))

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        spec = convert(job["spec"], JobSpec, "spec")
        if spec.template.spec.restart_policy not in ("", "Never", "OnFailure"):
            raise InvalidError("spec.template.spec.restartPolicy", "must be Never or OnFailure")
        if spec.completion_mode == "Indexed" and spec.completions is None and "parallelism" in job["spec"]:
            raise InvalidError("spec.completions", "is required when completionMode is Indexed")
        pod_set = template_at(job, "main", width(spec.parallelism, spec.completions), _TEMPLATE)
        pod_set.min_count = _min_count(job["metadata"].get("annotations", {}), pod_set.count)
        if _completions_follow(job) and (spec.completion_mode, spec.completions) != (
            "Indexed",
            spec.parallelism,
        ):
            raise InvalidError(
                f"metadata.annotations[{COMPLETIONS_FOLLOW}]",
                "needs an Indexed job whose completions equal its parallelism",
            )
        return [pod_set]

    def check(self, job: Manifest) -> None:
        check_no_shared_claims(job, "spec")

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        patch = patches["main"]
        placed: Manifest = put(job, _TEMPLATE, patch_template(dig(job, _TEMPLATE), patch))
        if patch.count < _width_of(job["spec"]):
            placed["spec"]["parallelism"] = patch.count
            if _completions_follow(job):
                placed["spec"]["completions"] = patch.count
        return placed

    def may_own(self, job: Manifest, child: Manifest) -> bool:
        """The Job controller releases a pod that its selector does not match."""
        selected = dig(job, ("spec", "selector", "matchLabels")) or {}
        is_pod = (child["apiVersion"], child["kind"]) == ("v1", "Pod")
        return is_pod and selected.items() <= labels_of(child).items()

    def read_status(self, job: Manifest) -> JobStatus:
        if result := result_by_condition(job, *self.results):
            return result
        status, completions = job.get("status", {}), job["spec"].get("completions")
        count = _width_of(job["spec"])
        succeeded = status.get("succeeded", 0)
        uncounted = len((status.get("uncountedTerminatedPods") or {}).get("succeeded") or ())
        failed = _count_indexes(text) if (text := status.get("failedIndexes")) else 0  # None is tried again.
        remaining = max(0, (count if completions is None else completions) - succeeded - failed)
        ready = status.get("ready", 0)
        # Then pods that are missing will not be replaced.
        winding_down = (completions is None and succeeded) or status.get("failedIndexes")
        return JobStatus(
            active=bool(status.get("active") or status.get("terminating")),
            ready=ready + succeeded + uncounted >= count
            or bool(winding_down and ready >= status.get("active", 0)),
            pods_still_needed={"main": remaining} if remaining < count else {},
        )

    def hub_status(self, job: Manifest, run: RemoteRun) -> Manifest | None:
        return next_status(job.get("status", {}), run)


def _count_indexes(text: str) -> int:
    """Of a list such as `1,3-5`."""
    ranges = re.findall(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", text)
    return sum(int(last or first) - int(first) + 1 for first, last in ranges)


def _width_of(spec: Manifest) -> int:
    parallelism = spec.get("parallelism")
    return width(1 if parallelism is None else parallelism, spec.get("completions"))


def _completions_follow(job: Manifest) -> bool:
    text = job["metadata"].get("annotations", {}).get(COMPLETIONS_FOLLOW, "false")
    return read_switch(text, f"metadata.annotations[{COMPLETIONS_FOLLOW}]")


def _min_count(annotations: dict[str, str], count: int) -> int:
    if (text := annotations.get(MIN_PARALLELISM)) is None:
        return 0
    if not (text.isascii() and text.isdigit() and len(text) < 11 and 0 < int(text) < count):
        raise InvalidError(
            f"metadata.annotations[{MIN_PARALLELISM}]",
            f"{quoted(text)} must be a whole number above 0 and below the job's {count} pods",
        )
    return int(text)
