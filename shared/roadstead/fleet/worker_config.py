"""A worker's own configuration: its queues, and the namespaces that it has."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial

import msgspec
from msgspec.structs import replace

from roadstead.admission.reasons import Reason, Unscreened, joined
from roadstead.admission.request import request_of
from roadstead.admission.workload import WorkloadInfo
from roadstead.api import pod_objects
from roadstead.api.catalog import Catalog
from roadstead.api.kueue import types as kueue
from roadstead.api.kueue.configuration import Readiness
from roadstead.api.objects import ConfigObject, read_object
from roadstead.api.parsing.documents import DocumentError, Manifest, read_documents
from roadstead.api.resources import CONFIGURATION_RESOURCES
from roadstead.errors import InvalidError
from roadstead.jobs.footprint import decline_reason
from roadstead.jobs.pod_set import PodSet
from roadstead.jobs.registry import BUILT_IN_REGISTRY, JobRegistry
from roadstead.protocol.machine import encoded_size
from roadstead.protocol.records import JobSummary, WorkerConfigRecord

log = logging.getLogger(__name__)

ADMINS_ONLY = (
    "its process executor isolates nothing, so it runs only jobs that an admin submitted, "
    "unless its agent has --let-submitters-read-everything"
)
BESIDE_KUEUE = "Kueue runs there and would give out the same quota, so its agent starts no job"
# A worker without queues runs the same engine over one queue that counts nothing.
_OPEN_QUEUE = "no-local-quota"
_NO_QUOTA: list[Manifest] = [
    {
        "apiVersion": kueue.API_VERSION,
        "kind": "ClusterQueue",
        "metadata": {"name": _OPEN_QUEUE},
        "spec": {"namespaceSelector": {}},
    },
    {
        "apiVersion": f"config.{kueue.API_VERSION}",
        "kind": "Configuration",
        "resources": {"quotaCheckStrategy": "IgnoreUndeclared"},
    },
]


# A cluster's record is one message. Past this, the manager does without and treats its capacity as unknown.
_MOST_RECORD_BYTES = 400 * 2**10
_LONGEST_PROBLEM = 1000
_SIZES_REMEMBERED = 4096


@dataclass(frozen=True)
class WorkerConfig:
    """A worker cluster's own queues, and which namespaces and kinds of job it accepts.

    The agent builds it from the cluster. The manager rebuilds it from the `record` that the agent stores.
    """

    catalog: Catalog
    has_quota: bool
    namespaces: frozenset[str] | None = None
    """None if any will do."""
    unusable: tuple[str, ...] = ()
    """Objects of the cluster that could not be used, and why."""
    registry: JobRegistry = BUILT_IN_REGISTRY
    kinds: tuple[str, ...] | None = None
    """Those that it can run. None if it was not told."""
    kueue_catalog: Catalog | None = None
    """Where the cluster's own Kueue admits jobs, Kueue's queues. They are reported in place of `catalog`."""
    allowed: tuple[str, ...] = ()
    """Patterns of the namespaces that its owner accepts. Empty for all."""
    protected: tuple[str, ...] = WorkerConfigRecord().protected
    """Namespaces that are accepted only if `allowed` has their very names."""
    admins_only: bool = False
    """Its executor isolates nothing, so whoever runs a job there can read what the agent can."""
    beside_kueue: bool = False
    """Its agent is to admit jobs itself, but Kueue is installed."""

    @classmethod
    def of(cls, objects: Iterable[ConfigObject]) -> "WorkerConfig":
        catalog = Catalog(objects)
        has_quota = bool(catalog.every("ClusterQueue"))
        return cls(catalog if has_quota else open_catalog(), has_quota, registry=JobRegistry.of(catalog))

    @classmethod
    def from_record(cls, record: WorkerConfigRecord) -> "WorkerConfig":
        namespaces = None if record.namespaces is None else frozenset(record.namespaces)
        catalog = None
        with suppress(InvalidError):  # A newer agent may know fields that this manager does not.
            catalog = None if record.objects is None else Catalog(map(read_object, record.objects))
        return cls(
            open_catalog() if catalog is None else catalog,
            catalog is not None,
            namespaces,
            _first_problems(record.unusable),
            allowed=record.allowed,
            protected=record.protected,
            beside_kueue=record.beside_kueue,
        )

    def record(self) -> WorkerConfigRecord:
        catalog = self.kueue_catalog or self.catalog
        selectors = (item.body.spec.namespace_selector for item in catalog.every("ClusterQueue"))
        picky = any(each and (each.match_labels or each.match_expressions) for each in selectors)
        left_out = (
            *pod_objects.KINDS,
            "WorkloadPriorityClass",
            "PriorityClass",
            "" if picky else "Namespace",
        )
        kinds = (kind.kind for kind in CONFIGURATION_RESOURCES if kind.kind not in left_out)
        objects = tuple(_without_annotations(item.manifest) for kind in kinds for item in catalog.every(kind))
        namespaces = None if self.namespaces is None else tuple(sorted(self.namespaces))
        is_sent = (self.has_quota or self.kueue_catalog) and encoded_size(objects) < _MOST_RECORD_BYTES
        return WorkerConfigRecord(
            objects if is_sent else None,
            namespaces if encoded_size(namespaces) < _MOST_RECORD_BYTES else None,
            _first_problems(self.unusable),
            self.allowed,
            self.protected,
            self.beside_kueue,
        )

    def refusal(self, namespace: str) -> str:
        if self.beside_kueue:
            return BESIDE_KUEUE
        if namespace in self.protected and namespace not in self.allowed:
            return (
                f"it takes no job for namespace {namespace}, unless its agent's --namespaces lists that name"
            )
        if self.allowed and not any(fnmatchcase(namespace, pattern) for pattern in self.allowed):
            return f"its owner does not accept jobs in namespace {namespace}"
        if self.namespaces is not None and namespace not in self.namespaces:
            return f"it has no namespace {namespace}; create it there, or give its agent --create-namespaces"
        return ""

    def decline_reason(self, job: JobSummary) -> str:
        """Why the agent declines the job, whatever its quota. Empty if it does not."""
        if refusal := self.refusal(job.namespace):
            return refusal
        if self.admins_only and (not job.is_admins or job.source is not None):
            return ADMINS_ONLY
        if job.kind not in self.registry.kinds or (self.kinds is not None and job.kind not in self.kinds):
            return f"it does not serve the kind {job.kind}"
        if not job.container_sizes:
            return ""
        pod_sets = msgspec.json.encode(job.pod_sets)  # They hold dicts, so they cannot be a key themselves.
        return self._size_problem(job.kind, job.namespace, job.container_sizes, pod_sets)

    @cached_property
    def _size_problem(self) -> Callable[[str, str, str, bytes], str]:
        return lru_cache(_SIZES_REMEMBERED)(partial(_size_problem, self.registry))

    def readiness(self, job: JobSummary) -> Readiness:
        """The worker's own waitForPodsReady goes before the manager's."""
        return self._own_readiness or job.readiness

    @cached_property
    def _own_readiness(self) -> Readiness | None:
        return self.catalog.settings.readiness

    def with_hints(self, problem: Reason) -> Reason:
        """Add which of the cluster's objects are unusable, since the job's queue may be one of them.

        They may be any team's, so a tenant is told only that there are some.
        """
        if not self.unusable:
            return problem
        hints = Unscreened("; ".join(self.unusable[:3]), "some of its objects cannot be used; ask an admin")
        return joined(problem, hints, separator="; ")

    def fallback_queue(self, job: JobSummary) -> str:
        return job.cluster_queue if self.has_quota else _OPEN_QUEUE

    def for_own_kueue(self, job: JobSummary) -> JobSummary:
        """If the job's LocalQueue is missing here, name one that leads to the default ClusterQueue.

        Kueue itself has no default ClusterQueue, and would leave the job waiting.
        """
        catalog = self.kueue_catalog
        if catalog is None or catalog.local_queue(job.namespace, job.local_queue):
            return job
        default = catalog.default_queue()
        for item in catalog.every("LocalQueue") if default else ():
            if (item.metadata.namespace, item.body.spec.cluster_queue) == (job.namespace, default):
                return replace(job, local_queue=item.metadata.name)
        return job

    def job_for(self, job: JobSummary) -> WorkloadInfo:
        return WorkloadInfo(
            uid=job.key,
            name=job.name,
            namespace=job.namespace,
            local_queue=job.local_queue,
            created=job.created,
            request=request_of(job.pod_sets, None, self.catalog.settings.resources),
            priority_classes=None,
            priority=job.priority,
            fallback_queue=self.fallback_queue(job),
            rule_flags=job.rule_flags,
        )


def _size_problem(registry: JobRegistry, kind: str, namespace: str, sizes: str, encoded: bytes) -> str:
    pod_sets = msgspec.json.decode(encoded, type=tuple[PodSet, ...])
    return decline_reason(registry.kinds[kind], namespace, sizes, pod_sets, registry)


def _first_problems(problems: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each[:_LONGEST_PROBLEM] for each in problems[:3])


def _without_annotations(manifest: Manifest) -> Manifest:
    return manifest | {
        "metadata": {key: value for key, value in manifest["metadata"].items() if key != "annotations"}
    }


def open_catalog() -> Catalog:
    return Catalog(map(read_object, _NO_QUOTA))


def read_worker_object(manifest: Manifest) -> ConfigObject:
    item = read_object(manifest)
    known = (kueue.MULTIKUEUE_CONTROLLER, kueue.PROVISIONING_CONTROLLER)
    if item.kind == "AdmissionCheck" and item.body.spec.controller_name not in known:
        problem = f"a worker's agent runs no admission checks but {kueue.PROVISIONING_CONTROLLER}"
        raise InvalidError("spec.controllerName", problem)
    return item


def read_queue_file(data: bytes, source: str) -> list[ConfigObject]:
    objects = []
    for document in read_documents(data, source):
        for note in document.notes:
            log.warning("%s: %s", document.title, note)
        try:
            objects.append(read_worker_object(document.manifest))
        except InvalidError as error:
            raise DocumentError(document.title, error) from None
    return objects
