"""An address to which an administrator allows jobs' events to be posted."""

from roadstead.api.decode import Strict


class NotificationTargetSpec(Strict, frozen=True):
    url: str


class NotificationTarget(Strict, frozen=True):
    spec: NotificationTargetSpec


def check_target(target: NotificationTarget) -> list[str]:
    return []


def read_targets(text: str, field: str = "") -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",")))
