"""A process that runs reward functions, so that one that hangs or crashes can be ended.

The functions run on its main thread, where alarm signals work.
"""

import faulthandler
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from tiltyard.core.errors import BadInput, Cancelled, RunFailed, wrap_user_errors

_START_SECONDS = 600  # for the imports of the user's module, which the time limit leaves out
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5
_SERVE = "import sys; sys.path[:] = sys.argv[2:]; import {0}; {0}.serve(int(sys.argv[1]))"


class NoResult(RunFailed):
    """A function ran past its time limit, or took its process down."""


class RewardProcess:
    """Calls functions in a child process with a time limit, or in place if there is none.

    `functions` are keyed by their names in messages. The child starts at the first call.
    """

    def __init__(
        self,
        functions: Mapping[str, Callable[..., Any]],
        seconds: float | None,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._functions = functions
        self._seconds = seconds
        self._cancelled = cancelled
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, name: str, *arguments: Any) -> Any:
        """Return the named function's result. Raise `NoResult` if it times out or crashes."""
        if self._seconds is None:
            with wrap_user_errors(name):
                return self._functions[name](*arguments)
        try:
            if self._process is None:
                self._start(name)
            return self._request((name, arguments, self._seconds), name, self._seconds)
        except BaseException:
            self.close()  # The child may be in the middle of that call.
            raise

    def _start(self, name: str) -> None:
        try:
            functions = cloudpickle.dumps(self._functions)
        except Exception as error:
            raise BadInput(
                f"The task's functions cannot be sent to the process that runs them: {error}. "
                "task.timeout=null runs them in place."
            ) from None
        self._connection, child_end = Pipe()
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE.format(__name__), str(child_end.fileno()), *sys.path],
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # Only the driver acts on Ctrl-C.
            )
        self._request(functions, name, _START_SECONDS)

    def _request(self, request: object, name: str, seconds: float) -> Any:
        try:
            self._connection.send(request)
            deadline = time.monotonic() + seconds
            while not self._connection.poll(_POLL_SECONDS):
                if self._cancelled():
                    raise Cancelled
                if time.monotonic() > deadline:
                    raise NoResult(f"The {name} gave no answer in {seconds:g} s (task.timeout).")
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise NoResult(f"The {name} crashed the process that it ran in.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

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
        answer("task's module", load, connection.recv())
        while True:
            name, arguments, seconds = connection.recv()
            # This ends a call that hangs even if its caller has been killed, and needs no GIL.
            faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=nowhere)
            answer(name, functions[name], *arguments)
            faulthandler.cancel_dump_traceback_later()
