"""`make scores`: the quick recipes on Ray, on three seeds, against a goal and two minutes."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.workloads import ROOT

GOALS = {"cartpole": 475, "cartpole-dqn": 475, "pendulum": -200, "sac": -200, "td3": -200}
GOALS |= {"examples/a2c.yaml": 475}
ON_PENDULUM = ("env.id=Pendulum-v1", "stop.return=-190", "eval.every=40", "eval.episodes=30")
KEYS = {"sac": ON_PENDULUM, "td3": ON_PENDULUM}
SECONDS = 120
SEEDS = (0, 1, 2)
HEADERS = ("", "seed", "best return", "on new episodes", "steps", "seconds", "warnings", "holds")


def run_tiltyard(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "tiltyard", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)


def trained(recipe: str, seed: int, *keys: str, name: str = "") -> tuple[Path, float, int]:
    """The run, the whole command's seconds, and its warnings."""
    output.progress(f"{name or recipe}, seed {seed}")
    out = RESULTS / "scores" / f"{re.sub('[/ ]', '-', name or recipe)}-seed{seed}"
    shutil.rmtree(out, ignore_errors=True)
    began = time.monotonic()
    said = run_tiltyard("train", recipe, f"seed={seed}", *keys, f"--out={out}").stderr
    return out, time.monotonic() - began, said.count("Warning:")


def evaluated(run: Path, seed: int, *arguments: str) -> dict:
    """On new episodes: the best was picked on the run's own, which flatters it."""
    fresh = f"seed={seed + 1000}", "--episodes=100", "--json"
    return json.loads(run_tiltyard("eval", str(run), *fresh, *arguments).stdout)


def last_row(run: Path) -> dict:
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])


def _score(recipe: str, seed: int) -> tuple[str, ...]:
    run, seconds, warnings = trained(recipe, seed, *KEYS.get(recipe, ()))
    status = json.loads((run / "status.json").read_text())
    best, unseen = status["best"]["mean_return"], evaluated(run, seed)["mean_return"]
    holds = min(best, unseen) >= GOALS[recipe] and seconds <= SECONDS
    figures = f"{best:.1f}", f"{unseen:.1f}", f"{status['steps']:,}", f"{seconds:.0f}"
    return recipe, str(seed), *figures, str(warnings), "yes" if holds else "NO"


def main() -> int:
    lines = [_score(recipe, seed) for recipe in GOALS for seed in SEEDS]
    output.show("scores", HEADERS, lines)
    return 0 if all(line[-1] == "yes" for line in lines) else 1


if __name__ == "__main__":
    sys.exit(main())
