"""How long it takes from a leader's death or pause until a new job has finished."""

import time
from pathlib import Path

from benchmarks.rig import Row
from tests.support.manifests import job, queues
from tests.support.processes import until
from tests.support.secured import pause, secured_fleet


async def measure(directory: Path, service: str, fault: str) -> float:
    async with secured_fleet(directory) as fleet:
        await fleet.join("agent", executor="simulated")
        await fleet.ready(*queues())
        standby = fleet.add_standby(service)
        await until(lambda: "standing by" in standby.output)
        began = time.monotonic()
        (pause if fault == "paused" else type(standby).kill)(fleet.processes[service])
        await fleet.apply(job("j"))
        await fleet.wait("j")
        return time.monotonic() - began


async def each_leader(run, folder):
    rows = []
    for service in ("quota", "dispatch", "agent"):
        killed, paused = [
            await measure(folder / f"{service}-{each}", service, each) for each in ("killed", "paused")
        ]
        figure = f"{killed:.1f} s when killed, {paused:.1f} s when paused"
        rows.append(Row(f"Takeover of {service}", figure, "10 s", max(killed, paused) <= 10))
    return rows
