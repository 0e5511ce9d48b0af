"""Replaces the run in a folder by a new one, for `overwrite`.

The old run's files are set aside, and deleted only once the new run has made an update. If it ends
before that, they are put back. So no recipe is trusted before it has been seen to train.
"""

import os
import re
import shutil
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.machine import in_background
from tiltyard.core.options import option
from tiltyard.core.plugins import Manifest, manifests
from tiltyard.runs.disk import DiskStorage, in_use_error
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.s3 import Heartbeat
from tiltyard.runs.status import read_status_file
from tiltyard.runs.store import S3Store

ASIDE = ".overwritten"
_CONFIG = "config.yaml"  # A folder is a run while it has this, so it leaves first and returns last.
_POLL_SECONDS = 1.0
# Any other file is the user's. A workload that claims the run adds its manifest's `run_files`.
_RUN_FILES = (
    r"config\.yaml|(run|status|route|tracking)\.json|(metrics|events)\.jsonl|report\.html",
    r"dataset-[0-9a-f]{16}\.(json|arrow)|\.[\w.]+\.partial",
    r"checkpoints(/((best|last)-\d+|\.[^/]+)(/.*)?)?|tensorboard(/events\.out\..*)?",
    r"(requests|inbox)(/([\w-]+\.json|\.lock))?",
)
_TEXT_FILES = r"samples\.parquet|answers\.json"  # Only a language model's run writes these.


@contextmanager
def claim_overwriting(
    folder: RunFolder, keys: Mapping[str, Any], stages: Sequence[str]
) -> Iterator[None]:
    """Claim a folder for a new run with these keys and stages, in the place of any that it has."""
    overwrite = _Overwrite(folder.location)
    overwrite.refuse_inputs(keys)
    with (
        overwrite.setting_aside(stages) as had_run,
        folder.claim(resume=False, beside_other_files=had_run),
        overwrite.deleting_once_trained(folder) if had_run else nullcontext(),
    ):
        yield


class _DiskFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def names(self) -> list[str]:
        """A link counts as a file, so nothing beyond the folder is ever touched."""
        paths = (
            Path(parent, name)
            for parent, folders, files in os.walk(self._folder)
            for name in (*files, *(name for name in folders if Path(parent, name).is_symlink()))
        )
        return [path.relative_to(self._folder).as_posix() for path in paths]

    def move(self, name: str, new_name: str) -> None:
        (self._folder / new_name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).rename(self._folder / new_name)

    def delete(self, name: str) -> None:
        (self._folder / name).unlink()

    def delete_folder(self, name: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder / name)


