"""`make scores` for examples/godot: PPO and the route from lore, beside random play and the script.

It runs `godot3-server`, or the program that the variable GODOT names.
"""

import argparse
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks import output
from benchmarks.scores import SEEDS, evaluated, trained
from benchmarks.workloads import ROOT

GODOT = os.environ.get("GODOT", "godot3-server")
EXAMPLE = ROOT / "examples/godot"
FIGHTS = "--episodes=500"
WINS, ADHERENCE, BASELINE_WINS = 0.9, 0.9, 0.5
HEADERS = ("", "seed", "wins", "lore adherence", "steps", "s", "Godot's CPU, s", "holds")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def playing(project: Path, folder: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Copy a project and the addon into `folder`, and play it with no window. It logs to `log`."""
    shutil.copytree(project, folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "adapters/godot/addons", folder / "addons", dirs_exist_ok=True)
    env = os.environ | dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), str(folder))
    env["TILTYARD_GAME_ADDRESS"] = f"127.0.0.1:{port}"
    with (folder / "log").open("wb") as log:
        command = GODOT, "--headless", "--path", folder
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _line(name: str, seed: int, found: dict, holds: bool, *costs: str) -> list[str]:
    shares = (f"{found[key]:.3f}" for key in ("success_rate", "lore_adherence"))
    line = [name, str(seed), *shares, *(costs or ["", "", ""]), "yes" if holds else "NO"]
    output.progress(" | ".join(line))
    return line


def _score(seed: int, port: int, godot: psutil.Process) -> Iterator[list[str]]:
    lore = ()
    for recipe in ("monster", "recipe"):
        before, path = sum(godot.cpu_times()[:2]), f"examples/godot/{recipe}.yaml"
        run, seconds, _ = trained(path, seed, f"env.kwargs.listen={port}", "--local")
        busy = sum(godot.cpu_times()[:2]) - before
        last = run if lore else run / "refine"
        steps = json.loads((last / "status.json").read_text())["steps"]
        found = evaluated(run, seed, FIGHTS, *lore)
        wins, kept = found["success_rate"], found["lore_adherence"]
        holds = wins >= WINS and (bool(lore) or kept >= ADHERENCE)
        name = "plain PPO" if lore else "from lore"
        yield _line(name, seed, found, holds, f"{steps:,}", f"{seconds:.0f}", f"{busy:.0f}")
        lore = lore or (f"env.kwargs.lore={run / 'lore/lore.yaml'}",)
    for baseline in ("script", "random") if seed == SEEDS[0] else ():
        found = evaluated(run, seed, FIGHTS, *lore, f"--baseline={baseline}")
        yield _line(baseline, seed, found, found["success_rate"] <= BASELINE_WINS)


def main(seeds: list[int]) -> int:
    port, os.environ["TILTYARD_GAME_TOKEN"] = free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder, playing(EXAMPLE, Path(folder), port) as godot:
        lines = [line for seed in seeds for line in _score(seed, port, psutil.Process(godot.pid))]
    version = subprocess.run([GODOT, "--version"], capture_output=True, text=True, check=False)
    output.show(f"Godot {version.stdout.strip()}", HEADERS, lines)
    return int(any(line[-1] != "yes" for line in lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    sys.exit(main(**vars(parser.parse_args())))
