"""A game in another process, by version 1 of the protocol in docs/game-protocol.md."""

import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.interface import Game, GameCrashed, GameState
from tiltyard.monsters.game.process import Command, Ended, GameProcess

VERSION = 1
MOST_CRASHES, STEADY_STEPS = 5, 100  # it is given up after so many, each within so few steps
_HELLO, _RESET, _LOOK, _STEP, _SAVE, _RESTORE, _EDIT = range(1, 8)


def _ints(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def _block(content: bytes) -> bytes:
    return _ints(len(content)) + content


class _Reply:
    def __init__(self, content: bytes, request: str) -> None:
        self._content, self._place, self._request = content, 0, request
        if self.number():
            said = self.block().decode(errors="replace")
            raise BadInput(f"The game refused {request}: {json.dumps(said[:500])[1:-1]}")

    def array(self, dtype: str, *shape: int) -> Array:
        count = int(np.prod(shape))
        start = self._place
        self._place = self._place + count * np.dtype(dtype).itemsize
        if min(shape) < 0 or self._place > len(self._content):
            raise BadInput(f"The game's answer to {self._request} is shorter than it should be.")
        return np.frombuffer(self._content, dtype, count, start).reshape(shape)

    def number(self) -> int:
        return int(self.array("<i4", 1)[0])

    def block(self) -> bytes:
        return self.array("u1", self.number()).tobytes()

    def end(self) -> None:
        if self._place < len(self._content):
            raise BadInput(f"The game's answer to {self._request} is longer than it should be.")


class RemoteGame(Game):
    def __init__(
        self, count: int, command: Command, options: Mapping[str, Any], seconds: float | None
    ) -> None:
        self._count, self._command, self._options, self._seconds = count, command, options, seconds
        self._crashes = self._steps = 0
        self._text = self._start()
        self._sides = len(read_declaration(self._text).sides)

    def _start(self) -> str:
        """Returns the declaration."""
        self._process = GameProcess(self._command, self._seconds)
        self._looks: dict[int, tuple[GameState, Array]] = {}
        self._outcomes = np.full(self._count, Game.PLAYING)
        pairs = [
            _block(text.encode())
            for name, value in self._options.items()
            for text in (name, value if isinstance(value, str) else json.dumps(value))
        ]
        hello = _ints(_HELLO, VERSION, self._count, len(self._options)) + b"".join(pairs)
        try:
            reply = _Reply(self._process.exchange(hello), "hello")
            if (version := reply.number()) != VERSION:
                raise BadInput(f"The game speaks protocol {version}, and this Tiltyard {VERSION}.")
            text = reply.block().decode(errors="replace")
            read_declaration(text)
        except Ended as ended:
            raise BadInput(f"It never answered hello. {ended}") from None
        except BaseException:
            self.close()
            raise
        return text

    def _ask(self, request: bytes, name: str) -> _Reply:
        try:
            return _Reply(self._process.exchange(request), name)
        except Ended as ended:
            self._crashes = self._crashes + 1 if self._steps < STEADY_STEPS else 1
            self._steps = 0
            if self._crashes >= MOST_CRASHES:
                raise RunFailed(f"{MOST_CRASHES} crashes in quick succession. {ended}") from None
            if self._start() != self._text:
                raise RunFailed(f"It came back with another declaration. {ended}") from None
            raise GameCrashed(str(ended)) from None

    def _change(self, request: bytes, name: str) -> _Reply:
        self._looks.clear()
        reply = self._ask(request, name)
        self._outcomes = reply.array("<i4", self._count)
        return reply

    def declare(self) -> str:
        return self._text

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        names = b"".join(_block(name.encode()) for name in settings[0])
        values = np.array([list(one.values()) for one in settings], "<f4").tobytes()
        counted = _ints(_RESET, len(settings[0])) + names + _ints(len(fights), *fights, *seeds)
        self._change(counted + values, "reset").end()

    def _look(self, side: int) -> tuple[GameState, Array]:
        if side not in self._looks:
            reply = self._ask(_ints(_LOOK, side), "look")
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
        reply = self._change(_ints(_STEP, self._sides) + actions.astype("<i4").tobytes(), "step")
        taken, rewards = reply.array("<i4", *actions.shape), reply.array("<f4", *actions.shape)
        reply.end()
        self._steps += 1
        return taken, rewards

    def outcome(self) -> Array:
        return self._outcomes

    def save(self, fight: int) -> bytes | None:
        return self._ask(_ints(_SAVE, fight), "save").block() or None

    def restore(self, fight: int, saved: bytes) -> None:
        self._change(_ints(_RESTORE, fight) + _block(saved), "restore").end()

    def edit(self, fight: int, side: int, entity: int, feature: str, value: float) -> bool:
        named = _block(feature.encode()) + struct.pack("<f", value)
        try:
            return bool(self._change(_ints(_EDIT, fight, side, entity) + named, "edit").number())
        except BadInput:  # a game need not know this request
            return False

    def close(self) -> None:
        self._process.close()
