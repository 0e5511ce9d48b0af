"""`make scores` for the arena: the recipe beside its baselines, its variants and other species."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import output
from benchmarks.scores import SEEDS, evaluated, trained

FIGHTS = "--episodes=1000"
VARIANTS = {
    "vampire": (),
    "no curriculum": ("curriculum.enabled=false",),
    "flat": ("env.kwargs.flat=true",),
}
SPECIES = ("werewolf", "lich", "drake")
MEASURES = "success_rate", "violation_rate", "compliance", "time_to_kill"
HEADERS = (
    *("", "seed", "s", "80% at", "wins", "broke", "kept", "kill, s"),
    *("random", "charge", "forgot", "holds"),
)


def _history(run: Path, final: dict) -> tuple[str, float]:
    """Steps until an evaluation won 80%, and the most by which an earlier lesson has slipped."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["eval/mean_return"] is not None]
    good = [f"{row['eval/steps'] / 1e6:.1f}M" for row in rows if row["eval/success_rate"] >= 0.8]
    earlier = [key for key in final if key.startswith("lesson/") and "success" in key][:-1]
    slips = [max(row[f"eval/{key}"] for row in rows) - rows[-1][f"eval/{key}"] for key in earlier]
    return good[0] if good else "never", max(slips)


def _score(name: str, seed: int, *keys: str) -> tuple[list[str], dict]:
    run, seconds, _ = trained("arena", seed, *keys, name=f"arena {name}")
    found = evaluated(run, seed, FIGHTS)
    chance, charging = (
        evaluated(run, seed, FIGHTS, "env.kwargs.lesson=full_game", f"--baseline={one}")
        for one in ("random", "script")
    )
    steps, slip = _history(run, found)
    holds = seconds <= 600 and found["success_rate"] >= 0.8 and found["violation_rate"] == 0
    holds &= chance["success_rate"] <= 0.2 and charging["success_rate"] <= 0.5 and slip <= 0.05
    figures = [found[one] for one in MEASURES] + [chance["success_rate"], charging["success_rate"]]
    shown = ["none" if one is None else f"{one:.3f}" for one in (*figures, slip)]
    line = [name, str(seed), f"{seconds:.0f}", steps, *shown, "yes" if holds else "NO"]
    output.progress(" | ".join(line))
    return line, {key[7:]: share for key, share in found.items() if key.startswith("intent/")}


def main(seeds: list[int]) -> int:
    """Only the recipe as it is shipped has to hold."""
    scores = [_score(name, seed, *keys) for name, keys in VARIANTS.items() for seed in seeds]
    others = [_score(name, seeds[0], f"env.kwargs.species={name}") for name in SPECIES]
    output.show("arena", HEADERS, [line for line, _ in scores + others])
    shares = [(line[0], *map("{:.0%}".format, one.values())) for line, one in scores[:1] + others]
    output.show("intents", ("", *scores[0][1]), shares)
    return int(any(line[-1] != "yes" for line, _ in scores[: len(seeds)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    sys.exit(main(**vars(parser.parse_args())))
