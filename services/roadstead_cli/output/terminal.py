"""Standard output and error, through which no user's text can steer a terminal."""

import io
import os
import re
import stat
import sys
from typing import Any, TextIO, cast

# C0 and C1 controls, line separators, what changes the direction of text, and what cannot be encoded.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
CONTROL = re.compile(f"[{_CONTROLS}]")
_CONTROL_OR_BREAK = re.compile(rf"[\t\n{_CONTROLS}]")
# A program's colours and carriage returns change only how its own lines look.
_CONTROL_IN_LOG = re.compile(rf"(?P<kept>\x1b\[[0-9;:]*m|\r)|[{_CONTROLS}]")


def _escape(match: re.Match[str]) -> str:
    """JSON may hold those past C0 as they are, so they get the escapes that it reads."""
    if match.lastgroup == "kept":
        return match[0]
    return repr(match[0])[1:-1] if match[0] < " " else f"\\u{ord(match[0]):04x}"


def printable(value: object) -> str:
    """On one line, and as wide as it will be shown."""
    return _CONTROL_OR_BREAK.sub(_escape, str(value))


def printable_log(text: str) -> str:
    return _CONTROL_IN_LOG.sub(_escape, text)


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(CONTROL.sub(_escape, text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def escape_output() -> None:
    """For the rest of the process, so that it covers argparse, log lines and tracebacks too."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that the locale lacks.
    sys.stdout, sys.stderr = (cast("TextIO", _Escaping(unescaped(each))) for each in (sys.stdout, sys.stderr))


def unescaped(stream: TextIO) -> TextIO:
    """For what needs controls of its own."""
    wrapper: object = stream
    return wrapper.stream if isinstance(wrapper, _Escaping) else stream


def is_file(stream: TextIO) -> bool:
    return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)


def exact_yaml(text: str) -> str:
    """The same documents with no control outside an escape, since only double quotes allow one."""
    if not CONTROL.search(text):
        return text
    import yaml

    return str(yaml.serialize_all(yaml.compose_all(text, yaml.SafeLoader), width=2**16))
