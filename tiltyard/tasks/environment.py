"""A user's text environment, with checks of what its methods return."""

import inspect
import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tiltyard.core.errors import BadInput, RunFailed, wrap_user_errors
from tiltyard.core.references import resolve


@dataclass(frozen=True)
class EnvironmentClass:
    """The class that `task.env` names, or a function that makes an instance."""

    name: str
    make: Callable[[], Any]

    @classmethod
    def load(cls, reference: str) -> "EnvironmentClass":
        """Import the class, and check its methods without making an instance."""
        make = resolve(reference, "task.env")
        lacks = inspect.isclass(make) and not (hasattr(make, "reset") and hasattr(make, "step"))
        if lacks or not callable(make):
            raise BadInput(
                f"task.env={reference} should be a class with the methods reset(**row) and "
                "step(reply)."
            )
        return cls(reference, make)


class TextEnvironment:
    """One attempt's instance. An exception in it is the user's to see, and ends the run."""

    def __init__(self, kind: EnvironmentClass, wait: Callable[[Any], Any]) -> None:
        self._name, self._wait = kind.name, wait
        with wrap_user_errors(f"environment {self._name}"):
            self._instance = wait(kind.make())

    def reset(self, row: Mapping[str, Any]) -> str:
        """Give it those of the row's columns that it takes, and return the first message."""
        with wrap_user_errors(f"environment {self._name}"):
            message = self._wait(self._instance.reset(**self._taken(row)))
        if not isinstance(message, str):
            raise self._bad_result("reset", "the first message, as text", message)
        return message

    def _taken(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        parameters = inspect.signature(self._instance.reset).parameters
        for name, parameter in parameters.items():
            is_one = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if is_one and parameter.default is parameter.empty and name not in row:
                raise BadInput(
                    f"reset of {self._name} takes {name}, but the row has only {', '.join(row)}."
                )
        takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        return {name: value for name, value in row.items() if takes_all or name in parameters}

    def step(self, reply: str) -> tuple[str, float, bool]:
        """Return the next message, the reward, and whether the attempt is over."""
        with wrap_user_errors(f"environment {self._name}"):
            result = self._wait(self._instance.step(reply))
            if not (isinstance(result, tuple | list) and len(result) == 3):
                raise self._bad_result("step", "(message, reward, done)", result)
            message, reward, done = result
            if not (isinstance(message, str) or (message is None and done)):
                raise self._bad_result("step", "a message that is text", message)
            if reward is not None and not (hasattr(reward, "__float__") and math.isfinite(reward)):
                raise self._bad_result("step", "a reward that is a finite number or None", reward)
            return message or "", 0.0 if reward is None else float(reward), bool(done)

    def close(self) -> None:
        """Call its `close`, if it has one."""
        with wrap_user_errors(f"environment {self._name}"):
            self._wait(getattr(self._instance, "close", lambda: None)())

    def _bad_result(self, method: str, wanted: str, got: Any) -> RunFailed:
        return RunFailed(
            f"{method} of {self._name} should return {wanted}, not {reprlib.repr(got)}."
        )
