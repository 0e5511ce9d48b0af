"""Numbers that change over a run. Each is a function of the counters, so it survives a resume."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator
from pydantic_core import CoreSchema, core_schema

from tiltyard.core.config import Section, describe_problem, lower_case


@dataclass(frozen=True)
class Counters:
    """How far a run has come."""

    updates: int = 0
    steps: int = 0
    progress: float = field(default=0.0, compare=False)  # from 0 to 1, towards the run's limit


class Schedule(Section):
    """A number that goes from `start` to `end`, over the run or so many `steps` or `updates`.

    In a `warmup` it first rises from 0 to `start`, and the rest of the length takes it to `end`.
    """

    start: float
    end: float
    steps: int | None = Field(None, gt=0)
    updates: int | None = Field(None, gt=0)
    shape: Annotated[Literal["linear", "cosine", "exponential"], BeforeValidator(lower_case)] = (
        "linear"
    )

    # Below 1 it is a share of the length. Otherwise it counts updates, or steps if the length does.
    warmup: float | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _stay_after_warmup(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and "warmup" in values):
            return values
        if "start" not in values:
            raise ValueError("give the value that it warms up to, as in {start: 1e-4, warmup: 10}")
        return {"end": values["start"]} | values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.steps and self.updates:
            raise ValueError("give its length as either steps or updates")
        if self.shape == "exponential" and min(self.start, self.end) <= 0:
            raise ValueError("an exponential one needs a start and an end above 0")
        if (self.warmup or 0) > (self.steps or self.updates or math.inf):
            raise ValueError(f"its warmup is a part of its {self.length}, and cannot be longer")
        return self

    @property
    def stops_at_zero(self) -> bool:
        """Whether it falls to 0 at a count of its own, which a run may go past."""
        return self.start > 0 and self.end == 0 and bool(self.steps or self.updates)

    @property
    def length(self) -> str:
        """The schedule's length in words, such as `1,000 steps`."""
        return f"{self.steps:,} steps" if self.steps else f"{self.updates or 0:,} updates"

    def share_done(self, counters: Counters) -> float:
        """Return the share of its length that has passed, which may be above 1."""
        if self.steps:
            return counters.steps / self.steps
        return counters.updates / self.updates if self.updates else counters.progress

    def at(self, counters: Counters) -> float:
        """Return its value at that point of the run."""
        done, warmed = self.share_done(counters), self._warmups_done(counters)
        if warmed < 1:
            return self.start * warmed
        if done >= 1:
            return self.end
        warmup_share = done / warmed
        done = (done - warmup_share) / (1 - warmup_share)
        if self.shape == "exponential":
            return self.start * math.pow(self.end / self.start, done)
        if self.shape == "cosine":
            done = (1 - math.cos(math.pi * done)) / 2
        return self.start + (self.end - self.start) * done

    def _warmups_done(self, counters: Counters) -> float:
        """Return how many times the warm-up's length has passed, which is infinite without one."""
        if not self.warmup:
            return math.inf
        if self.warmup >= 1:
            return (counters.steps if self.steps else counters.updates) / self.warmup
        done = self.share_done(counters)
        is_endless = counters.updates and not done  # A share of it would never be over.
        return math.inf if is_endless else done / self.warmup


Number = float | Schedule


def value_at(number: Number, counters: Counters) -> float:
    """Return the value of a plain number or a schedule at that point of the run."""
    return number.at(counters) if isinstance(number, Schedule) else number


def read_number(value: Any) -> Number:
    """Return a number or a schedule from what a user wrote, or raise `ValueError`."""
    if isinstance(value, dict | Schedule):
        try:
            return Schedule.model_validate(value)
        except ValidationError as error:
            raise ValueError(describe_problem(error, "schedule.").rstrip(".")) from None
    if not isinstance(value, bool):
        with suppress(TypeError, ValueError, OverflowError):
            return float(value)
    raise ValueError("should be a number, or {start: ..., end: ...}")


@dataclass(frozen=True)
class Range:
    """The bounds of a field that takes a number or a schedule. A run stores them for `set`."""

    low: float
    high: float | None

    def read(self, value: Any) -> Number:
        """Return a number or a schedule that stays within the bounds, or raise `ValueError`."""
        number = read_number(value)
        ends = (number.start, number.end) if isinstance(number, Schedule) else (number,)
        if self.high is None and not all(self.low <= end < math.inf for end in ends):
            raise ValueError(f"should be {self.low:g} or more, and finite")
        if self.high is not None and not all(self.low <= end <= self.high for end in ends):
            raise ValueError(f"should be from {self.low:g} to {self.high:g}")
        return number

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        written = core_schema.plain_serializer_function_ser_schema(dump_number)
        return core_schema.no_info_plain_validator_function(self.read, serialization=written)


def dump_number(number: Number) -> float | dict[str, Any]:
    """Return a number or a schedule as a user would write it."""
    return number.model_dump(exclude_none=True) if isinstance(number, Schedule) else number


NonNegative = Annotated[Number, Range(0, None)]
Probability = Annotated[Number, Range(0, 1)]
