"""Runs the agent of one cluster."""

import asyncio

from roadstead.bus.connection import connect
from roadstead_agent.agent import Agent
from roadstead_agent.executors.process import ProcessExecutor
from roadstead_agent.executors.simulated import SimulatedExecutor
from roadstead_agent.settings import Settings


async def serve(settings: Settings) -> None:
    settings.check()
    if settings.executor == "kubernetes":
        # Importing the client takes most of a second, which the other executors need not pay.
        from roadstead_agent.kube_service import serve_kubernetes

        await serve_kubernetes(settings)
        return
    executor = (
        ProcessExecutor(settings.state_dir, settings.cluster)
        if settings.executor == "process"
        else SimulatedExecutor()
    )
    async with connect(settings.nats_url, f"agent-{settings.cluster}") as bus, asyncio.TaskGroup() as tasks:
        agent = Agent(settings, executor, bus, tasks)
        await agent.open()
        await agent.catch_up()
        await agent.run()
