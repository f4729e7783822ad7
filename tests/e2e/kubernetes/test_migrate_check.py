"""`migrate check` on a real API server, whose CRDs are those of a Kueue that is too old."""

import asyncio

import pytest

from roadstead.kube import api
from roadstead_cli.arguments import parse_arguments
from roadstead_cli.migrate import check as command
from tests.support import kinds
from tests.support.kubeconfigs import write_kubeconfig
from tests.support.manifests import configuration, job, namespace
from tests.support.migration import Result, kueue_install
from tests.support.processes import until

pytestmark = pytest.mark.kubernetes

HERE = "migrate-check"
JOBS = [f"elastic-{number}" for number in range(7)]


@pytest.fixture
async def account(plane, tmp_path):
    """The kubeconfig of an account that has no rights yet, beside a Kueue and some jobs."""
    elastic = {"kueue.x-k8s.io/elastic-job": "true"}
    cron = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("a")["spec"]}}
    await plane.apply(
        namespace(HERE),
        *kueue_install(configuration(featureGates={"PriorityBoost": True}), namespace=HERE),
        *(job(name, namespace=HERE, annotations=elastic, suspend=True) for name in JOBS),
        kinds.manifest("CronJob", "nightly", cron, namespace=HERE, version="batch/v1"),
        kinds.pod("ungated", namespace=HERE),
    )
    await plane.kubectl("create", "serviceaccount", "reader", "-n", HERE)
    token = (await plane.kubectl("create", "token", "reader", "-n", HERE)).strip()
    trust = {"certificate-authority": str(plane.directory / "cert.pem")}
    yield write_kubeconfig(tmp_path, plane.server, {"token": token}, **trust)
    await plane.kubectl("delete", "jobs,cronjobs,pods,deployments", "--all", "-n", HERE, "--wait=false")


async def test_it_only_reads_and_says_what_it_may_not(plane, account, monkeypatch, capsys):
    requests, send = [], api.KubeApi.open

    def noting(self, method, path, *more, **options):
        requests.append((method, path))
        return send(self, method, path, *more, **options)

    async def check():
        args = parse_arguments(["migrate", "check", f"--kubeconfig={account}", "-o", "json"])
        return Result(await asyncio.to_thread(command.run, args), capsys.readouterr().out)

    monkeypatch.setattr(api.KubeApi, "open", noting)
    blind = await check()
    assert blind.code == 1 and {"jobs.batch", "pods", "clusterqueues.kueue.x-k8s.io"} < blind.names(
        "not-checked"
    )

    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": HERE}}
    await plane.apply(role | {"rules": [rule]})
    binding = (f"--clusterrole={HERE}", f"--serviceaccount={HERE}:reader")
    await plane.kubectl("create", "clusterrolebinding", HERE, *binding)

    async def may_read():
        asking = ("auth", "can-i", "list", "pods", "-A", f"--as=system:serviceaccount:{HERE}:reader")
        return not (await plane.try_kubectl(*asking)).returncode

    await until(may_read)
    monkeypatch.setattr(api, "_PAGE", 5)
    result = await check()
    assert result.code == 1 and not result.having("not-checked")
    assert "featureGates.PriorityBoost" in result.fields("not-queued")
    assert any("older than 0.15" in each for each in result.problems("not-queued"))
    assert result.names("refused") >= set(JOBS) and result.names("leaves-quota") >= {"nightly", "ungated"}
    assert {method for method, _ in requests} == {"GET"}
    assert not any("secrets" in path for _, path in requests)
