"""The commands `tiltyard studio` and `tiltyard explain`."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tiltyard.monsters.playtest.loading import load_monster
from tiltyard.monsters.studio import server
from tiltyard.monsters.studio.explanation import Explanation
from tiltyard.monsters.studio.fights import read_state
from tiltyard.monsters.studio.folder import StudioFolder
from tiltyard.monsters.studio.library import Library
from tiltyard.monsters.studio.reference import ReferenceData
from tiltyard.monsters.studio.routes.fights import FightRoutes
from tiltyard.monsters.studio.routes.lore import LoreRoutes
from tiltyard.monsters.studio.routes.rules import RuleRoutes
from tiltyard.monsters.studio.routes.runs import RunRoutes
from tiltyard.monsters.studio.routes.teacher import TeacherRoutes
from tiltyard.monsters.studio.routes.telemetry import TelemetryRoutes
from tiltyard.runs.store import local_copy


def routes_for(path: str | os.PathLike[str], key: str | None) -> server.RouteGroups:
    """Return the studio's routes, grouped so that reading files never waits for a game."""
    folder = StudioFolder(path)
    key_path = Path(key).expanduser().absolute() if key else None
    library = Library(folder)
    return [
        [RunRoutes(folder)],
        [TelemetryRoutes(folder)],
        [LoreRoutes(folder, Path.cwd())],
        [FightRoutes(library, bool(key)), RuleRoutes(library, key_path), TeacherRoutes(library)],
    ]


def serve_studio(folder: str, port: int, key: str | None, log: Callable[[str], None]) -> None:
    """Serve the folder's studio until the process is interrupted. `log` is given its address."""
    routes = routes_for(folder, key)
    with server.listen(port) as endpoint:
        log(f"The studio is at {endpoint.address} until Ctrl-C.")
        asyncio.run(server.serve_until_interrupted(routes, endpoint))


def explain(source: str, state: str) -> dict[str, Any]:
    """Return the explanation of what a bundle's or a run's monster does in a state file."""
    loaded = load_monster(source)
    return Explanation(loaded, read_state(loaded, local_copy(state))).full(ReferenceData(loaded))
