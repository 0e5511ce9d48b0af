"""A game, its rules and a trained network as the plain tables that every core reads."""

import json
from typing import Any

import numpy as np
from torch import nn

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Field
from tiltyard.monsters.game.observations import MOST_SCORE
from tiltyard.monsters.policy.tree_ppo import MOST_LOGIT, TreeModel
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.runtime.bundle import sha256
from tiltyard.monsters.runtime.difficulty import FULL

FORMAT = 1
DECLARATION = "game.yaml"
_WHEEL_MS = 2700  # long enough that holding back outlasts a cooldown
_LARGEST = float(np.finfo(np.float32).max)

Described = dict[str, Any]


def describe(field: Field, model: TreeModel) -> Described:
    """What play has yet to show is left open: no state is far, and no level holds anything back."""
    side, outline, tick_ms = field.side, field.observer.outline, field.declaration.tick_ms
    tree = outline.tree
    ranges = np.array(list(side.features.all_ranges.values()), np.float32).T
    entity, temper = list(side.features.entity), side.difficulty
    return {
        "format": FORMAT,
        "species": field.species,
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
        "holds": field.observer.clocks.holds.tolist(),
        "most_score": MOST_SCORE,
        **describe_rules(field.observer.rulebook),
        **describe_network(model),
        "fallback": list(range(len(tree.paths))),
        "difficulty": {
            "targets": {name.lower(): share for name, share in temper.targets.items()},
            "aggressive": _actions(field, temper.aggressive),
            "risky": _actions(field, temper.risky),
            "slowest_ticks": round(temper.slowest_ms / tick_ms),
            "turn": min(tick_ms * FULL // _WHEEL_MS, FULL // 3) | 1,
            "strengths": [0.0, 1.0],
        },
        "drift": {"mean": [0.0] * ranges.shape[1], "whitening": [[0.0] * ranges.shape[1]]},
    }


def describe_network(model: TreeModel) -> Described:
    actor = model.actor
    return {"layers": len(actor.linears), "activation": actor.activation, "most_logit": MOST_LOGIT}


def describe_rules(book: Rulebook) -> Described:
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


def _actions(field: Field, names: tuple[str, ...] | None) -> list[int]:
    paths = field.observer.outline.tree.paths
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
