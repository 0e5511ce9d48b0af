"""The collector: plays its share of the environments, one whole rollout for each call."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from tiltyard.actors.curriculum import draw_lessons
from tiltyard.actors.late_rewards import LateRewards
from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, Cancelled
from tiltyard.core.payloads import Array, Broadcast, Envelope, Segment, Settings
from tiltyard.core.spaces.layouts import Packing
from tiltyard.envs.batch import StepResult
from tiltyard.envs.probe import Environment
from tiltyard.policies.blueprint import Blueprint, write_weights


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
        # These are random, so that no column of a replacement seems to continue an earlier one.
        self._serials = np.random.default_rng().integers(2**62, size=self._envs.rows)
        self._episodes = _EpisodeTally(self._envs.rows)
        self._late_rewards = LateRewards() if environment.agents else None
        self._first_seed = seeds.first_training_seed(seed, first_update) + envs[0]
        self._lesson_rng = seeds.generator(seed, "lessons", envs[0], first_update)
        try:  # This happens only once, since episodes run on across rollouts.
            if self._envs.lesson_tracker:
                self._envs.lesson_tracker.assign(len(environment.lessons) - 1)
            self._envs.reset(self._first_seed)
        except BaseException:
            self.close()
            raise

    @torch.no_grad()
    def collect(self, broadcast: Broadcast, settings: Settings) -> tuple[Envelope, Segment]:
        """Play one rollout with these weights, and return its envelope and its payload."""
        if self._envs.lesson_tracker and "lesson" in settings:
            self._envs.lesson_tracker.assign(
                draw_lessons(settings, self._envs.count, self._lesson_rng)
            )
            if self._version < 0:  # The first episodes began before there was a lesson.
                self._envs.reset(self._first_seed)
        if broadcast.version != self._version:
            write_weights(self._mode.network, broadcast.weights)
            self._version = broadcast.version
        self._serials = self._serials + 1
        steps, seconds = self._play(settings)
        segment, outcomes = self._stack(steps), [step.outcome for step in steps]
        if self._late_rewards:
            segment = self._late_rewards.credit(segment, outcomes)
        returns, lengths = self._episodes.add(outcomes)
        count, infos = int(segment.valid.sum()), self._envs.infos.take()
        envelope = Envelope(
            self._version, count, segment.size_bytes, settings, returns, lengths, seconds, infos
        )
        return envelope, segment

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
