"""A kind that a JobKind object describes."""

from collections.abc import Iterator, Mapping
from typing import Any

from roadstead.api.job_kinds import JobKindSpec, StatusMatch
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quoting import escaped
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.api.pod_objects import Count
from roadstead.api.resources import BY_KIND, Resource
from roadstead.errors import InvalidError
from roadstead.jobs.adapter import (
    JobAdapter,
    JobStatus,
    PodSetTemplate,
    Runtimes,
    State,
    template_at,
    true_conditions,
)
from roadstead.jobs.paths import Path, dig, put
from roadstead.jobs.pod_set import PodPatch


class ConfiguredKind(JobAdapter):
    """An adapter that takes its paths and conditions from a JobKind, so that a new kind needs no code."""

    max_name_length = 253

    def __init__(self, spec: JobKindSpec) -> None:
        self.resource = Resource(spec.kind, spec.plural, spec.api_version, True)
        # Watches are kept by resource, so short names must not make two of one.
        if (built_in := BY_KIND.get(spec.kind)) and built_in._replace(short_names=()) == self.resource:
            self.resource = built_in
        self.framework = ""
        self.operator = f"the controller of {spec.kind}"
        self.suspend, self.managed_by, self.ttl = map(_path, (spec.suspend, spec.managed_by, spec.ttl))
        self.results = (spec.succeeded.condition, spec.failed.condition)
        self.typed = dict.fromkeys((each.template for each in spec.pod_sets), "PodTemplateSpec")
        self._spec = spec

    def pod_set_templates(self, job: Manifest, runtimes: Runtimes) -> list[PodSetTemplate]:
        """A pod set whose template the job leaves out is not there."""
        pod_sets = []
        for each in self._spec.pod_sets:
            if dig(job, _path(each.template)) is not None:
                count = dig(job, _path(each.count)) if each.count else None
                count = 1 if count is None else convert(count, Count, each.count)
                pod_sets.append(template_at(job, each.name, count, _path(each.template)))
        if not pod_sets:
            raise InvalidError(self._spec.pod_sets[0].template, "is required")
        return pod_sets

    def check(self, job: Manifest) -> None:
        """Refuses a pod template that the JobKind does not list, since it might run uncharged."""
        for path in _pod_templates(job["spec"], ("spec",), set(map(_path, self.typed))):
            listed = escaped(", ".join(self.typed), 400)
            problem = (
                f"would not be charged: the JobKind of {self._spec.kind} has pod templates only at {listed}"
            )
            raise InvalidError(field_path(list(path)), f"{problem}. Use one of those, or have this one added")

    def place(self, job: Manifest, patches: Mapping[str, PodPatch], runtimes: Runtimes) -> Manifest:
        """The manager may have the built-in kind. Pods that were left out here would never be followed."""
        if unlisted := patches.keys() - {each.name for each in self.pod_set_templates(job, runtimes)}:
            raise InvalidError("spec", f"the JobKind here lacks the pod set {min(unlisted)}")
        return super().place(job, patches, runtimes)

    def read_status(self, job: Manifest) -> JobStatus:
        """It is never active, so only its pods tell when it has stopped."""
        spec = self._spec
        if (message := _message_if_matches(job, spec.failed)) is not None:
            return JobStatus("failed", message)
        if (message := _message_if_matches(job, spec.succeeded)) is not None:
            return JobStatus("succeeded", message)
        return JobStatus(
            ready=bool(job.get("status"))
            if spec.ready is None
            else _message_if_matches(job, spec.ready) is not None
        )

    def status_saying(self, state: State, message: str, at: str) -> Manifest:
        sign = self._spec.succeeded if state == "succeeded" else self._spec.failed
        if sign.condition:
            return super().status_saying(state, message, at)
        return {} if state == "waiting" else dict(put({}, _path(sign.field)[1:], sign.values[0]))


def _path(text: str) -> Path:
    return tuple(text.split(".")) if text else ()


def _pod_templates(value: Any, path: Path, skipped: set[Path]) -> Iterator[Path]:
    if path in skipped or not isinstance(value, dict | list):
        return
    if dig(value, ("spec", "containers")) or dig(value, ("containers",)):
        yield path
    for step, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _pod_templates(child, (*path, step), skipped)


def _message_if_matches(job: Manifest, sign: StatusMatch) -> str | None:
    """None unless the job's status has that condition or value."""
    if sign.condition:
        condition = true_conditions(job).get(sign.condition)
        return None if condition is None else str(condition.get("message", ""))
    value = dig(job, _path(sign.field))
    return f"{sign.field} is {value}" if value in sign.values else None
