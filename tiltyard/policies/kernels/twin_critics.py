"""The fast path of SAC and TD3: a gradient step in one compiled call, or on two threads.

`policies/twin_critics.py`, `policies/sac.py` and `policies/td3.py` define its result.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
_LOSS, _MEAN_Q, _ERROR, _ACTOR_LOSS, _ENTROPY, _TEMPERATURE, _SIZE = range(7)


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
    anchors: Any = None  # `bc_coef` pulls the actor towards these actions.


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
    inputs: Array  # [3, rows, features + actions], for the critics
    log_probs: Array  # [2, rows]
    targets: Array
    td_errors: Array  # [2, rows]
    rises: Array  # [rows, actions]: the gradient of the value at the actor's actions


_NEXT, _CHOSEN, _TAKEN = range(3)  # These index the room's inputs, by whose actions they hold.
# A step is a list of tasks, each with the twin that it concerns. From _ACT on they are the actor's.
_TARGETS, _VALUE, _LEARN, _REPORT, _ACT, _JUDGE, _CHOOSE, _RISE, _IMPROVE = range(9)
_ENDING = [(_REPORT, 0), (_CHOOSE, 0), (_RISE, 1), (_RISE, 0), (_IMPROVE, 0)]
_ALONE = [(_TARGETS, 0), (_VALUE, 0), (_LEARN, 0), (_VALUE, 1), (_LEARN, 1), (_ACT, 0)]
_ALONE += [(_JUDGE, 0), (_JUDGE, 1), *_ENDING]
# Two threads get the same result. They run each pair side by side, and then one does the ending.
_SIDE_BY_SIDE = [
    ([(_VALUE, 1), (_VALUE, 0), (_ACT, 0)], [(_TARGETS, 0)]),
    ([(_LEARN, 0), (_JUDGE, 0)], [(_LEARN, 1), (_JUDGE, 1)]),
]


class TwinCriticKernel:
    """The compiled step of a `TwinCriticNetwork`, whose parameters it updates in place."""

    def __init__(
        self, network: Any, targets: nn.ModuleDict, rows: int, variant: Variant, threads: int
    ) -> None:
        acting, critics = FlatNetwork(network.acting()), FlatNetwork(network.critics)
        self.actor_optimiser = FlatAdam(acting, None)
        self.critic_optimiser = FlatAdam(critics, None)
        slow = {name: FlatNetwork(target) for name, target in targets.items()}
        (actor,), twins = acting.flat_mlps.values(), list(critics.flat_mlps.values())
        (next_actor,) = slow.get("actor", acting).flat_mlps.values()
        self._helper = ThreadPoolExecutor(1) if threads > 1 else None
        self._pairs = [tuple(map(np.array, pair)) for pair in _SIDE_BY_SIDE if self._helper]
        self._rest = np.array(_ENDING if self._helper else _ALONE)
        self._scratches = [Scratch.of(rows, actor, *twins) for _ in range(2)]

        # Passes that never overlap share their activations, which then stay in the cache.
        first, second, acted, ahead = (activations_for(rows, actor, *twins) for _ in range(4))
        ahead, valued = (ahead, second) if self._helper else (first, first)
        features, actions = actor.layers[0, 1], network.action_count
        shapes = (3, rows, features + actions), (2, rows), (rows,), (2, rows), (rows, actions)
        self._state = (
            variant,
            (Net.of(actor, rows, acted), Net.of(next_actor, rows, ahead)),
            (Net.of(twins[0], rows, first), Net.of(twins[1], rows, valued)),
            (Net.of(twins[0], rows, first), Net.of(twins[1], rows, second)),
            tuple(Net.of(twin, rows, ahead) for twin in slow["critics"].flat_mlps.values()),
            self.actor_optimiser.adam,
            self.critic_optimiser.adam,
            _Room(*(aligned_zeros(*shape) for shape in shapes)),
        )
        numbers = NO_NUMBERS
        empty = CriticBatch(NO_ROWS, NO_ROWS, numbers, numbers, NO_ROWS, numbers, *[NO_ROWS] * 3)
        self.step(empty, Rates(0.0, 0.0, 0.0), False)

    def step(self, batch: CriticBatch, rates: Rates, moves_actor: bool) -> tuple[Array, Array]:
        """Take a step. Return each row's TD error, and the critics' and the actor's metrics."""
        errors, metrics = np.zeros(len(batch.rewards), np.float32), np.zeros(_SIZE + 1)
        run = partial(_run, *self._state, batch, rates, moves_actor, errors, metrics)
        for own, others in self._pairs:
            assert self._helper
            helped = self._helper.submit(run, self._scratches[1], others)
            run(self._scratches[0], own)
            helped.result()
        run(self._scratches[0], self._rest)
        return errors, metrics


