"""Refuses an object that has the queue label, and whose pods would run outside the queue all the same."""

from collections.abc import Iterator

from roadstead.api import meta
from roadstead.api.kueue.configuration import Integrations
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.yaml_reader import MAX_DEPTH, field_path
from roadstead.errors import InvalidError
from roadstead.jobs.labels import labels_of
from roadstead.jobs.paths import Path, dig, find

# Their controllers hand their labels on to their pods.
_PASSING_IT_ON = {
    ("kubeflow.org", "Notebook"),
    ("serving.kserve.io", "InferenceService"),
    ("serving.kserve.io", "LLMInferenceService"),
    ("tekton.dev", "PipelineRun"),
    ("tekton.dev", "TaskRun"),
}
# They have no pod template, and do not hand their labels on.
_ARGOS_POD_METADATA = {
    ("argoproj.io", "Workflow"): ("spec", "podMetadata"),
    ("argoproj.io", "CronWorkflow"): ("spec", "workflowSpec", "podMetadata"),
}
# They only describe pods, which something else makes.
_TEMPLATES = ("PodTemplate", "TrainingRuntime", "ServingRuntime", "Workload")


def escape_of(item: Manifest, integrations: Integrations) -> InvalidError | None:
    """Why an object that may lack the label would be refused."""
    try:
        if meta.QUEUE_LABEL in labels_of(item):
            check_other_kind(item, integrations)
    except InvalidError as error:
        return error
    return None


def check_other_kind(item: Manifest, integrations: Integrations) -> None:
    """For a labelled object that belongs to no queued job."""
    kind = (item["apiVersion"].rpartition("/")[0], item["kind"])
    is_queued = kind in _PASSING_IT_ON or integrations.is_external(item["apiVersion"], item["kind"])
    if is_queued or item["kind"] in _TEMPLATES:
        return
    if path := _ARGOS_POD_METADATA.get(kind):
        templates = find(item, (*path[:-1], "templates", "*", "metadata"))
        places = [dig(item, path), *(each for _, each in templates)]
        if not any(dig(each, ("labels", meta.QUEUE_LABEL)) for each in places):
            raise _refusal(item, f"put it in {field_path([*path, 'labels'])}, so that each pod is queued")
    elif unlabelled := next(_unlabelled_pods(item.get("spec"), ("spec",)), None):
        where = field_path([*unlabelled[:-1], "metadata", "labels"])
        if item["kind"] == "CronJob":
            advice = "put it in spec.jobTemplate.metadata.labels, so that each of its Jobs is queued"
        else:
            advice = f"put it in {where}, so that each pod is queued" if len(unlabelled) > 1 else "remove it"
            advice += ", or have an admin describe the kind in a JobKind" if "." in kind[0] else ""
        raise _refusal(item, advice)


def _refusal(item: Manifest, advice: str) -> InvalidError:
    problem = f"a {item['kind']} is not queued, so its pods would run outside the quota; {advice}"
    return InvalidError(f"metadata.labels[{meta.QUEUE_LABEL}]", problem)


def _unlabelled_pods(value: object, path: Path) -> Iterator[Path]:
    """The pod specs that have the label neither in their template, nor in anything around that."""
    if len(path) > MAX_DEPTH or dig(value, ("metadata", "labels", meta.QUEUE_LABEL)):
        return
    if isinstance(value, dict):
        if isinstance(value.get("containers"), list):
            yield path
        for key, child in value.items():
            yield from _unlabelled_pods(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _unlabelled_pods(child, (*path, index))
