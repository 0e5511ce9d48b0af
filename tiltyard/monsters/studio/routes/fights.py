"""The routes of the Inspector, What if and Heat maps views."""

import os
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.map_layout import GONE, MapLayout
from tiltyard.monsters.playtest.recordings import Recording, Tick, as_states
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.runtime.telemetry import json_floats
from tiltyard.monsters.studio import fights as state_files
from tiltyard.monsters.studio.explanation import Explanation
from tiltyard.monsters.studio.library import Edits, Library
from tiltyard.monsters.studio.routes import Index, JsonObject
from tiltyard.monsters.studio.smallest_change import smallest_changes
from tiltyard.runs.files import write_atomically

Edition = str | None  # of the monster's weights, as the page was told it with the fight


class FightRoutes:
    def __init__(self, library: Library, signs: bool) -> None:
        self._folder = library.folder
        self._library = library
        self._signs = signs

    def monster(self, monster: str) -> JsonObject:
        loaded = self._loaded(monster)
        outline, sides = loaded.monster.outline, loaded.declaration.sides
        return {
            "species": loaded.species,
            "game": loaded.declaration.name,
            "tickMs": loaded.declaration.tick_ms,
            "actions": outline.tree.paths,
            "features": outline.features[: outline.scores.start],
            "side": loaded.side_number,
            "sides": [[name, list(map("/".join, one.actions))] for name, one in sides.items()],
            "atlas": loaded.layout.to_json(),
            "signs": self._signs,
        }

    def recordings(self, file: str) -> JsonObject:
        return self._library.listed(file)

    def fight(
        self, monster: str, fight: str, first: Index = 0, edition: Edition = None
    ) -> JsonObject:
        layout, edition = self._loaded(monster, edition).layout, self._library.edition(monster)
        own = self._library.fight(monster, fight)
        shown = {"frames": own.frames(layout, first), "outcome": own.recording.outcome}
        return own.recording.info.model_dump() | shown | {"edition": edition}

    def save_fight(self, monster: str, fight: str, edition: Edition = None) -> JsonObject:
        """Write the fight to a new file, or name the file that has it already."""
        stem, folder = self._loaded(monster, edition).stem, self._folder.find("fights")
        beside = os.path.relpath(self._folder.find(monster), folder)
        text = self._library.fight(monster, fight).recording.with_info(monster=beside).text()
        folder.mkdir(exist_ok=True)
        for number in count(1):
            if not os.path.lexists(path := folder / f"{stem}-{number}.jsonl"):
                write_atomically(path, text)
                break
            if path.is_file() and path.read_bytes() == text.encode():
                break
        return {"file": self._folder.name_of(path)}

    def _check(self, monster: str, edition: Edition) -> None:
        """Refuse a page whose fight was drawn with other weights than the monster has."""
        if edition not in (None, self._library.edition(monster)):
            raise BadInput(f"{monster} has new weights. Reload the page to see it with them.")

    def _loaded(self, monster: str, edition: Edition = None) -> LoadedMonster:
        self._check(monster, edition)
        return self._library.reference(monster).loaded

    def explain(self, monster: str, fight: str, tick: Index, edition: Edition = None) -> JsonObject:
        loaded, reference = self._loaded(monster, edition), self._library.reference(monster)
        moment = self._library.fight(monster, fight).moment(tick)
        return {
            "explanation": Explanation(loaded, moment).explained(reference),
            "state": state_files.as_json(loaded, moment),
            "plans": reference.stage and self._folder.name_of(reference.stage),
        }

    def what_if(
        self, monster: str, fight: str, tick: Index, edits: Edits, edition: Edition = None
    ) -> JsonObject:
        """Its `entities` are in the fight's order, with null for one that is gone, then any new."""
        loaded = self._loaded(monster, edition)
        with self._library.sandbox(monster, fight, tick, edits) as sandbox:
            moment, rows = sandbox.inputs_for(sandbox.state), sandbox.state.rows.tolist()
        entities = moment.states.entities
        rows += [row for row in range(len(entities)) if row not in rows]
        pretended = dict.fromkeys(one.target for one in edits if sandbox.state.is_pretended(one))
        return {
            "before": Explanation(loaded, sandbox.moment).summary(),
            "after": Explanation(loaded, moment).summary(),
            "own": json_floats(moment.states.own),
            "entities": [None if row == GONE else json_floats(entities[row]) for row in rows],
            "pretended": [{"feature": name, "entity": entity} for name, entity in pretended],
            "obstacle": sandbox.obstacle,
        }

    def smallest_change(
        self,
        monster: str,
        fight: str,
        tick: Index,
        wanted: str | None,
        edits: Edits,
        edition: Edition = None,
    ) -> JsonObject:
        self._check(monster, edition)
        with self._library.sandbox(monster, fight, tick, edits) as sandbox:
            return smallest_changes(self._library.reference(monster), sandbox, wanted)

    def play_on(
        self, monster: str, fight: str, tick: Index, edits: Edits, edition: Edition = None
    ) -> JsonObject:
        self._check(monster, edition)
        return {"fight": self._library.play_on(monster, fight, tick, edits)}

    def heat(self, monster: str, source: Literal["simulated", "recorded"]) -> JsonObject:
        """Its `files` say which recordings are counted, and why each other one is not."""
        if source == "simulated":
            fights, files = self._library.evidence(monster, source), []
        else:
            fights, counts = self._library.recorded(monster)
            files = [{"file": file, "fights": n, "why": why} for (file, why), n in counts.items()]
        recordings = [one.recording for one in fights.values()]
        maps = heat_maps(self._loaded(monster), recordings) if fights else {"fights": 0}
        return maps | {"files": files}


