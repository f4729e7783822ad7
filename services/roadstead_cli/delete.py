"""`delete`."""

import sys
from argparse import Namespace
from dataclasses import replace

from roadstead.api.documents import Document, DocumentError
from roadstead.api.meta import GROUP_LABEL, read_metadata
from roadstead.api.objects import CONFIGURATION_NAME, read_type
from roadstead.api.resources import BY_KIND
from roadstead.client import ApiError
from roadstead.errors import InvalidError, NotFoundError
from roadstead_cli.files import read_manifests
from roadstead_cli.targets import Target, connect, read_targets, resource_named


def run(args: Namespace) -> int:
    client = connect(args)
    if args.filename and (args.targets or args.selector or args.all):
        raise InvalidError("--filename", "cannot be used with names, --selector or --all")
    if args.filename:
        documents = read_manifests(args.filename, recursive=args.recursive)
        # A ConfigMap is part of the job that it came with.
        targets = [
            _target(each, args.namespace) for each in documents if each.manifest.get("kind") != "ConfigMap"
        ]
        targets = list({(each.resource, each.namespace, *each.names): each for each in targets}.values())
    else:
        chosen = read_targets(args, needs_choice=True)
        targets = [replace(each, names=[name]) for each in chosen for name in each.names] or chosen
    failed = False
    for target in targets:  # As with kubectl, one that is missing does not stop the others.
        try:
            deleted = client.delete(
                target.resource.plural,
                *target.names,
                namespace=target.scope,
                selector=target.selector,
                everything=args.all,
                missing_ok=args.ignore_not_found,
            )
            for name in deleted:
                print(f'{target.resource.qualified} "{name}" deleted')
        except ApiError as error:
            if error.status != 404:
                raise
            print(f"error: {error}", file=sys.stderr)
            failed = True
    return int(failed)


def _target(document: Document, namespace: str) -> Target:
    try:
        resource = resource_named(read_type(document.manifest)[1])
        metadata = read_metadata(document.manifest, namespace if resource.namespaced else None)
        name = CONFIGURATION_NAME if resource.kind == "Configuration" else metadata.name
        if resource.kind == "Pod" and metadata.labels.get(GROUP_LABEL):
            resource, name = BY_KIND["PodGroup"], metadata.labels[GROUP_LABEL]
        if not name:
            raise InvalidError("metadata.name", "is required to delete an object")
    except NotFoundError as error:
        raise DocumentError(document.title, InvalidError("kind", str(error))) from None
    except InvalidError as error:
        raise DocumentError(document.title, error) from None
    return Target(resource, [name], metadata.namespace)
