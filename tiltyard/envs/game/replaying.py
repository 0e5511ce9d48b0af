"""Save and restore for any game: one that cannot save is replayed from its seed."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.envs.game.hosting import Hosted
from tiltyard.envs.game.interface import Game

_REPLAY = b'{"replay": '  # how a save of ours begins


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
        return super().save(fight) or json.dumps({"replay": self._logs[fight]}).encode()

    def restore(self, fight: int, saved: bytes) -> None:
        if not saved.startswith(_REPLAY):
            super().restore(fight, saved)
            self._logs[fight] = {"actions": []}  # a game that saves needs no log
            return
        log = json.loads(saved)["replay"]
        self.reset(np.array([fight]), np.array([log["seed"]]), [log["settings"]])
        actions = np.full((self.count, len(self.declaration.sides)), Game.WAIT, np.int32)
        for taken in log["actions"]:
            actions[fight] = taken
            self.step(actions)
