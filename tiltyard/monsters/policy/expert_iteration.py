"""Expert iteration in a game (Anthony et al. 2017, arXiv:1705.08439): the stages `srl` and `rlvr`.

The language model plays, and every state that it reaches is a group. The group's moves are the
model's own attempts that are in character, and the favourites of the expert, which practises all
the while. Each move gets a share:

    share = the expert's probability * exp(the value of the move's branch / branch_temperature)
    loss  = -sum over the moves of share * log p(the reply that makes the move)

An attempt with a fault gets no share. Without a `branch_temperature` the shares are the expert's.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Completion, Group, Metrics, Settings, Tally, TokenSequence
from tiltyard.core.schedules import NonNegative
from tiltyard.monsters.policy import prompts
from tiltyard.monsters.policy.branches import improved_policy, try_branches
from tiltyard.monsters.policy.expert import Expert, PracticeSteps, improve
from tiltyard.monsters.policy.game_task import GameTask
from tiltyard.monsters.policy.moves import CHANGES, NO_MOVE
from tiltyard.monsters.policy.verifier import FightBatch, StepCheck, check_replies
from tiltyard.policies.base import Stateful
from tiltyard.policies.lm.base import ScoredGroup, TextCollect, TextLearn, TextPolicy, TextRollout
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.lm.network import token_counts
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.tasks.interface import DatasetType, Example, Problem, Score, Task
from tiltyard.tasks.solutions import OPEN

PLAY_METRICS = ("success_rate", "lore_adherence", "violation_rate", "character_rate", "same_move")
_LEAST_SHARE = 0.04  # A move with less is neither suggested nor trained on.
_REST_WEIGHT = 0.3  # of each token that follows the statement of the move
_NO_REASON = "model", ""
_STAGGER = (
    32  # Fights begin with up to so many of the expert's steps, so that they are not in step.
)
_INSPECTED = 16  # The groups that are measured and may be saved as text are at least so many.


class ExpertIterationConfig(TextConfig):
    """The `policy.*` keys of expert iteration, which its page in docs/algorithms describes."""

    lr: NonNegative = 1e-4
    group_size: int = Field(1, ge=1, le=4096)
    minibatches: int = Field(1, ge=1)
    suggestions: int = Field(4, ge=1, le=4096)
    branch_temperature: float | None = Field(0.05, gt=0)
    practice: int = Field(16_384, ge=1, le=2**20)  # ticks in an update
    head_start: int = Field(2_000_000, ge=0)  # ticks
    expert_lr: NonNegative = 2e-3
    expert_entropy_coef: NonNegative = 0.02

    @property
    def steps_per_problem(self) -> int:
        return self.group_size

    @property
    def minibatch_count(self) -> int:
        return self.minibatches


class Experience(NamedTuple):
    """A collector's payload: what the model is to learn, and what the expert has practised."""

    groups: list[Group]
    practice: PracticeSteps


