"""kubeflow.org MPIJob."""

from roadstead.api.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError
from roadstead.jobs.kind import Role, Runtimes
from roadstead.jobs.kubeflow import KubeflowJob
from roadstead.jobs.paths import dig


class MpiJob(KubeflowJob):
    resource = BY_KIND["MPIJob"]
    framework = "kubeflow.org/mpijob"
    operator = "Kubeflow's MPI Operator"
    replica_specs = "mpiReplicaSpecs"

    def roles(self, job: Manifest, runtimes: Runtimes) -> list[Role]:
        field = f"spec.{self.replica_specs}"
        roles = self.replica_roles(job, ("Launcher", "Worker"), any_case=False)
        if "Launcher" not in roles:
            raise InvalidError(f"{field}.Launcher", "is required")
        if roles["Launcher"].count != 1:
            raise InvalidError(f"{field}.Launcher.replicas", "must be 1")
        if "Worker" in roles and not dig(job, ("spec", self.replica_specs, "Worker", "replicas")):
            raise InvalidError(
                f"{field}.Worker.replicas", "is required, and at least 1: the operator takes none as 0"
            )
        return list(roles.values())
