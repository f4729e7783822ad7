"""Runs the quota machine on the bus."""

import asyncio
import logging
import secrets
from functools import partial

from roadstead.bus.connection import Bus, connect, persist
from roadstead.bus.shell import Shell
from roadstead.protocol.messages import QUOTA_JOBS, QUOTA_STATUS
from roadstead.protocol.streams import ATTEMPTS, CLUSTERS, DECISIONS, LEDGER, OBJECTS, PRESENCE, WORKLOADS
from roadstead.telemetry import Tracer
from roadstead_quota.answers import explain_jobs, report_status
from roadstead_quota.machine import QuotaMachine

log = logging.getLogger(__name__)


async def serve(nats_url: str) -> None:
    machine = QuotaMachine(secrets.token_hex(8), Tracer("quota").mark("lead"))
    async with connect(nats_url, "quota") as bus, asyncio.TaskGroup() as tasks:
        await persist("create the streams", bus.create_streams)
        shell = Shell(bus, machine, tasks)
        await persist("take over the ledger", partial(_fence, bus, shell, machine))
        # The ledger comes first, so that whatever it refers to is in the streams that are read after it.
        await shell.replay(LEDGER)
        for stream in (WORKLOADS, ATTEMPTS, OBJECTS, CLUSTERS, DECISIONS, PRESENCE):
            await shell.follow(stream)
        await shell.serve_fresh(QUOTA_JOBS, partial(explain_jobs, machine))
        await shell.serve_fresh(QUOTA_STATUS, partial(report_status, machine))
        log.info("ready, with %d reservations", len(machine.ledger.reservations))
        await shell.run()


async def _fence(bus: Bus, shell: Shell, machine: QuotaMachine) -> None:
    while not (await shell.writer.store([machine.ledger.fence(await bus.last_seq(LEDGER))]))[0].stored:
        pass
