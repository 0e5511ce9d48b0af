"""Proximal Policy Optimisation (Schulman et al. 2017, arXiv:1707.06347)."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics, Segment, Settings
from tiltyard.core.schedules import NonNegative, Probability
from tiltyard.core.spaces import Spaces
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
from tiltyard.policies.graphs import Graphed, upload
from tiltyard.policies.kernels.flat import FlatNetwork, is_small
from tiltyard.policies.kernels.sampling import Sampler
from tiltyard.policies.kl_controller import KLCommand
from tiltyard.policies.networks import Activation, ActorCritic, Widths, shape_of
from tiltyard.policies.normalisers import ObservationNormaliser, RewardNormaliser
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.policies.ppo_kernel import MEASURES, Batch, CompiledEpochs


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
    normalise_observations: bool = False
    normalise_rewards: bool = False
    hidden: Widths = (64, 64)
    activation: Activation = "tanh"
    initial_std: float = Field(1.0, gt=0)
    compiled: bool = True

    fixed = ("hidden", "activation", "initial_std", "normalise_observations", "normalise_rewards")


class PPONetwork(nn.Module):
    def __init__(self, model: nn.Module, config: PPOConfig, spaces: Spaces) -> None:
        super().__init__()
        self.model = model
        self.normaliser = ObservationNormaliser(spaces.observation, config.normalise_observations)
        self.log_std = nn.Parameter(
            torch.full([spaces.action.continuous], config.initial_std).log()
        )
        self.compiled = config.compiled and type(model) is ActorCritic and is_small(model)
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

    @torch.no_grad()
    def mean_std(self, features: Tensor) -> float:
        if self.compiled:
            return self.log_std.exp().mean().item()
        return log_stds_of(self._layout, self(features)[0], self.log_std).exp().mean().item()


class PPOLearn(LearnMode[PPOConfig, PPONetwork]):
    settings = ("lr", "clip", "entropy_coef", "kl_coef")
    monitored = (*MEASURES, "explained_variance", "epochs")
    shares_work = True

    def setup(self) -> None:
        compiled = self.network.compiled and self.device == "cpu" and self.team.size == 1
        self.epochs: Any = CompiledEpochs(self) if compiled else AutogradEpochs(self)
        self.reward_normaliser = RewardNormaliser(self.config.gamma)

    def update(self, data: Sequence[Segment], settings: Settings) -> Metrics:
        segment = Segment.join(data)
        if not segment.valid.any():
            return {}
        batch, explained = self._prepare(segment)
        metrics = self._optimise(batch, np.flatnonzero(segment.valid), settings)
        # Only now, so that the ratio began at 1: acting and learning saw the same features.
        self.network.normaliser.add(segment)
        metrics["explained_variance"] = explained
        if self.spaces.action.continuous:
            some = batch.features[:: 1 + len(batch.features) // 256]
            metrics["action_std"] = self.network.mean_std(torch.as_tensor(some).clone())
        return metrics

    def _prepare(self, segment: Segment) -> tuple[Batch, float | None]:
        """And the share of the returns' variance that the values explain."""
        config, normalise = self.config, self.network.normaliser.normalise
        observations = segment.observations.reshape(-1, self.spaces.observation.size)
        features = self.epochs.hold(normalise(observations))
        values = self.epochs.values(features).reshape(segment.observations.shape[:2])
        ending_values = self.epochs.values(self.epochs.hold(normalise(segment.ending_observations)))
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

    def _optimise(self, batch: Batch, rows: Array, settings: Settings) -> Metrics:
        # Minibatches of near-equal size, so that no step rests on a few rows left over.
        minibatches = -(-len(rows) // self.config.minibatch)
        bounds = np.linspace(0, len(rows), minibatches + 1).round().astype(np.int64)
        history = []
        for _ in range(self.config.epochs):
            history.append(self.epochs.run(batch, self.rng.permutation(rows), bounds, settings))
            kl = float(history[-1][MEASURES.index("kl")])
            if self.config.target_kl is not None and kl > self.config.target_kl:
                break
        means = dict(zip(MEASURES, np.mean(history, axis=0).tolist(), strict=True))
        return means | {"kl": kl, "epochs": len(history)}

    def saved(self) -> Mapping[str, Stateful]:
        return {"optimiser": self.epochs.optimiser, "reward_normaliser": self.reward_normaliser}


class AutogradEpochs:
    """The general path, for any model and device. It defines what `ppo_kernel` must compute."""

    def __init__(self, mode: PPOLearn) -> None:
        self._mode = mode
        self._graphed = mode.device == "cuda" and mode.team.size == 1
        self.optimiser = ClippedAdam(
            mode.network, mode.config.max_grad_norm, mode.team, self._graphed
        )
        self.step = Graphed(self._step) if self._graphed else self._step

    def hold(self, column: Array) -> Tensor:
        return upload(column, self._mode.device)

    @torch.no_grad()
    def values(self, features: Tensor) -> Array:
        mode, own = self._mode, self._mode.team.share(len(features))
        pieces = features[own].split(max(mode.config.minibatch, 256))
        found = [mode.network(piece.clone())[1] for piece in pieces if len(piece)]
        values = mode.team.gather(torch.cat([features.new_zeros(0), *found]), own, len(features))
        return values.cpu().numpy()

    def run(self, batch: Batch, order: Array, bounds: Array, settings: Settings) -> Array:
        """One epoch. Returns the mean of each of `MEASURES`."""
        terms = self.hold(np.array([settings[name] for name in PPOLearn.settings], np.float32))
        steps = [
            self.step(terms, weights, *(None if one is None else one[rows] for one in batch))[0]
            for rows, weights in zip(*map(self.hold, self._deal(order, bounds)), strict=True)
        ]
        measures = torch.stack(steps).mean(0)
        self._mode.team.sum(measures[:-1])  # the norm is that of the summed gradient already
        return measures.cpu().numpy()

    def _deal(self, order: Array, bounds: Array) -> tuple[Array, Array]:
        """This learner's rows of each minibatch, and their weights: 0 pads all to one shape."""
        team, largest = self._mode.team, int(np.diff(bounds).max())
        width = self._mode.config.minibatch if self._graphed else -(-largest // team.size)
        rows = np.full((len(bounds) - 1, width), order[0])
        weights = np.zeros(rows.shape, np.float32)
        for place, (first, last) in enumerate(pairwise(bounds)):
            own = order[first:last][team.share(last - first)]
            rows[place, : len(own)], weights[place, : len(own)] = own, 1 / (last - first)
        return rows, weights

    def _step(self, terms: Tensor, weights: Tensor, *columns: Any) -> tuple[Tensor]:
        settings = dict(zip(PPOLearn.settings, terms, strict=True))
        measures = self._losses(Batch(*columns), settings) @ weights
        norm = self.optimiser.step(measures[0], settings["lr"])
        return (torch.cat([measures.detach(), norm[None]]),)

    def _losses(self, batch: Any, settings: Mapping[str, Tensor]) -> Tensor:
        """[measures, rows]"""
        network, config = self._mode.network, self._mode.config
        outputs, values = network(batch.features)
        log_probs, entropy = log_probs_and_entropies(
            self._mode.spaces.action, outputs, network.log_std, batch.actions, batch.masks
        )
        limit = objectives.MAX_LOG_RATIO
        log_ratios = (log_probs - batch.log_probs).clamp(-limit, limit)
        ratios, kl = log_ratios.exp(), objectives.kl_estimate(log_ratios)
        policy = objectives.clipped_surrogate(ratios, batch.advantages, settings["clip"])
        value = objectives.value_loss(values, batch.returns, batch.values, config.value_clip)
        loss = policy + config.value_coef * value - settings["entropy_coef"] * entropy
        clipped = ((ratios - 1).abs() > settings["clip"]).float()
        return torch.stack([loss + settings["kl_coef"] * kl, policy, value, entropy, kl, clipped])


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
    collect_mode = PPOCollect
    eval_mode = PPOEval
    command_mode = KLCommand

    def default_model(self) -> nn.Module:
        inputs, outputs = self.spaces.observation.size, self.spaces.action.size
        return ActorCritic(inputs, self.config.hidden, outputs, self.config.activation)

    def network(self, model: nn.Module) -> nn.Module:
        return PPONetwork(model, self.config, self.spaces)

    def prefers_cpu(self, network: nn.Module) -> bool:
        return bool(network.compiled)
