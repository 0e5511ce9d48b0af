"""Your own policy: Soft Actor-Critic (Haarnoja et al. 2018, arXiv:1812.05905), on the public API.

python examples/sac.py
tiltyard train examples/sac.yaml
"""

import copy
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import tiltyard


class SACConfig(tiltyard.ReplayConfig):  # a ReplayConfig makes the learner keep a replay
    lr: tiltyard.NonNegative = 3e-4
    tau: float = 0.005
    width: int = 256


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def sample(actor: nn.Module, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Actions in [-1, 1], which Tiltyard stretches to the bounds, and their log-probabilities."""
    means, log_stds = actor(observations).chunk(2, dim=1)
    log_stds, noise = log_stds.clamp(-10, 2), torch.randn_like(means)
    actions = torch.tanh(means + log_stds.exp() * noise)
    log_densities = -(noise.square() + math.log(2 * math.pi)) / 2 - log_stds
    return actions, (log_densities - torch.log(1 - actions.square() + 1e-6)).sum(1)


class TwinCritic(nn.Module):
    def __init__(self, spaces: tiltyard.Spaces, width: int) -> None:
        super().__init__()
        inputs = spaces.observation.size + spaces.action.continuous
        self.twins = nn.ModuleList([mlp(inputs, width, 1), mlp(inputs, width, 1)])

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        both = torch.cat([observations, actions], dim=1)
        return torch.cat([twin(both) for twin in self.twins], dim=1)


class SACLearn(tiltyard.LearnMode):
    """The critics live here alone: collectors need only the actor, which is `self.network`."""

    settings = ("lr",)
    monitored = ("loss", "actor_loss", "temperature")

    def setup(self) -> None:
        self.critic = TwinCritic(self.spaces, self.config.width).to(self.device)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.log_temperature = nn.ParameterList([torch.zeros((), device=self.device)])
        self.critic_adam = torch.optim.Adam(self.critic.parameters(), fused=True)
        self.acting = [*self.network.parameters(), *self.log_temperature]
        self.actor_adam = torch.optim.Adam(self.acting, fused=True)

    def update(self, data: tiltyard.Replay, settings: dict[str, float]) -> dict[str, float]:
        for adam in (self.critic_adam, self.actor_adam):
            adam.param_groups[0]["lr"] = settings["lr"]
        history = [self.step(batch) for batch in data.minibatches()]
        return dict(zip(self.monitored, np.mean(history, axis=0), strict=True)) if history else {}

    def step(self, batch: tiltyard.Transitions) -> tuple[float, float, float]:
        observations, temperature = self.tensor(batch.observations), self.log_temperature[0].exp()
        with torch.no_grad():
            following = self.tensor(batch.next_observations)
            actions, log_probs = sample(self.network, following)
            future = self.target(following, actions).amin(1) - temperature * log_probs
            targets = self.tensor(batch.rewards) + self.tensor(batch.discounts) * future
        values = self.critic(observations, self.tensor(batch.actions))
        critic_loss = (values - targets[:, None]).square().mean()
        self.critic_adam.zero_grad()
        critic_loss.backward()
        self.critic_adam.step()

        actions, log_probs = sample(self.network, observations)
        soft_values = self.critic(observations, actions).amin(1) - temperature.detach() * log_probs
        excess_entropy = self.spaces.action.continuous - log_probs.detach().mean()
        self.actor_adam.zero_grad()
        (self.log_temperature[0] * excess_entropy - soft_values.mean()).backward(inputs=self.acting)
        self.actor_adam.step()

        for slow, fast in zip(self.target.parameters(), self.critic.parameters(), strict=True):
            slow.lerp_(fast.detach(), self.config.tau)
        return critic_loss.item(), -soft_values.mean().item(), temperature.item()

    def saved(self) -> dict:
        return {
            "critic": self.critic,
            "target": self.target,
            "log_temperature": self.log_temperature,
            "critic_adam": self.critic_adam,
            "actor_adam": self.actor_adam,
        }


class SACCollect(tiltyard.CollectMode):
    def act(self, observations: np.ndarray, masks: None, settings: dict) -> tuple[np.ndarray, dict]:
        actions, _ = sample(self.network, self.tensor(observations))
        return actions.numpy(), {}


class SACEval(tiltyard.EvalMode):
    def act(self, observations: np.ndarray, masks: None) -> np.ndarray:
        means, _ = self.network(self.tensor(observations)).chunk(2, dim=1)
        return means.tanh().numpy()


class SAC(tiltyard.Policy):
    """The default command mode serves: it sends `lr`, which may be a schedule or be `set`."""

    config_type = SACConfig
    learn_mode = SACLearn
    collect_mode = SACCollect
    eval_mode = SACEval

    def __init__(self, config: SACConfig, spaces: tiltyard.Spaces) -> None:
        if spaces.action.choices:
            raise tiltyard.BadInput(f"SAC needs continuous actions, not {spaces.action.space}.")
        super().__init__(config, spaces)

    def default_model(self) -> nn.Module:
        outputs = 2 * self.spaces.action.continuous
        return mlp(self.spaces.observation.size, self.config.width, outputs)


if __name__ == "__main__":
    tiltyard.register_policy("sac", SAC)
    tiltyard.train(Path(__file__).with_suffix(".yaml"), {"policy.name": "sac"})
