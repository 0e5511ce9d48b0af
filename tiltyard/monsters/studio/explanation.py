"""Why a monster did what it did in one state."""

from typing import Any

import numpy as np
from scipy.special import softmax

from tiltyard.core.payloads import Array
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.simulation import FREE, decide
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.monster import Cause, Monster
from tiltyard.monsters.studio.fights import DecisionInputs
from tiltyard.monsters.studio.reference import ReferenceData

SHOWN, FEATURES = 3, 6
_LEAST_EFFECT = 0.002
_LEVELS = {1: ("action",), 2: ("intent", "execution"), 3: ("intent", "tactic", "execution")}


class Explanation:
    """One moment, taken apart."""

    def __init__(self, loaded: LoadedMonster, moment: DecisionInputs) -> None:
        self._loaded, self._monster, self._before = loaded, loaded.monster, moment.npcs
        monster, after = loaded.monster, moment.npcs.copy()
        decided = decide(monster, after, moment.states, np.array([FREE]))
        self.action, self.cause = int(decided.actions[0]), Cause(decided.causes[0])
        self._kept, self._features, self._masks = decided.kept[0], decided.features, decided.masks
        self._logits = np.nan_to_num(after["logits"])
        self._legal = moment.states.legal
        self._fires = monster.rules.apply(self._features.copy(), decided.is_blind)
        self._lawful = monster.rules.allowed(self._fires, self._legal)
        self._allowed = monster.difficulty.restrict(moment.npcs, self._lawful)
        self.chances = self._chances(self._masks)

    def _chances(self, masks: Array) -> Array:
        return np.asarray(
            action_probabilities(self._monster, self._logits, self._features, masks)[0]
        )

    def summary(self) -> dict[str, Any]:
        return {
            "action": self._loaded.actions[self.action],
            "fallback": self.cause.name if self.cause else None,
            "confidence": None if self.cause else round(float(self.chances[self.action]), 4),
            "levels": [] if self.cause else self._levels(),
            "alternatives": [] if self.cause else self._alternatives(),
            "rules": self._rules(),
            "difficulty": self._difficulty(),
        }

    def explained(self, reference: ReferenceData) -> dict[str, Any]:
        found = self.features(reference) | {"note": reference.no_fights_reason}
        return self.summary() | found | {"examples": reference.nearest(self._features[0], SHOWN)}

    def features(self, reference: ReferenceData) -> dict[str, Any]:
        """Where its clocks leave the features no say, it is `as_if_free` of them."""
        found = [] if self.cause else self._effects(self._masks, reference)
        as_if_free = bool(self._kept and not found)
        found = self._effects(self._allowed, reference) if as_if_free else found
        return {"features": found, "as_if_free": as_if_free}

    def _effects(self, masks: Array, reference: ReferenceData) -> list[dict[str, Any]]:
        given = self._features[0], masks[0], self.action, reference.background
        found = shapley_values(self._monster, *given)[:FEATURES] if masks.sum() > 1 else []
        return [one for one in found if abs(one["effect"]) >= _LEAST_EFFECT]

    def _levels(self) -> list[dict[str, Any]]:
        shares = _level_probabilities(self._monster, self._logits, self._features, self._masks)
        path = self._monster.outline.tree.paths[self.action]
        names = path if len(shares) == len(path) else ["/".join(path)]
        return [
            {
                "level": level,
                "name": names[depth],
                "chance": round(float(shares[depth, 0, self.action]), 4),
                "held": bool(depth < self._kept),
            }
            for depth, level in enumerate(_LEVELS[len(shares)])
        ]

    def _alternatives(self) -> list[dict[str, Any]]:
        """After the open ones come those that a clock holds off, with their chance without it."""
        is_open = self._masks[0]
        shares = np.where(is_open, self.chances, self._chances(self._allowed))
        order = [one for one in np.lexsort((-shares, ~is_open)) if self._allowed[0, one]]
        return [
            {
                "action": self._loaded.actions[one],
                "chance": round(float(shares[one]), 4),
                "held": not is_open[one],
            }
            for one in order
            if one != self.action
        ][:SHOWN]

    def _rules(self) -> list[dict[str, Any]]:
        book, found = self._loaded.rulebook, []
        for number in np.flatnonzero(self._fires[0]).tolist():
            rule, against = book.rules[number], book.breaks[number] & self._legal[0]
            score = rule.weight * (1 if rule.verb == "prefer" else -1)
            found.append(
                {
                    "id": rule.id,
                    "when": rule.when,
                    "reason": rule.reason,
                    "verb": rule.verb,
                    "actions": rule.actions,
                    "score": None if rule.is_hard else score,
                    "masked": self._named(against & ~self._lawful[0]) if rule.is_hard else [],
                    "kept": not book.breaks[number, self.action],
                }
            )
        return found

    def _difficulty(self) -> dict[str, Any]:
        level = int(self._before["level"][0])
        return {
            "level": level / FULL,
            "held_back": self._named(self._lawful[0] & ~self._allowed[0]),
            "reacted": bool(self._monster.difficulty.reacts(self._before.copy())[0]),
        }

    def _named(self, flags: Array) -> list[str]:
        return [self._loaded.actions[one] for one in np.flatnonzero(flags)]


