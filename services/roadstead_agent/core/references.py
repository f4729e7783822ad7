"""Whether the cluster has the ConfigMaps, Secrets, volume claims and service accounts that an offer names."""

from dataclasses import dataclass, field

from roadstead.jobs.references import ObjectReference
from roadstead.protocol.machine import DirtyKeys, Effect
from roadstead.protocol.records import JobSummary
from roadstead_agent.core.effects import CheckReferences

RECHECK_SECONDS = 2.0
# Longer, or two slow checks for one offer might never both be recent.
_WANTED_SECONDS = 5 * RECHECK_SECONDS


@dataclass(slots=True)
class _CheckedReferences:
    problem: str | None = None
    at: float = 0.0
    in_flight: bool = False
    waiting: set[str] = field(default_factory=set)


_PRESENT = _CheckedReferences("")


class ReferenceChecks:
    """A short-lived cache of such checks. Offers that refer to the same objects share one check."""

    def __init__(self, dirty: DirtyKeys) -> None:
        self._dirty = dirty
        self._results: dict[CheckReferences, _CheckedReferences] = {}
        self._effects: list[Effect] = []

    def known_problem(self, job: JobSummary) -> str:
        result = self._results.get(CheckReferences(job.namespace, job.references))
        return (result.problem or "") if result else ""

    def lacks_wanted(self, job: JobSummary) -> bool:
        """Whether another cluster might suit it better, since this one has no such pull secret."""
        if not job.wanted_references:
            return False
        result = self._results.get(CheckReferences(job.namespace, job.wanted_references))
        return bool(result and result.problem)

    def is_checking(self, job: JobSummary) -> bool:
        """While it is, `known_problem` may be long out of date."""
        checks = (CheckReferences(job.namespace, each) for each in (job.references, job.wanted_references))
        return any(self._results[each].in_flight for each in checks if each in self._results)

    def are_present(self, job: JobSummary, now: float) -> bool:
        """True only by a recent check. Otherwise the offer is marked dirty when that may have changed.

        Those that it only wants may be missing, but it must be known whether they are.
        """
        wanted = (
            self._recent(job, job.wanted_references, now, _WANTED_SECONDS)
            if job.wanted_references
            else _PRESENT
        )
        needed = self._recent(job, job.references, now, RECHECK_SECONDS) if job.references else _PRESENT
        if needed is not None and needed.problem:
            self._dirty.add_at(needed.at + RECHECK_SECONDS, job.key)
        return wanted is not None and needed is not None and not needed.problem

    def _recent(
        self, job: JobSummary, references: tuple[ObjectReference, ...], now: float, max_age: float
    ) -> _CheckedReferences | None:
        """None while they are being checked."""
        check = CheckReferences(job.namespace, references)
        result = self._results.setdefault(check, _CheckedReferences())
        if result.problem is not None and now < result.at + max_age:
            return result
        result.waiting.add(job.key)
        if not result.in_flight:
            result.in_flight = True
            self._effects.append(check)
        return None

    def on_checked(self, check: CheckReferences, problem: str, now: float) -> None:
        self._dirty.add_all(self._results[check].waiting)
        self._results[check] = _CheckedReferences(problem, now)

    def take_effects(self, now: float) -> list[Effect]:
        stale = now - 10 * RECHECK_SECONDS
        if self._effects:
            self._results = {
                key: each for key, each in self._results.items() if each.in_flight or each.at > stale
            }
        effects, self._effects = self._effects, []
        return effects
