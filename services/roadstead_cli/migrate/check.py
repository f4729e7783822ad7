"""`migrate check`."""

from argparse import Namespace

from roadstead.errors import RoadsteadError


def run(args: Namespace) -> int:
    raise RoadsteadError("nothing was checked")
