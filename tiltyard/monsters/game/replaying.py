"""Save and restore for any game: one that cannot save is replayed from its seed."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.hosting import Hosted
from tiltyard.monsters.game.interface import Game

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
        if saved := super().save(fight):
            return saved
        return json.dumps({"replay": self._logs[fight], "digest": self._digest(fight)}).encode()

    def _digest(self, fight: int) -> str:
        """Hash all that the sides see of a fight, to tell whether a replay came out the same."""
        digest = hashlib.sha256()
        for side in range(len(self.declaration.sides)):
            own, entities, counts = self.state(side)
            first = counts[:fight].sum()
            digest.update(own[fight].tobytes() + entities[first : first + counts[fight]].tobytes())
        return digest.hexdigest()[:16]

    def restore(self, fight: int, saved: bytes) -> None:
        if not saved.startswith(_REPLAY):
            super().restore(fight, saved)
            self._logs[fight] = {"actions": []}  # a game that saves needs no log
            return
        values = json.loads(saved)
        log = values["replay"]
        self.reset(np.array([fight]), np.array([log["seed"]]), [log["settings"]])
        actions = np.full((self.count, len(self.declaration.sides)), Game.WAIT, np.int32)
        for taken in log["actions"]:
            actions[fight] = taken
            self.step(actions)
        if values.get("digest") not in (None, self._digest(fight)):
            raise BadInput(
                "That fight cannot be restored: the game does not save, and replaying the seed "
                "gave another fight. Either the game has changed, or it fails "
                "`tiltyard game check`."
            )
