"""An offer gets into the agent's engine only while its admitter agrees."""

import pytest
from msgspec.structs import replace

from roadstead.admission.engine import Engine
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.pod_set import PodSet
from roadstead.protocol.records import Adoption, JobSummary
from roadstead_agent.core.admitter import ADMITTED, AdmitterStatus, EngineAdmitter
from roadstead_agent.core.effects import SyncKueueWorkload
from roadstead_agent.core.kueue_admitter import KueueAdmitter
from tests.support import kinds

CONFIG = WorkerConfig.of([])
JOB = JobSummary(
    uid="uid",
    attempt=1,
    kind="Job",
    namespace="default",
    name="j",
    local_queue="main",
    cluster_queue="main",
    created=0.0,
    pod_sets=(PodSet("main", 1, {"cpu": 1000}),),
)
SYNC = [SyncKueueWorkload(JOB.key)]


@pytest.fixture
def engine():
    made = Engine(proposes=True, on_worker=True)
    made.configure(CONFIG.catalog)
    return made


@pytest.fixture
def kueue(engine):
    """It has asked about the job, and has had no answer."""
    admitter = KueueAdmitter(EngineAdmitter(engine))
    assert not admitter.request(JOB, CONFIG, 0.0) and admitter.take_effects() == SYNC
    return admitter


def test_the_engine_alone_takes_an_offer_at_once_and_follows_its_priority(engine):
    admitter = EngineAdmitter(engine)
    assert admitter.request(JOB, CONFIG, 0.0) and admitter.request(replace(JOB, priority=5), CONFIG, 0.0)
    assert engine.jobs[JOB.key].priority == 5
    assert admitter.status(JOB.key) is None and not admitter.take_effects()
    admitter.withdraw(JOB.key)
    assert not engine.jobs


def test_an_offer_is_in_the_engine_only_while_kueue_admits_it(engine, kueue):
    assert kueue.status(JOB.key).state == "undecided" and not engine.jobs
    for status in (ADMITTED, AdmitterStatus("waiting", "it took the quota back")):
        kueue.on_status(JOB.key, status)
        assert kueue.request(JOB, CONFIG, 0.0) is (JOB.key in engine.jobs) is (status is ADMITTED)
    assert not kueue.take_effects()


def test_kueue_is_asked_again_when_the_priority_changes(kueue):
    kueue.request(replace(JOB, priority=5), CONFIG, 0.0)
    assert kueue.take_effects() == SYNC


def test_a_late_answer_about_a_withdrawn_offer_is_ignored(kueue):
    kueue.withdraw(JOB.key)
    kueue.on_status(JOB.key, ADMITTED)
    assert kueue.status(JOB.key) is None and kueue.take_effects() == SYNC


def test_a_granted_job_keeps_its_place_in_the_engine(engine, kueue):
    kueue.on_status(JOB.key, ADMITTED)
    kueue.request(JOB, CONFIG, 0.0)
    kueue.on_run_changed(JOB.key)
    assert JOB.key in engine.jobs and kueue.status(JOB.key) is None


def test_a_replacement_joins_the_workload_that_multikueue_made_for_its_group(kueue):
    group = {"kind": "PodGroup", "spec": {"totalCount": 3, "pods": kinds.pod_group("g", 3)[:1]}}
    (name,) = CONFIG.registry.kinds["PodGroup"].pod_set_names(group)
    job = replace(JOB, kind="PodGroup", pod_sets=(PodSet(name, 2, {"cpu": 1000}),))
    (pod,) = kueue.prepare(group, job, CONFIG, Adoption("g", ("0a1b",), "east"))["spec"]["pods"]
    says = pod["metadata"]["labels"] | pod["metadata"]["annotations"]
    keys = ("pod-group-name", "prebuilt-workload-name", "role-hash", "pod-group-total-count")
    assert [says[f"kueue.x-k8s.io/{key}"] for key in keys] == ["g", "g", "0a1b", "3"]
