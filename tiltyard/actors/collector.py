"""The collector: plays its share of the environments, one whole rollout for each call."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, Cancelled
from tiltyard.core.payloads import Array, Broadcast, Envelope, Segment, Settings
from tiltyard.envs.batch import Outcome
from tiltyard.envs.probe import Environment
from tiltyard.policies.blueprint import Blueprint, write_weights


class CollectConfig(Section):
    actors: int = Field(2, ge=1, le=4096)
    steps: int = Field(256, ge=1, le=2**20)
    max_lag: int = Field(0, ge=0, le=1024)
    buffer_mb: float = Field(1024, gt=0)  # for rollouts collected ahead of the learner


class _Step(NamedTuple):
    observations: Array
    masks: Array | None
    actions: Array
    columns: Mapping[str, Array]
    outcome: Outcome


class Collector:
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
        self._first_seed: int | None = seeds.first_training_seed(seed, first_update) + envs[0]
        self._episodes = _EpisodeTally(len(envs))
        self._envs = environment.open(len(envs), envs[0])

    @torch.no_grad()
    def collect(self, broadcast: Broadcast, settings: Settings) -> tuple[Envelope, Segment]:
        if broadcast.version != self._version:
            write_weights(self._mode.network, broadcast.weights)
            self._version = broadcast.version
        if self._first_seed is not None:  # only once: episodes run on across rollouts
            self._envs.reset(self._first_seed)
            self._first_seed = None
        steps, seconds = self._play(settings)
        segment = self._stack(steps)
        returns, lengths = self._episodes.add(step.outcome for step in steps)
        count = int(segment.valid.sum())
        envelope = Envelope(
            self._version, count, segment.size_bytes, settings, returns, lengths, seconds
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
            # Copies, in case the mode reuses its arrays.
            copied = {name: np.array(column) for name, column in columns.items()}
            steps.append(_Step(observations, masks, actions.copy(), copied, outcome))
            if len(outcome.restarted):
                self._mode.reset(outcome.restarted)
        return steps, {"environment": stepping, "inference": time.perf_counter() - began - stepping}

    def _stack(self, steps: list[_Step]) -> Segment:
        observations, masks, actions, columns, outcomes = zip(*steps, strict=True)
        found = dict(zip(Outcome._fields, zip(*outcomes, strict=True), strict=True))
        terminated, truncated = np.array(found["terminated"]), np.array(found["truncated"])
        masked = self._envs.masks is not None
        return Segment(
            observations=np.array([*observations, self._envs.observations]),
            masks=np.array([*masks, self._envs.masks]) if masked else None,
            actions=np.array(actions, np.float32),
            rewards=np.array(found["rewards"], np.float32),
            terminated=terminated,
            truncated=truncated,
            valid=np.array(found["valid"]),
            ending_places=np.argwhere(terminated | truncated),
            ending_observations=np.concatenate(found["ending_observations"]),
            ending_masks=np.concatenate(found["ending_masks"]) if masked else None,
            columns={name: np.array([step[name] for step in columns]) for name in columns[0]},
        )

    def close(self) -> None:
        self._envs.close()


class _EpisodeTally:
    """Returns and lengths, carried from one rollout to the next."""

    def __init__(self, count: int) -> None:
        self._returns = np.zeros(count)
        self._lengths = np.zeros(count, int)

    def add(self, outcomes: Iterable[Outcome]) -> tuple[list[float], list[int]]:
        returns, lengths = [], []
        for outcome in outcomes:
            self._returns += outcome.rewards
            self._lengths += outcome.valid
            if len(outcome.ended):
                returns += self._returns[outcome.ended].tolist()
                lengths += self._lengths[outcome.ended].tolist()
                self._returns[outcome.ended] = self._lengths[outcome.ended] = 0
        return returns, lengths
