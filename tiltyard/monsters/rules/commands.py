"""`tiltyard rules`: checking a rule file against a game, and signing it."""

import warnings
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.game.commands import game_from_overrides
from tiltyard.monsters.game.match import MatchConfig
from tiltyard.monsters.rules.checks import check_rule_file, describe_problems, refuse_to_sign
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import read_private_key, sign_text
from tiltyard.runs.files import write_atomically
from tiltyard.training.keys import Overrides


def check_rules(path: str, overrides: Overrides, trusted_key: str | None) -> dict[str, Any]:
    """Return the file's identity, how often each rule fired, and its problems and notes."""
    file = RuleFile.read(path, trusted_key)
    source, kwargs = game_from_overrides(overrides)
    findings, fires = check_rule_file(file, source, MatchConfig.from_kwargs(kwargs))
    found: dict[str, Any] = {"problems": [], "notes": []}
    for finding in findings:
        ids = [file.rules[place].id for place in finding.rules]
        entry = {"line": finding.line(file), "rules": ids, "message": finding.message(file)}
        found["problems" if finding.is_problem else "notes"].append(entry)
    if file.is_altered:
        changed = "It has been changed since it was signed."
        line = file.seal.body.count("\n") + 1
        found["notes"].append({"line": line, "rules": [], "message": changed})
    rules = [
        {"id": rule.id, "hard": rule.is_hard, "fired": float(share)}
        for rule, share in zip(file.rules, fires.mean(0), strict=True)
    ]
    return file.identity().model_dump() | {"rules": rules, "steps": len(fires)} | found


def sign_rules(
    path: str, key: str, out: str | None, overrides: Overrides = None, force: bool = False
) -> RuleFile:
    """Check the rules in their game, and sign them in place, unless there is an `out`."""
    file, signer = RuleFile.read(path), read_private_key(Path(key).expanduser())
    target = Path(out or path).expanduser().resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise BadInput("--out takes a file in a folder that exists.")
    if problems := _problems(file, overrides):
        if not force:
            raise refuse_to_sign(problems)
        warnings.warn(problems, stacklevel=1)
    write_atomically(target, sign_text(file.text, signer))
    return RuleFile.read(target)


def _problems(file: RuleFile, overrides: Overrides) -> str:
    """Check the rules in the named game, or else in the arena if it knows all their names."""
    source, kwargs = game_from_overrides(overrides)
    hint = "If they are for another game, name it, as in env.kwargs.command=./game."
    try:
        problems = describe_problems(file, source, MatchConfig.from_kwargs(kwargs))
    except BadInput:
        if overrides:
            raise
        unchecked = "The rules are not checked: they have names that the arena does not know."
        warnings.warn(f"{unchecked} {hint}", stacklevel=1)
        return ""
    return f"{problems}\nThat is in the arena. {hint}" if problems and not overrides else problems
