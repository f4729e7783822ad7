"""Holds a manifest's parts to the fields that Kubernetes' own types have, as kubectl does."""

from functools import cache
from typing import Any, Literal, get_args

from msgspec import inspect

from roadstead.api.parsing.decode import unknown_field
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.errors import InvalidError

TypeName = Literal[
    "Affinity",
    "Container",
    "Deployment",
    "EnvFromSource",
    "EnvVar",
    "Job",
    "JobTemplateSpec",
    "Lifecycle",
    "ObjectMeta",
    "PersistentVolumeClaim",
    "Pod",
    "PodDNSConfig",
    "PodSecurityContext",
    "PodTemplateSpec",
    "ResourceClaimTemplate",
    "ResourceRequirements",
    "SecurityContext",
    "Service",
    "StatefulSet",
    "Toleration",
    "Volume",
    "VolumeMount",
]

# An object's fields, a list of one shape, or the types that a plain value may have.
_Shape = dict[str, "_Shape"] | list["_Shape"] | tuple[type, ...]

_PLAIN: dict[type, type] = {
    inspect.BoolType: bool,
    inspect.DateTimeType: str,
    inspect.DictType: dict,
    inspect.IntType: int,
    inspect.StrType: str,
}
_TYPE_NAMES = {
    bool: "true or false",
    dict: "a mapping",
    float: "a fraction",
    int: "a whole number",
    list: "a list",
    str: "text",
}
_IF_NEWER = "If it is newer than Roadstead's schema of Kubernetes, submit with --validate=false"


def check_fields(value: Any, name: TypeName, path: tuple[str | int, ...] = ()) -> None:
    """Refuses a field that the type lacks, or whose value is of another type. None is ever required."""
    _check(value, _shape_named(name), path)


def _check(value: Any, shape: _Shape, path: tuple[str | int, ...]) -> None:
    if isinstance(shape, dict) and isinstance(value, dict):
        for key, child in value.items():
            if (inner := shape.get(key)) is None:
                problem = unknown_field(key, shape)
                separator = " " if problem.endswith("?") else ". "
                raise InvalidError(field_path([*path, key]), f"{problem}{separator}{_IF_NEWER}")
            if type(inner) is not tuple or type(child) not in inner:
                _check(child, inner, (*path, key))
    elif isinstance(shape, list) and isinstance(value, list):
        for index, child in enumerate(value):
            _check(child, shape[0], (*path, index))
    elif value is not None and type(value) not in (types := _types_of(shape)):
        wanted = " or ".join(_TYPE_NAMES[each] for each in types)
        raise InvalidError(field_path(list(path)), f"expected {wanted}, got {_TYPE_NAMES[type(value)]}")


def _types_of(shape: _Shape) -> tuple[type, ...]:
    return shape if isinstance(shape, tuple) else (type(shape),)


def load_schemas() -> None:
    """A server calls this as it starts, so that its first submission does not hold up all other requests."""
    for name in get_args(TypeName):
        _shape_named(name)


@cache
def _shape_named(name: TypeName) -> _Shape:
    # Slow to load, and few commands need them.
    from lightkube.models import apps_v1, batch_v1, core_v1, meta_v1, resource_v1

    groups = (batch_v1, core_v1, meta_v1, resource_v1, apps_v1)
    model = next(getattr(each, name) for each in groups if hasattr(each, name))
    return _shape_of(inspect.type_info(model))


def _shape_of(info: inspect.Type) -> _Shape:
    if isinstance(info, inspect.StructType):
        written = info.cls.__annotations__  # Only there does a quantity differ from text.
        return {
            each.encode_name: (str, int, float) if "Quantity" in written[each.name] else _shape_of(each.type)
            for each in info.fields
        }
    if isinstance(info, inspect.ListType):
        return [_shape_of(info.item_type)]
    if isinstance(info, inspect.UnionType):
        options = [each for each in info.types if not isinstance(each, inspect.NoneType)]
        return _shape_of(options[0]) if len(options) == 1 else tuple(_PLAIN[type(each)] for each in options)
    return (_PLAIN[type(info)],) if type(info) in _PLAIN else tuple(_TYPE_NAMES)
