"""A controller of its own Workloads, which writes to them as Kueue's jobframework does."""

from datetime import UTC, datetime

from tests.support.manifests import as_yaml, condition, holds, job, kueue
from tests.support.processes import until


def workload(name, cpu=3, count=1, *, queue="main", metadata=None, **spec):
    template = job(name, cpu=cpu)["spec"]["template"]
    spec = {"queueName": queue, "podSets": [{"name": "main", "count": count, "template": template}], **spec}
    return kueue("Workload", name, spec, namespace="default", **(metadata or {}))


def saying(kind, status, reason, message=""):
    at = f"{datetime.now(UTC):%FT%TZ}"
    return {
        "type": kind,
        "status": str(status),
        "reason": reason,
        "message": message,
        "lastTransitionTime": at,
    }


class Controller:
    """Acts on the Workloads of one `Tenant`."""

    def __init__(self, team):
        self.team = team

    async def get(self, name):
        path = f"/apis/kueue.x-k8s.io/v1beta2/namespaces/{self.team.name}/workloads/{name}"
        return await self.team.plane.get(path)

    async def until(self, name, check):
        async def found():
            item = await self.get(name)
            return item if item and check(item) else None

        return await until(found)

    async def until_holds(self, name, kind):
        return await self.until(name, lambda item: holds(item, kind))

    async def until_waiting(self, name, text):
        return await self.until(
            name, lambda item: text in condition(item, "QuotaReserved").get("message", "")
        )

    async def write(self, name, *conditions, manager="test-controller", **status):
        """By server-side apply, which removes only what the same manager wrote before."""
        item = kueue("Workload", name, namespace=self.team.name)
        del item["spec"]
        item["status"] = status | ({"conditions": list(conditions)} if conditions else {})
        flags = ("--server-side", "--force-conflicts", "--subresource=status", f"--field-manager={manager}")
        await self.team.plane.kubectl("apply", *flags, "--validate=false", "-f", "-", stdin=as_yaml(item))

    async def finish(self, name):
        await self.write(name, saying("Finished", True, "Succeeded"), manager="test-finished")

    async def acknowledge(self, name):
        """Its pods are gone."""
        evicted = condition(await self.until_holds(name, "Evicted"), "Evicted")
        await self.write(
            name,
            saying("QuotaReserved", False, "Pending", evicted["message"]),
            saying("Admitted", False, "NoReservation"),
            saying("Requeued", evicted["reason"] == "Preempted", evicted["reason"]),
        )
