"""CRDs for a cluster that has no Kueue, made from the types that manifests are read into."""

import copy

from msgspec import inspect

from roadstead.api.kueue import types as kueue
from roadstead.api.objects import type_of
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import CLUSTERS, CONFIGURATION_RESOURCES, WORKLOADS, Resource

KUEUE_RESOURCES = (WORKLOADS, *(each for each in CONFIGURATION_RESOURCES if each.group == kueue.GROUP))
OWN_RESOURCES = tuple(each for each in CONFIGURATION_RESOURCES if each.group == CLUSTERS.group)
DEFINITIONS = Resource("CustomResourceDefinition", "customresourcedefinitions", "apiextensions.k8s.io/v1")
KUEUE_NAMES = [f"{each.plural}.{each.group}" for each in KUEUE_RESOURCES]
PREVIOUS_CONVERSION = "roadstead.dev/previous-conversion"
"""The annotation that keeps a CRD's own conversion while that points at intake."""

_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_OPEN_OBJECT = {"type": "object", **_ANYTHING}
_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_SCALARS = {inspect.StrType: "string", inspect.IntType: "integer", inspect.BoolType: "boolean"}
_BOUNDS = {
    "string": {"min_length": "minLength", "max_length": "maxLength"},
    "integer": {"ge": "minimum", "le": "maximum"},
    "array": {"min_length": "minItems", "max_length": "maxItems"},
}


def _condition(kind: str, field: str = "status") -> str:
    return f".status.conditions[?(@.type=='{kind}')].{field}"


_ACTIVE = {"Active": _condition("Active")}
_COUNTS = {"Pending Workloads": ".status.pendingWorkloads", "Admitted Workloads": ".status.admittedWorkloads"}
_COLUMNS = {
    "AdmissionCheck": {"Controller": ".spec.controllerName", **_ACTIVE},
    "ClusterQueue": {"Cohort": ".spec.cohortName", **_COUNTS, **_ACTIVE},
    "Cohort": {"Parent": ".spec.parentName"},
    "Cordon": {"Drain": ".spec.drain"},
    "JobKind": {"Kind": ".spec.kind"},
    "LocalQueue": {"ClusterQueue": ".spec.clusterQueue", **_COUNTS},
    "MultiKueueCluster": {"Connected": _condition("Active")},
    "Tenant": {"Parent": ".spec.parent", "Converted": ".status.converted", **_ACTIVE},
    "Workload": {
        "Queue": ".spec.queueName",
        "Reserved in": ".status.admission.clusterQueue",
        "Admitted": _condition("Admitted"),
        "Cluster": ".status.clusterName",
        "Finished": _condition("Finished", "reason"),
    },
    "WorkloadPriorityClass": {"Value": ".value"},
}


def definitions() -> list[Manifest]:
    """Conversion is left out: intake points it at itself."""
    return [_definition(resource) for resource in (*KUEUE_RESOURCES, *OWN_RESOURCES)]


def _definition(resource: Resource) -> Manifest:
    schema = _workload() if resource is WORKLOADS else _configuration(resource.kind)
    columns = _COLUMNS.get(resource.kind, {}) | {"Age": ".metadata.creationTimestamp"}
    versions = [_version(resource.api_version.rpartition("/")[2], schema, columns, stored=True)]
    if resource.group == kueue.GROUP:
        columns = {name: path.replace("cohortName", "cohort") for name, path in columns.items()}
        versions.append(_version("v1beta1", _as_v1beta1(resource.kind, schema), columns, stored=False))
    names = {"kind": resource.kind, "plural": resource.plural, "shortNames": list(resource.short_names)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{resource.group}"},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {key: value for key, value in names.items() if value},
            "versions": versions,
        },
    }


def _version(name: str, schema: Manifest, columns: dict[str, str], *, stored: bool) -> Manifest:
    return {
        "name": name,
        "served": True,
        "storage": stored,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": title, "jsonPath": path, "type": "date" if title == "Age" else "string"}
            for title, path in columns.items()
        ],
    }


def _configuration(kind: str) -> Manifest:
    schema = _schema(inspect.type_info(type_of(kind)))
    schema["properties"]["status"] = _OPEN_OBJECT
    spec = schema["properties"].get("spec", {}).get("properties")
    if kind == "MultiKueueConfig":  # Tutorials write `- name: x`.
        spec["clusters"]["items"] = _ANYTHING
    elif kind == "MultiKueueCluster":  # And they leave out clusterSource.
        spec |= spec["clusterSource"]["properties"]
    return schema


def _workload() -> Manifest:
    """It has just what several writers share. Intake checks the rest when it reads a Workload."""
    names = {"type": "array", "maxItems": 20, "items": _TEXT | {"maxLength": 256}}
    rule = {
        "rule": "!has(self.clusterName) || !has(self.nominatedClusterNames) "
        "|| size(self.nominatedClusterNames) == 0",
        "message": "clusters cannot be nominated while clusterName is set",
    }
    spec = _OPEN_OBJECT | {"properties": {"active": {"type": "boolean", "default": True}}}
    status = _OPEN_OBJECT | {
        "properties": {
            "clusterName": _TEXT,
            "nominatedClusterNames": names,
            "conditions": _list_by("type"),
            "admissionChecks": _list_by("name"),
        },
        "x-kubernetes-validations": [rule],
    }
    return {"type": "object", "properties": {"spec": spec, "status": status}}


def _list_by(key: str) -> Manifest:
    """So that a controller's server-side apply leaves the entries of other writers alone."""
    items = _OPEN_OBJECT | {"properties": {key: _TEXT}, "required": [key]}
    return {
        "type": "array",
        "items": items,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": [key],
    }


def _as_v1beta1(kind: str, schema: Manifest) -> Manifest:
    schema = copy.deepcopy(schema)
    spec = schema["properties"].get("spec", {}).get("properties")
    if kind == "ClusterQueue":
        del spec["concurrentAdmissionPolicy"]
        spec |= {"cohort": spec.pop("cohortName"), "admissionChecks": {"type": "array", "items": _TEXT}}
        for field, old in (("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")):
            spec["flavorFungibility"]["properties"][field]["enum"].append(old)
    elif kind == "AdmissionCheck":
        spec["retryDelayMinutes"] = _INTEGER
    elif kind == "MultiKueueCluster":
        del spec["clusterSource"]
    elif kind == "MultiKueueConfig":
        del spec["quotaManagement"]
    return schema


def _schema(info: inspect.Type) -> Manifest:
    if isinstance(info, inspect.UnionType):
        options = [each for each in info.types if not isinstance(each, inspect.NoneType)]
        return _schema(options[0]) if len(options) == 1 else dict(_ANYTHING)
    if isinstance(info, inspect.StructType):
        required = [field.encode_name for field in info.fields if field.required]
        properties = {field.encode_name: _schema(field.type) for field in info.fields}
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})
    if isinstance(info, inspect.LiteralType):
        return _TEXT | {"enum": list(info.values)}
    if isinstance(info, inspect.DictType):
        return dict(_OPEN_OBJECT)
    if isinstance(info, inspect.CollectionType):
        return _bounded({"type": "array", "items": _schema(info.item_type)}, info)
    return _bounded({"type": _SCALARS[type(info)]}, info) if type(info) in _SCALARS else dict(_ANYTHING)


def _bounded(schema: Manifest, info: inspect.Type) -> Manifest:
    bounds = {key: getattr(info, name) for name, key in _BOUNDS.get(schema["type"], {}).items()}
    return schema | {key: value for key, value in bounds.items() if value is not None}
