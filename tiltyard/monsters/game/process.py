"""A game's own process, and the two pipes on which frames pass."""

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
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from tiltyard.core.errors import BadInput, RunFailed

LARGEST_FRAME = 2**28
_EXIT_SECONDS = 2.0  # for a game to leave by itself, once its pipe is closed
_KEPT_LINES, _LONGEST_LINE = 10, 300


@dataclass(frozen=True)
class Command:
    """Never given to a shell. It keeps its folder, so that its paths mean the same to a worker."""

    words: tuple[str, ...]
    folder: str

    @classmethod
    def read(cls, given: object) -> Self:
        try:
            words = shlex.split(given) if isinstance(given, str) else given
        except ValueError as error:
            raise BadInput(f"Cannot read env.kwargs.command: {error}.") from None
        if isinstance(given, os.PathLike) or (isinstance(given, str) and os.path.isfile(given)):  # noqa: PTH113
            words = [os.fspath(given)]  # it may hold spaces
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


class Ended(Exception):
    """The process has gone. The message says how, with its last output."""


class GameProcess:
    """Frames have pipes of their own, since engines log to standard output."""

    def __init__(self, command: Command, seconds: float | None) -> None:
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
                process_group=0,  # Ctrl-C is ours to handle, and a launcher's children end with it
            )
        except OSError as error:
            os.close(self._in)
            os.close(self._out)
            raise BadInput(f"The game {command} cannot be started: {error.strerror}.") from None
        finally:
            os.close(their_in)
            os.close(their_out)
        os.set_blocking(self._out, False)
        self._said: deque[bytes] = deque(maxlen=_KEPT_LINES)
        given = self._process.stdout, self._said
        self._listener = threading.Thread(target=_listen, args=given, daemon=True)
        self._listener.start()
        self.close = weakref.finalize(self, _end, self._process, self._in, self._out)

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
        """Asks after the process too, as a child of its own may be holding the pipe open."""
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

    def _ended(self) -> Ended:
        self.close()
        self._listener.join(1)
        code = self._process.returncode
        how = f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return Ended(f"The game {self._command} {how}.{self._output()}")

    def _output(self) -> str:
        lines = [line.decode(errors="replace").rstrip() for line in self._said.copy()]
        shown = ("".join(filter(str.isprintable, line)) for line in lines)
        return " Its last output:" + "".join(f"\n  {line}" for line in shown) if lines else ""


def _listen(output: IO[bytes], said: deque[bytes]) -> None:
    with output:
        while line := output.readline(_LONGEST_LINE):
            said.append(line)


def _end(process: "subprocess.Popen[bytes]", *pipes: int) -> None:
    for pipe in pipes:
        os.close(pipe)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
