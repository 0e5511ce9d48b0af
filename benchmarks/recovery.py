"""Seconds from `kill -9` of a role until the run has it back, while training keeps a core busy."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

from benchmarks import output
from benchmarks.contenders import RESULTS, Recipe
from benchmarks.workloads import ROOT, Stop

RUN = RESULTS / "recovery"
ROLES = "collector", "evaluator", "learner", "command"
KILLS = 3  # of each role. The learner and the command actor share a count, so each has its own run.
REPLACED_WITHIN = {"collector": 15, "evaluator": 15}
PATIENCE_SECONDS = 300


def _status() -> dict:
    path = RUN / "status.json"
    return json.loads(path.read_text()) if path.exists() else {"update": 0, "actors": []}


def _pids(role: str) -> list[int]:
    return [actor["pid"] for actor in _status()["actors"] if actor["role"] == role]


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"The run in {RUN} did not recover.")
        time.sleep(0.05)


def _wait_for_an_update() -> None:
    seen = _status()["update"]
    _wait_until(lambda: _status()["update"] > seen)


def _seconds_without(role: str) -> float:
    _wait_for_an_update()
    before, everyone = _pids(role), len(_status()["actors"])
    os.kill(before[-1], signal.SIGKILL)
    killed = time.monotonic()
    _wait_until(lambda: before[-1] not in _pids(role) and len(_status()["actors"]) == everyone)
    return time.monotonic() - killed


def _measure(role: str) -> list[float]:
    output.progress(f"Killing the {role}")
    shutil.rmtree(RUN, ignore_errors=True)
    command = Recipe("cartpole", ("stop.return=null", "collect.actors=2")).command(0, Stop(), RUN)
    variables = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.DEVNULL) as process:
        try:
            return [_seconds_without(role) for _ in range(KILLS)]
        finally:
            process.terminate()


def _line(role: str, seconds: list[float]) -> tuple[str, ...]:
    target = REPLACED_WITHIN.get(role)
    verdict = (
        ("", "") if target is None else (str(target), "yes" if max(seconds) <= target else "NO")
    )
    return role, f"{median(seconds):.1f}", f"{max(seconds):.1f}", *verdict


if __name__ == "__main__":
    results = {role: _measure(role) for role in ROLES}
    headers = "killed", "median seconds", "most", "target", "holds"
    output.show("recovery", headers, [_line(*result) for result in results.items()])
    output.save("recovery", results)
