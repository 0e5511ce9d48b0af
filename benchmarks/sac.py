"""`make scores` for SAC on HalfCheetah-v5: beside Stable-Baselines3, and for a million steps."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks import output
from benchmarks.contenders import RESULTS, Peer
from benchmarks.published import TOLERANCE
from benchmarks.scores import SEEDS, run_tiltyard, trained
from benchmarks.workloads import EVALUATION_EPISODES, ROOT, Stop

RECIPE = "halfcheetah-sac"
SHORT_STEPS, LONG_STEPS = 100_000, 1_000_000
CLEANRL = 9635  # in training, at a million steps
EPISODE_STEPS = 1000  # Every episode of HalfCheetah is this long.
LAST_EPISODES = 10
WINDOW = 100  # Both libraries log the mean return of this many episodes.
HEADERS = ("", "seed", "in training", "evaluated", "holds")


class Score(NamedTuple):
    in_training: float  # the last episodes, with exploration
    evaluated: float  # the last weights, acting deterministically in new episodes

    def cells(self) -> tuple[str, ...]:
        return tuple(f"{value:,.0f}" for value in self)


def episode_returns(rows: list[dict]) -> list[float]:
    """Recover each episode's return from the running mean, which one episode changes at a time."""
    returns: list[float] = []
    for row in rows:
        if row["steps"] // EPISODE_STEPS > len(returns):
            others = returns[-(WINDOW - 1) :]
            returns.append(row["train/mean_return"] * (len(others) + 1) - sum(others))
    return returns


def _in_training(run: Path) -> float:
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return fmean(episode_returns(rows)[-LAST_EPISODES:])


def score_of_ours(run: Path, seed: int) -> Score:
    fresh = f"seed={seed + 1000}", f"--episodes={EVALUATION_EPISODES}", "--checkpoint=last"
    evaluation = json.loads(run_tiltyard("eval", str(run), *fresh, "--json").stdout)
    return Score(_in_training(run), evaluation["mean_return"])


def score_of_sb3(run: Path) -> Score:
    evaluation = json.loads((run / "evaluation.json").read_text())
    return Score(_in_training(run), evaluation["mean_return"])


def _train_sb3(seed: int) -> Path:
    output.progress(f"Stable-Baselines3, seed {seed}")
    out = RESULTS / "scores" / f"sb3-sac-seed{seed}"
    command = Peer("sb3", "sac", "in-process", 1).command(seed, Stop(steps=SHORT_STEPS), out)
    subprocess.run([*command, "--evaluate"], cwd=ROOT, check=True)
    return out


def compare(ours: list[Score], theirs: list[Score]) -> bool:
    """Show each seed and the means, and return whether ours are no worse by either measure."""
    means = [Score(*map(fmean, zip(*scores, strict=True))) for scores in (ours, theirs)]
    holds = all(our >= their for our, their in zip(*means, strict=True))
    names, verdicts = ("Tiltyard", "Stable-Baselines3"), ("yes" if holds else "NO", "")
    lines = []
    for name, scores, mean, verdict in zip(names, (ours, theirs), means, verdicts, strict=True):
        lines += [(name, str(seed), *scores[seed].cells(), "") for seed in range(len(scores))]
        lines.append((name, "mean", *mean.cells(), verdict))
    output.show(f"SAC at {SHORT_STEPS:,} steps", HEADERS, lines)
    return holds


def _go_on(run: Path) -> bool:
    """Resume seed 0 to a million steps, and return whether it comes close enough to CleanRL."""
    output.progress(f"{RECIPE}, seed 0, to {LONG_STEPS:,} steps")
    run_tiltyard("train", RECIPE, "seed=0", f"stop.steps={LONG_STEPS}", f"--out={run}", "--resume")
    score = score_of_ours(run, 0)
    holds = score.in_training >= (1 - TOLERANCE) * CLEANRL
    ours = "Tiltyard", "0", *score.cells(), "yes" if holds else "NO"
    output.show("SAC at a million steps", HEADERS, [ours, ("CleanRL", "", f"{CLEANRL:,}", "", "")])
    return holds


def main() -> int:
    runs = [trained(RECIPE, seed, f"stop.steps={SHORT_STEPS}")[0] for seed in SEEDS]
    ours = [score_of_ours(run, seed) for run, seed in zip(runs, SEEDS, strict=True)]
    is_no_worse = compare(ours, [score_of_sb3(_train_sb3(seed)) for seed in SEEDS])
    return 0 if _go_on(runs[0]) and is_no_worse else 1


if __name__ == "__main__":
    sys.exit(main())
