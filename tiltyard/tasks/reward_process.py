"""Calls a user's functions as TRL and verl do, in a process that can be ended if one hangs.

They run on its main thread, where alarm signals work. Async functions share one event loop for as
long as the process lasts, since a lock or a connection belongs to the first loop that uses it.
"""

import asyncio
import atexit
import faulthandler
import inspect
import math
import os
import pickle
import reprlib
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from tiltyard.core.errors import BadInput, Cancelled, RunFailed, wrap_user_errors
from tiltyard.core.references import resolve
from tiltyard.tasks.examples import get_column, parse_cell
from tiltyard.tasks.interface import Example, Message, Messages
from tiltyard.tasks.reward_log import RewardLog, RewardResult, TrainerState, with_verl_keys
from tiltyard.tasks.solutions import OPEN, strip_thoughts

POLL_SECONDS = 0.1
START_SECONDS = 600  # for the imports of the user's modules, which the time limit leaves out
_GRACE_SECONDS = 5
_MAIN = "import sys; sys.path[:] = sys.argv[2:]; import {0}; {0}.{1}(int(sys.argv[1]))"

_lock = threading.Lock()  # Roles in one process take turns with the loop.


class NoResult(RunFailed):
    """A function ran past its time limit, or took its process down."""


def start_child(
    main: Callable[[int], None], stdin: int | None = None
) -> tuple[Connection, subprocess.Popen[bytes]]:
    """Run `main` in a new Python, with the descriptor of a pipe whose other end is returned."""
    connection, child_end = Pipe()
    program = _MAIN.format(main.__module__, main.__name__)
    with child_end:
        return connection, subprocess.Popen(
            [sys.executable, "-c", program, str(child_end.fileno()), *sys.path],
            stdin=stdin,
            pass_fds=[child_end.fileno()],
            start_new_session=True,  # Only the driver acts on Ctrl-C.
        )


def ask(
    child: Connection, request: bytes, seconds: float, cancelled: Callable[[], bool], hint: str = ""
) -> Any:
    """Return the child's answer, or raise it if it is an exception.

    The text of a `NoResult` is a predicate, to which the caller gives a subject.
    """
    try:
        child.send_bytes(request)
        deadline = time.monotonic() + seconds
        while not child.poll(min(POLL_SECONDS, seconds)):
            if cancelled():
                raise Cancelled
            if time.monotonic() > deadline:
                raise NoResult(f"gave no answer in {seconds:g} s{hint}")
        answer = child.recv()
    except (EOFError, OSError):
        raise NoResult("crashed the process that it ran in") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


@dataclass(eq=False)
class RewardProcess:
    """Calls functions in a child process with a time limit, or in place if there is none.

    `functions` are keyed by their names in messages. The child starts at the first call.
    """

    functions: Mapping[str, Callable[..., Any]]
    seconds: float | None
    cancelled: Callable[[], bool] = lambda: False
    _process: subprocess.Popen[bytes] | None = None

    def call(self, name: str, *arguments: Any) -> Any:
        """Return the named function's result. Raise `NoResult` if it times out or crashes."""
        if self.seconds is None:
            with wrap_user_errors(name):
                return self.functions[name](*arguments)
        try:
            if self._process is None:
                self._start()
            request = pickle.dumps((name, arguments, self.seconds))
            return ask(self._connection, request, self.seconds, self.cancelled, " (task.timeout)")
        except BaseException as error:
            self.close()  # The child may be in the middle of that call.
            if isinstance(error, NoResult):
                raise NoResult(f"The {name} {error}.") from None
            raise

    def _start(self) -> None:
        try:
            functions = cloudpickle.dumps(self.functions)
        except Exception as error:
            raise BadInput(
                f"The task's functions cannot be sent to the process that runs them: {error}. "
                "task.timeout=null runs them in place."
            ) from None
        self._connection, self._process = start_child(serve)
        ask(self._connection, functions, START_SECONDS, self.cancelled)

    def close(self) -> None:
        """Kill the child. The next call starts another."""
        if self._process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # This ends a reward's children too.
            self._process.wait()
            self._connection.close()
            self._process = None


