"""Replays a recorded fight to recover the monster's memory, and reads and writes state files.

A state file is one tick as JSON: what `Runtime.act` takes, with the level and the memory.
"""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from tiltyard.core.errors import BadInput, suggest, unknown_name
from tiltyard.core.payloads import Array
from tiltyard.core.text_files import read_text
from tiltyard.monsters.game.documents import Document, DocumentPart, Format
from tiltyard.monsters.playtest.map_layout import MAX_COST_PER_TICK, MapLayout, match_entities
from tiltyard.monsters.playtest.recordings import Recording, as_states
from tiltyard.monsters.playtest.simulation import FREE, LoadedMonster, decide
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.observations import REMEMBERED, StateBatch, StateReader
from tiltyard.monsters.runtime.telemetry import json_floats

FORMAT = 1
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Values = dict[str, float | None]


class DecisionInputs(NamedTuple):
    """The memories and the states that decisions depend on, with one row for each decision."""

    npcs: Array
    states: StateBatch

    def decide(self, monster: Monster) -> Decisions:
        """Let a monster make the decisions, without changing the memories."""
        return decide(monster, self.npcs.copy(), self.states, np.full(len(self.npcs), FREE))


class ReplayedFight:
    """A recording with the monster's memory before each tick, so any tick can be decided again."""

    def __init__(self, monster: Monster, recording: Recording) -> None:
        self.monster, self.recording = monster, recording
        self._npc = monster.new_npcs(1, recording.info.level)
        self._npc["serial"] = recording.serial
        self._memories: list[Array] = []
        self._ids: list[list[int]] = []
        self._new_ids = count()

    def inputs(self, first: int = 0, end: int | None = None) -> DecisionInputs:
        """Return the inputs of the ticks from `first` up to `end`."""
        replay_memories([self])
        npcs = np.concatenate([self._npc[:0], *self._memories[first:end]])
        return DecisionInputs(npcs, as_states(self.recording.ticks[first:end], self.monster))

    def inputs_at(self, tick: int) -> DecisionInputs:
        """Return the inputs of one tick, or raise `BadInput` if the fight has no such tick."""
        if tick >= len(self.recording.ticks):
            raise BadInput(f"That fight has no tick {tick}.")
        return self.inputs(tick, tick + 1)

    @property
    def actions(self) -> Array:
        """The action that was recorded at each tick."""
        return np.array([tick.action for tick in self.recording.ticks], int)

    def ids(self, layout: MapLayout) -> list[list[int]]:
        """Return an id for each entity of each tick, which it keeps for as long as it is seen."""
        for tick in range(len(self._ids), len(self.recording.ticks)):
            now = as_states(self.recording.ticks[tick : tick + 1], self.monster)
            known = {}
            if tick:
                before = as_states(self.recording.ticks[tick - 1 : tick], self.monster)
                rows = match_entities(layout, before, now, MAX_COST_PER_TICK).tolist()
                known = dict(zip(rows, self._ids[-1], strict=True))
            seen = range(len(now.entities))
            self._ids.append([known[row] if row in known else next(self._new_ids) for row in seen])
        return self._ids

    def frames(self, layout: MapLayout, first: int) -> list[dict[str, Any]]:
        """Return the ticks from `first` on, as the page draws them.

        `choice` is this monster's decision, which may differ from the recorded `action`.
        """
        if not (ticks := self.recording.ticks[first:]):
            return []
        inputs = self.inputs(first)
        decided = inputs.decide(self.monster)
        entities = np.split(inputs.states.entities, inputs.states.counts.cumsum())
        ids = self.ids(layout)[first:]
        return [
            {
                "own": json_floats(tick.own),
                "entities": list(map(json_floats, entities[row])),
                "ranks": layout.ranks(entities[row]).tolist(),
                "ids": ids[row],
                "action": tick.action,
                "choice": int(decided.actions[row]),
                "held": int(decided.kept[row]),
                "others": tick.others,
            }
            for row, tick in enumerate(ticks)
        ]


def replay_memories(fights: Sequence[ReplayedFight]) -> None:
    """Bring the memories up to the last recorded tick, for one monster's fights in one batch."""
    while behind := [f for f in fights if len(f._memories) < len(f.recording.ticks)]:
        ticks = [fight.recording.ticks[len(fight._memories)] for fight in behind]
        npcs = np.concatenate([fight._npc for fight in behind])
        monster = behind[0].monster
        decide(monster, npcs, as_states(ticks, monster), np.array([tick.action for tick in ticks]))
        for row, fight in enumerate(behind):
            fight._memories.append(fight._npc)
            fight._npc = npcs[row : row + 1]


