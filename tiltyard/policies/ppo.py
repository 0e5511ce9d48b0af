"""Proximal Policy Optimisation (Schulman et al. 2017, arXiv:1707.06347)."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics, Segment, Settings
from tiltyard.core.schedules import NonNegative, Probability
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.observations import Packing
from tiltyard.policies import objectives
from tiltyard.policies.base import (
    CollectMode,
    EvalMode,
    LearnMode,
    Policy,
    PolicyConfig,
    Stateful,
)
from tiltyard.policies.distributions import log_probs_and_entropies, log_stds_of, most_likely
from tiltyard.policies.kernels.flat import FlatNetwork, is_small
from tiltyard.policies.kernels.sampling import Sampler
from tiltyard.policies.kl_controller import KLCommand
from tiltyard.policies.networks import Activation, ActorCritic, Widths, shape_of
from tiltyard.policies.normalisers import ObservationNormaliser, RewardNormaliser
from tiltyard.policies.ppo_anchored import AnchoredEpochs
from tiltyard.policies.ppo_autograd import AutogradEpochs
from tiltyard.policies.ppo_kernel import MEASURES, Batch, CompiledEpochs
from tiltyard.policies.vision import unpacked, with_vision


class PPOConfig(PolicyConfig):
    gamma: float = Field(0.99, ge=0, le=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    lr: NonNegative = 3e-4
    clip: Probability = 0.2
    entropy_coef: NonNegative = 0.01
    value_coef: float = Field(0.5, ge=0)
    max_grad_norm: float | None = Field(0.5, gt=0)
    epochs: int = Field(10, ge=1)
    minibatch: int = Field(64, ge=1)
    target_kl: float | None = Field(0.01, gt=0)
    value_clip: float | None = Field(None, gt=0)
    kl_coef: NonNegative = 0.0
    kl_penalty_target: float = Field(0.01, gt=0)
    start_kl_coef: float = Field(0.0, ge=0)  # keeps it near the weights that it began with
    normalise_observations: bool = False
    normalise_rewards: bool = False
    hidden: Widths = (64, 64)
    activation: Activation = "tanh"
    initial_std: float = Field(1.0, gt=0)
    memory: int = Field(64, ge=1, le=4096)  # these two are for policy.model=lstm
    sequence: int = Field(32, ge=1)
    compiled: bool = True

    fixed = (
        *("hidden", "activation", "initial_std", "memory"),
        *("normalise_observations", "normalise_rewards", "start_kl_coef"),
    )


class PPONetwork(nn.Module):
    def __init__(self, model: nn.Module, config: PPOConfig, spaces: Spaces) -> None:
        super().__init__()
        self.model = model
        self.normaliser = ObservationNormaliser(spaces.observation, config.normalise_observations)
        self.log_std = nn.Parameter(
            torch.full([spaces.action.continuous], config.initial_std).log()
        )
        self.compiled = config.compiled and type(model) is ActorCritic and is_small(model)
        self.compiled &= not spaces.observation.images  # the kernels cannot unpack
        self._layout = spaces.action

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        answer, rows = self.model(features), len(features)
        outputs = (rows, self._layout.size)
        with_log_stds = (rows, self._layout.size + self._layout.continuous)
        if shape_of(answer) not in list(product((outputs, with_log_stds), ((rows,), (rows, 1)))):
            raise BadInput(
                f"A model for PPO returns (outputs, values), shaped {outputs} and {(rows,)} "
                f"for {rows} observations. This one gave {shape_of(answer)}."
            )
        return answer[0], answer[1].reshape(rows)

    def log_probs_and_entropies(
        self, outputs: Tensor, actions: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return log_probs_and_entropies(self._layout, outputs, self.log_std, actions, masks)

    @torch.no_grad()
    def mean_std(self, features: Tensor) -> float:
        if self.compiled:
            return self.log_std.exp().mean().item()
        return log_stds_of(self._layout, self(features)[0], self.log_std).exp().mean().item()


class PPOLearn(LearnMode[PPOConfig, PPONetwork]):
    settings = ("lr", "clip", "entropy_coef", "kl_coef")
    monitored = (*MEASURES, "explained_variance", "epochs")
    shares_work = takes_packed = True

    def setup(self) -> None:
        self.packing = Packing(self.spaces.observation)
        self.epochs = self._make_epochs()
        self.reward_normaliser = RewardNormaliser(self.config.gamma)

    def _make_epochs(self) -> Any:
        if self.config.start_kl_coef:
            return AnchoredEpochs(self)
        compiled = self.network.compiled and self.device == "cpu" and self.team.size == 1
        return CompiledEpochs(self) if compiled else AutogradEpochs(self)

    def update(self, data: Sequence[Segment], settings: Settings) -> Metrics:
        segment = Segment.join(data)
        if not segment.valid.any():
            return {}
        batch, explained = self._prepare(segment)
        metrics = self._optimise(batch, np.flatnonzero(segment.valid), settings)
        # Only now, so that the ratio began at 1: acting and learning saw the same features.
        self.network.normaliser.add(segment)
        metrics["explained_variance"] = explained
        if self.config.start_kl_coef:
            metrics["start_kl"] = self.epochs.take_kl()
        if self.spaces.action.continuous:
            some = torch.as_tensor(batch.features[:: 1 + len(batch.features) // 256]).clone()
            metrics["action_std"] = self.network.mean_std(unpacked(self.packing, some))
        return metrics

    def _prepare(self, segment: Segment) -> tuple[Batch, float | None]:
        """And the share of the returns' variance that the values explain."""
        config, normalise = self.config, self.network.normaliser.normalise
        observations = segment.observations.reshape(-1, segment.observations.shape[2])
        features = self.epochs.hold(normalise(observations))
        endings = self.epochs.hold(normalise(segment.ending_observations))
        values, ending_values = self._values(segment, features, endings)
        values = values.reshape(segment.observations.shape[:2])
        advantages = objectives.generalised_advantages(
            self.reward_normaliser.normalise(segment)
            if config.normalise_rewards
            else segment.rewards,
            values[:-1],
            segment.after_each_step(values, ending_values),
            segment.terminated,
            segment.ended,
            config.gamma,
            config.gae_lambda,
        )
        returns, standardised = advantages + values[:-1], np.zeros_like(advantages)
        standardised[segment.valid] = objectives.standardise(advantages[segment.valid])
        columns = segment.masks, segment.actions, segment.columns["log_prob"]
        held: Any = (
            None if column is None else self.epochs.hold(column.reshape(-1, *column.shape[2:]))
            for column in (*columns, standardised, values, returns)
        )
        explained = objectives.explained_variance(
            values[:-1][segment.valid], returns[segment.valid]
        )
        return Batch(features, *held), explained

    def _values(self, segment: Segment, features: Any, endings: Any) -> tuple[Array, Array]:
        return self.epochs.values(features), self.epochs.values(endings)

    def _optimise(self, batch: Batch, rows: Array, settings: Settings) -> Metrics:
        history = []
        for _ in range(self.config.epochs):
            history.append(self._epoch(batch, rows, settings))
            kl = float(history[-1][MEASURES.index("kl")])
            if self.config.target_kl is not None and kl > self.config.target_kl:
                break
        means = dict(zip(MEASURES, np.mean(history, axis=0).tolist(), strict=True))
        return means | {"kl": kl, "epochs": len(history)}

    def _epoch(self, batch: Batch, rows: Array, settings: Settings) -> Array:
        order, bounds = self.rng.permutation(rows), self._bounds(len(rows))
        measures: Array = self.epochs.run(batch, order, bounds, settings)
        return measures

    def _bounds(self, rows: int) -> Array:
        """Minibatches of near-equal size, so that no step rests on a few rows left over."""
        minibatches = -(-rows // self.config.minibatch)
        return np.linspace(0, rows, minibatches + 1).round().astype(np.int64)

    def saved(self) -> Mapping[str, Stateful]:
        own = {"optimiser": self.epochs.optimiser, "reward_normaliser": self.reward_normaliser}
        return own | ({"start": self.epochs.start} if self.config.start_kl_coef else {})


class PPOCollect(CollectMode[PPOConfig, PPONetwork]):
    def setup(self) -> None:
        self._flat = FlatNetwork(self.network) if self.network.compiled else None
        self._sampler = Sampler(self.spaces.action, self.rng)
        self._log_std = self.network.log_std.detach().numpy()  # new weights are written in place

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        features = self.network.normaliser.normalise(observations)
        if self._flat:
            outputs = self._flat.outputs(self._flat.mlps[0], features)
        else:
            outputs = self.network(self.tensor(features))[0].contiguous().numpy()
        actions, log_probs = self._sampler.sample(outputs, self._log_std, masks)
        return actions, {"log_prob": log_probs}


class PPOEval(EvalMode[PPOConfig, PPONetwork]):
    def act(self, observations: Array, masks: Array | None) -> Array:
        outputs, _ = self.network(self.tensor(self.network.normaliser.normalise(observations)))
        return most_likely(self.spaces.action, outputs.numpy(), masks)


class PPO(Policy[PPOConfig]):
    config_type = PPOConfig
    learn_mode = PPOLearn
    collect_mode: ClassVar[type[CollectMode[Any, Any]]] = PPOCollect
    eval_mode: ClassVar[type[EvalMode[Any, Any]]] = PPOEval
    command_mode = KLCommand

    def default_model(self) -> nn.Module:
        shape = self.config.hidden, self.spaces.action.size, self.config.activation
        return with_vision(self.spaces.observation, lambda inputs: ActorCritic(inputs, *shape))

    def network(self, model: nn.Module) -> nn.Module:
        return PPONetwork(model, self.config, self.spaces)

    def prefers_cpu(self, network: nn.Module) -> bool:
        return bool(network.compiled)
