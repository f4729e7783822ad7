"""Checks the labels and annotations of Kueue's that any kind of job may have."""

from roadstead.api import meta
from roadstead.errors import InvalidError

# To ignore one of these annotations would start a job too soon.
_UNSUPPORTED = {"kueue.x-k8s.io/admission-gated-by": "hold the job with an admission check"}


def check_kueue_settings(metadata: meta.Metadata) -> None:
    for key in metadata.annotations.keys() & _UNSUPPORTED.keys():
        raise InvalidError(f"metadata.annotations[{key}]", f"is not supported; {_UNSUPPORTED[key]}")
