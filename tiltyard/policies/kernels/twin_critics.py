"""The fast path of SAC and TD3. `policies/sac.py` and `policies/td3.py` define its results.

The networks' passes and Adam are compiled. What lies between them is a few numbers for each row,
and is left to NumPy.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.adam import FlatAdam, adam_and_polyak_step
from tiltyard.policies.kernels.matmul import NO_NUMBERS
from tiltyard.policies.kernels.mlp import FlatNetwork
from tiltyard.policies.kernels.passes import Passes, Scratch, activations_for
from tiltyard.policies.networks.distributions import LOG_SQRT_2PI
from tiltyard.policies.networks.squashed import LOG_STD_RANGE


class CriticBatch(NamedTuple):
    """One minibatch, normalised for the networks. On autograd's path its columns are tensors."""

    features: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_features: Any
    weights: Any
    noise: Any  # This is standard normal, and shaped as the actions.


class TwinCriticKernel(ABC):
    """The compiled steps of a `TwinCriticNetwork`, whose parameters they update in place."""

    def __init__(self, network: Any, targets: nn.ModuleDict, config: Any) -> None:
        self._network, self._config, rows = network, config, config.minibatch
        self._acting, critics = FlatNetwork(network.acting()), FlatNetwork(network.critics)
        self.actor_optimiser = FlatAdam(self._acting, None)
        self.critic_optimiser = FlatAdam(critics, None)
        slow = {name: FlatNetwork(target) for name, target in targets.items()}
        self._slow_critics = slow["critics"].parameters
        self._slow_actor = slow["actor"].parameters if "actor" in slow else NO_NUMBERS

        (actor,), twins = self._acting.flat_mlps.values(), list(critics.flat_mlps.values())
        (next_actor,) = slow.get("actor", self._acting).flat_mlps.values()
        scratch = Scratch.of(rows, actor, *twins)
        # Only the actor's step needs the activations of several networks at once.
        shared, second, third = (activations_for(rows, actor, *twins) for _ in range(3))
        self._next_actor = Passes(next_actor, rows, shared, scratch)
        slow_twins = slow["critics"].flat_mlps.values()
        self._targets = [Passes(twin, rows, shared, scratch) for twin in slow_twins]
        self._critics = [Passes(twin, rows, shared, scratch) for twin in twins]
        self._judges = [self._critics[0], Passes(twins[1], rows, second, scratch)]
        self._actor = Passes(actor, rows, third, scratch)
        half = len(critics.parameters) // 2
        self._spans = slice(0, half), slice(half, 2 * half)
        adam_and_polyak_step(self.critic_optimiser.adam, 0, 0, 0.0, NO_NUMBERS, 0.0)

    def critic_step(self, batch: CriticBatch, lr: float, tau: float) -> tuple[Array, Array]:
        """Step the critics and their targets. Return each row's TD error, and the metrics."""
        targets = batch.rewards + batch.discounts * self._next_values(batch)
        inputs = np.concatenate([batch.features, batch.actions], 1)
        shares, adam = batch.weights / len(inputs), self.critic_optimiser.adam
        adam.steps[0] += 1
        errors = np.empty((2, len(inputs)), np.float32)
        for critic, span, own in zip(self._critics, self._spans, errors, strict=True):
            np.subtract(critic.forward(inputs)[:, 0], targets, out=own)
            critic.backward((shares * own)[:, None])
            adam_and_polyak_step(adam, span.start, span.stop, lr, self._slow_critics, tau)
        sizes = np.abs(errors).sum(0) / 2
        loss, value = (errors * errors * shares).sum() / 2, errors.sum() / 2 + targets.sum()
        return sizes, np.array([loss, value / len(inputs), sizes.sum() / len(inputs)])

    @abstractmethod
    def actor_step(self, features: Array, noise: Array, lr: float) -> Array:
        """Step the actor, and return its metrics."""

    @abstractmethod
    def _next_values(self, batch: CriticBatch) -> Array:
        """Return the value of each next state, by the target critics."""

    def _lower_target(self, features: Array, actions: Array) -> Array:
        inputs = np.concatenate([features, actions], 1)
        lower: Array = np.minimum(*(target.forward(inputs) for target in self._targets))
        return lower[:, 0]

    def _apply_actor_gradient(self, lr: float, tau: float) -> None:
        adam = self.actor_optimiser.adam
        adam.steps[0] += 1
        adam_and_polyak_step(adam, 0, len(adam.parameters), lr, self._slow_actor, tau)


