"""The collector: plays its share of the environments, one whole rollout for each call.

A late reward, which reaches an agent after it has left the episode, is credited to its last step.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, Cancelled
from tiltyard.core.payloads import Array, Broadcast, Envelope, PoolDraw, Segment, Settings, Tally
from tiltyard.core.spaces.layouts import Packing
from tiltyard.envs.batch import StepResult
from tiltyard.envs.opponents import opponent_draws
from tiltyard.envs.probe import Environment
from tiltyard.policies.blueprint import Blueprint, write_weights

_Endings = dict[tuple[int, int], tuple[Array, Array | None]]  # by step and row


class CollectConfig(Section):
    """The `collect.*` keys."""

    actors: int = Field(2, ge=1, le=4096)
    steps: int = Field(256, ge=1, le=2**20)
    max_lag: int = Field(0, ge=0, le=1024)
    buffer_mb: float = Field(1024, gt=0)  # This bounds the rollouts ahead of the learner.
    timeout: float | None = Field(300, gt=0, le=86_400)  # This bounds one step or reset.
    cpus: float = Field(0, ge=0, le=1024)  # Each collector reserves these three.
    gpus: float = Field(0, ge=0, le=64)
    resources: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_reserved(self) -> Self:
        for name in sorted({"CPU", "GPU"} & {name.upper() for name in self.resources}):
            raise ValueError(f"give {name}s as collect.{name.lower()}s, not among its resources")
        for name, amount in self.reserved.items():
            if amount < 1e-4 or (name != "CPU" and amount > 1 and amount % 1):
                raise ValueError(
                    f"Ray cannot reserve {amount:g} {name}: give a share of one, or whole ones"
                )
        return self

    @property
    def reserved(self) -> dict[str, float]:
        """The resources that each collector reserves, by Ray's names."""
        asked = {"CPU": self.cpus, "GPU": self.gpus, **self.resources}
        return {name: amount for name, amount in asked.items() if amount}


class _Step(NamedTuple):
    observations: Array
    masks: Array | None
    actions: Array
    columns: Mapping[str, Array]
    outcome: StepResult


