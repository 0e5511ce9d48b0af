"""The folder that the studio was given, and no way out of it."""

import os
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.monsters.runtime.bundle import MANIFEST, MONSTER


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Path(path).expanduser().resolve()
        if not self.root.is_dir():
            raise BadInput(f"There is no folder {path} on this machine.")
        if (self.root / MANIFEST).is_file() and (self.root / MONSTER).is_file():
            raise BadInput(f"{path} is a bundle, which is never changed. Give the folder it is in.")

    def holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def find(self, name: str) -> Path:
        """A file, or a folder with no link in it that leads out. It need not exist yet."""
        if "\0" in name or not self.holds(path := self.root / name):
            raise BadInput(f"{name!r:.200} is outside the studio's folder.")
        for above, folders, files in os.walk(path):
            for link in (Path(above, one) for one in (*folders, *files)):
                if link.is_symlink() and not self.holds(link):
                    raise BadInput(f"{self.name_of(link)} leads out of the studio's folder.")
        return path.resolve()

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()
