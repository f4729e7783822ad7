"""The webhooks that an API server is told to call."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec

from roadstead.api import meta
from roadstead.api.catalog import Catalog
from roadstead.api.kueue.configuration import Configuration, Integrations
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, RAY_CLUSTERS, WORKLOADS, Resource
from roadstead.api.selectors import LabelSelector, Requirement
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.kinds.pod import PARENT, Pod
from roadstead.jobs.kinds.ray_serving import RayCluster, RayService
from roadstead.jobs.labels import CLUSTER_LABEL, UID_LABEL
from roadstead.jobs.serving_pods import FRAMEWORKS
from roadstead.jobs.submission import DEFAULT_QUEUE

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
# Their pods belong to a node, so one that has no label is never queued.
_PER_NODE = (Resource("DaemonSet", "daemonsets", "apps/v1"), Resource("Node", "nodes", "v1"))
_SERVING = (
    Resource("ReplicaSet", "replicasets", "apps/v1"),
    Resource("StatefulSet", "statefulsets", "apps/v1"),
    Resource("ReplicationController", "replicationcontrollers", "v1"),
)
_HAS_PARENT = f"'{PARENT}' in object.metadata.?annotations.orValue({{}})"
# Controllers hand the label on to all that they make, and most of that makes no pods.
_MAY_MAKE_PODS = f"size({_CONTROLLERS % 'object'}) == 0 || request.kind.kind in ['CronJob', 'DaemonSet']"
_GETS_THE_LABEL = f"!('{meta.QUEUE_LABEL}' in oldObject.metadata.?labels.orValue({{}}))"
_EVERY_KIND = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "scope": "Namespaced"}
_RESIZES = PODS._replace(plural="pods/resize")


@dataclass(frozen=True)
class WebhookScope:
    """Which namespaces and objects come under the queue."""

    system_namespace: str
    managed: tuple[LabelSelector, ...]
    within: LabelSelector = LabelSelector()  # noqa: RUF009 - it is frozen

    catches_all: bool = False
    default_queue_namespaces: tuple[str, ...] = ()
    """The namespaces that are not managed, and whose unlabelled jobs go to their LocalQueue `default`."""
    integrations: Integrations = Integrations()  # noqa: RUF009 - it is frozen

    def under(self, settings: Configuration) -> "WebhookScope":
        return replace(
            self,
            within=settings.managed_jobs_namespace_selector,
            catches_all=settings.manage_jobs_without_queue_name,
            integrations=settings.integrations,
        )

    def with_default_queues(self, catalog: Catalog) -> "WebhookScope":
        queues = (each.metadata for each in catalog.every("LocalQueue"))
        namespaces = {each.namespace for each in queues if each.name == DEFAULT_QUEUE}
        others = (name for name in namespaces if not self.is_managed(catalog.namespace_labels(name)))
        return replace(self, default_queue_namespaces=tuple(sorted(others)))

    def is_on(self, kind: JobAdapter) -> bool:
        """As in Kueue, pods are on for the sake of a kind whose pods are queued."""
        needing = FRAMEWORKS.values() if kind.cluster_resource == PODS else ()
        named = self.integrations.frameworks
        return not self.is_external(kind) and (
            named is None or not {"", *named}.isdisjoint((kind.framework, *needing))
        )

    def is_external(self, kind: JobAdapter) -> bool:
        return bool(kind.framework) and self.integrations.is_external(
            kind.resource.api_version, kind.resource.kind
        )

    def is_left_to_others(self, kind: JobAdapter) -> bool:
        """Its own controller queues it. Or, as in Kueue, a RayService that is off has its cluster queued."""
        by_its_cluster = isinstance(kind, RayService) and not self.is_on(kind) and self.is_on(RayCluster())
        return by_its_cluster or self.is_external(kind)

    def names(self, kind: JobAdapter) -> bool:
        """Whether the Configuration asks for it. Only then are its unlabelled pods or services caught."""
        return kind.framework in (self.integrations.frameworks or ())

    @property
    def unlabelled(self) -> tuple[LabelSelector, ...]:
        """Where a job without the label is queued too."""
        if self.catches_all:
            return (LabelSelector(),)
        named = Requirement(meta.NAMESPACE_NAME_LABEL, "In", self.default_queue_namespaces)
        return (*self.managed, *[LabelSelector(match_expressions=(named,))] * bool(named.values))

    def selector(self, also: LabelSelector | None = None) -> LabelSelector:
        excluded = Requirement(meta.NAMESPACE_NAME_LABEL, "NotIn", ("kube-system", self.system_namespace))
        requirements = [excluded]
        for each in filter(None, (self.within, also)):
            requirements += (Requirement(key, "In", (value,)) for key, value in each.match_labels.items())
            requirements += each.match_expressions
        return LabelSelector(match_expressions=tuple(requirements))

    def is_managed(self, namespace_labels: dict[str, str]) -> bool:
        managed = (LabelSelector(),) if self.catches_all else self.managed
        return any(self.selector(each).matches(namespace_labels) for each in managed)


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
    kinds: Collection[JobAdapter],
    objects: Iterable[Resource],
) -> list[Manifest]:
    """`objects` are the kinds to validate beside those of jobs."""
    hooks = list(_for_jobs(phase, scope, endpoint, kinds))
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
    known = json.dumps(
        sorted({f"{each.cluster_resource.group}/{each.cluster_resource.kind}" for each in kinds})
    )
    every_kind = [_EVERY_KIND | {"operations": ["CREATE", "UPDATE"]}]
    hooks.append(
        _hook("other-kinds", endpoint, "/other-kinds", every_kind, "Ignore")
        | {
            "namespaceSelector": msgspec.to_builtins(scope.selector()),
            "objectSelector": _having(meta.QUEUE_LABEL),
            "matchConditions": _conditions(
                f"!(request.kind.group + '/' + request.kind.kind in {known})", _MAY_MAKE_PODS, _CHANGED
            ),
        }
    )
    probe = _hook("probe", endpoint, "/probe", _rules([Resource("Event", "events", "v1")], "CREATE"))
    return [*hooks, probe | {"objectSelector": _having(PROBE_LABEL)}]


def _for_jobs(
    phase: Phase, scope: WebhookScope, endpoint: Endpoint, kinds: Collection[JobAdapter]
) -> Iterator[Manifest]:
    def hook(name: str, rules: list[Manifest], also: LabelSelector | None, *conditions: str) -> Manifest:
        return _hook(name, endpoint, f"/{phase}", rules) | {
            "namespaceSelector": msgspec.to_builtins(scope.selector(also)),
            "objectSelector": _having(meta.QUEUE_LABEL, also is None),
            "matchConditions": _conditions(*conditions),
            "sideEffects": "NoneOnDryRun",
        }

    def resources(chosen: Callable[[JobAdapter], bool]) -> list[Resource]:
        return list(dict.fromkeys(each.cluster_resource for each in kinds if chosen(each)))

    is_validating = phase == "validate"
    jobs = resources(lambda each: scope.is_on(each) and not each.queues_pods)
    owners = [each for each in jobs if each != PODS]
    # A RayCluster's pods are counted.
    makers = resources(lambda each: not (each.queues_pods or each.cluster_resource in (PODS, RAY_CLUSTERS)))
    edits = _rules([*jobs, *[_RESIZES] * (is_validating and PODS in jobs)], "UPDATE")
    services = _rules(resources(lambda each: each.queues_pods and scope.is_on(each)), "UPDATE")
    # A kind that is switched off is reviewed too, and refused with the reason.
    yield hook(
        "labelled",
        _rules(resources(lambda each: not scope.is_left_to_others(each)), "CREATE") + edits + services,
        None,
        _CHANGED,
    )
    if off := resources(lambda each: not (scope.is_on(each) or scope.is_left_to_others(each))):
        yield hook("switched-off", _rules(off, "UPDATE"), None, _GETS_THE_LABEL)
    if is_validating:
        yield hook("orphans", _rules(owners, "DELETE"), None, _ORPHANS)
    else:
        yield hook("service-pods", _rules([PODS], "CREATE"), LabelSelector(), _HAS_PARENT)
    named = resources(lambda each: each.queues_pods and scope.names(each))
    for number, where in enumerate(scope.unlabelled):
        yield hook(f"unlabelled-{number}", _rules([*owners, *named], "CREATE"), where)
        if is_validating:
            by_others = _not_by_controller("oldObject", makers)
            yield hook(f"children-{number}", edits, where, _CHANGED, _IS_JOB_OR_ITS_POD, by_others)
            yield hook(f"orphans-{number}", _rules(owners, "DELETE"), where, _ORPHANS)
    # In a namespace that is managed by its label, a bare Pod is caught unless pods are switched off.
    is_named = scope.names(Pod())
    by_others = _not_by_controller("object", [*makers, *_PER_NODE, *(() if is_named else _SERVING)])
    for number, where in enumerate(
        scope.unlabelled if is_named else scope.managed * (scope.integrations.frameworks is None)
    ):
        yield hook(f"pods-{number}", _rules([PODS], "CREATE"), where, by_others)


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
