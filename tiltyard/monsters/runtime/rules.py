"""A bundle's rules at work. They were parsed at export, by `envs/game/rules`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import Outline
from tiltyard.monsters.rules.conditions import holds


class Rules:
    def __init__(self, described: Mapping[str, Any], outline: Outline) -> None:
        rules, tree = described["rules"], outline.tree
        self._outline, self._conditions = outline, [rule["when"] for rule in rules]
        self._most_score = described["most_score"]
        self._precedence = described["precedence"]  # the hard ones, as they are applied
        self._forbids = np.zeros((len(rules), len(tree.paths)), bool)
        self._scores = np.zeros((len(rules), len(tree.names)), np.float32)
        for number, rule in enumerate(rules):
            self._forbids[number, rule["forbids"]] = True
            self._scores[number, rule["names"]] = rule["score"]

    def apply(self, features: Array, is_blind: Array) -> Array:
        """Fills in the scores, and returns [rows, rules]: which fire. Any may, for the blind."""
        fires = np.empty((len(features), len(self._conditions)), bool)
        for number, condition in enumerate(self._conditions):
            fires[:, number] = holds(condition, features, self._outline) | is_blind
        scores = fires.astype(np.float32) @ self._scores
        features[:, self._outline.scores] = scores.clip(-self._most_score, self._most_score)
        return fires

    def allowed(self, fires: Array, legal: Array) -> Array:
        """A hard rule that would leave nothing is set aside."""
        for rule in self._precedence:
            legal = narrowed(legal, ~(fires[:, rule, None] & self._forbids[rule]))
        return legal

    def are_broken(self, fires: Array, actions: Array) -> Array:
        return np.asarray((fires & self._forbids.T[actions]).any(1))


def narrowed(masks: Array, wanted: Array) -> Array:
    """To what is wanted, in the rows where that leaves anything."""
    left = masks & wanted
    return np.asarray(left | (masks & ~left.any(1, keepdims=True)))
