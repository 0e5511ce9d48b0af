"""`make scores` for self-play: `connect-four` against random play and a one-move look-ahead."""

import argparse
import sys

from benchmarks import output
from benchmarks.scores import SEEDS, evaluated, last_row, trained

SECONDS, GAMES = 900, 2000
GOALS = {"random": 0.98, "tiltyard.recipes.connect_four_opponents:look_ahead": 0.8}
HEADERS = "", "seed", "seconds", "Elo", "wins against random", "against the look-ahead", "holds"


def connect_four(seed: int) -> tuple[str, ...]:
    run, seconds, _ = trained("connect-four", seed)
    # These games have PettingZoo's checks, under which a forbidden move would lose.
    keys = "env.id=pettingzoo.classic.connect_four_v3:env", f"--episodes={GAMES}"
    wins = {
        opponent: evaluated(run, seed, f"eval.opponent={opponent}", *keys)["success_rate"]
        for opponent in GOALS
    }
    holds = seconds <= SECONDS and all(wins[opponent] >= GOALS[opponent] for opponent in GOALS)
    figures = f"{seconds:.0f}", f"{last_row(run)['train/elo']:.0f}"
    rates = (f"{rate:.1%}" for rate in wins.values())
    return "connect-four", str(seed), *figures, *rates, "yes" if holds else "NO"


def main(seeds: list[int]) -> int:
    lines = [connect_four(seed) for seed in seeds]
    output.show("self-play", HEADERS, lines)
    return int(any(line[-1] != "yes" for line in lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    sys.exit(main(**vars(parser.parse_args())))
