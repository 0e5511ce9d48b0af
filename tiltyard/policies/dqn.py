"""Deep Q-learning (Mnih et al. 2015): double, duelling and n-step, with prioritised replay.

`DQNLearn` is the algorithm: the TD loss, the priorities and the target update. On the CPU, a small
default model takes each step in `kernels/dqn.py`, which must give the same result.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics, Settings, Transitions
from tiltyard.core.schedules import NonNegative, Probability, Schedule
from tiltyard.core.spaces import Spaces
from tiltyard.policies import objectives
from tiltyard.policies.base import (
    CollectMode,
    LearnMode,
    Policy,
    Replay,
    ReplayConfig,
    Stateful,
    TraceableEvalMode,
)
from tiltyard.policies.kernels.dqn import METRICS, DQNBatch, DQNKernel
from tiltyard.policies.kernels.mlp import FlatNetwork, is_small
from tiltyard.policies.networks.distributions import JointActions
from tiltyard.policies.networks.models import (
    Activation,
    QNetwork,
    Widths,
    add_vision_encoder,
    shape_of,
)
from tiltyard.policies.networks.normalisers import (
    ObservationNormaliser,
    RewardNormaliser,
    RewardScale,
)
from tiltyard.policies.optimiser import ClippedAdam, CudaGraphStep, to_device


class DQNConfig(ReplayConfig):
    """DQN's `policy.*` keys, which docs/algorithms/dqn.md describes."""

    lr: NonNegative = 5e-4
    epsilon: Probability = Schedule(start=1.0, end=0.05, steps=20_000)
    double: bool = True
    duelling: bool = True
    n_step: int = Field(3, ge=1, le=100)
    priority_alpha: float = Field(0.6, ge=0, le=1)
    priority_beta: Probability = Schedule(start=0.4, end=1.0, steps=200_000)
    target_every: int = Field(250, ge=1)  # gradient steps between hard copies
    target_tau: float | None = Field(None, gt=0, le=1)  # If set, every step is a soft update.
    max_grad_norm: float | None = Field(10.0, gt=0)
    normalise_observations: bool = False
    normalise_rewards: bool = False
    hidden: Widths = (128, 128)
    activation: Activation = "relu"
    compiled: bool = True

    fixed = (
        *(*ReplayConfig.fixed, "hidden", "activation", "duelling"),
        *("normalise_observations", "normalise_rewards"),
    )


