"""Which tests stay together on one worker process, and in which order the workers are given them."""

from collections import defaultdict
from pathlib import Path

_TESTS = Path(__file__).parents[1]
# The fixtures of control planes that a whole folder shares.
_SHARED = {"planes", "sites", "three_planes"}


def groups_of(items):
    """Each file is a group. Those that share their folder's control planes are one, so these start once."""
    sharing = {item.path for item in items if _SHARED & set(item.fixturenames) and _has_shared_planes(item)}
    groups = defaultdict(list)
    for item in items:
        place = item.path.parent if item.path in sharing else item.path.with_suffix("")
        groups["-".join(place.relative_to(_TESTS).parts)].append(item)
    return groups


def _has_shared_planes(item):
    return item.path.parent.name in ("hardware", "hub", "kubernetes")


def in_order(groups):
    """The longest come first and the unit tests last, so that the workers finish together.

    Tests on servers spend much of their time waiting and simulations none, so the two are mixed evenly.
    """
    on_servers, simulations, units = [], [], []
    for name, members in groups.items():
        kind = name.partition("-")[0]
        {"simulation": simulations, "unit": units}.get(kind, on_servers).append(members)
    on_servers.sort(key=_expected_rank)
    simulations.sort(key=lambda members: members[0].path.parent.name not in ("faults", "fuzz"))
    turns = [
        ((position + start) / len(part), members)
        for part, start in ((on_servers, 0), (simulations, 1))
        for position, members in enumerate(part)
    ]
    return [members for _, members in sorted(turns, key=lambda turn: turn[0])] + units


def _expected_rank(members):
    folders = members[0].path.relative_to(_TESTS).parts[:-1]
    is_short = folders[0] == "integration" and folders[1:] != ("faults",)
    return is_short, -len({item.path for item in members})
