"""Builds a bundle's `monster.json` and plain weights, which every runtime core reads.

`describe_monster` gives what the game, the rules and the network determine. `calibrate` adds what
only play can measure: the usual states, the fallback script and the strength of each difficulty
level.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit
from torch import nn

from tiltyard.core.payloads import Array, Weights
from tiltyard.monsters.bundles.game_setup import GameSetup
from tiltyard.monsters.game.observations import MOST_SCORE
from tiltyard.monsters.policy.tree_model import MAX_LOGIT, TreeModel
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.runtime.bundle import sha256
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.monsters.runtime.telemetry import TelemetryLine

FORMAT = 1
DECLARATION = "game.yaml"
_HOLD_BACK_CYCLE_MS = 2700  # Holding an ability back has to outlast its cooldown.
_LARGEST = float(np.finfo(np.float32).max)
Description = dict[str, Any]
_LEVELS = 11
_FAR_MARGIN = 0.25  # A value is far at this share of its range beyond all that were seen.
USUAL_SHARE = 0.99  # This share of the monster's own fights has a drift under 1.
_LEAST_SPREAD = 0.01  # A feature that never varied is given this share of its range.
_LEAST_RISE = 0.1  # Each level adds at least this logit, so that the curve can be inverted.
_SAMPLED = 4096


def describe_monster(setup: GameSetup, model: TreeModel) -> Description:
    """Return an uncalibrated description, in which no state is far and no level is weaker."""
    side, outline, tick_ms = setup.side, setup.observer.outline, setup.declaration.tick_ms
    tree = outline.tree
    ranges = np.array(list(side.features.all_ranges.values()), np.float32).T
    entity, difficulty = list(side.features.entity), side.difficulty
    return {
        "format": FORMAT,
        "species": setup.species,
        "layout": sha256(json.dumps([outline.to_json(), tick_ms]).encode())[:16],
        "tick_ms": tick_ms,
        "outline": outline.to_json(),
        "own": list(side.features.own_ranges),
        "entity": entity,
        "distance": [name.lower() for name in entity].index("distance") if entity else 0,
        "ranges": ranges.tolist(),
        "bounds": [[end] * ranges.shape[1] for end in (-_LARGEST, _LARGEST)],
        "names": list(tree.names),
        "paths": [list(map(tree.names.index, path)) for path in tree.paths],
        "nodes": tree.ancestors.tolist(),
        "holds": setup.observer.clocks.holds.tolist(),
        "most_score": MOST_SCORE,
        **describe_rules(setup.observer.rulebook),
        **describe_network(model),
        "fallback": list(range(len(tree.paths))),
        "difficulty": {
            "targets": {name.lower(): share for name, share in difficulty.targets.items()},
            "aggressive": _actions_named(setup, difficulty.aggressive),
            "risky": _actions_named(setup, difficulty.risky),
            "slowest_ticks": round(difficulty.slowest_ms / tick_ms),
            "turn": min(tick_ms * FULL // _HOLD_BACK_CYCLE_MS, FULL // 3) | 1,
            "strengths": [0.0, 1.0],
        },
        "drift": {"mean": [0.0] * ranges.shape[1], "whitening": [[0.0] * ranges.shape[1]]},
    }


def describe_network(model: TreeModel) -> Description:
    """Return the shape of the actor network."""
    actor = model.actor
    return {"layers": len(actor.linears), "activation": actor.activation, "most_logit": MAX_LOGIT}


def describe_rules(book: Rulebook) -> Description:
    """Return each rule as its parsed condition, the actions that it forbids, and its score."""
    rules = []
    scores = book.scores(np.eye(len(book.rules), dtype=bool))
    for number, rule in enumerate(book.rules):
        forbids = book.breaks[number] & rule.is_hard
        names = np.flatnonzero(scores[number])
        rules.append(
            {
                "id": rule.id,
                "when": book.conditions[number],
                "forbids": np.flatnonzero(forbids).tolist(),
                "names": names.tolist(),
                "score": float(scores[number, names[0]]) if len(names) else 0.0,
            }
        )
    return {"rules": rules, "precedence": book.precedence}


def _actions_named(setup: GameSetup, names: tuple[str, ...] | None) -> list[int]:
    paths = setup.observer.outline.tree.paths
    return [action for action, path in enumerate(paths) if set(path) & set(names or ())]


def plain_weights(model: TreeModel) -> dict[str, Array]:
    """Return the actor's weights as NumPy arrays, with the feature scales folded in."""
    outline, scale = model.outline, model.scale.numpy()
    own, layers = scale[outline.own], model.actor.linears
    pooled = np.ones(layers[0].in_features - len(own), np.float32)
    parts: dict[str, tuple[nn.Linear, Any]] = {
        "entity": (model.pool.entity, scale[: outline.entity_width]),
        "own": (model.pool.own, own),
        "attention": (model.pool.attention, 1),
        "layer0": (layers[0], np.r_[own, pooled]),
        **{f"layer{number}": (linear, 1) for number, linear in enumerate(layers[1:], 1)},
    }
    weights = {}
    for name, (layer, factor) in parts.items():
        weights[f"{name}.weight"] = (layer.weight.detach().numpy() * factor).T
        if layer.bias is not None:
            weights[f"{name}.bias"] = layer.bias.detach().numpy()
    return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}


