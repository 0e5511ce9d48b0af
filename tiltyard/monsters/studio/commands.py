"""`tiltyard studio` and `tiltyard explain`."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.studio import server
from tiltyard.monsters.studio.experience import Experience
from tiltyard.monsters.studio.explaining import Decision
from tiltyard.monsters.studio.folder import Folder
from tiltyard.monsters.studio.library import Hands, Library
from tiltyard.monsters.studio.routes.fights import FightRoutes
from tiltyard.monsters.studio.routes.lore import LoreRoutes
from tiltyard.monsters.studio.routes.rules import RuleRoutes
from tiltyard.monsters.studio.routes.runs import RunRoutes
from tiltyard.monsters.studio.routes.teacher import TeacherRoutes
from tiltyard.monsters.studio.routes.telemetry import TelemetryRoutes
from tiltyard.monsters.studio.state_files import read_state
from tiltyard.monsters.studio.subjects import open_subject
from tiltyard.monsters.studio.teaching import Writer
from tiltyard.runs.outputs import local_copy
from tiltyard.training.steering import change_settings
from tiltyard.training.stored import load
from tiltyard.workloads.text.workload import TextAgent


def routes_for(path: str | os.PathLike[str], key: str | None) -> server.RouteGroups:
    """Return the studio's routes, grouped so that reading files never waits for a game."""
    folder = Folder(path)
    key_path = Path(key).expanduser().absolute() if key else None

    def may_read(path: Path) -> bool:
        try:
            return bool(folder.find(str(path.absolute())))
        except BadInput:
            return False

    hands = Hands(lambda one: open_subject(one, may_read=may_read)[0], _writer, change_settings)
    library = Library(folder, hands)
    return [
        [RunRoutes(folder, hands)],
        [TelemetryRoutes(folder)],
        [LoreRoutes(folder, Path.cwd())],
        [FightRoutes(library, bool(key)), RuleRoutes(library, key_path), TeacherRoutes(library)],
    ]


def _writer(run: Path) -> Writer:
    if not isinstance(agent := load(run), TextAgent):
        raise BadInput(f"{run.name} is no language model.")
    return agent.generate


def serve_studio(folder: str, port: int, key: str | None, tell: Callable[[str], None]) -> None:
    routes = routes_for(folder, key)
    with server.listen(port) as listener:
        tell(f"The studio is at {listener.address} until Ctrl-C.")
        asyncio.run(server.serve_until_interrupted(routes, listener))


def explain(source: str, state: str) -> dict[str, Any]:
    subject = open_subject(source)[0]
    return Decision(subject, read_state(subject, local_copy(state))).explained(Experience(subject))
