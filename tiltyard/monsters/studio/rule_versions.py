"""The rule files in the studio's folder, and the versions that it saves under `rules/`."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tiltyard.core.errors import BadInput
from tiltyard.core.yaml_text import MAX_BYTES, read_yaml
from tiltyard.monsters.rules.file import LONGEST_VERSION, RuleFile
from tiltyard.monsters.studio.folder import Folder
from tiltyard.runs.files import write_durably

_RULES_KEY = re.compile(rb"(?i)\brules[\"']? *:")
_KEYS = {"format", "version", "rules", "signature"}


class Version(NamedTuple):
    name: str
    file: str  # by its path from the folder, or "" for the monster's own rules
    written: int  # in nanoseconds

    def follows(self, other: "Version") -> bool:
        """Say whether this is later: by its numbers if both are numbered alike, or else by time."""
        own, others = (re.split(r"([0-9]+)", one.name) for one in (self, other))
        if own[::2] == others[::2]:
            return list(map(int, own[1::2])) > list(map(int, others[1::2]))
        return self.file != other.file and self.written > other.written


class SavedVersions:
    """The files `rules/SPECIES-VERSION.yaml` of one species."""

    def __init__(self, folder: Folder, stem: str) -> None:
        self._folder, self._stem = folder, stem

    def file_for(self, version: str) -> str:
        return f"rules/{self._stem}-{version}.yaml"

    def latest(self, opened: Version) -> Version:
        """Return the last version after the opened one, or that one itself."""
        found = (self._version_at(one) for one in self._folder.root.glob(self.file_for("*")))
        for one in sorted(filter(None, found), key=lambda one: one.written):
            opened = one if one.follows(opened) else opened
        return opened

    def _version_at(self, path: Path) -> Version | None:
        if not (self._folder.holds(path) and path.is_file()):
            return None
        named, found = path.stem.removeprefix(f"{self._stem}-"), path.stat()
        own = _version_in(path, found.st_size, found.st_mtime_ns) or named
        is_of_another_species = named.endswith(f"-{own}")  # as ogre-king-2 is, beside ogre-2
        file = self._folder.name_of(path)
        return None if is_of_another_species else Version(own, file, found.st_mtime_ns)

    def free_after(self, version: str) -> str:
        """Return a free version: `v1.10` after `v1.9`, `draft-2` after `draft`, 1 after `none`."""
        plain = "0" if version == "none" else re.sub(r"(?a)[^\w.-]+", "-", version).lstrip("_.-")
        stem, digits = re.findall(r"\A(.*?)(\d{0,9})\Z", plain or "0")[0]
        if not digits:
            stem, digits = f"{stem}-", "1"
        following = (f"{stem}{number}" for number in count(int(digits) + 1))
        root = self._folder.root
        return next(one for one in following if not os.path.lexists(root / self.file_for(one)))

    def save(self, version: str, text: str) -> str:
        """Write a new file and return its name. To save the same text twice is no mistake."""
        path, content = self._folder.find(file := self.file_for(version)), text.encode()
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_durably(path, content)
        elif path.read_bytes() != content:
            raise BadInput(f"{file} exists already, and is never replaced. Give another version.")
        return file


def check_version(version: str) -> None:
    if len(version) > LONGEST_VERSION or not re.fullmatch(r"(?a)[A-Za-z0-9][\w.-]*", version):
        raise BadInput(f"A version has up to {LONGEST_VERSION} letters, digits, dots and dashes.")


@lru_cache(2**10)
def _version_in(path: Path, *_: int) -> str | None:
    with suppress(BadInput):
        return RuleFile.read(path).version
    return None


def is_readable(path: Path) -> bool:
    found = path.stat()
    return _version_in(path, found.st_size, found.st_mtime_ns) is not None


def is_meant_as_rules(path: Path) -> bool:
    """Say whether a file looks like rules, however broken, so that the editor can say why."""
    try:
        with path.open("rb") as file:
            start = file.read(MAX_BYTES).replace(b"\0", b"")  # UTF-16 has one in each letter
    except OSError:
        return "rules" in f"{path.parent.name}/{path.stem}".lower()
    if not _RULES_KEY.search(start):
        return path.parent.name == "rules" and path.suffix == ".yaml"
    try:
        values = _by_lower_key(read_yaml(path))
    except BadInput:
        return True
    rules = values.get("rules")  # in a recipe, that is a group of keys
    if isinstance(rules, list) and any("reason" in _by_lower_key(one) for one in rules):
        return True
    return {"version", "rules"} <= values.keys() <= _KEYS


def _by_lower_key(values: object) -> dict[str, object]:
    pairs = values.items() if isinstance(values, dict) else ()
    return {str(key).strip().lower(): one for key, one in pairs}
