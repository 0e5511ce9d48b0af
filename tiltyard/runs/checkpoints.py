"""Checkpoints on disk: safetensors and JSON, written whole or not at all, and never unpickled."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array, Weights
from tiltyard.runs.files import read_versioned, to_json, write_durably
from tiltyard.runs.job_paths import relocate_paths

FORMAT = 1
MANIFEST = "checkpoint.json"
_PLAIN_FIELDS = ("update", "steps", "mean_return", "config", "spaces")


class DamagedCheckpoint(BadInput):
    """Unlike a checkpoint of a later release, it will never open."""


class CheckpointConfig(Section):
    every: int | None = Field(50, ge=1)
    seconds: float | None = Field(300, gt=0)  # bounds what a loss costs where updates are slow
    keep: int = Field(3, ge=1)
    replay_mb: float = Field(256, ge=0)  # of a larger replay, the newest steps are saved


@dataclass(frozen=True)
class Checkpoint:
    update: int
    steps: int
    config: dict[str, Any]
    spaces: dict[str, Any]
    weights: Weights
    mean_return: float | None = None  # in the best one: what its weights scored
    state: Mapping[str, Any] = field(default_factory=dict)  # the rest of a resume: nested arrays


class CheckpointStore:
    """`last-N` resumes a run at update N. `best-N` holds the weights that scored highest."""

    def __init__(self, folder: Path, run: str | None = None) -> None:
        self.folder = folder
        self._run = run or folder.parent  # for messages

    def path_of(self, kind: str, update: int) -> Path:
        return self.folder / f"{kind}-{update:08d}"

    def paths(self, kind: str) -> list[Path]:
        found = [path for path in self.folder.glob("*") if re.fullmatch(rf"{kind}-\d+", path.name)]
        return sorted(found, key=lambda path: update_of(path.name))

    def save(self, kind: str, checkpoint: Checkpoint, keep: int) -> None:
        earlier = self.paths(kind)
        final = self.path_of(kind, checkpoint.update)
        partial = self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            _write(partial, checkpoint)
        except OSError:
            shutil.rmtree(partial, ignore_errors=True)  # a full disk needs the room for the report
            raise
        if final in earlier:
            earlier.remove(final)
            self._remove(final)
        partial.rename(final)
        _sync_folder(self.folder)
        for path in earlier[: max(0, len(earlier) + 1 - keep)]:
            self._remove(path)

    def _remove(self, path: Path) -> None:
        """Renames it first, so that half of a checkpoint never bears a checkpoint's name."""
        removed = self.folder / ".removed"
        shutil.rmtree(removed, ignore_errors=True)
        shutil.rmtree(path.rename(removed), ignore_errors=True)  # an uploader may be in it

    def newest(self, kind: str, *, with_state: bool = False) -> Checkpoint | None:
        while paths := self.paths(kind):
            try:
                return _read(paths[-1], self._name(paths[-1]), with_state)
            except BadInput:
                if paths[-1].exists():  # otherwise a live run has just replaced it
                    raise
        return None

    def drop_damaged(self) -> list[str]:
        """For a copy that was cut short. Returns their names."""
        dropped = []
        for path in (*self.paths("last"), *self.paths("best")):
            try:
                _read(path, path.name, with_state=True)
            except DamagedCheckpoint:
                self._remove(path)
                dropped.append(path.name)
        return dropped

    def _name(self, path: Path) -> str:
        return str(path)

    def choose(self, kind: str) -> Checkpoint:
        """The best, or the last where there is no best."""
        if kind not in ("best", "last"):
            raise unknown_name("checkpoint", kind, ["best", "last"])
        checkpoint = self.newest(kind) or self.newest("last")
        if checkpoint is None:
            raise BadInput(f"{self._run} has no checkpoint yet.")
        return checkpoint


def update_of(name: str) -> int:
    return int(name.rpartition("-")[2])


def _write(folder: Path, checkpoint: Checkpoint) -> None:
    arrays: dict[str, Array] = {}
    body = {name: getattr(checkpoint, name) for name in _PLAIN_FIELDS}
    body["state"] = _pull_arrays(checkpoint.state, arrays)
    for name, content in {"weights": checkpoint.weights, "state": arrays}.items():
        data = safetensors.numpy.save(
            {key: np.asarray(array, order="C") for key, array in content.items()}
        )
        write_durably(folder / f"{name}.safetensors", data)
        body[f"{name}_sha256"] = _digest(data)
    manifest = {"format": FORMAT, "sha256": _digest_of_json(body), "checkpoint": body}
    write_durably(folder / MANIFEST, to_json(manifest, indent=1).encode())
    _sync_folder(folder)


def _read(folder: Path, called: str, with_state: bool) -> Checkpoint:
    def damaged(name: str) -> BadInput:
        return DamagedCheckpoint(
            f"The checkpoint {called} is damaged: {name} is missing or has changed. "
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
    )


def _pull_arrays(value: Any, arrays: dict[str, Array]) -> Any:
    """`value` for JSON: its arrays move to `arrays`, and keys that are not text become pairs."""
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
