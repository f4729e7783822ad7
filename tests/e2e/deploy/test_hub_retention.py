"""Intake may delete a hub's jobs only if the chart is asked for that."""

import pytest
import yaml

RENDER = ("template", "r", "deploy/charts/roadstead", "-n", "roadstead-system", "--kube-version=v1.34.0")


@pytest.mark.parametrize("is_asked", [False, True])
async def test_the_role_is_bound_only_on_request(helm, is_asked):
    done = await helm(*RENDER, f"--set=hub.enabled=true,hub.deleteDeactivatedJobs={str(is_asked).lower()}")
    items = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
    kinds = sorted(each["kind"] for each in items if "hub-retention" in each["metadata"]["name"])
    assert kinds == ["ClusterRole", "ClusterRoleBinding"] * is_asked
