"""`make scores` on standard tasks: three seeds of each recipe, beside what others published.

Name recipes to train only those. Their rows of the table in the manual are then rewritten.
"""

import sys
from dataclasses import dataclass
from statistics import fmean, stdev

from benchmarks import output
from benchmarks.scores import SEEDS, evaluated, last_row, trained
from benchmarks.workloads import ROOT

MANUAL = ROOT / "docs" / "benchmarks.md"
TOLERANCE = 0.1


@dataclass(frozen=True)
class Published:
    task: str
    score: int
    by: str
    version: str = ""  # where it is not ours

    @property
    def is_from_training(self) -> bool:
        """CleanRL gives the episodes at the end of training, and the Zoo a later evaluation."""
        return self.by == "CleanRL"


TASKS = {
    "acrobot": Published("PPO Acrobot-v1", -86, "CleanRL"),
    "lunarlander": Published("PPO LunarLander-v3", 242, "RL Baselines3 Zoo", "v2"),
    "hopper": Published("PPO Hopper-v5", 2383, "CleanRL", "v4"),
    "walker2d": Published("PPO Walker2d-v5", 2288, "CleanRL", "v4"),
    "halfcheetah": Published("PPO HalfCheetah-v5", 1443, "CleanRL", "v4"),
    "acrobot-dqn": Published("DQN Acrobot-v1", -92, "CleanRL"),
    "mountaincar-dqn": Published("DQN MountainCar-v0", -101, "RL Baselines3 Zoo"),
}


@dataclass(frozen=True)
class Score:
    steps: int
    in_training: float
    evaluated: float
    seconds: float


def _score(recipe: str, seed: int) -> Score:
    run, seconds, _ = trained(recipe, seed)
    row, last = last_row(run), evaluated(run, seed, "--checkpoint=last")
    score = Score(row["steps"], row["train/mean_return"], last["mean_return"], seconds)
    output.progress(f"  {score}")
    return score


def table_row(recipe: str, scores: list[Score]) -> tuple[str, bool]:
    """And whether the figure that compares, which is in bold, is close enough."""
    published = TASKS[recipe]
    returns = [one.in_training for one in scores], [one.evaluated for one in scores]
    cells = [f"{fmean(ones):,.0f} ± {stdev(ones):,.0f}" for ones in returns]
    compared = 0 if published.is_from_training else 1
    cells[compared] = f"**{cells[compared]}**"
    holds = fmean(returns[compared]) >= published.score - TOLERANCE * abs(published.score)
    row = (
        f"`{recipe}`",
        published.task,
        f"{round(scores[0].steps, -4):,}",
        *cells,
        f"{fmean(one.seconds for one in scores):.0f}",
        f"{published.score:,}" + ("" if holds else " (missed)"),
        published.by + (published.version and f", on {published.version}"),
    )
    return f"| {' | '.join(row)} |", holds


def with_row(page: str, row: str) -> str:
    """In place of the one for its recipe and task."""
    opening = "|".join(row.split("|")[:3])
    [old] = (line for line in page.splitlines() if line.startswith(opening))
    return page.replace(old, row)


def main(recipes: list[str]) -> int:
    missed = 0
    for recipe in recipes:
        row, holds = table_row(recipe, [_score(recipe, seed) for seed in SEEDS])
        print(row, flush=True)
        MANUAL.write_text(with_row(MANUAL.read_text(), row))
        missed += not holds
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(TASKS)))
