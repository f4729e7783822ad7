"""Builds what the executor creates: the submitted job, with its placement and the run's labels."""

import msgspec
from msgspec.structs import replace

from roadstead.admission.types import Admission
from roadstead.api.kueue.types import ProvisioningRequestConfigSpec
from roadstead.api.meta import TENANT_LABEL
from roadstead.api.parsing.documents import Manifest
from roadstead.errors import InvalidError
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.kinds.pod import with_members_to_run
from roadstead.jobs.labels import (
    ADMISSION,
    CLUSTER_LABEL,
    CLUSTER_QUEUE_LABEL,
    FENCE_LABEL,
    LOCAL_GROUP,
    LOCAL_QUEUE_LABEL,
    POD_SET_LABEL,
    run_labels,
)
from roadstead.jobs.pod_set import PodPatch
from roadstead.jobs.pod_set_updates import with_updates
from roadstead.jobs.submission import with_labels
from roadstead.protocol.records import Grant, JobSummary
from roadstead_agent.core.admitter import Admitter
from roadstead_agent.core.effects import ExecutorCall
from roadstead_agent.core.local_groups import group_annotation
from roadstead_agent.core.run_state import Run
from roadstead_agent.executor import AdoptionRequest, CannotRunError, InPlaceAdmission, NodeRequest


class ManifestBuilder:
    """Turns a grant into the job's manifest for this cluster. The grant's own manifest is never changed."""

    def __init__(self, cluster: str, on_hub: bool, admitter: Admitter) -> None:
        self._cluster = cluster
        self._on_hub = on_hub
        self._admitter = admitter

    def labels(self, job: JobSummary) -> dict[str, str]:
        """The labels by which the agent finds a run's objects and pods again."""
        fence = {FENCE_LABEL: str(int(job.fence_after))} if job.fence_after else {}
        return run_labels(job.key) | {CLUSTER_LABEL: self._cluster} | fence

    def is_in_place(self, run: Run) -> bool:
        """Whether the job's owner created its object in this cluster, so that no copy is made."""
        return run.job is not None and run.job.source is not None and (run.is_local or self._on_hub)

    def patches(
        self, run: Run, admission: Admission, avoided: tuple[str, ...], config: WorkerConfig
    ) -> dict[str, PodPatch]:
        """The pods get both the manager's flavors and this cluster's."""
        job, grant = run.job, run.grant
        assert job is not None and grant is not None
        kind, is_in_place = config.registry.kinds.get(job.kind), self.is_in_place(run)
        labels = self._pod_labels(replace(job, cluster_queue=job.cluster_queue or admission.queue))
        if is_in_place and kind and kind.stop_mode == "delete":  # On its owner's own pod, it picks the queue.
            labels.pop(TENANT_LABEL, None)
        # Operators refuse an edit of the affinity of a job that exists.
        may_steer = not (is_in_place and kind and kind.operator)
        patches = {
            ours.name: PodPatch(
                ours.count,
                theirs.plus(ours.placement),
                labels | {POD_SET_LABEL: ours.name} if ours.nodes else labels,
                gated=bool(ours.nodes),
                avoided_nodes=avoided if may_steer else (),
                preferred_node=grant.node_rules.trial if may_steer else "",
            )
            for theirs, ours in zip(grant.placements, admission.pod_sets, strict=True)
        }
        return with_updates(patches, grant.pod_set_updates)

    def _pod_labels(self, job: JobSummary) -> dict[str, str]:
        """A name that is too long for a label is left out."""
        owner = {
            CLUSTER_QUEUE_LABEL: job.cluster_queue,
            LOCAL_QUEUE_LABEL: job.local_queue,
            TENANT_LABEL: job.tenant,
        }
        return self.labels(job) | {key: name for key, name in owner.items() if 0 < len(name) <= 63}

    def provision_call(
        self, run: Run, number: int, spec: ProvisioningRequestConfigSpec, patches: dict[str, PodPatch]
    ) -> ExecutorCall:
        job, grant = run.job, run.grant
        assert job is not None and grant is not None
        manifest = None if self.is_in_place(run) else with_labels(grant.manifest, grant.labels)
        request = NodeRequest(job, number, spec, patches, self.labels(job), manifest)
        return ExecutorCall("provision", run.key, request=request)

    def create_call(
        self, run: Run, admission: Admission, patches: dict[str, PodPatch], config: WorkerConfig
    ) -> ExecutorCall:
        """Raises `CannotRunError`."""
        job, grant = run.job, run.grant
        assert job is not None and grant is not None
        if self.is_in_place(run):
            # A local run has no stored report, so a restarted agent reads its admission from the object.
            annotations = {ADMISSION: msgspec.json.encode(admission).decode()} if run.is_local else {}
            if run.is_local and run.members is not None:
                annotations[LOCAL_GROUP] = group_annotation(job.pod_sets, job.container_sizes, run.members)
            in_place = InPlaceAdmission(job, patches, self.labels(job), annotations, run.members)
            return ExecutorCall("create", run.key, in_place=in_place)
        try:
            manifest = self._manifest(job, replace(grant, members=run.members), patches, config)
        except (InvalidError, KeyError) as error:
            message = f"it reads the {job.kind} otherwise than the manager did: {error}"
            raise CannotRunError("rejected", "CannotCreate", message) from None
        return ExecutorCall("create", run.key, manifest, msgspec.json.decode(grant.config_maps) or [])

    def adopt_call(self, run: Run, config: WorkerConfig) -> ExecutorCall | None:
        """None for as long as the cluster refuses the job. To reject it would have it run twice."""
        job, inherited = run.job, run.grant.inherited if run.grant else None
        assert job is not None and inherited is not None and inherited.adoption is not None
        if config.refusal(job.namespace):
            return None
        request = AdoptionRequest(
            job, inherited.adoption, inherited.admission, self.labels(job), run.members, self.is_in_place(run)
        )
        return ExecutorCall("adopt", run.key, adoption=request)

    def preview(self, job: JobSummary, grant: Grant, config: WorkerConfig) -> Manifest:
        """An offered job as it would be created, with the manager's flavors alone."""
        pairs = zip(job.pod_sets, grant.placements, strict=True)
        patches = {
            each.name: PodPatch(each.count, placement, self._pod_labels(job)) for each, placement in pairs
        }
        return self._manifest(job, grant, with_updates(patches, grant.pod_set_updates), config)

    def _manifest(
        self, job: JobSummary, grant: Grant, patches: dict[str, PodPatch], config: WorkerConfig
    ) -> Manifest:
        manifest = with_labels(grant.manifest, grant.labels | self.labels(job))
        named = manifest["kind"], manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        # The cluster's allowed kinds and namespaces were checked against the summary, not the manifest.
        if named != (job.kind, job.namespace, job.name):
            raise InvalidError("metadata", "it is not the job that was offered")
        kind = config.registry.kinds[job.kind]
        if kind.is_group and grant.members is not None:
            manifest = with_members_to_run(manifest, grant.members)
        manifest = kind.place(manifest, patches, config.registry)
        return self._admitter.prepare(
            manifest, job, config, grant.inherited.adoption if grant.inherited else None
        )
