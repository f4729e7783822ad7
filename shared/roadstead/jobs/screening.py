"""Checks for what is submitted. What is stored, or read from a cluster, is not held to them."""

from collections.abc import Mapping

from roadstead.api.meta import check_label_limits
from roadstead.api.objects import read_type
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.resources import CLAIM_TEMPLATES
from roadstead.api.schema import TypeName, check_fields
from roadstead.errors import InvalidError
from roadstead.jobs import config_maps
from roadstead.jobs.kueue_settings import check_pod_templates
from roadstead.jobs.paths import Path, dig, find
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.reserved_names import without_bookkeeping
from roadstead.jobs.services import is_service

_RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")
_TYPED_IN_A_RUNTIME: dict[str, TypeName] = {"spec.template.spec.replicatedJobs.*.template": "JobTemplateSpec"}
_WITH_PODS = ("Job", "JobTemplateSpec", "Pod", "PodTemplateSpec", "Deployment", "StatefulSet")
_POD_SPECS = (("spec",), ("spec", "template", "spec"))


def screened(manifest: Manifest, registry: JobRegistry, *, validate: bool) -> Manifest:
    """Ready to be read. Without `validate`, fields that Kubernetes' schema lacks are let through."""
    version, name = read_type(manifest)
    if (kind := registry.kinds.get(name)) and version == kind.resource.api_version:
        for path, typed in kind.typed_parts(manifest):
            _check_parts(dig(manifest, path), typed, path, validate=validate)
        check_pod_templates(manifest)
        return without_bookkeeping(manifest, kind.ttl)
    if isinstance(labels := dig(manifest, ("metadata", "labels")), dict):
        check_label_limits(labels, "metadata.labels")
    if name in _RUNTIMES:
        _check_parts(manifest, _TYPED_IN_A_RUNTIME, validate=validate)
    if (version, name) == (CLAIM_TEMPLATES.api_version, CLAIM_TEMPLATES.kind):
        _check_parts(manifest, {"": "ResourceClaimTemplate"}, validate=validate)
    if is_service(manifest):
        _check_parts(manifest, {"": "Service"}, validate=validate)
    is_carried = name in (config_maps.KIND, CLAIM_TEMPLATES.kind) or is_service(manifest)
    return without_bookkeeping(manifest) if is_carried else manifest


def _check_parts(manifest: Manifest, typed: Mapping[str, TypeName], at: Path = (), *, validate: bool) -> None:
    # A status is dropped, and the metadata has checks of its own.
    body = {key: value for key, value in manifest.items() if key not in ("metadata", "status")}
    for pattern, name in typed.items():
        for path, part in find(body, tuple(pattern.split(".")) if pattern else (), at):
            if validate:
                check_fields(part, name, path)
            for pod in _POD_SPECS if name in _WITH_PODS else ():
                if dig(part, (*pod, "ephemeralContainers")):
                    problem = "can only be added to a pod that runs; use containers or initContainers"
                    raise InvalidError(field_path([*path, *pod, "ephemeralContainers"]), problem)
