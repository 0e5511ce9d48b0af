"""A game in another process, driven by version 1 of the protocol in docs/game-protocol.md."""

import json
import os
import select
import shlex
import shutil
import signal
import struct
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.interface import Game, GameCrashed, GameState

VERSION = 1
# A game is given up after this many crashes, each within so few steps of the one before.
MOST_CRASHES, STEADY_STEPS = 5, 100
_HELLO, _RESET, _LOOK, _STEP, _SAVE, _RESTORE, _EDIT = range(1, 8)

LARGEST_FRAME = 2**28
_EXIT_SECONDS = 2.0  # A game has this long to exit once its pipe is closed.
_KEPT_LINES, _LONGEST_LINE = 10, 300


@dataclass(frozen=True)
class GameCommand:
    """A game's command line, with the folder to run it in. It is never given to a shell."""

    words: tuple[str, ...]
    folder: str

    @classmethod
    def read(cls, value: object) -> Self:
        """Parse `env.kwargs.command`, and find the program that it names."""
        try:
            words = shlex.split(value) if isinstance(value, str) else value
        except ValueError as error:
            raise BadInput(f"Cannot read env.kwargs.command: {error}.") from None
        if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value)):  # noqa: PTH113
            words = [os.fspath(value)]  # A path may hold spaces.
        if not isinstance(words, list | tuple) or not words:
            raise BadInput("env.kwargs.command is a program and its arguments, as text or a list.")
        name, *arguments = map(str, words)
        path = Path(name).expanduser()
        program = shutil.which(str(path.absolute()) if "/" in name else name)
        program = program or shutil.which(str(path.absolute()))
        if program is None:
            why = "cannot be run: it is not executable" if path.exists() else "is not found"
            raise BadInput(f"The game {name} {why}.")
        return cls((program, *arguments), str(Path.cwd()))

    def __str__(self) -> str:
        return shlex.join([Path(self.words[0]).name, *self.words[1:]])


class _Reply:
    def __init__(self, content: bytes, request: str) -> None:
        self._content, self._offset, self._request = content, 0, request
        if self.number():
            reason = self.block().decode(errors="replace")
            raise BadInput(f"The game refused {request}: {json.dumps(reason[:500])[1:-1]}")

    def array(self, dtype: str, *shape: int) -> Array:
        count = int(np.prod(shape))
        start = self._offset
        self._offset += count * np.dtype(dtype).itemsize
        if min(shape) < 0 or self._offset > len(self._content):
            raise BadInput(f"The game's answer to {self._request} is shorter than it should be.")
        return np.frombuffer(self._content, dtype, count, start).reshape(shape)

    def number(self) -> int:
        return int(self.array("<i4", 1)[0])

    def block(self) -> bytes:
        return self.array("u1", self.number()).tobytes()

    def end(self) -> None:
        if self._offset < len(self._content):
            raise BadInput(f"The game's answer to {self._request} is longer than it should be.")


class RemoteGame(Game):
    """A `Game` whose calls go to another process, which is restarted if it crashes."""

    def __init__(
        self, count: int, command: GameCommand, options: Mapping[str, Any], seconds: float | None
    ) -> None:
        self._count, self._command, self._options, self._seconds = count, command, options, seconds
        self._crashes = self._steps = 0
        self._text = self._start()
        self._sides = len(read_declaration(self._text).sides)

    def _start(self) -> str:
        """Start the process, and return its declaration."""
        self._process = _GameProcess(self._command, self._seconds)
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
        except _ProcessEnded as ended:
            raise BadInput(f"The game never answered hello. {ended}") from None
        except BaseException:
            self.close()
            raise
        return text

    def _request(self, request: bytes, name: str) -> _Reply:
        try:
            return _Reply(self._process.exchange(request), name)
        except _ProcessEnded as ended:
            self._crashes = self._crashes + 1 if self._steps < STEADY_STEPS else 1
            self._steps = 0
            if self._crashes >= MOST_CRASHES:
                raise RunFailed(f"{MOST_CRASHES} crashes in quick succession. {ended}") from None
            if self._start() != self._text:
                raise RunFailed(f"The restarted game's declaration differs. {ended}") from None
            raise GameCrashed(str(ended)) from None

    def _request_change(self, request: bytes, name: str) -> _Reply:
        self._looks.clear()
        reply = self._request(request, name)
        self._outcomes = reply.array("<i4", self._count)
        return reply

    def declare(self) -> str:
        return self._text

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        names = b"".join(_block(name.encode()) for name in settings[0])
        values = np.array([list(row.values()) for row in settings], "<f4").tobytes()
        counted = _ints(_RESET, len(settings[0])) + names + _ints(len(fights), *fights, *seeds)
        self._request_change(counted + values, "reset").end()

    def _look(self, side: int) -> tuple[GameState, Array]:
        if side not in self._looks:
            reply = self._request(_ints(_LOOK, side), "look")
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
        request = _ints(_STEP, self._sides) + actions.astype("<i4").tobytes()
        reply = self._request_change(request, "step")
        taken, rewards = reply.array("<i4", *actions.shape), reply.array("<f4", *actions.shape)
        reply.end()
        self._steps += 1
        return taken, rewards

    def outcome(self) -> Array:
        return self._outcomes

    def save(self, fight: int) -> bytes | None:
        return self._request(_ints(_SAVE, fight), "save").block() or None

    def restore(self, fight: int, saved: bytes) -> None:
        self._request_change(_ints(_RESTORE, fight) + _block(saved), "restore").end()

    def edit(self, fight: int, side: int, entity: int, feature: str, value: float) -> bool:
        request = _ints(_EDIT, fight, side, entity) + _block(feature.encode())
        try:
            return bool(self._request_change(request + struct.pack("<f", value), "edit").number())
        except BadInput:  # A game need not know this request.
            return False

    def close(self) -> None:
        self._process.close()


