"""A fleet whose intake follows a real API server, under the least-privilege roles in deploy/."""

import asyncio
import json
from contextlib import contextmanager

import yaml

from tests.support.fleet import Fleet
from tests.support.manifests import ROOT, as_yaml, cluster_queue, flavor, local_queue, namespace
from tests.support.nats import start_nats
from tests.support.ports import free_port
from tests.support.processes import until

QUOTA = [{"default-flavor": {"cpu": 3, "memory": "4Gi"}}]


def definitions():
    return list(yaml.load_all((ROOT / "deploy" / "crds.yaml").read_text(), yaml.CSafeLoader))


def hub_flags(hub, *more):
    return "--hub", "--kubeconfig", hub.kubeconfig("intake"), "--webhook-port", free_port(), *more


@contextmanager
def running_fleet(directory, *intake_flags):
    nats = start_nats(directory)
    try:
        fleet = Fleet(directory, nats, *intake_flags)
        try:
            yield fleet
        finally:
            fleet.close()
    finally:
        nats.close()


async def prepare_hub(hub):
    await asyncio.gather(hub.install(*definitions()), hub.deploy("hub.yaml", "intake"))


async def findings(fleet):
    return (await fleet.call("GET", "/v1/checkup"))["items"]


async def until_webhook(fleet, of="hub"):
    async def reached():
        return ("webhook", "ok") in [
            (each["check"], each["verdict"]) for each in await findings(fleet) if each["of"] == of
        ]

    await fleet.until_ready(*fleet.clusters)
    await until(reached)


def unlabelled(manifest):
    del manifest["metadata"]["labels"]["kueue.x-k8s.io/queue-name"]
    return manifest


def owned(manifest, owner, controller=True):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": controller}
    manifest["metadata"]["ownerReferences"] = [
        reference | {key: owner["metadata"][key] for key in ("name", "uid")}
    ]
    return manifest


class Tenant:
    """A namespace and a ClusterQueue of one name, as its user sees them through kubectl."""

    def __init__(self, plane, name):
        self.plane, self.name = plane, name

    async def set_up(self, *workers, labels=None, **queue):
        await asyncio.gather(*(worker.apply(namespace(self.name)) for worker in workers))
        await self.plane.apply(namespace(self.name, **(labels or {})), flavor())
        await self.apply(
            cluster_queue(self.name, **({"groups": QUOTA} | queue)), local_queue("main", self.name)
        )
        return self

    def _text(self, manifests):
        here = {"namespace": self.name}
        return as_yaml(
            *(
                each | {"metadata": each["metadata"] | here} if "namespace" in each["metadata"] else each
                for each in manifests
            )
        )

    async def apply(self, *manifests):
        return await self.plane.kubectl("apply", "-f", "-", stdin=self._text(manifests))

    async def refusal(self, *manifests, verb="apply"):
        return await self.plane.refusal(verb, "-f", "-", stdin=self._text(manifests))

    async def grant(self, user, *resources, verbs=("*",)):
        """`user` may then be impersonated, with `--as`."""
        head = {"apiVersion": "rbac.authorization.k8s.io/v1"}
        head["metadata"] = {"name": user.replace(":", "-"), "namespace": self.name}
        role = {"kind": "Role", "name": head["metadata"]["name"]}
        await self.apply(
            head | {"kind": "Role", "rules": [{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]},
            head | {"kind": "RoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": user}]},
        )

    async def create_as(self, user, *manifests):
        words = ("create", f"--as={user}", "--validate=false", "-f", "-")
        return await self.plane.try_kubectl(*words, stdin=self._text(manifests))

    async def kubectl(self, *words):
        return await self.plane.kubectl("-n", self.name, *words)

    async def get(self, target):
        return json.loads(await self.kubectl("get", target, "-o", "json"))

    async def patch(self, target, patch, *flags):
        return await self.plane.try_kubectl(
            "-n", self.name, "patch", target, "--type=merge", "-p", yaml.safe_dump(patch), *flags
        )

    async def until_said(self, text, *words):
        async def said():
            output = (await self.plane.try_kubectl("-n", self.name, *words)).stdout
            return output if text in " ".join(output.split()) else None

        return await until(said, longest_pause=0.5)  # Each kubectl takes a tenth of a second of CPU.

    async def job(self, name):
        return await self.plane.job(name, self.name)

    async def workloads(self):
        return (await self.plane.get(f"/apis/kueue.x-k8s.io/v1beta2/namespaces/{self.name}/workloads"))[
            "items"
        ]

    async def workload(self, job, check=bool):
        """Waits until the job has one, of whose status `check` is true."""

        async def found():
            for each in await self.workloads():
                if each["metadata"]["name"].split("-", 1)[1][:-6] == job and check(each.get("status", {})):
                    return each
            return None

        return await until(found)

    async def cluster_of(self, job):
        return (await self.workload(job, lambda status: "clusterName" in status))["status"]["clusterName"]

    async def events(self, name):
        items = (await self.plane.get(f"/api/v1/namespaces/{self.name}/events"))["items"]
        ours = (each for each in items if each["source"].get("component") == "roadstead")
        return {each["reason"]: each["message"] for each in ours if each["involvedObject"]["name"] == name}

    async def event(self, name, reason):
        async def told():
            return (await self.events(name)).get(reason)

        return await until(told)
