"""Turns a pod template into the commands and environments of local processes."""

import re
import shutil
from collections.abc import Callable
from functools import partial
from typing import Literal

import msgspec

from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.pod_set import Container, PodTemplate
from roadstead_agent.executor import CannotRunError

_INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
# Each of these can change what a job does or how it ends, so ignoring one could give a wrong result.
_UNSUPPORTED_FIELDS = ("backoffLimitPerIndex", "maxFailedIndexes", "podFailurePolicy", "successPolicy")
_UNSUPPORTED_POD_FIELDS = (
    "volumes",
    "activeDeadlineSeconds",
    "dnsConfig",
    "hostAliases",
    "resourceClaims",
    "schedulingGates",
)
_UNSUPPORTED_CONTAINER_FIELDS = (
    "volumeMounts",
    "volumeDevices",
    "lifecycle",
    "livenessProbe",
    "startupProbe",
    "restartPolicyRules",
)
# About what Linux lets one process start with.
_MOST_CHARACTERS = 2 * 2**20
# As in Kubernetes, $$ is an escaped $. One that escapes nothing is left alone, for the shell's process id.
_REFERENCE = re.compile(r"\$\$(?=[\w({$])|\$\(([^()]+)\)")
_ESCAPABLE = re.compile(r"\$(?=[\w({$])")


class Command(msgspec.Struct):
    """One container, as a process to start. runner.py reads its fields from `pod.json`."""

    name: str
    role: Literal["init", "sidecar", "main"]
    command: list[str]
    env: dict[str, str]
    directory: str


class PodPlan(msgspec.Struct):
    """All that is needed to run one pod. It is stored as `pod.json`."""

    name: str
    index: int | None
    containers: list[Command]


class _Budget:
    """Limits the size of a pod's variables and commands, which `$(NAME)` references can multiply."""

    def __init__(self) -> None:
        self._left = _MOST_CHARACTERS

    def spend(self, text: str, container: str) -> str:
        self._left -= len(text)
        if self._left < 0:
            raise _cannot(
                f"with container {container}, the pod's env, command and args expand to over "
                f"{_MOST_CHARACTERS // 2**20} MiB; pass large values in a file"
            )
        return text


def check_runnable(spec: Manifest) -> None:
    for field in _UNSUPPORTED_FIELDS:
        if spec.get(field) is not None:
            raise _unsupported(f"spec.{field}")
    pod = spec["template"]["spec"]
    for field in filter(pod.get, _UNSUPPORTED_POD_FIELDS):
        raise _unsupported(f"spec.template.spec.{field}")
    for group in ("initContainers", "containers"):
        for index, container in enumerate(pod.get(group) or ()):
            for field in filter(container.get, _UNSUPPORTED_CONTAINER_FIELDS):
                raise _unsupported(f"spec.template.spec.{group}[{index}].{field}")


def _unsupported(field: str) -> CannotRunError:
    return _cannot(f"it does not implement {field}; remove that, or run the job on a Kubernetes worker")


def with_config_maps(spec: Manifest, config_maps: list[Manifest]) -> Manifest:
    """The spec with the variables that come from these ConfigMaps written out."""
    data = {
        each["metadata"]["name"]: each.get("data", {}) for each in config_maps if each["kind"] == "ConfigMap"
    }
    budget = _Budget()

    def resolve(container: Manifest) -> Manifest:
        def literal(name: str, value: str) -> Manifest:
            budget.spend(f"{name}={value}", container["name"])
            return {"name": name, "value": _ESCAPABLE.sub("$$", value)}

        env, unresolved = [], []
        for source in container.get("envFrom") or ():
            if (values := data.get((source.get("configMapRef") or {}).get("name"))) is None:
                unresolved.append(source)
            env += [
                literal(f"{source.get('prefix') or ''}{key}", value) for key, value in (values or {}).items()
            ]
        for variable in container.get("env") or ():
            reference = (variable.get("valueFrom") or {}).get("configMapKeyRef") or {}
            value = data.get(reference.get("name"), {}).get(reference.get("key"))
            env.append(variable if value is None else literal(variable["name"], value))
        return container | {"env": env, "envFrom": unresolved}

    pod = spec["template"]["spec"]
    resolved = {
        group: [resolve(each) for each in pod.get(group) or ()] for group in ("initContainers", "containers")
    }
    return spec | {"template": spec["template"] | {"spec": pod | resolved}} if data else spec


def plan_pod(
    template: PodTemplate,
    metadata: Manifest,
    name: str,
    index: int | None,
    base: dict[str, str],
    directory: str,
) -> PodPlan:
    """`base` is the environment that every process starts from."""
    fields = {
        "metadata.name": name,
        "metadata.namespace": metadata["namespace"],
        "metadata.uid": name,
        "spec.nodeName": base["ROADSTEAD_CLUSTER"],
        "status.hostIP": "127.0.0.1",
        "status.podIP": "127.0.0.1",
    }
    names = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), metadata["name"])
    labels = template.metadata.labels | names
    indexed = {} if index is None else {_INDEX_ANNOTATION: str(index)}
    for group, values in (("labels", labels), ("annotations", template.metadata.annotations)):
        fields |= {f"metadata.{group}['{key}']": value for key, value in (values | indexed).items()}
    env = base | {"HOSTNAME": name} | ({} if index is None else {"JOB_COMPLETION_INDEX": str(index)})
    budget = _Budget()
    commands = [
        _command(
            each, "sidecar" if each.restart_policy == "Always" else "init", env, fields, directory, budget
        )
        for each in template.spec.init_containers
    ]
    commands += (_command(each, "main", env, fields, directory, budget) for each in template.spec.containers)
    return PodPlan(name, index, commands)


def _command(
    container: Container,
    role: Literal["init", "sidecar", "main"],
    base: dict[str, str],
    fields: dict[str, str],
    directory: str,
    budget: _Budget,
) -> Command:
    # With no command, the args are usually the whole command line; else they are for the image's entrypoint.
    if not container.command and not (
        container.args and shutil.which(container.args[0], path=base.get("PATH"))
    ):
        raise _cannot(f"it ignores the image, so container {container.name} needs a command")
    if container.env_from:
        raise _cannot(
            f"the envFrom of container {container.name} needs a Secret, or a ConfigMap that was not sent"
        )
    # Only what Kubernetes would define can be referred to, so $(HOME) and the like are left to the shell.
    declared = {name: value for name, value in base.items() if name == "JOB_COMPLETION_INDEX"}
    spend = partial(budget.spend, container=container.name)
    for variable in container.env:
        if not variable.value_from:
            declared[variable.name] = _expand(variable.value, declared, spend)
        elif (value := _value_from(variable.name, variable.value_from, fields)) is not None:
            declared[variable.name] = spend(value)
    command = [_expand(word, declared, spend) for word in container.command + container.args]
    return Command(container.name, role, command, base | declared, container.working_dir or directory)


def _value_from(name: str, sources: dict[str, Manifest], fields: dict[str, str]) -> str | None:
    path = str(sources.get("fieldRef", {}).get("fieldPath", ""))
    if path in fields or path.endswith("']"):
        return fields.get(path, "")
    if any(source.get("optional") for source in sources.values()):
        return None
    raise _cannot(f"it cannot supply the valueFrom of the variable {name}")


def _expand(text: str, declared: dict[str, str], spend: Callable[[str], str]) -> str:
    return _REFERENCE.sub(
        lambda match: spend(declared.get(match[1], match[0])) if match[1] else "$", spend(text)
    )


def _cannot(why: str) -> CannotRunError:
    return CannotRunError("failed", "Unsupported", f"The process executor cannot run this job: {why}.")
