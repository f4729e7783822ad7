import asyncio
import json
import math
import re
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
import yaml
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from roadstead.status_server import serve_status
from roadstead.telemetry import loop_lag
from tests.support.fleet import Fleet
from tests.support.manifests import (
    ROOT,
    as_yaml,
    cluster_queue,
    configuration,
    job,
    local_queue,
    priority_class,
)
from tests.support.ports import free_port
from tests.support.processes import ROADSTEAD, run, until
from tests.support.tools import promtool_program

pytestmark = pytest.mark.ui

ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/monitoring/grafana.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


class Watched(Fleet):
    def spawn(self, name, *words, **env):
        return super().spawn(name, *words, ROADSTEAD_STATUS_PORT=free_port(), **env)

    async def scrape(self, name):
        url = f"http://127.0.0.1:{self.processes[name].env['ROADSTEAD_STATUS_PORT']}/metrics"
        async with aiohttp.request("GET", url, raise_for_status=True) as response:
            return await response.text()

    async def samples(self):
        pages = [await self.scrape(name) for name in self.processes]
        return [
            s for page in pages for family in text_string_to_metric_families(page) for s in family.samples
        ]


@pytest.fixture
def watched(tmp_path, nats):
    yield (fleet := Watched(tmp_path, nats))
    fleet.close()


async def test_every_service_tells_what_happened_in_metrics_that_promtool_accepts(watched):
    watched.add_agent("east", executor="simulated")
    quota = {"cpu": {"nominalQuota": "1500m", "borrowingLimit": 0}}
    preemption = {"withinClusterQueue": "LowerPriority"}
    main = cluster_queue(groups=[{"default-flavor": quota}], preemption=preemption, cohortName="all")
    await watched.ready(main, local_queue(), priority_class("high", 10))
    standby = watched.spawn("standby", "quota")
    await watched.apply(job("low", seconds=600))
    await watched.wait("low", "PodsReady")
    await watched.apply(job("high", priority="high"), job("next"), job("stray", queue="missing"))
    await watched.wait("high")
    await watched.wait("low", "PodsReady")
    await watched.request("GET", "/v1/workloads/nothing")
    await until(lambda: "standing by" in standby.output)

    samples = await watched.samples()

    def total(name, **labels):
        found = [
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        ]
        assert found, name
        return sum(found)

    slot = {"cohort": "all", "cluster_queue": "main", "flavor": "default-flavor", "resource": "cpu"}
    assert total("roadstead_submitted_workloads_total", kind="Job") == 4
    assert total("roadstead_http_requests_total", route="/v1/{resource}/{name}", code="404") == 1
    assert total("kueue_pending_workloads", cluster_queue="main", status="inadmissible") == 1
    assert total("roadstead_held_workloads", reason="QueueNotFound") == 1
    assert total("kueue_reserving_active_workloads") == total("kueue_admitted_active_workloads") == 1
    assert total("kueue_cluster_queue_nominal_quota", **slot) == 1.5
    assert total("kueue_cluster_queue_borrowing_limit", **slot) == 0
    assert total("kueue_cluster_queue_resource_reservation", **slot) == 1
    assert total("kueue_cluster_queue_resource_usage", **slot) == 1
    assert total("kueue_cluster_queue_status", status="active") == 1
    assert total("kueue_quota_reserved_workloads_total") == total("kueue_admitted_workloads_total") == 3
    assert total("kueue_admission_wait_time_seconds_count", priority_class="high") == 1
    for wait in ("admission", "admission_checks", "quota_reserved"):
        assert total(f"kueue_{wait}_wait_time_seconds_bucket", le="40960.0") == 3
    assert (
        total("kueue_preempted_workloads_total", preempting_cluster_queue="main", reason="InClusterQueue")
        == 1
    )
    assert total("kueue_evicted_workloads_total", cluster_queue="main", reason="Preempted") == 1
    assert total("kueue_finished_workloads_total") == 1
    local = {"name": "main", "namespace": "default"}

    def of_local_queue(name, **labels):
        return sum(
            each.value
            for each in samples
            if each.name == f"kueue_local_queue_{name}" and (local | labels).items() <= each.labels.items()
        )

    assert of_local_queue("quota_reserved_workloads_total") == of_local_queue("admitted_workloads_total") == 3
    for wait in ("admission", "admission_checks", "quota_reserved"):
        assert of_local_queue(f"{wait}_wait_time_seconds_bucket", le="40960.0") == 3
        assert of_local_queue(f"{wait}_wait_time_seconds_count", priority_class="high") == 1
    assert of_local_queue("evicted_workloads_total", reason="Preempted") == 1
    assert of_local_queue("finished_workloads_total") == 1
    assert (
        total("roadstead_leading", post="quota") == total("roadstead_cluster_connected", cluster="east") == 1
    )
    assert total("roadstead_agent_claims_total", cluster="east", result="won") == 3
    assert total("roadstead_agent_runs_total", outcome="stopped") == 1
    for name in watched.processes:
        await run(promtool_program(), "check", "metrics", stdin=await watched.scrape(name))
    used = set(
        re.findall(r"\b(?:kueue|roadstead|process)_\w+", " ".join(QUERIES + [r["expr"] for r in RULES]))
    )
    # These have samples only where there are nodes, so a simulation reads them.
    of_nodes = {
        f"roadstead_cluster_{each}" for each in ("nominal_quota", "node_allocatable", "node_other_usage")
    }
    assert used - of_nodes <= {each.name for each in samples} and of_nodes <= used

    async def has_no_local_queue():
        return not [each for each in await watched.samples() if each.name.startswith("kueue_local_queue_")]

    await watched.apply(configuration(metrics={"localQueueMetrics": {"enable": False}}))
    await until(has_no_local_queue)


