"""The shell around the agent's machine. It connects the machine to the bus and to an executor."""

import asyncio
import dataclasses
import logging
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from roadstead import __version__, clock, readiness
from roadstead.admission.types import Admission
from roadstead.api.parsing.documents import Manifest
from roadstead.bus.agent_proxy import AgentBus
from roadstead.bus.connection import Bus
from roadstead.bus.lease import Election
from roadstead.bus.machine_runner import MachineRunner
from roadstead.bus.restart_loop import lead_until_deposed, run_with_restarts
from roadstead.errors import RoadsteadError
from roadstead.faults import describe, setting_aside
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.members import Members
from roadstead.jobs.registry import JobRegistry
from roadstead.protocol.machine import Effect
from roadstead.protocol.messages import (
    AGENT_DOCTOR,
    AGENT_LOGS,
    AGENT_PODS,
    AGENT_WAITS,
    CheckResult,
    Query,
    agent_lease_name,
)
from roadstead.protocol.records import ClusterRecord, JobSummary, PodPostmortem, PodSummary, Report
from roadstead.remedies import installed_by
from roadstead.telemetry.logs import about
from roadstead.telemetry.metrics import exposing
from roadstead.telemetry.tracing import begin_trace
from roadstead_agent import metrics
from roadstead_agent.core import events
from roadstead_agent.core.effects import CheckReferences, ExecutorCall
from roadstead_agent.core.fence_timer import POLL_SECONDS
from roadstead_agent.core.machine import AgentMachine
from roadstead_agent.core.message_limits import LONGEST_MESSAGE, those_that_fit
from roadstead_agent.core.readiness import NO_OPERATOR
from roadstead_agent.executor import (
    Adopted,
    CannotRunError,
    Executor,
    Observation,
    RequestStatus,
    RunNodes,
    UnreadyCause,
)
from roadstead_agent.fencing import Fencer
from roadstead_agent.log_tail import LastLines, collect_postmortem, most_relevant_pods, with_last_lines
from roadstead_agent.logs import LogServer
from roadstead_agent.membership import Membership
from roadstead_agent.memory import Memory, MemoryBackend
from roadstead_agent.settings import AgentSettings

log = logging.getLogger(__name__)


