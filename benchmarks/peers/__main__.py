"""Train one peer on one row, and write OUT/metrics.jsonl."""

import argparse
import importlib
from pathlib import Path

from benchmarks.peers.isolation import limit_jax, private_ray, silence_hub
from benchmarks.peers.job import Job, Recorder, record
from benchmarks.workloads import PIXEL_WORKLOADS, REPLAY_WORKLOADS, TEXT_WORKLOADS, WORKLOADS, Stop

TORCH_LIBRARIES = ("sb3", "rllib", "trl")
JAX_LIBRARIES = ("sbx", "rejax")
CONTROL_WORKLOADS = WORKLOADS | REPLAY_WORKLOADS | PIXEL_WORKLOADS


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    rows = TEXT_WORKLOADS if args.library == "trl" else CONTROL_WORKLOADS
    if args.row not in rows:
        parser.error(f"the rows of {args.library} are among {', '.join(rows)}")
    args.out.mkdir(parents=True, exist_ok=True)
    recorder = Recorder(args.out / "metrics.jsonl", Stop(args.steps, args.updates, args.seconds))
    evaluation = args.out / "evaluation.json" if args.evaluate else None
    job = Job(rows[args.row], args.mode, args.threads, args.seed, evaluation)
    # Only the library under test is imported, since imports count in start-up and memory.
    if args.library == "trl":
        _run_trl(job, recorder)
    else:
        _run_control(args.library, args.row, job, recorder)


def _run_control(library: str, row: str, job: Job, recorder: Recorder) -> None:
    if library in JAX_LIBRARIES:
        limit_jax(job.threads)
    with private_ray():
        name = f"{library}_{row}" if row in REPLAY_WORKLOADS else library
        name = f"{library}_pixels" if row in PIXEL_WORKLOADS else name
        module = importlib.import_module(f"benchmarks.peers.{name}")
        with module.trainer(job) as train:
            record(train, recorder)


def _run_trl(job: Job, recorder: Recorder) -> None:
    """TRL starts no Ray, and keeps the real HOME, where its model is cached."""
    silence_hub()
    importlib.import_module("benchmarks.peers.trl").train(job, recorder)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("library", choices=TORCH_LIBRARIES + JAX_LIBRARIES)
    parser.add_argument("row", choices=[*CONTROL_WORKLOADS, *TEXT_WORKLOADS])
    parser.add_argument("mode", help="a vector mode, or micro-batch-N for TRL")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--evaluate", action="store_true", help="also write OUT/evaluation.json")
    limit = parser.add_mutually_exclusive_group(required=True)
    limit.add_argument("--steps", type=int)
    limit.add_argument("--updates", type=int)
    limit.add_argument("--seconds", type=float)
    return parser


if __name__ == "__main__":
    main()
