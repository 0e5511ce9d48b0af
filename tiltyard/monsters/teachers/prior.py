"""The search's prior over moves: a linear policy on the facts that a prompt gives.

Looking two seconds ahead cannot tell that a summons pays off in ten. So the weights are trained by
PPO on whole simulated fights. They see no more than the prompt does, which is what lets a language
model learn the same choices.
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
    """A linear score for each move.

    A move has a weight for each node above its execution, and one for its other execution.
    """

    def __init__(self, prompter: GamePrompter, weights: Array | None = None) -> None:
        self.prompter, tree = prompter, prompter.spec.side.tree
        moves, count = prompter.moves, len(prompter.moves)
        self.parts = np.zeros((len(tree.nodes) + len(tree.paths), count), np.float32)
        self.parts[tree.ancestors[moves.first].T, np.arange(count)] = 1
        self.parts[len(tree.nodes) + moves.second, np.arange(count)] = 1
        shape = len(prompter.facts) + len(tree.paths) + 1, len(self.parts)
        self.weights = np.zeros(shape, np.float32) if weights is None else weights

    def inputs(self, features: Array, masks: Array) -> Array:
        """Return the model's inputs. A square root sets near and touching further apart."""
        facts = self.prompter.scaled_facts(features)
        roots = 2 * np.sign(facts) * np.sqrt(np.abs(facts))
        return np.hstack([roots, masks, np.ones((len(masks), 1))], dtype=np.float32)

    def logits(self, features: Array, masks: Array) -> Array:
        """Return [rows, moves] scores, which are -inf for moves that are out of character."""
        sums = self.inputs(features, masks) @ self.weights @ self.parts
        return np.where(self.prompter.in_character(features, masks), sums, -np.inf)

    def best_unconstrained(self, features: Array, masks: Array) -> Array:
        """Return the move that each row would favour with no lore and no soft rule."""
        sums = self.inputs(features, masks) @ self.weights @ self.parts
        return np.asarray(np.where(self.prompter.allowed(features, masks), sums, -np.inf).argmax(1))

    def explain(self, features: Array, masks: Array, logits: Array) -> list[str]:
        """Name the fact that does most to put each row's best move ahead of its second best."""
        second, first = np.argsort(logits, axis=1)[:, -2:].T if len(logits.T) > 1 else (0, 0)
        lead = (self.weights @ (self.parts[:, first] - self.parts[:, second])).T
        terms = self.inputs(features, masks) * lead
        facts = len(self.prompter.facts)
        terms[:, facts] = terms[:, facts:].sum(1)
        names = [*self.prompter.facts, READY]
        return [names[place] for place in terms[:, : facts + 1].argmax(1)]


class _Samples(NamedTuple):
    rows: Array
    inputs: Array
    allowed: Array
    moves: Array
    log_probs: Array
    critic_input: Array


