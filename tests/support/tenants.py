"""Tenants, and the story of an organisation that converts them and rolls them back."""

import asyncio

from tests.support.manifests import cluster_queue, condition, holds, job
from tests.support.processes import until

ROOT_TENANT = "org"
TEAMS = [f"team-{department}-{number}" for department in range(7) for number in range(6)]
BORROWER, OWNER = TEAMS[:2]


def tenant(name, parent="", cpu=None, limit=None, *, annotations=None, **spec):
    """It has the namespace of its name, unless it is given others."""
    spec = {"parent": parent, "namespaces": [name], **spec}
    spec |= {} if cpu is None else {"reserved": {"cpu": cpu}}
    spec |= {} if limit is None else {"sharedLimit": {"cpu": limit}}
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": "roadstead.dev/v1alpha1", "kind": "Tenant", "metadata": metadata, "spec": spec}


def parent(name, above="", cpu=None, limit=None, **spec):
    """A tenant with no jobs of its own."""
    return tenant(name, above, cpu, limit, namespaces=[], **spec)


def conversion(**tenants):
    head = {"apiVersion": "roadstead.dev/v1alpha1", "kind": "TenantConversion"}
    return head | {"metadata": {"name": "default"}, "spec": {"tenants": tenants}}


def tenant_job(name, namespace, script="true", *, of=None, **options):
    """It has no queue label."""
    labels = {"roadstead.dev/tenant": of}
    return job(name, script, **({"queue": None, "namespace": namespace, "labels": labels} | options))


def default_queue(name="everything", cpu=100):
    queue = cluster_queue(name, cpu)
    queue["metadata"]["labels"] = {"roadstead.dev/default-queue": "true"}
    return queue


def fifty_tenants():
    """Seven departments of six teams with 2 cpu each. The first department borrows from no other."""
    departments = [parent(f"department-{n}", ROOT_TENANT, 12, 12 if n else 0) for n in range(7)]
    teams = [tenant(name, f"department-{name.split('-')[1]}", 2, 10) for name in TEAMS]
    return [parent(ROOT_TENANT, cpu=84), *departments, *teams]


async def switch_by_route(fleet, name, converted, **query):
    path = f"/v1/tenants/{name}/conversion"
    return await fleet.call("PUT", path, json={"converted": converted}, params=query)


class Organisation:
    """Jobs that must outlast a step are processes that wait for a file, so no step depends on timing."""

    def __init__(self, fleet):
        self.fleet = fleet
        self._starts = fleet.directory / "starts"
        self._submitted = 0

    async def set_up(self):
        """The workers know no tenant: each has one default queue."""
        self.fleet.add_agent("real", [default_queue()])
        self.fleet.add_agent("simulated", [default_queue()], executor="simulated")
        await self.fleet.ready(*fifty_tenants())
        return self

    async def play(self, switch):
        """`await switch(converted)` converts ROOT_TENANT or rolls it back, in whatever way is under test."""
        steady = {"steady-a": BORROWER, "steady-b": TEAMS[10], "steady-c": TEAMS[-1]}
        await asyncio.gather(*(self._start(name, team, 1) for name, team in steady.items()))
        await self._submit("big", BORROWER, 11)
        assert "can never have more than 2" in (await self.fleet.why("big", BORROWER))["waiting"]["message"]

        await self._switch_under_load(switch, True)
        await self._until_started("big", 1)
        status = (await self.fleet.get("clusterqueues", BORROWER))["status"]
        assert status["flavorsReservation"][0]["resources"] == [
            {"name": "cpu", "total": "12", "borrowed": "10"}
        ]

        await self._start("owners", OWNER, 2)
        preempted = condition(await self.fleet.workload("big", BORROWER), "Preempted")
        assert (preempted["status"], preempted["reason"]) == ("True", "InCohortReclamation")
        await self._finish("owners", OWNER)
        await self._until_started("big", 2)

        await self._submit("capped", BORROWER, 1)
        await self._switch_under_load(switch, False)
        assert not holds(await self.fleet.workload("capped", BORROWER), "QuotaReserved")
        for name, team in (steady | {"big": BORROWER, "capped": BORROWER}).items():
            await self._finish(name, team)
        await self._check_the_end([*steady, "big", "big", "owners", "capped"])

    async def _switch_under_load(self, switch, converted):
        """Each team outside the first department runs short jobs meanwhile, within what it reserves."""
        small = {"cpu": "100m", "seconds": 0.4, "annotations": {"roadstead.dev/clusters": "simulated"}}
        jobs = [
            tenant_job(f"short-{converted:d}-{n}", team, of=team if n else None, **small)
            for team in TEAMS[6:]
            for n in range(3)
        ]
        self._submitted += len(await self.fleet.apply(*jobs))
        await switch(converted)

        async def all_switched():
            return [each["status"]["converted"] for each in await self.fleet.list("tenants")] == [
                converted
            ] * 50

        await until(all_switched)

    async def _submit(self, name, team, cpu):
        script = (
            f"echo {name} >> {self._starts}; until [ -e {self.fleet.directory}/{name} ]; do sleep 0.1; done"
        )
        pod, pin = {"terminationGracePeriodSeconds": 1}, {"roadstead.dev/clusters": "real"}
        await self.fleet.apply(tenant_job(name, team, script, cpu=cpu, pod=pod, annotations=pin))
        self._submitted += 1

    async def _start(self, name, team, cpu):
        await self._submit(name, team, cpu)
        await self._until_started(name, 1)

    def _started(self):
        return self._starts.read_text().split() if self._starts.exists() else []

    async def _until_started(self, name, times):
        await until(lambda: self._started().count(name) >= times)

    async def _finish(self, name, team):
        (self.fleet.directory / name).touch()
        await self.fleet.wait(name, namespace=team)

    async def _check_the_end(self, starts):
        """Only the job that was reclaimed from ran twice."""
        await self.fleet.wait(namespace="")
        workloads = await self.fleet.list("workloads")
        assert [condition(each, "Finished")["reason"] for each in workloads] == [
            "Succeeded"
        ] * self._submitted
        retried = [
            (each["metadata"]["ownerReferences"][0]["name"], each["metadata"]["namespace"])
            for each in workloads
            if each["metadata"]["annotations"]["roadstead.dev/attempt"] != "1"
        ]
        stories = [(await self.fleet.why(*each))["attempts"] for each in retried]
        assert retried == [("big", BORROWER)] and len(stories[0]) == 2, str(stories)
        assert sorted(self._started()) == sorted(starts)
