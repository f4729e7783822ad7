"""Everything that is stored in JetStream. Each kind of record has one kind of writer.

One job leaves these records, in this order:

- `WorkloadRecord`: intake has accepted it.
- `Reservation`, in a `LedgerEntry`: quota has given it quota.
- `Claim`: an agent has room for it.
- `Attempt` and `Grant`: dispatch has given it to that agent's cluster.
- `Report`: the agent says how it is going, and how it ended.
"""

from typing import Literal

import msgspec

from roadstead.admission.reasons import Detail, Joined, Reason, Unscreened
from roadstead.admission.types import Admission, PodSetAdmission
from roadstead.api.annotations import ANYWHERE, USUAL_RETRIES, Routing, provisioning_timeout
from roadstead.api.catalog import Catalog, InactiveReason, PriorityClasses
from roadstead.api.kueue.configuration import Readiness
from roadstead.api.kueue.types import ProvisioningRequestConfigSpec
from roadstead.api.meta import PRIORITY_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.members import Ending, Members
from roadstead.jobs.pod_set import NodePlacement, PodSet
from roadstead.jobs.pod_set_updates import PodSetUpdate
from roadstead.jobs.references import ObjectReference
from roadstead.protocol.nodes import NO_NODE_RULES, NodeFailure, NodeRules, NodeSummary, SetAside

FORMAT = 1
NO_MANIFEST = msgspec.Raw(b"null")

Outcome = Literal["succeeded", "failed", "stopped", "rejected"]
RESULTS = ("succeeded", "failed")
PODS_READY_TIMEOUT = "PodsReadyTimeout"
CLUSTER_LOST = "ClusterLost"
DECLINED = "Declined"
WAITING_FOR_REPLACEMENTS = "WaitingForReplacementPods"
HANDED_BACK = "HandedBack"
SIMULATED = "Simulated"
EXTERNAL_KIND = "Workload"
"""The kind of a Workload that somebody else created on the hub, and that their controller runs."""
HUB = "(hub)"
"""Stands for the hub where it has no agent. No cluster can have this name."""


class Message(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True, gc=False):
    """Anything that is sent over the bus, or that is part of something which is.

    Unknown fields are skipped, so a newer writer may add some within one format. A field's JSON name never
    changes, because stored records and older agents use it. `name=` gives it where the Python name differs.
    """


class Record(Message, tag_field="format", tag=FORMAT, frozen=True, kw_only=True):
    """A message that is stored in a stream. It carries the number of its format."""

    traceparent: str = ""


class ObjectRecord(Record, frozen=True):
    """One configuration object. Intake writes it."""

    manifest: Manifest
    uid: str
    created: float
    generation: int = 1
    deleted: bool = False
    from_hub: bool = False


class AdmissionCheckState(Message, frozen=True):
    """What an outside controller has said of one attempt, like Kueue's type of the same name."""

    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    attempt: int
    at: float
    message: str = ""
    requeue_after: float = 0.0
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class Nominated(Message, frozen=True):
    """An outside dispatcher's choice of clusters for one attempt."""

    attempt: int
    clusters: tuple[str, ...]


class SourceObjects(Message, frozen=True):
    """The objects that a job was read from, where its owner created it in a cluster."""

    uids: tuple[str, ...]
    size: str
    """A digest of its queue and its pods, as they then were."""
    run_seconds: float = 0.0
    """For how long the job ran before an edit gave it this workload, whose time limit is that much less."""
    parent: str = ""
    """The StatefulSet or LeaderWorkerSet that a pod group lasts as long as: `kind/name/index`."""


class LostClusterPolicy(Message, frozen=True):
    """What a job asks for, should its cluster be lost. Its queue decides whatever it leaves empty."""

    policy: str = ""
    seconds: float = 0.0
    stop_seconds: int = 30
    """The longest that its pods may take to stop."""


class Priority(Message, frozen=True):
    """The priority that a job was given. It keeps this even if its class is deleted."""

    value: int
    asked: str = ""
    """The WorkloadPriorityClass that the job named then."""
    follows: str = ""
    """The WorkloadPriorityClass that it came from. An edit of that still changes it, as in Kueue."""


