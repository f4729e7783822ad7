"""The state of one run: its phase, the transitions that are allowed, and the work that it has in flight."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from roadstead.admission.reasons import Reason
from roadstead.admission.types import Admission
from roadstead.jobs.members import Members
from roadstead.protocol.records import RESULTS, Grant, JobSummary, Outcome, Report
from roadstead_agent.executor import Observation, RunNodes, UnreadyCause

RETRY_SECONDS = 1.0


class RunPhase(StrEnum):
    """Where a run is in its life. A run never goes back to an earlier phase."""

    GRANTED = "granted"
    """It has no object yet. It waits for room, for its nodes, or for the executor to create one."""
    CREATED = "created"
    """It has an object, which this process has not yet started or, after a restart, adopted."""
    STARTED = "started"
    STOPPING = "stopping"
    """It has been asked to stop, and may still have pods."""
    REPORTING = "reporting"
    """It has no pods left, and its final report is not stored yet."""
    KEPT = "kept"
    """It ended with a result. Its object and logs stay until the job is deleted."""
    KEPT_UNTIL_ABANDONED = "kept until abandoned"
    """It failed. If the manager abandons the attempt, that failure is not the job's result, and it can go."""
    DISCARDED = "discarded"
    """Nobody needs its object, which is removed."""


ACTIVE = frozenset({RunPhase.GRANTED, RunPhase.CREATED, RunPhase.STARTED, RunPhase.STOPPING})
"""The run may have pods, now or later."""
ENDED = frozenset({RunPhase.KEPT, RunPhase.KEPT_UNTIL_ABANDONED, RunPhase.DISCARDED})
"""The run will write no more reports. Only its clean-up may be left."""

# A run can end in any phase: an earlier leader may have stored the final report, or the job may be deleted.
TRANSITIONS: Mapping[RunPhase, frozenset[RunPhase]] = {
    RunPhase.GRANTED: ENDED | {RunPhase.CREATED, RunPhase.STOPPING, RunPhase.REPORTING},
    RunPhase.CREATED: ENDED | {RunPhase.STARTED, RunPhase.STOPPING, RunPhase.REPORTING},
    RunPhase.STARTED: ENDED | {RunPhase.STOPPING, RunPhase.REPORTING},
    RunPhase.STOPPING: ENDED | {RunPhase.REPORTING},
    RunPhase.REPORTING: ENDED,
    RunPhase.KEPT: frozenset({RunPhase.DISCARDED}),
    RunPhase.KEPT_UNTIL_ABANDONED: frozenset({RunPhase.DISCARDED}),
    RunPhase.DISCARDED: frozenset(),
}


def is_past_creation(report: Report) -> bool:
    return bool(report.object_uid or report.outcome)


class TransitionError(RuntimeError):
    """The code tried a transition that `TRANSITIONS` does not allow. No input should be able to cause it."""


class StopRequest(NamedTuple):
    """Why a run has to stop."""

    reason: str
    message: Reason
    outcome: Outcome = "stopped"
    """What is reported, unless the job has a result of its own by the time that it has stopped."""


@dataclass(slots=True)
class CallState:
    """A run's calls to the executor. One is in flight at a time, and one that fails is repeated."""

    in_flight: bool = False
    error: str = ""
    """Of the last call, if it failed."""
    failing_since: float = 0.0
    retry_at: float = 0.0

    def on_returned(self) -> None:
        self.in_flight, self.error, self.failing_since = False, "", 0.0

    def on_failed(self, error: str, now: float) -> None:
        self.in_flight, self.error, self.retry_at = False, error, now + RETRY_SECONDS
        self.failing_since = self.failing_since or now


@dataclass(slots=True)
class ReportWriter:
    """A run's latest report and its stored one. They are brought in line by one compare-and-set at a time."""

    latest: Report | None = None
    stored: Report | None = None
    seq: int = 0
    """The stored report's sequence, which the next write expects."""
    in_flight: bool = False

    @property
    def unstored(self) -> Report | None:
        return None if self.latest is self.stored else self.latest

    @property
    def is_past_creation(self) -> bool:
        """A stored report has the object's UID, or the run's end. One before that only says why it waits."""
        return self.stored is not None and is_past_creation(self.stored)

    def on_stored(self, report: Report | None, seq: int) -> None:
        """`report` is what the stream has now, whoever wrote it."""
        self.stored, self.seq, self.in_flight = report, seq, False
        self.latest = self.latest or report


@dataclass(slots=True)
class Run:
    """One attempt of a job on this cluster, from its grant until it has been cleaned up."""

    key: str
    _phase: RunPhase = RunPhase.GRANTED
    job: JobSummary | None = None
    grant: Grant | None = None
    """Dropped once the job has started, to free its manifest. A pod group's is kept for its later members."""
    members: Members | None = None
    needs_update: bool = False
    """Its pods may not match its members."""
    object_uid: str = ""
    inherited: Admission | None = None
    """What an adopted job holds in this cluster."""
    observation: Observation | None = None
    """The latest from the executor, until it has been put in a report."""
    unready_cause: UnreadyCause | None = None
    nodes: RunNodes | None = None
    stop: StopRequest | None = None
    call: CallState = field(default_factory=CallState)
    reports: ReportWriter = field(default_factory=ReportWriter)
    is_local: bool = False
    """The manager knows nothing of it, so its reports are not written to the bus."""
    is_abandoned: bool = False
    """The manager has given up on this attempt, and would still accept only a success."""
    faults: int = 0
    """How many times the agent's own code has raised an error for it."""
    traceparent: str = ""
    since: float = 0.0

    @property
    def phase(self) -> RunPhase:
        return self._phase

    def move_to(self, phase: RunPhase) -> None:
        if phase not in TRANSITIONS[self._phase]:
            raise TransitionError(f"run {self.key} cannot go from {self._phase} to {phase}")
        self._phase = phase

    # The methods below take events that can come late, when the run has moved on. They then leave the phase.

    def on_members(self, members: Members) -> None:
        """From a grant or a report, in any order. An end that either knows of stands."""
        older, newer = sorted((self.members or members, members), key=lambda each: each.revision)
        self.needs_update |= newer.revision > (self.members.revision if self.members else 0)
        self.members = newer.with_endings(older.endings)

    def on_created(self, object_uid: str) -> None:
        self.object_uid = object_uid
        if self._phase is RunPhase.GRANTED:
            self.move_to(RunPhase.CREATED)

    def on_started(self) -> None:
        self.grant = self.grant if self.members else None
        if self._phase is RunPhase.CREATED:
            self.move_to(RunPhase.STARTED)

    def request_stop(self, request: StopRequest) -> None:
        """The first request is the one that is reported."""
        self.stop = self.stop or request
        if RunPhase.STOPPING in TRANSITIONS[self._phase]:
            self.move_to(RunPhase.STOPPING)

    def on_final_report_stored(self, outcome: Outcome) -> None:
        if self._phase in ENDED:
            return
        if outcome not in RESULTS or (self.is_abandoned and (self.is_local or outcome == "failed")):
            self.move_to(RunPhase.DISCARDED)
        elif outcome == "failed" and not self.is_local:
            self.move_to(RunPhase.KEPT_UNTIL_ABANDONED)
        else:
            self.move_to(RunPhase.KEPT)

    def discard(self) -> None:
        if self._phase is not RunPhase.DISCARDED:
            self.move_to(RunPhase.DISCARDED)
