"""Your own policy: advantage actor-critic (Mnih et al. 2016, arXiv:1602.01783), on the public API.

python examples/a2c.py
tiltyard train examples/a2c.yaml
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

import tiltyard


class A2CConfig(tiltyard.PolicyConfig):
    lr: tiltyard.NonNegative = 1e-3
    entropy_coef: tiltyard.NonNegative = 0.01
    gamma: float = 0.99
    width: int = 64


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    hidden = [nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class ActorCritic(nn.Module):
    """The critic is part of the model, so it is among the weights that `init` takes over."""

    def __init__(self, spaces: tiltyard.Spaces, width: int) -> None:
        super().__init__()
        self.actor = mlp(spaces.observation.size, width, spaces.action.size)
        self.critic = mlp(spaces.observation.size, width, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.actor(features), self.critic(features)[..., 0]


class A2CLearn(tiltyard.LearnMode):
    """An update is one gradient step on the newest rollouts."""

    settings = ("lr", "entropy_coef")
    monitored = ("loss", "entropy")

    def setup(self) -> None:
        self.adam = torch.optim.Adam(self.network.parameters())

    def update(self, data: list[tiltyard.Segment], settings: dict[str, float]) -> dict[str, Tensor]:
        segment = tiltyard.Segment.join(data)  # Its arrays are [steps, environments, ...].
        logits, values = self.network(self.tensor(segment.observations[:-1]))
        policy, errors = Categorical(logits=logits), self.returns(segment) - values
        log_probs = policy.log_prob(self.tensor(segment.actions[..., 0]))
        entropies, valid = policy.entropy(), self.tensor(segment.valid)
        gains = errors.detach() * log_probs + settings["entropy_coef"] * entropies
        loss = (errors.square() / 2 - gains)[valid].mean()

        self.adam.param_groups[0]["lr"] = settings["lr"]
        self.adam.zero_grad()
        loss.backward()
        self.adam.step()
        return {"loss": loss, "entropy": entropies[valid].mean()}

    @torch.no_grad()
    def returns(self, segment: tiltyard.Segment) -> Tensor:
        """Sum the rewards to the end of the episode or the rollout, and add the value there."""
        _, ahead = self.network(self.tensor(segment.next_observations()))
        ahead *= self.tensor(~segment.terminated)
        returns, ended = self.tensor(segment.rewards), self.tensor(segment.ended)
        later = ahead[-1]
        for step in reversed(range(len(returns))):
            returns[step] += self.config.gamma * torch.where(ended[step], ahead[step], later)
            later = returns[step]
        return returns

    def saved(self) -> dict:
        return {"adam": self.adam}


class A2CCollect(tiltyard.CollectMode):
    def act(self, observations: np.ndarray, masks: None, settings: dict) -> tuple[np.ndarray, dict]:
        logits, _ = self.network(self.tensor(observations))
        return logits.softmax(1).multinomial(1).numpy(), {}


class A2CEval(tiltyard.EvalMode):
    def act(self, observations: np.ndarray, masks: None) -> np.ndarray:
        logits, _ = self.network(self.tensor(observations))
        return logits.argmax(1, keepdim=True).float().numpy()


class A2C(tiltyard.Policy):
    """The default command mode serves: it sends the settings, which may be scheduled or `set`."""

    config_type = A2CConfig
    learn_mode = A2CLearn
    collect_mode = A2CCollect
    eval_mode = A2CEval

    def __init__(self, config: A2CConfig, spaces: tiltyard.Spaces) -> None:
        if spaces.action.continuous or len(spaces.action.choices) > 1 or spaces.masked:
            raise tiltyard.BadInput("This A2C needs one discrete action, without masks.")
        super().__init__(config, spaces)

    def default_model(self) -> nn.Module:
        return ActorCritic(self.spaces, self.config.width)


if __name__ == "__main__":
    tiltyard.register_policy("a2c", A2C)
    tiltyard.train(Path(__file__).with_suffix(".yaml"), {"policy.name": "a2c"})
