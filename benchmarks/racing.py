"""`make scores` for racing: one real circuit learned, and others driven at first sight."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import output
from benchmarks.scores import SEEDS, evaluated, trained
from benchmarks.workloads import ROOT

TRACKS = Path(os.environ.get("TRACKS") or ROOT / "../shared/data/tracks").resolve()
REAL = ("Norisring.csv", "Monza.csv", "Suzuka.csv", "Spielberg_centerline.csv")
HEADERS = "", "seed", "seconds", "finished", "lap", "reference", "ratio", "off track", "holds"


def _line(name: str, seed: int, seconds: float, laps: dict, holds: bool) -> tuple[str, ...]:
    lap, reference = laps["mean_lap_time"] or float("nan"), laps["reference_lap_time"]
    figures = laps["lap_completion_rate"], lap, reference, lap / reference, laps["mean_off_track"]
    verdict = "yes" if holds else "NO"
    line = name, str(seed), f"{seconds:.0f}", *(f"{one:.3f}" for one in figures), verdict
    output.progress(" | ".join(line))
    return line


def racing(seed: int) -> list[tuple[str, ...]]:
    run, seconds, _ = trained("racing", seed, f"env.kwargs.track={TRACKS / REAL[0]}")
    laps = evaluated(run, seed)
    holds = seconds <= 600 and laps["lap_completion_rate"] >= 0.95
    holds = holds and laps["mean_lap_time"] <= 1.1 * laps["reference_lap_time"]
    return [_line(REAL[0], seed, seconds, laps, holds)]


def general(seed: int) -> list[tuple[str, ...]]:
    run, seconds, _ = trained("racing-general", seed)
    found = {name: evaluated(run, seed, f"env.kwargs.track={TRACKS / name}") for name in REAL}
    return [
        _line(name, seed, seconds, laps, seconds <= 1200 and laps["lap_completion_rate"] >= 0.9)
        for name, laps in found.items()
    ]


def main(seeds: list[int]) -> int:
    if not all((TRACKS / name).exists() for name in REAL):
        output.progress(f"Racing is skipped. Name a folder that has {', '.join(REAL)}: TRACKS=DIR.")
        return 0
    missed = False
    for title, score in {"racing": racing, "racing-general": general}.items():
        lines = [line for seed in seeds for line in score(seed)]
        output.show(title, HEADERS, lines)
        missed |= any(line[-1] != "yes" for line in lines)
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    sys.exit(main(**vars(parser.parse_args())))
