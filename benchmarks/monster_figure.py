"""Draws wins against lore adherence for `benchmarks.monster`: a panel for each game."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks import output
from tiltyard.monsters.pipeline.comparison_page import spread_labels

_COLOURS = {"planner": "#c8570c", "ceiling": "#1a7f54", "plain PPO": "#8253c9"}
_COLOURS |= {"random": "#6e757f", "sft alone": "#0d7c8a"}
_STAGE_COLOUR = "#2a6fd0"
_LOW, _HIGH = -0.02, 1.02


def draw(trials: Sequence[dict], path: Path) -> None:
    games = list(dict.fromkeys(trial["game"] for trial in trials))
    figure = Figure(figsize=(5.5 * len(games), 4.6), layout="constrained")
    for axes, game in zip(figure.subplots(1, len(games), squeeze=False)[0], games, strict=True):
        seeds = [trial["players"] for trial in trials if trial["game"] == game]
        _draw_game(axes, seeds)
        runs = "one seed" if len(seeds) == 1 else f"{len(seeds)} seeds and their mean"
        axes.set(title=f"The {game}, on held-out fights ({runs})")
    figure.savefig(path, dpi=120)
    output.progress(f"Wrote {path}")


def _draw_game(axes: Axes, seeds: Sequence[dict]) -> None:
    means = {}
    for name in seeds[0]:
        scores = [players[name] for players in seeds if name in players]
        xs, ys = (
            [one["lore_adherence"] or 0 for one in scores],
            [one["success_rate"] for one in scores],
        )
        colour = _COLOURS.get(name, _STAGE_COLOUR)
        means[name] = fmean(xs), fmean(ys), colour
        axes.plot(xs, ys, ".", color=colour, alpha=0.5, markersize=5)
        axes.plot(fmean(xs), fmean(ys), "o", color=colour, markeredgecolor="white", markersize=8)
    names = sorted(means, key=lambda name: means[name][1])
    heights = spread_labels([(means[name][1] - _LOW) / (_HIGH - _LOW) for name in names])
    for name, height in zip(names, heights, strict=True):
        (x, y, colour), level = means[name], _LOW + height * (_HIGH - _LOW)
        axes.plot([x, 1.02, 1.07], [y, y, level], ":", color=colour, linewidth=0.8, clip_on=False)
        axes.text(1.08, level, f"{name}  {y:.0%}", color=colour, va="center")
    axes.set(xlabel="lore adherence", ylabel="wins", xlim=(_LOW, _HIGH), ylim=(_LOW, _HIGH))
    axes.spines[["top", "right"]].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
