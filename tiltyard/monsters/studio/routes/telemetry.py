"""The route of the Telemetry view."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from tiltyard.monsters.releases.fights import files_in
from tiltyard.monsters.studio import telemetry
from tiltyard.monsters.studio.contents import contents_of
from tiltyard.monsters.studio.folder import Folder
from tiltyard.monsters.studio.routes import Answer


class TelemetryRoutes:
    """The files are read again only once one of them has changed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._summary = lru_cache(1)(self._summarise)

    def telemetry(self, folder: str | None = None) -> Answer:
        """Return one folder's telemetry, from the very files that `--telemetry` would read."""
        found, root = contents_of(self._folder), self._folder.root
        folders = telemetry.folders_of({one: _stamp(root / one)[0] for one in found.telemetry})
        chosen = next(iter(folders), None) if folder is None else folder
        path = root if chosen is None else self._folder.find(chosen)
        is_there = chosen is not None and path.is_dir()
        files = tuple(files_in(path)) if is_there else ()
        histories = tuple(map(self._folder.find, found.releases))
        channels = (one.parents[1] / f"releases/{one.stem}/release.json" for one in histories)
        stamps = tuple(map(_stamp, (*(path / one for one in files), *histories, *channels)))
        summary = self._summary(path if is_there else root, files, histories, stamps)
        missing = [] if is_there or chosen is None else [f"There is no folder {chosen}."]
        where = {"folder": chosen, "folders": folders, "path": str(path), "files": len(files)}
        return summary | where | {"notes": [*missing, *summary["notes"]]}

    def _summarise(
        self, path: Path, files: Sequence[str], histories: Sequence[Path], _: object
    ) -> Answer:
        return telemetry.summarise(path, files, histories)


def _stamp(path: Path) -> tuple[int, int]:
    """A file may go at any moment, as old telemetry is cleared away."""
    try:
        found = path.stat()
    except OSError:
        return 0, 0
    return found.st_mtime_ns, found.st_size
