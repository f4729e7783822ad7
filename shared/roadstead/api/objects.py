"""Reads one configuration object of any kind and version."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from roadstead.api import (
    access,
    claim_templates,
    cordon,
    job_kinds,
    kubernetes,
    notifications,
    ocm,
    pod_objects,
)
from roadstead.api.annotations import check_annotations
from roadstead.api.kueue import configuration, validation
from roadstead.api.kueue import types as kueue
from roadstead.api.kueue.v1beta1 import V1BETA1_FIELDS, upgrade
from roadstead.api.meta import Metadata, check_dns_label, check_name, read_metadata
from roadstead.api.parsing.decode import convert, without_nulls
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, JOB_RESOURCES
from roadstead.api.tenants import types
from roadstead.errors import InvalidError, quoted

CONFIGURATION_NAME = "default"
DEFAULT_FLAVOR: Manifest = {
    "apiVersion": kueue.API_VERSION,
    "kind": "ResourceFlavor",
    "metadata": {"name": "default-flavor"},
}

_KINDS: dict[str, tuple[type, Callable[[Any], list[str]] | None]] = {
    "AdmissionCheck": (kueue.AdmissionCheck, validation.check_admission_check),
    "ClusterQueue": (kueue.ClusterQueue, validation.check_cluster_queue),
    "Cohort": (kueue.Cohort, validation.check_cohort),
    "Configuration": (configuration.Configuration, configuration.check_configuration),
    "LocalQueue": (kueue.LocalQueue, validation.check_local_queue),
    "MultiKueueCluster": (kueue.MultiKueueCluster, validation.check_multikueue_cluster),
    "MultiKueueConfig": (kueue.MultiKueueConfig, validation.check_multikueue_config),
    "Namespace": (kubernetes.Namespace, None),
    "PriorityClass": (kubernetes.PriorityClass, None),
    "ProvisioningRequestConfig": (
        kueue.ProvisioningRequestConfig,
        validation.check_provisioning_request_config,
    ),
    "ResourceFlavor": (kueue.ResourceFlavor, validation.check_resource_flavor),
    "WorkloadPriorityClass": (kueue.WorkloadPriorityClass, None),
    "Topology": (kueue.Topology, validation.check_topology),
    "LimitRange": (pod_objects.LimitRange, pod_objects.check_limit_range),
    "RuntimeClass": (pod_objects.RuntimeClass, pod_objects.check_runtime_class),
    "ResourceClaimTemplate": (claim_templates.ResourceClaimTemplate, claim_templates.check_template),
    "ClusterTrainingRuntime": (pod_objects.TrainingRuntime, None),
    "TrainingRuntime": (pod_objects.TrainingRuntime, None),
    "JobKind": (job_kinds.JobKind, job_kinds.check_job_kind),
    "Access": (access.Access, access.check_access),
    "NotificationTarget": (notifications.NotificationTarget, notifications.check_target),
    "Tenant": (types.Tenant, types.check_tenant),
    "TenantConversion": (types.TenantConversion, types.check_conversion),
    "Cordon": (cordon.Cordon, None),
    "AddOnPlacementScore": (ocm.AddOnPlacementScore, ocm.check_score),
    "ManagedCluster": (ocm.ManagedCluster, ocm.check_managed_cluster),
    "ManagedClusterSet": (ocm.ManagedClusterSet, ocm.check_cluster_set),
    "ManagedClusterSetBinding": (ocm.ManagedClusterSetBinding, None),
    "Placement": (ocm.Placement, ocm.check_placement),
    "PlacementDecision": (ocm.PlacementDecision, ocm.check_decision),
}


@dataclass(frozen=True, slots=True)
class ConfigObject:
    """A valid object that is not a job, such as a queue. `body` is its typed form, such as `Cohort`."""

    kind: str
    metadata: Metadata
    body: Any
    manifest: Manifest
    """In the newest version, without what a server added."""
    notes: list[str]

    @property
    def key(self) -> str:
        """Unique within its kind."""
        namespace, name = self.metadata.namespace, self.metadata.name
        return f"{namespace}/{name}" if namespace else name


def type_of(kind: str) -> type:
    return _KINDS[kind][0]


def read_type(manifest: Manifest) -> tuple[str, str]:
    """The apiVersion and kind, which every manifest must have."""
    for field in ("kind", "apiVersion"):
        if not isinstance(manifest.get(field), str):
            raise InvalidError(field, "is required, as text")
    return manifest["apiVersion"], manifest["kind"]


def read_object(manifest: Manifest, namespace: str = "") -> ConfigObject:
    version, kind = read_type(manifest)
    if kind == "Secret":
        raise InvalidError(
            "kind", "a Secret never crosses the bus; create it on each worker that may run the job"
        )
    if kind == "ResourceClaim":
        problem = (
            "a ResourceClaim is shared by pods, so no one job can be charged; use a ResourceClaimTemplate"
        )
        raise InvalidError("kind", problem)
    if kind == "Workload":
        problem = (
            "a Workload is not supported here, since no controller would run or finish it; "
            "submit its job, or create it on a hub"
        )
        raise InvalidError("kind", problem)
    if kind not in _KINDS:
        known = ", ".join([*(each.kind for each in JOB_RESOURCES), *_KINDS])
        raise InvalidError(
            "kind",
            f"{quoted(kind)} is not supported here; the kinds are {known}. A JobKind adds a kind of job",
        )
    resource = BY_KIND[kind]
    versions = sorted({resource.api_version, resource.api_version.replace("v1beta2", "v1beta1")})
    if version not in versions:
        raise InvalidError("apiVersion", f"{quoted(version)} is not supported; use {' or '.join(versions)}")
    metadata = _check_metadata(kind, read_metadata(manifest, namespace if resource.namespaced else None))
    left_out = ("apiVersion", "kind", "metadata", *(() if kind in ocm.KINDS_WITH_STATUS else ("status",)))
    fields = without_nulls({key: value for key, value in manifest.items() if key not in left_out})
    v1beta1 = version != resource.api_version
    upgrade(kind, fields, v1beta1=v1beta1)
    notes = _drop_process_settings(fields) if kind == "Configuration" else []
    struct, check = _KINDS[kind]
    try:
        body: Any = convert(fields, struct)
        notes += check(body) if check else []
    except InvalidError as error:
        field = V1BETA1_FIELDS.get(error.field, error.field) if v1beta1 else error.field
        raise InvalidError(field, error.problem) from None
    head = {"apiVersion": resource.api_version, "kind": kind, "metadata": msgspec.to_builtins(metadata)}
    return ConfigObject(kind, metadata, body, head | fields, notes)


def _check_metadata(kind: str, metadata: Metadata) -> Metadata:
    check_annotations(kind, metadata.annotations)
    if kind == "Configuration":  # There is one, and Kueue's has no name.
        return msgspec.structs.replace(metadata, name=CONFIGURATION_NAME, generate_name="")
    if not metadata.name:
        raise InvalidError("metadata.name", "is required")
    (check_dns_label if kind in ("Namespace", "Tenant") else check_name)(metadata.name, "metadata.name")
    if kind == "TenantConversion" and metadata.name != types.CONVERSION_NAME:
        raise InvalidError("metadata.name", f"must be {types.CONVERSION_NAME}, since there is only one")
    if kind == "PlacementDecision" and not metadata.labels.get(ocm.PLACEMENT_LABEL):
        raise InvalidError(f"metadata.labels[{ocm.PLACEMENT_LABEL}]", "is required, to name its Placement")
    return metadata


def _drop_process_settings(fields: Manifest) -> list[str]:
    metrics = fields.get("metrics")
    dropped = [field for field in configuration.PROCESS_FIELDS if fields.pop(field, None) is not None]
    if isinstance(metrics, dict) and (kept := metrics.get("localQueueMetrics")) is not None:
        fields["metrics"] = {"localQueueMetrics": kept}
        position = dropped.index("metrics")
        dropped[position : position + 1] = [f"metrics.{key}" for key in metrics if key != "localQueueMetrics"]
    if not dropped:
        return []
    return [f"these only configure Kueue's own process and were left out: {', '.join(dropped)}"]
