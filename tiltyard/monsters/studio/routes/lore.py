"""The routes of the Lore view. They start no game and no model."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from tiltyard.core.errors import BadInput
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.lore.decisions import MOST_BEHAVIOURS, WrittenBehaviour
from tiltyard.monsters.studio.folder import Folder
from tiltyard.monsters.studio.lore_review import DecisionFile, Dossier, Verdict, read_dossier, row
from tiltyard.monsters.studio.routes import Answer


class Correction(BaseModel):
    """One behaviour as it stands in the page's form."""

    verb: str
    actions: list[str]
    when: str

    def behaviour(self) -> WrittenBehaviour:
        if not self.actions:
            raise BadInput("Choose at least one action for each behaviour.")
        return WrittenBehaviour.model_validate(self.model_dump())


class LoreRoutes:
    def __init__(self, folder: Folder, started_in: Path) -> None:
        self._folder, self._started_in = folder, started_in
        self._read = lru_cache(4)(lambda path, name, _: read_dossier(path, name))

    def lore(self, dossier: str) -> Answer:
        stamp, found = self.lore_stamp(dossier), self._dossier(dossier)
        if not (found.game and found.reader):
            rows = [row(one, None, {}) for one in found.readings]
            return stamp | {"species": found.species, "rows": rows, "outdated": []}
        file = self._file(found)
        decisions, words = file.read(), found.game.circumstances
        outdated = filter(None, (decisions.get(file.key(one.text)) for one in found.outdated))
        return stamp | {
            "species": found.species,
            "rows": [row(one, decisions.get(file.key(one.text)), words) for one in found.readings],
            "outdated": [{"text": one.sentence, "status": one.decision} for one in outdated],
            "model": found.reader.model,
            "failure": found.reader.failure,
            "file": str(file.path),
            "isASubstitute": file.is_a_substitute,
            "circumstances": words,
            "game": _for_menus(GameLayout.from_json(found.game.outline), found.game.ranges),
        }

    def lore_stamp(self, dossier: str) -> Answer:
        """Return a text that changes whenever the dossier or its decisions do."""
        found = self._dossier(dossier)
        decisions = _stamp(self._file(found).path) if found.game and found.reader else None
        return {"stamp": repr((_stamp(self._folder.find(dossier)), decisions))}

    def decide_lore(
        self,
        dossier: str,
        sentence: str,
        decision: Verdict | None,
        behaviours: Annotated[tuple[Correction, ...], Field(max_length=MOST_BEHAVIOURS)] = (),
    ) -> Answer:
        """Store a decision, or with none take it back. Return what `lore` then does."""
        found = self._dossier(dossier)
        if not (found.game and found.reader):
            raise BadInput(f"{dossier} is from an earlier release. Make a new one to decide on.")
        self._file(found).decide(sentence, decision, tuple(one.behaviour() for one in behaviours))
        return self.lore(dossier)

    def _dossier(self, name: str) -> Dossier:
        return self._read(path := self._folder.find(name), name, _stamp(path))

    def _file(self, dossier: Dossier) -> DecisionFile:
        return DecisionFile(dossier, self._folder, self._started_in)


def _stamp(path: Path) -> object:
    found = path.stat() if path.exists() else None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)


def _for_menus(outline: GameLayout, ranges: dict[str, tuple[float, float]]) -> Answer:
    """Return what the page's menus of actions and conditions otherwise take from a monster."""
    slot = outline.features[1 : outline.entity_width]  # after `present`
    entity = [name.replace("entity1.", "entity.") for name in slot]
    return {
        "actions": outline.tree.paths,
        "features": outline.features[: outline.scores.start],
        "atlas": {"own": outline.features[outline.own], "entity": entity, "ranges": ranges},
    }
