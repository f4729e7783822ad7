"""A ledger that the jobs write themselves: the witness of what really ran, where and when."""

from collections import Counter
from typing import NamedTuple

from tests.support.manifests import job


class Entry(NamedTuple):
    event: str
    name: str
    cluster: str
    pid: int


class JobLedger:
    def __init__(self, directory):
        self._directory = directory
        self._path = directory / "ledger"
        self._path.touch()
        self._entries, self._read = [], 0

    def job(self, name, work="true", **options):
        """Appends are atomic, so the order of the lines is the order in time."""
        note = f'echo "$1 {name} $ROADSTEAD_CLUSTER $$" >> {self._path}'
        script = f"note() {{ {note}; }}; trap 'note stop; exit 1' TERM; note start; {work}; note end"
        return job(name, script, **options)

    def gated_job(self, name, **options):
        """Runs until `open` is called with its name."""
        return self.job(name, f"until [ -e {self._directory}/gate-{name} ]; do sleep 0.05; done", **options)

    def open(self, *names):
        for name in names:
            (self._directory / f"gate-{name}").touch()

    def entries(self, event=None):
        with self._path.open("rb") as file:
            file.seek(self._read)
            news = file.read()
        self._read += len(news := news[: news.rfind(b"\n") + 1])
        self._entries += (
            Entry(*words[:3], int(words[3])) for words in map(str.split, news.decode().splitlines())
        )
        return [entry for entry in self._entries if event in (None, entry.event)]

    def count(self, event):
        return Counter(entry.name for entry in self.entries(event))

    def running(self):
        running = set()
        for entry in self.entries():
            (running.add if entry.event == "start" else running.discard)(entry.name)
        return running

    def peak(self, counts=lambda entry: True):
        """The most jobs that ever ran at once, of those that `counts` picks."""
        level = peak = 0
        for entry in filter(counts, self.entries()):
            level += 1 if entry.event == "start" else -1
            peak = max(peak, level)
        return peak
