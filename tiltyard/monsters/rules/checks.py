"""The checks that rules pass before they are signed: random play, and a search of states."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.rules.conditions import Term, holds, walk
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import rules_with_a_choice

_FIGHTS, _MOST_TICKS, _KEPT_EVERY = 64, 600, 10
_MADE_UP = 512  # This many random states stand in for play when there is no game.
_SHOWN = 6  # A message shows this many features of a state.
_STATES, _TRIES, _ROUNDS = 512, 8, 200


class RuleFinding(NamedTuple):
    """A problem, which is sure to matter, or a note about one or more rules."""

    is_problem: bool
    rules: list[int]  # their indices in the file
    what: str  # The rules' ids go before this to make a sentence.

    def message(self, file: RuleFile) -> str:
        """Return the finding as a sentence that begins with the rules' ids."""
        return f"{' and '.join(file.rules[rule].id for rule in self.rules)} {self.what}"

    def line(self, file: RuleFile) -> int:
        """Return the line on which the first of its rules begins."""
        return file.document.line(["rules", self.rules[0]])


class RuleReport(NamedTuple):
    """What the checks found, and which rules fired on each step of play."""

    findings: list[RuleFinding]
    fires: Array  # [steps, rules]


def check_rule_file(file: RuleFile, source: GameSource, config: MatchConfig) -> RuleReport:
    """Check the rules in a game, for the side and the settings of `config`."""
    with wrap_user_errors("game"), closing(source.open(source.fit(_FIGHTS))) as game:
        match = Match(game, MatchConfig(side=config.side, rules=file, settings=config.settings))
        played = _play_randomly(match)
    return RuleReport(list(_findings(played, match.observer)), played.fires)


def check_without_play(observer: Observer) -> list[RuleFinding]:
    """Return what the search alone finds, for a monster whose game is not at hand."""
    low, high = observer.abstraction.ranges
    features = np.random.default_rng(0).uniform(low, high, (_MADE_UP, len(low)))
    no_steps = np.zeros((0, len(observer.rulebook.rules)), bool)
    played = _RandomPlay(features.astype(np.float32), no_steps, no_steps, no_steps)
    return list(_findings(played, observer))


def describe_problems(file: RuleFile, source: GameSource, config: MatchConfig) -> str:
    """Return a line for each problem that `rules check` finds, or nothing."""
    findings = check_rule_file(file, source, config).findings if file.rules else []
    return "\n".join(
        f"{file.document.source}, line {finding.line(file)}: {finding.message(file)}"
        for finding in findings
        if finding.is_problem
    )


def refuse_to_sign(problems: str) -> BadInput:
    """Return the error that reports these problems, and says how to sign all the same."""
    return BadInput(f"{problems}\nNothing was signed. Mend the rules, or sign them with --force.")


