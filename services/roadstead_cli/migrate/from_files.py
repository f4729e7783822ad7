"""Reads files and folders as a repository or an export has them, with much that is no manifest."""

import os
from collections.abc import Iterator
from pathlib import Path

from roadstead.api.parsing.documents import Document, DocumentError, Manifest, read_documents
from roadstead.api.resources import BY_KIND
from roadstead.errors import RoadsteadError
from roadstead.jobs.paths import find
from roadstead_cli.files import SUFFIXES, read_source
from roadstead_cli.migrate.findings import Effect, Finding, Subject
from roadstead_cli.migrate.inventory import Entry, Inventory, entry_of
from roadstead_cli.migrate.kueue_install import configurations_in

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_PATCH_FILES = (("patches", "*", "path"), ("patchesStrategicMerge", "*"), ("patchesJson6902", "*", "path"))
_RENDER = "check what is applied: `kubectl kustomize DIR` or `helm template`, piped to `migrate check -f -`"


def read_files(names: list[str]) -> Inventory:
    inventory, files = Inventory(), dict[str, list[Document]]()
    for name in dict.fromkeys(path for given in names for path in _files_in(given, inventory)):
        try:
            data, source = read_source(name)
        except OSError as error:
            if name in names:
                raise
            _note_unreadable(error, inventory)
            continue
        if name in names and not data.strip():  # As an export that failed leaves it.
            raise RoadsteadError(f"{source} is empty")
        files[name] = _parse(data, source, inventory)
    patches = {path for name, documents in files.items() for path in _patches_named(name, documents)}
    for name, documents in files.items():
        for document in documents:
            is_whole = Path(name).name not in _KUSTOMIZATIONS and Path(name).resolve() not in patches
            if is_whole and (entry := entry_of(document.manifest, document.place)):
                inventory.entries.append(entry)
            else:
                _take_other(document, inventory, is_whole=is_whole)
    if not (inventory.entries or inventory.findings):
        places = ("standard input" if name == "-" else name for name in names)
        raise RoadsteadError(f"there are no manifests in {', '.join(places)}")
    return inventory


def _files_in(name: str, inventory: Inventory) -> Iterator[str]:
    if name == "-" or not Path(name).is_dir():
        yield name
        return
    seen = set[Path]()
    walk = os.walk(name, onerror=lambda error: _note_unreadable(error, inventory), followlinks=True)
    for folder, below, files in walk:
        if (real := Path(folder).resolve()) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(each for each in below if each != ".git")
        yield from (
            str(Path(folder, each)) for each in sorted(files) if Path(each).suffix.lower() in SUFFIXES
        )


def _note_unreadable(error: OSError, inventory: Inventory) -> None:
    subject, problem = Subject(source=str(error.filename)), f"it cannot be read: {error.strerror}"
    inventory.findings.append(
        Finding(Effect.NOT_CHECKED, subject, "", problem, "make it readable, or remove it")
    )


def _parse(data: bytes, source: str, inventory: Inventory) -> list[Document]:
    documents = []
    try:
        for document in read_documents(data, source):
            documents.append(document)
    except DocumentError as error:
        text, subject = data.replace(b"\0", b""), Subject(source=source)  # UTF-16 has those.
        if b"apiVersion" not in text and b"kueue.x-k8s.io" not in text:
            inventory.skipped.append(source)
        elif b"{{" in text:
            inventory.findings.append(Finding(Effect.NOT_CHECKED, subject, "", "it is a template", _RENDER))
        else:
            problem = f"it cannot be read to its end: {error.cause}"
            inventory.findings.append(Finding(Effect.NOT_CHECKED, subject, "", problem, "correct the file"))
    return documents


def _patches_named(name: str, documents: list[Document]) -> Iterator[Path]:
    """A patch may look like a whole object."""
    for document in documents if Path(name).name in _KUSTOMIZATIONS else ():
        for _, path in (found for pattern in _PATCH_FILES for found in find(document.manifest, pattern)):
            if isinstance(path, str) and path.isprintable():
                yield Path(os.path.realpath(Path(name).parent / path))


def _take_other(document: Document, inventory: Inventory, *, is_whole: bool) -> None:
    """The values of Kueue's chart hold its Configuration."""
    if held := list(configurations_in(Entry(document.manifest, document.place))):
        inventory.entries += held
    elif _may_matter(document.manifest, is_whole=is_whole):
        problem = "it is about jobs or queues, but is not a whole manifest"
        subject = Subject(source=document.place)
        inventory.findings.append(Finding(Effect.NOT_CHECKED, subject, "", problem, _RENDER))
    else:
        inventory.skipped.append(document.place)


def _may_matter(manifest: Manifest, *, is_whole: bool) -> bool:
    """A patch that mentions Kueue, or a manifest that lacks its type."""
    if is_whole and manifest.keys().isdisjoint(("apiVersion", "kind")):
        return False
    return "kueue.x-k8s.io" in str(manifest) or (is_whole and str(manifest.get("kind")) in BY_KIND)
