"""Prints an assessment, with alike findings as one."""

import json
import re
import textwrap
from collections import Counter, defaultdict
from typing import NamedTuple

from roadstead.api.parsing.quantity import format_amount
from roadstead_cli.migrate.assessment import Assessment
from roadstead_cli.migrate.findings import Effect, Subject
from roadstead_cli.output.text import Columns, printable

_HEADINGS = {
    Effect.LEAVES_QUOTA: "Would run outside quota, or restart",
    Effect.NOT_QUEUED: "Would be refused, so that jobs are not queued",
    Effect.NOT_CHECKED: "Could not be checked",
    Effect.REFUSED: "Would be refused, with nothing leaving quota",
    Effect.NEEDED: "Needed for the cut-over",
    Effect.DIFFERENT: "Would be treated differently",
    Effect.IGNORED: "Would be ignored",
}
_MOST_SHOWN = 5
_WIDTH = 110
# What varies between the messages of one rule.
_VALUE = re.compile(r"'[^']*'|[0-9]+|(?<=namespace )\S+|(?<=ClusterQueue )\S+|(?<=waits for ).*")


class _Group(NamedTuple):
    effect: Effect
    field: str
    problem: str
    remedy: str
    subjects: list[Subject]


def _groups(assessment: Assessment) -> list[_Group]:
    subjects = defaultdict(list)
    for each in assessment.findings:
        subjects[each.effect, each.field, each.problem, each.remedy].append(each.subject)
    groups = (_Group(*key, found) for key, found in subjects.items())
    return sorted(groups, key=lambda each: list(Effect).index(each.effect))


def print_json(assessment: Assessment) -> None:
    findings = [
        {
            "effect": each.effect,
            "fails": each.effect.fails,
            "field": each.field,
            "problem": each.problem,
            "remedy": each.remedy,
            "objects": [{key: text for key, text in one._asdict().items() if text} for one in each.subjects],
        }
        for each in _groups(assessment)
    ]
    usage = [
        {
            "clusterQueue": each.cluster_queue,
            "flavor": each.flavor,
            "resource": each.resource,
            "admitted": format_amount(each.resource, each.admitted),
            "adopted": format_amount(each.resource, each.adopted),
        }
        for each in assessment.usage
    ]
    whole = {"ok": not assessment.fails, "objects": assessment.objects, "findings": findings, "usage": usage}
    print(json.dumps(whole | {"skipped": assessment.skipped}, indent=2))


def print_text(assessment: Assessment) -> None:
    groups = _groups(assessment)
    for effect, heading in _HEADINGS.items():
        if chosen := [each for each in groups if each.effect is effect]:
            print(f"{heading}:\n")
            _print_groups(chosen)
    if assessment.usage:
        print("Quota that admitted Workloads hold:\n")
        rows = [
            (
                *each[:3],
                format_amount(each.resource, each.admitted),
                format_amount(each.resource, each.adopted),
            )
            for each in assessment.usage
        ]
        Columns("  ").print([("CLUSTER QUEUE", "FLAVOR", "RESOURCE", "ADMITTED", "ADOPTED"), *rows])
        print()
    skipped = f", and skipped {_count(len(assessment.skipped), 'document')} of other sorts"
    print(f"Read {_count(assessment.objects, 'object')}{skipped if assessment.skipped else ''}.", end=" ")
    failing = Counter(each.effect is Effect.NOT_CHECKED for each in groups if each.effect.fails)
    if failing[False]:
        print(f"Not ready: {_count(failing[False], 'finding')} would leave jobs outside quota or unqueued.")
    else:
        print("Not ready: the check is incomplete." if failing else "Nothing would leave quota.")


def _print_groups(groups: list[_Group]) -> None:
    """A rule whose message quotes each job's own value would otherwise give a paragraph for each job."""
    by_rule = defaultdict(list)
    for each in groups:
        by_rule[_VALUE.sub("", each.field), _VALUE.sub("", each.problem), each.remedy].append(each)
    for alike in by_rule.values():
        shown = set[Subject]()
        for number, each in enumerate(alike):
            if number >= _MOST_SHOWN and not shown.issuperset(each.subjects):
                left = {subject for group in alike[number:] for subject in group.subjects}
                print(f"  The same goes for {_count(len(left), 'more object')}, which -o json lists.\n")
                break
            shown.update(each.subjects)
            _print_group(each)


def _print_group(group: _Group) -> None:
    for subject in group.subjects[:_MOST_SHOWN]:
        print(f"  {printable(subject)}")
    if (more := len(group.subjects) - _MOST_SHOWN) > 0:
        print(f"  and {more:,} more, which -o json lists")
    for text in (
        f"{group.field}: {group.problem}" if group.field else group.problem,
        f"To do: {group.remedy}",
    ):
        lines = textwrap.wrap(printable(text), _WIDTH - 6, break_long_words=False, break_on_hyphens=False)
        print("    " + "\n      ".join(lines))
    print()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
