"""Segments into n-step transitions."""

import numpy as np

from tiltyard.core.payloads import Array, Segment


class NStep:
    """Holds back each segment's last n - 1 steps, so that no return is cut short by a segment."""

    def __init__(self, n: int, gamma: float, ignore_done: bool) -> None:
        self._n = n
        self._gamma = gamma
        self._ignore_done = ignore_done
        self._held: dict[str, Array] = {}
        self._serials: Array | None = None

    def transitions(self, segment: Segment) -> dict[str, Array]:
        """A row for each valid step whose next n are known, in the columns of `Transitions`."""
        steps = {
            "observations": segment.observations[:-1],
            "actions": segment.actions,
            "rewards": segment.rewards,
            "next_observations": segment.next_observations(),
            "terminal": segment.terminated & (not self._ignore_done),
            "ended": segment.ended,
            "valid": segment.valid,
        }
        if (next_masks := segment.next_masks()) is not None:
            steps["next_masks"] = next_masks
        if self._held:
            before = segment.runs_on_from(self._serials)
            held = {name: column[:, before] for name, column in self._held.items()}
            held["valid"] &= before >= 0  # the last steps of a lost collector lead nowhere
            steps = {name: np.concatenate([held[name], steps[name]]) for name in steps}
        self._serials = segment.serials
        ready = max(0, len(steps["valid"]) - (self._n - 1))
        self._held = {name: column[ready:].copy() for name, column in steps.items()}
        return self._look_ahead(steps, *np.nonzero(steps["valid"][:ready]))

    def _look_ahead(self, steps: dict[str, Array], firsts: Array, envs: Array) -> dict[str, Array]:
        lasts, rewards = firsts.copy(), steps["rewards"][firsts, envs].astype(float)
        for ahead in range(1, self._n):
            going_on = ~steps["ended"][lasts, envs]
            lasts += going_on
            rewards += going_on * self._gamma**ahead * steps["rewards"][lasts, envs]
        return {
            "observations": steps["observations"][firsts, envs],
            "actions": steps["actions"][firsts, envs],
            "rewards": rewards,
            "discounts": self._gamma ** (lasts - firsts + 1) * ~steps["terminal"][lasts, envs],
            **{name: steps[name][lasts, envs] for name in steps if name.startswith("next_")},
        }
