"""The port of `env.kwargs.listen`, which a thread of the run's first process serves.

Games connect to it with the user's token. The processes that play connect to it too, with a secret
of the listener's own, so that a game cannot drive another game.
"""

import asyncio
import errno
import ipaddress
import os
import re
import secrets
import socket
import struct
import sys
import threading
import time
import weakref
from collections import Counter, deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from tiltyard.core.errors import BadInput
from tiltyard.monsters.game.protocol import LARGEST_FRAME, pack_block, pack_ints
from tiltyard.monsters.game.tcp.handshake import (
    CHALLENGE_BYTES,
    GREETING,
    LARGEST_HANDSHAKE,
    Introduction,
    Token,
)
from tiltyard.monsters.game.tcp.placement import Batch, Host, Placement

HANDSHAKE_SECONDS, MOST_STRANGERS = 10.0, 64  # These limit connections that have proved nothing.
PATIENCE_SECONDS = 1.0  # A running game reconnects within this time, so no wait is announced.
SLOW_SECONDS = 15.0  # After this long, the user is told of a wait for a reply or for a turn.
LINGER_SECONDS = 2.0  # An unused port stays open this long, since the next stage may want it.
_TICK_SECONDS = 0.1
_MOST_WARNINGS, _MOST_MESSAGES = 16, 256
# These end the connection of a machine that has slept or lost its network, within 30 s.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4, "TCP_USER_TIMEOUT": 30_000}
_ADDRESS = re.compile(r"(?:([\w.-]+):|\[([0-9a-f:.]+)\]:)?([0-9]{1,5})", re.IGNORECASE | re.ASCII)

_lock = threading.Lock()
_listeners: dict["Address", "_Listener"] = {}