def train_prior(
    prompter: GamePrompter, ticks: int, seed: int, cancelled: Callable[[], bool]
) -> Array:
    """Train the prior's weights for about this many ticks, and return them."""
    prior = MovePrior(prompter)
    rng = seeds.generator(seed, "practice")
    match = prompter.spec.open(_FIGHTS)
    with closing(match.game):
        trainer = _PriorTrainer(prior, match, rng)
        rounds = -(-ticks // (_FIGHTS * _TICKS))
        for done in range(rounds):
            if cancelled():
                raise Cancelled
            trainer.update(_LR * (1.05 - done / rounds))
    return prior.weights


class _PriorTrainer:
    def __init__(self, prior: MovePrior, match: Match, rng: np.random.Generator) -> None:
        self._prior, self._match, self._rng = prior, match, rng
        self._moves, outline = prior.prompter.moves, match.observer.outline
        self._columns = np.r_[
            : outline.entity_width, outline.own.start : match.observer.abstraction.past.start
        ]
        self._scale = 1 / np.abs(match.observer.abstraction.ranges[:, self._columns]).max(0)
        self._weights = nn.Parameter(torch.from_numpy(prior.weights))  # They share memory.
        self._critic = nn.Sequential(nn.Linear(len(self._columns), 64), nn.ReLU(), nn.Linear(64, 1))
        groups: Any = [{"params": [self._weights]}, {"params": self._critic.parameters()}]
        self._optimiser = torch.optim.Adam(groups, _CRITIC_LR, fused=True)
        self._held = np.full(_FIGHTS, NO_MOVE)
        match.begin(self._seeds(_FIGHTS))

    def _seeds(self, count: int) -> list[int]:
        return list(map(int, self._rng.integers(seeds.TRAINING_SEEDS, size=count)))

    def update(self, lr: float) -> None:
        ticks = [self._tick() for _ in range(_TICKS)]
        returns, advantages = self._returns(ticks)
        columns = zip(*(samples[1:] for samples, *_ in ticks), strict=True)
        data = [*map(np.concatenate, columns), returns, objectives.standardise(advantages)]
        self._optimiser.param_groups[0]["lr"] = lr
        for _ in range(_EPOCHS):
            for rows in np.array_split(self._rng.permutation(len(returns)), _MINIBATCHES):
                self._optimiser.zero_grad()
                self._loss(*(torch.from_numpy(column[rows]) for column in data)).backward()
                self._optimiser.step()

    def _tick(self) -> tuple[_Samples, Array, Array]:
        features, masks = self._match.observation[:2]
        is_over = self._moves.actions(self._held, masks) == NO_MOVE
        rows = np.flatnonzero(is_over | self._moves.is_free(features, masks))
        inputs = self._prior.inputs(features[rows], masks[rows])
        allowed = self._prior.prompter.in_character(features[rows], masks[rows])
        with torch.no_grad():
            logs = self._log_probs(torch.from_numpy(inputs), torch.from_numpy(allowed)).numpy()
        totals = np.exp(logs).cumsum(1)
        moves = (totals < (1 - self._rng.random((len(rows), 1))) * totals[:, -1:]).sum(1)
        self._held[rows] = moves
        log_probs = logs[np.arange(len(rows)), moves]
        critic_input = self._critic_input(features[rows])
        actions = self._moves.actions(self._held, masks)
        turn = self._match.step(actions, self._seeds(len(self._match.over)))
        samples = _Samples(rows, inputs, allowed, moves, log_probs, critic_input)
        return samples, turn.rewards, turn.terminated | turn.truncated

    def _critic_input(self, features: Array) -> Array:
        return np.asarray(features[:, self._columns] * self._scale)

    @torch.no_grad()
    def _returns(self, ticks: list[tuple[_Samples, Array, Array]]) -> tuple[Array, Array]:
        def values(critic_input: Array) -> Array:
            return np.asarray(self._critic(torch.from_numpy(critic_input))[:, 0].numpy())

        ahead, columns = values(self._critic_input(self._match.observation.features)), []
        for samples, rewards, ended in reversed(ticks):
            ahead = (rewards + _GAMMA * ahead * ~ended).astype(np.float32)
            returns, expected = ahead[samples.rows], values(samples.critic_input)
            ahead[samples.rows] = _LAMBDA * returns + (1 - _LAMBDA) * expected
            columns.append([returns, returns - expected])
        returns, advantages = np.concatenate(columns[::-1], axis=1)
        return returns, advantages

    def _log_probs(self, inputs: Tensor, allowed: Tensor) -> Tensor:
        sums = inputs @ (self._weights @ torch.from_numpy(self._prior.parts))
        return sums.masked_fill(~allowed, MASKED_LOGIT).log_softmax(1)

    def _loss(self, *columns: Tensor) -> Tensor:
        inputs, allowed, moves, old_log_probs, critic_input, returns, advantages = columns
        logs = self._log_probs(inputs, allowed).clamp(min=-60)
        ratios = (logs.gather(1, moves[:, None])[:, 0] - old_log_probs).exp()
        policy = objectives.clipped_surrogate(ratios, advantages, _CLIP)
        value = (self._critic(critic_input)[:, 0] - returns).square()
        return (policy + value + _ENTROPY * (logs.exp() * logs).sum(1)).mean()  # type: ignore[no-any-return]
