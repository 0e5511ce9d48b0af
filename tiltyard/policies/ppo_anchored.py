"""PPO that keeps near the weights that it began with, by `policy.start_kl_coef`."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tiltyard.policies import objectives
from tiltyard.policies.ppo_autograd import AutogradEpochs

if TYPE_CHECKING:
    from tiltyard.policies.ppo import PPOLearn


class AnchoredEpochs(AutogradEpochs):
    """The penalty is an estimate of KL(policy, start), on the actions that were taken."""

    graphable = False

    def __init__(self, mode: "PPOLearn") -> None:
        super().__init__(mode)
        self.start = copy.deepcopy(mode.network).requires_grad_(False)
        self._kls: list[Tensor] = []

    def _losses(
        self, outputs: Tensor, values: Tensor, batch: Any, settings: Mapping[str, Tensor]
    ) -> Tensor:
        losses, begun = super()._losses(outputs, values, batch, settings), self.start
        before = begun(self.features(batch.features))[0]
        then = begun.log_probs_and_entropies(before, batch.actions, batch.masks)[0]
        now = self._mode.network.log_probs_and_entropies(outputs, batch.actions, batch.masks)[0]
        limit = objectives.MAX_LOG_RATIO
        kl = objectives.kl_estimate((then - now).clamp(-limit, limit))
        self._kls.append(kl.detach().mean())
        return torch.cat([losses[:1] + self._mode.config.start_kl_coef * kl, losses[1:]])

    def take_kl(self) -> float:
        """The mean since it was last asked."""
        kls, self._kls = self._kls, []
        return torch.stack(kls).mean().item()
