"""The planners, which propose a fight's steps by search or by a language model, and their role."""

import random
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, product, starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core import seeds
from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.match import Match
from tiltyard.monsters.game.spec import Scenario
from tiltyard.monsters.policy import prompts
from tiltyard.monsters.policy.moves import NO_MOVE, MalformedStep
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.policy.verifier import (
    CLEAR_MARGIN,
    FightBatch,
    StepCheck,
    StepVerifier,
    episode_reward,
    moves_and_holds,
)
from tiltyard.monsters.teachers.model import TeacherModel, open_teacher
from tiltyard.monsters.teachers.questions import MAX_THOUGHT, Question, TeachersConfig
from tiltyard.monsters.teachers.trajectories import FORMAT, Trajectory, TrajectoryStep
from tiltyard.policies import objectives
from tiltyard.policies.networks.distributions import MASKED_LOGIT
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import find_action

_EXPLORATION = 0.05  # the share of steps that are trials, in each variant but the first
_REVISION_PROMPT = "The verifier rejects that step. {why} Give the step again, corrected."
_REPAIR_PROMPT = (
    "This reply should hold one action as JSON, and does not. {why} Write that same action "
    "properly. Change none of its choices.\n\n{reply}"
)
_FIGHTS, _TICKS = 512, 96  # in a round
_EPOCHS, _MINIBATCHES = 2, 8
_LR, _CRITIC_LR, _CLIP, _ENTROPY = 4e-3, 3e-3, 0.2, 0.015
_GAMMA, _LAMBDA = 0.995, 0.9  # by tick, and by step


@dataclass(frozen=True)
class PlannerSpec:
    """All that a planner's process is given."""

    prompter: GamePrompter
    teachers: TeachersConfig
    lore: Mapping[str, str]  # the dossier as a prompt for each situation, and under "" for others
    revisions: int
    max_steps: int | None
    made_by: dict[str, Any]


@dataclass
class _StepRequest:
    """One step that is wanted, in one fight."""

    row: int
    trajectory: Trajectory
    number: int  # of the step, from 0
    prompt: str
    rejected: list[tuple[str, StepCheck]] = field(default_factory=list)


class _Proposal(NamedTuple):
    reply: str
    is_trial: bool = False  # whether it explores, and so is not to be imitated
    is_worse: bool | None = None  # Only a planner that has looked ahead knows this.


_Accepted = tuple[_StepRequest, _Proposal, StepCheck]
_Planner = Callable[[FightBatch, Sequence[_StepRequest]], list[_Proposal]]


