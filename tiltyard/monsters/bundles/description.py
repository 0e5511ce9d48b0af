"""A game, its rules and a trained network as the plain tables that every core reads."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit
from torch import nn

from tiltyard.core.payloads import Array, Weights
from tiltyard.monsters.bundles.game_setup import FightSpec, GameSetup
from tiltyard.monsters.game.observations import MOST_SCORE
from tiltyard.monsters.policy.tree_ppo import MAX_LOGIT, TreeModel
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.runtime.bundle import sha256
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.monsters.runtime.telemetry import TelemetryLine

FORMAT = 1
DECLARATION = "game.yaml"
_WHEEL_MS = 2700  # long enough that holding back outlasts a cooldown
_LARGEST = float(np.finfo(np.float32).max)

Description = dict[str, Any]


def describe_monster(setup: GameSetup, model: TreeModel) -> Description:
    """What play has yet to show is left open: no state is far, and no level holds anything back."""
    side, outline, tick_ms = setup.side, setup.observer.outline, setup.declaration.tick_ms
    tree = outline.tree
    ranges = np.array(list(side.features.all_ranges.values()), np.float32).T
    entity, temper = list(side.features.entity), side.difficulty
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
            "targets": {name.lower(): share for name, share in temper.targets.items()},
            "aggressive": _actions(setup, temper.aggressive),
            "risky": _actions(setup, temper.risky),
            "slowest_ticks": round(temper.slowest_ms / tick_ms),
            "turn": min(tick_ms * FULL // _WHEEL_MS, FULL // 3) | 1,
            "strengths": [0.0, 1.0],
        },
        "drift": {"mean": [0.0] * ranges.shape[1], "whitening": [[0.0] * ranges.shape[1]]},
    }


def describe_network(model: TreeModel) -> Description:
    actor = model.actor
    return {"layers": len(actor.linears), "activation": actor.activation, "most_logit": MAX_LOGIT}


def describe_rules(book: Rulebook) -> Description:
    described = []
    scores = book.scores(np.eye(len(book.rules), dtype=bool))
    for number, rule in enumerate(book.rules):
        forbids = book.breaks[number] & rule.is_hard
        names = np.flatnonzero(scores[number])
        described.append(
            {
                "id": rule.id,
                "when": book.conditions[number],
                "forbids": np.flatnonzero(forbids).tolist(),
                "names": names.tolist(),
                "score": float(scores[number, names[0]]) if len(names) else 0.0,
            }
        )
    return {"rules": described, "precedence": book.precedence}


def _actions(setup: GameSetup, names: tuple[str, ...] | None) -> list[int]:
    paths = setup.observer.outline.tree.paths
    return [action for action, path in enumerate(paths) if set(path) & set(names or ())]


def plain_weights(model: TreeModel) -> dict[str, Array]:
    """Without the critic, and with the features' scales folded in."""
    outline, scale = model.outline, model.scale.numpy()
    own, layers = scale[outline.own], model.actor.linears
    pooled = np.ones(layers[0].in_features - len(own), np.float32)
    parts: dict[str, tuple[nn.Linear, Any]] = {
        "entity": (model.pool.entity, scale[: outline.entity_width]),
        "own": (model.pool.own, own),
        "attention": (model.pool.attention, 1),
        "layer0": (layers[0], np.r_[own, pooled]),
        **{f"layer{number}": (one, 1) for number, one in enumerate(layers[1:], 1)},
    }
    weights = {}
    for name, (layer, factor) in parts.items():
        weights[f"{name}.weight"] = (layer.weight.detach().numpy() * factor).T
        if layer.bias is not None:
            weights[f"{name}.bias"] = layer.bias.detach().numpy()
    return {name: np.ascontiguousarray(one, np.float32) for name, one in weights.items()}


LEVELS = 11
FAR = 0.25  # of a feature's declared range, beyond all that was seen of it
USUAL_SHARE = 0.99  # of its own fights have a drift under 1
_LEAST_SPREAD = 0.01  # of a range, for a feature that never varied
_LEAST_RISE = 0.1  # in logits from one level to the next, so that the curve can be inverted
_SAMPLED = 4096