class DQNLearn(LearnMode[DQNConfig, "DQNNetwork"]):
    """DQN's update: a gradient step on the TD loss for each minibatch that the replay gives."""

    settings = ("lr", "priority_beta")
    monitored = (*METRICS, "gradient_steps")
    shares_work = True

    def setup(self) -> None:
        config, network, is_alone = self.config, self.network, self.team.size == 1
        self._target = TargetNetwork(network.model, config)
        self._reward_normaliser = RewardNormaliser(config.gamma)
        graphed = is_alone and self.device == "cuda"
        self._step = CudaGraphStep(self._minibatch_step) if graphed else self._minibatch_step
        self._kernel = None
        self._optimiser: Any
        if is_alone and self.device == "cpu" and network.compiled:
            self._kernel = DQNKernel(
                network, self._target.model, config.double, config.max_grad_norm
            )
            self._optimiser = self._kernel.optimiser
        else:
            self._optimiser = ClippedAdam(network, config.max_grad_norm, self.team, graphed)

    def update(self, data: Replay, settings: Settings) -> Metrics:
        self.network.normaliser.add(data.newest)
        if self.config.normalise_rewards:
            self._reward_normaliser.add_returns(data.newest)
            self.network.reward_scale.record(self._reward_normaliser)
        normalise = self.network.normaliser.frozen()
        history, deferred = [], []
        for transitions in data.minibatches(settings["priority_beta"]):
            batch = self._make_batch(transitions, normalise)
            errors, metrics = self._gradient_step(batch, settings["lr"])
            self._target.update()
            if self.device == "cpu":
                data.prioritise(transitions, np.asarray(errors))
            else:  # Reading the errors now would wait for the device.
                deferred.append((transitions, errors))
            history.append(metrics)
        for transitions, errors in deferred:
            data.prioritise(transitions, errors.cpu().numpy())
        if history and isinstance(history[0], Tensor):
            history = torch.stack(history).tolist()
        means = np.mean(history, axis=0).tolist() if history else [None] * len(METRICS)
        return dict(zip(METRICS, means, strict=True)) | {"gradient_steps": self._target.steps}

    def _loss(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's weighted Huber loss, its Q-value and its TD error."""
        values = self.network(batch.features).gather(1, batch.actions[:, None]).squeeze(1)
        with torch.no_grad():
            target_values = self._target.model(batch.next_features.clone())
            selector = self.network(batch.next_features) if self.config.double else target_values
        errors = values - objectives.q_targets(
            batch.rewards, batch.discounts, selector, target_values, batch.next_allowed
        )
        return batch.weights * objectives.huber(errors), values, errors

    def _minibatch_step(self, lr: Tensor, *columns: Any) -> tuple[Tensor, Tensor]:
        """Step along the gradient of the loss on this learner's share of a minibatch."""
        (losses, values, errors), count = self._loss(DQNBatch(*columns)), self.config.minibatch
        grad_norm = self._optimiser.step(losses.sum() / count, lr)
        own = torch.stack([losses, values, errors.abs(), errors], 1).detach()
        rows = self.team.gather(own, self.team.share(count), count)
        return rows[:, -1], torch.cat([rows[:, :-1].mean(0), grad_norm[None]])

    def _gradient_step(self, batch: DQNBatch, lr: float) -> tuple[Any, ...]:
        """Take one step on either path, and return each row's TD error and each of `METRICS`."""
        if self._kernel:
            return self._kernel.step(batch, lr)
        own = self.team.share(len(batch.features))
        columns = (
            None if column is None else to_device(column[own].copy(), self.device)
            for column in batch
        )
        return self._step(to_device(np.float32(lr), self.device), *columns)

    def _make_batch(
        self, transitions: Transitions, normalise: Callable[[Array], Array]
    ) -> DQNBatch:
        actions, rewards = self.network.actions, transitions.rewards
        if self.config.normalise_rewards:
            rewards = self._reward_normaliser.scale(rewards)
        return DQNBatch(
            features=normalise(transitions.observations),
            actions=actions.index_of(transitions.actions),
            rewards=rewards,
            discounts=transitions.discounts,
            next_features=normalise(transitions.next_observations),
            next_allowed=actions.allowed(transitions.next_masks),
            weights=transitions.weights,
        )

    def saved(self) -> Mapping[str, Stateful]:
        parts: dict[str, Stateful] = {"optimiser": self._optimiser, "target": self._target}
        if self.config.normalise_rewards:
            parts["reward_normaliser"] = self._reward_normaliser
        return parts


class TargetNetwork:
    """A slow copy of the model, with the count of gradient steps that times its updates."""

    def __init__(self, online: nn.Module, config: DQNConfig) -> None:
        self.model = copy.deepcopy(online).requires_grad_(False)
        self.steps = 0
        self._online = online
        self._config = config

    def update(self) -> None:
        """Count a gradient step, and make a soft update or, when it is due, a hard copy."""
        self.steps += 1
        tau = self._config.target_tau
        if tau is None and self.steps % self._config.target_every:
            return
        for target, online in zip(self.model.parameters(), self._online.parameters(), strict=True):
            target.lerp_(online.detach(), tau or 1.0)

    def state_dict(self) -> dict[str, Any]:
        """Return the weights and the count of steps."""
        return {"model": self.model.state_dict(), "steps": self.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.model.load_state_dict(state["model"])
        self.steps = state["steps"]


class DQNNetwork(nn.Module):
    """A Q-value model, with the observation statistics and the list of joint actions."""

    def __init__(self, model: nn.Module, config: DQNConfig, spaces: Spaces) -> None:
        super().__init__()
        self.model = model
        self.normaliser = ObservationNormaliser(spaces.observation, config.normalise_observations)
        self.reward_scale = RewardScale(config.normalise_rewards)
        self.actions = JointActions(spaces.action)
        self.compiled = config.compiled and type(model) is QNetwork and is_small(model)

    def forward(self, features: Tensor) -> Tensor:
        values: Tensor = self.model(features)
        if shape_of(values) != (wanted := (len(features), self.actions.count)):
            raise BadInput(
                f"A model for DQN returns a value for each action, shaped {wanted} for "
                f"{len(features)} observations. This one gave {shape_of(values)}."
            )
        return values


class DQNCollect(CollectMode[DQNConfig, DQNNetwork]):
    """DQN's exploration, which is epsilon-greedy among the allowed actions."""

    settings = ("epsilon",)

    def setup(self) -> None:
        self._flat = FlatNetwork(self.network) if self.network.compiled else None

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        actions, features = self.network.actions, self.network.normaliser.normalise(observations)
        if self._flat:  # A duelling network's advantages rank actions as its values do.
            scores = self._flat.outputs(self._flat.mlps[0], features)[:, : actions.count]
        else:
            scores = self.network(self.tensor(features)).numpy()
        exploring = self.rng.random((len(scores), 1)) < settings["epsilon"]
        return actions.best(np.where(exploring, self.rng.random(scores.shape), scores), masks), {}


class DQNEval(TraceableEvalMode[DQNConfig, DQNNetwork]):
    """DQN's evaluation: it takes the allowed action of the highest value.

    It samples as training does in the end: epsilon-greedily, with the last value of `epsilon`.
    """

    def act(self, observations: Array, masks: Array | None) -> Array:
        return self.network.actions.best(self._q_values(observations), masks)

    def sample(self, observations: Array, masks: Array | None) -> Array:
        totals = self._epsilon_greedy(observations, masks).cumsum(1)
        draws = (1 - self.rng.random((len(totals), 1))) * totals[:, -1:]  # None of them is 0.
        return np.asarray(self.network.actions.actions[(totals < draws).sum(1)])

    def values(self, observations: Array, masks: Array | None) -> Array:
        if masks is None and self.spaces.masked:
            raise BadInput("DQN's value is that of the best allowed action: give an action_mask.")
        return self.network.reward_scale.unscale(self._q_values(observations, masks).max(1))

    def probabilities(self, observations: Array, masks: Array | None) -> Array:
        return self.network.actions.option_probabilities(self._epsilon_greedy(observations, masks))

    def _q_values(self, observations: Array, masks: Array | None = None) -> Array:
        """Return each combination's value, which is minus infinity if it is forbidden."""
        features = self.tensor(self.network.normaliser.normalise(observations))
        values: Array = self.network(features).numpy()
        allowed = self.network.actions.allowed(masks)
        return values if allowed is None else np.where(allowed, values, -np.inf)

    def _epsilon_greedy(self, observations: Array, masks: Array | None) -> Array:
        """Return each combination's probability."""
        values, epsilon = self._q_values(observations, masks), self.config.epsilon
        epsilon = epsilon.end if isinstance(epsilon, Schedule) else epsilon
        allowed = values > -np.inf
        probabilities: Array = epsilon * allowed / allowed.sum(1, keepdims=True)
        probabilities[np.arange(len(values)), values.argmax(1)] += 1 - epsilon
        return probabilities

    def act_in_torch(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        values = self.network.model(self.network.normaliser(features))
        return self.network.actions.best_in_torch(values, masks), None


class DQN(Policy[DQNConfig]):
    """An off-policy algorithm for discrete actions. `epsilon` follows its schedule."""

    config_type = DQNConfig
    learn_mode = DQNLearn
    collect_mode = DQNCollect
    eval_mode = DQNEval

    def __init__(self, config: DQNConfig, spaces: Spaces) -> None:
        if spaces.action.continuous:
            raise BadInput(
                f"DQN needs discrete actions, and this environment's are continuous: "
                f"{spaces.action.space}. Use ppo."
            )
        super().__init__(config, spaces)

    def default_model(self) -> nn.Module:
        config, actions = self.config, JointActions(self.spaces.action).count
        shape = config.hidden, actions, config.activation, config.duelling
        return add_vision_encoder(self.spaces.observation, lambda inputs: QNetwork(inputs, *shape))

    def network(self, model: nn.Module) -> nn.Module:
        return DQNNetwork(model, self.config, self.spaces)

    def prefers_cpu(self, network: nn.Module) -> bool:
        return bool(network.compiled)
