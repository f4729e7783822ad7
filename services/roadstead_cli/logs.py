"""`logs`."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain

from roadstead.client import ApiError, Client, Query, route
from roadstead.errors import RoadsteadError
from roadstead_cli.targets import connect, read_jobs

_POLL_SECONDS = 0.25
# How much is held back to learn whether a second pod follows. Past this, lines get their prefix anyway.
_LOOK_AHEAD = 2**22


def run(args: Namespace) -> None:
    client = connect(args)
    for name, where in read_jobs(args):
        pieces = _pieces(client, name, where, args)
        if args.prefix:
            _print_logs(pieces, args.prefix == "true")
        elif args.follow:
            pod_sets = client.call("GET", route("workloads", name), where)["spec"]["podSets"]
            _print_logs(pieces, sum(each["count"] for each in pod_sets) > 1 and not args.pod)
        else:
            ahead, several = _look_ahead(pieces)
            _print_logs(chain(ahead, pieces), several)


def _pieces(client: Client, name: str, where: Query, args: Namespace) -> Iterator[tuple[str, str]]:
    """With --follow it waits for a job that has not started yet."""
    query = {key: getattr(args, key) for key in ("attempt", "pod", "container", "follow")}
    query |= {**where, "tail": str(args.tail) if args.tail >= 0 else None}
    while True:
        try:
            for line in client.lines(route("workloads", name, "logs"), query):
                if "error" in line:
                    raise RoadsteadError(line["error"])
                if "note" in line:
                    print(f"note: {line['note']}", file=sys.stderr)
                else:
                    yield f"[pod/{line['pod']}/{line['container']}] ", line["text"]
            return
        except ApiError as error:
            if not (args.follow and error.status == 409):
                raise
        time.sleep(_POLL_SECONDS)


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
            print(text, end="", flush=True)
            mid_line = not text.endswith("\n")
    if mid_line and prefixed:
        print()
