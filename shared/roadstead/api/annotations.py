"""Roadstead's own annotations: which kinds may have them, and what they say."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Annotated, Literal

import msgspec

from roadstead.api.meta import check_name
from roadstead.api.notifications import read_targets
from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import read_values
from roadstead.api.parsing.quantity import parse_seconds
from roadstead.api.selectors import parse_selector
from roadstead.errors import InvalidError, quoted

MIN_RUN_TIME = "roadstead.dev/min-run-seconds"
MAX_PASS_OVER = "roadstead.dev/max-pass-over-seconds"
PREEMPTION_WAIT = "roadstead.dev/preemption-wait-seconds"
SIMULATED_SECONDS = "roadstead.dev/simulated-seconds"
SIMULATED_STOP_SECONDS = "roadstead.dev/simulated-stop-seconds"
PLACEMENT = "roadstead.dev/placement"
CLUSTERS = "roadstead.dev/clusters"
CLUSTER_SELECTOR = "roadstead.dev/cluster-selector"
DISPATCHER = "roadstead.dev/dispatcher"
STEP_SIZE = "roadstead.dev/step-size"
ROUND_SECONDS = "roadstead.dev/round-seconds"
WAIT_FOR_CHEAPER = "roadstead.dev/wait-for-cheaper-seconds"
PRICES = "roadstead.dev/prices"
REQUIRE_REQUESTS = "roadstead.dev/require-requests"
REQUIRE_FIXED_SIZE = "roadstead.dev/require-fixed-size"
ALLOW_NON_PREEMPTIBLE = "roadstead.dev/allow-non-preemptible"
PREEMPTIBLE = "roadstead.dev/preemptible"
LOST_POLICY = "roadstead.dev/lost-cluster-policy"
LOST_SECONDS = "roadstead.dev/lost-cluster-seconds"
NOTIFY = "roadstead.dev/notify"
NODE_FAILURE_RETRIES = "roadstead.dev/node-failure-retries"
FLEET_SHARE = "roadstead.dev/fleet-share"
PROVISIONING_TIMEOUT = "roadstead.dev/provisioning-timeout-seconds"
# An agent puts these on the worker's copy of a job.
PHASE = "roadstead.dev/phase"
HELD_TTL = "roadstead.dev/ttl-seconds-after-finished"
# What a conversion between versions could not carry over.
CONVERSION = "roadstead.dev/conversion"

DispatcherName = Literal["AllAtOnce", "Incremental", "Cheapest", "External"]
DISPATCHER_NAMES: dict[str, DispatcherName] = {
    "kueue.x-k8s.io/multikueue-dispatcher-all-at-once": "AllAtOnce",
    "kueue.x-k8s.io/multikueue-dispatcher-incremental": "Incremental",
    "roadstead.dev/multikueue-dispatcher-cheapest": "Cheapest",
    "AllAtOnce": "AllAtOnce",
    "Incremental": "Incremental",
    "Cheapest": "Cheapest",
    "External": "External",
}
_MOST_PIN_BYTES = 4096
_SHORTEST_SILENCE = 10
USUAL_RETRIES, _MOST_RETRIES = 5, 100
_PERCENTAGE = re.compile(r" *([0-9]{1,3}(?:\.[0-9]{1,6})?) *% *")

Prices = dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0)]]]


class Routing(Partial, frozen=True):
    """Where a job asks to run, within what its queue allows."""

    placement: str = ""
    clusters: tuple[str, ...] = ()
    selector: str = ""
    needs_isolation: bool = False
    """No admin submitted it. It is never stored."""
    needs_members: bool = False
    """It is a pod group whose members come and go. It is never stored."""


ANYWHERE = Routing()


def read_dispatcher(text: str, field: str = "") -> DispatcherName:
    """As in Kueue, a name with a domain that is not built in is an outside controller's."""
    if text not in DISPATCHER_NAMES and (
        "/" not in text or text.startswith(("kueue.x-k8s.io/", "roadstead.dev/"))
    ):
        known = "AllAtOnce, Incremental, Cheapest, External, or a controller's name such as example.com/mine"
        raise InvalidError(field, f"{quoted(text)} is not a dispatcher; use {known}")
    return DISPATCHER_NAMES.get(text, "External")


def read_prices(text: str, field: str = "") -> Prices:
    """By flavor, or `*` for any, and then by resource."""
    try:
        return convert(next(read_values(text.encode()), None), Prices)
    except InvalidError as error:
        raise InvalidError(field, f"{error}; write it like {{spot: {{cpu: 0.01, memory: 0.002}}}}") from None


def _read_step_size(text: str, field: str) -> None:
    if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text) > 0):
        raise InvalidError(field, f"{quoted(text)} is not a whole number above 0")


