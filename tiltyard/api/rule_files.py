"""`tiltyard rules`: checking a rule file against a game, and signing it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.api.game_check import named_game
from tiltyard.core.errors import BadInput, raising_failures
from tiltyard.core.payloads import Array
from tiltyard.core.runs.files import replace_text
from tiltyard.envs.game.match import Match, Terms
from tiltyard.envs.game.rules.file import RuleFile
from tiltyard.envs.game.rules.review import Review
from tiltyard.envs.game.rules.signing import read_private_key, signed
from tiltyard.envs.game.seats import View
from tiltyard.recipes.keys import Overrides

_FIGHTS, _MOST_TICKS, _KEPT_EVERY = 64, 600, 10
_SHOWN = 6  # features of a state


def check_rules(path: str, overrides: Overrides, trusted_key: str | None) -> dict[str, Any]:
    """`problems` are sure to matter. `notes` may."""
    file = RuleFile.read(path, trusted_key)
    source, kwargs = named_game(overrides)
    terms = Terms(kwargs.get("side"), file, None, kwargs.get("settings"))
    with raising_failures("game"), closing(source.open(_FIGHTS)) as game:
        match = Match(game, terms)
        features, fires, is_cornered = _play(match)
    review, book = Review(match.seats, features), match.seats.rulebook

    def finding(numbers: list[int], what: str) -> dict[str, Any]:
        ids = [file.rules[number].id for number in numbers]
        line = file.document.line(["rules", numbers[0]])
        return {"line": line, "rules": ids, "message": f"{' and '.join(ids)} {what}"}

    problems, notes = [], []
    for number in np.flatnonzero(~fires.any(0)).tolist():
        if len(review.witnesses[number]):
            notes.append(finding([number], f"did not fire in {len(fires):,} steps of play."))
        else:
            never = "never fires: no values within its features' ranges were found to satisfy it."
            problems.append(finding([number], never))
    if dead_end := review.dead_end():
        numbers, state = dead_end
        values = [f"{name} is {value:.4g}" for name, value in state.items()][:_SHOWN]
        when = f", as when {', '.join(values)}" if values else ""
        problems.append(finding(numbers, f"can leave no legal action{when}."))
    elif is_cornered.any():
        numbers = np.flatnonzero(fires[is_cornered].all(0) & book.is_hard).tolist()
        numbers = numbers or np.flatnonzero(fires[is_cornered][0] & book.is_hard).tolist()
        share = f"{is_cornered.sum():,} of {len(fires):,} steps of play"
        problems.append(
            finding(numbers, f"left no legal action, of those the game had, in {share}.")
        )
    if file.seal.signer and not file.seal.is_intact:
        changed = "It has been changed since it was signed."
        notes.append({"line": file.seal.body.count("\n") + 1, "rules": [], "message": changed})
    rules = [
        {"id": rule.id, "hard": rule.is_hard, "fired": float(share)}
        for rule, share in zip(file.rules, fires.mean(0), strict=True)
    ]
    found = {"rules": rules, "steps": len(fires), "problems": problems, "notes": notes}
    return file.identity().model_dump() | found


def _play(match: Match) -> tuple[Array, Array, Array]:
    """The features of some steps, and of all, which rules fired and whether they left nothing."""
    features, fires, is_cornered = [], [], []
    for tick, view in enumerate(_views(match)):
        playing = np.setdiff1d(np.arange(_FIGHTS), match.over)
        fires.append(view.fires[playing])
        is_cornered.append(view.is_cornered[playing])
        if tick % _KEPT_EVERY == 0:
            features.append(view.features)
    return np.concatenate(features), np.concatenate(fires), np.concatenate(is_cornered)


def _views(match: Match) -> Iterator[View]:
    """Of random play in every lesson, the last as much as all the others."""
    rng, lessons = np.random.default_rng(0), list(match.declaration.lessons)
    match.lessons = [*(lessons * _FIGHTS)[: _FIGHTS // 2], *lessons[-1:] * (_FIGHTS // 2)]
    match.begin(np.arange(_FIGHTS), range(_FIGHTS))
    for _ in range(_MOST_TICKS):
        yield (view := match.view)
        actions, over = (rng.random(view.masks.shape) * view.masks).argmax(1), match.over
        match.step(actions, over, rng.integers(2**30, size=len(over)).tolist())


def sign_rules(path: str, key: str, out: str | None) -> RuleFile:
    """In place, unless there is an `out`."""
    text = signed(RuleFile.read(path).text, read_private_key(Path(key).expanduser()))
    target = Path(out or path).expanduser().resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise BadInput("--out takes a file in a folder that exists.")
    replace_text(target, text)
    return RuleFile.read(target)
