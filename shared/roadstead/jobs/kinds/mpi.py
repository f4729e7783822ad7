"""kubeflow.org MPIJob."""

import re
from collections.abc import Iterable

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import JobStatus, OperatorVersion, PodSetTemplate, Runtimes
from roadstead.jobs.kinds.kubeflow import KubeflowJob
from roadstead.jobs.paths import dig
from roadstead.jobs.references import Mention, made

_HOSTNAME = re.compile(r"[a-z][-a-z0-9]{0,62}")


class MpiJob(KubeflowJob):
    """A launcher, and perhaps workers."""

    resource = BY_KIND["MPIJob"]
    framework = "kubeflow.org/mpijob"
    operator = "Kubeflow's MPI Operator 0.4 or later"
    # Before that, a launcher that was made while the job was suspended did not get its placement.
    # Only the newer Kubernetes types in its CRD tell that version from the one before.
    least_direct_version = OperatorVersion(
        "0.8",
        "spec.mpiReplicaSpecs.*.template.spec.volumes.*.projected.sources.*.podCertificate.userAnnotations",
    )
    replica_specs = "mpiReplicaSpecs"
    replica_types = ("Launcher", "Worker")
    typed = {"spec.mpiReplicaSpecs.*.template": "PodTemplateSpec"}

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        field = f"spec.{self.replica_specs}"
        pod_sets = self.replica_pod_sets(job)
        if "Launcher" not in pod_sets:
            raise InvalidError(f"{field}.Launcher", "is required")
        if pod_sets["Launcher"].count != 1:
            raise InvalidError(f"{field}.Launcher.replicas", "must be 1")
        if "Worker" in pod_sets and not dig(job, ("spec", self.replica_specs, "Worker", "replicas")):
            raise InvalidError(
                f"{field}.Worker.replicas", "is required, and at least 1: the operator takes none as 0"
            )
        # The operator has no webhook, and never touches a job that it finds invalid.
        for name in pod_sets:
            policy = dig(job, ("spec", self.replica_specs, name, "restartPolicy"))
            if policy and policy not in ("Never", "OnFailure"):
                raise InvalidError(f"{field}.{name}.restartPolicy", "must be Never or OnFailure")
        last = pod_sets["Worker"].count - 1 if "Worker" in pod_sets else 0
        if (name := job["metadata"].get("name")) and not _HOSTNAME.fullmatch(host := f"{name}-worker-{last}"):
            problem = "must start with a letter, have no dots, and be at most 63 characters"
            raise InvalidError("metadata.name", f"the hostname {quoted(host)} {problem}")
        return list(pod_sets.values())

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        name = job["metadata"].get("name")
        return made("ConfigMap", f"{name}-config"), made("Secret", f"{name}-ssh")

    def read_status(self, job: Manifest) -> JobStatus:
        """An evicted worker fails the job, but the operator goes on until the launcher has ended too."""
        status = super().read_status(job)
        if status.result == "failed" and not dig(job, ("status", "completionTime")):
            return JobStatus("failed", status.message, active=True)
        return status
