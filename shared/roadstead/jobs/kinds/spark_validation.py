"""Refuses the settings by which Spark would make other pods than its manifest shows."""

import re

from roadstead.api.meta import check_label_key, check_label_value
from roadstead.api.parsing.decode import Partial, convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quoting import escaped
from roadstead.errors import InvalidError, quoted

_OF_A_ROLE = re.compile(r"spark\.kubernetes\.(driver|executor)\.(.*)")
_MARK = re.compile(r"spark\.kubernetes\.(?:driver|executor)\.(label|annotation)\.(.*)")
# Spark fills these in.
_VARIABLE = re.compile(r"\{\{(APP|EXECUTOR)_ID\}\}|\$\{[^}]*\}")
_SIZING_PROPERTY = re.compile(
    r"-Dspark\.(executor|dynamicAllocation|kubernetes|memory|streaming\.dyn|yarn)\S*"
)
_JAVA_OPTIONS = ("spark.driver.extraJavaOptions", "spark.driver.defaultJavaOptions")
# It only puts the pod into a group.
_HARMLESS_STEPS = {"", "org.apache.spark.deploy.k8s.features.VolcanoFeatureStep"}


class _Driver(Partial, frozen=True):
    java_options: str = ""


class _CheckedSpec(Partial, frozen=True):
    spark_conf: dict[str, str] = {}
    driver: _Driver = _Driver()
    main_application_file: str | None = None
    arguments: tuple[str, ...] = ()


def check_spark(job: Manifest) -> None:
    spec = convert(job["spec"], _CheckedSpec, "spec")
    for key, text in spec.spark_conf.items():
        if problem := _problem_of(key, text.strip(), job["metadata"]["namespace"]):
            raise InvalidError(f"spec.sparkConf[{escaped(key)}]", problem)
        _check_mark(key, text.strip())
    if problem := _hidden_setting(spec.driver.java_options):
        raise InvalidError("spec.driver.javaOptions", problem)
    # spark-submit reads options until it meets the file.
    if spec.main_application_file is None and spec.arguments and spec.arguments[0].startswith("-"):
        raise InvalidError("spec.mainApplicationFile", "is required, or the arguments go to spark-submit")
    if (spec.main_application_file or "").startswith("-"):
        raise InvalidError("spec.mainApplicationFile", "must be a file; put settings in spec.sparkConf")


def _check_mark(key: str, text: str) -> None:
    """A label or an annotation of the pods."""
    if match := _MARK.fullmatch(key):
        field, is_label = f"spec.sparkConf[{escaped(key)}]", match[1] == "label"
        check_label_key(match[2] if is_label else match[2].lower(), field)
        if is_label:
            check_label_value(_VARIABLE.sub("x", text), field)


def _problem_of(key: str, text: str, namespace: str) -> str:
    if "=" in key or key != key.strip():
        return "a key may not hold '=', nor have a space at either end; write it as KEY: VALUE"
    if match := _OF_A_ROLE.fullmatch(key):
        instead = f"cannot be seen, and so cannot be charged; write it in spec.{match[1]}.template"
        if match[2] == "podTemplateFile":
            return f"what the file holds {instead}"
        steps = {each.strip() for each in text.split(",")}
        if match[2] in ("pod.featureSteps", "pod.excludedFeatureSteps") and steps - _HARMLESS_STEPS:
            return f"what that does to the pods {instead}"
    if key == "spark.kubernetes.allocation.pods.allocator" and text != "direct":
        return "only executors that the driver makes itself can be counted; write direct, or leave it out"
    if key == "spark.kubernetes.namespace" and text != namespace:
        return f"the pods must run where they are charged, in {namespace}; leave it out"
    if key == "spark.streaming.dynamicAllocation.enabled" and text.lower() != "false":
        return "the executors that it adds cannot be charged; use spec.dynamicAllocation, with maxExecutors"
    if key == "spark.plugins" and "ExecutorResizePlugin" in text:
        return "ExecutorResizePlugin makes pods larger than was charged; set spec.executor.memory instead"
    return _hidden_setting(text) if key in _JAVA_OPTIONS else ""


def _hidden_setting(java_options: str) -> str:
    """The driver takes its own system properties for settings."""
    found = _SIZING_PROPERTY.search(java_options)
    return f"{quoted(found[0])} could change the executors; write it in spec.sparkConf" if found else ""
