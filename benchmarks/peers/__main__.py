"""Train one peer on one row, and write OUT/metrics.jsonl."""

import argparse
import importlib
import math
from pathlib import Path

from benchmarks.peers.isolation import limit_jax, private_ray
from benchmarks.peers.job import Job, record
from benchmarks.workloads import WORKLOADS

TORCH_LIBRARIES = ("sb3", "rllib")
JAX_LIBRARIES = ("sbx", "rejax")


def main() -> None:
    args = _parser().parse_args()
    job = Job(WORKLOADS[args.row], args.vector_mode, args.threads, args.seed)
    args.out.mkdir(parents=True, exist_ok=True)
    if args.library in JAX_LIBRARIES:
        limit_jax(job.threads)
    with private_ray():
        # Only the library under test is imported, since imports count in start-up and memory.
        library = importlib.import_module(f"benchmarks.peers.{args.library}")
        with library.trainer(job) as train:
            record(train, args.out / "metrics.jsonl", args.steps, args.seconds)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("library", choices=TORCH_LIBRARIES + JAX_LIBRARIES)
    parser.add_argument("row", choices=WORKLOADS)
    parser.add_argument("vector_mode")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    limit = parser.add_mutually_exclusive_group(required=True)
    limit.add_argument("--steps", type=int, default=math.inf)
    limit.add_argument("--seconds", type=float, default=math.inf)
    return parser


if __name__ == "__main__":
    main()
