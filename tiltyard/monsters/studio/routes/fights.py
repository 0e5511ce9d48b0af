"""The Inspector, What if and Heat maps views."""

import os
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.playtest.map_layout import GONE, MapLayout
from tiltyard.monsters.playtest.recordings import Recording, Tick, as_states
from tiltyard.monsters.playtest.simulation import LoadedMonster
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.runtime.telemetry import json_floats
from tiltyard.monsters.studio.explanation import Explanation
from tiltyard.monsters.studio.fights import state_to_json
from tiltyard.monsters.studio.library import Edits, Library
from tiltyard.monsters.studio.routes import Index, Json
from tiltyard.monsters.studio.what_if import smallest_changes
from tiltyard.runs.files import write_atomically

_Revision = str | None  # The page sends back the revision of the weights that drew its fight.
_CELLS, _HEALTHS, _DISTANCES = 24, 5, 8


class FightRoutes:
    """The routes that show a monster's fights, and explain or change their decisions."""

    def __init__(self, library: Library, signs: bool) -> None:
        self._folder = library.folder
        self._library = library
        self._signs = signs

    def monster(self, monster: str) -> Json:
        """Return what the page needs to draw any fight of this monster."""
        loaded = self._library.monster(monster)
        outline, sides = loaded.monster.outline, loaded.declaration.sides
        return {
            "species": loaded.species,
            "game": loaded.declaration.name,
            "tickMs": loaded.declaration.tick_ms,
            "actions": outline.tree.paths,
            "features": outline.features[: outline.scores.start],
            "side": loaded.side_number,
            "sides": [[name, list(map("/".join, side.actions))] for name, side in sides.items()],
            "layout": loaded.layout.to_json(),
            "signs": self._signs,
        }

    def recordings(self, file: str) -> Json:
        """List the fights in a file."""
        return self._library.list_fights(file)

    def fight(self, monster: str, fight: str, first: Index = 0, revision: _Revision = None) -> Json:
        """Return a fight's frames from tick `first` on."""
        layout = self._library.monster(monster, revision).layout
        revision = self._library.revision(monster)
        replayed = self._library.fight(monster, fight)
        shown = {"frames": replayed.frames(layout, first), "outcome": replayed.recording.outcome}
        return replayed.recording.info.model_dump() | shown | {"revision": revision}

    def save_fight(self, monster: str, fight: str, revision: _Revision = None) -> Json:
        """Write the fight to a new file, or name the file that has it already."""
        stem, folder = self._library.monster(monster, revision).stem, self._folder.find("fights")
        beside = os.path.relpath(self._folder.find(monster), folder)
        text = self._library.fight(monster, fight).recording.with_info(monster=beside).to_jsonl()
        folder.mkdir(exist_ok=True)
        for number in count(1):
            if not os.path.lexists(path := folder / f"{stem}-{number}.jsonl"):
                write_atomically(path, text)
                break
            if path.is_file() and path.read_bytes() == text.encode():
                break
        return {"file": self._folder.name_of(path)}

    def explain(self, monster: str, fight: str, tick: Index, revision: _Revision = None) -> Json:
        """Explain the decision at one tick, and return that tick as a state file too."""
        loaded = self._library.monster(monster, revision)
        reference = self._library.reference(monster)
        inputs = self._library.fight(monster, fight).inputs_at(tick)
        return {
            "explanation": Explanation(loaded, inputs).full(reference),
            "state": state_to_json(loaded, inputs),
            "plans": reference.stage and self._folder.name_of(reference.stage),
        }

    def what_if(
        self, monster: str, fight: str, tick: Index, edits: Edits, revision: _Revision = None
    ) -> Json:
        """Return the decision before and after the edits. An entity that is gone stays as null."""
        loaded = self._library.monster(monster, revision)
        with self._library.sandbox(monster, fight, tick, edits, revision) as sandbox:
            inputs, rows = sandbox.inputs_for(sandbox.state), sandbox.state.rows.tolist()
        entities = inputs.states.entities
        rows += [row for row in range(len(entities)) if row not in rows]
        pretended = dict.fromkeys(e.target for e in edits if sandbox.state.is_pretended(e))
        return {
            "before": Explanation(loaded, sandbox.inputs).summary(),
            "after": Explanation(loaded, inputs).summary(),
            "own": json_floats(inputs.states.own),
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
        revision: _Revision = None,
    ) -> Json:
        """Search for the smallest further edits that would change the decision."""
        with self._library.sandbox(monster, fight, tick, edits, revision) as sandbox:
            return smallest_changes(self._library.reference(monster), sandbox, wanted)

    def play_on(
        self, monster: str, fight: str, tick: Index, edits: Edits, revision: _Revision = None
    ) -> Json:
        """Play the fight on from the edited tick, and return the new fight's name."""
        return {"fight": self._library.play_on(monster, fight, tick, edits, revision)}

    def heat(self, monster: str, source: Literal["simulated", "recorded"]) -> Json:
        """Return the heat maps. `files` says which recordings count, and why the others do not."""
        if source == "simulated":
            fights, files = self._library.sample_fights(monster), []
        else:
            fights, counts = self._library.recorded(monster)
            files = [{"file": file, "fights": n, "why": why} for (file, why), n in counts.items()]
        recordings = [fight.recording for fight in fights.values()]
        maps = heat_maps(self._library.monster(monster), recordings) if fights else {"fights": 0}
        return maps | {"files": files}


