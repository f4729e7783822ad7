"""The webhooks that an API server is told to call."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from roadstead.api import meta
from roadstead.api.kueue.configuration import Configuration
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, RAY_CLUSTERS, WORKLOADS, Resource
from roadstead.api.selectors import LabelSelector, Requirement
from roadstead.jobs.labels import CLUSTER_LABEL, UID_LABEL

FIELD_MANAGER = "roadstead"
PROBE_LABEL = "roadstead.dev/probe"

Phase = Literal["mutate", "validate"]

# Roadstead's own writes skip the webhook, so running jobs do not depend on it. Both parts are needed:
# anybody can name a field manager, and an administrator has every verb.
_NOT_OURS = (
    f"!(has(request.options.fieldManager) && request.options.fieldManager == '{FIELD_MANAGER}'"
    " && authorizer.group('roadstead.dev').resource('jobs').check('admit').allowed())"
)
_CONTROLLERS = "%s.metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false))"
# So that finalizers can be removed while the webhook is down.
_CHANGED = " || ".join(
    (
        "oldObject == null || object.?spec.orValue({}) != oldObject.?spec.orValue({})",
        *(
            f"object.metadata.?{part}.orValue({empty}) != oldObject.metadata.?{part}.orValue({empty})"
            for part, empty in (("labels", "{}"), ("annotations", "{}"), ("ownerReferences", "[]"))
        ),
    )
)
_IS_JOB_OR_ITS_POD = (
    f"request.kind.kind != 'Pod' || '{CLUSTER_LABEL}' in oldObject.metadata.?labels.orValue({{}})"
)
# With no policy, a Job's pods are orphaned.
_ORPHANS = (
    "has(request.options.propagationPolicy) ? request.options.propagationPolicy == 'Orphan'"
    " : has(request.options.orphanDependents) ? request.options.orphanDependents == true"
    " : 'orphan' in oldObject.metadata.?finalizers.orValue([])"
    f" || request.kind.kind == 'Job' && size({_CONTROLLERS % 'oldObject'}) > 0"
)
# What these make are services, which never end and cannot be queued.
_SERVING = (
    Resource("ReplicaSet", "replicasets", "apps/v1"),
    Resource("StatefulSet", "statefulsets", "apps/v1"),
    Resource("DaemonSet", "daemonsets", "apps/v1"),
    Resource("ReplicationController", "replicationcontrollers", "v1"),
    Resource("Node", "nodes", "v1"),
)
_RESIZES = PODS._replace(plural="pods/resize")


@dataclass(frozen=True)
class WebhookScope:
    """Which namespaces and objects come under the queue."""

    system_namespace: str
    managed: tuple[LabelSelector, ...]
    within: LabelSelector = LabelSelector()  # noqa: RUF009 - it is frozen

    def under(self, settings: Configuration) -> "WebhookScope":
        managed = (LabelSelector(),) if settings.manage_jobs_without_queue_name else self.managed
        return WebhookScope(self.system_namespace, managed, settings.managed_jobs_namespace_selector)

    def selector(self, also: LabelSelector | None = None) -> LabelSelector:
        excluded = Requirement(meta.NAMESPACE_NAME_LABEL, "NotIn", ("kube-system", self.system_namespace))
        requirements = [excluded]
        for each in filter(None, (self.within, also)):
            requirements += (Requirement(key, "In", (value,)) for key, value in each.match_labels.items())
            requirements += each.match_expressions
        return LabelSelector(match_expressions=tuple(requirements))

    def is_managed(self, namespace_labels: dict[str, str]) -> bool:
        return any(self.selector(each).matches(namespace_labels) for each in self.managed)


@dataclass(frozen=True)
class WebhookSettings:
    """Where the webhook listens, how an API server reaches it, and what it covers."""

    name: str
    """Of its Secret and of both its webhook configurations."""
    scope: WebhookScope
    host: str
    port: int
    url: str = ""
    service: str = ""
    cert_dir: Path | None = None


@dataclass(frozen=True)
class Endpoint:
    """How an API server reaches the webhook: by a URL, or by a Service of the system namespace."""

    url: str = ""
    service: str = ""
    namespace: str = ""
    ca_bundle: str = ""
    """In base64."""

    def client_config(self, path: str) -> Manifest:
        service = {"namespace": self.namespace, "name": self.service, "path": path, "port": 443}
        where: Manifest = {"service": service} if self.service else {"url": self.url.rstrip("/") + path}
        return where | ({"caBundle": self.ca_bundle} if self.ca_bundle else {})


def webhooks(
    phase: Phase,
    scope: WebhookScope,
    endpoint: Endpoint,
    jobs: Mapping[Resource, bool],
    objects: Iterable[Resource],
) -> list[Manifest]:
    """`jobs` says of each kind whether it is switched on. `objects` are the other kinds to validate."""
    hooks = list(_for_jobs(phase, scope, endpoint, jobs))
    if phase == "mutate":
        return [hook | {"reinvocationPolicy": "IfNeeded"} for hook in hooks]
    # These can be edited while intake is down. It judges them when it is back.
    objects = list(objects)
    if settings := [each for each in objects if each != WORKLOADS]:
        hooks.append(
            _hook("configuration", endpoint, "/objects", _rules(settings, "CREATE", "UPDATE"), "Ignore")
        )
    if WORKLOADS in objects:
        rules = _rules([WORKLOADS, WORKLOADS._replace(plural="workloads/status")], "UPDATE")
        hook = _hook("workloads", endpoint, "/workloads", rules, "Ignore")
        hooks.append(hook | {"objectSelector": _having(UID_LABEL), "matchConditions": _conditions()})
    probe = _hook("probe", endpoint, "/probe", _rules([Resource("Event", "events", "v1")], "CREATE"))
    return [*hooks, probe | {"objectSelector": _having(PROBE_LABEL)}]


def _for_jobs(
    phase: Phase, scope: WebhookScope, endpoint: Endpoint, kinds: Mapping[Resource, bool]
) -> Iterator[Manifest]:
    def hook(name: str, rules: list[Manifest], also: LabelSelector | None, *conditions: str) -> Manifest:
        return _hook(name, endpoint, f"/{phase}", rules) | {
            "namespaceSelector": msgspec.to_builtins(scope.selector(also)),
            "objectSelector": _having(meta.QUEUE_LABEL, also is None),
            "matchConditions": _conditions(*conditions),
            "sideEffects": "NoneOnDryRun",
        }

    jobs, is_validating = [each for each, is_on in kinds.items() if is_on], phase == "validate"
    owners = [each for each in jobs if each != PODS]
    makers = [each for each in kinds if each not in (PODS, RAY_CLUSTERS)]  # A RayCluster's pods are counted.
    edits = _rules([*jobs, *[_RESIZES] * (is_validating and PODS in jobs)], "UPDATE")
    yield hook("labelled", _rules(jobs, "CREATE") + edits, None, _CHANGED)
    if is_validating:
        yield hook("orphans", _rules(owners, "DELETE"), None, _ORPHANS)
    for number, managed in enumerate(scope.managed):
        yield hook(f"unlabelled-{number}", _rules(owners, "CREATE"), managed)
        if PODS in jobs:
            by_others = _not_by_controller("object", [*makers, *_SERVING])
            yield hook(f"pods-{number}", _rules([PODS], "CREATE"), managed, by_others)
        if is_validating:
            by_others = _not_by_controller("oldObject", makers)
            yield hook(f"children-{number}", edits, managed, _CHANGED, _IS_JOB_OR_ITS_POD, by_others)
            yield hook(f"orphans-{number}", _rules(owners, "DELETE"), managed, _ORPHANS)


def _not_by_controller(subject: str, owners: list[Resource]) -> str:
    """The API server sees to the usual children itself, so that they do not depend on the webhook."""
    known = json.dumps({f"{each.api_version}/{each.kind}": [each.group, each.plural] for each in owners})
    key = "o.apiVersion + '/' + o.kind"
    is_selected = f"{subject}.metadata.?labels[?'batch.kubernetes.io/controller-uid'].orValue('') == o.uid"
    return (
        f"!{_CONTROLLERS % subject}.exists(o, {key} in {known} && (o.kind != 'Job' || {is_selected})"
        f" && authorizer.group({known}[{key}][0]).resource({known}[{key}][1]).subresource('status')"
        ".namespace(o.kind == 'Node' ? '' : request.namespace).name(o.name).check('update').allowed())"
    )


def _conditions(*expressions: str) -> list[Manifest]:
    return [
        {"name": f"condition-{number}", "expression": each}
        for number, each in enumerate((_NOT_OURS, *expressions))
    ]


def _having(label: str, present: bool = True) -> Manifest:
    return {"matchExpressions": [{"key": label, "operator": "Exists" if present else "DoesNotExist"}]}


def _rules(resources: Iterable[Resource], *operations: str) -> list[Manifest]:
    return [
        {
            "apiGroups": [each.group],
            "apiVersions": [each.api_version.rpartition("/")[2]],
            "resources": [each.plural],
            "operations": list(operations),
        }
        for each in resources
    ]


def _hook(name: str, endpoint: Endpoint, path: str, rules: list[Manifest], policy: str = "Fail") -> Manifest:
    return {
        "name": f"{name}.roadstead.dev",
        "clientConfig": endpoint.client_config(path),
        "rules": rules,
        "failurePolicy": policy,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