class _Overwrite:
    """The replacing of whatever run lies in a folder. Other files there stay where they are."""

    def __init__(self, location: Path | str) -> None:
        self._location = location
        self._files = _DiskFiles(location) if isinstance(location, Path) else S3Store.at(location)

    def refuse_inputs(self, keys: Mapping[str, Any]) -> None:
        """Raise `BadInput` if a key of the new run names the old one, or one of its files."""
        root, is_own = _plain(self._location), self._own_names(RunFolder(self._location))
        for key, text in [(name, each) for name in keys for each in _texts(keys[name])]:
            path = _plain(text) if text.startswith(("/", "s3:")) and "\0" not in text else ""
            name = path.removeprefix(f"{root}/")
            is_read = path == root or (name != path and is_own.fullmatch(name))
            if is_read and not key.endswith("python_path"):
                raise BadInput(
                    f"{key}={text} needs the run that {option(overwrite=True)} would delete. "
                    f"Give another {option('out')}."
                )

    @contextmanager
    def setting_aside(self, stages: Sequence[str]) -> Iterator[bool]:
        """Yield whether there was a run. The block may then claim the folder as a new one."""
        if ASIDE in (RunFolder(self._location).storage.entries() or ()):  # A program was killed.
            self._settle()
        old = RunFolder(self._location)
        if not {_CONFIG, "run.json"} <= (old.storage.entries() or set()):
            yield False
            return
        if "recipe" not in old.read_origin():
            raise BadInput(f"{self._location} is not a run folder, so it is not overwritten.")
        self._refuse_live(old)
        _refuse_other_runs(old, stages)
        try:
            with self._held(old):
                self._remove_run(old, to=ASIDE)
            yield True
        except BaseException:
            with suppress(BadInput, OSError):  # The next overwrite will settle it.
                self._settle()
            raise
        self._files.delete_folder(ASIDE)

    def deleting_once_trained(self, new: RunFolder) -> AbstractContextManager[None]:
        """Return a context for the claimed run, which frees the old one's room when it may."""

        def watch(done: threading.Event) -> None:
            while not done.wait(_POLL_SECONDS):
                if _has_trained(read_status_file(new.status_file.path)):
                    with suppress(OSError):  # It is tried again at the end.
                        self._files.delete_folder(ASIDE)
                    return

        return in_background(watch, "overwrite")

    def _settle(self) -> None:
        """Delete the old run if the new one has trained, and otherwise put it back."""
        new = RunFolder(self._location)
        self._refuse_live(new)
        with self._held(new):
            aside = [name for name in self._files.names() if name.startswith(f"{ASIDE}/")]
            status = read_status_file(new.fetch("status.json"))
            if f"{ASIDE}/{_CONFIG}" in aside and not (new.has_begun() and _has_trained(status)):
                if new.has_begun():
                    self._remove_run(new, to=None)
                    note = f"The new run made no update, so {self._location} has the old one again."
                    warnings.warn(note, stacklevel=1)
                for name in sorted(aside, key=f"{ASIDE}/{_CONFIG}".__eq__):
                    self._files.move(name, name.removeprefix(f"{ASIDE}/"))
            self._files.delete_folder(ASIDE)

    def _remove_run(self, run: RunFolder, to: str | None) -> None:
        is_own, names = self._own_names(run), self._files.names()
        own = [name for name in names if is_own.fullmatch(name)]
        for name in sorted(own, key=_CONFIG.__ne__):
            if to:
                self._files.move(name, f"{to}/{name}")
            else:
                self._files.delete(name)
        kept = {parent for name in {*names} - {*own} for parent in Path(name).parents}
        for emptied in {parent for name in own for parent in Path(name).parents[:-1]} - kept:
            self._files.delete_folder(emptied.as_posix())

    def _own_names(self, run: RunFolder) -> re.Pattern[str]:
        added = [pattern for owner in _owners(run) for pattern in owner.run_files]
        added += [_TEXT_FILES] if _has_task(run) else []
        files = "|".join((*_RUN_FILES, *added))
        if stages := "|".join(map(re.escape, _inner_runs(run))):
            return re.compile(rf"{files}|({stages})(/({files}|\.lock|\.heartbeat))?")
        return re.compile(files)

    def _refuse_live(self, run: RunFolder) -> None:
        """A stage may have been resumed on its own, and a live run may need its finished stages."""
        around = [RunFolder(DiskStorage(run.path.parent))] if run.location == run.path else []
        for part in (run, *map(run.stage, _inner_runs(run)), *around):
            if part.is_live():
                raise in_use_error(part.location)

    @contextmanager
    def _held(self, run: RunFolder) -> Iterator[None]:
        if isinstance(self._files, _DiskFiles):
            with run.storage.held():
                yield
            return
        heartbeat = Heartbeat(self._files)  # The mirror's own hold would download the run.
        heartbeat.take()
        try:
            with heartbeat.beating():
                yield
        finally:
            heartbeat.end(leave_nothing=False)


def _refuse_other_runs(old: RunFolder, stages: Sequence[str]) -> None:
    """A new stage must not resume a run that the user has put inside the old one."""
    for name in sorted({*stages} - {*_inner_runs(old)}):
        if (other := old.stage(name)).has_begun():
            raise BadInput(
                f"The stage {name} needs {other.location}, which holds another run. "
                f"Move that, or give another {option('out')}."
            )


def _inner_runs(run: RunFolder) -> list[str]:
    listed = run.stage_names() if run.fetch("run.json").is_file() else []
    stages = [name for name in map(str, listed) if re.fullmatch(r"[\w-]+", name)]
    return stages and [*stages, *(name for owner in _owners(run) for name in owner.side_runs)]


def _configs(run: RunFolder) -> list[Mapping[str, Any]]:
    """Return the keys of the run and of each of its stages. A damaged run has none."""
    with suppress(BadInput, OSError, TypeError, AttributeError):
        config = run.read_config()
        return [part for part in (config, *config.get("stages", ())) if isinstance(part, Mapping)]
    return []


def _has_task(run: RunFolder) -> bool:
    return any("task" in part for part in _configs(run))


def _owners(run: RunFolder) -> list[Manifest]:
    """Return the workloads that claim the run or one of its stages."""
    parts = _configs(run)
    return [
        manifest
        for manifest in manifests()
        if any(manifest.claims_run(part) or part.keys() & manifest.stages for part in parts)
    ]


def _has_trained(status: Mapping[str, Any]) -> bool:
    parts = (status, *status.get("stages", ()))
    return any(part.get("update") or part.get("state") == "finished" for part in parts)


def _plain(location: Path | str) -> str:
    text = str(location)
    if text.startswith("/"):
        return os.path.realpath(text)
    return re.sub("/+", "/", text.partition("?")[0]).rstrip("/")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part)
