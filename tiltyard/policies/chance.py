"""The baseline that knows nothing: any allowed action, each as likely as another."""

from typing import Any

from torch import nn

from tiltyard.core.payloads import Array
from tiltyard.policies.base import EvalMode, Policy
from tiltyard.policies.distributions import most_likely


class ChanceEval(EvalMode[Any, Any]):
    def act(self, observations: Array, masks: Array | None) -> Array:
        layout = self.spaces.action
        return most_likely(layout, self.rng.uniform(-1, 1, (len(observations), layout.size)), masks)


class Chance(Policy[Any]):
    """Only for evaluation."""

    eval_mode = ChanceEval

    def default_model(self) -> nn.Module:
        return nn.Identity()
