"""Books only one job on a cluster that is on trial, since dispatch would give back all the others."""

from msgspec.structs import replace

from roadstead.admission.workload import WorkloadInfo
from roadstead.fleet.clusters import ClusterIndex
from roadstead.protocol.nodes import SetAside
from roadstead.protocol.records import EXTERNAL_KIND


class Trials:
    """Closes such a cluster in quota's own index from the booking on, until dispatch's record does."""

    def __init__(self, index: ClusterIndex) -> None:
        self._index = index
        self._taken: dict[str, tuple[str, SetAside]] = {}
        """By the job's UID, the cluster and what is being tried there."""

    def allows(self, job: WorkloadInfo) -> bool:
        """Call it for each admission. False if another job has taken the trial in the same step."""
        cluster = job.booking.cluster
        if cluster not in self._index.set_aside or job.kind == EXTERNAL_KIND:
            return True
        if (aside := self._index.cluster_set_aside(cluster, job.namespace)) is None:
            return True
        if aside.is_on_trial:
            self._taken[job.uid] = cluster, aside
            self._exchange(cluster, aside, replace(aside, is_on_trial=False))
        return aside.is_on_trial

    def end(self, uid: str, won_by: str = "") -> None:
        """The job has a cluster, or has lost its quota. Another takes its turn, unless it has had it."""
        if (taken := self._taken.pop(uid, None)) is not None and taken[0] != won_by:
            self._exchange(taken[0], replace(taken[1], is_on_trial=False), taken[1])

    def _exchange(self, cluster: str, old: SetAside, new: SetAside) -> None:
        if old in (entries := self._index.set_aside.get(cluster, ())):
            self._index.set_aside[cluster] = tuple(new if each == old else each for each in entries)
            self._index.version += 1
