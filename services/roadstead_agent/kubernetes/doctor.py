"""The checks that `roadstead doctor` asks of a Kubernetes worker."""

from collections.abc import Mapping

from roadstead.api.resources import (
    BY_KIND,
    CONFIG_MAPS,
    JOBS,
    LEASES,
    NODES,
    PODS,
    RAY_CLUSTERS,
    SERVICES,
    WORKLOADS,
    Resource,
)
from roadstead.fleet.worker_config import BESIDE_KUEUE, WorkerConfig
from roadstead.kube import doctor
from roadstead.kube.api import KubeApi, KubeError
from roadstead.kube.doctor import Permission
from roadstead.kube.events import EVENTS
from roadstead.kube.operator_versions import check_operators
from roadstead.kube.webhook.server import CONFIGURATIONS, WebhookServer
from roadstead.protocol.messages import CheckResult
from roadstead.remedies import remedy
from roadstead_agent.kubernetes.config_watch import KINDS, kueue_remedy
from roadstead_agent.kubernetes.provisioning_requests import (
    NOT_SERVED,
    PROVISIONING_REQUESTS,
    PROVISIONING_RESOURCES,
)
from roadstead_agent.settings import AgentSettings


async def check_worker(
    api: KubeApi,
    settings: AgentSettings,
    config: WorkerConfig,
    webhook_server: WebhookServer | None,
    errors: Mapping[str, str],
) -> list[CheckResult]:
    results = doctor.check_errors(errors)
    if config.beside_kueue:
        results.append(CheckResult("admission", "problem", BESIDE_KUEUE, kueue_remedy(settings.on_hub)))
    results += (
        CheckResult("queues", "problem", each, "Correct or delete it") for each in config.unusable[:5]
    )
    try:
        kinds = {kind.cluster_resource: kind for kind in config.registry.kinds.values()}
        served = await doctor.served(api, [*kinds, WORKLOADS, *(BY_KIND[kind] for kind in KINDS)])
        results.append(_check_queues(settings, config, served))
        installed = [kinds[each] for each in served if each in kinds]
        results += await check_operators(api, installed, has_direct_jobs=webhook_server is not None)
        results += _check_kinds(config, [each.resource.kind for each in installed])
        permissions = _permissions(
            settings,
            [each for each in served if each in kinds and each.kind in (*(config.kinds or ()), "Job")],
        )
        permissions += (Permission(each, "list watch") for each in served if each.kind in KINDS)
        if config.catalog.every("Topology"):
            permissions.append(Permission(PODS, "patch"))
        if config.catalog.every("ProvisioningRequestConfig"):
            if not await doctor.served(api, [PROVISIONING_REQUESTS]):
                fix = "Turn ProvisioningRequests on in its autoscaler, or take the check off its queues"
                results.append(CheckResult("provisioning", "problem", NOT_SERVED, fix))
            permissions += (Permission(each, "create list watch delete") for each in PROVISIONING_RESOURCES)
        if webhook_server is not None:
            permissions += doctor.webhook_permissions(webhook_server)
            results += await doctor.check_webhook(api, webhook_server)
        roles = "deploy/agent-rbac.yaml", _value(settings, "extraRules")
        return results + await doctor.check_permissions(api, permissions, *roles)
    except KubeError as error:
        return [*results, doctor.check_api_error(error, "the agent")]


def _value(settings: AgentSettings, name: str) -> str:
    """An agent on the hub is always the manager's chart's. Another may be."""
    return f"localAgent.{name}" if settings.on_hub else f"{name} (localAgent.{name} in the manager's chart)"


def _check_queues(settings: AgentSettings, config: WorkerConfig, served: list[Resource]) -> CheckResult:
    if settings.asks_kueue and WORKLOADS not in served:
        return CheckResult("CRDs", "problem", "it serves no v1beta2 Workloads", "Install Kueue 0.15 or later")
    if settings.quota_from_nodes:
        return CheckResult("CRDs", "ok", "its quota is that of its nodes")
    if settings.asks_kueue or config.catalog.every("ClusterQueue"):
        return CheckResult(
            "CRDs",
            "ok",
            "its own queues apply"
            if config.has_quota or settings.asks_kueue
            else "it has no quota of its own",
        )
    queues = remedy("give the agent --queues", f"set the Helm value {_value(settings, 'queues')}")
    fix = f"Apply a ClusterQueue there, or {queues}"
    return CheckResult(
        "CRDs", "problem", "it serves Kueue's kinds and has no ClusterQueue, so it admits nothing", fix
    )


def _check_kinds(config: WorkerConfig, installed: list[str]) -> list[CheckResult]:
    results = [CheckResult("operators", "ok", f"it serves {', '.join(config.kinds or ()) or 'no kind'}")]
    if unserved := [kind for kind in installed if kind not in (*(config.kinds or ()), "PodGroup")]:
        message = f"it has the CRD of {', '.join(unserved)}, which its role or its admission mode leaves out"
        results.append(CheckResult("operators", "note", message))
    return results


def _permissions(settings: AgentSettings, jobs: list[Resource]) -> list[Permission]:
    permissions = [Permission(each, "create get list watch patch delete") for each in jobs]
    permissions += (
        Permission(PODS, "list watch delete"),
        Permission(EVENTS, "list watch"),
        Permission(NODES, "list watch"),
        Permission(PODS, "get", "log"),
        Permission(CONFIG_MAPS, "get create update"),
        Permission(SERVICES, "get create update delete"),
    )
    if BY_KIND["RayJob"] in jobs:
        permissions.append(Permission(RAY_CLUSTERS, "get delete"))
    permissions.append(Permission(LEASES, "create get patch", namespace=settings.system_namespace))
    if settings.on_hub or settings.webhook:
        permissions += (doctor.ADMIT, Permission(JOBS, "patch", "status"))
    if settings.asks_kueue:
        permissions.append(Permission(WORKLOADS, "create list watch patch delete"))
    else:
        permissions.append(Permission(CONFIGURATIONS["mutate"], "list watch"))
    return [*permissions, Permission(BY_KIND["Namespace"], "create" if settings.create_namespaces else "")]
