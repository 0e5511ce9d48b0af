"""Late rewards: one that reaches an agent after it has left is credited to its last step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tiltyard.core.payloads import Array, Segment
from tiltyard.envs.batch import StepResult

_Endings = dict[tuple[int, int], tuple[Array, Array | None]]  # by step and row


@dataclass
class _LastStep:
    step: int | None  # This is None once the step's segment has gone to the learner.
    values: list[Array]  # These are the step's entries in each of `_stepwise`.
    ending: tuple[Array, Array | None]
    late_reward: float = 0.0
    is_withheld: bool = False


class LateRewards:
    """A record of each agent from its leaving until its game is over or it joins again.

    Within a rollout, a late reward is added to the agent's last step. If the rollout ends first,
    that step is withheld, and the one before it bootstraps as at a time limit. The step is later
    sent in the agent's empty seat, with its whole reward, as an episode of one step.
    """

    def __init__(self) -> None:
        self._away: dict[int, _LastStep] = {}
        self._pays_late = False  # Most games never do, and then nothing is withheld.

    def credit(self, segment: Segment, outcomes: Sequence[StepResult]) -> Segment:
        """Change the segment's arrays in place, and return it with its new endings."""
        endings = _endings_of(segment)
        for step, outcome in enumerate(outcomes):
            for row in np.flatnonzero(outcome.rewards * ~outcome.valid).tolist():
                self._away[row].late_reward += outcome.rewards[row]
                self._pays_late = True
                segment.rewards[step, row] = 0
            for row in outcome.ended.tolist():
                values = [array[step, row].copy() for array in _stepwise(segment)]
                self._away[row] = _LastStep(step, values, endings[step, row])
            for row in outcome.settled.tolist():
                _settle(self._away.pop(row), segment, endings, step, row)
        for row, last in self._away.items():
            if last.step is not None and self._pays_late:
                _withhold(segment, endings, last.step, row)
                last.is_withheld = True
            last.step = None
        return _with_endings(segment, endings)


def _stepwise(segment: Segment) -> list[Array]:
    masks = [] if segment.masks is None else [segment.masks]
    flags = segment.terminated, segment.truncated, segment.valid
    taken = segment.observations, segment.actions, segment.rewards
    return [*taken, *flags, *masks, *segment.columns.values()]


def _settle(last: _LastStep, segment: Segment, endings: _Endings, step: int, row: int) -> None:
    if last.step is None and (last.is_withheld or last.late_reward):
        for array, value in zip(_stepwise(segment), last.values, strict=True):
            array[step, row] = value
        endings[step, row] = last.ending
    segment.rewards[step if last.step is None else last.step, row] += last.late_reward


def _withhold(segment: Segment, endings: _Endings, step: int, row: int) -> None:
    mask = None if segment.masks is None else segment.masks[step, row]
    seen = segment.observations[step, row], mask
    # An n-step return from the segment before may still run into this step, and must end here.
    segment.valid[step, row] = segment.terminated[step, row] = segment.rewards[step, row] = False
    segment.truncated[step, row], endings[step, row] = True, seen
    if step and segment.valid[step - 1, row] and (step - 1, row) not in endings:
        segment.truncated[step - 1, row], endings[step - 1, row] = True, seen


def _endings_of(segment: Segment) -> _Endings:
    masks = segment.ending_masks
    return {
        (step, row): (segment.ending_observations[place], None if masks is None else masks[place])
        for place, (step, row) in enumerate(segment.ending_places.tolist())
    }


def _with_endings(segment: Segment, endings: _Endings) -> Segment:
    if not endings:
        return segment
    places = sorted(endings)
    observations, masks = zip(*(endings[place] for place in places), strict=True)
    return replace(
        segment,
        ending_places=np.array(places),
        ending_observations=np.array(observations),
        ending_masks=None if segment.masks is None else np.array(masks),
    )