def _read_retries(text: str, field: str) -> None:
    if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text) <= _MOST_RETRIES):
        raise InvalidError(field, f"{quoted(text)} is not a whole number from 0 to {_MOST_RETRIES}")


def read_share(text: str, field: str = "") -> Fraction:
    """The sign is required, since 0.5 could mean a half, or half a percent."""
    if (found := _PERCENTAGE.fullmatch(text)) is None or Fraction(found[1]) > 100:
        raise InvalidError(field, f"{quoted(text)} is not a percentage up to 100; write it like 25% or 12.5%")
    return Fraction(found[1]) / 100


def provisioning_timeout(annotations: Mapping[str, str]) -> float:
    return parse_seconds(annotations.get(PROVISIONING_TIMEOUT, "1800"), "")


def read_switch(text: str, field: str = "") -> bool:
    if text not in ("true", "false"):
        raise InvalidError(field, f'{quoted(text)} is neither "true" nor "false"')
    return text == "true"


def _read_lost_policy(text: str, field: str) -> None:
    if text not in ("Requeue", "Fence", "Wait"):
        raise InvalidError(field, f"{quoted(text)} is not a policy; use Requeue, Fence or Wait")


def check_lost_seconds(seconds: float, field: str) -> None:
    if seconds < _SHORTEST_SILENCE:
        raise InvalidError(
            field, f"must be at least {_SHORTEST_SILENCE} seconds, or a standby could not take over in time"
        )


def _read_clusters(text: str, field: str = "") -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        check_name(name, field)
    return names


Reader = Callable[[str, str], object]
_DISPATCH: dict[str, Reader] = {
    DISPATCHER: read_dispatcher,
    STEP_SIZE: _read_step_size,
    ROUND_SECONDS: parse_seconds,
    WAIT_FOR_CHEAPER: parse_seconds,
}
_IF_LOST: dict[str, Reader] = {
    LOST_POLICY: _read_lost_policy,
    LOST_SECONDS: lambda text, field: check_lost_seconds(parse_seconds(text, field), field),
}
QUEUE_ANNOTATIONS: dict[str, Reader] = {
    NOTIFY: read_targets,
    MIN_RUN_TIME: parse_seconds,
    MAX_PASS_OVER: parse_seconds,
    PREEMPTION_WAIT: parse_seconds,
    PLACEMENT: check_name,
    **dict.fromkeys((REQUIRE_REQUESTS, REQUIRE_FIXED_SIZE, ALLOW_NON_PREEMPTIBLE), read_switch),
    NODE_FAILURE_RETRIES: _read_retries,
    FLEET_SHARE: read_share,
    **_IF_LOST,
}
JOB_ANNOTATIONS: dict[str, Reader] = {
    SIMULATED_SECONDS: parse_seconds,
    SIMULATED_STOP_SECONDS: parse_seconds,
    PLACEMENT: check_name,
    CLUSTERS: _read_clusters,
    CLUSTER_SELECTOR: parse_selector,
    PREEMPTIBLE: read_switch,
    NOTIFY: read_targets,
    NODE_FAILURE_RETRIES: _read_retries,
    **_IF_LOST,
}
_BY_KIND: dict[str, dict[str, Reader]] = {
    "ClusterQueue": QUEUE_ANNOTATIONS,
    "Tenant": QUEUE_ANNOTATIONS,
    "Cohort": {FLEET_SHARE: read_share},
    "ProvisioningRequestConfig": {PROVISIONING_TIMEOUT: parse_seconds},
    "LocalQueue": {PLACEMENT: check_name, NOTIFY: read_targets},
    "MultiKueueConfig": _DISPATCH,
    "Configuration": _DISPATCH,
    "MultiKueueCluster": {PRICES: read_prices},
    "Job": JOB_ANNOTATIONS,
}


def check_annotations(kind: str, annotations: Mapping[str, str]) -> None:
    """A misspelt one is refused, since ignoring it could send a job where it must not go."""
    readers = _BY_KIND.get(kind, {})
    for key, text in annotations.items():
        if key.startswith("roadstead.dev/") and key not in (PHASE, HELD_TTL, CONVERSION):
            field = f"metadata.annotations[{key}]"
            if key not in readers:
                raise InvalidError(
                    field, f"is not an annotation of a {kind}, which has: {', '.join(readers) or 'none'}"
                )
            if key in (CLUSTERS, CLUSTER_SELECTOR) and len(text) > _MOST_PIN_BYTES:
                raise InvalidError(field, f"is longer than {_MOST_PIN_BYTES} characters")
            readers[key](text, field)


def read_routing(annotations: Mapping[str, str]) -> Routing:
    clusters = _read_clusters(annotations[CLUSTERS]) if CLUSTERS in annotations else ()
    return Routing(annotations.get(PLACEMENT, ""), clusters, annotations.get(CLUSTER_SELECTOR, ""))
