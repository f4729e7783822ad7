"""What `doctor` checks on the hub: its version and CRDs, intake's permissions and the webhook."""

import re

from roadstead.api.crds import DEFINITIONS, KUEUE_NAMES, KUEUE_RESOURCES
from roadstead.api.kueue.frameworks import read_external
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND, LEASES, WORKLOADS, Resource
from roadstead.kube import doctor
from roadstead.kube.api import KubeApi, KubeError, path_of
from roadstead.kube.doctor import Permission
from roadstead.kube.operator_versions import check_operators
from roadstead.kube.webhook.server import CONFIGURATIONS, WebhookServer
from roadstead.protocol.messages import CheckResult
from roadstead.remedies import remedy
from roadstead_intake.hub.config_controller import FOLLOWED, WITH_STATUS
from roadstead_intake.hub.kueue_detector import KUEUE_LEASE
from roadstead_intake.store.view import FleetView

_LEAST_VERSION = (1, 32)


async def check_hub(
    api: KubeApi,
    webhook_server: WebhookServer,
    view: FleetView,
    kueue_evidence: str,
    errors: dict[str, str],
    default_queue: str,
) -> list[CheckResult]:
    results = doctor.check_errors(errors)
    if kueue_evidence:
        message = f"Kueue runs there ({kueue_evidence}), so jobs and queues are not taken from it"
        return [
            CheckResult("integration", "note", message, "docs/guides/moving.md has the cut-over"),
            *results,
        ]
    try:
        kinds = {kind.cluster_resource: kind for kind in view.registry.kinds.values() if not kind.queues_pods}
        served = await doctor.served(api, [*kinds, *FOLLOWED, WORKLOADS])
        results += check_version(await api.request("GET", "/version"))
        results += _check_crds([each.plural for each in KUEUE_RESOURCES if each not in served])
        installed = [kinds[each] for each in served if each in kinds]
        results += await check_operators(api, installed, has_direct_jobs=True)
        permissions = _own_permissions(default_queue) + doctor.webhook_permissions(webhook_server)
        jobs = [each for each in served if each in kinds and not kinds[each].queues_pods]
        for each in served:
            is_watched = each in jobs or each not in kinds
            permissions.append(Permission(each, "get list watch" if is_watched else "get"))
            if each in jobs:
                permissions += (
                    Permission(each, "patch"),
                    Permission(each, "patch", "status"),
                    Permission(each, "update", "finalizers"),
                )
        results += await doctor.check_permissions(api, permissions, "deploy/hub.yaml", "hub.extraRules")
        results += await _check_external_frameworks(api, view)
        if view.catalog.settings.object_retention_policies.deactivated_seconds is not None:
            results += await _check_deletion(api, jobs)
        return results + await doctor.check_webhook(api, webhook_server)
    except KubeError as error:
        return [*results, doctor.check_api_error(error, "intake")]


async def _check_deletion(api: KubeApi, resources: list[Resource]) -> list[CheckResult]:
    (found,) = await doctor.check_permissions(api, [Permission(each, "delete") for each in resources], "", "")
    if found.verdict == "ok":
        return []
    fix = remedy(
        "Apply deploy/hub-retention.yaml, and bind its role to intake's account",
        "Upgrade with the Helm value hub.deleteDeactivatedJobs=true",
    )
    return [CheckResult("retention", "problem", f"afterDeactivatedByKueue is set, and {found.message}", fix)]


async def _check_external_frameworks(api: KubeApi, view: FleetView) -> list[CheckResult]:
    """Unless intake may read a job, it cannot tell that job's children, and queues them a second time."""
    permissions: list[Permission] = []
    for version, kind in map(read_external, view.catalog.settings.integrations.external_frameworks):
        served = (await api.get(path_of(Resource("", "", version))) or {}).get("resources", ())
        plurals = (each["name"] for each in served if each["kind"] == kind and "/" not in each["name"])
        permissions += (Permission(Resource(kind, plural, version, True), "get") for plural in plurals)
    (found,) = await doctor.check_permissions(api, permissions, "", "")
    if found.verdict == "ok":
        return []
    message = f"{found.message}, so the Jobs and pods of those jobs are queued a second time"
    fix = remedy("Add that to the ClusterRole roadstead-hub", "Add that to the Helm value hub.extraRules")
    return [CheckResult("externalFrameworks", "problem", message, fix)]


def check_version(version: Manifest) -> list[CheckResult]:
    """An API server may emulate an earlier version, and a provider's minor may read `31+`."""
    keys = ("emulationMajor", "emulationMinor") if version.get("emulationMinor") else ("major", "minor")
    found = tuple(int(re.sub(r"\D.*", "", str(version.get(key, ""))) or 0) for key in keys)
    if not found[0] or found >= _LEAST_VERSION:
        return []
    least, message = "{}.{}".format(*_LEAST_VERSION), "it runs Kubernetes {}.{}".format(*found)
    message += f". Before {least} a Job's managedBy is off by default, so a Job on the hub never completes"
    return [CheckResult("Kubernetes", "problem", message, f"Upgrade the hub to Kubernetes {least} or later")]


def _check_crds(missing: list[str]) -> list[CheckResult]:
    if not missing:
        return [CheckResult("CRDs", "ok", "Kueue's kinds are served as v1beta2")]
    ours = remedy("Apply deploy/crds.yaml", "Upgrade with the Helm value hub.crds=true")
    fix = f"{ours}, or apply the CRDs of Kueue 0.15 or later"
    return [CheckResult("CRDs", "problem", f"it does not serve {', '.join(missing)} as v1beta2", fix)]


def _own_permissions(default_queue: str) -> list[Permission]:
    return [
        doctor.ADMIT,
        Permission(WORKLOADS, "create patch delete"),
        Permission(WORKLOADS, "patch", "status"),
        Permission(BY_KIND["ClusterQueue"], "patch"),
        *(Permission(BY_KIND[kind], "patch", "status") for kind in WITH_STATUS),
        *(Permission(DEFINITIONS, "get patch", name=name) for name in KUEUE_NAMES),
        Permission(LEASES, "list watch", name=KUEUE_LEASE),
        Permission(CONFIGURATIONS["mutate"], "list watch"),
        Permission(BY_KIND["LocalQueue"], "create" if default_queue else ""),
    ]
