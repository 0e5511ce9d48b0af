"""What the loop needs of a back end: to place roles, call them, and wait."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NewType, Protocol

from tiltyard.core.errors import ActorLost, wrap_user_errors
from tiltyard.core.machine import stop_spinning
from tiltyard.core.seeds import seed_globals

POLL_SECONDS = 0.1  # No single wait is longer, so that a signal is noticed soon.

# A future stands for a call's result. Passed as an argument of a call, it arrives as that result.
Future = NewType("Future", object)


@dataclass(frozen=True)
class Role:
    """A description of one actor: how to build it, and what it needs."""

    name: str
    build: Callable[..., Any]
    seed: int  # This seeds the global generators, which users' code may draw from.
    threads: int = 1
    cancellable: bool = False  # If so, `build` takes `cancelled`, to call between steps.
    beside: str | None = None  # The role shares the process of the earlier one with this title.
    resources: Mapping[str, float] = field(default_factory=dict)  # These go by Ray's names.
    number: int | None = None  # Several roles of one name are numbered from 1.
    takes_steps: bool = False  # `collect` or `evaluate` is also told the steps behind its weights.
    # This stays with the driver. Given the steps of a collector's last rollout, or 0 before its
    # first, it returns a further argument for the next call of `collect`.
    feed: Callable[[int], Any] | None = None

    @property
    def title(self) -> str:
        """The role's name in messages, such as "collector 2" or "the learner"."""
        name = "command actor" if self.name == "command" else self.name
        return f"{name} {self.number}" if self.number else f"the {name}"

    @property
    def needs(self) -> str:
        """The resources that the role reserves, in words."""
        return describe_resources(self.resources)


def describe_resources(resources: Mapping[str, float]) -> str:
    """Return the resources as text, such as "2 CPU, 1 GPU"."""
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items())


class Actor(Protocol):
    """A handle to a role that a back end has started."""

    role: Role
    started: Future  # This gives the pid, node and address once the role is built.

    def call(self, method: str, *arguments: Any) -> Future:
        """Call a method of the role, and return a future for its result."""

    def call_for_pair(self, method: str, *arguments: Any) -> tuple[Future, Future]:
        """Call a method that returns a pair, and return a future for each half.

        The driver can then read the small half, and pass the large half on unread.
        """

    def loss(self) -> ActorLost | None:
        """Return the cause if the actor is known to be dead, without calling it."""

    def awaits_room(self) -> bool:
        """Return whether the actor may still be waiting for a node with free resources."""


class Backend(Protocol):
    """The place where roles run: Ray, or this process."""

    def check_room(self, roles: Sequence[Role]) -> str | None:
        """Refuse roles that can never be placed, and return a note if placing will be slow."""

    def start(self, role: Role) -> Actor:
        """Start building the role, and return its handle."""

    def dismiss(self, actor: Any) -> None:
        """Free what a lost actor still holds."""

    def wait(self, futures: Sequence[Future], seconds: float) -> list[Future]:
        """Return some futures that are ready, or none if `seconds` pass first."""

    def get(self, future: Future) -> Any:
        """Return the result, or raise `BadInput`, `RunFailed`, `ActorLost` or `Cancelled`."""

    def interrupt(self) -> None:
        """Cut short the calls that no checkpoint needs."""

    def close(self) -> None:
        """End the calls in progress, let each role close, and free what `start` took."""


class RoleHost:
    """A wrapper that seeds, builds and calls one role in the same way on every back end."""

    def __init__(self, role: Role, cancelled: Callable[[], bool]) -> None:
        self._name = role.name
        if torch := sys.modules.get("torch"):  # A role that needs no torch is spared its 300 MB.
            torch.set_num_threads(role.threads)
            if role.threads > 1:
                stop_spinning()
            torch.manual_seed(role.seed)
        seed_globals(role.seed)
        self._role: Any = None
        self.failure: ActorLost | None = None  # Every later call raises this too.
        try:
            with wrap_user_errors(role.name):
                self._role = role.build(cancelled=cancelled) if role.cancellable else role.build()
        except ActorLost as lost:
            self.failure = lost

    def call(self, method: str, *arguments: Any) -> Any:
        """Call the role's method. If that raises `ActorLost`, close the role for good."""
        if self.failure:
            raise self.failure
        try:
            with wrap_user_errors(self._name):
                return getattr(self._role, method)(*arguments)
        except ActorLost as lost:
            self.failure = lost
            with suppress(Exception):  # Its replacement may need the same ports and files.
                self.close()
            raise

    def close(self) -> None:
        """Close the role, if it has a `close` method and is still open."""
        role, self._role = self._role, None
        if hasattr(role, "close"):
            with wrap_user_errors(self._name):
                role.close()
