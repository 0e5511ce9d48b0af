"""Adam with a clipped gradient, as the general path runs it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tiltyard.policies.team import ALONE, Team

BETAS = (0.9, 0.999)
# Not the 1e-5 of other PPOs. When the critic's gradient is large, clipping shrinks the actor's to
# about that size, and Adam would no longer scale it back up.
EPSILON = 1e-8


class ClippedAdam:
    """It steps along the sum of the team's gradients. In a CUDA graph, `lr` is a tensor."""

    def __init__(
        self, network: nn.Module, max_norm: float | None, team: Team = ALONE, graphed: bool = False
    ) -> None:
        self._parameters = list(network.parameters())
        self._max_norm = max_norm or torch.inf
        self._team = team
        self._adam = torch.optim.Adam(
            self._parameters, betas=BETAS, eps=EPSILON, fused=True, capturable=graphed
        )

    def step(self, loss: Tensor, lr: float | Tensor) -> Tensor:
        self._adam.zero_grad()
        loss.backward()
        return self._descend(lr)

    def apply(self, lr: float) -> Tensor:
        """A step along the gradient that has been summed since the last, which it then frees."""
        norm = self._descend(lr)
        self._adam.zero_grad()
        return norm

    def _descend(self, lr: float | Tensor) -> Tensor:
        """Returns the gradient's norm before clipping."""
        if self._team.size > 1:
            self._team.sum(*(_gradient(one) for one in self._parameters if one.requires_grad))
        norm = nn.utils.clip_grad_norm_(self._parameters, self._max_norm, foreach=True)
        self._adam.param_groups[0]["lr"] = lr
        self._adam.step()
        return norm

    def state_dict(self) -> dict[str, Any]:
        """The moments alone: the learning rate is a setting, which a resume must not bring back."""
        return {"moments": self._adam.state_dict()["state"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["moments"]})


def _gradient(parameter: Tensor) -> Tensor:
    """Zeros, for a learner whose share was empty."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad
