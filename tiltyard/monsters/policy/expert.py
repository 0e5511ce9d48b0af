"""The expert: a small actor-critic over moves, which practises by PPO and only ever in character.

A step of practice costs about a hundredth of a language model's step. So the expert does most of
the exploring, and the model spends its few samples on what has been found.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core import seeds
from tiltyard.core.payloads import Array, Metrics
from tiltyard.monsters.policy.moves import NO_MOVE
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.policies import objectives
from tiltyard.policies.networks.distributions import MASKED_LOGIT
from tiltyard.policies.networks.normalisers import RunningMoments
from tiltyard.policies.optimiser import ClippedAdam

GAMMA, _LAMBDA = 0.997, 0.7  # by tick, and by step
_ENTITIES, _WIDTH = 2, 64  # The expert sees only so many entities, the nearest.
_LEAST_VARIANCE = 0.05  # This keeps a rare flag from becoming a huge input.
_EPOCHS, _MINIBATCH, _CLIP = 2, 700, 0.2
_FIGHTS, _LEAST_TICKS = 1024, 32  # Less practice has fewer fights, and not shorter stretches.


class Expert(nn.Module):
    """An actor and a critic on the game's own features, which are more than a prompt has.

    A move's score is a sum of outputs: one for each node above its execution, and one for its
    other execution. So what is learned of a tactic holds for all of its moves.
    """

    practised: Tensor  # ticks

    def __init__(self, prompter: GamePrompter) -> None:
        super().__init__()
        outline, abstraction = prompter.spec.outline, prompter.spec.observer.abstraction
        self._parts = torch.from_numpy(prompter.moves.parts)
        seen = np.r_[: _ENTITIES * outline.entity_width, outline.own.start : abstraction.past.start]
        facts = [outline.features.index(name) for name in prompter.facts]
        self._columns = np.array(list(dict.fromkeys([*facts, *seen.tolist()])))
        self._scale = 4 / np.abs(abstraction.ranges[:, self._columns]).max(0).clip(1e-9)
        width = len(self._columns) + len(prompter.moves.paths)
        self.actor, self.critic = _layers(width, len(self._parts)), _layers(width, 1)
        self.moments = RunningMoments(width)
        self.register_buffer("practised", torch.zeros((), dtype=torch.int64))

    def inputs(self, features: Array, masks: Array) -> Tensor:
        """Return the networks' input. A square root sets near and touching further apart."""
        scaled = np.nan_to_num(features[:, self._columns]) * self._scale
        roots = np.copysign(np.sqrt(np.abs(scaled)), scaled)
        return torch.from_numpy(np.hstack([roots, masks], dtype=np.float32))

    def _standardise(self, inputs: Tensor) -> Tensor:
        scale = (self.moments.variance + _LEAST_VARIANCE).rsqrt()
        return (inputs - self.moments.mean.float()) * scale.float()

    def log_probs(self, inputs: Tensor, allowed: Tensor) -> Tensor:
        """Return [rows, moves]: the log-probability of each move, among those `allowed`."""
        scores: Tensor = self.actor(self._standardise(inputs)) @ self._parts
        return scores.masked_fill(~allowed, MASKED_LOGIT).log_softmax(1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the discounted reward that the critic expects from each state on."""
        return self.critic(self._standardise(inputs))[:, 0]  # type: ignore[no-any-return]

    @torch.no_grad()
    def values(self, inputs: Tensor) -> Array:
        """Return the critic's values as an array."""
        return np.asarray(self(inputs).numpy())

    @torch.no_grad()
    def rank(self, features: Array, masks: Array, allowed: Array) -> Array:
        """Return `log_probs` for these observations, as an array."""
        inputs = self.inputs(features, masks)
        return np.asarray(self.log_probs(inputs, torch.from_numpy(allowed)).numpy())


def _layers(inputs: int, outputs: int) -> nn.Sequential:
    """The last layer starts at zero: every move is as likely as any other, and is worth nothing."""
    hidden = [(nn.Linear(*widths), nn.ReLU()) for widths in pairwise([inputs, _WIDTH, _WIDTH])]
    last = nn.Linear(_WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*hidden[0], *hidden[1], last)


class PracticeSteps(NamedTuple):
    """Steps that the expert has played. Each array has a row for each step."""

    inputs: Array
    allowed: Array
    moves: Array
    log_probs: Array
    returns: Array
    advantages: Array


class Tick(NamedTuple):
    """One tick of a batch of fights."""

    rows: Array  # the fights in which a step began
    values: Array  # what the critic expected of those
    rewards: Array  # [fights]
    ended: Array  # [fights]


def step_returns(ticks: Sequence[Tick], last_values: Array, gamma: float, mix: float) -> Array:
    """Return the lambda-return of each step, in the order in which the steps began.

    Rewards are discounted by the tick. At the start of each later step, the share `mix` of what
    really followed is blended with the critic's value.
    """
    ahead, parts = last_values, []
    for tick in reversed(ticks):
        ahead = (tick.rewards + gamma * ahead * ~tick.ended).astype(np.float32)
        parts.append(ahead[tick.rows])
        ahead[tick.rows] = mix * parts[-1] + (1 - mix) * tick.values
    return np.concatenate(parts[::-1])


class Practice:
    """Fights that the expert plays without end, about `ticks` ticks in all at each call."""

    def __init__(self, prompter: GamePrompter, ticks: int, rng: np.random.Generator) -> None:
        count = min(max(ticks // _LEAST_TICKS, 1), _FIGHTS)
        self._prompter, self._rng, self._length = prompter, rng, -(-ticks // count)
        self._match = prompter.spec.open(count)
        self._match.lore = None  # Its moves are in character, so nothing need be counted.
        self._held = np.full(count, NO_MOVE)
        self._match.begin(self._seeds(count))

    def _seeds(self, count: int) -> list[int]:
        return list(map(int, self._rng.integers(seeds.TRAINING_SEEDS, size=count)))

    @torch.no_grad()
    def play(self, expert: Expert) -> tuple[PracticeSteps, list[bool]]:
        """Play on, and return the steps, and whether each fight that ended was won."""
        match, moves = self._match, self._prompter.moves
        chosen, ticks, wins = [], [], list[bool]()
        for _ in range(self._length):
            features, masks = match.observation[:2]
            is_due = (moves.actions(self._held, masks) == NO_MOVE) | moves.is_free(features, masks)
            is_due[over := match.over] = False
            rows = np.flatnonzero(is_due)
            chosen.append(self._choose(expert, features[rows], masks[rows]))
            self._held[rows] = chosen[-1][2]
            turn = match.step(moves.actions(self._held, masks).clip(0), self._seeds(len(over)))
            ended = turn.terminated | turn.truncated
            wins += turn.info["success"][ended].tolist() if ended.any() else []
            ticks.append((rows, turn.rewards, ended))
        inputs, *columns = map(np.concatenate, zip(*chosen, strict=True))
        values = expert.values(torch.from_numpy(inputs))
        by_tick = np.split(values, np.cumsum([len(rows) for rows, *_ in ticks[:-1]]))
        played = [Tick(rows, own, *rest) for (rows, *rest), own in zip(ticks, by_tick, strict=True)]
        last_values = expert.values(expert.inputs(*match.observation[:2]))
        returns = step_returns(played, last_values, GAMMA, _LAMBDA)
        return PracticeSteps(inputs, *columns, returns, returns - values), wins  # type: ignore[call-arg]

    def _choose(self, expert: Expert, features: Array, masks: Array) -> tuple[Array, ...]:
        inputs, allowed = (
            expert.inputs(features, masks),
            self._prompter.in_character(features, masks),
        )
        log_probs = expert.log_probs(inputs, torch.from_numpy(allowed))
        totals = log_probs.exp().cumsum(1)
        draws = torch.from_numpy(1 - self._rng.random((len(masks), 1), np.float32))
        moves = torch.searchsorted(totals, draws * totals[:, -1:])
        return (
            inputs.numpy(),
            allowed,
            moves[:, 0].numpy(),
            log_probs.gather(1, moves)[:, 0].numpy(),
        )

    def close(self) -> None:
        """Close the game."""
        self._match.game.close()


def improve(
    expert: Expert,
    optimiser: ClippedAdam,
    played: Sequence[PracticeSteps],
    lr: float,
    entropy_coef: float,
    rng: np.random.Generator,
) -> Metrics:
    """Make one update of PPO, and return the entropy and how well the critic had predicted."""
    steps = PracticeSteps(*map(np.concatenate, zip(*played, strict=True)))
    if not (count := len(steps.moves)):
        return {}
    expert.moments.add(steps.inputs)
    explained = objectives.explained_variance(steps.returns - steps.advantages, steps.returns)
    steps = steps._replace(advantages=objectives.standardise(steps.advantages))
    for _ in range(_EPOCHS):
        for rows in np.array_split(rng.permutation(count), -(-count // _MINIBATCH)):
            inputs, allowed, moves, old, returns, advantages = (
                torch.from_numpy(column[rows]) for column in steps
            )
            log_probs = expert.log_probs(inputs, allowed).clamp(min=-30)
            ratios = (log_probs.gather(1, moves[:, None])[:, 0] - old).exp()
            entropy = -(log_probs.exp() * log_probs).sum(1).mean()
            policy_loss = objectives.clipped_surrogate(ratios, advantages, _CLIP).mean()
            value_loss = (expert(inputs) - returns).square().mean()
            optimiser.step(policy_loss + value_loss - entropy_coef * entropy, lr)
    return {"expert_entropy": entropy.item(), "expert_explained_variance": explained}
