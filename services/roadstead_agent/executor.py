"""What the agent asks of whatever runs its jobs, and what it hears back."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from roadstead.admission.reasons import Reason, sentence
from roadstead.admission.types import Admission
from roadstead.api.catalog import Catalog
from roadstead.api.kueue.types import ProvisioningRequestConfigSpec
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import RoadsteadError
from roadstead.jobs.members import Ending, Members
from roadstead.jobs.pod_set import PodPatch
from roadstead.jobs.references import ObjectReference
from roadstead.jobs.registry import JobRegistry
from roadstead.protocol.nodes import NodeFailure
from roadstead.protocol.records import Adoption, JobSummary, Outcome, PodPostmortem, PodSummary, Report

Spawn = Callable[[Coroutine[Any, Any, None]], Awaitable[None]]
"""Starts a task that the service owns."""

ENLARGED = "Enlarged"
DELETED_ON_WORKER = "DeletedOnWorker"
EVICTED_ON_WORKER = "EvictedOnWorker"
_INTERRUPTIONS = {
    "deleted": DELETED_ON_WORKER,
    "suspended": "SuspendedOnWorker",
    "relabelled": "RelabelledOnWorker",
}
STOPPED_ON_WORKER = frozenset({EVICTED_ON_WORKER, *_INTERRUPTIONS.values()})
"""The reasons which say that somebody other than the leading agent stopped a job, but not who."""


class Observation(msgspec.Struct, frozen=True):
    """What an executor sees of one run's job: how it is doing, or how it ended."""

    outcome: Outcome | None = None
    """Set only when no pod is left."""
    reason: str = ""
    message: Reason = ""
    interrupted: bool = False
    """The job has ended, or somebody else stopped or deleted it. Its pods may still be there."""
    no_status: bool = msgspec.field(default=False, name="untouched")
    """Its operator has written no status. The process executor's result files have the JSON name."""
    failing: bool = False
    """It is bound to fail, and its pods are about to be removed."""
    postmortem: PodPostmortem | None = None
    ready: bool = False
    pods_still_needed: dict[str, int] = {}
    status: Manifest = {}
    node_failure: NodeFailure | None = None
    """With an outcome: the failure of a pod that brought it about, if that may be the node's doing."""
    endings: dict[str, Ending] = {}
    """With `pod_statuses`, by the id of a pod group's member."""
    pod_statuses: dict[str, Manifest] = {}
    needs_update: bool = False
    """The group has a pod to start or to delete."""


FINISHED = Observation(reason="Finished", interrupted=True)
"""The job has a result, which `Executor.stop` will give."""


class RunNodes(NamedTuple):
    """Where a run's pods have been, and what they run. `Report` says more of both."""

    nodes: tuple[str, ...] = ()
    program: str = ""


class RequestStatus(NamedTuple):
    """What the autoscaler says of one of a run's ProvisioningRequests."""

    number: int
    name: str
    state: Literal["pending", "provisioned", "failed", "deleted"]
    message: str = ""
    details: dict[str, str] = {}


class NodeRequest(msgspec.Struct, frozen=True):
    """What to ask the autoscaler for."""

    job: JobSummary
    number: int
    spec: ProvisioningRequestConfigSpec
    patches: dict[str, PodPatch]
    """Of the pod sets that need nodes."""
    labels: dict[str, str]
    manifest: Manifest | None
    """The job as it was submitted. None if its object is in the cluster."""


class UnreadyCause(NamedTuple):
    """The cluster's own reason why a run's pods are not all ready."""

    reason: str
    message: str


def interruption(kind: str, action: Literal["deleted", "suspended", "relabelled"]) -> Observation:
    return Observation(
        reason=_INTERRUPTIONS[action], message=f"The {kind} was {action} on the worker.", interrupted=True
    )


def enlargement(excess: str) -> Observation:
    return Observation(
        reason=ENLARGED, message=f"It was made larger on the worker: {excess}.", interrupted=True
    )


class InPlaceAdmission(msgspec.Struct, frozen=True):
    """What to write on a job that its owner created in this cluster, so that it runs there with no copy."""

    job: JobSummary
    patches: dict[str, PodPatch]
    labels: dict[str, str]
    annotations: dict[str, str]
    members: Members | None = None


class AdoptionRequest(msgspec.Struct, frozen=True):
    """A job that Kueue has started in this cluster, and what the manager knows of it."""

    job: JobSummary
    adoption: Adoption
    admission: Admission
    labels: dict[str, str]
    members: Members | None
    is_in_place: bool


