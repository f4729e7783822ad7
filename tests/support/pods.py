"""What tests do with the pods of groups and services, in the place of a kubelet."""

from tests.support import kinds
from tests.support.processes import until

GROUP = "kueue.x-k8s.io/pod-group-name"
_HOLD = "example.com/slow-to-stop"


def member(group, name, size=2, **options):
    pod = kinds.pod_group(group, size, **options)[0]
    pod["metadata"]["name"] = name
    return pod


def is_released(pod):
    return not pod["spec"].get("schedulingGates")


class Pods:
    """Those of one namespace of one cluster."""

    def __init__(self, plane, namespace):
        self.plane, self._path = plane, f"/api/v1/namespaces/{namespace}/pods"

    async def get(self, name):
        return await self.plane.get(f"{self._path}/{name}")

    async def all(self):
        return {pod["metadata"]["name"]: pod for pod in (await self.plane.get(self._path))["items"]}

    async def until(self, name, check=is_released):
        async def found():
            return (pod := await self.get(name)) and check(pod) and pod

        return await until(found)

    async def until_phase(self, name, phase):
        return await self.until(name, lambda pod: pod["status"]["phase"] == phase)

    async def until_gone(self, name):
        async def is_gone():
            return await self.get(name) is None

        await until(is_gone)

    async def until_counted(self, released, gated):
        async def counted():
            pods = (await self.all()).values()
            found = [pod for pod in pods if is_released(pod)]
            return (len(found), len(pods) - len(found)) == (released, gated) and [found]

        return (await until(counted))[0]

    async def run(self, *names):
        pods = [await self.until(name) for name in names]
        for pod in pods:
            await self.plane.make_ready(pod)
        return [pod["metadata"]["uid"] for pod in pods]

    async def exit(self, name, code):
        container = {"name": "main", "image": "x", "state": {"terminated": {"exitCode": code}}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        status["conditions"] = [{"type": "Ready", "status": "False"}]
        await self.plane.patch_pod(await self.until(name), {"status": status}, "/status")

    async def slow_to_stop(self, name, is_slow=True):
        pod = await self.get(name)
        others = [each for each in pod["metadata"].get("finalizers", ()) if each != _HOLD]
        await self.plane.patch_pod(pod, {"metadata": {"finalizers": others + [_HOLD] * is_slow}})


async def until_usage(team, cpu):
    """Of the tenant's ClusterQueue, as the hub shows it."""

    async def shown():
        queue = await team.plane.get(f"/apis/kueue.x-k8s.io/v1beta2/clusterqueues/{team.name}")
        flavors = queue.get("status", {}).get("flavorsReservation", ())
        return [it["total"] for each in flavors for it in each["resources"] if it["name"] == "cpu"] == [
            str(cpu)
        ]

    await until(shown)
