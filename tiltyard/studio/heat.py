"""Where a monster goes, is hurt and falls, and what it intends by health and distance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.studio.recordings import Recording, as_states
from tiltyard.studio.subject import Subject

_CELLS, _HEALTHS, _DISTANCES = 24, 5, 8


def heat_maps(subject: Subject, recordings: Sequence[Recording]) -> dict[str, Any]:
    atlas, tree = subject.atlas, subject.monster.outline.tree
    ticks = [tick for one in recordings for tick in one.ticks]
    states, ends = (
        as_states(ticks, subject.monster),
        np.cumsum([len(one.ticks) for one in recordings]),
    )
    own = np.where(states.is_missing[:, None], np.nan, states.own)
    health = np.ones(len(own)) if atlas.health is None else own[:, atlas.health]
    damage = np.nan_to_num(-np.diff(health, append=0)).clip(0)
    damage[ends - 1] = 0  # a fight's last state is before its last blow
    deaths = np.zeros(len(own))
    deaths[ends - 1] = [one.outcome in ("died", "lost") for one in recordings]
    bounds, places = atlas.bounds(), atlas.place(own)
    weights = {"position": np.ones(len(own)), "damage": damage, "deaths": deaths}
    grids = {name: _grid(places, bounds, one).tolist() for name, one in weights.items()}

    each = np.split(states.entities, states.counts.cumsum()[:-1])
    distances = np.array([atlas.nearest_foe(one) if len(one) else np.nan for one in each])
    known = distances[np.isfinite(distances)]
    farthest = (
        float(np.ceil(np.quantile(known, 0.98) / _DISTANCES * 2) / 2 * _DISTANCES)
        if len(known)
        else 1
    )
    healths = (0, 1) if atlas.health is None else atlas.ranges[atlas.own[atlas.health]]
    intents = np.array([tree.intents.index(tree.paths[tick.action][0]) for tick in ticks])
    pairs = np.column_stack([distances.clip(0, farthest) if len(known) else 0 * health, health])
    cells, spans = (_DISTANCES, _HEALTHS), [(0, farthest or 1), healths]
    counts = [_counted(pairs[intents == one], cells, spans) for one in range(len(tree.intents))]
    return {
        "fights": len(recordings),
        "decisions": len(ticks),
        "maps": grids if atlas.at else None,
        "intents": {
            "counts": np.stack(counts, -1).tolist(),
            "distances": spans[0],
            "healths": healths,
        },
    }


def _grid(places: Array, bounds: Sequence[tuple[float, float]], weights: Array) -> Array:
    """[x, y], with one y in a game on a line."""
    cells = (_CELLS, _CELLS if len(bounds) == 2 else 1)
    return _counted(places, cells, [*bounds, (-1, 1)][:2], weights).round(4)


def _counted(points: Array, cells: tuple[int, int], spans: Any, weights: Any = None) -> Array:
    kept = np.isfinite(points).all(1)
    given = None if weights is None else weights[kept]
    return np.histogramdd(points[kept], cells, spans, weights=given)[0]
