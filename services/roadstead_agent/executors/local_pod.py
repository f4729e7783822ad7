"""A pod on disk. Its folder says all there is to know, so any later agent can adopt it.

The pod's processes inherit a lock on `pod.json`. Unlike a process id, a lock cannot outlive its holders.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from roadstead_agent.executors.pod_commands import PodPlan

_RUNNER = Path(__file__).with_name("pod_runner.py")
# If a whole machine is being killed, an agent may see its pods die a moment before it does.
_DOUBT_SECONDS = 1.0


class LocalPod:
    def __init__(self, directory: Path, plan: PodPlan) -> None:
        self.directory = directory
        self.plan = plan
        self.code: int | None = None
        self.ended_at = 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._seen_alive = False

    @classmethod
    def load(cls, directory: Path) -> "LocalPod | None":
        try:
            return cls(directory, msgspec.json.decode((directory / "pod.json").read_bytes(), type=PodPlan))
        except (FileNotFoundError, msgspec.DecodeError):
            return None  # Its agent died while writing it, so it never started.

    def start(self) -> None:
        (self.directory / "work").mkdir(parents=True)
        (self.directory / "pod.json").write_bytes(msgspec.json.encode(self.plan))
        with (self.directory / "pod.json").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", _RUNNER, self.directory],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self._seen_alive = True

    def has_ended(self) -> bool:
        """Once it has, `code` is its exit code, or None if it vanished without one."""
        alive = self._is_locked()  # Before the exit file is read: the runner writes that, and then dies.
        exit_file = self.directory / "exit"
        if not exit_file.exists():
            self._seen_alive |= alive
            if not alive:
                self._reap()
            return not alive
        self.ended_at = exit_file.stat().st_mtime
        text = exit_file.read_text()
        self.code = int(text) if text else None  # A power cut can leave it empty.
        if self.code == -signal.SIGKILL and not (self.directory / "witnessed").exists():
            if not self._seen_alive:
                self.code = None  # Killed along with its agent, which says nothing about the job.
            elif time.time() - self.ended_at < _DOUBT_SECONDS:
                return False
            else:
                (self.directory / "witnessed").touch()
        self._reap()
        return True

    def _reap(self) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError, PermissionError):  # Only strays and a dying runner are left.
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def _is_locked(self) -> bool:
        with (self.directory / "pod.json").open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, FileNotFoundError, ValueError):
            if self._is_locked():
                os.killpg(
                    self._process.pid if self._process else int((self.directory / "pid").read_text()), number
                )