class Collector:
    """The role that steps environments with the policy's collect mode."""

    def __init__(
        self,
        environment: Environment,
        blueprint: Blueprint,
        envs: range,
        steps: int,
        seed: int,
        first_update: int,
        cancelled: Callable[[], bool],
    ) -> None:
        self._mode = blueprint.collect_mode(seeds.generator(seed, "collect", envs[0], first_update))
        self._steps = steps
        self._cancelled = cancelled
        self._version = -1
        self._pack = Packing(environment.spaces.observation).pack
        self._envs = environment.open(len(envs), envs[0])
        self._draws = opponent_draws(getattr(self._envs, "envs", [self._envs.first]))
        # These are random, so that no column of a replacement seems to continue an earlier one.
        self._serials = np.random.default_rng().integers(2**62, size=self._envs.rows)
        self._episodes = _EpisodeTally(self._envs.rows)
        self._late_rewards = _LateRewards() if environment.agents else None
        self._first_seed = seeds.first_training_seed(seed, first_update) + envs[0]
        self._lesson_rng = seeds.generator(seed, "lessons", envs[0], first_update)
        try:  # This happens only once, since episodes run on across rollouts.
            if self._envs.lesson_tracker:
                self._envs.lesson_tracker.assign(len(environment.lessons) - 1)
            self._envs.reset(self._first_seed)
            self._envs.rest()
        except BaseException:
            self.close()
            raise

    @torch.no_grad()
    def collect(
        self, broadcast: Broadcast, settings: Settings, draw: PoolDraw | None = None
    ) -> tuple[Envelope, Segment]:
        """Play one rollout with these weights, and return its envelope and its payload."""
        if self._envs.lesson_tracker and "lesson" in settings:
            lessons = draw_lessons(settings, self._envs.count, self._lesson_rng)
            self._envs.lesson_tracker.assign(lessons)
            if self._version < 0:  # The first episodes began before there was a lesson.
                self._envs.reset(self._first_seed)
        if draw:
            for own in self._draws:
                own.set_shares(draw.shares)
        if broadcast.version != self._version:
            write_weights(self._mode.network, broadcast.weights)
            self._version = broadcast.version
        self._serials = self._serials + 1
        steps, seconds = self._play(settings)
        self._envs.rest()
        segment, outcomes = self._stack(steps), [step.outcome for step in steps]
        if self._late_rewards:
            segment = self._late_rewards.credit(segment, outcomes)
        returns, lengths = self._episodes.add(outcomes)
        count, infos = int(segment.valid.sum()), self._envs.infos.take()
        envelope = Envelope(
            self._version, count, segment.size_bytes, settings, returns, lengths, seconds, infos
        )
        results = Tally.merged(own.take_results() for own in self._draws)
        return replace(envelope, results=results), segment

    def _play(self, settings: Settings) -> tuple[list[_Step], dict[str, float]]:
        steps, stepping, began = [], 0.0, time.perf_counter()
        for _ in range(self._steps):
            if self._cancelled():
                raise Cancelled
            observations, masks = self._envs.observations, self._envs.masks
            actions, columns = self._mode.act(observations, masks, settings)
            if actions.shape != (wanted := (len(observations), self._mode.spaces.action.width)):
                raise BadInput(
                    f"The collect mode gave actions shaped {actions.shape}, not {wanted}."
                )
            acted = time.perf_counter()
            outcome = self._envs.step(actions)
            stepping += time.perf_counter() - acted
            # These are copied in case the mode reuses its arrays.
            copied = {name: np.array(column) for name, column in columns.items()}
            steps.append(_Step(self._pack(observations), masks, actions.copy(), copied, outcome))
            if len(outcome.restarted):
                self._mode.reset(outcome.restarted)
        return steps, {"environment": stepping, "inference": time.perf_counter() - began - stepping}

    def _stack(self, steps: list[_Step]) -> Segment:
        observations, masks, actions, columns, outcomes = zip(*steps, strict=True)
        fields = dict(zip(StepResult._fields, zip(*outcomes, strict=True), strict=True))
        terminated, truncated = np.array(fields["terminated"]), np.array(fields["truncated"])
        masked = self._envs.masks is not None
        return Segment(
            observations=np.array([*observations, self._pack(self._envs.observations)]),
            masks=np.array([*masks, self._envs.masks]) if masked else None,
            actions=np.array(actions, np.float32),
            rewards=np.array(fields["rewards"], np.float32),
            terminated=terminated,
            truncated=truncated,
            valid=np.array(fields["valid"]),
            ending_places=np.argwhere(terminated | truncated),
            ending_observations=self._pack(np.concatenate(fields["ending_observations"])),
            ending_masks=np.concatenate(fields["ending_masks"]) if masked else None,
            columns={name: np.array([step[name] for step in columns]) for name in columns[0]},
            serials=self._serials,
        )

    def close(self) -> None:
        """Close the environments."""
        self._envs.close()


def draw_lessons(settings: Settings, count: int, rng: np.random.Generator) -> Array:
    """Return a lesson for each environment: mostly the present one, or else an earlier one."""
    present = int(settings["lesson"]) - 1
    earlier = rng.integers(max(present, 1), size=count)
    return np.where(rng.random(count) < settings["review"], earlier, present)


class _EpisodeTally:
    """The returns and lengths of unfinished episodes, carried from one rollout to the next."""

    def __init__(self, count: int) -> None:
        self._returns = np.zeros(count)
        self._lengths = np.zeros(count, int)

    def add(self, outcomes: Iterable[StepResult]) -> tuple[list[float], list[int]]:
        returns, lengths = [], []
        for outcome in outcomes:
            self._returns += outcome.own_rewards
            self._lengths += outcome.valid
            if len(settled := outcome.settled):
                returns += self._returns[settled].tolist()
                lengths += self._lengths[settled].tolist()
                self._returns[settled] = self._lengths[settled] = 0
        return returns, lengths


