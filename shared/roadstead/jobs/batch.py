"""batch/v1 Job."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from roadstead.api.decode import Partial, convert
from roadstead.api.documents import Manifest
from roadstead.api.resources import JOBS
from roadstead.errors import InvalidError
from roadstead.jobs.kind import Progress
from roadstead.jobs.needs import Need, references
from roadstead.jobs.pods import NodePlacement, PodSet, PodTemplate, place_pod, read_pod_set

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]

# The API server adds these for one incarnation of a Job, and refuses them on any other.
CONTROLLER_LABELS = frozenset(
    {"batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name", "controller-uid", "job-name"}
)


class JobSpec(Partial, frozen=True):
    template: PodTemplate
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    active_deadline_seconds: Count | None = None
    ttl_seconds_after_finished: Count | None = None


def _width(parallelism: int, completions: int | None) -> int:
    return parallelism if completions is None else min(parallelism, completions)


class BatchJob:
    resource = JOBS
    framework = "batch/job"

    def clean(self, spec: Manifest) -> Manifest:
        spec = {key: value for key, value in spec.items() if key not in ("suspend", "managedBy")}
        if spec.get("manualSelector") or spec.pop("selector", None) is None:
            return spec
        template = spec.get("template")
        metadata = template.get("metadata") if isinstance(template, dict) else None
        if isinstance(metadata, dict) and isinstance(labels := metadata.get("labels"), dict):
            kept = {key: value for key, value in labels.items() if key not in CONTROLLER_LABELS}
            spec["template"] = spec["template"] | {"metadata": metadata | {"labels": kept}}
        return spec

    def footprint(self, spec: Manifest) -> tuple[tuple[PodSet, ...], str]:
        job = convert(spec, JobSpec, "spec")
        pod = job.template.spec
        if pod.restart_policy not in ("", "Never", "OnFailure"):
            raise InvalidError("spec.template.spec.restartPolicy", "must be Never or OnFailure")
        if job.completion_mode == "Indexed" and job.completions is None and "parallelism" in spec:
            raise InvalidError("spec.completions", "is required when completionMode is Indexed")
        count = _width(job.parallelism, job.completions)
        return (read_pod_set("main", count, pod, "spec.template.spec"),), pod.priority_class_name

    def references(self, spec: Manifest) -> dict[Need, bool]:
        return references(spec["template"]["spec"], "spec.template.spec")

    def place(self, spec: Manifest, placements: Sequence[NodePlacement]) -> Manifest:
        template = spec["template"]
        return spec | {"template": template | {"spec": place_pod(template["spec"], placements[0])}}

    def label_pods(self, spec: Manifest, labels: dict[str, str]) -> Manifest:
        metadata = spec["template"].get("metadata") or {}
        metadata = metadata | {"labels": (metadata.get("labels") or {}) | labels}
        return spec | {"template": spec["template"] | {"metadata": metadata}}

    def suspension(self, suspended: bool) -> Manifest:
        return {"suspend": suspended}

    def progress(self, spec: Manifest, status: Manifest) -> Progress:
        for condition in status.get("conditions") or ():
            if condition["status"] == "True" and condition["type"] in ("Complete", "Failed"):
                message = condition.get("message") or condition.get("reason") or ""
                return Progress("succeeded" if condition["type"] == "Complete" else "failed", message)
        parallelism, completions = spec.get("parallelism"), spec.get("completions")
        count = _width(1 if parallelism is None else parallelism, completions)
        succeeded = status.get("succeeded", 0)
        uncounted = len((status.get("uncountedTerminatedPods") or {}).get("succeeded") or ())
        remaining = max(0, (count if completions is None else completions) - succeeded)
        return Progress(
            active=bool(status.get("active") or status.get("terminating")),
            ready=status.get("ready", 0) + succeeded + uncounted >= count,
            needed={"main": remaining} if remaining < count else {},
        )
