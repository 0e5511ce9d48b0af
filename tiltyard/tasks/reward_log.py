"""What a reward is told of the run, and what it may log beside its value."""

import json
import math
import reprlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from tiltyard.core.errors import BadInput, RunFailed

MAX_NAMES = 64  # of metrics and columns together, for each reward
_MAX_NAME, _MAX_TEXT = 80, 8000  # characters


@dataclass(frozen=True)
class TrainerState:
    """The run's progress, under the names that TRL gives to a reward function."""

    global_step: int = 0  # the updates that the weights which wrote the completions have had
    steps: int = 0  # the completions that were sampled for those updates, with any refills
    stop_updates: int | None = 1
    stop_steps: int | None = None
    steps_per_update: int = 1  # if no group is refilled
    steps_per_epoch: int = 1

    @property
    def epoch(self) -> float:
        """The passes over the problems so far."""
        return self.steps / self.steps_per_epoch

    @property
    def max_steps(self) -> int:
        """The most updates that the stage can make. Refills lower it, since they use up steps."""
        limits = [self.stop_updates] if self.stop_updates else []
        if self.stop_steps:
            left = max(0, self.stop_steps - self.steps)
            limits.append(self.global_step + math.ceil(left / self.steps_per_update))
        if not limits:
            raise BadInput(
                "A reward reads trainer_state.max_steps, but this run has no set number of "
                "updates. Give stop.updates, stop.steps or stop.epochs."
            )
        return min(limits)


@dataclass(frozen=True)
class RewardResult:
    """What one reward makes of one completion."""

    value: float | None  # None where the reward does not apply
    metrics: Mapping[str, float] = field(default_factory=dict)  # of this completion
    batch_metrics: Mapping[str, float] = field(default_factory=dict)  # of all in its call
    extras: Mapping[str, str] = field(default_factory=dict)  # texts that are saved with it
    failed: bool = False  # The reward applies, but could not be had.


class RewardLog:
    """Takes what a user's function logs during one call."""

    def __init__(self, function_name: str, completions: int) -> None:
        self._function_name, self._completions = function_name, completions
        self._metrics: dict[str, list[float]] = {}
        self._columns: dict[str, list[Any]] = {}

    @property
    def callbacks(self) -> dict[str, Callable[..., None]]:
        """The functions that a reward may ask for, by the names of its parameters."""
        return {"log_metric": self.log_metric, "log_extra": self.log_extra}

    def log_metric(self, name: str, value: Any) -> None:
        """Count a number towards the mean of its name. None and NaN are left out."""
        if value is not None and not _is_number(value):
            raise RunFailed(
                f"{self._function_name} gave log_metric {reprlib.repr(value)} for "
                f"{reprlib.repr(name)}. A metric is one number."
            )
        if value is not None and math.isfinite(value):
            self._metrics.setdefault(_printable(name), []).append(float(value))

    def log_extra(self, column: str, values: Iterable[Any]) -> None:
        """Add values to a column, which must end up with one for each completion."""
        self._columns.setdefault(_printable(column), []).extend(values)

    def results(self, values: Sequence[float | None]) -> list[RewardResult]:
        """Return the call's rewards with what it logged."""
        for name, column in self._columns.items():
            if len(column) != self._completions:
                raise RunFailed(
                    f"{self._function_name} gave log_extra {len(column)} values for {name}. It "
                    f"takes one for each of {self._completions} completions."
                )
        means = {name: fmean(logged) for name, logged in self._metrics.items()}
        return [
            RewardResult(value, batch_metrics=means, extras=self._extras(index))
            for index, value in enumerate(values)
        ]

    def _extras(self, index: int) -> dict[str, str]:
        cells = {name: column[index] for name, column in self._columns.items()}
        return {name: _as_text(cell) for name, cell in cells.items() if cell is not None}


def with_verl_keys(result: RewardResult, returned: Mapping[Any, Any]) -> RewardResult:
    """Add the keys that a verl reward returns beside `score`. Numbers become metrics."""
    metrics, extras = {}, dict(result.extras)
    for key, value in returned.items():
        if key == "score" or value is None:
            continue
        if not _is_number(value):
            extras[_printable(key)] = _as_text(value)
        elif math.isfinite(value):
            metrics[_printable(key)] = float(value)
    return replace(result, metrics=metrics, extras=extras)


class LoggedNames:
    """Bounds the names that one reward logs, since it may make them from the model's text."""

    def __init__(self, metric: str) -> None:
        self._metric = metric  # The reward's own, such as reward/exact.
        self._known: set[str] = set()
        self._has_warned = False

    def metrics(self, values: Mapping[str, float]) -> dict[str, float]:
        """Return the values as `reward/REWARD/NAME`, where no metric of the run's own lies."""
        return self._admit(self._metric, values)

    def extras(self, values: Mapping[str, str]) -> dict[str, str]:
        """Return the values as `extra/REWARD/NAME`."""
        return self._admit(self._metric.replace("reward/", "extra/", 1), values)

    def _admit(self, prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
        named = {f"{prefix}/{name}": value for name, value in values.items()}
        for name in (name for name in named if name not in self._known):
            if len(self._known) < MAX_NAMES:
                self._known.add(name)
            elif not self._has_warned:
                self._has_warned = True
                message = f"A reward may log {MAX_NAMES} names. {name} and later ones are left out."
                warnings.warn(message, stacklevel=1)
        return {name: value for name, value in named.items() if name in self._known}


def _is_number(value: Any) -> bool:
    is_single = math.prod(getattr(value, "shape", ())) == 1
    return hasattr(value, "__float__") and is_single and not isinstance(value, str | bytes)


def _printable(name: object) -> str:
    return "".join(one if one.isprintable() else "_" for one in str(name)[:_MAX_NAME])


def _as_text(value: Any) -> str:
    """Return text as it is, and anything else as JSON where it has that form."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False)
        except (TypeError, ValueError):
            value = str(value)
    return str(value)[:_MAX_TEXT]
