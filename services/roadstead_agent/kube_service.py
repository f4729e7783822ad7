"""Puts together an agent for a Kubernetes worker."""

import asyncio

from roadstead.admission.terrain import Survey
from roadstead.bus.connection import Bus, connect
from roadstead.fleet.site import Site
from roadstead.kube import events
from roadstead.kube.api import KubeApi
from roadstead.protocol.machine import Effect
from roadstead.protocol.messages import Finding
from roadstead_agent.agent import Agent
from roadstead_agent.checkup import check_worker
from roadstead_agent.cluster_site import ClusterSite
from roadstead_agent.executors.kube_calls import Calls
from roadstead_agent.executors.kube_kueue import KueueWorkloads
from roadstead_agent.executors.kube_nodes import NodeWatch
from roadstead_agent.executors.kubernetes import KubernetesExecutor
from roadstead_agent.kueue_gate import Petition
from roadstead_agent.local_intake import LocalIntake
from roadstead_agent.local_jobs import Tell
from roadstead_agent.settings import Settings


async def serve_kubernetes(settings: Settings) -> None:
    async with (
        KubeApi(settings.kubeconfig, settings.kube_context) as api,
        connect(settings.nats_url, f"agent-{settings.cluster}") as bus,
        asyncio.TaskGroup() as tasks,
    ):
        await _Worker(settings, api, bus, tasks).run()


class _Worker:
    def __init__(self, settings: Settings, api: KubeApi, bus: Bus, tasks: asyncio.TaskGroup) -> None:
        self._settings = settings
        self._api = api
        self._tasks = tasks
        self._calls = Calls(api, settings.cluster, settings.create_namespaces)
        self._kueue = KueueWorkloads(self._calls) if settings.asks_kueue else None
        self._executor = KubernetesExecutor(self._calls, self._kueue)
        self._site = ClusterSite(api, settings)
        self._agent = agent = Agent(settings, self._executor, bus, tasks, self._perform, self._check)
        self._local = settings.webhook and LocalIntake(
            api, settings.webhook, lambda: agent.site, agent.on_local_objects, tasks
        )
        self._has_topology = asyncio.Event()

    async def run(self) -> None:
        agent, tasks = self._agent, self._tasks
        agent.resurvey(Survey())
        self._reconfigure(await self._site.open(tasks.create_task))
        await agent.open()
        if self._local:
            await self._local.open()
        if self._kueue is not None:
            await self._kueue.open(tasks)
        tasks.create_task(self._follow_site())
        tasks.create_task(self._follow_nodes())
        await agent.catch_up()
        if self._kueue is not None:
            tasks.create_task(self._kueue.run(agent))
        await agent.run()

    def _reconfigure(self, site: Site) -> None:
        self._agent.reconfigure(site)
        if site.catalog.every("Topology"):
            self._has_topology.set()

    async def _follow_site(self) -> None:
        while True:
            self._reconfigure(site := await self._site.next())
            self._executor.configure(site.environment)
            if self._local:
                self._local.reconfigure()

    async def _follow_nodes(self) -> None:
        await self._has_topology.wait()  # Following every pod of a cluster is too dear to do in vain.
        await NodeWatch(self._calls).run(self._agent.resurvey, self._agent.admission_of)

    def _perform(self, effect: Effect) -> None:
        if isinstance(effect, Tell):
            notice = events.Notice(
                effect.reason, effect.message, effect.reason == "NotQueued", effect.occasion
            )
            self._tasks.create_task(events.post(self._api, effect.item, notice))
        elif isinstance(effect, Petition) and self._kueue is not None:
            self._kueue.queue.add(effect.key)

    async def _check(self) -> list[Finding]:
        gatehouse, troubles = None, {}
        if self._local:
            gatehouse = self._local.gatehouse
            troubles = gatehouse.troubles | {
                f"queue {key}": why for key, why in self._local.queue.troubles.items()
            }
        return await check_worker(self._api, self._settings, self._agent.site, gatehouse, troubles)
