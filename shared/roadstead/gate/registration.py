"""The webhooks that an API server is told to call."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from roadstead.api import meta
from roadstead.api.documents import Manifest
from roadstead.api.resources import PODS, Resource
from roadstead.api.selectors import LabelSelector, Requirement
from roadstead.api.settings import Configuration

FIELD_MANAGER = "roadstead"
PROBE_LABEL = "roadstead.dev/probe"

Phase = Literal["mutate", "validate"]

# Roadstead's own writes skip the webhook, so running jobs do not depend on it. Both parts are needed:
# anybody can name a field manager, and an administrator has every verb.
_NOT_OURS = (
    f"!(has(request.options.fieldManager) && request.options.fieldManager == '{FIELD_MANAGER}'"
    " && authorizer.group('roadstead.dev').resource('jobs').check('admit').allowed())"
)
# So that finalizers can be removed while the webhook is down.
_CHANGED = "oldObject == null || object.spec != oldObject.spec || " + " || ".join(
    f"object.metadata.?{part}.orValue({{}}) != oldObject.metadata.?{part}.orValue({{}})"
    for part in ("labels", "annotations")
)
_BARE = "!has(object.metadata.ownerReferences)"


@dataclass(frozen=True)
class Scope:
    """Which namespaces and objects come under the queue."""

    system_namespace: str
    managed: tuple[LabelSelector, ...]
    bare_pods: bool = False
    within: LabelSelector = LabelSelector()  # noqa: RUF009 - it is frozen

    def under(self, settings: Configuration) -> "Scope":
        managed = (LabelSelector(),) if settings.manage_jobs_without_queue_name else self.managed
        return Scope(self.system_namespace, managed, self.bare_pods, settings.managed_jobs_namespace_selector)

    def selector(self, also: LabelSelector | None = None) -> LabelSelector:
        spared = Requirement(meta.NAMESPACE_NAME_LABEL, "NotIn", ("kube-system", self.system_namespace))
        requirements = [spared]
        for each in filter(None, (self.within, also)):
            requirements += (Requirement(key, "In", (value,)) for key, value in each.match_labels.items())
            requirements += each.match_expressions
        return LabelSelector(match_expressions=tuple(requirements))

    def is_managed(self, namespace_labels: dict[str, str]) -> bool:
        return any(self.selector(each).matches(namespace_labels) for each in self.managed)


@dataclass(frozen=True)
class WebhookSettings:
    name: str
    """Of its Secret and of both its webhook configurations."""
    scope: Scope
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
    phase: Phase, scope: Scope, endpoint: Endpoint, jobs: Iterable[Resource], objects: Iterable[Resource]
) -> list[Manifest]:
    """`objects` are the kinds of configuration to validate."""
    hooks = list(_for_jobs(phase, scope, endpoint, list(jobs)))
    if phase == "mutate":
        return [hook | {"reinvocationPolicy": "IfNeeded"} for hook in hooks]
    if objects := list(objects):  # Queues can be edited while intake is down. It judges them when it is back.
        hooks.append(
            _hook("configuration", endpoint, "/objects", _rules(objects, "CREATE", "UPDATE"), "Ignore")
        )
    probe = _hook("probe", endpoint, "/probe", _rules([Resource("Event", "events", "v1")], "CREATE"))
    return [*hooks, probe | {"objectSelector": _having(PROBE_LABEL)}]


def _for_jobs(phase: Phase, scope: Scope, endpoint: Endpoint, jobs: list[Resource]) -> Iterator[Manifest]:
    def hook(name: str, rules: list[Manifest], also: LabelSelector | None, *conditions: str) -> Manifest:
        return _hook(name, endpoint, f"/{phase}", rules) | {
            "namespaceSelector": msgspec.to_builtins(scope.selector(also)),
            "objectSelector": _having(meta.QUEUE_LABEL, also is None),
            "matchConditions": [
                {"name": f"condition-{number}", "expression": each}
                for number, each in enumerate((_NOT_OURS, *conditions))
            ],
        }

    if phase == "mutate":
        yield hook("labelled", _rules(jobs, "CREATE"), None)
    else:
        resizes = _rules([PODS._replace(plural="pods/resize")] if PODS in jobs else [], "UPDATE")
        yield hook("labelled", _rules(jobs, "CREATE", "UPDATE") + resizes, None, _CHANGED)
    for number, managed in enumerate(scope.managed):
        yield hook(f"unlabelled-{number}", _rules((each for each in jobs if each != PODS), "CREATE"), managed)
        if scope.bare_pods and PODS in jobs:
            yield hook(f"bare-pods-{number}", _rules([PODS], "CREATE"), managed, _BARE)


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
