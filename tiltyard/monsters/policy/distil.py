"""Distillation by DAgger (Ross et al. 2011, arXiv:1011.0686).

The student plays, a language model says what it would have done in those very states, and the
student learns that by cross-entropy. Its critic learns the returns on the way, so that `ppo` can
take the network over.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics, Segment, Settings
from tiltyard.core.schedules import NonNegative
from tiltyard.core.spaces import Spaces
from tiltyard.monsters.policy.tree_model import TreeModel
from tiltyard.monsters.policy.tree_ppo import TreeNetwork, TreePPO
from tiltyard.policies import objectives
from tiltyard.policies.base import LearnMode, PolicyConfig, Stateful
from tiltyard.policies.command_modes import CommandMode
from tiltyard.policies.networks.models import Activation, Widths
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.policies.ppo import PPOConfig


class DistilConfig(PolicyConfig):
    """The `policy.*` keys of `distil`, which docs/algorithms/distil.md describes."""

    teacher: str  # This is the run of a language model that plays this game.
    lr: NonNegative = 2e-3
    epochs: int = Field(4, ge=1)
    minibatch: int = Field(512, ge=1)
    max_grad_norm: float | None = Field(1.0, gt=0)
    value_coef: float = Field(0.5, ge=0)
    gamma: float = Field(0.99, ge=0, le=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    hidden: Widths = (96, 96)
    activation: Activation = "relu"

    fixed = ("hidden", "activation")

    workload: ClassVar[str] = "distil"


class DistilLearn(LearnMode[DistilConfig, TreeNetwork]):
    """The student's update: cross-entropy on the teacher's labels, and a value loss."""

    settings = ("lr",)
    monitored = ("loss", "value_loss", "grad_norm", "agreement", "labelled", "unmasked_illegal")

    def setup(self) -> None:
        self.optimiser = ClippedAdam(self.network, self.config.max_grad_norm)

    def update(self, data: Sequence[Segment], settings: Settings) -> Metrics:
        segment = Segment.join(data)
        assert segment.masks is not None
        labels, asked = segment.columns["label"], segment.columns["asked"]
        if not (known := labels >= 0).any():
            return {"labelled": 0}
        outputs, returns = self._outputs_and_returns(segment)
        columns = segment.observations[:-1], segment.masks[:-1], labels, returns
        tensors = [self.tensor(column[known]) for column in columns]
        count = -(-int(known.sum()) // self.config.minibatch)
        steps = [
            self._step(settings["lr"], *(column[rows] for column in tensors))
            for _ in range(self.config.epochs)
            for rows in np.array_split(self.rng.permutation(known.sum()), count)
        ]
        choose, masks = self.network.distribution.choose, segment.masks[:-1]
        unmasked = choose(outputs[asked], None, None)[0]
        return dict(zip(self.monitored, np.mean(steps, axis=0).tolist(), strict=False)) | {
            # These three are from before it has learned from this rollout.
            "agreement": np.mean(choose(outputs[known], masks[known], None)[0] == labels[known]),
            "labelled": known.sum() / segment.valid.sum(),
            "unmasked_illegal": float(np.mean(~masks[asked][np.arange(len(unmasked)), unmasked])),
        }

    @torch.no_grad()
    def _outputs_and_returns(self, segment: Segment) -> tuple[Array, Array]:
        """Return the network's outputs and the returns, each [T, N, ...]."""
        results = [self.network(self.tensor(step)) for step in segment.observations]
        outputs, values = (torch.stack(part).cpu().numpy() for part in zip(*results, strict=True))
        endings = self.network(self.tensor(segment.ending_observations))[1].cpu().numpy()
        advantages = objectives.generalised_advantages(
            segment.rewards,
            values[:-1],
            segment.after_each_step(values, endings),
            segment.terminated,
            segment.ended,
            self.config.gamma,
            self.config.gae_lambda,
        )
        return outputs[:-1], advantages + values[:-1]

    def _step(self, lr: float, features: Any, masks: Any, labels: Any, returns: Any) -> list[float]:
        outputs, values = self.network(features)
        loss = -self.network.distribution.log_probs_and_entropies(outputs, labels, masks)[0].mean()
        value_loss = (values - returns).square().mean()
        norm = self.optimiser.step(loss + self.config.value_coef * value_loss, lr)
        return [loss.item(), value_loss.item(), norm.item()]

    def saved(self) -> Mapping[str, Stateful]:
        return {"optimiser": self.optimiser}


class DISTIL(TreePPO):
    """A student that acts as `ppo` does in a game, with the same network."""

    config_type: ClassVar[Any] = DistilConfig
    learn_mode: ClassVar[Any] = DistilLearn
    command_mode: ClassVar[Any] = CommandMode

    def __init__(self, config: Any, spaces: Spaces) -> None:
        if not spaces.outline or config.model:
            raise BadInput("distil trains a game's own network: give a game, and no policy.model.")
        super().__init__(config, spaces)
        self._shape = PPOConfig(hidden=config.hidden, activation=config.activation)

    def default_model(self) -> nn.Module:
        return TreeModel(self._shape, self.spaces)

    def network(self, model: nn.Module) -> nn.Module:
        return TreeNetwork(model, self._shape, self.spaces)