class SACKernel(TwinCriticKernel):
    """SAC's steps."""

    def __init__(self, network: Any, targets: nn.ModuleDict, config: Any) -> None:
        super().__init__(network, targets, config)
        flat, log = self._acting, network.temperature.log
        self._log_temperature = flat.view(log, flat.parameters)
        self._temperature_slope = flat.view(log, flat.gradients)

    @property
    def _temperature(self) -> float:
        fixed = self._config.entropy_coef
        return float(np.exp(self._log_temperature[0]) if fixed == "auto" else fixed)

    def _next_values(self, batch: CriticBatch) -> Array:
        actions, log_probs, _ = _sample(self._next_actor.forward(batch.next_features), batch.noise)
        return self._lower_target(batch.next_features, actions) - self._temperature * log_probs

    def actor_step(self, features: Array, noise: Array, lr: float) -> Array:
        (rows, count), temperature = noise.shape, self._temperature
        outputs = self._actor.forward(features)
        actions, log_probs, offsets = _sample(outputs, noise)
        inputs = np.concatenate([features, actions], 1)
        first, second = (judge.forward(inputs) for judge in self._judges)
        # A row's slope is zero in the critic with the higher value, whose products then skip it.
        is_first = (first <= second).astype(np.float32)
        rises = self._judges[0].input_slopes(is_first, count)
        rises = rises + self._judges[1].input_slopes(1 - is_first, count)

        at_means = 2 * temperature * actions - rises * (1 - actions * actions)
        log_stds = outputs[:, count:]
        is_free = (log_stds >= LOG_STD_RANGE[0]) & (log_stds <= LOG_STD_RANGE[1])
        at_log_stds = (at_means * offsets - temperature) * is_free
        self._actor.backward(np.concatenate([at_means, at_log_stds], 1) / rows)
        entropy = -float(log_probs.sum()) / rows
        if self._config.entropy_coef == "auto":
            self._temperature_slope[0] = entropy - self._network.target_entropy
        self._apply_actor_gradient(lr, 0.0)
        value = float(np.minimum(first, second).sum()) / rows
        return np.array([-value - temperature * entropy, entropy, temperature])


class TD3Kernel(TwinCriticKernel):
    """TD3's steps."""

    def _next_values(self, batch: CriticBatch) -> Array:
        limit = self._config.target_noise_clip
        noise = (self._config.target_noise * batch.noise).clip(-limit, limit)
        actions = np.tanh(self._next_actor.forward(batch.next_features)) + noise
        return self._lower_target(batch.next_features, actions.clip(-1, 1))

    def actor_step(self, features: Array, noise: Array, lr: float) -> Array:
        actions = np.tanh(self._actor.forward(features))
        values = self._judges[0].forward(np.concatenate([features, actions], 1))
        slopes = np.full_like(values, -1 / len(values))
        at_actions = self._judges[0].input_slopes(slopes, actions.shape[1])
        self._actor.backward(at_actions * (1 - actions * actions))
        self._apply_actor_gradient(lr, self._config.tau)
        return np.array([-values.mean()])


def _sample(outputs: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Do what `squashed_sample` does, and also return how far the noise has moved each mean."""
    count = noise.shape[1]
    log_stds = np.minimum(np.maximum(outputs[:, count:], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
    offsets = np.exp(log_stds) * noise
    raw = outputs[:, :count] + offsets
    sizes = np.abs(raw)
    terms = 2 * (sizes + np.log1p(np.exp(-2 * sizes))) - noise * noise / 2 - log_stds
    log_probs = np.einsum("ij->i", terms) - count * (LOG_SQRT_2PI + math.log(4))
    return np.tanh(raw), log_probs, offsets
