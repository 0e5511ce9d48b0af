"""Exploits and noise, mixed into the fights that a monster trains on and into no others."""

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.seeds import TRAINING_SEEDS
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.game.rivals import NOBODY, Rivals
from tiltyard.monsters.game.seats import Seats

_NOISY = 0.5  # of the fights, so that it goes on seeing clean ones


class Hardships:
    def __init__(self, seats: Seats, rivals: Rivals | None, share: float, noise: float) -> None:
        for name, value in (("exploit_share", share), ("noise", noise)):
            if not (isinstance(value, int | float) and 0 <= value <= 1):
                raise BadInput(f"env.kwargs.{name} should be a number from 0 to 1.")
        self._rivals, self._share, self._outline = rivals, share, seats.outline
        self._given = slice(0, seats.abstraction.past.start)  # the rest are no observations
        self._low, self._high = seats.abstraction.ranges[:, self._given]
        self._spread = noise * (self._high - self._low)
        self._spread[: self._outline.entities.stop : self._outline.entity_width] = 0
        self._is_noisy = np.zeros(len(seats.clocks.memory), bool)
        self._rng = np.random.default_rng(0)

    def begin(self, rows: Array, seeds: Array) -> None:
        """A fight's seed says what it meets."""
        if not len(rows):
            return
        self._rng = np.random.default_rng(seeds)
        dice = np.array([np.random.default_rng(seed).random(3) for seed in seeds.tolist()]).T
        is_training = seeds < TRAINING_SEEDS
        self._is_noisy[rows] = is_training & (dice[0] < _NOISY) & self._spread.any()
        if self._rivals:
            is_exploited = is_training & (dice[1] < self._share)
            picks = (dice[2] * len(self._rivals)).astype(int)
            self._rivals.assigned[rows] = np.where(is_exploited, picks, NOBODY)
            self._rivals.seats.clocks.forget(rows)

    def blur(self, features: Array) -> None:
        """After the rules have seen them, so that no hard rule is broken by mistake."""
        given = features[self._is_noisy, self._given]
        noisy = given + self._spread * self._rng.standard_normal(given.shape, np.float32)
        noisy = noisy.clip(self._low, self._high)
        slots = self._outline.entities
        noisy[:, slots] *= given[:, slots][:, :: slots.stop // SLOTS].repeat(slots.stop // SLOTS, 1)
        features[self._is_noisy, self._given] = noisy

    def steer(self, game: Game, playing: Array, actions: Array) -> None:
        if self._rivals:
            actions[:, self._rivals.side] = self._rivals.act(game, playing)
