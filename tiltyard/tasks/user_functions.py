"""Users' functions, called as TRL and verl call them. These run in the verifier's process."""

import inspect
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.references import resolve
from tiltyard.tasks.awaiting import awaited
from tiltyard.tasks.columns import get_column, parse_cell
from tiltyard.tasks.interface import Example, Messages


@dataclass(frozen=True)
class RewardInput:
    """A whole attempt, as a reward sees it."""

    example: Example
    text: str
    messages: Messages  # all that followed the prompt
    ids: list[int]


@dataclass(frozen=True)
class UserFunction:
    name: str
    function: Callable[..., Any]

    @classmethod
    def named(cls, reference: str, key: str) -> "UserFunction":
        function = resolve(reference, key)
        if not callable(function):
            raise BadInput(f"{key}={reference} should be a function.")
        return cls(reference, function)

    def rewards(self, attempts: Sequence[RewardInput]) -> list[float | None]:
        if "solution_str" in inspect.signature(self.function).parameters:
            scores = awaited([self._as_verl(attempt) for attempt in attempts])
            return [
                self.number(one.get("score", one) if isinstance(one, Mapping) else one)
                for one in scores
            ]
        found = self._as_trl(attempts)
        found = found.tolist() if hasattr(found, "tolist") else found
        if not isinstance(found, list | tuple) or len(found) != len(attempts):
            raise RunFailed(
                f"The reward {self.name} should return a list with one number for each of "
                f"{len(attempts)} completions, not {reprlib.repr(found)}."
            )
        return list(map(self.number, found))

    def _as_trl(self, attempts: Sequence[RewardInput]) -> Any:
        rows = [_columns(attempt.example) for attempt in attempts]
        names = dict.fromkeys(name for row in rows for name in row if name != "prompt")
        given = {
            "prompts": [one.example.prompt for one in attempts],
            "completions": [
                one.text if isinstance(one.example.prompt, str) else one.messages
                for one in attempts
            ],
            "completion_ids": [one.ids for one in attempts],
        }
        return self._call({name: [row.get(name) for row in rows] for name in names} | given)

    def _as_verl(self, attempt: RewardInput) -> Any:
        row = attempt.example.columns
        truth = get_column(row, "reward_model.ground_truth")
        return self._begin(
            {
                "data_source": get_column(row, "data_source"),
                "solution_str": attempt.text,
                "ground_truth": attempt.example.answer if truth is None else truth,
                "extra_info": parse_cell(get_column(row, "extra_info")) or {},
            }
        )

    def reply(self, example: Example, messages: Messages) -> str | None:
        said = self._call(_columns(example) | {"messages": messages})
        if not isinstance(said, str | None):
            raise RunFailed(f"{self.name} should return text or None, not {reprlib.repr(said)}.")
        return said

    def check(self, example: Example, action: Any, steps: list[Any]) -> float | None:
        return self.number(self._call(_columns(example) | {"action": action, "steps": steps}))

    def _call(self, offered: dict[str, Any]) -> Any:
        return awaited([self._begin(offered)])[0]

    def _begin(self, offered: dict[str, Any]) -> Any:
        """Call by keyword, and with no more than the function takes. It may give an awaitable."""
        parameters = inspect.signature(self.function).parameters.values()
        lowered = {name.lower(): value for name, value in offered.items()}
        taken = dict(offered) if any(one.kind is one.VAR_KEYWORD for one in parameters) else {}
        for one in parameters:
            if one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
                continue
            if one.name.lower() in lowered:
                taken[one.name] = offered.get(one.name, lowered[one.name.lower()])
            elif one.default is one.empty:
                raise BadInput(
                    f"{self.name} takes {one.name}, which is not among what it can be given: "
                    f"{', '.join(offered)}."
                )
        return self.function(**taken)

    def number(self, value: Any) -> float | None:
        if value is None:
            return None
        if not hasattr(value, "__float__") or not math.isfinite(value):
            raise RunFailed(
                f"{self.name} returned {reprlib.repr(value)}. A reward is a finite number, "
                "or None where it does not apply."
            )
        return float(value)


def _columns(example: Example) -> dict[str, Any]:
    """The row as it is in the file. `answer` is added where the file has no such column."""
    return {"answer": example.answer, **example.columns}
