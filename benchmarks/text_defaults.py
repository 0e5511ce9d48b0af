"""How SmolLM2-135M-Instruct learns small tasks at the defaults, and with some of them changed.

python -m benchmarks.text_defaults recipes   # `rlvr` and `srl-rlvr`, given only data and a reward
python -m benchmarks.text_defaults rlvr      # short runs with short completions
python -m benchmarks.text_defaults --keep srl placeholder
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import tiltyard
from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.scores import last_row
from benchmarks.workloads import LANGUAGE_MODEL

Keys = dict[str, Any]
FOLDER = RESULTS / "defaults"
_LOOKUP = "tiltyard.recipes.lookup_task"
_COMMON = {
    "collect.steps": 16,  # as on a CPU
    "eval.every": None,
    "eval.samples": 0,
}
TOKEN_MEAN = {"policy.lr": 1e-4, "policy.loss_aggregation": "token"}
CAUTIOUS = TOKEN_MEAN | {"policy.lr": 1e-5, "policy.kl_coef": 0.1, "policy.temperature": 0.7}


@dataclass(frozen=True)
class Study:
    """One policy's tasks and settings. Short runs and completions keep it within hours."""

    keys: Keys
    tasks: dict[str, Keys]
    settings: dict[str, Keys]
    measure: str


def _small(name: str) -> Keys:
    return {"task.data": f"benchmarks.small_tasks:{name}"}


STUDIES = {
    "rlvr": Study(
        keys={"stop.updates": 25, "policy.max_new_tokens": 12, "eval.episodes": 100},
        tasks={
            "lookup": {"task.data": f"{_LOOKUP}:problems", "task.reward": f"{_LOOKUP}:right_city"},
            "kinds": _small("kinds") | {"task.reward": "benchmarks.small_tasks:right_word"},
            "stories": _small("stories") | {"policy.max_new_tokens": 16},
        },
        settings={
            "defaults": {},
            "cautious": CAUTIOUS | {"policy.entropy_coef": 0.01},
            "token mean": TOKEN_MEAN,
            "KL 0.1": TOKEN_MEAN | {"policy.kl_coef": 0.1},
            "entropy 0.01": TOKEN_MEAN | {"policy.entropy_coef": 0.01},
            "temperature 0.7": TOKEN_MEAN | {"policy.temperature": 0.7},
            "rate 3e-4": TOKEN_MEAN | {"policy.lr": 3e-4},
            "no refill": {"policy.refills": 0},
            "groups of 4": {"policy.group_size": 4},
            "all weights": {"policy.lora_rank": None},
        },
        measure="success_rate",
    ),
    "srl": Study(
        keys={"stop.updates": 25, "policy.max_new_tokens": 40, "eval.episodes": 24},
        tasks={"shopping": _small("shopping"), "hats": _small("hats")},
        settings={
            "defaults": {},
            "cautious, placeholder": CAUTIOUS | {"task.step_prompt": None},
            "placeholder": {"task.step_prompt": None},
        },
        measure="mean_return",
    ),
}


# Nothing but the model is added to these keys.
RECIPES = {"rlvr": STUDIES["rlvr"].tasks["lookup"], "srl-rlvr": _small("shopping")}
_CURVES = ("mean_return", "mean_length")


def _train(recipe: str, keys: Keys, run: Path) -> Path:
    """Return the folder of one run, which is trained unless it has finished before."""
    status = run / "status.json"
    if not (status.exists() and json.loads(status.read_text())["state"] == "finished"):
        output.progress(f"{recipe}: {run.name}")
        shutil.rmtree(run, ignore_errors=True)
        keys = {"policy.model": LANGUAGE_MODEL} | keys
        tiltyard.train(recipe, keys, out=run, local=True, quiet=True)
    return run


def trained(policy: str, setting: str, task: str) -> Path:
    study = STUDIES[policy]
    keys = _COMMON | study.keys | study.tasks[task] | study.settings[setting]
    return _train(policy, keys, FOLDER / policy / f"{setting}-{task}")


def show_curves(recipe: str) -> None:
    """Show each stage's training means over ten updates at a time, and its evaluations."""
    run = _train(recipe, RECIPES[recipe], FOLDER / "recipes" / recipe)
    for file in sorted(run.glob("**/metrics.jsonl"), key=lambda path: path.stat().st_mtime):
        rows, lines = list(map(json.loads, file.read_text().splitlines())), []
        for part in (rows[first : first + 10] for first in range(0, len(rows), 10)):
            means = (fmean(row[f"train/{name}"] for row in part) for name in _CURVES)
            scores = (row.get("eval/mean_return") for row in part)
            held_out = " ".join(f"{score:.2f}" for score in scores if score is not None)
            lines.append((str(part[-1]["update"]), *(f"{x:.2f}" for x in means), held_out))
        title = f"{recipe}: {file.parent.name}, in {rows[-1]['seconds']:.0f} s"
        output.show(title, ("to update", "reward", "tokens", "held out"), lines)


def compare(policy: str, settings: list[str]) -> None:
    study = STUDIES[policy]
    runs = [trained(policy, "defaults", task) for task in study.tasks]
    before = (tiltyard.evaluate(run, checkpoint="untouched").metrics() for run in runs)
    rows = {"untouched": [metrics[study.measure] for metrics in before]}
    for setting in settings or study.settings:
        runs = [trained(policy, setting, task) for task in study.tasks]
        rows[setting] = [last_row(run)[f"eval/{study.measure}"] for run in runs]
    lines = [(name, *(f"{x:.2f}" for x in (*row, fmean(row)))) for name, row in rows.items()]
    output.show(
        f"{policy}: {study.measure} on held-out problems", ("", *study.tasks, "mean"), lines
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.text_defaults", description=__doc__)
    parser.add_argument("policy", choices=[*STUDIES, "recipes"])
    parser.add_argument("settings", nargs="*", help="by default all")
    parser.add_argument("--keep", action="store_true", help="reuse the runs that have finished")
    options = parser.parse_args()
    known = RECIPES if options.policy == "recipes" else STUDIES[options.policy].settings
    if unknown := set(options.settings) - set(known):
        parser.error(f"there is no setting {min(unknown)}; choose from {list(known)}")
    if not options.keep:
        shutil.rmtree(FOLDER / options.policy, ignore_errors=True)
    if options.policy == "recipes":
        for recipe in options.settings or RECIPES:
            show_curves(recipe)
    else:
        compare(options.policy, options.settings)


if __name__ == "__main__":
    main()
