"""What `doctor` shows: the bus, the services, the hub, and what each agent finds on its cluster."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from roadstead.api.kueue.frameworks import read_external
from roadstead.bus.errors import UnavailableError
from roadstead.protocol.messages import (
    AGENT_DOCTOR,
    DISPATCH_CLUSTERS,
    QUOTA_JOBS,
    CheckResult,
    Query,
)
from roadstead.remedies import HELM, look_at, remedy
from roadstead_intake.recovery.health import StoreHealth
from roadstead_intake.status.hardware import check_guarantees, check_nodes
from roadstead_intake.status.notification_targets import check_targets
from roadstead_intake.status.reader import ObjectReader
from roadstead_intake.status.storage import check_room, check_writing
from roadstead_intake.status.workload import quantities
from roadstead_intake.store.store import Store
from roadstead_intake.store.view import FleetView

HubCheck = Callable[[], Awaitable[list[CheckResult]]]

_AGENT_SECONDS = 20.0


async def check_fleet(
    store: Store, health: StoreHealth, check_hub: HubCheck | None
) -> dict[str, list[CheckResult]]:
    """By the part of the fleet that they are about."""
    try:
        await store.sync()
        if stalled := await check_writing(store):  # No service can lead then, which is no fault of theirs.
            return {"manager": [stalled]}
        results = {
            "manager": await check_room(store) + await check_targets(store) + check_guarantees(store.view)
        }
        results["manager"] += check_dispatched_frameworks(store.view)
        for part, found in (await health.diagnose()).items():
            results[part] = results.get(part, []) + found
    except UnavailableError as error:
        fix = remedy(
            "Start nats-server with JetStream, and check intake's --nats-url",
            f"{look_at('nats')}. For an outside NATS, check the Helm value nats.url",
        )
        return {"manager": [CheckResult("bus", "problem", *(store.disks.trouble() or (str(error), fix)))]}
    reader = ObjectReader(store)
    await asyncio.gather(reader.ask(QUOTA_JOBS, [""]), reader.ask(DISPATCH_CLUSTERS, ["all"]))
    for service, rpc in (("quota", QUOTA_JOBS.subject), ("dispatch", DISPATCH_CLUSTERS.subject)):
        fix = remedy(f"Start `roadstead {service}`, or read its log", look_at(service))
        results["manager"].append(
            CheckResult(service, "problem", reader.silent[rpc], fix)
            if rpc in reader.silent
            else CheckResult(service, "ok", "it answers")
        )
    if not (names := store.view.clusters.names(store.view.catalog)) and len(results) == 1:
        fix = remedy(
            "Start `roadstead agent --cluster NAME` for each worker",
            "Run `roadstead cluster add NAME` for each worker, or set the Helm value localAgent.enabled",
        )
        results["manager"].append(CheckResult("agents", "problem", "no agent has ever connected", fix))
    if check_hub is not None:
        results["hub"] = results.get("hub", []) + await check_hub()
    answers = await asyncio.gather(*(_check_agent(store, name) for name in names))
    for name, answer in zip(names, answers, strict=True):
        results[f"cluster/{name}"] = (
            results.get(f"cluster/{name}", []) + answer + check_nodes(store.view, name)
        )
    return results


def check_dispatched_frameworks(view: FleetView) -> list[CheckResult]:
    """Kueue can copy an object of any kind to a worker. Roadstead must know where the kind has its pods."""
    described = {(kind.resource.api_version, name) for name, kind in view.registry.kinds.items()}
    return [
        CheckResult(
            "kinds",
            "problem",
            f"no worker gets {each.name} of multiKueue.externalFrameworks, since no JobKind describes it",
            "Apply a JobKind for it, as docs/reference/kinds.md shows",
        )
        for each in view.catalog.settings.multi_kueue.external_frameworks
        if read_external(each.name) not in described
    ]


def _check_jobs_on(store: Store, cluster: str) -> list[CheckResult]:
    """The quota that is held on a silent cluster. Deleted jobs count too, since they may still run there."""
    attempts = [
        each
        for each in store.view.open_attempts()
        if each.cluster == cluster and not (each.lost_after or each.is_external)
    ]
    if not attempts:
        return []
    usage = sum(
        (Counter(pod_set.usage) for each in attempts for pod_set in each.admission.pod_sets), Counter[str]()
    )
    amounts = ", ".join(f"{amount} {resource}" for resource, amount in quantities(usage).items())
    queues = ", ".join(sorted({each.admission.queue for each in attempts})[:10])
    message = f"{len(attempts)} of its jobs wait for it, and hold {amounts or 'their place'} in {queues}"
    fix = f"If it will not return, and its pods have stopped, run `roadstead cluster gone {cluster}`"
    return [CheckResult("jobs", "problem", message, fix)]


def _silent_agent(store: Store, cluster: str, message: str) -> CheckResult:
    """The remedy is for the way in which the agent was installed, which need not be the manager's."""
    worker, credential = (
        store.view.clusters.workers.get(cluster),
        store.view.credentials.get(("cluster", cluster)),
    )
    by_helm = worker is not None and worker.record.installed_by == HELM
    if credential is not None and not credential[0].serial:
        where = "the Helm value nats.credential" if by_helm else "its --nats-creds"
        fix = f"To let it back in, run `roadstead cluster add {cluster}`, and give the agent that as {where}"
        return CheckResult("agent", "problem", "its credential is revoked", fix)
    pods = "`kubectl get pods -A -l app.kubernetes.io/name=roadstead,app.kubernetes.io/component=agent`"
    fix = f"Start `roadstead agent --cluster {cluster}`. If it runs, its log says what it waits for"
    if by_helm:
        fix = f"On that cluster, run {pods}. Their logs say what they wait for"
    elif worker is None or not worker.record.installed_by:
        fix += f". If Helm installed it, find it with {pods}"
    return CheckResult("agent", "problem", message, fix)


async def _check_agent(store: Store, cluster: str) -> list[CheckResult]:
    try:
        found = await store.bus.ask(AGENT_DOCTOR.at(cluster), Query(), _AGENT_SECONDS)
    except UnavailableError as error:
        return [_silent_agent(store, cluster, str(error)), *_check_jobs_on(store, cluster)]
    return [CheckResult("agent", "ok", "it answers"), *found]
