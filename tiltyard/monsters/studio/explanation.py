"""Explains one decision: its probability, its alternatives, and the features and rules at work."""

from typing import Any

import numpy as np
from scipy.special import softmax

from tiltyard.core.payloads import Array
from tiltyard.monsters.playtest.simulation import FREE, LoadedMonster, decide, load_monster
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.monster import Cause, Monster
from tiltyard.monsters.studio.fights import DecisionInputs, read_state
from tiltyard.monsters.studio.reference import ReferenceData
from tiltyard.runs.store import local_copy

_SHOWN, _FEATURES_SHOWN = 3, 6
_LEAST_EFFECT = 0.002
_LEVELS = {1: ("action",), 2: ("intent", "execution"), 3: ("intent", "tactic", "execution")}
_RULE_FIELDS = ("id", "when", "reason", "verb", "actions")
_PAST = "its last actions"
_MASKED_SCORE = -1e30


class Explanation:
    """One decision of a monster, made again with every intermediate result kept."""

    def __init__(self, loaded: LoadedMonster, inputs: DecisionInputs) -> None:
        self._loaded, self._monster, self._npc = loaded, loaded.monster, inputs.npcs
        monster, after = loaded.monster, inputs.npcs.copy()
        decided = decide(monster, after, inputs.states, np.array([FREE]))
        self.action, self.cause = int(decided.actions[0]), Cause(decided.causes[0])
        self._kept, self._features, self._masks = decided.kept[0], decided.features, decided.masks
        self._logits = np.nan_to_num(after["logits"])
        self._fires = monster.rules.apply(self._features.copy(), decided.is_blind)
        self._allowed_by_rules = monster.rules.allowed(self._fires, inputs.states.legal)
        self._removed_by_rules = inputs.states.legal[0] & ~self._allowed_by_rules[0]
        self._allowed = monster.difficulty.restrict(inputs.npcs, self._allowed_by_rules)
        self.probabilities = self._probabilities(self._masks)

    def _probabilities(self, masks: Array) -> Array:
        batch = action_probabilities(self._monster, self._logits, self._features, masks)
        return np.asarray(batch[0])

    def summary(self) -> dict[str, Any]:
        """Return the action, its probability, the alternatives, the rules and the difficulty."""
        return {
            "action": self._loaded.actions[self.action],
            "fallback": self.cause.name if self.cause else None,
            "confidence": None if self.cause else round(float(self.probabilities[self.action]), 4),
            "levels": [] if self.cause else self._levels(),
            "alternatives": [] if self.cause else self._alternatives(),
            "rules": list(map(self._fired_rule, np.flatnonzero(self._fires[0]).tolist())),
            "difficulty": self._difficulty(),
        }

    def full(self, reference: ReferenceData) -> dict[str, Any]:
        """Return the summary, the features that mattered, and the nearest training examples."""
        features = self.features(reference) | {"note": reference.no_fights_reason}
        examples = reference.nearest(self._features[0], _SHOWN)
        return self.summary() | features | {"examples": examples}

    def features(self, reference: ReferenceData) -> dict[str, Any]:
        """Return the features that mattered most.

        If a clock holds the action so that no feature matters, they are computed as though it did
        not, and `as_if_free` is true.
        """
        effects = [] if self.cause else self._effects(self._masks, reference)
        as_if_free = bool(self._kept and not effects)
        effects = self._effects(self._allowed, reference) if as_if_free else effects
        return {"features": effects, "as_if_free": as_if_free}

    def _effects(self, masks: Array, reference: ReferenceData) -> list[dict[str, Any]]:
        arguments = self._features[0], masks[0], self.action, reference.background
        top = shapley_values(self._monster, *arguments)[:_FEATURES_SHOWN] if masks.sum() > 1 else []
        return [effect for effect in top if abs(effect["effect"]) >= _LEAST_EFFECT]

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
        """Return the open actions, and then the held-off ones with their chance if free."""
        is_open = self._masks[0]
        shares = np.where(is_open, self.probabilities, self._probabilities(self._allowed))
        order = [action for action in np.lexsort((-shares, ~is_open)) if self._allowed[0, action]]
        return [
            {
                "action": self._loaded.actions[action],
                "chance": round(float(shares[action]), 4),
                "held": not is_open[action],
            }
            for action in order
            if action != self.action
        ][:_SHOWN]

    def _fired_rule(self, number: int) -> dict[str, Any]:
        book = self._loaded.rulebook
        rule, breaks = book.rules[number], book.breaks[number]
        score = rule.weight * (1 if rule.verb == "prefer" else -1)
        return {name: getattr(rule, name) for name in _RULE_FIELDS} | {
            "score": None if rule.is_hard else score,
            "masked": self._action_names(breaks & self._removed_by_rules & rule.is_hard),
            "kept": not breaks[self.action],
        }

    def _difficulty(self) -> dict[str, Any]:
        level = int(self._npc["level"][0])
        return {
            "level": level / FULL,
            "held_back": self._action_names(self._allowed_by_rules[0] & ~self._allowed[0]),
            "reacted": bool(self._monster.difficulty.reacts(self._npc.copy())[0]),
        }

    def _action_names(self, flags: Array) -> list[str]:
        return [self._loaded.actions[action] for action in np.flatnonzero(flags)]


