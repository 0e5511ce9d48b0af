"""The rewards for a whole attempt: which there are, and their weighted sum."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from tiltyard.core.errors import unknown_name
from tiltyard.tasks import built_in
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import Example
from tiltyard.tasks.reward_process import NoResult, RewardProcess
from tiltyard.tasks.user_functions import RewardInput, UserFunction


def default_reward(examples: Sequence[Example]) -> str | None:
    """math-verify would take a word for a product of letters, so words get `exact`."""
    answers = [example.answer for example in examples if example.answer is not None]
    if not answers or 2 * len(answers) < len(examples):
        return None
    mathematical = sum(bool(re.search(r"[\d\\]", answer)) for answer in answers)
    return "math" if 2 * mathematical > len(answers) else "exact"


class OutcomeRewards:
    def __init__(self, config: TaskConfig) -> None:
        self._weights = config.reward or {}
        self._success = config.success
        self._rewards = {name: _find(name, config) for name in self._weights}
        short = list(map(_short_name, self._weights))
        self._logged = [
            f"reward/{name}" + (f"_{place + 1}" if short.count(name) > 1 else "")
            for place, name in enumerate(short)
        ]

    @property
    def metric_names(self) -> list[str]:
        return ["success_rate", *self._logged]

    @property
    def needs_answers(self) -> bool:
        return any(
            isinstance(one, built_in.ExactReward | built_in.MathReward)
            for one in self._rewards.values()
        )

    @property
    def is_built_in(self) -> bool:
        return not any(isinstance(one, UserFunction) for one in self._rewards.values())

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        return {
            f"reward {name}": one.rewards if isinstance(one, UserFunction) else one
            for name, one in self._rewards.items()
        }

    def score(
        self, attempts: Sequence[RewardInput], verifier: RewardProcess
    ) -> list[tuple[float | None, dict[str, float | None]]]:
        """As in TRL, a reward that gives None adds nothing. The first reward decides success."""
        by_reward = [self._call(name, attempts, verifier) for name in self._rewards]
        scores = []
        for values in zip(*by_reward, strict=True):
            pairs = zip(self._weights.values(), values, strict=True)
            terms = [weight * value for weight, value in pairs if value is not None]
            success = None if values[0] is None else float(values[0] >= self._success)
            parts = dict(zip(self.metric_names, [success, *values], strict=True))
            scores.append((sum(terms) if terms else None, parts))
        return scores

    def _call(
        self, name: str, attempts: Sequence[RewardInput], verifier: RewardProcess
    ) -> Sequence[float | None]:
        reward = self._rewards[name]
        if isinstance(reward, UserFunction):
            found: list[float | None] = verifier.call(f"reward {name}", attempts)
            return found

        def check(text: str, answer: str | None) -> float | None:
            if answer is None and not isinstance(reward, built_in.JsonReward):
                return None
            if not isinstance(reward, built_in.JsonReward):  # too quick to be worth the journey
                exact = built_in.ExactReward(reward.pattern)(text, answer or "")
                if exact or isinstance(reward, built_in.ExactReward):
                    return exact
            try:
                return float(verifier.call(f"reward {name}", text, answer))
            except NoResult as error:  # as when the model wrote 9^9^9^9
                warnings.warn(f"{error} That answer counts as wrong.", stacklevel=1)
                return 0.0

        return [check(attempt.text, attempt.example.answer) for attempt in attempts]


def _short_name(name: str) -> str:
    """`f` for `module:Class.f (object 1)`."""
    return str(re.findall(r"\w+", name.partition(" (")[0])[-1].lower())


def _find(name: str, config: TaskConfig) -> UserFunction | built_in.BuiltIn:
    if ":" in name:
        return UserFunction.named(name, "task.reward")
    if name.lower() not in built_in.NAMES:
        raise unknown_name("reward", name, [*built_in.NAMES, "module:function"])
    return built_in.built_in(name.lower(), config)
