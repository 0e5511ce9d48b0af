"""Deep Q-learning (Mnih et al. 2015): double, duelling, n-step, with prioritised replay."""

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
    EvalMode,
    LearnMode,
    Policy,
    Replay,
    ReplayConfig,
    Stateful,
)
from tiltyard.policies.dqn_kernel import MEASURES, CompiledSteps, QBatch
from tiltyard.policies.graphs import Graphed, upload
from tiltyard.policies.joint_actions import JointActions
from tiltyard.policies.kernels.flat import FlatNetwork, is_small
from tiltyard.policies.networks import Activation, QNetwork, Widths, shape_of
from tiltyard.policies.normalisers import ObservationNormaliser, RewardNormaliser
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.policies.vision import with_vision


class DQNConfig(ReplayConfig):
    lr: NonNegative = 5e-4
    epsilon: Probability = Schedule(start=1.0, end=0.05, steps=20_000)
    double: bool = True
    duelling: bool = True
    n_step: int = Field(3, ge=1, le=100)
    priority_alpha: float = Field(0.6, ge=0, le=1)
    priority_beta: Probability = Schedule(start=0.4, end=1.0, steps=200_000)
    target_every: int = Field(250, ge=1)  # gradient steps between hard copies
    target_tau: float | None = Field(None, gt=0, le=1)  # instead, a soft update at every step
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


class DQNNetwork(nn.Module):
    def __init__(self, model: nn.Module, config: DQNConfig, spaces: Spaces) -> None:
        super().__init__()
        self.model = model
        self.normaliser = ObservationNormaliser(spaces.observation, config.normalise_observations)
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


class TargetNetwork:
    """A slow copy of the model, with the count that says when it is due to follow."""

    def __init__(self, online: nn.Module, config: DQNConfig) -> None:
        self.model = copy.deepcopy(online).requires_grad_(False)
        self.steps = 0
        self._online = online
        self._config = config

    def follow(self) -> None:
        self.steps += 1
        tau = self._config.target_tau
        if tau is None and self.steps % self._config.target_every:
            return
        for mine, theirs in zip(self.model.parameters(), self._online.parameters(), strict=True):
            mine.lerp_(theirs.detach(), tau or 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "steps": self.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.steps = state["steps"]


class DQNLearn(LearnMode[DQNConfig, DQNNetwork]):
    settings = ("lr", "priority_beta")
    monitored = (*MEASURES, "gradient_steps")
    shares_work = True

    def setup(self) -> None:
        self.target = TargetNetwork(self.network.model, self.config)
        compiled = self.network.compiled and self.device == "cpu" and self.team.size == 1
        self.steps: Any = CompiledSteps(self) if compiled else AutogradSteps(self)
        self.reward_normaliser = RewardNormaliser(self.config.gamma)

    def update(self, data: Replay, settings: Settings) -> Metrics:
        self.network.normaliser.add(data.newest)
        if self.config.normalise_rewards:
            self.reward_normaliser.add_returns(data.newest)
        normalise = self.network.normaliser.frozen()
        history, unranked = [], []
        for transitions in data.minibatches(settings["priority_beta"]):
            errors, measures = self.steps.run(self._prepare(transitions, normalise), settings["lr"])
            if self.device == "cpu":
                data.prioritise(transitions, np.asarray(errors))
            else:  # to read them now would wait for the device
                unranked.append((transitions, errors))
            self.target.follow()
            history.append(measures)
        for transitions, errors in unranked:
            data.prioritise(transitions, errors.cpu().numpy())
        if history and isinstance(history[0], Tensor):
            history = torch.stack(history).tolist()
        means = np.mean(history, axis=0).tolist() if history else [None] * len(MEASURES)
        return dict(zip(MEASURES, means, strict=True)) | {"gradient_steps": self.target.steps}

    def _prepare(self, transitions: Transitions, normalise: Callable[[Array], Array]) -> QBatch:
        actions, rewards = self.network.actions, transitions.rewards
        return QBatch(
            features=normalise(transitions.observations),
            actions=actions.index_of(transitions.actions),
            rewards=self.reward_normaliser.scale(rewards)
            if self.config.normalise_rewards
            else rewards,
            discounts=transitions.discounts,
            next_features=normalise(transitions.next_observations),
            next_allowed=actions.allowed(transitions.next_masks),
            weights=transitions.weights,
        )

    def saved(self) -> Mapping[str, Stateful]:
        own: dict[str, Stateful] = {"optimiser": self.steps.optimiser, "target": self.target}
        if self.config.normalise_rewards:
            own["reward_normaliser"] = self.reward_normaliser
        return own


class AutogradSteps:
    """The general path, for any model and device. It defines what `dqn_kernel` must compute."""

    def __init__(self, mode: DQNLearn) -> None:
        self._mode = mode
        graphed = mode.device == "cuda" and mode.team.size == 1
        self.optimiser = ClippedAdam(mode.network, mode.config.max_grad_norm, mode.team, graphed)
        self.step = Graphed(self._step) if graphed else self._step

    def run(self, batch: QBatch, lr: float) -> tuple[Tensor, ...]:
        """One gradient step. Returns each row's error, and each of `MEASURES`."""
        device, own = self._mode.device, self._mode.team.share(len(batch.features))
        columns = (None if one is None else upload(one[own].copy(), device) for one in batch)
        return self.step(upload(np.float32(lr), device), *columns)

    def _step(self, lr: Tensor, *columns: Any) -> tuple[Tensor, Tensor]:
        mode, count = self._mode, self._mode.config.minibatch
        batch: Any = QBatch(*columns)
        values = mode.network(batch.features).gather(1, batch.actions[:, None]).squeeze(1)
        with torch.no_grad():
            judge = mode.target.model(batch.next_features.clone())
            chooser = mode.network(batch.next_features) if mode.config.double else judge
        errors = values - objectives.q_targets(
            batch.rewards, batch.discounts, chooser, judge, batch.next_allowed
        )
        losses = batch.weights * objectives.huber(errors)
        norm = self.optimiser.step(losses.sum() / count, lr)
        own = torch.stack([losses, values, errors.abs(), errors], 1).detach()
        rows = mode.team.gather(own, mode.team.share(count), count)
        return rows[:, -1], torch.cat([rows[:, :-1].mean(0), norm[None]])


class DQNCollect(CollectMode[DQNConfig, DQNNetwork]):
    settings = ("epsilon",)

    def setup(self) -> None:
        self._flat = FlatNetwork(self.network) if self.network.compiled else None

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        actions, features = self.network.actions, self.network.normaliser.normalise(observations)
        if self._flat:  # a duelling network's advantages rank actions as its values do
            scores = self._flat.outputs(self._flat.mlps[0], features)[:, : actions.count]
        else:
            scores = self.network(self.tensor(features)).numpy()
        exploring = self.rng.random((len(scores), 1)) < settings["epsilon"]
        return actions.best(np.where(exploring, self.rng.random(scores.shape), scores), masks), {}


class DQNEval(EvalMode[DQNConfig, DQNNetwork]):
    def act(self, observations: Array, masks: Array | None) -> Array:
        values = self.network(self.tensor(self.network.normaliser.normalise(observations)))
        return self.network.actions.best(values.numpy(), masks)


class DQN(Policy[DQNConfig]):
    """The default command mode serves: it decays `epsilon` by its schedule."""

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
        return with_vision(self.spaces.observation, lambda inputs: QNetwork(inputs, *shape))

    def network(self, model: nn.Module) -> nn.Module:
        return DQNNetwork(model, self.config, self.spaces)

    def prefers_cpu(self, network: nn.Module) -> bool:
        return bool(network.compiled)
