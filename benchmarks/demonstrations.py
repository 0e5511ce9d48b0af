"""`make scores` for demonstrations: clones, and the lowest evaluation of what starts from them."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import tiltyard
from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.scores import SEEDS
from tiltyard.policies.ppo import PPOConfig
from tiltyard.workloads.control import clone_start

TEACHERS = {"cartpole": {}, "pendulum": {"stop.steps": 150_000, "eval.every": None}}
FOLLOWERS = {"cartpole": ["ppo"], "pendulum": ["ppo", "sac"]}
EVERY = {"ppo": 1, "sac": 10}  # updates between evaluations
STEPS = {"ppo": 200_000, "sac": 60_000}
# A naive start has the clone's actor and the recipe's own keys. It falls at once, so it is short.
NAIVE = {
    "ppo": {key: getattr(PPOConfig(), key) for key in clone_start.PPO_KEYS},
    "sac": {"bc_coef": 0.0, "initial_entropy_coef": 1.0},
}
NAIVE_STEPS = {"ppo": 12_000, "sac": 3000}
EPISODES = 10
MOST_LOST = 0.1  # of the clone's lead over random play, or by the clone of the teacher's
HEADERS = "", "seed", "teacher", "clone", "lowest", "last", "naive lowest", "holds"


def _train(name: str, recipe: str, keys: dict) -> Path:
    output.progress(name)
    shutil.rmtree(out := RESULTS / "demonstrations" / name, ignore_errors=True)
    tiltyard.train(recipe, keys, out=out, local=True, quiet=True)
    return out


def _evaluations(name: str, policy: str, keys: dict) -> list[float]:
    run = _train(name, policy, keys | {"eval.every": EVERY[policy], "eval.episodes": EPISODES})
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row["eval/mean_return"] for row in rows if row["eval/mean_return"] is not None]


def _score(task: str, teacher: Path, seed: int, steps: dict) -> list[tuple[str, ...]]:
    """All of a line's returns are on the same episodes, which did not choose the clone."""
    clone = _train(f"{task}-bc-{seed}", "bc", {"demonstrations": teacher, "seed": seed})
    played = {"seed": seed + 1000}
    taught, cloned, random = (
        tiltyard.evaluate(run, played, episodes=EPISODES, baseline=baseline).mean_return
        for run, baseline in ((teacher, None), (clone, None), (clone, "random"))
    )
    lines = []
    for policy in FOLLOWERS[task]:
        name, keys = f"{task}-{policy}-{seed}", played | {"init": clone}
        ours = _evaluations(name, policy, keys | {"stop.steps": steps[policy]})
        keys |= {f"policy.{key}": value for key, value in NAIVE[policy].items()}
        with mock.patch.object(clone_start, "CRITIC_STEPS", 0):
            naive = _evaluations(
                f"{name}-naive", policy, keys | {"stop.steps": NAIVE_STEPS[policy]}
            )
        pairs = (taught, cloned), (cloned, min(ours))
        holds = all(before - after <= MOST_LOST * (before - random) for before, after in pairs)
        figures = (f"{one:.0f}" for one in (taught, cloned, min(ours), ours[-1], min(naive)))
        lines.append((f"{task}, {policy}", str(seed), *figures, "yes" if holds else "NO"))
        output.progress(" | ".join(lines[-1]))
    return lines


def main(seeds: list[int], ppo_steps: int, sac_steps: int) -> int:
    lines, steps = [], {"ppo": ppo_steps, "sac": sac_steps}
    for task, keys in TEACHERS.items():
        teacher = _train(task, task, keys)
        lines += [line for seed in seeds for line in _score(task, teacher, seed, steps)]
    output.show("demonstrations", HEADERS, lines)
    return int(any(line[-1] != "yes" for line in lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    for policy, default in STEPS.items():
        parser.add_argument(f"--{policy}-steps", type=int, default=default)
    sys.exit(main(**vars(parser.parse_args())))
