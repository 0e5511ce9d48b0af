"""Checkpoints on disk: safetensors and JSON, written whole or not at all, and never unpickled."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array, Weights
from tiltyard.runs.files import atomic_folder, read_versioned, to_json, write_atomically
from tiltyard.runs.paths import join_location, relocate_paths

FORMAT = 1
MANIFEST = "checkpoint.json"
_PLAIN_FIELDS = ("update", "steps", "mean_return", "config", "spaces")


class DamagedCheckpoint(BadInput):
    """A checkpoint's files are missing or have changed, so no release will ever open it."""


class CheckpointConfig(Section):
    """The keys `checkpoint.*`, which say how often a run is saved and how much is kept."""

    every: int | None = Field(50, ge=1)
    seconds: float | None = Field(300, gt=0)  # This limits what a crash costs on slow updates.
    keep: int = Field(3, ge=1)
    replay_mb: float = Field(256, ge=0)  # of a larger replay, the newest steps are saved


@dataclass(frozen=True)
class Checkpoint:
    """A run's weights and config at one update, with the state that a resume needs."""

    update: int
    steps: int
    config: dict[str, Any]
    spaces: dict[str, Any]
    weights: Weights
    mean_return: float | None = None  # in the best one: what its weights scored
    state: Mapping[str, Any] = field(default_factory=dict)  # the rest of a resume: nested arrays
    shortfall: float = 0.0  # in the best one: how far its weights missed their constraint


class CheckpointStore:
    """A run's checkpoints: `last-N` resumes at update N, and `best-N` has the best weights."""

    def __init__(self, folder: Path, run: str | None = None) -> None:
        self.folder = folder
        self._run = run or folder.parent  # for messages

    def path_of(self, kind: str, update: int) -> Path:
        """Return the folder of the `best` or `last` checkpoint at that update."""
        return self.folder / f"{kind}-{update:08d}"

    def paths(self, kind: str) -> list[Path]:
        """Return the folders of that kind, from the earliest update to the latest."""
        names = (path.name for path in self.folder.glob("*"))
        return [self.folder / name for name in checkpoint_names(names, kind)]

    def save(self, kind: str, checkpoint: Checkpoint, keep: int) -> None:
        """Write a checkpoint whole or not at all, and then remove all but `keep` of its kind."""
        final = self.path_of(kind, checkpoint.update)
        earlier = [path for path in self.paths(kind) if path != final]
        with atomic_folder(final, prefix=".") as partial:
            partial.mkdir(parents=True)
            _write(partial, checkpoint)
        _sync_folder(self.folder)
        for path in earlier[: max(0, len(earlier) + 1 - keep)]:
            self._remove(path)

    def _remove(self, path: Path) -> None:
        """Rename it first, so that half of a checkpoint never bears a checkpoint's name."""
        removed = self.folder / ".removed"
        shutil.rmtree(removed, ignore_errors=True)
        shutil.rmtree(path.rename(removed), ignore_errors=True)  # An upload may be reading it.

    def newest(self, kind: str, *, with_state: bool = False) -> Checkpoint | None:
        """Read the latest checkpoint of that kind, or return None if there is none."""
        while paths := self.paths(kind):
            label = join_location(self._run, f"{self.folder.name}/{paths[-1].name}")
            try:
                return _read(paths[-1], label, with_state)
            except BadInput:
                if paths[-1].exists():  # Otherwise a live run has just replaced it.
                    raise
        return None

    def drop_damaged(self) -> list[str]:
        """Remove the checkpoints that an interrupted copy left torn, and return their names."""
        dropped = []
        for path in (*self.paths("last"), *self.paths("best")):
            try:
                _read(path, path.name, with_state=True)
            except DamagedCheckpoint:
                self._remove(path)
                dropped.append(path.name)
        return dropped

    def choose(self, kind: str) -> Checkpoint:
        """Read the `best` or `last` checkpoint. The last stands in where there is no best."""
        if kind not in ("best", "last"):
            raise unknown_name("checkpoint", kind, ["best", "last"])
        checkpoint = self.newest(kind) or self.newest("last")
        if checkpoint is None:
            raise BadInput(f"{self._run} has no checkpoint yet.")
        return checkpoint


