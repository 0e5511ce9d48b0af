"""The search's first guess at a move: a weighted sum of what a prompt would say.

Looking two seconds ahead cannot tell that a summons pays off in ten. So the weights are searched
for over whole simulated fights, as a playout policy is. They see no more than the prompt does,
which is what lets a language model learn the same choices.
"""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core import seeds
from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.match import Match
from tiltyard.monsters.policy.moves import NO_MOVE
from tiltyard.monsters.policy.prompts import READY, GamePrompter
from tiltyard.policies import objectives
from tiltyard.policies.networks.distributions import MASKED_LOGIT

_FIGHTS, _TICKS = 512, 96  # in a round
_EPOCHS, _MINIBATCHES = 2, 8
_LR, _CRITIC_LR, _CLIP, _ENTROPY = 4e-3, 3e-3, 0.2, 0.015
_GAMMA, _LAMBDA = 0.995, 0.9  # by tick, and by step


class MovePrior:
    """A move has a weight for each node above its execution, and one for its other execution."""

    def __init__(self, briefing: GamePrompter, weights: Array | None = None) -> None:
        self.briefing, tree = briefing, briefing.spec.side.tree
        moves, count = briefing.moves, len(briefing.moves)
        self.parts = np.zeros((len(tree.nodes) + len(tree.paths), count), np.float32)
        self.parts[tree.ancestors[moves.first].T, np.arange(count)] = 1
        self.parts[len(tree.nodes) + moves.second, np.arange(count)] = 1
        shape = len(briefing.facts) + len(tree.paths) + 1, len(self.parts)
        self.weights = np.zeros(shape, np.float32) if weights is None else weights

    def inputs(self, features: Array, masks: Array) -> Array:
        """The root makes the difference between near and touching count for more."""
        shares = self.briefing.scaled_facts(features)
        roots = 2 * np.sign(shares) * np.sqrt(np.abs(shares))
        return np.hstack([roots, masks, np.ones((len(masks), 1))], dtype=np.float32)

    def likings(self, features: Array, masks: Array) -> Array:
        """[rows, moves], and -inf for those that are not in character."""
        sums = self.inputs(features, masks) @ self.weights @ self.parts
        return np.where(self.briefing.in_character(features, masks), sums, -np.inf)

    def unbound(self, features: Array, masks: Array) -> Array:
        """[rows]: the favourite, were there no lore and no soft rule."""
        sums = self.inputs(features, masks) @ self.weights @ self.parts
        return np.asarray(np.where(self.briefing.allowed(features, masks), sums, -np.inf).argmax(1))

    def grounds(self, features: Array, masks: Array, likings: Array) -> list[str]:
        """What does most to put the favourite ahead of the next best."""
        second, first = np.argsort(likings, axis=1)[:, -2:].T if len(likings.T) > 1 else (0, 0)
        lead = (self.weights @ (self.parts[:, first] - self.parts[:, second])).T
        terms = self.inputs(features, masks) * lead
        facts = len(self.briefing.facts)
        terms[:, facts] = terms[:, facts:].sum(1)
        names = [*self.briefing.facts, READY]
        return [names[place] for place in terms[:, : facts + 1].argmax(1)]


class _Samples(NamedTuple):
    rows: Array
    inputs: Array
    fitting: Array
    moves: Array
    log_probs: Array
    seen: Array  # by the critic


