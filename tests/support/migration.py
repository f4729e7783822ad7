"""What Kueue leaves in a cluster, and the answer of `migrate check -o json`."""

import json

from tests.support.external import saying, workload
from tests.support.kinds import deployment
from tests.support.manifests import as_yaml, config_map


class Result:
    def __init__(self, code, output):
        self.code, self.whole = code, json.loads(output)
        self.findings, self.usage = self.whole["findings"], self.whole["usage"]
        assert self.whole["ok"] == (code == 0) and all(each["remedy"] for each in self.findings)

    def having(self, effect):
        return [each for each in self.findings if effect in (None, each["effect"])]

    def about(self, name, effect=None):
        return [
            each for each in self.having(effect) if any(one.get("name") == name for one in each["objects"])
        ]

    def names(self, effect):
        return {one.get("name") for each in self.having(effect) for one in each["objects"]}

    def fields(self, effect):
        return [each["field"] for each in self.having(effect)]

    def problems(self, effect):
        return [each["problem"] for each in self.having(effect)]


def reference(owner):
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return names | {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}


def stored(item, owner=None):
    """As `kubectl get` prints it."""
    added = {"uid": f"uid-{item['metadata']['name']}", "resourceVersion": "1", "managedFields": [{}]}
    added["creationTimestamp"] = "2026-01-01T00:00:00Z"
    added |= {"ownerReferences": [reference(owner) | {"controller": True}]} if owner else {}
    return item | {"metadata": item["metadata"] | added}


def workload_of(*owners, name="", count=1):
    name = name or f"{owners[0]['kind'].lower()}-{owners[0]['metadata']['name']}"
    return stored(workload(name, 1, count, metadata={"ownerReferences": list(map(reference, owners))}))


def admitted(item, cpu, conditions=("QuotaReserved", "Admitted"), reclaimable=0, **more):
    count = item["spec"]["podSets"][0]["count"]
    held = {
        "name": "main",
        "count": count,
        "flavors": {"cpu": "default-flavor"},
        "resourceUsage": {"cpu": str(cpu)},
    }
    status = {
        "admission": {"clusterQueue": "main", "podSetAssignments": [held | more]},
        "conditions": [saying(each, True, each) for each in conditions],
        "reclaimablePods": [{"name": "main", "count": reclaimable}],
    }
    return item | {"status": status}


def kueue_install(settings, image="example.invalid/kueue:v0.19.2", *flags, namespace="default"):
    """Its Deployment, which has no replicas, and the ConfigMap that this mounts."""
    container = {"name": "manager", "image": image, "args": ["--config=/settings.yaml", *flags]}
    volume = {"name": "settings", "configMap": {"name": "settings"}}
    controller = deployment("controller", 0, namespace=namespace)
    del controller["metadata"]["labels"]
    controller["spec"]["template"]["spec"] = {"containers": [container], "volumes": [volume]}
    holder = config_map("settings", **{"settings.yaml": as_yaml(settings)})
    return [controller, holder | {"metadata": {"name": "settings", "namespace": namespace}}]
