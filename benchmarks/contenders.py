"""Who runs in each row, the ways each can be set up, and the command that starts it."""

import json
import os
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.measures import COMPLETIONS, STEPS, TOKENS, Unit
from benchmarks.workloads import GSM8K, ROOT, Stop

RESULTS = ROOT / "runs" / "bench"
CORES = len(os.sched_getaffinity(0))


def _python(venv: str) -> str:
    """A borrowed GPU host has its own torch, and no environments of ours."""
    return str(path) if (path := ROOT / venv / "bin/python").exists() else sys.executable


@dataclass(frozen=True)
class Recipe:
    """Tiltyard, run as a user runs it."""

    name: str
    overrides: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.name, *(key for key in self.overrides if key.startswith("collect"))])

    def command(self, seed: int, stop: Stop, out: Path) -> list[str]:
        return [
            _python(".venv"),
            *("-m", "tiltyard", "train", self.name, *self.overrides),
            f"seed={seed}",
            *(f"stop.{name}={json.dumps(limit)}" for name, limit in asdict(stop).items()),
            *("--out", str(out)),
        ]


@dataclass(frozen=True)
class Peer:
    """Another library, set up in one way."""

    library: str
    row: str
    mode: str
    threads: int

    def __str__(self) -> str:
        return f"{self.mode}, threads={self.threads}"

    def command(self, seed: int, stop: Stop, out: Path) -> list[str]:
        limits = [f"--{name}={limit}" for name, limit in asdict(stop).items() if limit]
        return [
            _python(".venv-peers"),
            *("-m", "benchmarks.peers", self.library, self.row, self.mode),
            *(f"--threads={self.threads}", f"--seed={seed}", *limits, f"--out={out}"),
        ]


Setup = Recipe | Peer


@dataclass(frozen=True)
class Contender:
    name: str
    setups: tuple[Setup, ...]  # it is judged by the fastest
    target: float | None = None  # Tiltyard's rate over this one's; 1 is "ahead"


@dataclass(frozen=True)
class Row:
    contenders: tuple[Contender, ...]
    unit: Unit = STEPS
    updates: int | None = None  # in each run, where an update is too slow to stop by seconds
    compiles: bool = True  # Tiltyard's numba kernels
    missing: str | None = None  # why the row cannot run here


def setups(library: str, row: str, *vector_modes: str) -> tuple[Peer, ...]:
    """Every vector mode, on one thread and on all cores."""
    return tuple(
        Peer(library, row, mode, threads) for mode in vector_modes for threads in sorted({1, CORES})
    )


def rllib_setups(row: str, *vector_modes: str) -> tuple[Peer, ...]:
    """RLlib's learner takes the cores that its two runners leave, and at least one."""
    return tuple(Peer("rllib", row, mode, max(1, CORES - 2)) for mode in vector_modes)


def trl_setups(row: str) -> tuple[Peer, ...]:
    """One setup, since a trial takes minutes.

    Micro-batches of 4 beat 2 and 8 on `tokens`. On `ragged` they also hold less padding than
    larger ones, because TRL sorts completions by length and trims each micro-batch.
    """
    return (Peer("trl", row, "micro-batch-4", CORES),)


def missing_questions(path: Path) -> str | None:
    if path.is_file():
        return None
    return f"there is no {path}; set GSM8K to a JSON Lines file with columns question and answer"


TILTYARD = "tiltyard"
ON_A_GPU = [("learner.device=cuda", f"collect.actors={actors}") for actors in (2, 4, 8)]
OVERLAPPING = ("collect.max_lag=1", f"learner.threads={CORES}")
ROWS = {
    "wide": Row(
        (
            Contender(TILTYARD, (Recipe("bench-wide"),)),
            Contender("sb3", setups("sb3", "wide", "in-process"), target=5),
            Contender("sb3-numpy", setups("sb3", "wide", "numpy"), target=2),
            Contender("rejax", setups("rejax", "wide", "gymnax"), target=1),
            Contender("rllib", rllib_setups("wide", "sync", "vector_entry_point"), target=10),
        )
    ),
    "wide-gpu": Row(
        (
            Contender(TILTYARD, tuple(Recipe("bench-wide", keys) for keys in ON_A_GPU)),
            Contender("rllib", rllib_setups("wide", "gpu-sync", "gpu-vector_entry_point"), 25),
        ),
        missing=None if shutil.which("nvidia-smi") else "there is no GPU",
    ),
    "mujoco": Row(
        (
            Contender(TILTYARD, (Recipe("bench-mujoco"),)),
            Contender("sb3", setups("sb3", "mujoco", "in-process"), target=4),
            Contender("sbx", setups("sbx", "mujoco", "in-process"), target=2),
            Contender("rllib", rllib_setups("mujoco", "sync"), target=6),
        )
    ),
    "custom": Row(
        (
            Contender(TILTYARD, (Recipe("bench-custom"),)),
            Contender("sb3", setups("sb3", "custom", "in-process", "subprocess"), target=1),
        )
    ),
    "sac": Row(
        (
            Contender(TILTYARD, (Recipe("bench-sac"),)),
            Contender("sb3", setups("sb3", "sac", "in-process", "batched"), target=2),
            Contender("sbx", setups("sbx", "sac", "in-process", "batched"), target=1),
        )
    ),
    "pixels": Row(
        (
            Contender(TILTYARD, (Recipe("bench-pixels"), Recipe("bench-pixels", OVERLAPPING))),
            Contender("sb3", setups("sb3", "pixels", "in-process", "subprocess"), target=1.5),
        ),
        updates=8,
    ),
    "tokens": Row(
        (
            Contender(TILTYARD, (Recipe("bench-tokens"),)),
            Contender("trl", trl_setups("tokens"), target=2.5),
        ),
        unit=COMPLETIONS,
        updates=4,
        compiles=False,
    ),
    "ragged": Row(
        (
            Contender(TILTYARD, (Recipe("bench-ragged", (f"task.data={GSM8K}",)),)),
            Contender("trl", trl_setups("ragged"), target=1),
        ),
        unit=TOKENS,
        updates=3,
        compiles=False,
        missing=missing_questions(GSM8K),
    ),
}
