"""Rules at work in one game: hard ones make masks, soft ones scores, and both judge an action."""

from typing import NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.outline import Outline
from tiltyard.envs.game.rules.conditions import Term, holds, parse_condition
from tiltyard.envs.game.rules.file import RuleFile


class Verdict(NamedTuple):
    """Each [rows]."""

    violations: Array  # hard rules broken
    occasions: Array  # soft rules that applied, and that the chooser could keep or break
    lapses: Array  # those of them that it broke
    penalties: Array


class Rulebook:
    def __init__(self, file: RuleFile | None, outline: Outline) -> None:
        self.rules = file.rules if file else ()
        self._outline, tree = outline, outline.tree
        self.conditions: list[Term] = []
        named = np.zeros((len(self.rules), len(tree.names)), np.float32)
        for number in range(len(self.rules)):
            assert file
            self.conditions.append(_read_condition(file, number, outline))
            named[number, _read_actions(file, number, tree.names)] = 1

        self.is_hard = np.array([rule.is_hard for rule in self.rules], bool)
        is_for = np.array([rule.verb in ("only", "prefer") for rule in self.rules], bool)[:, None]
        weights = np.array([1 if rule.is_hard else rule.weight for rule in self.rules], np.float32)
        self.breaks = (named @ tree.named.T > 0) != is_for  # [rules, actions]
        self._forbids = (self.breaks & self.is_hard[:, None]).astype(np.float32)
        self._scores = np.where(is_for, named, -named) * (weights * ~self.is_hard)[:, None]
        self._costs = weights * np.float32(file.penalty if file else 0)

    def firing(self, features: Array) -> Array:
        """[rows, rules] bool"""
        fires = np.empty((len(features), len(self.rules)), bool)
        for number, condition in enumerate(self.conditions):
            fires[:, number] = holds(condition, features, self._outline)
        return fires

    def permitted(self, fires: Array) -> Array:
        """[rows, actions] bool"""
        return np.asarray(fires.astype(np.float32) @ self._forbids == 0)

    def scores(self, fires: Array) -> Array:
        """[rows, names], to add to the logit of each."""
        return np.asarray(fires.astype(np.float32) @ self._scores)

    def judge(self, fires: Array, masks: Array, actions: Array) -> Verdict:
        """`masks` has what there was to choose from."""
        options = masks.astype(np.float32)
        breaking = options @ self.breaks.T.astype(np.float32)
        has_choice = (breaking > 0) & (breaking < options.sum(1, keepdims=True))
        occasions = fires & has_choice & ~self.is_hard
        broken = self.breaks.T[actions] & ((fires & self.is_hard) | occasions)
        hard = (broken & self.is_hard).sum(1)
        return Verdict(hard, occasions.sum(1), broken.sum(1) - hard, broken @ self._costs)


def _read_condition(file: RuleFile, number: int, outline: Outline) -> Term:
    try:
        return parse_condition(file.rules[number].when, outline)
    except BadInput as error:
        raise file.document.problem(["rules", number, "when"], str(error)) from None


def _read_actions(file: RuleFile, number: int, names: tuple[str, ...]) -> list[int]:
    rule, known = file.rules[number], [name.lower() for name in names]
    actions = getattr(rule, rule.verb)
    for place, name in enumerate(actions):
        if name.lower() not in known:
            hint = suggest(name, names) or f" Valid: {', '.join(names)}."
            raise file.document.problem(
                ["rules", number, rule.verb, place], f"unknown action {name!r:.80}.{hint}"
            )
    return [known.index(name.lower()) for name in actions]
