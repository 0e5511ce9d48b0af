"""The requests and replies of version 1 of docs/game-protocol.md, whatever carries them."""

import json
import math
import struct
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.interface import Game, GameState

VERSION = 1
LARGEST_FRAME = 2**28
_HELLO, _RESET, _LOOK, _STEP, _SAVE, _RESTORE, _EDIT, CLOSE, TURN_AWAY = range(1, 10)


class Reply:
    """A game's answer, which is read field by field. One that reports an error raises it."""

    def __init__(self, content: bytes, request: str) -> None:
        self._content, self._offset, self._request = content, 0, request
        if self.number():
            reason = self.block().decode(errors="replace")
            raise BadInput(f"The game refused {request}: {json.dumps(reason[:500])[1:-1]}")

    def array(self, dtype: str, *shape: int) -> Array:
        """Read an array of this shape."""
        count = math.prod(shape)
        start = self._offset
        self._offset += count * np.dtype(dtype).itemsize
        if min(shape) < 0 or self._offset > len(self._content):
            raise BadInput(f"The game's answer to {self._request} is shorter than it should be.")
        return np.frombuffer(self._content, dtype, count, start).reshape(shape)

    def number(self) -> int:
        """Read an int."""
        return int(self.array("<i4", 1)[0])

    def block(self) -> bytes:
        """Read a block."""
        return self.array("u1", self.number()).tobytes()

    def end(self) -> None:
        """Refuse an answer that goes on."""
        if self._offset < len(self._content):
            raise BadInput(f"The game's answer to {self._request} is longer than it should be.")


class ProtocolGame(Game):
    """A `Game` whose calls are requests to another program. A subclass carries them."""

    _text: str

    def __init__(self, count: int, options: Mapping[str, Any]) -> None:
        self._count, self._options = count, options
        self._looks: dict[int, tuple[GameState, Array]] = {}
        self._outcomes = np.full(count, Game.PLAYING)

    @abstractmethod
    def _request(self, request: bytes, name: str) -> Reply: ...

    def _greet(self, exchange: Callable[[bytes], bytes]) -> str:
        """Say hello, which makes new fights, and return the game's declaration."""
        self._looks.clear()
        self._outcomes = np.full(self._count, Game.PLAYING)
        pairs = [
            pack_block(text.encode())
            for name, value in self._options.items()
            for text in (name, value if isinstance(value, str) else json.dumps(value))
        ]
        hello = pack_ints(_HELLO, VERSION, self._count, len(self._options)) + b"".join(pairs)
        reply = Reply(exchange(hello), "hello")
        if (version := reply.number()) != VERSION:
            raise BadInput(f"The game speaks protocol {version}, and this Tiltyard {VERSION}.")
        text = reply.block().decode(errors="replace")
        read_declaration(text)
        return text

    def _request_change(self, request: bytes, name: str) -> Reply:
        self._looks.clear()
        reply = self._request(request, name)
        self._outcomes = reply.array("<i4", self._count)
        return reply

    def declare(self) -> str:
        return self._text

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        names = b"".join(pack_block(name.encode()) for name in settings[0])
        values = np.array([list(row.values()) for row in settings], "<f4").tobytes()
        counted = (
            pack_ints(_RESET, len(settings[0])) + names + pack_ints(len(fights), *fights, *seeds)
        )
        self._request_change(counted + values, "reset").end()

    def _look(self, side: int) -> tuple[GameState, Array]:
        if side not in self._looks:
            reply = self._request(pack_ints(_LOOK, side), "look")
            own_width, entity_width, actions = reply.array("<i4", 3).tolist()
            own = reply.array("<f4", self._count, own_width)
            counts = reply.array("<i4", self._count)
            entities = reply.array("<f4", int(counts.sum()), entity_width)
            legal = reply.array("u1", self._count, actions) > 0
            reply.end()
            self._looks[side] = GameState(own, entities, counts), legal
        return self._looks[side]

    def state(self, side: int) -> GameState:
        return self._look(side)[0]

    def legal(self, side: int) -> Array:
        return self._look(side)[1]

    def step(self, actions: Array) -> tuple[Array, Array]:
        request = pack_ints(_STEP, actions.shape[1]) + actions.astype("<i4").tobytes()
        reply = self._request_change(request, "step")
        taken, rewards = reply.array("<i4", *actions.shape), reply.array("<f4", *actions.shape)
        reply.end()
        return taken, rewards

    def outcome(self) -> Array:
        return self._outcomes

    def save(self, fight: int) -> bytes | None:
        return self._request(pack_ints(_SAVE, fight), "save").block() or None

    def restore(self, fight: int, saved: bytes) -> None:
        self._request_change(pack_ints(_RESTORE, fight) + pack_block(saved), "restore").end()

    def edit(self, fight: int, side: int, entity: int, feature: str, value: float) -> bool:
        request = pack_ints(_EDIT, fight, side, entity) + pack_block(feature.encode())
        try:
            return bool(self._request_change(request + struct.pack("<f", value), "edit").number())
        except BadInput:  # A game need not know this request.
            return False


def pack_ints(*numbers: int) -> bytes:
    """Return the numbers as the protocol's ints."""
    return struct.pack(f"<{len(numbers)}i", *numbers)


def pack_block(content: bytes) -> bytes:
    """Return the content with its length before it."""
    return pack_ints(len(content)) + content
