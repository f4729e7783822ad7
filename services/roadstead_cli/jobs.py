"""Commands about jobs that are under way: `logs`, `wait`, `activate`, `deactivate` and `prioritize`."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from roadstead.api.quantity import parse_duration
from roadstead.client import ApiError, Client, route
from roadstead.errors import RoadsteadError
from roadstead_cli.targets import Target, connect, read_jobs, read_targets

_MOST_NAMED = 10
# How much is held back to learn whether a second pod follows. Past this, lines get their prefix anyway.
_LOOK_AHEAD = 2**22


def logs(args: Namespace) -> None:
    client = connect(args)
    for namespace, name in read_jobs(args):
        pieces = _pieces(client.lines(route("workloads", name, "logs"), {"namespace": namespace}))
        ahead, several = ([], args.prefix == "true") if args.prefix else _look_ahead(pieces)
        if not args.prefix and not ahead:
            print(f"job {name} has no pods yet", file=sys.stderr)
        _print_logs(chain(ahead, pieces), several)


def _pieces(lines: Iterable[dict[str, str]]) -> Iterator[tuple[str, str]]:
    for line in lines:
        if "error" in line:
            raise RoadsteadError(line["error"])
        yield f"[pod/{line['pod']}/{line['container']}] ", line["text"]


def _look_ahead(pieces: Iterator[tuple[str, str]]) -> tuple[list[tuple[str, str]], bool]:
    ahead, size = [], 0
    for source, text in pieces:
        ahead.append((source, text))
        size += len(text)
        if source != ahead[0][0] or size > _LOOK_AHEAD:
            return ahead, True
    return ahead, False


def _print_logs(pieces: Iterable[tuple[str, str]], prefixed: bool) -> None:
    current, mid_line = "", False
    for source, text in pieces:
        if mid_line and source != current:
            print()
            mid_line = False
        current = source
        if text:
            if prefixed:
                text = source * (not mid_line) + text[:-1].replace("\n", f"\n{source}") + text[-1]
            sys.stdout.write(text)
            mid_line = not text.endswith("\n")
    if mid_line and prefixed:
        print()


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
    for namespace, name in read_jobs(args):
        workload = client.call("PATCH", route("workloads", name), {"namespace": namespace}, body)
        print(f"workload.kueue.x-k8s.io/{workload['metadata']['name']} {done}")
