"""The evaluator: plays eval mode on fixed seeds, so that scores can be compared."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from pydantic import Field

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Array, Broadcast, Metrics
from tiltyard.core.routes import Route
from tiltyard.envs.lessons import metrics_of, without_counts
from tiltyard.envs.probe import Environment
from tiltyard.policies.blueprint import Blueprint, write_weights

STEP_LIMIT = 10_000  # for an environment with no time limit of its own
MEASURES = ("mean_return", "std_return", "mean_length", "episodes", "capped_episodes")


class EvalConfig(Section):
    every: int | None = Field(10, ge=1)
    episodes: int = Field(10, ge=1, le=1_000_000)
    max_steps: int | None = Field(None, ge=1)

    def step_limit(self, environment: Environment) -> int:
        return self.max_steps or environment.source.step_limit or STEP_LIMIT


@dataclass(frozen=True)
class Evaluation:
    mean_return: float
    std_return: float
    mean_length: float
    episodes: int
    capped_episodes: int  # those cut off at the step limit
    details: Metrics = field(default_factory=dict, kw_only=True)  # whatever else was measured
    route: Route | None = field(default=None, kw_only=True, repr=False, compare=False)

    def metrics(self) -> Metrics:
        return {name: getattr(self, name) for name in MEASURES} | self.details


class Evaluator:
    """Plays in waves of one episode for each environment: short ones get no more say than long.

    Where there are lessons it plays each, and the score is the last one's.
    """

    def __init__(
        self,
        environment: Environment,
        blueprint: Blueprint,
        envs: range,
        config: EvalConfig,
        seed: int,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._mode = blueprint.eval_mode()
        self._episodes = config.episodes
        self._step_limit = config.step_limit(environment)
        self._first_seed = seeds.first_evaluation_seed(seed)
        self._cancelled = cancelled
        self._envs = environment.open(len(envs), envs[0])
        self._envs.restarts = False
        self._route: Route | None = None

    @torch.no_grad()
    def evaluate(self, broadcast: Broadcast) -> Evaluation:
        write_weights(self._mode.network, broadcast.weights)
        if not (timetable := self._envs.timetable):
            return self._play()
        marks: Metrics = {}
        for lesson, name in enumerate(timetable.names):
            timetable.assign(lesson)
            last = self._play()
            marks |= {key: last.details[key] for key in metrics_of([name])}
        return replace(last, details=without_counts(last.details) | marks)

    def _play(self) -> Evaluation:
        seeds.seed_globals(self._first_seed)
        waves = [self._play_wave(first) for first in range(0, self._episodes, self._envs.count)]
        returns, lengths, capped = np.concatenate(waves, axis=1)[:, : self._episodes]
        return Evaluation(
            mean_return=float(returns.mean()),
            std_return=float(returns.std()),
            mean_length=float(lengths.mean()),
            episodes=self._episodes,
            capped_episodes=int(capped.sum()),
            details=self._envs.infos.take().means(),
            route=self._route,
        )

    def _play_wave(self, first_episode: int) -> Array:
        """A game's return is the mean over the agents that took part."""
        envs = self._envs
        envs.reset(self._first_seed + first_episode)
        self._mode.reset()
        playing = first_episode + np.arange(envs.count) < self._episodes
        returns, lengths = np.zeros(envs.rows), np.zeros(envs.count)
        took_part = np.zeros(envs.rows, bool)
        for step in range(1, self._step_limit + 1):
            if self._cancelled():
                raise Cancelled
            outcome = envs.step(self._mode.act(envs.observations, envs.masks), playing)
            if len(outcome.restarted):
                self._mode.forget(outcome.restarted)
            counted = playing.repeat(envs.seats)
            acted = outcome.valid & counted
            returns += outcome.own_rewards * counted
            took_part |= acted
            lengths += playing
            if not first_episode and playing[0] and (0 in outcome.over or step == self._step_limit):
                self._route = envs.route()
            playing[outcome.over] = False
            if not playing.any():
                break
        capped = acted & ~(outcome.terminated | outcome.truncated)
        envs.tally_infos(np.flatnonzero(capped))
        totals, agents = (one.reshape(envs.count, -1).sum(1) for one in (returns, took_part))
        return np.array([totals / np.maximum(agents, 1), lengths, playing])

    def close(self) -> None:
        self._envs.close()