class Submitter(Message, frozen=True):
    """Who submitted a job, and whether they were an admin then."""

    name: str
    is_admin: bool = False


class Adoption(Message, frozen=True):
    """Where a job that Kueue has started runs, for an agent to take it over as it is."""

    workload: str
    """The name of Kueue's Workload."""
    pod_sets: tuple[str, ...]
    """Kueue's names for them."""
    cluster: str = ""
    """Empty for the hub."""
    undo: str = "[]"
    """A JSON Patch that takes what Kueue has added out of its spec."""


class InheritedQuota(Message, frozen=True):
    """Quota that a Workload on the hub holds already, so that this attempt gets it without waiting."""

    attempt: int
    admission: Admission
    adoption: Adoption | None = None


class StopRequest(Message, frozen=True):
    """Why intake wants one attempt of an external Workload evicted."""

    attempt: int
    reason: str
    message: str


class ExternalResult(Message, frozen=True):
    """What an external Workload's Finished condition says."""

    outcome: Literal["succeeded", "failed"]
    reason: str
    message: str


class ExternalState(Message, frozen=True):
    """What intake has seen of an external Workload on the hub. It takes the place of an agent's reports."""

    started: int = 0
    """The latest attempt for which the Workload has been seen admitted."""
    stopped: int = 0
    """The latest attempt for which its controller has no pods, and will make none."""
    stopped_for: "Eviction | None" = None
    """The eviction that it had then. Dispatch may read this before it reads the same in the ledger."""
    stop_request: StopRequest | None = None
    is_unready: bool = False
    """Its controller says that its pods are not all ready."""
    result: ExternalResult | None = None
    hold: str = ""
    """Why it is kept out of its queue."""