def train_prior(
    briefing: GamePrompter, ticks: int, seed: int, cancelled: Callable[[], bool]
) -> Array:
    """The weights after about so many ticks, by PPO's clipped steps."""
    instinct = MovePrior(briefing)
    rng = seeds.generator(seed, "practice")
    match = briefing.spec.open(_FIGHTS)
    with closing(match.game):
        practice = _PriorTrainer(instinct, match, rng)
        rounds = -(-ticks // (_FIGHTS * _TICKS))
        for done in range(rounds):
            if cancelled():
                raise Cancelled
            practice.improve(_LR * (1.05 - done / rounds))
    return instinct.weights


class _PriorTrainer:
    def __init__(self, instinct: MovePrior, match: Match, rng: np.random.Generator) -> None:
        self._instinct, self._match, self._rng = instinct, match, rng
        self._moves, outline = instinct.briefing.moves, match.observer.outline
        self._seen = np.r_[
            : outline.entity_width, outline.own.start : match.observer.abstraction.past.start
        ]
        self._scale = 1 / np.abs(match.observer.abstraction.ranges[:, self._seen]).max(0)
        self._weights = nn.Parameter(torch.from_numpy(instinct.weights))  # the same memory
        self._critic = nn.Sequential(nn.Linear(len(self._seen), 64), nn.ReLU(), nn.Linear(64, 1))
        groups: Any = [{"params": [self._weights]}, {"params": self._critic.parameters()}]
        self._adam = torch.optim.Adam(groups, _CRITIC_LR, fused=True)
        self._held = np.full(_FIGHTS, NO_MOVE)
        match.begin(self._seeds(_FIGHTS))

    def _seeds(self, count: int) -> list[int]:
        return list(map(int, self._rng.integers(seeds.TRAINING_SEEDS, size=count)))

    def improve(self, rate: float) -> None:
        ticks = [self._tick() for _ in range(_TICKS)]
        returns, advantages = self._returns(ticks)
        columns = zip(*(choices[1:] for choices, *_ in ticks), strict=True)
        data = [*map(np.concatenate, columns), returns, objectives.standardise(advantages)]
        self._adam.param_groups[0]["lr"] = rate
        for _ in range(_EPOCHS):
            for rows in np.array_split(self._rng.permutation(len(returns)), _MINIBATCHES):
                self._adam.zero_grad()
                self._loss(*(torch.from_numpy(column[rows]) for column in data)).backward()
                self._adam.step()

    def _tick(self) -> tuple[_Samples, Array, Array]:
        features, masks = self._match.observation[:2]
        is_over = self._moves.actions(self._held, masks) == NO_MOVE
        rows = np.flatnonzero(is_over | self._moves.is_free(features, masks))
        inputs = self._instinct.inputs(features[rows], masks[rows])
        fitting = self._instinct.briefing.in_character(features[rows], masks[rows])
        with torch.no_grad():
            logs = self._log_probs(torch.from_numpy(inputs), torch.from_numpy(fitting)).numpy()
        totals = np.exp(logs).cumsum(1)
        moves = (totals < (1 - self._rng.random((len(rows), 1))) * totals[:, -1:]).sum(1)
        self._held[rows] = moves
        log_probs = logs[np.arange(len(rows)), moves]
        seen = self._see(features[rows])
        actions = self._moves.actions(self._held, masks)
        turn = self._match.step(actions, self._seeds(len(self._match.over)))
        choices = _Samples(rows, inputs, fitting, moves, log_probs, seen)
        return choices, turn.rewards, turn.terminated | turn.truncated

    def _see(self, features: Array) -> Array:
        return np.asarray(features[:, self._seen] * self._scale)

    @torch.no_grad()
    def _returns(self, ticks: list[tuple[_Samples, Array, Array]]) -> tuple[Array, Array]:
        def values(seen: Array) -> Array:
            return np.asarray(self._critic(torch.from_numpy(seen))[:, 0].numpy())

        ahead, found = values(self._see(self._match.observation.features)), []
        for choices, rewards, ended in reversed(ticks):
            ahead = (rewards + _GAMMA * ahead * ~ended).astype(np.float32)
            returns, expected = ahead[choices.rows], values(choices.seen)
            ahead[choices.rows] = _LAMBDA * returns + (1 - _LAMBDA) * expected
            found.append([returns, returns - expected])
        returns, advantages = np.concatenate(found[::-1], axis=1)
        return returns, advantages

    def _log_probs(self, inputs: Tensor, fitting: Tensor) -> Tensor:
        sums = inputs @ (self._weights @ torch.from_numpy(self._instinct.parts))
        return sums.masked_fill(~fitting, MASKED_LOGIT).log_softmax(1)

    def _loss(self, *columns: Tensor) -> Tensor:
        inputs, fitting, moves, before, seen, returns, advantages = columns
        logs = self._log_probs(inputs, fitting).clamp(min=-60)
        ratios = (logs.gather(1, moves[:, None])[:, 0] - before).exp()
        policy = objectives.clipped_surrogate(ratios, advantages, _CLIP)
        value = (self._critic(seen)[:, 0] - returns).square()
        return (policy + value + _ENTROPY * (logs.exp() * logs).sum(1)).mean()  # type: ignore[no-any-return]
