"""`tiltyard game check`, and how a command that trains nothing learns which game is meant."""

import time
from contextlib import closing
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, RunFailed, wrap_user_errors
from tiltyard.monsters.arena.env import ArenaEnv
from tiltyard.monsters.game.contract import ANSWER_SECONDS, CONSEQUENCES, Breach, ContractChecker
from tiltyard.monsters.game.interface import GameCrashed
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.source import GameSource
from tiltyard.training.keys import Overrides, nest, read_overrides

_TIMED_FIGHTS, _TIMED_SECONDS = 64, 0.5


def game_from_overrides(overrides: Overrides) -> tuple[GameSource, dict[str, Any]]:
    """Return the game that `env.kwargs.*` names, or else the arena, and the parsed arguments."""
    keys = read_overrides(overrides)
    for key in (key for key in keys if not key.startswith("env.kwargs.") and key != "env.id"):
        raise BadInput(f"Only env.kwargs.* can be given here, not {key}.")
    kwargs = ArenaEnv.read_files(nest(keys).get("env", {}).get("kwargs", {}))
    return kwargs["game"], kwargs


def check_game(overrides: Overrides) -> dict[str, Any]:
    """Run every check of the contract and, if they all pass, measure the game's speed."""
    source, kwargs = game_from_overrides(overrides)
    config = MatchConfig(settings=kwargs.get("settings"), scenarios=kwargs.get("scenarios"))
    with wrap_user_errors("game"):
        checker = ContractChecker(source, config)
    declaration = checker.game.declaration
    with closing(checker.game):
        checks = [_run_check(checker, check) for check in CONSEQUENCES]
    found = {"name": declaration.name, "lessons": list(declaration.lessons), "checks": checks}
    is_sound = not any(check["breach"] for check in checks)
    return found | {"ok": is_sound} | (_measure(source, config) if is_sound else {})


def _run_check(checker: ContractChecker, check: str) -> dict[str, str | None]:
    breach = note = None
    try:
        with wrap_user_errors("game"):
            try:
                note = checker.run(check)
            except (Breach, GameCrashed) as error:
                breach = str(error)
    except (BadInput, RunFailed) as error:
        breach = str(error)
    return {
        "promise": getattr(checker, check).__doc__,
        "breach": breach,
        "rules_out": CONSEQUENCES[check] if breach else None,
        "note": note,
    }


def _steps_per_second(match: Match) -> float:
    """Play for a while. As in training, the tick that restarts a fight is not counted."""
    ignored, steps = np.zeros(_TIMED_FIGHTS, np.int64), 0
    began = time.perf_counter()
    while (seconds := time.perf_counter() - began) < _TIMED_SECONDS:
        over = match.over
        match.step(ignored, (over + steps).tolist())
        steps += _TIMED_FIGHTS - len(over)
    return steps / seconds


def _measure(source: GameSource, config: MatchConfig) -> dict[str, Any]:
    with wrap_user_errors("game"), closing(source.open(_TIMED_FIGHTS, ANSWER_SECONDS)) as game:
        match = Match(game, config._replace(scripted=True))
        match.begin(range(_TIMED_FIGHTS))
        match.step(np.zeros(_TIMED_FIGHTS, np.int64))  # This may compile.
        _steps_per_second(match)  # A game that keeps to a clock first makes up for that wait.
        rate = _steps_per_second(match)
    outline = match.observer.outline
    return {
        "features": list(outline.features),
        "actions": len(outline.tree.paths),
        "steps_per_second": round(rate),
    }
