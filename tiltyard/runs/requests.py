"""Changes to live settings, left as files for the driver to find."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiltyard.runs.files import folder_lock, read_versioned, to_json, write_atomically

FORMAT = 1


class Requests:
    """A run's requests, numbered from 1 and kept for good, so that a resume finds unseen ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:06d}.json"

    def add(self, changes: Mapping[str, Any]) -> None:
        """Request changes. A value is a number, a schedule, or None to follow the config again."""
        self._store({"format": FORMAT, "settings": changes})

    def _store(self, request: Mapping[str, Any]) -> None:
        self._folder.mkdir(exist_ok=True)
        with folder_lock(self._folder):  # Otherwise two requests could take the same number.
            number = next(n for n in itertools.count(1) if not self._path(n).exists())
            write_atomically(self._path(number), to_json(request))

    def after(self, seen: int) -> list[dict[str, Any]]:
        """Return the changes of each request after the first `seen`."""
        return [request["settings"] for request in self._stored_after(seen)]

    def _stored_after(self, seen: int) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        while (path := self._path(seen + len(found) + 1)).exists():
            found.append(read_versioned(path, FORMAT))
        return found


def describe_changes(changes: Mapping[str, Any]) -> str:
    """Return the changes of a request as a phrase for the user."""
    return ", ".join(
        f"policy.{name}" + (" follows the config" if value is None else f"={json.dumps(value)}")
        for name, value in changes.items()
    )
