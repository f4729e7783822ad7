"""The table of Kueue's fields agrees with the code."""

import re
from typing import NamedTuple

import pytest
from msgspec import inspect

from roadstead.api.kueue import configuration as settings
from roadstead.api.kueue import feature_gates
from roadstead.api.objects import read_object, type_of
from roadstead.api.resources import CONFIGURATION_RESOURCES
from roadstead.api.selectors import LabelSelector, Taint, Toleration
from roadstead.errors import InvalidError
from roadstead.jobs.submission import read_job
from roadstead_intake.submit.patches import WorkloadPatch
from tests.docs.pages import DOCS, rows, sections, spans
from tests.support.manifests import configuration, job

SECTIONS = sections(DOCS / "reference/kueue-fields.md")
KINDS = [each.kind for each in CONFIGURATION_RESOURCES if each.group.endswith("kueue.x-k8s.io")]
# Where nonsense would be refused before it is known whether the field is.
VALUES = {"spec.admissionChecks": ["check"], "fairSharing.enable": True, "waitForPodsReady.enable": True}


class Field(NamedTuple):
    path: str
    version: str
    verdict: str


def fields_of(kind):
    found = []
    for heading, text in SECTIONS.items():
        for cell, verdict, _ in rows(text) if kind in heading.split(" and ") else ():
            assert verdict in ("Supported", "Different", "Ignored", "Refused")
            for path in spans(cell):
                beside = found[-1].path.rpartition(".")[0] if path.startswith(".") else ""
                found.append(
                    Field(beside + path, "v1beta1" if cell.startswith("v1beta1") else "v1beta2", verdict)
                )
    return found


def leaves(info, path=""):
    """Kubernetes' own types count as one field."""
    if isinstance(info, inspect.UnionType):
        return leaves(info.types[0], path)
    if isinstance(info, inspect.CollectionType):
        return {each.removesuffix("[]") for each in leaves(info.item_type, f"{path}[]")}
    if isinstance(info, inspect.StructType) and info.cls not in (LabelSelector, Taint, Toleration):
        return {each for field in info.fields for each in leaves(field.type, f"{path}.{field.encode_name}")}
    return {path.lstrip(".")}


def is_refused(read, manifest, name):
    """For being what it is. A wrong value, or the lack of another field, does not count."""
    try:
        read(manifest)
    except InvalidError as error:
        if re.search("not supported|unknown field", error.problem):
            assert name in error.field
            return True
    return False


def having(kind, field):
    value = VALUES.get(field.path, "x")
    for key in reversed(field.path.split(".")):
        value = {key[:-2]: [value]} if key.endswith("[]") else {key: value}
    group = "config.kueue.x-k8s.io" if kind == "Configuration" else "kueue.x-k8s.io"
    return value | {"apiVersion": f"{group}/{field.version}", "kind": kind, "metadata": {"name": "a"}}


@pytest.mark.parametrize("kind", KINDS)
def test_every_field_of_a_kind_is_listed(kind):
    ours = leaves(inspect.type_info(type_of(kind)))
    ours |= set(settings.PROCESS_FIELDS if kind == "Configuration" else ())
    listed = {each.path for each in fields_of(kind) if each.version == "v1beta2"}
    assert {path for path in listed if not path.startswith("status.")} == ours


@pytest.mark.parametrize("kind", KINDS)
def test_the_fields_that_it_calls_refused_are_and_no_others(kind):
    fields = fields_of(kind)
    refused = [each for each in fields if is_refused(read_object, having(kind, each), each.path)]
    assert fields and refused == [each for each in fields if each.verdict == "Refused"]


def test_the_kind_that_it_calls_refused_is():
    (field,) = (each for each in fields_of("Workload") if each.verdict == "Refused")
    assert is_refused(read_object, having("Workload", field), field.path)


def test_what_can_be_changed_of_a_workload_is_listed():
    supported = {each.path for each in fields_of("Workload") if each.verdict == "Supported"}
    assert leaves(inspect.type_info(WorkloadPatch)) - supported == {"attempt"}


def test_the_annotations_that_it_calls_refused_are_and_no_others():
    verdicts = {name: row[1] for row in rows(SECTIONS["Labels and annotations"]) for name in spans(row[0])}
    refused = set()
    for name in verdicts:
        annotations = {f"kueue.x-k8s.io/{name}": "true"}
        manifest = job("a", annotations=annotations)
        manifest["spec"]["template"]["metadata"] = {"annotations": annotations}
        if is_refused(read_job, manifest, name):
            refused.add(name)
    assert refused and refused == {name for name in verdicts if verdicts[name] == "Refused"}


def test_each_gate_is_taken_as_its_row_says():
    listed = set()
    for state, other, cell in rows(SECTIONS["Feature gates"]):
        listed.update(spans(cell))
        for gate in spans(cell):
            ours, opposite = (
                configuration(featureGates={gate: (state == "On") == it}) for it in (True, False)
            )
            assert not read_object(ours).notes
            assert is_refused(read_object, opposite, gate) == (other == "Refused")
            if other == "Ignored":
                assert any(gate in note for note in read_object(opposite).notes) == (state != "No effect")
    assert listed == feature_gates.KNOWN - feature_gates.FOLLOWED
    assert is_refused(read_object, configuration(featureGates={"PartialAdmision": True}), "PartialAdmision")
