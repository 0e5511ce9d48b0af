"""`make scores` for the recipe `monster`: every stage on new fights, against its targets."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from statistics import fmean, mode

import pyarrow.parquet as pq

from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.scores import SEEDS, evaluated, trained
from tiltyard.tasks.step_rewards import action_similarity, find_action

FIGHTS = "--episodes=1000"
STAGES = ("generate", "sft", "srl", "rlvr", "distil", "baseline")
MEASURES = (
    *("success_rate", "mean_return", "reward_variance", "violation_rate"),
    *("similarity", "exact_match", "same_move", "lore_adherence"),
)
MINUTES = 40


def rows_of(stage: Path) -> list[dict]:
    return list(map(json.loads, (stage / "metrics.jsonl").read_text().splitlines()))


def _most(stage: Path, name: str) -> float:
    return max(row[name] for row in rows_of(stage) if row.get(name) is not None)


def _floor(data: Path) -> float:
    """The similarity that is had for nothing: the commonest step's, given in every state."""
    steps = [
        find_action(reply) or {}
        for reply in pq.read_table(data / "held_out.parquet")["completion"].to_pylist()[:2000]
    ]
    commonest = json.loads(mode(map(json.dumps, steps)))
    return fmean(action_similarity(commonest, one) for one in steps)


def _targets(run: Path, found: dict, seconds: float) -> dict[str, tuple[float, bool]]:
    srl, rlvr = found["srl"], found["rlvr"]
    measured = {
        f"minutes, under {MINUTES}": (seconds / 60, lambda one: one < MINUTES),
        "SRL similarity, over 0.85": (srl["similarity"], lambda one: one > 0.85),
        "RLVR wins, 0.9 or more": (rlvr["success_rate"], lambda one: one >= 0.9),
        "RLVR reward, over 0.8": (rlvr["mean_return"], lambda one: one > 0.8),
        "its variance, under 0.1": (rlvr["reward_variance"], lambda one: one < 0.1),
        "violations, under 0.05": (rlvr["violation_rate"], lambda one: one < 0.05),
        "most KL in SRL, under 0.1": (_most(run / "srl", "train/kl"), lambda one: one < 0.1),
        "most KL in RLVR, under 0.1": (_most(run / "rlvr", "train/kl"), lambda one: one < 0.1),
        "forgetting, 0.05 or less": (
            srl["similarity"] - rlvr["similarity"],
            lambda one: one <= 0.05,
        ),
        "wins lost in distilling, 0.05 or less": (
            rlvr["success_rate"] - found["distil"]["success_rate"],
            lambda one: one <= 0.05,
        ),
        "random wins, 0.2 or less": (found["random"]["success_rate"], lambda one: one <= 0.2),
    }
    return {name: (figure, holds(figure)) for name, (figure, holds) in measured.items()}


def score(recipe: str, seed: int) -> bool:
    shutil.rmtree(store := RESULTS / "scores" / f"families-seed{seed}", ignore_errors=True)
    run, seconds, _ = trained(recipe, seed, f"families.store={store}")
    found = {"random": evaluated(run, seed, FIGHTS, "--baseline=random")}
    found |= {stage: evaluated(run / stage, seed, FIGHTS) for stage in STAGES}
    lines = [
        [stage, *("" if one.get(name) is None else f"{one[name]:.4f}" for name in MEASURES)]
        for stage, one in found.items()
    ]
    output.show(f"{run.name}-stages", ("", *MEASURES), lines)
    targets = _targets(run, found, seconds)
    lines = [
        [name, f"{one:.4f}", "yes" if holds else "NO"] for name, (one, holds) in targets.items()
    ]
    lines.append(["similarity of one constant step", f"{_floor(run / 'curate'):.4f}", ""])
    output.show(f"{run.name}-targets", ("", "measured", "holds"), lines)
    return all(holds for _, holds in targets.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="monster")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    given = parser.parse_args()
    held = [score(given.recipe, seed) for seed in given.seeds]
    sys.exit(not all(held))
