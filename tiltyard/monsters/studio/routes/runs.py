"""The routes that list the folder, and that follow, steer and approve a run."""

from dataclasses import asdict
from functools import lru_cache

from tiltyard.monsters.studio.contents import contents_of
from tiltyard.monsters.studio.folder import Folder
from tiltyard.monsters.studio.library import Hands
from tiltyard.monsters.studio.routes import Answer
from tiltyard.monsters.studio.runs import Watch
from tiltyard.runs import approval_gate


class RunRoutes:
    def __init__(self, folder: Folder, hands: Hands) -> None:
        self._folder = folder
        self._hands = hands
        self._watch = lru_cache(32)(Watch)

    def contents(self) -> Answer:
        return {"name": self._folder.root.name, **asdict(contents_of(self._folder))}

    def run(self, path: str) -> Answer:
        return self._watch(self._folder.find(path)).look()

    def set(self, path: str, name: str, value: str) -> Answer:
        change = f"policy.{name}={value.strip() or 'null'}"
        return {"changes": self._hands.change_settings(self._folder.find(path), [change])}

    def approve(self, source: str, code: str) -> Answer:
        """Approve a run's or a bundle's programs, if they are still those that `code` names."""
        return {"programs": approval_gate.approve(self._folder.find(source), code)}
