"""Places a run's batches of fights in the games that are attached, and relays between them.

A batch that rests, as a collector's does between two rollouts, may lose its place to one that
waits. That is how training and evaluation take turns in a game that hosts only a few fights.
"""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tiltyard.monsters.game.protocol import CLOSE, TURN_AWAY, pack_ints

# One of these bytes begins each message to a batch's process.
PLACED, REPLY, GONE, MOVED = b"P", b"R", b"G", b"M"
REST = b""  # A process sends this in place of a request.

_numbers = itertools.count(1)


@dataclass(eq=False)
class Host:
    """An attached game."""

    name: str
    most_fights: int  # 0 means that there is no limit.
    send: Callable[[bytes], None]
    hang_up: Callable[[], None]
    batches: dict[int, "Batch"] = field(default_factory=dict)
    # A game that was turned away comes back every few seconds. It gets only what no other takes.
    is_doubted: bool = False

    @property
    def capacity(self) -> float:
        """The number of fights that it can host."""
        return self.most_fights or math.inf

    def load(self, *, resting: bool = True) -> int:
        """Return the number of its fights, with or without those that rest."""
        return sum(one.count for one in self.batches.values() if resting or not one.is_resting)


@dataclass(eq=False)
class Batch:
    """The fights that one process plays. It is placed once, and ends when it loses its place."""

    count: int
    send: Callable[[bytes], None]
    number: int = field(default_factory=lambda: next(_numbers))
    host: Host | None = None
    is_resting: bool = False
    # It has waited since then, for a place or else for a reply.
    waits_since: float | None = field(default_factory=time.monotonic)


class Placement:
    """The attached games, and the batches that wait for room in one. `say` tells the user."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.hosts: list[Host] = []
        self.waiting: list[Batch] = []
        self._say = say
        self._turned_away: dict[str, str] = {}  # the reason, by the game's name

    def attach(self, host: Host) -> None:
        """Take in a game that has proved that it knows the token."""
        self.hosts.append(host)
        host.is_doubted = host.name in self._turned_away
        if not host.is_doubted:
            self._say(f"{host.name} has attached.")
        self._place_waiting()

    def detach(self, host: Host) -> None:
        """Let go of a game whose connection has ended."""
        if host not in self.hosts:
            return
        if host.batches or not host.is_doubted:
            cut_off = " Its fights are cut off, and count as neither won nor lost."
            self._say(f"{host.name} has gone.{cut_off * bool(host.batches)}")
        self._drop(host)

    def add(self, batch: Batch) -> None:
        """Place a batch, now or as soon as there is room."""
        self.waiting.append(batch)
        self._place_waiting()

    def remove(self, batch: Batch) -> None:
        """Free the fights of a batch that its process has closed."""
        if batch in self.waiting:
            self.waiting.remove(batch)
        self._vacate(batch)
        self._place_waiting()

    def request(self, batch: Batch, request: bytes) -> None:
        """Pass a process's request to its game."""
        if (host := batch.host) is None:  # Its process has yet to read that it lost its place.
            return
        if request == REST:
            self._rest(batch, host)
            return
        batch.is_resting, batch.waits_since = False, time.monotonic()
        host.send(pack_ints(batch.number) + request)
        if request.startswith(pack_ints(TURN_AWAY)):
            self._turn_away(host, request[8:].decode())

    def reply(self, host: Host, message: bytes) -> None:
        """Pass a game's reply to the process that waits for it. Its batch may have closed."""
        batch = host.batches.get(int.from_bytes(message[:4], "little"))
        if batch and batch.waits_since is not None:
            batch.waits_since = None
            batch.send(REPLY + message[4:])

    def _rest(self, batch: Batch, host: Host) -> None:
        batch.is_resting = True
        if host.is_doubted:  # It has played, so it has been mended.
            host.is_doubted = False
            self._turned_away.pop(host.name, None)
            self._say(f"{host.name} has attached.")
        spares = (one for one in self.hosts if not (one.batches or one.is_doubted))
        if len(host.batches) > 1 and any(one.capacity >= batch.count for one in spares):
            self._evict(batch)  # Its next place will be in the spare game.
        self._place_waiting()

    def _turn_away(self, host: Host, why: str) -> None:
        if self._turned_away.get(host.name) != why:
            self._say(f"{host.name} is turned away. {why}")
        self._turned_away[host.name] = why
        self._drop(host)

    def _drop(self, host: Host) -> None:
        self.hosts.remove(host)
        host.hang_up()
        for batch in host.batches.values():
            batch.host = None
            batch.send(GONE)
        self._place_waiting()

    def _place_waiting(self) -> None:
        for batch in self.waiting.copy():
            if host := self._make_room(batch.count):
                self.waiting.remove(batch)
                batch.host, batch.waits_since, host.batches[batch.number] = host, None, batch
                batch.send(PLACED + pack_ints(host.most_fights) + host.name.encode())

    def _make_room(self, count: int) -> Host | None:
        """Choose a game. If all are too small, the batch gets one, and its process says so."""
        if not (large := [host for host in self.hosts if host.capacity >= count]):
            return next(iter(self.hosts), None)

        def cost(host: Host) -> tuple[bool, bool, int]:
            return host.is_doubted, host.load() + count > host.capacity, host.load()

        free = (host for host in large if host.load(resting=False) + count <= host.capacity)
        if chosen := min(free, key=cost, default=None):
            for other in list(chosen.batches.values()):
                if other.is_resting and chosen.load() + count > chosen.capacity:
                    self._evict(other)
        return chosen

    def _evict(self, batch: Batch) -> None:
        self._vacate(batch)
        batch.send(MOVED)

    @staticmethod
    def _vacate(batch: Batch) -> None:
        if batch.host:
            del batch.host.batches[batch.number]
            batch.host.send(pack_ints(batch.number, CLOSE))
            batch.host = None
