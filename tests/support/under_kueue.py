"""What Kueue leaves behind: its webhooks, its Workloads, and its marks on the jobs that it started."""

from datetime import UTC, datetime

from tests.support import kinds
from tests.support.manifests import job, kueue

K = "kueue.x-k8s.io/"
IN_USE = [f"{K}resource-in-use"]
SERVICE = {
    "service": {"namespace": "kueue-system", "name": "kueue-webhook-service", "path": "/convert", "port": 443}
}
WEBHOOKS = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "MutatingWebhookConfiguration",
    "metadata": {"name": "kueue"},
    "webhooks": [
        {
            "name": "mclusterqueue.kb.io",
            "clientConfig": SERVICE,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
    ],
}
SPOT = {"nodeLabels": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]}
_ON_SPOT = {"nodeSelector": SPOT["nodeLabels"], "tolerations": SPOT["tolerations"]}


def started_job(name, **options):
    """On the flavor `spot`."""
    manifest = job(name, pod=_ON_SPOT, **options)
    marks = {"labels": {f"{K}podset": "main"}, "annotations": {f"{K}workload": f"old-{name}"}}
    manifest["spec"]["template"]["metadata"] = marks
    return manifest


def kueues_pod(pod, *, is_started):
    pod["metadata"]["labels"][f"{K}managed"] = "true"
    pod["metadata"]["annotations"][f"{K}role-hash"] = "main"
    pod["metadata"]["finalizers"] = [f"{K}managed"]
    pod["spec"] |= _ON_SPOT if is_started else {"schedulingGates": [{"name": f"{K}admission"}]}
    return pod


def workload(name, count=1, *, owners=(), on="", queue="", cluster="", labels=None, **spec):
    """Admitted if it is `on` a flavor. Each pod has one CPU."""
    pod_sets = [{"name": "main", "count": count, "template": kinds.template()}]
    references = [
        {key: each[key] for key in ("apiVersion", "kind")}
        | {key: each["metadata"][key] for key in ("name", "uid")}
        for each in owners
    ]
    metadata = {"namespace": "", "ownerReferences": references, "finalizers": IN_USE, "labels": labels or {}}
    item = kueue("Workload", name, {"queueName": "main", "podSets": pod_sets} | spec, **metadata)
    if on:
        assignment = {
            "name": "main",
            "count": count,
            "flavors": {"cpu": on},
            "resourceUsage": {"cpu": str(count)},
        }
        held = {"status": "True", "reason": "Admitted", "lastTransitionTime": f"{datetime.now(UTC):%FT%TZ}"}
        item["status"] = {
            "admission": {"clusterQueue": queue, "podSetAssignments": [assignment]},
            "conditions": [held | {"type": kind, "message": ""} for kind in ("QuotaReserved", "Admitted")],
        } | ({"clusterName": cluster} if cluster else {})
    return item


async def leave_workload(team, name, owners, count=1, **options):
    """`owners` are as kubectl names them."""
    items = [await team.get(each) for each in owners]
    item = workload(name, count, owners=items, queue=team.name, **options)
    status = item.pop("status", None)
    await team.apply(item)
    if status:
        await team.patch(f"workload/{name}", {"status": status}, "--subresource=status")


def lease(holder):
    spec = {
        "holderIdentity": holder,
        "leaseDurationSeconds": 600,
        "renewTime": f"{datetime.now(UTC):%FT%T.%fZ}",
    }
    metadata = {"name": "c1f6bfd2.kueue.x-k8s.io", "namespace": "default"}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
