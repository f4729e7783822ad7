"""What Roadstead knows about each kind of job: one module a kind."""

from roadstead.jobs.batch import BatchJob
from roadstead.jobs.kind import JobKind

JOB_KINDS: dict[str, JobKind] = {kind.resource.kind: kind for kind in (BatchJob(),)}
