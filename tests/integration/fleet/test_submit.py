"""POST /v1/submit and the rest of the HTTP interface."""

import asyncio
import json
import re

from roadstead.bus.connection import BusSettings, connect
from roadstead.protocol.streams import (
    ATTEMPTS,
    AUDIT,
    CLAIMS,
    CLUSTERS,
    DECISIONS,
    GRANTS,
    LEASES,
    LEDGER,
    OBJECTS,
    REPORTS,
    WORKLOADS,
)
from roadstead_intake.routes import ROUTES
from tests.support.bad_input import ALIAS_BOMB, edited
from tests.support.fleet import TOKEN, Api
from tests.support.manifests import as_yaml, cluster_queue, job, local_queue, placement, queues
from tests.support.ports import free_port
from tests.support.processes import ROADSTEAD, run


def actions(items):
    return [item["action"] for item in items]


async def test_every_route_needs_the_token(fleet):
    await fleet.ready()
    for route in (each for each in ROUTES if each.path.startswith("/v1")):
        for header in ("", "Bearer wrong", f"Basic {TOKEN}", "Bearer é"):
            path = re.sub(r"{\w+}", "jobs", route.path)
            status, _ = await fleet.request(
                route.method, path, headers={"Authorization": header}, json=job("a")
            )
            assert status == 401, route
    assert await fleet.list("jobs") == []
    assert (
        "needs a token" in (await run(*ROADSTEAD, "intake", "--nats-url", fleet.nats.url, check=False)).stderr
    )


async def test_repeats_change_nothing_conflicts_are_refused_and_configuration_is_updated_in_place(fleet):
    await fleet.ready()
    assert actions(await fleet.apply(*queues(cpu=0), job("a"))) == ["created"] * 3
    assert await fleet.reserved() == {"cpu": "0"}
    before = await fleet.workload("a"), await fleet.get("clusterqueues", "main")
    assert actions(await fleet.apply(*queues(cpu=0), job("a"), job("a"))) == ["unchanged"] * 4
    assert await fleet.workload("a") == before[0]

    for clash in ([job("b"), job("a", "false")], [job("b"), job("b", "false")]):
        status, body = await fleet.request("POST", "/v1/submit", json=clash)
        assert (status, body["field"], body["index"]) == (409, "metadata.name", 1)
    assert len(await fleet.list("workloads")) == 1

    assert actions(await fleet.apply(cluster_queue(cpu=1))) == ["configured"]
    after = (await fleet.get("clusterqueues", "main"))["metadata"]
    assert (after["uid"], after["generation"]) == (before[1]["metadata"]["uid"], 2)
    assert await fleet.reserved() == {"cpu": "1"}
    status, body = await fleet.request("POST", "/v1/submit", json=local_queue("main", "other"))
    assert (status, body["field"]) == (400, "spec.clusterQueue")


async def test_a_generated_name_follows_the_idempotency_key(fleet):
    await fleet.ready(*queues())
    manifest = edited(edited(job("a"), "metadata.name", None), "metadata.generateName", "run-")

    async def names(**headers):
        return [item["name"] for item in await fleet.apply(manifest, manifest, headers=headers)]

    first = await names(**{"Idempotency-Key": "one"})
    assert await names(**{"Idempotency-Key": "one"}) == first
    others = await names(**{"Idempotency-Key": "two"}) + await names() + await names()
    assert len({*first, *others}) == len(await fleet.list("jobs")) == 8
    assert all(name.startswith("run-") for name in first)


async def test_two_intakes_agree_on_who_took_a_name_and_see_each_others_writes(fleet):
    port = free_port()
    fleet.spawn("second-intake", "intake", "--port", port, ROADSTEAD_TOKEN=TOKEN)
    other = Api(None, f"http://127.0.0.1:{port}", TOKEN)
    await fleet.ready(*queues(cpu=0))
    await other.until_ready()
    for number in range(30):
        rivals = [(api, job(f"j{number}", f"echo {n}")) for n, api in enumerate([fleet, other] * 2)]
        answers = await asyncio.gather(
            *(api.request("POST", "/v1/submit", json=each) for api, each in rivals)
        )
        assert sorted(status for status, _ in answers) == [200, 409, 409, 409]
        await fleet.apply(job(f"seen{number}"))
        assert (await other.workload(f"seen{number}"))["spec"]["queueName"] == "main"


