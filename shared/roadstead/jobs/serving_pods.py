"""Ties the pods of a Deployment, StatefulSet or LeaderWorkerSet to its queue, where its owner creates it.

The marks and the groups' names are Kueue's own. So a service that Kueue has seen needs no edit, which would
restart its pods, and the pods that it gets later join the same groups.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, Resource
from roadstead.jobs.kinds.pod import FAST_ADMISSION, GROUP_SIZE, OTHER_MEMBERS, PARENT, SERVING, group_name
from roadstead.jobs.kinds.serving import Deployment, LeaderWorkerSet, StatefulSet
from roadstead.jobs.kueue_settings import GATED_BY, gates_of_objects
from roadstead.jobs.labels import annotations_of, labels_of
from roadstead.jobs.paths import Path, dig, put

MANAGED_LABEL = "kueue.x-k8s.io/managed"
FRAMEWORKS = {each.resource.kind: each.framework for each in (Deployment, StatefulSet, LeaderWorkerSet)}

_KINDS = {framework: kind for kind, framework in FRAMEWORKS.items()}
_LWS = "leaderworkerset.sigs.k8s.io/"
# On a pod: which of its admission gates are its service's, and not those of another webhook.
_SERVICES_GATES = "webhook.roadstead.dev/services-gates"
_GROUPS = ("spec", "leaderWorkerTemplate")
_QUEUEING_LABELS = (meta.QUEUE_LABEL, meta.PRIORITY_LABEL, meta.TENANT_LABEL, meta.MAX_RUN_TIME_LABEL)


class Parent(NamedTuple):
    """The StatefulSet or LeaderWorkerSet that makes a group's pods, and which of its groups that is."""

    kind: str
    name: str
    group_index: int = 0

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}/{self.group_index}"

    @classmethod
    def parse(cls, text: str) -> "Parent":
        kind, name, index = text.split("/")
        return cls(kind, name, int(index))

    @property
    def resource(self) -> Resource:
        return BY_KIND[self.kind]

    def group_name(self, uid: str) -> str:
        name = f"{self.name}-{self.group_index}" if self.kind == "LeaderWorkerSet" else self.name
        return kueue_workload_name(self.resource, name, uid)

    def wants(self, group: str, item: Manifest | None) -> bool:
        """Whether the object that has its name now would make pods for that group."""
        if item is None or item["metadata"].get("deletionTimestamp"):
            return False
        return self.group_name(item["metadata"]["uid"]) == group and replicas_of(item) > self.group_index


def kueue_workload_name(resource: Resource, name: str, uid: str) -> str:
    text = "\n".join((resource.kind, resource.group, name, uid))
    digest = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
    return f"{f'{resource.kind.lower()}-{name}'[:247]}-{digest[:5]}"


def replicas_of(item: Manifest) -> int:
    replicas = dig(item, ("spec", "replicas"))
    return replicas if isinstance(replicas, int) else 1


def parent_kind(pod: Manifest) -> str:
    """Of a pod or a pod template, as it says itself. Empty if it is no service's."""
    return _KINDS.get(str(dig(pod, ("metadata", "annotations", PARENT))), "")


def parent_of(pod: Manifest) -> Parent | None:
    """None for a pod that is queued alone, or that does not say enough."""
    kind, labels = parent_kind(pod), labels_of(pod)
    if kind == "StatefulSet":
        owners = (each for each in pod["metadata"].get("ownerReferences") or () if each.get("controller"))
        return next((Parent(kind, each["name"]) for each in owners if each["kind"] == kind), None)
    # A leader gets its group's number from a webhook that may come later, but has it in its name too.
    index = labels.get(f"{_LWS}group-index") or pod["metadata"].get("name", "").rpartition("-")[2]
    if kind == "LeaderWorkerSet" and labels.get(f"{_LWS}name") and index.isdecimal() and len(index) < 10:
        return Parent(kind, labels[f"{_LWS}name"], int(index))
    return None


def is_leader(pod: Manifest) -> bool:
    return f"{_LWS}leader-name" not in annotations_of(pod)


def leaders_level(pod: Manifest) -> str:
    """The node label by which LeaderWorkerSet's controller sends a worker to where its leader is, if any."""
    return "" if is_leader(pod) else annotations_of(pod).get(f"{_LWS}exclusive-topology", "")


def is_part_of_another(item: Manifest) -> bool:
    """As the StatefulSets of a LeaderWorkerSet are."""
    return (
        item["kind"] == "StatefulSet"
        and parent_kind(dig(item, ("spec", "template")) or {}) == "LeaderWorkerSet"
    )


