"""What the agent's machine asks its shell to do, besides writing to the bus."""

from typing import Literal

from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.references import ObjectReference
from roadstead.protocol.machine import Effect
from roadstead_agent.executor import AdoptionRequest, InPlaceAdmission, NodeRequest


class ExecutorCall(Effect, frozen=True):
    """One call to the executor about one run. Answered by `CallReturned` or `CallFailed`."""

    action: Literal["provision", "create", "adopt", "start", "update", "stop", "release", "keep", "remove"]
    key: str
    manifest: Manifest = {}
    config_maps: list[Manifest] = []
    object_uid: str = ""
    in_place: InPlaceAdmission | None = None
    """For `create` and `update`, instead of a manifest, if the job's object is in the cluster already."""
    request: NodeRequest | None = None
    """For `provision`."""
    adoption: AdoptionRequest | None = None
    """For `adopt`."""


class CheckReferences(Effect, frozen=True):
    """Find out whether the cluster has these objects. Answered by `ReferencesChecked`."""

    namespace: str
    references: tuple[ObjectReference, ...]


class SyncKueueWorkload(Effect, frozen=True):
    """Create, update or delete the Kueue Workload of an offer or a run that has changed.

    For an offer, it is answered by `AdmitterAnswered`, then and whenever the Workload changes.
    """

    key: str


class PostEvent(Effect, frozen=True):
    """Post a Kubernetes Event on a local job's object, for its owner to read."""

    item: Manifest
    reason: str
    message: str
    occasion: str
    """Part of the Event's name, so that a repeat on the same occasion makes no second Event."""
