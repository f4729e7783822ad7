"""Asks the hub's own rules what they would make of an object."""

from dataclasses import dataclass
from functools import cached_property

import msgspec

from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.api.selectors import LabelSelector
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_native
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.kinds.pod import Pod
from roadstead.jobs.paths import put, without
from roadstead.jobs.registry import JobRegistry
from roadstead.jobs.submission import Submission, local_queue_of
from roadstead.webhook import children
from roadstead.webhook.registration import Endpoint, WebhookScope, webhooks
from roadstead.webhook.review import Review
from roadstead.webhook.serving_review import ServingReview
from roadstead_cli.migrate.faults import Reading, read_all
from roadstead_intake.submit.role_limits import check_job

_LONGEST_PREFIX = 58
_PER_NODE = ("DaemonSet", "Node")
_SERVING = ("ReplicaSet", "StatefulSet", "ReplicationController")


@dataclass(frozen=True)
class HubRules:
    """The `WebhookContext` of a hub that has these queues, and no job yet."""

    catalog: Catalog
    registry: JobRegistry
    scope: WebhookScope
    has_workloads: bool = True

    def runs_elsewhere(self, namespace: str, queue: str) -> bool:
        return False

    def check_permissions(self, job: Submission) -> None:
        check_job(job, self.catalog)

    def holds_quota(self, name: str) -> bool:
        return False

    def is_taken(self, name: str) -> bool:
        return False

    def on_creation(self, kind: JobAdapter, item: Manifest) -> Reading[list[str]]:
        """The webhook's warnings and refusals, for a new object like this one."""

        def review(given: Manifest) -> list[str]:
            if kind.queues_pods:
                serving = ServingReview(self, kind)
                return serving.check_new(serving.created(given, has_default_queue=True))
            rules = Review(self, kind)
            return rules.check_new(rules.suspended(kind.defaulted(given), has_default_queue=True))

        return read_all(review, _as_reviewed(kind, item))

    def on_reading(self, kind: JobAdapter, item: Manifest) -> list[InvalidError]:
        """What intake refuses of a job that the cluster has already, which is less."""
        return read_all(lambda given: self._read([given]), _as_reviewed(kind, item)).faults

    def on_reading_group(self, pods: list[Manifest]) -> list[InvalidError]:
        try:
            self._read([_as_reviewed(Pod(), each, number) for number, each in enumerate(pods)])
        except InvalidError as error:
            return [error]
        return []

    def _read(self, items: list[Manifest]) -> None:
        self.check_permissions(job := cluster_native.read_direct(items, self.registry))
        local_queue_of(job, self.catalog)

    def catches_unlabelled(self, kind: JobAdapter, item: Manifest) -> bool:
        """Whether the API server would call the webhook for it."""
        owner = children.controller_of(item) if children.is_pod(item) else None
        if owner and owner["kind"] in (*_PER_NODE, *(() if self.scope.names(kind) else _SERVING)):
            return False
        labels = self.catalog.namespace_labels(item["metadata"]["namespace"])
        resource = (kind.cluster_resource.group, kind.cluster_resource.plural)
        return any(resource in resources and where.matches(labels) for where, resources in self._unlabelled)

    @cached_property
    def _unlabelled(self) -> list[tuple[LabelSelector, set[tuple[str, str]]]]:
        hooks = webhooks("mutate", self.scope, Endpoint(), list(self.registry.kinds.values()), ())
        return [
            (
                msgspec.convert(each["namespaceSelector"], LabelSelector),
                {(rule["apiGroups"][0], rule["resources"][0]) for rule in each["rules"]},
            )
            for each in hooks
            if each["name"].startswith(("unlabelled-", "pods-"))
        ]


def _as_reviewed(kind: JobAdapter, item: Manifest, number: int = 0) -> Manifest:
    """With the name that an API server would generate, and without the node that a scheduler chose."""
    metadata = item["metadata"]
    if not metadata.get("name") and isinstance(prefix := metadata.get("generateName"), str):
        item = put(item, ("metadata", "name"), f"{prefix[:_LONGEST_PREFIX]}{number:05}")
    is_stored_pod = kind.stop_mode == "delete" and metadata.get("uid")
    return without(item, ("spec", "nodeName")) if is_stored_pod else item