class WorkloadRecord(Record, frozen=True, kw_only=True):
    """One submitted job. Intake writes it."""

    uid: str
    kind: str
    namespace: str
    name: str
    queue: str
    created: float
    pod_sets: tuple[PodSet, ...]
    digest: str
    labels: dict[str, str] = {}
    pod_priority_class: str = ""
    max_run_seconds: float | None = None
    config_seq: int = 0
    """The sequence of the objects stream when it was accepted.

    No service decides on it before reading that far.
    """
    active: bool = True
    activation: int = 0
    """How often it has been made active again."""
    checks: dict[str, AdmissionCheckState] = {}
    routing: Routing = ANYWHERE
    nominated: Nominated | None = None
    references: tuple[ObjectReference, ...] = msgspec.field(default=(), name="needs")
    wanted_references: tuple[ObjectReference, ...] = ()
    """Objects that it can start without, such as pull secrets."""
    container_sizes: str = msgspec.field(default="", name="sketch")
    """What its containers request, encoded, so that a worker can apply its own defaults to them."""
    rule_flags: tuple[str, ...] = msgspec.field(default=(), name="traits")
    api_version: str = ""
    """Of a kind that is not built in."""
    members: dict[str, str] = {}
    """For a pod group, each member's digest."""
    missing_members: int = msgspec.field(default=0, name="lacking")
    """How many members are yet to come. Until they have, it is in no queue."""
    group: Members | None = None
    """For a pod group that may start, or a Pod of the hub. The manifest has those that may yet be created."""
    if_lost: LostClusterPolicy = LostClusterPolicy()
    node_failure_retries: int | None = None
    """None leaves it to its queue."""
    notify: tuple[str, ...] = ()
    """The NotificationTargets that it names."""
    source: SourceObjects | None = msgspec.field(default=None, name="home")
    """Set if it came from the hub."""
    external: ExternalState | None = None
    """Set if its kind is `EXTERNAL_KIND`."""
    prebuilt: str = ""
    """The name of its Workload on the hub, if somebody created that before the job."""
    inherited: InheritedQuota | None = None
    is_handed_back: bool = False
    """Kueue has a Workload for it again, so it is to give up its quota and go on running."""
    gates: tuple[str, ...] = ()
    """The controllers that keep it out of its queue, by the annotation `admission-gated-by`."""
    priority: Priority | None = None
    submitter: Submitter | None = None
    """A job that was stored without one counts as an admin's."""
    is_lenient: bool = False
    """Its submitter asked that unknown fields be let through."""
    config_maps_digest: str = ""
    deleted: bool = False
    manifest: msgspec.Raw = NO_MANIFEST
    config_maps: msgspec.Raw = NO_MANIFEST

    @property
    def key(self) -> str:
        """Its namespace, kind and name. A later job may have the same key, under a new UID."""
        return workload_key(self.namespace, self.kind, self.name)

    def adopted_in(self, attempt: int) -> InheritedQuota | None:
        """None unless Kueue has started the job, and an agent has to adopt it for that attempt."""
        held = self.inherited
        return held if held and held.adoption and held.attempt == attempt else None

    def pod_set_updates(self, attempt: int) -> list[PodSetUpdate]:
        """What the checks that are ready add to the pods of that attempt."""
        ready = (each for each in self.checks.values() if (each.state, each.attempt) == ("Ready", attempt))
        return [update for check in ready for update in check.pod_set_updates]

    @property
    def is_admins(self) -> bool:
        return self.submitter is None or self.submitter.is_admin

    @property
    def allowed_routing(self) -> Routing:
        routing = self.routing
        if self.group is not None and not self.group.is_plain:
            routing = msgspec.structs.replace(routing, needs_members=True)
        return routing if self.is_admins else msgspec.structs.replace(routing, needs_isolation=True)

    def after(self, last: "Attempt | None") -> "WorkloadRecord":
        """A pod group with the ends that its attempts have had, and only the pods that it still needs."""
        if self.group is None:
            return self
        group = self.group.with_endings(last.ended_members) if last else self.group
        return msgspec.structs.replace(self, group=group, pod_sets=group.with_needed_counts(self.pod_sets))

    @property
    def priority_classes(self) -> tuple[str, str]:
        return self.labels.get(PRIORITY_LABEL, ""), self.pod_priority_class

    @property
    def priority_source(self) -> PriorityClasses | int:
        given = self.priority
        if given is None or given.asked != self.labels.get(PRIORITY_LABEL, ""):
            return PriorityClasses(*self.priority_classes)
        return PriorityClasses(given.follows, "", was_found=True) if given.follows else given.value

    def priority_in(self, catalog: Catalog) -> int | InactiveReason:
        return source if isinstance(source := self.priority_source, int) else catalog.priority(*source)

    def with_priority(self, catalog: Catalog) -> "WorkloadRecord":
        """The workload with its priority fixed.

        It is unchanged if it has one, or its class does not exist.
        """
        asked = self.labels.get(PRIORITY_LABEL, "")
        if (self.priority and self.priority.asked == asked) or not isinstance(
            value := self.priority_in(catalog), int
        ):
            return self
        follows = catalog.get("WorkloadPriorityClass", asked or "default")
        return msgspec.structs.replace(self, priority=Priority(value, asked, follows.key if follows else ""))

    @property
    def priority_class(self) -> str:
        return self.labels.get(PRIORITY_LABEL) or self.pod_priority_class


def deletion_of(workload: WorkloadRecord) -> WorkloadRecord:
    """The record that says that a job was deleted.

    It is as small as can be, so that a full stream has room for it, but it still says whom to notify.
    """
    return WorkloadRecord(
        uid=workload.uid,
        kind=workload.kind,
        namespace=workload.namespace,
        name=workload.name,
        queue=workload.queue,
        created=workload.created,
        pod_sets=(),
        digest="",
        notify=workload.notify,
        submitter=workload.submitter,
        deleted=True,
        traceparent=workload.traceparent,
    )


def deletion_for(uid: str, key: str) -> WorkloadRecord:
    """The same, for a job whose workload is gone."""
    namespace, kind, name = key.split("/")
    return WorkloadRecord(
        uid=uid,
        kind=kind,
        namespace=namespace,
        name=name,
        queue="",
        created=0.0,
        pod_sets=(),
        digest="",
        deleted=True,
    )