_CELLS, _HEALTHS, _DISTANCES = 24, 5, 8


def heat_maps(loaded: LoadedMonster, recordings: Sequence[Recording]) -> dict[str, Any]:
    layout = loaded.layout
    ticks = [tick for one in recordings for tick in one.ticks]
    states = as_states(ticks, loaded.monster)
    own = np.where(states.is_missing[:, None], np.nan, states.own)
    health = np.ones(len(own)) if layout.health is None else own[:, layout.health]
    return {
        "fights": len(recordings),
        "decisions": len(ticks),
        "maps": _maps(layout, recordings, own, health) if layout.at else None,
        "intents": _intents(loaded, ticks, states, health),
    }


def _maps(
    layout: MapLayout, recordings: Sequence[Recording], own: Array, health: Array
) -> dict[str, Any]:
    lasts = np.cumsum([len(one.ticks) for one in recordings]) - 1
    damage = np.nan_to_num(-np.diff(health, append=0)).clip(0)
    damage[lasts] = 0  # a fight's last state is before its last blow
    deaths = np.zeros(len(own))
    deaths[lasts] = [one.outcome in ("died", "lost") for one in recordings]
    weights = {"position": np.ones(len(own)), "damage": damage, "deaths": deaths}
    places = layout.place(own)
    return {name: _grid(places, layout.bounds(), one).tolist() for name, one in weights.items()}


def _intents(
    loaded: LoadedMonster, ticks: Sequence[Tick], states: StateBatch, health: Array
) -> dict[str, Any]:
    layout, tree = loaded.layout, loaded.monster.outline.tree
    each = np.split(states.entities, states.counts.cumsum()[:-1])
    distances = np.array([layout.nearest_foe(one) if len(one) else np.nan for one in each])
    if len(known := distances[np.isfinite(distances)]):
        cell = np.ceil(np.quantile(known, 0.98) / _DISTANCES * 2) / 2  # up to the next half
        farthest = float(cell * _DISTANCES)
        distances = distances.clip(0, farthest)
    else:
        farthest, distances = 1, np.zeros_like(health)
    healths = (0, 1) if layout.health is None else layout.ranges[layout.own[layout.health]]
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
