"""Roles, and the Access objects that give them."""

from typing import Literal

from roadstead.api.decode import Strict
from roadstead.api.meta import check_dns_label
from roadstead.errors import InvalidError

Role = Literal["admin", "submitter", "viewer", "dispatcher"]


class AccessSpec(Strict, frozen=True):
    role: Role
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()


class Access(Strict, frozen=True):
    """It gives a role to people whom the OIDC provider vouches for."""

    spec: AccessSpec


def check_access(access: Access) -> list[str]:
    check_role(access.spec.role, access.spec.namespaces, "spec.namespaces")
    return []


def check_role(role: str, namespaces: tuple[str, ...], field: str) -> None:
    if (role, bool(namespaces)) in (("admin", True), ("submitter", False)):
        raise InvalidError(field, "a submitter must be given some, and an admin none")
    for namespace in namespaces:
        check_dns_label(namespace, field)
