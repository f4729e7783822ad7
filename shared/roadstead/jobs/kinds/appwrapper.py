"""workload.codeflare.dev AppWrapper."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec

from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.pod_objects import Count
from roadstead.api.resources import BY_KIND, Resource
from roadstead.api.schema import TypeName
from roadstead.errors import InvalidError, quoted
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    OperatorVersion,
    PodSetTemplate,
    Runtimes,
    State,
    new_condition,
    true_conditions,
)
from roadstead.jobs.kinds.appwrapper_components import COMPONENT_KINDS
from roadstead.jobs.kinds.ray_spec import added_to_cluster
from roadstead.jobs.paths import Path, dig, find, put
from roadstead.jobs.pod_security import Field, PodFields, read_pod
from roadstead.jobs.pod_set import PodPatch, PodTemplate, patch_template, with_node_affinity
from roadstead.jobs.privileges import RAY_PRIORITY_LABEL, Privileges, read_privileges
from roadstead.jobs.references import Mention
from roadstead.jobs.remote_run import RemoteRun

_COMPONENTS = ("spec", "components")
# The operator's webhook refuses more.
_MOST_POD_SETS = 8
# A pod set's name must be a label's value, and ends in a dash and a digit.
_LONGEST_NAME = 61
# The kinds whose pod sets the operator finds by itself, and the paths at which it does.
_INFERRED = {
    **dict.fromkeys(("Pod", "Job", "JobSet", "Deployment", "StatefulSet", "RayCluster"), re.compile(".*")),
    "PyTorchJob": re.compile(r".*\.(Master|Worker)\.template"),
    "RayJob": re.compile(r"template\.spec\.rayClusterSpec\..*"),
}
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


class _DeclaredPodSet(Partial, frozen=True):
    path: str
    replicas: Count = 1


class _PodSetInfo(Partial, frozen=True):
    """What the operator adds to the pods of a set. Admission may write nothing else into an AppWrapper."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    scheduling_gates: list[dict[str, str]] = []


class _ComponentSpec(Partial, frozen=True):
    template: dict[str, Any]
    pod_sets: tuple[_DeclaredPodSet, ...] = ()
    pod_set_infos: tuple[_PodSetInfo, ...] = ()


class _Spec(Partial, frozen=True):
    components: Annotated[tuple[_ComponentSpec, ...], msgspec.Meta(min_length=1)]


