"""The webhook's certificates over the years, and the namespaces that it covers."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from roadstead.api.objects import read_object
from roadstead.api.selectors import parse_selector
from roadstead.gate import certificates
from roadstead.gate.registration import Scope
from tests.support.manifests import configuration

HOST = "roadstead.roadstead-system.svc"


def test_the_certificate_is_always_valid_and_trusted_by_a_bundle_that_is_a_month_old():
    now, authorities, current, served = datetime(2030, 1, 1, tzinfo=UTC), [], None, set()
    for _ in range(25 * 13):
        before, authorities = authorities, certificates.renewed(authorities, now)
        authorities = [certificates.Pair.read(each.pem) for each in authorities]
        current = certificates.serving(current, authorities, HOST, now)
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
        scope = Scope("ours", (parse_selector("managed=true", ""),)).under(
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
