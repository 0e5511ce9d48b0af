"""`make scores` for the recipe `monster-135m`: the run, and what only a language model may offer.

It asks whether the model follows a habit that is changed in its prompt, and whether its adapter
saves updates in another game. Each result is saved, so the same command goes on after a stop.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import tiltyard
from benchmarks import changed_habits, output
from benchmarks.contenders import RESULTS
from benchmarks.monster import rows_of
from benchmarks.workloads import ROOT
from tiltyard.runs.files import write_atomically
from tiltyard.runs.folder import RunFolder

RECIPE, MINUTES = "monster-135m", 120
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEPT = 0.9  # the target for a changed habit, as for the lore's adherence
SCORES = ("success_rate", "lore_adherence", "violation_rate", "same_move", "episodes")
_SMOOTHING = 12  # A loss is the mean over a twelfth of the updates.


@dataclass(frozen=True)
class Size:
    """How much is trained and measured. The defaults are the benchmark."""

    model_fights: int = 100
    network_fights: int = 1000
    states: int = 64
    tiny_updates: int = 600
    troll_updates: int = 120
    troll_fights: int = 16
    model: dict = field(default_factory=dict)  # keys for every run of the recipe
    plans: dict = field(default_factory=dict)  # keys for both games' plans
    run: dict = field(default_factory=dict)  # further keys for the vampire's run


def trial_size(folder: Path) -> Size:
    """Every part in a few minutes, on one random layer with SmolLM2's tokenizer."""
    if not (model := folder / "random-model").exists():
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

        shape = {"hidden_size": 48, "head_dim": 16, "intermediate_size": 96, "num_hidden_layers": 1}
        config = AutoConfig.from_pretrained(SMOL, num_attention_heads=3, **shape)
        config.initializer_range = 0.3  # The frozen output layer must be able to choose.
        AutoModelForCausalLM.from_config(config).save_pretrained(model)
        AutoTokenizer.from_pretrained(SMOL).save_pretrained(model)
    run = {"eval.episodes": 2, "compare.episodes": 2, "stop.updates": 2}
    run |= {"policy.head_start": 0, "policy.practice": 1024}
    run |= {"stages.sft.stop.updates": 40, "stages.sft.policy.lr": 0.02}
    plans = {"generate.scenarios": 6, "generate.practice": 1}
    return Size(2, 2, 4, 2, 3, 2, {"policy.model": str(model)}, plans, run)


