"""What the loop needs of a back end: to place roles, call them, and wait."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NewType, Protocol

from tiltyard.core.errors import ActorLost, wrap_user_errors
from tiltyard.core.seeds import seed_globals
from tiltyard.core.threads import stop_spinning

# Stands for an answer. Passed as an argument of a call, it arrives as that answer.
Future = NewType("Future", object)


@dataclass(frozen=True)
class Role:
    name: str
    build: Callable[..., Any]
    seed: int  # for the global generators, which users' code may draw from
    threads: int = 1
    cancellable: bool = False  # `build` takes `cancelled`, a function to ask between steps
    beside: str | None = None  # the title of an earlier role, whose process this one shares
    resources: Mapping[str, float] = field(default_factory=dict)  # to reserve, by Ray's names
    number: int | None = None  # from 1, where there are several

    @property
    def title(self) -> str:
        name = "command actor" if self.name == "command" else self.name
        return f"{name} {self.number}" if self.number else f"the {name}"

    @property
    def needs(self) -> str:
        return describe_resources(self.resources)


def describe_resources(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items())


class Actor(Protocol):
    role: Role
    started: Future  # its pid, node and address, once it is built

    def call(self, method: str, *arguments: Any) -> Future: ...

    def call_for_pair(self, method: str, *arguments: Any) -> tuple[Future, Future]:
        """So that the driver can read the small half, and pass the large half on unread."""

    def loss(self) -> ActorLost | None:
        """If it is known to be dead. Costs no call."""

    def awaits_room(self) -> bool: ...


class Backend(Protocol):
    def check_room(self, roles: Sequence[Role]) -> str | None:
        """Refuses what can never be placed. Returns a note where that will take a while."""

    def start(self, role: Role) -> Actor: ...

    def dismiss(self, actor: Any) -> None:
        """Frees what a lost actor still holds."""

    def wait(self, futures: Sequence[Future], seconds: float) -> list[Future]:
        """Some that are ready, or none after so many seconds."""

    def get(self, future: Future) -> Any:
        """Raises what the call raised, as `BadInput`, `RunFailed`, `ActorLost` or `Cancelled`."""

    def interrupt(self) -> None:
        """Cuts short the calls that no checkpoint needs."""

    def close(self) -> None:
        """Ends calls in progress, lets each role close, and frees what `start` took."""


class RoleHost:
    """Runs one role in the same way on every back end."""

    def __init__(self, role: Role, cancelled: Callable[[], bool]) -> None:
        self._name = role.name
        if torch := sys.modules.get("torch"):  # a role that needs none is spared its 300 MB
            torch.set_num_threads(role.threads)
            if role.threads > 1:
                stop_spinning()
            torch.manual_seed(role.seed)
        seed_globals(role.seed)
        self._role: Any = None
        self.failure: ActorLost | None = None  # calls that were queued behind it get it too
        try:
            with wrap_user_errors(role.name):
                self._role = role.build(cancelled=cancelled) if role.cancellable else role.build()
        except ActorLost as lost:
            self.failure = lost

    def call(self, method: str, *arguments: Any) -> Any:
        if self.failure:
            raise self.failure
        try:
            with wrap_user_errors(self._name):
                return getattr(self._role, method)(*arguments)
        except ActorLost as lost:
            self.failure = lost
            with suppress(Exception):  # its successor may need the same ports and files
                self.close()
            raise

    def close(self) -> None:
        role, self._role = self._role, None
        if hasattr(role, "close"):
            with wrap_user_errors(self._name):
                role.close()