def serve(descriptor: int) -> None:
    """Answer calls from the parent until it closes the pipe. This is the child's main function."""
    connection: Connection[Any, Any] = Connection(descriptor)
    functions: dict[str, Callable[..., Any]] = {}

    def load(pickled: bytes) -> None:
        functions.update(cloudpickle.loads(pickled))
        for function in functions.values():
            getattr(function, "warm_up", lambda: None)()

    def answer(name: str, function: Callable[..., Any], *arguments: Any) -> None:
        try:
            with wrap_user_errors(name):
                result = function(*arguments)
        except (BadInput, RunFailed) as error:
            result = error
        sys.stdout.flush()
        connection.send(result)

    with suppress(EOFError, OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        answer("task's module", load, connection.recv_bytes())
        while True:
            name, arguments, seconds = connection.recv()
            # This ends a call that hangs even if its caller has been killed, and needs no GIL.
            faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=nowhere)
            answer(name, functions[name], *arguments)
            faulthandler.cancel_dump_traceback_later()


@dataclass(frozen=True)
class RewardInput:
    """A whole episode, as a reward function sees it."""

    example: Example
    text: str
    messages: Messages  # all that followed the prompt
    ids: list[int]
    prompt: Messages = field(default_factory=list)  # with `task.system`, as the model was given it
    env_reward: float | None = None  # the sum over an environment's steps

    def conversation(self) -> Messages:
        """Return the prompt and all that followed it, without the model's thoughts."""
        prompt, (first, *later) = list(self.prompt), self.messages
        if prompt and prompt[-1]["role"] == first["role"] == "assistant":  # It was continued.
            started = prompt.pop()["content"]
            first = first | {"content": started * (OPEN not in started) + first["content"]}
        return [*prompt, *map(_without_thoughts, (first, *later))]


def _without_thoughts(message: Message) -> Message:
    has_thought = message["role"] == "assistant" and OPEN in message["content"]
    return message | {"content": strip_thoughts(message["content"])} if has_thought else message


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
        if hasattr(function, "save_pretrained"):
            raise BadInput(
                f"{key} takes a model by its name or its folder. Save this one and its tokenizer "
                "with save_pretrained."
            )
        return cls(reference, function)

    def rewards(self, inputs: Sequence[RewardInput], state: TrainerState) -> list[RewardResult]:
        """Call it as a reward: once for all as in TRL, or once for each as in verl."""
        if "solution_str" in inspect.signature(self.function).parameters:
            logs = [RewardLog(self.name, 1) for _ in inputs]
            calls = map(partial(self._call_as_verl, state), inputs, logs)
            return list(map(self._verl_result, _await_all(list(calls)), logs))
        log = RewardLog(self.name, len(inputs))
        result = self._call_as_trl(inputs, {"trainer_state": state, **log.callbacks})
        result = result.tolist() if hasattr(result, "tolist") else result
        if not isinstance(result, list | tuple) or len(result) != len(inputs):
            raise RunFailed(
                f"The reward {self.name} should return a list with one number for each of "
                f"{len(inputs)} completions, not {reprlib.repr(result)}."
            )
        return log.results(list(map(self._to_reward, result)))

    def _verl_result(self, returned: Any, log: RewardLog) -> RewardResult:
        keys = returned if isinstance(returned, Mapping) else {}
        (result,) = log.results([self._to_reward(keys.get("score", returned))])
        return with_verl_keys(result, keys)

    def _call_as_trl(self, inputs: Sequence[RewardInput], of_run: dict[str, Any]) -> Any:
        rows = [_row_arguments(item.example) for item in inputs]
        names = dict.fromkeys(name for row in rows for name in row if name != "prompt")
        arguments = {
            "prompts": [item.example.prompt for item in inputs],
            "completions": [
                item.text if isinstance(item.example.prompt, str) else item.messages
                for item in inputs
            ],
            "completion_ids": [item.ids for item in inputs],
            **of_run,
        }
        return self._call({name: [row.get(name) for row in rows] for name in names} | arguments)

    def _call_as_verl(self, state: TrainerState, item: RewardInput, log: RewardLog) -> Any:
        row = item.example.columns
        truth = get_column(row, "reward_model.ground_truth")
        arguments = {
            "data_source": get_column(row, "data_source"),
            "solution_str": item.text,
            "ground_truth": item.example.answer if truth is None else truth,
            "extra_info": parse_cell(get_column(row, "extra_info")) or {},
        }
        # verl puts none of these in `**kwargs`, so a function gets only those that it names.
        of_run = {"trainer_state": state, **log.callbacks}
        named = of_run.keys() & inspect.signature(self.function).parameters.keys()
        return self._start_call(arguments | {name: of_run[name] for name in named})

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
