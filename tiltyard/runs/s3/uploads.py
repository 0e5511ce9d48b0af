"""One round of uploads, in an order that leaves a run to resume wherever it is cut short."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from tiltyard.runs.s3.bucket import Prefix
from tiltyard.runs.s3.checkpoints import RemoteCheckpoints

_FOLDERS = ("requests", "tensorboard")  # any other holds checkpoints, the inbox, or a stage
_FIRST = ("run.json", "config.yaml")


class Uploads:
    def __init__(
        self, run: Prefix, mirror: Path, checkpoints: RemoteCheckpoints, check: Callable[[], None]
    ) -> None:
        """Fills the mirror from the bucket. `check` raises if the run is no longer ours."""
        self._run, self._mirror = run, mirror
        self._checkpoints = checkpoints
        self._check = check
        names = [name for name in run.names(recursive=False) if not name.startswith(".")]
        names += [f"{folder}/{name}" for folder in _FOLDERS for name in (run / folder).names()]
        for name in names:
            run.download(name, mirror / name)
        checkpoints.hold()
        self._sent = self._versions()

    def send(self, *, everything: bool = False) -> None:
        """`everything` includes checkpoints that a newer one overtook."""
        checkpoints = self._checkpoints.unsent(older_too=everything)
        if not checkpoints and self._versions() == self._sent:
            return
        self._check()
        self._send_files(_FIRST)
        for path in checkpoints:
            self._checkpoints.send(path, self._send_history)
        self._send_files(sorted(self._versions().keys() | self._sent.keys()))

    def _send_history(self) -> None:
        """No checkpoint may be ahead of the rows, or of the requests that it has seen."""
        self._check()
        requests = sorted(name for name in self._versions() if name.startswith("requests/"))
        self._send_files([*requests, "events.jsonl", "metrics.jsonl"])

    def _send_files(self, names: Iterable[str]) -> None:
        versions = self._versions()
        for name in (name for name in names if versions.get(name) != self._sent.get(name)):
            if name in versions:
                with suppress(FileNotFoundError), (self._mirror / name).open("rb") as file:
                    self._run.write(name, file)
                    self._sent[name] = versions[name]
            else:
                self._run.delete(name)
                del self._sent[name]

    def _versions(self) -> dict[str, tuple[int, int, int]]:
        versions = {}
        for folder in ("", *_FOLDERS):
            for path in (self._mirror / folder).glob("[!.]*"):
                with suppress(FileNotFoundError):
                    if path.is_file():
                        seen = path.stat()
                        name = path.relative_to(self._mirror).as_posix()
                        versions[name] = seen.st_ino, seen.st_size, seen.st_mtime_ns
        return versions
