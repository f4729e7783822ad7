"""The webhook's rules for a Deployment, StatefulSet or LeaderWorkerSet. Only its pods are queued."""

from dataclasses import dataclass

from roadstead.api import meta
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import field_path
from roadstead.errors import InvalidError
from roadstead.jobs import cluster_native, serving_pods
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.kinds.pod import MAX_MEMBERS, Pod
from roadstead.jobs.kueue_settings import check_edited, check_supported
from roadstead.jobs.labels import annotations_of, is_copy, labels_of, marks_of, names_a_queue
from roadstead.jobs.members import fits
from roadstead.jobs.paths import Path, dig, put
from roadstead.jobs.serving_pods import Parent, is_part_of_another, template_paths, with_marked_templates
from roadstead.jobs.submission import DEFAULT_QUEUE
from roadstead.webhook.review import QUEUE_FIELD, Review, WebhookContext, with_queue

_SCALE_FIRST = "while it has replicas; scale it to 0 first"
_UNTIL_REPLACED = "the pods that it has already use no quota until they are replaced"


@dataclass(frozen=True)
class ServingReview:
    """It marks the pod templates, and refuses now what would later keep the pods from being queued."""

    context: WebhookContext
    kind: JobAdapter

    def created(self, item: Manifest, *, has_default_queue: bool) -> Manifest:
        if is_part_of_another(item):
            return item
        item = cluster_native.as_written(item)
        return with_marked_templates(
            with_queue(item, self.context.catalog, has_default_queue=has_default_queue)
        )

    def edited(self, old: Manifest, new: Manifest) -> Manifest:
        if is_copy(old) or is_part_of_another(old):
            return new
        # Its owner never wrote that label, and leaves it out when it replaces the object.
        if labels_of(old).get(meta.QUEUE_LABEL) == DEFAULT_QUEUE and not names_a_queue(new):
            new = put(new, ("metadata", "labels"), labels_of(new) | {meta.QUEUE_LABEL: DEFAULT_QUEUE})
        return with_marked_templates(new) if names_a_queue(new) else new

    def check_new(self, item: Manifest) -> list[str]:
        """Returns warnings."""
        if is_part_of_another(item):
            return []
        if not names_a_queue(item):
            raise InvalidError(QUEUE_FIELD, "is required in this namespace")
        check_supported(annotations_of(item))
        if marks_of(item):
            raise InvalidError("metadata", f"only an agent may set {', '.join(marks_of(item))}")
        if item != with_marked_templates(item):
            raise InvalidError("spec", "another webhook took the marks off its pod template; try again")
        if serving_pods.group_size(item) > MAX_MEMBERS:
            raise InvalidError("spec", f"at most {MAX_MEMBERS} of its pods can be queued together")
        return list(
            dict.fromkeys(note for path in template_paths(item) for note in self._check_pod(item, path))
        )

    def _check_pod(self, item: Manifest, path: Path) -> list[str]:
        try:
            return Review(self.context, Pod()).check_content(_pod_of(item, path))
        except InvalidError as error:
            is_in_template = error.field.startswith("spec")
            field = f"{field_path(list(path))}.{error.field.removeprefix('spec.pods[0].')}"
            raise InvalidError(field if is_in_template else error.field, error.problem) from None

    def check_change(self, old: Manifest, new: Manifest) -> list[str]:
        if marks_of(old) != marks_of(new):
            raise InvalidError(
                "metadata", "only an agent may change the roadstead.dev marks of a running job"
            )
        if is_copy(old) or is_part_of_another(old) or cluster_native.is_terminating(old):
            return []
        if not names_a_queue(old):
            has_pods = bool(dig(old, ("status", "replicas")))
            return self.check_new(new) + [_UNTIL_REPLACED] * has_pods if names_a_queue(new) else []
        check_edited(old, new)
        for label in (meta.QUEUE_LABEL, meta.PRIORITY_LABEL):
            if labels_of(old).get(label) and not labels_of(new).get(label):
                raise InvalidError(
                    f"metadata.labels[{label}]", "cannot be removed; name another, or delete the object"
                )
        pods = [[_pod_of(each, path) for path in template_paths(each)] for each in (old, new)]
        # So that one which is no longer valid can still be scaled down.
        is_scaled_down = serving_pods.replicas_of(new) < serving_pods.replicas_of(old)
        warnings = [] if pods[0] == pods[1] or is_scaled_down else self.check_new(new)
        is_grouped = new["kind"] != "Deployment" and old == with_marked_templates(old)
        if is_grouped and serving_pods.replicas_of(old) and serving_pods.replicas_of(new):
            warnings += self._check_groups_kept(old, new)
        return warnings

    def _check_groups_kept(self, old: Manifest, new: Manifest) -> list[str]:
        """A group keeps the quota that it was given, so its later pods have to fit that."""
        if serving_pods.group_size(old) != serving_pods.group_size(new):
            field = "spec.replicas" if new["kind"] == "StatefulSet" else "spec.leaderWorkerTemplate.size"
            raise InvalidError(
                field, f"its pods are queued as a whole, so this cannot be changed {_SCALE_FIRST}"
            )
        for path in dict.fromkeys((*template_paths(old), *template_paths(new))):
            if dig(old, path) != dig(new, path) and not self._fits(old, new, path):
                raise InvalidError(
                    field_path(list(path)), f"its pods cannot be made larger, or be moved, {_SCALE_FIRST}"
                )
        changed = [
            key
            for key in (meta.QUEUE_LABEL, meta.PRIORITY_LABEL)
            if labels_of(old).get(key) != labels_of(new).get(key)
        ]
        if changed and dig(old, ("status", "readyReplicas")):
            raise InvalidError(f"metadata.labels[{changed[0]}]", f"cannot be changed {_SCALE_FIRST}")
        return [f"the pods that it has keep their {key}; delete them to have it changed" for key in changed]

    def _fits(self, old: Manifest, new: Manifest, path: Path) -> bool:
        if dig(old, path) is None or dig(new, path) is None:
            return False
        registry = self.context.registry.without_devices()
        before, after = (cluster_native.read_direct([_pod_of(each, path)], registry) for each in (old, new))
        return fits(after.pod_sets[0], before.pod_sets[0])


def _pod_of(item: Manifest, path: Path) -> Manifest:
    """A pod as its controller would make it."""
    template, name = dig(item, path) or {}, item["metadata"].get("name") or "generated"
    metadata = (template.get("metadata") or {}) | {"name": name, "namespace": item["metadata"]["namespace"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.get("spec") or {}}
    parent = None if item["kind"] == "Deployment" else Parent(item["kind"], name)
    return serving_pods.with_parents_settings(pod, item, parent)
