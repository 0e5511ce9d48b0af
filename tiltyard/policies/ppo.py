"""Proximal Policy Optimisation (Schulman et al. 2017, arXiv:1707.06347).

`PPOLearn` is the algorithm: advantages by GAE, the loss, the epochs and the early stop. On the CPU,
a small default model runs each epoch in `kernels/ppo.py`, which must give the same result.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise, product
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics, Segment, Settings
from tiltyard.core.schedules import NonNegative, Probability
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import Packing
from tiltyard.policies import objectives
from tiltyard.policies.base import (
    CollectMode,
    EvalMode,
    LearnMode,
    Policy,
    PolicyConfig,
    Stateful,
    TraceableEvalMode,
)
from tiltyard.policies.command_modes import KLCommand
from tiltyard.policies.kernels.mlp import FlatNetwork, is_small
from tiltyard.policies.kernels.ppo import METRICS, PPOBatch, PPOKernel
from tiltyard.policies.kernels.sampling import ActionSampler
from tiltyard.policies.networks.distributions import (
    log_probs_and_entropies,
    most_likely,
    most_likely_in_torch,
    option_probabilities,
    row_log_stds,
)
from tiltyard.policies.networks.models import (
    Activation,
    ActorCritic,
    Widths,
    add_vision_encoder,
    has_vision_encoder,
    shape_of,
    unpack_on_device,
)
from tiltyard.policies.networks.normalisers import (
    ObservationNormaliser,
    RewardNormaliser,
    RewardScale,
)
from tiltyard.policies.optimiser import EPSILON, ClippedAdam, CudaGraphStep, to_device
from tiltyard.policies.warm_start import WarmStart


class PPOConfig(PolicyConfig):
    """PPO's `policy.*` keys, which docs/algorithms/ppo.md describes."""

    gamma: float = Field(0.99, ge=0, le=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    lr: NonNegative = 3e-4
    adam_epsilon: float = Field(EPSILON, ge=1e-12, le=1)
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
    start_kl_coef: float = Field(0.0, ge=0)  # This holds the policy near its first weights.
    critic_warmup: int = Field(0, ge=0)  # In so many first updates, only the critic learns.
    bc_coef: float = Field(0.0, ge=0)  # This is the first weight of a fading pull to the start.
    normalise_observations: bool = False
    normalise_rewards: bool = False
    hidden: Widths = (64, 64)
    activation: Activation = "tanh"
    initial_std: float = Field(1.0, gt=0)
    memory: int = Field(64, ge=1, le=4096)  # This and `sequence` are for policy.model=lstm.
    sequence: int = Field(32, ge=1)
    compiled: bool = True

    fixed = (
        *("hidden", "activation", "initial_std", "memory"),
        *("normalise_observations", "normalise_rewards", "start_kl_coef", "critic_warmup"),
        "bc_coef",
    )


class PPOLearn(LearnMode[PPOConfig, "PPONetwork"]):
    """PPO's update: several epochs of minibatch steps on one batch of fresh rollouts."""

    settings = ("lr", "clip", "entropy_coef", "kl_coef")
    monitored = (*METRICS, "explained_variance", "epochs")
    shares_work = takes_packed = True
    has_fixed_shapes = True  # A CUDA graph needs every minibatch to have the same shape.

    def setup(self) -> None:
        config, network = self.config, self.network
        self._packing = Packing(self.spaces.observation)
        self._reward_normaliser = RewardNormaliser(config.gamma)
        self._start = copy.deepcopy(network).requires_grad_(False) if config.start_kl_coef else None
        self._start_kls: list[Tensor] = []
        self._warm_start = WarmStart(config, network, self._unpack)

        has_fast_path = self.has_fixed_shapes and self.team.size == 1
        self._graphed = has_fast_path and self.device == "cuda" and self._start is None
        self._step = CudaGraphStep(self._minibatch_step) if self._graphed else self._minibatch_step
        is_compiled = has_fast_path and self.device == "cpu" and network.compiled
        self._kernel = self._make_kernel() if is_compiled else None
        self._optimiser: Any
        if self._kernel:
            self._optimiser = self._kernel.optimiser
        else:
            self._optimiser = ClippedAdam(
                network, config.max_grad_norm, self.team, self._graphed, epsilon=config.adam_epsilon
            )

    def _make_kernel(self) -> Any:
        """Return what runs the epochs and the critic in place of torch, or None."""
        if self._start is not None:
            return None
        config = self.config
        keys = config.value_coef, config.value_clip, config.max_grad_norm, config.adam_epsilon
        return PPOKernel(self.network, self.spaces, *keys)

    def update(self, data: Sequence[Segment], settings: Settings) -> Metrics:
        segment = Segment.join(data)
        if not segment.valid.any():
            return {}
        batch, explained_variance = self._make_batch(segment)
        batch, settings = self._warm_start.apply_to(batch, settings)

        rows, history = np.flatnonzero(segment.valid), []
        for _ in range(self.config.epochs):
            history.append(self._epoch(batch, rows, settings))
            kl = float(history[-1][METRICS.index("kl")])
            if self.config.target_kl is not None and kl > self.config.target_kl:
                break  # This is the early stop: the policy has moved far enough.

        # The statistics move only now, so that acting and learning saw the same features.
        self.network.normaliser.add(segment)
        metrics: Metrics = dict(zip(METRICS, np.mean(history, axis=0).tolist(), strict=True))
        metrics |= {"kl": kl, "epochs": len(history), "explained_variance": explained_variance}
        if self._start_kls:
            start_kl, self._start_kls = torch.stack(self._start_kls).mean(0, keepdim=True), []
            self.team.sum(start_kl)
            metrics["start_kl"] = start_kl.item()
        if self.spaces.action.continuous:
            sample = torch.as_tensor(batch.features[:: 1 + len(batch.features) // 256]).clone()
            metrics["action_std"] = self.network.mean_std(self._unpack(sample))
        return metrics

    def _make_batch(self, segment: Segment) -> tuple[PPOBatch, float | None]:
        """Return the steps with their advantages and returns, and the explained variance."""
        config, normalise = self.config, self.network.normaliser.normalise
        observations = segment.observations.reshape(-1, segment.observations.shape[2])
        features = self._to_device(normalise(observations))
        endings = self._to_device(normalise(segment.ending_observations))
        rewards = segment.rewards
        if config.normalise_rewards:
            rewards = self._reward_normaliser.normalise(segment)
            self.network.reward_scale.record(self._reward_normaliser)
        self._warm_start.level_new_critic(self.network, rewards, segment)
        values, ending_values = self._values(segment, features, endings)
        values = values.reshape(segment.observations.shape[:2])  # [T + 1, N]

        advantages = objectives.generalised_advantages(
            rewards,
            values[:-1],
            segment.after_each_step(values, ending_values),
            segment.terminated,
            segment.ended,
            config.gamma,
            config.gae_lambda,
        )
        returns, valid = advantages + values[:-1], segment.valid
        standardised = np.zeros_like(advantages)
        standardised[valid] = objectives.standardise(advantages[valid])

        columns = segment.masks, segment.actions, segment.columns["log_prob"]
        flat: Any = (
            None if column is None else self._to_device(column.reshape(-1, *column.shape[2:]))
            for column in (*columns, standardised, values, returns)
        )
        explained_variance = objectives.explained_variance(values[:-1][valid], returns[valid])
        return PPOBatch(features, *flat), explained_variance

    def _loss(
        self, outputs: Tensor, values: Tensor, batch: Any, settings: Mapping[str, Tensor]
    ) -> Tensor:
        """Return each row's loss, policy loss, value loss, entropy, KL and clip flag: [6, B]."""
        config, limit = self.config, objectives.MAX_LOG_RATIO
        log_probs, entropy = self.network.log_probs_and_entropies(
            outputs, batch.actions, batch.masks
        )
        log_ratios = (log_probs - batch.log_probs).clamp(-limit, limit)
        ratios, kl = log_ratios.exp(), objectives.kl_estimate(log_ratios)
        policy_loss = objectives.clipped_surrogate(ratios, batch.advantages, settings["clip"])
        value_loss = objectives.value_loss(values, batch.returns, batch.values, config.value_clip)
        loss = (
            policy_loss
            + config.value_coef * value_loss
            - settings["entropy_coef"] * entropy
            + settings["kl_coef"] * kl
        )
        if self._start is not None:
            loss = loss + config.start_kl_coef * self._kl_from(self._start, outputs, batch)
        is_clipped = ((ratios - 1).abs() > settings["clip"]).float()
        return torch.stack([loss, policy_loss, value_loss, entropy, kl, is_clipped])

    def _kl_from(self, start: "PPONetwork", outputs: Tensor, batch: Any) -> Tensor:
        """Estimate each row's KL(policy, start) on the actions that were taken."""
        start_outputs = start(self._unpack(batch.features))[0]
        then = start.log_probs_and_entropies(start_outputs, batch.actions, batch.masks)[0]
        now = self.network.log_probs_and_entropies(outputs, batch.actions, batch.masks)[0]
        limit = objectives.MAX_LOG_RATIO
        kl = objectives.kl_estimate((then - now).clamp(-limit, limit))
        self._start_kls.append(kl.detach())
        return kl

    def _epoch(self, batch: Any, rows: Array, settings: Settings) -> Array:
        """Take one pass over the shuffled rows, and return the mean of each of `METRICS`."""
        order, bounds = self.rng.permutation(rows), self._minibatch_bounds(len(rows))
        if self._kernel:
            return np.asarray(self._kernel.epoch(batch, order, bounds, settings))
        packed_settings, steps = self._pack_settings(settings), []
        minibatches = map(self._to_device, self._minibatches(order, bounds))
        for own, weights in zip(*minibatches, strict=True):
            columns = (None if column is None else column.index_select(0, own) for column in batch)
            steps.append(self._step(packed_settings, weights, *columns)[0])
        return self._mean_metrics(steps)

    def _minibatch_step(self, settings: Tensor, weights: Tensor, *columns: Any) -> tuple[Tensor]:
        batch: Any = PPOBatch(*columns)
        outputs, values = self.network(self._unpack(batch.features))
        return (self._optimiser_step(outputs, values, batch, settings, weights),)

    def _optimiser_step(
        self, outputs: Tensor, values: Tensor, batch: PPOBatch, settings: Tensor, weights: Tensor
    ) -> Tensor:
        """Step along the gradient of the weighted loss, and return each of `METRICS`."""
        by_name = dict(zip(self.settings, settings, strict=True))
        metrics = self._loss(outputs, values, batch, by_name) @ weights
        if self._start is not None:  # The rows that pad a minibatch do not count.
            self._start_kls[-1] = self._start_kls[-1] @ weights
        grad_norm = self._optimiser.step(metrics[0], by_name["lr"])
        return torch.cat([metrics.detach(), grad_norm[None]])

    def saved(self) -> Mapping[str, Stateful]:
        parts = {"optimiser": self._optimiser, "reward_normaliser": self._reward_normaliser}
        parts |= {"warm_start": self._warm_start} if self._warm_start.is_used else {}
        return parts if self._start is None else parts | {"start": self._start}

    def _minibatch_bounds(self, rows: int) -> Array:
        """Cut into minibatches of near-equal size, so that no step rests on a few leftover rows."""
        minibatches = -(-rows // self.config.minibatch)
        return np.linspace(0, rows, minibatches + 1).round().astype(np.int64)

    def _minibatches(self, order: Array, bounds: Array) -> tuple[Array, Array]:
        """Return this learner's rows of each minibatch and their weights, padded with weight 0."""
        largest = int(np.diff(bounds).max())
        width = self.config.minibatch if self._graphed else -(-largest // self.team.size)
        rows = np.full((len(bounds) - 1, width), order[0])
        weights = np.zeros(rows.shape, np.float32)
        for index, (first, last) in enumerate(pairwise(bounds)):
            own = order[first:last][self.team.share(last - first)]
            rows[index, : len(own)], weights[index, : len(own)] = own, 1 / (last - first)
        return rows, weights

    def _values(self, segment: Segment, features: Any, endings: Any) -> tuple[Array, Array]:
        """Return the values of the observations, and of those at which episodes ended."""
        predict = self._kernel.values if self._kernel else self._predict_values
        if self.network.takes_bytes and (recorded := segment.columns.get("value")) is not None:
            # If the first step's values are still the same, these weights are the ones that acted.
            count = recorded.shape[1]
            first, last = predict(features[:count]), predict(features[-count:])
            if np.allclose(first, recorded[0], rtol=1e-5, atol=1e-5):
                return np.concatenate([recorded.ravel(), last]), predict(endings)
        return predict(features), predict(endings)

    @torch.no_grad()
    def _predict_values(self, features: Any) -> Array:
        own = self.team.share(len(features))
        chunks = features[own].split(max(self.config.minibatch, 256))
        values = [self.network(self._unpack(chunk.clone()))[1] for chunk in chunks if len(chunk)]
        empty = features.new_zeros(0, dtype=torch.float32)
        return self.team.gather(torch.cat([empty, *values]), own, len(features)).cpu().numpy()

    def _mean_metrics(self, steps: list[Tensor]) -> Array:
        metrics = torch.stack(steps).mean(0)
        self.team.sum(metrics[:-1])  # The last is the norm of the summed gradient already.
        return metrics.cpu().numpy()

    def _pack_settings(self, settings: Settings) -> Tensor:
        """Return the settings as one tensor, since a CUDA graph would freeze plain numbers."""
        values = np.array([settings[name] for name in self.settings], np.float32)
        return to_device(values, self.device)

    def _to_device(self, column: Array) -> Any:
        return column if self._kernel else to_device(column, self.device)

    def _unpack(self, features: Tensor) -> Tensor:
        if self.network.takes_bytes and self.device == "cpu":
            return features
        return unpack_on_device(self._packing, features)


class PPONetwork(nn.Module):
    """An actor-critic model, with the observation statistics and the actions' log deviation."""

    def __init__(self, model: nn.Module, config: PPOConfig, spaces: Spaces) -> None:
        super().__init__()
        self.model = model
        self.normaliser = ObservationNormaliser(spaces.observation, config.normalise_observations)
        self.reward_scale = RewardScale(config.normalise_rewards)
        self.log_std = nn.Parameter(
            torch.full([spaces.action.continuous], config.initial_std).log()
        )
        self.compiled = config.compiled and type(model) is ActorCritic and is_small(model)
        self.compiled &= not spaces.observation.images  # The kernels cannot unpack images.
        self.takes_bytes = has_vision_encoder(model)  # packed rows, as well as features
        self.takes_bytes &= config.compiled and type(self) is PPONetwork
        self._layout = spaces.action

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        result, rows = self.model(features), len(features)
        outputs = (rows, self._layout.size)
        with_log_stds = (rows, self._layout.size + self._layout.continuous)
        if shape_of(result) not in list(product((outputs, with_log_stds), ((rows,), (rows, 1)))):
            raise BadInput(
                f"A model for PPO returns (outputs, values), shaped {outputs} and {(rows,)} "
                f"for {rows} observations. This one gave {shape_of(result)}."
            )
        return result[0], result[1].reshape(rows)

    def log_probs_and_entropies(
        self, outputs: Tensor, actions: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return each action's log-probability and each row's entropy, both [B]."""
        return log_probs_and_entropies(self._layout, outputs, self.log_std, actions, masks)

    @torch.no_grad()
    def mean_std(self, features: Tensor) -> float:
        """Return the mean standard deviation of the continuous actions at these features."""
        if self.compiled:
            return self.log_std.exp().mean().item()
        return row_log_stds(self._layout, self(features)[0], self.log_std).exp().mean().item()


class PPOCollect(CollectMode[PPOConfig, PPONetwork]):
    """PPO's exploration: it samples each action, and records its log-probability."""

    def setup(self) -> None:
        self._flat = FlatNetwork(self.network) if self.network.compiled else None
        self._sampler = ActionSampler(self.spaces.action, self.rng)
        self._log_std = self.network.log_std.detach().numpy()  # New weights are written in place.

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        features = self.network.normaliser.normalise(observations)
        columns = {}
        if self._flat:
            outputs = self._flat.outputs(self._flat.mlps[0], features)
        else:
            predicted, values = self.network(self.tensor(features))
            outputs = predicted.contiguous().numpy()
            if self.network.takes_bytes:  # This spares the learner a pass through the convolutions.
                columns["value"] = values.numpy()
        actions, log_probs = self._sampler.sample(outputs, self._log_std, masks)
        return actions, {"log_prob": log_probs, **columns}


class PPOEval(TraceableEvalMode[PPOConfig, PPONetwork]):
    """PPO's evaluation: it takes the most likely action."""

    def act(self, observations: Array, masks: Array | None) -> Array:
        return most_likely(self.spaces.action, self._step(observations), masks)

    def sample(self, observations: Array, masks: Array | None) -> Array:
        log_std = self.network.log_std.detach().numpy()
        return self._sampler.sample(self._step(observations), log_std, masks)[0]

    def values(self, observations: Array, masks: Array | None) -> Array:
        return self.network.reward_scale.unscale(self._predict(observations)[1].numpy())

    def probabilities(self, observations: Array, masks: Array | None) -> Array:
        return option_probabilities(self.spaces.action, self._predict(observations)[0], masks)

    @cached_property
    def _sampler(self) -> ActionSampler:
        return ActionSampler(self.spaces.action, self.rng)

    def _predict(self, observations: Array) -> tuple[Tensor, Tensor]:
        """Return the outputs and the values, and leave any memory as it is."""
        outputs, values = self.network(self.tensor(self.network.normaliser.normalise(observations)))
        return outputs, values

    def _step(self, observations: Array) -> Array:
        """Return the outputs to act on, and advance any memory."""
        return self._predict(observations)[0].contiguous().numpy()

    def act_in_torch(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        outputs = self.network.model(self.network.normaliser(features))[0]
        return most_likely_in_torch(self.spaces.action, outputs, masks), None


class PPO(Policy[PPOConfig]):
    """An on-policy actor-critic for any observation and action space."""

    config_type = PPOConfig
    learn_mode = PPOLearn
    collect_mode: ClassVar[type[CollectMode[Any, Any]]] = PPOCollect
    eval_mode: ClassVar[type[EvalMode[Any, Any]]] = PPOEval
    command_mode = KLCommand

    def default_model(self) -> nn.Module:
        shape = self.config.hidden, self.spaces.action.size, self.config.activation
        return add_vision_encoder(
            self.spaces.observation, lambda inputs: ActorCritic(inputs, *shape)
        )

    def network(self, model: nn.Module) -> nn.Module:
        return PPONetwork(model, self.config, self.spaces)

    def prefers_cpu(self, network: nn.Module) -> bool:
        return bool(network.compiled)
