"""Where one job has got to. All of intake asks this, and never joins a reservation and an attempt itself."""

from dataclasses import dataclass
from typing import Literal

from roadstead.admission.types import Admission
from roadstead.protocol.attempt_state import Phase, attempt_state
from roadstead.protocol.records import (
    Attempt,
    AttemptEnd,
    Eviction,
    PastAttempt,
    Report,
    Reservation,
    WorkloadRecord,
    is_active,
)

Stage = Literal[
    "Pending", "Dispatching", "Starting", "Running", "Evicting", "Deactivated", "Succeeded", "Failed"
]


@dataclass(slots=True)
class WorkloadState:
    """A workload with its phase, and those of its other records that still count in that phase."""

    workload: WorkloadRecord
    phase: Phase
    last_attempt: Attempt | None
    reservation: Reservation | None
    """None once the attempt that it was made for has ended."""
    active_attempt: Attempt | None
    """The attempt that has a cluster now, or that finished the job."""
    report: Report | None = None
    """The latest from the agent of the active attempt."""
    is_cut_off: bool = False
    """It runs on a cluster whose agent is silent."""

    @classmethod
    def of(
        cls,
        workload: WorkloadRecord,
        reservation: Reservation | None = None,
        last_attempt: Attempt | None = None,
    ) -> "WorkloadState":
        """From the records as they are stored, either of which may be out of date."""
        phase, reservation, active_attempt = attempt_state(reservation, last_attempt)
        return cls(workload, phase, last_attempt, reservation, active_attempt)

    @property
    def stage(self) -> Stage:
        """The state that users see, in the dashboard and in `roadstead get workloads`."""
        if (result := self.result) is not None:
            return "Succeeded" if result.outcome == "succeeded" else "Failed"
        if self.phase is Phase.WAITING:
            return "Pending" if self.is_active else "Deactivated"
        if self.eviction is not None:
            return "Evicting"
        if self.phase is Phase.RESERVED:
            return "Dispatching"
        if self.workload.external is not None:
            return "Starting" if self.workload.external.is_unready else "Running"
        report = self.report
        return "Running" if report and report.ready_at and not report.unready_since else "Starting"

    @property
    def is_active(self) -> bool:
        """As a Workload's `spec.active`. An eviction can deactivate a job, as its owner can."""
        return is_active(self.workload, self.last_attempt)

    @property
    def holds_quota(self) -> bool:
        return self.phase is Phase.RESERVED or self.phase is Phase.GRANTED

    @property
    def was_granted(self) -> bool:
        """It has a cluster now, or it has finished."""
        return self.active_attempt is not None

    @property
    def cluster(self) -> str:
        return self.active_attempt.cluster if self.active_attempt else ""

    @property
    def eviction(self) -> Eviction | None:
        """Set from when quota decides to evict it until its attempt has ended."""
        return self.reservation.eviction if self.reservation else None

    @property
    def result(self) -> AttemptEnd | None:
        """Set once it has finished for good."""
        return self.active_attempt.result if self.active_attempt else None

    @property
    def admission(self) -> Admission | None:
        """The reservation's comes first, since quota shrinks it as pods finish, and the attempt's stays."""
        holder = self.reservation or self.active_attempt
        return holder.admission if holder else None

    @property
    def admitted_attempt(self) -> int:
        """The number of the attempt that `admission` is for, or 0 if there is none."""
        if self.reservation is not None:
            return self.reservation.attempt
        return self.active_attempt.number if self.active_attempt else 0

    @property
    def next_attempt(self) -> int:
        """The number of the attempt that is, or will next be, looking for a cluster."""
        if self.reservation is not None:
            return self.reservation.attempt + (self.reservation.eviction is not None)
        return self.last_attempt.number + 1 if self.last_attempt else 1

    @property
    def nominated_clusters(self) -> tuple[str, ...]:
        """Those that an external dispatcher has named for the next attempt."""
        nominated = self.workload.nominated
        return nominated.clusters if nominated and nominated.attempt == self.next_attempt else ()

    @property
    def history(self) -> tuple[PastAttempt, ...]:
        """The latest attempts that have ended, oldest first."""
        return self.last_attempt.history if self.last_attempt else ()

    @property
    def open_attempt(self) -> Attempt | None:
        """The latest attempt, if `history` does not have it yet because its end has not been read."""
        return self.last_attempt if self.last_attempt and self.last_attempt.ending is None else None

    @property
    def waiting_since(self) -> float:
        """When it last joined its queue."""
        ending = self.last_attempt.ending if self.last_attempt else None
        return ending.at if ending else self.workload.created
