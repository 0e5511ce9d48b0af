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
from tiltyard.monsters.policy.kernels.passes import Steps, TreePasses
from tiltyard.monsters.policy.tree_model import TreeModel
from tiltyard.monsters.policy.tree_ppo import TreeNetwork, TreePPO
from tiltyard.policies import objectives
from tiltyard.policies.base import LearnMode, PolicyConfig, Stateful
from tiltyard.policies.command_modes import CommandMode
from tiltyard.policies.kernels.adam import FlatAdam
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
    compiled: bool = True

    fixed = ("hidden", "activation")

    workload: ClassVar[str] = "distil"


class DistilLearn(LearnMode[DistilConfig, TreeNetwork]):
    """The student's update: cross-entropy on the teacher's labels, and a value loss."""

    settings = ("lr",)
    monitored = ("loss", "value_loss", "grad_norm", "agreement", "labelled", "unmasked_illegal")

    def setup(self) -> None:
        limit, is_compiled = self.config.max_grad_norm, self.network.compiled
        self._passes = TreePasses(self.network) if is_compiled and self.device == "cpu" else None
        self.optimiser: Any = (
            FlatAdam(self._passes.flat, limit) if self._passes else ClippedAdam(self.network, limit)
        )

    def update(self, data: Sequence[Segment], settings: Settings) -> Metrics:
        segment = Segment.join(data)
        assert segment.masks is not None
        labels, asked = segment.columns["label"], segment.columns["asked"]
        if not (known := labels >= 0).any():
            return {"labelled": 0}
        features, masks = segment.observations[:-1], segment.masks[:-1]
        steps = Steps(features[known], masks[known], labels[known])
        unmasked = self._likeliest(features[asked], np.ones_like(masks[asked]))
        before = {  # These are from before it has learned from this rollout.
            "agreement": np.mean(self._likeliest(steps.features, steps.masks) == steps.paths),
            "labelled": known.sum() / segment.valid.sum(),
            "unmasked_illegal": float(np.mean(~masks[asked][np.arange(len(unmasked)), unmasked])),
        }
        returns = self._returns(segment)[known]
        step = self._compiled_step if self._passes else self._step
        count = -(-len(returns) // self.config.minibatch)
        history = [
            step(steps, returns, rows, settings["lr"])
            for _ in range(self.config.epochs)
            for rows in np.array_split(self.rng.permutation(len(returns)), count)
        ]
        return dict(zip(self.monitored, np.mean(history, axis=0).tolist(), strict=False)) | before

    def _likeliest(self, features: Array, masks: Array) -> Array:
        if self._passes:
            return self._passes.choose(features, masks, None)[0]
        return self.network.distribution.choose(self._predict(features)[0], masks, None)[0]

    def _values(self, features: Array) -> Array:
        return self._passes.values(features) if self._passes else self._predict(features)[1]

    @torch.no_grad()
    def _predict(self, features: Array) -> list[Array]:
        """Return the network's outputs and values."""
        results = map(self.network, self.tensor(features).split(self.config.minibatch))
        return [torch.cat(part).cpu().numpy() for part in zip(*results, strict=True)]

    def _returns(self, segment: Segment) -> Array:
        """Return the critic's targets, [T, N]."""
        values = np.array([self._values(step) for step in segment.observations])
        endings = self._values(segment.ending_observations)
        advantages = objectives.generalised_advantages(
            segment.rewards,
            values[:-1],
            segment.after_each_step(values, endings),
            segment.terminated,
            segment.ended,
            self.config.gamma,
            self.config.gae_lambda,
        )
        return np.asarray(advantages + values[:-1])

    def _step(self, steps: Steps, returns: Array, rows: Array, lr: float) -> list[float]:
        """Step on these rows, and return the loss, the value loss and the gradient's norm."""
        features, masks, labels, targets = (self.tensor(each[rows]) for each in (*steps, returns))
        outputs, values = self.network(features)
        loss = -self.network.distribution.log_probs_and_entropies(outputs, labels, masks)[0].mean()
        value_loss = (values - targets).square().mean()
        norm = self.optimiser.step(loss + self.config.value_coef * value_loss, lr)
        return [loss.item(), value_loss.item(), norm.item()]

    def _compiled_step(self, steps: Steps, returns: Array, rows: Array, lr: float) -> list[float]:
        """Do what `_step` does, in the kernels."""
        assert self._passes
        share, sums = 1 / len(rows), np.zeros(2)
        for block in self._passes.forward(steps, rows):
            errors = block.values - returns[block.rows]
            sums += -block.log_probs.sum(), np.square(errors).sum()
            at_values = 2 * self.config.value_coef * share * errors
            self._passes.backward(np.full_like(errors, -share), 0, at_values)
        return [*(share * sums), self.optimiser.step(lr)]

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
        self._shape = PPOConfig(
            hidden=config.hidden, activation=config.activation, compiled=config.compiled
        )

    def default_model(self) -> nn.Module:
        return TreeModel(self._shape, self.spaces)

    def network(self, model: nn.Module) -> nn.Module:
        return TreeNetwork(model, self._shape, self.spaces)
