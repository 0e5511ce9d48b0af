"""The routes of the Inspector, What if and Heat maps views."""

import os
from contextlib import closing
from itertools import count, filterfalse
from typing import Annotated, Literal

from pydantic import Field

from tiltyard.core.errors import BadInput, raising_failures
from tiltyard.core.runs.files import replace_text
from tiltyard.runtime.recording import numbers
from tiltyard.studio import state_files
from tiltyard.studio.explaining import Decision
from tiltyard.studio.fights import Fight
from tiltyard.studio.heat import heat_maps
from tiltyard.studio.library import Library
from tiltyard.studio.recordings import Edit
from tiltyard.studio.routes import Answer, Place
from tiltyard.studio.smallest_change import smallest_changes
from tiltyard.studio.subject import Subject
from tiltyard.studio.what_if import Sandbox

Edits = Annotated[list[Edit], Field(max_length=256)]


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

    def fight(self, monster: str, fight: str, first: Place = 0) -> Answer:
        own = self._library.fight(monster, fight)
        facts = own.recording.facts.model_dump()
        return facts | {"frames": own.frames(first), "outcome": own.recording.outcome}

    def save_fight(self, monster: str, fight: str) -> Answer:
        recording = self._library.fight(monster, fight).recording
        stem = self._subject(monster).stem
        folder = self._folder.find("fights")
        folder.mkdir(exist_ok=True)
        path = next(filterfalse(os.path.lexists, (folder / f"{stem}-{n}.jsonl" for n in count(1))))
        beside = os.path.relpath(self._folder.find(monster), folder)
        replace_text(path, recording.noting(monster=beside).text())
        return {"file": self._folder.name_of(path)}

    def _subject(self, monster: str) -> Subject:
        return self._library.experience(monster).subject

    def _at(self, monster: str, fight: str, tick: int) -> Fight:
        found = self._library.fight(monster, fight)
        if tick >= len(found.recording.ticks):
            raise BadInput(f"That fight has no tick {tick}.")
        return found

    def explain(self, monster: str, fight: str, tick: Place) -> Answer:
        experience = self._library.experience(monster)
        moment = self._at(monster, fight, tick).moments(tick, tick + 1)
        return {
            "explanation": Decision(experience.subject, moment).explained(experience),
            "state": state_files.as_json(experience.subject, moment),
            "plans": experience.stage and self._folder.name_of(experience.stage),
        }

    def _sandbox(self, monster: str, fight: str, tick: int) -> closing[Sandbox]:
        subject = self._subject(monster)
        return closing(Sandbox(subject, self._at(monster, fight, tick), tick))

    def what_if(self, monster: str, fight: str, tick: Place, edits: Edits) -> Answer:
        subject = self._subject(monster)
        with raising_failures("game"), self._sandbox(monster, fight, tick) as sandbox:
            moment, pretended = sandbox.edited(edits)
        return {
            "before": Decision(subject, sandbox.moment).summary(),
            "after": Decision(subject, moment).summary(),
            "own": numbers(moment.states.own),
            "entities": list(map(numbers, moment.states.entities)),
            "pretended": [one.feature for one in pretended],
            "obstacle": sandbox.obstacle,
        }

    def smallest_change(self, monster: str, fight: str, tick: Place, wanted: str | None) -> Answer:
        with raising_failures("game"), self._sandbox(monster, fight, tick) as sandbox:
            return {"changes": smallest_changes(self._library.experience(monster), sandbox, wanted)}

    def play_on(self, monster: str, fight: str, tick: Place, edits: Edits) -> Answer:
        with raising_failures("game"), self._sandbox(monster, fight, tick) as sandbox:
            return {"fight": self._library.keep(sandbox.played_on(edits))}

    def heat(self, monster: str, source: Literal["simulated", "recorded"]) -> Answer:
        recordings = [one.recording for one in self._library.evidence(monster, source).values()]
        return heat_maps(self._subject(monster), recordings)
