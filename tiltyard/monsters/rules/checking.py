"""The check that rules pass before they are signed: random play, and then a search."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.character import choices
from tiltyard.monsters.game.hosting import GameSource
from tiltyard.monsters.game.match import Match, Terms
from tiltyard.monsters.game.seats import Seats
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.review import Review

_FIGHTS, _MOST_TICKS, _KEPT_EVERY = 64, 600, 10
_MADE_UP = 512  # states, where there is no game to play
_SHOWN = 6  # features of a state


class Finding(NamedTuple):
    is_problem: bool  # a problem is sure to matter, and a note may
    rules: list[int]  # their places in the file
    what: str  # a sentence that lacks only its subject, which is those rules

    def message(self, file: RuleFile) -> str:
        return f"{' and '.join(file.rules[one].id for one in self.rules)} {self.what}"

    def line(self, file: RuleFile) -> int:
        return file.document.line(["rules", self.rules[0]])


class Checked(NamedTuple):
    findings: list[Finding]
    fires: Array  # [steps, rules]


class _Played(NamedTuple):
    features: Array  # of some steps
    fires: Array  # [steps, rules], as are the rest
    set_aside: Array
    had_a_say: Array  # it could be either kept or broken


def check(file: RuleFile, source: GameSource, terms: Terms) -> Checked:
    """Check the rules in a game, for the side and the settings of `terms`."""
    with wrap_user_errors("game"), closing(source.open(_FIGHTS)) as game:
        match = Match(game, Terms(terms.side, file, None, terms.settings))
        played = _play(match)
    return Checked(list(_findings(played, match.seats)), played.fires)


def check_without_play(seats: Seats) -> list[Finding]:
    """Return what the search alone finds, for a monster whose game is not at hand."""
    low, high = seats.abstraction.ranges
    features = np.random.default_rng(0).uniform(low, high, (_MADE_UP, len(low)))
    no_steps = np.zeros((0, len(seats.rulebook.rules)), bool)
    played = _Played(features.astype(np.float32), no_steps, no_steps, no_steps)
    return list(_findings(played, seats))


def describe_problems(file: RuleFile, source: GameSource, terms: Terms) -> str:
    """Return a line for each problem that `rules check` finds, or nothing."""
    findings = check(file, source, terms).findings if file.rules else []
    return "\n".join(
        f"{file.document.source}, line {one.line(file)}: {one.message(file)}"
        for one in findings
        if one.is_problem
    )


def refuse_to_sign(problems: str) -> BadInput:
    return BadInput(f"{problems}\nNothing was signed. Mend the rules, or sign them with --force.")


def _findings(played: _Played, seats: Seats) -> Iterator[Finding]:
    review, is_hard = Review(seats, played.features), seats.rulebook.is_hard
    steps = f"{len(played.fires):,} steps of play"
    dead_end = review.dead_end()
    if dead_end:
        values = [f"{name} is {value:.4g}" for name, value in dead_end[1].items()][:_SHOWN]
        when = f", as when {', '.join(values)}" if values else ""
        yield Finding(True, dead_end[0], f"can leave no legal action{when}.")
    for rule, (fired, set_aside, had_a_say) in enumerate(np.sum(played[1:], axis=1).T):
        if set_aside and not (dead_end and rule in dead_end[0]):
            what = f"left none of the game's legal actions in {set_aside:,} of {steps}."
            yield Finding(True, [rule], what)
        elif not fired and not len(review.witnesses[rule]):
            what = "never fires: no values in its features' ranges satisfy it."
            yield Finding(True, [rule], what)
        elif not fired and len(played.fires):
            yield Finding(False, [rule], f"did not fire in {steps}.")
        elif fired and not is_hard[rule] and not had_a_say:
            what = "had no say: where it fired, the game or a hard rule had decided."
            yield Finding(False, [rule], what)
        for slip in review.slips(rule):
            yield Finding(False, [rule], slip)


def _play(match: Match) -> _Played:
    """Play at random in every lesson, and in the last as much as in all the others."""
    rng = np.random.default_rng(0)
    lessons = list(match.declaration.lessons)
    match.lessons = [*(lessons * _FIGHTS)[: _FIGHTS // 2], *lessons[-1:] * (_FIGHTS // 2)]
    match.begin(range(_FIGHTS))
    book, features, counted = match.seats.rulebook, [], []
    for tick in range(_MOST_TICKS):
        view = match.view
        playing = np.setdiff1d(np.arange(_FIGHTS), match.over)
        fires, masks = view.fires[playing], view.masks[playing]
        set_aside = np.zeros_like(fires)
        if view.is_cornered.any():
            set_aside = book.salvage(fires, match.game.legal(match.side)[playing])[1]
        counted.append((fires, set_aside, choices(book, fires, masks)))
        if tick % _KEPT_EVERY == 0:
            features.append(view.features)
        actions = (rng.random(view.masks.shape) * view.masks).argmax(1)
        match.step(actions, rng.integers(2**30, size=len(match.over)).tolist())
    return _Played(np.concatenate(features), *np.concatenate(counted, axis=1))
