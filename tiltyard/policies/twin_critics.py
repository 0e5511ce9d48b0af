"""What SAC and TD3 share: an actor, two critics with slow copies, and the critics' step.

Each algorithm says what a next state is worth, and what its actor minimises. On the CPU, small
default models take their steps in `kernels/twin_critics.py`, which must give the same result.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics, Settings, Transitions
from tiltyard.core.schedules import NonNegative, Probability, Schedule
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import is_bounded
from tiltyard.core.spaces.trees import leaves
from tiltyard.policies.base import (
    CollectMode,
    LearnMode,
    Policy,
    Replay,
    ReplayConfig,
    Stateful,
    TraceableEvalMode,
)
from tiltyard.policies.kernels.mlp import FlatNetwork, is_small
from tiltyard.policies.kernels.twin_critics import (
    CRITIC_METRICS,
    CriticBatch,
    Rates,
    TwinCriticKernel,
    Variant,
)
from tiltyard.policies.networks.models import (
    Activation,
    Mlp,
    VisionEncoder,
    Widths,
    add_vision_encoder,
    shape_of,
)
from tiltyard.policies.networks.normalisers import ObservationNormaliser, RewardNormaliser
from tiltyard.policies.optimiser import ClippedAdam, CudaGraphStep, to_device

_FEATURES_AHEAD = 2**16  # Minibatches are drawn ahead of their steps, up to about this size.


class TwinCriticConfig(ReplayConfig):
    """The `policy.*` keys that SAC and TD3 share, which docs/algorithms/sac.md describes."""

    lr: NonNegative = 3e-4
    tau: float = Field(0.005, gt=0, le=1)
    minibatch: int = Field(256, ge=1, le=2**16)
    replay_size: int = Field(1_000_000, ge=1)
    replay_ratio: float = Field(1.0, gt=0, le=1000)
    priority_beta: Probability = Schedule(start=0.4, end=1.0, steps=200_000)
    bc_coef: NonNegative = 0.0
    normalise_observations: bool = False
    normalise_rewards: bool = False
    hidden: Widths = (256, 256)
    activation: Activation = "relu"
    compiled: bool = True

    fixed = (
        *(*ReplayConfig.fixed, "hidden", "activation"),
        *("normalise_observations", "normalise_rewards"),
    )


_Config = TypeVar("_Config", bound=TwinCriticConfig)
_Network = TypeVar("_Network", bound="TwinCriticNetwork")


class Critic(nn.Module):
    """An MLP that values an action in a state, with a CNN of its own for each image."""

    def __init__(self, config: TwinCriticConfig, spaces: Spaces) -> None:
        super().__init__()
        self.encoder = VisionEncoder(spaces.observation)
        inputs = self.encoder.size + spaces.action.continuous
        self.body = Mlp((inputs, *config.hidden, 1), config.activation)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        values: Tensor = self.body(torch.cat([self.encoder(features), actions], 1))
        return values[:, 0]


class TwinCritics(nn.ModuleList):
    """Two critics, whose lower value counters the overestimation of each."""

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        return torch.stack([critic(features, actions) for critic in self], 1)


class TwinCriticNetwork(nn.Module, ABC):
    """The actor, which is the model, with its critics and the scales that they have learned in.

    All of these are among the weights, so that `init` goes on from the whole learner.
    """

    outputs_per_action: ClassVar[int] = 1
    outputs_in_words: ClassVar[str] = "a number for each action"
    steps: Tensor  # These weights have taken so many gradient steps.
    actor_from: Tensor  # Until this step only the critics learn, as a cloned actor's new ones must.

    def __init__(self, model: nn.Module, config: TwinCriticConfig, spaces: Spaces) -> None:
        super().__init__()
        self.model = model
        self.critics = TwinCritics([Critic(config, spaces), Critic(config, spaces)])
        self.normaliser = ObservationNormaliser(spaces.observation, config.normalise_observations)
        self.reward_normaliser = RewardNormaliser(config.gamma)
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("actor_from", torch.tensor(0))
        self.action_count = spaces.action.continuous
        is_default = config.model is None and type(model) is Mlp
        self.compiled = config.compiled and is_default and is_small(model)

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.model(features.clone())  # A model may change its input in place.
        wanted = len(features), self.outputs_per_action * self.action_count
        if shape_of(outputs) != wanted:
            raise BadInput(
                f"The model is the actor. It returns {self.outputs_in_words}, shaped {wanted} "
                f"for {len(features)} observations. This one gave {shape_of(outputs)}."
            )
        return outputs

    def acting(self) -> nn.Module:
        """Return the part that the actor's optimiser trains."""
        return self.model

    def best_actions(self, outputs: Tensor) -> Tensor:
        """Return the actions to take without exploring."""
        return outputs[:, : self.action_count].tanh()

    @abstractmethod
    def drawn_actions(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """Return the actions that a loaded agent draws, given standard normal noise."""


class TwinCriticLearn(LearnMode[_Config, _Network]):
    """An update: for each minibatch, a step of the critics and, when due, one of the actor."""

    settings = ("lr", "priority_beta", "bc_coef")
    shares_work = True
    actor_metrics: ClassVar[tuple[str, ...]]
    has_target_actor: ClassVar[bool] = False

    def setup(self) -> None:
        network, is_alone = self.network, self.team.size == 1
        followed = nn.ModuleDict({"critics": network.critics})
        if self.has_target_actor:
            followed["actor"] = network.model
        self.targets = copy.deepcopy(followed).requires_grad_(False)
        self._clone = FrozenActor(network, self.device) if network.actor_from else None
        self._kernel = None
        self._optimisers: tuple[Any, Any]  # the critics' and the actor's
        if is_alone and self.device == "cpu" and network.compiled:
            rows, threads = self.config.minibatch, torch.get_num_threads()
            self._kernel = TwinCriticKernel(network, self.targets, rows, self.variant(), threads)
            self._optimisers = self._kernel.critic_optimiser, self._kernel.actor_optimiser
            return
        graphed = is_alone and self.device == "cuda"
        self._optimisers = (
            ClippedAdam(network.critics, None, self.team, graphed),
            ClippedAdam(network.acting(), None, self.team, graphed),
        )
        self._steps = [
            CudaGraphStep(step) if graphed else step
            for step in (self._critic_step, self._actor_step)
        ]

    @property
    def actor_every(self) -> int:
        """The number of the critics' steps for each step of the actor and of the targets."""
        return 1

    @abstractmethod
    def next_values(self, batch: CriticBatch) -> Tensor:
        """Return the value of each next state, by the target critics."""

    @abstractmethod
    def actor_losses(self, batch: CriticBatch, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's loss, the value of its action, and its `actor_metrics` as columns."""

    @abstractmethod
    def variant(self) -> Variant:
        """Return what the kernel must know to do the same as those two methods."""

    def update(self, data: Replay, settings: Settings) -> Metrics:
        network, config = self.network, self.config
        network.normaliser.add(data.newest)
        if config.normalise_rewards:
            network.reward_normaliser.add_returns(data.newest)
        steps, actor_from = int(network.steps), int(network.actor_from)
        lr, bc_coef = float(settings["lr"]), float(settings["bc_coef"])
        step: Any = self._kernel.step if self._kernel else self._plain_step
        of_critics, of_actor, deferred = [], [], []
        for transitions, batch in self._batches(data, settings["priority_beta"]):
            steps += 1
            is_due = steps % self.actor_every == 0
            moves_actor = is_due and steps > actor_from
            if self._clone and bc_coef and moves_actor:
                batch = batch._replace(anchors=self._clone.actions(batch.features))
            errors, metrics = step(batch, Rates(lr, config.tau * is_due, bc_coef), moves_actor)
            of_critics.append(metrics)
            if moves_actor:
                of_actor.append(metrics)
            if config.priority_alpha and self.device == "cpu":
                data.prioritise(transitions, np.asarray(errors))
            elif config.priority_alpha:  # Reading the errors now would wait for the device.
                deferred.append((transitions, errors))
        for transitions, errors in deferred:
            data.prioritise(transitions, errors.cpu().numpy())
        network.steps.fill_(steps)
        means = _means(CRITIC_METRICS, of_critics, 0)
        means |= _means(self.actor_metrics, of_actor, len(CRITIC_METRICS))
        return means | {"gradient_steps": steps}

    def _batches(self, data: Replay, beta: float) -> Iterator[tuple[Transitions, CriticBatch]]:
        """Yield each minibatch. Several are drawn at once, since a step empties Python's cache."""
        config, normalise = self.config, self.network.normaliser.frozen()
        fitting = max(1, _FEATURES_AHEAD // (config.minibatch * self.spaces.observation.size))
        count, minibatches = 1 if config.priority_alpha else fitting, data.minibatches(beta)
        while drawn := list(islice(minibatches, count)):
            yield from [(each, self._make_batch(each, normalise)) for each in drawn]

    def _make_batch(
        self, transitions: Transitions, normalise: Callable[[Array], Array]
    ) -> CriticBatch:
        rewards = transitions.rewards
        if self.config.normalise_rewards:
            rewards = self.network.reward_normaliser.scale(rewards)
        noise, next_noise = self.rng.standard_normal((2, *transitions.actions.shape), np.float32)
        return CriticBatch(
            features=normalise(transitions.observations),
            actions=transitions.actions,
            rewards=rewards,
            discounts=transitions.discounts,
            next_features=normalise(transitions.next_observations),
            weights=transitions.weights,
            noise=noise,
            next_noise=next_noise,
            anchors=transitions.actions,
        )

    def _plain_step(self, batch: CriticBatch, rates: Rates, moves_actor: bool) -> tuple[Any, Any]:
        """Do what the kernel's step does by autograd, on this learner's share of the minibatch."""
        own = self.team.share(self.config.minibatch)
        arrays = np.array(rates, np.float32), *(column[own] for column in batch)
        tensors = [to_device(array, self.device) for array in arrays]
        errors, metrics = self._steps[0](*tensors)
        return errors, torch.cat([metrics, *(self._steps[1](*tensors) if moves_actor else ())])

    def _critic_step(self, rates: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
        batch, (lr, tau, _) = CriticBatch(*columns), rates.unbind()
        with torch.no_grad():
            targets = batch.rewards + batch.discounts * self.next_values(batch)
        values = self.network.critics(batch.features, batch.actions)
        errors = values - targets[:, None]
        losses = batch.weights * errors.square().mean(1)
        self._optimisers[0].step(losses.sum() / self.config.minibatch, lr)
        _follow(self.targets["critics"], self.network.critics, tau)
        rows = self._gather(torch.stack([losses, values.mean(1), errors.abs().mean(1)], 1))
        return rows[:, -1], rows.mean(0)

    def _actor_step(self, rates: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
        network, batch, (lr, tau, bc_coef) = self.network, CriticBatch(*columns), rates.unbind()
        network.critics.requires_grad_(False)
        outputs = network(batch.features)
        losses, values, metrics = self.actor_losses(batch, outputs)
        # The pull is weighted as TD3+BC's is (Fujimoto and Gu 2021, arXiv:2106.06860).
        distances = (network.best_actions(outputs) - batch.anchors).square().mean(1)
        losses = losses + bc_coef * self._gather(values).abs().mean() * distances
        self._optimisers[1].step(losses.sum() / self.config.minibatch, lr)
        network.critics.requires_grad_(True)
        if self.has_target_actor:
            _follow(self.targets["actor"], network.model, tau)
        return (self._gather(metrics).mean(0),)

    def _gather(self, own: Tensor) -> Tensor:
        count = self.config.minibatch
        return self.team.gather(own.detach(), self.team.share(count), count)

    def saved(self) -> Mapping[str, Stateful]:
        critics, actor = self._optimisers
        parts = {"critic_optimiser": critics, "actor_optimiser": actor, "targets": self.targets}
        return parts | ({"clone": self._clone.model} if self._clone else {})


class FrozenActor:
    """A copy of the actor that a run began with, whose actions have none of the replay's noise."""

    def __init__(self, network: TwinCriticNetwork, device: str) -> None:
        self.model = copy.deepcopy(network.model).requires_grad_(False)
        self._flat = FlatNetwork(self.model) if network.compiled and device == "cpu" else None
        self._count, self._device = network.action_count, device

    def actions(self, features: Array) -> Array:
        """Return the actions that it takes without exploring."""
        if self._flat:
            outputs = self._flat.outputs(self._flat.mlps[0], features)
        else:
            outputs = self.model(torch.tensor(features, device=self._device)).cpu().numpy()
        return np.asarray(np.tanh(outputs[:, : self._count]))


def _follow(target: nn.Module, online: nn.Module, tau: Tensor) -> None:
    """Move the target's parameters this share of the way to the online ones."""
    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
        slow.lerp_(fast.detach(), tau)


def _means(names: tuple[str, ...], history: list[Any], first: int) -> Metrics:
    """Return the means over the steps of the metrics that begin at index `first`."""
    if not history:
        return dict.fromkeys(names)
    rows = [metrics[first : first + len(names)] for metrics in history]
    rows = torch.stack(rows).tolist() if isinstance(rows[0], Tensor) else rows
    return dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))


class TwinCriticCollect(CollectMode[_Config, _Network]):
    """Exploration, which is uniform until the actor has learned something."""

    def setup(self) -> None:
        self._flat = FlatNetwork(self.network.model) if self.network.compiled else None

    @abstractmethod
    def explore(self, outputs: Array, noise: Array, settings: Settings) -> Array:
        """Return exploring actions, given the actor's outputs and standard normal noise."""

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        network, shape = self.network, (len(observations), self.network.action_count)
        if not (network.steps.item() or network.actor_from.item()):
            return self.rng.uniform(-1, 1, shape).astype(np.float32), {}
        features = network.normaliser.normalise(observations)
        if self._flat:
            outputs = self._flat.outputs(self._flat.mlps[0], features)
        else:
            outputs = network(self.tensor(features)).numpy()
        return self.explore(outputs, self.rng.standard_normal(shape, np.float32), settings), {}


class TwinCriticEval(TraceableEvalMode[TwinCriticConfig, TwinCriticNetwork]):
    """Evaluation, which takes the actor's action without noise."""

    def act(self, observations: Array, masks: Array | None) -> Array:
        return self.network.best_actions(self.network(self.features(observations))).numpy()

    def sample(self, observations: Array, masks: Array | None) -> Array:
        noise = self.rng.standard_normal((len(observations), self.network.action_count), np.float32)
        outputs = self.network(self.features(observations))
        return self.network.drawn_actions(outputs, self.tensor(noise)).numpy()

    def values(self, observations: Array, masks: Array | None) -> Array:
        """Return the lower critic's value of the action that `act` takes."""
        network, features = self.network, self.features(observations)
        values = network.critics(features, network.best_actions(network(features))).amin(1)
        _, (deviation,) = network.reward_normaliser.mean_and_deviation()
        return np.asarray(values.numpy() * float(deviation if self.config.normalise_rewards else 1))

    def features(self, observations: Array) -> Tensor:
        """Return the observations as the networks take them."""
        return self.tensor(self.network.normaliser.normalise(observations))

    def act_in_torch(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        network = self.network
        return network.best_actions(network.model(network.normaliser(features))), None


class TwinCriticPolicy(Policy[_Config]):
    """An off-policy actor-critic for continuous actions within bounds."""

    eval_mode = TwinCriticEval
    network_type: ClassVar[Any]

    def __init__(self, config: _Config, spaces: Spaces) -> None:
        name, space = type(self).__name__, spaces.action.space
        if spaces.action.choices:
            others = "ppo" if spaces.action.continuous else "ppo or dqn"
            raise BadInput(
                f"{name} needs continuous actions, and this environment has discrete ones: "
                f"{space}. Use {others}."
            )
        if not all(is_bounded(leaf).all() for _, leaf in leaves(space)):
            raise BadInput(
                f"{name} squashes its actions between their bounds, and {space} lacks some. "
                "Give the action space finite bounds, or use ppo."
            )
        super().__init__(config, spaces)

    def default_model(self) -> nn.Module:
        config = self.config
        outputs = self.network_type.outputs_per_action * self.spaces.action.continuous
        return add_vision_encoder(
            self.spaces.observation,
            lambda inputs: Mlp((inputs, *config.hidden, outputs), config.activation),
        )

    def network(self, model: nn.Module) -> nn.Module:
        network: nn.Module = self.network_type(model, self.config, self.spaces)
        return network

    def prefers_cpu(self, network: nn.Module) -> bool:
        return bool(network.compiled)
