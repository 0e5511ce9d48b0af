"""The fast path of SAC and TD3: a gradient step in one compiled call.

`policies/twin_critics.py`, `policies/sac.py` and `policies/td3.py` define its result.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32
from torch import nn

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.adam import AdamState, FlatAdam, adam_and_polyak_step
from tiltyard.policies.kernels.matmul import NO_NUMBERS, NO_ROWS, aligned_zeros
from tiltyard.policies.kernels.mlp import FlatNetwork
from tiltyard.policies.kernels.passes import (
    Net,
    Scratch,
    activations_for,
    add_input_slopes,
    backward,
    forward,
)
from tiltyard.policies.networks.distributions import LOG_SQRT_2PI
from tiltyard.policies.networks.squashed import LOG_STD_RANGE

CRITIC_METRICS = ("loss", "mean_q", "td_error")
ACTOR_METRICS = ("actor_loss", "action_entropy", "entropy_coef")  # TD3 has only the first.
_LOSS, _MEAN_Q, _ERROR, _ACTOR_LOSS, _ENTROPY, _TEMPERATURE = range(6)


class CriticBatch(NamedTuple):
    """One minibatch, normalised for the networks. On autograd's path its columns are tensors."""

    features: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_features: Any
    weights: Any
    noise: Any  # Both are standard normal, and shaped as the actions.
    next_noise: Any


class Rates(NamedTuple):
    """What may change from one step to the next."""

    lr: float
    tau: float  # This is 0 in a step that leaves the targets alone.
    bc_coef: float


class Variant(NamedTuple):
    """What tells SAC from TD3."""

    is_soft: bool  # The actor is a squashed Gaussian, and it is judged by both critics.
    fixed_temperature: float = 0.0  # If this is negative, the temperature is learned.
    target_entropy: float = 0.0
    target_noise: float = 0.0
    target_noise_clip: float = 0.0


class _Room(NamedTuple):
    inputs: Array  # [rows, features + actions], for the critics
    log_probs: Array
    targets: Array
    rises: Array  # [rows, actions]: the gradient of the value at the actor's actions


class TwinCriticKernel:
    """The compiled step of a `TwinCriticNetwork`, whose parameters it updates in place."""

    def __init__(self, network: Any, targets: nn.ModuleDict, rows: int, variant: Variant) -> None:
        acting, critics = FlatNetwork(network.acting()), FlatNetwork(network.critics)
        self.actor_optimiser = FlatAdam(acting, None)
        self.critic_optimiser = FlatAdam(critics, None)
        slow = {name: FlatNetwork(target) for name, target in targets.items()}
        (actor,), twins = acting.flat_mlps.values(), list(critics.flat_mlps.values())
        (next_actor,) = slow.get("actor", acting).flat_mlps.values()
        # Only the actor's step needs the activations of several networks at once.
        shared, second, third = (activations_for(rows, actor, *twins) for _ in range(3))
        features, actions = actor.layers[0, 1], network.action_count
        shapes = (rows, features + actions), (rows,), (rows,), (rows, actions)
        slow_twins = slow["critics"].flat_mlps.values()
        self._state = (
            variant,
            (Net.of(actor, rows, third), Net.of(next_actor, rows, shared)),
            tuple(Net.of(twin, rows, shared) for twin in twins),
            (Net.of(twins[0], rows, shared), Net.of(twins[1], rows, second)),
            tuple(Net.of(twin, rows, shared) for twin in slow_twins),
            self.actor_optimiser.adam,
            self.critic_optimiser.adam,
            Scratch.of(rows, actor, *twins),
            _Room(*(aligned_zeros(*shape) for shape in shapes)),
        )
        numbers = NO_NUMBERS
        empty = CriticBatch(NO_ROWS, NO_ROWS, numbers, numbers, NO_ROWS, numbers, NO_ROWS, NO_ROWS)
        self.step(empty, Rates(0.0, 0.0, 0.0), False)

    def step(self, batch: CriticBatch, rates: Rates, moves_actor: bool) -> tuple[Array, Array]:
        """Take a step. Return each row's TD error, and the critics' and the actor's metrics."""
        errors, metrics = np.zeros(len(batch.rewards), np.float32), np.zeros(_TEMPERATURE + 1)
        _step(*self._state, batch, rates, moves_actor, errors, metrics)
        return errors, metrics


