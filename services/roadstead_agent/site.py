"""A worker's own configuration: its queues, and the namespaces that it has."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from roadstead.admission.job import Job, shape_of
from roadstead.api import kueue
from roadstead.api.catalog import Catalog
from roadstead.api.documents import DocumentError, Manifest, read_documents
from roadstead.api.objects import ConfigObject, read_object
from roadstead.errors import InvalidError
from roadstead.protocol.records import Posting

# A worker without queues runs the same engine over one queue that counts nothing.
_OPEN_QUEUE = "no-local-quota"
_OPEN_DOOR: list[Manifest] = [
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


@dataclass(frozen=True)
class Site:
    catalog: Catalog
    has_quota: bool
    namespaces: frozenset[str] | None = None
    """None if any will do."""
    unusable: list[str] = field(default_factory=list)
    """Objects of the cluster that could not be used, and why."""

    @classmethod
    def of(cls, objects: Iterable[ConfigObject]) -> "Site":
        catalog = Catalog(objects)
        return cls(catalog, True) if catalog.every("ClusterQueue") else cls(open_catalog(), False)

    def refusal(self, job: Posting) -> str:
        if self.namespaces is not None and job.namespace not in self.namespaces:
            return (
                f"it has no namespace {job.namespace}; create it there, or give its agent --create-namespaces"
            )
        return ""

    def fallback_queue(self, job: Posting) -> str:
        return job.cluster_queue if self.has_quota else _OPEN_QUEUE

    def job_for(self, job: Posting) -> Job:
        shape, fallback = shape_of(job.pod_sets), self.fallback_queue(job)
        return Job(
            job.key,
            job.name,
            job.namespace,
            job.local_queue,
            job.created,
            shape,
            None,
            job.priority,
            fallback,
        )


def open_catalog() -> Catalog:
    return Catalog(map(read_object, _OPEN_DOOR))


def read_worker_object(manifest: Manifest) -> ConfigObject:
    item = read_object(manifest)
    if item.kind == "AdmissionCheck" and item.body.spec.controller_name != kueue.MULTIKUEUE_CONTROLLER:
        raise InvalidError("spec.controllerName", "a worker's agent runs no admission checks")
    return item


def read_queue_file(data: bytes, source: str) -> list[ConfigObject]:
    objects = []
    for document in read_documents(data, source):
        try:
            objects.append(read_worker_object(document.manifest))
        except InvalidError as error:
            raise DocumentError(document.title, error) from None
    return objects
