"""Your own model: one residual trunk that the policy and the value share.

python examples/own_model.py
tiltyard train examples/own_model.yaml
"""

from torch import Tensor, nn

import tiltyard


class ResidualModel(nn.Module):
    def __init__(self, spaces: tiltyard.Spaces, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Linear(spaces.observation.size, width)
        self.block = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.policy = nn.Linear(width, spaces.action.size)
        self.value = nn.Linear(width, 1)
        nn.init.zeros_(self.policy.weight)  # so that it starts by exploring evenly

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """For PPO: the logits and means [B, action size], and the values [B]."""
        trunk = self.embed(features)
        trunk = trunk + self.block(trunk)
        return self.policy(trunk), self.value(trunk).squeeze(1)


if __name__ == "__main__":
    tiltyard.train("cartpole", {"policy.model": ResidualModel})
