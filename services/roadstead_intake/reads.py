"""Lists objects, with the status that only the other services can give."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

from roadstead.api.documents import Manifest
from roadstead.api.meta import Metadata
from roadstead.api.objects import ConfigObject
from roadstead.api.resources import BY_KIND, CLUSTERS, WORKLOADS
from roadstead.bus.connection import UnavailableError
from roadstead.protocol import streams
from roadstead.protocol.messages import (
    DISPATCH_CLUSTERS,
    DISPATCH_PLACEMENTS,
    DISPATCH_ROUNDS,
    QUOTA_JOBS,
    QUOTA_STATUS,
    ClusterView,
    Question,
    Topic,
)
from roadstead.protocol.records import Workload
from roadstead_intake.access import Namespaces, redacted
from roadstead_intake.fleet_objects import placement_status, render_clusters, render_decisions
from roadstead_intake.render import render_job, render_workload, timestamp
from roadstead_intake.store import Store
from roadstead_intake.tenant_checks import problem_of
from roadstead_intake.view import Selection, Standing

_PAGE = 200

A = TypeVar("A")


class Reads:
    """One request's reading. A service that fails to answer is not waited for a second time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._view = store.view
        self.silent: dict[str, str] = {}

    async def ask(
        self, topic: Topic[Question, dict[str, A]], about: Sequence[str], detailed: bool = False
    ) -> dict[str, A]:
        answers: dict[str, A] = {}
        for start in range(0, len(about), _PAGE):
            if topic.subject not in self.silent:
                question = Question(tuple(about[start : start + _PAGE]), detailed, self._store.positions)
                try:
                    answers |= await self._store.bus.ask(topic, question)
                except UnavailableError as error:
                    self.silent[topic.subject] = str(error)
        return answers

    async def pages(self, selection: Selection, workloads: list[Workload]) -> AsyncIterator[list[Manifest]]:
        for start in range(0, len(workloads), _PAGE):
            page = workloads[start : start + _PAGE]
            if selection.resource is WORKLOADS:
                yield await self.workloads(
                    [self._view.standing(workload) for workload in page], selection.visible
                )
            else:
                yield await self._jobs(page)
            await asyncio.sleep(0)

    async def workloads(self, standings: list[Standing], visible: Namespaces) -> list[Manifest]:
        unplaced = [each for each in standings if each.placed is None]
        waits = await self.ask(QUOTA_JOBS, [each.workload.uid for each in unplaced if each.held is None])
        offers = await self.ask(DISPATCH_ROUNDS, [each.workload.uid for each in unplaced if each.held])
        rendered = [
            render_workload(
                each, self._view.catalog, waits.get(each.workload.uid), offers.get(each.workload.uid)
            )
            for each in standings
        ]
        for item in rendered if visible is not None else ():
            for condition in item["status"]["conditions"]:
                if condition["type"] not in ("Finished", "PodsReady"):  # Those are the job's own words.
                    condition["message"] = redacted(condition["message"], visible)
        return rendered

    async def _jobs(self, workloads: list[Workload]) -> list[Manifest]:
        subjects = (streams.workload_subject(workload.key) for workload in workloads)
        fetched = await asyncio.gather(
            *(self._store.bus.fetch(streams.WORKLOADS, subject) for subject in subjects)
        )
        kinds = self._view.environment.kinds
        records = (record for _, record in fetched if isinstance(record, Workload) and not record.deleted)
        return [
            render_job(self._view.standing(record), record.manifest, kinds.get(record.kind))
            for record in records
        ]

    async def objects(self, selection: Selection, *, missing_ok: bool = False) -> list[Manifest]:
        """Any resource but workloads and jobs."""
        kind = selection.resource.kind
        if selection.resource is CLUSTERS:
            candidates = render_clusters(self._view)
        else:
            candidates = [(item.metadata, self._stored(item)) for item in self._view.catalog.every(kind)]
            candidates += self._implied_cohorts() if kind == "Cohort" else []
            candidates += await self._decisions() if kind == "PlacementDecision" else []
        chosen = selection.pick(candidates, missing_ok=missing_ok)
        await self.add_status(kind, chosen)
        return chosen

    def _stored(self, item: ConfigObject) -> Manifest:
        record = self._view.record_of(item)
        added: Manifest = {"creationTimestamp": timestamp(record.created)}
        if record.manifest["kind"] == item.kind:
            added |= {"uid": record.uid, "generation": record.generation}
        return item.manifest | {"metadata": item.manifest["metadata"] | added}

    def _implied_cohorts(self) -> list[tuple[Metadata, Manifest]]:
        catalog = self._view.catalog
        named = {queue.body.spec.cohort_name for queue in catalog.every("ClusterQueue")}
        named |= {cohort.body.spec.parent_name for cohort in catalog.every("Cohort")}
        head = {"apiVersion": BY_KIND["Cohort"].api_version, "kind": "Cohort"}
        implied = (name for name in sorted(named) if name and not catalog.get("Cohort", name))
        return [(Metadata(name), head | {"metadata": {"name": name}}) for name in implied]

    async def _decisions(self) -> list[tuple[Metadata, Manifest]]:
        catalog = self._view.catalog
        decisions = await self.ask(
            DISPATCH_PLACEMENTS, sorted(catalog.placement_keys() - catalog.hub_decisions().keys())
        )
        if why := self.silent.get(DISPATCH_PLACEMENTS.subject):
            raise UnavailableError(f"dispatch makes the decisions, and {why}")
        return [part for decision in decisions.values() for part in render_decisions(decision)]

    def _cluster_status(self, view: ClusterView | None) -> Manifest:
        if DISPATCH_CLUSTERS.subject in self.silent:
            return _active("Unknown", "DispatchUnavailable", "The dispatch service did not answer")
        if view is None or not view.connected:
            return _active("False", "NotConnected", "No agent is connected under this name")
        return _active("True", "Active", "Connected")

    def _tenant_status(self, name: str) -> Manifest:
        if (branch := self._view.catalog.tenancy.branches.get(name)) is None:
            return _active("Unknown", "NotStored", "The tenant has not been taken from the hub")
        status = {"converted": branch.converted, "clusterQueue": name if branch.has_queue else ""}
        if problem := problem_of(branch, self._view.catalog):
            return status | _active("False", *problem)
        if branch.converted:
            return status | _active("True", "Converted", "It lends, borrows and preempts")
        return status | _active("True", "Capped", "It runs under a plain cap")

    async def add_status(self, kind: str, items: list[Manifest]) -> None:
        keys = [
            "/".join(filter(None, (kind, each["metadata"].get("namespace"), each["metadata"]["name"])))
            for each in items
        ]
        if kind in ("ClusterQueue", "LocalQueue", "Cohort"):
            statuses = await self.ask(QUOTA_STATUS, keys)
            for key, item in zip(keys, items, strict=True):
                unknown = _active("Unknown", "QuotaUnavailable", "The quota service did not answer")
                item["status"] = statuses.get(key, unknown)
        elif kind in ("MultiKueueCluster", CLUSTERS.kind):
            views = await self.ask(DISPATCH_CLUSTERS, ["all"])
            for item in items:
                item["status"] = item.get("status", {}) | self._cluster_status(
                    views.get(item["metadata"]["name"])
                )
        elif kind == "Placement":
            decisions = await self.ask(DISPATCH_PLACEMENTS, [key.partition("/")[2] for key in keys])
            for key, item in zip(keys, items, strict=True):
                if decision := decisions.get(key.partition("/")[2]):
                    item["status"] = placement_status(decision)
        elif kind == "Tenant":
            for item in items:
                item["status"] = self._tenant_status(item["metadata"]["name"])
        elif kind == "AdmissionCheck":
            for item in items:
                problem = self._view.catalog.check_problem(item["metadata"]["name"])
                item["status"] = (
                    _active("False", *problem)
                    if problem
                    else _active("True", "Active", "The check is active")
                )


def _active(status: str, reason: str, message: str) -> Manifest:
    return {"conditions": [{"type": "Active", "status": status, "reason": reason, "message": message}]}
