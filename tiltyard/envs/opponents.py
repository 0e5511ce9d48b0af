"""Which of its fixed opponents each episode meets, in an environment that has some."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array, Tally


class OpponentDraw:
    """The share of episodes that each numbered opponent plays, and the learner's points there."""

    def __init__(self, count: int) -> None:
        self._ends = np.arange(1, count) / count  # of each share but the last, added up
        self._results = Tally()

    def set_shares(self, shares: Mapping[int, float]) -> None:
        """Set each opponent's share of the episodes that begin from now on."""
        self._ends = np.cumsum([shares[number] for number in range(len(self._ends))])

    def pick(self, uniform: Array) -> Array:
        """Return an opponent for each of these draws from 0 to 1."""
        return self._ends.searchsorted(uniform, "right")

    def record(self, opponents: Array, points: Array) -> None:
        """Count episodes that have ended. A win is 1 point, a draw is a half and a loss is 0."""
        for opponent, earned in zip(opponents.tolist(), points.tolist(), strict=True):
            self._results.add_sum(str(opponent), earned, 1)

    def take_results(self) -> Tally:
        """Return the points against each opponent, and start again."""
        results, self._results = self._results, Tally()
        return results


def opponent_draws(envs: Iterable[Any]) -> list[OpponentDraw]:
    """Return the `opponent_draw` of each environment that has one."""
    found = (getattr(getattr(env, "unwrapped", env), "opponent_draw", None) for env in envs)
    return [draw for draw in found if isinstance(draw, OpponentDraw)]