class Benchmark:
    """The parts of the benchmark on one seed. Its file has the result of each that is done."""

    def __init__(self, folder: Path, seed: int, size: Size, *, local: bool) -> None:
        self.folder, self.seed, self.size, self.local = folder, seed, size, local
        self.run, self.file = folder / "run", folder / "results.json"
        self.found = json.loads(self.file.read_text()) if self.file.exists() else {}

    def measure(self) -> None:
        self._once("run", self._train_vampire)
        for stage in ("sft", "rlvr"):
            self._once(f"habits: SmolLM2 after {stage}", partial(self._habits, self.run / stage))
        self._once("habits: the tiny model", partial(self._tiny_habits, is_varied=False))
        self._once("habits: the tiny model, varied", partial(self._tiny_habits, is_varied=True))
        self._once("plans of the troll", self._plan_troll)
        self._once("troll: from scratch", partial(self._train_troll, is_kin=False))
        self._once("troll: from the vampire", partial(self._train_troll, is_kin=True))
        for stage in ("generate", "rlvr", "distil", "refine", "baseline"):
            self._once(f"new fights: {stage}", partial(self._score, stage))

    def _once(self, part: str, measure: Callable[[], object]) -> None:
        if part not in self.found:
            output.progress(f"{RECIPE}, seed {self.seed}: {part}")
            self.found[part] = measure()
            write_atomically(self.file, json.dumps(self.found, indent=1))

    def _train_vampire(self) -> dict:
        """A resumed run has no time from start to exit, so its stages' own times are added up."""
        size, is_resumed = self.size, (self.run / "run.json").exists()
        keys = {"seed": self.seed, "families.store": str(self.folder / "families")}
        keys |= size.model | size.plans | size.run
        new = [RECIPE, *(f"{key}={json.dumps(value)}" for key, value in keys.items())]
        arguments = [*(["--resume"] if is_resumed else new), *["--local"] * self.local]
        began, command = time.monotonic(), [sys.executable, "-m", "tiltyard", "train"]
        subprocess.run([*command, *arguments, f"--out={self.run}"], cwd=ROOT, check=True)
        status = _status(self.run)
        names = [*(stage["name"] for stage in status["stages"]), "baseline"]
        stages = {name: _status(self.run / name) for name in names}
        spent = {
            name: {key: stage[key] for key in ("seconds", "update", "steps")}
            for name, stage in stages.items()
        }
        added = sum(stage["seconds"] for stage in spent.values())
        seconds = added if is_resumed else time.monotonic() - began
        compared = {row["name"]: row for row in status["comparison"]}
        return {"seconds": seconds, "resumed": is_resumed, "stages": spent, "scores": compared}

    def _train(self, recipe: str | Path, name: str, keys: dict) -> Path:
        """These runs are short, and one that was cut off starts again."""
        shutil.rmtree(out := self.folder / name, ignore_errors=True)
        tiltyard.train(recipe, {"seed": self.seed} | keys, out=out, local=True, quiet=True)
        return out

    def _habits(self, stage: Path) -> dict:
        return changed_habits.measure(stage, self.size.states, self.folder)

    def _tiny_habits(self, *, is_varied: bool) -> dict:
        """It learns from the same plans, with the same share of made-up habits or with none."""
        share = RunFolder(self.run / "sft").read_config()["task"]["varied_habits"] * is_varied
        keys = {"stages": ["sft"], "init": str(self.run / "curate"), "task.varied_habits": share}
        keys |= {"stop.updates": self.size.tiny_updates, "eval.episodes": self.size.troll_fights}
        return self._habits(self._train("monster", f"tiny-{share}", keys) / "sft")

    def _plan_troll(self) -> bool:
        subprocess.run(["make", "--quiet", "-C", ROOT / "examples/mine"], check=True)
        keys = {"stages": ["generate", "curate"], "eval.episodes": self.size.troll_fights}
        self._train(ROOT / "examples/mine/monster.yaml", "troll-plans", keys | self.size.plans)
        return True

    def _train_troll(self, *, is_kin: bool) -> dict:
        """Both starts see the same steps, each for the first time, so the loss is held out."""
        size, store = self.size, self.folder / "troll-families"
        keys = {"stages": ["sft"], "init": str(self.folder / "troll-plans/curate")} | size.model
        keys |= {"stop.seconds": None, "stop.updates": size.troll_updates, "task.varied_habits": 0}
        keys |= {"eval.every": size.troll_updates // 3, "eval.episodes": size.troll_fights}
        keys |= {"compare.episodes": size.troll_fights}
        if is_kin:  # The troll's adapter would join the store, so it gets a copy.
            shutil.rmtree(store, ignore_errors=True)
            shutil.copytree(self.folder / "families", store)
            keys |= {"families.store": str(store), "families.start": "undead"}
        rows = rows_of(self._train(RECIPE, f"troll-{'kin' if is_kin else 'new'}", keys) / "sft")
        scored = [row for row in rows if row["eval/update"] is not None]
        return {
            "losses": [row["train/loss"] for row in rows],
            "scores": {
                str(row["eval/update"]): {name: row.get(f"eval/{name}") for name in SCORES}
                for row in scored
            },
        }

    def _score(self, stage: str) -> dict:
        fights = self.size.model_fights if stage == "rlvr" else self.size.network_fights
        keys = {"seed": self.seed + 1000}
        scores = tiltyard.evaluate(self.run / stage, keys, episodes=fights).metrics()
        return {name: scores.get(name) for name in SCORES}


def _status(run: Path) -> dict:
    return json.loads((run / "status.json").read_text())


def updates_to_match(losses: list[float], scratch: list[float], updates: int) -> int | None:
    """The updates until the smoothed loss is as low as that from scratch after `updates`."""
    window = max(1, len(scratch) // _SMOOTHING)
    ours, theirs = (np.convolve(one, np.ones(window), "valid") for one in (losses, scratch))
    reached = np.flatnonzero(ours <= theirs[max(0, updates - window)])
    return int(reached[0]) + window if len(reached) else None


def report(found: dict) -> bool:
    """Show the results, and say whether all targets hold."""
    run, habits, trolls = found["run"], _parts(found, "habits"), _parts(found, "troll")
    lines = [
        [name, f"{one['seconds'] / 60:.1f}", f"{one['update']:,}", f"{one['steps']:,}"]
        for name, one in run["stages"].items()
    ]
    output.show("stages", ("", "minutes", "updates", "steps"), lines)
    _show_scores("the run's own fights", run["scores"])
    _show_scores("new fights", _parts(found, "new fights"))
    lines = [
        [model, reason, *(_cell(one.get(key)) for key in ("states", "unchanged", "changed"))]
        for model, changes in habits.items()
        for reason, one in changes.items()
    ]
    output.show("a changed habit is kept", ("", "", "states", "old prompt", "new prompt"), lines)
    for start, troll in trolls.items():
        _show_scores(f"the troll {start}, by updates", troll["scores"])
    scratch, kin = (troll["losses"] for troll in trolls.values())
    marks = [max(1, len(scratch) // share) for share in (4, 2, 1)]
    needed = [[updates_to_match(one, scratch, mark) for one in (scratch, kin)] for mark in marks]
    lines = [[str(mark), *map(_cell, pair)] for mark, pair in zip(marks, needed, strict=True)]
    output.show("updates to the same loss", ("the loss after", *trolls), lines)
    least_kept = min(one.get("changed", 0) for one in habits["SmolLM2 after rlvr"].values())
    (new, from_kin), minutes = needed[-1], run["seconds"] / 60
    share = from_kin and from_kin / new
    timing = "minutes, added up after a resume" if run["resumed"] else "minutes"
    targets = {
        f"{timing}, {MINUTES} or less": (minutes, minutes <= MINUTES),
        f"the changed habit that is kept least, {KEPT} or more": (least_kept, least_kept >= KEPT),
        "the troll's updates from the vampire, half or less": (share, (share or 1) <= 0.5),
    }
    lines = [[name, _cell(one), "yes" if holds else "NO"] for name, (one, holds) in targets.items()]
    output.show("targets", ("", "measured", "holds"), lines)
    return all(holds for _, holds in targets.values())


def _parts(found: dict, kind: str) -> dict:
    return {part.partition(": ")[2]: found[part] for part in found if part.startswith(f"{kind}: ")}


def _show_scores(title: str, rows: dict) -> None:
    lines = [[who, *(_cell(row.get(name)) for name in SCORES)] for who, row in rows.items()]
    output.show(title, ("", *SCORES), lines)


def _cell(figure: float | None) -> str:
    return "" if figure is None else f"{figure:.3f}" if isinstance(figure, float) else str(figure)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trial", action="store_true", help="try every part at a tiny size")
    parser.add_argument("--again", action="store_true", help="delete the saved results first")
    parser.add_argument("--folder", type=Path, default=RESULTS / RECIPE)
    given = parser.parse_args()
    folder = given.folder.resolve() / f"{'trial-' * given.trial}seed{given.seed}"
    if given.again:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    size = trial_size(folder) if given.trial else Size()
    benchmark = Benchmark(folder, given.seed, size, local=given.trial)
    benchmark.measure()
    return int(not report(benchmark.found) and not given.trial)


if __name__ == "__main__":
    sys.exit(main())
