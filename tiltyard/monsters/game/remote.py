"""A game that Tiltyard starts as a process of its own, and talks to over two pipes."""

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
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.interface import GameCrashed
from tiltyard.monsters.game.protocol import LARGEST_FRAME, ProtocolGame, Reply

# A game is given up after this many crashes, each within so few steps of the one before.
MOST_CRASHES, STEADY_STEPS = 5, 100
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


class RemoteGame(ProtocolGame):
    """A `Game` whose calls go to another process, which is restarted if it crashes."""

    def __init__(
        self, count: int, command: GameCommand, options: Mapping[str, Any], seconds: float | None
    ) -> None:
        super().__init__(count, options)
        self._command, self._seconds = command, seconds
        self._crashes = self._steps = 0
        self._text = self._start()

    def _start(self) -> str:
        """Start the process, and return its declaration."""
        self._process = _GameProcess(self._command, self._seconds)
        try:
            return self._greet(self._process.exchange)
        except _ProcessEnded as ended:
            raise BadInput(f"The game never answered hello. {ended}") from None
        except BaseException:
            self.close()
            raise

    def _request(self, request: bytes, name: str) -> Reply:
        try:
            return Reply(self._process.exchange(request), name)
        except _ProcessEnded as ended:
            self._crashes = self._crashes + 1 if self._steps < STEADY_STEPS else 1
            self._steps = 0
            if self._crashes >= MOST_CRASHES:
                raise RunFailed(f"{MOST_CRASHES} crashes in quick succession. {ended}") from None
            if self._start() != self._text:
                raise RunFailed(f"The restarted game's declaration differs. {ended}") from None
            raise GameCrashed(str(ended)) from None

    def step(self, actions: Array) -> tuple[Array, Array]:
        result = super().step(actions)
        self._steps += 1
        return result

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
