"""`make scores` for SmolLM2-135M-Instruct: the recipes `lookup`, `sums` and `calculator`.

python -m benchmarks.pretrained lookup sums calculator
"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

import tiltyard
from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.scores import last_row, trained
from tiltyard.recipes.lookup_task import CITIES
from tiltyard.training.recipe import find_recipe, read_recipe

HELD_OUT = {"eval.episodes": 100, "eval.samples": 0}
LOOKUP_GAIN, LOOKUP_SECONDS = 0.3, 1800
SUMS_GAIN = 0.1  # over two standard errors
CALCULATOR_SOLVED, CONTROL_SOLVED, CALCULATOR_SECONDS = 0.8, 0.3, 1800
LENIENT = {"task.reward": "benchmarks.pretrained:lenient", "policy.max_new_tokens": 64}


def lenient(completions: list[str], answer: list[str], person: list[str], **_: Any) -> list[float]:
    """Give 1 if the right city comes first or last, or the right fact stands anywhere."""
    scores = []
    for text, city, name in zip(completions, answer, person, strict=True):
        named = re.findall("|".join(CITIES), text)
        scores.append(float(city in named[:1] + named[-1:] or f"{name} lives in {city}" in text))
    return scores


def _scores(run: Path, checkpoint: str, keys: dict[str, Any]) -> dict[str, Any]:
    """The last checkpoint is scored, since the best was chosen on some of these problems."""
    return tiltyard.evaluate(run, HELD_OUT | keys, checkpoint=checkpoint).metrics()


def lookup() -> bool:
    run, seconds, _ = trained("lookup", 0)
    rows = {}
    for checkpoint in ("untouched", "last"):
        strict = _scores(run, checkpoint, {"eval.samples": 8})
        loose = _scores(run, checkpoint, LENIENT)["success_rate"]
        rows[checkpoint] = strict["success_rate"], loose, strict["pass@1"], strict["pass@8"]
    lines = [(name, *(f"{share:.2f}" for share in row)) for name, row in rows.items()]
    output.show(
        f"lookup, in {seconds:.0f} s", ("", "solved", "leniently", "pass@1", "pass@8"), lines
    )
    return rows["last"][0] - rows["untouched"][0] >= LOOKUP_GAIN and seconds <= LOOKUP_SECONDS


def without_thoughts() -> dict[str, Any]:
    """Return the keys with which `sums` shows no thought in its prompt, and allows none."""
    prompt = read_recipe(find_recipe("sums")).keys["task.step_prompt"]
    emptied = [
        message | {"content": re.sub("<think>.*</think>", "<think></think>", message["content"])}
        for message in prompt
    ]
    return {"task.step_prompt": emptied, "task.step_prefill": "<think></think>"}


def sums() -> bool:
    run, seconds, _ = trained("sums", 0, "--local")
    control = RESULTS / "scores" / "sums-no-thought"
    shutil.rmtree(control, ignore_errors=True)
    tiltyard.train("sums", without_thoughts(), out=control, local=True, quiet=True)
    rows = {
        f"{name}, {checkpoint}": _scores(folder, checkpoint, {})
        for name, folder in {"thought": run, "no thought": control}.items()
        for checkpoint in ("untouched", "last")
    }
    names = "well_formed", "exact_match", "success_rate"
    lines = [(title, *(f"{row[name]:.2f}" for name in names)) for title, row in rows.items()]
    output.show(f"sums, in {seconds:.0f} s", ("", *names), lines)
    before, after = (rows[f"thought, {when}"]["success_rate"] for when in ("untouched", "last"))
    return after - before >= SUMS_GAIN


def calculator() -> bool:
    """Each stage's one evaluation is of its last weights, on 100 held-out problems."""
    solved, seconds = {}, {}
    for recipe in ("calculator", "calculator-control"):
        run, seconds[recipe], _ = trained(recipe, 0, "--local")
        solved[recipe] = [last_row(run / stage)["eval/success_rate"] for stage in ("sft", "rlvr")]
    lines = [
        (recipe, *(f"{share:.2f}" for share in shares), f"{seconds[recipe]:.0f}")
        for recipe, shares in solved.items()
    ]
    output.show("calculator", ("", "after sft", "after rlvr", "seconds"), lines)
    is_solved = solved["calculator"][-1] >= CALCULATOR_SOLVED
    is_quick = seconds["calculator"] <= CALCULATOR_SECONDS
    return is_solved and is_quick and max(solved["calculator-control"]) < CONTROL_SOLVED


if __name__ == "__main__":
    parts = {"lookup": lookup, "sums": sums, "calculator": calculator}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {min(unknown)}. The parts are {', '.join(parts)}.")
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
