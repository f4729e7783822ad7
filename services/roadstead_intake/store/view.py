"""What intake knows of the fleet, rebuilt from the streams."""

from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from roadstead.api import pod_objects
from roadstead.api.catalog import Catalog
from roadstead.api.objects import ConfigObject
from roadstead.api.parsing.yaml_reader import MAX_DEPTH
from roadstead.api.resources import JOB_RESOURCES, Resource
from roadstead.errors import ConflictError, quoted
from roadstead.fleet.clusters import ClusterIndex
from roadstead.jobs.registry import JobRegistry
from roadstead.protocol.attempt_state import attempt_state
from roadstead.protocol.records import (
    CLUSTER_LOST,
    EXTERNAL_KIND,
    Attempt,
    Credential,
    LedgerEntry,
    ObjectRecord,
    Record,
    Report,
    Reservation,
    WorkloadRecord,
    run_key,
    uid_of,
    workload_key,
)
from roadstead.protocol.recovery import is_ahead
from roadstead.protocol.store_records import NEW_STORE, Binding, StoreRecord
from roadstead.protocol.streams import (
    ATTEMPTS,
    BINDINGS,
    CLUSTERS,
    CREDENTIALS,
    LEDGER,
    OBJECTS,
    PRESENCE,
    REPORTS,
    STORE,
    WORKLOADS,
    object_subject,
    parse_run_subject,
)
from roadstead.protocol.views import LedgerView, ObjectView, TombstoneCollector, WorkloadView
from roadstead_intake.store.memory import report_weight
from roadstead_intake.store.selection import Selection, workload_name
from roadstead_intake.store.usage import JobUsage, UsageIndex
from roadstead_intake.store.workload_state import WorkloadState


def _is_shallow(value: object, levels: int) -> bool:
    """JSON that is nested almost too deeply to decode could not be encoded again inside an answer."""
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(each, levels - 1) for each in children)


def _is_waiting(last: Attempt | None) -> bool:
    return last is None or (last.ending is not None and last.result is None)


