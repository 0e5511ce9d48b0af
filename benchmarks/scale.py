"""Steps a second against the number of collectors, and the ceiling that the loop itself sets."""

import argparse
import shutil
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from statistics import fmean

import tiltyard
from benchmarks import output
from benchmarks.contenders import CORES, RESULTS
from benchmarks.sleepers import IdleLearner, Sleeper
from tiltyard.actors.evaluator import Evaluation
from tiltyard.loop.backend import Role
from tiltyard.loop.callbacks import Callbacks
from tiltyard.loop.driver import run_loop
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.stopping import StopSignals
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.trackers.tracking import Tracking
from tiltyard.training.console import Console
from tiltyard.training.launch import Site
from tiltyard.workloads.base import build_workload, make_plan
from tiltyard.workloads.control.plan import ControlPlan

SECONDS = 8
WARM_UP_UPDATES = 3
# A simulator that answers in a millisecond, and uses another machine's CPU to do so.
STEP_SECONDS = 0.001
ENVS_EACH = 4
# Further sleepers share these. An idle Ray worker takes CPU too, and 256 swamp two cores.
MOST_PROCESSES = 32 * CORES


@dataclass(frozen=True)
class Growth:
    collectors: int
    steps_per_second: float
    learner_idle_share: float


@dataclass(frozen=True)
class Ceiling:
    collectors: int
    rollouts_per_second: float
    driver_milliseconds: float  # of CPU, for each rollout
    learner_milliseconds: float


def run(collectors: Sequence[int], sleepers: Sequence[int]) -> None:
    growth = list(map(_growth, collectors))
    output.show("scale", ("collectors", "steps/s", "learner idle"), map(_line, growth))
    ceilings = list(map(_ceiling, sleepers))
    headers = "sleepers", "rollouts/s", "driver, ms each", "learner, ms each"
    output.show("the loop alone", headers, map(_line, ceilings))
    output.save("scale", {"growth": growth, "ceiling": ceilings})


def _line(result: Growth | Ceiling) -> list[str]:
    return [str(result.collectors), *map(output.figure, astuple(result)[1:])]


def _fresh_folder(name: str) -> RunFolder:
    output.progress(name)
    shutil.rmtree(path := RESULTS / "scale" / name, ignore_errors=True)
    return RunFolder(path)


def _growth(collectors: int) -> Growth:
    folder = _fresh_folder(f"collectors-{collectors}")
    keys = {"env.id": "benchmarks.remote_env:RemoteCartPole", "env.kwargs.seconds": STEP_SECONDS}
    keys |= {"env.count": ENVS_EACH * collectors, "collect.actors": collectors}
    keys |= {"collect.steps": 64, "collect.max_lag": 1, "eval.every": None, "eval.episodes": 1}
    keys |= {"stop.steps": None, "stop.seconds": SECONDS}
    tiltyard.train("bench-wide", keys, out=folder.path, quiet=True)
    rows = list(folder.metrics)[WARM_UP_UPDATES:-1]
    rate = (rows[-1]["steps"] - rows[0]["steps"]) / (rows[-1]["seconds"] - rows[0]["seconds"])
    return Growth(collectors, rate, fmean(row["time/learner_idle_share"] for row in rows))


def _ceiling(sleepers: int) -> Ceiling:
    seen = []

    class Watcher(Console):
        def show_update(self, row: dict, seconds_left: float | None) -> None:
            seen.append(
                (row["steps"], row["seconds"], time.process_time(), row["train/cpu_seconds"])
            )

    folder, signals = _fresh_folder(f"sleepers-{sleepers}"), StopSignals()
    with folder.claim(resume=False), Site(local=False).backend(signals) as backend:
        plan = _sleeping_plan(sleepers)
        recorder = Recorder(folder, plan, None, Watcher(quiet=True), Tracking(folder))
        run_loop(plan, backend, recorder, Callbacks([], recorder, dict), signals)
    first, last = seen[WARM_UP_UPDATES], seen[-2]
    rollouts, seconds, driver, learner = (b - a for a, b in zip(first, last, strict=True))
    return Ceiling(
        sleepers, rollouts / seconds, 1000 * driver / rollouts, 1000 * learner / rollouts
    )


class IdleEvaluator:
    def evaluate(self, broadcast: object) -> Evaluation:
        return Evaluation(0, 0, 0, 0, 0)


class SleepingPlan(ControlPlan):
    """A real run's plan, but for the roles that would do the work."""

    def collector(self, place: int, counters: object) -> Role:
        host = f"collector {place % MOST_PROCESSES + 1}" if place >= MOST_PROCESSES else None
        return Role("collector", Sleeper, 0, beside=host, number=place + 1)

    def learners(self) -> list[Role]:
        return [replace(super().learners()[0], build=IdleLearner)]

    def evaluator(self) -> Role:
        return Role("evaluator", IdleEvaluator, 0)


def _sleeping_plan(sleepers: int) -> ControlPlan:
    values = {
        "env": {"id": "CartPole-v1", "count": sleepers},
        "collect": {"actors": sleepers, "steps": 1, "max_lag": 1},
        "eval": {"every": None},
        "checkpoint": {"every": None},
        "stop": {"updates": 20},
    }
    return SleepingPlan(**vars(make_plan(build_workload(values))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collectors", type=int, nargs="*", default=[1, 2, 4, 8, 16])
    parser.add_argument("--sleepers", type=int, nargs="*", default=[64, 256])
    run(**vars(parser.parse_args()))
