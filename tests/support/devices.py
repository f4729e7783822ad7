"""Manifests of dynamic resource allocation."""

from tests.support.manifests import configuration, job

VERSION = "resource.k8s.io/v1"
CLASS, DEVICE = "gpu.example.com", "example.com/gpu"
MEMORY = "gpu.memory"


def mappings(by_resource=None):
    entries = (by_resource or {DEVICE: [CLASS]}).items()
    listed = [{"name": name, "deviceClassNames": classes} for name, classes in entries]
    return configuration(resources={"deviceClassMappings": listed})


def exactly(count, device_class=CLASS, **fields):
    return {"exactly": {"deviceClassName": device_class, "count": count, **fields}}


def first_available(*choices):
    """Each is a count and a class."""
    return {
        "firstAvailable": [
            {"name": f"choice-{index}", "deviceClassName": device_class, "count": count}
            for index, (count, device_class) in enumerate(choices)
        ]
    }


def claim_template(*requests, name="gpus", namespace="default"):
    """A request may be just a count."""
    listed = [
        {"name": f"request-{index}"} | (exactly(each) if isinstance(each, int) else each)
        for index, each in enumerate(requests)
    ]
    head = {"apiVersion": VERSION, "kind": "ResourceClaimTemplate"}
    metadata = {"name": name, "namespace": namespace}
    return head | {"metadata": metadata, "spec": {"spec": {"devices": {"requests": listed}}}}


def claims(*templates):
    """For a pod's spec."""
    named = enumerate(templates or ["gpus"])
    return {"resourceClaims": [{"name": f"c{n}", "resourceClaimTemplateName": each} for n, each in named]}


def claiming(name, *templates, **options):
    return job(name, pod=claims(*templates), **options)


def by_counter():
    """A Configuration that charges `CLASS` by its memory."""
    selector = {"cel": {"expression": f"device.driver == '{CLASS}'"}}
    settings = mappings({MEMORY: [CLASS]})
    counter = {"name": "memory", "driver": CLASS, "deviceSelector": selector}
    settings["resources"]["deviceClassMappings"][0]["sources"] = [{"counter": counter}]
    return settings


def selecting(expression, count=1):
    return exactly(count, selectors=[{"cel": {"expression": expression}}])


def device_class(*expressions):
    spec = {"selectors": [{"cel": {"expression": each}} for each in expressions]}
    return {"apiVersion": VERSION, "kind": "DeviceClass", "metadata": {"name": CLASS}, "spec": spec}


def partitions(node, *sizes):
    """A ResourceSlice with a device of each size, in Gi."""
    devices = [
        {
            "name": f"part-{index}",
            "attributes": {"profile": {"string": f"{size}gb"}, f"{CLASS}/index": {"int": index}},
            "capacity": {"memory": {"value": f"{size}Gi"}},
            "consumesCounters": [{"counterSet": "gpu", "counters": {"memory": {"value": f"{size}Gi"}}}],
        }
        for index, size in enumerate(sizes)
    ]
    spec = {
        "driver": CLASS,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "sharedCounters": [{"name": "gpu", "counters": {"memory": {"value": "80Gi"}}}],
        "devices": devices,
    }
    return {"apiVersion": VERSION, "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}
