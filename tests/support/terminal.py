"""A command on a pseudo-terminal."""

import os
import pty
import subprocess
import termios
from contextlib import suppress


class Terminal:
    def __init__(self, command, env, stdout=None):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 200))
        os.set_blocking(self._ours, False)
        self._shown = b""
        self.process = subprocess.Popen(
            command, stdin=theirs, stdout=stdout or theirs, stderr=theirs, env=env, start_new_session=True
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        os.close(self._ours)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    @property
    def shown(self):
        with suppress(OSError):
            while chunk := os.read(self._ours, 2**16):
                self._shown += chunk
        return self._shown.decode(errors="replace")

    @property
    def is_over(self):
        """Reads as well, since a command stalls when its terminal is full."""
        return self.shown is not None and self.process.poll() is not None
