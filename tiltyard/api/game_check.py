"""`tiltyard game check`, and how a command that trains nothing is told which game is meant."""

import time
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, RunFailed, raising_failures
from tiltyard.envs.arena.env import ArenaEnv
from tiltyard.envs.game.contract import FIGHTS, Breach, Trial
from tiltyard.envs.game.hosting import GameSource
from tiltyard.envs.game.interface import GameCrashed
from tiltyard.envs.game.match import Match, Terms
from tiltyard.recipes.keys import Overrides, nest, read_overrides

_ANSWER_SECONDS = 30.0
_TIMED_FIGHTS, _TIMED_SECONDS = 64, 0.5


def named_game(overrides: Overrides) -> tuple[GameSource, dict[str, Any]]:
    """By `env.kwargs.*`, as in training, and the arena if they name none."""
    keys = read_overrides(overrides)
    for key in (key for key in keys if not key.startswith("env.kwargs.") and key != "env.id"):
        raise BadInput(f"Only env.kwargs.* can be given here, not {key}.")
    kwargs = ArenaEnv.read_files(nest(keys).get("env", {}).get("kwargs", {}))
    return kwargs["game"], kwargs


def check_game(overrides: Overrides) -> dict[str, Any]:
    source, _ = named_game(overrides)
    with raising_failures("game"):
        trial = Trial(partial(source.open, FIGHTS, _ANSWER_SECONDS))
    with closing(trial.game):
        checks = [{"promise": check.__doc__, **_result(check)} for check in trial.checks()]
    declaration = trial.game.declaration
    found = {"name": declaration.name, "lessons": list(declaration.lessons), "checks": checks}
    is_sound = not any(check["breach"] for check in checks)
    return found | {"ok": is_sound} | (_measure(source) if is_sound else {})


def _result(check: Any) -> dict[str, str | None]:
    try:
        with raising_failures("game"):
            try:
                return {"breach": None, "note": check()}
            except (Breach, GameCrashed) as breach:
                return {"breach": str(breach), "note": None}
    except (BadInput, RunFailed) as error:
        return {"breach": str(error), "note": None}


def _measure(source: GameSource) -> dict[str, Any]:
    with raising_failures("game"), closing(source.open(_TIMED_FIGHTS, _ANSWER_SECONDS)) as game:
        match, steps = Match(game, Terms(scripted=True)), 0
        unheard = np.zeros(_TIMED_FIGHTS, np.int64)
        match.begin(range(_TIMED_FIGHTS))
        match.step(unheard)  # which may compile
        began = time.perf_counter()
        while (seconds := time.perf_counter() - began) < _TIMED_SECONDS:
            match.step(unheard, (match.over + steps).tolist())
            steps += _TIMED_FIGHTS
    outline = match.seats.outline
    return {
        "features": list(outline.features),
        "actions": len(outline.tree.paths),
        "steps_per_second": round(steps / seconds),
    }
