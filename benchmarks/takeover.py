"""How long it takes from a leader's death or pause until a new job has finished."""

import asyncio
import contextlib
import io
import tempfile
import time
from pathlib import Path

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


def main() -> None:
    for service in ("quota", "dispatch", "agent"):
        for fault in ("killed", "paused"):
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                seconds = asyncio.run(measure(Path(folder), service, fault))
            print(f"{service:9}{fault:8}{seconds:5.1f} s   (target: 10 s)")


if __name__ == "__main__":
    main()
