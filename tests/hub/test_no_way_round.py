"""Managed namespaces, the children of queued jobs, and creates that come to nothing."""

import pytest

from tests.support import kinds
from tests.support.manifests import as_yaml, job, local_queue
from tests.support.processes import until

pytestmark = pytest.mark.hub

MANAGED = {"roadstead.dev/managed": "true"}


def unlabelled(manifest):
    del manifest["metadata"]["labels"][kinds.QUEUE]
    return manifest


def owned(manifest, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }
    manifest["metadata"]["ownerReferences"] = [reference]
    return manifest


def apps(kind, name):
    template = kinds.template(restartPolicy="Always") | {"metadata": {"labels": {"app": name}}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": ""}, "spec": spec}


async def queued(manager, team):
    """A job that comes last shows that all before it have been seen."""
    await team.apply(job("last", cpu=9))
    await team.workload("last")
    items = await manager.list("workloads")
    names = (
        each["metadata"]["ownerReferences"][0]["name"]
        for each in items
        if each["metadata"]["namespace"] == team.name
    )
    return set(names) - {"last"}


@pytest.mark.parametrize("label", ["roadstead.dev/managed", "kueue.openshift.io/managed"])
async def test_an_unlabelled_job_is_refused_or_goes_to_the_default_queue(tenant, label):
    team = await tenant(labels={label: "true"})
    for manifest in (job("sly"), kinds.spark("sly"), kinds.jobset("sly")):
        assert f"metadata.labels[{kinds.QUEUE}]: is required" in await team.refusal(unlabelled(manifest))

    await team.apply(local_queue("default", team.name), unlabelled(job("sly", cpu=9)))
    assert (await team.workload("sly"))["spec"]["queueName"] == "default"
    assert (await team.job("sly"))["spec"]["suspend"]


async def test_elsewhere_an_unlabelled_job_is_left_alone(tenant, hub):
    team = await tenant()
    await team.apply(unlabelled(job("free")))
    await hub.pods("free", 1, team.name)
    assert (
        "must be suspended"
        in (await team.patch("job/free", {"metadata": {"labels": {kinds.QUEUE: "main"}}})).stderr
    )


async def test_other_pods_and_the_children_of_a_queued_job_are_untouched(tenant, hub, manager):
    team = await tenant(labels=MANAGED)
    await team.apply(apps("ReplicaSet", "web"), kinds.spark("app"))
    await team.cluster_of("app")
    web = await hub.get(f"/apis/apps/v1/namespaces/{team.name}/replicasets/web")
    path = f"/apis/sparkoperator.k8s.io/v1beta2/namespaces/{team.name}/sparkapplications/app"
    app = await hub.patch(f"{path}/status", {"status": {"applicationState": {"state": "RUNNING"}}})

    pods = f"/api/v1/namespaces/{team.name}/pods"
    driver = kinds.pod("driver", namespace=team.name)  # Spark's pods have the application's labels.
    driver["metadata"]["labels"]["sparkoperator.k8s.io/app-name"] = "app"
    made = [await hub.create(pods, driver)]
    made.append(await hub.create(pods, owned(kinds.pod("executor", namespace=team.name), made[0])))
    made.append(await hub.create(pods, owned(unlabelled(kinds.pod("web-1", namespace=team.name)), web)))
    made.append(await hub.create(pods, unlabelled(kinds.pod("bare", namespace=team.name))))
    assert not [pod for pod in made if "schedulingGates" in pod["spec"]]

    await team.apply(owned(apps("Deployment", "between"), app))
    between = await hub.get(f"/apis/apps/v1/namespaces/{team.name}/deployments/between")
    await team.apply(owned(unlabelled(job("child")), between), owned(job("labelled-child"), between))
    await hub.pods("child", 1, team.name)
    await hub.pods("labelled-child", 1, team.name)
    assert await queued(manager, team) == {"app"}


async def test_neither_an_owner_nor_an_agents_marks_can_be_made_up(tenant, manager):
    team = await tenant(labels=MANAGED)
    await team.apply(job("waits", cpu=9))
    waits = await team.job("waits")
    assert "which waits in its queue" in await team.refusal(owned(unlabelled(job("sly")), waits))
    ghost = waits | {"metadata": {"name": "waits", "uid": "another"}}
    assert "is required" in await team.refusal(owned(unlabelled(job("sly")), ghost))

    await team.apply(job("marked", cpu=9, labels={"roadstead.dev/cluster": "east"}, suspend=False))
    assert (await team.job("marked"))["spec"]["suspend"]
    assert await queued(manager, team) == {"waits", "marked"}


async def test_a_dry_run_and_a_failed_create_enqueue_nothing(tenant, hub, manager):
    team = await tenant()
    text = as_yaml(job("dry", namespace=team.name))
    assert "suspend: true" in await hub.kubectl(
        "create", "--dry-run=server", "-o", "yaml", "-f", "-", stdin=text
    )
    broken = job("broken", container={"volumeMounts": [{"name": "no", "mountPath": "/x"}]})
    assert "volumeMounts" in await team.refusal(broken)
    unbounded = kinds.spark("unbounded", spec={"dynamicAllocation": {"enabled": True}})
    assert "maxExecutors" in await team.refusal(unbounded)
    assert not await queued(manager, team)


async def test_a_job_with_a_generated_name_is_queued_under_the_name_that_it_gets(tenant, hub):
    team, manifest = await tenant(), job("", cpu=9)
    manifest["metadata"] |= {"generateName": "any-", "namespace": team.name}
    made = await hub.create(f"/apis/batch/v1/namespaces/{team.name}/jobs", manifest)
    workload = await team.workload(made["metadata"]["name"])
    assert workload["metadata"]["labels"]["kueue.x-k8s.io/job-uid"] == made["metadata"]["uid"]
    await until(lambda: team.events(made["metadata"]["name"]))


async def test_a_labelled_job_that_the_webhook_spares_is_not_queued_either(tenant, hub, manager):
    team = await tenant()
    await hub.apply(job("spared", namespace="kube-system"))
    await queued(manager, team)
    assert not (await hub.job("spared", "kube-system"))["spec"]["suspend"]
    await hub.pods("spared", 1, "kube-system")
