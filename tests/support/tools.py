"""Fetches the Kubernetes programs that tests run. Nothing is installed outside the user's cache."""

import functools

import rattler

from roadstead_cli import debian
from roadstead_cli.nats_server import cache_dir

_KUBERNETES = ["kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd"]


async def kubernetes_bin():
    prefix = cache_dir() / "kubernetes-1.34"
    if not (prefix / "complete").exists():
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], _KUBERNETES, virtual_packages=virtual)
        await rattler.install(records, prefix, cache_dir=cache_dir() / "conda", show_progress=False)
        (prefix / "complete").touch()
    return prefix / "bin"


@functools.cache
def container_tools():
    """The root of a tree with containerd, runc and a static busybox."""
    root = cache_dir() / "container-tools"
    if not root.exists():
        debian.unpack(["containerd", "runc", "busybox-static"], root)
    return root
