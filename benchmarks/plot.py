"""Draws return against steps and against seconds: a line per seed, a colour per contender."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks import output
from benchmarks.measures import Update, scored


def draw_learning(results: dict[str, dict[str, list[list[Update]]]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.8 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), 2, sharey="row", squeeze=False)
    for (by_steps, by_seconds), (row, curves) in zip(grid, results.items(), strict=True):
        by_steps.set(title=row, xlabel="steps", ylabel="mean training return")
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        by_seconds.set(title=row, xlabel="seconds since collection began")
        for index, (name, seeds) in enumerate(curves.items()):
            for seed, curve in enumerate(seeds):
                label = name if seed == 0 else None
                _draw_curve(by_steps, by_seconds, scored(curve), f"C{index}", label)
        by_steps.legend()
    figure.savefig(path, dpi=120)
    output.progress(f"Wrote {path}")


def _draw_curve(
    by_steps: Axes, by_seconds: Axes, curve: list[Update], colour: str, label: str | None
) -> None:
    returns = [update.mean_return for update in curve]
    by_steps.plot([update.steps for update in curve], returns, color=colour, label=label)
    by_seconds.plot([update.seconds for update in curve], returns, color=colour)