def explain_state(source: str, state: str) -> dict[str, Any]:
    """Explain what a bundle's or a run's monster does in a state file, for `tiltyard explain`."""
    loaded = load_monster(source)
    return Explanation(loaded, read_state(loaded, local_copy(state))).full(ReferenceData(loaded))


def action_probabilities(monster: Monster, logits: Array, features: Array, masks: Array) -> Array:
    """Return each action's probability as `TreeDistribution` has it, as [rows, actions]."""
    return np.asarray(_level_probabilities(monster, logits, features, masks).prod(0) * masks)


def _level_probabilities(monster: Monster, logits: Array, features: Array, masks: Array) -> Array:
    """Return each node's probability among its siblings, as [depth, rows, paths]."""
    tree, levels = monster.outline.tree, []
    scores = np.where(masks, features[:, monster.outline.scores] @ tree.named.T, _MASKED_SCORE)
    parents = np.zeros(len(tree.paths), int)
    for level in tree.ancestors.T:
        nodes, firsts, node_of_path = np.unique(level, return_index=True, return_inverse=True)
        options = logits[:, nodes] + np.maximum.reduceat(scores, firsts, axis=1)
        for parent in np.unique(parents):
            family = parents[firsts] == parent
            options[:, family] = softmax(options[:, family], axis=1)
        levels.append(options[:, node_of_path])
        parents = level
    return np.array(levels)


def shapley_values(
    monster: Monster, features: Array, masks: Array, action: int, background: Array
) -> list[dict[str, Any]]:
    """Return what each feature adds to the action's probability, the largest effect first.

    The values are sampled as by Strumbelj and Kononenko (2014): a usual state from `background`
    becomes this one a feature at a time, in a random order. The masks and the rules' scores stay.
    """
    rng, past = np.random.default_rng(0), monster.encoder.own.stop
    starts, ends = _start_and_end_states(monster, background, features, rng)
    players = np.minimum(np.arange(len(features)), past)  # The whole past counts as one feature.
    totals = np.zeros(past + 1)
    for start, end in zip(starts, ends, strict=True):
        order = rng.permutation(np.unique(players[start != end]))
        turns = np.zeros(past + 1, int)
        turns[order] = np.arange(1, len(order) + 1)
        mixed = np.where(turns[players] <= np.arange(len(order) + 1)[:, None], end, start)
        logits = monster.network.logits(mixed)
        likelihoods = action_probabilities(monster, logits, mixed, masks[None])
        totals[order] += np.diff(likelihoods[:, action]) / len(starts)
    names = [*monster.outline.features[:past], _PAST]
    return [
        {
            "name": names[i],
            "value": None if i == past else float(f"{features[i]:.4g}"),
            "usual": None if i == past else float(f"{starts[:, i].mean():.3g}"),
            "effect": round(float(totals[i]), 4),
        }
        for i in np.argsort(-np.abs(totals), kind="stable").tolist()
    ]


def _start_and_end_states(
    monster: Monster, background: Array, features: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Fill each empty slot with some entity's features, so that only `present` tells it apart."""
    starts = background.copy()
    ends = np.tile(features, (len(background), 1))
    starts[:, monster.outline.scores] = features[monster.outline.scores]
    usual, actual = monster.encoder.slots(starts), monster.encoder.slots(ends)
    is_empty = usual[:, :, 0] == 0
    if not is_empty.all():
        usual[is_empty, 1:] = rng.choice(usual[~is_empty], is_empty.sum())[:, 1:]
    actual[actual[:, :, 0] == 0, 1:] = usual[actual[:, :, 0] == 0, 1:]
    return starts, ends
