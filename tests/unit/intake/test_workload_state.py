"""A job's stage, and the status that its object on the hub gets, from its reservation and its attempt."""

import pytest
from msgspec.structs import replace

from roadstead.admission.types import Admission
from roadstead.jobs.cluster_native import MANAGED_BY
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.protocol.records import Attempt, AttemptEnd, Eviction, Report, Reservation, WorkloadRecord
from roadstead_intake.hub.job_status import hub_job_status
from roadstead_intake.store.workload_state import WorkloadState

JOB = WorkloadRecord(
    uid="j", kind="Job", namespace="a", name="j", queue="q", created=1.0, pod_sets=(), digest=""
)
ADMISSION = Admission("q", (), 1, 1)
RESERVED = Reservation(uid="j", workload=JOB.key, attempt=1, admission=ADMISSION)
EVICTED = replace(RESERVED, eviction=Eviction("Preempted", "", 0))
GRANTED = Attempt(uid="j", workload=JOB.key, number=1, admission=ADMISSION, cluster="east", granted_at=2.0)
STOPPED, SUCCEEDED, FAILED = (
    replace(GRANTED, ending=AttemptEnd(outcome, 3.0)) for outcome in ("stopped", "succeeded", "failed")
)


@pytest.mark.parametrize(
    ("reservation", "attempt", "stage", "holds_quota"),
    [
        (None, None, "Pending", False),
        (RESERVED, None, "Dispatching", True),
        (RESERVED, GRANTED, "Starting", True),
        (None, GRANTED, "Starting", True),
        (EVICTED, GRANTED, "Evicting", True),
        (EVICTED, STOPPED, "Pending", False),
        (replace(RESERVED, attempt=2), STOPPED, "Dispatching", True),
        (replace(RESERVED, attempt=2), SUCCEEDED, "Succeeded", False),
        (RESERVED, FAILED, "Failed", False),
    ],
)
def test_either_record_may_be_the_newer(reservation, attempt, stage, holds_quota):
    state = WorkloadState.of(JOB, reservation, attempt)
    assert (state.stage, state.holds_quota) == (stage, holds_quota)


def on_the_hub(kind, item, attempt, reported=None, has_foreign_status=False):
    state = WorkloadState.of(JOB, None, attempt)
    state.report = reported and Report("running", 2.0, status=reported)
    item = {"metadata": {"name": "j"}, "spec": {}} | item
    return hub_job_status(BUILT_IN_KINDS[kind], item, state, has_foreign_status=has_foreign_status)


def test_a_hubs_job_keeps_its_counters_and_start_time_from_one_attempt_to_the_next():
    item = {"spec": {"managedBy": MANAGED_BY}, "status": {"failed": 2, "startTime": "1970-01-01T00:00:01Z"}}
    status = on_the_hub("Job", item, SUCCEEDED, {"failed": 1, "succeeded": 1})
    assert (status["failed"], status["succeeded"], status["startTime"]) == (2, 1, "1970-01-01T00:00:01Z")
    assert [each["type"] for each in status["conditions"]] == ["Suspended", "SuccessCriteriaMet", "Complete"]


def test_a_hubs_pod_whose_agent_reports_no_pods_gets_only_its_result():
    item = {"status": {"phase": "Pending", "qosClass": "Burstable"}}
    assert on_the_hub("Pod", item, None) is on_the_hub("Pod", item, GRANTED, {"phase": "Running"}) is None
    assert on_the_hub("Pod", item, FAILED) == {"phase": "Failed", "qosClass": "Burstable", "conditions": []}


def test_a_workers_status_is_copied_but_its_result_waits_for_the_attempt_to_end():
    running, done = ({"applicationState": {"state": each}} for each in ("RUNNING", "COMPLETED"))
    assert on_the_hub("SparkApplication", {}, GRANTED, running) == running
    assert on_the_hub("SparkApplication", {}, GRANTED, running, has_foreign_status=True) is None
    assert on_the_hub("SparkApplication", {}, GRANTED, done) is None
    assert on_the_hub("SparkApplication", {}, SUCCEEDED, done, has_foreign_status=True) == done