def workload_key(namespace: str, kind: str, name: str) -> str:
    return f"{namespace}/{kind}/{name}"


# Records and agents of the previous release give these reasons as plain text, which may name another team's
# job. A tenant is shown the sentence here instead.
_UNSCREENED = {
    "Preempted": "Preempted to make room for another job. It will restart from the beginning.",
    "NoRoom": "it had no room",
    "NoCluster": "No cluster can take it any more.",
}


def as_stored(reason: str, explanation: Reason) -> tuple[str, Detail | None]:
    """Split an explanation into a record's `message` and `detail`. `reason` is the record's reason code.

    Under the codes in `_UNSCREENED` a `message` is hidden from tenants, so text that is safe goes into
    `detail`.
    """
    if not isinstance(explanation, str):
        return "", explanation
    return ("", Joined((explanation,))) if reason in _UNSCREENED else (explanation, None)


def _from_stored(reason: str, message: str, detail: Detail | None) -> Reason:
    return detail or (Unscreened(message, _UNSCREENED[reason]) if reason in _UNSCREENED else message)


class Eviction(Message, frozen=True):
    """The manager's decision that a job must give its quota back."""

    reason: str
    message: str
    at: float
    by: str = ""
    """The UID of the workload that displaced it."""
    cause: str = ""
    deactivates: bool = False
    detail: Detail | None = None
    """In the place of `message`. Readers use `why`."""

    @classmethod
    def of(cls, reason: str, explanation: Reason, at: float, by: str = "", cause: str = "") -> "Eviction":
        message, detail = as_stored(reason, explanation)
        return cls(reason, message, at, by, cause, detail=detail)

    @property
    def why(self) -> Reason:
        return _from_stored(self.reason, self.message, self.detail)

    @property
    def is_deactivation_for_cause(self) -> bool:
        """What Kueue calls deactivated by Kueue: for its time limit, its requeuing limit, or by a check."""
        return self.reason == "Deactivated" and bool(self.cause)


class Reservation(Message, frozen=True, kw_only=True):
    """The quota that one job holds for one attempt. Quota writes it, as part of a `LedgerEntry`."""

    uid: str
    workload: str
    """The workload's key."""
    attempt: int
    admission: Admission
    priority: int = 0
    activation: int = 0
    eviction: Eviction | None = None
    """Set once the job must give the quota back. It holds the quota until its attempt has ended."""
    traceparent: str = ""
    cluster: str = ""
    """Where quota has booked room for it, so it is offered there first. Another cluster may still win it."""
    avoid: dict[str, float] = {}
    """Clusters that it is not offered to, and until when. 0 is for the whole attempt."""

    def checked_pod_sets(self, workload: WorkloadRecord) -> tuple[PodSetAdmission, ...]:
        """Its pod sets, with the node selectors and tolerations that admission checks have added."""
        pod_sets = self.admission.pod_sets
        for update in workload.pod_set_updates(self.attempt) if workload.checks else ():
            pod_sets = tuple(
                msgspec.structs.replace(each, placement=each.placement.plus(update.placement))
                if each.name == update.name
                else each
                for each in pod_sets
            )
        return pod_sets


class LedgerEntry(Record, frozen=True):
    """One write to the log of reservations. Quota writes it."""

    leader: str
    reserved: tuple[Reservation, ...] = ()
    """New or changed, and whole. An eviction is a change."""
    released: tuple[str, ...] = ()
    snapshot: tuple[int, int] | None = None
    """Which part this is, from 0, and of how many. A whole snapshot replaces all that came before."""
    consumed: dict[str, dict[str, float]] = {}
    """Past use by LocalQueue, for admission fair sharing."""
    sampled_at: float = 0.0


class Claim(Record, frozen=True):
    """An agent's claim on an offered job. Only the first in each round of offers is stored."""

    token: str