PAST = "its last actions"
_SHUT = -1e30


def _level_probabilities(monster: Monster, logits: Array, features: Array, masks: Array) -> Array:
    """[depth, rows, paths]: each path's node among its siblings, as `TreeDistribution` has it."""
    tree, found = monster.outline.tree, []
    scores = np.where(masks, features[:, monster.outline.scores] @ tree.named.T, _SHUT)
    parents = np.zeros(len(tree.paths), int)
    for level in tree.ancestors.T:
        nodes, firsts, places = np.unique(level, return_index=True, return_inverse=True)
        options = logits[:, nodes] + np.maximum.reduceat(scores, firsts, axis=1)
        for parent in np.unique(parents):
            family = parents[firsts] == parent
            options[:, family] = softmax(options[:, family], axis=1)
        found.append(options[:, places])
        parents = level
    return np.array(found)


def action_probabilities(monster: Monster, logits: Array, features: Array, masks: Array) -> Array:
    """[rows, paths]"""
    return np.asarray(_level_probabilities(monster, logits, features, masks).prod(0) * masks)


def shapley_values(
    monster: Monster, features: Array, masks: Array, action: int, background: Array
) -> list[dict[str, Any]]:
    """What each feature adds to the action's chance, over that in usual states: the largest first.

    These are Shapley values, sampled as by Strumbelj and Kononenko (2014): a usual state becomes
    this one a feature at a time, in a random order. The masks and the rules' scores stay.
    """
    rng, given = np.random.default_rng(0), monster.encoder.own.stop
    starts, ends = _paired(monster, background, features, rng)
    players = np.minimum(np.arange(len(features)), given)  # all of the past is one
    totals = np.zeros(given + 1)
    for start, end in zip(starts, ends, strict=True):
        order = rng.permutation(np.unique(players[start != end]))
        turns = np.zeros(given + 1, int)
        turns[order] = np.arange(1, len(order) + 1)
        mixed = np.where(turns[players] <= np.arange(len(order) + 1)[:, None], end, start)
        likelihoods = action_probabilities(
            monster, monster.network.logits(mixed), mixed, masks[None]
        )
        totals[order] += np.diff(likelihoods[:, action]) / len(starts)
    names = [*monster.outline.features[:given], PAST]
    return [
        {
            "name": names[one],
            "value": None if one == given else float(f"{features[one]:.4g}"),
            "usual": None if one == given else float(f"{starts[:, one].mean():.3g}"),
            "effect": round(float(totals[one]), 4),
        }
        for one in np.argsort(-np.abs(totals), kind="stable").tolist()
    ]


def _paired(
    monster: Monster, background: Array, features: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """An empty slot is given some entity's features, so that only `present` says it is empty."""
    starts = background.copy()
    ends = np.tile(features, (len(background), 1))
    starts[:, monster.outline.scores] = features[monster.outline.scores]
    usual, own = monster.encoder.slots(starts), monster.encoder.slots(ends)
    is_empty = usual[:, :, 0] == 0
    if not is_empty.all():
        usual[is_empty, 1:] = rng.choice(usual[~is_empty], is_empty.sum())[:, 1:]
    own[own[:, :, 0] == 0, 1:] = usual[own[:, :, 0] == 0, 1:]
    return starts, ends