def checkpoint_names(names: Iterable[str], kind: str) -> list[str]:
    """Return those names that a checkpoint of that kind may have, in the order of their updates."""
    matching = (name for name in names if re.fullmatch(rf"{kind}-\d+", name))
    return sorted(matching, key=lambda name: int(name.rpartition("-")[2]))


def _write(folder: Path, checkpoint: Checkpoint) -> None:
    arrays: dict[str, Array] = {}
    body = {name: getattr(checkpoint, name) for name in _PLAIN_FIELDS}
    body |= {"shortfall": checkpoint.shortfall} if checkpoint.shortfall else {}
    body["state"] = _pull_arrays(checkpoint.state, arrays)
    for name, content in {"weights": checkpoint.weights, "state": arrays}.items():
        contiguous = {key: np.asarray(array, order="C") for key, array in content.items()}
        data = safetensors.numpy.save(contiguous)
        write_atomically(folder / f"{name}.safetensors", data)
        body[f"{name}_sha256"] = _digest(data)
    manifest = {"format": FORMAT, "sha256": _digest_of_json(body), "checkpoint": body}
    write_atomically(folder / MANIFEST, to_json(manifest, indent=1))
    _sync_folder(folder)


def _read(folder: Path, label: Path | str, with_state: bool) -> Checkpoint:
    def damaged(name: str) -> BadInput:
        return DamagedCheckpoint(
            f"The checkpoint {label} is damaged: {name} is missing or has changed. "
            "Restore it, or move that folder away to fall back on another, if there is one."
        )

    def arrays(name: str) -> dict[str, Array]:
        path = folder / f"{name}.safetensors"
        data = path.read_bytes() if path.is_file() else b""
        if _digest(data) != body[f"{name}_sha256"]:
            raise damaged(path.name)
        return safetensors.numpy.load(data)

    manifest = read_versioned(folder / MANIFEST, FORMAT, damaged(MANIFEST))
    body: Any = manifest.get("checkpoint")
    if _digest_of_json(body) != manifest.get("sha256"):
        raise damaged(MANIFEST)
    return Checkpoint(
        **{name: relocate_paths(body[name]) for name in _PLAIN_FIELDS},
        weights=arrays("weights"),
        state=_put_arrays(body["state"], arrays("state")) if with_state else {},
        shortfall=body.get("shortfall", 0.0),
    )


def _pull_arrays(value: Any, arrays: dict[str, Array]) -> Any:
    """Return a value for JSON. Its arrays move to `arrays`, and keys that are not text pair up."""
    if isinstance(value, np.ndarray | np.generic):
        arrays[str(len(arrays))] = np.asarray(value)
        return {"$array": str(len(arrays) - 1)}
    if isinstance(value, Mapping):
        pulled = {key: _pull_arrays(item, arrays) for key, item in value.items()}
        plain = all(isinstance(key, str) for key in pulled)
        return pulled if plain else {"$pairs": [list(pair) for pair in pulled.items()]}
    if isinstance(value, list | tuple):
        return [_pull_arrays(item, arrays) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return {"$float": repr(value)}
    return value


def _put_arrays(value: Any, arrays: dict[str, Array]) -> Any:
    match value:
        case {"$array": name}:
            return arrays[name]
        case {"$float": text}:
            return float(text)
        case {"$pairs": pairs}:
            return {key: _put_arrays(item, arrays) for key, item in pairs}
        case dict():
            return {key: _put_arrays(item, arrays) for key, item in value.items()}
        case list():
            return [_put_arrays(item, arrays) for item in value]
    return value


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest_of_json(body: object) -> str:
    return _digest(json.dumps(body).encode())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
