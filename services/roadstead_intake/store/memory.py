"""An estimate of the memory that the stored jobs take in each service, all of which keep every job."""

from roadstead.protocol.machine import encoded_size
from roadstead.protocol.records import Report

DEFAULT_LIMIT = 4 * 2**30
# A finished job of the usual size, in the service that keeps the most of it.
JOB_BYTES = 10_000
_USUAL_WORKLOAD_BYTES, _USUAL_STATUS_BYTES = 2000, 700
# The bytes of Python objects that one byte of JSON becomes.
_EXPANSION = 6
# The rest is for the program, its configuration and the requests in progress.
_USABLE, _IDLE_BYTES = 0.75, 128 * 2**20


def usable(limit: int) -> float:
    return _USABLE * max(0, limit - _IDLE_BYTES)


def workload_weight(kept_bytes: int) -> int:
    """From the size of a workload without its manifest and ConfigMaps, which no service keeps."""
    return JOB_BYTES + _EXPANSION * max(0, kept_bytes - _USUAL_WORKLOAD_BYTES)


def report_weight(report: Report) -> int:
    """Beyond the weight of its workload."""
    size = sum(encoded_size(each) for each in (report.status, report.pod_statuses) if each)
    return _EXPANSION * max(0, size - _USUAL_STATUS_BYTES)
