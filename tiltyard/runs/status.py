"""The one writer of status.json and report.html, which can record an end even on a full disk."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from tiltyard.runs.files import parse_object, to_json, write_atomically

KILLED = "The driver was killed or crashed, and could not record why."
RESERVE_BYTES = 2**22  # for the last rows, a small checkpoint, the status and the report
_SHORT_REASON = 500  # characters


def new_status(state: str, reason: str | None = None, **fields: Any) -> dict[str, Any]:
    """Return the status of a run, a stage or a sweep that this process drives."""
    return {"state": state, "reason": reason, "pid": os.getpid(), "actors": [], **fields}


def has_live_state(status: Mapping[str, Any]) -> bool:
    """Return whether a status says that its run is starting or running."""
    return status.get("state") in ("starting", "running")


def mark_lost(status: Mapping[str, Any], cause: str = KILLED) -> dict[str, Any]:
    """Return the status of a run whose driver has gone while it said that the run was live."""
    return {**status, "state": "failed", "reason": cause, "lost": True}


def read_status_file(path: Path) -> dict[str, Any]:
    """Return what the file says, or nothing if it is missing or a power cut has torn it."""
    with suppress(OSError):
        return parse_object(path.read_bytes())
    return {}


class StatusFile:
    """The status and the report of a run, a stage or a sweep."""

    def __init__(self, folder: Path) -> None:
        self.path, self.report_path = folder / "status.json", folder / "report.html"
        self._reserve: IO[bytes] | None = None
        self._opened: IO[bytes] | None = None
        self._undo = ExitStack()
        self._is_provisional = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Reserve some of the disk for the run's end. The caller must hold the folder's lock.

        On leaving, a provisional status is taken back.
        """
        folder = self.path.parent
        # A file without a name goes with the process, even after kill -9.
        with tempfile.TemporaryFile(dir=folder, prefix=".", buffering=0) as self._reserve:
            with suppress(OSError):  # The bytes are random, since some file systems compress.
                size = min(RESERVE_BYTES, shutil.disk_usage(folder).free // 8)
                self._reserve.write(os.urandom(size))
            try:
                yield
            finally:
                self.make_room()
                self._reserve = None
                with suppress(OSError):
                    self._undo.close()
                self._is_provisional = False
                self._hold_open(None)

    def make_room(self, share: float = 1) -> None:
        """Free that share of what is left of the reserve."""
        if self._reserve:
            with suppress(OSError):
                size = os.fstat(self._reserve.fileno()).st_size
                self._reserve.truncate(int(size * (1 - share)))

    def write_provisional(self, status: Mapping[str, Any]) -> None:
        """Write the status of a run that may yet be refused, and must then leave no trace."""
        if not self._is_provisional:
            if self.path.exists():
                before = self.path.read_text("utf-8", "replace")
                self._undo.callback(self._replace_or_overwrite, before, before)
            else:
                self._undo.callback(self.path.unlink, missing_ok=True)
            self._is_provisional = True
        self._replace(to_json(status, indent=1))

    def write(self, status: Mapping[str, Any], report: Callable[[], str] | None = None) -> None:
        """Write the status, and then the page that `report` renders.

        The status goes first, since a job that is being stopped may not live to render a page.
        """
        self._undo.pop_all()
        self._is_provisional = False
        if has_live_state(status):
            self._replace(to_json(status, indent=1))
        else:
            self.make_room()
            reason = status.get("reason") and status["reason"][:_SHORT_REASON]
            short = to_json({**status, "reason": reason, "actors": []})
            self._replace_or_overwrite(to_json(status, indent=1), short)
        if report:
            write_atomically(self.report_path, report())

    def write_report_anywhere(self, page: str) -> Path:
        """Write the report, to a temporary file if the folder refuses it, and return its path."""
        with suppress(OSError):
            write_atomically(self.report_path, page)
            return self.report_path
        descriptor, name = tempfile.mkstemp(".html", "tiltyard-report-")
        os.close(descriptor)
        try:
            Path(name).write_text(page, "utf-8")  # A replaced file would be open to all users.
        except OSError:
            Path(name).unlink()
            raise
        return Path(name)

    def _replace(self, text: str) -> None:
        write_atomically(self.path, text, durable=False)
        if self._reserve:
            self._hold_open(self.path.open("r+b", buffering=0))

    def _replace_or_overwrite(self, text: str, short: str) -> None:
        """A file that is open already needs no new block, and no permission, to be overwritten."""
        try:
            self._replace(text)
        except OSError:
            if self._opened is None:
                raise
            self._opened.seek(0)
            self._opened.truncate(self._opened.write(short.encode()))

    def _hold_open(self, opened: IO[bytes] | None) -> None:
        if self._opened:
            self._opened.close()
        self._opened = opened
