"""What `doctor` shows: the bus, the services, the hub, and what each agent finds on its cluster."""

import asyncio
from collections.abc import Awaitable, Callable

from roadstead.bus.outages import UnavailableError
from roadstead.protocol.messages import (
    AGENT_CHECKUP,
    DISPATCH_CLUSTERS,
    QUOTA_JOBS,
    Finding,
    Question,
)
from roadstead_intake.notifications.checkup import check_targets
from roadstead_intake.reads import Reads
from roadstead_intake.room import measure_room
from roadstead_intake.store import Store

HubCheck = Callable[[], Awaitable[list[Finding]]]

_AGENT_SECONDS = 20.0
_LITTLE_ROOM = 0.1


async def check_fleet(store: Store, check_hub: HubCheck | None) -> dict[str, list[Finding]]:
    """By the part of the fleet that they are about."""
    try:
        await store.sync()
        findings = {"manager": await _check_bus(store) + await check_targets(store)}
    except UnavailableError as error:
        fix = "Start nats-server with JetStream, and check intake's --nats-url"
        return {"manager": [Finding("bus", "problem", str(error), fix)]}
    reads = Reads(store)
    await asyncio.gather(reads.ask(QUOTA_JOBS, [""]), reads.ask(DISPATCH_CLUSTERS, ["all"]))
    for service, topic in (("quota", QUOTA_JOBS.subject), ("dispatch", DISPATCH_CLUSTERS.subject)):
        findings["manager"].append(
            Finding(service, "problem", reads.silent[topic], f"Start `roadstead {service}`, or read its log")
            if topic in reads.silent
            else Finding(service, "ok", "it answers")
        )
    if not (names := store.view.clusters.names(store.view.catalog)):
        fix = "Start `roadstead agent --cluster NAME` for each worker"
        findings["manager"].append(Finding("agents", "problem", "no agent has ever connected", fix))
    if check_hub is not None:
        findings["hub"] = await check_hub()
    answers = await asyncio.gather(*(_check_agent(store, name) for name in names))
    return findings | {f"cluster/{name}": answer for name, answer in zip(names, answers, strict=True)}


async def _check_bus(store: Store) -> list[Finding]:
    if (room := await measure_room(store.bus)).share < _LITTLE_ROOM:
        shortage = f"{room.limit} is {1 - room.share:.0%} of the way to refusing submissions"
        return [Finding("bus", "problem", shortage, "Raise its limit, or keep finished jobs for less time")]
    return [Finding("bus", "ok", "JetStream answers, and has room")]


async def _check_agent(store: Store, cluster: str) -> list[Finding]:
    try:
        found = await store.bus.ask(AGENT_CHECKUP.at(cluster), Question(), _AGENT_SECONDS)
    except UnavailableError as error:
        fix = f"Start `roadstead agent --cluster {cluster}`. If it runs, its log says what it waits for"
        return [Finding("agent", "problem", str(error), fix)]
    return [Finding("agent", "ok", "it answers"), *found]
