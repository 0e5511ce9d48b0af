"""The CPU time of PPO's update in a game, with the compiled kernels and with torch alone."""

import argparse
import time
from statistics import median

import torch

from benchmarks import output
from tiltyard.training.configure import configure_new
from tiltyard.training.keys import read_overrides
from tiltyard.training.recipe import read_recipe_source
from tiltyard.workloads.base import make_plan

PARTS = "learning", "inference", "environment", "the rest"
# Every fight is of the last lesson, which has the most entities.
KEYS = "curriculum.enabled=false", "learner.device=cpu"


class _Roles:
    """A learner and a collector, which take turns in this process."""

    def __init__(self, recipe: str, keys: list[str]) -> None:
        given = read_recipe_source(recipe)[1].with_overrides(read_overrides([*KEYS, *keys]))
        plan = make_plan(configure_new(given, None))
        self.learner = plan.learners()[0].build()
        self.collector = plan.collectors()[0].build(cancelled=lambda: False)
        self.orders = plan.command().build().request([])

    def update(self, weights) -> tuple[list[float], int]:
        """The CPU seconds of each of `PARTS`, and the steps, of one update."""
        began, wall = time.process_time(), time.perf_counter()
        envelope, segment = self.collector.collect(weights, self.orders.collect)
        collected, wall = time.process_time(), time.perf_counter() - wall
        self.learner.update(self.orders.learn, segment)
        learning, collecting = time.process_time() - collected, collected - began
        # The collector times its parts by the wall, so they only divide its CPU time.
        parts = [collecting * envelope.seconds[part] / wall for part in PARTS[1:3]]
        return [learning, *parts, collecting - sum(parts)], envelope.steps


def main(recipe: str, keys: list[str], trained: int, rounds: int) -> None:
    """Both paths play the same weights, in turn, so that they meet the same machine and fights."""
    torch.set_num_threads(1)
    paths = {"torch": _Roles(recipe, [*keys, "policy.compiled=false"])}
    paths["kernels"] = fast = _Roles(recipe, keys)
    for _ in range(trained):
        fast.update(fast.learner.broadcast())
    results = {name: [] for name in paths}
    for _ in range(rounds + 1):
        weights = fast.learner.broadcast()
        for name, roles in paths.items():
            results[name].append(roles.update(weights))

    lines, slowest = [], None
    for name, (_, *updates) in results.items():
        seconds = [median(part) for part in zip(*(parts for parts, _ in updates), strict=True)]
        rate = median(steps / sum(parts) for parts, steps in updates)
        slowest = slowest or rate
        milliseconds = (f"{1000 * part:.0f}" for part in seconds)
        lines.append((name, *milliseconds, f"{rate:,.0f}", f"{rate / slowest:.2f}"))
    output.show(recipe, ("", *(f"{part}, ms" for part in PARTS), "steps/s", "ratio"), lines)
    for roles in paths.values():
        roles.collector.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default="arena")
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--trained", type=int, default=20, help="updates before the timed ones")
    parser.add_argument("--rounds", type=int, default=7, help="timed updates of each path")
    main(**vars(parser.parse_args()))
