"""ray.io RayJob."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, RAY_CLUSTERS, Resource
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    OperatorVersion,
    PodSetTemplate,
    Runtimes,
    State,
    template_at,
)
from roadstead.jobs.kinds.ray_spec import (
    added_to_cluster,
    cluster_mentions,
    cluster_pod_sets,
    typed_in_cluster,
)
from roadstead.jobs.paths import dig, put, without
from roadstead.jobs.pod_security import Field, PodFields
from roadstead.jobs.pod_set import PodPatch
from roadstead.jobs.privileges import Privileges, read_privileges, read_template
from roadstead.jobs.references import Mention

_CLUSTER = ("spec", "rayClusterSpec")
_HEAD = (*_CLUSTER, "headGroupSpec", "template")
_SUBMITTER = ("spec", "submitterPodTemplate")
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_JOB_ID, _STOPPING_JOB_ID = ("spec", "jobId"), "roadstead-stopping"

_SUBMITTER_RESOURCES = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}


class _RayJobSpec(Partial, frozen=True):
    ray_cluster_spec: dict[str, Any]
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = "K8sJobMode"


class RayJob(JobAdapter):
    """A Ray cluster's head and worker groups, and the pod that submits the job to it."""

    resource = BY_KIND["RayJob"]
    framework = "ray.io/rayjob"
    outlives_workers = True
    max_name_length = 47
    name_is_hostname = True
    operator = "KubeRay 1.1 or later"
    least_version = OperatorVersion("1.1", "spec.submissionMode")
    least_direct_version = OperatorVersion("1.3", "spec.managedBy")
    typed = {"spec.submitterPodTemplate": "PodTemplateSpec", **typed_in_cluster(_CLUSTER)}

    def clean(self, job: Manifest) -> Manifest:
        return super().clean(_without_stopping_id(job))

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        if job["spec"].get("clusterSelector"):
            raise InvalidError("spec.clusterSelector", "a job on an existing Ray cluster cannot be queued")
        if job["spec"].get("shutdownAfterJobFinishes") is not True:
            problem = "must be true: otherwise the job cannot be suspended, and its cluster outlives it"
            raise InvalidError("spec.shutdownAfterJobFinishes", problem)
        spec = convert(job["spec"], _RayJobSpec, "spec")
        sidecar = _SUBMITTER_RESOURCES if spec.submission_mode == "SidecarMode" else None
        pod_sets = cluster_pod_sets(job, _CLUSTER, sidecar)
        if spec.submission_mode == "K8sJobMode":
            pod_sets.append(template_at(_with_submitter(job), "submitter", 1, _SUBMITTER))
        return pod_sets

    def notes(self, job: Manifest) -> list[str]:
        if job["spec"].get("ttlSecondsAfterFinished") or job["spec"].get("deletionStrategy"):
            return ["its Ray cluster is taken down as soon as it finishes, since it then has no quota"]
        return []

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        return cluster_mentions(job, _CLUSTER)

    def privileges(self, job: Manifest) -> Privileges:
        return read_privileges(job, added_pods=_added_pods(Field("", job).get("spec")))

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        job = _without_stopping_id(job)
        has_submitter = (job["spec"].get("submissionMode") or "K8sJobMode") == "K8sJobMode"
        return super().place(_with_submitter(job) if has_submitter else job, patches, runtimes)

    def abandoned_jobs(self, job: Manifest) -> list[str]:
        """After a deadline, the submitter waits for ever for a cluster that has gone."""
        return [job["metadata"]["name"]]

    def abandoned_objects(self, job: Manifest) -> list[tuple[Resource, str]]:
        """The operator keeps the cluster for a TTL or for ever, and never makes it again."""
        name = dig(job, ("status", "rayClusterName"))
        return [(RAY_CLUSTERS, name)] if isinstance(name, str) and _NAME.fullmatch(name) else []

    def stopping(self, patch: Manifest, job: Manifest) -> Manifest:
        """While an interactive job waits for its id, the operator does not look at `suspend`."""
        if dig(job, ("status", "jobDeploymentStatus")) == "Waiting" and not dig(job, _JOB_ID):
            patch = put(patch, _JOB_ID, _STOPPING_JOB_ID)
        return super().stopping(patch, job)

    def read_status(self, job: Manifest) -> JobStatus:
        status = job.get("status", {})
        state, message = status.get("jobDeploymentStatus", ""), status.get("message", "")
        if state in ("Complete", "Failed", "ValidationFailed"):
            succeeded = state == "Complete" and status.get("jobStatus") == "SUCCEEDED"
            return JobStatus(
                "succeeded" if succeeded else "failed", message or status.get("jobStatus", state)
            )
        # An interactive job waits only once its cluster is ready, and then its copy of that status is stale.
        ready = state == "Waiting" or dig(status, ("rayClusterStatus", "state")) == "ready"
        return JobStatus(active=state not in ("", "Suspended"), ready=ready)

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        if state == "waiting":
            return {"jobDeploymentStatus": "Suspended"}
        deployment = "Complete" if state == "succeeded" else "Failed"
        return {
            "jobDeploymentStatus": deployment,
            "jobStatus": state.upper(),
            "message": message,
            "endTime": at,
        }


def _without_stopping_id(job: Manifest) -> Manifest:
    return without(job, _JOB_ID) if dig(job, _JOB_ID) == _STOPPING_JOB_ID else job


def _added_pods(spec: Field) -> Iterator[PodFields]:
    """The autoscaler's container, and the submitter that the operator makes if the job describes none."""
    yield from added_to_cluster(spec.get("rayClusterSpec"))
    submitter = spec.get("submitterPodTemplate")
    if submitter.value is None and (spec.get("submissionMode").value or "K8sJobMode") == "K8sJobMode":
        yield read_template(Field(submitter.path, {"spec": {"containers": [{}]}}))


def _with_submitter(job: Manifest) -> Manifest:
    """The operator's default is written out, so that it has a place for selectors and labels."""
    if dig(job, _SUBMITTER) is not None:
        return job
    image = dig(job, (*_HEAD, "spec", "containers", 0, "image"))
    container = {"name": "ray-job-submitter", "image": image, "resources": _SUBMITTER_RESOURCES}
    written: Manifest = put(job, _SUBMITTER, {"spec": {"containers": [container], "restartPolicy": "Never"}})
    return written
