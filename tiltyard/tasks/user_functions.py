"""The user's reward, reply and check functions, called as TRL and verl call them.

They run in the `RewardProcess`. Async functions share one event loop, which lasts as long as that
process, since a lock or a client's connections belong to the first loop that uses them.
"""

import asyncio
import atexit
import inspect
import math
import reprlib
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.references import resolve
from tiltyard.tasks.columns import get_column, parse_cell
from tiltyard.tasks.interface import Example, Messages

_lock = threading.Lock()  # Roles in one process take turns with the loop.


@dataclass(frozen=True)
class RewardInput:
    """A whole episode, as a reward function sees it."""

    example: Example
    text: str
    messages: Messages  # all that followed the prompt
    ids: list[int]


@dataclass(frozen=True)
class UserFunction:
    """A function that the user named as `module:function`."""

    name: str
    function: Callable[..., Any]

    @classmethod
    def load(cls, reference: str, key: str) -> "UserFunction":
        """Import the function. `key` is the config key that named it, for messages."""
        function = resolve(reference, key)
        if not callable(function):
            raise BadInput(f"{key}={reference} should be a function.")
        return cls(reference, function)

    def rewards(self, inputs: Sequence[RewardInput]) -> list[float | None]:
        """Call it as a reward: once for all as in TRL, or once for each as in verl."""
        if "solution_str" in inspect.signature(self.function).parameters:
            scores = _await_all([self._call_as_verl(item) for item in inputs])
            values = (got.get("score", got) if isinstance(got, Mapping) else got for got in scores)
            return list(map(self._to_reward, values))
        result = self._call_as_trl(inputs)
        result = result.tolist() if hasattr(result, "tolist") else result
        if not isinstance(result, list | tuple) or len(result) != len(inputs):
            raise RunFailed(
                f"The reward {self.name} should return a list with one number for each of "
                f"{len(inputs)} completions, not {reprlib.repr(result)}."
            )
        return list(map(self._to_reward, result))

    def _call_as_trl(self, inputs: Sequence[RewardInput]) -> Any:
        rows = [_row_arguments(item.example) for item in inputs]
        names = dict.fromkeys(name for row in rows for name in row if name != "prompt")
        arguments = {
            "prompts": [item.example.prompt for item in inputs],
            "completions": [
                item.text if isinstance(item.example.prompt, str) else item.messages
                for item in inputs
            ],
            "completion_ids": [item.ids for item in inputs],
        }
        return self._call({name: [row.get(name) for row in rows] for name in names} | arguments)

    def _call_as_verl(self, item: RewardInput) -> Any:
        row = item.example.columns
        truth = get_column(row, "reward_model.ground_truth")
        arguments = {
            "data_source": get_column(row, "data_source"),
            "solution_str": item.text,
            "ground_truth": item.example.answer if truth is None else truth,
            "extra_info": parse_cell(get_column(row, "extra_info")) or {},
        }
        return self._start_call(arguments)

    def reply(self, example: Example, messages: Messages) -> str | None:
        """Call it as `task.reply`, and return the next user message, or None to end."""
        text = self._call(_row_arguments(example) | {"messages": messages})
        if not isinstance(text, str | None):
            raise RunFailed(f"{self.name} should return text or None, not {reprlib.repr(text)}.")
        return text

    def check(self, example: Example, action: Any, steps: list[Any]) -> float | None:
        """Call it as `task.rule_check` or `task.state_check` on one action."""
        result = self._call(_row_arguments(example) | {"action": action, "steps": steps})
        return self._to_reward(result)

    def _call(self, offered: dict[str, Any]) -> Any:
        return _await_all([self._start_call(offered)])[0]

    def _start_call(self, offered: dict[str, Any]) -> Any:
        """Call by keyword, and with no more than the function takes. It may give an awaitable."""
        parameters = inspect.signature(self.function).parameters.values()
        lowered = {name.lower(): value for name, value in offered.items()}
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        taken = dict(offered) if takes_all else {}
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                continue
            if parameter.name.lower() in lowered:
                taken[parameter.name] = offered.get(parameter.name, lowered[parameter.name.lower()])
            elif parameter.default is parameter.empty:
                raise BadInput(
                    f"{self.name} takes {parameter.name}, which is not among what it can be given: "
                    f"{', '.join(offered)}."
                )
        return self.function(**taken)

    def _to_reward(self, value: Any) -> float | None:
        if value is None:
            return None
        if not hasattr(value, "__float__") or not math.isfinite(value):
            raise RunFailed(
                f"{self.name} returned {reprlib.repr(value)}. A reward is a finite number, "
                "or None where it does not apply."
            )
        return float(value)


def _row_arguments(example: Example) -> dict[str, Any]:
    """Return the row as it is in the file, with `answer` added if it has no such column."""
    return {"answer": example.answer, **example.columns}


def _await_all(results: Sequence[Any]) -> list[Any]:
    """Return the results, with those that are awaitable awaited side by side."""
    if not any(map(inspect.isawaitable, results)):
        return list(results)
    if not _has_running_loop():
        return _run_on_loop(results)  # On this thread, a function's alarm signals work.
    with ThreadPoolExecutor(1) as pool:  # A notebook's own loop occupies this thread.
        return pool.submit(_run_on_loop, results).result()


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@cache
def _runner() -> asyncio.Runner:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner


def _run_on_loop(results: Sequence[Any]) -> list[Any]:
    with _lock:
        return _runner().run(_gather(results))


async def _gather(results: Sequence[Any]) -> list[Any]:
    tasks = [asyncio.ensure_future(_resolve_awaitable(result)) for result in results]
    try:
        return list(await asyncio.gather(*tasks))
    finally:  # After a failure the others must not wake up in the next call.
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _resolve_awaitable(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