class AttemptEnd(Message, frozen=True):
    """How and when an attempt ended. Only `succeeded` and `failed` finish the job."""

    outcome: Outcome
    at: float
    reason: str = ""
    message: str = ""
    eviction: Eviction | None = None
    """Set if the manager ended it."""
    requeue_at: float = 0.0
    """If its pods were not ready in time, when it may be queued again."""
    loses_place: bool = False
    """The job is queued again as of this time, and not as of its creation."""
    detail: Detail | None = None
    """In the place of `message`. Readers use `why`."""

    @property
    def why(self) -> Reason:
        """The explanation. That of a success or failure is about the job alone, so it is never screened."""
        return (
            self.message if self.outcome in RESULTS else _from_stored(self.reason, self.message, self.detail)
        )


class PastAttempt(Message, frozen=True):
    """An attempt that has ended, as it is kept in the job's history."""

    number: int
    cluster: str
    granted_at: float
    ending: AttemptEnd


class Backoff(Message, frozen=True):
    """A pause before a cluster that gave a job back is asked again."""

    since: float
    seconds: float
    why: Reason
    is_full: bool = False
    """The cluster did not refuse the job itself, but had less room than the manager thought."""


class Attempt(Record, frozen=True, kw_only=True):
    """A workload's latest attempt, and the truth about where it runs. Dispatch writes it."""

    uid: str
    workload: str
    number: int
    admission: Admission
    priority: int = 0
    activation: int = 0
    cluster: str = ""
    granted_at: float = 0.0
    pods_still_needed: dict[str, int] = msgspec.field(default_factory=dict, name="needed")
    ending: AttemptEnd | None = None
    earlier: tuple[PastAttempt, ...] = ()
    earlier_run_seconds: float = 0.0
    """Summed over the attempts since it was last made active."""
    timeouts: int = 0
    """How often its pods were not ready in time, since it was last made active."""
    discarded: bool = False
    """The job finished and was deleted, and its cluster has been told to remove what is left."""
    lost_after: float = 900.0
    """The silence after which its cluster is given up. 0 is never."""
    fence_after: float = 0.0
    """The silence after which its cluster must stop it. 0 is never."""
    backoffs: dict[str, Backoff] = {}
    """By cluster. They outlast the attempt, so that each pause can be longer than the last."""
    worker_flavors: tuple[str, ...] = ()
    """The flavors that its cluster chose, if the manager charged others."""
    failed_nodes: tuple[tuple[str, str], ...] = ()
    """The cluster and the node of each failure for which it was queued again since it was made active."""
    unschedulable_since: float = 0.0
    """Set while its pods find no node, no autoscaler is adding one, and it may be moved for that."""
    is_provisioning: bool = False
    """It waits for its nodes, which is not run time. So `granted_at` is set anew when it has them."""
    ended_members: dict[str, Ending] = {}
    """By id, the members of a pod group that have ended, in this attempt or an earlier one."""

    @property
    def key(self) -> str:
        return run_key(self.uid, self.number)

    @property
    def is_external(self) -> bool:
        """No agent runs it, so it has no grant and no report."""
        return f"/{EXTERNAL_KIND}/" in self.workload

    @property
    def result(self) -> AttemptEnd | None:
        """Set once the job has finished for good."""
        return self.ending if self.ending is not None and self.ending.outcome in RESULTS else None

    @property
    def history(self) -> tuple[PastAttempt, ...]:
        """The latest attempts that have ended, oldest first."""
        if self.ending is None:
            return self.earlier
        return (*self.earlier, PastAttempt(self.number, self.cluster, self.granted_at, self.ending))

    @property
    def is_repeat(self) -> bool:
        """Whether it is, or may turn out to be, one more refusal by a cluster that has refused the job."""
        rejected = (past for past in self.earlier if past.ending.outcome == "rejected")
        reasons = {past.ending.reason for past in rejected if past.cluster == self.cluster}
        if self.ending is None:  # The backoff goes once the job runs there.
            return bool(reasons) and self.cluster in self.backoffs
        return self.ending.outcome == "rejected" and self.ending.reason in reasons


