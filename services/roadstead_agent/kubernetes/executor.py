"""Runs each job as the real object on a worker's API server."""

import asyncio
import codecs
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from roadstead.api.catalog import Catalog
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import PODS, Resource
from roadstead.errors import RoadsteadError
from roadstead.faults import setting_aside
from roadstead.fleet.own_kueue import KINDS_LEFT_OUT
from roadstead.jobs.adapter import JobAdapter
from roadstead.jobs.cluster_native import is_terminating
from roadstead.jobs.labels import (
    ADOPTED,
    CLUSTER_LABEL,
    MEMBERS_LABEL,
    UID_LABEL,
    annotations_of,
    has_finalizer,
    is_copy,
    key_of,
    labels_of,
    namespaced_name,
    run_labels,
    run_selector,
)
from roadstead.jobs.paths import put
from roadstead.jobs.references import ObjectReference
from roadstead.jobs.registry import JobRegistry
from roadstead.kube.api import KubeError, path_of
from roadstead.kube.finalizers import find_labelled, remove_finalizer
from roadstead.kube.watch import follow
from roadstead.protocol.records import PodSummary
from roadstead_agent.executor import (
    Adopted,
    AdoptionRequest,
    CannotRunError,
    InPlaceAdmission,
    NodeRequest,
    Observation,
    Observer,
    Spawn,
    UnreadyCause,
    interruption,
)
from roadstead_agent.kubernetes import adoption
from roadstead_agent.kubernetes.adopted_pods import AdoptedPods
from roadstead_agent.kubernetes.cleanup import Cleanup
from roadstead_agent.kubernetes.client import REFUSALS, WorkerClient, path_of_item
from roadstead_agent.kubernetes.gated_pods import PodDriver
from roadstead_agent.kubernetes.in_place import admit_in_place
from roadstead_agent.kubernetes.kueue_pods import KueuePodDriver
from roadstead_agent.kubernetes.kueue_workloads import KueueDriver, KueueWorkloads
from roadstead_agent.kubernetes.node_failures import NodeFailures
from roadstead_agent.kubernetes.node_watch import NodeWatch
from roadstead_agent.kubernetes.pod_claims import ClaimCheck
from roadstead_agent.kubernetes.pod_resizes import ResizeCheck
from roadstead_agent.kubernetes.pod_status import is_child, may_be_running, summarize_pod
from roadstead_agent.kubernetes.provisioning_requests import ProvisioningRequests
from roadstead_agent.kubernetes.references import find_missing, supply_config_map
from roadstead_agent.kubernetes.run_pods import RunPods
from roadstead_agent.kubernetes.suspendable import SuspendableDriver
from roadstead_agent.kubernetes.unready_causes import UnreadyCauses

log = logging.getLogger(__name__)

_LONGEST_LOG_SECONDS = 7 * 86400

Driver = SuspendableDriver | PodDriver


def _with_key(item: Manifest, key: str) -> Manifest:
    return dict(put(item, ("metadata", "labels"), labels_of(item) | run_labels(key)))


class _Watch:
    """Follows this agent's objects of one resource, and knows whether the cluster serves that at all."""

    def __init__(
        self,
        resource: Resource,
        driver: Driver,
        cleanup: Cleanup,
        resource_of: Callable[[str], Resource | None],
        on_change: Callable[[], None],
        adopted_pods: AdoptedPods,
    ) -> None:
        """`resource_of` says what a run was created as, if that is known."""
        self.resource = resource
        self.driver = driver
        self.served = False
        self.synced = asyncio.Event()
        self._cleanup = cleanup
        self._resource_of = resource_of
        self._on_change = on_change
        self._adopted_pods = adopted_pods
        self._keys: dict[str, str] = {}
        """By UID, the run of each object that has the finalizer."""

    async def listed(self, items: list[Manifest] | None) -> None:
        if items is not None:
            self._keys = {item["metadata"]["uid"]: key_of(item) for item in items if has_finalizer(item)}
            await self.driver.listed(items := list(filter(self._is_of_its_kind, items)))
            for item in items:
                self._follow_pods(item)
        if self.served != (items is not None):
            self.served = items is not None
            self._on_change()
        self.synced.set()

    def changed(self, item: Manifest, deleted: bool) -> None:
        with setting_aside("read", f"{self.resource.kind} {namespaced_name(item)}", expected=True):
            uid = item["metadata"]["uid"]
            key = self._keys.pop(uid, None)
            if key is not None and (key != key_of(item) or (deleted and not is_terminating(item))):
                # Its labels were changed, so it would run on unseen beside the next attempt.
                if self.driver.has(key, uid):
                    self._cleanup.delete(path_of_item(self.resource, item), uid)
                item, deleted = _with_key(item, key), True
            if has_finalizer(item) and not deleted:
                self._keys[uid] = key_of(item)
            if self._is_of_its_kind(item):
                self.driver.changed(item, deleted)
                self._follow_pods(item)

    def _follow_pods(self, item: Manifest) -> None:
        if ADOPTED in annotations_of(item) and self.driver.has(key_of(item), item["metadata"]["uid"]):
            self._adopted_pods.follow(item)

    def _is_of_its_kind(self, item: Manifest) -> bool:
        """False for an object that a job made, such as a JobSet's Job, which has the run's labels too."""
        if (self._resource_of(key_of(item)) or self.resource).kind == self.resource.kind:
            return True
        if has_finalizer(item):
            self._cleanup.release(self.resource, item)
        return False