async def test_bad_input_names_the_document_and_the_field_and_stores_nothing(fleet):
    await fleet.ready()
    good = as_yaml(*queues(), job("good")) + "---\n"
    bad_documents = {
        "kind: [unclosed": "not valid YAML",
        "apiVersion: v1\nkind: Teapot": "kind: 'Teapot' is not supported",
        as_yaml(
            cluster_queue("typo", cohrotName="x")
        ): "(ClusterQueue 'typo'): spec.cohrotName: unknown field",
        as_yaml(
            job("bad", cpu="1 core")
        ): "(Job 'bad'): spec.template.spec.containers[0].resources.requests.cpu",
        as_yaml(job("unlabelled", queue=None)): "metadata.labels[kueue.x-k8s.io/queue-name]: is required",
        as_yaml(job("big", "x" * 300_000)): "the limit is 256 KiB",
        ALIAS_BOMB: "aliases expand",
        "spec: " + "[" * 1_000_000: "nested more than 100 levels",
    }
    for document, said in bad_documents.items():
        status, body = await fleet.request("POST", "/v1/submit", data=good + document)
        assert status == 400 and body["message"].startswith("document 4") and said in body["message"], body

    async def endless():
        for _ in range(9):
            yield b"#" * 2**20

    status, body = await fleet.request("POST", "/v1/submit", data=endless())
    assert status == 413 and "the limit is 8 MiB" in body["message"]
    assert (await fleet.request("POST", "/v1/submit", data="# nothing"))[0] == 400
    assert (await fleet.request("POST", "/v1/submit?dryrun=true", data=good))[0] == 400
    assert actions(await fleet.apply(*queues(), job("dry"), params={"dryRun": "true"})) == ["created"] * 3
    assert (
        await fleet.list("clusterqueues") == await fleet.list("localqueues") == await fleet.list("jobs") == []
    )


async def test_every_record_has_a_format_and_a_jobs_records_continue_the_callers_trace(fleet):
    trace = "0af7651916cd43dd8448eb211c80319c"
    fleet.add_agent("worker", executor="simulated")
    await fleet.ready()
    await fleet.apply(
        *queues(), placement(), job("traced"), headers={"traceparent": f"00-{trace}-b7ad6b7169203331-01"}
    )
    await fleet.wait("traced")

    async with connect(BusSettings(fleet.nats.url), "test") as bus:
        for stream in (OBJECTS, WORKLOADS, LEDGER, CLAIMS, ATTEMPTS, GRANTS, REPORTS, CLUSTERS, DECISIONS):
            record = json.loads((await bus.last_message(stream, stream.subject(">")))[1])
            assert record["format"] == 1
            assert re.fullmatch(r"00-[0-9a-f]{32}-[0-9a-f]{16}-0\d", record["traceparent"]), stream
            about_one_request = not stream.name.endswith(("LEDGER", "CLUSTERS", "DECISIONS"))
            assert (trace in record["traceparent"]) == about_one_request, stream
        for stream in (LEASES, AUDIT):
            assert json.loads((await bus.last_message(stream, stream.subject(">")))[1])["format"] == 1


async def test_the_openapi_document_lists_the_routes_and_errors_are_json(fleet):
    await fleet.ready()
    paths = (await fleet.call("GET", "/v1/openapi.json"))["paths"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} == {
        route[:2] for route in ROUTES
    }
    for method, path, status in (
        ("GET", "/nowhere", 404),
        ("GET", "/v1/teapots", 404),
        ("GET", "/v1/jobs/a.%3E%20%2A", 404),
        ("GET", "/v1/jobs?labelSelector==", 400),
        ("GET", "/v1/jobs?namespace=*", 400),
        ("DELETE", "/v1/jobs", 400),
        ("PATCH", "/v1/workloads/a", 400),
    ):
        answer = await fleet.request(method, path)
        assert answer[0] == status and answer[1]["message"], (path, answer)