class Adopted(NamedTuple):
    """The UID of an adopted job's object, and the quota that it holds in this cluster."""

    object_uid: str
    admission: Admission


class CannotRunError(RoadsteadError):
    """An executor cannot run a job, and trying again would not help.

    The outcome `rejected` lets another cluster try, and `failed` ends the job.
    """

    def __init__(self, outcome: Outcome, reason: str, message: Reason) -> None:
        super().__init__(sentence(message, None))
        self.observation = Observation(outcome, reason, message)


class Observer(Protocol):
    """The agent as an executor sees it: where to report changes, and what may be asked about runs."""

    @property
    def registry(self) -> JobRegistry: ...

    def found(self, key: str) -> None:
        """Something of this run exists, perhaps left from before a restart."""

    def observed(self, key: str, observation: Observation) -> None:
        """The run's job has changed."""

    def set_unready_cause(self, key: str, cause: UnreadyCause | None) -> None:
        """It is shown to the job's owner for as long as the pods are not ready."""

    def set_nodes(self, key: str, nodes: RunNodes) -> None: ...

    def set_request_status(self, key: str, status: RequestStatus) -> None: ...

    def report_of(self, key: str) -> Report | None:
        """A live run's latest."""

    def is_running(self, key: str) -> bool:
        """The run has been granted, and has no final report yet."""

    def job_of(self, key: str) -> JobSummary | None:
        """None unless the run is live, and its grant or its report has been read."""

    def is_in_place(self, key: str) -> bool:
        """The run is live, and its owner created its objects in this cluster."""

    def members_of(self, key: str) -> Members | None:
        """Of a live run of pods, if the manager or the agent keeps track of them."""

    def charged_job(self, key: str) -> JobSummary | None:
        """A running job, with as many pods as it has quota for. None if it runs in place."""

    def set_served_kinds(self, kinds: tuple[str, ...]) -> None:
        """The kinds of job that can run from now on."""


class Executor(Protocol):
    """Creates, starts, stops and removes jobs on one cluster. Runs are named by run key.

    Every call is safe to repeat, and one that raises `RoadsteadError` or `OSError` is repeated. The calls
    that change one run never overlap.
    """

    async def open(self, observer: Observer, spawn: Spawn, registry: JobRegistry) -> None:
        """Returns once it knows which runs exist, and has said which kinds it serves."""

    async def missing(
        self, namespace: str, references: tuple[ObjectReference, ...]
    ) -> list[ObjectReference]: ...

    async def provision(self, key: str, request: NodeRequest) -> None:
        """Make the request, in the place of the run's earlier ones. `stop` and `clean_up` remove it."""
        raise CannotRunError("rejected", "Refused", "only a Kubernetes worker can provision nodes")

    async def create(self, key: str, manifest: Manifest, config_maps: list[Manifest]) -> str:
        """Make the job's object, suspended, and return its UID."""

    async def admit_in_place(self, key: str, admission: InPlaceAdmission) -> str:
        """As `create`, for an object that is there already."""
        raise CannotRunError("rejected", "Refused", "only a Kubernetes worker can run a job in place")

    async def adopt(self, key: str, request: AdoptionRequest, catalog: Catalog) -> Adopted:
        """As `create`, for a job that runs already."""
        raise CannotRunError("rejected", "Refused", "only a Kubernetes worker can adopt a job")

    async def release(self, key: str) -> None:
        """Forget a job that runs in place, and leave it running."""
        return

    async def start(self, key: str, object_uid: str) -> None:
        """Let it run, or adopt it if it already does, and from now on report it to the observer."""

    async def update_members(
        self, key: str, manifest: Manifest, config_maps: list[Manifest], in_place: InPlaceAdmission | None
    ) -> None:
        """Start the pods that have joined a running group, and delete those that have left it."""
        return

    async def stop(self, key: str) -> Observation:
        """Returns when its pods are gone: with its result if it has one, else as stopped."""

    async def clean_up(self, key: str, keep: bool) -> None:
        """Its final report is stored. Remove the object and its logs, unless they are to be kept."""

    async def pods(self, key: str) -> list[PodSummary]:
        """Oldest first."""

    def read_log(
        self, key: str, pod: str, container: str, tail: int | None, follow: bool, marked: bool = False
    ) -> AsyncGenerator[str, None]:
        """All of it or its last `tail` lines, and with `follow` what comes until the container ends.

        With `marked`, each line begins with its time or its offset, as `LogPiece` says.
        """
