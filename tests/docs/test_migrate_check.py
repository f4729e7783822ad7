"""`migrate check` reports what the table of Kueue's fields says, and nothing that it calls supported."""

import pytest

from roadstead_cli.migrate.differences import DIFFERENCES
from roadstead_cli.migrate.marks import IGNORED
from tests.docs.pages import rows, spans
from tests.docs.test_kueue_fields import KINDS, SECTIONS, fields_of

# By the reader's own notes, or by a rule that looks at more than the field.
REPORTED_OTHERWISE = {
    "AdmissionCheck": ("spec.controllerName",),
    "ClusterQueue": ("spec.admissionChecksStrategy",),
    "MultiKueueCluster": ("spec.clusterSource",),
    "Configuration": (
        "clientConnection",
        "featureGates",
        "integrations.frameworks",
        "integrations.externalFrameworks",
        "multiKueue.externalFrameworks",
        "multiKueue.workerLostTimeout",
    ),
}
# The first is refused beyond its limit, and the second only allows more than Kueue does.
NOT_REPORTED = ("spec.parentName", "spec.clusters")


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_that_is_different_or_ignored_is_reported(kind):
    listed = [each.field for each in DIFFERENCES if each.kind == kind]
    known = (*listed, *REPORTED_OTHERWISE.get(kind, ()), *NOT_REPORTED, "status.")
    for heading, text in SECTIONS.items():
        for cell, verdict, _ in rows(text) if kind in heading.split(" and ") else ():
            if verdict in ("Different", "Ignored") and not cell.startswith("v1beta1"):
                assert spans(cell)[0].startswith(known), "add it to roadstead_cli/migrate/differences.py"
    for field in listed:
        verdicts = {each.verdict for each in fields_of(kind) if each.path.startswith(field)}
        assert verdicts & {"Different", "Ignored"}, f"{field} is no longer a difference"


def test_the_labels_and_annotations_that_it_calls_ignored_are():
    ignored = {
        name
        for row in rows(SECTIONS["Labels and annotations"])
        if row[1] == "Ignored"
        for name in spans(row[0])
    }
    assert IGNORED.keys() <= ignored
