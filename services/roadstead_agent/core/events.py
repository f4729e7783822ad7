"""What a shell passes to `AgentMachine.on_event`: everything that does not come from the bus."""

import msgspec

from roadstead.admission.topology.nodes import NodeSnapshot
from roadstead.api.parsing.documents import Manifest
from roadstead.fleet.worker_config import WorkerConfig
from roadstead_agent.core.admitter import AdmitterStatus
from roadstead_agent.core.effects import CheckReferences, ExecutorCall
from roadstead_agent.core.journal import JournalEntry
from roadstead_agent.executor import Adopted, Observation, RequestStatus, RunNodes, UnreadyCause


class CallReturned(msgspec.Struct, frozen=True):
    """The executor has finished a call."""

    call: ExecutorCall
    result: str | Adopted | Observation | None = None
    """The object's UID from `create`, or how the job ended, from `stop` or from a call that was refused."""


class CallFailed(msgspec.Struct, frozen=True):
    """A call to the executor has failed, and may succeed if it is repeated."""

    call: ExecutorCall
    error: str
    at: float


class RunObserved(msgspec.Struct, frozen=True):
    """The executor has seen a change in a run's job."""

    key: str
    observation: Observation


class UnreadyCauseChanged(msgspec.Struct, frozen=True):
    """The cluster gives another reason, or none any more, why a run's pods are not ready."""

    key: str
    cause: UnreadyCause | None


class RunNodesChanged(msgspec.Struct, frozen=True):
    """A run's pods have been bound to further nodes."""

    key: str
    nodes: RunNodes


class RequestChanged(msgspec.Struct, frozen=True):
    """One of a run's ProvisioningRequests has appeared, changed or gone."""

    key: str
    status: RequestStatus


class ObjectExpected(msgspec.Struct, frozen=True):
    """A local job is about to be marked as this run's, so its object is no orphan."""

    key: str


class ObjectFound(msgspec.Struct, frozen=True):
    """The cluster has an object of this run, perhaps left from before a restart."""

    key: str


class ConfigChanged(msgspec.Struct, frozen=True):
    """The cluster's queues, namespaces or served kinds have changed."""

    config: WorkerConfig


class NodesChanged(msgspec.Struct, frozen=True):
    """The cluster's nodes, or the pods on them, have changed."""

    snapshot: NodeSnapshot


class AdmitterAnswered(msgspec.Struct, frozen=True):
    """An admitter outside the agent, such as the worker's Kueue, has a new status for an offer."""

    key: str
    status: AdmitterStatus


class ReferencesChecked(msgspec.Struct, frozen=True):
    """The cluster has been searched for the objects that an offer refers to."""

    check: CheckReferences
    problem: str
    """Empty if it has them all."""
    at: float


class LocalObjectsChanged(msgspec.Struct, frozen=True):
    """A job that was submitted straight to this cluster has appeared, changed or gone."""

    name: str
    """`namespace/kind/name`."""
    items: list[Manifest]
    """All its objects: several for a pod group, and none once it has gone."""


class JournalRead(msgspec.Struct, frozen=True):
    """The store may have lost records, so the journal has been read. It comes before the first step."""

    entries: dict[str, JournalEntry]
    is_recovering: bool


RunEvent = (
    CallReturned
    | CallFailed
    | RunObserved
    | UnreadyCauseChanged
    | RunNodesChanged
    | RequestChanged
    | ObjectExpected
    | ObjectFound
)
ClusterEvent = (
    ConfigChanged | NodesChanged | AdmitterAnswered | ReferencesChecked | LocalObjectsChanged | JournalRead
)
AgentEvent = RunEvent | ClusterEvent
