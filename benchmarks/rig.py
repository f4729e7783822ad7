"""What the benchmarks share: a fleet as `up` runs it, a load, and the check that each job ran once."""

import asyncio
import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from roadstead.bus.connection import BusSettings
from roadstead_cli.local_fleet import run_fleet
from tests.support.fleet import Api
from tests.support.manifests import example

CONNECTIONS = 4
PER_REQUEST = 100
_JOB = example("quickstart/job.yaml")[0]


class Row(NamedTuple):
    title: str
    figure: str
    target: str = ""
    is_met: bool = True


@dataclass
class Run:
    jobs: int
    soak_minutes: float
    series: dict = field(default_factory=dict)


def job_text(queue="team-a", seconds=0, **requests):
    """The README's Job of two pods, as YAML, with NAME for its name."""
    manifest = json.loads(json.dumps(_JOB))
    manifest["metadata"] = {"name": "NAME", "labels": {"kueue.x-k8s.io/queue-name": queue}}
    if seconds:
        manifest["metadata"]["annotations"] = {"roadstead.dev/simulated-seconds": str(seconds)}
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] |= requests
    return yaml.safe_dump(manifest)


def named(text, prefix, count):
    return [text.replace("NAME", f"{prefix}-{number}") for number in range(count)]


def roomy_queues():
    """Room for 1,000 of those jobs at once."""
    queue, local = example("quickstart/queues.yaml")
    cpu, memory = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
    cpu["nominalQuota"], memory["nominalQuota"] = 1000, "8Ti"
    return queue, local


class Rig:
    def __init__(self, api, bus, status_addresses, processes=dict):
        self.api, self.bus, self.status_addresses, self.processes = api, bus, status_addresses, processes

    async def submit(self, texts, namespace="default"):
        starts = iter(range(0, len(texts), PER_REQUEST))

        async def connection():
            async with aiohttp.ClientSession(
                headers={"Authorization": f"Bearer {self.api.token}"}
            ) as session:
                for start in starts:
                    body = "---\n".join(texts[start : start + PER_REQUEST]).encode()
                    url = f"{self.api.server}/v1/submit?namespace={namespace}"
                    async with session.post(url, data=body) as response:
                        assert response.ok, await response.text()
                        await response.read()

        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

    async def rate(self, texts, namespace="default"):
        """Jobs a second, from the first request until the last job has finished."""
        before, began = (
            await self.total("roadstead_agent_runs_total", outcome="succeeded"),
            time.perf_counter(),
        )
        await self.submit(texts, namespace)
        await self.api.wait(namespace=namespace, timeout=280)
        seconds = time.perf_counter() - began
        self.cpu_at_finish = self.cpu_seconds()
        listed = (await self.api.call("GET", "/v1/workloads", params={"namespace": namespace}))["items"]
        reasons = Counter()
        for each in listed:
            reasons[each["status"]["conditions"][-1]["reason"]] += 1
            evictions = each["status"].get("schedulingStats", {}).get("evictions", ())
            preempted = sum(one["count"] for one in evictions if one["reason"] == "Preempted")
            assert each["metadata"]["annotations"]["roadstead.dev/attempt"] == str(1 + preempted), each
        runs = await self.total("roadstead_agent_runs_total", outcome="succeeded") - before
        assert reasons == {"Succeeded": len(texts)} and runs == len(texts), (
            f"not each job ran once: {reasons}, {runs}"
        )
        return len(texts) / seconds

    async def total(self, name, **labels):
        """Of one metric, over every service."""
        total = 0
        for address in self.status_addresses:
            async with aiohttp.request("GET", f"http://{address}/metrics") as response:
                lines = [line for line in (await response.text()).splitlines() if line.startswith(name)]
            samples = (
                s for family in text_string_to_metric_families("\n".join(lines)) for s in family.samples
            )
            total += sum(
                each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
            )
        return total

    def memory(self):
        return {name: process.memory_info().rss for name, process in self.processes().items()}

    def cpu_seconds(self):
        return Counter({name: sum(process.cpu_times()[:2]) for name, process in self.processes().items()})


def _children():
    found = {}
    for process in psutil.Process().children():
        words = process.cmdline() if process.status() != psutil.STATUS_ZOMBIE else []
        if "roadstead_cli" in words:
            service = words[words.index("roadstead_cli") + 1]
            found[words[words.index("agent") + 2].partition("=")[2] if service == "agent" else service] = (
                process
            )
        elif words and words[0].endswith("nats-server"):
            found["nats"] = process
    return found


@asynccontextmanager
async def fleet_of_up(folder, workers=4):
    with run_fleet(folder, {f"worker-{n}": b"" for n in range(workers)}, "simulated", None) as fleet:
        api = Api(folder / "context.yaml", fleet.client.server, fleet.layout.token)
        bus = BusSettings(f"nats://127.0.0.1:{fleet.layout.nats_port}", folder / "nats/admin.creds")
        (listed,) = json.loads((folder / "prometheus-targets.json").read_text())
        await api.apply(*roomy_queues())
        rig = Rig(api, bus, listed["targets"], _children)
        rig.supervisor = fleet.supervisor
        yield rig
