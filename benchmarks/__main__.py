"""Prints each figure beside its target. Name some to run only those."""

import argparse
import asyncio
import contextlib
import io
import json
import tempfile
from pathlib import Path

from benchmarks import backlog, clusters, engine, kubernetes, latency, soak, takeover, throughput
from benchmarks.rig import Run

BENCHMARKS = {
    "throughput": throughput.simulated_agents,
    "replicas": throughput.three_replicas,
    "latency": latency.submit_to_started,
    "kubernetes": kubernetes.submit_to_created,
    "hub": kubernetes.hub_to_worker,
    "backlog": backlog.hundred_thousand_waiting,
    "agents": clusters.hundred_agents,
    "queues": throughput.thousand_queues,
    "get": latency.whole_command,
    "takeover": takeover.each_leader,
    "engine": engine.each_shape,
    "soak": soak.with_retention,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--jobs", type=int, default=10_000, help="for each rate with simulated agents")
    parser.add_argument("--soak-minutes", type=float, default=20)
    parser.add_argument("--series", type=Path, metavar="FILE", help="save what `benchmarks.plots` draws")
    args = parser.parse_args()
    if unknown := set(args.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark called {', '.join(unknown)}")
    run = Run(args.jobs, args.soak_minutes)
    for name in args.names or BENCHMARKS:
        # The tests' fleets print their logs when they close.
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            rows = asyncio.run(BENCHMARKS[name](run, Path(folder)))
        for row in rows:
            verdict = f"  [{'met' if row.is_met else 'MISSED'}: {row.target}]" if row.target else ""
            print(f"{name:11} {row.title}: {row.figure}{verdict}", flush=True)
    if args.series:
        args.series.write_text(json.dumps(run.series))


main()
