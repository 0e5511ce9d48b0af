"""The route of the Telemetry view."""

from collections.abc import Sequence
from functools import lru_cache

from tiltyard.studio import telemetry
from tiltyard.studio.contents import contents_of
from tiltyard.studio.folder import Folder
from tiltyard.studio.routes import Answer


class TelemetryRoutes:
    """The files are read again only once one of them has changed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._summary = lru_cache(1)(self._summarise)

    def telemetry(self) -> Answer:
        found = contents_of(self._folder)
        stats = (self._folder.find(name).stat() for name in (*found.telemetry, *found.releases))
        stamps = tuple((one.st_size, one.st_mtime_ns) for one in stats)
        return self._summary(tuple(found.telemetry), tuple(found.releases), stamps)

    def _summarise(self, files: Sequence[str], releases: Sequence[str], _: object) -> Answer:
        return telemetry.summarise(self._folder.root, files, list(map(self._folder.find, releases)))
