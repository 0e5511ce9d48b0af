"""Where a monster goes, is hurt and falls, and what it intends by health and distance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.studio.atlas import Atlas
from tiltyard.monsters.studio.recordings import Recording, Tick, as_states
from tiltyard.monsters.studio.subject import Subject

_CELLS, _HEALTHS, _DISTANCES = 24, 5, 8


def heat_maps(subject: Subject, recordings: Sequence[Recording]) -> dict[str, Any]:
    atlas = subject.atlas
    ticks = [tick for one in recordings for tick in one.ticks]
    states = as_states(ticks, subject.monster)
    own = np.where(states.is_missing[:, None], np.nan, states.own)
    health = np.ones(len(own)) if atlas.health is None else own[:, atlas.health]
    return {
        "fights": len(recordings),
        "decisions": len(ticks),
        "maps": _maps(atlas, recordings, own, health) if atlas.at else None,
        "intents": _intents(subject, ticks, states, health),
    }


def _maps(
    atlas: Atlas, recordings: Sequence[Recording], own: Array, health: Array
) -> dict[str, Any]:
    lasts = np.cumsum([len(one.ticks) for one in recordings]) - 1
    damage = np.nan_to_num(-np.diff(health, append=0)).clip(0)
    damage[lasts] = 0  # a fight's last state is before its last blow
    deaths = np.zeros(len(own))
    deaths[lasts] = [one.outcome in ("died", "lost") for one in recordings]
    weights = {"position": np.ones(len(own)), "damage": damage, "deaths": deaths}
    places = atlas.place(own)
    return {name: _grid(places, atlas.bounds(), one).tolist() for name, one in weights.items()}


def _intents(
    subject: Subject, ticks: Sequence[Tick], states: StateBatch, health: Array
) -> dict[str, Any]:
    atlas, tree = subject.atlas, subject.monster.outline.tree
    each = np.split(states.entities, states.counts.cumsum()[:-1])
    distances = np.array([atlas.nearest_foe(one) if len(one) else np.nan for one in each])
    if len(known := distances[np.isfinite(distances)]):
        cell = np.ceil(np.quantile(known, 0.98) / _DISTANCES * 2) / 2  # up to the next half
        farthest = float(cell * _DISTANCES)
        distances = distances.clip(0, farthest)
    else:
        farthest, distances = 1, np.zeros_like(health)
    healths = (0, 1) if atlas.health is None else atlas.ranges[atlas.own[atlas.health]]
    intents = tree.intent_of[[tick.action for tick in ticks]]
    pairs = np.column_stack([distances, health])
    cells, spans = (_DISTANCES, _HEALTHS), [(0, farthest or 1), healths]
    counts = [_counted(pairs[intents == one], cells, spans) for one in range(len(tree.intents))]
    return {"counts": np.stack(counts, -1).tolist(), "distances": spans[0], "healths": healths}


def _grid(places: Array, bounds: Sequence[tuple[float, float]], weights: Array) -> Array:
    """[x, y], with one y in a game on a line."""
    cells = (_CELLS, _CELLS if len(bounds) == 2 else 1)
    return _counted(places, cells, [*bounds, (-1, 1)][:2], weights).round(4)


def _counted(points: Array, cells: tuple[int, int], spans: Any, weights: Any = None) -> Array:
    kept = np.isfinite(points).all(1)
    given = None if weights is None else weights[kept]
    return np.histogramdd(points[kept], cells, spans, weights=given)[0]