def heat_maps(loaded: LoadedMonster, recordings: Sequence[Recording]) -> Json:
    """Count where a monster goes, is hurt and dies, and its intents by health and distance."""
    layout = loaded.layout
    ticks = [tick for recording in recordings for tick in recording.ticks]
    states = as_states(ticks, loaded.monster)
    own = np.where(states.is_missing[:, None], np.nan, states.own)
    health = np.ones(len(own)) if layout.health is None else own[:, layout.health]
    return {
        "fights": len(recordings),
        "decisions": len(ticks),
        "maps": _maps(layout, recordings, own, health) if layout.at else None,
        "intents": _intents(loaded, ticks, states, health),
    }


def _maps(layout: MapLayout, recordings: Sequence[Recording], own: Array, health: Array) -> Json:
    lasts = np.cumsum([len(recording.ticks) for recording in recordings]) - 1
    damage = np.nan_to_num(-np.diff(health, append=0)).clip(0)
    damage[lasts] = 0  # A fight's last state comes before its last blow.
    deaths = np.zeros(len(own))
    deaths[lasts] = [recording.outcome in ("died", "lost") for recording in recordings]
    weights = {"position": np.ones(len(own)), "damage": damage, "deaths": deaths}
    places = layout.place(own)
    bounds = layout.bounds()
    cells = (_CELLS, _CELLS if len(bounds) == 2 else 1)  # A game on a line has one y.
    spans = [*bounds, (-1, 1)][:2]
    return {k: _histogram(places, cells, spans, w).round(4).tolist() for k, w in weights.items()}


def _intents(
    loaded: LoadedMonster, ticks: Sequence[Tick], states: StateBatch, health: Array
) -> Json:
    layout, tree = loaded.layout, loaded.monster.outline.tree
    each = np.split(states.entities, states.counts.cumsum()[:-1])
    distances = np.array([layout.nearest_foe(rows) if len(rows) else np.nan for rows in each])
    if len(known := distances[np.isfinite(distances)]):
        cell = np.ceil(np.quantile(known, 0.98) / _DISTANCES * 2) / 2  # This rounds up to a half.
        farthest = float(cell * _DISTANCES)
        distances = distances.clip(0, farthest)
    else:
        farthest, distances = 1, np.zeros_like(health)
    healths = (0, 1) if layout.health is None else layout.ranges[layout.own[layout.health]]
    intents = tree.intent_of[[tick.action for tick in ticks]]
    pairs = np.column_stack([distances, health])
    cells, spans = (_DISTANCES, _HEALTHS), [(0, farthest or 1), healths]
    counts = [_histogram(pairs[intents == i], cells, spans) for i in range(len(tree.intents))]
    return {"counts": np.stack(counts, -1).tolist(), "distances": spans[0], "healths": healths}


def _histogram(points: Array, cells: tuple[int, int], spans: Any, weights: Any = None) -> Array:
    kept = np.isfinite(points).all(1)
    weights = None if weights is None else weights[kept]
    return np.histogramdd(points[kept], cells, spans, weights=weights)[0]
