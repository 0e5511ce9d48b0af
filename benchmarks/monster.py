"""`make scores` for monsters: each stage against the planner, the ceiling and plain PPO.

The troll and the vampire are scored on places and players that training never saw. The recipe
`monster` itself is timed. Each game and seed takes most of an hour, so every result is saved.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks import monster_targets, output
from benchmarks.contenders import RESULTS
from benchmarks.monster_figure import draw
from benchmarks.scores import SEEDS, evaluated, run_tiltyard
from benchmarks.workloads import ROOT
from tiltyard.runs.files import write_atomically

RECIPES = {
    "troll": "examples/mine/monster.yaml",
    "vampire": "examples/vampire/hard.yaml",
    "monster": "monster",
}
TEXT_STAGES = ("sft", "srl", "rlvr")
MEASURES = (
    *("success_rate", "lore_adherence", "mean_return", "reward_variance", "violation_rate"),
    *("similarity", "exact_match", "same_move"),
)


def rows_of(stage: Path) -> list[dict]:
    return list(map(json.loads, (stage / "metrics.jsonl").read_text().splitlines()))


def _status(run: Path) -> dict:
    return json.loads((run / "status.json").read_text())


class Trial:
    """One game on one seed. Its file has the result of each part that has been done."""

    def __init__(self, folder: Path, game: str, seed: int, keys: Sequence[str], fights: int):
        self.game, self.seed, self.fights = game, seed, fights
        self.folder, self.keys = folder / f"{game}-seed{seed}", (f"seed={seed}", *keys)
        self.run, self.file = self.folder / "run", self.folder / "results.json"

    def measure(self, *, keep: bool) -> None:
        if not keep:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._once("time", self._train)
        if self.game == "monster":
            self._once("players", self._score_stages)
            self._once("floor", partial(monster_targets.constant_similarity, self.run / "curate"))
        else:
            self._once("players", self._compare)
            self._once("sft alone", self._train_sft_alone)

    def _once(self, part: str, measure: Callable[[], object]) -> None:
        found = json.loads(self.file.read_text()) if self.file.exists() else {}
        given = {"game": self.game, "seed": self.seed, "keys": [*self.keys, self.fights]}
        if found and found["keys"] != given["keys"]:
            sys.exit(f"{self.file} was measured with {found['keys']}. Give another --folder.")
        if part not in found:
            output.progress(f"{self.game}, seed {self.seed}: {part}")
            write_atomically(self.file, json.dumps(given | found | {part: measure()}, indent=1))

    def _train(self) -> dict:
        """A run that was cut off starts again, since it is timed from its start to its exit."""
        store = self.folder / "families"
        for path in (self.run, store):
            shutil.rmtree(path, ignore_errors=True)
        keys, began = (*self.keys, f"families.store={store}"), time.monotonic()
        run_tiltyard("train", RECIPES[self.game], *keys, f"--out={self.run}")
        stages = {stage["name"]: stage["seconds"] for stage in _status(self.run)["stages"]}
        return {"seconds": time.monotonic() - began, "stages": stages}

    def _compare(self) -> dict:
        """The run's own comparison, with the ceiling, which is no part of the time."""
        keys = "compare.ceiling=true", f"compare.episodes={self.fights}"
        run_tiltyard("train", *keys, "--resume", f"--out={self.run}")
        rows = _status(self.run)["comparison"]
        return {"plain PPO" if row["kind"] == "baseline" else row["name"]: row for row in rows}

    def _train_sft_alone(self) -> dict:
        """Its length is given in updates, over which its learning rate falls as usual."""
        seconds = sum(_status(self.run / stage)["seconds"] for stage in TEXT_STAGES)
        sft, out = _status(self.run / "sft"), self.folder / "sft-alone"
        updates = math.ceil(sft["update"] * seconds / sft["seconds"])
        shutil.rmtree(out, ignore_errors=True)
        keys = [key for key in self.keys if not key.startswith("stages.") or ".sft." in key]
        keys += ["stages=[sft]", f"init={self.run / 'curate'}", f"compare.episodes={self.fights}"]
        keys += [f"stages.sft.stop.updates={updates}"]
        run_tiltyard("train", RECIPES[self.game], *keys, f"--out={out}")
        taken = {"seconds": _status(out / "sft")["seconds"], "seconds_allowed": seconds}
        return _status(out)["comparison"][-1] | taken

    def _score_stages(self) -> dict:
        """The recipe holds out no scenario, so each stage plays new seeds of those it knows."""
        fights = f"--episodes={self.fights}"
        stages = [stage["name"] for stage in _status(self.run)["stages"][2:]]
        folders = {
            "planner": "generate",
            **{name: name for name in stages},
            "plain PPO": "baseline",
        }
        found = {"random": evaluated(self.run, self.seed, fights, "--baseline=random")}
        return found | {
            name: evaluated(self.run / folder, self.seed, fights)
            for name, folder in folders.items()
        }


def report(folder: Path) -> bool:
    """Show every finished trial in the folder, draw the plot, and say whether all targets hold."""
    trials = [json.loads(path.read_text()) for path in sorted(folder.glob("*/results.json"))]
    trials = [trial for trial in trials if trial.keys() & {"sft alone", "floor"}]
    verdicts = []
    for trial in trials:
        if alone := trial.get("sft alone"):
            trial["players"]["sft alone"] = alone
        title, players = f"{trial['game']}, seed {trial['seed']}", trial["players"]
        names = [
            name for name in MEASURES if any(one.get(name) is not None for one in players.values())
        ]
        lines = [[who, *(_cell(one.get(name)) for name in names)] for who, one in players.items()]
        output.show(title, ("", *names), lines)
        targets = list(monster_targets.judge(trial))
        words = {True: "yes", False: "NO", None: ""}
        lines = [[name, _cell(figure), words[holds]] for name, figure, holds in targets]
        output.show(f"{title}: targets", ("", "measured", "holds"), lines)
        verdicts += [holds for *_, holds in targets]
    if held_out := [trial for trial in trials if "sft alone" in trial]:
        draw(held_out, folder / "monster.png")
    return False not in verdicts


def _cell(figure: float | None) -> str:
    return "" if figure is None else f"{figure:.3f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help="key=value overrides for the recipes")
    parser.add_argument("--games", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--fights", type=int, default=1000)
    parser.add_argument("--keep", action="store_true", help="go on from the saved results")
    parser.add_argument("--folder", type=Path, default=RESULTS / "monster")
    given = parser.parse_args()
    if "troll" in given.games:
        subprocess.run(["make", "--quiet", "-C", ROOT / "examples/mine"], check=True)
    for seed in given.seeds:
        for game in given.games:
            trial = Trial(given.folder.resolve(), game, seed, given.keys, given.fights)
            trial.measure(keep=given.keep)
    return int(not report(given.folder))


if __name__ == "__main__":
    sys.exit(main())
