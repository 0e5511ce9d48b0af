"""A batch of fights in an attached game, as any process of the run plays it."""

import hmac
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from tiltyard.core import start_up
from tiltyard.core.errors import BadInput, RunFailed, count_noun
from tiltyard.core.payloads import Array
from tiltyard.envs.watchdog import watchdog
from tiltyard.monsters.game.interface import GameLeft
from tiltyard.monsters.game.protocol import (
    LARGEST_FRAME,
    TURN_AWAY,
    ProtocolGame,
    Reply,
    pack_block,
    pack_ints,
)
from tiltyard.monsters.game.tcp.handshake import LARGEST_HANDSHAKE, Introduction
from tiltyard.monsters.game.tcp.listener import (
    HANDSHAKE_SECONDS,
    Address,
    Ticket,
    listen,
    take_messages,
)
from tiltyard.monsters.game.tcp.placement import GONE, REPLY, REST

_TICK_SECONDS = 0.1


class GamePort:
    """The port of `env.kwargs.listen`, and what the first game to attach there said of itself.

    The first process to use it opens the port. A pickled copy leads back to that process.
    """

    stall_advice = (
        "The run waits for as long as its game is stopped or paused. If the game is only slow, a "
        "smaller collect.steps gives updates sooner."
    )

    def __init__(self, value: object) -> None:
        self.address = Address.read(value)
        self.declaration: str | None = None
        self.most_fights: int | None = None
        self._ticket: Ticket | None = None

    def __deepcopy__(self, _: object) -> Self:
        return self  # Each environment gets a copy of its arguments, and all share one game.

    def ticket(self) -> Ticket:
        """Return the way to the listener, which is started if there is none."""
        self._ticket = self._ticket or listen(self.address, self)
        return self._ticket

    def take_messages(self) -> list[str]:
        """Return what the user has been told of this port's games since the last call."""
        return take_messages(self.address)


class AttachedGame(ProtocolGame):
    """A `Game` whose fights are in whichever attached game has room. It waits until one has."""

    def __init__(
        self, count: int, port: GamePort, options: Mapping[str, Any], seconds: float | None
    ) -> None:
        super().__init__(count, options)
        self._port, self._seconds = port, seconds
        self._link: _Link | None = None
        if port.declaration is None:
            self._attach()
            self.rest()
        _require_room(count, port.most_fights)
        self._text = port.declaration or ""

    def _attach(self) -> "_Link":
        while not self._link:
            link = _Link(self._port.ticket(), self._count, self._seconds)
            try:
                with suppress(GameLeft):
                    self._link = link if self._accepts(link) else None
            finally:
                if not self._link:
                    link.close()
        return self._link

    def _accepts(self, link: "_Link") -> bool:
        """The first game's fault is the user's error. A later game is turned away for it."""
        port = self._port
        if port.declaration is None:
            start_up.report(f"Waiting for a game to attach at {port.address}")
        most_fights = link.wait_for_place()
        try:
            _require_room(self._count, most_fights)
            text = self._greet(link.exchange)
            if port.declaration is None:
                port.declaration, port.most_fights = text, most_fights
                start_up.report(f"Checking {link.name}")
            elif text.splitlines() != port.declaration.splitlines():
                raise BadInput(
                    "The game's declaration is not the one that this run began with. Change it "
                    "back, or start another run."
                )
        except BadInput as error:
            if port.declaration is None:
                raise
            link.send(pack_ints(TURN_AWAY) + pack_block(str(error).encode()))
            return False
        return True

    def _request(self, request: bytes, name: str) -> Reply:
        try:
            content = self._attach().exchange(request)
        except BaseException:  # After Ctrl-C too, a late reply must not be taken for the next.
            self.close()
            raise
        return Reply(content, name)

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        while len(fights) == self._count:  # Nothing is lost if every fight begins anew.
            with suppress(GameLeft):
                return super().reset(fights, seeds, settings)
        return super().reset(fights, seeds, settings)

    def rest(self) -> None:
        """Offer the batch's place to any other that needs it, until the next request."""
        if self._link:
            self._link.send(REST)

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None


def _require_room(count: int, most_fights: int | None) -> None:
    if most_fights and count > most_fights:
        raise BadInput(
            f"The game hosts at most {count_noun(most_fights, 'fight')} at once, and this needs "
            f"{count:,}. Let it host more, or play a build of it through env.kwargs.command."
        )


class _Link:
    """One batch's connection to the listener, which lasts as long as the batch keeps its place."""

    def __init__(self, ticket: Ticket, count: int, seconds: float | None) -> None:
        self.name = "The game"
        self._ticket, self._count, self._seconds = ticket, count, seconds
        try:
            self._socket = socket.create_connection(ticket.address, HANDSHAKE_SECONDS)
        except OSError as error:
            raise self._broken(error) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(_TICK_SECONDS)

    def wait_for_place(self) -> int | None:
        """Wait until a game takes the batch, and return the most fights that it hosts."""
        secret, greeting = self._ticket.secret, self._receive(limit=LARGEST_HANDSHAKE)
        answer = Introduction.make(secret, greeting, self._count)
        self.send(answer.pack())
        welcome = self._receive(limit=LARGEST_HANDSHAKE)
        if not hmac.compare_digest(welcome, answer.welcome(secret, greeting)):
            raise self._broken("another program has the port")
        placed = self._receive()
        self.name = placed[5:].decode()
        return int.from_bytes(placed[1:5], "little") or None

    def exchange(self, request: bytes) -> bytes:
        self.send(request)
        message = self._receive(self._seconds)
        if message.startswith(REPLY):
            return message[1:]
        if message == GONE:
            raise GameLeft(f"{self.name} went away in the middle of its fights.")
        raise GameLeft(f"{self.name} was needed for other fights.", is_planned=True)

    def send(self, content: bytes) -> None:
        unsent = memoryview(pack_block(content))
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except OSError as error:
                self._keep_waiting(error)

    def _receive(self, seconds: float | None = None, limit: int = LARGEST_FRAME) -> bytes:
        deadline = seconds and time.monotonic() + seconds
        if (size := int.from_bytes(self._read(4, deadline), "little")) > limit:
            raise self._broken("another program has the port")
        return self._read(size, deadline)

    def _read(self, size: int, deadline: float | None) -> bytes:
        pieces = []
        while size:
            if deadline and time.monotonic() > deadline:
                raise RunFailed(f"{self.name} gave no answer for {self._seconds:g} s.")
            try:
                pieces.append(self._socket.recv(min(size, 2**20)))
            except OSError as error:
                self._keep_waiting(error)
                continue
            if not pieces[-1]:
                raise self._broken("it has closed the connection")
            size -= len(pieces[-1])
        return b"".join(pieces)

    def _keep_waiting(self, error: OSError) -> None:
        """A person may stop or pause the editor for as long as they like, so that is no hang."""
        if error.errno is not None:  # Only the socket's own timeout has no number.
            raise self._broken(error) from None
        watchdog.keep_waiting()

    def _broken(self, cause: object) -> RunFailed:
        return RunFailed(f"The run's listener at {self._ticket.address} is out of reach: {cause}.")

    def close(self) -> None:
        self._socket.close()
