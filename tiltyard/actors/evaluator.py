"""The evaluator: plays eval mode on fixed seeds, so that scores can be compared."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import BeforeValidator, Field

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Array, Broadcast, Metrics, Route
from tiltyard.envs.lessons import lesson_metrics, without_counts
from tiltyard.envs.probe import Environment
from tiltyard.policies.blueprint import Blueprint, write_weights

STEP_LIMIT = 10_000  # This is for an environment with no time limit of its own.
EVAL_METRICS = ("mean_return", "std_return", "mean_length", "episodes", "capped_episodes")


class BaseEvalConfig(Section):
    """The keys `eval.*` that the loop reads, in every kind of run."""

    every: int | None = Field(10, ge=1)
    episodes: int = Field(10, ge=1, le=1_000_000)


def _player_name(written: Any) -> Any:
    text = str(written) if type(written) is int else written
    if not isinstance(text, str):
        raise ValueError("should be random, a policy's name, a function, or a run's folder")
    return text.lower() if re.fullmatch(r"[\w-]+", text) else text


def _as_list(written: Any) -> Any:
    return written if isinstance(written, list | tuple) else [written] if written else []


# This is a policy's name, `random`, a script as module:function, or a run's folder.
PlayerName = Annotated[str, BeforeValidator(_player_name), Field(min_length=1)]


class EvalConfig(BaseEvalConfig):
    """The `eval.*` keys of a run in an environment."""

    max_steps: int | None = Field(None, ge=1)
    opponent: Annotated[tuple[PlayerName, ...], BeforeValidator(_as_list)] = Field(
        (), max_length=16
    )
    opening: int | None = Field(None, ge=0)  # A game begins with so many random steps.

    def step_limit(self, environment: Environment) -> int:
        """Return the number of steps at which an evaluation episode is cut off."""
        return self.max_steps or environment.source.step_limit or STEP_LIMIT


@dataclass(frozen=True)
class Evaluation:
    """The scores of one set of evaluation episodes."""

    mean_return: float
    std_return: float
    mean_length: float
    episodes: int
    capped_episodes: int  # These were cut off at the step limit.
    details: Metrics = field(default_factory=dict, kw_only=True)  # These are the other metrics.
    # This says how far the weights miss a constraint. The best have the least, and then the return.
    shortfall: float = field(default=0.0, kw_only=True, repr=False)
    route: Route | None = field(default=None, kw_only=True, repr=False, compare=False)

    # These word the summary: what was played, the unit of its length, and the key that limits it.
    _wording: ClassVar[tuple[str, str, str]] = "episodes", "steps", "eval.max_steps"
    _lists_missing: ClassVar[bool] = True  # If so, the summary has the details with no value.

    def metrics(self) -> Metrics:
        """Return every score by name, including the `details`."""
        return {name: getattr(self, name) for name in EVAL_METRICS} | self.details

    def summary_lines(self) -> Iterator[str]:
        """Yield the scores as `tiltyard eval` prints them."""
        played, unit, limit = self._wording
        spread = round(self.std_return, 12)  # Equal returns leave a rounding error.
        yield (
            f"Return {self.mean_return:.6g} ± {spread:.3g} over {self.episodes:,} "
            f"{played} of {self.mean_length:,.1f} {unit} on average."
        )
        if self.capped_episodes:
            yield f"{self.capped_episodes:,} of them were cut off at the limit, {limit}."
        width = max(19, *map(len, self.metrics()))
        for name, value in self.details.items():
            if name not in EVAL_METRICS and (value is not None or self._lists_missing):
                yield f"  {name:<{width}} {'none' if value is None else f'{value:.3f}'}"


class Evaluator:
    """The role that scores weights with the policy's eval mode.

    It plays in waves of one episode for each environment, so short episodes count no more than long
    ones.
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
        self._mode.use_kernels()
        self._episodes = config.episodes
        self._step_limit = config.step_limit(environment)
        self._first_seed = seeds.first_evaluation_seed(seed)
        self._cancelled = cancelled
        self._envs = environment.open(len(envs), envs[0])
        self._envs.restarts = False
        self._route: Route | None = None

    @torch.no_grad()
    def evaluate(self, broadcast: Broadcast) -> Evaluation:
        """Score the weights. If there are lessons it plays each, and the last gives the score."""
        write_weights(self._mode.network, broadcast.weights)
        if not (lesson_tracker := self._envs.lesson_tracker):
            return self._play()
        by_lesson: Metrics = {}
        for lesson, name in enumerate(lesson_tracker.names):
            lesson_tracker.assign(lesson)
            last = self._play()
            by_lesson |= {key: last.details[key] for key in lesson_metrics([name])}
        return replace(last, details=without_counts(last.details) | by_lesson)

    def _play(self) -> Evaluation:
        seeds.seed_globals(self._first_seed)
        waves = [self._play_wave(first) for first in range(0, self._episodes, self._envs.count)]
        self._envs.rest()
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
        """Return each episode's return, length and cut-off. A game's agents are averaged."""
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
        totals, agents = (rows.reshape(envs.count, -1).sum(1) for rows in (returns, took_part))
        return np.array([totals / np.maximum(agents, 1), lengths, playing])

    def close(self) -> None:
        """Close the environments."""
        self._envs.close()