def is_active(workload: WorkloadRecord, attempt: Attempt | None) -> bool:
    """Whether the job may be queued. Its owner can deactivate it, and so can an eviction."""
    if attempt is None or attempt.ending is None or attempt.activation != workload.activation:
        return workload.active
    return workload.active and not (attempt.ending.eviction and attempt.ending.eviction.deactivates)


def run_seconds(last: Attempt | None, activation: int) -> float:
    """For how long a job has run in attempts that have ended, since it was last made active."""
    if last is None or last.activation != activation:
        return 0.0
    return last.earlier_run_seconds + (
        last.ending.at - last.granted_at if last.ending and last.cluster and not last.is_provisioning else 0
    )


def requeue_time(workload: WorkloadRecord, attempt: Attempt | None) -> float:
    """When the backoff for pods that were not ready is over. Making a job active again ends it."""
    return (
        attempt.ending.requeue_at
        if attempt and attempt.ending and attempt.activation == workload.activation
        else 0.0
    )


class JobSummary(Message, frozen=True, kw_only=True):
    """What a cluster may know about a job before it has won it."""

    uid: str
    attempt: int
    kind: str
    namespace: str
    name: str
    local_queue: str
    cluster_queue: str
    created: float
    pod_sets: tuple[PodSet, ...]
    priority: int = 0
    references: tuple[ObjectReference, ...] = msgspec.field(default=(), name="needs")
    wanted_references: tuple[ObjectReference, ...] = ()
    """Objects that it can start without, such as pull secrets."""
    traceparent: str = ""
    container_sizes: str = msgspec.field(default="", name="sketch")
    rule_flags: tuple[str, ...] = msgspec.field(default=(), name="traits")
    readiness: Readiness = Readiness()
    source: SourceObjects | None = msgspec.field(default=None, name="home")
    fence_after: float = 0.0
    is_admins: bool = True
    is_lenient: bool = False
    tenant: str = ""
    node_failure_retries: int = USUAL_RETRIES
    """How many more times it may be queued again for a failure of its node. An older grant does not say."""

    @property
    def key(self) -> str:
        return run_key(self.uid, self.attempt)

    @property
    def workload(self) -> str:
        return workload_key(self.namespace, self.kind, self.name)


def run_key(uid: str, attempt: int) -> str:
    """Names one attempt of one job, in subjects and in messages."""
    return f"{uid}.{attempt}"


def uid_of(key: str) -> str:
    """The workload's UID in a run key."""
    return key.partition(".")[0]


def attempt_number_of(key: str) -> int:
    """0 if it is no run key. An agent can write any subject under its cluster's."""
    number = key.partition(".")[2]
    return int(number) if number.isascii() and number.isdecimal() and len(number) < 10 else 0


class Provisioning(Message, frozen=True):
    """How a job's nodes are to be asked for, by the ProvisioningRequestConfig of one of its checks."""

    spec: ProvisioningRequestConfigSpec
    timeout: float
    """After so many seconds the cluster passes the job on. 0 is never."""

    @classmethod
    def of(cls, catalog: Catalog, admission: Admission) -> "Provisioning | None":
        item = catalog.provisioning_config(admission.queue, admission.flavors)
        return cls(item.body.spec, provisioning_timeout(item.metadata.annotations)) if item else None


class Grant(Record, frozen=True):
    """Permission for one cluster to run one attempt, or the withdrawal of it. Dispatch writes it."""

    state: Literal["granted", "revoked", "discarded"]
    """Discarded: the job finished and was then deleted, so what is left of it may go."""
    job: JobSummary | None = None
    labels: dict[str, str] = {}
    placements: tuple[NodePlacement, ...] = ()
    manifest: msgspec.Raw = NO_MANIFEST
    config_maps: msgspec.Raw = NO_MANIFEST
    abandoned: bool = False
    """The manager has gone on without this attempt. The agent keeps its objects only if it succeeded."""
    node_rules: NodeRules = NO_NODE_RULES
    provisioning: Provisioning | None = None
    """That of the manager's queue. The worker's own goes first."""
    pod_set_updates: tuple[PodSetUpdate, ...] = ()
    """For their labels and annotations. The rest is in `placements`."""
    members: Members | None = None
    """Of a pod group. When they change, the grant is written again."""
    inherited: InheritedQuota | None = None
    """Set if Kueue has started the job there."""
    is_handed_back: bool = False
    """It is revoked so that Kueue can take the job over, and the job must not be stopped."""