class _Metadata(Partial, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Object(Partial, frozen=True):
    api_version: str
    kind: str
    metadata: _Metadata = _Metadata()
    spec: dict[str, Any] = {}


@dataclass(frozen=True)
class _Component:
    """One of the objects that an AppWrapper holds."""

    index: int
    spec: _ComponentSpec
    kind: JobAdapter
    item: Manifest
    """With the `metadata` and `spec` that its adapter expects."""

    @property
    def path(self) -> Path:
        return *_COMPONENTS, self.index, "template"

    @property
    def field(self) -> str:
        return f"spec.components[{self.index}]"

    def inside(self, field: str) -> str:
        """Where the AppWrapper has this field of the object."""
        return f"{self.field}.template.{field}".removesuffix(".")

    @contextmanager
    def naming_fields(self) -> Iterator[None]:
        try:
            yield
        except InvalidError as error:
            raise InvalidError(self.inside(error.field), error.problem) from None


class AppWrapper(JobAdapter):
    """Objects that its operator creates when it is resumed, and deletes when it is suspended."""

    resource = BY_KIND["AppWrapper"]
    framework = "workload.codeflare.dev/appwrapper"
    operator = "AppWrapper 1.0.6 or later"
    # Before that, the operator could be set to ignore `podSetInfos`. The CRD shows only 1.0.1.
    least_version = OperatorVersion("1.0.6", "spec.components.*.podSetInfos.*.schedulingGates")
    default_managed_by = "workload.codeflare.dev/appwrapper-controller"
    has_editable_children = True
    results = ("Succeeded", "Failed")
    restart_effect = "its components are deleted, and are made anew"

    def typed_parts(self, job: Manifest) -> Iterable[tuple[Path, Mapping[str, TypeName]]]:
        yield (), {"spec.components.*.podSetInfos.*.tolerations.*": "Toleration"}
        for path, item in find(job, (*_COMPONENTS, "*", "template")):
            if kind := COMPONENT_KINDS.get((str(dig(item, ("apiVersion",))), str(dig(item, ("kind",))))):
                yield path, kind.typed

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        pod_sets = [each for component in _components(job) for each in _pod_sets(component, runtimes)]
        if not 0 < len(pod_sets) <= _MOST_POD_SETS:
            problem = f"have {len(pod_sets)} pod sets, and an AppWrapper must have 1 to {_MOST_POD_SETS}"
            raise InvalidError("spec.components", problem)
        if len(name := job["metadata"].get("name", "")) > _LONGEST_NAME:
            problem = f"may have at most {_LONGEST_NAME} characters, since its pod sets are named after it"
            raise InvalidError("metadata.name", problem)
        return [replace(each, name=f"{name}-{index}") for index, each in enumerate(pod_sets)]

    def check(self, job: Manifest) -> None:
        for component in _components(job):
            with component.naming_fields():
                component.kind.check(component.item)

    def notes(self, job: Manifest) -> list[str]:
        notes = []
        for component in _components(job):
            made = _made(component, _NoRuntimes())
            for index, each in enumerate(component.spec.pod_sets):
                if (count := made[each.path].count) > each.replicas:
                    declared = f"{component.field}.podSets[{index}] declares {each.replicas} pods"
                    notes.append(f"{declared}, but there may be {count}, and that many are charged")
        return notes

    def mentions(self, job: Manifest) -> Iterable[Mention]:
        for component in _components(job):
            if component.kind.resource.kind == "ConfigMap":
                name = component.item["metadata"].get("name")
                yield Mention("ConfigMap", name, component.inside("metadata.name"), is_made=True)
            for each in component.kind.mentions(component.item):
                yield each._replace(field=component.inside(each.field))

    def privileges(self, job: Manifest) -> Privileges:
        components = Field("", job).get(*_COMPONENTS).items()
        found = read_privileges(job, added_pods=(pod for each in components for pod in _added_pods(each)))
        for component in components:
            labels = component.get("template", "metadata", "labels").entries()
            found.priority_classes += (each for key, each in labels if key == RAY_PRIORITY_LABEL)
        return found

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        """Only a copy that is yet to be made is given an affinity, so no template that exists is edited."""
        names = (each.name for each in self.pod_set_templates(job, runtimes))
        for component in _components(job):
            infos = []
            for index, pod_set in enumerate(_pod_sets(component, runtimes)):
                patch, spec = patches[next(names)], (*pod_set.path, "spec")
                infos.append(_patched_info(_info(component, index), patch))
                job = put(job, spec, with_node_affinity(dig(job, spec), patch))
            if infos:
                job = put(job, (*_COMPONENTS, component.index, "podSetInfos"), infos)
        return job

    def abandoned_jobs(self, job: Manifest) -> list[str]:
        """It succeeds at any moment when enough pods have and none runs, as between a Job's completions."""
        return list(_deployed(job, "Job").values())

    def abandoned_objects(self, job: Manifest) -> list[tuple[Resource, str]]:
        """Likewise, but a JobSet would resume its Jobs. One that cannot have more to do keeps its logs."""
        return [
            (BY_KIND["JobSet"], name)
            for index, name in _deployed(job, "JobSet").items()
            if _has_waves(dig(job, (*_COMPONENTS, index, "template")))
        ]

    def read_status(self, job: Manifest) -> JobStatus:
        """As in Kueue, one that has failed keeps its quota for as long as it keeps its components."""
        phase, conditions = dig(job, ("status", "phase")), true_conditions(job)
        if phase == "Succeeded":
            return JobStatus("succeeded", "AppWrapper finished successfully")
        if phase == "Failed" and "ResourcesDeployed" not in conditions:
            cause = conditions.get("Unhealthy", {})
            return JobStatus("failed", str(cause.get("message") or cause.get("reason") or ""))
        return JobStatus(active="QuotaReserved" in conditions, ready="PodsReady" in conditions)

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        phase = "Suspended" if state == "waiting" else state.title()
        conditions = [
            new_condition("QuotaReserved", False, phase, message, at),
            new_condition("ResourcesDeployed", False, phase, message, at),
            new_condition("Unhealthy", state == "failed", phase, message, at),
        ]
        return {"phase": phase, "conditions": conditions}

    def hub_status(self, job: Manifest, run: RemoteRun) -> Manifest | None:
        """The hub's own operator writes `componentStatus` once, and cannot resume the job without it."""
        status, components = super().hub_status(job, run), dig(job, ("status", "componentStatus"))
        return {"componentStatus": components} | status if status and components else status


class _NoRuntimes:
    """No kind that an AppWrapper may hold has a training runtime."""

    def runtime(self, kind: str, namespace: str, name: str) -> None:
        return None


def _components(job: Manifest) -> Iterator[_Component]:
    for index, spec in enumerate(convert(job["spec"], _Spec, "spec").components):
        field = f"spec.components[{index}].template"
        head = convert(spec.template, _Object, field)
        if (kind := COMPONENT_KINDS.get((head.api_version, head.kind))) is None:
            raise InvalidError(f"{field}.kind", _why_not_held(head))
        if head.metadata.namespace not in ("", job["metadata"].get("namespace")):
            raise InvalidError(f"{field}.metadata.namespace", "must be the AppWrapper's own, or be left out")
        item = spec.template | {"metadata": msgspec.to_builtins(head.metadata), "spec": head.spec}
        yield _Component(index, spec, kind, item)


def _why_not_held(head: _Object) -> str:
    if head.kind == "Secret":
        return "a Secret never crosses the bus; create it on each worker that may run the job"
    if versions := [version for version, kind in COMPONENT_KINDS if kind == head.kind]:
        return f"{head.kind} of {quoted(head.api_version)} is not supported; use {' or '.join(versions)}"
    known = ", ".join(dict.fromkeys(kind for _, kind in COMPONENT_KINDS))
    return f"Roadstead cannot tell which pods {quoted(head.kind)} would make; an AppWrapper may hold {known}"


def _made(component: _Component, runtimes: Runtimes) -> dict[str, PodSetTemplate]:
    """The pods that it makes, by the path that the operator knows their template by."""
    with component.naming_fields():
        pod_sets = component.kind.pod_set_templates(component.item, runtimes)
        for each in pod_sets:
            convert(each.template, PodTemplate, each.field.removesuffix("."))
    return {field_path(["template", *each.path]): each for each in pod_sets}


def _pod_sets(component: _Component, runtimes: Runtimes) -> list[PodSetTemplate]:
    """In the order of its `podSetInfos`."""
    made = _made(component, runtimes)
    return [
        replace(
            each := made[path],
            count=max(each.count, declared),
            min_count=0,
            template=_with_info(each.template, _info(component, index)),
            path=(*component.path, *each.path),
            scaling=each.scaling and (component.inside(each.scaling[0]), each.scaling[1]),
            sources={part: component.inside(field) for part, field in each.sources.items()},
        )
        for index, (path, declared) in enumerate(_known_to_operator(component, made).items())
    ]


def _known_to_operator(component: _Component, made: Mapping[str, PodSetTemplate]) -> dict[str, int]:
    """Each path, with the count that is declared. Pods at any other would get no placement and no labels."""
    name, known = component.kind.resource.kind, dict[str, int]()
    inferred = _INFERRED.get(name)
    for path in made:
        if inferred and not inferred.fullmatch(path):
            remedy = "set submissionMode to HTTPMode or SidecarMode"
            raise InvalidError(
                f"{component.field}.{path}",
                "the AppWrapper operator overlooks these pods, so they cannot be placed; "
                + (remedy if name == "RayJob" else "write Master and Worker exactly so"),
            )
    if inferred and not component.spec.pod_sets:
        return dict.fromkeys(made, 0)
    for index, each in enumerate(component.spec.pod_sets):
        field = f"{component.field}.podSets[{index}].path"
        if each.path not in made:
            has = f"it has them at {', '.join(made)}" if made else "it has none"
            raise InvalidError(field, f"the {name} has no pods at {quoted(each.path, 200)}; {has}")
        if each.path in known:
            raise InvalidError(field, "is declared twice")
        known[each.path] = each.replicas
    for path, pod_set in made.items():
        if path not in known:
            problem = (
                f"must declare every pod set of the {name}; add path {path} with replicas {pod_set.count}"
            )
            raise InvalidError(f"{component.field}.podSets", problem)
    return known


def _info(component: _Component, index: int) -> _PodSetInfo:
    infos = component.spec.pod_set_infos
    return infos[index] if index < len(infos) else _PodSetInfo()


def _with_info(template: Manifest, info: _PodSetInfo) -> Manifest:
    """The pod template as the operator will complete it."""
    for key, added in msgspec.to_builtins(info).items():
        path = ("metadata" if key in ("labels", "annotations") else "spec", key)
        if added and isinstance(added, dict):
            template = put(
                template, path, added | convert(dig(template, path) or {}, dict, field_path([*path]))
            )
        elif added:
            own = convert(dig(template, path) or [], list, field_path([*path]))
            template = put(template, path, own + [each for each in added if each not in own])
    return template


def _patched_info(info: _PodSetInfo, patch: PodPatch) -> Manifest:
    unsteered = msgspec.structs.replace(patch, avoided_nodes=(), preferred_node="")
    placed = patch_template(_with_info({}, info), unsteered)
    return {key: value for key, value in (placed["metadata"] | placed["spec"]).items() if value}


def _added_pods(component: Field) -> Iterator[PodFields]:
    """What KubeRay adds, and the annotations of `podSetInfos`, since one can set an AppArmor profile."""
    item = component.get("template")
    if (kind := item.get("kind").value) in ("RayCluster", "RayJob"):
        yield from added_to_cluster(item.get("spec", *["rayClusterSpec"] * (kind == "RayJob")))
    for info in component.get("podSetInfos").items():
        yield read_pod(info.get("spec"), info, is_whole=False)


def _deployed(job: Manifest, kind: str) -> dict[int, str]:
    """The names of the components of that kind, by index. Only the status has those that were generated."""
    statuses = dig(job, ("status", "componentStatus"))
    return {
        index: name
        for index, each in enumerate(statuses if isinstance(statuses, list) else ())
        if dig(each, ("kind",)) == kind
        and isinstance(name := each.get("name"), str)
        and _NAME.fullmatch(name)
    }


def _has_waves(jobset: Manifest) -> bool:
    """Whether any of its Jobs has more completions than pods at a time."""
    for _, spec in find(jobset, ("spec", "replicatedJobs", "*", "template", "spec")):
        with suppress(TypeError):
            if (dig(spec, ("completions",)) or 0) > (dig(spec, ("parallelism",)) or 1):
                return True
    return False
