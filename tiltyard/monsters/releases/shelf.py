"""Files by name, in a folder or below an s3:// address."""

import io
import json
import os
import uuid
from functools import cached_property
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.runs.files import folder_lock, to_json, write_durably
from tiltyard.runs.outputs import location_of
from tiltyard.runs.s3.bucket import Prefix, join_location
from tiltyard.runs.s3.conditional import ConditionalObjects


class Shelf:
    """A reader finds a file's old content or its new, never a part."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        self.location = location_of(place)
        self._prefix = Prefix.at(self.location) if isinstance(self.location, str) else None
        if not self._prefix and Path(self.location).is_file():
            raise BadInput(f"{place} is a file. Give a folder, or s3://BUCKET/NAME.")

    def place_of(self, name: str) -> Path | str:
        return join_location(self.location, name)

    def names(self, below: str = "") -> list[str]:
        """Of every file, from `below` on."""
        if self._prefix:
            return sorted((self._prefix / below if below else self._prefix).names())
        folder = Path(self.location, below)
        files = filter(Path.is_file, folder.rglob("[!.]*"))
        return sorted(path.relative_to(folder).as_posix() for path in files)

    def read(self, name: str) -> bytes | None:
        if self._prefix:
            return self._prefix.read(name)
        return path.read_bytes() if (path := Path(self.location, name)).is_file() else None

    def write(self, name: str, content: bytes) -> None:
        if self._prefix:
            return self._prefix.write(name, io.BytesIO(content))
        (path := Path(self.location, name)).parent.mkdir(parents=True, exist_ok=True)
        write_durably(partial := path.with_name(f".{uuid.uuid4().hex}"), content)
        partial.replace(path)
        return None

    def read_changing(self, name: str) -> bytes | None:
        """Read a file that others may be replacing at this moment."""
        return self._conditional.read(name) if self._prefix else self.read(name)

    def replace_if(self, name: str, expected: bytes | None, content: bytes) -> bool:
        """Write a file if it holds `expected`, or for None is not there, as one atomic step."""
        if self._prefix:
            return self._conditional.replace_if(name, expected, content)
        Path(self.location).mkdir(parents=True, exist_ok=True)
        with folder_lock(Path(self.location)):
            if is_unchanged := self.read(name) == expected:
                self.write(name, content)
        return is_unchanged

    @cached_property
    def _conditional(self) -> ConditionalObjects:
        assert self._prefix
        return ConditionalObjects(self._prefix)

    def read_json(self, name: str, newest: int) -> dict[str, Any] | None:
        return self.parse(name, self.read(name), newest)

    def parse(self, name: str, content: bytes | None, newest: int) -> dict[str, Any] | None:
        if content is None:
            return None
        try:
            stored: dict[str, Any] = json.loads(content)
            is_too_new = stored["format"] > newest
        except (ValueError, LookupError, TypeError, RecursionError):
            raise BadInput(f"{self.place_of(name)} is damaged.") from None
        if is_too_new:
            raise BadInput(
                f"{self.place_of(name)} has format {stored['format']}. Upgrade Tiltyard."
            )
        return stored

    def write_json(self, name: str, values: object) -> None:
        self.write(name, as_bytes(values))


def as_bytes(values: object) -> bytes:
    return to_json(values, indent=1).encode()