class Address(NamedTuple):
    """Where to listen."""

    host: str
    port: int

    @classmethod
    def read(cls, value: object) -> Self:
        """Parse `env.kwargs.listen`."""
        found = _ADDRESS.fullmatch(str(value).strip())
        if not (found and 0 < int(found[3]) < 2**16):
            raise BadInput(
                "env.kwargs.listen should be a port from 1 to 65535, or an address and a port, as "
                "in 0.0.0.0:7000."
            )
        return cls(found[1] or found[2] or "127.0.0.1", int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Ticket:
    """What a process of the run needs to reach the listener."""

    bound: Address
    node: str
    secret: bytes = field(repr=False)

    @property
    def address(self) -> Address:
        """The listener's address as this process sees it."""
        bound, is_here = ipaddress.ip_address(self.bound.host), self.node == socket.gethostname()
        if bound.is_loopback and not is_here:
            raise BadInput(
                f"A role on {socket.gethostname()} cannot reach {self.bound} on {self.node}. On a "
                f"cluster, give env.kwargs.listen=0.0.0.0:{self.bound.port}."
            )
        if not bound.is_unspecified:
            return self.bound
        loopback = "127.0.0.1" if bound.version == 4 else "::1"
        return Address(loopback if is_here else self.node, self.bound.port)


def listen(address: Address, user: object) -> Ticket:
    """Open the port, unless this process has done so. It stays open as long as `user` lives."""
    token = Token.find()
    with _lock:
        if address not in _listeners:
            _listeners[address] = _Listener(address, token)
        listener = _listeners[address]
        listener.token = token
        listener.users.append(weakref.ref(user))
    return listener.ticket


def take_messages(address: Address) -> list[str]:
    """Return what this process has told the user of the port since the last call."""
    said = listener.said if (listener := _listeners.get(address)) else deque()
    return [said.popleft() for _ in range(len(said))]


class _Listener:
    def __init__(self, address: Address, token: Token) -> None:
        self.token, self._address, self._socket = token, address, _bind(address)
        self.users: list[weakref.ref[object]] = []
        bound = Address(*self._socket.getsockname()[:2])
        self.ticket = Ticket(bound, socket.gethostname(), secrets.token_bytes(32))
        self.said: deque[str] = deque(maxlen=_MOST_MESSAGES)  # Only training takes them.
        self._placement = Placement(self._tell)
        self._strangers: dict[asyncio.StreamWriter, str] = {}  # with their addresses, oldest first
        self._warned: set[str] = set()
        threading.Thread(target=asyncio.run, args=[self._run()], name="games", daemon=True).start()

    async def _run(self) -> None:
        server = await asyncio.start_server(self._serve, sock=self._socket)
        used_at, announced = time.monotonic(), None
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if (wait := self._describe_wait()) and wait != announced:
                self._tell(wait)
            announced = wait
            with _lock:
                self.users = [user for user in self.users if user() is not None]
                if self.users:
                    used_at = time.monotonic()
                elif time.monotonic() - used_at > LINGER_SECONDS:
                    server.close()
                    del _listeners[self._address]
                    self._placement.hosts.clear()  # Their connections end with this task, unsaid.
                    return

    def _describe_wait(self) -> str | None:
        hosts, waiting = self._placement.hosts, self._placement.waiting
        if not hosts and any(_has_waited(batch, PATIENCE_SECONDS) for batch in waiting):
            return (
                f"Waiting for a game to attach at {self._address}. Press Play in the editor. The "
                f"token is in {self.token.origin}."
            )
        for host in hosts:
            if any(_has_waited(batch, SLOW_SECONDS) for batch in host.batches.values()):
                return f"Waiting for {host.name} to answer. If it is paused, resume it or stop it."
        if any(_has_waited(batch, SLOW_SECONDS) for batch in waiting):
            self._warn_once(
                "Some fights wait for their turn, since the attached games are full. Another game "
                f"can attach at {self._address}."
            )
        return None

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            self._tell(message)

    def _tell(self, message: str) -> None:
        """Show it at once, since the thread that keeps the run's log may be the one that waits."""
        self.said.append(message)
        _say(message)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        endings = OSError, EOFError, struct.error, asyncio.CancelledError
        with closing(writer), suppress(*endings):
            peer = writer.get_extra_info("socket").getpeername()[0]
            _set_options(writer.get_extra_info("socket"))
            greeting, answer = await self._greet(reader, writer, peer)
            send, token = partial(_send, writer), self.token.secret
            if answer.proves(self.ticket.secret, greeting):
                send(answer.welcome(self.ticket.secret, greeting))
                await self._serve_batch(Batch(answer.fights, send), reader)
            elif answer.proves(token, greeting):
                send(answer.welcome(token, greeting))
                name = f"{answer.name or 'The game'} ({peer})"
                await self._serve_game(Host(name, answer.fights, send, writer.close), reader)
            else:
                send(pack_ints(1) + pack_block(b"The game's token is not the one of this run."))
                self._warn_once(
                    f"A game at {peer} is refused, since its token is not the one in "
                    f"{self.token.origin}."
                )

    async def _greet(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: str
    ) -> tuple[bytes, Introduction]:
        """Newcomers are never refused. The address with the most strangers loses its oldest."""
        self._strangers[writer] = peer
        if len(self._strangers) > MOST_STRANGERS:
            counts = Counter(self._strangers.values())
            oldest = max(self._strangers, key=lambda one: counts[self._strangers[one]])
            del self._strangers[oldest]
            oldest.close()
        greeting = GREETING + secrets.token_bytes(CHALLENGE_BYTES)
        _send(writer, greeting)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                return greeting, Introduction.unpack(await _receive(reader, LARGEST_HANDSHAKE))
        finally:
            self._strangers.pop(writer, None)

    async def _serve_game(self, host: Host, reader: asyncio.StreamReader) -> None:
        self._placement.attach(host)
        try:
            while True:
                self._placement.reply(host, await _receive(reader, LARGEST_FRAME))
        except _TooLarge as error:
            self._warn_once(f"{host.name} sent a frame of {error} bytes; the limit is 256 MiB.")
        finally:
            self._placement.detach(host)

    async def _serve_batch(self, batch: Batch, reader: asyncio.StreamReader) -> None:
        self._placement.add(batch)
        try:
            while True:
                self._placement.request(batch, await _receive(reader, LARGEST_FRAME))
        finally:
            self._placement.remove(batch)


class _TooLarge(ConnectionError):
    """A frame is over the limit. The message is its size."""


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        found = socket.getaddrinfo(*address, family, socket.SOCK_STREAM)
        return socket.create_server(found[0][4], family=family)
    except (socket.gaierror, UnicodeError):
        why = "there is no such host"
    except OSError as error:
        why = os.strerror(error.errno or 0).lower()
        if error.errno == errno.EADDRINUSE:
            why = "another run or program is using that port"
    raise BadInput(f"Cannot listen at {address}: {why}. Give another env.kwargs.listen.")


def _set_options(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in (name for name in _KEEPALIVE if hasattr(socket, name)):
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])


def _send(writer: asyncio.StreamWriter, content: bytes) -> None:
    """Nothing piles up unsent, since each batch has only one request open."""
    if not writer.is_closing():
        writer.write(pack_block(content))


async def _receive(reader: asyncio.StreamReader, limit: int) -> bytes:
    if (size := int.from_bytes(await reader.readexactly(4), "little")) > limit:
        raise _TooLarge(f"{size:,}")
    return await reader.readexactly(size)


def _has_waited(batch: Batch, seconds: float) -> bool:
    return batch.waits_since is not None and time.monotonic() - batch.waits_since > seconds


def _say(message: str) -> None:
    """Print to standard error, in place of a terminal's line of progress."""
    with suppress(OSError, ValueError):  # The program may have closed its output.
        sys.stderr.write("\r\x1b[K" * sys.stderr.isatty() + f"{message}\n")
        sys.stderr.flush()
