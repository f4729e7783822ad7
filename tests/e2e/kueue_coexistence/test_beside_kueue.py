"""An agent that is to admit jobs itself, on a cluster that has Kueue. Kueue's objects stand in for it."""

import pytest

from tests.support.hubs import Tenant, findings, until_webhook
from tests.support.manifests import job, local_queue, queues
from tests.support.ports import free_port
from tests.support.processes import until
from tests.support.under_kueue import WEBHOOKS, lease

pytestmark = pytest.mark.hub

ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/roadstead-agent"


async def until_found(fleet, check, verdict="problem"):
    async def found():
        ours = (each for each in await findings(fleet) if each["of"] == "cluster/worker")
        return next((each for each in ours if (each["check"], each["verdict"]) == (check, verdict)), None)

    return await until(found)


async def test_it_starts_nothing_while_kueue_is_installed_and_keeps_what_runs(fleet, cluster):
    team = await Tenant(cluster, "beside").set_up(labels={"roadstead.dev/managed": "true"})
    await cluster.apply(lease("a-tenant"))
    flags = "--kubeconfig", cluster.kubeconfig("agent"), "--local-jobs", "--webhook-port", free_port()
    agent = fleet.spawn("worker", "agent", "--cluster=worker", *flags, ROADSTEAD_INSTALLED_BY="helm")
    fleet.clusters.append("worker")
    await fleet.ready(*queues(), local_queue(namespace=team.name), job("runs", namespace=team.name))
    await until_webhook(fleet, "cluster/worker")
    await team.apply(job("local"))
    before = [await cluster.pods(name, 1, team.name) for name in ("runs", "local")]

    await cluster.apply(WEBHOOKS)
    finding = await until_found(fleet, "admission")
    assert "Kueue runs there" in finding["message"] and "admission=kueue" in finding["fix"]
    assert "MutatingWebhookConfiguration kueue" in agent.output
    await fleet.restart("worker")
    await fleet.apply(job("waits", namespace=team.name))
    await fleet.until_described(f"job/waits -n {team.name}", "Kueue runs there")
    await until(lambda: fleet.processes["worker"].output.count("the webhook listens") == 2)
    await team.apply(job("kueues"))  # As if Kueue had admitted it.
    await cluster.pods("kueues", 1, team.name)
    assert [await cluster.pods(name, 1, team.name) for name in ("runs", "local")] == before
    await cluster.end_pods("runs", 1, namespace=team.name)
    await fleet.wait("runs", "Complete", team.name)
    assert not (await team.job("kueues"))["spec"]["suspend"] and await team.job("waits") is None

    await cluster.kubectl("delete", "mutatingwebhookconfiguration", "kueue")
    await cluster.pods("waits", 1, team.name)

    rules = (await cluster.get(ROLE))["rules"]
    await cluster.patch(
        ROLE, {"rules": [r for r in rules if "mutatingwebhookconfigurations" not in r["resources"]]}
    )
    await fleet.restart("worker")
    finding = await until_found(fleet, "RBAC")
    assert "list mutatingwebhookconfigurations" in finding["message"] and "helm upgrade" in finding["fix"]
    await fleet.apply(job("unaware", cpu=0, namespace=team.name))
    await cluster.pods("unaware", 1, team.name)
