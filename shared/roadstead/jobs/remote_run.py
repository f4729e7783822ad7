"""What an adapter is given to work out the status of a job on the hub. Times are in RFC 3339."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from roadstead.api.parsing.documents import Manifest


class RemoteResult(NamedTuple):
    """How a job finished for good."""

    outcome: Literal["succeeded", "failed"]
    reason: str
    message: str
    at: str


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteRun:
    """How far a job of the hub has got, when a copy of it runs or will run on a worker."""

    is_delegated: bool
    """The job's managedBy tells the hub's own controller to leave it alone."""
    waiting_since: str
    granted_at: str | None
    """None while it waits for a cluster."""
    cluster: str
    status: Manifest
    """Of the copy, as its agent last reported it. It has not been validated."""
    result: RemoteResult | None
    """Set once the manager has recorded it, which is later than `status` shows it."""
    pod_status: Manifest = field(default_factory=dict)
    """For a Pod, as `status`."""
    pod_ending: str | None = None
    """For a member of a group, as `result`."""
