"""Runs the agent's machine on the bus, and its orders on an executor."""

import asyncio
import logging
import secrets
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from roadstead import __version__
from roadstead.api.meta import check_name
from roadstead.api.objects import ConfigObject
from roadstead.bus.connection import Bus, connect
from roadstead.bus.shell import Shell
from roadstead.errors import RoadsteadError
from roadstead.fleet.site import Site
from roadstead.jobs import JOB_KINDS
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
            tuple(JOB_KINDS),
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

    async def run(self) -> None:
        shell, cluster = self._shell, self._cluster
        await self._executor.open(self, self._tasks.create_task)
        # Reports come first, so that a grant is never taken for new when it has been answered.
        await shell.replay(REPORTS, run_subject(REPORTS, cluster, ">"))
        await shell.follow(GRANTS, run_subject(GRANTS, cluster, ">"))
        await shell.listen(offers_subject(cluster), OfferBatch)
        await shell.serve_fresh(AGENT_WAITS.at(cluster), self._machine.explain)
        await shell.serve(AGENT_PODS.at(cluster), self._describe_pods)
        logs = LogServer(self._executor, self._tasks.create_task, self._machine.runs.is_running)
        await shell.serve(AGENT_LOGS.at(cluster), logs.page)
        log.info("ready as cluster %s", cluster)
        await shell.run()

    def reconfigure(self, site: Site) -> None:
        self._machine.site = site
        self._shell.wake()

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
    async with AsyncExitStack() as stack:
        executor: Executor
        cluster_site = None
        if settings.executor == "kubernetes":
            # Importing the client takes most of a second, which the other executors need not pay.
            from roadstead.kube.api import KubeApi
            from roadstead_agent.cluster_site import ClusterSite
            from roadstead_agent.executors.kubernetes import KubernetesExecutor

            api = await stack.enter_async_context(KubeApi(settings.kubeconfig, settings.kube_context))
            executor = KubernetesExecutor(api, settings.cluster, settings.create_namespaces)
            cluster_site = ClusterSite(api, settings.queues, settings.create_namespaces)
        elif settings.executor == "process":
            executor = ProcessExecutor(settings.state_dir, settings.cluster)
        else:
            executor = SimulatedExecutor()
        bus = await stack.enter_async_context(connect(settings.nats_url, f"agent-{settings.cluster}"))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        agent = _Agent(settings, executor, bus, tasks)
        if cluster_site is not None:
            await cluster_site.open(agent.reconfigure, tasks.create_task)
        await agent.run()
