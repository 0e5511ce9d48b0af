"""Behaviour cloning: supervised learning of the demonstrated action, for any spaces.

The default model has two heads on the same hidden layers. One gives what PPO's actor does, and the
other gives the same continuous actions through a tanh, as SAC's actor does. Either algorithm can
therefore start from a clone without changing how it plays.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics, Settings
from tiltyard.core.schedules import NonNegative
from tiltyard.core.spaces import ActionLayout, Spaces
from tiltyard.core.spaces.layouts import Packing, centre_and_scale
from tiltyard.core.spaces.trees import leaves
from tiltyard.policies.base import CollectMode, EvalMode, LearnMode, Policy, PolicyConfig, Stateful
from tiltyard.policies.networks.distributions import mask_logits
from tiltyard.policies.networks.models import Activation, Mlp, Widths, add_vision_encoder, shape_of
from tiltyard.policies.networks.normalisers import ObservationNormaliser
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.policies.ppo import PPOEval

SCORES = ("loss", "accuracy", "action_error")
_LEAST_STD = 0.01


class BCConfig(PolicyConfig):
    """Behaviour cloning's `policy.*` keys, which docs/algorithms/bc.md describes."""

    lr: NonNegative = 1e-3
    minibatch: int = Field(256, ge=1, le=2**20)
    label_smoothing: float = Field(0.02, ge=0, lt=1)
    max_grad_norm: float | None = Field(1.0, gt=0)
    eval_share: float = Field(0.1, ge=0, lt=1)  # of the episodes, which are held out
    teacher_episodes: int = Field(50, ge=1, le=1_000_000)
    clip_actions: bool = False
    normalise_observations: bool = False
    hidden: Widths = (256, 256)
    activation: Activation = "relu"

    workload = "imitation"
    run_keys = ("demonstrations",)
    fixed = ("hidden", "activation", "normalise_observations")


class Examples(NamedTuple):
    """Demonstrated steps, a row each, in the form that policies see."""

    observations: Array  # [B, features], or packed if they hold images
    actions: Array  # [B, action width]
    masks: Array | None  # [B, options]


def choice_losses(
    logits: Tensor, chosen: Tensor, allowed: Tensor | None, smoothing: float
) -> Tensor:
    """Return each row's cross-entropy, with `smoothing` of the target on all allowed options.

    The smoothing bounds the logits, so that a policy which starts from them can still explore.
    """
    logs = mask_logits(logits, allowed).log_softmax(1)
    spread = logs.mean(1) if allowed is None else (logs * allowed).sum(1) / allowed.sum(1)
    return -(1 - smoothing) * logs.gather(1, chosen[:, None])[:, 0] - smoothing * spread


