"""Who runs in each row, the ways each can be set up, and the command that starts it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "runs" / "bench"
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Stop:
    steps: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Recipe:
    """Tiltyard, run as a user runs it."""

    name: str
    overrides: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name

    def command(self, seed: int, stop: Stop, out: Path) -> list[str]:
        return [
            str(ROOT / ".venv/bin/python"),
            *("-m", "tiltyard", "train", self.name, *self.overrides),
            f"seed={seed}",
            f"stop.steps={json.dumps(stop.steps)}",
            f"stop.seconds={json.dumps(stop.seconds)}",
            *("--out", str(out)),
        ]


@dataclass(frozen=True)
class Peer:
    """Another library, set up in one way."""

    library: str
    row: str
    vector_mode: str
    threads: int

    def __str__(self) -> str:
        return f"{self.vector_mode}, threads={self.threads}"

    def command(self, seed: int, stop: Stop, out: Path) -> list[str]:
        limit = f"--steps={stop.steps}" if stop.steps else f"--seconds={stop.seconds}"
        return [
            str(ROOT / ".venv-peers/bin/python"),
            *("-m", "benchmarks.peers", self.library, self.row, self.vector_mode),
            *(f"--threads={self.threads}", f"--seed={seed}", limit, f"--out={out}"),
        ]


Setup = Recipe | Peer


@dataclass(frozen=True)
class Contender:
    name: str
    setups: tuple[Setup, ...]  # it is judged by the fastest
    target: float | None = None  # Tiltyard's rate over this one's; 1 is "ahead"


def setups(library: str, row: str, *vector_modes: str) -> tuple[Peer, ...]:
    """Every vector mode, on one thread and on all cores."""
    return tuple(
        Peer(library, row, mode, threads) for mode in vector_modes for threads in sorted({1, CORES})
    )


def rllib_setups(row: str, *vector_modes: str) -> tuple[Peer, ...]:
    """RLlib's learner takes the cores that its two runners leave, and at least one."""
    return tuple(Peer("rllib", row, mode, max(1, CORES - 2)) for mode in vector_modes)


TILTYARD = "tiltyard"
ROWS = {
    "wide": (
        Contender(TILTYARD, (Recipe("bench-wide"),)),
        Contender("sb3", setups("sb3", "wide", "in-process"), target=5),
        Contender("sb3-numpy", setups("sb3", "wide", "numpy"), target=2),
        Contender("rejax", setups("rejax", "wide", "gymnax"), target=1),
        Contender("rllib", rllib_setups("wide", "sync", "vector_entry_point"), target=10),
    ),
    "mujoco": (
        Contender(TILTYARD, (Recipe("bench-mujoco"),)),
        Contender("sb3", setups("sb3", "mujoco", "in-process"), target=4),
        Contender("sbx", setups("sbx", "mujoco", "in-process"), target=2),
        Contender("rllib", rllib_setups("mujoco", "sync"), target=6),
    ),
    "custom": (
        Contender(TILTYARD, (Recipe("bench-custom"),)),
        Contender("sb3", setups("sb3", "custom", "in-process", "subprocess"), target=1),
    ),
}
