"""Who may do what, and in which namespaces."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from roadstead.api.catalog import Catalog
from roadstead.errors import ForbiddenError

Action = Literal["read", "inspect", "submit", "dispatch", "administer"]
"""`inspect` is a job's manifest and its logs, and `submit` includes changing and deleting one."""

ROLES: dict[str, tuple[Action, ...]] = {
    "admin": ("read", "inspect", "submit", "dispatch", "administer"),
    "submitter": ("read", "inspect", "submit"),
    "viewer": ("read", "inspect"),
    "dispatcher": ("read", "dispatch"),
}
_DEEDS: dict[Action, str] = {
    "read": "read",
    "inspect": "read manifests or logs",
    "submit": "submit or change jobs",
    "dispatch": "nominate clusters or answer checks",
    "administer": "do what only an admin may",
}
_JOB_TITLE = re.compile(r"(?<![\w./-])([a-z0-9-]+)/[a-z0-9]([a-z0-9.-]*[a-z0-9])?")

Namespaces = frozenset[str] | None
"""None is all."""


class Holding(NamedTuple):
    role: str
    namespaces: tuple[str, ...] = ()
    """Empty for all."""


@dataclass(frozen=True)
class Caller:
    name: str
    holdings: tuple[Holding, ...]

    def reach(self, action: Action, namespace: str = "") -> Namespaces:
        """Where it may do that. Raises if nowhere, or not in `namespace`."""
        held = [each.namespaces for each in self.holdings if action in ROLES.get(each.role, ())]
        allowed = frozenset().union(*held) if all(held) else None
        if allowed is not None and (not allowed or (namespace and namespace not in allowed)):
            where = f" in namespace {namespace}" if namespace and allowed else ""
            raise ForbiddenError(f"{self.name} may not {_DEEDS[action]}{where}")
        return allowed


def holdings_of(user: str, groups: Iterable[str], catalog: Catalog) -> tuple[Holding, ...]:
    """Of somebody whom an OIDC provider vouches for."""
    specs = (item.body.spec for item in catalog.every("Access"))
    return tuple(
        Holding(spec.role, spec.namespaces)
        for spec in specs
        if user in spec.users or set(groups) & set(spec.groups)
    )


def redacted(message: str, visible: Namespaces) -> str:
    """A reason for waiting, or for an eviction, may name the job that is in the way."""
    if visible is None:
        return message
    return _JOB_TITLE.sub(
        lambda title: title[0] if title[1] in visible else "a job of another namespace", message
    )
