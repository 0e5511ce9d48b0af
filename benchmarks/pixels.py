"""`make scores` from pixels: MinAtar's Breakout and MiniGrid's DoorKey, on three seeds.

Where `make bench` has installed the peers, Stable-Baselines3 trains too, at the same settings.
"""

import sys
from statistics import fmean

from benchmarks import output
from benchmarks.contenders import RESULTS, TILTYARD, Peer, Recipe, Setup
from benchmarks.measures import Update, final_return, return_over_training
from benchmarks.scores import SEEDS
from benchmarks.trials import run_trial
from benchmarks.workloads import ROOT, Stop

TASKS = {"minatar": (300_000, 6.0), "minigrid": (150_000, 0.9)}  # the steps, and the goal
TOLERANCE = 0.1
HEADERS = ("", "library", "final return of each seed", "mean over training", "seconds", "holds")


def _curves(recipe: str, library: str, setup: Setup) -> list[list[Update]]:
    stop, curves = Stop(steps=TASKS[recipe][0]), []
    for seed in SEEDS:
        output.progress(f"{recipe}: {library}, seed {seed}")
        out = RESULTS / "scores" / f"{recipe}-{library}-seed{seed}"
        curves.append(run_trial(setup, seed, stop, out).updates)
    return curves


def _lines(recipe: str) -> list[tuple[str, ...]]:
    setups: dict[str, Setup] = {TILTYARD: Recipe(recipe)}
    if (ROOT / ".venv-peers").is_dir():
        setups["sb3"] = Peer("sb3", recipe, "in-process", 1)
    curves = {library: _curves(recipe, library, setup) for library, setup in setups.items()}
    means = {library: fmean(map(final_return, seeds)) for library, seeds in curves.items()}
    holds = means[TILTYARD] >= max(TASKS[recipe][1], (1 - TOLERANCE) * means.get("sb3", 0))
    return [
        (
            recipe,
            library,
            ", ".join(f"{final_return(curve):.2f}" for curve in seeds),
            f"{fmean(map(return_over_training, seeds)):.2f}",
            f"{fmean(curve[-1].seconds for curve in seeds):.0f}",
            "" if library != TILTYARD else "yes" if holds else "NO",
        )
        for library, seeds in curves.items()
    ]


def main() -> int:
    lines = [line for recipe in TASKS for line in _lines(recipe)]
    output.show("pixels", HEADERS, lines)
    return 1 if any(line[-1] == "NO" for line in lines) else 0


if __name__ == "__main__":
    sys.exit(main())
