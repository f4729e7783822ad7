"""Reads the files that a command is given, and writes those that hold secrets."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from roadstead.api.parsing.documents import Document, read_documents
from roadstead.errors import RoadsteadError
from roadstead_cli.output.terminal import is_file, printable

SUFFIXES = (".yaml", ".yml", ".json")


def read_source(name: str) -> tuple[bytes, str]:
    """The content, and what to call it in a message."""
    return (sys.stdin.buffer.read(), "standard input") if name == "-" else (Path(name).read_bytes(), name)


def read_manifests(names: list[str], *, recursive: bool = False, warns: bool = True) -> list[Document]:
    documents: list[Document] = []
    for name in names:
        sources = [name]
        if name != "-" and Path(name).is_dir():
            found = Path(name).rglob("*") if recursive else Path(name).iterdir()
            sources = sorted(
                str(path) for path in found if path.suffix.lower() in SUFFIXES and path.is_file()
            )
        for source in sources:
            documents += read_documents(*read_source(source))
    if not documents:
        places = ("standard input" if name == "-" else name for name in names)
        raise RoadsteadError(f"there are no manifests in {', '.join(places)}")
    for document in documents if warns else ():
        for note in document.notes:
            print(printable(f"note: {document.title}: {note}"), file=sys.stderr)
    return documents


def write_private(path: Path, content: bytes) -> None:
    """It is always a new file, so nobody else has it open, and it gets its name only once it is whole."""
    draft = Path(f"{path}.new")
    draft.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def print_secret(text: str, end: str = "\n") -> None:
    _protect_standard_output()
    print(text, end=end)


def print_secret_bytes(content: IO[bytes]) -> None:
    _protect_standard_output()
    shutil.copyfileobj(content, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _protect_standard_output() -> None:
    """A file that the shell made for `>` has only its umask's protection."""
    if is_file(sys.stdout):
        with suppress(PermissionError):  # It is somebody else's, and the secret may not come again.
            os.fchmod(sys.stdout.fileno(), 0o600)
