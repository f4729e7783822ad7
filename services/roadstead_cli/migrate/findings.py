"""What the check finds, and what follows from each finding."""

from enum import StrEnum
from typing import NamedTuple

from roadstead.errors import InvalidError


class Effect(StrEnum):
    """What the move would do to a finding's subject. The gravest comes first."""

    LEAVES_QUOTA = "leaves-quota"
    NOT_QUEUED = "not-queued"
    NOT_CHECKED = "not-checked"
    REFUSED = "refused"
    NEEDED = "needed"
    DIFFERENT = "different"
    IGNORED = "ignored"

    @property
    def fails(self) -> bool:
        """What could not be checked might leave quota too."""
        return self in (Effect.LEAVES_QUOTA, Effect.NOT_QUEUED, Effect.NOT_CHECKED)


class Subject(NamedTuple):
    """An object, a type of object, or a file."""

    kind: str = ""
    namespace: str = ""
    name: str = ""
    source: str = ""
    """Where it was read from, unless it is an object of the cluster."""

    def __str__(self) -> str:
        title = f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}".strip()
        return f"{title} ({self.source})" if title and self.source else title or self.source


class Finding(NamedTuple):
    """`problem` and `remedy` do not name the subject, so that alike findings can be shown as one."""

    effect: Effect
    subject: Subject
    field: str
    problem: str
    remedy: str


def refusal(effect: Effect, subject: Subject, error: InvalidError, remedy: str) -> Finding:
    return Finding(effect, subject, error.field, error.problem, remedy)