def action_errors(means: Tensor, actions: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return `means - actions`, or 0 where clipping to the bounds would give the action."""
    is_clipped = ((actions <= low) & (means < low)) | ((actions >= high) & (means > high))
    return (means - actions).masked_fill(is_clipped, 0)


def _bounds(layout: ActionLayout) -> Tensor:
    """Return the [2, continuous] bounds of the actions, in the policy's own units."""
    parts = [np.empty((2, 0))]
    for box in (leaf for _, leaf in leaves(layout.space) if isinstance(leaf, Box)):
        centre, scale = centre_and_scale(box)
        ends = np.array([box.low.ravel(), box.high.ravel()], float)
        parts.append((ends - centre) / np.where(scale, scale, 1))
    return torch.tensor(np.concatenate(parts, axis=1)).float()


class CloneActor(nn.Module):
    """An actor like PPO's, whose last hidden layer also feeds a head for squashed actions."""

    def __init__(self, inputs: int, config: BCConfig, layout: ActionLayout) -> None:
        super().__init__()
        widths = (inputs, *config.hidden, layout.size + layout.continuous)
        self.actor = Mlp(widths, config.activation).orthogonalise(0.01)
        self._size = layout.size

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and means, and then the means that go through a tanh."""
        outputs = self.actor(features)
        return outputs[:, : self._size], outputs[:, self._size :]


class CloneNetwork(nn.Module):
    """A model with the observation statistics, and the spread of the actions around its means."""

    log_std: Tensor

    def __init__(self, model: nn.Module, config: BCConfig, spaces: Spaces) -> None:
        super().__init__()
        self.model = model
        self.normaliser = ObservationNormaliser(spaces.observation, config.normalise_observations)
        self.register_buffer("log_std", torch.zeros(spaces.action.continuous))
        self._layout = spaces.action

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        result, rows, size = self.model(features), len(features), self._layout.size
        shapes = (rows, size), (rows, size + self._layout.continuous)
        if not isinstance(result, tuple | list) or shape_of(result[0]) not in shapes:
            raise BadInput(
                f"A model for bc is one for PPO: it returns (outputs, values), with outputs shaped "
                f"{shapes[0]} for {rows} observations. This one gave {shape_of(result)}."
            )
        return result[0][:, :size], result[1]


class Imitation:
    """The measure of how well a network gives the demonstrated actions."""

    def __init__(
        self, network: CloneNetwork, config: BCConfig, spaces: Spaces, device: str = "cpu"
    ) -> None:
        self._network, self._config, self._device = network, config, device
        self._layout, self._packing = spaces.action, Packing(spaces.observation)
        self._low, self._high = _bounds(spaces.action).to(device)
        self._normalise = network.normaliser.frozen()
        self._sums = torch.zeros(2 + spaces.action.continuous, device=device)
        self._rows = 0

    def loss(self, examples: Examples, rows: slice) -> Tensor:
        """Return the loss to minimise on these rows, and count them towards the scores."""
        layout, device = self._layout, self._device
        features = self._normalise(self._packing.unpack(examples.observations[rows]))
        outputs, squashed = self._network(torch.tensor(features, device=device))
        actions = torch.tensor(examples.actions[rows], device=device)
        masks = None if examples.masks is None else torch.tensor(examples.masks[rows]).to(device)

        targets = actions[:, len(layout.choices) :]
        squares = action_errors(outputs[:, layout.options :], targets, self._low, self._high) ** 2
        losses, is_right, first = squares.sum(1), torch.ones(len(actions), device=device), 0
        for column, count in enumerate(layout.choices):
            logits, chosen = outputs[:, first : first + count], actions[:, column].long()
            allowed = None if masks is None else masks[:, first : first + count]
            losses = losses + choice_losses(logits, chosen, allowed, self._config.label_smoothing)
            is_right *= mask_logits(logits, allowed).argmax(1) == chosen
            first += count
        self._sums += torch.cat([losses.sum()[None], is_right.sum()[None], squares.sum(0)]).detach()
        self._rows += len(actions)
        if self._config.model is None and layout.continuous:
            losses = losses + (squashed.tanh() - targets.clamp(-1, 1)).square().sum(1)
        return losses.mean()

    def deviations(self) -> Tensor:
        """Return the root mean squared error of each continuous action so far."""
        return (self._sums[2:] / self._rows).sqrt()

    def scores(self) -> Metrics:
        """Return the mean of each of `SCORES` so far, or None for one that the space has not."""
        means = self._sums / self._rows
        return {
            "loss": means[0].item(),
            "accuracy": means[1].item() if self._layout.choices else None,
            "action_error": means[2:].mean().sqrt().item() if self._layout.continuous else None,
        }


def minibatches(examples: Examples, size: int) -> list[slice]:
    """Cut the rows into near-equal parts of at most `size`."""
    rows = len(examples.actions)
    count = -(-rows // size)
    return [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]


class BCLearn(LearnMode[BCConfig, CloneNetwork]):
    """Behaviour cloning's update: one pass over the examples, which arrive shuffled."""

    settings = ("lr",)
    monitored = SCORES
    takes_packed = True

    def setup(self) -> None:
        self._optimiser = ClippedAdam(self.network, self.config.max_grad_norm)

    def update(self, data: Sequence[Examples], settings: Settings) -> Metrics:
        imitation = Imitation(self.network, self.config, self.spaces, self.device)
        for examples in data:
            for rows in minibatches(examples, self.config.minibatch):
                self._optimiser.step(imitation.loss(examples, rows), settings["lr"])
        # A deviation that was learned with the means would weight them by its own collapse.
        self.network.log_std.copy_(imitation.deviations().clamp(min=_LEAST_STD).log())
        return imitation.scores()

    def saved(self) -> Mapping[str, Stateful]:
        return {"optimiser": self._optimiser}


class BCEval(PPOEval):
    """A clone's evaluation, which is PPO's without a critic."""

    act_in_torch = PPOEval.act_in_torch  # An export takes no form that is only inherited.

    def values(self, observations: Array, masks: Array | None) -> Array:
        raise BadInput("A clone has no critic, so it estimates no values. Train ppo from it first.")


class BC(Policy[BCConfig]):
    """A policy that learns from demonstrations, and plays only to be evaluated."""

    config_type = BCConfig
    learn_mode = BCLearn
    collect_mode: ClassVar[Any] = CollectMode  # None is built, since nothing explores.
    eval_mode: ClassVar[type[EvalMode[Any, Any]]] = BCEval

    def default_model(self) -> nn.Module:
        return add_vision_encoder(
            self.spaces.observation,
            lambda inputs: CloneActor(inputs, self.config, self.spaces.action),
        )

    def network(self, model: nn.Module) -> nn.Module:
        return CloneNetwork(model, self.config, self.spaces)