class Agent:
    """A cluster's agent for as long as this process leads.

    It performs the machine's effects, and turns their results into events. It is also the executor's
    `Observer`. Call `open`, `catch_up` and `run`, in that order.
    """

    def __init__(
        self,
        settings: AgentSettings,
        executor: Executor,
        bus: Bus,
        election: Election,
        tasks: asyncio.TaskGroup,
        perform_effect: Callable[[Effect], None] | None = None,
        check_cluster: Callable[[], Awaitable[list[CheckResult]]] | None = None,
    ) -> None:
        """The last two are for the effects and the doctor's checks that only a Kubernetes worker has."""
        record = ClusterRecord(
            settings.executor,
            __version__,
            (),
            settings.labels,
            on_hub=settings.on_hub,
            asks_kueue=settings.asks_kueue,
            trusts_submitters=settings.trusts_submitters,
            installed_by=installed_by(),
            traceparent=begin_trace(),
        )
        self._settings = settings
        self._election = election
        self._cluster = settings.cluster
        self._executor = executor
        self._tasks = tasks
        self._perform_effect = perform_effect
        self._check_cluster = check_cluster
        self._postmortems: dict[str, PodPostmortem | None] = {}
        self._last_lines = LastLines(executor)
        self._protected = settings.protected_namespaces
        config = self._with_settings(WorkerConfig.of(settings.queues), None)
        self._machine = AgentMachine(
            self._cluster,
            record,
            config,
            partial(secrets.token_hex, 8),
            quota_from_nodes=settings.quota_from_nodes,
        )
        self._runner = MachineRunner(
            bus,
            self._machine,
            tasks,
            election.is_leader,
            partial(metrics.count, self._cluster),
            self._perform,
        )

    async def open(self) -> None:
        await self._executor.open(self, self._tasks.create_task, self.registry)

    async def catch_up(self, membership: Membership) -> None:
        await self._runner.catch_up()
        await membership.begin_leading(self._machine)
        self._tasks.create_task(membership.keep_journal(self._machine))

    async def run(self, fencer: Fencer | None) -> None:
        runner, cluster = self._runner, self._cluster
        if fencer is not None:
            self._tasks.create_task(self._update_fencer(fencer))
        await runner.listen()
        await runner.serve_fresh(AGENT_WAITS.at(cluster), self._machine.explain)
        await runner.serve(AGENT_PODS.at(cluster), self._describe_pods)
        logs = LogServer(self._executor, self._tasks.create_task, self.is_running)
        await runner.serve(AGENT_LOGS.at(cluster), logs.page)
        await runner.serve(AGENT_DOCTOR.at(cluster), self._answer_doctor)
        readiness.follow(self._election.problem)
        log.info("ready as cluster %s", cluster)
        with exposing(partial(metrics.read_gauges, cluster, self._machine)):
            await runner.run()

    async def _update_fencer(self, fencer: Fencer) -> None:
        try:
            while True:
                fencer.is_needed = self._machine.needs_fencing
                await asyncio.sleep(POLL_SECONDS)
        finally:
            fencer.is_needed = False

    # Events for the machine.

    def deliver(self, event: events.AgentEvent) -> None:
        self._machine.on_event(event)
        self._runner.wake()

    def reconfigure(self, config: WorkerConfig) -> None:
        self.deliver(events.ConfigChanged(self._with_settings(config, self.config.kinds)))

    def _with_settings(self, config: WorkerConfig, kinds: tuple[str, ...] | None) -> WorkerConfig:
        settings = self._settings
        return dataclasses.replace(
            config,
            kinds=kinds,
            allowed=settings.namespaces,
            protected=self._protected,
            admins_only=settings.executor == "process" and not settings.trusts_submitters,
        )

    def set_served_kinds(self, kinds: tuple[str, ...]) -> None:
        accepted = {each.lower() for each in self._settings.kinds}
        kinds = tuple(each for each in kinds if not accepted or each.lower() in accepted)
        if kinds != self.config.kinds:
            self.deliver(events.ConfigChanged(dataclasses.replace(self.config, kinds=kinds)))

    def found(self, key: str) -> None:
        self.deliver(events.ObjectFound(key))

    def observed(self, key: str, observation: Observation) -> None:
        """A job that fails has its pods' last lines collected first, since the pods may soon be gone."""
        if observation.outcome not in (None, "succeeded") and self.is_running(key):
            self._tasks.create_task(self._deliver_with_postmortem(key, observation))
            return
        if observation.failing and key not in self._postmortems and self.is_running(key):
            self._postmortems[key] = None
            self._tasks.create_task(self._update_postmortem(key))
        self.deliver(events.RunObserved(key, observation))

    def set_unready_cause(self, key: str, cause: UnreadyCause | None) -> None:
        self.deliver(events.UnreadyCauseChanged(key, cause))

    def set_nodes(self, key: str, nodes: RunNodes) -> None:
        self.deliver(events.RunNodesChanged(key, nodes))

    def set_request_status(self, key: str, status: RequestStatus) -> None:
        self.deliver(events.RequestChanged(key, status))

    async def _deliver_with_postmortem(self, key: str, observation: Observation) -> None:
        postmortem = await self._update_postmortem(key)
        self.deliver(events.RunObserved(key, replace(observation, postmortem=postmortem)))

    async def _update_postmortem(self, key: str) -> PodPostmortem | None:
        """Returns the latest that could be collected while there were pods."""
        found, earlier = await collect_postmortem(self._executor, key), self._postmortems.get(key)
        best = found if found and (found.tail or not earlier) else earlier
        if self.is_running(key):
            self._postmortems[key] = best
        return best

    # The machine's effects.

    def _perform(self, effect: Effect) -> None:
        if isinstance(effect, ExecutorCall):
            self._tasks.create_task(self._perform_call(effect))
        elif isinstance(effect, CheckReferences):
            self._tasks.create_task(self._check_references(effect))
        elif self._perform_effect is not None:
            self._perform_effect(effect)

    async def _check_references(self, check: CheckReferences) -> None:
        try:
            found_missing = await self._executor.missing(check.namespace, check.references)
            missing = ", ".join(map(" ".join, found_missing))
            problem = missing and f"it lacks {missing[:1000]} in namespace {check.namespace}"
        except Exception as error:
            problem = f"it cannot tell whether it has what the job refers to: {describe(error)}"
        self.deliver(events.ReferencesChecked(check, problem, clock.now()))

    async def _perform_call(self, call: ExecutorCall) -> None:
        try:
            self.deliver(events.CallReturned(call, await self._call_executor(call)))
        except CannotRunError as error:
            self.deliver(events.CallReturned(call, error.observation))
        except Exception as error:  # One job must never take down the agent, and with it every other.
            if (run := self._machine.summary_of(call.key)).call_error != (why := describe(error)):
                unforeseen = not isinstance(error, RoadsteadError | OSError)
                job = about(run.workload, run.traceparent, {"run": call.key})
                log.warning("cannot %s the job yet: %s", call.action, why, exc_info=unforeseen, extra=job)
            self.deliver(events.CallFailed(call, why, clock.now()))

    async def _call_executor(self, call: ExecutorCall) -> str | Adopted | Observation | None:
        if call.action == "update":
            await self._executor.update_members(call.key, call.manifest, call.config_maps, call.in_place)
            return None
        if call.adoption is not None:
            return await self._executor.adopt(call.key, call.adoption, self.config.catalog)
        if call.action == "release":
            await self._executor.release(call.key)
            return Observation("stopped")
        if call.in_place is not None:
            return await self._executor.admit_in_place(call.key, call.in_place)
        if call.action == "create":
            return await self._executor.create(call.key, call.manifest, call.config_maps)
        if call.action == "stop":
            return await self._stop(call.key)
        if call.request is not None:
            await self._executor.provision(call.key, call.request)
        elif call.action == "start":
            await self._executor.start(call.key, call.object_uid)
        else:
            self._postmortems.pop(call.key, None)
            await self._executor.clean_up(call.key, keep=call.action == "keep")
        return None

    async def _stop(self, key: str) -> Observation:
        before = await self._update_postmortem(key)  # On Kubernetes the logs are deleted with the pods.
        async with self._last_lines.following(key, before) as followers:
            result = await self._executor.stop(key)
            if result.outcome == "succeeded" or (after := await self._update_postmortem(key)) is None:
                return result
            return replace(
                result, postmortem=await with_last_lines(after, followers, is_stale=after is before)
            )

    # Questions from the executor, which the machine answers.

    @property
    def config(self) -> WorkerConfig:
        return self._machine.config

    @property
    def registry(self) -> JobRegistry:
        return self.config.registry

    def is_live(self, key: str) -> bool:
        return self._machine.is_live(key)

    def is_running(self, key: str) -> bool:
        return self._machine.is_running(key)

    def job_of(self, key: str) -> JobSummary | None:
        return self._machine.job_of(key)

    def report_of(self, key: str) -> Report | None:
        return self._machine.report_of(key)

    def is_in_place(self, key: str) -> bool:
        return self._machine.is_in_place(key)

    def members_of(self, key: str) -> Members | None:
        return self._machine.members_of(key)

    def charged_job(self, key: str) -> JobSummary | None:
        return self._machine.charged_job(key)

    def admission_of(self, key: str) -> Admission | None:
        return self._machine.admission_of(key)

    def preview(self, key: str) -> tuple[JobSummary, Manifest] | None:
        return self._machine.preview(key)

    def queue_statuses(self, names: Iterable[str]) -> dict[str, Manifest]:
        return self._machine.queue_statuses(names)

    # Questions from the manager.

    async def _describe_pods(self, query: Query) -> dict[str, tuple[PodSummary, ...]]:
        found = []
        for key in query.about:
            with setting_aside("read", f"the pods of run {key}", expected=True):
                found.append((key, most_relevant_pods(await self._executor.pods(key))))
        return dict(those_that_fit(found))

    async def _answer_doctor(self, query: Query) -> list[CheckResult]:
        runs = self._machine.summaries()
        notices = {run.report.message for run in runs if run.report and run.report.reason == NO_OPERATOR}
        results = [
            CheckResult("operators", "problem", each, "Install or restart it") for each in sorted(notices)
        ]
        errors = sorted({run.call_error for run in runs if run.call_error})
        results += (CheckResult("jobs", "note", f"a job is held up: {each}") for each in errors[:5])
        try:
            results += await self._check_cluster() if self._check_cluster else []
        except Exception as error:
            results.append(CheckResult("agent", "problem", f"it cannot check its cluster: {describe(error)}"))
        return list(those_that_fit(replace(each, message=each.message[:LONGEST_MESSAGE]) for each in results))


async def serve_elected(
    settings: AgentSettings,
    fencer: Fencer | None,
    backend: MemoryBackend,
    lead: Callable[[Bus, Membership, Election], Coroutine[Any, Any, None]],
) -> None:
    """Runs `lead` whenever this process holds the cluster's lease. The fencer runs even without the bus."""

    memory = Memory(backend)

    async def campaign(bus: Bus) -> None:
        assert isinstance(bus, AgentBus)
        await (membership := Membership(bus, memory)).join()
        election = Election(
            bus, agent_lease_name(settings.cluster), fencer.on_contact if fencer else lambda at: None
        )
        readiness.follow(lambda: membership.problem() or election.problem())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(membership.watch())
            await lead_until_deposed(election, partial(lead, bus, membership))

    async with asyncio.TaskGroup() as tasks:
        if fencer is not None:
            tasks.create_task(fencer.run())
        await run_with_restarts(settings.bus, f"agent-{settings.cluster}", campaign, settings.cluster)
