import asyncio

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.tools import kubernetes_bin


@pytest.fixture(scope="session")
def planes(tmp_path_factory):
    """Two clusters that serve Kueue's v1beta1 kinds. Tests share them, so each uses names of its own."""
    directory = tmp_path_factory.mktemp("clusters")
    clusters = {name: ControlPlane(directory / name) for name in ("worker-cluster-1", "worker-cluster-2")}

    async def start():
        await kubernetes_bin()
        await asyncio.gather(*(plane.start() for plane in clusters.values()))

    try:
        asyncio.run(start())
        yield clusters
    finally:
        for plane in clusters.values():
            plane.close()


@pytest.fixture
def plane(planes):
    return planes["worker-cluster-1"]
