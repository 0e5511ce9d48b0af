"""`make scores` for distillation: SmolLM2-135M-Instruct learns from the 360M model, with no reward.

python -m benchmarks.distillation
"""

import random
import re
import shutil
import sys
import time
from typing import Any

import tiltyard
from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.scores import last_row
from benchmarks.workloads import LANGUAGE_MODEL

TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"
HELD_OUT = 64
KEYS = {
    "policy.model": LANGUAGE_MODEL,
    "policy.teacher": TEACHER,
    "policy.max_new_tokens": 12,
    "task.data": "benchmarks.distillation:prompts",
    "task.eval_data": "benchmarks.distillation:held_out",
    "task.reward": "benchmarks.distillation:right_sum",
    "collect.steps": 16,
    "eval.episodes": HELD_OUT,
    "eval.every": None,
    "eval.samples": 0,
    "stop.updates": 20,
}
GAIN, KL_SHARE = 0.3, 0.5  # The success must rise by so much, and the KL fall to this share.


def _problems() -> list[dict[str, str]]:
    pairs = [(first, second) for first in range(10, 90) for second in range(2, 10)]
    random.Random(0).shuffle(pairs)
    return [{"prompt": f"What is {a} + {b}?", "answer": str(a + b)} for a, b in pairs]


def prompts() -> list[dict[str, str]]:
    """The training rows have no answers, so nothing but the teacher can teach them."""
    return [{"prompt": row["prompt"]} for row in _problems()[HELD_OUT:]]


def held_out() -> list[dict[str, str]]:
    return _problems()[:HELD_OUT]


def right_sum(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    """Give 1 if the last number in a completion is the sum."""
    pairs = zip(completions, answer, strict=True)
    return [float(re.findall(r"\d+", text)[-1:] == [right]) for text, right in pairs]


def sum_anywhere(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    """Give 1 if any number in a completion is the sum."""
    pairs = zip(completions, answer, strict=True)
    return [float(right in re.findall(r"\d+", text)) for text, right in pairs]


def main() -> bool:
    run = RESULTS / "scores" / "distillation"
    shutil.rmtree(run, ignore_errors=True)
    began = time.process_time()
    tiltyard.train("distil", KEYS, out=run, local=True, quiet=True)
    seconds = time.process_time() - began
    rows = {"after": {name.removeprefix("eval/"): x for name, x in last_row(run).items()}}
    untouched = {
        "before": {},
        "teacher": {"policy.model": TEACHER, "policy.model_kwargs.revision": None},
        "before, leniently": {
            "policy.max_new_tokens": 48,
            "task.reward": "benchmarks.distillation:sum_anywhere",
        },
    }
    for name, keys in untouched.items():
        output.progress(f"distillation: {name}")
        rows[name] = tiltyard.evaluate(run, keys, checkpoint="untouched").metrics()
    names = "teacher_kl", "agreement", "success_rate"
    lines = [(title, *(f"{row[name]:.3f}" for name in names)) for title, row in rows.items()]
    output.show(f"distillation, in {seconds:.0f} s of CPU time", ("", *names), lines)
    before, after = rows["before"], rows["after"]
    has_gained = after["success_rate"] - before["success_rate"] >= GAIN
    return has_gained and after["teacher_kl"] <= KL_SHARE * before["teacher_kl"]


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
