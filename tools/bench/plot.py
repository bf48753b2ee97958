"""Speeds as a bar chart: a bar for each median, and a whisker from the least to the most."""

from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from .results import Results
from .speed import PHASES, rates


def plot(results: Results, path: Path) -> None:
    lengths = sorted({series.prompt_tokens for series in results.speed})
    height = 0.3 * len(results.speed) + 1.1 * len(lengths)
    figure = Figure(figsize=(10, height), layout="constrained")
    panels = figure.subplots(len(lengths), len(PHASES), sharey="row", squeeze=False)
    for length, row in zip(lengths, panels, strict=True):
        chosen = [series for series in results.speed if series.prompt_tokens == length]
        formats = list(dict.fromkeys(series.format for series in chosen))
        places = [-index - formats.index(series.format) / 2 for index, series in enumerate(chosen)]
        for phase, axes in zip(PHASES, row, strict=True):
            for place, series in zip(places, chosen, strict=True):
                values = rates(series, phase)
                middle = median(values)
                color = "#d9622b" if series.engine == "diecast" else "#9aa5b1"
                whisker = [[middle - min(values)], [max(values) - middle]]
                bar = axes.barh(place, middle, xerr=whisker, color=color, capsize=2)
                axes.bar_label(bar, [f"{middle:.{1 if middle < 100 else 0}f}"], padding=4)
            axes.set_yticks(places, [f"{series.engine}, {series.format}" for series in chosen])
            axes.set_title(f"{results.shape}, {length} prompt tokens: {phase}", fontsize=11)
            axes.set_xlabel("tokens per second")
            axes.margins(x=0.15)
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
