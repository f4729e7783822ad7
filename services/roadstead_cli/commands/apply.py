"""`apply`."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from roadstead.api.resources import BY_KIND
from roadstead.client import Applied, Progress
from roadstead.client.applying import prepare
from roadstead.client.splitting import MOST_JOBS_IN_A_REQUEST
from roadstead_cli.connection import connect
from roadstead_cli.files import read_manifests
from roadstead_cli.output.progress import Bar
from roadstead_cli.output.terminal import printable

# An apply of several requests outlasts a restart of intake, since giving up would leave a part stored.
_LONG_TIMEOUT_SECONDS = 60.0


def run(args: Namespace) -> None:
    dry_run = args.dry_run == "server"
    is_typed_in = "-" in args.filename and sys.stdin.isatty()
    with Bar("reading", "manifests", wanted=not is_typed_in) as bar:
        documents = read_manifests(args.filename, recursive=args.recursive, warns=False)  # The client does.
        is_long = (
            len(documents) > MOST_JOBS_IN_A_REQUEST or not prepare(documents, args.namespace).fits_one_request
        )
        client = connect(args, _LONG_TIMEOUT_SECONDS) if is_long else connect(args)

        def report(progress: Progress) -> None:
            with bar.hidden():
                _print_applied(progress.applied, dry_run)
            bar.show(progress.step, progress.done, progress.total)

        client.apply(
            documents,
            namespace=args.namespace,
            dry_run=dry_run,
            validate=args.validate,
            traceparent=os.environ.get("TRACEPARENT", ""),
            tracestate=os.environ.get("TRACESTATE", ""),
            progress=report,
        )


def _print_applied(items: Sequence[Applied], dry_run: bool) -> None:
    for item in items:
        kind = BY_KIND[item.kind].qualified if item.kind in BY_KIND else item.kind.lower()
        print(f"{kind}/{item.name}", item.action, *["(server dry run)"] * dry_run)
        for note in item.notes:
            print(f"note: {kind}/{item.name}: {printable(note)}", file=sys.stderr)
