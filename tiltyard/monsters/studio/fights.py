"""A recorded fight with the monster's memory at each tick, so that it can decide any again."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.runtime.telemetry import json_floats
from tiltyard.monsters.studio.atlas import Atlas
from tiltyard.monsters.studio.recordings import Recording, as_states
from tiltyard.monsters.studio.sparring import FREE, decide
from tiltyard.monsters.studio.tracking import MOST_IN_A_TICK, match_entities


class Moments(NamedTuple):
    """All that some decisions depend on, with a row for each."""

    npcs: Array
    states: StateBatch

    def decided(self, monster: Monster) -> Decisions:
        return decide(monster, self.npcs.copy(), self.states, np.full(len(self.npcs), FREE))


class Fight:
    def __init__(self, monster: Monster, recording: Recording) -> None:
        self.monster, self.recording = monster, recording
        self._npc = monster.new_npcs(1, recording.facts.level)
        self._npc["serial"] = recording.serial
        self._before: list[Array] = []
        self._ids: list[list[int]] = []
        self._new_ids = count()

    def moments(self, first: int = 0, end: int | None = None) -> Moments:
        follow([self])
        npcs = np.concatenate([self._npc[:0], *self._before[first:end]])
        return Moments(npcs, as_states(self.recording.ticks[first:end], self.monster))

    def moment(self, tick: int) -> Moments:
        if tick >= len(self.recording.ticks):
            raise BadInput(f"That fight has no tick {tick}.")
        return self.moments(tick, tick + 1)

    @property
    def actions(self) -> Array:
        return np.array([tick.action for tick in self.recording.ticks], int)

    def ids(self, atlas: Atlas) -> list[list[int]]:
        """Return an id for each entity of each tick, which it keeps for as long as it is seen."""
        for tick in range(len(self._ids), len(self.recording.ticks)):
            now = as_states(self.recording.ticks[tick : tick + 1], self.monster)
            known = {}
            if tick:
                before = as_states(self.recording.ticks[tick - 1 : tick], self.monster)
                rows = match_entities(atlas, before, now, MOST_IN_A_TICK).tolist()
                known = dict(zip(rows, self._ids[-1], strict=True))
            own = range(len(now.entities))
            self._ids.append([known[row] if row in known else next(self._new_ids) for row in own])
        return self._ids

    def frames(self, atlas: Atlas, first: int) -> list[dict[str, Any]]:
        """`choice` is this monster's, which need not be the one that was recorded."""
        if not (ticks := self.recording.ticks[first:]):
            return []
        moments = self.moments(first)
        decided = moments.decided(self.monster)
        entities = np.split(moments.states.entities, moments.states.counts.cumsum())
        ids = self.ids(atlas)[first:]
        return [
            {
                "own": json_floats(tick.own),
                "entities": list(map(json_floats, entities[row])),
                "ranks": atlas.ranks(entities[row]).tolist(),
                "ids": ids[row],
                "action": tick.action,
                "choice": int(decided.actions[row]),
                "held": int(decided.kept[row]),
                "others": tick.others,
            }
            for row, tick in enumerate(ticks)
        ]


def follow(fights: Sequence[Fight]) -> None:
    """Brings the memories up to the last recorded tick, all of one monster's fights at once."""
    while behind := [one for one in fights if len(one._before) < len(one.recording.ticks)]:
        ticks = [one.recording.ticks[len(one._before)] for one in behind]
        npcs = np.concatenate([one._npc for one in behind])
        monster = behind[0].monster
        decide(monster, npcs, as_states(ticks, monster), np.array([one.action for one in ticks]))
        for row, one in enumerate(behind):
            one._before.append(one._npc)
            one._npc = npcs[row : row + 1]