class ObservedMonster(Monster):
    """Keeps count of what it is shown and what it does."""

    def __init__(self, described: Description, weights: Weights) -> None:
        super().__init__(described, weights)
        self._ends = np.array(described["bounds"])[::-1].copy()  # the least and the most so far
        self.legal, self.chosen = np.zeros((2, len(self.outline.tree.paths)))
        self._samples: list[tuple[Array, Array]] = []
        self._rng = np.random.default_rng(0)

    def decide(self, npcs: Array, states: StateBatch, *others: Any) -> Decisions:
        decided = super().decide(npcs, states, *others)
        columns = np.hsplit(self._ends, [states.own.shape[1]])
        for (least, most), values in zip(columns, states[:2], strict=True):
            np.fmin(least, values.min(0, initial=np.inf), out=least)
            np.fmax(most, values.max(0, initial=-np.inf), out=most)
        self.legal += states.legal.sum(0)
        self.chosen += np.bincount(decided.actions, minlength=len(self.chosen))
        if len(kept := self._rng.permutation(len(npcs))[: len(npcs) // 8 + 1]):
            self._samples.append((decided.features[kept], decided.masks[kept]))
        return decided

    def sample(self) -> tuple[Array, Array]:
        """Features and masks."""
        features, masks = map(np.concatenate, zip(*self._samples, strict=True))
        kept = self._rng.permutation(len(masks))[:_SAMPLED]
        return features[kept], masks[kept]

    def ends(self, ranges: Array) -> Array:
        return np.where(self._ends[0] <= self._ends[1], self._ends, ranges)


def calibrate(
    setup: GameSetup, described: Description, weights: Weights, seeds: range, lessons: Sequence[str]
) -> tuple[Description, tuple[Array, Array]]:
    """And a sample of what it saw at its best. `lessons` are earlier ones that it was taught."""
    fights: list[TelemetryLine] = []
    best, specs = ObservedMonster(described, weights), setup.fight_specs(seeds)
    setup.play(Runtime(best, telemetry=fights.append), specs)
    shares = best.chosen / np.maximum(best.legal, 1)
    described = described | {
        "fallback": np.argsort(-shares, kind="stable").tolist(),
        "difficulty": described["difficulty"] | _abilities(setup, best),
    }

    others = ObservedMonster(described, weights)
    each = max(len(seeds) // 4, 1)
    runtime = Runtime(others, telemetry=fights.append)
    levels = np.linspace(0, 1, LEVELS)
    taught: list[FightSpec] = [
        one for name in lessons for one in setup.fight_specs(seeds[:each], name)
    ]
    npcs = [runtime.begin(level=level) for level in [*levels.repeat(each), *[1] * len(taught)]]
    results = setup.play(runtime, specs[:each] * LEVELS + taught, npcs)
    losses = np.reshape([one.outcome == "lost" for one in results[: each * LEVELS]], (LEVELS, -1))

    ranges = np.array(described["ranges"])
    seen = np.vstack([best.ends(ranges), others.ends(ranges)])
    margin = FAR * np.ptp(ranges, axis=0)
    bounds = np.array([seen.min(0) - margin, seen.max(0) + margin], np.float32)
    return described | {
        "bounds": bounds.tolist(),
        "difficulty": described["difficulty"] | {"strengths": _strengths(losses)},
        "drift": _drift(mean_states(fights), np.ptp(ranges, axis=0)),
    }, best.sample()


def mean_states(fights: Sequence[TelemetryLine]) -> Array:
    return np.array([list(one["state"].values()) for one in fights if one["state"]])


def _abilities(setup: GameSetup, watched: ObservedMonster) -> dict[str, list[int]]:
    """Unless they are declared: the actions that are not always legal, and the rarer half."""
    shares = watched.legal / watched.chosen.sum()
    declared = setup.side.difficulty
    costly = np.flatnonzero((shares > 0) & (shares < 1))
    rare = costly[np.argsort(shares[costly], kind="stable")][: len(costly) // 2]
    found = {"aggressive": costly.tolist(), "risky": sorted(rare.tolist())}
    return {kind: one for kind, one in found.items() if getattr(declared, kind) is None}


def _strengths(losses: Array) -> list[float]:
    held = ((~losses).sum(1) + 0.5) / (losses.shape[1] + 1)
    rise = _LEAST_RISE * np.arange(LEVELS)
    return np.round(isotonic_regression(logit(held) - rise).x + rise, 4).tolist()  # type: ignore[no-any-return]


def _drift(states: Array, spans: Array) -> dict[str, Any]:
    """Its scale comes from fights that had no part in the covariance."""

    def whitening(some: Array) -> Array:
        floor = np.diag((_LEAST_SPREAD * spans) ** 2)
        covariance = np.atleast_2d(np.cov(some.T, bias=True)) + floor
        return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)))

    fitted, held_out = states[::2], states[1::2]
    distances = np.linalg.norm((held_out - fitted.mean(0)) @ whitening(fitted).T, axis=1)
    scaled = whitening(fitted) / max(np.quantile(distances, USUAL_SHARE), 1)
    return {"mean": _short(fitted.mean(0)), "whitening": list(map(_short, scaled))}


def _short(values: Array) -> list[float]:
    return [float(f"{one:.6g}") for one in values]
