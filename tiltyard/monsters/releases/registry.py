"""Versions of bundles and adapters. Each is named for its content, so none is ever replaced."""

import os
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.monsters.releases.shelf import Shelf
from tiltyard.monsters.rules.signing import is_same_key
from tiltyard.monsters.runtime.bundle import (
    GIT_ATTRIBUTES,
    NO_CONVERSION,
    SIGNATURE,
    hashes_below,
    restore_line_endings,
)
from tiltyard.runs.targets import missed_targets

FORMAT = 1
_FINGERPRINT_DIGITS = 32  # An entry may name its signer by a hash of the key.
_ENTRY = re.compile(r"([^/]+)/([0-9a-f]{12})\.json")
_FILE = re.compile(r"(?!.*\.\.)[^/\\].*")

Entry = dict[str, Any]


class Registry:
    def __init__(self, place: str | os.PathLike[str]) -> None:
        self.shelf = Shelf(place)

    def add(
        self, name: str, identity: str, folder: Path, facts: Mapping[str, Any], *, force: bool
    ) -> Entry:
        """`facts` have its `scores` and `targets`. Adding it again changes nothing."""
        name = plain_name(name)
        if known := self._entry((name, identity)):
            return known
        missed = missed_targets(facts["targets"], facts["scores"])
        if missed and not force:
            raise BadInput(f"It misses its recipe's targets: {'; '.join(missed)}. --force adds it.")
        files = hashes_below(folder)
        self.shelf.write(f"files/{GIT_ATTRIBUTES}", NO_CONVERSION)
        for file in files:
            self.shelf.write(f"files/{name}/{identity}/{file}", (folder / file).read_bytes())
        entry = {"format": FORMAT, "version": f"{name}@{identity}", "name": name, "id": identity}
        entry |= {"added": now(), **facts, "missed": missed, "files": files}
        self.shelf.write_json(f"versions/{name}/{identity}.json", entry)  # last, so it is whole
        return entry

    def entries(self, name: str | None = None) -> list[Entry]:
        """The oldest first."""
        keys = [key for key in self._keys() if name is None or key[0] == plain_name(name)]
        return sorted(map(self._entry, keys), key=lambda entry: entry["added"])

    def find(self, version: str) -> Entry:
        """NAME@ID, with any beginning of the id that is its alone. NAME is the newest."""
        name, _, begins = version.strip().lower().partition("@")
        name, keys = plain_name(name), self._keys()
        if not keys:
            raise BadInput(f"The registry {self.shelf.location} is empty, or is not there.")
        if not (own := [key for key in keys if key[0] == name]):
            raise unknown_name("name", name[:80], {key[0] for key in keys})
        if not begins:
            return self.entries(name)[-1]
        if len(found := [key for key in own if key[1].startswith(begins)]) != 1:
            raise unknown_name("version", version[:100], map("@".join, found or own))
        return self._entry(found[0])

    def place_of(self, entry: Entry) -> Path | str:
        return self.shelf.place_of(f"files/{entry['name']}/{entry['id']}")

    def files(self, entry: Entry) -> Iterator[tuple[str, bytes]]:
        for file, digest in entry["files"].items():
            stored = f"files/{entry['name']}/{entry['id']}/{file}"
            content = self.shelf.read(stored) if _FILE.fullmatch(file) else None
            if content is None or (content := restore_line_endings(content, digest)) is None:
                raise BadInput(f"{self.shelf.place_of(stored)} is missing, or has been changed.")
            yield file, content

    def fetch(self, entry: Entry, folder: Path) -> Path:
        for file, content in self.files(entry):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content)
        return folder

    def _keys(self) -> list[tuple[str, str]]:
        found = map(_ENTRY.fullmatch, self.shelf.names("versions"))
        return [(one[1], one[2]) for one in found if one]

    def _entry(self, key: tuple[str, str]) -> Entry:
        entry = self.shelf.read_json(f"versions/{key[0]}/{key[1]}.json", FORMAT) or {}
        if len(entry.get("signer") or "") == _FINGERPRINT_DIGITS:  # The bundle has the whole key.
            signature = self.shelf.read(f"files/{key[0]}/{key[1]}/{SIGNATURE}") or b""
            if is_same_key(entry["signer"], whole := signature[:64].decode("ascii", "replace")):
                entry["signer"] = whole
        return entry


def plain_name(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")[:80] or "unnamed"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