class KubernetesExecutor:
    """The `Executor` of a Kubernetes worker. It has a watch and a driver for each kind of job."""

    def __init__(self, client: WorkerClient, nodes: NodeWatch, kueue: KueueWorkloads | None = None) -> None:
        self._client = client
        self._nodes = nodes
        self._kueue = kueue
        self._cleanup = Cleanup(client.api)
        self._pods = RunPods(client)
        self._selector = f"{CLUSTER_LABEL}={client.cluster},{UID_LABEL}"
        self._watches: dict[Resource, _Watch] = {}
        self._by_kind: dict[str, _Watch] = {}
        self._resources: dict[str, Resource] = {}
        """Of every kind that has been watched."""

    async def open(self, observer: Observer, spawn: Spawn, registry: JobRegistry) -> None:
        self._observer, self._spawn = observer, spawn
        self._resizes = ResizeCheck(self._client, self._pods, observer)
        self._claims = ClaimCheck(self._client.api, self._pods, observer)
        self._causes = UnreadyCauses(self._client.api, self._pods, observer)
        self._failures = NodeFailures(self._client, self._pods, self._nodes, observer)
        self._requests = ProvisioningRequests(self._client.api, self._selector, observer)
        self._adopted_pods = AdoptedPods(self._client.api, self._pods, spawn, keeps_kueue=bool(self._kueue))
        spawn(self._failures.run(self._selector))
        spawn(self._cleanup.queue.run())
        spawn(self._resizes.queue.run())
        spawn(self._claims.queue.run())
        spawn(self._pods.run(self._selector))
        spawn(self._causes.run())
        self.configure(registry)
        await self._requests.open(spawn)
        for watch in list(self._watches.values()):
            await watch.synced.wait()

    def configure(self, registry: JobRegistry) -> None:
        """A kind that is no longer configured is still watched, for the jobs that it has."""
        self._registry, self._by_kind = registry, {}
        for name, kind in registry.kinds.items():
            if self._kueue is not None and name in KINDS_LEFT_OUT:
                continue
            resource, selector = kind.cluster_resource, self._selector
            if kind.stop_mode == "delete":  # The pods of other kinds of job are not runs themselves.
                selector = f"{selector},{MEMBERS_LABEL}"
            self._resources[name] = resource
            if resource not in self._watches:
                self._watches[resource] = _Watch(
                    resource,
                    self._driver(kind),
                    self._cleanup,
                    self._resource_of,
                    self._announce,
                    self._adopted_pods,
                )
                self._spawn(
                    follow(
                        self._client.api,
                        [path_of(resource)],
                        self._watches[resource],
                        selector,
                        optional=True,
                    )
                )
            self._by_kind[name] = watch = self._watches[resource]
            if isinstance(watch.driver, SuspendableDriver):
                watch.driver.kind = kind
        self._announce()

    def _driver(self, kind: JobAdapter) -> Driver:
        if kind.stop_mode == "delete":
            parts = (self._client, self._pods, self._observer, self._cleanup, self._failures.on_last_status)
            if self._kueue is None:
                return PodDriver(*parts)
            driver = KueuePodDriver(*parts, self._kueue)
            self._spawn(driver.releases.run())
            return driver
        if self._kueue is not None:
            return KueueDriver(kind, self._client, self._pods, self._observer, self._cleanup, self._kueue)
        return SuspendableDriver(kind, self._client, self._pods, self._observer, self._cleanup)

    def _announce(self) -> None:
        self._observer.set_served_kinds(tuple(name for name, watch in self._by_kind.items() if watch.served))

    def _find(self, key: str) -> tuple[Driver | None, str]:
        """The driver that has something of this run, and the namespace."""
        own = self._resource_of(key)
        watches = sorted(self._watches.values(), key=lambda watch: watch.resource != own)
        for watch in watches:
            # Only the kinds are compared, since a JobKind may have changed its version.
            is_alike = own is None or watch.resource.kind == own.kind
            if is_alike and (namespace := watch.driver.namespace_of(key)) is not None:
                return watch.driver, namespace
        return None, ""

    def _resource_of(self, key: str) -> Resource | None:
        job = self._observer.job_of(key)
        return self._resources.get(job.kind) if job else None

    def _unwatched_kind(self, key: str) -> str:
        job = self._observer.job_of(key)
        return job.kind if job and job.kind not in self._resources else ""

    async def missing(self, namespace: str, references: tuple[ObjectReference, ...]) -> list[ObjectReference]:
        return await find_missing(self._client.api, namespace, references)

    async def provision(self, key: str, request: NodeRequest) -> None:
        await self._client.prepare_namespace(request.job.namespace)
        await self._requests.make(key, request)

    async def create(self, key: str, manifest: Manifest, config_maps: list[Manifest]) -> str:
        if (watch := self._by_kind.get(manifest["kind"])) is None:
            raise CannotRunError("rejected", "Refused", f"it no longer serves the kind {manifest['kind']}")
        await self._supply(config_maps, item := await watch.driver.create(key, manifest))
        return str(item["metadata"]["uid"])

    async def _supply(self, config_maps: list[Manifest], item: Manifest) -> None:
        for config_map in config_maps:
            try:
                in_use = {uid for each in self._watches.values() for uid in each.driver.unfinished_uids()}
                await supply_config_map(self._client.api, config_map, item, in_use)
            except KubeError as error:
                if error.status in REFUSALS:
                    raise CannotRunError("rejected", "Refused", str(error)) from None
                raise

    async def admit_in_place(self, key: str, admission: InPlaceAdmission) -> str:
        items = await admit_in_place(self._client.api, key, admission, self._registry)
        for item in items:
            self.remember(admission.job.kind, item)
        return str(items[0]["metadata"]["uid"])

    def remember(self, kind: str, item: Manifest) -> None:
        """It has just been given a run's labels, which the watch may not show yet."""
        self._by_kind[kind].driver.remember(item)

    async def adopt(self, key: str, request: AdoptionRequest, catalog: Catalog) -> Adopted:
        api, job, workload = self._client.api, request.job, None
        if job.kind not in self._by_kind:
            raise RoadsteadError(f"it no longer serves the kind {job.kind}")
        items = await adoption.find_adopted(api, kind := self._registry.kinds[job.kind], request)
        if not request.is_in_place:
            workload = await adoption.read_workload(api, job.namespace, request.adoption.workload)
        if workload is not None and self._kueue is not None:
            await self._kueue.adopt(workload, request.labels)
        for item in items:
            if key_of(item) != key:
                marks = adoption.marks_for(kind, item, request, len(items))
                item = await adoption.mark(api, kind, item, marks, keeps_kueue=self._kueue is not None)
            self.remember(job.kind, item)
        if workload is not None and self._kueue is None:
            await adoption.delete_workload(api, workload)
        return Adopted(items[0]["metadata"]["uid"], adoption.admission_on_worker(request, workload, catalog))

    async def release(self, key: str) -> None:
        if (job := self._observer.job_of(key)) is not None:
            await adoption.release(self._client.api, self._registry.kinds[job.kind], job)

    async def start(self, key: str, object_uid: str) -> None:
        if kind := self._unwatched_kind(key):  # It may be running, or have a result.
            raise RoadsteadError(f"it no longer serves the kind {kind}; bring that back, or delete the job")
        if (driver := self._find(key)[0]) is None:
            await self._delete_unlabelled(key, object_uid)
            self._observer.observed(key, interruption("job", "deleted"))
        else:
            await driver.start(key, object_uid)
            self._resizes.check(key)
            self._claims.check(key)
            self._causes.follow(key, object_uid)
            self._failures.follow(key)
            await self._warn_of_pull_secrets(key)

    async def _warn_of_pull_secrets(self, key: str) -> None:
        if (job := self._observer.job_of(key)) is None or not job.wanted_references:
            return
        with suppress(KubeError):  # It has started, so this must not have the start tried again.
            if missing := await self.missing(job.namespace, job.wanted_references):
                names = ", ".join(each.name for each in missing)[:300]
                warning = f"The cluster lacks the pull secret {names}, so the job was started without it."
                log.warning("%s %s/%s: %s", job.kind, job.namespace, job.name, warning)
                self._causes.warn(key, UnreadyCause("MissingPullSecret", warning))

    async def update_members(
        self, key: str, manifest: Manifest, config_maps: list[Manifest], in_place: InPlaceAdmission | None
    ) -> None:
        driver = self._watches[PODS].driver
        assert isinstance(driver, PodDriver)
        await driver.update_members(key, manifest, in_place, partial(self._supply, config_maps))

    async def _delete_unlabelled(self, key: str, object_uid: str) -> None:
        """Deletes an object that lost its labels while no agent watched, after reading any result."""
        job, resource = self._observer.job_of(key), self._resource_of(key)
        if job is None or resource is None or not self._watches[resource].served:
            return
        item = await self._client.api.get(path := path_of(resource, job.namespace, job.name))
        if item is not None and item["metadata"]["uid"] == object_uid and has_finalizer(item):
            self._watches[resource].changed(_with_key(item, key), deleted=False)
            self._cleanup.delete(path, object_uid)

    async def stop(self, key: str) -> Observation:
        namespace, ending = self._find(key)[1], await self._stop(key)
        if ending.outcome == "succeeded":
            return ending
        await self._requests.remove(key)  # Before another cluster can get the job, and provision for it too.
        failure = await self._failures.cause_of(key, ending)
        if ending.outcome == "failed" and failure is not None and not failure.is_the_jobs_own:
            # It may run again, and an older Job controller lets a job fail while a lost node has its pod.
            await self._remove_pods(key, namespace)
        return replace(ending, node_failure=failure)

    async def _stop(self, key: str) -> Observation:
        if self._unwatched_kind(key):
            await self._delete_unwatched(key)
        elif (driver := self._find(key)[0]) is not None:
            return await driver.stop(key)
        await self._remove_pods(key, "")  # The job's object has gone, but perhaps without its pods.
        return Observation("stopped")

    async def _remove_pods(self, key: str, namespace: str) -> None:
        while pods := list(filter(may_be_running, await self._pods.read(key, namespace))):
            await self._client.delete_running(pods)
            await self._pods.wait_after_deletion(key)

    async def _delete_unwatched(self, key: str) -> None:
        async for path, item in find_labelled(self._client.api, f"{self._selector},{run_selector(key)}"):
            if is_copy(item) and not is_child(item):
                await self._client.api.delete(path, uid=item["metadata"]["uid"])
                await remove_finalizer(self._client.api, path, item["metadata"]["uid"])

    async def clean_up(self, key: str, keep: bool) -> None:
        self._pods.forget(key)
        self._adopted_pods.forget(key)
        self._causes.forget(key)
        self._failures.forget(key)
        await self._requests.remove(key)
        for watch in list(self._watches.values()):
            await watch.driver.clean_up(key, keep)

    async def pods(self, key: str) -> list[PodSummary]:
        namespace = self._find(key)[1]
        pods = await self._client.pods(key, namespace) if namespace and not self._pods.has_none(key) else []
        pods.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
        return [summarize_pod(pod) for pod in pods]

    async def read_log(
        self, key: str, pod: str, container: str, tail: int | None, follow: bool, marked: bool = False
    ) -> AsyncGenerator[str, None]:
        if not (namespace := self._find(key)[1]):
            return
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        path = f"{path_of(PODS, namespace, pod)}/log"
        query: dict[str, str | int] = {"container": container, "follow": str(follow).lower()}
        query |= {} if tail is None else {"tailLines": tail}
        query |= {"timestamps": "true"} if marked else {}
        try:
            async with self._client.api.open("GET", path, query, timeout=_LONGEST_LOG_SECONDS) as response:
                async for chunk in response.content.iter_chunked(2**16):
                    yield decoder.decode(chunk)
        except KubeError as error:
            yield f"(no log: {error})\n"
