"""Soft Actor-Critic (Haarnoja et al. 2018, arXiv:1812.05905), with a learned temperature.

`SACLearn` has the soft value of a state and the actor's loss. The critics' step, which TD3 shares,
is in `twin_critics.py`.
"""

import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.payloads import Array, Settings
from tiltyard.core.spaces import Spaces
from tiltyard.policies.kernels.twin_critics import (
    ACTOR_METRICS,
    CRITIC_METRICS,
    CriticBatch,
    Variant,
)
from tiltyard.policies.networks.squashed import LOG_STD_RANGE, squashed_sample
from tiltyard.policies.twin_critics import (
    TwinCriticCollect,
    TwinCriticConfig,
    TwinCriticLearn,
    TwinCriticNetwork,
    TwinCriticPolicy,
)


class SACConfig(TwinCriticConfig):
    """SAC's `policy.*` keys, which docs/algorithms/sac.md describes."""

    entropy_coef: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    initial_entropy_coef: float = Field(1.0, gt=0)
    target_entropy: float | Literal["auto"] = "auto"


class Temperature(nn.Module):
    """The learned weight of the entropy, as a logarithm so that it stays positive."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.tensor([math.log(initial)]))


class SACNetwork(TwinCriticNetwork):
    """A Gaussian actor with its critics and its temperature."""

    outputs_per_action = 2
    outputs_in_words = "a mean for each action and then a log deviation for each"

    def __init__(self, model: nn.Module, config: SACConfig, spaces: Spaces) -> None:
        super().__init__(model, config, spaces)
        # A run that learns the temperature can go on from one that had it fixed.
        fixed = 0 if config.entropy_coef == "auto" else config.entropy_coef
        self.temperature = Temperature(fixed or config.initial_entropy_coef)
        target = config.target_entropy
        self.target_entropy = -float(self.action_count) if target == "auto" else target

    def acting(self) -> nn.Module:
        return nn.ModuleList([self.model, self.temperature])

    def drawn_actions(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return squashed_sample(outputs, noise)[0]


class SACLearn(TwinCriticLearn[SACConfig, SACNetwork]):
    """SAC's update, in which every value includes the entropy that the actor will have."""

    actor_metrics = ACTOR_METRICS
    monitored = (*CRITIC_METRICS, *actor_metrics, "gradient_steps")

    def next_values(self, batch: CriticBatch) -> Tensor:
        actions, log_probs = squashed_sample(self.network(batch.next_features), batch.next_noise)
        values: Tensor = self.targets["critics"](batch.next_features, actions).amin(1)
        return values - self._temperature() * log_probs

    def actor_losses(self, batch: CriticBatch, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        network, temperature = self.network, self._temperature()
        actions, log_probs = squashed_sample(outputs, batch.noise)
        values = network.critics(batch.features, actions).amin(1)
        losses = temperature * log_probs - values
        metrics = torch.stack([losses, -log_probs, temperature.expand_as(losses)], 1)
        # The temperature falls while the entropy is over its target, and rises while it is under.
        excess = -log_probs.detach() - network.target_entropy
        is_learned = self.config.entropy_coef == "auto"
        return losses + is_learned * network.temperature.log * excess, values, metrics

    def variant(self) -> Variant:
        fixed = self.config.entropy_coef
        return Variant(True, -1.0 if fixed == "auto" else fixed, self.network.target_entropy)

    def _temperature(self) -> Tensor:
        log, fixed = self.network.temperature.log.detach(), self.config.entropy_coef
        return log.exp() if fixed == "auto" else torch.full_like(log, fixed)


class SACCollect(TwinCriticCollect[SACConfig, SACNetwork]):
    """SAC's exploration, which draws from the actor's own distribution."""

    def explore(self, outputs: Array, noise: Array, settings: Settings) -> Array:
        count = noise.shape[1]
        deviations = np.exp(outputs[:, count:].clip(*LOG_STD_RANGE))
        return np.asarray(np.tanh(outputs[:, :count] + deviations * noise))


class SAC(TwinCriticPolicy[SACConfig]):
    """An off-policy algorithm for continuous actions, which rewards its actor for entropy."""

    config_type = SACConfig
    network_type = SACNetwork
    learn_mode = SACLearn
    collect_mode = SACCollect