class ExpertIterationLearn(TextLearn[ExpertIterationConfig]):
    """Improves the expert by PPO, and takes a gradient step on each minibatch of the groups."""

    settings = ("lr", "expert_lr", "expert_entropy_coef")
    monitored = (*TextLearn.monitored, "expert_entropy", "expert_explained_variance")

    def __init__(self, expert: Expert, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.expert, self.expert_optimiser = expert, ClippedAdam(expert, None)

    def saved(self) -> Mapping[str, Stateful]:
        return {**super().saved(), "expert_optimiser": self.expert_optimiser}

    def update(self, data: Sequence[Any], settings: Settings) -> Metrics:
        rollouts, played = zip(*data, strict=True)
        rates = settings["expert_lr"], settings["expert_entropy_coef"]
        metrics = improve(self.expert, self.expert_optimiser, played, *rates, self.rng)
        self.expert.practised += self.config.practice
        if not (groups := list(chain(*rollouts))):
            return metrics | {"tokens": 0}
        count = min(self.config.minibatches, len(groups))
        steps = [self._step(groups[first::count], settings["lr"]) for first in range(count)]
        loss, grad_norm = map(fmean, zip(*steps, strict=True))
        tokens = sum(completion.length for completion in chain(*groups))
        return metrics | {"loss": loss, "grad_norm": grad_norm, "tokens": tokens}

    def _step(self, groups: Sequence[Group], lr: float) -> tuple[float, float]:
        """Return the loss for each state, and the gradient's norm."""
        own, network = groups[self.team.share(len(groups))], self.network
        weights = np.concatenate([[], *(one.advantage for one in chain(*own))])
        scaled = torch.tensor(weights / len(groups), dtype=torch.float32, device=network.device)
        batches = network.micro_batches([[one.sequences[0] for one in group] for group in own])
        total = scaled.new_zeros(())
        for batch, part in zip(batches, scaled.split(token_counts(batches)), strict=False):
            loss = -(part * network.forward(batch, temperature=1).log_probs).sum()
            loss.backward()
            total += loss.detach()
        self.team.sum(total)
        return total.item(), self.optimiser.apply(lr).item()


@dataclass
class ExpertIterationCollect(TextCollect[ExpertIterationConfig]):
    """Plays one step in each of its fights, which go on from one rollout to the next."""

    samples = True

    task: GameTask
    expert: Expert = field(init=False)  # The collector writes its weights.
    inspected: int = _INSPECTED
    _fights: FightBatch | None = None

    def __post_init__(self) -> None:
        self._prompter, self._moves = self.task.prompter, self.task.prompter.moves
        self.expert = Expert(self._prompter)
        self._reply = lru_cache(2**16)(self._write_reply)

    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout:
        assert self.generator is not None
        rollout = TextRollout(Tally([*PLAY_METRICS, "cut_off"]))
        if self.expert.practised < self.config.head_start:
            return rollout
        fights = self._fights = self._fights or self._begin(groups)
        features, masks, size = fights.features, fights.masks, self.config.group_size
        states = [Problem(Example(text)) for text in self._prompter.prompts(features, masks)]
        sampled = self.generator.generate(
            self.task, states, [self.config.temperature] * size, self.rng
        )
        began = time.perf_counter()
        replies = ["".join(one.text for one in each.episode.replies) for each in chain(*sampled)]
        checks = check_replies(
            self._prompter, replies, features.repeat(size, 0), masks.repeat(size, 0)
        )
        attempts = [checks[first : first + size] for first in range(0, len(checks), size)]
        shares, changes = self._weigh(fights, attempts)
        best = shares.argmax(1)
        reasons = self._reasons(features, masks, best)
        for row, samples in enumerate(sampled):
            reply = self._reply(best[row], reasons[row], tuple(changes[row].tolist()))
            if samples[0].turns:  # Otherwise the prompt has left no room for a reply.
                rollout.groups.append(self._group(samples[0].turns[0].prompt, reply, shares[row]))
            self._record(rollout, samples, attempts[row], shares[row], reply.text)
        self._play_on(rollout, fights, [first for first, *_ in attempts], best)
        rollout.scoring_seconds = time.perf_counter() - began
        return rollout

    def _begin(self, count: int) -> FightBatch:
        fights = self.task.verifier.keep(count)
        fights.begin(list(map(self._prompter.spec.scenario, self._seeds(count))))
        lengths = self.rng.integers(_STAGGER, size=count)
        for step in range(lengths.max()):
            moves, rows = self._log_probs(fights).argmax(1), np.flatnonzero(lengths > step)
            fights.play(rows, moves[rows], np.ones_like(rows))
            fights.restart(self._seeds(len(fights.endings)))
        return fights

    def _seeds(self, count: int) -> list[int]:
        return list(map(int, self.rng.integers(seeds.TRAINING_SEEDS, size=count)))

    def _log_probs(self, fights: FightBatch) -> Array:
        seen = fights.features, fights.masks
        return self.expert.rank(*seen, self._prompter.in_character(*seen))

    def _weigh(self, fights: FightBatch, attempts: list[list[StepCheck]]) -> tuple[Array, Array]:
        """Return [fights, moves] shares, and how the move with the most changes each stake."""
        log_probs, temperature = self._log_probs(fights), self.config.branch_temperature
        rows, ranked = np.arange(len(attempts)), np.argsort(-log_probs, 1, kind="stable")
        favourite = np.eye(len(self._moves), dtype=bool)[ranked[:, 0]]
        tried = np.zeros_like(favourite)
        tried[rows[:, None], ranked[:, : self.config.suggestions]] = True
        tried = tried & (log_probs >= np.log(_LEAST_SHARE)) | favourite
        for row, checks in enumerate(attempts):
            tried[row, [check.move for check in checks if check.fault is None]] = True
        verifier = self.task.verifier
        branches = try_branches(verifier, self.expert, fights, tried if temperature else favourite)
        values = branches.values if temperature else np.where(tried, 0, -np.inf)
        shares = improved_policy(log_probs, values, temperature or 1)
        return shares, branches.changes[rows, shares.argmax(1)]

    def _reasons(self, features: Array, masks: Array, moves: Array) -> list[tuple[str, str]]:
        """Only a rule is given as a reason, since the prompt may lack what the expert went by."""
        allowed = self._prompter.allowed(features, masks)
        unconstrained = self.expert.rank(features, masks, allowed).argmax(1)
        reasons = [_NO_REASON] * len(moves)
        for row, reason in self._prompter.rule_reasons(features, masks, moves, unconstrained):
            reasons[row] = reason
        return reasons

    def _write_reply(
        self, move: int, reason: tuple[str, str], changes: tuple[int, ...]
    ) -> "_Reply":
        expected = {name: CHANGES[n] for name, n in zip(self._moves.stakes, changes, strict=True)}
        whole = prompts.write_reply(self._moves, move, reason, expected)
        text = self._prompter.written(whole)
        prompt = self.task.prompt(Problem(Example(prompts.QUESTION)))
        ((_, ids),) = self.chat.encode_completions([(prompt, text)])
        if text != whole:  # A terse reply is nothing but the move.
            return _Reply(move, text, ids, len(ids))
        last = len(OPEN + prompts.describe_move(self._moves, move).rstrip()) - 1
        return _Reply(move, text, ids, self.chat.token_at(prompt, ids.tolist(), last) + 1)

    def _group(self, prompt: Array, best: "_Reply", shares: Array) -> Group:
        """The best move has a whole reply. The others need only the tokens that state them."""
        weights = np.full(len(best.ids), _REST_WEIGHT, np.float32)
        weights[: best.stated] = shares[best.move]
        group = [Completion([TokenSequence.of(prompt, best.ids)], advantage=weights)]
        for move in np.flatnonzero(shares >= _LEAST_SHARE).tolist():
            if move != best.move:
                other = self._reply(move, _NO_REASON, (0,) * len(self._moves.stakes))
                weights = np.full(other.stated, shares[move], np.float32)
                sequence = TokenSequence.of(prompt, other.ids[: other.stated])
                group.append(Completion([sequence], advantage=weights))
        return group

    def _record(
        self,
        rollout: TextRollout,
        samples: list[SampledEpisode],
        checks: list[StepCheck],
        shares: Array,
        best_reply: str,
    ) -> None:
        """An attempt's reward is the share that its move has got."""
        scores, best = [], shares.argmax()
        for sample, check in zip(samples, checks, strict=True):
            is_best = bool(check.move == best)
            faults = {"violation_rate": check.is_violation, "character_rate": check.fault is None}
            rollout.tally.add(faults | {"same_move": is_best, "cut_off": sample.cut_off})
            parts = {"well_formed": check.fault != "schema", "rules": check.fault is None}
            reward = 0.0 if check.fault else float(shares[check.move])
            scores.append(Score(reward, parts | {"same_move": is_best}))
        rollout.steps += len(samples)
        rollout.returns += [score.reward or 0.0 for score in scores]
        rollout.lengths += [sample.length for sample in samples]
        if len(rollout.scored) < self.inspected:
            episode = samples[0].episode
            episode.problem = Problem(replace(episode.problem.example, answer=best_reply))
            rollout.scored.append(ScoredGroup(samples, scores, [None] * len(samples), False))

    def _play_on(
        self, rollout: TextRollout, fights: FightBatch, checks: list[StepCheck], best: Array
    ) -> None:
        """Play each first attempt, or the best move where the attempt cannot be played."""
        moves = np.array([check.playable_move for check in checks])
        holds, stand_ins = np.array([check.holds for check in checks]), moves == NO_MOVE
        fights.play(np.arange(len(moves)), np.where(stand_ins, best, moves), holds, stand_ins)
        for ending in fights.endings.values():
            adherence = ending.get("lore_adherence")
            rollout.tally.add({"success_rate": ending["success"], "lore_adherence": adherence})
        fights.restart(self._seeds(len(fights.endings)))


class _Reply(NamedTuple):
    move: int
    text: str
    ids: Array
    stated: int  # So many of its first tokens state the move.


class ExpertIteration(TextPolicy):
    """A language model that learns, in the states that it reaches, from an expert that improves."""

    config_type = ExpertIterationConfig
    learn_mode = ExpertIterationLearn
    collect_mode = ExpertIterationCollect

    @staticmethod
    def dataset_type(config: ExpertIterationConfig, task: Task) -> DatasetType:
        if not isinstance(task, GameTask):
            raise BadInput(f"policy.name={config.name} plays a game. For a text task, use rlvr.")
        return "steps"