class PodSummary(Message, frozen=True):
    """The state of one pod, as a job's owner is shown it."""

    name: str
    phase: str
    containers: tuple[str, ...] = ()
    """Those that have started, and so have logs."""
    reason: str = ""
    message: str = ""
    exit_code: int | None = None


class LogChunk(Message, frozen=True):
    """A piece of one container's log."""

    pod: str
    container: str
    text: str


class PodPostmortem(Message, frozen=True):
    """What is kept of pods that failed or were stopped."""

    pods: tuple[PodSummary, ...] = ()
    tail: tuple[LogChunk, ...] = ()


class Recovered(Message, frozen=True):
    """Marks a report that an agent has given to a store which had lost it."""

    workload: str
    """The job's key, since the store may not know the job at all."""
    has_object: bool = False


class Report(Record, frozen=True):
    """What became of a grant. That cluster's agent writes it, and never changes a final one."""

    state: Literal["starting", "running", "succeeded", "failed", "stopped", "rejected"]
    at: float
    object_uid: str = ""
    reason: str = ""
    message: str = ""
    ready_at: float = 0.0
    unready_since: float = 0.0
    pods_still_needed: dict[str, int] = msgspec.field(default_factory=dict, name="needed")
    status: Manifest = {}
    postmortem: PodPostmortem | None = msgspec.field(default=None, name="remains")
    job: JobSummary | None = None
    admission: Admission | None = None
    """On the worker. With `job`, what a restarted agent needs to book the room again."""
    detail: Detail | None = None
    """In the place of `message`, if the job was stopped or rejected."""
    recovered: Recovered | None = None
    nodes: tuple[str, ...] = ()
    """Some of those that its pods have been on, and that have not failed them."""
    program: str = ""
    """A digest of its pods' images and commands, by which the manager tells which jobs are alike."""
    node_failure: NodeFailure | None = None
    kept_off: tuple[str, ...] = ()
    """The nodes that were set aside when it was granted, and that its pods' affinity rules out."""
    members: Members | None = None
    """Those of its grant, with their ends."""
    pod_statuses: dict[str, Manifest] = {}
    """By id, for the members that have been started."""

    @property
    def outcome(self) -> Outcome | None:
        return None if self.state == "starting" or self.state == "running" else self.state


class WorkerConfigRecord(Message, frozen=True):
    """A worker's own configuration, so that the manager can work out what it would admit."""

    objects: tuple[Manifest, ...] | None = None
    """None if it has no quota of its own, or too much configuration to send."""
    namespaces: tuple[str, ...] | None = None
    """None if any will do, or there are too many."""
    unusable: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()
    """Patterns of the namespaces that its owner accepts. Empty for all."""
    protected: tuple[str, ...] = ("kube-system", "roadstead-system")
    """Namespaces that are accepted only if `allowed` has their very names."""
    beside_kueue: bool = False
    """Its agent is to admit jobs itself, but Kueue is installed."""


class ClusterRecord(Record, frozen=True):
    """What a cluster offers. Its agent writes it."""

    executor: str
    version: str
    kinds: tuple[str, ...]
    labels: dict[str, str] = {}
    config: WorkerConfigRecord = msgspec.field(default=WorkerConfigRecord(), name="site")
    on_hub: bool = False
    """It is the hub's own cluster, so it runs the hub's jobs in place."""
    asks_kueue: bool = False
    """The cluster's own Kueue admits its jobs, so an offer to it must include the manifest."""
    trusts_submitters: bool = False
    """Its process executor, which isolates nothing, runs jobs that no admin submitted."""
    installed_by: str = ""
    """`helm` or `hand`, for `doctor`'s remedies. An agent of the last release does not say."""
    follows_members: bool = False
    """It gives each member of a pod group a state of its own."""

    @property
    def takes_submitters_jobs(self) -> bool:
        return self.executor != "process" or self.trusts_submitters


