"""`tiltyard game check`, `rules check` and `rules sign`, which play a game but train nothing."""

import time
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, RunFailed, wrap_user_errors
from tiltyard.monsters.arena.env import ArenaEnv
from tiltyard.monsters.game.contract import ANSWER_SECONDS, CONSEQUENCES, Breach, ContractChecker
from tiltyard.monsters.game.interface import GameCrashed
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.rules.checks import check_rule_file, describe_problems, refuse_to_sign
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import read_private_key, sign_text
from tiltyard.runs.files import write_atomically
from tiltyard.training.keys import Overrides, nest, read_overrides

_TIMED_FIGHTS, _TIMED_SECONDS = 64, 0.5


def check_game(overrides: Overrides) -> dict[str, Any]:
    """Run every check of the contract and, if they all pass, measure the game's speed."""
    source, config = _find_game(overrides)
    config = MatchConfig(settings=config.settings, scenarios=config.scenarios)
    with wrap_user_errors("game"):
        checker = ContractChecker(source, config)
    declaration = checker.game.declaration
    with closing(checker.game):
        checks = [_run_check(checker, check) for check in CONSEQUENCES]
    report = {"name": declaration.name, "lessons": list(declaration.lessons), "checks": checks}
    is_sound = not any(check["breach"] for check in checks)
    return report | {"ok": is_sound} | (_measure(source, config) if is_sound else {})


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
    ignored, steps = np.zeros(match.game.count, np.int64), 0
    began = time.perf_counter()
    while (seconds := time.perf_counter() - began) < _TIMED_SECONDS:
        over = match.over
        match.step(ignored, (over + steps).tolist())
        steps += len(ignored) - len(over)
    return steps / seconds


def _measure(source: GameSource, config: MatchConfig) -> dict[str, Any]:
    count = source.fit(_TIMED_FIGHTS)
    with wrap_user_errors("game"), closing(source.open(count, ANSWER_SECONDS)) as game:
        match = Match(game, config._replace(scripted=True))
        match.begin(range(count))
        match.step(np.zeros(count, np.int64))  # This may compile.
        _steps_per_second(match)  # A game that keeps to a clock first makes up for that wait.
        rate = _steps_per_second(match)
    outline = match.observer.outline
    return {
        "features": list(outline.features),
        "actions": len(outline.tree.paths),
        "steps_per_second": round(rate),
    }


def check_rules(path: str, overrides: Overrides, trusted_key: str | None) -> dict[str, Any]:
    """Return the file's identity, how often each rule fired, and its problems and notes."""
    file = RuleFile.read(path, trusted_key)
    findings, fires = check_rule_file(file, *_find_game(overrides))
    report: dict[str, Any] = {"problems": [], "notes": []}
    for finding in findings:
        ids = [file.rules[index].id for index in finding.rules]
        entry = {"line": finding.line(file), "rules": ids, "message": finding.message(file)}
        report["problems" if finding.is_problem else "notes"].append(entry)
    if file.is_altered:
        changed = "It has been changed since it was signed."
        line = file.document.text.count("\n") + 1
        report["notes"].append({"line": line, "rules": [], "message": changed})
    rules = [
        {"id": rule.id, "hard": rule.is_hard, "fired": float(share)}
        for rule, share in zip(file.rules, fires.mean(0), strict=True)
    ]
    return file.identity().model_dump() | {"rules": rules, "steps": len(fires)} | report


def sign_rules(
    path: str, key: str, out: str | None, overrides: Overrides = None, force: bool = False
) -> RuleFile:
    """Check the rules in their game, and sign them in place, unless there is an `out`."""
    file, signer = RuleFile.read(path), read_private_key(Path(key).expanduser())
    target = Path(out or path).expanduser().resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise BadInput("--out takes a file in a folder that exists.")
    if problems := _rule_problems(file, overrides):
        if not force:
            raise refuse_to_sign(problems)
        warnings.warn(problems, stacklevel=1)
    write_atomically(target, sign_text(file.text, signer))
    return RuleFile.read(target)


def _rule_problems(file: RuleFile, overrides: Overrides) -> str:
    """Check the rules in the named game, or else in the arena if it knows all their names."""
    source, config = _find_game(overrides)
    hint = "If they are for another game, name it, as in env.kwargs.command=./game."
    try:
        problems = describe_problems(file, source, config)
    except BadInput:
        if overrides:
            raise
        unchecked = "The rules are not checked: they have names that the arena does not know."
        warnings.warn(f"{unchecked} {hint}", stacklevel=1)
        return ""
    return f"{problems}\nThat is in the arena. {hint}" if problems and not overrides else problems


def _find_game(overrides: Overrides) -> tuple[GameSource, MatchConfig]:
    """Return the game that `env.kwargs.*` names, or else the arena, and how it is played."""
    keys = read_overrides(overrides)
    for key in (key for key in keys if not key.startswith("env.kwargs.") and key != "env.id"):
        raise BadInput(f"Only env.kwargs.* can be given here, not {key}.")
    kwargs = ArenaEnv.read_files(nest(keys).get("env", {}).get("kwargs", {}))
    return kwargs["game"], MatchConfig.from_kwargs(kwargs)
