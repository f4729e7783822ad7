"""Which objects run on the quota of an external framework's job, whose controller has made its Workload."""

from collections.abc import Sequence

from roadstead.api.kueue.configuration import Configuration
from roadstead.api.meta import QUEUE_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.labels import labels_of
from roadstead.jobs.registry import JobRegistry
from roadstead.webhook.children import job_kind


def has_external_owner(owners: Sequence[Manifest], settings: Configuration, registry: JobRegistry) -> bool:
    """As in Kueue, the owner must be of a listed kind, and be queued. A JobKind makes a kind Roadstead's."""
    return any(
        settings.integrations.is_external(owner["apiVersion"], owner["kind"])
        and (labels_of(owner).get(QUEUE_LABEL) or settings.manage_jobs_without_queue_name)
        and ((kind := job_kind(owner, registry)) is None or kind.framework)
        for owner in owners
    )
