"""`make scores` for language models: the recipe `reasoning`, and SmolLM2 on GSM8K."""

import json
import shutil
import sys
import time
from pathlib import Path

import tiltyard
from benchmarks import output
from benchmarks.contenders import RESULTS
from benchmarks.scores import last_row, run_tiltyard
from benchmarks.workloads import GSM8K

STAGES = ("sft", "srl", "rlvr")
REASONING_SECONDS, PRETRAINED_SECONDS = 600, 3600
NOISE = 0.02  # about one standard error of a success rate
ALL_HELD_OUT = {"eval.episodes": 1000, "eval.samples": 0}


def _timed(out: Path, *arguments: str) -> float:
    shutil.rmtree(out, ignore_errors=True)
    began = time.monotonic()
    run_tiltyard("train", *arguments, f"--out={out}")
    return time.monotonic() - began


def _status(run: Path) -> dict:
    return json.loads((run / "status.json").read_text())


def _success(run: Path) -> float:
    return tiltyard.evaluate(run, ALL_HELD_OUT).success_rate


def _instead(stage: str, run: Path, seconds: float) -> str:
    """One stage alone after the warm-up, for as long as SRL and RLVR took, or until it is done."""
    out = run.with_name(f"{run.name}-{stage}-alone")
    shutil.rmtree(out, ignore_errors=True)
    limits = {"stop.seconds": seconds, "stop.updates": None, "stop.return": 1, "init": run / "sft"}
    rate = {"policy.lr": 1e-3} if stage == "sft" else {}  # where the warm-up's schedule ends
    tiltyard.train(run / stage / "config.yaml", limits | rate, out=out, local=True, quiet=True)
    return f"{_success(out):.2f} in {_status(out)['seconds']:.0f} s"


def _run_of(seed: int) -> Path:
    return RESULTS / "scores" / f"reasoning-seed{seed}"


def _reasoning(seed: int) -> tuple[str, ...]:
    seconds = _timed(_run_of(seed), "reasoning", f"seed={seed}")
    sft, srl, rlvr = rates = [_success(_run_of(seed) / stage) for stage in STAGES]
    holds = sft <= 0.5 and srl >= sft + 0.2 and rlvr >= max(sft + 0.3, srl - NOISE)
    verdict = "yes" if holds and seconds <= REASONING_SECONDS else "NO"
    line = str(seed), *(f"{rate:.2f}" for rate in rates), f"{seconds:.0f}", verdict
    output.progress(f"reasoning: {' | '.join(line)}")
    return line


def _alternatives(seed: int) -> tuple[str, ...]:
    run = _run_of(seed)
    seconds = sum(_status(run / stage)["seconds"] for stage in STAGES[1:])
    line = str(seed), f"{seconds:.0f}", *(_instead(one, run, seconds) for one in ("rlvr", "sft"))
    output.progress(f"instead: {' | '.join(line)}")
    return line


def reasoning() -> bool:
    lines = list(map(_reasoning, range(3)))
    output.show("reasoning", ("seed", *STAGES, "seconds", "holds"), lines)
    headers = "seed", "seconds of srl and rlvr", "rlvr alone", "more sft"
    output.show("in their place", headers, list(map(_alternatives, range(3))))
    return all(line[-1] == "yes" for line in lines)


def stage_and_untouched(run: Path) -> tuple[dict, dict]:
    """The stage's last evaluation, and the untouched model on the same problems."""
    last = last_row(run)
    trained = {name[len("eval/") :]: value for name, value in last.items() if "eval/" in name}
    return trained, tiltyard.evaluate(run, {"eval.samples": 0}, checkpoint="untouched").metrics()


def pretrained() -> bool:
    if not GSM8K.exists():
        output.progress(f"SmolLM2 is skipped: there is no {GSM8K}. Name a file with GSM8K=FILE.")
        return True
    run = RESULTS / "scores" / "gsm8k-135m"
    seconds = _timed(run, "examples/gsm8k-135m.yaml", f"task.data={GSM8K}")
    holds = seconds <= PRETRAINED_SECONDS
    for stage, learned in {"srl": "similarity", "rlvr": "reward/sound_working"}.items():
        after, before = stage_and_untouched(run / stage)
        names = [name for name in before if None not in (before[name], after[name])]
        lines = [(name, f"{before[name]:.3f}", f"{after[name]:.3f}") for name in names]
        output.show(f"SmolLM2, {stage}", ("", "untouched", "trained"), lines)
        holds &= after[learned] > before[learned]
    output.progress(f"SmolLM2 trained in {seconds / 60:.0f} minutes")
    return holds


if __name__ == "__main__":
    parts = {"reasoning": reasoning, "pretrained": pretrained}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
