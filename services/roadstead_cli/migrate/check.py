"""`migrate check`. It reads, leaves the decisions to `assessment.py`, and prints."""

import asyncio
from argparse import Namespace

from roadstead.errors import RoadsteadError
from roadstead.kube.api import KubeApi
from roadstead_cli.migrate import report
from roadstead_cli.migrate.assessment import assess
from roadstead_cli.migrate.from_cluster import read_cluster
from roadstead_cli.migrate.from_files import read_files
from roadstead_cli.migrate.inventory import Entry, Inventory
from roadstead_cli.migrate.kueue_install import find_configurations
from roadstead_cli.webhook_scope import webhook_scope


def run(args: Namespace) -> int:
    scope = webhook_scope(args)
    configurations = _read_configuration(args.configuration) if args.configuration else []
    inventory = read_files(args.filename) if args.filename else asyncio.run(_read_cluster(args))
    assessment = assess(inventory, scope, configurations)
    (report.print_json if args.output == "json" else report.print_text)(assessment)
    return int(assessment.fails)


def _read_configuration(name: str) -> list[Entry]:
    inventory = read_files([name])
    if not (found := find_configurations(inventory)):
        why = "".join(f": {each.problem}" for each in inventory.findings[:1])
        raise RoadsteadError(f"{name} holds no Configuration of Kueue's{why}")
    return found


async def _read_cluster(args: Namespace) -> Inventory:
    async with KubeApi(args.kubeconfig, args.kube_context) as api:
        return await read_cluster(api)
