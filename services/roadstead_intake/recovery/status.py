"""How the store stands with its workers: who is refused, who has yet to give results, and what is unknown."""

from typing import Literal

import msgspec

from roadstead.protocol.joining import current_refusal
from roadstead.protocol.records import HUB, uid_of
from roadstead.protocol.recovery import is_worth_listing
from roadstead.protocol.store_records import RefusalReason
from roadstead.protocol.streams import HUB_BINDING, binding_subject, cluster_of
from roadstead_intake.store.view import FleetView
from roadstead_intake.timestamps import timestamp

_MOST_UNKNOWN_JOBS = 10_000


class Refused(msgspec.Struct, rename="camel"):
    """A cluster's agent, or the hub, that is kept from acting on this store."""

    name: str
    reason: RefusalReason | Literal["UnknownCredential"]
    running: int | None = None
    """How many of the manager's jobs it runs. None if it has not said."""
    finished: int = 0
    jobs: tuple[str, ...] = ()
    """The first of those that it runs."""

    @property
    def is_of_another_store(self) -> bool:
        return self.reason in ("OtherStore", "UnknownCredential")


class UnknownJob(msgspec.Struct, rename="camel"):
    """A job that a worker has reported, and that the store has no record of."""

    job: str
    cluster: str
    state: str


class StoreStatus(msgspec.Struct, rename="camel"):
    """The store's identity, and what stands between it and a healthy fleet."""

    id: str
    created_at: str
    phase: Literal["ready", "restoring", "recovering"]
    workers: dict[str, Literal["given", "awaited", "gone"]]
    """While it recovers, whether each has given its results."""
    refused: list[Refused]
    unknown_jobs: list[UnknownJob]
    unconfirmed: list[str]
    """The restored credentials that stay off until the store is confirmed."""

    @property
    def awaited(self) -> list[str]:
        return [name for name, state in self.workers.items() if state == "awaited"]


def store_status(view: FleetView, now: float) -> StoreStatus:
    store, refused = view.store, refused_by(view, now)
    return StoreStatus(
        store.id,
        timestamp(store.created),
        store.phase,
        _workers(view, refused) if store.phase == "recovering" else {},
        refused,
        _unknown_jobs(view)[:_MOST_UNKNOWN_JOBS],
        [
            f"{kind}/{name}"
            for (kind, name), (credential, seq) in sorted(view.credentials.items())
            if credential.serial and seq <= (store.unconfirmed_seq or 0)
        ],
    )


def subject_of(name: str) -> str:
    return HUB_BINDING if name == HUB else binding_subject(name)


def refused_by(view: FleetView, now: float) -> list[Refused]:
    refused = []
    for subject, (binding, _) in sorted(view.bindings.items()):
        name, refusal = HUB if subject == HUB_BINDING else cluster_of(subject), current_refusal(binding, now)
        if refusal and not (refusal.reason == "OtherStore" and binding.may_forget == refusal.store):
            counts = (jobs.running, jobs.finished, jobs.names) if (jobs := refusal.jobs) else (None, 0, ())
            refused.append(Refused(name, refusal.reason, *counts))
        elif (
            binding.unknown_serial and ("cluster", name) not in view.credentials and not _is_gone(view, name)
        ):
            refused.append(Refused(name, "UnknownCredential"))
    return refused


def _is_gone(view: FleetView, name: str) -> bool:
    cordon = view.catalog.get("Cordon", name)
    return cordon is not None and cordon.body.spec.gone


def _workers(view: FleetView, refused: list[Refused]) -> dict[str, Literal["given", "awaited", "gone"]]:
    """A cluster that had only a credential when the backup was taken may have run jobs since."""
    names = {
        name for (kind, name), (each, _) in view.credentials.items() if kind == "cluster" and each.serial
    }
    names |= {*view.clusters.workers, *(each.cluster for each in view.open_attempts())}
    names |= {each.name for each in refused} | ({HUB} if view.follows_hub else set())
    returned = {each.name for each in refused if each.reason == "StoreBehind"}
    return {
        name: "given"
        if view.binding(subject_of(name))[0].given == view.store.generation
        else "gone"
        if _is_gone(view, name) and name not in returned
        else "awaited"
        for name in sorted(names)
    }


def _unknown_jobs(view: FleetView) -> list[UnknownJob]:
    return [
        UnknownJob(report.recovered.workload, cluster, report.outcome or "running")
        for (cluster, key), report in sorted(view.recovered.items())
        if report.recovered is not None
        and uid_of(key) not in view.workloads.live
        and is_worth_listing(report, view.store)
        and not (view.store.removes_unknown and report.outcome)
    ]
