"""How likely each action was, and which features made it so."""

from typing import Any

import numpy as np
from scipy.special import softmax

from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.monster import Monster

PAST = "its last actions"
_SHUT = -1e30


def level_chances(monster: Monster, logits: Array, features: Array, masks: Array) -> Array:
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


def chances(monster: Monster, logits: Array, features: Array, masks: Array) -> Array:
    """[rows, paths]"""
    return np.asarray(level_chances(monster, logits, features, masks).prod(0) * masks)


def effects(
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
        likelihoods = chances(monster, monster.network.logits(mixed), mixed, masks[None])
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
