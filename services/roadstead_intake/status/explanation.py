"""What `describe` shows of a workload: why it waits, what each cluster says, its pods and its attempts."""

import asyncio
from collections.abc import Iterable, Mapping

import msgspec

from roadstead.admission.explain import Outlook, PendingReason
from roadstead.admission.reasons import Namespaces, Reason, Unscreened, joined, sentence
from roadstead.api.parsing.decode import Partial
from roadstead.api.parsing.documents import Manifest
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.queue_rules import NOT_PREEMPTIBLE
from roadstead.jobs.registry import JobRegistry
from roadstead.protocol.messages import AGENT_PODS, AGENT_WAITS, DISPATCH_ROUNDS, QUOTA_JOBS, RoundView
from roadstead.protocol.records import Attempt, Eviction, PodSummary, WorkloadRecord, run_key
from roadstead.telemetry.context import read_context
from roadstead_intake.status.queries import ServiceQueries
from roadstead_intake.status.workload import pending_reason, while_silent
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState
from roadstead_intake.timestamps import timestamp


class Waiting(Partial, frozen=True):
    """Why a job has not started, in words for one reader."""

    outlook: Outlook
    reason: str
    """Kueue's word, as in a Workload's QuotaReserved condition."""
    message: str
    queue: str = ""
    position: int = 0
    line_length: int = 0


async def explain_workload(
    state: WorkloadState, store: Store, visible: Namespaces, trace_url: str
) -> Manifest:
    uid, reservation, attempt = state.workload.uid, state.reservation, state.active_attempt
    queries = ServiceQueries(store)
    offer = (await queries.ask(DISPATCH_ROUNDS, [uid], detailed=True)).get(uid) or RoundView("")
    clusters, wait = dict(offer.passed_over), None
    pods: tuple[PodSummary, ...] = ()
    if attempt is not None and attempt.is_external:
        clusters[attempt.cluster] = "its own controller runs it there"
    elif attempt is not None:
        clusters |= dict.fromkeys(
            offer.offered, f"it could run the job, but {attempt.cluster} was chosen first"
        )
        clusters[attempt.cluster] = await _granted_cluster_reason(state, attempt, offer, queries)
        pods = await _pods(attempt, store, queries)
    elif reservation is not None:
        message = (
            offer.why or _silence(queries, DISPATCH_ROUNDS.subject, "dispatch") or "it is being dispatched"
        )
        wait = PendingReason("Waiting", "WaitingForCluster", message, reservation.admission.queue)
        clusters |= await _ask_agents(
            queries, offer.offered, run_key(uid, reservation.attempt), "it has been offered the job"
        )
    else:
        clusters |= dict.fromkeys(offer.offered, "it could run the job, once that has quota")
        wait = (await queries.ask(QUOTA_JOBS, [uid], detailed=True)).get(uid)
        if silence := _silence(queries, QUOTA_JOBS.subject, "quota"):
            wait = PendingReason("Waiting", "PendingEvaluation", silence)
        wait = pending_reason(state, wait)
    explanation = {
        "waiting": wait and _waiting(wait, visible),
        "clusters": {name: sentence(reason, visible) for name, reason in sorted(clusters.items())},
        "pods": pods,
        "attempts": attempts_of(state, visible, store.view.workloads.live),
        "preemption": _preemption(state.workload, store.view.registry),
        "ifLost": _if_lost(attempt) if attempt and state.holds_quota and not attempt.is_external else None,
        "trace": _trace(state.workload, trace_url),
    }
    return dict(msgspec.to_builtins(explanation))


def _waiting(wait: PendingReason, visible: Namespaces) -> Waiting:
    message = sentence(wait.why, visible)
    return Waiting(wait.outlook, wait.reason, message, wait.queue, wait.position, wait.line_length)


def _trace(workload: WorkloadRecord, url: str) -> Manifest | None:
    """A trace that was not sampled has no page, but the logs have its id."""
    if (context := read_context(workload.traceparent)) is None:
        return None
    return {"id": context.trace, "url": url.replace("{trace}", context.trace) if context.sampled else ""}


