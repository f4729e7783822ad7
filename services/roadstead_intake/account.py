"""A workload's whole story, for `describe`: why it waits, what each cluster says, and its attempts."""

import asyncio

import msgspec

from roadstead.admission.explain import Wait
from roadstead.api.documents import Manifest
from roadstead.protocol.messages import AGENT_WAITS, DISPATCH_ROUNDS, QUOTA_JOBS
from roadstead.protocol.records import run_key
from roadstead_intake.reads import Reads
from roadstead_intake.render import timestamp, wait_of
from roadstead_intake.view import Standing


async def give_account(standing: Standing, reads: Reads) -> Manifest:
    uid, held, placed = standing.workload.uid, standing.held, standing.placed
    wait: Wait | None = None
    clusters: dict[str, str] = {}
    if placed is not None:
        if placed.ending is None and (standing.report is None or standing.report.state == "starting"):
            clusters = await _ask_agents(
                reads, [placed.cluster], run_key(uid, placed.number), "it is starting the job"
            )
    elif held is not None:
        offer = (await reads.ask(DISPATCH_ROUNDS, [uid])).get(uid)
        message = offer.message if offer else _silence(reads, "dispatch") or "it is being dispatched"
        wait = Wait("Waiting", "WaitingForCluster", message, held.admission.queue)
        if offer is not None:
            said = await _ask_agents(
                reads, offer.offered, run_key(uid, held.attempt), "another cluster has claimed it"
            )
            clusters = offer.passed_over | said
    else:
        wait = (await reads.ask(QUOTA_JOBS, [uid], detailed=True)).get(uid)
        if silence := _silence(reads, "quota"):
            wait = Wait("Waiting", "PendingEvaluation", silence)
        wait = wait_of(standing, wait)
    return {
        "waiting": msgspec.to_builtins(wait),
        "clusters": dict(sorted(clusters.items())),
        "attempts": _attempts(standing),
    }


def _silence(reads: Reads, service: str) -> str:
    return "".join(f"the {service} service is unavailable: {why}" for why in reads.silent.values())


async def _ask_agents(
    reads: Reads, clusters: tuple[str, ...] | list[str], key: str, otherwise: str
) -> dict[str, str]:
    async def ask(cluster: str) -> tuple[str, str]:
        topic = AGENT_WAITS.at(cluster)
        answer = await reads.ask(topic, [key])
        if topic.subject in reads.silent:
            return cluster, f"its agent is unavailable: {reads.silent[topic.subject]}"
        return cluster, answer.get(key, otherwise)

    return dict(await asyncio.gather(*map(ask, clusters)))


def _attempts(standing: Standing) -> list[Manifest]:
    last = standing.last
    attempts: list[Manifest] = [
        {
            "number": past.number,
            "cluster": past.cluster,
            "grantedAt": timestamp(past.granted_at) if past.cluster else None,
            "endedAt": timestamp(past.ending.at),
            "outcome": past.ending.outcome,
            "reason": past.ending.reason,
            "message": past.ending.message,
            "preemptedBy": past.ending.eviction.by or None if past.ending.eviction else None,
        }
        for past in (last.history if last else ())
    ]
    if last is not None and last.ending is None:
        attempts.append(
            {"number": last.number, "cluster": last.cluster, "grantedAt": timestamp(last.granted_at)}
        )
    return attempts
