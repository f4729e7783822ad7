"""Admission by the worker's own Kueue. kubernetes/kueue_workloads.py does the I/O for it."""

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.kinds.batch import MIN_PARALLELISM
from roadstead.jobs.kinds.pod import Pod
from roadstead.jobs.kueue_settings import PREBUILT
from roadstead.jobs.labels import labels_of
from roadstead.jobs.paths import put, without
from roadstead.protocol.machine import Effect
from roadstead.protocol.records import Adoption, JobSummary
from roadstead_agent.core.admitter import Admitter, AdmitterStatus
from roadstead_agent.core.effects import SyncKueueWorkload
from roadstead_agent.core.kueue_pod_groups import as_member, with_members

UNDECIDED = AdmitterStatus("undecided", "its Kueue says: nothing yet; check that it runs")


def workload_name(job: JobSummary) -> str:
    """It is short enough to be a label's value."""
    return f"{job.name[:18].rstrip('.-')}-{job.uid}-{job.attempt}"


def _labelled(item: Manifest, job: JobSummary, workload: str) -> Manifest:
    """The manager's priority and time limit apply, so the labels that would set Kueue's are left out."""
    left_out = (meta.PRIORITY_LABEL, meta.MAX_RUN_TIME_LABEL)
    labels = {key: value for key, value in labels_of(item).items() if key not in left_out}
    labels |= {meta.QUEUE_LABEL: job.local_queue, PREBUILT: workload}
    return dict(put(item, ("metadata", "labels"), labels))


class KueueAdmitter:
    """Keeps a Kueue Workload for each offer, and passes the offer on only while Kueue has that admitted.

    The engine behind it then has one queue with no quota, so it admits whatever Kueue has.
    """

    def __init__(self, inner: Admitter) -> None:
        self._inner = inner
        self._statuses: dict[str, AdmitterStatus] = {}
        self._priorities: dict[str, int] = {}
        self._effects: list[Effect] = []

    def request(self, job: JobSummary, config: WorkerConfig, now: float) -> bool:
        key = job.key
        if self._priorities.get(key) != job.priority:
            self._priorities[key] = job.priority
            self._statuses.setdefault(key, UNDECIDED)
            self._effects.append(SyncKueueWorkload(key))
        if self._statuses[key].state == "admitted":
            return self._inner.request(job, config, now)
        self._inner.withdraw(key)
        return False

    def withdraw(self, key: str) -> None:
        self._stop_asking(key)
        self._inner.withdraw(key)

    def on_run_changed(self, key: str) -> None:
        self._stop_asking(key)
        self._inner.on_run_changed(key)

    def _stop_asking(self, key: str) -> None:
        """The shell then deletes the Workload, unless a live run needs it."""
        self._statuses.pop(key, None)
        self._priorities.pop(key, None)
        self._effects.append(SyncKueueWorkload(key))

    def status(self, key: str) -> AdmitterStatus | None:
        return self._statuses.get(key)

    def on_status(self, key: str, status: AdmitterStatus) -> None:
        if key in self._statuses:
            self._statuses[key] = status

    def prepare(
        self, manifest: Manifest, job: JobSummary, config: WorkerConfig, adoption: Adoption | None = None
    ) -> Manifest:
        manifest, job = self._inner.prepare(manifest, job, config), config.for_own_kueue(job)
        if isinstance(kind := config.registry.kinds[job.kind], Pod):
            name, size = workload_name(job), sum(each.count for each in job.pod_sets)
            roles = {each.name: each.name for each in job.pod_sets}
            if adoption is not None and kind.is_group:  # It still has the Workload that MultiKueue made.
                name, size = adoption.workload, manifest["spec"]["totalCount"]
                roles = dict(zip(roles, adoption.pod_sets, strict=True))
            pairs = zip(kind.members(manifest), kind.pod_set_names(manifest), strict=True)
            pods = [as_member(_labelled(pod, job, name), name, roles[role], size) for pod, role in pairs]
            return with_members(kind, manifest, pods)
        if not job.pod_sets[0].min_count:
            manifest = without(manifest, ("metadata", "annotations", MIN_PARALLELISM))
        return _labelled(manifest, job, workload_name(job))

    def take_effects(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        return effects + self._inner.take_effects()
