"""Finds Kueue's own installation among the objects: its controller, its version and its Configuration."""

import re
from collections.abc import Iterator
from contextlib import suppress

from roadstead.api.kueue.types import GROUP
from roadstead.api.parsing.documents import DocumentError, Manifest, read_documents
from roadstead.api.resources import BY_KIND, CONFIG_MAPS
from roadstead.jobs.paths import dig, find
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead_cli.migrate.findings import Effect, Finding, Subject
from roadstead_cli.migrate.inventory import Entry, Inventory, entry_of

OPERATOR_KIND = ("kueue.openshift.io", "Kueue")
RED_HAT_LABEL = "kueue.openshift.io/managed"

_CONFIGURATION = BY_KIND["Configuration"]
_POD = ("spec", "template", "spec")
_OLD_IMAGE = re.compile(r".*/kueue:v0\.([0-9]|1[0-4])\..*")


def is_controller(deployment: Entry) -> bool:
    """A mirror may give its image any name, and a chart its Deployment, but hardly both."""
    names = [deployment.name, *_images(deployment), str(deployment.manifest["metadata"].get("labels"))]
    return bool(_flag(deployment, "config")) and any("kueue" in each for each in names)


def mounted_config_maps(deployment: Entry) -> list[str]:
    places = (("configMap", "name"), ("projected", "sources", "*", "configMap", "name"))
    return [
        str(name) for each in places for _, name in find(deployment.manifest, (*_POD, "volumes", "*", *each))
    ]


def gates_on_command_line(deployment: Entry) -> dict[str, bool]:
    pairs = (each.partition("=") for each in _flag(deployment, "feature-gates").split(",") if each.strip())
    return {name.strip(): value.strip().lower() in ("true", "t", "1") for name, _, value in pairs}


def _images(deployment: Entry) -> list[str]:
    return [str(image) for _, image in find(deployment.manifest, (*_POD, "containers", "*", "image"))]


def _flag(deployment: Entry, name: str) -> str:
    parts = (find(deployment.manifest, (*_POD, "containers", "*", part, "*")) for part in ("command", "args"))
    words = "\n".join(str(word) for part in parts for _, word in part)
    found = re.search(rf"^--?{name}[=\n](.*)", words, re.MULTILINE)
    return found[1] if found else ""


def configurations_in(holder: Entry) -> Iterator[Entry]:
    """Those that it has as text, as a ConfigMap and the values of Kueue's chart do."""
    for pattern in (("data", "*"), ("managerConfig", "controllerManagerConfigYaml")):
        for _, text in find(holder.manifest, pattern):
            with suppress(DocumentError):  # Kueue could not have loaded it either.
                is_likely = isinstance(text, str) and _CONFIGURATION.group in text
                for document in read_documents(text.encode()) if is_likely else ():
                    entry = entry_of(document.manifest, holder.source)
                    if entry and entry.is_built_in and entry.kind == _CONFIGURATION.kind:
                        yield entry


def find_configurations(inventory: Inventory) -> list[Entry]:
    """Each different one. Red Hat's resource counts only if the Configuration that it leads to is missing."""
    found = inventory.every(_CONFIGURATION.kind)
    for holder in inventory.entries:
        if (holder.group, holder.kind) == (CONFIG_MAPS.group, CONFIG_MAPS.kind):
            found += configurations_in(holder._replace(source=holder.source or f"in {holder.subject}"))
    found = found or [_as_configuration(each) for each in _operators(inventory)]
    return [
        each for n, each in enumerate(found) if all(each.manifest != other.manifest for other in found[:n])
    ]


def _operators(inventory: Inventory) -> list[Entry]:
    return [each for each in inventory.entries if (each.group, each.kind) == OPERATOR_KIND]


def _as_configuration(operator: Entry) -> Entry:
    """The settings of Red Hat's resource that decide what is queued."""
    given = dig(operator.manifest, ("spec", "config"))
    kinds = (
        str(name).replace("BatchJob", "Job") for _, name in find(given, ("integrations", "frameworks", "*"))
    )
    manifest: Manifest = {
        "apiVersion": _CONFIGURATION.api_version,
        "kind": _CONFIGURATION.kind,
        "metadata": {},
        "integrations": {
            "frameworks": [
                BUILT_IN_KINDS[each].framework if each in BUILT_IN_KINDS else each for each in kinds
            ]
        },
        "managedJobsNamespaceSelector": {"matchLabels": {RED_HAT_LABEL: "true"}},
        "manageJobsWithoutQueueName": dig(given, ("workloadManagement", "labelPolicy")) == "None",
    }
    return Entry(manifest, f"made from {operator.subject}")


def too_old(subject: Subject) -> Finding:
    problem = "this Kueue is older than 0.15, so its CRDs do not serve v1beta2, which Roadstead reads"
    return Finding(Effect.NOT_QUEUED, subject, "", problem, "upgrade Kueue first")


def check_install(inventory: Inventory) -> Iterator[Finding]:
    for each in _operators(inventory):
        problem = "Roadstead does not read it, and its operator would bring Kueue's controller back"
        remedy = "stop the operator, and apply the Configuration in its ConfigMap kueue-manager-config"
        yield Finding(Effect.NEEDED, each.subject, "", problem, remedy)
    for each in () if inventory.is_live else inventory.entries:  # A cluster says what it serves.
        if each.kind == "CustomResourceDefinition" and each.name == f"workloads.{GROUP}":
            versions = [name for _, name in find(each.manifest, ("spec", "versions", "*", "name"))]
            if versions and "v1beta2" not in versions:
                yield too_old(each.subject)
        elif each.kind == "Deployment" and any(map(_OLD_IMAGE.fullmatch, _images(each))):
            yield too_old(each.subject)