def _if_lost(attempt: Attempt) -> str:
    if not attempt.lost_after:
        return "It waits until the cluster returns, or `roadstead cluster gone` says that it will not."
    fenced = f"stopped there after {attempt.fence_after:g}s, and " if attempt.fence_after else ""
    return f"It is {fenced}queued again after {attempt.lost_after:g}s of silence."


def _preemption(workload: WorkloadRecord, registry: JobRegistry) -> str:
    if NOT_PREEMPTIBLE in workload.rule_flags:
        return "It is never preempted, though draining or deactivating stops it."
    if workload.external is not None:
        return "Its controller stops it, and it keeps its quota until that controller has given it back."
    return f"It is a restart: {(registry.kinds.get(workload.kind) or JobAdapter).restart_effect}."


async def _granted_cluster_reason(
    state: WorkloadState, attempt: Attempt, offer: RoundView, queries: ServiceQueries
) -> Reason:
    reason, cluster = "chosen: it was the first to claim the job", attempt.cluster
    if state.is_cut_off:
        return f"{reason}. {while_silent(attempt)}"
    if state.holds_quota and cluster in offer.passed_over:
        return joined(f"{reason}. The job stays, though now", offer.passed_over[cluster], separator=" ")
    if state.holds_quota and (state.report is None or state.report.state == "starting"):
        answers = await _ask_agents(queries, [cluster], attempt.key, "it is starting the job")
        return joined(reason, answers[cluster], separator="; ")
    return reason


async def _pods(attempt: Attempt, store: Store, queries: ServiceQueries) -> tuple[PodSummary, ...]:
    key = attempt.key
    if attempt.ending is not None and (postmortem := await store.postmortem(attempt.cluster, key)):
        return postmortem.pods
    if AGENT_WAITS.at(attempt.cluster).subject in queries.silent:
        return ()
    return (await queries.ask(AGENT_PODS.at(attempt.cluster), [key])).get(key, ())


def _silence(queries: ServiceQueries, subject: str, service: str) -> str:
    return (
        f"the {service} service is unavailable: {queries.silent[subject]}"
        if subject in queries.silent
        else ""
    )


async def _ask_agents(
    queries: ServiceQueries, clusters: Iterable[str], key: str, otherwise: str
) -> dict[str, Reason]:
    async def ask(cluster: str) -> tuple[str, Reason]:
        rpc = AGENT_WAITS.at(cluster)
        answer = await queries.ask(rpc, [key])
        if rpc.subject in queries.silent:
            return cluster, f"its agent is unavailable: {queries.silent[rpc.subject]}"
        reason = answer.get(key, otherwise)
        return cluster, Unscreened(reason, otherwise) if isinstance(reason, str) else reason

    return dict(await asyncio.gather(*map(ask, clusters)))


def attempts_of(
    state: WorkloadState, visible: Namespaces, live: Mapping[str, WorkloadRecord] | None = None
) -> list[Manifest]:
    """A preemptor is named only if the caller may read its namespace, which is looked up in `live`."""

    def preemptor(eviction: Eviction | None) -> str | None:
        if eviction is None or not eviction.by:
            return None
        job = live.get(eviction.by) if live else None
        return eviction.by if visible is None or (job and job.namespace in visible) else None

    attempts: list[Manifest] = [
        {
            "number": past.number,
            "cluster": past.cluster,
            "grantedAt": timestamp(past.granted_at) if past.cluster else None,
            "endedAt": timestamp(past.ending.at),
            "outcome": past.ending.outcome,
            "reason": past.ending.reason,
            "message": sentence(past.ending.why, visible),
            "preemptedBy": preemptor(past.ending.eviction),
        }
        for past in state.history
    ]
    if (attempt := state.open_attempt) is not None:
        attempts.append(
            {"number": attempt.number, "cluster": attempt.cluster, "grantedAt": timestamp(attempt.granted_at)}
        )
    return attempts
