"""Save and restore for any game: one that cannot save is replayed from its seed."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.envs.game.hosting import Hosted
from tiltyard.envs.game.interface import Game

_OWN, _REPLAY = b"g", b"r"  # the first byte says which a save is


class Replaying(Hosted):
    def __init__(self, hosted: Hosted) -> None:
        super().__init__(hosted.game, hosted.count)
        self._logs: dict[int, dict[str, Any]] = {}

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        super().reset(fights, seeds, settings)
        for fight, seed, one in zip(fights.tolist(), seeds.tolist(), settings, strict=True):
            self._logs[fight] = {"seed": seed, "settings": dict(one), "actions": []}

    def step(self, actions: Array) -> tuple[Array, Array]:
        moving = (actions[:, 0] != Game.WAIT) & (self.outcome() == Game.PLAYING)
        for fight in np.flatnonzero(moving).tolist():
            self._logs[fight]["actions"].append(actions[fight].tolist())
        return super().step(actions)

    def save(self, fight: int) -> bytes:
        if (saved := super().save(fight)) is not None:
            return _OWN + saved
        return _REPLAY + json.dumps(self._logs[fight]).encode()

    def restore(self, fight: int, saved: bytes) -> None:
        if saved.startswith(_OWN):
            super().restore(fight, saved[1:])
            return
        log = json.loads(saved[1:])
        self.reset(np.array([fight]), np.array([log["seed"]]), [log["settings"]])
        actions = np.full((self.count, len(self.declaration.sides)), Game.WAIT, np.int32)
        for taken in log["actions"]:
            actions[fight] = taken
            self.step(actions)
