"""Mixes exploits and observation noise into training fights, and never into evaluation."""

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.seeds import TRAINING_SEEDS
from tiltyard.envs.opponents import OpponentDraw
from tiltyard.monsters.game.exploits import NO_EXPLOIT, ExploitOpponents
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.observations import Observer

_NOISY = 0.5  # Only this share of fights is noisy, so that clean ones are trained on too.


class Perturbations:
    """The exploit and the noise of each fight. `draw` says how often each exploit comes up."""

    def __init__(
        self, observer: Observer, opponents: ExploitOpponents | None, share: float, noise: float
    ) -> None:
        for name, value in (("exploit_share", share), ("noise", noise)):
            if not (isinstance(value, int | float) and 0 <= value <= 1):
                raise BadInput(f"env.kwargs.{name} should be a number from 0 to 1.")
        self._opponents, self._share, self._outline = opponents, share, observer.outline
        self.draw = OpponentDraw(len(opponents)) if opponents else None
        self._from_game = slice(0, observer.abstraction.past.start)
        self._low, self._high = observer.abstraction.ranges[:, self._from_game]
        self._spread = noise * (self._high - self._low)
        self._spread[: self._outline.entities.stop : self._outline.entity_width] = 0
        self._is_noisy = np.zeros(len(observer.clocks.memory), bool)
        self._rng = np.random.default_rng(0)

    def begin(self, rows: Array, seeds: Array) -> None:
        """Draw, from each new fight's seed, whether it is noisy and which exploit it meets."""
        if not len(rows):
            return
        self._rng = np.random.default_rng(seeds)
        draws = np.array([np.random.default_rng(seed).random(3) for seed in seeds.tolist()]).T
        is_training = seeds < TRAINING_SEEDS
        self._is_noisy[rows] = is_training & (draws[0] < _NOISY) & self._spread.any()
        if self._opponents and self.draw:
            is_exploited = is_training & (draws[1] < self._share)
            picks = self.draw.pick(draws[2])
            self._opponents.assigned[rows] = np.where(is_exploited, picks, NO_EXPLOIT)
            self._opponents.observer.clocks.forget(rows)

    def add_noise(self, features: Array) -> None:
        """Add noise after the rules have seen the features, so that noise breaks no hard rule."""
        clean = features[self._is_noisy, self._from_game]
        noisy = clean + self._spread * self._rng.standard_normal(clean.shape, np.float32)
        noisy = noisy.clip(self._low, self._high)
        slots, width = self._outline.entities, self._outline.entity_width
        noisy[:, slots] *= clean[:, slots][:, ::width].repeat(width, 1)  # Empty slots stay empty.
        features[self._is_noisy, self._from_game] = noisy

    def play_exploits(self, game: Game, playing: Array, actions: Array) -> None:
        """Fill in the actions of the exploits' side."""
        if self._opponents:
            actions[:, self._opponents.side] = self._opponents.act(game, playing)

    def record(self, ended: Array, won: Array, lost: Array) -> None:
        """Count the fights that have ended against an exploit. Each array flags some fights."""
        if self._opponents and self.draw:
            rows = ended & (self._opponents.assigned != NO_EXPLOIT)
            self.draw.record(self._opponents.assigned[rows], (1.0 + won - lost)[rows] / 2)
