"""The objects that a pod refers to, and that a worker must have before it can run it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from roadstead.api.meta import check_name
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError

MAX_REFERENCES = 100

ReferenceKind = Literal["ConfigMap", "Secret", "PersistentVolumeClaim", "ServiceAccount"]
ReferencePaths = Mapping[str, ReferenceKind]
"""By dotted path, the kind of object that is named there. `*` stands for every item of a list."""


def under(prefix: str, paths: ReferencePaths) -> dict[str, ReferenceKind]:
    return {f"{prefix}.{path}": kind for path, kind in paths.items()}


IN_ENV_VAR: ReferencePaths = {
    "valueFrom.configMapKeyRef.name": "ConfigMap",
    "valueFrom.secretKeyRef.name": "Secret",
}
IN_CONTAINER: ReferencePaths = {
    **under("env.*", IN_ENV_VAR),
    "envFrom.*.configMapRef.name": "ConfigMap",
    "envFrom.*.secretRef.name": "Secret",
}
IN_VOLUME: ReferencePaths = {
    "configMap.name": "ConfigMap",
    "secret.secretName": "Secret",
    "persistentVolumeClaim.claimName": "PersistentVolumeClaim",
    "projected.sources.*.configMap.name": "ConfigMap",
    "projected.sources.*.secret.name": "Secret",
    "csi.nodePublishSecretRef.name": "Secret",
    "azureFile.secretName": "Secret",
    **{f"{driver}.secretRef.name": "Secret" for driver in ("cephfs", "flexVolume", "iscsi", "rbd")},
}
_IN_POD: ReferencePaths = {
    "serviceAccountName": "ServiceAccount",
    "serviceAccount": "ServiceAccount",
    **under("volumes.*", IN_VOLUME),
    **under("initContainers.*", IN_CONTAINER),
    **under("containers.*", IN_CONTAINER),
}
# Kubernetes puts these in every namespace.
_ALWAYS_THERE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


class ObjectReference(NamedTuple):
    """An object that a pod names, in the pod's own namespace."""

    kind: ReferenceKind
    name: str


class Mention(NamedTuple):
    """A place where a manifest may name an object. `name` is whatever is written there."""

    kind: ReferenceKind
    name: Any
    field: str
    is_optional: bool = False
    is_made: bool = False
    """The job makes the object itself, so no worker needs to have it."""
    is_wanted: bool = False
    """A pod may start without it, but is likelier to with it. That is so of a pull secret."""


def made(kind: ReferenceKind, name: str) -> Mention:
    """An object that the job's own controller creates."""
    return Mention(kind, name, "", is_made=True)


def pull_secret(mention: Mention) -> Mention:
    """Without it a kubelet only warns, since the image may be public or the node may have credentials."""
    return mention._replace(is_optional=True, is_wanted=True)


def mentions_in_pod(spec: Manifest, field: str) -> Iterator[Mention]:
    yield from mentions_in(spec, _IN_POD, field)
    yield from map(pull_secret, mentions_in(spec, {"imagePullSecrets.*.name": "Secret"}, field))


def mentions_in(part: Any, paths: ReferencePaths, field: str) -> Iterator[Mention]:
    """What a part of a manifest has at these paths. `field` says where the part is."""
    for path, kind in paths.items() if isinstance(part, dict) else ():
        if (steps := _steps(path))[0] in part:
            for holder in _walk(part, steps[:-1]):
                where = f"{field}.{path}".replace(".*", "[]")
                yield Mention(kind, holder.get(steps[-1]), where, bool(holder.get("optional")))


def references(mentions: Iterable[Mention]) -> dict[ObjectReference, bool]:
    """Each object that is named, and whether a pod cannot start without it."""
    found: dict[ObjectReference, bool] = {}
    mentions = list(mentions)
    there = {*_ALWAYS_THERE, *((each.kind, str(each.name)) for each in mentions if each.is_made)}
    for kind, name, field, is_optional, *_ in mentions:
        if name and isinstance(name, str) and (kind, name) not in there:
            check_name(name, field)
            reference = ObjectReference(kind, name)
            found[reference] = found.get(reference, False) or not is_optional
            if len(found) > MAX_REFERENCES:
                problem = f"refers to more than {MAX_REFERENCES} ConfigMaps, Secrets and volume claims"
                raise InvalidError("spec", problem)
    return found


def wanted(mentions: Iterable[Mention], found: Mapping[ObjectReference, bool]) -> tuple[ObjectReference, ...]:
    """Those of `found` that a cluster had better have, though the job can start without them."""
    names = [ObjectReference(each.kind, each.name) for each in mentions if each.is_wanted]
    return tuple(each for each, is_required in found.items() if not is_required and each in names)


@cache
def _steps(path: str) -> list[str]:
    return path.split(".")


def _walk(value: Any, steps: list[str]) -> Iterator[Manifest]:
    if not steps:
        if isinstance(value, dict):
            yield value
    elif steps[0] == "*":
        for item in value if isinstance(value, list) else ():
            yield from _walk(item, steps[1:])
    elif isinstance(value, dict) and steps[0] in value:
        yield from _walk(value[steps[0]], steps[1:])
