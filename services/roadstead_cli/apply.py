"""`apply` and `delete`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from roadstead.api.documents import MAX_BODY_BYTES, Document, DocumentError
from roadstead.api.meta import GROUP_LABEL, encode_manifest, read_metadata
from roadstead.api.objects import CONFIGURATION_NAME, read_type
from roadstead.api.resources import BY_KIND
from roadstead.client import ApiError, Client, route
from roadstead.errors import InvalidError, NotFoundError
from roadstead_cli.files import read_manifests
from roadstead_cli.targets import Target, connect, read_targets, resource_named


def apply(args: Namespace) -> None:
    client, dry_run = connect(args), args.dry_run == "server"
    requests = list(_requests(read_manifests(args.filename, recursive=args.recursive)))
    if len(requests) > 1 and not dry_run:  # So that an invalid document stores nothing, as in one request.
        for documents, body in requests:
            _submit(client, documents, body, args.namespace, dry_run=True)
    for documents, body in requests:
        for item in _submit(client, documents, body, args.namespace, dry_run=dry_run):
            kind = BY_KIND[item["kind"]].qualified if item["kind"] in BY_KIND else item["kind"].lower()
            name = f"{kind}/{item['name']}"
            print(name, item["action"], *["(server dry run)"] * dry_run)
            for note in item["notes"]:
                print(f"note: {name}: {note}", file=sys.stderr)


def _requests(documents: list[Document]) -> Iterator[tuple[list[Document], bytes]]:
    batch: list[Document] = []
    parts: list[bytes] = []
    size = 0
    for document in documents:
        data = msgspec.json.encode(document.manifest) + b"\n"
        if len(data) > MAX_BODY_BYTES:
            try:
                encode_manifest(document.manifest)
            except InvalidError as error:
                raise DocumentError(document.title, error) from None
        if size + len(data) > MAX_BODY_BYTES:
            yield batch, b"".join(parts)
            batch, parts, size = [], [], 0
        batch.append(document)
        parts.append(data)
        size += len(data)
    yield batch, b"".join(parts)


def _submit(
    client: Client, documents: list[Document], body: bytes, namespace: str, *, dry_run: bool
) -> list[dict[str, str]]:
    try:
        return list(
            client.call("POST", route("submit"), {"namespace": namespace, "dryRun": dry_run}, body)["items"]
        )
    except ApiError as error:
        if (index := error.body.get("index")) is None:
            raise
        raise DocumentError(
            documents[index].title, InvalidError(error.body["field"], error.body["problem"])
        ) from None


def delete(args: Namespace) -> int:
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
        query = {**target.query, "all": args.all, "ignoreNotFound": args.ignore_not_found}
        try:
            for name in client.call("DELETE", route(target.resource.plural), query)["deleted"]:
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
