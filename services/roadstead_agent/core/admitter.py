"""Who decides that the cluster has room for an offer.

The agent's own engine always has the last step, since an offer is claimed when the engine reserves quota for
it. Any other admitter wraps `EngineAdmitter`, and passes an offer on only while it agrees itself.
"""

from typing import Literal, Protocol

import msgspec

from roadstead.admission.engine import Engine
from roadstead.admission.reasons import Reason
from roadstead.api.parsing.documents import Manifest
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.protocol.machine import Effect
from roadstead.protocol.records import Adoption, JobSummary


class AdmitterStatus(msgspec.Struct, frozen=True):
    """What an admitter outside the agent last said of an offer."""

    state: Literal["undecided", "waiting", "admitted"]
    """While it is `undecided`, the agent cannot yet tell dispatch that the cluster is full."""
    why: Reason = ""
    """Why it is not admitted."""


ADMITTED = AdmitterStatus("admitted")


class Admitter(Protocol):
    """Queues offers for the cluster's quota. Offers and runs are both named by run key."""

    def request(self, job: JobSummary, config: WorkerConfig, now: float) -> bool:
        """Queue an offer, or bring its priority up to date. Returns whether it is in the engine now."""

    def withdraw(self, key: str) -> None:
        """The offer is no longer wanted, so it gives up its place and any quota."""

    def on_run_changed(self, key: str) -> None:
        """The offer has been granted or revoked, or its run has been cleaned up.

        From the grant on, its quota in the engine is the run's to release.
        """

    def status(self, key: str) -> AdmitterStatus | None:
        """None unless an admitter outside the agent is being asked about the offer."""

    def on_status(self, key: str, status: AdmitterStatus) -> None:
        """The answer to one of the effects."""

    def prepare(
        self, manifest: Manifest, job: JobSummary, config: WorkerConfig, adoption: Adoption | None = None
    ) -> Manifest:
        """The job's manifest, with whatever this admitter needs in it to recognize the job."""

    def take_effects(self) -> list[Effect]:
        """What the shell must do for it, since this was last called."""


class EngineAdmitter:
    """Admits by the agent's own engine, against the cluster's own queues. It needs nothing from the shell."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def request(self, job: JobSummary, config: WorkerConfig, now: float) -> bool:
        if (queued := self._engine.jobs.get(job.key)) is None:
            self._engine.submit(config.job_for(job), now)
        elif queued.priority != job.priority:
            self._engine.update(queued, priority=job.priority)
        return True

    def withdraw(self, key: str) -> None:
        if (queued := self._engine.jobs.get(key)) is not None:
            self._engine.release(queued)

    def on_run_changed(self, key: str) -> None:
        pass

    def status(self, key: str) -> AdmitterStatus | None:
        return None

    def on_status(self, key: str, status: AdmitterStatus) -> None:
        pass

    def prepare(
        self, manifest: Manifest, job: JobSummary, config: WorkerConfig, adoption: Adoption | None = None
    ) -> Manifest:
        return manifest

    def take_effects(self) -> list[Effect]:
        return []
