"""Inputs and results that are not runs, such as an exported model, on a disk or on S3."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.runs.files import ScratchFolder
from tiltyard.runs.paths import is_url, join_location, persistent_path
from tiltyard.runs.store import S3Store

_scratch = cache(ScratchFolder)


def location_of(out: str | os.PathLike[str]) -> Path | str:
    """Return the address in its plain form, or the absolute path that outlasts a job."""
    return str(S3Store.at(out)) if is_url(out) else persistent_path(out)


def require_empty(out: str | os.PathLike[str]) -> Path | str:
    """Return the location for a result, or raise `BadInput` if it holds something already."""
    if list_entries(location := location_of(out)):
        raise BadInput(f"{out} holds something already. Give a new or empty folder as --out.")
    return location


def local_copy(location: str | os.PathLike[str], name: str = "") -> Path:
    """Return a file, or the file of that name in a folder. One on S3 is downloaded first."""
    if not is_url(location):
        return Path(location, name).expanduser()
    start, mark, options = str(join_location(str(location), name) if name else location).partition(
        "?"
    )
    folder, _, name = start.rpartition("/")
    path = _scratch().path / uuid.uuid4().hex / name
    S3Store.at(folder + mark + options).download(name, path)
    return path


def local_folder(location: str | os.PathLike[str]) -> Path:
    """Return a folder. One on S3 is downloaded first, and lasts as long as this process."""
    if not is_url(location):
        return Path(location).expanduser()
    store = S3Store.at(location)
    path = _scratch().path / uuid.uuid4().hex
    for name in store.names():
        store.download(name, path / name)
    return path


def list_entries(out: Path | str) -> set[str]:
    """Return the names in a folder, or a file's own name."""
    if isinstance(out, str):
        return S3Store.at(out).entries()
    return {path.name for path in (out.iterdir() if out.is_dir() else [out]) if path.exists()}


@contextmanager
def staged_folder(out: Path | str) -> Iterator[Path]:
    """Yield a path at which to make a folder, whose files move to `out` if nothing is raised."""
    beside = out.parent if isinstance(out, Path) else None
    if beside:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=beside, prefix=".") as scratch:
        yield (partial := Path(scratch, "partial"))
        if isinstance(out, str):
            _upload(partial, S3Store.at(out))
        elif not out.exists():
            partial.rename(out)
        else:  # It may be the folder that the user's shell is in.
            for file in partial.iterdir():
                file.rename(out / file.name)


def _upload(folder: Path, out: S3Store) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            out.upload(path.relative_to(folder).as_posix(), file)
