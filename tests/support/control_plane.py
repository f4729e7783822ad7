"""A real etcd, kube-apiserver and Job controller on loopback."""

import asyncio
import json
import secrets
import ssl
from contextlib import contextmanager, suppress
from urllib.parse import quote

import aiohttp
import yaml

from roadstead.api.resources import BY_KIND, PODS
from roadstead.kube.api import path_of
from tests.support.manifests import ROOT, holds
from tests.support.ports import free_port
from tests.support.processes import Process, run, until
from tests.support.tools import kubernetes_bin

_KUEUE_KINDS = ("ClusterQueue", "ResourceFlavor", "LocalQueue", "Topology")


class ControlPlane:
    def __init__(self, directory):
        directory.mkdir()
        self.directory = directory
        self.processes = {}
        self._tokens = {user: secrets.token_hex(8) for user in ("admin", "agent", "intake")}
        self._sessions = {}
        self._port = free_port()
        self.server = f"https://127.0.0.1:{self._port}"

    def spawn(self, program, *flags, env=None):
        path = program if "/" in str(program) else self.bin / program
        name = str(program).rpartition("/")[2]
        self.processes[name] = Process([path, *flags], self.directory / f"{name}.log", env, self.directory)

    async def start(self, kueue_version="v1beta1", runs_services=True):
        self.bin = await kubernetes_bin()
        subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
        files = ("-keyout", "key.pem", "-out", "cert.pem")
        await run(
            "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files, cwd=self.directory
        )
        self._ssl = ssl.create_default_context(cafile=self.directory / "cert.pem")
        groups = {"admin": "system:masters"}
        tokens = "".join(f"{token},{u},{u},{groups.get(u, u)}\n" for u, token in self._tokens.items())
        (self.directory / "tokens.csv").write_text(tokens)
        self._start_servers()
        await self.until_ready()
        services = ",deployment,replicaset,statefulset" * runs_services
        self.spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig('admin')}",
            f"--controllers=job,garbagecollector,ttl-after-finished{services}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
        )
        await self.deploy("agent-rbac.yaml", "agent")
        if kueue_version:
            await self.install(*(crd(BY_KIND[kind], kueue_version) for kind in _KUEUE_KINDS))

    async def deploy(self, file, user):
        """Applies a file of deploy/, and binds its roles."""
        manifests = list(yaml.safe_load_all((ROOT / "deploy" / file).read_text()))
        bindings = [
            {
                "apiVersion": role["apiVersion"],
                "kind": f"{role['kind']}Binding",
                "metadata": role["metadata"],
                "roleRef": {"kind": role["kind"], "name": role["metadata"]["name"]},
                "subjects": [{"kind": "User", "name": user}],
            }
            for role in manifests
            if role["kind"].endswith("Role")
        ]
        await self.apply(*manifests, *bindings)

    async def install(self, *definitions):
        await self.apply(*definitions)

        async def established():
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            return all(
                each["status"]["conditions"] and holds(each, "Established")
                for each in (await self.get(path))["items"]
            )

        await until(established)

    def start_scheduler(self):
        flags = (f"--kubeconfig={self.kubeconfig('admin')}", "--leader-elect=false", "--secure-port=0")
        self.spawn("kube-scheduler", *flags)

    async def add_node(self, name, labels, **allocatable):
        """It is ready, and has no kubelet."""
        resources = {"cpu": "64", "memory": "256Gi", "pods": "110", **allocatable}
        status = {
            "allocatable": resources,
            "capacity": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        metadata = {"name": name, "labels": labels | {"kubernetes.io/hostname": name}}
        await self.create("/api/v1/nodes", {"metadata": metadata, "status": status})
        assert await self.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    def _start_servers(self):
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",  # No test outlives the machine.
        )
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={client}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=192.0.2.128/25",
            "--tls-cert-file=cert.pem",
            "--tls-private-key-file=key.pem",
            "--service-account-key-file=cert.pem",
            "--service-account-signing-key-file=key.pem",
            f"--service-account-issuer={self.server}",
            "--client-ca-file=cert.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # As on OpenShift.
            "--kubelet-preferred-address-types=InternalIP",
            "--feature-gates=WatchList=false",  # etcd 3.4 cannot serve it.
            "--feature-gates=DRAPartitionableDevices=true",
        )

    async def until_ready(self):
        async def ready():
            with suppress(aiohttp.ClientError):
                return await self.get("/readyz") and await self.get("/api/v1/namespaces/default")

        await until(ready, timeout=120)

    def kubeconfig(self, user):
        path = self.directory / f"{user}.kubeconfig"
        cluster = {"server": self.server, "certificate-authority": str(self.directory / "cert.pem")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        if not path.exists():
            path.write_text(json.dumps(config))
        return path

    async def kubectl(self, *words, stdin=""):
        return (await self.try_kubectl(*words, stdin=stdin, check=True)).stdout

    async def refusal(self, *words, stdin=""):
        done = await self.try_kubectl(*words, stdin=stdin)
        assert done.returncode, done.stdout
        return done.stderr

    async def try_kubectl(self, *words, stdin="", check=False):
        flags = (f"--kubeconfig={self.kubeconfig('admin')}", f"--cache-dir={self.directory / 'cache'}")
        return await run(self.bin / "kubectl", *flags, *words, stdin=stdin, check=check)

    async def apply(self, *manifests):
        await self.kubectl(
            "apply", "--validate=false", "-f", "-", stdin=yaml.dump_all(manifests, Dumper=yaml.CSafeDumper)
        )

    def session(self, content_type="application/json"):
        """As the admin."""
        headers = {"Authorization": f"Bearer {self._tokens['admin']}", "Content-Type": content_type}
        return aiohttp.ClientSession(
            self.server, headers=headers, connector=aiohttp.TCPConnector(ssl=self._ssl)
        )

    async def _kept_session(self):
        """One for each event loop, since a handshake costs both sides far more than a request does."""
        loop = asyncio.get_running_loop()

        async def until_the_loop_closes():  # It closes its generators first.
            try:
                yield
            finally:
                await self._sessions.pop(loop)[0].close()

        if loop not in self._sessions:
            self._sessions[loop] = self.session(), (closer := until_the_loop_closes())
            await anext(closer)
        return self._sessions[loop][0]

    async def request(self, method, path, body=None):
        """The status and the parsed body."""
        data = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        session = await self._kept_session()
        async with session.request(method, path, data=data, headers=headers) as response:
            text = await response.text()
            return response.status, json.loads(text) if text.startswith("{") else text

    async def get(self, path):
        status, body = await self.request("GET", path)
        return body if status == 200 else None

    async def patch(self, path, patch):
        status, body = await self.request("PATCH", path, patch)
        return body if status == 200 else None

    async def create(self, path, manifest):
        status, body = await self.request("POST", path, manifest)
        assert status == 201, body
        return body

    async def remove_pods(self, pods):
        for pod in pods:
            path = path_of(PODS, pod["metadata"]["namespace"], pod["metadata"]["name"])
            await self.request("DELETE", f"{path}?gracePeriodSeconds=0")

    async def make_ready(self, pod):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        await self.patch_pod(pod, {"status": status}, "/status")

    async def job(self, name, namespace="default"):
        return await self.get(f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}")

    async def pods(self, job, count=None, namespace="default"):
        """Of a Job, or with a label selector. With a `count`, waits until there are that many."""
        selector = quote(job if "=" in job else f"job-name={job}")

        async def listed():
            return (await self.get(f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}"))["items"]

        async def enough():
            return len(await listed()) == count

        if count is not None:
            await until(enough)
        return await listed()

    async def patch_pod(self, pod, patch, subresource=""):
        path = (
            f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}{subresource}"
        )
        assert await self.patch(path, patch)

    async def end_pods(self, job, count, phase="Succeeded", namespace="default"):
        """What a kubelet would report."""
        for pod in await self.pods(job, count, namespace):
            await self.patch_pod(pod, {"status": {"phase": phase}}, "/status")

    def close(self):
        for process in reversed(self.processes.values()):
            process.kill()


@contextmanager
def running_planes(directory, names, kueue_version, runs_services=True):
    """Without `runs_services`, nothing makes the pods of a Deployment or a StatefulSet."""
    planes = {name: ControlPlane(directory / name) for name in names}

    async def start():
        await kubernetes_bin()
        await asyncio.gather(*(plane.start(kueue_version, runs_services) for plane in planes.values()))

    try:
        asyncio.run(start())
        yield planes
    finally:
        for plane in planes.values():
            plane.close()


def crd(resource, version=None, schema=None):
    """It takes any fields, unless it is given a schema."""
    served = {
        "name": version or resource.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {
            "openAPIV3Schema": schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
        "subresources": {"status": {}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{resource.plural}.{resource.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [served],
        },
    }