@dataclass
class _LastStep:
    step: int | None  # This is None once the step's segment has gone to the learner.
    values: list[Array]  # These are the step's entries in each of `_stepwise`.
    ending: tuple[Array, Array | None]
    late_reward: float = 0.0
    is_withheld: bool = False


class _LateRewards:
    """A record of each agent from its leaving until the episode is over or it joins again.

    Within a rollout, a late reward is added to the agent's last step. If the rollout ends first,
    that step is withheld, and the one before it bootstraps as at a time limit. The step is later
    sent in the agent's empty seat, with its whole reward, as an episode of one step.
    """

    def __init__(self) -> None:
        self._away: dict[int, _LastStep] = {}
        self._pays_late = False  # Most environments never do, and then nothing is withheld.

    def credit(self, segment: Segment, outcomes: Sequence[StepResult]) -> Segment:
        """Change the segment's arrays in place, and return it with its new endings."""
        endings = _endings_of(segment)
        for step, outcome in enumerate(outcomes):
            for row in np.flatnonzero(outcome.rewards * ~outcome.valid).tolist():
                self._away[row].late_reward += outcome.rewards[row]
                self._pays_late = True
                segment.rewards[step, row] = 0
            for row in outcome.ended.tolist():
                values = [array[step, row].copy() for array in _stepwise(segment)]
                self._away[row] = _LastStep(step, values, endings[step, row])
            for row in outcome.settled.tolist():
                _settle(self._away.pop(row), segment, endings, step, row)
        for row, last in self._away.items():
            if last.step is not None and self._pays_late:
                _withhold(segment, endings, last.step, row)
                last.is_withheld = True
            last.step = None
        return _with_endings(segment, endings)


def _stepwise(segment: Segment) -> list[Array]:
    masks = [] if segment.masks is None else [segment.masks]
    flags = segment.terminated, segment.truncated, segment.valid
    taken = segment.observations, segment.actions, segment.rewards
    return [*taken, *flags, *masks, *segment.columns.values()]


def _settle(last: _LastStep, segment: Segment, endings: _Endings, step: int, row: int) -> None:
    if last.step is None and (last.is_withheld or last.late_reward):
        for array, value in zip(_stepwise(segment), last.values, strict=True):
            array[step, row] = value
        endings[step, row] = last.ending
    segment.rewards[step if last.step is None else last.step, row] += last.late_reward


def _withhold(segment: Segment, endings: _Endings, step: int, row: int) -> None:
    mask = None if segment.masks is None else segment.masks[step, row]
    seen = segment.observations[step, row], mask
    # An n-step return from the segment before may still run into this step, and must end here.
    segment.valid[step, row] = segment.terminated[step, row] = segment.rewards[step, row] = False
    segment.truncated[step, row], endings[step, row] = True, seen
    if step and segment.valid[step - 1, row] and (step - 1, row) not in endings:
        segment.truncated[step - 1, row], endings[step - 1, row] = True, seen


def _endings_of(segment: Segment) -> _Endings:
    masks = segment.ending_masks
    return {
        (step, row): (segment.ending_observations[index], None if masks is None else masks[index])
        for index, (step, row) in enumerate(segment.ending_places.tolist())
    }


def _with_endings(segment: Segment, endings: _Endings) -> Segment:
    if not endings:
        return segment
    indices = sorted(endings)
    observations, masks = zip(*(endings[index] for index in indices), strict=True)
    return replace(
        segment,
        ending_places=np.array(indices),
        ending_observations=np.array(observations),
        ending_masks=None if segment.masks is None else np.array(masks),
    )
