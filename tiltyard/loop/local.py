"""The back end for `--local`. Every call runs at once in this process, so breakpoints work."""

import os
import random
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tiltyard.loop.backend import Actor, Backend, Future, Role, RoleHost
from tiltyard.loop.stopping import StopSignals


class LocalActor(Actor):
    """A role in this process, with global random state of its own."""

    def __init__(self, role: Role, signals: StopSignals) -> None:
        self.role = role
        self._globals = Globals()
        self._interruptible = signals.interruptible if role.cancellable else nullcontext
        with self._globals.in_use(), self._interruptible():
            self.host = RoleHost(role, signals.requested)
        location = {"pid": os.getpid(), "node": socket.gethostname(), "address": "127.0.0.1"}
        self.started = Future(_Result(location, self.host.failure))

    def call(self, method: str, *arguments: Any) -> Future:
        """Run the method now. As on Ray, an error is raised only when the result is read."""
        try:
            values = [arg.get() if isinstance(arg, _Result) else arg for arg in arguments]
            with self._globals.in_use(), self._interruptible():
                return Future(_Result(self.host.call(method, *values)))
        except Exception as error:
            return Future(_Result(error=error))

    def call_for_pair(self, method: str, *arguments: Any) -> tuple[Future, Future]:
        result: Any = self.call(method, *arguments)
        first, second = result.value or (None, None)
        return Future(_Result(first, result.error)), Future(_Result(second, result.error))

    def loss(self) -> None:
        return None

    def awaits_room(self) -> bool:
        return False


class LocalBackend(Backend):
    """A `Backend` that runs every role in this process."""

    def __init__(self, signals: StopSignals | None = None) -> None:
        self._signals = signals or StopSignals()
        self._started = ExitStack()

    def check_room(self, roles: Sequence[Role]) -> None:
        return None  # Nothing is reserved.

    def start(self, role: Role) -> LocalActor:
        actor = LocalActor(role, self._signals)
        self._started.callback(actor.host.close)
        return actor

    def dismiss(self, actor: LocalActor) -> None:
        actor.host.close()

    def wait(self, futures: Sequence[Future], seconds: float) -> list[Future]:
        return list(futures[:1])

    def get(self, future: Any) -> Any:
        return future.get()

    def interrupt(self) -> None:
        pass  # No call is ever in progress.

    def close(self) -> None:
        self._started.close()


@dataclass(frozen=True, eq=False)
class _Result:
    value: Any = None
    error: Exception | None = None

    def get(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Globals:
    """The generators and thread count that a role would have to itself in a process of its own."""

    def __init__(self) -> None:
        self._capture()

    def _capture(self) -> None:
        self._python = random.getstate()
        self._numpy = np.random.get_state()
        self._torch, self._threads = torch.get_rng_state(), torch.get_num_threads()

    def _install(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch)
        torch.set_num_threads(self._threads)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Install this state for the block, and give the caller's own back afterwards."""
        outer = Globals()
        self._install()
        try:
            yield
        finally:
            self._capture()
            outer._install()


def call_once(role: Role, method: str, *arguments: Any) -> Any:
    """Start the role in this process, return the result of one call, and close the role."""
    with closing(LocalBackend()) as backend:
        return backend.get(backend.start(role).call(method, *arguments))
