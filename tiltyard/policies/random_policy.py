"""The random baseline, which takes each allowed action with equal probability."""

from typing import Any

from torch import nn

from tiltyard.core.payloads import Array
from tiltyard.policies.base import EvalMode, Policy
from tiltyard.policies.networks.distributions import most_likely


class RandomEval(EvalMode[Any, Any]):
    """An eval mode that ignores the observations."""

    def act(self, observations: Array, masks: Array | None) -> Array:
        layout = self.spaces.action
        return most_likely(layout, self.rng.uniform(-1, 1, (len(observations), layout.size)), masks)


class RandomPolicy(Policy[Any]):
    """A policy with only an eval mode, to compare trained ones with."""

    eval_mode = RandomEval

    def default_model(self) -> nn.Module:
        return nn.Identity()
