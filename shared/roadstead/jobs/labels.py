"""What an agent writes on the objects that it runs, and how that is taken off again."""

from roadstead.api.annotations import HELD_TTL, PHASE
from roadstead.api.kueue.types import GROUP
from roadstead.api.meta import QUEUE_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.api.patches import patch_between, patched, read_patch

CLUSTER_LABEL = "roadstead.dev/cluster"
UID_LABEL = "roadstead.dev/workload-uid"
ATTEMPT_LABEL = "roadstead.dev/attempt"
# How many pods a run of bare Pods has. The pods of other kinds have the run's labels too, but not this one.
MEMBERS_LABEL = "roadstead.dev/members"
POD_SET_LABEL = "roadstead.dev/pod-set"
# On a run's pods, so that what they use can be joined to its owner.
CLUSTER_QUEUE_LABEL = "roadstead.dev/cluster-queue"
LOCAL_QUEUE_LABEL = "roadstead.dev/local-queue"
# The seconds of silence after which any process of the agent must stop it.
FENCE_LABEL = "roadstead.dev/fence-seconds"
# On a job that runs in place: a JSON Patch that gives its owner's spec back.
UNDO = "roadstead.dev/undo"
# On a job that was submitted straight to a worker: the quota that it holds there.
ADMISSION = "roadstead.dev/admission"
# On a pod of a group: its id among the group's members.
MEMBER = "roadstead.dev/member"
# On the pods of a group that was submitted straight to a worker: the pod sets that it was queued with.
LOCAL_GROUP = "roadstead.dev/local-group"
# On a job that Kueue had: the name of its Workload there. Its pod templates lack the run's labels.
ADOPTED = "roadstead.dev/adopted-from"
# On a job that an agent created and started, until its result is stored on the bus.
FINALIZER = "roadstead.dev/result"

RUN_LABELS = (
    CLUSTER_LABEL,
    UID_LABEL,
    ATTEMPT_LABEL,
    MEMBERS_LABEL,
    POD_SET_LABEL,
    FENCE_LABEL,
    CLUSTER_QUEUE_LABEL,
    LOCAL_QUEUE_LABEL,
)
_MARKS = {
    "labels": RUN_LABELS,
    "annotations": (PHASE, HELD_TTL, UNDO, ADMISSION, MEMBER, LOCAL_GROUP, ADOPTED),
}


def namespaced_name(item: Manifest) -> str:
    return "/".join(filter(None, (item["metadata"].get("namespace"), item["metadata"]["name"])))


def version_of(item: Manifest) -> int:
    """Its resourceVersion as a number, or 0 if it is none."""
    version = item["metadata"]["resourceVersion"]
    return int(version) if version.isdecimal() else 0


def labels_of(item: Manifest) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations_of(item: Manifest) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def finalizers_of(item: Manifest) -> list[str]:
    return item["metadata"].get("finalizers") or []


def has_finalizer(item: Manifest) -> bool:
    return FINALIZER in finalizers_of(item)


def without_kueues_finalizers(item: Manifest) -> list[str]:
    return [each for each in finalizers_of(item) if not each.startswith(f"{GROUP}/")]


def reference_to(item: Manifest) -> Manifest:
    """What an ownerReference needs, to name it."""
    head = {key: item[key] for key in ("apiVersion", "kind")}
    return head | {key: item["metadata"][key] for key in ("name", "uid")}


def names_a_queue(item: Manifest) -> bool:
    return bool(labels_of(item).get(QUEUE_LABEL))


def run_labels(key: str) -> dict[str, str]:
    uid, _, attempt = key.partition(".")
    return {UID_LABEL: uid, ATTEMPT_LABEL: attempt}


def run_selector(key: str) -> str:
    return ",".join(f"{label}={value}" for label, value in run_labels(key).items())


def key_of(item: Manifest) -> str:
    labels = labels_of(item)
    return f"{labels.get(UID_LABEL)}.{labels.get(ATTEMPT_LABEL)}"


def marks_of(item: Manifest) -> dict[str, str]:
    given = ((item["metadata"].get(part) or {}, names) for part, names in _MARKS.items())
    return {name: values[name] for values, names in given for name in names if name in values}


def is_in_place(item: Manifest) -> bool:
    """Its owner created it, and an agent runs it where it is."""
    return UNDO in annotations_of(item)


def is_copy(item: Manifest) -> bool:
    """An agent created it, or the job that it belongs to."""
    return CLUSTER_LABEL in labels_of(item) and not is_in_place(item)


def marked(placed: Manifest, before: Manifest, labels: dict[str, str], notes: dict[str, str]) -> Manifest:
    undo = patch_between(placed["spec"], before["spec"])
    added = {
        "labels": labels_of(placed) | labels,
        "annotations": annotations_of(placed) | notes | {UNDO: undo},
    }
    return placed | {"metadata": placed["metadata"] | added}


def unmarked(item: Manifest) -> Manifest:
    """The object as its owner wrote it."""
    if not marks_of(item):
        return item
    spec = item.get("spec")
    if steps := read_patch(annotations_of(item).get(UNDO, "[]")):
        spec = patched(spec, steps)
    kept = {
        part: {key: value for key, value in (item["metadata"].get(part) or {}).items() if key not in names}
        for part, names in _MARKS.items()
    }
    return item | {"metadata": item["metadata"] | kept, "spec": spec}
