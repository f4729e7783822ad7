"""Puts together an agent for a Kubernetes worker."""

import asyncio

from roadstead.admission.topology.nodes import NodeSnapshot
from roadstead.api.parsing.documents import Manifest
from roadstead.bus.connection import Bus
from roadstead.bus.lease import Election
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.kube import events
from roadstead.kube.api import KubeApi
from roadstead.protocol.machine import Effect
from roadstead.protocol.messages import CheckResult
from roadstead_agent.agent import Agent, serve_elected
from roadstead_agent.core.effects import PostEvent, SyncKueueWorkload
from roadstead_agent.core.events import LocalObjectsChanged, NodesChanged, ObjectExpected
from roadstead_agent.fencing import Fencer
from roadstead_agent.kubernetes.client import WorkerClient
from roadstead_agent.kubernetes.config_watch import UNKNOWN, WorkerConfigWatch
from roadstead_agent.kubernetes.doctor import check_worker
from roadstead_agent.kubernetes.executor import KubernetesExecutor
from roadstead_agent.kubernetes.fence_backend import KubernetesFence
from roadstead_agent.kubernetes.kueue_workloads import KueueWorkloads
from roadstead_agent.kubernetes.local_adoption import LocalAdoption
from roadstead_agent.kubernetes.memory_backend import KubernetesMemory
from roadstead_agent.kubernetes.node_watch import UNREAD, NodeWatch
from roadstead_agent.kubernetes.queue_status import QueueStatusWriter
from roadstead_agent.kubernetes.topology_ungater import TopologyUngater
from roadstead_agent.kubernetes.webhook import LocalJobWatch, LocalWebhook
from roadstead_agent.membership import Membership
from roadstead_agent.settings import AgentSettings


async def serve_kubernetes(settings: AgentSettings) -> None:
    async with KubeApi(settings.kubeconfig, settings.kube_context) as api, asyncio.TaskGroup() as tasks:
        client = WorkerClient(api, settings.cluster, settings.create_namespaces)
        config = WorkerConfigWatch(api, settings)
        webhook = LocalWebhook(api, settings.webhook, lambda: config.current) if settings.webhook else None
        fencer = Fencer(KubernetesFence(client, settings.system_namespace, lambda: config.current.registry))
        nodes = NodeWatch(api, settings.cluster)
        tasks.create_task(config.run())
        tasks.create_task(nodes.run())
        # Wait for the cluster: a process that cannot reach it must not take the lease from one that can.
        await config.next_after(UNKNOWN)
        if webhook:
            tasks.create_task(webhook.webhook_server.serve(lambda: not config.current.beside_kueue))
        if settings.quota_from_nodes:  # Or it would say that it has no quota, and every share would shrink.
            await nodes.next_after(UNREAD)

        async def lead(bus: Bus, membership: Membership, election: Election) -> None:
            async with asyncio.TaskGroup() as leader_tasks:
                await _Leader(settings, client, config, nodes, webhook, bus, election, leader_tasks).run(
                    fencer, membership
                )

        memory = KubernetesMemory(client, settings.system_namespace, lambda: config.current.registry)
        await serve_elected(settings, fencer, memory, lead)


class _Leader:
    """The parts that run only while this process holds the cluster's lease."""

    def __init__(
        self,
        settings: AgentSettings,
        client: WorkerClient,
        config: WorkerConfigWatch,
        nodes: NodeWatch,
        webhook: LocalWebhook | None,
        bus: Bus,
        election: Election,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._settings = settings
        self._api = client.api
        self._tasks = tasks
        self._client = client
        self._kueue = KueueWorkloads(client) if settings.asks_kueue else None
        self._executor = KubernetesExecutor(client, nodes, self._kueue)
        self._nodes = nodes
        self._config = config
        self._agent = Agent(settings, self._executor, bus, election, tasks, self._perform, self._check)
        adoption = LocalAdoption(
            client, lambda key: self._agent.deliver(ObjectExpected(key)), self._executor.remember
        )
        self._local = webhook and LocalJobWatch(client.api, webhook, adoption, self._on_local_objects, tasks)

    async def run(self, fencer: Fencer, membership: Membership) -> None:
        agent, tasks, config = self._agent, self._tasks, self._config.current
        agent.deliver(NodesChanged(snapshot := self._nodes.current))
        agent.reconfigure(config)
        await agent.open()
        if self._local:
            await self._local.open()
        if self._kueue is not None:
            await self._kueue.open(tasks)
        tasks.create_task(self._follow_config(config))
        tasks.create_task(self._follow_nodes(snapshot))
        tasks.create_task(TopologyUngater(self._client, self._nodes).run(agent.admission_of))
        await agent.catch_up(membership)
        if self._kueue is not None:
            tasks.create_task(self._kueue.run(agent))
        elif not self._settings.on_hub:  # There intake gives the queues the whole fleet's status.
            tasks.create_task(QueueStatusWriter(self._api, self._config, agent.queue_statuses).run())
        await agent.run(fencer)

    async def _follow_config(self, config: WorkerConfig) -> None:
        while True:
            self._agent.reconfigure(config := await self._config.next_after(config))
            self._executor.configure(config.registry)
            if self._local:
                self._local.reconfigure()

    async def _follow_nodes(self, snapshot: NodeSnapshot) -> None:
        while True:
            self._agent.deliver(NodesChanged(snapshot := await self._nodes.next_after(snapshot)))

    def _on_local_objects(self, name: str, items: list[Manifest]) -> None:
        self._agent.deliver(LocalObjectsChanged(name, items))

    def _perform(self, effect: Effect) -> None:
        if isinstance(effect, PostEvent):
            event = events.KubeEvent(
                effect.reason, effect.message, effect.reason == "NotQueued", effect.occasion
            )
            self._tasks.create_task(events.post(self._api, effect.item, event))
        elif isinstance(effect, SyncKueueWorkload) and self._kueue is not None:
            self._kueue.queue.add(effect.key)

    async def _check(self) -> list[CheckResult]:
        webhook_server, errors = None, {}
        if self._local:
            webhook_server = self._local.webhook_server
            errors = webhook_server.errors | {
                f"queue {key}": why for key, why in self._local.queue.errors.items()
            }
        return await check_worker(self._api, self._settings, self._agent.config, webhook_server, errors)
