"""While the adoption of a worker's own jobs fails, none stops and none gets another's quota."""

import asyncio
from types import SimpleNamespace

import pytest

from roadstead.jobs.labels import UNDO
from roadstead.jobs.registry import JobRegistry
from roadstead.kube.api import KubeError
from roadstead_agent.kubernetes.local_adoption import LocalAdoption
from roadstead_agent.kubernetes.webhook import LocalJobWatch
from tests.support.manifests import job
from tests.support.under_kueue import started_job, workload

STAMPS = {"resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}


async def delivered_despite(list_error, adopt_error):
    jobs = [job("marked", annotations={UNDO: "[]"}), job("waits", suspend=True), started_job("runs")]
    for each in jobs:
        each["metadata"] |= STAMPS | {"uid": each["metadata"]["name"]}

    async def list_workloads(*_):
        if list_error:
            raise list_error
        return [workload("old", owners=jobs[2:], on="spot", queue="main")], ""

    class Failing(LocalAdoption):
        async def adopt(self, kind, items, *_):
            if self.has_started(kind, items):
                raise adopt_error
            return items

    api, registry, delivered = SimpleNamespace(list=list_workloads), JobRegistry(), set()
    server = SimpleNamespace(covers=lambda *_: True)
    webhook = SimpleNamespace(webhook_server=server, is_beside_kueue=False, registry=registry, catalog=None)
    watch = LocalJobWatch(
        api,
        webhook,
        Failing(SimpleNamespace(api=api, cluster="east"), print, print),
        lambda name, items: delivered.update(each["metadata"]["name"] for each in items),
        SimpleNamespace(create_task=lambda work: work.close()),
    )
    watch.jobs.configure(registry)
    watch.jobs.suspend = watch.jobs.warn = lambda *_: asyncio.sleep(0)
    await watch.jobs.informer(registry.kinds["Job"]).listed(jobs)
    working = asyncio.create_task(watch.queue.run())
    await watch.queue.settled()
    working.cancel()
    return delivered


@pytest.mark.parametrize(
    ("list_error", "adopt_error", "expected"),
    [
        (KubeError(500, "the conversion webhook has gone"), None, {"marked"}),
        (None, KubeError(409, "it has changed"), {"marked"}),
        (None, KeyError("a fault of this job alone"), {"marked", "waits"}),
    ],
)
async def test_which_jobs_reach_the_queue(list_error, adopt_error, expected):
    assert await delivered_despite(list_error, adopt_error) == expected
