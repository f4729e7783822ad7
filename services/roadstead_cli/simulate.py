"""`simulate`."""

import json
from argparse import Namespace

from roadstead.admission.simulate import Outcome, read_scenarios, simulate
from roadstead_cli.files import read_manifests
from roadstead_cli.text import Columns, printable


def run(args: Namespace) -> None:
    scenarios = list(read_scenarios(read_manifests([args.file])))
    for place, scenario in scenarios:
        outcomes = simulate(scenario, place)
        if args.output == "json":
            print(
                json.dumps({"name": scenario.name, "steps": [{"running": each.running} for each in outcomes]})
            )
        else:
            print(f"Scenario {printable(scenario.name)}")
            _narrate(outcomes)


def _narrate(outcomes: list[Outcome]) -> None:
    rows: list[tuple[object, ...]] = [("STEP", "EVENT", "STARTED", "PREEMPTED", "RUNNING", "WAITING")]
    before: dict[str, dict[str, str]] = {}
    for number, outcome in enumerate(outcomes, 1):
        started = [
            f"{name} ({', '.join(dict.fromkeys(flavors.values()))})" if flavors else name
            for name, flavors in outcome.running.items()
            if name not in before or name in outcome.preempted
        ]
        counts = len(outcome.running), len(outcome.waiting)
        rows.append((number, outcome.event, ", ".join(started), ", ".join(outcome.preempted), *counts))
        before = outcome.running
    Columns("  ").print(rows)
    if outcomes and (waiting := outcomes[-1].waiting):
        print("Still waiting")
        Columns("  ").print([(name, wait.outlook, wait.message) for name, wait in waiting.items()])
