"""How long a stage will take: at the speed of an earlier run, or else at a guessed one."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tiltyard.core.errors import BadInput
from tiltyard.integrations.aws.work import Work
from tiltyard.loop.config import ControlRun, GameTextRun, RunConfig, TextRun
from tiltyard.monsters.pipeline.config import CurateRun, GenerateRun
from tiltyard.monsters.pipeline.hand_over import kind_of
from tiltyard.runs.folder import RunFolder

STARTING_HOURS = 0.1  # that a job is paid for, while it fetches its image and data
EVALUATING_HOURS = 0.15  # a guess, with the red team
_STEPS_A_SECOND = 5000  # these five are guesses too
_FLOPS = {"cpu": 1e11, "cuda": 2e13}  # on each GPU
_STEPS_IN_A_FIGHT = 20
_SEARCHED_FIGHT_SECONDS = 0.3
_CURATING_SECONDS = 120


class Duration(NamedTuple):
    seconds: float  # infinite where only a goal ends it
    basis: str  # measured, guessed or limit


@dataclass(frozen=True)
class Earlier:
    """A run whose speed the estimate goes by."""

    stages: dict[str, RunFolder]

    @classmethod
    def at(cls, path: str) -> Self:
        last, run = RunFolder.existing(path), RunFolder(path)
        stages = {name: run.stage(name) for name in run.stage_names()} or {last.path.name: last}
        timed = {name: one for name, one in stages.items() if one.read_status().get("steps")}
        if not timed:
            raise BadInput(f"--from {path} has made no update yet, so it has no speed.")
        return cls(timed)

    def like(self, work: Work) -> RunFolder | None:
        """One that did the same with the same model, and if possible under the same name."""
        ours = _what_sets_the_speed(work.config.to_values())
        alike = {
            name: folder
            for name, folder in self.stages.items()
            if _what_sets_the_speed(folder.read_config()) == ours
        }
        return alike.get(work.name) or next(iter(alike.values()), None)


def _what_sets_the_speed(config: dict[str, Any]) -> list[Any]:
    policy, planner = config.get("policy", {}), config.get("teachers", {}).get("planner", {})
    game = (config.get("env") or {}).get("id")
    model = str(policy.get("model") or planner.get("model")).rpartition("/")[2]  # it may have moved
    return [kind_of(config), policy.get("name"), model, game]


def duration(work: Work, gpus: int, like: RunFolder | None) -> Duration:
    config, status = work.config, like.read_status() if like else {}
    basis = "measured" if like else "guessed"
    if isinstance(config, CurateRun):
        return Duration(status.get("seconds", _CURATING_SECONDS), basis)
    if isinstance(config, GenerateRun):
        if like:
            planned = status["scenarios"] * like.read_config()["generate"]["variants"]
        each = status["seconds"] / planned if like else _guessed_fight(work, gpus)
        return Duration(config.generate.scenarios * config.generate.variants * each, basis)
    each = status["seconds"] / status["steps"] if like else _guessed_step(work, gpus)
    stop = config.stop
    counted = (stop.updates or math.inf) * _steps_in_an_update(config, like)
    limits = [
        Duration(min(stop.steps or math.inf, counted) * each, basis),
        Duration(stop.seconds or math.inf, "limit"),
    ]
    has_reached_it = like and status["reason"] == "reached stop.return"
    if like and has_reached_it and like.read_config()["stop"]["return"] == stop.goal:
        limits.append(Duration(status["seconds"], basis))
    return min(limits)


def _steps_in_an_update(config: RunConfig, like: RunFolder | None) -> float:
    """Refills and several agents make them more than the keys say, as the earlier run shows."""
    if like is None:
        return _asked_steps(config.to_values()) or 64
    status, asked = like.read_status(), _asked_steps(like.read_config())
    return float(
        status["steps"] / status["update"] * (_asked_steps(config.to_values()) or asked) / asked
    )


def _asked_steps(config: dict[str, Any]) -> int:
    return int(config["collect"]["steps"] * (1 if "task" in config else config["env"]["count"]))


def _guessed_step(work: Work, gpus: int) -> float:
    if isinstance(work.config, ControlRun):
        return 1 / _STEPS_A_SECOND + _reading_seconds(work, gpus)
    assert isinstance(work.config, TextRun)
    is_a_fight = isinstance(work.config, GameTextRun) and work.config.policy.name == "rlvr"
    passes = 4  # to write, forward, and two for backward
    return passes * _reading_seconds(work, gpus) * (_STEPS_IN_A_FIGHT if is_a_fight else 1)


def _guessed_fight(work: Work, gpus: int) -> float:
    return _SEARCHED_FIGHT_SECONDS + 4 * _STEPS_IN_A_FIGHT * _reading_seconds(work, gpus)


def _reading_seconds(work: Work, gpus: int) -> float:
    """Two operations for each weight and token, in a passage of half the longest's length."""
    flops = gpus * _FLOPS["cuda"] or _FLOPS["cpu"]
    return sum(one.parameters * one.tokens for one in work.models) / flops
