"""Notices pods that hold more devices than their job was charged for.

A template is checked before its job starts, but Kubernetes reads it anew for each pod, and whoever can
write in the namespace can replace it in between. So what counts in the end is the pod's own ResourceClaim.
"""

from roadstead.api.claim_templates import ClaimSpec
from roadstead.api.parsing.decode import convert
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import CLAIMS, PODS
from roadstead.jobs.devices import DeviceCharge
from roadstead.jobs.footprint import device_charge
from roadstead.jobs.paths import dig
from roadstead.jobs.pod_set import PodSpec
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.workqueue import WorkQueue
from roadstead_agent.executor import Observer, enlargement
from roadstead_agent.kubernetes.run_pods import RunPods


class ClaimCheck:
    """Reads the claims of each pod once, when it runs, and interrupts a run that is past its quota."""

    def __init__(self, api: KubeApi, pods: RunPods, observer: Observer) -> None:
        self.queue = WorkQueue("count the devices of", self._measure, workers=2)
        self._api = api
        self._pods = pods
        self._observer = observer
        self._measured: dict[str, set[str]] = {}
        """By run, the UIDs of pods."""
        pods.listeners.append(self.check)

    def check(self, key: str) -> None:
        job = self._observer.job_of(key)
        if key in self._measured or (job is not None and device_charge(job.container_sizes).templates):
            self.queue.add(key)

    async def _measure(self, key: str) -> None:
        job, pods = self._observer.job_of(key), dict(self._pods.of(key))
        if job is None or not pods:
            self._measured.pop(key, None)
            return
        measured = self._measured[key] = self._measured.get(key, set()) & pods.keys()
        for uid, watched in pods.items():
            if uid in measured or not (watched.has_started or watched.phase == "Running"):
                continue
            pod = await self._api.get(path_of(PODS, job.namespace, watched.name))
            if pod is not None and (excess := await self._excess(pod, device_charge(job.container_sizes))):
                self._observer.observed(key, enlargement(f"pod {watched.name} {excess}"))
                return
            measured.add(uid)

    async def _excess(self, pod: Manifest, charge: DeviceCharge) -> str:
        statuses = dig(pod, ("status", "resourceClaimStatuses")) or ()
        made = {each["name"]: each.get("resourceClaimName") for each in statuses}
        for entry in convert(pod["spec"], PodSpec, "spec").resource_claims:
            name = entry.resource_claim_name or made.get(entry.name)
            claim = await self._api.get(path_of(CLAIMS, pod["metadata"]["namespace"], name)) if name else None
            spec = convert(claim["spec"], ClaimSpec, "spec") if claim else ClaimSpec()
            if claim and not charge.is_as_measured(entry.resource_claim_template_name, claim["spec"]):
                return "asks for other devices than its ResourceClaimTemplate did when the job was charged"
            if excess := charge.excess(entry.resource_claim_template_name, spec):
                return excess
        return ""