class FleetView:
    """The objects, jobs and credentials that are stored, as far as this intake has read."""

    streams = (
        OBJECTS,
        WORKLOADS,
        LEDGER,
        ATTEMPTS,
        REPORTS,
        CLUSTERS,
        CREDENTIALS,
        PRESENCE,
        STORE,
        BINDINGS,
    )

    def __init__(self) -> None:
        self.objects = ObjectView()
        self.stored_objects: dict[str, tuple[ObjectRecord, int]] = {}
        """By subject, deleted ones too."""
        self.workloads = WorkloadView()
        self.usage = UsageIndex()
        self.clusters = ClusterIndex()
        self.follows_hub = False
        """While it does, what came from the hub can be changed only there."""
        self._registry: JobRegistry | None = None
        self._added_kinds: dict[str, Resource] = {}
        self.credentials: dict[tuple[str, str], tuple[Credential, int]] = {}
        """By kind and name, revoked ones too."""
        self.store, self.store_seq = NEW_STORE, 0
        self.bindings: dict[str, tuple[Binding, int]] = {}
        """By subject."""
        self.recovered: dict[tuple[str, str], Report] = {}
        """By cluster and run key, what agents have reported to a store that had lost it."""
        self.damaged: set[str] = set()
        """The subjects whose latest record is lost. A credential's may have been its revocation."""
        self._finished: dict[str, float] = {}
        self._deactivated: dict[str, float] = {}
        """When each job was deactivated for a cause, and not by its owner. It may be active again by now."""
        self._tombstones = TombstoneCollector(self.workloads)
        self._ledger = LedgerView()
        self._attempts: dict[str, Attempt] = {}
        self._reports: dict[str, dict[tuple[str, str], Report]] = {}

    @property
    def catalog(self) -> Catalog:
        return self.objects.catalog

    @property
    def registry(self) -> JobRegistry:
        self._registry = self._registry or JobRegistry.of(self.catalog)
        return self._registry

    def is_from_hub(self, item: ConfigObject | WorkloadRecord) -> bool:
        """Whether it came from a hub that is still followed, and so may be changed only there."""
        if isinstance(item, WorkloadRecord):
            return self.follows_hub and item.source is not None
        return self.follows_hub and self.record_of(item).from_hub

    def record_of(self, item: ConfigObject) -> ObjectRecord:
        """For a derived object, its Tenant's."""
        tenant = self.catalog.owning_tenant(item.kind, item.key)
        source = tenant.item if tenant else item
        return self.stored_objects[object_subject(source.kind, source.key)][0]

    def check_not_from_hub(self, item: ConfigObject | WorkloadRecord) -> None:
        if self.is_from_hub(item):
            name = item.name if isinstance(item, WorkloadRecord) else item.metadata.name
            raise ConflictError(
                "", f"conflict: {item.kind} {name} came from the hub; change it there, with kubectl"
            )

    def job_resources(self) -> list[Resource]:
        """A kind stays after its JobKind has been deleted, since there may still be jobs of it."""
        return [
            *self._added_kinds.values(),
            *(each for each in JOB_RESOURCES if each.kind not in self._added_kinds),
        ]

    def apply(self, subject: str, seq: int, record: Record) -> Iterable[str]:
        """Returns the UIDs of the workloads that changed."""
        if isinstance(record, Report):
            cluster, key = parse_run_subject(subject)
            uid = uid_of(key)
            status = record.status if not record.status or _is_shallow(record.status, MAX_DEPTH) else {}
            pods = record.pod_statuses
            pods = pods if not pods or _is_shallow(pods, MAX_DEPTH) else {}
            self._reports.setdefault(uid, {})[cluster, key] = replace(
                record,
                job=None,
                admission=None,
                postmortem=None,
                members=None,
                status=status,
                pod_statuses=pods,
            )
            if record.recovered is not None and uid not in self._attempts:
                self.recovered[cluster, key] = replace(self._reports[uid][cluster, key], status={})
            self.usage.set_report(uid, record)
            return (uid,)
        if isinstance(record, Attempt):
            return self._apply_attempt(record)
        if isinstance(record, WorkloadRecord):
            return self._apply_workload(seq, record)
        if isinstance(record, LedgerEntry):
            return self._ledger.apply(record)
        if isinstance(record, Credential):
            self.credentials[record.kind, record.name] = (record, seq)
        elif isinstance(record, StoreRecord):
            self.store, self.store_seq = record, seq
        elif isinstance(record, Binding):
            self.bindings[subject] = (record, seq)
        elif isinstance(record, ObjectRecord):
            self._apply_object(subject, seq, record)
        else:
            before = set(self.clusters.absent)
            self.clusters.apply(subject, record)
            if came_or_went := before ^ self.clusters.absent:
                return [each.uid for each in self.open_attempts() if each.cluster in came_or_went]
        return ()

    def _apply_attempt(self, attempt: Attempt) -> Iterable[str]:
        uid, self._attempts[attempt.uid] = attempt.uid, attempt
        self.usage.set_waiting(uid, _is_waiting(attempt))
        for run in self._reports.get(uid, ()) if self.recovered else ():
            self.recovered.pop(run, None)
        if attempt.result is not None and not attempt.discarded:
            self._finished[uid] = attempt.result.at
        if (ending := attempt.ending) and ending.eviction and ending.eviction.is_deactivation_for_cause:
            self._deactivated[uid] = ending.at
        elif self._deactivated:
            self._deactivated.pop(uid, None)
        for past in attempt.earlier[-1:]:
            # A lost cluster may come back and report a success, so its report is kept.
            if past.ending.reason != CLUSTER_LOST:
                self._reports.get(uid, {}).pop((past.cluster, run_key(uid, past.number)), None)
        return (uid,)

    def _apply_workload(self, seq: int, workload: WorkloadRecord) -> Iterable[str]:
        if workload.deleted:
            self._finished.pop(workload.uid, None)
        changed = self.workloads.apply(seq, workload)
        if changed and not workload.deleted:
            self.usage.set(workload.uid, self.usage_of(workload))
        for uid in changed:
            if uid not in self.workloads.live:
                self.usage.forget(uid)
        return changed

    def usage_of(self, workload: WorkloadRecord) -> JobUsage:
        """`workload` must have its manifest. Its attempt and its reports may have been read before it."""
        reports = self._reports.get(workload.uid)
        return JobUsage.of(
            workload,
            is_waiting=_is_waiting(self._attempts.get(workload.uid)),
            report_memory=max(map(report_weight, reports.values())) if reports else 0,
        )

    def _apply_object(self, subject: str, seq: int, record: ObjectRecord) -> None:
        self.stored_objects[subject] = (record, seq)
        self.objects.apply(seq, record)
        if (kind := record.manifest.get("kind")) in pod_objects.SIZING_KINDS:
            self._registry = None
        if kind == "JobKind":
            spec = record.manifest["spec"]
            self._added_kinds[spec["kind"]] = Resource(spec["kind"], spec["plural"], spec["apiVersion"], True)

    def finished_before(self, cutoff: float) -> Iterator[WorkloadRecord]:
        for uid, at in self._finished.items():  # In the order in which they ended.
            if at > cutoff:
                return
            if workload := self.workloads.live.get(uid):
                yield workload

    def deactivated_before(self, cutoff: float) -> list[WorkloadRecord]:
        """The jobs that Roadstead itself deactivated by then, and that nobody has activated since."""
        due = (self.workloads.live.get(uid) for uid, at in self._deactivated.items() if at <= cutoff)
        return [
            each
            for each in due
            if each
            and each.activation == self._attempts[each.uid].activation
            and not self.state_of(each).is_active
        ]

    def forget_deleted(self, now: float) -> None:
        for uid in self._tombstones.collect(now, chain(self._attempts, self._reports)):
            if (attempt := self._attempts.get(uid)) is None or attempt.ending is not None:
                for known in (self._attempts, self._reports, self._finished, self._deactivated):
                    known.pop(uid, None)

    def state_of(self, workload: WorkloadRecord) -> WorkloadState:
        uid = workload.uid
        state = WorkloadState.of(workload, self._ledger.reservations.get(uid), self._attempts.get(uid))
        if (attempt := state.active_attempt) is not None and workload.external is None:
            state.report = self._reports.get(uid, {}).get((attempt.cluster, attempt.key))
            state.is_cut_off = attempt.ending is None and attempt.cluster in self.clusters.absent
        return state

    def holds_quota(self, uid: str) -> bool:
        """It answers for a deleted job too, whose reservation and attempt last until its pods have gone."""
        return attempt_state(self._ledger.reservations.get(uid), self._attempts.get(uid)).holds_quota

    @property
    def reservations(self) -> dict[str, Reservation]:
        return self._ledger.reservations

    def awaits_adoption(self) -> bool:
        """Whether an agent has reported a run of a known job that dispatch has not put on record yet."""
        for uid, reports in self._reports.items():
            last = self._attempts.get(uid)
            is_settled = uid not in self.workloads.live or (last is not None and last.result is not None)
            if not is_settled and any(is_ahead(key, last) for _, key in reports):
                return True
        return False

    def binding(self, subject: str) -> tuple[Binding, int]:
        return self.bindings.get(subject, (Binding(), 0))

    def open_attempts(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.ending is None]

    def named_workloads(self, selection: Selection, *, missing_ok: bool = False) -> list[WorkloadRecord]:
        named = {name: self._named(selection, name) for name in selection.names}
        for name, workload in named.items():
            if workload is None and not missing_ok:
                raise selection.not_found(name)
        return list({workload.uid: workload for workload in named.values() if workload}.values())

    def select_objects(self, selection: Selection, *, missing_ok: bool = False) -> list[ConfigObject]:
        """For deleting.

        An object that a Tenant made cannot be deleted, so it is chosen only if it is named.
        """
        items = self.catalog.every(selection.resource.kind)
        items = [
            item for item in items if selection.names or not self.catalog.owning_tenant(item.kind, item.key)
        ]
        return selection.pick([(item.metadata, item) for item in items], missing_ok=missing_ok)

    def _named(self, selection: Selection, name: str) -> WorkloadRecord | None:
        """A workload answers to its own name, and to its job's."""
        found = {}
        for kind in (*(resource.kind for resource in self.job_resources()), EXTERNAL_KIND):
            for job_name in (name, name.removeprefix(f"{kind.lower()}-")[:-6]):
                workload = self.workloads.named(workload_key(selection.namespace, kind, job_name))
                if (
                    workload
                    and name in (workload.name, workload_name(workload))
                    and selection.admits_workload(workload)
                ):
                    found[f"{kind.lower()}/{workload.name}"] = workload
        if len(found) > 1:
            raise ConflictError("", f"{quoted(name)} could be {' or '.join(found)}; say which")
        return next(iter(found.values()), None)
