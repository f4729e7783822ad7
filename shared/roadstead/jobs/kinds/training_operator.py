"""The kinds of Kubeflow's Training Operator. PyTorchJob, which can scale, is in pytorch.py."""

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import OperatorVersion, PodSetTemplate, Runtimes
from roadstead.jobs.kinds.kubeflow import KubeflowJob
from roadstead.jobs.paths import dig


class TrainingOperatorJob(KubeflowJob):
    """The base of the adapters of that operator's kinds."""

    operator = "Kubeflow's Training Operator 1.7 or later"
    least_direct_version = OperatorVersion("1.9", "spec.runPolicy.managedBy")
    ttl = ("spec", "runPolicy", "ttlSecondsAfterFinished")
    name_is_hostname = True
    container: str
    """The name of the container that the operator configures."""

    def __init__(self) -> None:
        self.typed = {f"spec.{self.replica_specs}.*.template": "PodTemplateSpec"}

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        pod_sets = self.replica_pod_sets(job)
        self.apply_own_rules(job, pod_sets)
        for pod_set in pod_sets.values():
            containers = dig(pod_set.template, ("spec", "containers"))
            if isinstance(containers, list) and self.container not in [
                dig(each, ("name",)) for each in containers
            ]:
                raise InvalidError(
                    f"{pod_set.field}spec.containers", f"must have one that is named {self.container}"
                )
        return list(pod_sets.values())

    def apply_own_rules(self, job: Manifest, pod_sets: dict[str, PodSetTemplate]) -> None:
        """Refuses what the operator would refuse of this kind, and adds to `pod_sets` what it would add."""


class TfJob(TrainingOperatorJob):
    """A chief or a master, parameter servers, workers and evaluators."""

    resource = BY_KIND["TFJob"]
    framework = "kubeflow.org/tfjob"
    replica_specs = "tfReplicaSpecs"
    replica_types = ("Chief", "Master", "PS", "Worker", "Evaluator")
    ignores_case = True
    container = "tensorflow"

    def apply_own_rules(self, job: Manifest, pod_sets: dict[str, PodSetTemplate]) -> None:
        if pod_sets.keys() >= {"Chief", "Master"}:
            raise InvalidError(f"spec.{self.replica_specs}", "may have a Chief or a Master, but not both")


class JaxJob(TrainingOperatorJob):
    """Only workers."""

    resource = BY_KIND["JAXJob"]
    framework = "kubeflow.org/jaxjob"
    operator = "Kubeflow's Training Operator 1.9 or later"
    replica_specs = "jaxReplicaSpecs"
    replica_types = ("Worker",)
    container = "jax"


class XgBoostJob(TrainingOperatorJob):
    """A master, and perhaps workers."""

    resource = BY_KIND["XGBoostJob"]
    framework = "kubeflow.org/xgboostjob"
    replica_specs = "xgbReplicaSpecs"
    replica_types = ("Master", "Worker")
    container = "xgboost"

    def apply_own_rules(self, job: Manifest, pod_sets: dict[str, PodSetTemplate]) -> None:
        field = f"spec.{self.replica_specs}.Master"
        if "Master" not in pod_sets:
            raise InvalidError(field, "is required")
        # The operator's webhook sees the job before any default is filled in.
        if dig(job, ("spec", self.replica_specs, "Master", "replicas")) != 1:
            raise InvalidError(f"{field}.replicas", "is required, and must be 1")


class PaddleJob(TrainingOperatorJob):
    """Masters and workers. The operator makes no autoscaler for an `elasticPolicy`, so that costs nothing."""

    resource = BY_KIND["PaddleJob"]
    framework = "kubeflow.org/paddlejob"
    replica_specs = "paddleReplicaSpecs"
    replica_types = ("Master", "Worker")
    container = "paddle"
