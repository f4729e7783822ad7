"""Takes a granted run that has room as far as its object: first its nodes, if they must be asked for."""

from msgspec.structs import replace

from roadstead.admission.types import Admission
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.protocol.machine import DirtyKeys
from roadstead.protocol.nodes import PROVISIONING_FAILED
from roadstead.protocol.records import Provisioning
from roadstead_agent.core.effects import ExecutorCall
from roadstead_agent.core.manifests import ManifestBuilder
from roadstead_agent.core.message_limits import bounded_report
from roadstead_agent.core.node_fit import NodeFit
from roadstead_agent.core.provisioning import Provisioner, pod_sets_needing
from roadstead_agent.core.reports import provisioning_report
from roadstead_agent.core.run_state import Run, StopRequest


class Creation:
    """Works out the next call for a run that has no object yet, or that lacks some of its pods."""

    def __init__(self, manifests: ManifestBuilder, fit: NodeFit, *, may_provision: bool) -> None:
        """Only a Kubernetes worker `may_provision`, and not one whose own Kueue does that."""
        self.manifests = manifests
        self.fit = fit
        self.provisioner = Provisioner()
        self._may_provision = may_provision

    def update_call(self, run: Run, admission: Admission, config: WorkerConfig) -> ExecutorCall:
        """For a pod group that runs, and whose members have changed."""
        assert run.job is not None and run.grant is not None
        avoided = self.fit.nodes_to_avoid(run.job, run.grant.node_rules)
        patches = self.manifests.patches(run, admission, avoided, config)
        return replace(self.manifests.create_call(run, admission, patches, config), action="update")

    def next_call(
        self, run: Run, admission: Admission, config: WorkerConfig, dirty: DirtyKeys, now: float
    ) -> ExecutorCall | None:
        """It may change the run's report, or stop the run. Raises `CannotRunError`."""
        job, grant = run.job, run.grant
        assert job is not None and grant is not None
        patches = self.manifests.patches(
            run, admission, self.fit.nodes_to_avoid(job, grant.node_rules), config
        )
        wanted = self._may_provision and (Provisioning.of(config.catalog, admission) or grant.provisioning)
        if not (wanted and (needing := pod_sets_needing(wanted.spec, job, admission))):
            return self.manifests.create_call(run, admission, patches, config)
        since = run.reports.latest.unready_since if run.reports.latest else now
        step = self.provisioner.next_step(run.key, wanted, since, now)
        if step.action == "start":
            patches |= {
                name: self.provisioner.with_nodes(run.key, wanted.spec, patches[name]) for name in needing
            }
            return self.manifests.create_call(run, admission, patches, config)
        if step.action == "give up":
            run.request_stop(StopRequest(PROVISIONING_FAILED, step.message, "rejected"))
            dirty.add(run.key)
            return None
        run.reports.latest = bounded_report(provisioning_report(run, admission, step.message, now))
        if step.review_at:
            dirty.add_at(step.review_at, run.key)
        # The report has the flavors, so that a restarted agent starts the job on those that it asked for.
        if step.action == "wait" or run.reports.stored is None:
            return None
        return self.manifests.provision_call(
            run, step.number, wanted.spec, {it: patches[it] for it in needing}
        )
