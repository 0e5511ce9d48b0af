"""The lines that a file has gained since the last look."""

from collections.abc import Callable, Iterator
from pathlib import Path

MOST_LINE = 2**20  # a longer one comes in pieces


class Tail:
    """`restart` is called if the file has been cut, replaced or deleted, and is then read anew."""

    def __init__(self, path: Path, restart: Callable[[], None]) -> None:
        self.path, self._restart = path, restart
        self._first = self._last = b""
        self._read = 0

    def lines(self, is_whole: Callable[[bytes], bool] = lambda _: False) -> Iterator[bytes]:
        """`is_whole` judges a last line with no line feed, which may still be being written."""
        if not self.path.is_file():
            self._forget()
            return
        with self.path.open("rb") as file:
            first = file.read(len(self._first))
            file.seek(self._read - len(self._last))
            if (first, file.read(len(self._last))) != (self._first, self._last):
                self._forget()
                file.seek(0)
            while line := file.readline(MOST_LINE):
                if not (line.endswith(b"\n") or len(line) == MOST_LINE or is_whole(line)):
                    return
                self._first = self._first or line
                self._last = line
                self._read = file.tell()
                if text := line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield text

    def _forget(self) -> None:
        self._first, self._last, self._read = b"", b"", 0
        self._restart()
