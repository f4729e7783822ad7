"""The fields that Roadstead accepts without a word, and that act otherwise than in Kueue.

tests/docs compares them with the rows of docs/reference/kueue-fields.md.
"""

from collections.abc import Iterator
from typing import NamedTuple

from roadstead.api.objects import ConfigObject
from roadstead.jobs.paths import find
from roadstead_cli.migrate.findings import Effect, Finding, Subject

NOTHING = "nothing, unless you rely on it"

# What an API server fills in, and what asks for nothing.
_UNSET: tuple[object, ...] = (False, "", "Never", [], {})


class Difference(NamedTuple):
    """`field` is written as in the manual."""

    kind: str
    field: str
    problem: str
    remedy: str = NOTHING
    effect: Effect = Effect.DIFFERENT


_ONE_CLUSTER = "victims are chosen so that they make room on one cluster"
_CLEANS_UP = "each agent cleans up its own cluster, and the manager connects to none"
DIFFERENCES = (
    Difference("ClusterQueue", "spec.preemption.withinClusterQueue", _ONE_CLUSTER),
    Difference("ClusterQueue", "spec.preemption.reclaimWithinCohort", _ONE_CLUSTER),
    Difference(
        "ResourceFlavor",
        "spec.topologyName",
        "only an agent places pods in a topology, and it does not replace a lost node while a job runs",
        "keep the flavor and its Topology on each cluster that runs such jobs",
    ),
    Difference(
        "ProvisioningRequestConfig",
        "spec.retryStrategy.backoffLimitCount",
        "a job keeps its quota between requests. After the last it is offered to other clusters, "
        "and not deactivated",
    ),
    Difference(
        "Configuration",
        "namespace",
        "it only says which namespace holds the queues' Placements",
        "keep the Placements there, if you have any",
    ),
    Difference(
        "Configuration",
        "manageJobsWithoutQueueName",
        "a job that gets no queue is refused, where Kueue suspends it",
        "give each namespace a LocalQueue called default, or have its jobs labelled",
    ),
    Difference(
        "Configuration",
        "waitForPodsReady.blockAdmission",
        "it applies to each cluster separately, and not to all together",
    ),
    Difference("Configuration", "resources.transformations", "they also apply to claimed devices"),
    Difference(
        "Configuration",
        "resources.deviceClassMappings",
        "firstAvailable is charged, adminAccess is refused, and an extended resource is charged "
        "under its own name. A job that is charged by a counter runs only on the hub itself",
        "give extended resources a quota of their own",
    ),
    Difference(
        "Configuration",
        "integrations.labelKeysToCopy",
        "the Workload of a job that is submitted over HTTP has all its labels",
    ),
    Difference(
        "Configuration",
        "multiKueue.dispatcherName",
        "when the clusters of an incremental round are full, the next round begins at once",
    ),
    *(
        Difference("Configuration", f"multiKueue.{name}", _CLEANS_UP, "nothing", Effect.IGNORED)
        for name in ("gcInterval", "origin", "clusterProfile")
    ),
    Difference(
        "Configuration",
        "objectRetentionPolicies.workloads.afterFinished",
        "the job is deleted too, and not only its Workload",
        "remove it if finished jobs must stay",
    ),
)


def differences_of(item: ConfigObject, subject: Subject) -> Iterator[Finding]:
    for each in DIFFERENCES:
        given = find(item.manifest, tuple(each.field.split("."))) if each.kind == item.kind else ()
        if any(value not in _UNSET for _, value in given):
            yield Finding(each.effect, subject, each.field, each.problem, each.remedy)