class ObservedMonster(Monster):
    """A monster that keeps statistics of the states that it sees and the actions that it takes."""

    def __init__(self, description: Description, weights: Weights) -> None:
        super().__init__(description, weights)
        self._extremes = np.array(description["bounds"])[::-1].copy()  # [min and max, features]
        self.legal, self.chosen = np.zeros((2, len(self.outline.tree.paths)))
        self._samples: list[tuple[Array, Array]] = []
        self._rng = np.random.default_rng(0)

    def decide(self, npcs: Array, states: StateBatch, *others: Any) -> Decisions:
        decided = super().decide(npcs, states, *others)
        columns = np.hsplit(self._extremes, [states.own.shape[1]])
        for (least, most), values in zip(columns, states[:2], strict=True):
            np.fmin(least, values.min(0, initial=np.inf), out=least)
            np.fmax(most, values.max(0, initial=-np.inf), out=most)
        self.legal += states.legal.sum(0)
        self.chosen += np.bincount(decided.actions, minlength=len(self.chosen))
        if len(kept := self._rng.permutation(len(npcs))[: len(npcs) // 8 + 1]):
            self._samples.append((decided.features[kept], decided.masks[kept]))
        return decided

    def sample(self) -> tuple[Array, Array]:
        """Return a random sample of the features that it saw, and their action masks."""
        features, masks = map(np.concatenate, zip(*self._samples, strict=True))
        kept = self._rng.permutation(len(masks))[:_SAMPLED]
        return features[kept], masks[kept]

    def observed_ranges(self, ranges: Array) -> Array:
        """Return each feature's minimum and maximum, or `ranges` for one that was never seen."""
        return np.where(self._extremes[0] <= self._extremes[1], self._extremes, ranges)


def calibrate(
    setup: GameSetup,
    description: Description,
    weights: Weights,
    seeds: range,
    lessons: Sequence[str],
) -> tuple[Description, tuple[Array, Array]]:
    """Play the monster, and return its full description and a sample of features and masks.

    `lessons` are the earlier lessons that it was taught. Their states count as usual too.
    """
    fights: list[TelemetryLine] = []
    best, specs = ObservedMonster(description, weights), setup.fight_specs(seeds)
    setup.play(Runtime(best, telemetry=fights.append), specs)
    shares = best.chosen / np.maximum(best.legal, 1)
    description = description | {
        "fallback": np.argsort(-shares, kind="stable").tolist(),
        "difficulty": description["difficulty"] | _infer_abilities(setup, best),
    }

    others = ObservedMonster(description, weights)
    per_level = max(len(seeds) // 4, 1)
    runtime = Runtime(others, telemetry=fights.append)
    levels = np.linspace(0, 1, _LEVELS)
    taught = [spec for name in lessons for spec in setup.fight_specs(seeds[:per_level], name)]
    npcs = [runtime.begin(level=level) for level in [*levels.repeat(per_level), *[1] * len(taught)]]
    results = setup.play(runtime, specs[:per_level] * _LEVELS + taught, npcs)
    is_lost = [result.outcome == "lost" for result in results[: per_level * _LEVELS]]
    losses = np.reshape(is_lost, (_LEVELS, -1))

    ranges = np.array(description["ranges"])
    seen = np.vstack([best.observed_ranges(ranges), others.observed_ranges(ranges)])
    margin = _FAR_MARGIN * np.ptp(ranges, axis=0)
    bounds = np.array([seen.min(0) - margin, seen.max(0) + margin], np.float32)
    return description | {
        "bounds": bounds.tolist(),
        "difficulty": description["difficulty"] | {"strengths": _level_strengths(losses)},
        "drift": _drift_model(mean_states(fights), np.ptp(ranges, axis=0)),
    }, best.sample()


def mean_states(fights: Sequence[TelemetryLine]) -> Array:
    """Return the mean state of each fight that has one, as [fights, features]."""
    return np.array([list(fight["state"].values()) for fight in fights if fight["state"]])


def _infer_abilities(setup: GameSetup, observed: ObservedMonster) -> dict[str, list[int]]:
    """Guess the lists that the game leaves undeclared.

    Actions that are not always legal count as aggressive, and the rarer half of those as risky.
    """
    shares = observed.legal / observed.chosen.sum()
    declared = setup.side.difficulty
    costly = np.flatnonzero((shares > 0) & (shares < 1))
    rare = costly[np.argsort(shares[costly], kind="stable")][: len(costly) // 2]
    guessed = {"aggressive": costly.tolist(), "risky": sorted(rare.tolist())}
    return {kind: actions for kind, actions in guessed.items() if getattr(declared, kind) is None}


def _level_strengths(losses: Array) -> list[float]:
    not_lost = ((~losses).sum(1) + 0.5) / (losses.shape[1] + 1)
    rise = _LEAST_RISE * np.arange(_LEVELS)
    return np.round(isotonic_regression(logit(not_lost) - rise).x + rise, 4).tolist()  # type: ignore[no-any-return]


def _drift_model(states: Array, spans: Array) -> dict[str, Any]:
    """Fit a whitening of the mean states, scaled on fights that the fit did not use."""

    def whitening(rows: Array) -> Array:
        floor = np.diag((_LEAST_SPREAD * spans) ** 2)
        covariance = np.atleast_2d(np.cov(rows.T, bias=True)) + floor
        return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)))

    fitted, held_out = states[::2], states[1::2]
    distances = np.linalg.norm((held_out - fitted.mean(0)) @ whitening(fitted).T, axis=1)
    scaled = whitening(fitted) / max(np.quantile(distances, USUAL_SHARE), 1)
    return {"mean": _rounded(fitted.mean(0)), "whitening": list(map(_rounded, scaled))}


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.6g}") for value in values]