class PlacementRecord(Record, frozen=True):
    """The clusters that one Placement has chosen. Dispatch writes it."""

    placement: str
    reason: str
    """Open Cluster Management's word for whether it got all that it asked for, or `Deleted`."""
    chosen: dict[str, int] = {}
    """In order, with their scores."""
    passed_over: dict[str, str] = {}


class LocalUsage(Message, frozen=True):
    """What jobs that the manager does not know of hold in one of a worker's queues."""

    queue: str
    priority: int | None
    """None for those that cannot be preempted."""
    usage: dict[str, int]
    """By `flavor/resource`."""


class ClusterLiveness(Record, frozen=True):
    """What a cluster's heartbeats say, or that they have stopped. Dispatch writes it, for quota to read."""

    absent: bool
    silent_seconds: float = 0.0
    """For how long dispatch has watched its lease stay at `lease_seq`."""
    lease_seq: int = 0
    local_usage: tuple[LocalUsage, ...] = ()
    nodes: NodeSummary | None = None
    """None if its agent knows of no nodes."""
    set_aside: tuple[SetAside, ...] = ()


class Lease(Record, frozen=True):
    """Says which process leads a service. Each candidate may write it, by compare-and-set."""

    holder: str
    at: float
    """By the holder's monotonic clock, so only one holder's times can be compared."""


class Credential(Record, frozen=True):
    """A token, a key for signed submissions, or a cluster's access to the bus. Intake writes it.

    It holds nothing that could be used in the credential's place.
    """

    kind: Literal["token", "signing-key", "cluster"]
    name: str
    created: float
    serial: str
    """What its secret derives from, or for a token its hash. Empty once it is revoked."""
    role: str = ""
    namespaces: tuple[str, ...] = ()
    """Empty for all."""
    expires: float = 0.0
    former: dict[str, float] = {}
    """A cluster's earlier serials, and when each is revoked."""
    cutoff: int = 0
    """Every credential of a cluster that is dated no later is revoked, even one that is not on record."""
    priority_classes: tuple[str, ...] | None = None
    service_accounts: tuple[str, ...] | None = None
    local_queues: tuple[str, ...] | None = None
    """What a submitter's jobs may name. None for any."""

    def revoked(self, now: float) -> "Credential":
        cutoff = max(int(now), self.cutoff + 1) if self.kind == "cluster" else 0
        former = dict.fromkeys(filter(None, (*self.former, self.serial)), 0.0) if cutoff else {}
        return msgspec.structs.replace(self, serial="", former=former, cutoff=cutoff)


class AuditEntry(Record, frozen=True):
    """What one caller changed. Intake writes it just before the changes themselves."""

    at: float
    by: str
    changes: tuple[str, ...]


class Bookmark(Message, frozen=True):
    """How far the streams of attempts and of workloads have been searched for events to notify."""

    attempts: int = 0
    workloads: int = 0
    at: float = 0.0
    """The latest time in those attempts, by dispatch's clock."""


class PendingNotification(Message, frozen=True):
    """One event of a job, ready to be posted."""

    id: str
    uid: str
    namespace: str
    kind: str
    step: int
    """Orders the events of one job."""
    queued_at: float
    body: msgspec.Raw
    traceparent: str = ""


class Deliveries(Record, frozen=True):
    """The events still to be sent to one NotificationTarget: `undelivered`, and all after `bookmark`.

    Intake writes it.
    """

    target_uid: str
    """Empty once the target is deleted."""
    bookmark: Bookmark = Bookmark()
    undelivered: tuple[PendingNotification, ...] = msgspec.field(default=(), name="held")
    waiting: int = 0
    error: str = msgspec.field(default="", name="trouble")
    """Why a delivery failed. It stays until every event that failed has been delivered."""


class Nonce(Record, frozen=True):
    """Written once for each signed request, so that none is taken twice."""