class PlannerRole:
    """The role that plays scenarios: a planner proposes each step, and the verifier checks it."""

    def __init__(self, spec: PlannerSpec, cancelled: Callable[[], bool]) -> None:
        self._spec, self._cancelled = spec, cancelled
        self._prompter = spec.prompter
        self._verifier = StepVerifier(spec.prompter)
        self._teacher = open_teacher(spec.teachers, "planner", cancelled)
        self._repairer = open_teacher(spec.teachers, "verifier", cancelled)

    def practise(self, ticks: int, seed: int) -> Array:
        """Train the search's prior for about this many ticks, and return its weights."""
        spec = self._prompter.spec  # The prior's moves keep to the lore, which need not be counted.
        unmeasured = replace(spec, match_config=spec.match_config._replace(lore=None))
        prior, match = _MovePrior(self._prompter), unmeasured.open(_FIGHTS)
        with closing(match.game):
            trainer = _PriorTrainer(prior, match, seeds.generator(seed, "practice"))
            rounds = -(-ticks // (_FIGHTS * _TICKS))
            for done in range(rounds):
                if self._cancelled():
                    raise Cancelled
                trainer.update(_LR * (1.05 - done / rounds))
        return prior.weights

    def play(self, seeds: Sequence[int], variants: int, prior: Array | None) -> list[Trajectory]:
        """Play each variant of these seeds' scenarios. Only the search needs the `prior`."""
        planner: _Planner
        if self._teacher:
            planner = _ModelPlanner(self._prompter, self._teacher, self._spec.lore).propose
        else:
            assert prior is not None
            planner = _SearchPlanner(self._verifier, prior).propose
        scenarios = list(map(self._prompter.spec.scenario, seeds))
        fights = self._verifier.begin([scenario for scenario in scenarios for _ in range(variants)])
        trajectories = list(starmap(self._new_trajectory, product(scenarios, range(variants))))
        rows, number = fights.running, 0
        while len(rows) and number != self._spec.max_steps:
            texts = self._prompter.prompts(fights.features[rows], fights.masks[rows])
            requests = [
                _StepRequest(row, trajectories[row], number, prompt)
                for row, prompt in zip(rows.tolist(), texts, strict=True)
            ]
            rows = self._apply(fights, self._propose_and_revise(planner, fights, requests))
            rows, number = np.intersect1d(rows, fights.running), number + 1
        for row, trajectory in enumerate(trajectories):
            _record_outcome(trajectory, fights, row)
        return trajectories

    def _new_trajectory(self, scenario: Scenario, variant: int) -> Trajectory:
        game = self._prompter.spec
        return Trajectory(
            format=FORMAT,
            game=game.declaration.name,
            species=game.species,
            family=game.family,
            scenario=scenario.name,
            seed=scenario.seed,
            settings=scenario.settings,
            variant=variant,
            made_by=self._spec.made_by,
            lore=game.files.get("lore"),
        )

    def _propose_and_revise(
        self, planner: _Planner, fights: FightBatch, requests: list[_StepRequest]
    ) -> list[_Accepted]:
        """Return the accepted steps. A fight whose last revision is rejected ends there."""
        accepted: list[_Accepted] = []
        for _ in range(1 + self._spec.revisions):
            if self._cancelled():
                raise Cancelled
            proposals, checks = self._check(fights, requests, planner(fights, requests))
            for request, proposal, check in zip(requests, proposals, checks, strict=True):
                if check.fault:
                    request.rejected.append((proposal.reply, check))
                    request.trajectory.rejections.append(check.fault)
                else:
                    accepted.append((request, proposal, check))
            if not (requests := list(compress(requests, [check.fault for check in checks]))):
                break
        for request in requests:
            request.trajectory.gave_up = request.rejected[-1][1].why
        return accepted

    def _check(
        self, fights: FightBatch, requests: list[_StepRequest], proposals: list[_Proposal]
    ) -> tuple[list[_Proposal], list[StepCheck]]:
        rows = np.array([request.row for request in requests])
        checks = self._verifier.check(fights, rows, [proposal.reply for proposal in proposals])
        broken = [index for index, check in enumerate(checks) if check.fault == "schema"]
        if self._repairer and broken:
            faults = [(proposals[index].reply, checks[index].why) for index in broken]
            replies = _repair_replies(self._prompter, self._repairer, faults)
            rechecks = self._verifier.check(fights, rows[broken], replies)
            for index, reply, check in zip(broken, replies, rechecks, strict=True):
                requests[index].trajectory.repairs += check.fault != "schema"
                proposals[index], checks[index] = _Proposal(reply), check
        return proposals, checks

    def _apply(self, fights: FightBatch, accepted: list[_Accepted]) -> Array:
        """Play and record the accepted steps, and return the rows that have moved."""
        rows = np.array([request.row for request, *_ in accepted], int)
        if not accepted:
            return rows
        checks = [check for *_, check in accepted]
        worse = [proposal.is_worse for _, proposal, _ in accepted]
        if None in worse:
            worse = self._verifier.are_worse(fights, rows, checks).tolist()
        for (request, proposal, _), is_worse in zip(accepted, worse, strict=True):
            step = TrajectoryStep(prompt=request.prompt, reply=proposal.reply, worse=is_worse)
            step.trial, step.revisions = proposal.is_trial, len(request.rejected)
            request.trajectory.steps.append(step)
        fights.play(rows, *moves_and_holds(checks))
        return rows

    def close(self) -> None:
        """Close the games that the verifier has opened."""
        self._verifier.close()


def _record_outcome(trajectory: Trajectory, fights: FightBatch, row: int) -> None:
    metrics = fights.metrics(row)
    trajectory.won = bool(metrics.get("success"))
    trajectory.lore_adherence = metrics.get("lore_adherence")
    trajectory.game_return = round(float(fights.returns[row]), 4)
    violations = sum(fault in ("schema", "rules") for fault in trajectory.rejections)
    worse = sum(step.worse for step in trajectory.steps)
    trajectory.reward = episode_reward(trajectory.won, violations, worse)


class _SearchPlanner:
    """A planner that takes the prior's best move, unless a look ahead finds a better one."""

    def __init__(self, verifier: StepVerifier, weights: Array) -> None:
        self._verifier, self._prompter = verifier, verifier.prompter
        self._prior = _MovePrior(verifier.prompter, weights)
        self._moves = verifier.prompter.moves

    def propose(self, fights: FightBatch, requests: Sequence[_StepRequest]) -> list[_Proposal]:
        rows = np.array([request.row for request in requests])
        features, masks = fights.features[rows], fights.masks[rows]
        logits = self._prior.logits(features, masks)
        favourites = logits.argmax(1)
        guesses = np.array(list(map(self._explore, requests, logits)))
        gains = self._verifier.compare(fights, rows, guesses)
        is_close = gains >= gains.max(1, keepdims=True) - CLEAR_MARGIN
        is_trial = guesses != favourites
        moves = np.where(is_trial, guesses, np.where(is_close, logits, -np.inf).argmax(1))

        reasons = [("practice", fact) for fact in self._prior.explain(features, masks, logits)]
        unconstrained = self._prior.best_unconstrained(features, masks)
        for index, reason in self._prompter.rule_reasons(features, masks, moves, unconstrained):
            reasons[index] = reason
        for index in np.flatnonzero(moves != favourites).tolist():
            passed_over = "/".join(self._moves.paths[self._moves.first[favourites[index]]])
            reasons[index] = "trial" if is_trial[index] else "search", passed_over

        changes = self._verifier.simulate(fights, rows, moves, np.ones_like(moves))
        replies = map(partial(prompts.write_reply, self._moves), moves.tolist(), reasons, changes)
        is_worse = ~is_close[np.arange(len(moves)), moves]
        return list(map(_Proposal, replies, is_trial.tolist(), is_worse.tolist()))

    def _explore(self, request: _StepRequest, logits: Array) -> int:
        """Choose a first guess. Later variants leave the best move early, and then at random."""
        favourite, variant = int(logits.argmax()), request.trajectory.variant
        if not variant:
            return favourite
        rng = random.Random(f"{request.trajectory.seed} {variant} {request.number}")
        if request.number != variant and rng.random() >= _EXPLORATION:
            return favourite
        others = np.isfinite(logits) & (self._moves.first != self._moves.first[favourite])
        return int(rng.choice(np.flatnonzero(others).tolist() or [favourite]))


@dataclass
class _ModelPlanner:
    """A planner that asks a language model for each step."""

    prompter: GamePrompter
    teacher: TeacherModel
    lore: Mapping[str, str]

    def propose(self, fights: FightBatch, requests: Sequence[_StepRequest]) -> list[_Proposal]:
        questions = [self._question(fights, request) for request in requests]
        return list(map(_Proposal, self.teacher.ask(questions)))

    def _question(self, fights: FightBatch, request: _StepRequest) -> Question:
        """Build the question. A revision's schema leaves out what the verifier has refuted."""
        prompter, scenario, rows = self.prompter, fights.scenarios[request.row], [request.row]
        lore = self.lore.get(scenario.name.rpartition("#")[0], self.lore[""])
        messages = [
            {"role": "system", "content": f"{prompter.system}\n{lore}".strip()},
            {"role": "user", "content": request.prompt},
        ]
        for text, check in request.rejected:
            messages.append({"role": "assistant", "content": text})
            messages.append({"role": "user", "content": _REVISION_PROMPT.format(why=check.why)})
        checks = [check for _, check in request.rejected]
        has_strayed = any(check.fault == "character" for check in checks)
        narrow = prompter.in_character if has_strayed else prompter.allowed
        moves = np.flatnonzero(narrow(fights.features[rows], fights.masks[rows])[0])
        known = {c.move: c.changes for c in checks if c.changes and c.holds == 1}
        name = f"{scenario.seed} {request.trajectory.variant} {request.number} {len(checks)}"
        seed = zlib.crc32(name.encode()) % 2**31
        return Question(messages, prompter.moves.schema(moves, known), is_step=True, seed=seed)


def _repair_replies(
    prompter: GamePrompter, teacher: TeacherModel, broken: Sequence[tuple[str, str]]
) -> list[str]:
    """Have a model repair malformed replies, each of which comes with what is wrong with it."""
    schema = prompter.moves.schema(np.arange(len(prompter.moves)), {})
    questions = [
        Question([{"role": "user", "content": _REPAIR_PROMPT.format(why=why, reply=text)}], schema)
        for text, why in broken
    ]
    pairs = zip(broken, teacher.ask(questions), strict=True)
    return [_accept_repair(prompter, text, answer) for (text, _), answer in pairs]


def _accept_repair(prompter: GamePrompter, text: str, answer: str) -> str:
    """Return the repaired reply, or the original if the repair makes a choice of its own."""
    action = find_action(answer[answer.find("{") : answer.rfind("}") + 1]) or {}
    try:
        move, holds = prompter.moves.read(action)
    except MalformedStep:
        return text
    chosen = [*prompter.moves.names(move), *action["expected"].values()]
    words = iter(re.findall(r"\w+", text.rpartition("</think>")[2].lower()))
    if not all(word.lower() in words for word in chosen):  # The iterator checks their order too.
        return text
    thought = split_thought(text).thought.replace("<", "")[:MAX_THOUGHT]
    repaired = prompter.moves.write(move, "model", action["expected"], holds)
    return prompts.format_reply(thought, repaired)


class _MovePrior:
    """The search's prior over moves: a linear policy on the facts that a prompt gives.

    Looking two seconds ahead cannot tell that a summons pays off in ten. So the weights are trained
    by PPO on whole simulated fights. They see no more than the prompt does, which is what lets a
    language model learn the same choices. A move has a weight for each node above its execution,
    and one for its other execution.
    """

    def __init__(self, prompter: GamePrompter, weights: Array | None = None) -> None:
        self.prompter, self.parts = prompter, prompter.moves.parts
        shape = len(prompter.facts) + len(prompter.moves.paths) + 1, len(self.parts)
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
        names = [*self.prompter.facts, prompts.READY]
        return [names[index] for index in terms[:, : facts + 1].argmax(1)]


class _Samples(NamedTuple):
    rows: Array
    inputs: Array
    allowed: Array
    moves: Array
    log_probs: Array
    critic_input: Array


class _PriorTrainer:
    def __init__(self, prior: _MovePrior, match: Match, rng: np.random.Generator) -> None:
        self._prior, self._match, self._rng = prior, match, rng
        self._moves, outline = prior.prompter.moves, match.observer.outline
        abstraction = match.observer.abstraction
        self._columns = np.r_[: outline.entity_width, outline.own.start : abstraction.past.start]
        self._scale = 1 / np.abs(abstraction.ranges[:, self._columns]).max(0)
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