class ConditionSearch:
    """Searches made-up states for rules that never fire, and hard rules that leave no action.

    Play alone would miss a rare corner. "Never fires" is a failed search, and not a proof.
    """

    def __init__(self, observer: Observer, played: Array) -> None:
        """Start from `played`. A feature that was always whole there is given only whole values."""
        self._book, self._outline = observer.rulebook, observer.outline
        self._low, self._high = observer.abstraction.ranges
        self._is_whole = (played % 1 == 0).all(0) & (np.ptp(played, axis=0) > 0)
        self._is_whole[: self._outline.entities.stop : self._outline.entity_width] = True
        self._played, self._rng = played, np.random.default_rng(0)
        self._columns = [self._columns_of(term) for term in self._book.conditions]
        self.witnesses = [self._satisfying(term) for term in self._book.conditions]

    def _columns_of(self, term: Term) -> list[int]:
        width, columns = self._outline.entity_width, set()
        for part in walk(term):
            if part[0] in ("feature", "slot"):
                columns |= set(part[1:])
            elif part[0] in ("entity", "any", "all", "count"):
                field = part[1] if part[0] == "entity" else 0
                columns |= set(range(field, SLOTS * width, width))
        return sorted(columns)

    def _vary(self, states: Array, term: Term) -> Array:
        """Move the term's features to their bounds, between them, or near the term's constants."""
        columns, rng = self._columns_of(term), self._rng
        low, high = self._low[columns], self._high[columns]
        shape = (len(states), len(columns))
        numbers = [part[1] for part in walk(term) if part[0] == "number"] or [0]
        near = rng.choice([*numbers, *np.negative(numbers)], shape).astype(np.float32)
        nudges = rng.choice([-1, 1], shape) * (high - low) * 10 ** rng.uniform(-6, -0.5, shape)
        options = low, high, rng.uniform(low, high, shape), near, near + nudges
        values = np.clip(np.choose(rng.integers(len(options), size=shape), options), low, high)
        values = np.where(self._is_whole[columns], values.round(), values)
        varied = states.copy()
        is_kept = rng.random(shape) < rng.random((len(states), 1)) - 0.3
        varied[:, columns] = np.where(is_kept, states[:, columns], values)
        entities = varied[:, self._outline.entities].reshape(len(states), SLOTS, -1)
        # `all` and a high `count` need states whose entities are all alike.
        alike = np.flatnonzero(rng.random(len(states)) < 0.2)
        if any(part[0] in ("all", "count") for part in walk(term)):
            varied[alike, self._outline.entities] = np.tile(entities[alike, 0], SLOTS)
        return varied

    def _satisfying(self, term: Term) -> Array:
        """Return states in which the term holds, built up one `and` at a time."""
        if len(states := self._played[holds(term, self._played, self._outline)][:_STATES]) == 0:
            states = self._played
        parts = list(_conjuncts(term))
        for count, part in enumerate(parts, 1):
            so_far: Term = "and", *parts[:count]
            for _ in range(_TRIES):
                tried = self._vary(self._rng.choice(states, _STATES), part)
                tried = np.concatenate([tried, states[:_STATES]])
                if len(satisfying := tried[holds(so_far, tried, self._outline)]):
                    break
            else:
                return satisfying
            states = satisfying
        return states

    def can_hold(self, term: Term) -> bool:
        """Say whether the search finds a state in which the condition holds."""
        return bool(len(self._satisfying(term)))

    def out_of_range_comparisons(self, rule: int) -> Iterator[str]:
        """Describe each comparison that a feature's range decides, as when a % is left out."""
        for part in walk(self._book.conditions[rule]):
            sides = {side[0]: side[1] for side in part[1:] if isinstance(side, tuple)}
            number = sides.pop("number", None)
            if part[0] in ("<", "<=", ">", ">=", "==", "!=") and number is not None:
                for column in (sides[key] for key in ("feature", "slot", "entity") if key in sides):
                    low, high = self._low[column], self._high[column]
                    if not low <= np.float32(number) <= high:
                        name = self._outline.features[column]
                        name = name.replace("entity1.", "entity.") if "entity" in sides else name
                        yield f"compares {name}, which is {low:g} to {high:g}, with {number:g}."

    def dead_end(self) -> tuple[list[int], dict[str, float]] | None:
        """Return hard rules that together forbid every action, and a state in which they do."""
        hard = [n for n in np.flatnonzero(self._book.is_hard).tolist() if len(self.witnesses[n])]
        if not self._forbid_all(hard):
            return None
        states = self._rng.choice(self._played, _STATES)
        left = np.full(_STATES, np.inf)
        for _ in range(_ROUNDS):
            tried, picks = states.copy(), self._rng.choice(hard, _STATES)
            for rule in np.unique(picks):  # Each state borrows values that make one more rule fire.
                rows = np.flatnonzero(picks == rule)
                columns = self._columns[rule]
                lent = self._rng.choice(self.witnesses[rule], len(rows))
                tried[rows[:, None], np.array(columns, int)] = lent[:, columns]
            fires = self._book.firing(tried)
            permitted = self._book.permitted(fires).sum(1)
            if permitted.min() == 0:
                return self._blame(tried[permitted.argmin()], fires[permitted.argmin()])
            is_better = (permitted <= left) | (self._rng.random(_STATES) < 0.02)
            states[is_better], left[is_better] = tried[is_better], permitted[is_better]
        return None

    def _forbid_all(self, rules: Sequence[int]) -> bool:
        return bool(self._book.breaks[list(rules)].any(0).all())

    def _blame(self, state: Array, fires: Array) -> tuple[list[int], dict[str, float]]:
        rules = np.flatnonzero(fires & self._book.is_hard).tolist()
        for rule in rules.copy():
            if self._forbid_all(others := [index for index in rules if index != rule]):
                rules = others
        columns = sorted({column for rule in rules for column in self._columns[rule]})
        return rules, {self._outline.features[index]: float(state[index]) for index in columns}


