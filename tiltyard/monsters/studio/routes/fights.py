"""The routes of the Inspector, What if and Heat maps views."""

import os
from itertools import count
from typing import Literal

from tiltyard.core.errors import BadInput
from tiltyard.monsters.runtime.telemetry import json_floats
from tiltyard.monsters.studio import state_files
from tiltyard.monsters.studio.explaining import Decision
from tiltyard.monsters.studio.heat import heat_maps
from tiltyard.monsters.studio.library import Library
from tiltyard.monsters.studio.played_on import Edits
from tiltyard.monsters.studio.routes import Answer, Place
from tiltyard.monsters.studio.smallest_change import smallest_changes
from tiltyard.monsters.studio.subject import Subject
from tiltyard.monsters.studio.tracking import GONE
from tiltyard.runs.files import write_atomically

Edition = str | None  # of the monster's weights, as the page was told it with the fight


class FightRoutes:
    def __init__(self, library: Library, signs: bool) -> None:
        self._folder = library.folder
        self._library = library
        self._signs = signs

    def monster(self, monster: str) -> Answer:
        subject = self._subject(monster)
        outline, sides = subject.monster.outline, subject.declaration.sides
        return {
            "species": subject.species,
            "game": subject.declaration.name,
            "tickMs": subject.declaration.tick_ms,
            "actions": outline.tree.paths,
            "features": outline.features[: outline.scores.start],
            "side": subject.side_number,
            "sides": [[name, list(map("/".join, one.actions))] for name, one in sides.items()],
            "atlas": subject.atlas.to_json(),
            "signs": self._signs,
        }

    def recordings(self, file: str) -> Answer:
        return self._library.listed(file)

    def fight(self, monster: str, fight: str, first: Place = 0, edition: Edition = None) -> Answer:
        atlas, edition = self._subject(monster, edition).atlas, self._library.edition(monster)
        own = self._library.fight(monster, fight)
        shown = {"frames": own.frames(atlas, first), "outcome": own.recording.outcome}
        return own.recording.facts.model_dump() | shown | {"edition": edition}

    def save_fight(self, monster: str, fight: str, edition: Edition = None) -> Answer:
        """Write the fight to a new file, or name the file that has it already."""
        stem, folder = self._subject(monster, edition).stem, self._folder.find("fights")
        beside = os.path.relpath(self._folder.find(monster), folder)
        text = self._library.fight(monster, fight).recording.noting(monster=beside).text()
        folder.mkdir(exist_ok=True)
        for number in count(1):
            if not os.path.lexists(path := folder / f"{stem}-{number}.jsonl"):
                write_atomically(path, text)
                break
            if path.is_file() and path.read_bytes() == text.encode():
                break
        return {"file": self._folder.name_of(path)}

    def _check(self, monster: str, edition: Edition) -> None:
        """Refuse a page whose fight was drawn with other weights than the monster has."""
        if edition not in (None, self._library.edition(monster)):
            raise BadInput(f"{monster} has new weights. Reload the page to see it with them.")

    def _subject(self, monster: str, edition: Edition = None) -> Subject:
        self._check(monster, edition)
        return self._library.experience(monster).subject

    def explain(self, monster: str, fight: str, tick: Place, edition: Edition = None) -> Answer:
        subject, experience = self._subject(monster, edition), self._library.experience(monster)
        moment = self._library.fight(monster, fight).moment(tick)
        return {
            "explanation": Decision(subject, moment).explained(experience),
            "state": state_files.as_json(subject, moment),
            "plans": experience.stage and self._folder.name_of(experience.stage),
        }

    def what_if(
        self, monster: str, fight: str, tick: Place, edits: Edits, edition: Edition = None
    ) -> Answer:
        """Its `entities` are in the fight's order, with null for one that is gone, then any new."""
        subject = self._subject(monster, edition)
        with self._library.sandbox(monster, fight, tick, edits) as sandbox:
            moment, rows = sandbox.moment_of(sandbox.state), sandbox.state.rows.tolist()
        entities = moment.states.entities
        rows += [row for row in range(len(entities)) if row not in rows]
        pretended = dict.fromkeys(one.target for one in edits if sandbox.state.is_pretended(one))
        return {
            "before": Decision(subject, sandbox.moment).summary(),
            "after": Decision(subject, moment).summary(),
            "own": json_floats(moment.states.own),
            "entities": [None if row == GONE else json_floats(entities[row]) for row in rows],
            "pretended": [{"feature": name, "entity": entity} for name, entity in pretended],
            "obstacle": sandbox.obstacle,
        }

    def smallest_change(
        self,
        monster: str,
        fight: str,
        tick: Place,
        wanted: str | None,
        edits: Edits,
        edition: Edition = None,
    ) -> Answer:
        self._check(monster, edition)
        with self._library.sandbox(monster, fight, tick, edits) as sandbox:
            return smallest_changes(self._library.experience(monster), sandbox, wanted)

    def play_on(
        self, monster: str, fight: str, tick: Place, edits: Edits, edition: Edition = None
    ) -> Answer:
        self._check(monster, edition)
        return {"fight": self._library.play_on(monster, fight, tick, edits)}

    def heat(self, monster: str, source: Literal["simulated", "recorded"]) -> Answer:
        """Its `files` say which recordings are counted, and why each other one is not."""
        if source == "simulated":
            fights, files = self._library.evidence(monster, source), []
        else:
            fights, counts = self._library.recorded(monster)
            files = [{"file": file, "fights": n, "why": why} for (file, why), n in counts.items()]
        recordings = [one.recording for one in fights.values()]
        maps = heat_maps(self._subject(monster), recordings) if fights else {"fights": 0}
        return maps | {"files": files}