@compiled
def _step(
    variant: Any,
    actors: Any,
    critics: Any,
    judges: Any,
    targets: Any,
    actor_adam: AdamState,
    critic_adam: AdamState,
    scratch: Scratch,
    room: Any,
    batch: Any,
    rates: Any,
    moves_actor: bool,
    errors: Array,
    metrics: Array,
) -> None:
    rows, (actor, next_actor) = len(errors), actors
    if rows == 0:
        return
    # The temperature's logarithm lies after the actor's last layer.
    place = actor.layers[-1, 0] + (actor.layers[-1, 1] + 1) * actor.layers[-1, 3]
    is_learned = variant.fixed_temperature < 0
    temperature = math.exp(actor.parameters[place]) if is_learned else variant.fixed_temperature

    forward(next_actor, scratch, batch.next_features)
    _fill(room.inputs, 0, batch.next_features)
    _act(variant, next_actor.outputs, batch.next_noise, variant.target_noise, room)
    for twin in range(2):
        forward(targets[twin], scratch, room.inputs)
        for row in range(rows):
            future = targets[twin].outputs[row, 0] - temperature * room.log_probs[row]
            target = batch.rewards[row] + batch.discounts[row] * future
            room.targets[row] = min(target, room.targets[row]) if twin else target

    _fill(room.inputs, 0, batch.features)
    _fill(room.inputs, batch.features.shape[1], batch.actions)
    critic_adam.steps[0] += 1
    half, slow = len(critic_adam.parameters) // 2, targets[0].parameters
    for twin in range(2):
        forward(critics[twin], scratch, room.inputs)
        _set_td_slopes(critics[twin].outputs, room, batch.weights, errors, metrics)
        backward(critics[twin], scratch, room.inputs, True)
        adam_and_polyak_step(critic_adam, twin * half, half, rates.lr, slow, rates.tau)
    if not moves_actor:
        return

    forward(actor, scratch, batch.features)
    _act(variant, actor.outputs, batch.noise, 0.0, room)
    count = 2 if variant.is_soft else 1
    for twin in range(count):
        forward(judges[twin], scratch, room.inputs)
    size = _choose_lower(judges[0].outputs, judges[1].outputs, variant.is_soft, room, metrics)
    for twin in range(count - 1, -1, -1):  # The last to run is still in the cache.
        backward(judges[twin], scratch, room.inputs, False)
        add_input_slopes(judges[twin], room.rises)
    pull = rates.bc_coef * size
    _set_actor_slopes(variant, actor.outputs, batch, room, temperature, pull, metrics)
    backward(actor, scratch, batch.features, True)
    if is_learned:
        actor.gradients[place] = metrics[_ENTROPY] - variant.target_entropy
    actor_adam.steps[0] += 1
    tau = 0.0 if variant.is_soft else rates.tau
    adam_and_polyak_step(actor_adam, 0, len(actor.parameters), rates.lr, next_actor.parameters, tau)


@inner
def _fill(inputs: Array, first: int, columns: Array) -> None:
    for row in range(len(columns)):
        own = inputs[row, first:]
        for column in range(columns.shape[1]):
            own[column] = columns[row, column]


@inner
def _act(variant: Any, outputs: Array, noise: Array, smoothing: float, room: Any) -> None:
    """Put the actor's actions into the critics' inputs, and set their log-probabilities for SAC."""
    (rows, count), limit = noise.shape, variant.target_noise_clip
    first = room.inputs.shape[1] - count
    for row in range(rows):
        log_prob = -count * (LOG_SQRT_2PI + math.log(4))
        for action in range(count):
            raw, draw = outputs[row, action], noise[row, action]
            if variant.is_soft:
                log_std = _clip(outputs[row, count + action], *LOG_STD_RANGE)
                raw += math.exp(log_std) * draw
                small = math.exp(-2 * abs(raw))  # This gives both tanh and its slope's logarithm.
                log_prob += 2 * (abs(raw) + math.log(1 + small)) - draw * draw / 2 - log_std
                squashed = math.copysign((1 - small) / (1 + small), raw)
            else:
                squashed = _clip(math.tanh(raw) + _clip(smoothing * draw, -limit, limit), -1.0, 1.0)
            room.inputs[row, first + action] = squashed
        room.log_probs[row] = log_prob if variant.is_soft else 0.0


@inner
def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inner
def _set_td_slopes(values: Array, room: Any, weights: Array, errors: Array, metrics: Array) -> None:
    """Replace one critic's values with the loss's gradient at them."""
    share = 1 / (2 * len(values))
    for row in range(len(values)):
        error = values[row, 0] - room.targets[row]
        errors[row] += abs(error) / 2
        metrics[_LOSS] += share * weights[row] * error * error
        metrics[_MEAN_Q] += share * values[row, 0]
        metrics[_ERROR] += share * abs(error)
        values[row, 0] = 2 * share * weights[row] * error


@inner
def _choose_lower(first: Array, second: Array, by_both: bool, room: Any, metrics: Array) -> float:
    """Replace the critics' values with the slopes of the lower one, and return its mean size."""
    rows, size = len(first), 0.0
    for row in range(rows):
        is_second = by_both and second[row, 0] < first[row, 0]
        value = second[row, 0] if is_second else first[row, 0]
        metrics[_ACTOR_LOSS] -= value / rows
        size += abs(value) / rows
        # The row's slope is zero in the other critic, whose products then skip it.
        first[row, 0], second[row, 0] = float32(not is_second), float32(is_second)
        for action in range(room.rises.shape[1]):
            room.rises[row, action] = 0
    return size


@inner
def _set_actor_slopes(
    variant: Any,
    outputs: Array,
    batch: Any,
    room: Any,
    temperature: float,
    pull: float,
    metrics: Array,
) -> None:
    """Replace the actor's outputs with the loss's gradient at them."""
    (rows, count), first = room.rises.shape, batch.features.shape[1]
    for row in range(rows):
        metrics[_ENTROPY] -= room.log_probs[row] / rows
        for action in range(count):
            taken = room.inputs[row, first + action]
            slope = 2 * temperature * taken - room.rises[row, action] * (1 - taken * taken)
            if variant.is_soft:
                log_std = outputs[row, count + action]
                is_free = LOG_STD_RANGE[0] <= log_std <= LOG_STD_RANGE[1]
                at_log_std = slope * math.exp(log_std) * batch.noise[row, action] - temperature
                outputs[row, count + action] = at_log_std / rows if is_free else 0.0
            if pull:
                best = math.tanh(outputs[row, action])
                slope += 2 * pull / count * (best - batch.actions[row, action]) * (1 - best * best)
            outputs[row, action] = slope / rows
    metrics[_ACTOR_LOSS] -= temperature * metrics[_ENTROPY]
    metrics[_TEMPERATURE] = temperature
