"""Commands about jobs that are under way: `wait`, `activate`, `deactivate` and `prioritize`."""

import json
import sys
import time
from argparse import Namespace
from typing import Any

from roadstead.api.quantity import parse_duration
from roadstead.client import ApiError, Client, route
from roadstead_cli.targets import Target, connect, read_jobs, read_targets

_MOST_NAMED = 10


def wait(args: Namespace) -> int:
    client = connect(args)
    deadline = time.monotonic() + parse_duration(args.timeout, "--timeout")
    failed = False
    for target in read_targets(args, needs_choice=True):
        verdicts, kind = _wait_for(client, target, args.goal, deadline), target.resource.qualified
        for name in verdicts["met"]:
            print(f"{kind}/{name} condition met")
        problems = [
            f"{kind}/{name} cannot meet the condition: {why}" for name, why in verdicts["unmet"].items()
        ]
        problems += (f"timed out waiting for the condition on {kind}/{name}" for name in verdicts["timedOut"])
        if len(problems) > _MOST_NAMED:
            problems[_MOST_NAMED:] = [f"and {len(problems) - _MOST_NAMED} more"]
        for problem in problems:
            print(f"error: {problem}", file=sys.stderr)
        failed |= bool(problems)
    return int(failed)


def _wait_for(client: Client, target: Target, goal: str, deadline: float) -> Any:
    """A wait outlasts a restart of intake."""
    while True:
        remaining = max(0.0, deadline - time.monotonic())
        query = {
            **target.query,
            "resource": target.resource.plural,
            "for": goal,
            "timeout": f"{remaining:.3f}s",
        }
        try:
            return client.call("GET", route("wait"), query, timeout=remaining + 30)
        except ApiError as error:
            if not error.is_passing or time.monotonic() >= deadline:
                raise


def activate(args: Namespace) -> None:
    _patch(args, {"active": True}, "activated")


def deactivate(args: Namespace) -> None:
    _patch(args, {"active": False}, "deactivated")


def prioritize(args: Namespace) -> None:
    _patch(args, {"priorityClassRef": {"name": args.priority_class}}, "prioritized")


def _patch(args: Namespace, spec: dict[str, object], done: str) -> None:
    client, body = connect(args), json.dumps({"spec": spec}).encode()
    for name, query in read_jobs(args):
        workload = client.call("PATCH", route("workloads", name), query, body)
        print(f"workload.kueue.x-k8s.io/{workload['metadata']['name']} {done}")
