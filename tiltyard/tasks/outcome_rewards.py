"""The rewards that `task.reward` names: where each is computed, and their weighted sum."""

import copy
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Self

from tiltyard.core.errors import BadInput, require_extra, unknown_name
from tiltyard.tasks.config import ENV_REWARD, TaskConfig
from tiltyard.tasks.interface import Score
from tiltyard.tasks.judge import Judge
from tiltyard.tasks.reward_config import JUDGE, is_reward_model
from tiltyard.tasks.reward_log import LoggedNames, RewardResult, TrainerState
from tiltyard.tasks.reward_model import RewardModel
from tiltyard.tasks.reward_process import NoResult, RewardInput, RewardProcess, UserFunction
from tiltyard.tasks.rewards import ExactReward, JsonReward, MathReward, load_schema


class _EnvReward:
    """Stands for the rewards that `task.env` gave while it was played."""


_Check = ExactReward | MathReward | JsonReward
_Reward = UserFunction | RewardModel | Judge | _EnvReward | _Check


@dataclass(frozen=True)
class RewardContext:
    """What the role that scores gives to its rewards."""

    process: RewardProcess
    state: TrainerState
    device: str  # A reward model runs here.


class OutcomeRewards:
    """The rewards that `task.reward` names, with their weights."""

    def __init__(self, config: TaskConfig) -> None:
        self._weights = config.reward or {}
        self._success = config.success_bar
        self._rewards = {name: _find_reward(name, config) for name in self._weights}
        short = list(map(_short_name, self._weights))
        self._metrics = [
            f"reward/{name}" + (f"_{index + 1}" if short.count(name) > 1 else "")
            for index, name in enumerate(short)
        ]
        self._logged = list(map(LoggedNames, self._metrics))
        self.metric_names = ["success_rate", *self._metrics]
        kinds = set(map(type, self._rewards.values()))
        self.needs_answers = ExactReward in kinds or MathReward in kinds
        self.is_built_in = kinds <= {ExactReward, MathReward, JsonReward, _EnvReward}
        self.models = [one for one in self._rewards.values() if isinstance(one, RewardModel)]

    def open(self) -> Self:
        """Return a copy for one role, which loads its own models and makes its own connections."""
        opened = copy.copy(self)
        opened._rewards = {name: copy.copy(reward) for name, reward in self._rewards.items()}
        opened._logged = list(map(LoggedNames, self._metrics))
        return opened

    def close(self) -> None:
        """Let go of the models and the connections."""
        for reward in self._rewards.values():
            if isinstance(reward, RewardModel | Judge):
                reward.close()

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """The functions for the `RewardProcess`, by their names in messages."""
        return {
            f"reward {name}": reward.rewards if isinstance(reward, UserFunction) else reward
            for name, reward in self._rewards.items()
            if not isinstance(reward, RewardModel | Judge | _EnvReward)
        }

    def score(
        self, batches: Sequence[Sequence[RewardInput]], context: RewardContext
    ) -> list[Score]:
        """Return the scores of all the batches, in order.

        A user's function is called for each batch. A model or a judge takes them all together.
        """
        by_reward = [self._call(name, batches, context) for name in self._rewards]
        return [self._combine(results) for results in zip(*by_reward, strict=True)]

    def _combine(self, results: Sequence[RewardResult]) -> Score:
        """As in TRL, None adds nothing to the sum. The first reward decides success."""
        values = [result.value for result in results]
        pairs = zip(self._weights.values(), values, strict=True)
        terms = [weight * value for weight, value in pairs if value is not None]
        # A sum without a reward that failed would count that reward as 0.
        total = sum(terms) if terms and not any(result.failed for result in results) else None
        first, bar = values[0], self._success
        success = None if first is None or bar is None else float(first >= bar)
        metrics = dict(zip(self.metric_names, [success, *values], strict=True))
        columns: dict[str, float | str] = {}
        for logged, result in zip(self._logged, results, strict=True):
            own = logged.metrics(result.metrics)
            metrics |= logged.metrics(result.batch_metrics) | own
            columns |= {**own, **logged.extras(result.extras)}
        return Score(total, metrics, columns=columns)

    def _call(
        self, name: str, batches: Sequence[Sequence[RewardInput]], context: RewardContext
    ) -> list[RewardResult]:
        reward, process = self._rewards[name], context.process
        if isinstance(reward, UserFunction):
            calls = (process.call(f"reward {name}", batch, context.state) for batch in batches)
            return [result for results in calls for result in results]
        inputs = [item for batch in batches for item in batch]
        if isinstance(reward, RewardModel):
            return reward.score(inputs, context.device, process.cancelled)
        if isinstance(reward, _EnvReward):
            return [RewardResult(item.env_reward) for item in inputs]
        if isinstance(reward, Judge):
            return reward.score(inputs, process.cancelled)
        return [RewardResult(_check(name, reward, item, process)) for item in inputs]


def _check(name: str, reward: _Check, item: RewardInput, process: RewardProcess) -> float | None:
    text, answer = item.text, item.example.answer
    if not isinstance(reward, JsonReward):
        if answer is None:
            return None
        exact = ExactReward(reward.pattern)(text, answer)  # This needs no other process.
        if exact or isinstance(reward, ExactReward):
            return exact
    try:
        return float(process.call(f"reward {name}", text, answer))
    except NoResult as error:  # The model may have written 9^9^9^9.
        warnings.warn(f"{error} That answer counts as wrong.", stacklevel=1)
        return 0.0


def _find_reward(name: str, config: TaskConfig) -> _Reward:
    if is_reward_model(name):
        return RewardModel(name, config.reward_model)
    if ":" in name:
        return UserFunction.load(name, "task.reward")
    if name.endswith(".py"):  # verl takes the file, and calls this function in it.
        module = name.removesuffix(".py").rpartition("/")[2]
        raise BadInput(
            f"task.reward names a function, not a file: write {module}:compute_score, and give "
            "its folder as python_path unless that is the current one."
        )
    if name.lower() == ENV_REWARD:
        if not config.env:
            raise BadInput("task.reward lists env, but there is no task.env.")
        return _EnvReward()
    match name.lower():
        case "exact":
            return ExactReward(config.answer)
        case "math":
            require_extra("text", "math_verify")
            return MathReward(config.answer)
        case "json":
            return JsonReward(load_schema(config.json_schema))
        case "judge":
            return Judge(config.judge)
    kinds = ["exact", "math", "json", JUDGE, "module:function", "a model's folder", "owner/model"]
    raise unknown_name("reward", name, kinds)


def _short_name(name: str) -> str:
    """Return `f` for `module:Class.f (object 1)`, and `rm-7b` for `owner/RM-7B`."""
    if is_reward_model(name):
        return re.sub(r"[^\w.-]", "_", PurePosixPath(name).name.lower())
    return str(re.findall(r"\w+", name.partition(" (")[0])[-1].lower())
