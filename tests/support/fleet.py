"""The four services as separate processes on a real NATS."""

import json
import signal
from contextlib import suppress

import aiohttp

from roadstead_agent.process.executor import load_pods
from tests.support.manifests import as_yaml, flavor, holds
from tests.support.ports import free_port
from tests.support.processes import ROADSTEAD, Process, clean_env, run_cli, until

TOKEN = "a-token-for-tests"


class Api:
    """Talks to one intake, by HTTP or through the command line."""

    def __init__(self, context, server, token):
        self.context, self.server, self.token = context, server, token

    async def request(self, method, path, *, headers=None, **options):
        """The status and the parsed body."""
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        async with aiohttp.request(method, self.server + path, headers=headers, **options) as response:
            return response.status, await response.json()

    async def call(self, method, path, **options):
        status, body = await self.request(method, path, **options)
        assert status == 200, body
        return body

    async def apply(self, *manifests, **options):
        return (await self.call("POST", "/v1/submit", data=json.dumps(manifests), **options))["items"]

    async def list(self, resource):
        return (await self.call("GET", f"/v1/{resource}"))["items"]

    async def get(self, resource, name, namespace="default"):
        return await self.call("GET", f"/v1/{resource}/{name}", params={"namespace": namespace})

    async def workload(self, name, namespace="default"):
        return await self.get("workloads", name, namespace)

    async def wait(self, name=None, condition="Finished", namespace="default", timeout=90):
        """For one job, which is then returned as its Workload, or for all."""
        query = {"namespace": namespace, "for": f"condition={condition}", "timeout": f"{timeout}s"}
        verdicts = await self.call("GET", "/v1/wait", params=query | ({"name": name} if name else {}))
        assert not verdicts["unmet"] and not verdicts["timedOut"], verdicts
        return await self.workload(name, namespace) if name else None

    async def why(self, name, namespace="default"):
        return await self.call("GET", f"/v1/workloads/{name}/explanation", params={"namespace": namespace})

    async def reserved(self, queue="main"):
        async def when_quota_answers():
            return (await self.get("clusterqueues", queue))["status"].get("flavorsReservation")

        return {each["name"]: each["total"] for each in (await until(when_quota_answers))[0]["resources"]}

    async def cli(self, *words, stdin="", check=True):
        return await run_cli(*words, stdin=stdin, env=clean_env(ROADSTEAD_CONTEXT=self.context), check=check)

    async def until_described(self, name, text):
        async def described():
            output = (await self.cli("describe", *name.split())).stdout
            return output if text in output else None

        return await until(described)

    async def until_ready(self, *clusters):
        async def ready():
            with suppress(aiohttp.ClientError, AssertionError):
                connected = {
                    item["metadata"]["name"] for item in await self.list("clusters") if holds(item, "Active")
                }
                return connected >= set(clusters) and all((await self.call("GET", "/v1/services")).values())

        await until(ready)


class Fleet(Api):
    def __init__(self, directory, nats, *intake_flags, env=None):
        port = free_port()
        super().__init__(directory / "context.yaml", f"http://127.0.0.1:{port}", TOKEN)
        self.context.write_text(as_yaml({"server": self.server, "token": TOKEN}))
        self.directory, self.nats, self._env = directory, nats, env or {}
        self.processes = {}
        self.clusters = []
        self.reused = set()
        """Clusters that may have served an earlier test's fleet, and so remember its store."""
        self.spawn(
            "intake",
            "intake",
            *intake_flags,
            ROADSTEAD_PORT=port,
            ROADSTEAD_TOKEN=TOKEN,
            ROADSTEAD_RATE_LIMIT=0,
        )
        self.spawn("quota", "quota")
        self.spawn("dispatch", "dispatch")

    def spawn(self, name, *words, **env):
        env = clean_env(ROADSTEAD_NATS_URL=self.nats.url, HOME=self.directory, **self._env | env)
        self.processes[name] = Process([*ROADSTEAD, *words], self.directory / f"{name}.log", env)
        return self.processes[name]

    def add_agent(self, name, queues=(), *flags, executor="process"):
        (self.directory / f"{name}.yaml").write_text(as_yaml(*queues))
        flags += (
            "--queues",
            self.directory / f"{name}.yaml",
            "--state-dir",
            self.directory / "workers" / name,
        )
        self.spawn(name, "agent", "--cluster", name, "--executor", executor, "--default-flavor", *flags)
        self.clusters.append(name)

    async def ready(self, *manifests):
        """Waits for every service and agent, and applies `default-flavor` and these."""
        await self.until_ready(*self.clusters)
        await self.apply(flavor(), *manifests)

    async def until_ready(self, *clusters):
        async def have_joined():
            with suppress(aiohttp.ClientError, AssertionError):
                await self.call("POST", "/v1/store/empty-start", json={"clusters": sorted(reused)})
                return reused <= {each["metadata"]["name"] for each in await self.list("clusters")}

        if reused := self.reused & set(clusters):
            await until(have_joined)
            self.reused -= reused
        await super().until_ready(*clusters)

    async def restart(self, *names):
        for name in names:
            self.processes[name].kill()
        for name in names:
            self.processes[name].start()
        await self.until_ready(*self.clusters)

    def close(self):
        for process in self.processes.values():
            process.kill()
        kill_pods(self.directory)
        for name, process in self.processes.items():
            print(f"--- {name}\n{process.output[-3000:]}")
        assert not [name for name, process in self.processes.items() if "Traceback" in process.output]


def pods_of(directory):
    return [pod for run_folder in directory.glob("workers/*/runs/*") for pod in load_pods(run_folder)]


def kill_pods(directory):
    for pod in pods_of(directory):
        pod.signal(signal.SIGKILL)
