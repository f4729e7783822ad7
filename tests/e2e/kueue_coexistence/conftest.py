import asyncio

import pytest

from tests.support import operators
from tests.support.control_plane import running_planes
from tests.support.hubs import prepare_hub


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One module's own, with Roadstead's CRDs and every role."""
    with running_planes(tmp_path_factory.mktemp("cluster"), ["only"], None) as planes:
        plane = planes["only"]

        async def prepare():
            await prepare_hub(plane)
            await operators.install(plane, "SparkApplication", "JobSet", "RayCluster", "RayService")
            await plane.deploy("local-jobs.yaml", "agent")

        asyncio.run(prepare())
        yield plane
