import asyncio
import re

import pytest

from tests.support import operators
from tests.support.control_plane import running_planes
from tests.support.hubs import Tenant, hub_flags, prepare_hub, running_fleet, until_webhook
from tests.support.two_clusters import add_kubernetes_agent

KINDS = ("SparkApplication", "JobSet", "PyTorchJob", "RayCluster", "RayService")


@pytest.fixture(scope="package")
def sites(tmp_path_factory):
    """The workers have no quota of their own."""
    with running_planes(tmp_path_factory.mktemp("sites"), ["hub", "east", "west"], None) as planes:

        async def prepare():
            await asyncio.gather(*(operators.install(plane, *KINDS) for plane in planes.values()))
            await prepare_hub(planes["hub"])

        asyncio.run(prepare())
        yield planes


@pytest.fixture(scope="package")
def manager(tmp_path_factory, sites):
    """Tests share it, so each has a namespace and a queue of its own."""
    flags = hub_flags(sites["hub"], "--namespace-max-bytes=1Mi")
    with running_fleet(tmp_path_factory.mktemp("manager"), *flags) as fleet:
        for name in ("east", "west"):
            add_kubernetes_agent(fleet, name, sites[name])
        asyncio.run(until_webhook(fleet))
        yield fleet


@pytest.fixture
def hub(sites, manager):
    return sites["hub"]


@pytest.fixture
def tenant(request, hub, sites):
    """Call it with the ClusterQueue's settings."""
    name = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower()[5:])[-50:].strip("-")
    return lambda **options: Tenant(hub, name).set_up(sites["east"], sites["west"], **options)
