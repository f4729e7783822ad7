"""Draws the manual's plots: `python -m benchmarks.plots SERIES FOLDER`, with the `plots` extra installed."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def cpu(axes, micros):
    bars = axes.barh(list(micros), list(micros.values()))
    axes.bar_label(bars, fmt="%.0f", padding=3)
    axes.invert_yaxis()
    axes.set(title="CPU for each job", xlabel="microseconds")


def latency(axes, times):
    axes.ecdf(times)
    axes.set(title="Submit to started", xlabel="milliseconds", ylabel="share of jobs", xlim=0)
    axes.grid(alpha=0.3)


def soak(axes, series):
    samples = series["samples"]
    minutes = [number * series["seconds"] / 60 for number in range(len(samples))]
    labels = {"worker-0": "an agent", "disk": "streams on disk"}
    for name in ("nats", "intake", "quota", "dispatch", *labels):
        style = "--" if name == "disk" else "-"
        axes.plot(minutes, [each[name] / 1e6 for each in samples], style, label=labels.get(name, name))
    axes.set(title="Memory and disk under a steady load", xlabel="minutes", ylabel="MB", ylim=0)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def main(series, folder):
    for name, values in json.loads(series.read_text()).items():
        figure = Figure((6.4, 2.8), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        {"cpu": cpu, "latency": latency, "soak": soak}[name](axes, values)
        figure.savefig(folder / f"bench-{name}.png", dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
