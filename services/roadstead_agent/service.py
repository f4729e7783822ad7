"""Runs the agent's machine on the bus, and its orders on an executor."""

import asyncio
import dataclasses
import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from roadstead import __version__
from roadstead.admission.job import Admission
from roadstead.admission.terrain import Survey
from roadstead.api.meta import check_name
from roadstead.api.objects import ConfigObject
from roadstead.bus.connection import Bus, connect
from roadstead.bus.shell import Shell
from roadstead.errors import RoadsteadError
from roadstead.fleet.site import Site
from roadstead.protocol.machine import Effect
from roadstead.protocol.messages import (
    AGENT_LOGS,
    AGENT_PODS,
    AGENT_WAITS,
    OfferBatch,
    Question,
    offers_subject,
)
from roadstead.protocol.records import ClusterRecord, PodView, Remains
from roadstead.protocol.streams import GRANTS, REPORTS, run_subject
from roadstead.telemetry import Tracer
from roadstead_agent.executor import CannotRunError, Executor, Observation
from roadstead_agent.executors.process import ProcessExecutor
from roadstead_agent.executors.simulated import SimulatedExecutor
from roadstead_agent.logs import LogServer
from roadstead_agent.machine import AgentMachine
from roadstead_agent.needs import Inquiry
from roadstead_agent.remains import collect_remains, worth_telling
from roadstead_agent.runs import Order

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    nats_url: str
    cluster: str
    executor: str
    state_dir: Path
    queues: list[ConfigObject] = field(default_factory=list)
    kubeconfig: str | None = None
    kube_context: str | None = None
    create_namespaces: bool = False
    labels: dict[str, str] = field(default_factory=dict)


class _Agent:
    def __init__(self, settings: Settings, executor: Executor, bus: Bus, tasks: asyncio.TaskGroup) -> None:
        record = ClusterRecord(
            settings.executor,
            __version__,
            (),
            settings.labels,
            traceparent=Tracer("agent").mark("join"),
        )
        self._cluster = settings.cluster
        self._executor = executor
        self._tasks = tasks
        self._remains: dict[str, Remains | None] = {}
        self._machine = AgentMachine(
            self._cluster, record, Site.of(settings.queues), partial(secrets.token_hex, 8)
        )
        self._shell = Shell(bus, self._machine, tasks, self._perform)

    async def open(self) -> None:
        await self._executor.open(self, self._tasks.create_task, self._machine.site.environment)

    async def run(self) -> None:
        shell, cluster = self._shell, self._cluster
        # Reports come first, so that a grant is never taken for new when it has been answered.
        await shell.replay(REPORTS, run_subject(REPORTS, cluster, ">"))
        await shell.follow(GRANTS, run_subject(GRANTS, cluster, ">"))
        await shell.listen(offers_subject(cluster), OfferBatch)
        await shell.serve_fresh(AGENT_WAITS.at(cluster), self._machine.explain)
        await shell.serve(AGENT_PODS.at(cluster), self._describe_pods)
        logs = LogServer(self._executor, self._tasks.create_task, self.is_running)
        await shell.serve(AGENT_LOGS.at(cluster), logs.page)
        log.info("ready as cluster %s", cluster)
        await shell.run()

    def reconfigure(self, site: Site) -> None:
        self._machine.site = dataclasses.replace(site, kinds=self._machine.site.kinds)
        self._shell.wake()

    def serves(self, kinds: tuple[str, ...]) -> None:
        if kinds != self._machine.site.kinds:
            self._machine.site = dataclasses.replace(self._machine.site, kinds=kinds)
            self._shell.wake()

    def resurvey(self, survey: Survey) -> None:
        self._machine.survey = survey
        self._shell.wake()

    def admission_of(self, key: str) -> Admission | None:
        job = self._machine.engine.jobs.get(key)
        return job.admission if job and self.is_running(key) else None

    def is_running(self, key: str) -> bool:
        return self._machine.runs.is_running(key)

    def found(self, key: str) -> None:
        self._machine.runs.found(key)
        self._shell.wake()

    def observed(self, key: str, observation: Observation) -> None:
        runs = self._machine.runs
        if runs.is_running(key) and observation.outcome not in (None, "succeeded"):
            self._tasks.create_task(self._observe_with_remains(key, observation))
            return
        if runs.is_running(key) and observation.failing and key not in self._remains:
            self._remains[key] = None
            self._tasks.create_task(self._keep_remains(key))
        runs.observed(key, observation)
        self._shell.wake()

    async def _observe_with_remains(self, key: str, observation: Observation) -> None:
        self._machine.runs.observed(key, replace(observation, remains=await self._keep_remains(key)))
        self._shell.wake()

    async def _keep_remains(self, key: str) -> Remains | None:
        """The latest that could be had while there were pods."""
        found, earlier = await collect_remains(self._executor, key), self._remains.get(key)
        best = found if found and (found.tail or not earlier) else earlier
        if self._machine.runs.is_running(key):
            self._remains[key] = best
        return best

    async def _describe_pods(self, question: Question) -> dict[str, tuple[PodView, ...]]:
        with suppress(RoadsteadError, OSError):
            return {key: worth_telling(await self._executor.pods(key)) for key in question.about}
        return {}

    def _perform(self, effect: Effect) -> None:
        assert isinstance(effect, Order | Inquiry)
        self._tasks.create_task(
            self._carry_out(effect) if isinstance(effect, Order) else self._inquire(effect)
        )

    async def _inquire(self, inquiry: Inquiry) -> None:
        try:
            missing = ", ".join(map(" ".join, await self._executor.missing(inquiry.namespace, inquiry.needs)))
            lack = missing and f"it lacks {missing[:1000]} in namespace {inquiry.namespace}"
        except RoadsteadError as error:
            lack = f"it cannot tell whether it has what the job refers to: {error}"
        self._machine.bidder.needs.on_answer(inquiry, lack, time.time())
        self._shell.wake()

    async def _carry_out(self, order: Order) -> None:
        runs = self._machine.runs
        try:
            runs.on_done(order, await self._call(order))
        except CannotRunError as error:
            runs.on_done(order, error.observation)
        except Exception as error:  # One job must never take down the agent, and with it every other.
            if runs.live[order.key].trouble != str(error):
                unforeseen = not isinstance(error, RoadsteadError | OSError)
                log.warning("cannot %s run %s yet: %s", order.action, order.key, error, exc_info=unforeseen)
            runs.on_trouble(order, str(error), time.time())
        self._shell.wake()

    async def _call(self, order: Order) -> str | Observation | None:
        if order.action == "create":
            return await self._executor.create(order.key, order.manifest, order.config_maps)
        if order.action == "stop":
            await self._keep_remains(order.key)  # On Kubernetes the logs go with the pods.
            ending = await self._executor.stop(order.key)
            return (
                ending
                if ending.outcome == "succeeded"
                else replace(ending, remains=await self._keep_remains(order.key))
            )
        if order.action == "start":
            await self._executor.start(order.key, order.object_uid)
        else:
            self._remains.pop(order.key, None)
            await self._executor.retire(order.key, keep=order.action == "keep")
        return None


