"""Checkpoints on S3, which cannot rename, so a checkpoint counts once its manifest is there."""

import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from tiltyard.runs.checkpoints import MANIFEST, Checkpoint, CheckpointStore, update_of
from tiltyard.runs.store import S3Store

_WEIGHTS, _STATE = "weights.safetensors", "state.safetensors"


class S3Checkpoints(CheckpointStore):
    """A run's checkpoints on S3. A reader downloads them, and the driver uploads its own."""

    def __init__(self, run: S3Store, mirror: Path, owner: object) -> None:
        super().__init__(mirror / "checkpoints", run=str(run))
        self._remote = run / "checkpoints"
        self._owner = owner  # The mirror's folder lasts as long as this does.
        self._is_held = False
        self._keep: dict[str, int] = {}
        self._saves: dict[str, int] = {}  # how often each name was written, and how often sent
        self._sent: dict[str, int] = {}

    def hold(self) -> None:
        """Download what a resume needs. From then on the local checkpoints are the originals."""
        for kind in ("last", "best"):
            self._download_newest(kind, (_WEIGHTS, _STATE))
        self._is_held = True

    def newest(self, kind: str, *, with_state: bool = False) -> Checkpoint | None:
        if not self._is_held:
            self._download_newest(kind, (_WEIGHTS, _STATE) if with_state else (_WEIGHTS,))
        return super().newest(kind, with_state=with_state)

    def _download_newest(self, kind: str, files: tuple[str, ...]) -> None:
        while True:
            for path in self.paths(kind):
                shutil.rmtree(path)
            if not (complete := _complete(self._remote.names_by_age(), kind)):
                return
            for name in (f"{complete[-1]}/{file}" for file in (*files, MANIFEST)):
                self._remote.download(name, self.folder / name)
            if (
                self.folder / complete[-1] / MANIFEST
            ).exists():  # Or a live run has just removed it.
                return

    def _label(self, path: Path) -> str:
        return str(self._remote / path.name)

    def save(self, kind: str, checkpoint: Checkpoint, keep: int) -> None:
        super().save(kind, checkpoint, keep)
        name = self.path_of(kind, checkpoint.update).name
        self._keep[kind] = keep
        self._saves[name] = self._saves.get(name, 0) + 1

    def unsent(self, *, older_too: bool) -> list[Path]:
        """Return the checkpoints to upload, most valuable first. A slow upload skips older ones."""
        last, best = self.paths("last")[::-1], self.paths("best")[::-1]
        wanted = [*last[:1], *best[:1], *(last[1:] if older_too else [])]
        return [path for path in wanted if self._saves.get(path.name) != self._sent.get(path.name)]

    def send(self, path: Path, before_manifest: Callable[[], None]) -> None:
        """Upload a checkpoint, and call `before_manifest` just before it begins to count."""
        saves = self._saves[path.name]
        with ExitStack() as stack:
            try:  # Open files outlast the driver's removal of their folder.
                weights, state, manifest = (
                    stack.enter_context((path / name).open("rb"))
                    for name in (_WEIGHTS, _STATE, MANIFEST)
                )
            except FileNotFoundError:
                return  # A newer one has replaced it already.
            # A best that is saved again may be the only complete one, so a spare goes up before it.
            is_there = path.name in _complete(self._remote.names_by_age(), "best")
            for name in [path.name.replace("-", "-0")] * is_there + [path.name]:
                remote = self._remote / name
                remote.delete(MANIFEST)
                remote.upload(_WEIGHTS, _rewound(weights))
                remote.upload(_STATE, _rewound(state))
                before_manifest()
                remote.upload(MANIFEST, _rewound(manifest))
        self._prune(path.name.partition("-")[0], path.name)
        self._sent[path.name] = saves

    def _prune(self, kind: str, arrived: str) -> None:
        """Delete older checkpoints now that another is whole, and what failed uploads left."""
        names = self._remote.names_by_age()
        complete = _complete(names, kind)
        # A best from before a resume may bear a later update than the one that replaces it.
        kept = [arrived] if kind == "best" else complete[-self._keep[kind] :]
        for folder in set(_folders(names, kind)) - set(kept):
            self._remote.delete(f"{folder}/{MANIFEST}")
            self._remote.delete_folder(folder)


def _rewound(file: BinaryIO) -> BinaryIO:
    file.seek(0)
    return file


def _folders(names: list[str], kind: str) -> list[str]:
    folders = (name.partition("/")[0] for name in names)
    return [folder for folder in folders if re.fullmatch(rf"{kind}-\d+", folder)]


def _complete(names: list[str], kind: str) -> list[str]:
    manifests = [name for name in names if name.partition("/")[2] == MANIFEST]
    return sorted(_folders(manifests, kind), key=update_of)
