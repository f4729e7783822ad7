"""Runs the dispatch machine on the bus."""

import asyncio
import logging
import secrets
from functools import partial

from roadstead.bus.connection import connect, persist
from roadstead.bus.shell import Shell
from roadstead.protocol.messages import (
    ALL_HEARTBEATS,
    DISPATCH_CLUSTERS,
    DISPATCH_PLACEMENTS,
    DISPATCH_ROUNDS,
    Heartbeat,
)
from roadstead.protocol.streams import (
    ATTEMPTS,
    CLAIMS,
    CLUSTERS,
    DECISIONS,
    LEDGER,
    OBJECTS,
    PRESENCE,
    REPORTS,
    WORKLOADS,
)
from roadstead.telemetry import Tracer
from roadstead_dispatch.machine import DispatchMachine

log = logging.getLogger(__name__)


async def serve(nats_url: str) -> None:
    machine = DispatchMachine(partial(secrets.token_hex, 12), Tracer("dispatch").mark("lead"))
    async with connect(nats_url, "dispatch") as bus, asyncio.TaskGroup() as tasks:
        await persist("create the streams", bus.create_streams)
        shell = Shell(bus, machine, tasks)
        # Attempts come first: they say which reports and manifests are still of any use.
        await shell.replay(ATTEMPTS)
        await shell.replay(DECISIONS)
        await shell.replay(PRESENCE)
        for stream in (REPORTS, LEDGER, WORKLOADS, OBJECTS, CLUSTERS):
            await shell.follow(stream)
        await shell.follow(CLAIMS, from_now=True)
        await shell.listen(ALL_HEARTBEATS, Heartbeat)
        await shell.serve_fresh(DISPATCH_ROUNDS, machine.describe_rounds)
        await shell.serve_fresh(DISPATCH_CLUSTERS, machine.describe_clusters)
        await shell.serve_fresh(DISPATCH_PLACEMENTS, machine.describe_placements)
        log.info("ready")
        await shell.run()
