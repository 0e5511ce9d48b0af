"""Results that are not runs, such as an exported model: these too go to S3, or outlast a job."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.runs.job_paths import persistent_path
from tiltyard.runs.s3.bucket import Prefix, is_url, join_location
from tiltyard.runs.s3.mirror import Scratch


def location_of(out: str | os.PathLike[str]) -> Path | str:
    return str(Prefix.at(out)) if is_url(out) else persistent_path(out)


def require_empty(out: str | os.PathLike[str]) -> Path | str:
    if list_entries(location := location_of(out)):
        raise BadInput(f"{out} holds something already. Give a new or empty folder as --out.")
    return location


def local_copy(location: str | os.PathLike[str], name: str = "") -> Path:
    """A file, or the one of that name in a folder. From S3, a copy for this process."""
    if not is_url(location):
        return Path(location, name).expanduser()
    start, mark, options = str(join_location(str(location), name) if name else location).partition(
        "?"
    )
    folder, _, name = start.rpartition("/")
    path = _scratch().path / uuid.uuid4().hex / name
    Prefix.at(folder + mark + options).download(name, path)
    return path


def local_folder(location: str | os.PathLike[str]) -> Path:
    """From S3, a copy for this process."""
    if not is_url(location):
        return Path(location).expanduser()
    prefix = Prefix.at(location)
    path = _scratch().path / uuid.uuid4().hex
    for name in prefix.names():
        prefix.download(name, path / name)
    return path


_scratch = cache(Scratch)


def list_entries(out: Path | str) -> set[str]:
    """The names in a folder, or a file's own."""
    if isinstance(out, str):
        return Prefix.at(out).entries()
    return {path.name for path in (out.iterdir() if out.is_dir() else [out]) if path.exists()}


@contextmanager
def staged_folder(out: Path | str) -> Iterator[Path]:
    """A folder to make, whose files move to `out` if nothing is raised."""
    beside = out.parent if isinstance(out, Path) else None
    if beside:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=beside, prefix=".") as scratch:
        yield (partial := Path(scratch, "partial"))
        if isinstance(out, str):
            _upload(partial, Prefix.at(out))
        elif not out.exists():
            partial.rename(out)
        else:  # it may be the folder that the user's shell is in
            for file in partial.iterdir():
                file.rename(out / file.name)


def _upload(folder: Path, out: Prefix) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            out.write(path.relative_to(folder).as_posix(), file)
