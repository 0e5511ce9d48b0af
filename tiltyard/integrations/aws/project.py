"""The user's own files that a recipe names, packed for jobs that have no others."""

import hashlib
import io
import os
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import to_yaml
from tiltyard.integrations.aws.container import PROJECT, ROOT
from tiltyard.integrations.aws.plan_files import DEFINITION, PLAN
from tiltyard.runs.paths import OUTSIDE, without_passwords
from tiltyard.runs.paths import RLLIB_PREFIX as RLLIB
from tiltyard.runs.store import parse_address
from tiltyard.training.keys import TEXTS, Keys

MAX_FILES, MAX_BYTES = 20_000, 20 * 10**9
_RECIPE = ".tiltyard/recipe.yaml"
_IMAGE_FOLDERS = ("/bin/", "/dev/", "/proc/", "/sys/", "/usr/", f"{sys.prefix}/")


class Project:
    """The files for a job. They mirror the current folder, with the rest below `OUTSIDE`."""

    def __init__(self) -> None:
        self.addresses: set[str] = set()  # The jobs read each BUCKET/KEY for themselves.
        self.files: dict[str, Path | bytes] = {}
        self.size = 0
        self._base = Path.cwd().resolve()

    def include(self, keys: Keys) -> Keys:
        """Add the files that `keys` name, and return the keys with the paths that a job has."""
        return {key: self._include_value(key, value) for key, value in keys.items()}

    def add_recipe(self, keys: Keys) -> str:
        """Add a recipe file with these keys, and return its path in the job."""
        self.files[_RECIPE] = to_yaml(keys).encode()
        return _RECIPE

    def _include_value(self, key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._include_value(key, item) for item in value]
        if isinstance(value, dict):
            return {name: self._include_value(key, item) for name, item in value.items()}
        if not isinstance(value, str) or key.endswith(TEXTS):
            return value
        if without_passwords(value) != value:
            raise BadInput(f"{key} has a password, which the plan would keep. Give files instead.")
        if value.startswith(f"{RLLIB}/"):
            return RLLIB + self._include_value(key, value.removeprefix(RLLIB))
        if value.lower().startswith("s3://"):
            self.addresses.add(parse_address(value)[0])
        return (
            self._include_path(key, value) if value.startswith("/") and value.strip("/") else value
        )

    def _include_path(self, key: str, text: str) -> str:
        path = Path(os.path.normpath(text))
        is_outside = not path.is_relative_to(self._base)
        if is_outside and (text.startswith(_IMAGE_FOLDERS) or not os.path.exists(path)):  # noqa: PTH110
            return text
        for file in _files_in(path, ".py" if key.endswith("python_path") else ""):
            if (name := self._name_of(file)) not in self.files:
                self.files[name] = file
                self.size += file.stat().st_size
            if len(self.files) > MAX_FILES or self.size > MAX_BYTES:
                raise BadInput(
                    f"With {key}={text} a job would get over {MAX_FILES:,} files or "
                    f"{MAX_BYTES // 10**9} GB. Name a smaller folder, or build it into the image."
                )
        return os.path.normpath(f"{ROOT}/{PROJECT}/{self._name_of(path)}")

    def _name_of(self, path: Path) -> str:
        if path.is_relative_to(self._base):
            return path.relative_to(self._base).as_posix()
        return f"{OUTSIDE}{path}"

    def pack(self, path: Path) -> str:
        """Write the archive, and return a digest that only the files' names and contents change.

        It is an archive because S3 would forget which files are executable.
        """
        with tarfile.open(path, "w") as archive:
            for name, source in sorted(self.files.items()):
                entry = tarfile.TarInfo(name)
                is_file = isinstance(source, Path)
                entry.mode = 0o755 if is_file and os.access(source, os.X_OK) else 0o644
                with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
                    entry.size = file.seek(0, os.SEEK_END)
                    file.seek(0)
                    archive.addfile(entry, file)
        with path.open("rb") as packed:
            return hashlib.file_digest(packed, "sha256").hexdigest()[:16]


def _files_in(path: Path, suffix: str) -> Iterator[Path]:
    """Yield the files below `path`, but no hidden ones (which may be keys), venvs or plans."""
    if path.is_file():
        yield path
    seen = set()  # Links may lead round in a circle.
    for folder, subfolders, names in os.walk(path, followlinks=True):
        is_foreign = (
            "pyvenv.cfg" in names or "conda-meta" in subfolders or {PLAN, DEFINITION} <= {*names}
        )
        if is_foreign or os.path.realpath(folder) in seen:
            subfolders.clear()
            continue
        seen.add(os.path.realpath(folder))
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith((".", "__pycache__"))
        )
        wanted = (name for name in names if name.endswith(suffix) and not name.startswith("."))
        yield from filter(Path.is_file, map(Path(folder).joinpath, wanted))
