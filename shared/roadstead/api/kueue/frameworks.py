"""The names by which Kueue's Configuration lists kinds of job."""

import re

from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError, quoted

FRAMEWORKS = (
    "batch/job",
    "deployment",
    "jobset.x-k8s.io/jobset",
    "kubeflow.org/jaxjob",
    "kubeflow.org/mpijob",
    "kubeflow.org/paddlejob",
    "kubeflow.org/pytorchjob",
    "kubeflow.org/tfjob",
    "kubeflow.org/xgboostjob",
    "leaderworkerset.x-k8s.io/leaderworkerset",
    "pod",
    "ray.io/raycluster",
    "ray.io/rayjob",
    "ray.io/rayservice",
    "sparkoperator.k8s.io/sparkapplication",
    "statefulset",
    "trainer.kubeflow.org/trainjob",
    "workload.codeflare.dev/appwrapper",
)
_EXTERNAL = re.compile(r"([A-Za-z][A-Za-z0-9]*)\.([a-z0-9]+)\.([a-z0-9][-a-z0-9.]*)")


def check_framework(name: str, field: str) -> None:
    if name not in FRAMEWORKS:
        problem = f"is not supported; the names are {', '.join(FRAMEWORKS)}. A JobKind needs none"
        raise InvalidError(field, f"{quoted(name)} {problem}")


def read_external(name: str, field: str = "") -> tuple[str, str]:
    """The apiVersion and the kind."""
    if (found := _EXTERNAL.fullmatch(name)) is None:
        raise InvalidError(field, f"{quoted(name)} is not a kind; write it like MyJob.v1.example.com")
    return f"{found[3]}/{found[2]}", found[1]


def without_unknown_frameworks(configuration: Manifest) -> Manifest:
    """For a stored Configuration. An earlier release took any name, and did nothing with these."""
    integrations = configuration.get("integrations") or {}
    if not (names := integrations.get("frameworks")):
        return configuration
    known = [name for name in names if name in FRAMEWORKS]
    return configuration | {"integrations": integrations | {"frameworks": known}}
