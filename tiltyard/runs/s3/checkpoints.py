"""Checkpoints on S3, which cannot rename: one counts from when its manifest is there."""

import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from tiltyard.runs.checkpoints import MANIFEST, Checkpoint, CheckpointStore, update_of
from tiltyard.runs.s3.bucket import Prefix

_WEIGHTS, _STATE = "weights.safetensors", "state.safetensors"


class RemoteCheckpoints(CheckpointStore):
    """A reader's come from the bucket. The holder's are the mirror's, and go up from there."""

    def __init__(self, run: Prefix, mirror: Path, owner: object) -> None:
        super().__init__(mirror / "checkpoints", run=str(run))
        self._remote = run / "checkpoints"
        self._owner = owner  # the mirror's folder lasts as long as this does
        self._is_held = False
        self._keep: dict[str, int] = {}
        self._saves: dict[str, int] = {}  # how often each name was written, and how often sent
        self._sent: dict[str, int] = {}

    def hold(self) -> None:
        """Downloads what a resume needs."""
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
            if not (whole := _whole(self._remote.names(), kind)):
                return
            for name in (f"{whole[-1]}/{file}" for file in (*files, MANIFEST)):
                self._remote.download(name, self.folder / name)
            if (self.folder / whole[-1] / MANIFEST).exists():  # or a live run has just removed it
                return

    def _name(self, path: Path) -> str:
        return str(self._remote / path.name)

    def save(self, kind: str, checkpoint: Checkpoint, keep: int) -> None:
        super().save(kind, checkpoint, keep)
        name = self.path_of(kind, checkpoint.update).name
        self._keep[kind] = keep
        self._saves[name] = self._saves.get(name, 0) + 1

    def unsent(self, *, older_too: bool) -> list[Path]:
        """In the order of their worth. Uploads that fall behind skip to the newest."""
        last, best = self.paths("last")[::-1], self.paths("best")[::-1]
        wanted = [*last[:1], *best[:1], *(last[1:] if older_too else [])]
        return [path for path in wanted if self._saves.get(path.name) != self._sent.get(path.name)]

    def send(self, path: Path, before_it_counts: Callable[[], None]) -> None:
        saves = self._saves[path.name]
        with ExitStack() as stack:
            try:  # open files outlast the driver's removal of their folder
                weights, state, manifest = (
                    stack.enter_context((path / name).open("rb"))
                    for name in (_WEIGHTS, _STATE, MANIFEST)
                )
            except FileNotFoundError:
                return  # a newer one has replaced it already
            # A best that is saved again may be the only whole one, so a spare goes up before it.
            is_there = path.name in _whole(self._remote.names(), "best")
            for name in [path.name.replace("-", "-0")] * is_there + [path.name]:
                remote = self._remote / name
                remote.delete(MANIFEST)
                remote.write(_WEIGHTS, _rewound(weights))
                remote.write(_STATE, _rewound(state))
                before_it_counts()
                remote.write(MANIFEST, _rewound(manifest))
        self._prune(path.name.partition("-")[0], path.name)
        self._sent[path.name] = saves

    def _prune(self, kind: str, arrived: str) -> None:
        """Only now that another is whole. What a failed upload left goes too."""
        names = self._remote.names()
        whole = _whole(names, kind)
        # A best from before a resume may bear a later update than the one that replaces it.
        kept = [arrived] if kind == "best" else whole[-self._keep[kind] :]
        for folder in set(_folders(names, kind)) - set(kept):
            self._remote.delete(f"{folder}/{MANIFEST}")
            self._remote.delete_folder(folder)


def _rewound(file: BinaryIO) -> BinaryIO:
    file.seek(0)
    return file


def _folders(names: list[str], kind: str) -> list[str]:
    folders = (name.partition("/")[0] for name in names)
    return [folder for folder in folders if re.fullmatch(rf"{kind}-\d+", folder)]


def _whole(names: list[str], kind: str) -> list[str]:
    manifests = [name for name in names if name.partition("/")[2] == MANIFEST]
    return sorted(_folders(manifests, kind), key=update_of)