def is_marked(item: Manifest) -> bool:
    """Whether the pods that it makes are queued."""
    return all(parent_kind(dig(item, path) or {}) for path in template_paths(item))


def gates_of_service(item: Manifest) -> tuple[str, ...]:
    """Its own and its templates'."""
    templates = ({"metadata": dig(item, (*path, "metadata")) or {}} for path in template_paths(item))
    return gates_of_objects([item, *templates])


def inherited_gates(pod: Manifest) -> set[str]:
    """Those that it has from its service."""
    given = annotations_of(pod).get(_SERVICES_GATES)
    return set(given.split(",")) & set(gates_of_objects([pod])) if given else set()


def template_paths(item: Manifest) -> Iterator[Path]:
    if item["kind"] != "LeaderWorkerSet":
        yield "spec", "template"
    for role in ("leaderTemplate", "workerTemplate") if item["kind"] == "LeaderWorkerSet" else ():
        if dig(item, (*_GROUPS, role)) is not None:
            yield *_GROUPS, role


def with_marked_templates(item: Manifest) -> Manifest:
    """A StatefulSet's template gets no label. Its pods get theirs as they are created."""
    kind, given = item["kind"], labels_of(item)
    labels = {key: given[key] for key in (meta.QUEUE_LABEL, meta.PRIORITY_LABEL) if given.get(key)}
    marks = {"annotations": {PARENT: FRAMEWORKS[kind]}, "labels": {} if kind == "StatefulSet" else labels}
    if kind == "Deployment":
        marks["labels"][MANAGED_LABEL] = "true"
    for path in template_paths(item):
        present, annotations = dig(item, (*path, "metadata")) or {}, dict(marks["annotations"])
        if kind == "LeaderWorkerSet":
            annotations[SERVING] = "true"
            is_apart = not dig(present, ("annotations", "kueue.x-k8s.io/podset-group-name"))
            if path[-1] == "workerTemplate" and dig(item, (*_GROUPS, "leaderTemplate")) and is_apart:
                annotations["kueue.x-k8s.io/pod-index-offset"] = "1"
        for part, values in (marks | {"annotations": annotations}).items():
            if values:
                item = put(item, (*path, "metadata", part), (present.get(part) or {}) | values)
    return item


def group_size(item: Manifest) -> int:
    """How many pods are queued together."""
    if item["kind"] == "LeaderWorkerSet":
        return int(dig(item, (*_GROUPS, "size")) or 1)
    return replicas_of(item) if item["kind"] == "StatefulSet" else 1


def with_parents_settings(pod: Manifest, item: Manifest, parent: Parent | None) -> Manifest:
    """A new pod of `item`, with that one's queue and routing, and in its group if it has any."""
    labels = {key: value for key, value in labels_of(item).items() if key in _QUEUEING_LABELS}
    annotations = {
        key: text for key, text in annotations_of(item).items() if key.startswith("roadstead.dev/")
    }
    if gates := gates_of_service(item):
        annotations |= {GATED_BY: ",".join(gates_of_objects([item, pod])), _SERVICES_GATES: ",".join(gates)}
    if parent is not None:
        annotations |= {
            meta.GROUP_LABEL: parent.group_name(item["metadata"].get("uid", "")),
            GROUP_SIZE: str(max(1, group_size(item))),
            SERVING: "true",
        }
        annotations |= _fast_admission(pod, item)
    metadata = {"labels": labels_of(pod) | labels, "annotations": annotations_of(pod) | annotations}
    return pod | {"metadata": pod["metadata"] | metadata}


def _fast_admission(pod: Manifest, item: Manifest) -> dict[str, str]:
    """For a controller that makes the other pods only once the first is running."""
    if item["kind"] == "StatefulSet":
        return {FAST_ADMISSION: "true"}
    waits_for_leader = dig(item, ("spec", "startupPolicy")) == "LeaderReady"
    if not is_leader(pod) or not (waits_for_leader or f"{_LWS}exclusive-topology" in annotations_of(item)):
        return {}
    if dig(item, (*_GROUPS, "leaderTemplate")) is None:
        return {FAST_ADMISSION: "true"}
    workers = msgspec.json.encode(dig(item, (*_GROUPS, "workerTemplate"))).decode()
    return {FAST_ADMISSION: "true", OTHER_MEMBERS: workers}


def group_parent(pod: Manifest) -> str:
    """For `SourceObjects.parent`."""
    parent = parent_of(pod) if group_name(pod) else None
    return str(parent) if parent else ""
