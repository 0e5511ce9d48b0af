"""The default feed-forward models."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from tiltyard.core.config import lower_case

Activation = Annotated[Literal["tanh", "relu"], BeforeValidator(lower_case)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=16_384)], ...], Field(max_length=64)]


class Mlp(nn.Module):
    """A multi-layer perceptron with these widths, whose last layer is linear."""

    def __init__(self, widths: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
        self.layers = nn.ModuleList(self.linears)
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.linears[:-1]:
            summed = layer(features)
            features = summed.relu() if self.activation == "relu" else summed.tanh()
        outputs: Tensor = self.linears[-1](features)
        return outputs

    def orthogonalise(self, last_gain: float) -> "Mlp":
        """Initialise the weights orthogonally and the biases to zero, and return the network."""
        for layer in self.linears:
            nn.init.orthogonal_(
                layer.weight, last_gain if layer is self.linears[-1] else math.sqrt(2)
            )
            nn.init.zeros_(layer.bias)
        return self


class ActorCritic(nn.Module):
    """Separate policy and value MLPs, so that a large value loss cannot wash out the policy."""

    def __init__(self, inputs: int, hidden: Widths, outputs: int, activation: Activation) -> None:
        super().__init__()
        # The small last gain starts the policy near uniform.
        self.actor = Mlp((inputs, *hidden, outputs), activation).orthogonalise(0.01)
        self.critic = Mlp((inputs, *hidden, 1), activation).orthogonalise(1.0)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.actor(features), self.critic(features).squeeze(1)


class QNetwork(nn.Module):
    """An MLP of action values, optionally duelling (Wang et al. 2015, arXiv:1511.06581)."""

    def __init__(
        self, inputs: int, hidden: Widths, actions: int, activation: Activation, duelling: bool
    ) -> None:
        super().__init__()
        self.body = Mlp((inputs, *hidden, actions + duelling), activation)
        self.duelling = duelling

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.body(features)
        if not self.duelling:
            return outputs
        advantages, values = outputs[:, :-1], outputs[:, -1:]
        return values + advantages - advantages.mean(1, keepdim=True)


def shape_of(output: object) -> object:
    """Return the shape of whatever a user's model returned, in a form to compare and print."""
    if isinstance(output, Tensor):
        return tuple(output.shape)
    if isinstance(output, tuple | list):
        return tuple(shape_of(part) for part in output)
    return type(output).__name__


def parameter_count(network: nn.Module) -> int:
    """Return the number of scalar parameters, trained or frozen."""
    return sum(parameter.numel() for parameter in network.parameters())
