"""Works out from the hub's ResourceSlices how much of a counter, such as a GPU's memory, a claim may take."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from roadstead.api.claim_templates import CounterCharge, requests_digest
from roadstead.api.kueue.configuration import CounterSource
from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import parse_amount, parse_thousandths
from roadstead.errors import InvalidError
from roadstead.jobs.paths import dig
from roadstead_intake.hub.device_selectors import may_select

# Past this many for one template, the remaining devices count as selected.
_MOST_EVALUATIONS = 2000


class _Device(NamedTuple):
    attributes: Manifest
    capacity: Manifest
    counters: Manifest


class DevicePool:
    """The hub's devices and DeviceClasses at one moment."""

    def __init__(self, slices: Iterable[Manifest], classes: Mapping[str, Manifest]) -> None:
        self._classes = classes
        self._by_driver: dict[str, list[_Device]] = defaultdict(list)
        for spec in _of_whole_pools([each["spec"] for each in slices]):
            for device in spec.get("devices") or ():
                used = (each["counters"] for each in reversed(device.get("consumesCounters") or ()))
                counters = {name: each["value"] for one_set in used for name, each in one_set.items()}
                attributes, capacity = (device.get(part) or {} for part in ("attributes", "capacity"))
                self._by_driver[spec["driver"]].append(_Device(attributes, capacity, counters))

    def charge(
        self, claim: Manifest, sources: Mapping[str, Sequence[tuple[str, CounterSource]]]
    ) -> CounterCharge | None:
        """None if the claim names no class that is charged by a counter. `sources` are by class."""
        total, budget = Counter[str](), iter(range(_MOST_EVALUATIONS))
        try:
            for request in dig(claim, ("devices", "requests")) or ():
                most = Counter[str]()  # The scheduler may give any of its choices.
                for choice in request.get("firstAvailable") or [request["exactly"]]:
                    for resource, source in sources.get(choice["deviceClassName"], ()):
                        most[resource] = max(most[resource], self._cost(choice, resource, source, budget))
                total.update(most)
        except InvalidError as error:
            return CounterCharge(problem=str(error))
        return CounterCharge(dict(total), requests_digest(claim)) if total else None

    def _cost(self, choice: Manifest, resource: str, source: CounterSource, budget: Iterator[int]) -> int:
        """As in Kueue, each device is charged as the largest that the selectors allow."""
        name, count = choice["deviceClassName"], choice.get("count") or 1
        if name not in self._classes:
            raise InvalidError("", f"DeviceClass {name} does not exist")
        selectors = (*(self._classes[name]["spec"].get("selectors") or ()), *(choice.get("selectors") or ()))
        expressions = [source.expression, *(each["cel"]["expression"] for each in selectors)]
        amounts, found = [], 0
        for device, alike in _distinct(self._by_driver[source.driver], expressions, source, resource):
            shown = _as_selectors_see(device, source.driver)
            if all(next(budget, None) is None or may_select(each, shown) for each in expressions):
                found += alike
                amounts += [device.counters[source.name]] if source.name in device.counters else []
                if found >= count:
                    break
        if found < count:
            raise InvalidError(
                "", f"it asks for {count} of DeviceClass {name}, and the hub has {found} that match"
            )
        if not amounts:
            raise InvalidError("", f"the devices of DeviceClass {name} have no counter {source.name}")
        return int(count * parse_amount(resource, amounts[0]))


def _of_whole_pools(specs: list[Manifest]) -> Iterator[Manifest]:
    """A driver that is replacing a pool's slices has some of two generations."""
    pools: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
    for spec in specs:
        pools[spec["driver"], spec["pool"]["name"]].append(spec)
    for pool in pools.values():
        generation = max(each["pool"].get("generation", 0) for each in pool)
        latest = [each for each in pool if each["pool"].get("generation", 0) == generation]
        yield from latest if len(latest) == latest[0]["pool"]["resourceSliceCount"] else ()


def _distinct(
    devices: list[_Device], expressions: list[str], source: CounterSource, resource: str
) -> list[tuple[_Device, int]]:
    """One of each sort that the selectors can tell apart, and how many there are. The largest come first."""
    text, sorts = " ".join(expressions), dict[str, list[_Device]]()
    for device in devices:
        parts = (*device.attributes.items(), *device.capacity.items())
        named = [each for each in parts if each[0].rpartition("/")[2] in text]
        sorts.setdefault(repr((named, device.counters.get(source.name))), []).append(device)
    found = [(alike[0], len(alike)) for alike in sorts.values()]
    return sorted(found, key=lambda each: -parse_amount(resource, each[0].counters.get(source.name, 0)))


def _as_selectors_see(device: _Device, driver: str) -> Manifest:
    attributes = {name: next(iter(each.values()), None) for name, each in device.attributes.items()}
    capacity = {name: parse_thousandths(each["value"], "") for name, each in device.capacity.items()}
    return {
        "driver": driver,
        "attributes": _by_domain(attributes, driver),
        "capacity": _by_domain(capacity, driver),
    }


def _by_domain(values: Manifest, driver: str) -> Manifest:
    domains: Manifest = {}
    for name, value in values.items():
        domain, _, own = name.rpartition("/")
        domains.setdefault(domain or driver, {})[own] = value
    return domains