async def test_every_service_asks_for_the_token_and_takes_a_new_one_without_a_restart(tmp_path, nats):
    (file := tmp_path / "token").write_text("first\n")
    fleet = Watched(tmp_path, nats, env={"ROADSTEAD_METRICS_TOKEN_FILE": file})

    async def statuses(authorization=None, path="metrics"):
        headers = {"Authorization": authorization} if authorization else {}
        found = set()
        for process in fleet.processes.values():
            url = f"http://127.0.0.1:{process.env['ROADSTEAD_STATUS_PORT']}/{path}"
            async with aiohttp.request("GET", url, headers=headers) as response:
                assert ("roadstead_build_info" in await response.text()) == (
                    response.ok and path == "metrics"
                )
                found.add(response.status)
        return found

    try:
        fleet.add_agent("east", executor="simulated")
        await fleet.ready()
        assert await statuses("Bearer first") == await statuses(path="healthz") == {200}
        for wrong in (None, "Bearer", "Bearer firs", "Basic first", "Bearer fürst", f"Bearer {fleet.token}"):
            assert await statuses(wrong) == {401}
        file.write_text("second")
        assert (await statuses("Bearer first"), await statuses("Bearer second")) == ({401}, {200})
        file.write_text("\n")
        assert await statuses("Bearer ") == await statuses("Bearer second") == {503}
    finally:
        fleet.close()


@pytest.mark.parametrize(("host", "status"), [("0.0.0.0", 403), ("127.0.0.1", 200), ("localhost", 200)])
async def test_without_a_token_metrics_are_served_only_on_loopback(host, status):
    async def get(path):
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/{path}") as response:
                return response.status

    server = asyncio.create_task(serve_status(host, port := free_port()))
    try:
        assert await until(partial(get, "healthz")) == 200
        assert await get("metrics") == status
    finally:
        server.cancel()
        await asyncio.wait([server])


@pytest.mark.parametrize(("content", "problem"), [(None, "No such file"), ("", "must hold one token")])
async def test_a_service_does_not_start_with_a_token_file_that_it_cannot_use(
    tmp_path, nats, content, problem
):
    if content is not None:
        (tmp_path / "token").write_text(content)
    flags = ("--nats-url", nats.url, "--status-port", free_port(), "--metrics-token-file", tmp_path / "token")
    done = await run(*ROADSTEAD, "quota", *flags, check=False)
    assert done.returncode == 1 and "--metrics-token-file" in done.stderr and problem in done.stderr


