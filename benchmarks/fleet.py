"""HTTP submit to finished, on real processes and a real JetStream on disk, with simulated workers."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from roadstead.client import route
from roadstead_cli.local_fleet import run_fleet

WORKERS = 4
CONNECTIONS = 4
PER_REQUEST = 100
QUICKSTART = Path(__file__).parents[1] / "examples" / "quickstart"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    jobs = parser.parse_args().jobs
    queues = (QUICKSTART / "queues.yaml").read_text().replace("Quota: 4", "Quota: 1000").replace("8Gi", "8Ti")
    job = (QUICKSTART / "job.yaml").read_text()
    bodies = [
        "---\n".join(
            job.replace("name: hello", f"name: j{n}") for n in range(start, min(start + PER_REQUEST, jobs))
        ).encode()
        for start in range(0, jobs, PER_REQUEST)
    ]
    workers = {f"worker-{n}": b"" for n in range(WORKERS)}
    with tempfile.TemporaryDirectory() as data, run_fleet(Path(data), workers, "simulated", None) as fleet:
        call = fleet.client.call
        call("POST", route("submit"), body=queues.encode())
        began = time.perf_counter()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(lambda body: call("POST", route("submit"), body=body), bodies))
        verdicts = call("GET", route("wait"), {"for": "condition=Finished", "timeout": "20m"}, timeout=1300)
        seconds = time.perf_counter() - began
        attempts = [
            each["metadata"]["annotations"]["roadstead.dev/attempt"]
            for each in call("GET", route("workloads"))["items"]
        ]
    assert len(verdicts["met"]) == jobs and attempts == ["1"] * jobs, "a job was lost or ran twice"
    print(f"\n{jobs:,} jobs, submit to finished: {jobs / seconds:,.0f} a second")


if __name__ == "__main__":
    main()
