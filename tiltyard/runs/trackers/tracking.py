"""The trackers of one run, as the driver sees them, and `tracking.json`.

That file names the tracked runs, so that a resume continues them. Where a tracker is, and the key
to it, come only from the user's own environment: no run folder can say where it is to be sent.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from tiltyard.core.errors import require_extra
from tiltyard.core.plugins import load_plugin
from tiltyard.core.text_files import to_yaml
from tiltyard.runs.files import check_format, parse_object, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.page import render_run
from tiltyard.runs.trackers import TRACKERS
from tiltyard.runs.trackers.base import Link, Subject, Tracker
from tiltyard.runs.trackers.redaction import Redactor
from tiltyard.runs.trackers.sender import Sender, Source

FORMAT = 1
LINKS_FILE = "tracking.json"
END_SECONDS, HURRIED_END_SECONDS = 120.0, 5.0  # A run's end waits so long for trackers that work.
_TENSORBOARD_SYNC = "tiltyard.runs.trackers.wandb:TensorBoardSync"
# Neither library reports to its makers, or prints its address, unless the user has said otherwise.
_VARIABLES = {
    "wandb": {"WANDB_ERROR_REPORTING": "false"},
    "mlflow": {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    },
}
_MAX_MESSAGE = 600  # characters


def require_trackers(names: Sequence[str]) -> None:
    """Raise `BadInput`, with the line that installs it, if a tracker's library is missing."""
    for name in names:
        require_extra(name, name)


class Tracking:
    """The trackers of one run. Only `close` ever waits for one."""

    def __init__(self, folder: RunFolder, names: Sequence[str] = ()) -> None:
        """Import the trackers' libraries, and find any tracked runs that the user has opened."""
        self._folder = folder
        self._lock = threading.Lock()
        self._senders: dict[str, Sender] = {}
        self._told: set[tuple[str, str]] = set()
        self._redactor = Redactor({})
        for name in names:
            os.environ.update({k: v for k, v in _VARIABLES[name].items() if k not in os.environ})
        clients = {"wandb": _TENSORBOARD_SYNC} if _syncs_tensorboard() else {}
        clients |= {name: TRACKERS[name] for name in names}
        self._unstarted: dict[str, Tracker] = {
            name: load_plugin(client)(_subject_of(folder)) for name, client in clients.items()
        }
        self._links = _read_links(folder) if clients else {}

    def start(self, status: Mapping[str, Any]) -> None:
        """Begin to send, unless that has begun. `status` is the recorder's live one."""
        if not self._unstarted:
            return
        redactor = self._redactor = Redactor(self._folder.read_config())

        def render_report() -> str:
            return redactor.clean(render_run(self._folder, dict(status), to_yaml(redactor.config)))

        source = Source(redactor.config, self._folder.metrics.path, render_report, self._lock)
        for name, tracker in self._unstarted.items():
            self._senders[name] = Sender(tracker, self._links.get(name, Link()), source)
        self._unstarted = {}

    @contextmanager
    def rewriting(self, amendment: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Keep the senders out of the logs while they are cut, or their last row is amended."""
        with self._lock:
            yield
            for sender in self._senders.values():
                sender.rewind(amendment)

    def poll(self) -> list[tuple[str, str]]:
        """Store how far each tracker has come, and return the kind and text of any new events."""
        links = self._links | {name: one.link for name, one in self._senders.items() if one.link.id}
        if links != self._links:
            stored = {"format": FORMAT} | {name: asdict(link) for name, link in links.items()}
            with suppress(OSError):  # The next poll tries again.
                write_atomically(self._folder.path / LINKS_FILE, to_json(stored), durable=False)
                self._links = links
        return [event for sender in self._senders.values() for event in self._new_events(sender)]

    def _new_events(self, sender: Sender) -> Iterator[tuple[str, str]]:
        title = sender.title
        if sender.whereabouts and (title, "note") not in self._told:
            self._told.add((title, "note"))
            yield "note", f"{title} tracks this run {self._as_line(sender.whereabouts)}"
        if (title, "warning") not in self._told and (problem := sender.problem):
            self._told.add((title, "warning"))
            advice = "Training is not affected. What it lacks is sent once it works, or on a resume"
            yield "warning", f"{title} is not up to date: {self._as_line(problem)}. {advice}."

    def _as_line(self, text: str) -> str:
        """Return a library's or a server's words as one line with no secret and no escape code."""
        line = " ".join(self._redactor.clean(text).split())[:_MAX_MESSAGE].rstrip(".")
        return "".join(char if char.isprintable() else "?" for char in line)

    def close(self, state: str, is_hurried: Callable[[], bool]) -> list[tuple[str, str]]:
        """Wait a bounded time for the trackers to get the rest, and return as `poll` does."""
        began = time.monotonic()

        def has_time() -> bool:
            return time.monotonic() - began < (HURRIED_END_SECONDS if is_hurried() else END_SECONDS)

        try:
            for sender in self._senders.values():
                sender.end(state)
            for sender in self._senders.values():
                while not sender.wait(0.1) and not sender.is_hung and has_time():
                    pass
        finally:
            for sender in self._senders.values():
                sender.abandon()
            events = self.poll()
        return events


@contextmanager
def own_links_kept(folder: RunFolder) -> Iterator[None]:
    """Keep a folder's own tracked runs, while the block replaces it with a copy of another."""
    path = folder.path / LINKS_FILE
    own = path.read_bytes() if path.is_file() else None
    yield
    path.unlink(missing_ok=True)
    if own:
        write_atomically(path, own)


def _syncs_tensorboard() -> bool:
    """Return whether the user has opened a W&B run that is to get TensorBoard's curves."""
    wandb: Any = sys.modules.get("wandb")
    return getattr(wandb, "run", None) is not None and bool(wandb.patched["tensorboard"])


def _subject_of(folder: RunFolder) -> Subject:
    names = [folder.path.name]
    for outer in folder.path.parents[:2]:  # A stage may lie in a trial, which lies in a sweep.
        if not any((outer / mark).is_file() for mark in ("run.json", "sweep.json")):
            break
        names.insert(0, outer.name)
    group = names[0] if len(names) > 1 else None
    return Subject("/".join(names), group, folder.stage_name(), folder.tensorboard_path)


def _read_links(folder: RunFolder) -> dict[str, Link]:
    """Return the links that are whole. A tracker without one gets a new run, with all the rows."""
    path, links = folder.fetch(LINKS_FILE), {}
    stored = parse_object(path.read_bytes()) if path.is_file() else {}
    if isinstance(stored.get("format"), int):
        check_format(stored["format"], FORMAT, path)
    for name in TRACKERS:
        match stored.get(name):
            case {
                "id": str(run_id),
                "project": str(project),
                "update": int(update),
                "steps": int(steps),
            }:
                if re.fullmatch(r"[\w-]{1,128}", run_id):  # The libraries put it in paths.
                    links[name] = Link(run_id, project, update, steps)
    return links