class _ProcessEnded(Exception):
    """The game's process has ended. The message says how, and quotes its last output."""


class _GameProcess:
    """A game's process. Frames have pipes of their own, since engines log to standard output."""

    def __init__(self, command: GameCommand, seconds: float | None) -> None:
        self._command, self._seconds = command, seconds
        their_in, self._out = os.pipe()
        self._in, their_out = os.pipe()
        pipes = {"TILTYARD_IN": f"/dev/fd/{their_in}", "TILTYARD_OUT": f"/dev/fd/{their_out}"}
        try:
            self._process = subprocess.Popen(
                command.words,
                cwd=command.folder,
                env=os.environ | pipes,
                pass_fds=(their_in, their_out),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=0,  # Ctrl-C is ours to handle, and a launcher's children end with it.
            )
        except OSError as error:
            os.close(self._in)
            os.close(self._out)
            raise BadInput(f"The game {command} cannot be started: {error.strerror}.") from None
        finally:
            os.close(their_in)
            os.close(their_out)
        os.set_blocking(self._out, False)
        self._last_lines: deque[bytes] = deque(maxlen=_KEPT_LINES)
        arguments = self._process.stdout, self._last_lines
        self._output_reader = threading.Thread(target=_read_output, args=arguments, daemon=True)
        self._output_reader.start()
        self.close = weakref.finalize(self, _end_process, self._process, self._in, self._out)

    def exchange(self, request: bytes) -> bytes:
        unsent = memoryview(struct.pack("<I", len(request)) + request)
        while unsent:
            self._wait(self._out, select.POLLOUT)
            try:
                unsent = unsent[os.write(self._out, unsent) :]
            except BrokenPipeError:
                raise self._ended() from None
        (size,) = struct.unpack("<I", self._read(4))
        if size > LARGEST_FRAME:
            raise BadInput(f"The game sent a frame of {size:,} bytes; the limit is 256 MiB.")
        return self._read(size)

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            self._wait(self._in, select.POLLIN)
            pieces.append(os.read(self._in, min(size, 2**20)))
            if not pieces[-1]:
                raise self._ended()
            size -= len(pieces[-1])
        return b"".join(pieces)

    def _wait(self, pipe: int, event: int) -> None:
        """Poll the process too, since a child of it may be holding the pipe open."""
        poller, waited = select.poll(), 0.0
        poller.register(pipe, event)
        while not poller.poll(100):
            waited += 0.1
            if self._process.poll() is not None:
                raise self._ended()
            if self._seconds is not None and waited > self._seconds:
                raise RunFailed(
                    f"The game {self._command} gave no answer for {self._seconds:g} s. It should "
                    f"read the file TILTYARD_IN names, and write to TILTYARD_OUT.{self._output()}"
                )

    def _ended(self) -> _ProcessEnded:
        self.close()
        self._output_reader.join(1)
        code = self._process.returncode
        how = f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return _ProcessEnded(f"The game {self._command} {how}.{self._output()}")

    def _output(self) -> str:
        lines = [line.decode(errors="replace").rstrip() for line in self._last_lines.copy()]
        shown = ("".join(filter(str.isprintable, line)) for line in lines)
        return " Its last output:" + "".join(f"\n  {line}" for line in shown) if lines else ""


def _ints(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def _block(content: bytes) -> bytes:
    return _ints(len(content)) + content


def _read_output(output: IO[bytes], last_lines: deque[bytes]) -> None:
    with output:
        while line := output.readline(_LONGEST_LINE):
            last_lines.append(line)


def _end_process(process: "subprocess.Popen[bytes]", *pipes: int) -> None:
    for pipe in pipes:
        os.close(pipe)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
