"""`make scores` for families: the updates to the targets, from nothing and from the vampire's."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.monster import rows_of
from benchmarks.scores import SEEDS, trained
from benchmarks.workloads import ROOT

NEWCOMERS = {
    "werewolf": ("monster", "env.kwargs.species=werewolf"),
    "troll": ("examples/mine/monster.yaml",),
}
MOST_UPDATES = 150
WARM_UP = (
    *("stages=[sft]", "--local", "eval.every=10", "eval.episodes=100"),
    *(f"stop.updates={MOST_UPDATES}", "stop.return=0.9"),
)


def _imitates(row: dict) -> bool:
    return row["eval/similarity"] > 0.85 and row["eval/violation_rate"] < 0.05


def _fights(row: dict) -> bool:
    return _imitates(row) and row["eval/success_rate"] >= 0.9 and row["eval/mean_return"] > 0.8


def _updates(run: Path) -> list[int | None]:
    """Until the first evaluation that imitates, and the first that fights as well."""
    rows = [row for row in rows_of(run / "sft") if row["eval/update"] is not None]
    return [
        next((row["eval/update"] for row in rows if holds(row)), None)
        for holds in (_imitates, _fights)
    ]


def _score(name: str, plans: Path, store: Path, seed: int) -> list[str]:
    own = RESULTS / "scores" / "families"
    shutil.rmtree(own, ignore_errors=True)
    starts = {
        "new": (),
        "kin": (f"families.store={shutil.copytree(store, own)}", "families.start=nearest"),
    }
    new, kin = (
        _updates(
            trained("monster", seed, f"init={plans}", *WARM_UP, *keys, name=f"{name} {how}")[0]
        )
        for how, keys in starts.items()
    )
    halves = kin[1] is not None and 2 * kin[1] <= (new[1] or MOST_UPDATES)
    shown = [
        str(one or f"over {MOST_UPDATES}") for pair in zip(new, kin, strict=True) for one in pair
    ]
    output.progress(" | ".join(shown))
    return [name, str(seed), *shown, "yes" if halves else "NO"]


def main(seeds: list[int], names: list[str]) -> int:
    """After `benchmarks.monster`, whose first seed leaves the vampire's adapter."""
    subprocess.run(["make", "--quiet", "-C", ROOT / "examples/mine"], check=True)
    lines, store = [], RESULTS / "monster/monster-seed0/families"
    for name in names:
        recipe, *keys = NEWCOMERS[name]
        plans = trained(recipe, 0, "stages=[generate,curate]", *keys, name=f"{name} plans")[0]
        lines += [_score(name, plans, store, seed) for seed in seeds]
    headers = (
        "",
        "seed",
        "imitates, new",
        "from the vampire",
        "fights, new",
        "from the vampire",
        "halves",
    )
    output.show("families", headers, lines)
    return int(any(line[-1] != "yes" for line in lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--names", nargs="+", choices=NEWCOMERS, default=list(NEWCOMERS))
    sys.exit(main(**vars(parser.parse_args())))
