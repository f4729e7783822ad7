"""A steady load, with finished jobs kept for a minute."""

import asyncio
import statistics
import time

from benchmarks.rig import Row, fleet_of_up, job_text, named
from tests.support.manifests import configuration

_RATE = 200
_SAMPLE_SECONDS = 10
# Anything that is kept for each job would add a third, between the last two fifths of a run.
_MOST_GROWTH = 0.05


def _disk(folder, pattern):
    total = 0
    for path in folder.glob(f"nats/**/streams/{pattern}/**/*"):
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total


async def with_retention(run, folder):
    seconds, samples, text = int(60 * run.soak_minutes), [], job_text()
    async with fleet_of_up(folder) as rig:
        await rig.api.apply(configuration(objectRetentionPolicies={"workloads": {"afterFinished": "1m"}}))
        began = time.monotonic()
        for second in range(seconds):
            await rig.submit(named(text, f"s{second}", _RATE))
            if second % _SAMPLE_SECONDS == 0:
                audit = _disk(folder, "ROADSTEAD_AUDIT")
                samples.append(rig.memory() | {"disk": _disk(folder, "*") - audit, "audit": audit})
            await asyncio.sleep(began + second + 1 - time.monotonic())
        await rig.submit(named(text, "last", 1))
        await rig.api.wait("last-0")
        await asyncio.sleep(5)
        counts = {
            await rig.total(f"{name}_total") for name in ("kueue_admitted_workloads", "roadstead_agent_runs")
        }
        assert counts == {seconds * _RATE + 1}, f"not each job ran once: {counts}"
    run.series["soak"] = {"seconds": _SAMPLE_SECONDS, "samples": samples}
    fifth = len(samples) // 5
    earlier, later = (
        {name: statistics.mean(each[name] for each in part) for name in samples[0]}
        for part in (samples[-2 * fifth : -fifth], samples[-fifth:])
    )
    audit = later.pop("audit")
    growth = {name: size / earlier[name] - 1 for name, size in later.items()}
    figure = ", ".join(f"{name} {later[name] / 1e6:.0f} MB ({growth[name]:+.1%})" for name in later)
    title = f"{run.soak_minutes:g} minutes at {_RATE} jobs a second, the last fifth against the one before"
    return [
        Row(title, figure, "level", max(growth.values()) <= _MOST_GROWTH),
        Row("The audit stream, which retention does not trim", f"{audit / 1e6:.0f} MB"),
    ]