@compiled
def _run(
    variant: Any,
    actors: Any,
    critics: Any,
    judges: Any,
    targets: Any,
    actor_adam: AdamState,
    critic_adam: AdamState,
    room: Any,
    batch: Any,
    rates: Any,
    moves_actor: bool,
    errors: Array,
    metrics: Array,
    scratch: Scratch,
    tasks: Array,
) -> None:
    (actor, next_actor), half = actors, len(critic_adam.parameters) // 2
    ahead, chosen, taken = room.inputs[_NEXT], room.inputs[_CHOSEN], room.inputs[_TAKEN]
    # The temperature's logarithm lies after the actor's last layer.
    place = actor.layers[-1, 0] + (actor.layers[-1, 1] + 1) * actor.layers[-1, 3]
    is_learned = variant.fixed_temperature < 0
    temperature = math.exp(actor.parameters[place]) if is_learned else variant.fixed_temperature

    for index in range(len(tasks) if len(errors) else 0):
        task, twin = tasks[index, 0], tasks[index, 1]
        if task >= _ACT and (not moves_actor or (twin and not variant.is_soft)):
            continue
        if task == _TARGETS:
            critic_adam.steps[0] += 1
            forward(next_actor, scratch, batch.next_features)
            _fill(ahead, 0, batch.next_features)
            _act(variant, next_actor.outputs, batch.next_noise, room, _NEXT)
            for twin in range(2):
                forward(targets[twin], scratch, ahead)
                _lower_targets(targets[twin].outputs, twin == 0, batch, temperature, room)
        elif task == _VALUE:
            _fill(taken, 0, batch.features)
            _fill(taken, batch.features.shape[1], batch.actions)
            forward(critics[twin], scratch, taken)
        elif task == _LEARN:
            _set_td_slopes(critics[twin].outputs, room.targets, batch.weights, room.td_errors[twin])
            backward(critics[twin], scratch, taken, True)
            slow = targets[twin].parameters
            adam_and_polyak_step(critic_adam, twin * half, half, rates.lr, slow, rates.tau)
        elif task == _REPORT:
            _report(room, batch.weights, errors, metrics)
        elif task == _ACT:
            forward(actor, scratch, batch.features)
            _fill(chosen, 0, batch.features)
            _act(variant, actor.outputs, batch.noise, room, _CHOSEN)
        elif task == _JUDGE:
            forward(judges[twin], scratch, chosen)
        elif task == _CHOOSE:
            _choose_lower(judges[0].outputs, judges[1].outputs, variant.is_soft, room, metrics)
        elif task == _RISE:
            backward(judges[twin], scratch, chosen, False)
            add_input_slopes(judges[twin], room.rises)
        else:
            pull = rates.bc_coef * metrics[_SIZE]
            _set_actor_slopes(variant, actor.outputs, batch, room, temperature, pull, metrics)
            backward(actor, scratch, batch.features, True)
            if is_learned:
                actor.gradients[place] = metrics[_ENTROPY] - variant.target_entropy
            actor_adam.steps[0] += 1
            slow, tau = next_actor.parameters, 0.0 if variant.is_soft else rates.tau
            adam_and_polyak_step(actor_adam, 0, len(actor.parameters), rates.lr, slow, tau)


