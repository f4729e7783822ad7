"""Reads the files that a command is given, and writes those that hold secrets."""

import sys
from pathlib import Path

from roadstead.api.documents import Document, read_documents
from roadstead.errors import RoadsteadError

_SUFFIXES = (".yaml", ".yml", ".json")


def read_source(name: str) -> tuple[bytes, str]:
    """The content, and what to call it in a message."""
    return (sys.stdin.buffer.read(), "standard input") if name == "-" else (Path(name).read_bytes(), name)


def read_manifests(names: list[str], *, recursive: bool = False) -> list[Document]:
    documents: list[Document] = []
    for name in names:
        sources = [name]
        if name != "-" and Path(name).is_dir():
            found = Path(name).rglob("*") if recursive else Path(name).iterdir()
            sources = sorted(
                str(path) for path in found if path.suffix.lower() in _SUFFIXES and path.is_file()
            )
        for source in sources:
            documents += read_documents(*read_source(source))
    if not documents:
        places = ("standard input" if name == "-" else name for name in names)
        raise RoadsteadError(f"there are no manifests in {', '.join(places)}")
    return documents


def write_private(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.replace(path)