class _Memory(DocumentPart):
    recent: tuple[str, ...] = Field((), max_length=REMEMBERED)  # the newest first
    ticks_left: tuple[_Count, _Count] = (0, 0)
    ticks: _Count = 0
    wait: _Count = 0
    logits: tuple[float, ...] = ()  # These are the network's last output.


class _State(DocumentPart):
    format: Format = 1
    own: _Values = Field({}, alias="self")
    world: _Values = Field({})
    entities: tuple[_Values, ...] = ()
    legal: tuple[str | bool, ...] | None = None
    level: float = Field(1, ge=0, le=1)
    memory: _Memory = _Memory()


def state_to_json(loaded: LoadedMonster, inputs: DecisionInputs) -> dict[str, Any]:
    """Return one tick as the contents of a state file."""
    encoder, npc, states = loaded.monster.encoder, inputs.npcs[0], inputs.states
    state: dict[str, Any] = {"format": FORMAT, "self": {}, "world": {}}
    for name, value in zip(encoder.own_names, json_floats(states.own[0]), strict=True):
        group, _, feature = name.partition(".")
        state[group][feature] = value
    memory = {name: npc[name].tolist() for name in ("ticks_left", "ticks", "wait")}
    memory["recent"] = [loaded.actions[action] for action in npc["recent"] if action >= 0]
    if npc["level"] < FULL:
        memory["logits"] = json_floats(np.nan_to_num(npc["logits"]))
    nearest_first = states.entities[loaded.layout.ranks(states.entities).argsort()]
    named = (zip(encoder.entity_names, json_floats(row), strict=True) for row in nearest_first)
    return state | {
        "entities": list(map(dict, named)),
        "legal": [loaded.actions[action] for action in np.flatnonzero(states.legal[0])],
        "level": int(npc["level"]) / FULL,
        "memory": memory,
    }


def read_state(loaded: LoadedMonster, path: Path) -> DecisionInputs:
    """Read a state file, in JSON or YAML. A null stands for NaN, which a game may send."""
    text = read_text(path)
    try:
        if "\t" in text:  # JSON may be indented with tabs, and YAML may not.
            text = json.dumps(json.loads(text), indent=1)
    except (ValueError, RecursionError):
        text = text.expandtabs()
    stored = Document(text, str(path)).read(_State, FORMAT)
    features = loaded.side.features
    tree, encoder = loaded.monster.outline.tree, loaded.monster.encoder
    try:
        state = {
            "self": _feature_values(stored.own, list(features.own), "self."),
            "world": _feature_values(stored.world, list(features.world), "world."),
            "entities": [
                _feature_values(entity, encoder.entity_names, f"entities[{index}].")
                for index, entity in enumerate(stored.entities)
            ],
            "legal": stored.legal,
        }
        for name in (item for item in stored.legal or () if isinstance(item, str)):
            _action_index(name, [*tree.names, *loaded.actions])
        states = StateReader(encoder.own_names, encoder.entity_names, tree).from_mappings([state])
        if not states.legal.any():
            raise BadInput(f"legal should have names, or {len(tree.paths)} flags with one set.")
        return DecisionInputs(_npc_with_memory(loaded, stored.level, stored.memory), states)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _feature_values(
    values: Mapping[str, float | None], names: Sequence[str], prefix: str
) -> _Values:
    lower = {name.strip().lower(): value for name, value in values.items()}
    for name in lower.keys() - set(map(str.lower, names)):
        raise BadInput(f"{prefix}{name:.80} is not a feature.{suggest(name, names)}")
    if missing := [prefix + name for name in names if name.lower() not in lower]:
        raise BadInput(f"it lacks {', '.join(missing)}.")
    ordered = {name: lower[name.lower()] for name in names}
    return {name: math.nan if value is None else value for name, value in ordered.items()}


def _action_index(name: str, known: Sequence[str]) -> int:
    if name.lower() not in (lower := list(map(str.lower, known))):
        raise unknown_name("action", f"{name:.80}", known)
    return lower.index(name.lower())


def _npc_with_memory(loaded: LoadedMonster, level: float, memory: _Memory) -> Array:
    npcs = loaded.monster.new_npcs(1, level)
    recent = [_action_index(name, loaded.actions) for name in memory.recent]
    npcs["recent"][0, : len(recent)] = recent
    npcs["ticks"] = memory.ticks
    if memory.recent:
        npcs["ticks_left"] = memory.ticks_left
    if len(memory.logits) == npcs["logits"].shape[1]:
        npcs["logits"], npcs["wait"] = memory.logits, memory.wait
    return npcs
