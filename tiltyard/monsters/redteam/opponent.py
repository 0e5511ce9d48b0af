"""A game whose script for one side is a trained monster, so that PPO can learn to beat it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Bout
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.source import CheckedGame
from tiltyard.monsters.studio.sparring import Sparring, decide, seen_by
from tiltyard.monsters.studio.subject import Subject


def habits(subject: Subject, side: str, bouts: Sequence[Bout]) -> dict[str, float]:
    """Scores under which two choices in three are like the script's.

    An exploiter starts from these. From nothing, it may never become as good as the script.
    """
    number = subject.declaration.number(side)
    paths = subject.declaration.sides[side].actions
    taken = Counter[str]()

    def watch(played: Sparring) -> None:
        taken.update(paths[one][-1] for one in played.taken[played.moved, number] if one >= 0)

    Sparring(subject, bouts).play(watch=watch)
    scores = {
        name: math.log1p(2 * len(paths) * many / taken.total()) for name, many in taken.items()
    }
    return {name: round(score, 2) for name, score in scores.items() if score > 0.01}


def against(subject: Subject) -> type[Game]:
    monster, side = subject.monster, subject.side_number

    class Against(CheckedGame):
        def __init__(self, count: int) -> None:
            super().__init__(subject.field.source.open(count).game, count)
            self._npcs = monster.new_npcs(count)

        def reset(
            self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]
        ) -> None:
            """Against the players and places that the monster is judged on."""
            settings = [one.settings for one in subject.field.bouts(seeds.tolist())]
            super().reset(fights, seeds, settings)
            self._npcs[fights] = monster.new_npcs(1)

        def step(self, actions: Array) -> tuple[Array, Array]:
            moving = (actions[:, side] == Game.SCRIPT) & (self.outcome() == Game.PLAYING)
            actions = actions.copy()
            if moving.any():
                npcs = self._npcs[moving]
                states = seen_by(self, side).of_rows(moving)
                actions[moving, side] = decide(monster, npcs, states, actions[moving, side]).actions
                self._npcs[moving] = npcs
            return super().step(np.asarray(actions))

    return Against
