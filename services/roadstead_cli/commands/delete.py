"""`delete`."""

import sys
from argparse import Namespace
from dataclasses import replace

from roadstead.api.meta import DEFAULT_NAMESPACE, GROUP_LABEL, TENANT_LABEL, Metadata, read_metadata
from roadstead.api.objects import CONFIGURATION_NAME, DEFAULT_FLAVOR, read_type
from roadstead.api.parsing.documents import Document, DocumentError
from roadstead.api.resources import BY_KIND, Resource
from roadstead.api.tenants.queues import QUEUE_KINDS
from roadstead.client import ApiError
from roadstead.client.applying import prepare
from roadstead.errors import InvalidError, NotFoundError
from roadstead.jobs.services import is_service
from roadstead_cli.commands.targets import Target, read_targets, resource_named
from roadstead_cli.connection import connect
from roadstead_cli.files import read_manifests


def run(args: Namespace) -> int:
    """As with kubectl, one that cannot be deleted does not stop the others."""
    client = connect(args)
    if args.filename and (args.targets or args.selector or args.all):
        raise InvalidError("--filename", "cannot be used with names, --selector or --all")
    problems: list[str] = []
    if args.filename:
        documents = read_manifests(args.filename, recursive=args.recursive)
        targets = _targets(documents, args.namespace, problems)
    else:
        chosen = read_targets(args, needs_choice=True)
        each_name = [replace(each, names=[name]) for each in chosen for name in each.names] or chosen
        targets = [(each, False) for each in each_name]
    for target, may_be_gone in targets:
        try:
            deleted = client.delete(
                target.resource.plural,
                *target.names,
                namespace=target.scope,
                selector=target.selector,
                everything=args.all,
                missing_ok=args.ignore_not_found or may_be_gone,
            )
            for name in deleted:
                print(f'{target.resource.qualified} "{name}" deleted')
        except ApiError as error:
            if error.status not in (403, 404, 409):
                raise
            problems.append(str(error))
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return int(bool(problems))


def _targets(documents: list[Document], namespace: str, problems: list[str]) -> list[tuple[Target, bool]]:
    """Tenants come first. With each is whether it may have been made from one of those, and gone with it."""
    found: dict[tuple[Resource, str, str], Metadata] = {}
    stored = {id(each.document) for each in prepare(documents, namespace).sequence}
    for document in sorted(documents, key=lambda each: each.manifest.get("kind") != "Tenant"):
        is_carried = document.manifest.get("kind") == "ConfigMap" or is_service(document.manifest)
        if is_carried or id(document) not in stored:  # It is part of a job.
            continue
        resource, metadata = _identify(document, namespace)
        if metadata.name:
            found[resource, metadata.namespace, metadata.name] = metadata
        else:
            problems.append(
                f"{document.title}: metadata.name: is required; delete it by the name it was given"
            )
    tenants = {name for resource, _, name in found if resource.kind == "Tenant"}

    def may_be_derived(kind: str, metadata: Metadata) -> bool:
        if kind == "ResourceFlavor":
            return bool(tenants) and metadata.name == DEFAULT_FLAVOR["metadata"]["name"]
        return kind in QUEUE_KINDS and metadata.labels.get(TENANT_LABEL) in tenants

    return [
        (Target(resource, [name], where or DEFAULT_NAMESPACE), may_be_derived(resource.kind, metadata))
        for (resource, where, name), metadata in found.items()
    ]


def _identify(document: Document, namespace: str) -> tuple[Resource, Metadata]:
    """What `apply` would have stored it as."""
    try:
        resource = resource_named(read_type(document.manifest)[1])
        metadata = read_metadata(document.manifest, namespace if resource.namespaced else None)
    except NotFoundError as error:
        raise DocumentError(document.title, InvalidError("kind", str(error))) from None
    except InvalidError as error:
        raise DocumentError(document.title, error) from None
    if resource.kind == "Configuration":
        return resource, Metadata(CONFIGURATION_NAME)
    if resource.kind == "Pod" and (group := (metadata.labels | metadata.annotations).get(GROUP_LABEL)):
        return BY_KIND["PodGroup"], Metadata(group, namespace=metadata.namespace)
    return resource, metadata