async def serve(settings: Settings) -> None:
    check_name(settings.cluster, "--cluster", limit=63)
    if settings.executor == "kubernetes":
        await _serve_kubernetes(settings)
        return
    executor = (
        ProcessExecutor(settings.state_dir, settings.cluster)
        if settings.executor == "process"
        else SimulatedExecutor()
    )
    async with connect(settings.nats_url, f"agent-{settings.cluster}") as bus, asyncio.TaskGroup() as tasks:
        agent = _Agent(settings, executor, bus, tasks)
        await agent.open()
        await agent.run()


async def _serve_kubernetes(settings: Settings) -> None:
    # Importing the client takes most of a second, which the other executors need not pay.
    from roadstead.kube.api import KubeApi
    from roadstead_agent.cluster_site import ClusterSite
    from roadstead_agent.executors.kube_calls import Calls
    from roadstead_agent.executors.kube_nodes import NodeWatch
    from roadstead_agent.executors.kubernetes import KubernetesExecutor

    async with (
        KubeApi(settings.kubeconfig, settings.kube_context) as api,
        connect(settings.nats_url, f"agent-{settings.cluster}") as bus,
        asyncio.TaskGroup() as tasks,
    ):
        calls = Calls(api, settings.cluster, settings.create_namespaces)
        executor, cluster_site = (
            KubernetesExecutor(calls),
            ClusterSite(api, settings.queues, settings.create_namespaces),
        )
        agent, has_topology = _Agent(settings, executor, bus, tasks), asyncio.Event()

        def reconfigure(site: Site) -> Site:
            agent.reconfigure(site)
            if site.catalog.every("Topology"):
                has_topology.set()
            return site

        async def follow_site() -> None:
            while True:
                executor.configure(reconfigure(await cluster_site.next()).environment)

        async def follow_nodes() -> None:
            await has_topology.wait()  # Following every pod of a cluster is too dear to do in vain.
            await NodeWatch(calls).run(agent.resurvey, agent.admission_of)

        agent.resurvey(Survey())
        reconfigure(await cluster_site.open(tasks.create_task))
        await agent.open()
        tasks.create_task(follow_site())
        tasks.create_task(follow_nodes())
        await agent.run()
