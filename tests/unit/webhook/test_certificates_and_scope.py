"""The webhook's certificates over the years, and the namespaces that it covers."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from roadstead import certificates
from roadstead.api.objects import read_object
from roadstead.api.selectors import parse_selector
from roadstead.errors import InvalidError
from roadstead.jobs.cluster_native import MANAGED_BY
from roadstead.jobs.kinds.pod import Pod
from roadstead.jobs.kinds.train import TrainJob
from roadstead.jobs.registry import BUILT_IN_REGISTRY
from roadstead.webhook.children import Child
from roadstead.webhook.registration import WebhookScope
from roadstead.webhook.review import Review
from tests.support import kinds
from tests.support.manifests import configuration

HOST = "roadstead.roadstead-system.svc"


def test_the_certificate_is_always_valid_and_trusted_by_a_bundle_that_is_a_month_old():
    now, authorities, current, served = datetime(2030, 1, 1, tzinfo=UTC), [], None, set()
    for _ in range(25 * 13):
        before, authorities = authorities, certificates.renewed(authorities, now)
        authorities = [certificates.Pair.read(each.pem) for each in authorities]
        current = certificates.serving(current, authorities, [HOST], now)
        trusted = Store([each.certificate for each in before or authorities])
        now += timedelta(days=29)
        PolicyBuilder().store(trusted).time(now).build_server_verifier(x509.DNSName(HOST)).verify(
            current.certificate, []
        )
        served.add(current.certificate)
        assert len(authorities) <= 2
    assert 100 < len(served) < 200


def test_kueues_configuration_narrows_or_widens_the_managed_namespaces():
    def managed(**settings):
        scope = WebhookScope("ours", (parse_selector("managed=true", ""),)).under(
            read_object(configuration(**settings)).body
        )
        spaces = {
            "ours": {"managed": "true"},
            "kube-system": {},
            "a": {"managed": "true"},
            "b": {"tier": "batch"},
        }
        return [
            name
            for name, labels in spaces.items()
            if scope.is_managed(labels | {"kubernetes.io/metadata.name": name})
        ]

    batch = {"matchLabels": {"tier": "batch"}}
    assert managed() == ["a"]
    assert managed(manageJobsWithoutQueueName=True) == ["a", "b"]
    assert managed(manageJobsWithoutQueueName=True, managedJobsNamespaceSelector=batch) == ["b"]
    assert managed(managedJobsNamespaceSelector=batch) == []


def test_the_default_that_its_crd_gives_does_not_keep_a_train_job_from_being_sent_away():
    job = kinds.train("train")
    job["spec"]["managedBy"] = "trainer.kubeflow.org/trainjob-controller"
    review = Review(SimpleNamespace(catalog=None, runs_elsewhere=lambda namespace, queue: True), TrainJob())
    assert review.suspended(job, has_default_queue=False)["spec"]["managedBy"] == MANAGED_BY


def test_a_ray_clusters_pod_may_have_its_operators_init_container_and_no_more():
    ray = kinds.ray("ray")
    ray["metadata"]["labels"]["roadstead.dev/cluster"] = "here"
    cluster = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {}}
    child = Child(BUILT_IN_REGISTRY, Pod(), [cluster, ray], ray)

    def pod(memory):
        init = kinds.container("wait-gcs-ready", cpu="200m", memory=memory)
        return child.created(kinds.pod("worker", {"initContainers": [init]}))

    child.check_new(pod("256Mi"))
    with pytest.raises(InvalidError, match="larger than RayJob ray is charged for"):
        child.check_new(pod("1Gi"))