def _conjuncts(term: Term) -> Iterator[Term]:
    if term[0] == "and":
        for part in term[1:]:
            yield from _conjuncts(part)
    else:
        yield term


class _RandomPlay(NamedTuple):
    features: Array  # Only some steps are kept.
    fires: Array  # [steps, rules], as are the rest
    set_aside: Array
    had_a_choice: Array  # The rule could be either kept or broken.


def _play_randomly(match: Match) -> _RandomPlay:
    """Play at random in every lesson, and in the last as much as in all the others."""
    rng = np.random.default_rng(0)
    lessons, count = list(match.declaration.lessons), match.game.count
    match.lessons = [*(lessons * count)[: count // 2], *lessons[-1:] * (count - count // 2)]
    match.begin(range(count))
    book, features, counted = match.observer.rulebook, [], []
    for tick in range(_MOST_TICKS):
        seen = match.observation
        playing = np.setdiff1d(np.arange(count), match.over)
        fires, masks = seen.fires[playing], seen.masks[playing]
        set_aside = np.zeros_like(fires)
        if seen.rules_conflict.any():
            set_aside = book.resolve_conflicts(fires, match.game.legal(match.side)[playing])[1]
        counted.append((fires, set_aside, rules_with_a_choice(book, fires, masks)))
        if tick % _KEPT_EVERY == 0:
            features.append(seen.features)
        actions = (rng.random(seen.masks.shape) * seen.masks).argmax(1)
        match.step(actions, rng.integers(2**30, size=len(match.over)).tolist())
    return _RandomPlay(np.concatenate(features), *np.concatenate(counted, axis=1))


def _findings(played: _RandomPlay, observer: Observer) -> Iterator[RuleFinding]:
    search, is_hard = ConditionSearch(observer, played.features), observer.rulebook.is_hard
    steps = f"{len(played.fires):,} steps of play"
    dead_end = search.dead_end()
    if dead_end:
        values = [f"{name} is {value:.4g}" for name, value in dead_end[1].items()][:_SHOWN]
        when = f", as when {', '.join(values)}" if values else ""
        yield RuleFinding(True, dead_end[0], f"can leave no legal action{when}.")
    for rule, (fired, set_aside, had_a_choice) in enumerate(np.sum(played[1:], axis=1).T):
        if set_aside and not (dead_end and rule in dead_end[0]):
            what = f"left none of the game's legal actions in {set_aside:,} of {steps}."
            yield RuleFinding(True, [rule], what)
        elif not fired and not len(search.witnesses[rule]):
            what = "never fires: no values in its features' ranges satisfy it."
            yield RuleFinding(True, [rule], what)
        elif not fired and len(played.fires):
            yield RuleFinding(False, [rule], f"did not fire in {steps}.")
        elif fired and not is_hard[rule] and not had_a_choice:
            what = "had no say: where it fired, the game or a hard rule had decided."
            yield RuleFinding(False, [rule], what)
        for note in search.out_of_range_comparisons(rule):
            yield RuleFinding(False, [rule], note)