async def test_every_service_measures_its_loops_lag(watched):
    watched.add_agent("east", executor="simulated")
    await watched.ready()

    async def lags(name):
        families = text_string_to_metric_families(await watched.scrape(name))
        (family,) = (each for each in families if each.name == "roadstead_event_loop_lag_seconds")
        return {float(each.labels["le"]): each.value for each in family.samples if "le" in each.labels}

    async def has_measured(name):
        return (await lags(name))[math.inf] > 0

    for name in watched.processes:
        await until(partial(has_measured, name))
        assert (await lags(name)).keys() >= {0.05, 0.1, 0.25, 0.5, 1}


async def test_the_lag_is_how_late_the_timer_ran(monkeypatch):
    readings = iter([100.0, 100.35])
    monkeypatch.setattr(loop_lag, "time", SimpleNamespace(monotonic=lambda: next(readings, 200.0)))

    def count(bound):
        return REGISTRY.get_sample_value("roadstead_event_loop_lag_seconds_bucket", {"le": bound})

    task = asyncio.create_task(loop_lag.measure_loop_lag())
    await until(lambda: count("+Inf"))
    task.cancel()
    assert count("0.5") - count("0.25") == 1


def interpolated(query):
    return query.replace("$__rate_interval", "5m").replace("$queue", ".*")


async def test_promtool_accepts_the_alerts_and_the_dashboards_queries(tmp_path):
    queries = map(interpolated, QUERIES)
    rules = [{"record": f"panel:{index}", "expr": each} for index, each in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(as_yaml({"groups": [{"name": "panels", "rules": rules}]}))
    await run(promtool_program(), "check", "rules", ALERTS, tmp_path / "panels.yaml")


def test_the_dashboards_figures_are_of_the_present():
    """Over a range, Grafana shows the last value that there was, however long its service has been gone."""
    figures = [target for panel in PANELS if panel["type"] == "stat" for target in panel["targets"]]
    assert {(each.get("instant"), each.get("range")) for each in figures} == {(True, False)}


async def test_the_dashboard_shows_the_first_evictions_but_none_for_a_missed_scrape(tmp_path):
    (query,) = (each for each in QUERIES if "kueue_evicted" in each)

    def case(evicted, scraped, shown):
        series = {
            'kueue_evicted_workloads_total{instance="a", reason="Preempted"}': evicted,
            'roadstead_build_info{instance="a"}': scraped,
        }
        samples = [{"labels": '{reason="Preempted"}', "value": shown}]
        check = {"expr": interpolated(query), "eval_time": "10m", "exp_samples": samples}
        return alert_case(series, []) | {"promql_expr_test": [check]}

    await check_alerts(tmp_path, [case("_x8 7x2", "1x10", 7), case("7x4 stale _ 7x3", "1x4 stale _ 1x3", 0)])


HEALTHY = {
    'roadstead_leading{post="quota"}': "1+0x30",
    'roadstead_leading{post="dispatch"}': "1+0x30",
    'roadstead_http_requests_total{route="/v1/submit", code="200"}': "0+100x30",
    'roadstead_http_requests_total{route="/v1/submit", code="503"}': "0+1x30",
    "roadstead_storage_free_ratio": "0.9+0x30",
    'roadstead_cluster_connected{cluster="east"}': "1+0x30",
    'roadstead_agent_troubled_runs{cluster="east"}': "0+0x30",
    'kueue_cluster_queue_status{cluster_queue="main", status="pending"}': "0+0x30",
    'kueue_pending_workloads{cluster_queue="main", status="active"}': "5+0x30",
    'kueue_reserving_active_workloads{cluster_queue="main"}': "5+0x30",
    'kueue_admitted_active_workloads{cluster_queue="main"}': "4+0x30",
    "roadstead_fresh_starts_total": "1+0x30",
    "roadstead_store_changed": "0+0x30",
    "roadstead_store_missing_records": "0+0x30",
    "roadstead_store_recovering": "1+0x9 0+0x20",
    'roadstead_cluster_set_aside{cluster="east"}': "0+0x30",
    'roadstead_cluster_nodes_set_aside{cluster="east"}': "0+0x30",
}
FAILED, MISSED = "RoadsteadBackupFailed", "RoadsteadBackupMissed"
NOT_RENEWED = "RoadsteadCertificatesNotRenewed"
FAULTS = {
    "RoadsteadNoLeader": (1, "0+0x30"),
    "RoadsteadSubmissionsFail": (3, "0+20x30"),
    "RoadsteadStorageFills": (4, "0.1+0x30"),
    "RoadsteadClusterSilent": (5, "0+0x30"),
    "RoadsteadClusterRefusesCalls": (6, "2+0x30"),
    "RoadsteadQueueInactive": (7, "1+0x30"),
    "RoadsteadQuotaHeldIdle": (10, "0+0x30"),
    "RoadsteadStartsAgainAndAgain": (11, "0+1x30"),
    "RoadsteadStoreChanged": (12, "2+0x30"),
    "RoadsteadStoreDamaged": (13, "1+0x30"),
    "RoadsteadStoreRecovering": (14, "1+0x30"),
    "RoadsteadClusterSetAside": (15, "1+0x30"),
    "RoadsteadNodesSetAside": (16, "2+0x30"),
}


def alert_case(series, firing, at="25m"):
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": at}
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [query | {"exp_samples": samples}],
    }