@inner
def _fill(inputs: Array, first: int, columns: Array) -> None:
    for row in range(len(columns)):
        own = inputs[row, first:]
        for column in range(columns.shape[1]):
            own[column] = columns[row, column]


@inner
def _act(variant: Any, outputs: Array, noise: Array, room: Any, which: int) -> None:
    """Put the actor's actions into the critics' inputs, and set their log-probabilities for SAC."""
    (rows, count), limit = noise.shape, variant.target_noise_clip
    first = room.inputs.shape[2] - count
    smoothing = variant.target_noise if which == _NEXT else 0.0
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
            room.inputs[which, row, first + action] = squashed
        room.log_probs[which, row] = log_prob if variant.is_soft else 0.0


@inner
def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inner
def _lower_targets(
    values: Array, is_first: bool, batch: Any, temperature: float, room: Any
) -> None:
    """Set the TD targets by one target critic's values, wherever they are the lowest so far."""
    for row in range(len(values)):
        future = values[row, 0] - temperature * room.log_probs[_NEXT, row]
        target = batch.rewards[row] + batch.discounts[row] * future
        room.targets[row] = target if is_first else min(target, room.targets[row])


@inner
def _set_td_slopes(values: Array, targets: Array, weights: Array, td_errors: Array) -> None:
    """Replace one critic's values with the loss's gradient at them."""
    for row in range(len(values)):
        td_errors[row] = values[row, 0] - targets[row]
        values[row, 0] = weights[row] * td_errors[row] / len(values)


@inner
def _report(room: Any, weights: Array, errors: Array, metrics: Array) -> None:
    share = 1 / len(errors)
    for row in range(len(errors)):
        first, second = room.td_errors[0, row], room.td_errors[1, row]
        errors[row] = (abs(first) + abs(second)) / 2
        metrics[_LOSS] += share * weights[row] * (first * first + second * second) / 2
        metrics[_MEAN_Q] += share * (room.targets[row] + (first + second) / 2)
        metrics[_ERROR] += share * errors[row]


@inner
def _choose_lower(first: Array, second: Array, by_both: bool, room: Any, metrics: Array) -> None:
    """Replace the critics' values with the slopes of the lower one, and measure that one."""
    rows = len(first)
    for row in range(rows):
        is_second = by_both and second[row, 0] < first[row, 0]
        value = second[row, 0] if is_second else first[row, 0]
        metrics[_ACTOR_LOSS] -= value / rows
        metrics[_SIZE] += abs(value) / rows
        # The row's slope is zero in the other critic, whose products then skip it.
        first[row, 0], second[row, 0] = float32(not is_second), float32(is_second)
        for action in range(room.rises.shape[1]):
            room.rises[row, action] = 0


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
        metrics[_ENTROPY] -= room.log_probs[_CHOSEN, row] / rows
        for action in range(count):
            taken = room.inputs[_CHOSEN, row, first + action]
            slope = 2 * temperature * taken - room.rises[row, action] * (1 - taken * taken)
            if variant.is_soft:
                log_std = outputs[row, count + action]
                is_free = LOG_STD_RANGE[0] <= log_std <= LOG_STD_RANGE[1]
                at_log_std = slope * math.exp(log_std) * batch.noise[row, action] - temperature
                outputs[row, count + action] = at_log_std / rows if is_free else 0.0
            if pull:
                best = math.tanh(outputs[row, action])
                slope += 2 * pull / count * (best - batch.anchors[row, action]) * (1 - best * best)
            outputs[row, action] = slope / rows
    metrics[_ACTOR_LOSS] -= temperature * metrics[_ENTROPY]
    metrics[_TEMPERATURE] = temperature
