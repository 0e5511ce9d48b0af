"""Twin Delayed DDPG, or TD3 (Fujimoto et al. 2018, arXiv:1802.09477).

`TD3Learn` has the smoothed value of a state and the actor's loss. The critics' step, which SAC
shares, is in `twin_critics.py`.
"""

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.payloads import Array, Settings
from tiltyard.core.schedules import NonNegative, Schedule
from tiltyard.core.spaces import Spaces
from tiltyard.policies.kernels.twin_critics import (
    ACTOR_METRICS,
    CRITIC_METRICS,
    CriticBatch,
    Variant,
)
from tiltyard.policies.twin_critics import (
    TwinCriticCollect,
    TwinCriticConfig,
    TwinCriticLearn,
    TwinCriticNetwork,
    TwinCriticPolicy,
)


class TD3Config(TwinCriticConfig):
    """TD3's `policy.*` keys, which docs/algorithms/td3.md describes."""

    # Each noise is a deviation, in units of half an action's range.
    action_noise: NonNegative = 0.1
    target_noise: float = Field(0.2, ge=0)
    target_noise_clip: float = Field(0.5, ge=0)
    policy_delay: int = Field(2, ge=1)


class TD3Network(TwinCriticNetwork):
    """A deterministic actor with its critics. It draws actions as training does in the end."""

    def __init__(self, model: nn.Module, config: TD3Config, spaces: Spaces) -> None:
        super().__init__(model, config, spaces)
        noise = config.action_noise
        self._last_noise = noise.end if isinstance(noise, Schedule) else noise

    def drawn_actions(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return (outputs.tanh() + self._last_noise * noise).clamp(-1, 1)


class TD3Learn(TwinCriticLearn[TD3Config, TD3Network]):
    """TD3's update, in which the actor and the targets move less often than the critics."""

    actor_metrics = ACTOR_METRICS[:1]
    monitored = (*CRITIC_METRICS, *actor_metrics, "gradient_steps")
    has_target_actor = True

    @property
    def actor_every(self) -> int:
        return self.config.policy_delay

    def next_values(self, batch: CriticBatch) -> Tensor:
        # The noise keeps the actor from exploiting a narrow peak that is only the critics' error.
        limit = self.config.target_noise_clip
        noise = (self.config.target_noise * batch.next_noise).clamp(-limit, limit)
        actions = self.targets["actor"](batch.next_features.clone()).tanh() + noise
        values: Tensor = self.targets["critics"](batch.next_features, actions.clamp(-1, 1))
        return values.amin(1)

    def actor_losses(self, batch: CriticBatch, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values = self.network.critics[0](batch.features, outputs.tanh())
        return -values, values, -values[:, None]

    def variant(self) -> Variant:
        noise, limit = self.config.target_noise, self.config.target_noise_clip
        return Variant(False, target_noise=noise, target_noise_clip=limit)


class TD3Collect(TwinCriticCollect[TD3Config, TD3Network]):
    """TD3's exploration, which adds Gaussian noise to the actor's action."""

    settings = ("action_noise",)

    def explore(self, outputs: Array, noise: Array, settings: Settings) -> Array:
        return np.asarray((np.tanh(outputs) + settings["action_noise"] * noise).clip(-1, 1))


class TD3(TwinCriticPolicy[TD3Config]):
    """An off-policy algorithm for continuous actions, with a deterministic actor."""

    config_type = TD3Config
    network_type = TD3Network
    learn_mode = TD3Learn
    collect_mode = TD3Collect