async def check_alerts(folder, cases):
    (folder / "cases.yaml").write_text(as_yaml({"rule_files": [str(ALERTS)], "tests": cases}))
    await run(promtool_program(), "test", "rules", folder / "cases.yaml")


async def test_each_alert_fires_for_its_fault_alone(tmp_path):
    cases = [alert_case(HEALTHY, [])]
    for name in {rule["alert"] for rule in RULES} - {FAILED, MISSED, NOT_RENEWED}:
        index, values = FAULTS[name]
        cases.append(alert_case(HEALTHY | {list(HEALTHY)[index]: values}, [name]))
    await check_alerts(tmp_path, cases)


async def test_the_backup_alerts_follow_the_cronjob(tmp_path):
    def case(name, firing, scheduled, succeeded, due="86400x120", suspend=0, cronjob="roadstead-backup"):
        """As kube-state-metrics has it, a minute a sample, in seconds. It leaves out a time that is unset."""
        series = {
            "created": "-200000x120",
            "spec_suspend": f"{suspend}x120",
            "status_last_schedule_time": scheduled,
            "status_last_successful_time": succeeded,
            "next_schedule_time": due,
        }
        labels = f'{{namespace="roadstead-system", cronjob="{cronjob}"}}'
        given = {f"kube_cronjob_{metric}{labels}": values for metric, values in series.items() if values}
        leaders = {f'roadstead_leading{{post="{post}"}}': "1x120" for post in ("quota", "dispatch")}
        return alert_case(given | leaders, firing, "2h") | {"name": name}

    yesterday = "-86000x120"
    cases = [
        case("it succeeded", [], "0x120", "-86000x1 90x118"),
        case("it is new", [], None, None),
        case("it began five minutes ago", [], "-86400x114 6900x5", yesterday),
        case("each scrape finds the next run going", [], "0+60x120", "-50+60x120", due="60+60x120"),
        case("it failed, and a later run succeeded", [], "0x120", "-86000x99 6000x20"),
        case("another CronJob failed", [], "0x120", None, due="0x120", cronjob="other"),
        case("it failed, or hangs", [FAILED], "0x120", yesterday),
        case("it has never succeeded", [FAILED], "0x120", None),
        case("it fails every minute", [FAILED], "0+60x120", yesterday, due="60+60x120"),
        case("it did not start", [MISSED], "-86400x120", yesterday, due="0x120"),
        case("it has never started", [MISSED], None, None, due="0x120"),
        case("it is suspended", [MISSED], "-86400x120", yesterday, due=None, suspend=1),
        case("certificates were renewed", [], "0x120", yesterday, cronjob="roadstead-certificates"),
        case("they were not", [NOT_RENEWED], "0x120", "-300000x120", cronjob="roadstead-certificates"),
    ]
    await check_alerts(tmp_path, cases)
