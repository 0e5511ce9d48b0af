"""Several discrete choices as one list of their combinations, each with a value of its own."""

import math

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import ActionLayout

MAX_COMBINATIONS = 4096


class JointActions:
    def __init__(self, layout: ActionLayout) -> None:
        self._choices = layout.choices
        self.count = math.prod(layout.choices)
        if len(layout.choices) > 1 and self.count > MAX_COMBINATIONS:
            raise BadInput(
                f"DQN needs a value for each combination in {layout.space}, and takes at most "
                f"{MAX_COMBINATIONS:,}. Use ppo, which treats each choice apart."
            )
        picks = np.stack(np.unravel_index(np.arange(self.count), layout.choices), axis=1)
        self.actions = picks.astype(np.float32)  # [count, action width]
        self.options = picks + np.cumsum((0, *layout.choices))[:-1]

    def index_of(self, actions: Array) -> Array:
        return np.asarray(np.ravel_multi_index(tuple(actions.T.astype(np.int64)), self._choices))

    def allowed(self, masks: Array | None) -> Array | None:
        """[B, count]: a combination is allowed when each of its options is."""
        if masks is None or len(self._choices) == 1:
            return masks
        return np.ascontiguousarray(masks[:, self.options].all(axis=2))

    def best(self, scores: Array, masks: Array | None) -> Array:
        allowed = self.allowed(masks)
        scores = scores if allowed is None else np.where(allowed, scores, -np.inf)
        return np.asarray(self.actions[scores.argmax(axis=1)])
